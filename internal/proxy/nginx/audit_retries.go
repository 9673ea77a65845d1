package nginx

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"retry-exporter/internal/audit"
	"retry-exporter/parsers"
)

// nginx retries in two ways: proxy_next_upstream selects the next server of a pool, and an
// error_page can redirect to a location that proxies to the same servers.

// canRetryNextUpstream reports whether next_upstream can select another server in s. A single host
// name may resolve to several addresses, which counts only if next_upstream is set explicitly.
func (a *auditor) canRetryNextUpstream(s proxyScope) bool {
	settings := a.getRetrySettings(s)
	return settings.hasConditions() && settings.tries != 1 && s.largestPool.findLuaBalancer() == nil &&
		(s.largestPool.serverCount > 1 || s.largestPool.hasHostName && s.findSetting("next_upstream") != nil)
}

func (a *auditor) checkRetries(s proxyScope) {
	redirects := a.findRetryRedirects(s)
	for _, redirect := range redirects {
		a.checkRedirect(s, redirect)
	}
	a.checkRedirectChain(s)
	a.checkTimeoutRetries(s)
	canRetry := a.canRetryNextUpstream(s)
	if nextUpstream := s.findSetting("next_upstream"); nextUpstream.HasArg("non_idempotent") && (canRetry || a.hasResends(s, s.largestPool)) && !a.blocksPOST(s.scope) {
		a.Report(audit.NonIdempotentRetry, nextUpstream.Pos, "Remove non_idempotent.", "a non-idempotent request, such as a POST, is retried though the origin may already have processed it")
	}
	if canRetry {
		a.checkNextUpstream(s)
	} else if len(redirects) == 0 {
		return
	}
	a.ReportOnce(audit.NoBackOff, s.findPos("next_upstream"), "Allow one retry, limited by a budget.", "nginx cannot wait before a retry, so retries arrive immediately and synchronized")
	var missingSettings []string
	for _, name := range []string{"connect_timeout", "read_timeout"} {
		if s.findSetting(name) == nil {
			missingSettings = append(missingSettings, s.getSettingName(name))
		}
	}
	if missingSettings != nil {
		a.Report(audit.NoTryTimeout, s.pass.Pos, "Set both timeouts a little above the origin's slowest normal response time.",
			"with no %s, each try on %s can hang for %v before it is retried", audit.JoinAlternatives(missingSettings), s.largestPool.name, defaultTimeout)
	}
}

const budgetFix = "Set proxy_next_upstream off, send failures with error_page to a named location, and put a limit_req with one key for all clients there."

// checkTries reports a missing or high next_upstream_tries. Lowering it has an effect only if the
// pool has more servers.
func (a *auditor) checkTries(s proxyScope) {
	p, tries, pos := s.largestPool, a.getRetrySettings(s).tries, s.findPos("next_upstream_tries", "next_upstream")
	fix := "Set " + s.getSettingName("next_upstream_tries") + " 2."
	if a.hasResends(s, p) {
		fix += " That does not limit resends on keepalive connections: to stop those too, leave error out of " + s.getSettingName("next_upstream") + "."
	}
	switch attemptCount := min(cmp.Or(tries, p.serverCount), p.serverCount); {
	case tries == 0 && attemptCount > audit.MaxAttempts:
		a.Report(audit.UnboundedRetries, pos, fix, "nothing limits the tries, so a failing request goes to every server of %s in turn, however many it has", p.name)
	case tries == 0:
		a.ReportAs(audit.Info, audit.UnboundedRetries, pos, "Before the pool grows, set "+s.getSettingName("next_upstream_tries")+" 2.",
			"only the size of %s limits the tries, so each server or address that it gains adds one", p.name)
	case attemptCount > audit.MaxAttempts:
		a.Report(audit.TooManyRetries, pos, fix, "a request is tried up to %d times; more than %d only multiplies the load", attemptCount, audit.MaxAttempts)
	}
}

