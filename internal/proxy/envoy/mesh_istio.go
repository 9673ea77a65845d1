package envoy

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"retry-exporter/internal/audit"
	"retry-exporter/parsers"
)

// destinationRuleIndex finds the DestinationRule of a host.
type destinationRuleIndex struct {
	// ruleByHost has the keys of qualifyHost. ruleByService has a service's name alone, for files that
	// leave the namespace to kubectl.
	ruleByHost, ruleByService map[string]resource
	// clusterCache keeps the findings of one destination from repeating for each route to it.
	clusterCache map[destination]*cluster
}

// destination is the target of a route in Istio.
type destination struct{ host, namespace, subset, port string }

const serviceSuffix = ".svc.cluster.local"

// qualifyHost expands a short name, as Istio does, if the namespace is known.
func qualifyHost(host, namespace string) string {
	if namespace == "" || strings.ContainsAny(host, ".*") {
		return host
	}
	return host + "." + namespace + serviceSuffix
}

func (m *meshAuditor) indexDestinationRules() {
	m.destinationRuleIndex = destinationRuleIndex{map[string]resource{}, map[string]resource{}, map[destination]*cluster{}}
	for _, rule := range slices.Backward(m.resourcesByKind["DestinationRule"]) { // the first one wins
		host := qualifyHost(rule.Get("spec", "host").Text(), rule.namespace)
		m.ruleByHost[host] = rule
		if service, _, _ := strings.Cut(host, "."); strings.HasSuffix(host, serviceSuffix) {
			m.ruleByService[service] = rule
		}
		m.reportMisplaced("http[].retries of a VirtualService", rule.Get("spec", "retries"), rule.Get("spec", "traffic_policy", "retries"))
	}
}

// findDestinationRule returns the most specific rule for d, or the zero value.
func (m *meshAuditor) findDestinationRule(d destination) resource {
	host := qualifyHost(d.host, d.namespace)
	rule := cmp.Or(m.ruleByHost[host], m.ruleByService[host])
	if service, _, _ := strings.Cut(host, "."); strings.HasSuffix(host, serviceSuffix) {
		rule = cmp.Or(rule, m.ruleByHost[service])
	}
	const maxHostLength = 255
	for suffix, ok := host, len(host) <= maxHostLength; rule.Node == nil && ok; {
		_, suffix, ok = strings.Cut(suffix, ".")
		rule = m.ruleByHost[strings.TrimSuffix("*."+suffix, ".")]
	}
	return rule
}

// selectPortPolicy returns the port-level settings for port, which replace policy, or else policy.
// A destination needs no port if its service has only one.
func selectPortPolicy(policy *Node, port string) *Node {
	entries := policy.Get("port_level_settings").Items()
	for _, entry := range entries {
		if entry.Get("port", "number").Text() == port || port == "" && len(entries) == 1 {
			return entry
		}
	}
	return policy
}

// omitZero returns nil for 0, which Istio reads as an absent limit.
func omitZero(n *Node) *Node {
	if n.Text() == "0" {
		return nil
	}
	return n
}

// getIstioCluster translates the DestinationRule of d. If there is none, the cluster is at reference.
func (m *meshAuditor) getIstioCluster(d destination, reference *Node) *cluster {
	if m.clusterCache[d] != nil {
		return m.clusterCache[d]
	}
	rule := m.findDestinationRule(d)
	m.isUsed[rule.Node] = true
	name, rulePolicy := qualifyHost(d.host, d.namespace), rule.Get("spec", "traffic_policy")
	var subsetPolicy *Node
	if subsets := rule.Get("spec", "subsets").Items(); d.subset != "" {
		if i := slices.IndexFunc(subsets, func(n *Node) bool { return n.Get("name").Text() == d.subset }); i >= 0 {
			subsetPolicy = subsets[i].Get("traffic_policy")
		}
		name += "|" + d.subset
	}
	getSetting := func(key string) *Node {
		return cmp.Or(selectPortPolicy(subsetPolicy, d.port).Get(key), selectPortPolicy(rulePolicy, d.port).Get(key))
	}
	pool, outliers := getSetting("connection_pool"), getSetting("outlier_detection")
	budget := cmp.Or(subsetPolicy.Get("retry_budget"), rulePolicy.Get("retry_budget"))
	m.checkKeys(budget, "percent minRetryConcurrency")
	thresholds := newMapping("", cmp.Or(pool, budget),
		renameNode("max_connections", omitZero(pool.Get("tcp", "max_connections"))),
		renameNode("max_requests", omitZero(pool.Get("http", "http2_max_requests"))),
		omitZero(pool.Get("http", "max_retries")),
		newMapping("retry_budget", budget, renameNode("budget_percent", budget.Get("percent"))))
	m.clusterCache[d] = m.newMeshCluster(name, istioDialect, cmp.Or(rule.Get("spec", "host"), reference), thresholds,
		outliers, getSetting("load_balancer").Get("consistent_hash"))
	return m.clusterCache[d]
}

