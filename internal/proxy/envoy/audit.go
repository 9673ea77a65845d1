package envoy

import (
	"cmp"
	"strings"
	"time"

	"retry-exporter/internal/audit"
	"retry-exporter/internal/proxyconf"
)

// Envoy's defaults.
const (
	defaultRouteTimeout  = 15 * time.Second
	defaultBudgetPercent = 20
)

// unlimitedThreshold is a circuit breaker limit that no host reaches. Control planes use such
// values to disable a breaker.
const unlimitedThreshold = 1_000_000

type auditor struct {
	*audit.Auditor
	*dialect
	patterns *proxyconf.PatternCache
	clusters map[clusterKey]*cluster
	// policies caches each checked policy. The value is nil if it does not retry.
	policies map[*Node]*retryPolicy
}

// clusterKey identifies a cluster within a document, since the dumps of two pods can use one name.
// A nil document means any.
type clusterKey struct {
	document *Node
	name     string
}

// cluster holds the properties of a cluster that the route checks need.
type cluster struct {
	*Node
	name    string
	dialect *dialect
	// thresholds caches findThresholds by priority.
	thresholds map[string]*Node
	// policy is the cluster's own retry policy, which replaces a route's.
	policy *Node
	// hasSingleHost is true if the cluster cannot have a second host.
	hasSingleHost bool
}

// ApplyRules runs the audit rules on every field, cluster and route.
func (e *Config) ApplyRules(shared *audit.Auditor) {
	a := &auditor{shared, envoyDialect, &proxyconf.PatternCache{}, map[clusterKey]*cluster{}, map[*Node]*retryPolicy{}}
	for _, doc := range e.Documents {
		for n := range doc.Walk() {
			a.checkFields(n)
		}
	}
	for _, n := range e.Clusters {
		c := newCluster(n)
		a.clusters[clusterKey{nil, c.name}], a.clusters[clusterKey{n.getRoot(), c.name}] = c, c
		a.checkExplicitLimits(c)
	}
	for _, host := range e.VirtualHosts {
		policy, hedge := host.Get("retry_policy"), host.Get("hedge_policy")
		for _, entry := range host.Get("routes").Items() {
			if action := entry.Get("route"); action != nil {
				a.SelectOrigin("")
				a.checkRoute(route{
					action: action, policy: cmp.Or(action.Get("retry_policy"), policy), hedge: cmp.Or(action.Get("hedge_policy"), hedge),
					methods: a.listMatchingMethods(entry.Get("match", "headers").Items()), defaultTimeout: defaultRouteTimeout, dialect: envoyDialect,
				}, a.findTargetClusters(action))
			}
		}
	}
	a.SelectOrigin("")
	a.checkResources(e.Resources)
}

func newCluster(n *Node) *cluster {
	c := &cluster{Node: n, name: n.Get("name").Text(), dialect: envoyDialect}
	for _, options := range n.Get("typed_extension_protocol_options").Items() {
		for _, protocol := range options.Children {
			c.policy = cmp.Or(c.policy, protocol.Get("retry_policy"))
		}
	}
	hostCount := len(n.Get("hosts").Items())
	for _, locality := range n.Get("load_assignment", "endpoints").Items() {
		hostCount += len(locality.Get("lb_endpoints").Items())
	}
	kind := strings.ToUpper(cmp.Or(n.Get("type").Text(), n.Get("cluster_type", "name").Text(), "STATIC"))
	c.hasSingleHost = kind == "LOGICAL_DNS" || kind == "ORIGINAL_DST" || kind == "STATIC" && hostCount == 1
	return c
}

// findTargetClusters returns the clusters of a route. One that the config does not define has a nil Node.
func (a *auditor) findTargetClusters(action *Node) (clusters []*cluster) {
	names := action.Get("cluster").Items()
	for _, weighted := range action.Get("weighted_clusters", "clusters").Items() {
		names = append(names, weighted.Get("name").Items()...)
	}
	if names == nil {
		a.Report(audit.NotAudited, action.Pos, audit.ManualReviewFix, "this route's cluster is chosen at run time, so its limits are not audited")
		return []*cluster{{name: "(chosen at run time)", dialect: envoyDialect}}
	}
	for _, name := range names {
		c := cmp.Or(a.clusters[clusterKey{action.getRoot(), name.Text()}], a.clusters[clusterKey{nil, name.Text()}], &cluster{name: name.Text(), dialect: envoyDialect})
		if clusters = append(clusters, c); c.Node == nil && a.MarkVisited(c.name) {
			a.Report(audit.NotAudited, name.Pos, "Check a file that has the cluster, such as the admin port's /config_dump.",
				"cluster %s is not defined here, so its limits are not audited", name.Text())
		}
	}
	return clusters
}

// readNumber parses n, or returns defaultValue.
func (a *auditor) readNumber(n *Node, defaultValue float64) float64 {
	value, ok := n.ParseNumber()
	if ok {
		return value
	}
	if n != nil && (n.Children != nil || n.Text() != "") {
		a.Report(audit.InvalidValue, n.Pos, "Give a number that is not negative.", "%s has the value %q, which Envoy rejects", n.originalKey, n.Text())
	} else if n != nil { // an empty wrapper
		return 0
	}
	return defaultValue
}

// readDuration parses n, or returns defaultValue.
func (a *auditor) readDuration(n *Node, defaultValue time.Duration) time.Duration {
	value, ok := n.ParseDuration()
	if ok {
		return value
	}
	if n != nil {
		a.Report(audit.InvalidValue, n.Pos, "Give seconds, such as 0.25s.", "%s has the value %q, which Envoy rejects: its only unit is s", n.Key, n.Text())
	}
	return defaultValue
}
