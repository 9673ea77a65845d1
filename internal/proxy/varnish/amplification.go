package varnish

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"retry-exporter/internal/audit"
	"retry-exporter/internal/proxyconf"
)

// maxOriginSteps limits the simulations for single origins, each of which runs the whole VCL. The
// remaining origins get the maximum of all origins as an upper bound.
const maxOriginSteps = 5_000_000

// outcome is a scenario with its result.
type outcome struct {
	scenario scenario
	*trace
	// firstReturn is the first return statement that causes an attempt, or nil.
	firstReturn *Statement
}

func (a auditor) simulateOutcome(s scenario) outcome {
	result := a.simulateScenario(s)
	result.executed = nil // it is large, and no outcome needs it
	return outcome{s, result, findFirstStatement(result.attempts)}
}

func compareOutcomes(a, b outcome) int { return cmp.Compare(b.attemptCount, a.attemptCount) }

// simulateFailures simulates each method and failure for any origin, with varnishd's default limits.
// The most attempts come first.
func (a auditor) simulateFailures() (outcomes []outcome) {
	statuses := []int{noResponse}
	if a.hasReturn(retryLoop) || a.hasReturn(restartLoop) {
		statuses = a.listStatuses()
	}
	for _, method := range []string{"GET", "PUT", "POST"} {
		for _, status := range statuses {
			if status == noResponse || status == 304 || status >= 400 {
				s := scenario{method: method, status: status, loop: retryLoop, iterationLimit: defaultIterationLimit, otherLimit: defaultIterationLimit}
				outcomes = append(outcomes, a.simulateOutcome(s))
			}
		}
	}
	slices.SortStableFunc(outcomes, compareOutcomes)
	return outcomes
}

// findWorstOutcome simulates for origin those of outcomes that can have the most attempts, or that
// reach another return statement. It attributes the return statements to origin.
func (a auditor) findWorstOutcome(origin string, outcomes []outcome) (worst outcome) {
	isCovered := map[*Statement]bool{}
	for i, o := range outcomes {
		coveredCount := len(isCovered)
		for statement := range o.attempts {
			isCovered[statement] = true
		}
		if i > 0 && o.attemptCount <= worst.attemptCount && len(isCovered) == coveredCount {
			continue
		}
		o.scenario.origin = origin
		if o = a.simulateOutcome(o.scenario); i == 0 || o.attemptCount > worst.attemptCount {
			worst = o
		}
		a.attributeReturns(origin, o)
	}
	return worst
}

// recordOrigins records the amplification of each backend or director that a request can go to first.
func (a auditor) recordOrigins(outcomes []outcome) {
	unanswered := slices.DeleteFunc(slices.Clone(outcomes), func(o outcome) bool { return o.scenario.status != noResponse })
	timeouts := a.findShortestTimeouts()
	stepLimit := a.getTotalSteps() + maxOriginSteps
	for _, name := range a.selectableNames {
		worst, worstUnanswered, isSimulated := outcomes[0], unanswered[0], a.getTotalSteps() < stepLimit
		if a.hasPipe = false; isSimulated {
			worst, worstUnanswered = a.findWorstOutcome(name, outcomes), a.findWorstOutcome(name, unanswered)
		}
		if worst.attemptCount == 0 && !a.hasPipe {
			continue
		}
		o := a.newOrigin(name, worst)
		// varnishd repeats each attempt once if its reused connection breaks before any response.
		if resendCount := 2 * worstUnanswered.attemptCount; worstUnanswered.reusesConnections && resendCount > o.WorstCase {
			o = a.newOrigin(name, worstUnanswered)
			o.Amplification, o.WorstCase, o.Cause = worst.attemptCount, resendCount, "varnishd resends each try once if its reused connection breaks"
		}
		if !isSimulated || worst.hasUnknownBound {
			o.Bound = audit.BoundUpper
		}
		a.RecordOrigin(o)
		a.isRetried[name] = o.Amplification > 1
		if isSimulated || a.MarkVisited(worst.trace) {
			a.attributeReturns(name, worst)
			a.checkTimeoutRetries(name, worstUnanswered, timeouts[name])
		}
	}
}

func (a auditor) newOrigin(name string, worst outcome) audit.Origin {
	failure := "no response"
	if worst.scenario.status != noResponse {
		failure = fmt.Sprint("status ", worst.scenario.status)
	}
	var pos proxyconf.Pos
	if worst.firstReturn != nil {
		pos = worst.firstReturn.Pos
	} else if b := a.backends[name]; b != nil {
		pos = b.Pos
	} else {
		pos = a.assignments[name].Pos
	}
	return audit.NewOrigin(name, max(worst.attemptCount, 1), pos, fmt.Sprintf("VCL repeats a %s after %s", worst.scenario.method, failure))
}

// attributeReturns records that the return statements of o affect origin.
func (a auditor) attributeReturns(origin string, o outcome) {
	for statement := range o.attempts {
		a.originsByReturn[statement] = append(a.originsByReturn[statement], origin)
	}
}

// findFirstStatement returns the key with the lowest position, or nil.
func findFirstStatement[V any](statements map[*Statement]V) *Statement {
	if len(statements) == 0 {
		return nil
	}
	return slices.MinFunc(slices.Collect(maps.Keys(statements)), func(s, t *Statement) int { return s.Compare(t.Pos) })
}

// findShortestTimeouts returns the shortest .first_byte_timeout within each backend and director.
func (a auditor) findShortestTimeouts() map[string]time.Duration {
	timeouts := map[string]time.Duration{}
	for _, b := range a.Backends {
		if timeout, ok := b.Fields["first_byte_timeout"].ParseDuration(); ok {
			for _, owner := range a.listOwners(b.Name) {
				timeouts[owner] = min(timeout, cmp.Or(timeouts[owner], timeout))
			}
		}
	}
	return timeouts
}

// checkTimeoutRetries checks the attempts that follow a timeout while every throttle denies.
// bereq.first_byte_timeout overrides backendTimeout.
func (a auditor) checkTimeoutRetries(origin string, unanswered outcome, backendTimeout time.Duration) {
	if unanswered.attemptCount < audit.MaxAttempts {
		return
	}
	unanswered.scenario.isThrottled = true
	if throttled := a.simulateOutcome(unanswered.scenario); throttled.firstReturn != nil {
		a.SelectOrigin(origin)
		a.CheckTimeoutRetries(throttled.firstReturn.Pos, throttled.attemptCount, cmp.Or(throttled.firstByteTimeout, backendTimeout),
			"Retry a fetch that has no response once at most: add bereq.retries < 1, or req.restarts < 1, to the condition.")
	}
}
