package envoy

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"retry-exporter/internal/audit"
	"retry-exporter/parsers"
)

// route is a route action with its effective policies. A route's own policy completely replaces
// that of its virtual host.
type route struct {
	action, policy, hedge *Node
	// methods are the non-idempotent methods that can match the route with no idempotency header.
	methods []string
	// isGRPC is true if the route is known to carry gRPC.
	isGRPC         bool
	defaultTimeout time.Duration
	dialect        *dialect
}

// retryCondition describes one value of retry_on.
type retryCondition struct {
	// afterDelivery is true if the origin may have processed the request.
	afterDelivery bool
	// afterResponse is true if a response from the origin triggers the retry.
	afterResponse bool
	// statuses are the unretryable statuses that the condition retries.
	statuses []int
}

var retryConditions = map[string]retryCondition{
	"connect-failure":            {},
	"refused-stream":             {},
	"reset-before-request":       {},
	"reset":                      {afterDelivery: true},
	"http3-post-connect-failure": {afterDelivery: true},
	"envoy-ratelimited":          {afterResponse: true},
	"5xx":                        {true, true, []int{501, 505}},
	"retriable-4xx":              {true, true, []int{409}},
	"gateway-error":              {afterDelivery: true, afterResponse: true},
	"retriable-status-codes":     {afterDelivery: true, afterResponse: true},
	"retriable-headers":          {afterDelivery: true, afterResponse: true},
	"cancelled":                  {afterDelivery: true, afterResponse: true},
	"deadline-exceeded":          {afterDelivery: true, afterResponse: true},
	// A sidecar answers UNAVAILABLE after its application has received the request.
	"unavailable":        {afterDelivery: true, afterResponse: true},
	"resource-exhausted": {afterDelivery: true, afterResponse: true},
	"internal":           {afterDelivery: true, afterResponse: true},
}

// grpcConditions match the grpc-status of a response, and timeoutConditions a try that timed out.
var (
	grpcConditions    = []string{"cancelled", "deadline-exceeded", "internal", "resource-exhausted", "unavailable"}
	timeoutConditions = []string{"5xx", "gateway-error", "reset"}
)

// retryPolicy is a policy that retries.
type retryPolicy struct {
	*Node
	retries       float64
	perTryTimeout time.Duration
	// deliveryConditions and responseConditions are the values of retry_on that have afterDelivery and
	// afterResponse set.
	deliveryConditions, responseConditions []string
	// methods are the non-idempotent methods that the policy retries with no idempotency header.
	methods               []string
	excludesPreviousHosts bool
}

func (a *auditor) checkRoute(r route, targets []*cluster) {
	a = a.useDialect(r.dialect)
	defer a.SelectOrigin("")
	a.ReportOnce(audit.NoCache, r.action.Pos, "If responses can be cached, put a cache with stale serving in front.",
		"Envoy cannot serve stale objects, so clients get errors while an origin is failing")
	for _, c := range targets {
		a.SelectOrigin(c.name)
		priority, policy := getPriority(r.action), cmp.Or(c.policy, r.policy)
		limits := c.findThresholds(priority)
		if limits.Get("retry_budget") == nil && a.readMaxRetries(c, limits) == 0 { // the breaker rejects every retry
			policy = nil
		}
		p := a.checkRoutePolicy(r, policy)
		a.recordAmplification(r, c, p)
		if c.Node == nil {
			continue
		}
		if usage := (clusterUsage{c, priority, p != nil}); a.MarkVisited(usage) {
			a.checkClusterUsage(usage)
		}
		if p != nil {
			a.checkRetryTarget(p, c, limits)
		}
	}
}

func (a *auditor) recordAmplification(r route, c *cluster, p *retryPolicy) {
	if p == nil {
		a.RecordOrigin(audit.NewOrigin(c.name, 1, r.action.Pos, ""))
		return
	}
	cause := a.terms.Replace(fmt.Sprintf("num_retries is %.0f", p.retries))
	if p.Get("num_retries") == nil || p.Get("num_retries").isDefault {
		cause += " by default"
	}
	a.RecordOrigin(audit.NewOrigin(c.name, int(min(p.retries, math.MaxUint32))+1, cmp.Or(p.Get("num_retries"), p.Node).Pos, cause))
}

