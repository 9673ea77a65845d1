package nginx

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	"retry-exporter/internal/audit"
)

// This file follows one request through ngx_http_upstream_next and the error pages, for an origin
// that fails every attempt in the same way.

// failure is one way in which an attempt fails.
type failure struct {
	// condition is its name in next_upstream, and status is the result for the client.
	condition string
	status    int
	// isResponse is true if the origin sends status.
	isResponse bool
}

var (
	resetFailure   = failure{"error", 502, false}
	timeoutFailure = failure{"timeout", 504, false}
	failures       = [...]failure{
		resetFailure, timeoutFailure, {"invalid_header", 502, false}, {"http_500", 500, true}, {"http_502", 502, true},
		{"http_503", 503, true}, {"http_504", 504, true}, {"http_429", 429, true}, {"http_403", 403, true}, {"http_404", 404, true},
	}
)

// maxRedirects is nginx's limit on the internal redirects of a request.
const maxRedirects = 10

// unboundedServerCount is the size of a pool whose servers come from DNS at run time.
const unboundedServerCount = 1 << 24

// retrySettings are the settings of one scope that determine its attempts.
type retrySettings struct {
	// isRetried has one entry for each of failures.
	isRetried                 [len(failures)]bool
	tries                     int
	readTimeout, totalTimeout time.Duration
	interceptsErrors          bool
	reuse                     connectionReuse
}

func (r retrySettings) retriesFailure(f failure) bool {
	return r.isRetried[slices.Index(failures[:], f)]
}

func (r retrySettings) hasConditions() bool { return slices.Contains(r.isRetried[:], true) }

func (a *auditor) getRetrySettings(s proxyScope) retrySettings {
	if settings, isCached := a.settingsCache[s.scope]; isCached {
		return settings
	}
	settings := retrySettings{
		tries:            a.readCount(s.findSetting("next_upstream_tries")),
		readTimeout:      a.readDuration(s.findSetting("read_timeout"), defaultTimeout),
		totalTimeout:     a.readDuration(s.findSetting("next_upstream_timeout"), 0),
		interceptsErrors: s.findSetting("intercept_errors").HasArg("on"),
		reuse:            a.getConnectionReuse(s),
	}
	nextUpstream := cmp.Or(s.findSetting("next_upstream"), &Directive{Args: []string{"error", "timeout"}})
	for i, f := range failures {
		settings.isRetried[i] = nextUpstream.HasArg(f.condition) && !nextUpstream.HasArg("off")
	}
	a.settingsCache[s.scope] = settings
	return settings
}

// poolState is the effect of a request's earlier attempts on one pool.
type poolState struct {
	// failureCount is the number of attempts that count toward max_fails, and idleCount the number of
	// idle connections that remain.
	failureCount, idleCount int
}

// countAvailable returns the number of servers that max_fails has not marked unavailable, after
// failureCount failures that round robin has spread over them.
func (p *pool) countAvailable(failureCount int) int {
	if p.isSingle || p.serverCount == 0 {
		return p.serverCount
	}
	countReaching := func(failsEach int) int {
		count, _ := slices.BinarySearch(p.sortedMaxFails, failsEach+1)
		return count
	}
	failsEach := failureCount / p.serverCount
	return p.serverCount - min(countReaching(failsEach+1), countReaching(failsEach)+failureCount%p.serverCount)
}

// simulateScope returns the attempts that one scope makes on p, and the resulting status if an error
// page can handle it, or else 0.
func simulateScope(settings retrySettings, p *pool, f failure, state *poolState) (attemptCount, status int) {
	limit := 1
	if settings.retriesFailure(f) && p.findLuaBalancer() == nil {
		limit = min(cmp.Or(settings.tries, p.serverCount), p.serverCount)
		if f == timeoutFailure && settings.totalTimeout > 0 && settings.readTimeout > 0 {
			limit = min(limit, int((settings.totalTimeout+settings.readTimeout-1)/settings.readTimeout))
		}
	}
	if f == timeoutFailure && float64(p.serverCount-1)*settings.readTimeout.Seconds() > p.failTimeout.Seconds() {
		state.failureCount = 0 // each server is available again before it is selected
	}
	availableCount := p.countAvailable(state.failureCount)
	if f == resetFailure && settings.reuse != reuseNever {
		if settings.retriesFailure(f) {
			// A broken reused connection uses up no try. Only a pool's single server is selected twice.
			if limit += state.idleCount; p.isSingle {
				availableCount = limit
			}
		}
		state.idleCount = max(state.idleCount-min(limit, availableCount), 0)
	}
	attemptCount, status = min(limit, availableCount), f.status
	isForwarded := f.isResponse && attemptCount == limit
	if f.status != 403 && f.status != 404 {
		if state.failureCount += attemptCount; isForwarded {
			state.failureCount--
		}
	}
	switch {
	case attemptCount < limit: // no live upstreams
		status = 502
	case isForwarded && !settings.interceptsErrors:
		status = 0
	}
	return attemptCount, status
}

