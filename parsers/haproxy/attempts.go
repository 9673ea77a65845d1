package haproxy

import (
	"bytes"
	"net/http"
	"slices"
	"time"

	"retry-exporter/parsers"
	"retry-exporter/parsers/format"
)

var localOrigin = []byte(parsers.LocalOrigin)

// fillRecord derives the edge request, the attempts and any rejection from d.request.
func (d *decoder) fillRecord(r *parsers.Record) {
	m := d.matcher
	// %rc rises before a retry is sent, so the last try may not have reached a server.
	attemptCount, hasLastAttempt := d.retryCount, d.reachedServer()
	if hasLastAttempt {
		attemptCount++
	}
	r.Edge.Status, r.Edge.Aborted = max(d.status, 0), d.isAborted()
	backend := m.Text(slotBackend)
	if r.Origin = backend; !hasLastAttempt {
		d.addRejection(r)
	}
	if d.hasSlot(slotOrigin) {
		r.Origin = format.Unescape(m.Text(slotOrigin))
	}
	if attemptCount == 0 {
		return
	}
	for range attemptCount {
		r.AddAttempt()
	}
	last := &r.Attempts[attemptCount-1]
	if hasLastAttempt {
		d.fillLastAttempt(last)
	}
	isExhausted := false
	if d.retryCount > 0 {
		policy, hasPolicy := d.policies[string(backend)]
		d.fillRetries(r, hasLastAttempt, policy)
		isExhausted = attemptCount > 1 && last.Outcome.Failure != parsers.NoFailure && (!hasPolicy || d.retryCount >= policy.MaxRetries)
	}
	r.Fetches = append(r.Fetches, parsers.Fetch{Attempts: attemptCount, Exhausted: isExhausted})
}

// reachedServer reports whether the last try began to connect to a server.
func (d *decoder) reachedServer() bool {
	switch {
	case d.phase == 'Q' || d.phase == 'R' && d.cause == 'L':
		return false
	case d.hasSlot(slotServer):
		return d.server != nil && d.server[0] != '<' // <NOSRV>, <CACHE>, <STATS> and so on
	case d.phase == 'C' || d.phase == 0:
		// With no server up, the request is neither queued nor retried.
		return d.connectTime >= 0 || d.retryCount > 0 || d.queueTime >= 0 && d.phase == 'C' || d.cause == 's'
	}
	return d.phase != 'R' && d.phase != 'T'
}

// hasResponse reports whether the origin sent its response headers.
func (d *decoder) hasResponse() bool {
	if d.hasSlot(slotHeaderTimer) {
		return d.headerTime >= 0
	}
	return d.status > 0 && (d.phase == 0 || d.phase == '-' || d.phase == 'D' || d.phase == 'L')
}

// isAborted reports whether the client disconnected before the response began. HAProxy logs
// status 400, 503 or -1 for that.
func (d *decoder) isAborted() bool {
	return d.cause == 'C' && !d.hasResponse() || d.cause == 0 && d.status < 0
}

// addRejection classifies a request whose last try reached no server.
func (d *decoder) addRejection(r *parsers.Record) {
	// Until a backend is selected, %b is the frontend's name. So is the backend of a listen section.
	isFrontend := bytes.Equal(r.Origin, bytes.TrimSuffix(d.matcher.Text(slotFrontend), []byte("~")))
	hasNoBackend := d.hasSlot(slotRequestTimer) && d.requestTime < 0
	switch {
	case d.phase == 'Q' && d.cause == 's':
		r.Rejections = append(r.Rejections, parsers.Rejection{Reason: parsers.Overflow})
		return
	case d.phase == 'Q' || d.retryCount > 0 && d.cause != 'S':
		r.Edge.Forwarded = true
		return
	case d.phase == 'C' && d.cause == 'S' && !hasNoBackend:
		r.Rejections = append(r.Rejections, parsers.Rejection{Reason: parsers.NoHealthyHost})
		return
	case d.status == http.StatusTooManyRequests:
		r.Rejections = append(r.Rejections, parsers.Rejection{Reason: parsers.RateLimit})
	}
	if isFrontend {
		r.Origin = localOrigin
	}
}

