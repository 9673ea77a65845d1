package analysis

import (
	"cmp"
	"math"
	"slices"
	"sort"
	"time"

	"retry-exporter/internal/analysis/timeline"
	"retry-exporter/metrics/diagnosis"
	"retry-exporter/parsers"
	"retry-exporter/rules"
)

const (
	stepSeconds = int64(rules.Step / time.Second)
	// maxIncidentGapSeconds is the longest time without an anomaly within one incident.
	maxIncidentGapSeconds = 3 * 60
	// referenceSeconds is the length of the period before an incident that it is compared
	// with.
	referenceSeconds = 10 * 60
	// minReferenceSeconds is the minimum length of that period.
	minReferenceSeconds = 15
	// onsetShare is the fraction of its threshold above which a signal counts as rising.
	onsetShare = 0.2
)

type step = timeline.Step

// incidentDetector finds the incidents of one origin at a time.
type incidentDetector struct {
	timeline.Options
	timeline.Series
	timeFormatter TimeFormatter
	privacy       Privacy
	// live is set if the log has not ended.
	live bool
	// visibleStart is the Unix second from which incidents are reported. Earlier steps only
	// fill the alerts' windows.
	visibleStart int64
	// usualGaps has one element per element of Steps.
	usualGaps []float32
	// boundEvaluations is the result of evaluateLowerBound.
	boundEvaluations []rules.Evaluation
	// anomalies are those of the current origin, sorted by onset.
	anomalies []anomaly
}

// stepRange is a half-open range of indexes into Steps.
type stepRange struct{ from, to int }

// anomaly is a range of steps in which an alert's condition was true.
type anomaly struct {
	stepRange
	kind  string
	state State
	// onset is the index of the step in which the signal began to rise.
	onset int
	// firing is the range, including the hold if the alert is a page.
	firing stepRange
}

func (d *incidentDetector) analyzeOrigin(t *originTotals, parts []timeline.Part, reports []diagnosis.Report) *Origin {
	d.Signals = t.signals
	d.Replay(parts, d.Options)
	d.detectAnomalies()
	o := &Origin{Name: t.name, Counts: newCounts(&t.totals, t.signals), Peaks: d.computePeaks(d.Steps), Incidents: []*Incident{},
		SourceID: t.sourceID, RetryEffect: computeRetryEffect(d.Steps, t.signals), signals: t.signals}
	for anomalies := d.anomalies; len(anomalies) > 0; {
		incidentRange, count := stepRange{anomalies[0].onset, anomalies[0].to}, 1
		for ; count < len(anomalies) && d.Steps[anomalies[count].onset].Start-d.Steps[incidentRange.to-1].End() <= maxIncidentGapSeconds; count++ {
			incidentRange.to = max(incidentRange.to, anomalies[count].to)
		}
		if incident := d.buildIncident(incidentRange, anomalies[:count], reports); incident.End.Unix() > d.visibleStart {
			o.State, o.Incidents = max(o.State, incident.State), append(o.Incidents, incident)
		}
		anomalies = anomalies[count:]
	}
	if o.StateName = o.State.String(); o.State == Calm && hasOnlyLowerBound(t.signals) {
		o.StateName = StatusUnknown.String()
	}
	if len(d.Steps) > 0 {
		o.Overview = d.buildChartData(d.visibleStart, d.End)
	}
	return o
}

// addIncidentCharts sets the chart data of the origin's worst incidents.
func (d *incidentDetector) addIncidentCharts(o *Origin) {
	for _, incident := range o.SelectWorstIncidents() {
		margin := max(int64(incident.End.Sub(incident.Start)/time.Second)/4, 90)
		incident.Chart = d.buildChartData(max(incident.Start.Unix()-margin, d.Start), min(incident.End.Unix()+margin, d.End))
	}
}

// findRanges returns the ranges of steps that satisfy condition, each without the initial
// steps in which an alert with this forDuration is pending.
func (d *incidentDetector) findRanges(forDuration time.Duration, condition func(i int) bool) (found []stepRange) {
	pendingSteps := int((forDuration + rules.Step - 1) / rules.Step)
	for i := 0; i < len(d.Steps); i++ {
		from := i
		for i < len(d.Steps) && condition(i) {
			i++
		}
		if i-from > pendingSteps {
			found = append(found, stepRange{from + pendingSteps, i})
		}
	}
	return found
}

