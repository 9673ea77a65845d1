package nginx

import (
	"bytes"
	"time"

	"retry-exporter/parsers"
	"retry-exporter/parsers/format"
)

// attemptValues holds the values at one index of the upstream lists.
type attemptValues struct {
	status, connectTime, headerTime, duration, bytesSent int64
}

// readAttempts iterates over the upstream lists, which are aligned by index. It marks
// the retries within each group. For the first attempt after " : " it sets only
// SameHost and Unsafe, and the joiner decides whether it is a retry.
func (d *decoder) readAttempts(r *parsers.Record, link *poolLink) {
	items := d.matcher.Items(d.attemptListSlot)
	var inGroup, redirected, delivered bool
	for i, item := range items {
		if item.StartsGroup {
			inGroup, redirected = false, true
		}
		text := d.matcher.ItemBytes(item)
		if !d.isAttempt(text, len(items)) {
			if d.attemptListSlot == slotAddr && !format.IsUnset(text) {
				d.addNoHostRejection(r, text)
			}
			continue
		}
		t := attemptValues{d.matcher.NumAt(slotUpstreamStatus, i), d.matcher.NumAt(slotConnectTime, i), d.matcher.NumAt(slotHeaderTime, i),
			d.matcher.NumAt(slotDuration, i), d.matcher.NumAt(slotBytesToUpstream, i)}
		isLast := i == len(items)-1
		if isLast && !d.hasSlot(slotUpstreamStatus) && !r.Edge.Aborted {
			t.status = int64(r.Edge.Status)
		}
		a := r.AddAttempt()
		if d.attemptListSlot == slotAddr {
			a.Host = text
		}
		a.Outcome = d.classifyOutcome(t, isLast && r.Edge.Aborted)
		t.setTimes(a, max(d.matcher.NumAt(slotProxyQueue, i), 0))
		wasSent := t.bytesSent > 0 || !d.hasSlot(slotBytesToUpstream) && t.connectTime >= 0
		if n := len(r.Attempts); n > 1 {
			previous := &r.Attempts[n-2]
			a.SameHost = a.Host != nil && bytes.Equal(a.Host, previous.Host)
			a.Unsafe = delivered && wasSent && d.isUnsafe(r, redirected)
			if inGroup {
				markRetry(a, previous)
			}
		}
		inGroup, delivered = true, delivered || wasSent
	}
	link.lastGroupHasAttempts = inGroup
	d.finishAttempts(r)
}

// isAttempt distinguishes an attempt from an empty element, and from the pool name
// that Nginx logs instead of an address when no server is available.
func (d *decoder) isAttempt(element []byte, elementCount int) bool {
	if d.attemptListSlot != slotAddr {
		// An attempt always has a response time. In the other lists it may be "-", which
		// means no attempt only if it is the only element.
		return !format.IsUnset(element) || len(element) > 0 && elementCount > 1 && d.attemptListSlot != slotDuration
	}
	port := len(element)
	for port > 0 && element[port-1]-'0' <= 9 {
		port--
	}
	return port > 0 && port < len(element) && element[port-1] == ':' || bytes.HasPrefix(element, []byte("unix:"))
}

// addNoHostRejection records "no live upstreams". pool is $proxy_host without its
// port, and is logged even when that variable is empty.
func (d *decoder) addNoHostRejection(r *parsers.Record, pool []byte) {
	rejection := parsers.Rejection{Reason: parsers.NoHealthyHost}
	if d.slotVariables[slotPool] == "$proxy_host" && !d.hasSlot(slotOrigin) {
		rejection.Origin = pool
	}
	r.Rejections = append(r.Rejections, rejection)
}

// classifyOutcome distinguishes a response of the origin from a 502 or 504 that Nginx
// generates.
func (d *decoder) classifyOutcome(t attemptValues, aborted bool) parsers.Outcome {
	isGenerated := t.status == 502 || t.status == 504
	switch {
	case t.headerTime >= 0 || !d.hasSlot(slotHeaderTime) && t.status > 0 && !isGenerated:
		o := parsers.Outcome{Status: uint16(min(max(t.status, 0), 999))}
		if t.status >= 500 {
			o.Failure = parsers.FailedStatus
		}
		return o
	case aborted && t.status <= 0:
		return parsers.Outcome{}
	case d.hasSlot(slotConnectTime) && t.connectTime < 0 || t.bytesSent == 0:
		return parsers.Outcome{Failure: parsers.FailedConnect}
	case d.hasSlot(slotHeaderTime) && t.status == 504:
		return parsers.Outcome{Failure: parsers.FailedTimeout}
	case d.hasSlot(slotHeaderTime) && t.status == 502 && (t.connectTime >= 0 || t.bytesSent > 0):
		return parsers.Outcome{Failure: parsers.FailedReset}
	case isGenerated || d.hasSlot(slotHeaderTime):
		return parsers.Outcome{Failure: parsers.FailedUnknown}
	}
	return parsers.Outcome{}
}

// setTimes sets the durations of a, adding queueTime, the time in the proxy's own
// queue.
func (t attemptValues) setTimes(a *parsers.Attempt, queueTime int64) {
	if t.connectTime >= 0 {
		a.Connect = time.Duration(t.connectTime + queueTime)
	}
	if t.headerTime >= 0 {
		a.FirstByte = time.Duration(t.headerTime + queueTime)
	}
	if t.duration >= 0 && t.status != 101 {
		a.Duration = time.Duration(t.duration + queueTime)
	}
}

// isUnsafe reports whether resending the request could repeat its side effect. An
// error_page to a URI changes the method to GET, which only $request_method shows.
func (d *decoder) isUnsafe(r *parsers.Record, redirected bool) bool {
	method := r.Method
	if redirected {
		method = d.matcher.Text(slotMethod)
	}
	if parsers.IsIdempotent(method) {
		return false
	}
	for slot := slotIdempotencyHeader; slot < slotCount; slot++ {
		if d.matcher.Text(slot) != nil {
			return false
		}
	}
	return true
}

// finishAttempts computes each attempt's end time backwards from r.End, since Nginx
// has no back-off, and sets the origin's queue time on the last attempt.
func (d *decoder) finishAttempts(r *parsers.Record) {
	last := len(r.Attempts) - 1
	for i, end := last, r.End; i > 0 && end > 0; i-- {
		end -= int64(max(r.Attempts[i].Duration, 0))
		r.Attempts[i-1].End = max(end, 1)
	}
	if field := d.matcher.Text(slotOriginQueue); field != nil && last >= 0 {
		if n, ok := format.ParseNumber(field, format.Decimal); ok && n >= 0 {
			r.Attempts[last].Queue = time.Duration(n)
		}
	}
}

// markRetry marks a as a retry of previous, and previous as failed.
func markRetry(a, previous *parsers.Attempt) {
	if o := &previous.Outcome; o.Failure == parsers.NoFailure {
		o.Failure = parsers.FailedUnknown
		if o.Status != 0 || previous.FirstByte >= 0 {
			o.Failure = parsers.FailedStatus
		}
	}
	a.Retry, a.Cause = true, previous.Outcome
}

// isRetryableOutcome reports whether o is a failure or a retryable status.
func isRetryableOutcome(o parsers.Outcome) bool {
	return o.Failure != parsers.NoFailure || parsers.IsRetryableStatus(int(o.Status))
}
