package analysis

import (
	"fmt"

	"retry-exporter/metrics"
	"retry-exporter/parsers"
	"retry-exporter/rules"
)

// The kinds of event in which the lower bound alone meets a condition of RetryStorm.
const (
	kindBoundWarn = "lower_bound_warn"
	kindBoundPage = "lower_bound_page"
)

// RetryLowerBound is what a log without attempt counts proves: each request that exhausted its
// retries had at least one. It omits every retry that succeeded, so it cannot show calm.
type RetryLowerBound struct {
	Retries    uint64        `json:"retries"`
	RetryRatio OptionalFloat `json:"retry_ratio"`
}

// hasOnlyLowerBound reports whether a log with these signals marks exhausted retries, and does not count retries.
func hasOnlyLowerBound(signals parsers.Signals) bool {
	return signals.Has(parsers.SignalExhausted|parsers.SignalEdgeRequests) && !signals.Has(parsers.SignalRetries)
}

// newRetryLowerBound returns nil unless it has a retry to report. It assumes that every request
// had a first attempt, which can only lower the ratio.
func newRetryLowerBound(exhaustedCount, requestCount uint64, signals parsers.Signals) *RetryLowerBound {
	if !hasOnlyLowerBound(signals) || exhaustedCount == 0 {
		return nil
	}
	return &RetryLowerBound{exhaustedCount, Divide(exhaustedCount, requestCount+exhaustedCount)}
}

// describeBound returns a sentence on the bound, which covers period.
func (b *RetryLowerBound) describeBound(period string) string {
	return fmt.Sprintf("In %s, requests that ran out of retries prove a retry count of at least %s, and a retry ratio of at least %s.",
		period, FormatCount(b.Retries), FormatPercent(b.RetryRatio))
}

func getExhausted(s *step) uint32 { return s.Exhausted }

// evaluateLowerBound evaluates RetryStorm on the lower bound. It returns one element per element
// of Steps, or nil if there is no bound. The live page shows only alerts that Prometheus can raise.
func (d *incidentDetector) evaluateLowerBound() []rules.Evaluation {
	if d.live || !hasOnlyLowerBound(d.Signals) || sumSteps(d.Steps, getExhausted) == 0 {
		return nil
	}
	evaluator, evaluations := rules.NewEvaluator(d.Thresholds, parsers.SignalRetries), make([]rules.Evaluation, len(d.Steps))
	for i := range d.Steps {
		s := &d.Steps[i]
		if i > 0 {
			evaluator.SkipSteps((s.Start - d.Steps[i-1].End()) / stepSeconds)
		}
		evaluations[i] = evaluator.EvaluateStep(&metrics.Second{Attempts: s.Edge + s.Exhausted, Retries: s.Exhausted})
	}
	return evaluations
}

// addLowerBound sets the incident's lower bound, and adds the events at which it passed a threshold.
func (b *incidentBuilder) addLowerBound() {
	if b.boundEvaluations == nil {
		return
	}
	b.incident.RetryLowerBound = newRetryLowerBound(sumSteps(b.incidentSteps, getExhausted), sumSteps(b.incidentSteps, getEdgeRequests), b.Signals)
	if b.incident.RetryLowerBound == nil {
		return
	}
	b.addFinding("%s", b.incident.RetryLowerBound.describeBound("this incident"))
	pages, warnings := b.filterAnomalies(kindBoundPage), b.filterAnomalies(kindBoundWarn)
	if len(warnings) > 0 && (len(pages) == 0 || warnings[0].from < pages[0].from) {
		b.addEvent(b.getEvaluationTime(warnings[0].from), kindBoundWarn, rules.AlertStorm, "The lower bound of the retry ratio was over %s for %s, at which %s warns.",
			FormatPercent(OptionalFloat(b.Thresholds.WarnRatio)), FormatDuration(b.Thresholds.WarnFor), rules.AlertStorm)
	}
	if len(pages) > 0 {
		b.addEvent(b.getEvaluationTime(pages[0].from), kindBoundPage, rules.AlertStorm, "The lower bound of the retry ratio reached %s, at which %s pages.",
			FormatPercent(OptionalFloat(b.Thresholds.PageRatio)), rules.AlertStorm)
	}
	peak := Unknown
	for _, e := range b.boundEvaluations[b.firstIndex:][:len(b.incidentSteps)] {
		if ratio := OptionalFloat(e.Ratio); ratio > peak || !peak.IsKnown() {
			peak = ratio
		}
	}
	b.incident.peakBoundRatio = peak
}

// summarizeLowerBound returns the summary's sentences for a log that has only the lower bound, and adds the note on it.
func (r *Result) summarizeLowerBound() string {
	const limit = "This log's format has no attempt count and hides every retry that succeeded, so it cannot rule out a retry storm"
	if r.Totals.RetryLowerBound == nil {
		return limit + "."
	}
	r.addNote("The lower bound counts one retry for each request that ran out of retries. It is too high for a route whose retry limit is 0. %s does not fire on it.", rules.AlertStorm)
	return r.Totals.RetryLowerBound.describeBound("the whole log") + " " + limit + " where it shows none."
}
