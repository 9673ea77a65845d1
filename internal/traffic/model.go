package traffic

import (
	"cmp"
	"iter"
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"time"
)

const (
	hostsPerPool   = 8
	defaultTimeout = 2 * time.Second
	hedgeDelay     = 300 * time.Millisecond
	outagePeriod   = 4 * time.Second
	// processingDelay is the proxy's processing time between two steps of a request. It keeps
	// a request's entries in order.
	processingDelay = 20 * time.Microsecond
)

// model generates requests.
type model struct {
	traits   *proxyTraits
	scenario Scenario
	rand     *rand.Rand
	serial   uint64
	// firstLoggedAt is when each host of each pool was first logged with the pool's name.
	firstLoggedAt [][hostsPerPool]time.Time
	// Conditions are those of the origin whose requests are being generated.
	Conditions
}

// generateRequests yields the requests that arrive in one second, and the front
// tier's retries and hedges of them.
func (m *model) generateRequests(start time.Time, elapsed time.Duration) iter.Seq[*request] {
	return func(yield func(*request) bool) {
		for pool, origin := range m.scenario {
			m.Conditions = origin.GetConditions(elapsed)
			for range int(m.Rate + m.rand.Float64()) {
				r := m.newRequest(origin.Name, pool, start.Add(elapsed+m.drawUniform(time.Second)))
				m.serveRequest(r)
				if !yield(r) {
					return
				}
				if retry := m.generateFrontRetry(r); retry != nil && !yield(retry) {
					return
				}
			}
		}
	}
}

func (m *model) newRequest(origin string, pool int, at time.Time) *request {
	r := &request{origin: origin, poolIndex: pool, start: at, randomBits: m.rand.Uint64(), isPost: m.drawBool(0.04)}
	r.hasIdempotencyKey = r.isPost && m.drawBool(m.IdempotencyKeyShare)
	r.faultScope = m.drawRequestScope()
	if m.FrontRetry > 0 || m.FrontHedge > 0 {
		r.frontAttempt = 1
	}
	return r
}

// generateFrontRetry returns the front tier's hedge or retry of r, or nil.
func (m *model) generateFrontRetry(r *request) *request {
	var start time.Time
	switch {
	case r.isPost:
		return nil
	case r.end.Sub(r.start) > hedgeDelay*3/2 && m.drawBool(m.FrontHedge):
		start = r.start.Add(hedgeDelay)
	case r.status >= 500 && m.drawBool(m.FrontRetry):
		start = r.end.Add(25*time.Millisecond + m.drawUniform(25*time.Millisecond))
	default:
		return nil
	}
	retry := &request{
		origin: r.origin, poolIndex: r.poolIndex, randomBits: r.randomBits, faultScope: r.faultScope, start: start,
		frontAttempt: 2, frontHedge: start.Before(r.end),
	}
	m.serveRequest(retry)
	return retry
}

// serveRequest sets the cache result, tries, status and end time of r.
func (m *model) serveRequest(r *request) {
	m.serial++
	r.serial, r.status = m.serial, http.StatusOK
	r.end = r.start.Add(processingDelay)
	if m.drawBool(m.RateLimit) {
		r.rateLimited, r.status = true, http.StatusTooManyRequests
		if m.traits.rateLimitsBeforeRouting {
			r.origin = localOrigin
		}
		return
	}
	switch r.cache = m.lookUpCache(r); r.cache {
	case hit:
	case coalesced:
		r.end = r.end.Add(m.drawUniform(m.QueueTime + m.drawServiceTime()))
	case staleWhileRevalidate:
		if m.traits.refreshesInBackground && m.drawBool(0.2) {
			m.runFetch(r, r.end)
		}
	default:
		m.forwardRequest(r)
	}
	r.end = r.end.Add(processingDelay + m.drawExponential(2*time.Millisecond))
	for _, t := range r.tries {
		if firstLoggedAt := &m.firstLoggedAt[r.poolIndex][t.hostIndex]; firstLoggedAt.IsZero() && t.isAttempt() {
			*firstLoggedAt = r.end
		}
	}
}

// canOmitPool reports whether the proxy may now redirect r or reject its retry.
// With omitsEarlierPool, the line would lack the pool of the tries so far, so
// earlier lines must map their hosts to it, or no parser could match the ground truth.
func (m *model) canOmitPool(r *request) bool {
	return !m.traits.omitsEarlierPool || !slices.ContainsFunc(r.tries, func(t try) bool {
		firstLoggedAt := m.firstLoggedAt[r.poolIndex][t.hostIndex]
		return firstLoggedAt.IsZero() || !firstLoggedAt.Before(r.start)
	})
}

func (m *model) lookUpCache(r *request) cacheResult {
	if !m.traits.hasCache || r.isPost {
		return uncached
	}
	p := m.rand.Float64()
	isExpired := p < m.Hit+m.Expired
	switch {
	case p < m.Hit:
		return hit
	case isExpired && m.drawBool(m.ServeStale):
		return staleWhileRevalidate
	case m.drawBool(m.Coalesce):
		return coalesced
	case isExpired:
		return expired
	case m.drawBool(0.1):
		return bypass
	}
	return miss
}

