package traffic

import (
	"net/http"
	"time"
)

// request is the complete record of one client request.
type request struct {
	// serial counts the log's requests from 1.
	serial uint64
	origin string
	// poolIndex is the origin's index in the scenario, which determines its hosts' addresses.
	poolIndex int
	// randomBits fills the fields that carry no signal, and is the request's id. A
	// front-tier retry or hedge has the same value.
	randomBits uint64
	start, end time.Time

	// faultScope is set if the request has the faulty endpoint or client.
	faultScope FaultScope

	isPost, hasIdempotencyKey bool
	// frontAttempt is the attempt header of the front tier, or 0.
	frontAttempt int
	frontHedge   bool

	cache       cacheResult
	rateLimited bool
	// status is the status sent to the client, or 0 if the client aborted.
	status int
	tries  []try
}

type cacheResult uint8

const (
	uncached cacheResult = iota
	hit
	// coalesced waited for another request's fetch.
	coalesced
	// staleWhileRevalidate may have started a fetch that it did not wait for.
	staleWhileRevalidate
	staleAfterFailure
	expired
	miss
	bypass
)

func (r *request) method() string {
	if r.isPost {
		return http.MethodPost
	}
	return http.MethodGet
}

func (r *request) isStale() bool {
	return r.cache == staleWhileRevalidate || r.cache == staleAfterFailure
}

// lastTry returns the request's last try, or nil.
func (r *request) lastTry() *try {
	if len(r.tries) == 0 {
		return nil
	}
	return &r.tries[len(r.tries)-1]
}

// try is an attempt, or a try that the proxy rejected.
type try struct {
	// index is the try's position in its request, and indexInFetch its position in
	// its fetch. Both count from 0.
	index, indexInFetch int
	hostIndex           int
	outcome             outcome
	// status is the origin's, if it responded.
	status int
	// loggedStatus is the origin's status or the proxy's own, or 0 if the client aborted.
	loggedStatus int
	// markedNoRetry is set if the response has the header x-no-retry.
	markedNoRetry bool
	// overBudget and exhausted record why a failure was not retried.
	overBudget, exhausted bool

	// delay is the backoff that ended at start. The other durations are offsets from start.
	start                               time.Time
	delay, connect, firstByte, duration time.Duration
}

type outcome uint8

const (
	responded outcome = iota
	refused
	timedOut
	reset
	// clientAborted is an attempt whose client disconnected before the response.
	clientAborted
	noHost
	overflow
)

func (t *try) end() time.Time { return t.start.Add(t.duration) }

func (t *try) isAttempt() bool { return t.outcome != noHost && t.outcome != overflow }

// isConnected reports whether the origin received the request.
func (t *try) isConnected() bool { return t.isAttempt() && t.outcome != refused }

func (t *try) isFailure() bool {
	return t.isAttempt() && t.outcome != clientAborted && (t.outcome != responded || t.status >= 500)
}
