// Package parsers defines the record that every proxy's log is converted to, the retry
// policy, and the interfaces of the two parsing stages. A [Decoder] parses each line
// independently; a [Joiner] receives the decoded lines of one stream in order and
// correlates them. Neither accesses files or clocks.
package parsers

import (
	"slices"
	"time"
)

// Absent is the value of a duration that is not logged.
const Absent time.Duration = -1

// Placeholder origins, for lines that name no origin.
const (
	// LocalOrigin is the origin of a request with no pool and no attempt.
	LocalOrigin = "_local"
	// UnknownOrigin is the origin of an attempt whose pool cannot be determined.
	UnknownOrigin = "_unknown"
)

// Record is one parsed log line. Its byte slices reference the line, or memory of the
// decoder or joiner, so a caller that retains one must copy it.
type Record struct {
	// End is the request's end time in Unix nanoseconds, or 0 if it is not logged.
	End int64
	// Origin is the request's target pool, unescaped. It may hold any bytes.
	Origin []byte
	// Path is the request target as logged.
	Path []byte
	// Client is the client's address without its port, or empty if it is not logged.
	Client []byte
	// Method is the request's method.
	Method []byte
	// WorkloadKey identifies the Kubernetes workload that logged the record, or is empty. It is
	// assigned after joining, and Reset does not clear it.
	WorkloadKey string

	// IsEdge is true if the line is one client request. Edge is valid only then.
	IsEdge bool
	Edge   Edge

	Attempts   []Attempt
	Rejections []Rejection
	// LateRetries were emitted in an earlier record as first attempts, and are now known
	// to be retries.
	LateRetries []Attempt
	// Fetches are the fetches that ended with this record.
	Fetches []Fetch

	// link is the pointer that [Record.Link] returns.
	link any
}

// Link returns the record's value of type T, in which a decoder passes
// proxy-specific data to its own joiner. Each proxy's package declares its T.
//
// The value is allocated on the first call, and again only if T changes. Reset
// does not clear it, so a decoder must assign every field that its joiner reads.
func (r *Record) Link[T any]() *T {
	link, ok := r.link.(*T)
	if !ok {
		link = new(T)
		r.link = link
	}
	return link
}

// Reset clears the record and retains its allocated memory.
func (r *Record) Reset() {
	r.End, r.Origin, r.Path, r.Client, r.Method = 0, nil, nil, nil, nil
	r.IsEdge, r.Edge = false, Edge{Duration: Absent}
	r.Attempts, r.Rejections, r.Fetches = r.Attempts[:0], r.Rejections[:0], r.Fetches[:0]
	r.LateRetries = r.LateRetries[:0]
}

// NeededOrigin reports whether the edge request's result depended on the
// origin: it had an attempt, or was rejected for lack of a host or a slot, and
// the cache did not serve it.
func (r *Record) NeededOrigin() bool {
	if cache := r.Edge.Cache; cache != NoCacheResult {
		return cache != CacheHit && cache != CacheStale
	}
	return r.Edge.Forwarded || len(r.Attempts) > 0 || slices.ContainsFunc(r.Rejections, func(rejection Rejection) bool {
		return rejection.Reason == NoHealthyHost || rejection.Reason == Overflow
	})
}

// AddAttempt appends an attempt whose durations are Absent, and returns it. The
// pointer is valid until the next call.
func (r *Record) AddAttempt() *Attempt {
	r.Attempts = append(r.Attempts, Attempt{})
	a := &r.Attempts[len(r.Attempts)-1]
	a.Connect, a.FirstByte, a.Duration, a.Queue, a.Delay = Absent, Absent, Absent, Absent, Absent
	return a
}

// Edge is the client side of a request.
type Edge struct {
	// Status is the response status, or 0 if there was no response.
	Status int
	// Aborted is true if the client disconnected first. It overrides Status.
	Aborted bool
	Cache   CacheResult
	// Coalesced is true if the response came from another request's fetch.
	Coalesced bool
	// Forwarded is true if the proxy forwarded the request to the origin. It is needed
	// only if the attempts are in other records and Cache is not set.
	Forwarded bool
	// FrontAttempt is the value of the attempt header sent by the downstream tier,
	// starting at 1, or 0 if there is none.
	FrontAttempt int
	Duration     time.Duration
	// ID is the request id, if the downstream tier may have sent it.
	ID []byte
}

// Attempt is one request to an origin server, including a failed connect.
type Attempt struct {
	// Origin overrides the record's origin if it is not empty.
	Origin []byte
	// Host is the server's address or name, if known.
	Host []byte
	// End is when the attempt ended, in Unix nanoseconds; 0 means the
	// record's End.
	End int64

	// Connect, FirstByte and Duration are measured from the attempt's start, and include
	// queueing inside the proxy. FirstByte is set only if the origin responded.
	Connect, FirstByte, Duration time.Duration
	// Queue is the origin's own queue time, from [Options.QueueField].
	Queue time.Duration
	// IsQueueInProxy is true if Queue is instead the wait in the proxy's own queue.
	IsQueueInProxy bool
	// Delay is the back-off between the previous attempt and this retry.
	Delay time.Duration

	Outcome Outcome
	// Cause is the outcome of the previous attempt.
	Cause Outcome

	// Retry marks every attempt of a fetch but the first. The flags below are valid only
	// if it is set.
	Retry bool
	// Hedge is a retry sent while the previous attempt was in flight.
	Hedge bool
	// SameHost is a retry sent to the same server as the previous attempt.
	SameHost bool
	// Unsafe is a retry that is known to have delivered a non-idempotent
	// request once more, with none of [IdempotencyHeaders] in the log.
	Unsafe bool
	// AfterNoRetryHeader is a retry of a response that carried x-no-retry.
	AfterNoRetryHeader bool
}

// Outcome is the result of an attempt.
type Outcome struct {
	// Status is the origin's own status, or 0 if it sent none or the log does
	// not show it.
	Status  uint16
	Failure Failure
}

// Failure is the reason why an attempt failed.
type Failure uint8

// The failure reasons. FailedStatus applies if the origin responded with 5xx, or if
// the proxy retried the response.
const (
	NoFailure Failure = iota
	FailedConnect
	FailedTimeout
	FailedReset
	FailedStatus
	FailedUnknown
)

// Rejection is an attempt that the proxy rejected without contacting the origin.
type Rejection struct {
	// Origin overrides the record's origin if it is not empty.
	Origin []byte
	Reason RejectReason
}

// RejectReason is the reason for a [Rejection].
type RejectReason uint8

// The reasons for a rejection.
const (
	NoHealthyHost RejectReason = iota
	Overflow
	RetryBudget
	RateLimit
)

// Fetch is a first attempt with all its retries.
type Fetch struct {
	// Origin overrides the record's origin if it is not empty.
	Origin   []byte
	Attempts int
	// Exhausted is true if the fetch reached its retry limit: the proxy logged that, or
	// the fetch was retried and its last attempt also failed.
	Exhausted bool
}

// CacheResult is the result of a request's cache lookup.
type CacheResult uint8

// The cache results. NoCacheResult is a request with no cache lookup.
const (
	NoCacheResult CacheResult = iota
	CacheHit
	CacheStale
	CacheExpired
	CacheMiss
	CacheBypass
)
