package traffic

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	prom "github.com/prometheus/common/model"

	"retry-exporter/metrics"
	"retry-exporter/parsers"
)

// maxReportedErrors bounds the error message when every origin mismatches.
const maxReportedErrors = 12

// selector matches the series of a metric: all of them if label is empty.
type selector struct {
	metric, label, value string
}

// expectation is the expected sum of the series that a selector matches.
type expectation struct {
	selector
	// tolerance is the maximum absolute difference from expected.
	expected, tolerance float64
	// required makes absent series an error, even if expected is 0.
	required bool
}

// Check compares the exporter's scrape of one source with t, in total and for
// each origin in t.Origins. It requires the base counters, and every other
// counter whose signal is 1 in retry_exporter_signal_available. The remaining
// counters are compared only if present.
func (t Truth) Check(scrape prom.Vector) error {
	signals := readSignals(scrape)
	// Every modelled format has this signal. Without the guard, a scrape that
	// lacks the gauge would make all signal-dependent counters optional.
	if !signals.Has(parsers.SignalRetries) {
		return fmt.Errorf("%s is absent or 0, expected 1", selectSignal(parsers.SignalRetries))
	}
	return t.compareScrape(scrape, func(c *Counts, results *AttemptResults) []expectation {
		expectations := append(c.listBaseExpectations(), c.listSignalExpectations(signals)...)
		expectations = append(expectations, newExpectation(signals, metrics.OriginSuccessfulRetries, "", float64(results.SuccessfulRetries), 0))
		if t.hasAttemptDurations {
			expectations = append(expectations, results.listWastedTimeExpectations(signals, c.Aborted)...)
		}
		return expectations
	})
}

// CheckBaseCounters is like Check, but compares only edge requests, attempts
// and retries. It is for a program that exports no signals, such as mtail.
func (t Truth) CheckBaseCounters(scrape prom.Vector) error {
	return t.compareScrape(scrape, func(c *Counts, _ *AttemptResults) []expectation { return c.listBaseExpectations() })
}

func (t Truth) compareScrape(scrape prom.Vector, listExpectations func(*Counts, *AttemptResults) []expectation) error {
	byOrigin := map[string]prom.Vector{}
	for _, s := range scrape {
		origin := string(s.Metric[metrics.LabelOrigin])
		byOrigin[origin] = append(byOrigin[origin], s)
	}
	errs := findMismatches("all origins", scrape, listExpectations(&t.Total, &t.TotalResults))
	for _, origin := range slices.Sorted(maps.Keys(t.Origins)) {
		errs = append(errs, findMismatches(origin, byOrigin[origin], listExpectations(t.Origins[origin], t.OriginResults[origin]))...)
	}
	return errors.Join(errs[:min(len(errs), maxReportedErrors)]...)
}

func findMismatches(origin string, scrape prom.Vector, expectations []expectation) (errs []error) {
	for _, e := range expectations {
		switch actual, found := e.sumSeries(scrape); {
		case !found && e.required:
			errs = append(errs, fmt.Errorf("%s: %s is absent, expected %.15g", origin, e.selector, e.expected))
		case found && math.Abs(actual-e.expected) > e.tolerance:
			errs = append(errs, fmt.Errorf("%s: %s is %.15g, expected %.15g", origin, e.selector, actual, e.expected))
		}
	}
	return errs
}

// listBaseExpectations lists the counters that every modelled format provides.
func (c *Counts) listBaseExpectations() []expectation {
	return []expectation{
		{selector{metric: metrics.EdgeRequests}, float64(c.EdgeRequests), 0, true},
		{selector{metric: metrics.OriginAttempts}, float64(c.Attempts), 0, true},
		{selector{metric: metrics.OriginRetries}, float64(c.Retries), 0, true},
	}
}

