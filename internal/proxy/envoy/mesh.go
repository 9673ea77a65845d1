package envoy

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"retry-exporter/internal/audit"
	"retry-exporter/internal/proxyconf"
)

// resourceGroups maps each audited kind of Kubernetes resource to its API group.
var resourceGroups = map[string]string{
	"VirtualService": "networking.istio.io", "DestinationRule": "networking.istio.io",
	"HTTPRoute": "gateway.networking.k8s.io", "GRPCRoute": "gateway.networking.k8s.io", "BackendTrafficPolicy": "gateway.envoyproxy.io",
}

// unauditedKinds can also change retries.
var unauditedKinds = []string{"EnvoyFilter", "EnvoyPatchPolicy", "HTTPProxy", "XBackendTrafficPolicy"}

// defaultMeshConditions is the retry_on of Istio and Envoy Gateway for a policy that sets none.
const defaultMeshConditions = "connect-failure,refused-stream,unavailable,cancelled,retriable-status-codes"

// defaultMeshRetries is their num_retries.
const defaultMeshRetries = "2"

// resource is a Kubernetes resource.
type resource struct {
	*Node
	resourceKey
}

type resourceKey struct{ resourceKind, namespace, name string }

func newResource(n *Node) resource {
	return resource{n, resourceKey{n.Get("kind").Text(), n.Get("metadata", "namespace").Text(), n.Get("metadata", "name").Text()}}
}

func isResource(n *Node) bool { return n.Get("api_version") != nil && n.Get("kind") != nil }

func isAuditedResource(n *Node) bool {
	group, _, _ := strings.Cut(n.Get("api_version").Text(), "/")
	return group != "" && resourceGroups[n.Get("kind").Text()] == group
}

// meshAuditor translates the resources of one file to routes and clusters, and audits those.
type meshAuditor struct {
	*auditor
	resourcesByKind map[string][]resource
	resourceByKey   map[resourceKey]resource
	// isUsed holds each DestinationRule and BackendTrafficPolicy that a route has led to.
	isUsed map[*Node]bool
	destinationRuleIndex
	trafficPolicyIndex
}

func (a *auditor) checkResources(nodes []*Node) {
	m := &meshAuditor{auditor: a, resourcesByKind: map[string][]resource{}, resourceByKey: map[resourceKey]resource{}, isUsed: map[*Node]bool{}}
	for _, n := range nodes {
		r := newResource(n)
		m.resourceByKey[r.resourceKey] = r
		if isAuditedResource(n) && a.MarkVisited([2]any{r.resourceKey, n.Get("spec").getPos()}) { // an alias can repeat one
			m.resourcesByKind[r.resourceKind] = append(m.resourcesByKind[r.resourceKind], r)
		} else if !isAuditedResource(n) && (slices.Contains(unauditedKinds, r.resourceKind) || resourceGroups[r.resourceKind] != "") {
			a.Report(audit.NotAudited, n.Get("kind").Pos, audit.ManualReviewFix, "this %s of %s can change retries, and is not audited", r.resourceKind, n.Get("api_version").Text())
		}
	}
	m.indexDestinationRules()
	m.indexTrafficPolicies()
	for _, service := range m.resourcesByKind["VirtualService"] {
		m.checkVirtualService(service)
	}
	for _, gatewayRoute := range slices.Concat(m.resourcesByKind["HTTPRoute"], m.resourcesByKind["GRPCRoute"]) {
		m.checkGatewayRoute(gatewayRoute)
	}
	m.checkUnusedDestinationRules()
	m.checkUnusedTrafficPolicies()
}

// checkKeys reports the fields of n that are not in the space-separated list keys.
func (m *meshAuditor) checkKeys(n *Node, keys string) {
	if n == nil {
		return
	}
	for _, field := range n.Children {
		if !slices.Contains(strings.Fields(keys), field.originalKey) {
			m.Report(audit.NotAudited, field.Pos, "Use one of "+strings.ReplaceAll(keys, " ", ", ")+". If your version has this field, waive the finding.",
				"%q is not a known field of %s", field.originalKey, n.originalKey)
		}
	}
}

// reportMisplaced reports each of fields that is present, and belongs at destination.
func (m *meshAuditor) reportMisplaced(destination string, fields ...*Node) {
	for _, field := range fields {
		if field != nil {
			m.Report(audit.MisplacedField, field.Pos, "Move it to "+destination+".", "%s is not read here: Kubernetes rejects or drops the field", field.originalKey)
		}
	}
}