func (a *auditor) checkTimeoutRetries(s proxyScope) {
	if attemptCount := a.simulateRequest(s, s.largestPool, timeoutFailure, false).unbudgetedCount; attemptCount < unboundedServerCount {
		fix := fmt.Sprintf("Retry a timeout once at most: set %s 2, or leave timeout out of %s and 504 out of error_page.", s.getSettingName("next_upstream_tries"), s.getSettingName("next_upstream"))
		a.CheckTimeoutRetries(s.findPos("read_timeout"), attemptCount, a.getRetrySettings(s).readTimeout, fix)
	}
}

func (a *auditor) checkNextUpstream(s proxyScope) {
	a.checkTries(s)
	nextUpstream, settings := s.findSetting("next_upstream"), a.getRetrySettings(s)
	if nextUpstream != nil {
		a.CheckStatuses(nextUpstream.Pos, parseStatuses(nextUpstream.Args, "http_"), "Retry only on error, timeout, http_502, http_503 and http_504.")
	}
	if len(s.largestPool.addresses) < len(s.largestPool.servers) {
		a.Report(audit.SameHost, s.largestPool.block.Pos, "List each server once.", "upstream %s lists a server twice, so a retry can go to the one that just failed", s.largestPool.name)
	}
	totalTimeout, readTimeout := settings.totalTimeout, settings.readTimeout
	priorAttemptCount := max(min(settings.tries, s.largestPool.serverCount, audit.MaxAttempts)-1, 1)
	if totalTimeout > 0 && time.Duration(priorAttemptCount)*readTimeout >= totalTimeout && settings.retriesFailure(timeoutFailure) {
		a.Report(audit.InconsistentTimeouts, s.findPos("next_upstream_timeout"), "Shorten "+s.getSettingName("read_timeout")+", or raise "+s.getSettingName("next_upstream_timeout")+".",
			"tries that time out after %v leave no time for try %d, which must start within %v", readTimeout, priorAttemptCount+1, totalTimeout)
	}
	a.ReportOnce(audit.NoBudget, s.findPos("next_upstream"), budgetFix, "nginx has no retry budget, so when every request fails, every request is retried")
}

func parseStatuses(args []string, prefix string) (statuses []int) {
	for _, arg := range args {
		if status, err := strconv.Atoi(strings.TrimPrefix(strings.ToLower(arg), prefix)); err == nil {
			statuses = append(statuses, status)
		}
	}
	return statuses
}

// retryRedirect is an error page that sends a failed request to the same servers again.
type retryRedirect struct {
	errorPage
	// statuses are those of the page that can come from the origin.
	statuses    []int
	destination proxyScope
}

func (a *auditor) findRetryRedirects(s proxyScope) (redirects []retryRedirect) {
	interceptsErrors := a.getRetrySettings(s).interceptsErrors
	for _, page := range a.listErrorPages(s.scope) {
		statuses := slices.DeleteFunc(parseStatuses(page.Statuses, ""), func(status int) bool {
			// A location that returns the status itself uses error_page only for control flow.
			return status != 502 && status != 504 && (!interceptsErrors || status < 500 && returnsStatus(s.scope, status))
		})
		// Only a named location receives the original request. For a page at another URI, a 4xx is a valid
		// response and not a failure.
		if !isNamedLocation(page.Location) || page.Location.FindChild("rewrite") != nil {
			statuses = slices.DeleteFunc(statuses, func(status int) bool {
				return !parsers.IsRetryableStatus(status) || parsers.RequiresRetryAfter(status)
			})
		}
		for _, destination := range a.listProxyScopes(page.Location) {
			if len(statuses) > 0 && a.poolsOverlap(s.largestPool, destination.largestPool) {
				redirects = append(redirects, retryRedirect{page, statuses, destination})
				break
			}
		}
	}
	return redirects
}

func (a *auditor) poolsOverlap(p, q *pool) bool {
	pair := [2]*pool{p, q}
	if _, isCached := a.overlapCache[pair]; !isCached {
		a.overlapCache[pair] = p.sharesServer(q)
	}
	return a.overlapCache[pair]
}

