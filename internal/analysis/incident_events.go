package analysis

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"retry-exporter/internal/analysis/timeline"
	"retry-exporter/metrics"
	"retry-exporter/metrics/diagnosis"
	"retry-exporter/parsers"
	"retry-exporter/rules"
)

// The kinds of event.
const (
	kindQueue           = "queue"
	kindGap             = "latency_gap"
	kindRetries         = "retries"
	kindWarn            = "warn"
	kindPage            = "page"
	kindFailing         = "failing"
	kindFailures        = "failures"
	kindPeakRatio       = "peak_ratio"
	kindPeakConcurrency = "peak_concurrency"
	kindBudget          = "budget"
	kindRejections      = "rejections"
	kindWaves           = "waves"
	kindStale           = "stale"
	kindResolved        = "resolved"
	kindEnd             = "end"
)

// incidentBuilder derives the events and findings of one incident.
type incidentBuilder struct {
	*incidentDetector
	incident *Incident
	// incidentSteps starts at firstIndex in Steps. referenceSteps precede it.
	firstIndex                    int
	incidentSteps, referenceSteps []step
	incidentAnomalies             []anomaly
}

func (d *incidentDetector) buildIncident(incidentRange stepRange, anomalies []anomaly, reports []diagnosis.Report) *Incident {
	start := d.Steps[incidentRange.from].Start
	b := &incidentBuilder{incidentDetector: d, firstIndex: incidentRange.from, incidentAnomalies: anomalies,
		incidentSteps: d.Steps[incidentRange.from:incidentRange.to], referenceSteps: d.getStepsBetween(start-referenceSeconds, start)}
	b.incident = &Incident{Period: d.getPeriod(incidentRange), Peaks: d.computePeaks(b.incidentSteps), Findings: []string{}}
	b.incident.Start = d.getStartTime(incidentRange.from)
	b.incident.Diagnosis = d.privacy.buildDiagnosis(mergeReports(reports, b.incident.Start, b.incident.End))
	b.incident.RetryEffect = computeRetryEffect(b.incidentSteps, d.Signals)
	if start-d.Start < minReferenceSeconds {
		b.referenceSteps = nil
		if !d.live {
			b.addFinding("The log has no calm time before it, so it may have begun earlier and any queue reads low.")
		}
	}
	b.incident.Failover = b.findFirstStep(func(s *step) bool { return s.Failover && (s.Warning || s.Storm == rules.PageActive) }) >= 0 &&
		b.findFirstStep(func(s *step) bool {
			return !s.Failover && s.Storm == rules.PageActive || s.Failing == rules.PageActive
		}) < 0
	for _, anomaly := range anomalies {
		b.incident.State = max(b.incident.State, anomaly.state)
	}
	for _, addDetails := range []func(){
		b.addFailuresEvent, b.addQueueEvent, b.addLatencyGapEvent, b.addRetriesEvent, b.addLowerBound, b.addAlertEvents, b.addPeakRatio, b.addPeakConcurrency,
		b.addRejectionEvents, b.addWavesEvent, b.addRetryCauses, b.addRetryEffectFindings, b.addFailureFindings, b.addStaleFinding, b.addEndEvent,
	} {
		addDetails()
	}
	slices.SortStableFunc(b.incident.Events, func(x, y Event) int { return x.Time.Compare(y.Time) })
	return b.incident
}

func (b *incidentBuilder) addEvent(eventTime time.Time, kind, alert, format string, args ...any) {
	if eventTime.Unix() >= b.visibleStart {
		b.incident.Events = append(b.incident.Events, Event{eventTime, kind, fmt.Sprintf(format, args...), alert})
	}
}

func (b *incidentBuilder) addFinding(format string, args ...any) {
	b.incident.Findings = append(b.incident.Findings, fmt.Sprintf(format, args...))
}

// filterAnomalies returns the incident's anomalies of one kind, the earliest first.
func (b *incidentBuilder) filterAnomalies(kind string) []anomaly {
	return slices.DeleteFunc(slices.Clone(b.incidentAnomalies), func(anomaly anomaly) bool { return anomaly.kind != kind })
}

// findFirstStep returns the index in Steps of the incident's first step that satisfies
// condition, or -1.
func (b *incidentBuilder) findFirstStep(condition func(*step) bool) int {
	for i := range b.incidentSteps {
		if condition(&b.incidentSteps[i]) {
			return b.firstIndex + i
		}
	}
	return -1
}

