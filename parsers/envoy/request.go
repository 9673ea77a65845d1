package envoy

import (
	"bytes"
	"net/http"
	"time"

	"retry-exporter/parsers"
)

// fillRequest reads the line that Envoy writes when a request ends.
func (d *decoder) fillRequest(r *parsers.Record) {
	// After an internal redirect the request continues, and is logged again.
	r.IsEdge = !d.flags.hasAny(redirected)
	r.Edge.Status, r.Edge.Aborted = d.code, d.code == 0 && d.hasField(fieldCode)
	r.Edge.Duration = d.durations[fieldDuration]
	// A workload propagates one request id to all its outbound calls, so a duplicate id
	// among them is not a retry.
	if !d.isOutbound() {
		r.Edge.ID, r.Edge.FrontAttempt = d.values[fieldRequestID], d.resolveFrontAttempt()
	}

	reason, rejected := d.classifyRejection()
	if rejected {
		r.Rejections = append(r.Rejections, parsers.Rejection{Reason: reason})
	}
	// After a rejected retry, the line describes the last attempt. After any other
	// rejection, it describes the rejection.
	hasLastAttempt := !rejected || reason == parsers.RetryBudget
	attemptCount := d.countAttempts(hasLastAttempt)
	if attemptCount > 0 {
		d.addAttempts(r, attemptCount, hasLastAttempt)
	}
	if flaggedExhausted := d.flags.hasAny(retriesExhausted); attemptCount > 0 || flaggedExhausted {
		lastRetryFailed := attemptCount > 1 && r.Attempts[attemptCount-1].Outcome.Failure != parsers.NoFailure
		r.Fetches = append(r.Fetches, parsers.Fetch{Attempts: max(attemptCount, 1), Exhausted: flaggedExhausted || lastRetryFailed})
	}
}

func (d *decoder) classifyRejection() (parsers.RejectReason, bool) {
	switch {
	case d.flags.hasAny(noHealthyHost):
		return parsers.NoHealthyHost, true
	case d.flags.hasAny(poolOverflowed | loadShed):
		return parsers.Overflow, true
	case d.flags.hasAny(overflowed) && d.reachedHost():
		return parsers.RetryBudget, true
	case d.flags.hasAny(overflowed):
		return parsers.Overflow, true
	}
	return parsers.RateLimit, d.flags.hasAny(rateLimited)
}

// reachedHost reports whether the last attempt of a line with flag UO obtained a
// connection from the pool, in which case the overflow applied to its retry.
func (d *decoder) reachedHost() bool {
	return d.values[fieldDetails] != nil || d.flags.hasAny(upstreamFailed) ||
		d.hasField(fieldCode) && d.code != http.StatusServiceUnavailable ||
		d.durations[fieldRequestSent] >= 0 || d.durations[fieldFirstByte] >= 0 || d.durations[fieldServiceTime] >= 0
}

// countAttempts returns the number of attempts on a host. If the format has no count
// it returns 0 or 1, so that the last attempt's times are still recorded.
func (d *decoder) countAttempts(hasLastAttempt bool) int {
	// The router increments the operator and the header before the pool accepts an
	// attempt, and the operator even before host selection.
	neverSent := !hasLastAttempt && d.flags.hasAny(poolOverflowed|overflowed)
	switch {
	case d.hasField(fieldAttempts):
		if neverSent || d.flags.hasAny(noHealthyHost) {
			return max(d.attemptCount-1, 0)
		}
		return max(d.attemptCount, 0)
	case d.attemptHeader > 0 && !d.isInbound() && neverSent:
		return d.attemptHeader - 1
	case d.attemptHeader > 0 && !d.isInbound() && d.selectedHost():
		return d.attemptHeader
	case hasLastAttempt && d.selectedHost():
		return 1
	}
	return 0
}

// selectedHost reports whether the router selected a host. Only then is the attempt
// header written by this Envoy rather than by the client.
func (d *decoder) selectedHost() bool {
	switch {
	case d.hasField(fieldHost):
		return d.values[fieldHost] != nil
	case d.flags.hasAny(viaUpstream|upstreamFailed) || d.durations[fieldServiceTime] >= 0 || d.durations[fieldFirstByte] >= 0 || d.durations[fieldOriginWait] >= 0:
		return true
	}
	return d.attemptHeader > 0 && !d.flags.hasAny(rateLimited|loadShed) && (!d.hasField(fieldCluster) || d.values[fieldCluster] != nil)
}

// resolveFrontAttempt returns the attempt header, or 0 if this Envoy may have written
// it: include_request_attempt_count overwrites it on every attempt.
func (d *decoder) resolveFrontAttempt() int {
	ownAttemptCount := d.attemptCount
	if d.flags.hasAny(noHealthyHost) {
		ownAttemptCount--
	}
	if d.isInbound() && d.attemptCount <= 1 || d.hasField(fieldAttempts) && d.attemptHeader != ownAttemptCount {
		return d.attemptHeader
	}
	return 0
}

