package varnish

import (
	"net/http"
	"time"

	"retry-exporter/parsers"
)

// fillRecord fills the empty record r. It returns false for a transaction that the
// tool truncated, which is neither a success nor a failure.
func (t *transaction) fillRecord(r *parsers.Record) bool {
	if t.isIncomplete() {
		return false
	}
	r.Origin, r.Method, r.Path, r.Client = t.origin, t.method, t.path, t.client
	link := r.Link[transactionLink]()
	link.id, link.parentID, link.kind, link.flags, link.fallbackOrigin = t.id, t.parentID, t.kind, t.flags, t.fallbackOrigin
	if t.kind.isBackend() {
		t.recordFetch(r)
		link.flags |= t.computeFetchFlags()
	} else {
		t.recordRequest(r)
	}
	if t.budgetDenied {
		addRejection(r, parsers.RetryBudget)
	}
	return true
}

func (t *transaction) isIncomplete() bool {
	switch {
	case t.kind == kindSynthetic:
		return true
	case t.status != 0 || t.originStatus != 0 || t.isPiped():
		return false
	case t.kind.isBackend():
		// A transaction that VCL abandoned before connecting is complete without a status.
		return t.backendRequests[0].opened && t.backendRequests[0].fetchError == noFetchError
	}
	return t.flags&flagRestarted == 0
}

func (t *transaction) isPiped() bool {
	return t.kind == kindPipe || t.link == kindPipe || t.handling == handledPipe || t.offsets[labelPipeSess] != unset
}

func (t *transaction) recordRequest(r *parsers.Record) {
	r.End = t.toUnixNano(t.findFirstOffset(labelResp, labelPipeSess, labelStart))
	if t.flags&flagRestarted != 0 {
		return
	}
	if t.handling == handledSynth && t.status == http.StatusTooManyRequests && !t.link.isBackend() {
		addRejection(r, parsers.RateLimit)
	}
	r.IsEdge = t.kind != kindSubrequest
	e := &r.Edge
	e.Status, e.Aborted, e.Cache = int(max(t.status, 0)), t.reset, t.classifyCacheResult()
	if e.Status == 0 && t.offsets[labelPipeSess] != unset {
		// Varnish does not parse a piped response, and status 0 would count as a failure.
		// The connection became a tunnel, as in an upgrade.
		e.Status = http.StatusSwitchingProtocols
	}
	// VCL that restarts after failed fetches ends in a synthetic 5xx, in a
	// transaction that has no fetch of its own.
	e.Forwarded = t.kind == kindRestart && e.Status >= http.StatusInternalServerError
	e.Coalesced = t.waited && (e.Cache == parsers.CacheHit || e.Cache == parsers.CacheStale)
	e.FrontAttempt, e.ID = t.frontAttempt, t.requestID
	if !t.isPiped() { // A pipe lasts as long as its connection.
		e.Duration = computeDuration(0, t.offsets[labelResp])
	}
}

func (t *transaction) classifyCacheResult() parsers.CacheResult {
	switch {
	case t.handling == handledHit && t.stale:
		return parsers.CacheStale
	case t.handling == handledHit:
		return parsers.CacheHit
	case t.handling == handledPass || t.link == kindPass || t.isPiped():
		return parsers.CacheBypass
	case t.handling == handledMiss || t.link == kindFetch && !t.hit:
		return parsers.CacheMiss
	}
	return parsers.NoCacheResult
}

func (t *transaction) recordFetch(r *parsers.Record) {
	last := &t.backendRequests[0]
	start := t.findFirstOffset(labelFetch, labelStart)
	connect := computeDuration(start, t.offsets[labelConnected])
	if t.resent {
		if a := last.addToRecord(r); a != nil {
			a.Connect, a.Duration, a.End = connect, computeDuration(start, t.resendOffset), t.toUnixNano(t.resendOffset)
		}
		last, start, connect = &t.backendRequests[1], t.resendOffset, parsers.Absent
	}

	// The time that VCL spends after a response may be a back-off, so the Error
	// timestamp ends only an attempt whose body was truncated.
	end := t.findFirstOffset(labelBerespBody, labelBeresp, labelError)
	if last.fetchError != noFetchError && !last.fetchError.isBeforeResponse() {
		end = t.findFirstOffset(labelBerespBody, labelError, labelBeresp)
	}
	if r.End = t.toUnixNano(end); end == unset {
		r.End = t.toUnixNano(t.offsets[labelStart])
	}
	if a := last.addToRecord(r); a != nil {
		a.Connect, a.Duration, a.End = connect, computeDuration(start, end), r.End
		if !last.fetchError.isBeforeResponse() && t.kind != kindPipe {
			t.recordResponse(a, start)
		}
	}
}

// addToRecord appends the backend request to r as an attempt or a rejection, if it is
// either. It returns the attempt, or nil.
func (s *backendRequest) addToRecord(r *parsers.Record) *parsers.Attempt {
	switch {
	case s.fetchError == errorUnhealthy:
		addRejection(r, parsers.NoHealthyHost)
	case s.fetchError == errorMaxConnections:
		addRejection(r, parsers.Overflow)
	case s.fetchError == errorConnect, s.opened:
		a := r.AddAttempt()
		a.Host, a.Outcome.Failure = s.backend, s.fetchError.toFailure()
		return a
	}
	return nil
}

func (t *transaction) recordResponse(a *parsers.Attempt, start int64) {
	a.FirstByte, a.Queue = computeDuration(start, t.offsets[labelBeresp]), t.queueTime
	a.Outcome.Status = uint16(min(t.originStatus, 999))
	wasRejected := t.link == kindRetry || t.originStatus == 0 && t.status >= 500
	if t.originStatus >= 500 || wasRejected && a.Outcome.Failure == parsers.NoFailure {
		a.Outcome.Failure = parsers.FailedStatus
	}
}

func (t *transaction) computeFetchFlags() (flags transactionFlags) {
	if t.link == kindRetry {
		flags |= flagRetried
	}
	if t.status >= 500 || t.status == 0 && t.kind != kindPipe {
		flags |= flagFailed
	}
	if !t.hasIdempotencyHeader && !parsers.IsIdempotent(t.method) {
		flags |= flagUnsafeToRetry
	}
	return flags
}

// findFirstOffset returns the offset of the first of labels that is set, or unset.
func (t *transaction) findFirstOffset(labels ...timestampLabel) int64 {
	for _, s := range labels {
		if t.offsets[s] != unset {
			return t.offsets[s]
		}
	}
	return unset
}

// toUnixNano converts offset to Unix nanoseconds, or returns 0 if offset or baseTime
// is unset.
func (t *transaction) toUnixNano(offset int64) int64 {
	if t.baseTime == unset || offset == unset {
		return 0
	}
	return max(t.baseTime+offset, 0)
}

// computeDuration returns to - from, or Absent if either is unset or the result is
// negative.
func computeDuration(from, to int64) time.Duration {
	if from == unset || to == unset || to-from < 0 {
		return parsers.Absent
	}
	return time.Duration(to - from)
}

func addRejection(r *parsers.Record, reason parsers.RejectReason) {
	r.Rejections = append(r.Rejections, parsers.Rejection{Reason: reason})
}
