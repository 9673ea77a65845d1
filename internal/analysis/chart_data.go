package analysis

import (
	"math"

	"retry-exporter/parsers"
	"retry-exporter/rules"
)

// maxChartPoints is about one point per three pixels of a chart.
const maxChartPoints = 180

// Measure identifies one line of a chart.
type Measure uint8

// The measures.
const (
	MeasureRatio Measure = iota
	MeasureRequests
	MeasureAttempts
	MeasureRetries
	MeasureConcurrency
	MeasureQueue
	MeasureOriginP95
	MeasureEdgeP50
	MeasureFailed
	MeasureStale
	MeasureBudgetRejections
	MeasureOtherRejections
	MeasureCount
)

// String returns the measure's name in a legend.
func (m Measure) String() string { return measureDefinitions[m].name }

func convertToRate(n uint32) float32 { return float32(n) / float32(rules.Step.Seconds()) }

// measureDefinitions defines each measure. One with signals needs at least one of them.
var measureDefinitions = [MeasureCount]struct {
	// key is the measure's key in JSON.
	key, name string
	signals   parsers.Signals
	getValue  func(*step) float32
	// idleValue is the value of a point without steps.
	idleValue float32
}{
	MeasureRatio:            {"retry_ratio", "retry ratio", parsers.SignalRetries, getRatio, missingPoint},
	MeasureRequests:         {"requests_per_second", "requests", 0, func(s *step) float32 { return convertToRate(s.Edge) }, 0},
	MeasureAttempts:         {"attempts_per_second", "origin attempts", parsers.SignalRetries, func(s *step) float32 { return convertToRate(s.Attempts) }, 0},
	MeasureRetries:          {"retries_per_second", "retries", parsers.SignalRetries, func(s *step) float32 { return convertToRate(s.Retries) }, 0},
	MeasureConcurrency:      {"concurrency", "attempts running", parsers.SignalAttemptDuration, getConcurrency, 0},
	MeasureQueue:            {"queue_seconds", "queue time", parsers.SignalQueueTime, getQueueTime, missingPoint},
	MeasureOriginP95:        {"origin_p95_seconds", "origin p95", parsers.SignalFirstByte, func(s *step) float32 { return s.OriginP95 }, missingPoint},
	MeasureEdgeP50:          {"edge_p50_seconds", "edge p50", parsers.SignalEdgeLatency, func(s *step) float32 { return s.EdgeP50 }, missingPoint},
	MeasureFailed:           {"edge_failed_per_second", "5xx or aborted", parsers.SignalStatus, func(s *step) float32 { return convertToRate(s.EdgeFailed) }, 0},
	MeasureStale:            {"stale_per_second", "served stale", parsers.SignalStale, func(s *step) float32 { return convertToRate(s.Stale) }, 0},
	MeasureBudgetRejections: {"budget_rejections_per_second", "retries over budget", parsers.SignalRetryBudget, func(s *step) float32 { return convertToRate(getBudgetRejections(s)) }, 0},
	MeasureOtherRejections: {"other_rejections_per_second", "tries turned down", rejectionSignals &^ parsers.SignalRetryBudget,
		func(s *step) float32 { return convertToRate(getOtherRejections(s)) }, 0},
}

// missingPoint is the value of a point that is not drawn.
var missingPoint = float32(math.NaN())

// ChartData holds an origin's measures at evenly spaced points. A point that covers
// several steps has their maximum, so that short storms remain visible.
type ChartData struct {
	// Start and End are in Unix seconds. PointSeconds is the time that one point covers.
	Start, End, PointSeconds int64
	// Lines has nil for each measure whose signals the log lacks.
	Lines         [MeasureCount][]float32
	States        []State
	TimeFormatter TimeFormatter
	// WarnRatio and PageRatio are the thresholds of the retry ratio.
	WarnRatio, PageRatio float64
}

func (d *incidentDetector) buildChartData(start, end int64) *ChartData {
	// A partially covered step would appear as a drop in load.
	if end-start >= 3*stepSeconds {
		start, end = start+stepSeconds-1, end-end%stepSeconds
	}
	start -= start % stepSeconds
	width := ((end-start-1)/(stepSeconds*maxChartPoints) + 1) * stepSeconds
	pointCount := (end - start + width - 1) / width
	t := &ChartData{Start: start, End: start + pointCount*width, PointSeconds: width,
		States: make([]State, pointCount), TimeFormatter: d.timeFormatter,
		WarnRatio: d.Thresholds.WarnRatio, PageRatio: d.Thresholds.PageRatio}
	steps := d.getStepsBetween(start, end)
	for i := range steps {
		point := min((steps[i].End()-start)/width, pointCount-1) // an alert fires from the step's end
		t.States[point] = max(t.States[point], getAlertState(&steps[i]))
	}
	for m, definition := range measureDefinitions {
		if definition.signals != 0 && d.Signals&definition.signals == 0 {
			continue
		}
		line := make([]float32, pointCount)
		for i := range line {
			line[i] = definition.idleValue
		}
		for i := range steps {
			point := &line[(steps[i].Start-start)/width]
			if v := definition.getValue(&steps[i]); v > *point || !OptionalFloat(*point).IsKnown() {
				*point = v
			}
		}
		t.Lines[m] = line
	}
	return t
}

// getAlertState returns the state of the most severe alert that fires at the end of s.
func getAlertState(s *step) State {
	switch {
	case s.Storm != rules.PageInactive || s.Failing != rules.PageInactive:
		return Critical
	case s.Warning:
		return Warning
	}
	return Calm
}
