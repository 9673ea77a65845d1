package rules

import (
	"math/rand/v2"
	"slices"
	"time"
)

const (
	second = time.Second
	minute = time.Minute

	// warmUp is the duration of healthy traffic before each scenario, which fills every window.
	warmUp = 6 * minute
)

// phase is a period of constant traffic. Of the events that its requests cause, badShare are
// retries (for RetryStorm) or failures (for RetryOriginFailing).
type phase struct {
	length      time.Duration
	requestRate float64 // per second
	badShare    float64
}

// stateInterval expects an alert to fire, or not to, at every evaluation in [from, to]. Times are
// relative to the end of warmUp.
type stateInterval struct {
	severity Severity
	firing   bool
	from, to time.Duration
}

const (
	scenarioStart = -warmUp
	scenarioEnd   = 24 * time.Hour
)

func firingBetween(s Severity, from, to time.Duration) stateInterval {
	return stateInterval{s, true, from, to}
}
func inactiveBetween(s Severity, from, to time.Duration) stateInterval {
	return stateInterval{s, false, from, to}
}

var (
	neverPages = inactiveBetween(Critical, scenarioStart, scenarioEnd)
	neverFires = []stateInterval{neverPages, inactiveBetween(Warning, scenarioStart, scenarioEnd)}
)

// trafficScenario is a sequence of phases and the expected alert states. Both the PromQL and the
// Evaluator are tested against it.
type trafficScenario struct {
	name           string
	phases         []phase
	scrapeInterval time.Duration // 5 s unless set
	flushInterval  time.Duration // how often the proxy writes its log buffer
	random         bool          // Poisson arrivals rather than even ones
	restartAt      time.Duration // when the exporter restarts, losing 10 s
	stopAt         time.Duration // when the exporter stops permanently
	healthyPoPs    int           // PoPs in addition to the tested one
	expected       []stateInterval
}

func newSteadyPhases(requestRate, bad float64) []phase {
	return []phase{{5 * minute, requestRate, bad}}
}

func expectPageBy(t time.Duration) []stateInterval {
	return []stateInterval{inactiveBetween(Critical, scenarioStart, 0), firingBetween(Critical, t, scenarioEnd)}
}

func expectWarningBy(t time.Duration) []stateInterval {
	return []stateInterval{inactiveBetween(Warning, scenarioStart, 30*second), firingBetween(Warning, t, scenarioEnd), neverPages}
}

