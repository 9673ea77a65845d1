package envoy

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"retry-exporter/internal/audit"
	"retry-exporter/parsers"
)

// trafficPolicyIndex finds the BackendTrafficPolicy of a route or a gateway.
type trafficPolicyIndex struct {
	policyByTarget map[policyTarget]*Node
	// selectingPolicies are those that have targetSelectors.
	selectingPolicies []resource
	// trafficPolicyCache holds the translated retry policies.
	trafficPolicyCache map[policyChain]*Node
}

// policyTarget is a resource, or one rule or listener of it.
type policyTarget struct {
	resourceKey
	section string
}

// maxReferences limits the selectors of a policy and the parents of a route that are read. The
// Gateway API allows no more parents.
const maxReferences = 32

func listReferences(list *Node) []*Node { return list.Items()[:min(len(list.Items()), maxReferences)] }

func listTargetReferences(policy resource) []*Node {
	return slices.Concat(policy.Get("spec", "target_refs").Items(), policy.Get("spec", "target_ref").Items())
}

// resolveReference returns the target of a reference from namespace. Its default kind is Gateway.
func resolveReference(reference *Node, namespace string) policyTarget {
	key := resourceKey{cmp.Or(reference.Get("kind").Text(), "Gateway"), cmp.Or(reference.Get("namespace").Text(), namespace), reference.Get("name").Text()}
	return policyTarget{key, reference.Get("section_name").Text()}
}

func (m *meshAuditor) indexTrafficPolicies() {
	m.policyByTarget, m.trafficPolicyCache = map[policyTarget]*Node{}, map[policyChain]*Node{}
	for _, policy := range m.resourcesByKind["BackendTrafficPolicy"] {
		m.reportMisplaced("spec.retry", policy.Get("spec", "retries"))
		for _, reference := range listTargetReferences(policy) {
			target := resolveReference(reference, policy.namespace)
			m.policyByTarget[target] = cmp.Or(m.policyByTarget[target], policy.Node)
		}
		if policy.Get("spec", "target_selectors") != nil {
			m.selectingPolicies = append(m.selectingPolicies, policy)
		}
	}
}

// findTrafficPolicy returns the most specific policy of target, or nil.
func (m *meshAuditor) findTrafficPolicy(target policyTarget) *Node {
	whole := policyTarget{resourceKey: target.resourceKey}
	if _, isCached := m.policyByTarget[whole]; !isCached {
		m.policyByTarget[whole] = m.findSelectingPolicy(m.resourceByKey[target.resourceKey])
	}
	return cmp.Or(m.policyByTarget[target], m.policyByTarget[whole])
}

func (m *meshAuditor) findSelectingPolicy(target resource) *Node {
	for _, policy := range m.selectingPolicies {
		for _, selector := range listReferences(policy.Get("spec", "target_selectors")) {
			labels := selector.Get("match_labels")
			if labels != nil && policy.namespace == target.namespace && selector.Get("kind").Text() == target.resourceKind &&
				!slices.ContainsFunc(labels.Children, func(label *Node) bool { return target.Get("metadata", "labels", label.Key).Text() != label.Text() }) {
				return policy.Node
			}
		}
	}
	return nil
}

// policyChain is the BackendTrafficPolicy of a rule, followed by its gateway's if they are merged.
type policyChain [2]*Node

func (c policyChain) findSetting(path ...string) *Node {
	return cmp.Or(c[0].Get("spec").Get(path...), c[1].Get("spec").Get(path...))
}

