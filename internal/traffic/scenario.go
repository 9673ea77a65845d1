package traffic

import (
	"strings"
	"time"
)

// Scenario is the origins behind a proxy, and their conditions over time. It may
// have up to 65,536 origins.
type Scenario []Origin

// Origin is one pool of servers.
type Origin struct {
	// Name is the origin's name in every format: lower case, with no space,
	// quote or colon.
	Name string
	// GetConditions returns the conditions for the second that begins at the offset elapsed
	// from the log's start.
	GetConditions func(elapsed time.Duration) Conditions
}

// Conditions are an origin's load and health, and the proxy's policy towards
// it. Shares run from 0 to 1. The zero value of each field is a healthy origin
// with the feature disabled, and a proxy ignores the fields that it does not support.
type Conditions struct {
	// Rate is the client requests per second.
	Rate float64
	// IdempotencyKeyShare is the share of POSTs that carry an idempotency key.
	IdempotencyKeyShare float64

	// Hit and Expired are the shares of requests that find a fresh and an
	// expired object. Envoy has no cache.
	Hit, Expired float64
	// ServeStale is the share of lookups of an expired object that are served stale.
	ServeStale float64
	// Coalesce is the share of fetches that are replaced by a wait for another request's fetch.
	Coalesce float64

	// QueueTime is how long a typical attempt waits before the origin processes it.
	QueueTime time.Duration
	// FailureShare is the share of attempts that fail, and FailureKind is how.
	FailureShare float64
	FailureKind  FailureKind
	// Fault gives one host, endpoint or client a separate failure share.
	Fault Fault
	// OutageDuration is how long the origin stalls at the start of every fourth second. The
	// stalled attempts then fail together: with FailureKind, or with a reset for FailureMixed.
	// With a fixed Backoff, the retries come in waves.
	OutageDuration time.Duration
	// Abort is the share of attempts whose client disconnects before the response.
	Abort float64
	// Redirect is the share of responses that cause an internal redirect in Nginx.
	Redirect float64

	// MaxRetries is the maximum number of retries of one fetch.
	MaxRetries int
	// Timeout is the per-try timeout. Zero means 2 s.
	Timeout time.Duration
	// Backoff is the delay before a retry, in Envoy and Varnish.
	Backoff time.Duration
	// Jitter draws each delay from between zero and twice Backoff.
	Jitter bool
	// RetryUnsafely retries POSTs, 404s and responses marked x-no-retry too.
	RetryUnsafely bool

	// OverBudget is the share of retries that a budget rejects.
	OverBudget float64
	// NoHost and Overflow are the shares of tries rejected because every
	// host is marked down, and by a concurrency cap.
	NoHost, Overflow float64
	// RateLimit is the share of requests rejected by a rate limit, before any cache lookup.
	RateLimit float64

	// FrontRetry is the share of failed requests that the front tier
	// retries, and FrontHedge the share of slow ones that it hedges.
	FrontRetry, FrontHedge float64
}

// NewConstantOrigin returns an origin whose conditions never change.
func NewConstantOrigin(name string, c Conditions) Origin {
	return Origin{Name: name, GetConditions: func(time.Duration) Conditions { return c }}
}

// NewHealthyConditions returns the conditions of a healthy origin behind a cache, with a retry ratio near 1%.
func NewHealthyConditions(rate float64) Conditions {
	return Conditions{
		Rate: rate, IdempotencyKeyShare: 0.3, Hit: 0.35, Expired: 0.1, ServeStale: 0.3, Coalesce: 0.02,
		FailureShare: 0.01, Abort: 0.001, MaxRetries: 2, Backoff: 25 * time.Millisecond, Jitter: true,
	}
}

// NewSteadyScenario returns the benchmarks' workload: 20 origins of very unequal size, half of the
// requests served from the cache, a retry ratio near 15%, and a few percent
// each of redirects, aborts and tries with no live host.
func NewSteadyScenario(rate float64) Scenario {
	names := strings.Fields(`api web img video search cart auth pay feed ads
		geo docs chat mail admin static media user order stock`)
	var total float64
	for i := range names {
		total += 1 / float64(i+1)
	}
	s := make(Scenario, len(names))
	for i, name := range names {
		s[i] = NewConstantOrigin(name, Conditions{
			Rate: rate / float64(i+1) / total, Hit: 0.55, Expired: 0.12, ServeStale: 0.1,
			FailureShare: 0.18, Abort: 0.03, Redirect: 0.04, NoHost: 0.03,
			MaxRetries: 2, Backoff: 25 * time.Millisecond, Jitter: true,
		})
	}
	return s
}