var stormScenarios = []trafficScenario{
	{name: "35%", phases: newSteadyPhases(1000, 0.35), expected: expectPageBy(15 * second)},
	{name: "35% at a 15 s scrape", phases: newSteadyPhases(1000, 0.35), scrapeInterval: 15 * second, expected: expectPageBy(30 * second)},
	{name: "35% at a 30 s scrape", phases: newSteadyPhases(1000, 0.35), scrapeInterval: 30 * second, expected: expectPageBy(60 * second)},
	{name: "35% at a 60 s scrape", phases: newSteadyPhases(1000, 0.35), scrapeInterval: 60 * second, expected: expectPageBy(120 * second)},
	{name: "35% in one PoP of 20", phases: newSteadyPhases(1000, 0.35), healthyPoPs: 19, expected: expectPageBy(15 * second)},
	{name: "a 15 s burst at 50%", phases: []phase{{15 * second, 1000, 0.5}, {2 * minute, 1000, 0.01}},
		expected: []stateInterval{firingBetween(Critical, 10*second, 90*second),
			inactiveBetween(Critical, 105*second, scenarioEnd), inactiveBetween(Warning, 105*second, scenarioEnd)}},
	{name: "oscillating around 30%", phases: slices.Repeat([]phase{{20 * second, 100, 0.32}, {2 * minute, 100, 0.28}}, 4), expected: expectPageBy(15 * second)},
	{name: "35%, then 20%", phases: []phase{{minute, 1000, 0.35}, {3 * minute, 1000, 0.20}},
		expected: []stateInterval{firingBetween(Critical, 15*second, minute+75*second),
			inactiveBetween(Critical, minute+95*second, scenarioEnd), firingBetween(Warning, 45*second, scenarioEnd)}},
	{name: "an invalid Host with three attempts per request", phases: []phase{{20 * minute, 1.0 / 6, 2.0 / 3}}, expected: []stateInterval{neverPages}},
	{name: "exactly 30%", phases: newSteadyPhases(700, 0.30), expected: expectPageBy(15 * second)},
	{name: "29%", phases: newSteadyPhases(1000, 0.29), expected: expectWarningBy(50 * second)},
	{name: "20%", phases: newSteadyPhases(1000, 0.20), expected: expectWarningBy(50 * second)},
	{name: "20% flushed every 10 s", phases: newSteadyPhases(1000, 0.20), flushInterval: 10 * second, expected: expectWarningBy(60 * second)},
	{name: "20% at a 15 s scrape", phases: newSteadyPhases(1000, 0.20), scrapeInterval: 15 * second, expected: expectWarningBy(60 * second)},
	{name: "20% at a 60 s scrape", phases: newSteadyPhases(1000, 0.20), scrapeInterval: 60 * second, expected: expectWarningBy(150 * second)},
	{name: "20% that ends", phases: []phase{{2 * minute, 1000, 0.20}, {minute, 1000, 0.01}},
		expected: []stateInterval{firingBetween(Warning, 50*second, 2*minute), inactiveBetween(Warning, 2*minute+15*second, scenarioEnd)}},
	{name: "exactly 15%", phases: newSteadyPhases(850, 0.15), expected: neverFires},
	{name: "14% indefinitely", phases: []phase{{15 * minute, 1000, 0.14}}, expected: neverFires},
	{name: "20% for 20 s", phases: []phase{{20 * second, 1000, 0.20}, {2 * minute, 1000, 0.01}}, expected: neverFires},
	{name: "an exporter restart", phases: newSteadyPhases(1000, 0.10), restartAt: minute, expected: neverFires},
	{name: "0.5/s at 4% for an hour", phases: []phase{{time.Hour, 0.5, 0.04}}, random: true, expected: neverFires},
	{name: "6/s at 10%", phases: []phase{{20 * minute, 6, 0.10}}, random: true, expected: neverFires},
	{name: "6/s at 20%", phases: []phase{{10 * minute, 6, 0.20}}, expected: expectWarningBy(180 * second)},
	{name: "6/s at 20%, at random", phases: []phase{{20 * minute, 6, 0.20}}, random: true, expected: []stateInterval{neverPages}},
	{name: "6/s at 45%", phases: []phase{{10 * minute, 6, 0.45}}, random: true, expected: expectPageBy(90 * second)},
	{name: "1.5/s at 50%", phases: []phase{{10 * minute, 1.5, 0.50}}, random: true, expected: expectPageBy(180 * second)},
	{name: "a breaker cuts all traffic", phases: []phase{{2 * minute, 1000, 0.5}, {6 * minute, 0, 0}}, expected: endsAfterTwoMinutes},
	{name: "a breaker lets probes through", phases: []phase{{2 * minute, 1000, 0.5}, {6 * minute, 2, 0}}, expected: endsAfterTwoMinutes},
	{name: "the exporter stops in mid-storm", phases: []phase{{8 * minute, 1000, 0.5}}, stopAt: 2 * minute,
		expected: []stateInterval{firingBetween(Critical, 15*second, 2*minute+280*second),
			inactiveBetween(Critical, 7*minute, scenarioEnd), inactiveBetween(Warning, 2*minute+15*second, scenarioEnd)}},
}

var endsAfterTwoMinutes = []stateInterval{
	firingBetween(Critical, 15*second, 2*minute+75*second),
	inactiveBetween(Critical, 2*minute+95*second, scenarioEnd),
	inactiveBetween(Warning, 2*minute+95*second, scenarioEnd),
}

