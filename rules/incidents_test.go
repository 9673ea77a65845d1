package rules

import (
	"slices"
	"time"

	"retry-exporter/metrics"
)

// incidentPhase is steady traffic at one origin, per second. Every request that
// is not a cache hit or a local error needs the origin.
type incidentPhase struct {
	length                       time.Duration
	cacheHits, localErrors       uint32
	requests, rejected, failures uint32
	connectRetries, otherRetries uint32
}

type alertExpectation struct {
	alertName string
	stateInterval
	escalatedFrom string
}

// incidentCase involves both paging alerts and all their inputs. Both the PromQL and the
// Evaluator are tested against it. The first phase is repeated without failures for warmUp.
type incidentCase struct {
	name          string
	failoverWarns bool
	phases        []incidentPhase
	expected      []alertExpectation
}

func expectStorm(d stateInterval) alertExpectation {
	return alertExpectation{alertName: AlertStorm, stateInterval: d}
}

func expectFailing(d stateInterval) alertExpectation {
	return alertExpectation{alertName: AlertOriginFailing, stateInterval: d}
}

var (
	hostDown           = incidentPhase{length: 2 * minute, requests: 100, connectRetries: 50}
	lowTrafficHostDown = incidentPhase{length: 8 * minute, requests: 4, connectRetries: 2}
	totalOutage        = incidentPhase{length: 2 * minute, requests: 100, failures: 100, otherRetries: 100}
	recovery           = incidentPhase{length: 4 * minute, requests: 100}
)

var incidentCases = []incidentCase{{
	name:     "every host is down behind a cache",
	phases:   []incidentPhase{{length: 10 * minute, cacheHits: 85, requests: 15, rejected: 15, failures: 15}},
	expected: []alertExpectation{expectFailing(firingBetween(Critical, 35*second, scenarioEnd)), expectStorm(neverPages)},
}, {
	name:     "the proxy's own errors",
	phases:   []incidentPhase{{length: 2 * minute, requests: 5, localErrors: 100}},
	expected: []alertExpectation{expectFailing(neverPages)},
}, {
	name:     "a failover pages",
	phases:   []incidentPhase{hostDown},
	expected: []alertExpectation{expectStorm(firingBetween(Critical, 15*second, scenarioEnd))},
}, {
	name: "a failover warns", failoverWarns: true,
	phases:   []incidentPhase{hostDown, recovery},
	expected: []alertExpectation{expectStorm(neverPages), expectStorm(firingBetween(Warning, 40*second, 2*minute))},
}, {
	name: "the first failover of an origin with other retries warns", failoverWarns: true,
	phases:   []incidentPhase{{length: minute, requests: 100, otherRetries: 2}, {length: minute, requests: 100, connectRetries: 100, otherRetries: 2}},
	expected: []alertExpectation{expectStorm(neverPages)},
}, {
	name: "a quiet failover warns", failoverWarns: true,
	phases:   []incidentPhase{lowTrafficHostDown, {length: 6 * minute, requests: 4}},
	expected: []alertExpectation{expectStorm(neverPages), expectStorm(firingBetween(Warning, 3*minute, 8*minute))},
}, {
	name: "a quiet storm pages although failovers warn", failoverWarns: true,
	phases:   []incidentPhase{{length: 8 * minute, requests: 4, otherRetries: 2}},
	expected: []alertExpectation{expectStorm(firingBetween(Critical, 5*minute, scenarioEnd))},
}, {
	name: "a failover with 1% of requests failing pages", failoverWarns: true,
	phases: []incidentPhase{hostDown, {length: minute, requests: 100, connectRetries: 50, failures: 2}},
	expected: []alertExpectation{expectStorm(inactiveBetween(Critical, scenarioStart, 2*minute)),
		expectStorm(firingBetween(Critical, 2*minute+10*second, scenarioEnd))},
}, {
	name: "a failover with 15% of other retries pages", failoverWarns: true,
	phases: []incidentPhase{hostDown, {length: minute, requests: 100, connectRetries: 50, otherRetries: 30}},
	expected: []alertExpectation{expectStorm(inactiveBetween(Critical, scenarioStart, 2*minute)),
		expectStorm(firingBetween(Critical, 2*minute+15*second, scenarioEnd))},
}, {
	name:   "an outage after a failover escalates",
	phases: []incidentPhase{hostDown, totalOutage, totalOutage, totalOutage, totalOutage, recovery},
	expected: []alertExpectation{
		{AlertOriginFailing, firingBetween(Critical, 2*minute+35*second, 11*minute), escalatedFromFailover},
		expectFailing(inactiveBetween(Critical, 12*minute, scenarioEnd)),
	},
}, {
	name:   "the failures of a storm end before its page",
	phases: []incidentPhase{totalOutage, recovery},
	expected: []alertExpectation{
		expectFailing(firingBetween(Critical, 35*second, 2*minute)), expectFailing(inactiveBetween(Critical, 2*minute+20*second, scenarioEnd)),
		expectStorm(firingBetween(Critical, 10*second, 2*minute+75*second)),
	},
}}

func (c incidentCase) getOptions() Options {
	options := DefaultOptions()
	if c.failoverWarns {
		options.Thresholds.FailoverSeverity = Warning
	}
	return options
}

func (c incidentCase) getSteps() (steps []metrics.Second) {
	const secondCount = uint32(Step / time.Second)
	healthy := incidentPhase{length: warmUp, cacheHits: c.phases[0].cacheHits, requests: c.phases[0].requests}
	for _, p := range slices.Insert(slices.Clone(c.phases), 0, healthy) {
		retries := p.connectRetries + p.otherRetries
		steps = append(steps, slices.Repeat([]metrics.Second{{
			Edge: secondCount * (p.cacheHits + p.localErrors + p.requests), EdgeFailed: secondCount * (p.localErrors + p.failures),
			OriginRequests: secondCount * p.requests, OriginFailed: secondCount * p.failures,
			Attempts: secondCount * (p.requests - p.rejected + retries), Retries: secondCount * retries, ConnectRetries: secondCount * p.connectRetries,
		}}, int(p.length/Step))...)
	}
	return steps
}