// checkRetryTarget checks the policy p together with a cluster that it retries on.
func (a *auditor) checkRetryTarget(p *retryPolicy, c *cluster, limits *Node) {
	if c.hasSingleHost {
		a.Report(audit.SingleHost, p.Pos, "Give the cluster a second host.", "cluster %s has one host, so each retry loads the one that just failed", c.name)
	} else if !p.excludesPreviousHosts {
		a.Report(audit.SameHost, p.Pos, "Add a retry_host_predicate of type envoy.extensions.retry.host.previous_hosts.v3.PreviousHostsPredicate.",
			"a retry can go to the host that just failed")
	}
	retriesTimeouts := slices.ContainsFunc(p.deliveryConditions, func(name string) bool { return slices.Contains(timeoutConditions, name) })
	if retriesTimeouts && p.perTryTimeout > 0 && a.readBudget(c, limits) > audit.MaxBudgetPercent {
		fix := a.terms.Replace("Set num_retries: 1, or give the cluster a retry budget of 5%.")
		a.CheckTimeoutRetries(p.Get("per_try_timeout").Pos, int(min(p.retries, math.MaxUint32))+1, p.perTryTimeout, fix)
	}
}

func excludesPreviousHosts(policy *Node) bool {
	return slices.ContainsFunc(policy.Get("retry_host_predicate").Items(), func(n *Node) bool {
		return n.Get("typed_config").Type() == "PreviousHostsPredicate" || strings.HasSuffix(n.Get("name").Text(), "previous_hosts")
	})
}

// checkRoutePolicy checks the policy n in the context of r. It returns nil if the policy does not
// retry.
func (a *auditor) checkRoutePolicy(r route, n *Node) *retryPolicy {
	if _, isKnown := a.policies[n]; !isKnown {
		a.policies[n] = a.checkPolicy(n)
	}
	p, hedging := a.policies[n], r.hedge.Get("hedge_on_per_try_timeout")
	if hedging.IsTrue() && (p == nil || p.perTryTimeout == 0) {
		a.Report(audit.NoEffect, hedging.Pos, "Remove the hedge policy, or add a retry policy with a per_try_timeout.", "no hedge is sent without a retry policy that has a per_try_timeout")
	}
	if p == nil {
		return nil
	}
	deliveryConditions := p.deliveryConditions
	if hedging.IsTrue() && p.perTryTimeout > 0 {
		deliveryConditions = append(slices.Clone(deliveryConditions), "hedging")
		if p.retries > 1 || p.responseConditions != nil {
			a.Report(audit.HedgingWithRetries, hedging.Pos, "Hedge with num_retries: 1 and retry_on: connect-failure, or retry without hedging.",
				"the same requests are both hedged and retried, and a hedge leaves the first try running")
		}
	}
	a.checkMethods(r, p, deliveryConditions)
	routeTimeout := a.readDuration(r.action.Get("timeout"), r.defaultTimeout)
	if routeTimeout > 0 && (p.retries+1)*float64(p.perTryTimeout) > float64(routeTimeout) {
		a.Report(audit.InconsistentTimeouts, cmp.Or(r.action.Get("timeout"), p.Get("per_try_timeout")).Pos, "Shorten per_try_timeout, retry less, or raise the route's timeout.",
			"%.0f tries of %v do not fit the route's timeout of %v, so the last is cancelled after it has loaded the origin", p.retries+1, p.perTryTimeout, routeTimeout)
	}
	return p
}

// checkPolicy checks the settings that do not depend on the route. It returns nil for a policy
// that does not retry.
func (a *auditor) checkPolicy(n *Node) *retryPolicy {
	p := &retryPolicy{Node: n, retries: a.readNumber(n.Get("num_retries"), 1), perTryTimeout: a.readDuration(n.Get("per_try_timeout"), 0)}
	if n == nil || p.retries == 0 || !a.readConditions(p) {
		return nil
	}
	p.methods, p.excludesPreviousHosts = a.listRetriedMethods(n), excludesPreviousHosts(n)
	if p.retries+1 > audit.MaxAttempts {
		a.Report(audit.TooManyRetries, n.Get("num_retries").Pos, "Set num_retries: 1.", "a request is tried up to %.0f times; more than %d only multiplies the load", p.retries+1, audit.MaxAttempts)
	}
	// A failed connect has a timeout of its own, and a mesh's default conditions apply only to gRPC.
	retriesResponses := (p.deliveryConditions != nil || p.responseConditions != nil) && (!n.Get("retry_on").isDefault || n.Get("retriable_status_codes") != nil)
	if p.perTryTimeout == 0 && a.readDuration(n.Get("per_try_idle_timeout"), 0) == 0 && retriesResponses {
		a.Report(audit.NoTryTimeout, n.Pos, "Set per_try_timeout a little above the origin's slowest normal response time.", "with no per_try_timeout, one try that hangs takes all of the route's time")
	}
	if backOff := n.Get("retry_back_off"); backOff != nil {
		a.checkBackOff(backOff)
	}
	return p
}

