package analysis

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

// UnknownText is the formatted form of an unknown value.
const UnknownText = "–"

// FormatCount formats n with thousands separators.
func FormatCount(n uint64) string {
	digits := strconv.FormatUint(n, 10)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

// FormatPlural formats n followed by the singular or plural of noun.
func FormatPlural(n uint64, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return FormatCount(n) + " " + noun + "s"
}

// FormatNumber formats f with all integer digits, and at least two significant digits.
func FormatNumber(f OptionalFloat) string {
	switch size := math.Abs(float64(f)); {
	case !f.IsKnown():
		return UnknownText
	case f < 0:
		return "−" + FormatNumber(-f)
	case size >= 9.95 || size == 0:
		return FormatCount(uint64(math.Round(size)))
	default:
		return strings.TrimSuffix(strings.TrimRight(strconv.FormatFloat(size, 'f', 1-int(math.Floor(math.Log10(size))), 64), "0"), ".")
	}
}

func formatWithUnit(f OptionalFloat, unit string) string {
	if !f.IsKnown() {
		return UnknownText
	}
	return FormatNumber(f) + unit
}

// FormatPercent formats the ratio f as a percentage.
func FormatPercent(f OptionalFloat) string {
	if f >= .0995 { // Round down, or 29.96% would appear as the page threshold of 30%.
		return strings.TrimSuffix(fmt.Sprintf("%.1f", math.Floor(float64(f)*1000+.01)/10), ".0") + "%"
	}
	return formatWithUnit(f*100, "%")
}

// FormatShare formats the estimated ratio f as a whole percentage.
func FormatShare(f OptionalFloat) string {
	if f > 0 && f < .005 {
		return "under 1%"
	}
	return formatWithUnit(OptionalFloat(math.Round(float64(f)*100)), "%")
}

// FormatFactor formats f as a multiplier.
func FormatFactor(f OptionalFloat) string {
	if !f.IsKnown() {
		return UnknownText
	}
	return fmt.Sprintf("%.2f×", f)
}

// FormatSeconds formats f seconds in ms or s.
func FormatSeconds(f OptionalFloat) string {
	if math.Abs(float64(f)) < 0.9995 {
		return formatWithUnit(OptionalFloat(math.Round(float64(f)*1000)), " ms")
	}
	return formatWithUnit(f, " s")
}

// FormatDuration formats d in its two largest units.
func FormatDuration(d time.Duration) string {
	units := []struct {
		name string
		size time.Duration
	}{{"d", 24 * time.Hour}, {"h", time.Hour}, {"min", time.Minute}, {"s", time.Second}}
	for d < units[0].size && len(units) > 1 {
		units = units[1:]
	}
	text := fmt.Sprintf("%d %s", d/units[0].size, units[0].name)
	if remainder := d % units[0].size; len(units) > 1 && remainder >= units[1].size {
		text += fmt.Sprintf(" %d %s", remainder/units[1].size, units[1].name)
	}
	return text
}

// FormatList joins items with commas and a final "and".
func FormatList(items []string) string {
	if n := len(items); n > 1 {
		return strings.Join(items[:n-1], ", ") + " and " + items[n-1]
	}
	return strings.Join(items, "")
}

// TimeFormatter formats the times of one span with the shortest unambiguous layout.
type TimeFormatter struct {
	zone   *time.Location
	layout string
}

func newTimeFormatter(zone *time.Location, start, end int64) TimeFormatter {
	c := TimeFormatter{zone, time.TimeOnly}
	if c.ConvertUnix(start).Format(time.DateOnly) != c.ConvertUnix(end).Format(time.DateOnly) {
		c.layout = "Jan 02 " + c.layout
	}
	if _, zoneEnd := c.ConvertUnix(start).ZoneBounds(); !zoneEnd.IsZero() && zoneEnd.Unix() <= end {
		c.layout += " MST"
	}
	return c
}

// ConvertUnix returns the Unix second in the formatter's time zone.
func (c TimeFormatter) ConvertUnix(second int64) time.Time { return time.Unix(second, 0).In(c.zone) }

// Format formats t with the span's layout.
func (c TimeFormatter) Format(t time.Time) string { return t.Format(c.layout) }

// FormatWithZone is Format, always followed by the time zone.
func (c TimeFormatter) FormatWithZone(t time.Time) string {
	return t.Format(strings.TrimSuffix(c.layout, " MST") + " MST")
}