func (b *incidentBuilder) addFailuresEvent() {
	if anomalies := b.filterAnomalies(kindFailures); len(anomalies) > 0 {
		from, to := anomalies[0].from, anomalies[len(anomalies)-1].to
		b.incident.failureText = fmt.Sprintf("From %s, %s of its requests failed for %s.", b.timeFormatter.Format(b.getStartTime(from)),
			FormatPercent(Divide(sumSteps(b.Steps[from:to], getFailedRequests), sumSteps(b.Steps[from:to], getEdgeRequests))),
			FormatDuration(b.getEvaluationTime(to-1).Sub(b.getStartTime(from))))
		b.addEvent(b.getStartTime(from), kindFailures, rules.AlertOriginFailing, "Requests began to fail.")
	}
}

func (b *incidentBuilder) addQueueEvent() {
	onsetLevel := float32(b.Thresholds.HedgeDelay.Seconds() * onsetShare)
	if b.incident.PeakQueue > OptionalFloat(2*onsetLevel) {
		b.addEvent(b.getStartTime(b.findFirstStep(func(s *step) bool { return s.Queue > onsetLevel })), kindQueue, rules.AlertOriginQueueing,
			"Queue time began to rise. It reached about %s.", FormatSeconds(b.incident.PeakQueue))
	}
}

func (b *incidentBuilder) addLatencyGapEvent() {
	referenceGap, _ := findMaximum(b.referenceSteps, (*step).LatencyGap)
	usual := max(OptionalFloat(b.usualGaps[b.firstIndex]).OrDefault(referenceGap), 0)
	peak, _ := findMaximum(b.incidentSteps, (*step).LatencyGap)
	wideGap := b.Thresholds.GetLatencyGapThreshold(float64(usual))
	if !(float64(peak) > wideGap) || !b.Signals.Has(parsers.SignalFirstByte) {
		return
	}
	onsetLevel := float32((float64(usual) + wideGap) / 2)
	// While most requests are slow, the edge's median rises with the origin's p95 and masks the gap.
	usualEdgeP50 := float32(computeMedian(b.referenceSteps, func(s *step) float32 { return s.EdgeP50 }))
	onset := b.findFirstStep(func(s *step) bool { return s.LatencyGap() > onsetLevel || s.OriginP95-usualEdgeP50 > onsetLevel })
	b.addEvent(b.getStartTime(onset), kindGap, rules.AlertLatencyGapWidening,
		"The latency gap (origin p95 − edge p50) began to widen. It reached %s, against a usual %s.", FormatSeconds(peak), FormatSeconds(usual))
}

func (b *incidentBuilder) addRetriesEvent() {
	if !b.Signals.Has(parsers.SignalRetries) {
		return
	}
	b.incident.Retries = new(sumSteps(b.incidentSteps, getRetries))
	if i := b.findFirstStep(func(s *step) bool { return b.Thresholds.IsOverBudget(float64(s.Ratio)) }); i >= 0 {
		b.addEvent(b.getEvaluationTime(i), kindRetries, rules.AlertBudgetNotHolding, "The retry ratio passed %s.", FormatPercent(OptionalFloat(b.Thresholds.BudgetRatio)))
	}
}

func (b *incidentBuilder) addAlertEvents() {
	t := b.Thresholds
	var last *anomaly
	for _, a := range []struct{ kind, verb, reason string }{
		{kindWarn, "warned", fmt.Sprintf("the ratio was over %s for %s", FormatPercent(OptionalFloat(t.WarnRatio)), FormatDuration(t.WarnFor))},
		{kindPage, "paged", fmt.Sprintf("the ratio reached %s", FormatPercent(OptionalFloat(t.PageRatio)))},
		{kindFailing, "paged", fmt.Sprintf("over %s of the requests that needed the origin were 5xx or aborted", FormatPercent(OptionalFloat(t.FailingRatio)))},
	} {
		anomalies, repeatNote := b.filterAnomalies(a.kind), ""
		if len(anomalies) == 0 {
			continue
		}
		if len(anomalies) > 1 {
			repeatNote = fmt.Sprintf(" It fired %d times in all.", len(anomalies))
		}
		if a.kind != kindFailing && b.Steps[anomalies[0].from].Failover {
			a.reason += ", in a failover from a dead host"
		}
		name := alertNamesByKind[a.kind]
		followsPage := slices.ContainsFunc(b.incidentAnomalies, func(other anomaly) bool { return other.state == Critical && other.from < anomalies[0].from })
		if a.kind != kindWarn || !followsPage {
			b.addEvent(b.getEvaluationTime(anomalies[0].from), a.kind, name, "%s would have %s: %s.%s", name, a.verb, a.reason, repeatNote)
		}
		if final := &anomalies[len(anomalies)-1]; last == nil || final.firing.to > last.firing.to {
			last = final
		}
	}
	if last == nil {
		return
	}
	if p := b.getPeriod(last.firing); !p.Ongoing && !p.End.Equal(b.incident.End) {
		b.addEvent(p.End, kindResolved, "", "The last alert would have resolved.")
	}
}