func (d *incidentDetector) detectAnomalies() {
	t, steps := d.Thresholds, d.Steps
	d.anomalies = d.anomalies[:0]
	addAnomalies := func(signal parsers.Signals, kind string, state State, forDuration time.Duration, condition, isRising func(i int) bool) {
		if !d.Signals.Has(signal) {
			return
		}
		onset, searchLimit := 0, 0
		for _, r := range d.findRanges(forDuration, condition) {
			i := r.from
			for i > searchLimit && isRising(i-1) {
				i--
			}
			if i > searchLimit || searchLimit == 0 { // Otherwise the signal has stayed high since the previous range.
				onset = i
			}
			d.anomalies, searchLimit = append(d.anomalies, anomaly{r, kind, state, onset, r}), r.from
		}
	}
	isOverBudget := func(i int) bool { return t.IsOverBudget(float64(steps[i].Ratio)) }
	// The windowed ratio lags the retries of a single step.
	isRetrying := func(i int) bool {
		return isOverBudget(i) || steps[i].Ratio > float32(t.WarnRatio) ||
			Divide(steps[i].Retries, steps[i].Attempts) > OptionalFloat(t.WarnRatio)
	}
	// A page's hold belongs to its alert, and not to the incident.
	addPages := func(signal parsers.Signals, kind string, getState func(i int) rules.PageState, isRising func(i int) bool) {
		first := len(d.anomalies)
		addAnomalies(signal, kind, Critical, 0, func(i int) bool { return getState(i) != rules.PageInactive }, isRising)
		for i := first; i < len(d.anomalies); i++ {
			for getState(d.anomalies[i].to-1) == rules.PageHeld {
				d.anomalies[i].to--
			}
		}
	}
	addPages(parsers.SignalRetries, kindPage, func(i int) rules.PageState { return steps[i].Storm }, isRetrying)
	addAnomalies(parsers.SignalRetries, kindWarn, Warning, 0, func(i int) bool { return steps[i].Warning }, isRetrying)
	addAnomalies(parsers.SignalRetries, kindRetries, Strained, t.BudgetFor, isOverBudget, isRetrying)
	addPages(parsers.SignalStatus, kindFailing, func(i int) rules.PageState { return steps[i].Failing },
		func(i int) bool { return steps[i].FailedRatio > float32(t.FailingRatio*onsetShare) })

	if d.boundEvaluations = d.evaluateLowerBound(); d.boundEvaluations != nil {
		bounds := d.boundEvaluations
		isBoundRising := func(i int) bool {
			return t.IsOverBudget(bounds[i].Ratio) || Divide(steps[i].Exhausted, steps[i].Edge) > OptionalFloat(t.WarnRatio)
		}
		addPages(parsers.SignalExhausted, kindBoundPage, func(i int) rules.PageState { return bounds[i].Storm }, isBoundRising)
		addAnomalies(parsers.SignalExhausted, kindBoundWarn, Warning, 0, func(i int) bool { return bounds[i].Warning }, isBoundRising)
	}

	d.detectFailures()

	hedgeDelay := float32(t.HedgeDelay.Seconds())
	addAnomalies(parsers.SignalQueueTime, kindQueue, Strained, rules.QueueingFor, func(i int) bool { return t.IsQueueing(float64(steps[i].Queue)) },
		func(i int) bool { return steps[i].Queue > hedgeDelay*onsetShare })

	d.computeUsualGaps()
	isGapWide := func(i int) bool {
		return float64(steps[i].LatencyGap()) > t.GetLatencyGapThreshold(float64(d.usualGaps[i]))
	}
	addAnomalies(parsers.SignalFirstByte|parsers.SignalEdgeLatency, kindGap, Strained, rules.LatencyGapFor, isGapWide, isGapWide)

	isBudgetExhausted := func(i int) bool {
		return t.IsBudgetExhausted(float64(steps[i].BudgetRejections) / rules.Step.Seconds())
	}
	addAnomalies(parsers.SignalRetryBudget, kindBudget, Strained, rules.BudgetExhaustedFor, isBudgetExhausted, isBudgetExhausted)

	slices.SortStableFunc(d.anomalies, func(a, b anomaly) int { return cmp.Compare(a.onset, b.onset) })
}

