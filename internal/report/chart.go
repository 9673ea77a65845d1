package report

import (
	"fmt"
	"html/template"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"retry-exporter/internal/analysis"
)

// The SVG holds only the lines, and the page scales it. Labels are HTML text, so they keep
// their size on a narrow screen.
const (
	plotWidth  = 720
	plotHeight = 120
	// maxSparklinePoints is the maximum number of points of the chart in a table row.
	maxSparklinePoints = 45
)

var colors = [analysis.MeasureCount]string{
	analysis.MeasureRatio: "#d6336c", analysis.MeasureRequests: "#868e96", analysis.MeasureAttempts: "#1c7ed6", analysis.MeasureRetries: "#d6336c",
	analysis.MeasureConcurrency: "#1c7ed6", analysis.MeasureQueue: "#e8590c", analysis.MeasureOriginP95: "#1c7ed6", analysis.MeasureEdgeP50: "#868e96",
	analysis.MeasureFailed: "#d6336c", analysis.MeasureStale: "#2f9e44", analysis.MeasureBudgetRejections: "#9c5fe0", analysis.MeasureOtherRejections: "#e8590c",
}

// panelUnit formats the values of a panel.
type panelUnit struct {
	formatTick func(analysis.OptionalFloat) string
	// An exact value is multiplied by scale, and followed by suffix.
	scale  float64
	suffix string
}

var (
	ratioUnit   = panelUnit{analysis.FormatPercent, 100, "%"}
	numberUnit  = panelUnit{analysis.FormatNumber, 1, ""}
	secondsUnit = panelUnit{analysis.FormatSeconds, 1000, "\u00a0ms"}
)

var panels = []struct {
	title    string
	unit     panelUnit
	measures []analysis.Measure
}{
	{"Retry ratio", ratioUnit, []analysis.Measure{analysis.MeasureRatio}},
	{"Load per second", numberUnit, []analysis.Measure{analysis.MeasureRequests, analysis.MeasureAttempts, analysis.MeasureRetries}},
	{"Failures and safeguards per second", numberUnit, []analysis.Measure{analysis.MeasureFailed, analysis.MeasureStale, analysis.MeasureBudgetRejections, analysis.MeasureOtherRejections}},
	{"Origin concurrency", numberUnit, []analysis.Measure{analysis.MeasureConcurrency}},
	{"Latency", secondsUnit, []analysis.Measure{analysis.MeasureEdgeP50, analysis.MeasureOriginP95, analysis.MeasureQueue}},
}

// chart is a set of panels on one time axis. Its positions are percentages.
type chart struct {
	Panels []panel
	Ticks  []marker
	Zone   string
	Times  readout
	Bands  []alertBand
	// PointDuration is the time that one point covers.
	PointDuration string
}

type panel struct {
	Title, AxisMaximum string
	Legend             []legend
	Ticks, Thresholds  []marker
	Plot               template.HTML
}

type legend struct {
	Name, Color string
	Values      readout
}

// readout holds a text for each point of a chart.
type readout []string

// Join returns the form that chart.js reads.
func (r readout) Join() string { return strings.Join(r, "|") }

// GetLast returns the text that is shown while no point is selected.
func (r readout) GetLast() string { return r[len(r)-1] }

type marker struct {
	Position analysis.OptionalFloat
	Label    string
}

// alertBand is an interval in which an alert fired.
type alertBand struct {
	From, Width analysis.OptionalFloat
	State       analysis.State
}

// BuildChart returns the section's chart, or nil if it has no chart data.
func (section reportSection) BuildChart() *chart {
	data := section.chartData
	if data == nil || len(data.States) == 0 {
		return nil
	}
	result := &chart{Ticks: computeTimeTicks(data), Zone: formatZone(data), Times: formatPointTimes(data), Bands: findAlertBands(data),
		PointDuration: analysis.FormatDuration(time.Duration(data.PointSeconds) * time.Second)}
	for _, spec := range panels {
		visibleMeasures := slices.DeleteFunc(slices.Clone(spec.measures), func(m analysis.Measure) bool { return !findPeak(data.Lines[m]).IsKnown() })
		if len(visibleMeasures) == 0 {
			continue
		}
		axis := computeValueAxis(data, visibleMeasures)
		p := panel{Title: spec.title, AxisMaximum: spec.unit.formatTick(axis.getMaximum()), Ticks: axis.listTicks(spec.unit.formatTick),
			Plot: drawLines(data, visibleMeasures, axis.getMaximum(), 1)}
		for _, m := range visibleMeasures {
			p.Legend = append(p.Legend, legend{m.String(), colors[m], spec.unit.formatValues(data.Lines[m])})
		}
		if visibleMeasures[0] == analysis.MeasureRatio {
			p.Thresholds = []marker{newThreshold("warn", data.WarnRatio, axis), newThreshold("page", data.PageRatio, axis)}
		}
		result.Panels = append(result.Panels, p)
	}
	return result
}

