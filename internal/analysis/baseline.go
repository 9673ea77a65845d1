package analysis

import (
	"time"

	"retry-exporter/internal/analysis/timeline"
	"retry-exporter/metrics"
	"retry-exporter/parsers"
)

// Baseline compares the analyzed log with a steady-state log.
type Baseline struct {
	Start *time.Time `json:"start"`
	End   *time.Time `json:"end"`
	// Totals is nil unless both results have one source.
	Totals *Comparison `json:"totals"`
	// Origins are those of the analysed log, in its order.
	Origins []Comparison `json:"origins"`
}

// Comparison holds the means of one origin, or of all, in both logs.
type Comparison struct {
	Origin string `json:"origin,omitempty"`
	Source string `json:"source,omitempty"`
	// Baseline is nil if the baseline does not have the origin.
	Baseline *Means `json:"baseline"`
	Incident Means  `json:"incident"`
	// IncidentPeriod is the interval that Incident covers, or nil for the whole log.
	IncidentPeriod *Period `json:"incident_period"`
}

// Means holds the averages over an interval.
type Means struct {
	RequestRate     OptionalFloat `json:"requests_per_second"`
	AttemptRate     OptionalFloat `json:"attempts_per_second"`
	RetryRatio      OptionalFloat `json:"retry_ratio"`
	Amplification   OptionalFloat `json:"amplification"`
	Concurrency     OptionalFloat `json:"mean_concurrency"`
	OriginP50       OptionalFloat `json:"origin_p50_seconds"`
	OriginP95       OptionalFloat `json:"origin_p95_seconds"`
	EdgeP50         OptionalFloat `json:"edge_p50_seconds"`
	EdgeP95         OptionalFloat `json:"edge_p95_seconds"`
	FailureRatio    OptionalFloat `json:"failure_ratio"`
	EdgeFailedRatio OptionalFloat `json:"edge_failed_ratio"`
	StaleRate       OptionalFloat `json:"stale_rate"`
}

// timelineTotals holds the inputs of [Means] that come from the timeline.
type timelineTotals struct {
	busySeconds float64
	edge, wait  timeline.Latencies
}

func newTimelineTotals(s *timeline.Series) *timelineTotals {
	return &timelineTotals{sumBusySeconds(s.Steps), s.Edge, s.Wait}
}

func (l *timelineTotals) add(other *timelineTotals) {
	l.busySeconds += other.busySeconds
	l.edge.Add(&other.edge)
	l.wait.Add(&other.wait)
}

func computeMeans(c *Counts, l *timelineTotals, signals parsers.Signals, covered time.Duration) Means {
	coveredSeconds, edge, attempts := OptionalFloat(covered.Seconds()), ConvertCount(c.EdgeRequests), ConvertCount(c.Attempts)
	firstByte := signals.Has(parsers.SignalFirstByte)
	return Means{
		RequestRate:     Divide(edge, coveredSeconds),
		AttemptRate:     Divide(attempts, coveredSeconds),
		RetryRatio:      c.RetryRatio,
		Amplification:   c.Amplification,
		Concurrency:     Divide(OptionalFloat(l.busySeconds), coveredSeconds).keepIf(signals.Has(parsers.SignalAttemptDuration)),
		OriginP50:       OptionalFloat(l.wait.Quantile(.5)).keepIf(firstByte),
		OriginP95:       OptionalFloat(l.wait.Quantile(.95)).keepIf(firstByte),
		EdgeP50:         OptionalFloat(l.edge.Quantile(.5)),
		EdgeP95:         OptionalFloat(l.edge.Quantile(.95)),
		FailureRatio:    Divide(ConvertCount(c.Failures), attempts),
		EdgeFailedRatio: Divide(ConvertCount(c.EdgeFailed), edge),
		StaleRate:       c.StaleRate,
	}
}

// computePeriodMeans returns the means of the sum of origins, which have the given signals, over p.
func computePeriodMeans(origins []*Origin, signals parsers.Signals, span timeline.Span, p Period) Means {
	// A period's End is the evaluation after its last step, unless the log ended first.
	start, end := max(p.Start.Unix(), span.Start), min(p.End.Unix(), span.End)
	if !p.Ongoing {
		end = min((p.End.Unix()-1)/stepSeconds*stepSeconds, span.End)
	}
	counts := newCounts(&metrics.Totals{}, signals)
	var totals timelineTotals
	var series timeline.Series
	for _, o := range origins {
		series.Replay(o.archive.Parts(o.Name), timeline.Options{Start: start, End: max(start, end)})
		totals.add(newTimelineTotals(&series))
		counts.addSteps(series.Steps)
	}
	return computeMeans(&counts, &totals, signals, time.Duration(end-start)*time.Second)
}

// addSteps adds steps to the known counts that [Means] needs.
func (c *Counts) addSteps(steps []step) {
	addIfKnown := func(count *uint64, getCount func(*step) uint32) {
		if count != nil {
			*count += sumSteps(steps, getCount)
		}
	}
	addIfKnown(c.EdgeRequests, getEdgeRequests)
	addIfKnown(c.Attempts, getAttempts)
	addIfKnown(c.Retries, getRetries)
	addIfKnown(c.Stale, getStaleResponses)
	addIfKnown(c.EdgeFailed, getFailedRequests)
	addIfKnown(c.Failures, func(s *step) uint32 { return s.Failures })
	c.updateRatios()
}

// findWorstPeriod returns the period of the origin's worst incident, or fallback if it has none.
func (o *Origin) findWorstPeriod(fallback *Period) *Period {
	if len(o.Incidents) == 0 {
		return fallback
	}
	return &o.SelectWorstIncidents()[0].Period
}

// CompareWithBaseline sets r.Baseline from the result of a steady-state log. It compares each
// origin's worst incident, and for the totals and calm origins the worst incident of all.
func (r *Result) CompareWithBaseline(baseline *Result) {
	r.Baseline = &Baseline{Start: baseline.Start, End: baseline.End, Origins: []Comparison{}}
	var worstPeriod *Period
	if len(r.Origins) > 0 {
		worstPeriod = r.Origins[0].findWorstPeriod(nil)
	}
	hasOneSource := r.Totals != nil && baseline.Totals != nil
	if hasOneSource {
		r.Baseline.Totals = &Comparison{Baseline: &baseline.means, Incident: r.means, IncidentPeriod: worstPeriod}
		if worstPeriod != nil {
			r.Baseline.Totals.Incident = computePeriodMeans(r.Origins, r.signals, r.span, *worstPeriod)
		}
	}
	getKey := func(o *Origin) [2]string {
		if hasOneSource { // The default names of the two sources differ if their proxies do.
			return [2]string{o.Name}
		}
		return [2]string{o.Name, o.Source}
	}
	baselineMeans := map[[2]string]*Means{}
	for _, o := range baseline.Origins {
		baselineMeans[getKey(o)] = &o.Means
	}
	for _, o := range r.Origins {
		c := Comparison{o.Name, o.Source, baselineMeans[getKey(o)], o.Means, o.findWorstPeriod(worstPeriod)}
		if c.IncidentPeriod != nil {
			c.Incident = computePeriodMeans([]*Origin{o}, o.signals, o.span, *c.IncidentPeriod)
		}
		r.Baseline.Origins = append(r.Baseline.Origins, c)
	}
	for _, note := range baseline.Notes {
		r.addNote("Baseline: %s", note)
	}
	if len(baseline.Origins) == 0 || baseline.Origins[0].State != Calm {
		r.addNote("The baseline is not a steady state: %s", baseline.Summary)
	}
}