func splitConditions(retryOn string) []string {
	return strings.FieldsFunc(retryOn, func(r rune) bool { return strings.ContainsRune(", \t\n", r) })
}

// readConditions parses retry_on into p, and reports whether it has any valid value.
func (a *auditor) readConditions(p *retryPolicy) (hasValidCondition bool) {
	retryOn, codes := p.Get("retry_on"), p.Get("retriable_status_codes")
	if retryOn.IsList() {
		a.Report(audit.InvalidValue, retryOn.Pos, `Write one string, such as "connect-failure,reset".`, "retry_on is a list, which Envoy rejects")
		return false
	}
	names := slices.Compact(slices.Sorted(slices.Values(splitConditions(retryOn.Text()))))
	if len(names) == 0 {
		a.Report(audit.NoEffect, p.Pos, "Set retry_on, or remove the policy.", "with no retry_on, only requests with a trusted x-envoy-retry-on header are retried")
	}
	for _, name := range names {
		c, isKnown := retryConditions[name]
		if !isKnown {
			a.Report(audit.InvalidValue, retryOn.Pos, "Use valid conditions, such as connect-failure, reset and gateway-error.", "retry_on has %q, which Envoy silently ignores", name)
		}
		if name == "retriable-status-codes" && len(codes.Items()) == 0 {
			continue
		}
		if hasValidCondition = hasValidCondition || isKnown; c.afterDelivery {
			p.deliveryConditions = append(p.deliveryConditions, name)
		}
		if c.afterResponse {
			p.responseConditions = append(p.responseConditions, name)
		}
		a.CheckStatuses(retryOn.Pos, c.statuses, a.translateFix(audit.UnretryableStatus, "Use gateway-error, or retriable-status-codes with a list, in place of "+name+"."))
	}
	if slices.Contains(names, "retriable-status-codes") && codes != nil {
		a.checkStatusCodes(codes, p.Get("rate_limited_retry_back_off") != nil)
	} else if codes != nil {
		a.Report(audit.NoEffect, codes.Pos, "Add retriable-status-codes to retry_on, or remove the list.", "retriable_status_codes is read only if retry_on has retriable-status-codes")
	}
	return hasValidCondition
}

func (a *auditor) checkStatusCodes(codes *Node, honorsRetryAfter bool) {
	var statuses []int
	for _, code := range codes.Items() {
		if status := int(a.readNumber(code, 503)); !parsers.RequiresRetryAfter(status) || !honorsRetryAfter {
			statuses = append(statuses, status)
		}
	}
	a.CheckStatuses(codes.Pos, statuses, a.translateFix(audit.UnretryableStatus, "Retry only 408, 500, 502, 503 and 504; with rate_limited_retry_back_off, 429 too."))
}

// checkBackOff does not check jitter: Envoy always adds it.
func (a *auditor) checkBackOff(backOff *Node) {
	const fix = "Set retry_back_off: {base_interval: 0.05s, max_interval: 2s}."
	switch base := a.readDuration(backOff.Get("base_interval"), audit.MinBackOff); {
	case backOff.Get("base_interval") == nil || base == 0:
		a.Report(audit.InvalidValue, backOff.Pos, fix, "retry_back_off has no base_interval above 0, which Envoy rejects")
	case a.readDuration(backOff.Get("max_interval"), base) < base:
		a.Report(audit.InvalidValue, backOff.Get("max_interval").Pos, fix, "max_interval is below base_interval, which Envoy rejects")
	case base < audit.MinBackOff:
		a.Report(audit.NoBackOff, backOff.Get("base_interval").Pos, fix, "the first retry waits at most %v, so retries arrive immediately and synchronized", base)
	}
}