func isNamedLocation(location *Directive) bool { return strings.HasPrefix(location.Arg(0), "@") }

func returnsStatus(scope *Directive, status int) bool {
	return slices.ContainsFunc(append([]*Directive{scope}, scope.FindChildren("if")...), func(block *Directive) bool {
		return block.FindChild("return").Arg(0) == strconv.Itoa(status)
	})
}

func (a *auditor) checkRedirect(source proxyScope, redirect retryRedirect) {
	if redirect.Location == source.scope && !hasRecursiveErrorPages(source.scope) && isNamedLocation(redirect.Location) {
		return // the retry location inherits the error_page that redirects to it
	}
	mayBeProcessed := slices.Max(redirect.statuses) >= 500
	if mayBeProcessed && isNamedLocation(redirect.Location) && !a.blocksPOST(source.scope) && !a.blocksPOST(redirect.Location) && a.redirectsPOST(source.scope, redirect) {
		a.Report(audit.NonIdempotentRetry, redirect.Pos, "In the named location, return an error unless $request_method is idempotent.",
			"error_page keeps the method, so %s retries a non-idempotent request, such as a POST, that the origin may already have processed", redirect.Location.Arg(0))
	}
	a.CheckStatuses(redirect.Pos, redirect.statuses, "List only 500, 502, 503 and 504 in this error_page.")
	if firstLimit := source.scope.FindSetting("limit_req"); firstLimit != nil {
		a.Report(audit.NoBudget, firstLimit.Pos, "Keep limit_req out of the location that makes the first try, and out of the blocks around it.",
			"nginx runs limit_req once for a request, so after this one no limit_req in %s can be a retry budget", redirect.Location.Arg(0))
	} else if !a.hasGlobalLimit(redirect.Location, "limit_req") {
		a.Report(audit.NoBudget, redirect.Location.Pos, budgetFix, "no limit_req with one key for all clients applies here, so when every request fails, every request is retried")
	}
	switch p := redirect.destination.largestPool; {
	case len(p.addresses) == 1 && !p.hasHostName:
		a.Report(audit.SingleHost, redirect.Pos, "Add a second server.", "%s has one server, so each retry loads the one that just failed", p.name)
	case p == source.largestPool && cmp.Or(p.block.FindChild("ip_hash"), p.block.FindChild("hash"), p.block.FindChild("sticky")) != nil:
		a.Report(audit.SameHost, redirect.Pos, "Retry through a second upstream block that has no hash, ip_hash or sticky.", "upstream %s ties a request to one server, so the retry goes to the server that just failed", p.name)
	}
}

func hasRecursiveErrorPages(scope *Directive) bool {
	return scope.FindSetting("recursive_error_pages").HasArg("on")
}

// checkRedirectChain checks the attempts that error pages add.
func (a *auditor) checkRedirectChain(s proxyScope) {
	switch _, trace := a.findWorstFailure(s, s.largestPool); {
	case trace.firstPage == nil || trace.attemptCount <= audit.MaxAttempts || trace.attemptCount >= unboundedServerCount:
	case trace.redirectCount == maxRedirects:
		a.Report(audit.UnboundedRetries, trace.lastPage.Pos, "Give the retry location an error_page of its own that ends the request, or turn recursive_error_pages off.",
			"error pages redirect in a cycle, so a failing request is retried until nginx stops it after %d redirects", maxRedirects)
	default:
		fix := fmt.Sprintf("Set %s off where an error_page retries.", s.getSettingName("next_upstream"))
		if trace.attemptCount <= trace.redirectCount+1 {
			fix = "Retry through one error_page only."
		}
		a.Report(audit.TooManyRetries, trace.firstPage.Pos, fix,
			"with this error page, a request to %s is tried up to %d times; more than %d only multiplies the load", s.largestPool.name, trace.attemptCount, audit.MaxAttempts)
	}
}
