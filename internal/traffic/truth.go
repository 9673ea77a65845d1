package traffic

import (
	"net/http"
	"time"
)

// localOrigin is the origin of the requests that a proxy rejected before it selected a pool.
const localOrigin = "_local"

// Truth is the ground truth: the model's own event counts.
type Truth struct {
	Origins map[string]*Counts
	Total   Counts
	// OriginResults has the keys of Origins.
	OriginResults map[string]*AttemptResults
	TotalResults  AttemptResults
	// hasAttemptDurations is set if the proxy logs the duration of every attempt.
	hasAttemptDurations bool
}

// Counts are event counts, whether or not the log's format can show the events.
type Counts struct {
	EdgeRequests, ServerErrors, Aborted int
	// The edge requests that needed the origin, by outcome.
	OriginSuccesses, OriginFailures int
	// Stale includes StaleAfterFailure.
	Stale, StaleAfterFailure, Coalesced int
	FrontRetries, FrontHedges           int

	Attempts, Retries int
	// The retries, by policy violation.
	SameHost, Unsafe, AfterNotFound, AfterMark int
	// The tries that the proxy rejected, by reason.
	NoHost, Overflow, OverBudget, RateLimited int
}

// AttemptResults measure whether retries help, and how much of the origin's time is wasted.
type AttemptResults struct {
	// SuccessfulRetries were answered with a status below 500, and not retried again.
	SuccessfulRetries int
	Timeouts          int
	// The total duration of the attempts that timed out, and of those whose client disconnected.
	TimeoutTime, AbortedTime time.Duration
}

func (t *Truth) addRequest(r *request, traits *proxyTraits) {
	if t.Origins[r.origin] == nil {
		t.Origins[r.origin], t.OriginResults[r.origin] = &Counts{}, &AttemptResults{}
	}
	t.Origins[r.origin].addRequest(r, traits)
	t.Total.addRequest(r, traits)
	t.OriginResults[r.origin].addRequest(r)
	t.TotalResults.addRequest(r)
}

func (a *AttemptResults) addRequest(r *request) {
	for i := range r.tries {
		switch t := &r.tries[i]; t.outcome {
		case timedOut:
			a.Timeouts++
			a.TimeoutTime += t.duration
		case clientAborted:
			a.AbortedTime += t.duration
		default:
			retriedAgain := i+1 < len(r.tries) && r.tries[i+1].indexInFetch > 0
			incrementIf(&a.SuccessfulRetries, t.indexInFetch > 0 && t.outcome == responded && t.status < 500 && !retriedAgain)
		}
	}
}

func (c *Counts) addRequest(r *request, traits *proxyTraits) {
	c.EdgeRequests++
	incrementIf(&c.ServerErrors, r.status >= 500)
	incrementIf(&c.Aborted, r.status == 0)
	neededOrigin, failed := len(r.tries) > 0 && !r.isStale(), r.status >= 500 || r.status == 0
	incrementIf(&c.OriginSuccesses, neededOrigin && !failed)
	incrementIf(&c.OriginFailures, neededOrigin && failed)
	incrementIf(&c.StaleAfterFailure, r.cache == staleAfterFailure)
	incrementIf(&c.Stale, r.isStale())
	incrementIf(&c.Coalesced, r.cache == coalesced)
	incrementIf(&c.FrontRetries, r.frontAttempt > 1)
	incrementIf(&c.FrontHedges, r.frontHedge)
	incrementIf(&c.RateLimited, r.rateLimited)
	delivered := false
	for i := range r.tries {
		t := &r.tries[i]
		incrementIf(&c.Attempts, t.isAttempt())
		incrementIf(&c.NoHost, t.outcome == noHost)
		incrementIf(&c.Overflow, t.outcome == overflow)
		incrementIf(&c.OverBudget, t.overBudget)
		if t.isAttempt() && t.indexInFetch > 0 {
			previous := &r.tries[i-1]
			c.Retries++
			incrementIf(&c.SameHost, t.hostIndex == previous.hostIndex)
			provable := !traits.logsOnlyLastTry || t == r.lastTry() && previous.outcome == timedOut
			incrementIf(&c.Unsafe, r.isPost && !r.hasIdempotencyKey && delivered && t.isConnected() && provable)
			incrementIf(&c.AfterNotFound, previous.status == http.StatusNotFound)
			incrementIf(&c.AfterMark, previous.markedNoRetry)
		}
		delivered = delivered || t.isConnected()
	}
}

func incrementIf(n *int, condition bool) {
	if condition {
		*n++
	}
}