func (m *meshAuditor) checkGatewayRoute(r resource) {
	var gatewayPolicies []*Node
	isIstio := false
	for _, reference := range listReferences(r.Get("spec", "parent_refs")) {
		parent := resolveReference(reference, r.namespace)
		isIstio = isIstio || parent.resourceKind == "Service" || strings.HasPrefix(m.resourceByKey[parent.resourceKey].Get("spec", "gateway_class_name").Text(), "istio")
		if policy := m.findTrafficPolicy(parent); !slices.Contains(gatewayPolicies, policy) {
			gatewayPolicies = append(gatewayPolicies, policy)
		}
	}
	if gatewayPolicies == nil {
		gatewayPolicies = []*Node{nil}
	}
	for _, rule := range r.Get("spec", "rules").Items() {
		m.reportMisplaced("retry", rule.Get("retries"))
		m.checkKeys(rule.Get("retry"), "attempts codes backoff")
		ownPolicy := m.findTrafficPolicy(policyTarget{r.resourceKey, rule.Get("name").Text()})
		for _, gatewayPolicy := range gatewayPolicies {
			chain := policyChain{cmp.Or(ownPolicy, gatewayPolicy)}
			if ownPolicy.Get("spec", "merge_type") != nil {
				chain[1] = gatewayPolicy
			}
			m.isUsed[chain[0]], m.isUsed[chain[1]] = true, true
			m.checkGatewayRule(r, rule, chain, isIstio)
		}
	}
}

func (m *meshAuditor) checkGatewayRule(r resource, rule *Node, chain policyChain, isIstio bool) {
	var targets []*cluster
	for _, backend := range rule.Get("backend_refs").Items() {
		if backend.Get("name").Text() == "" {
			m.Report(audit.InvalidValue, backend.Pos, "Set name.", "this entry of backendRefs has no name")
			continue
		}
		d := destination{host: backend.Get("name").Text(), namespace: cmp.Or(backend.Get("namespace").Text(), r.namespace), port: backend.Get("port").Text()}
		if isIstio = isIstio || chain[0] == nil && m.findDestinationRule(d).Node != nil; isIstio {
			targets = append(targets, m.getIstioCluster(d, backend))
		} else {
			targets = append(targets, m.translateTrafficLimits(qualifyHost(d.host, d.namespace), chain, backend))
		}
	}
	if targets == nil { // a redirect
		return
	}
	translated := m.translateTrafficRoute(chain, rule)
	retry, backendTimeout := rule.Get("retry"), m.translateDuration("timeout", rule.Get("timeouts", "backend_request"))
	timeout := cmp.Or(m.translateDuration("timeout", rule.Get("timeouts", "request")), translated.action.Get("timeout"))
	switch {
	case retry != nil: // it replaces the retry of a BackendTrafficPolicy
		policy := meshPolicy{source: retry, retries: retry.Get("attempts"), statuses: retry.Get("codes").Items(), perTryTimeout: backendTimeout, backOff: m.translateBackOff(retry.Get("backoff"), nil)}
		if len(policy.statuses) == 0 && !isIstio {
			policy.statuses = []*Node{newScalar("", retry.Pos, defaultGatewayStatus)}
		}
		translated.policy, translated.dialect = policy.buildNode(), httpRouteDialect
	case isIstio:
		translated.policy, translated.dialect = meshPolicy{source: rule}.buildNode(), httpRouteDialect
	default:
		timeout = cmp.Or(backendTimeout, timeout)
	}
	if translated.action = newMapping("", rule, timeout); isIstio {
		translated.defaultTimeout = 0
	}
	if r.resourceKind == "GRPCRoute" {
		translated.methods, translated.isGRPC = []string{"POST"}, true
	} else {
		translated.methods = matchGatewayMethods(rule.Get("matches").Items())
	}
	m.checkRoute(translated, targets)
}

// matchGatewayMethods returns the non-idempotent methods that any of matches accepts without an
// idempotency header.
func matchGatewayMethods(matches []*Node) []string {
	return slices.DeleteFunc(parsers.NonIdempotentMethods(), func(method string) bool {
		return len(matches) > 0 && !slices.ContainsFunc(matches, func(match *Node) bool {
			return cmp.Or(match.Get("method").Text(), method) == method && !slices.ContainsFunc(match.Get("headers").Items(), func(header *Node) bool {
				return slices.Contains(parsers.IdempotencyHeaders(), strings.ToLower(header.Get("name").Text()))
			})
		})
	})
}

// defaultGatewayStatus is the status that Envoy Gateway retries if a policy names no condition.
const defaultGatewayStatus = "503"

