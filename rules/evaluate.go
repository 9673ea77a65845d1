package rules

import (
	"math"
	"slices"
	"time"

	"retry-exporter/metrics"
	"retry-exporter/parsers"
)

// Evaluation is the state of the paging alerts for one origin at the end of a step.
type Evaluation struct {
	// Ratio and FailedShare are what RetryStorm and RetryOriginFailing compare.
	// Each is NaN while there is too little traffic to judge.
	Ratio, FailedShare float64
	// RatioWindow is the time that Ratio covers, or 0 if Ratio is NaN.
	RatioWindow time.Duration
	// Failover says that Ratio is above the warning ratio, and is a failover.
	Failover bool
	// Warning says that RetryStorm's warning fires.
	Warning        bool
	Storm, Failing PageState
}

// PageState says whether a page fires, and why.
type PageState uint8

// A page is Held from the end of its condition to the end of its hold.
const (
	PageInactive PageState = iota
	PageHeld
	PageActive
)

// GetStormSeverity returns the highest severity at which RetryStorm fires.
func (e Evaluation) GetStormSeverity() Severity {
	switch {
	case e.Storm != PageInactive:
		return Critical
	case e.Warning:
		return Warning
	}
	return None
}

// MaxFiringAfterTraffic bounds how long an alert fires after an origin's last request.
const MaxFiringAfterTraffic = 2 * time.Minute

// Evaluator evaluates RetryStorm and RetryOriginFailing for one origin, as the
// rule file does at the default interval and a 5 s scrape. Prometheus renews the
// failed share every 15 s, so there RetryOriginFailing may page up to 10 s later.
type Evaluator struct {
	thresholds Thresholds
	signals    parsers.Signals
	windows
	// Each ring has the counts of one step, but for quietRates, which has the
	// busy window's rates in the steps that were too quiet for it.
	retries, connectRetries, failures, quietRates shareRing
	// failovers has the ratio of the steps that were a failover.
	failovers shareRing

	warningPending, failingPending pendingTimer
	stormHold, failingHold         holdTimer
	// escalated says that RetryOriginFailing followed a failover's page.
	escalated bool
}

// NewEvaluator returns an evaluator that has seen no traffic, for a log with these signals.
func NewEvaluator(t Thresholds, signals parsers.Signals) *Evaluator {
	e := &Evaluator{thresholds: t, signals: signals, windows: deriveWindows(Step)}
	for _, ring := range e.listRings() {
		ring.steps = make([]share, e.long.length/Step)
	}
	return e
}

func (e *Evaluator) listRings() []*shareRing {
	return []*shareRing{&e.retries, &e.connectRetries, &e.failures, &e.quietRates, &e.failovers}
}

// Clone returns an independent evaluator in the same state.
func (e *Evaluator) Clone() *Evaluator {
	clone := *e
	for _, ring := range clone.listRings() {
		ring.steps = slices.Clone(ring.steps)
	}
	return &clone
}

// EvaluateStep takes the counts of the next Step of time.
func (e *Evaluator) EvaluateStep(counts *metrics.Second) Evaluation {
	e.retries.push(share{float64(counts.Retries), float64(counts.Attempts)})
	e.connectRetries.push(share{float64(counts.ConnectRetries), float64(counts.Retries)})
	switch {
	case e.signals.Has(parsers.SignalOriginRequests):
		e.failures.push(share{float64(counts.OriginFailed), float64(counts.OriginRequests)})
	case e.signals.Has(parsers.SignalStatus):
		e.failures.push(share{float64(counts.EdgeFailed), float64(counts.Edge)})
	}
	var result Evaluation
	e.evaluateStorm(&result)
	e.evaluateFailing(&result)
	return result
}

// SkipSteps passes over steps without traffic, in bounded time.
func (e *Evaluator) SkipSteps(stepCount int64) {
	for range min(stepCount, int64((e.busy.length+e.long.length)/Step)) {
		e.EvaluateStep(&metrics.Second{})
	}
}

