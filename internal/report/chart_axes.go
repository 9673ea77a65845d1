package report

import (
	"math"
	"slices"
	"time"

	"retry-exporter/internal/analysis"
)

const (
	// maxTicks is the number of time labels that fit a wide chart. A narrow one shows half of them.
	maxTicks = 8
	// maxValueIntervals is the number of intervals between the ticks of a value axis.
	maxValueIntervals = 4
	// minAxisMaximum keeps the ticks of a latency axis at whole milliseconds.
	minAxisMaximum = 0.004
)

// valueAxis runs from 0 to intervalCount × interval.
type valueAxis struct {
	interval      float64
	intervalCount int
}

func (a valueAxis) getMaximum() analysis.OptionalFloat {
	return analysis.OptionalFloat(a.interval * float64(a.intervalCount))
}

// computeValueAxis returns an axis that no line exceeds, whose interval is 1, 2 or 5 times a power
// of ten. For the retry ratio it also exceeds the page threshold, so that a low ratio is drawn low.
func computeValueAxis(data *analysis.ChartData, measures []analysis.Measure) valueAxis {
	peak := 0.0
	for _, m := range measures {
		if peak = max(peak, float64(findPeak(data.Lines[m]).OrDefault(0))); m == analysis.MeasureRatio {
			peak = min(max(peak, data.PageRatio*1.1), 1)
		}
	}
	if peak == 0 {
		return valueAxis{1, 1}
	}
	// The points are float32, whose 0.6 is above the float64 0.6.
	peak = max(peak, minAxisMaximum) * (1 - 1e-6)
	unit := math.Pow(10, math.Floor(math.Log10(peak/maxValueIntervals)))
	factors := []float64{1, 2, 5, 10}
	i, _ := slices.BinarySearch(factors, min(peak/maxValueIntervals/unit, 10))
	return valueAxis{factors[i] * unit, int(math.Ceil(peak / (factors[i] * unit)))}
}

func (a valueAxis) listTicks(format func(analysis.OptionalFloat) string) []marker {
	ticks := []marker{{0, "0"}}
	for i := 1; i <= a.intervalCount; i++ {
		value := analysis.OptionalFloat(a.interval * float64(i))
		ticks = append(ticks, marker{toPercent(value, a.getMaximum()), format(value)})
	}
	return ticks
}

// formatZone names the chart's time zone, or both zones if the chart spans a clock change.
func formatZone(data *analysis.ChartData) string {
	first, _ := data.TimeFormatter.ConvertUnix(data.Start).Zone()
	if last, _ := data.TimeFormatter.ConvertUnix(data.End - 1).Zone(); last != first {
		return first + "/" + last
	}
	return first
}

// computeTimeTicks returns ticks at round times in the chart's time zone.
func computeTimeTicks(data *analysis.ChartData) (ticks []marker) {
	const hour, day = 3600, 24 * 3600
	span := data.End - data.Start
	tickInterval := (span/maxTicks/day + 1) * day
	intervals := []int64{5, 10, 15, 30, 60, 120, 180, 300, 600, 900, 1800, hour, 2 * hour, 3 * hour, 6 * hour, 12 * hour}
	if i, _ := slices.BinarySearch(intervals, span/maxTicks); i < len(intervals) {
		tickInterval = intervals[i]
	}
	layout := "15:04"
	if tickInterval < 60 {
		layout = time.TimeOnly
	}
	_, offset := data.TimeFormatter.ConvertUnix(data.Start).Zone()
	for second := data.Start + tickInterval - (data.Start+int64(offset)+day)%tickInterval; second < data.End; second += tickInterval {
		tickTime := data.TimeFormatter.ConvertUnix(second)
		label := tickTime.Format(layout)
		if tickInterval >= day || tickInterval >= hour && label == "00:00" {
			label = tickTime.Format("Jan 02")
		}
		if position := toPercent(analysis.OptionalFloat(second-data.Start), analysis.OptionalFloat(span)); position > 7 && position < 94 {
			ticks = append(ticks, marker{position, label})
		}
	}
	return ticks
}