func (b *incidentBuilder) addPeakRatio() {
	ratio, peakIndex := findMaximum(b.incidentSteps, getRatio)
	switch {
	case b.Thresholds.IsOverBudget(float64(ratio)) && b.incident.PeakAmplification.IsKnown():
		b.addEvent(b.getEvaluationTime(b.firstIndex+peakIndex), kindPeakRatio, "",
			"The retry ratio peaked at %s, an amplification of %s.", FormatPercent(ratio), FormatFactor(b.incident.PeakAmplification))
	case b.Thresholds.IsOverBudget(float64(ratio)):
		b.addEvent(b.getEvaluationTime(b.firstIndex+peakIndex), kindPeakRatio, "", "Every attempt was a retry.")
	case ratio.IsKnown():
		b.addFinding("The retry ratio stayed at or under %s.", FormatPercent(ratio))
	}
}

func (b *incidentBuilder) addPeakConcurrency() {
	if !(b.incident.PeakConcurrency >= 1) {
		return
	}
	_, peakIndex := findMaximum(b.incidentSteps, getConcurrency)
	usual := ""
	if len(b.referenceSteps) > 0 {
		usual = ", against a mean of " + FormatNumber(Divide(sumBusySeconds(b.referenceSteps), float64(len(b.referenceSteps))*rules.Step.Seconds())) + " before"
	}
	b.addEvent(b.getStartTime(b.firstIndex+peakIndex), kindPeakConcurrency, "", "Origin concurrency peaked at %s%s.", FormatNumber(b.incident.PeakConcurrency), usual)
}

func sumBusySeconds(steps []step) (seconds float64) {
	for i := range steps {
		seconds += steps[i].BusyTime.Seconds()
	}
	return seconds
}

func getBudgetRejections(s *step) uint32 { return s.BudgetRejections }
func getOtherRejections(s *step) uint32  { return s.Rejections - s.BudgetRejections }

// findIncrease returns the index of the incident's first step in which getCount is over three
// times its mean in referenceSteps, or -1.
func (b *incidentBuilder) findIncrease(getCount func(*step) uint32) int {
	usual := sumSteps(b.referenceSteps, getCount) / uint64(max(len(b.referenceSteps), 1))
	return b.findFirstStep(func(s *step) bool { return uint64(getCount(s)) > 3*usual })
}

// noHealthyHostText quotes the message that an operator finds in the proxy's error log.
const noHealthyHostText = `no healthy host ("no live upstreams")`

func (b *incidentBuilder) addRejectionEvents() {
	if i := b.findIncrease(getBudgetRejections); i >= 0 {
		b.addEvent(b.getStartTime(i), kindBudget, rules.AlertBudgetExhausted, "The retry budget ran out. Retries refused: %s.", FormatCount(sumSteps(b.incidentSteps, getBudgetRejections)))
	}
	if i := b.findIncrease(getOtherRejections); i >= 0 {
		noHostCount := sumSteps(b.incidentSteps, func(s *step) uint32 { return s.NoHostRejections })
		reason := "a cap or a rate limit"
		switch {
		case noHostCount == sumSteps(b.incidentSteps, getOtherRejections):
			reason = noHealthyHostText
		case noHostCount > 0:
			reason = noHealthyHostText + ", " + reason
		}
		if d := b.incident.Diagnosis; noHostCount > 0 && d != nil && d.Cause == diagnosis.CauseOriginDown {
			d.Evidence, d.hasEvidence = "the proxy had "+noHealthyHostText, true
		}
		b.addEvent(b.getStartTime(i), kindRejections, rules.AlertBreakerOpen,
			"The proxy began to turn tries down, for %s: %s in all.", reason, FormatCount(sumSteps(b.incidentSteps, getOtherRejections)))
	}
}

func (b *incidentBuilder) addWavesEvent() {
	i := b.findFirstStep(func(s *step) bool { return int(s.Waves) >= b.Thresholds.Waves })
	if i >= 0 && b.Signals.Has(parsers.SignalWaves) {
		maxWaves, _ := findMaximum(b.incidentSteps, func(s *step) float32 { return float32(s.Waves) })
		b.addEvent(b.getStartTime(i), kindWaves, rules.AlertWaves,
			"Retries began to come in waves, up to %s in a minute.", FormatNumber(maxWaves))
	}
}

var causeDescriptions = map[string]string{metrics.ReasonConnect: "failed connects", metrics.ReasonTimeout: "timeouts", metrics.ReasonReset: "resets",
	metrics.ReasonUnknown: "causes that the log does not show", "other_4xx": "other 4xx answers", "other_5xx": "other 5xx answers"}