// computeUsualGaps computes each step's usual latency gap, as RetryLatencyGapWidening
// does. At the start of a log it uses the first minute.
func (d *incidentDetector) computeUsualGaps() {
	const firstMinute = int(time.Minute / rules.Step)
	d.usualGaps = d.usualGaps[:0]
	var sorted []float32
	from, to := 0, 0
	for i := range d.Steps {
		windowEnd := d.Steps[i].Start - int64(rules.BaselineGapOffset/time.Second)
		for ; to < i && (d.Steps[to].Start < windowEnd || len(sorted) < firstMinute); to++ {
			if gap := d.Steps[to].LatencyGap(); OptionalFloat(gap).IsKnown() {
				index, _ := slices.BinarySearch(sorted, gap)
				sorted = slices.Insert(sorted, index, gap)
			}
		}
		for ; from < to && d.Steps[from].Start < windowEnd-int64(rules.BaselineGapWindow/time.Second); from++ {
			if gap := d.Steps[from].LatencyGap(); OptionalFloat(gap).IsKnown() {
				index, _ := slices.BinarySearch(sorted, gap)
				sorted = slices.Delete(sorted, index, index+1)
			}
		}
		usual := float32(math.NaN())
		if len(sorted) >= firstMinute {
			usual = max(sorted[int(float64(len(sorted))*rules.BaselineGapQuantile)], 0)
		}
		d.usualGaps = append(d.usualGaps, usual)
	}
}

// getEvaluationTime returns the time at which step i is evaluated.
func (d *incidentDetector) getEvaluationTime(i int) time.Time {
	return d.timeFormatter.ConvertUnix(min(d.Steps[i].End(), d.End))
}

// getStartTime returns the start of step i.
func (d *incidentDetector) getStartTime(i int) time.Time {
	return d.timeFormatter.ConvertUnix(max(d.Steps[i].Start, d.Start))
}

func (d *incidentDetector) getPeriod(r stepRange) Period {
	return Period{Start: d.getEvaluationTime(r.from), End: d.getEvaluationTime(min(r.to, len(d.Steps)-1)), Ongoing: r.to == len(d.Steps)}
}

// alertNamesByKind holds the kinds of anomaly that a result lists as alerts.
var alertNamesByKind = map[string]string{kindWarn: rules.AlertStorm, kindPage: rules.AlertStorm, kindFailing: rules.AlertOriginFailing}

func (d *incidentDetector) listAlerts(o *Origin) (alerts []Alert) {
	for _, a := range d.anomalies {
		if name := alertNamesByKind[a.kind]; name != "" {
			alerts = append(alerts, Alert{name, a.state.String(), o.Name, o.SourceID, d.getPeriod(a.firing)})
		}
	}
	return alerts
}

// getStepsBetween returns the steps that start from start, inclusive, to end, exclusive,
// in Unix seconds.
func (d *incidentDetector) getStepsBetween(start, end int64) []step {
	findIndex := func(t int64) int { return sort.Search(len(d.Steps), func(i int) bool { return d.Steps[i].Start >= t }) }
	return d.Steps[findIndex(start):findIndex(end)]
}

// findMaximum returns the greatest known value, and its index.
func findMaximum(steps []step, getValue func(*step) float32) (peak OptionalFloat, index int) {
	peak = Unknown
	for i := range steps {
		if v := OptionalFloat(getValue(&steps[i])); v > peak || !peak.IsKnown() {
			peak, index = v, i
		}
	}
	return peak, index
}

// computeMedian returns the median of the known values.
func computeMedian(steps []step, getValue func(*step) float32) OptionalFloat {
	var values []OptionalFloat
	for i := range steps {
		if v := OptionalFloat(getValue(&steps[i])); v.IsKnown() {
			values = append(values, v)
		}
	}
	if values == nil {
		return Unknown
	}
	slices.Sort(values)
	return values[len(values)/2]
}

func sumSteps(steps []step, getCount func(*step) uint32) (sum uint64) {
	for i := range steps {
		sum += uint64(getCount(&steps[i]))
	}
	return sum
}

func getRatio(s *step) float32         { return s.Ratio }
func getQueueTime(s *step) float32     { return s.Queue }
func getConcurrency(s *step) float32   { return s.PeakConcurrency }
func getEdgeRequests(s *step) uint32   { return s.Edge }
func getFailedRequests(s *step) uint32 { return s.EdgeFailed }
func getStaleResponses(s *step) uint32 { return s.Stale }
func getAttempts(s *step) uint32       { return s.Attempts }
func getRetries(s *step) uint32        { return s.Retries }

func (d *incidentDetector) computePeaks(steps []step) Peaks {
	ratio, _ := findMaximum(steps, getRatio)
	concurrency, _ := findMaximum(steps, getConcurrency)
	queue, _ := findMaximum(steps, getQueueTime)
	return Peaks{ratio, computeAmplification(ratio), concurrency.keepIf(d.Signals.Has(parsers.SignalAttemptDuration)),
		queue.keepIf(d.Signals.Has(parsers.SignalQueueTime))}
}