func (d *decoder) addAttempts(r *parsers.Record, attemptCount int, hasLastAttempt bool) {
	for i := range attemptCount {
		a := r.AddAttempt()
		// Envoy does not log the flags of a retried attempt.
		a.Outcome.Failure = parsers.FailedUnknown
		if i > 0 {
			a.Retry, a.Cause.Failure = true, parsers.FailedUnknown
		}
	}
	earlier, until := r.Attempts, d.durations[fieldDuration]
	if hasLastAttempt {
		earlier = r.Attempts[:attemptCount-1]
		last := &r.Attempts[attemptCount-1]
		d.fillLastAttempt(last, attemptCount)
		if attemptCount > 1 && string(d.values[fieldTimeoutRetry]) == "true" {
			last.Cause.Failure, earlier[attemptCount-2].Outcome.Failure = parsers.FailedTimeout, parsers.FailedTimeout
			// The per-try timeout starts once a connection is ready, so the previous attempt
			// was delivered. Any other retry may follow a failed connect.
			last.Unsafe = d.isUnsafeToRetry() && last.Outcome.Failure != parsers.FailedConnect
		}
		if last.Duration < 0 {
			earlier = r.Attempts
		} else {
			until -= last.Duration
		}
	}
	d.distributeDuration(earlier, until)
	if list := d.values[fieldAttemptedHosts]; list != nil {
		assignHosts(r.Attempts, list, hasLastAttempt)
	}
}

// assignHosts sets the Host of each attempt from the comma-separated list, if that has
// one element per attempt. If hasLastAttempt is false, list may also end with the host
// of the rejected attempt.
func assignHosts(attempts []parsers.Attempt, list []byte, hasLastAttempt bool) {
	separator := []byte(",")
	hostCount := bytes.Count(list, separator) + 1
	if hostCount != len(attempts) && (hasLastAttempt || hostCount != len(attempts)+1) {
		return
	}
	for i := range attempts {
		attempts[i].Host, list, _ = bytes.Cut(list, separator)
	}
}

// distributeDuration divides the time from the request's arrival to until equally
// among attempts, which have no logged durations. The log has only their sum,
// including back-offs; omitting it would hide most of the origin's load in a retry
// storm.
func (d *decoder) distributeDuration(attempts []parsers.Attempt, until time.Duration) {
	if len(attempts) == 0 || d.durations[fieldDuration] < 0 {
		return
	}
	from := min(max(d.durations[fieldRequestReceived], 0), until)
	attemptDuration := (until - from) / time.Duration(len(attempts))
	for i := range attempts {
		attempts[i].Duration = attemptDuration
		if d.end != 0 {
			attempts[i].End = d.end - int64(d.durations[fieldDuration]-from-attemptDuration*time.Duration(i+1))
		}
	}
}

func (d *decoder) fillLastAttempt(a *parsers.Attempt, attemptCount int) {
	a.Host, a.Outcome, a.Queue = d.values[fieldHost], d.classifyOutcome(), d.parseQueueTime()
	// Without a count, only URX indicates an earlier attempt.
	isOnlyAttempt := attemptCount == 1 && (d.hasField(fieldAttempts) || !d.flags.hasAny(retriesExhausted))
	start := d.computeLastAttemptStart(isOnlyAttempt)
	switch total := d.durations[fieldDuration]; {
	case total < 0:
	case start >= 0:
		a.Duration = max(total-start, 0)
	case a.Outcome.Failure == parsers.FailedConnect:
		// The pool's wait ends when the connect fails.
		a.Duration = min(d.durations[fieldPoolWait], total)
	}
	switch {
	case d.durations[fieldFirstByte] >= 0 && start >= 0:
		a.FirstByte = max(d.durations[fieldFirstByte]-start, 0)
	case d.durations[fieldOriginWait] >= 0:
		a.FirstByte = d.durations[fieldOriginWait] + max(d.durations[fieldPoolWait], 0)
	case isOnlyAttempt:
		a.FirstByte = d.durations[fieldServiceTime]
	}
}

// computeLastAttemptStart returns the offset from the request's start at which the
// last attempt began to wait for the pool, or a negative value if it is not logged. It
// excludes the time that the client takes to upload a body.
func (d *decoder) computeLastAttemptStart(isOnlyAttempt bool) time.Duration {
	sendTime, poolWait := d.durations[fieldRequestSent], d.durations[fieldPoolWait]
	switch {
	case sendTime >= 0 && poolWait >= 0:
		return max(sendTime-poolWait, 0)
	case isOnlyAttempt:
		return max(d.durations[fieldRequestReceived], 0)
	}
	return sendTime
}
