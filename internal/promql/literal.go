package promql

import (
	"fmt"
	"strconv"
	"time"

	"github.com/prometheus/common/model"
)

// Duration is a fixed duration, or text that stands for one, such as a Grafana variable.
type Duration interface{ time.Duration | string }

// FormatDuration returns a duration literal, such as 1m30s. A string is returned unchanged.
func FormatDuration[D Duration](duration D) string {
	if fixed, ok := any(duration).(time.Duration); ok {
		return model.Duration(fixed).String()
	}
	return fmt.Sprint(duration)
}

// FormatSeconds returns duration as a number of seconds.
func FormatSeconds(duration time.Duration) string { return FormatNumber(duration.Seconds()) }

// FormatNumber returns a number literal with 12 significant digits, which hides floating-point error.
func FormatNumber(number float64) string { return strconv.FormatFloat(number, 'g', 12, 64) }

// FormatPercent returns ratio as a percentage, for the descriptions of alerts and panels.
func FormatPercent(ratio float64) string { return FormatNumber(ratio*100) + "%" }
