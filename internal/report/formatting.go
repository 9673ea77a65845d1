package report

import (
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"retry-exporter/internal/analysis"
)

// escapeNonPrintable escapes terminal control characters and those that reorder or hide
// text.
func escapeNonPrintable(text string) string {
	var b strings.Builder
	for _, r := range text {
		if strconv.IsPrint(r) || r == utf8.RuneError {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}

// formatInterval formats an interval with its date, time zone and duration.
func formatInterval(start, end time.Time) string {
	const fullLayout = time.DateTime + " MST"
	from, to := start.Format(fullLayout), end.Format(fullLayout)
	if start.Format(time.DateOnly+"MST") == end.Format(time.DateOnly+"MST") {
		from, to = start.Format(time.DateTime), end.Format(time.TimeOnly+" MST")
	}
	return fmt.Sprintf("%s to %s (%s)", from, to, analysis.FormatDuration(end.Sub(start)))
}