// fillLastAttempt describes the one attempt whose server and result the line shows.
func (d *decoder) fillLastAttempt(a *parsers.Attempt) {
	a.Host, a.Outcome, a.FirstByte = d.server, d.classifyOutcome(), d.headerTime
	// After a retry, %Tw and %Tc also hold the earlier attempts.
	if d.retryCount == 0 {
		a.Duration = d.forwardTime
		if d.hasSlot(slotRetries) {
			a.Queue, a.IsQueueInProxy = d.queueTime, true
			waitTime := max(d.queueTime, 0) + max(d.connectTime, 0)
			if d.connectTime >= 0 {
				a.Connect = waitTime
			}
			if d.headerTime >= 0 {
				a.FirstByte += waitTime
			}
		}
	}
	if text := d.matcher.Text(slotOriginQueue); text != nil {
		if n, ok := format.ParseNumber(text, format.Decimal); ok && n >= 0 {
			a.Queue, a.IsQueueInProxy = time.Duration(n)+max(a.Queue, 0), false
		}
	}
}

func (d *decoder) classifyOutcome() (o parsers.Outcome) {
	if d.hasResponse() {
		o.Status = uint16(max(d.status, 0))
	}
	isServerEvent := (d.cause == 'S' || d.cause == 's') && d.status != http.StatusSwitchingProtocols
	switch {
	case o.Status >= http.StatusInternalServerError && d.cause != 'P':
		o.Failure = parsers.FailedStatus
	case isServerEvent && d.phase == 'C':
		o.Failure = parsers.FailedConnect
	case isServerEvent && d.cause == 's':
		o.Failure = parsers.FailedTimeout
	case isServerEvent:
		o.Failure = parsers.FailedReset
	case d.cause == 'P':
		o = parsers.Outcome{Failure: parsers.FailedUnknown} // an invalid response, or a denied one
	case d.hasResponse() || d.isAborted() || d.cause == 'c' || d.cause == '-' || !d.hasSlot(slotStatus):
	case d.cause == 0 && d.hasSlot(slotConnectTimer) && d.connectTime < 0:
		o.Failure = parsers.FailedConnect
	case d.cause == 0 && d.status == http.StatusGatewayTimeout:
		o.Failure = parsers.FailedTimeout
	default:
		o.Failure = parsers.FailedUnknown
	}
	return o
}

// fillRetries describes the attempts before the last try, of which the line shows only their
// number and total duration. policy is the zero value if the config is unknown.
func (d *decoder) fillRetries(r *parsers.Record, hasLastAttempt bool, policy parsers.PoolPolicy) {
	failure := parsers.Outcome{Failure: parsers.FailedUnknown}
	if policy.RetriesOnlyConnects {
		failure.Failure = parsers.FailedConnect
	}
	isSameHost := d.showsRedispatch && !d.isRedispatched
	isReplay := d.hasSlot(slotBackend) && (d.connectTime >= 0 || d.hasResponse()) &&
		slices.ContainsFunc(policy.ReplayedMethods, func(method string) bool { return method == string(r.Method) })
	for i := range r.Attempts {
		a := &r.Attempts[i]
		if i < d.retryCount {
			if a.Outcome = failure; isSameHost && d.server != nil && d.server[0] != '<' {
				a.Host = d.server
			}
		}
		if i > 0 {
			a.Retry, a.Cause, a.SameHost, a.Unsafe = true, failure, isSameHost, isReplay
		}
	}
	if d.forwardTime < 0 {
		return
	}
	// The attempts that have no timer of their own share the time before the last connect finished.
	earlier, sharedTime := r.Attempts, d.forwardTime
	if hasLastAttempt && d.connectTime >= 0 && d.queueTime >= 0 {
		earlier, sharedTime = r.Attempts[:d.retryCount], min(d.queueTime+d.connectTime, d.forwardTime)
		r.Attempts[d.retryCount].Duration = d.forwardTime - sharedTime
	}
	duration := sharedTime / time.Duration(len(earlier))
	for i := range earlier {
		if earlier[i].Duration = duration; r.End > 0 {
			earlier[i].End = max(r.End-int64(d.forwardTime-duration*time.Duration(i+1)), 1)
		}
	}
}