// requestTrace is the result of one request.
type requestTrace struct {
	// attemptCount covers the first pool and those that share a server with it. unbudgetedCount is
	// the part of it that precedes any retry budget.
	attemptCount, unbudgetedCount int
	// firstPage and lastPage are error pages that led to an attempt.
	firstPage, lastPage *Directive
	redirectCount       int
}

// simulateRequest follows a request that s sends to first. If hasIdleConnections is true, each pool
// starts with all the idle connections that it can keep.
func (a *auditor) simulateRequest(s proxyScope, first *pool, f failure, hasIdleConnections bool) (trace requestTrace) {
	states := map[*pool]*poolState{}
	p, allowsRedirect, isBudgeted := first, a.allowsFirstRedirect(s.scope), false
	var page *Directive
	for ; ; trace.redirectCount++ {
		if states[p] == nil {
			if states[p] = (&poolState{}); hasIdleConnections {
				states[p].idleCount = p.idleLimit
			}
		}
		attemptCount, status := simulateScope(a.getRetrySettings(s), p, f, states[p])
		if attemptCount > 0 && a.poolsOverlap(first, p) {
			trace.attemptCount += attemptCount
			trace.firstPage, trace.lastPage = cmp.Or(trace.firstPage, page), page
			if !isBudgeted {
				trace.unbudgetedCount += attemptCount
			}
		}
		if status == 0 || !allowsRedirect || trace.redirectCount == maxRedirects {
			return trace
		}
		redirect := a.followErrorPage(s, status)
		if redirect.Directive == nil {
			return trace
		}
		isBudgeted = isBudgeted || s.scope.FindSetting("limit_req") == nil && a.hasGlobalLimit(redirect.Location, "limit_req")
		page, allowsRedirect, s = redirect.Directive, hasRecursiveErrorPages(s.scope), redirect.destination
		if !s.hasPool[p] {
			p = s.largestPool
		}
	}
}

// allowsFirstRedirect is false for a named location that only an error page can lead to: nginx then
// applies no second error page, unless they are recursive.
func (a *auditor) allowsFirstRedirect(scope *Directive) bool {
	if scope.Name == "if" {
		scope = scope.Parent
	}
	return !isNamedLocation(scope) || a.tryFilesTargets[scope] || hasRecursiveErrorPages(scope)
}

type errorPageKey struct {
	source proxyScope
	status int
}

// followErrorPage returns the redirect for status, or the zero value if it leads to no origin. Among
// the targets of a variable, it prefers one with the servers of s.
func (a *auditor) followErrorPage(s proxyScope, status int) (redirect retryRedirect) {
	key := errorPageKey{s, status}
	if redirect, isCached := a.redirectCache[key]; isCached {
		return redirect
	}
	var matchingPage *Directive
	for _, page := range a.listErrorPages(s.scope) {
		if !slices.Contains(page.Statuses, strconv.Itoa(status)) {
			continue
		}
		if matchingPage = cmp.Or(matchingPage, page.Directive); matchingPage != page.Directive {
			break
		}
		for _, destination := range a.listProxyScopes(page.Location) {
			if redirect.Directive == nil || a.poolsOverlap(s.largestPool, destination.largestPool) {
				redirect = retryRedirect{errorPage: page, destination: destination}
			}
		}
	}
	a.redirectCache[key] = redirect
	return redirect
}

// findWorstFailure returns the failure for which a request that s sends to p has the most attempts.
func (a *auditor) findWorstFailure(s proxyScope, p *pool) (worst failure, worstTrace requestTrace) {
	for _, f := range failures {
		if trace := a.simulateRequest(s, p, f, false); trace.attemptCount > worstTrace.attemptCount {
			worst, worstTrace = f, trace
		}
	}
	return worst, worstTrace
}

// recordAmplification records the figures of the route from s to p, and checks its resends.
func (a *auditor) recordAmplification(s proxyScope, p *pool) {
	worst, trace := a.findWorstFailure(s, p)
	pos, cause := s.findPos("next_upstream_tries", "next_upstream"), fmt.Sprintf("%s retries on %s", s.getSettingName("next_upstream"), worst.condition)
	if trace.firstPage != nil {
		pos, cause = trace.firstPage.Pos, "error_page sends the request again after "+worst.condition
	}
	o := audit.NewOrigin(p.name, trace.attemptCount, pos, cause)
	settings := a.getRetrySettings(s)
	isLimitedByPool := settings.hasConditions() && (settings.tries == 0 || settings.tries > p.serverCount)
	switch {
	case trace.attemptCount >= unboundedServerCount:
		o.Bound, o.Cause = audit.BoundNone, "one try for each address that resolve finds"
	case p.findLuaBalancer() != nil:
		o.Bound, o.Cause = audit.BoundLower, "Lua can add tries"
	case p.hasHostName && isLimitedByPool:
		o.Bound, o.Cause = audit.BoundLower, "one try for each address of a host name"
	}
	if reuseCount := a.simulateRequest(s, p, resetFailure, true).attemptCount; reuseCount > o.WorstCase && o.Bound != audit.BoundNone {
		a.recordResends(s, p, &o, reuseCount)
	}
	a.RecordOrigin(o)
}