// translateTrafficRoute returns a route at source with the retry policy and the timeout of chain.
func (m *meshAuditor) translateTrafficRoute(chain policyChain, source *Node) route {
	if _, isCached := m.trafficPolicyCache[chain]; !isCached {
		m.trafficPolicyCache[chain] = m.translateTrafficRetry(chain)
	}
	return route{
		action: newMapping("", source, m.translateDuration("timeout", chain.findSetting("timeout", "http", "request_timeout"))),
		policy: m.trafficPolicyCache[chain], methods: parsers.NonIdempotentMethods(), defaultTimeout: defaultRouteTimeout, dialect: trafficPolicyDialect,
	}
}

func (m *meshAuditor) translateTrafficRetry(chain policyChain) *Node {
	retry := chain.findSetting("retry")
	if retry == nil {
		return nil
	}
	m.checkKeys(retry, "numRetries numAttemptsPerPriority retryOn perRetry")
	m.checkKeys(retry.Get("retry_on"), "triggers httpStatusCodes")
	m.checkKeys(retry.Get("per_retry"), "timeout backOff")
	policy := meshPolicy{
		source: retry, retries: chain.findSetting("retry", "num_retries"), statuses: chain.findSetting("retry", "retry_on", "http_status_codes").Items(),
		perTryTimeout: m.translateDuration("", chain.findSetting("retry", "per_retry", "timeout")),
		backOff:       m.translateBackOff(chain.findSetting("retry", "per_retry", "back_off", "base_interval"), chain.findSetting("retry", "per_retry", "back_off", "max_interval")),
	}
	if triggers := chain.findSetting("retry", "retry_on", "triggers"); triggers != nil {
		var conditions []string
		for _, trigger := range triggers.Items() {
			conditions = append(conditions, trigger.Text())
		}
		policy.conditions = omitEmpty(newScalar("", triggers.Pos, strings.Join(conditions, ",")))
	} else if chain.findSetting("retry", "retry_on") == nil {
		policy.statuses = []*Node{newScalar("", retry.Pos, defaultGatewayStatus)}
	}
	return policy.buildNode()
}

// translateTrafficLimits returns the cluster of one backend. If chain is empty, it is at reference.
func (m *meshAuditor) translateTrafficLimits(name string, chain policyChain, reference *Node) *cluster {
	budget := chain.findSetting("circuit_breaker", "retry_budget")
	var percent *Node
	if fraction := budget.Get("percent"); fraction != nil {
		ratio := m.readNumber(fraction.Get("numerator"), 0) / max(m.readNumber(fraction.Get("denominator"), 100), 1)
		percent = newScalar("budget_percent", fraction.Pos, strconv.FormatFloat(100*ratio, 'f', 3, 64))
	}
	thresholds := newMapping("", chain.findSetting("circuit_breaker"),
		chain.findSetting("circuit_breaker", "max_connections"), renameNode("max_requests", chain.findSetting("circuit_breaker", "max_parallel_requests")),
		newMapping("retry_budget", budget, percent))
	if maxRetries := chain.findSetting("circuit_breaker", "max_parallel_retries"); maxRetries != nil && budget == nil { // the API server adds it beside a budget
		thresholds.Children = append(thresholds.Children, renameNode("max_retries", maxRetries))
	}
	return m.newMeshCluster(name, trafficPolicyDialect, cmp.Or(chain[0].Get("spec"), reference), thresholds,
		renameNode("outlier_detection", chain.findSetting("health_check", "passive")), renameNode("health_checks", chain.findSetting("health_check", "active")))
}

// checkUnusedTrafficPolicies audits the policies whose routes are not in the file, for any method.
// The origins are named after the targets.
func (m *meshAuditor) checkUnusedTrafficPolicies() {
	for _, policy := range m.resourcesByKind["BackendTrafficPolicy"] {
		if m.isUsed[policy.Node] {
			continue
		}
		chain := policyChain{policy.Node}
		var targets []*cluster
		for _, reference := range listTargetReferences(policy) {
			target := resolveReference(reference, policy.namespace)
			targets = append(targets, m.translateTrafficLimits(target.resourceKind+"/"+target.name, chain, reference))
		}
		if targets == nil {
			targets = []*cluster{m.translateTrafficLimits(policy.resourceKind+"/"+policy.name, chain, policy.Node)}
		}
		m.checkRoute(m.translateTrafficRoute(chain, policy.Node), targets)
	}
}