func newThreshold(name string, ratio float64, axis valueAxis) marker {
	value := analysis.OptionalFloat(ratio)
	return marker{toPercent(value, axis.getMaximum()), name + " " + analysis.FormatPercent(value)}
}

// formatValues rounds to two decimals, which is exact for a count per step and for a retry ratio.
func (u panelUnit) formatValues(line []float32) readout {
	texts := make(readout, len(line))
	for i, value := range line {
		if texts[i] = analysis.UnknownText; analysis.OptionalFloat(value).IsKnown() {
			texts[i] = strconv.FormatFloat(math.Round(float64(value)*u.scale*100)/100, 'f', -1, 32) + u.suffix
		}
	}
	return texts
}

// formatPointTimes returns the start of each point.
func formatPointTimes(data *analysis.ChartData) readout {
	texts := make(readout, len(data.States))
	for i := range texts {
		texts[i] = data.TimeFormatter.FormatWithZone(data.TimeFormatter.ConvertUnix(data.Start + int64(i)*data.PointSeconds))
	}
	return texts
}

// BuildSparkline returns the row's sparkline, or nil if there is nothing to draw.
func (row originRow) BuildSparkline() *chart {
	data := row.chartData
	if data == nil || !findPeak(data.Lines[row.measure]).IsKnown() && len(findAlertBands(data)) == 0 {
		return nil
	}
	visibleMeasures := []analysis.Measure{row.measure}
	svg := drawLines(data, visibleMeasures, computeValueAxis(data, visibleMeasures).getMaximum(), (len(data.States)+maxSparklinePoints-1)/maxSparklinePoints)
	return &chart{Panels: []panel{{Plot: svg}}, Bands: findAlertBands(data)}
}

func toPercent(part, total analysis.OptionalFloat) analysis.OptionalFloat {
	return analysis.OptionalFloat(math.Round(float64(part/total)*1e4) / 100)
}

func findPeak(line []float32) analysis.OptionalFloat {
	peak := analysis.Unknown
	for _, v := range line {
		if analysis.OptionalFloat(v) > peak || !peak.IsKnown() {
			peak = analysis.OptionalFloat(v)
		}
	}
	return peak
}

// drawLines returns an SVG of the measures from 0 to axisMaximum. Each drawn point is the maximum
// of groupSize data points, and an unknown value interrupts the line.
func drawLines(data *analysis.ChartData, visibleMeasures []analysis.Measure, axisMaximum analysis.OptionalFloat, groupSize int) template.HTML {
	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg aria-hidden="true" preserveAspectRatio="none" viewBox="0 0 %d %d">`, plotWidth, plotHeight)
	// The first measure is drawn last, so that no other covers it.
	for _, m := range slices.Backward(visibleMeasures) {
		var points []byte
		pointCount := 0
		flushPolyline := func() {
			if pointCount == 1 { // A zero-length line with round caps is drawn as a dot.
				points = append(points, points...)
			}
			if pointCount > 0 {
				fmt.Fprintf(&svg, `<polyline stroke="%s" points="%s"/>`, colors[m], points)
			}
			points, pointCount = points[:0], 0
		}
		for from, line := 0, data.Lines[m]; from < len(line); from += groupSize {
			to := min(from+groupSize, len(line))
			if peak := findPeak(line[from:to]); peak.IsKnown() {
				points = append(strconv.AppendInt(points, int64(plotWidth*(from+to)/(2*len(line))), 10), ',')
				points = append(strconv.AppendInt(points, int64(math.Round(float64(1-peak/axisMaximum)*plotHeight)), 10), ' ')
				pointCount++
			} else {
				flushPolyline()
			}
		}
		flushPolyline()
	}
	// The markup holds only numbers and colors, and no text from the log.
	return template.HTML(svg.String() + "</svg>")
}

func findAlertBands(data *analysis.ChartData) (bands []alertBand) {
	points := analysis.OptionalFloat(len(data.States))
	for from, to := 0, 0; from < len(data.States); from = to {
		for to < len(data.States) && data.States[to] == data.States[from] {
			to++
		}
		if data.States[from] != analysis.Calm {
			bands = append(bands, alertBand{toPercent(analysis.OptionalFloat(from), points), toPercent(analysis.OptionalFloat(to-from), points), data.States[from]})
		}
	}
	return bands
}
