package envoy

import (
	"net/http"
	"time"

	"github.com/cespare/xxhash/v2"

	"retry-exporter/parsers"
)

const (
	// roundingTolerance is the apparent overlap of two attempts that rounding to
	// milliseconds can cause.
	roundingTolerance = 2 * time.Millisecond
	// maxBackoff is the maximum delay between a failure and its retry, if there is no
	// attempt header.
	maxBackoff = 10 * time.Second
)

// attemptLine is one per-attempt line. It holds no reference to the line's memory.
type attemptLine struct {
	outcome                    parsers.Outcome
	end                        int64
	duration, firstByte, queue time.Duration
	hostHash                   uint64
	// hostStart and hostEnd are the host's index range in openFetch.hostBuffer, while the
	// line is pending.
	hostStart, hostEnd uint32
	// attemptNumber is the attempt header, or 0.
	attemptNumber int
	// status is the client's status if this attempt is the last, or 0 if the attempt was
	// cancelled.
	status                                      int
	rejected, hasNoRetryHeader, isUnsafeToRetry bool
}

func newAttemptLine(r *parsers.Record, link *attemptLink) attemptLine {
	t := attemptLine{
		end: r.End, attemptNumber: link.attemptNumber, status: r.Edge.Status, rejected: len(r.Attempts) == 0,
		hasNoRetryHeader: link.hasNoRetryHeader, isUnsafeToRetry: link.isUnsafeToRetry,
	}
	if !t.rejected {
		a := &r.Attempts[0]
		t.outcome, t.duration, t.firstByte, t.queue = a.Outcome, a.Duration, a.FirstByte, a.Queue
		if a.Host != nil {
			t.hostHash = xxhash.Sum64(a.Host)
		}
	}
	return t
}

func (t *attemptLine) startTime() int64 { return t.end - int64(max(t.duration, 0)) }

func (t *attemptLine) succeeded() bool { return t.status > 0 && t.status < http.StatusBadRequest }

// isClientError reports whether the outcome is a 4xx, which is a failure only if Envoy
// retries it.
func (t *attemptLine) isClientError() bool {
	return t.outcome.Status >= http.StatusBadRequest && t.outcome.Failure == parsers.NoFailure
}

// computeDelay returns the delay since the end of earlier, and whether the two
// attempts overlapped. The delay is Absent if they did, or if the times are not
// logged.
func (t *attemptLine) computeDelay(earlier *attemptLine) (delay time.Duration, overlap bool) {
	if t.end == 0 || t.duration < 0 {
		return parsers.Absent, false
	}
	if delay = time.Duration(t.startTime() - earlier.end); delay < -roundingTolerance {
		return parsers.Absent, true
	}
	return max(delay, 0), false
}

// fetchHistory is the accumulated state of a fetch's attempts.
type fetchHistory struct {
	key uint64
	// last is the latest emitted attempt, and final the attempt that determines the
	// client's status.
	last, final attemptLine
	// lineCount is the number of lines seen, and maxAttemptNumber their highest attempt
	// number.
	lineCount, maxAttemptNumber int
	attemptCount                int
	hasFirstAttempt             bool
	// delivered is true if any attempt may have reached the origin.
	delivered bool
	// resultEmitted is true if the edge request has been emitted, or must not be.
	resultEmitted bool
}

// isContinuedBy reports whether t is a further attempt of this fetch, rather than the
// first attempt of another fetch with the same key.
func (h *fetchHistory) isContinuedBy(t *attemptLine) bool {
	if t.attemptNumber > 0 {
		return t.attemptNumber > 1 || !h.hasFirstAttempt
	}
	delay, overlap := t.computeDelay(&h.final)
	if h.final.succeeded() {
		return overlap && t.status == 0 // The cancelled attempt of a hedged pair.
	}
	return !h.final.rejected && delay <= maxBackoff
}

func (h *fetchHistory) recordLine(t *attemptLine) {
	h.lineCount++
	h.maxAttemptNumber, h.hasFirstAttempt = max(h.maxAttemptNumber, t.attemptNumber), h.hasFirstAttempt || t.attemptNumber == 1
	if t.status != 0 || !h.final.succeeded() {
		h.final = *t
	}
}

// addAttempt appends the fetch's next attempt to r.
func (h *fetchHistory) addAttempt(r *parsers.Record, t *attemptLine, host []byte) {
	a := r.AddAttempt()
	a.Host = host
	a.End, a.Duration, a.FirstByte, a.Queue, a.Outcome = t.end, t.duration, t.firstByte, t.queue, t.outcome
	reached := t.outcome.Failure != parsers.FailedConnect
	switch {
	case h.attemptCount > 0:
		a.Retry, a.Cause, a.AfterNoRetryHeader = true, h.last.outcome, h.last.hasNoRetryHeader
		a.Delay, a.Hedge = t.computeDelay(&h.last)
		a.SameHost = t.hostHash != 0 && t.hostHash == h.last.hostHash
		a.Unsafe = t.isUnsafeToRetry && h.delivered && reached
		if a.Hedge {
			// Envoy hedges only on the per-try timeout.
			a.Cause, a.AfterNoRetryHeader = parsers.Outcome{Failure: parsers.FailedTimeout}, false
		} else if a.Cause.Failure == parsers.NoFailure {
			a.Cause.Failure = inferRetryCause(a.Cause)
		}
	case t.attemptNumber > 1 && h.lineCount < h.maxAttemptNumber:
		// The first attempt is not in the log, so the request is not counted.
		a.Retry, a.Cause.Failure, h.resultEmitted = true, parsers.FailedUnknown, true
	}
	h.attemptCount++
	h.last, h.delivered = *t, h.delivered || reached
}

// inferRetryCause returns the failure of an attempt that logged no failure but was
// retried.
func inferRetryCause(o parsers.Outcome) parsers.Failure {
	if o.Status != 0 {
		return parsers.FailedStatus
	}
	return parsers.FailedUnknown
}

// addFetchResult appends the edge request and the finished fetch to r, once.
func (h *fetchHistory) addFetchResult(r *parsers.Record) {
	if h.resultEmitted {
		return
	}
	h.resultEmitted, r.IsEdge = true, true
	r.Edge.Status, r.Edge.Aborted, r.Edge.Forwarded = h.final.status, h.final.status == 0, true
	if h.attemptCount > 0 {
		failed := h.last.outcome.Failure != parsers.NoFailure && !h.final.succeeded()
		r.Fetches = append(r.Fetches, parsers.Fetch{Attempts: h.attemptCount, Exhausted: h.attemptCount > 1 && failed})
	}
}
