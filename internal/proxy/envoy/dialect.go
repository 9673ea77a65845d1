package envoy

import (
	"cmp"
	"math"
	"strings"

	"retry-exporter/internal/audit"
	"retry-exporter/internal/proxyconf"
)

// dialect is an API that configures Envoy. Mesh resources are translated to Envoy's fields and
// audited by the same rules, and their dialect translates the findings back.
type dialect struct {
	// terms replaces Envoy's field names in messages and fixes, and fixes replaces whole fixes.
	terms *strings.Replacer
	fixes map[audit.ID]string
	// The circuit breaker limits that apply if a cluster sets none.
	defaultMaxRetries, defaultMaxRequests float64
}

var envoyDialect = &dialect{terms: strings.NewReplacer(), defaultMaxRetries: 3, defaultMaxRequests: 1024}

var istioDialect = &dialect{
	terms: strings.NewReplacer(
		"num_retries", "retries.attempts", "per_try_timeout", "retries.perTryTimeout", "retry_on", "retries.retryOn", "cluster", "host",
		"max_retries", "maxRetries", "max_requests", "http2MaxRequests", "retry_budget", "retryBudget",
		"max_ejection_percent", "outlierDetection.maxEjectionPercent", "retriable-status-codes with a list", "a list of statuses",
	),
	fixes: map[audit.ID]string{
		audit.NonIdempotentRetry: `Set retries.retryOn: connect-failure,refused-stream,reset-before-request here, and put other conditions on an earlier route with match: [{method: {regex: "GET|HEAD|OPTIONS"}}].`,
		audit.UnretryableStatus:  `List only 408, 500, 502, 503 and 504 as the statuses in retries.retryOn, such as "connect-failure,503".`,
		audit.SameHost:           "Set retries.retryIgnorePreviousHosts: true.",
		audit.NoBackOff:          "Set retries.backoff: 50ms.",
		audit.NoBudget:           istioBudgetFix,
		audit.LargeBudget:        istioBudgetFix,
		audit.NoConcurrencyCap:   "In the host's DestinationRule, set trafficPolicy.connectionPool.http.http2MaxRequests and http1MaxPendingRequests to the origin's capacity.",
		audit.NoBreaker:          "Add trafficPolicy.outlierDetection to the host's DestinationRule.",
	},
	defaultMaxRetries: math.MaxUint32, defaultMaxRequests: math.MaxUint32,
}

const istioBudgetFix = "In the host's DestinationRule, set trafficPolicy.retryBudget: {percent: 5}, or trafficPolicy.connectionPool.http.maxRetries: 3."

// httpRouteDialect is that of the retry field of an HTTPRoute rule.
var httpRouteDialect = &dialect{
	terms: strings.NewReplacer("num_retries", "retry.attempts", "per_try_timeout", "timeouts.backendRequest", "route's timeout", "rule's timeouts.request", "cluster", "backend"),
	fixes: map[audit.ID]string{
		audit.NonIdempotentRetry: "Put retry only on a rule whose matches each have a method such as GET, and send the other methods through a rule without it.",
		audit.UnretryableStatus:  "List only 408, 500, 502, 503 and 504 in retry.codes.",
		audit.NoBackOff:          "Set retry.backoff: 50ms.",
	},
}

// trafficPolicyDialect is that of Envoy Gateway's BackendTrafficPolicy.
var trafficPolicyDialect = &dialect{
	terms: strings.NewReplacer(
		"num_retries", "retry.numRetries", "per_try_timeout", "retry.perRetry.timeout", "retry_on", "retry.retryOn.triggers", "cluster", "backend",
		"retriable_status_codes", "retry.retryOn.httpStatusCodes", "max_retries", "maxParallelRetries", "max_requests", "maxParallelRequests",
		"retry_budget", "retryBudget", "max_ejection_percent", "healthCheck.passive.maxEjectionPercent",
		"retry_back_off: {base_interval: 0.05s, max_interval: 2s}", "retry.perRetry.backOff: {baseInterval: 50ms, maxInterval: 2s}",
		"retry_back_off", "retry.perRetry.backOff", "base_interval", "baseInterval", "max_interval", "maxInterval",
	),
	fixes: map[audit.ID]string{
		audit.NonIdempotentRetry: "Set retry.retryOn.triggers: [connect-failure, refused-stream], or target only HTTPRoute rules whose matches each have a method such as GET.",
		audit.UnretryableStatus:  "Use the trigger gateway-error, or retriable-status-codes with only 408, 500, 502, 503 and 504 in retry.retryOn.httpStatusCodes.",
		audit.NoBudget:           trafficPolicyBudgetFix,
		audit.LargeBudget:        trafficPolicyBudgetFix,
		audit.NoConcurrencyCap:   "In the route's BackendTrafficPolicy, set circuitBreaker.maxParallelRequests, maxConnections and maxPendingRequests to the origin's capacity.",
		audit.NoBreaker:          "Add healthCheck.passive to the route's BackendTrafficPolicy.",
	},
	defaultMaxRetries: 1024, defaultMaxRequests: 1024,
}

const trafficPolicyBudgetFix = "In the route's BackendTrafficPolicy, set circuitBreaker.maxParallelRetries to 5% of maxParallelRequests, or circuitBreaker.retryBudget: {percent: {numerator: 5}}."

// useDialect returns an auditor that shares the state of a, and reports in the terms of d.
func (a *auditor) useDialect(d *dialect) *auditor {
	translating := *a
	translating.dialect = d
	return &translating
}

func (d *dialect) translateFix(id audit.ID, fix string) string {
	return cmp.Or(d.fixes[id], d.terms.Replace(fix))
}

// Report adds a finding in the terms of the auditor's dialect.
func (a *auditor) Report(id audit.ID, pos proxyconf.Pos, fix, format string, args ...any) {
	a.Auditor.Report(id, pos, a.translateFix(id, fix), a.terms.Replace(format), args...)
}