func (e *Evaluator) evaluateStorm(result *Evaluation) {
	t := &e.thresholds
	rates := e.retries.getRates(e.busy.length)
	isBusy := rates.whole > e.busy.minAttempts/e.busy.length.Seconds()
	failoverWindow := e.long.length
	if isBusy {
		e.quietRates.push(share{})
		result.Ratio, result.RatioWindow, failoverWindow = rates.getRatio(), e.busy.length, e.busy.length
	} else {
		e.quietRates.push(rates)
		result.Ratio, result.RatioWindow = e.getQuietRatio(rates)
	}
	result.Warning = e.warningPending.advance(result.Ratio > t.WarnRatio, t.WarnFor)
	result.Failover = result.Ratio > t.WarnRatio && e.isFailover(failoverWindow)
	e.failovers.push(share{part: toFloat(result.Failover && result.Ratio >= t.PageRatio)})

	threshold := t.PageRatio
	if e.stormHold > 0 {
		threshold = roundRatio(pageReleaseShare * t.PageRatio)
	}
	result.Storm = e.stormHold.advance(result.Ratio >= threshold && (!result.Failover || t.FailoverSeverity == Critical) &&
		(isBusy || e.quietRates.sumOver(e.recent.length).part >= t.PageRetryRate*float64(e.recent.length/Step)))
}

func (e *Evaluator) getQuietRatio(currentRates share) (ratio float64, window time.Duration) {
	if currentRates.whole > 0 {
		for _, w := range [...]ratioWindow{e.recent, e.long} {
			if sum := e.quietRates.sumOver(w.length); sum.whole > w.minAttempts/Step.Seconds() {
				return sum.getRatio(), w.length
			}
		}
	}
	return math.NaN(), 0
}

func (e *Evaluator) isFailover(window time.Duration) bool {
	retries, connects, failures := e.retries.getRates(window), e.connectRetries.getRates(window), e.failures.getRates(window)
	return e.signals.Has(parsers.SignalRetryCause|parsers.SignalConnectFailures|parsers.SignalOriginRequests) &&
		connects.part > minConnectShare*retries.part &&
		retries.part-connects.part < e.thresholds.WarnRatio*retries.whole &&
		failures.part < maxFailoverFailures*failures.whole
}

func (e *Evaluator) evaluateFailing(result *Evaluation) {
	t := &e.thresholds
	result.FailedShare = math.NaN()
	if rates := e.failures.getRates(e.shareWindow); rates.whole >= float64(t.FailingRequests)/e.shareWindow.Seconds() {
		result.FailedShare = rates.getRatio()
	}
	exceeded := result.FailedShare > t.FailingRatio
	if e.failingHold == 0 {
		e.escalated = exceeded && t.FailoverSeverity == Critical && e.failovers.sumOver(e.long.length).part > 0
	}
	active := e.failingPending.advance(exceeded, t.FailingFor) || exceeded && e.failingHold > 0
	if result.Storm != PageInactive && !active && !e.escalated {
		e.failingHold = 0
	}
	result.Failing = e.failingHold.advance(active)
}

// share is a part of a whole, such as the retries among attempts.
type share struct{ part, whole float64 }

func (s share) getRatio() float64 { return roundRatio(s.part / s.whole) }

func roundRatio(ratio float64) float64 {
	return math.Round(ratio*(1/ratioPrecision)) / (1 / ratioPrecision)
}

func toFloat(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

// shareRing holds the latest steps.
type shareRing struct {
	steps       []share
	newestIndex int
}

func (r *shareRing) push(s share) {
	if r.newestIndex++; r.newestIndex == len(r.steps) {
		r.newestIndex = 0
	}
	r.steps[r.newestIndex] = s
}

func (r *shareRing) sumOver(window time.Duration) (total share) {
	index := r.newestIndex
	for range window / Step {
		total.part += r.steps[index].part
		total.whole += r.steps[index].whole
		if index--; index < 0 {
			index = len(r.steps) - 1
		}
	}
	return total
}

// getRates returns the means per second as rate() does: between the first and
// the last sample in the window.
func (r *shareRing) getRates(window time.Duration) share {
	sampled := window - Step
	total := r.sumOver(sampled)
	return share{total.part / sampled.Seconds(), total.whole / sampled.Seconds()}
}

// pendingTimer is an alert's "for" clause: how long its condition has been true.
type pendingTimer time.Duration

func (p *pendingTimer) advance(condition bool, wait time.Duration) (firing bool) {
	if !condition {
		*p = 0
		return false
	}
	firing = time.Duration(*p) >= wait
	*p += pendingTimer(Step)
	return firing
}

// holdTimer is what is left of a page's hold, the current step included.
type holdTimer time.Duration

func (h *holdTimer) advance(condition bool) PageState {
	if condition {
		*h = holdTimer(getHoldWindow(Step))
		return PageActive
	}
	if *h = max(*h-holdTimer(Step), 0); *h > 0 {
		return PageHeld
	}
	return PageInactive
}