// forwardRequest fetches the response while the client waits.
func (m *model) forwardRequest(r *request) {
	last := m.runFetch(r, r.end)
	if m.traits.hasInternalRedirects && last.status == http.StatusOK && !r.isPost && m.drawBool(m.Redirect) && m.canOmitPool(r) {
		last = m.runFetch(r, last.end())
	}
	r.end, r.status = last.end(), last.loggedStatus
	if m.traits.servesStaleOnError && r.cache == expired && r.status > 500 && !last.overBudget {
		r.cache, r.status = staleAfterFailure, http.StatusOK
	}
}

// runFetch adds a first try and its retries to r, and returns the last.
func (m *model) runFetch(r *request, at time.Time) *try {
	for indexInFetch := 0; ; indexInFetch++ {
		r.tries = append(r.tries, try{index: len(r.tries), indexInFetch: indexInFetch, hostIndex: m.drawHostIndex()})
		t := r.lastTry()
		if indexInFetch > 0 {
			t.delay = m.drawBackoff()
			for m.traits.avoidsPreviousHost && t.hostIndex == r.tries[t.index-1].hostIndex {
				t.hostIndex = m.drawHostIndex()
			}
		}
		t.start = at.Add(processingDelay + t.delay)
		m.sendTry(r, t)
		t.loggedStatus = m.traits.getLoggedStatus(t)
		retry := m.shouldRetry(r, t)
		t.exhausted = retry && indexInFetch >= m.MaxRetries
		t.overBudget = retry && !t.exhausted && m.drawBool(m.OverBudget) && m.canOmitPool(r)
		if !retry || t.exhausted || t.overBudget {
			return t
		}
		at = t.end()
	}
}

func (m *model) shouldRetry(r *request, t *try) bool {
	if m.RetryUnsafely {
		return t.isFailure() || t.status == http.StatusNotFound
	}
	return t.isFailure() && !r.isPost && !t.markedNoRetry
}

func (m *model) drawBackoff() time.Duration {
	switch {
	case !m.traits.hasBackoff:
		return 0
	case m.Jitter:
		return m.drawUniform(2 * m.Backoff)
	}
	return m.Backoff
}

// sendTry sets the outcome and timings of the try t of r.
func (m *model) sendTry(r *request, t *try) {
	switch {
	case m.drawBool(m.NoHost):
		t.outcome = noHost
		return
	case m.drawBool(m.Overflow):
		t.outcome = overflow
		return
	}
	timeout := cmp.Or(m.Timeout, defaultTimeout)
	t.connect = 100*time.Microsecond + m.drawExponential(1500*time.Microsecond)
	wait := m.QueueTime*4/5 + m.drawUniform(m.QueueTime*2/5) + m.drawServiceTime()
	t.outcome, t.status, t.markedNoRetry = m.drawResponse(m.getFailureShare(r, t))
	switch remainingOutage := m.OutageDuration - time.Duration(t.start.UnixNano())%outagePeriod; {
	case remainingOutage > 0:
		// Connections accumulate, and all fail when the outage ends.
		t.outcome, t.status = m.FailureKind.getResponse()
		wait = remainingOutage
	case t.outcome == refused:
		wait = 0
	case t.outcome == timedOut || wait > timeout:
		t.outcome, wait = timedOut, timeout
	case m.traits.cancelsOnClientAbort && m.drawBool(m.Abort):
		t.outcome, wait = clientAborted, m.drawUniform(wait)
	}
	t.firstByte = t.connect + wait
	t.duration = t.firstByte
	if t.outcome != responded {
		t.status, t.markedNoRetry = 0, false
	} else if t.status == http.StatusOK {
		t.duration += m.drawExponential(5 * time.Millisecond)
	}
}

// drawResponse draws the origin's response to an attempt.
func (m *model) drawResponse(failureShare float64) (_ outcome, status int, marked bool) {
	failing, p := m.drawBool(failureShare), m.rand.Float64()
	switch {
	case !failing && p < 0.92:
		return responded, http.StatusOK, false
	case !failing && p < 0.98:
		return responded, http.StatusNotModified, false
	case !failing:
		return responded, http.StatusNotFound, false
	case m.FailureKind != FailureMixed:
		failure, status := m.FailureKind.getResponse()
		return failure, status, failure == responded && p < 0.05
	case p < 0.25:
		return refused, 0, false
	case p < 0.45:
		return timedOut, 0, false
	case p < 0.55:
		return reset, 0, false
	case p < 0.62:
		return responded, http.StatusInternalServerError, p < 0.58
	}
	return responded, http.StatusServiceUnavailable, false
}

// drawServiceTime draws an origin's service time, without queueing: 33 ms at the median, and
// about 150 ms at p95.
func (m *model) drawServiceTime() time.Duration {
	return time.Duration(math.Exp(3.5+0.9*m.rand.NormFloat64()) * float64(time.Millisecond))
}

func (m *model) drawBool(probability float64) bool {
	return probability > 0 && m.rand.Float64() < probability
}

func (m *model) drawUniform(d time.Duration) time.Duration {
	return time.Duration(m.rand.Float64() * float64(d))
}

// drawExponential draws from the exponential distribution with this mean.
func (m *model) drawExponential(mean time.Duration) time.Duration {
	return time.Duration(m.rand.ExpFloat64() * float64(mean))
}
