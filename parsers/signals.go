package parsers

import (
	"iter"
	"math/bits"
)

// Signals is a bit set of the measurements that a log format provides. A metric is
// exported only if its signal is in the set.
type Signals uint32

// The signals. Each is described in signalInfo.
const (
	SignalStatus Signals = 1 << iota
	SignalOriginRequests
	SignalRetries
	SignalFailures
	SignalConnectFailures
	SignalTimeouts
	SignalQueueTime
	SignalEdgeLatency
	SignalFirstByte
	SignalStale
	SignalExpired
	SignalConnectTime
	SignalAttemptDuration
	SignalAbandoned
	SignalNoHealthyHost
	SignalOverflow
	SignalRetryBudget
	SignalRateLimit
	SignalRetryCause
	SignalNoRetryMark
	SignalUnsafeRetries
	SignalSameHost
	SignalExhausted
	SignalRetryDelay
	SignalWaves
	SignalHedges
	SignalCoalesced
	SignalFrontRetries
	SignalFrontHedges
	SignalTime
	SignalOriginName
	SignalEdgeRequests

	// AllSignals is the set of all signals.
	AllSignals Signals = 1<<iota - 1
)

var signalInfo = [...]struct{ name, description string }{
	{"status", "edge requests by status class"},
	{"origin_requests", "which requests needed the origin, and how many of those failed"},
	{"retries", "attempts and retries, and so the retry ratio"},
	{"failures", "failed attempts, by reason"},
	{"connect_failures", "which failures were failed connects"},
	{"timeouts", "which failures were timeouts"},
	{"queue_time", "how long attempts wait at the origin"},
	{"edge_latency", "how long clients wait"},
	{"first_byte", "the origin's time to first byte"},
	{"stale", "cache results, and so the stale-serve rate"},
	{"expired", "requests that waited for an expired object, and so the stale hit rate"},
	{"connect_time", "how long connecting to the origin takes"},
	{"attempt_duration", "how long attempts last, and so origin concurrency"},
	{"abandoned_attempts", "the time of attempts whose client had left"},
	{"no_healthy_host", "tries turned down because no host was up"},
	{"overflow", "tries turned down by a breaker or concurrency cap"},
	{"retry_budget", "retries turned down by a budget"},
	{"rate_limit", "requests turned down by a rate limit"},
	{"retry_cause", "what caused each retry"},
	{"no_retry_mark", "retries of a response marked x-no-retry"},
	{"unsafe_retries", "non-idempotent requests delivered twice"},
	{"same_host", "retries sent to the host that had just failed"},
	{"exhausted", "fetches that ran out of retries"},
	{"retry_delay", "the pause before each retry"},
	{"waves", "retries that arrive in synchronized waves"},
	{"hedges", "hedges sent by this proxy"},
	{"coalesced", "requests answered from another request's fetch"},
	{"front_retries", "retries made by the tier in front"},
	{"front_hedges", "hedges made by the tier in front"},
	{"time", "when each request ended"},
	{"origin_name", "which origin each request was for, so that pools are not merged"},
	{"edge_requests", "requests from clients"},
}

// Has reports whether every signal of required is in s.
func (s Signals) Has(required Signals) bool { return s&required == required }

// If returns s if the condition holds, and no signal otherwise.
func (s Signals) If(condition bool) Signals {
	if condition {
		return s
	}
	return 0
}

// All yields the signals of the set one by one.
func (s Signals) All() iter.Seq[Signals] {
	return func(yield func(Signals) bool) {
		for remaining := s; remaining != 0 && yield(remaining&-remaining); {
			remaining &= remaining - 1
		}
	}
}

// Name is a single signal's value of the "signal" label.
func (s Signals) Name() string { return signalInfo[bits.TrailingZeros32(uint32(s))].name }

// Description returns the description of a single signal.
func (s Signals) Description() string { return signalInfo[bits.TrailingZeros32(uint32(s))].description }

// Names lists the names of the signals in the set.
func (s Signals) Names() []string {
	names := []string{}
	for signal := range s.All() {
		names = append(names, signal.Name())
	}
	return names
}
