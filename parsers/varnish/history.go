package varnish

import (
	"bytes"

	"retry-exporter/parsers"
)

// attemptHistory is the state of the earlier attempts of a fetch.
type attemptHistory struct {
	attemptCount int
	// outcome, end, host and hasNoRetryHeader describe the last attempt.
	outcome          parsers.Outcome
	end              int64
	host             []byte
	hasNoRetryHeader bool
	// delivered is true if any attempt reached the origin.
	delivered bool
	retried   bool
	// counted is true if the fetch has been emitted, or must not be.
	counted bool
}

// addAttempts adds the attempts of the next backend transaction, and marks the retries
// among them.
func (h *attemptHistory) addAttempts(r *parsers.Record, link *transactionLink) {
	for i := range r.Attempts {
		a := &r.Attempts[i]
		if i > 0 || link.kind == kindRetry {
			h.markRetry(a, link.flags&flagUnsafeToRetry != 0)
		}
		h.attemptCount++
		h.outcome, h.end, h.host = a.Outcome, a.End, copyTruncated(h.host, a.Host)
		h.hasNoRetryHeader = i == len(r.Attempts)-1 && link.flags&flagNoRetryHeader != 0
		h.delivered = h.delivered || a.Outcome.Failure != parsers.FailedConnect
	}
}

// markRetry marks a as a retry of the last attempt.
func (h *attemptHistory) markRetry(a *parsers.Attempt, unsafeToRetry bool) {
	h.retried = true
	a.Retry, a.Cause, a.AfterNoRetryHeader = true, h.outcome, h.hasNoRetryHeader
	a.SameHost = len(a.Host) > 0 && bytes.Equal(a.Host, h.host)
	a.Unsafe = unsafeToRetry && h.delivered && a.Outcome.Failure != parsers.FailedConnect
	if a.Cause.Failure == parsers.NoFailure {
		a.Cause.Failure = parsers.FailedUnknown
		if a.Cause.Status != 0 {
			a.Cause.Failure = parsers.FailedStatus
		}
	}
	if h.end != 0 && a.End != 0 && a.Duration != parsers.Absent {
		// A restart need not wait for the end of the failed response's body.
		a.Delay = max(computeDuration(h.end, a.End-int64(a.Duration)), 0)
	}
}

// prependHistory merges earlier, the history from before a restart, into h.
func (h *attemptHistory) prependHistory(earlier *attemptHistory) {
	if h.attemptCount == 0 {
		h.outcome, h.end, h.host, h.hasNoRetryHeader = earlier.outcome, earlier.end, copyTruncated(h.host, earlier.host), earlier.hasNoRetryHeader
	}
	h.attemptCount += earlier.attemptCount
	h.delivered = h.delivered || earlier.delivered
	h.retried = h.retried || earlier.retried
	h.counted = h.counted || earlier.counted
}

// maxTextLength limits each stored value. Varnish truncates records at 255 bytes
// unless vsl_reclen is raised.
const maxTextLength = 512

// copyTruncated copies up to maxTextLength bytes of value into buffer, reusing its
// memory.
func copyTruncated(buffer, value []byte) []byte {
	return append(buffer[:0], value[:min(len(value), maxTextLength)]...)
}