// translateDuration converts a duration such as 250ms to Envoy's syntax, under key.
func (m *meshAuditor) translateDuration(key string, n *Node) *Node {
	if n == nil {
		return nil
	}
	duration, err := time.ParseDuration(n.Text())
	if err != nil || duration < 0 {
		m.Report(audit.InvalidValue, n.Pos, "Give a duration with a unit, such as 250ms.", "%s has the value %q, which is not a duration", n.originalKey, n.Text())
		return nil
	}
	return newScalar(key, n.Pos, strconv.FormatFloat(duration.Seconds(), 'f', -1, 64)+"s")
}

func (n *Node) getPos() proxyconf.Pos {
	if n == nil {
		return proxyconf.Pos{}
	}
	return n.Pos
}

// renameNode returns a shallow copy of n under key, or nil if n is nil.
func renameNode(key string, n *Node) *Node {
	if n == nil {
		return nil
	}
	renamed := *n
	renamed.Key = key
	return &renamed
}

func newScalar(key string, pos proxyconf.Pos, text string) *Node {
	return &Node{Pos: pos, Key: key, kind: yaml.ScalarNode, value: text}
}

// newMapping omits the fields that are nil. It returns nil if source, which gives its position, is nil.
func newMapping(key string, source *Node, fields ...*Node) *Node {
	if source == nil {
		return nil
	}
	return &Node{Pos: source.Pos, Key: key, kind: yaml.MappingNode, Children: slices.DeleteFunc(fields, func(n *Node) bool { return n == nil })}
}

// newList returns nil if there are no items.
func newList(key string, items []*Node) *Node {
	if len(items) == 0 {
		return nil
	}
	return &Node{Pos: items[0].Pos, Key: key, kind: yaml.SequenceNode, Children: items}
}

// meshPolicy holds the fields of a retry policy. Those that are nil get the meshes' defaults.
type meshPolicy struct {
	source, retries, conditions, perTryTimeout, backOff *Node
	statuses                                            []*Node
	allowsPreviousHosts                                 bool
}

func (p meshPolicy) buildNode() *Node {
	pos := p.source.Pos
	defaultRetries, defaultConditions := newScalar("num_retries", pos, defaultMeshRetries), newScalar("retry_on", pos, defaultMeshConditions)
	defaultRetries.isDefault, defaultConditions.isDefault = true, true
	var predicate *Node
	if !p.allowsPreviousHosts {
		predicate = newMapping("retry_host_predicate", p.source, newScalar("name", pos, "previous_hosts"))
	}
	return newMapping("retry_policy", p.source,
		cmp.Or(renameNode("num_retries", p.retries), defaultRetries),
		cmp.Or(renameNode("retry_on", p.conditions), defaultConditions),
		renameNode("per_try_timeout", p.perTryTimeout), renameNode("retry_back_off", p.backOff), newList("retriable_status_codes", p.statuses), predicate)
}

// translateBackOff returns a retry_back_off, or nil if baseInterval is absent.
func (m *meshAuditor) translateBackOff(baseInterval, maxInterval *Node) *Node {
	base := m.translateDuration("base_interval", baseInterval)
	return newMapping("retry_back_off", base, base, m.translateDuration("max_interval", maxInterval))
}

// newMeshCluster returns a cluster at the position of source, and checks the limits that it sets.
func (m *meshAuditor) newMeshCluster(name string, d *dialect, source, thresholds *Node, fields ...*Node) *cluster {
	breakers := newMapping("circuit_breakers", thresholds, renameNode("thresholds", thresholds))
	c := &cluster{Node: newMapping("", source, append(fields, breakers)...), name: name, dialect: d}
	m.checkExplicitLimits(c)
	return c
}

// DescribeLogSetup returns the steps that add the recommended log format to a mesh, or "" if the
// config is Envoy's own.
func (e *Config) DescribeLogSetup() string {
	if len(e.Documents) > 0 {
		return ""
	}
	return `# Mesh resources set no log. This prints the recommended format: retry-exporter check --format=envoy
# Istio: put it in meshConfig.accessLogFormat, which replaces the format of the whole mesh.
# Envoy Gateway: put it in spec.telemetry.accessLog of the EnvoyProxy resource.`
}