func (b *incidentBuilder) addRetryCauses() {
	if b.incident.Retries == nil || *b.incident.Retries == 0 {
		return
	}
	retryText := fmt.Sprintf("%s of %s were retries", FormatCount(*b.incident.Retries), FormatPlural(sumSteps(b.incidentSteps, getAttempts), "attempt"))
	if !b.Signals.Has(parsers.SignalRetryCause) {
		b.addFinding("%s. The log does not show their causes.", retryText)
		return
	}
	b.incident.Causes = Causes{}
	from, _ := slices.BinarySearchFunc(b.Causes, b.incidentSteps[0].Start/60*60, func(c timeline.MinuteCauses, t int64) int { return cmp.Compare(c.Start, t) })
	for i := from; i < len(b.Causes) && b.Causes[i].Start <= b.incidentSteps[len(b.incidentSteps)-1].Start; i++ {
		for cause, n := range b.Causes[i].Counts {
			b.incident.Causes.addCause(cause, uint64(n))
		}
	}
	b.addFinding("%s, after %s.", retryText, b.incident.Causes.formatTopCauses())
}

// formatTopCauses lists the four most frequent causes with their shares.
func (c Causes) formatTopCauses() string {
	var retryCount uint64
	for _, n := range c {
		retryCount += n
	}
	names := slices.SortedFunc(maps.Keys(c), func(a, b string) int { return cmp.Or(cmp.Compare(c[b], c[a]), strings.Compare(a, b)) })
	names = names[:min(len(names), 4)]
	for i, name := range names {
		names[i] = fmt.Sprintf("%s (%s)", cmp.Or(causeDescriptions[name], name+" answers"), FormatPercent(Divide(c[name], retryCount)))
	}
	return FormatList(names)
}

func (b *incidentBuilder) addFailureFindings() {
	if n := sumSteps(b.incidentSteps, getExhausted); n > 0 && b.Signals.Has(parsers.SignalExhausted) && b.incident.RetryLowerBound == nil {
		b.addFinding("Fetches that ran out of retries: %s.", FormatCount(n))
	}
	edge, failed := sumSteps(b.incidentSteps, getEdgeRequests), sumSteps(b.incidentSteps, getFailedRequests)
	if b.incident.EdgeRequests = edge; b.Signals.Has(parsers.SignalStatus) {
		b.incident.EdgeFailed = &failed
	}
	if edge > 0 && b.incident.EdgeFailed != nil {
		b.addFinding("%s of %s (%s) ended in a 5xx or were aborted.", FormatCount(failed), FormatPlural(edge, "request"), FormatPercent(Divide(failed, edge)))
	}
}

func (b *incidentBuilder) addStaleFinding() {
	stale := sumSteps(b.incidentSteps, getStaleResponses)
	rate := Divide(stale, sumSteps(b.incidentSteps, getEdgeRequests))
	usual := Divide(sumSteps(b.referenceSteps, getStaleResponses), sumSteps(b.referenceSteps, getEdgeRequests))
	if !b.Signals.Has(parsers.SignalStale) || !rate.IsKnown() {
		return
	}
	text, level := FormatPercent(rate)+" of requests were served stale", OptionalFloat(b.Thresholds.ShedRatio)
	if usual.IsKnown() {
		text, level = text+", against "+FormatPercent(usual)+" before", level+usual
	}
	if hitRate := Divide(stale, stale+sumSteps(b.incidentSteps, func(s *step) uint32 { return s.Expired })); hitRate.IsKnown() && b.Signals.Has(parsers.SignalExpired) {
		text += ". The stale hit rate was " + FormatPercent(hitRate)
	}
	// A single step of a low-traffic origin can exceed the level at random.
	i := b.findFirstStep(func(s *step) bool {
		return s.Stale >= minSignificantCount && Divide(s.Stale, s.Edge) >= level+usual.OrDefault(0)
	})
	switch {
	case rate >= level:
		b.addFinding("Stale serving took load: %s.", text)
	case i >= 0:
		b.addFinding("Stale serving took load for only part of the time: %s.", text)
	default:
		b.addFinding("Stale serving did not take the load: %s.", text)
	}
	if i >= 0 && usual.IsKnown() {
		b.addEvent(b.getStartTime(i), kindStale, "", "Stale serving rose.")
	}
}

func (b *incidentBuilder) addEndEvent() {
	durationText := ", after " + FormatDuration(b.incident.End.Sub(b.incident.Start))
	if b.incident.Start.Unix() < b.visibleStart {
		durationText = ""
	}
	switch end := b.incident.End.Unix(); {
	case !b.incident.Ongoing && sumSteps(b.getStepsBetween(end-int64(rules.Step/time.Second), end+60), getEdgeRequests) == 0:
		b.addEvent(b.incident.End, kindEnd, "", "It ended as the origin's requests stopped%s.", durationText)
	case !b.incident.Ongoing:
		b.addEvent(b.incident.End, kindEnd, "", "It ended%s.", durationText)
	case !b.live:
		b.addEvent(b.incident.End, kindEnd, "", "It was still going on when the log ended%s.", durationText)
	}
}