func (m *meshAuditor) checkVirtualService(service resource) {
	m.reportMisplaced("an entry of spec.http", service.Get("spec", "retries"))
	unmatchedMethods := parsers.NonIdempotentMethods()
	for _, entry := range service.Get("spec", "http").Items() {
		var methods []string
		methods, unmatchedMethods = m.matchIstioMethods(entry.Get("match").Items(), unmatchedMethods)
		m.reportMisplaced("retries", entry.Get("retry"), entry.Get("retry_policy"))
		policy, timeout := m.translateIstioRetries(entry), m.translateDuration("timeout", entry.Get("timeout"))
		// A route to a host with consistent hashing retries on the same endpoint by default.
		policyByHashing := map[bool]*Node{}
		for _, target := range entry.Get("route").Items() {
			m.reportMisplaced("the entry of spec.http, beside route", target.Get("retries"), target.Get("destination", "retries"))
			d := target.Get("destination")
			if d.Get("host").Text() == "" {
				m.Report(audit.InvalidValue, target.Pos, "Set destination.host.", "this entry of route has no host")
				continue
			}
			c := m.getIstioCluster(destination{d.Get("host").Text(), service.namespace, d.Get("subset").Text(), d.Get("port", "number").Text()}, d)
			isHashed := c.Get("consistent_hash") != nil
			if policyByHashing[isHashed] == nil {
				ignoresPrevious := entry.Get("retries", "retry_ignore_previous_hosts")
				policy.allowsPreviousHosts = !ignoresPrevious.IsTrue() && (isHashed || ignoresPrevious != nil)
				policyByHashing[isHashed] = policy.buildNode()
			}
			m.checkRoute(route{action: newMapping("", entry, timeout), policy: policyByHashing[isHashed], methods: methods, dialect: istioDialect}, []*cluster{c})
		}
	}
}

func (m *meshAuditor) translateIstioRetries(entry *Node) meshPolicy {
	retries := entry.Get("retries")
	if retries == nil {
		return meshPolicy{source: entry}
	}
	m.checkKeys(retries, "attempts perTryTimeout retryOn backoff retryRemoteLocalities retryIgnorePreviousHosts")
	policy := meshPolicy{
		source: retries, retries: cmp.Or(retries.Get("attempts"), newScalar("", retries.Pos, "0")), conditions: retries.Get("retry_on"),
		perTryTimeout: m.translateDuration("", retries.Get("per_try_timeout")), backOff: m.translateBackOff(retries.Get("backoff"), nil),
	}
	if retries.Get("attempts") == nil && len(retries.Children) > 0 {
		m.Report(audit.NoEffect, retries.Pos, "Set retries.attempts.", "with no attempts, this route does not retry")
	}
	if retryOn := policy.conditions; retryOn != nil && !retryOn.IsList() {
		var conditions []string
		for _, word := range splitConditions(retryOn.Text()) {
			if status, _ := strconv.Atoi(word); http.StatusText(status) != "" {
				word, policy.statuses = "retriable-status-codes", append(policy.statuses, newScalar("", retryOn.Pos, word))
			}
			conditions = append(conditions, word)
		}
		policy.conditions = omitEmpty(newScalar("", retryOn.Pos, strings.Join(conditions, ",")))
	}
	return policy
}

func omitEmpty(scalar *Node) *Node {
	if scalar.Text() == "" {
		return nil
	}
	return scalar
}

// matchIstioMethods returns those of methods that any of matches can accept without an idempotency
// header, and those that can still reach the following routes.
func (m *meshAuditor) matchIstioMethods(matches []*Node, methods []string) (matched, remaining []string) {
	if len(matches) == 0 {
		return methods, nil
	}
	for _, method := range methods {
		isMatched, isConsumed := false, false
		for _, match := range matches {
			matcher := match.Get("method")
			if !m.matchesValue(newMapping("", match, newMapping("string_match", matcher, matcher.Get("exact"), matcher.Get("prefix")), renameNode("regex_match", matcher.Get("regex"))), method) {
				continue
			}
			isMatched = isMatched || !slices.ContainsFunc(parsers.IdempotencyHeaders(), func(name string) bool { return match.Get("headers", name) != nil })
			isConsumed = isConsumed || !slices.ContainsFunc(match.Children, func(field *Node) bool {
				return field.Key != "method" && field.Key != "name" && (field.Key != "uri" || field.Get("prefix").Text() != "/")
			})
		}
		if isMatched {
			matched = append(matched, method)
		}
		if !isConsumed {
			remaining = append(remaining, method)
		}
	}
	return matched, remaining
}

// checkUnusedDestinationRules audits the hosts that no route in the file leads to, with Istio's
// default retry policy.
func (m *meshAuditor) checkUnusedDestinationRules() {
	for _, rule := range m.resourcesByKind["DestinationRule"] {
		host := rule.Get("spec", "host")
		if m.isUsed[rule.Node] || host == nil {
			continue
		}
		d := destination{host: host.Text(), namespace: rule.namespace}
		targets := []*cluster{m.getIstioCluster(d, host)}
		for _, subset := range rule.Get("spec", "subsets").Items() {
			if d.subset = subset.Get("name").Text(); subset.Get("traffic_policy") != nil {
				targets = append(targets, m.getIstioCluster(d, host))
			}
		}
		m.checkRoute(route{action: host, policy: meshPolicy{source: host}.buildNode(), dialect: istioDialect}, targets)
	}
}