// listSignalExpectations lists the counters that depend on a format's signals.
func (c *Counts) listSignalExpectations(signals parsers.Signals) []expectation {
	// Without cache results, a stale response after a failed fetch counts as an origin success.
	successes := c.OriginSuccesses
	if !signals.Has(parsers.SignalStale) {
		successes += c.StaleAfterFailure
	}
	// Without precise times, a hedge that succeeds looks like a repeat after a success.
	var unseenHedges float64
	if !signals.Has(parsers.SignalFrontHedges) {
		unseenHedges = float64(c.FrontHedges)
	}
	expectSeries := func(metric, value string, expected int) expectation {
		return newExpectation(signals, metric, value, float64(expected), 0)
	}
	return []expectation{
		expectSeries(metrics.EdgeRequests, metrics.Class5xx, c.ServerErrors),
		expectSeries(metrics.EdgeRequests, metrics.ClassAborted, c.Aborted),
		expectSeries(metrics.EdgeCacheResults, metrics.ResultStale, c.Stale),
		expectSeries(metrics.OriginRequests, metrics.OutcomeSuccess, successes),
		expectSeries(metrics.OriginRequests, metrics.OutcomeFailure, c.OriginFailures),
		expectSeries(metrics.EdgeCoalesced, "", c.Coalesced),
		newExpectation(signals, metrics.EdgeFrontRetries, "", float64(c.FrontRetries)-unseenHedges/2, unseenHedges/2),
		expectSeries(metrics.EdgeFrontHedges, "", c.FrontHedges),
		expectSeries(metrics.OriginSameHostRetries, "", c.SameHost),
		expectSeries(metrics.OriginUnsafeRetries, "", c.Unsafe),
		expectSeries(metrics.OriginImproperRetries, metrics.ReasonStatus, c.AfterNotFound),
		expectSeries(metrics.OriginImproperRetries, metrics.ReasonMarked, c.AfterMark),
		expectSeries(metrics.OriginRejections, metrics.ReasonNoHealthyHost, c.NoHost),
		expectSeries(metrics.OriginRejections, metrics.ReasonOverflow, c.Overflow),
		expectSeries(metrics.OriginRejections, metrics.ReasonRetryBudget, c.OverBudget),
		expectSeries(metrics.OriginRejections, metrics.ReasonRateLimit, c.RateLimited),
	}
}

// listWastedTimeExpectations allows 1 ms of error per attempt, which is the resolution of Nginx's log.
func (a *AttemptResults) listWastedTimeExpectations(signals parsers.Signals, abortedCount int) []expectation {
	expectTime := func(reason string, expected time.Duration, attemptCount int) expectation {
		return newExpectation(signals, metrics.OriginWastedTime, reason, expected.Seconds(), float64(attemptCount)*time.Millisecond.Seconds())
	}
	return []expectation{
		expectTime(metrics.ReasonTimeout, a.TimeoutTime, a.Timeouts),
		expectTime(metrics.ReasonClientLeft, a.AbortedTime, abortedCount),
	}
}

// newExpectation returns the expectation for the series of metric with the label value,
// which is required if signals has all that it needs.
func newExpectation(signals parsers.Signals, metric, value string, expected, tolerance float64) expectation {
	label, signal := lookUpSeries(metric, value)
	return expectation{selector{metric, label, value}, expected, tolerance, signals.Has(signal)}
}

// lookUpSeries returns the label name of metric, and the signals that its
// series with that label value needs.
func lookUpSeries(metric, value string) (label string, signal parsers.Signals) {
	for _, family := range metrics.Families {
		for _, series := range family.Series {
			if family.Name == metric && series.Value == value {
				return family.Label, series.Signal
			}
		}
	}
	panic(fmt.Sprintf("metrics.Families has no series %q of %s", value, metric))
}

// readSignals returns the signals that scrape reports as available. A signal
// with no series counts as unavailable, so that the benchmarks can measure a
// build that predates it.
func readSignals(scrape prom.Vector) (signals parsers.Signals) {
	for signal := range parsers.AllSignals.All() {
		available, _ := selectSignal(signal).sumSeries(scrape)
		signals |= signal.If(available > 0)
	}
	return signals
}

func selectSignal(signal parsers.Signals) selector {
	return selector{metrics.SignalAvailable, metrics.LabelSignal, signal.Name()}
}

func (s selector) sumSeries(scrape prom.Vector) (sum float64, found bool) {
	for _, sample := range scrape {
		if string(sample.Metric[prom.MetricNameLabel]) == s.metric && string(sample.Metric[prom.LabelName(s.label)]) == s.value {
			sum, found = sum+float64(sample.Value), true
		}
	}
	return sum, found
}

func (s selector) String() string {
	if s.label == "" {
		return s.metric
	}
	return fmt.Sprintf("%s{%s=%q}", s.metric, s.label, s.value)
}
