package haproxy

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"retry-exporter/internal/audit"
)

// Severities lists the findings that the audit rules can report.
var Severities = audit.ExtendCommonSeverities(nil)

// ApplyRules audits each HTTP backend.
func (c *Config) ApplyRules(a *audit.Auditor) {
	for _, b := range c.listBackends() {
		if !b.isHTTP() {
			continue
		}
		a.SelectOrigin(b.name)
		a.RecordOrigin(b.describeOrigin())
		b.checkServers(a)
		if len(b.conditions) > 0 {
			b.checkRetryCount(a)
			b.checkRedispatch(a)
		}
		if slices.ContainsFunc(b.conditions, isAfterDelivery) {
			b.checkResends(a)
		}
	}
}

func (b *backend) describeOrigin() audit.Origin {
	cause := fmt.Sprintf("retries %d", b.retryCount)
	if b.findDirective("retries") == nil && b.retryCount == defaultRetries {
		cause = fmt.Sprintf("the default of %d retries", defaultRetries)
	}
	if b.retriesOnlyConnects() {
		cause += ", of failed connects only"
	}
	origin := audit.NewOrigin(b.name, b.countAttempts(), b.retriesPos, cause)
	if b.hasDynamicRetries && len(b.conditions) > 0 {
		origin.Bound = audit.BoundLower
	}
	return origin
}

func (b *backend) checkServers(a *audit.Auditor) {
	for _, name := range []string{"connect", "server"} {
		if b.readTimeout(name) == 0 {
			a.Report(audit.NoTryTimeout, b.findPos("timeout "+name), "Set timeout "+name+" in the defaults section.",
				"backend %s has no timeout %s, so an attempt on an origin that hangs never ends and is never logged", b.name, name)
		}
	}
	if i := slices.IndexFunc(b.servers, func(s server) bool { return !s.hasCap }); i >= 0 {
		a.Report(audit.NoConcurrencyCap, b.servers[i].Pos, "Add maxconn N to default-server, with N near what one server handles at once, and set timeout queue.",
			"server %s/%s has no maxconn, so the origin receives every request however slow it is", b.name, b.servers[i].name)
	}
	if i := slices.IndexFunc(b.servers, func(s server) bool { return !s.hasCheck }); i >= 0 && b.countServers() > 1 {
		a.Report(audit.NoBreaker, b.servers[i].Pos, "Add check to default-server.",
			"server %s/%s has no health check, so it keeps its share of the requests when it is down", b.name, b.servers[i].name)
	}
}

// countServers returns the number of servers that take requests while all are healthy.
func (b *backend) countServers() (count int) {
	for _, s := range b.servers {
		if !s.isBackup {
			count += s.count
		}
	}
	return count
}

func (b *backend) checkRetryCount(a *audit.Auditor) {
	fix := fmt.Sprintf("Set retries to at most %d.", audit.MaxAttempts-1)
	switch attemptCount := b.countAttempts(); {
	case b.hasDynamicRetries:
		a.Report(audit.NotAudited, b.findPos(keySetRetries, "retries"), audit.ManualReviewFix, "the number of retries is not a constant")
	case attemptCount <= audit.MaxAttempts:
	case b.retriesOnlyConnects() && b.retryCount == defaultRetries:
		// HAProxy's default sends no request twice.
		a.ReportAs(audit.Info, audit.TooManyRetries, b.retriesPos, fix, "a request makes up to %d connects to an origin that is down", attemptCount)
	default:
		a.Report(audit.TooManyRetries, b.retriesPos, fix, "one request can cause %d attempts", attemptCount)
	}
}

func (b *backend) checkRedispatch(a *audit.Auditor) {
	redispatch, balance := b.findDirective("option redispatch"), b.findDirective("balance")
	algorithm, _, _ := strings.Cut(balance.getArgument(1), "(")
	switch {
	case b.countServers() <= 1:
		a.Report(audit.SingleHost, b.Pos, "Add a second server, or accept that a retry helps only with brief faults.",
			"backend %s has one active server, so each retry goes to the server that has just failed", b.name)
	case redispatch == nil || redispatch.getArgument(2) == "0":
		a.Report(audit.SameHost, b.Pos, "Add option redispatch 1.",
			"backend %s does not redispatch, so each retry goes to the server that has just failed, even if another is healthy", b.name)
	case slices.Contains([]string{"source", "uri", "url_param", "hdr", "hash", "rdp-cookie"}, algorithm) && b.findDirective("hash-type").getArgument(1) != "consistent":
		a.Report(audit.SameHost, balance.Pos, "Add hash-type consistent, with which a redispatch skips the failed server.",
			"balance %s selects the same server again after a redispatch", algorithm)
	}
}

// checkResends audits the retries of requests that the origin has received.
func (b *backend) checkResends(a *audit.Auditor) {
	pos := b.findPos("retry-on")
	// Applications that are not WebDAV servers or proxies receive no LOCK or CONNECT.
	if methods := slices.DeleteFunc(slices.Clone(b.replayedMethods), func(method string) bool {
		return method != http.MethodPost && method != http.MethodPatch
	}); len(methods) > 0 {
		a.Report(audit.NonIdempotentRetry, pos, "Add http-request disable-l7-retry unless { method GET HEAD OPTIONS PUT DELETE } to the backend.",
			"backend %s resends a %s that the origin may already have processed", b.name, audit.JoinAlternatives(methods))
	}
	var statuses []int
	for _, condition := range b.conditions {
		// The origin has not processed a request that it answers with 421 or 425.
		if status := parseCount(condition); status != 0 && status != http.StatusMisdirectedRequest && status != http.StatusTooEarly {
			statuses = append(statuses, status)
		}
	}
	a.CheckStatuses(pos, statuses, "Remove the status from retry-on.")
	if slices.Contains(b.conditions, "response-timeout") {
		a.CheckTimeoutRetries(pos, b.countAttempts(), b.readTimeout("server"), "List the conditions of retry-on without response-timeout, or set retries 1.")
	}
	a.ReportOnce(audit.NoBudget, pos, "Keep retries low, and add the switch for mitigate from docs/haproxy.md.",
		"HAProxy has no retry budget, so every request is retried while the origin fails")
	a.ReportOnce(audit.NoBackOff, pos, "Keep retries low.", "HAProxy sends a retry-on retry at once, and has no back-off setting")
}
