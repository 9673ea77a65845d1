package traffic

import (
	"slices"
	"time"
)

// The start times of the demo scenario's phases. The scenario repeats.
const (
	// DemoStallStart is when the origins' queues begin to grow. All origins are healthy before it.
	DemoStallStart = 2 * time.Minute
	// DemoStormStart is when attempts begin to fail, and so to be retried.
	DemoStormStart = DemoStallStart + 10*time.Second
	// demoPeakStart is when Nginx's retry ratio rises from the warning to the paging threshold.
	demoPeakStart = DemoStormStart + 50*time.Second
	// DemoSafeguardsStart is when budgets, breakers and stale serving take effect.
	DemoSafeguardsStart = demoPeakStart + 40*time.Second
	// DemoRecoveryStart is when the origins are healthy again.
	DemoRecoveryStart = DemoSafeguardsStart + 50*time.Second
	// DemoPeriod is the scenario's period. A page resolves early in the next one.
	DemoPeriod = DemoRecoveryStart + 30*time.Second
)

// Phase is a phase of the demo scenario.
type Phase uint8

// The phases, in order.
const (
	PhaseHealthy Phase = iota
	PhaseStall
	PhaseStorm
	PhaseSafeguards
	PhaseRecovery
)

// GetPhase returns the phase at the offset elapsed from the scenario's start.
func GetPhase(elapsed time.Duration) Phase {
	switch t := elapsed % DemoPeriod; {
	case t < DemoStallStart:
		return PhaseHealthy
	case t < DemoStormStart:
		return PhaseStall
	case t < DemoSafeguardsStart:
		return PhaseStorm
	case t < DemoRecoveryStart:
		return PhaseSafeguards
	}
	return PhaseRecovery
}

// NewDemoScenario returns the demo scenario of proxy. Three proxies have a healthy
// origin and one that stalls, has a retry storm and recovers:
//
//   - nginx, checkout: one host fails, and receives a growing share of the tries, as
//     under least_conn. It warns, and later pages; unsafe and improper retries, and a
//     front tier that retries and hedges.
//   - envoy, payments: one endpoint fails. It pages at once; its breakers open.
//   - varnish, catalog: every host answers with 503s. It warns; retries in waves; stale
//     serving absorbs the load.
//
// HAProxy's one origin, search, only stalls: its queue time rises, and it has no storm.
func NewDemoScenario(proxy string) Scenario { return slices.Clone(getTraits(proxy).demoScenario) }

// getStallConditions returns the conditions common to the failing origins: a queue time
// that grows to queue, and falls to 0 once the safeguards take effect.
func getStallConditions(elapsed time.Duration, rate float64, queue time.Duration) Conditions {
	t := elapsed % DemoPeriod
	c := NewHealthyConditions(rate)
	level := computeProgress(t, DemoStallStart, DemoStormStart) - computeProgress(t, DemoSafeguardsStart, DemoRecoveryStart)
	c.QueueTime = time.Duration(level * float64(queue))
	c.Timeout = 1500 * time.Millisecond
	return c
}

// getOverflowShare returns the share of tries that a concurrency cap rejects in the safeguards
// phase. It falls from initialShare to 0 as the last of the queue drains.
func getOverflowShare(elapsed time.Duration, initialShare float64) float64 {
	return initialShare * (1 - computeProgress(elapsed%DemoPeriod, DemoRecoveryStart-20*time.Second, DemoRecoveryStart-10*time.Second))
}

// computeProgress maps t linearly from [from, to] to [0, 1], and clamps it.
func computeProgress(t, from, to time.Duration) float64 {
	return min(max(float64(t-from)/float64(to-from), 0), 1)
}

// newHostFault returns a fault that, with the other hosts' 1%, fails about trafficShare of all attempts.
func newHostFault(trafficShare float64) Fault {
	return Fault{Scope: ScopeHost, TrafficShare: trafficShare, FailureShare: 0.97}
}

func getCheckoutConditions(elapsed time.Duration) Conditions {
	c := getStallConditions(elapsed, 300, 600*time.Millisecond)
	c.FrontRetry, c.FrontHedge = 0.8, 0.15
	switch GetPhase(elapsed) {
	case PhaseStorm:
		c.RetryUnsafely, c.Fault, c.Abort = true, newHostFault(0.2), 0.02
		if elapsed%DemoPeriod >= demoPeakStart {
			c.Fault = newHostFault(0.55)
		}
	case PhaseSafeguards:
		c.Fault, c.OverBudget, c.NoHost, c.ServeStale = newHostFault(0.25), 0.85, 0.05, 0.95
	}
	return c
}

func getPaymentsConditions(elapsed time.Duration) Conditions {
	c := getStallConditions(elapsed, 200, 400*time.Millisecond)
	c.Fault = Fault{Scope: ScopeEndpoint, TrafficShare: 0.6, FailureShare: c.FailureShare}
	switch GetPhase(elapsed) {
	case PhaseStorm:
		c.Fault.FailureShare, c.MaxRetries, c.Abort = 0.9, 3, 0.02
	case PhaseSafeguards:
		c.Fault.FailureShare, c.OverBudget, c.Overflow, c.NoHost, c.RateLimit = 0.32, 0.8, getOverflowShare(elapsed, 0.2), 0.02, 0.1
	}
	return c
}

func getCatalogConditions(elapsed time.Duration) Conditions {
	c := getStallConditions(elapsed, 300, 350*time.Millisecond)
	c.Backoff, c.Jitter, c.FailureKind = 500*time.Millisecond, false, FailureErrorStatus
	switch GetPhase(elapsed) {
	case PhaseStall:
		c.Coalesce = 0.1
	case PhaseStorm:
		c.RetryUnsafely, c.FailureShare, c.OutageDuration, c.Coalesce = true, 0.06, 600*time.Millisecond, 0.1
	case PhaseSafeguards:
		c.FailureShare, c.OverBudget, c.Overflow, c.Coalesce = 0.15, 0.8, getOverflowShare(elapsed, 0.1), 0.5
		c.Expired, c.ServeStale = 0.4, 0.95
	}
	return c
}