var failingScenarios = []trafficScenario{
	{name: "all fail", phases: newSteadyPhases(100, 1),
		expected: []stateInterval{inactiveBetween(Critical, scenarioStart, 25*second), firingBetween(Critical, 35*second, scenarioEnd)}},
	{name: "55% fail", phases: newSteadyPhases(100, 0.55), expected: expectPageBy(45 * second)},
	{name: "all fail at a 60 s scrape", phases: newSteadyPhases(100, 1), scrapeInterval: 60 * second, expected: expectPageBy(135 * second)},
	{name: "exactly half fail", phases: newSteadyPhases(100, 0.5), expected: neverFires},
	{name: "all of 120 in 30 s fail", phases: newSteadyPhases(4, 1), expected: expectPageBy(35 * second)},
	{name: "all of 90 in 30 s fail", phases: newSteadyPhases(3, 1), expected: neverFires},
	{name: "all fail for 10 s", phases: []phase{{10 * second, 100, 1}, {2 * minute, 100, 0.01}}, expected: neverFires},
	{name: "the origin recovers", phases: []phase{{2 * minute, 100, 1}, {2 * minute, 100, 0.01}},
		expected: []stateInterval{firingBetween(Critical, 35*second, 2*minute+75*second), inactiveBetween(Critical, 2*minute+100*second, scenarioEnd)}},
	{name: "the exporter stops", phases: []phase{{8 * minute, 100, 1}}, stopAt: 2 * minute,
		expected: []stateInterval{firingBetween(Critical, 35*second, 2*minute+280*second), inactiveBetween(Critical, 7*minute, scenarioEnd)}},
}

// snapshot is a pair of counters at one step. They are missing while the
// exporter is down.
type snapshot struct {
	total, bad uint64
	missing    bool
}

// simulateCounters returns the counters at each step, from the start of warmUp. A retry is an
// event in addition to the requests; a failure is not.
func (s trafficScenario) simulateCounters(badEventsAreExtra bool) []snapshot {
	rng := rand.New(rand.NewPCG(1, 2))
	snapshots := []snapshot{{}}
	var good, bad float64
	for _, p := range append([]phase{{warmUp, s.phases[0].requestRate, 0.01}}, s.phases...) {
		events := p.requestRate * Step.Seconds()
		if badEventsAreExtra {
			events /= 1 - p.badShare
		}
		for range p.length / Step {
			goodIncrement, badIncrement := events*(1-p.badShare), events*p.badShare
			if s.random {
				goodIncrement, badIncrement = samplePoisson(rng, goodIncrement), samplePoisson(rng, badIncrement)
			}
			good, bad = good+goodIncrement, bad+badIncrement
			next := snapshot{total: truncateCount(good) + truncateCount(bad), bad: truncateCount(bad)}
			if s.flushInterval > 0 && time.Duration(len(snapshots))*Step%s.flushInterval != 0 {
				next = snapshots[len(snapshots)-1]
			}
			snapshots = append(snapshots, next)
		}
	}
	s.applyDowntime(snapshots)
	return snapshots
}

// applyDowntime applies the exporter's restart or stop.
func (s trafficScenario) applyDowntime(counters []snapshot) {
	var lost snapshot
	for i, c := range counters {
		elapsed := scenarioStart + time.Duration(i)*Step
		if s.stopAt > 0 && elapsed > s.stopAt || s.restartAt > 0 && elapsed > s.restartAt && elapsed <= s.restartAt+10*second {
			lost = c
			counters[i] = snapshot{missing: true}
			continue
		}
		counters[i] = snapshot{total: c.total - lost.total, bad: c.bad - lost.bad}
	}
}

func truncateCount(f float64) uint64 { return uint64(f + 1e-6) }

func samplePoisson(rng *rand.Rand, mean float64) (n float64) {
	for t := rng.ExpFloat64(); t < mean; t += rng.ExpFloat64() {
		n++
	}
	return n
}
