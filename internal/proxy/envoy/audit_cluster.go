package envoy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"retry-exporter/internal/audit"
)

func getPriority(n *Node) string {
	if text := n.Get("priority").Text(); text == "1" || strings.EqualFold(text, "HIGH") {
		return "HIGH"
	}
	return "DEFAULT"
}

// findThresholds returns the first entry for priority, which is the one that Envoy uses.
func (c *cluster) findThresholds(priority string) *Node {
	if c.thresholds == nil {
		c.thresholds = map[string]*Node{}
		for _, entry := range slices.Backward(c.Get("circuit_breakers", "thresholds").Items()) {
			c.thresholds[getPriority(entry)] = entry
		}
	}
	return c.thresholds[priority]
}

// checkExplicitLimits checks the limits that c sets, even if no route in this config retries on
// it: a request header or a control plane can enable retries.
func (a *auditor) checkExplicitLimits(c *cluster) {
	a = a.useDialect(c.dialect)
	a.SelectOrigin(c.name)
	defer a.SelectOrigin("")
	for _, limits := range c.Get("circuit_breakers", "thresholds").Items() {
		if priority := getPriority(limits); c.findThresholds(priority) != limits {
			a.Report(audit.NoEffect, limits.Pos, "Merge the entries.", "an earlier entry has priority %s too, and only the first is read", priority)
		} else if cmp.Or(limits.Get("retry_budget"), limits.Get("max_retries")) != nil {
			a.checkBudgetSize(c, limits)
		}
	}
	ejection := c.Get("outlier_detection", "max_ejection_percent")
	if percent := a.readNumber(ejection, 0); percent > audit.MaxEjectionPercent {
		a.Report(audit.ExcessiveEjection, ejection.Pos, "Set max_ejection_percent to 50 or less.",
			"up to %.0f%% of the hosts of cluster %s can be ejected, and the rest then fail under their load", percent, c.name)
	}
}

const budgetFix = "Set retry_budget: {budget_percent: {value: 5}} in the cluster's circuit_breakers.thresholds."

// readBudget returns the concurrent retries that limits allows, as a percentage of its requests.
func (a *auditor) readBudget(c *cluster, limits *Node) (percent float64) {
	if budget := limits.Get("retry_budget"); budget != nil {
		return a.readNumber(budget.Get("budget_percent"), defaultBudgetPercent)
	}
	return 100 * a.readMaxRetries(c, limits) / max(a.readNumber(limits.Get("max_requests"), c.dialect.defaultMaxRequests), 1)
}

func (a *auditor) readMaxRetries(c *cluster, limits *Node) float64 {
	return a.readNumber(limits.Get("max_retries"), c.dialect.defaultMaxRetries)
}

func (a *auditor) checkBudgetSize(c *cluster, limits *Node) {
	budget, maxRetries := limits.Get("retry_budget"), limits.Get("max_retries")
	if budget != nil && maxRetries != nil {
		a.Report(audit.NoEffect, maxRetries.Pos, "Remove max_retries.", "max_retries is ignored beside a retry_budget")
	}
	switch percent, retries := a.readBudget(c, limits), a.readMaxRetries(c, limits); {
	case percent <= audit.MaxBudgetPercent:
	case budget != nil:
		a.Report(audit.LargeBudget, cmp.Or(budget.Get("budget_percent"), budget).Pos, budgetFix,
			"cluster %s lets retries be %g%% of its requests; over %d%% is no protection", c.name, percent, audit.MaxBudgetPercent)
	case retries >= unlimitedThreshold:
		a.Report(audit.LargeBudget, cmp.Or(maxRetries, limits).Pos, budgetFix, "cluster %s has a max_retries of %.0f, which disables that limit", c.name, retries)
	default:
		a.Report(audit.LargeBudget, cmp.Or(maxRetries, limits).Pos, budgetFix, "cluster %s allows %.0f concurrent retries, over %d%% of its max_requests of %.0f",
			c.name, retries, audit.MaxBudgetPercent, a.readNumber(limits.Get("max_requests"), c.dialect.defaultMaxRequests))
	}
}

// describeLimit describes a circuit breaker limit that a control plane may have disabled.
func describeLimit(limit float64) string {
	if limit >= unlimitedThreshold {
		return "they are unlimited"
	}
	return fmt.Sprintf("the default is %.0f for each Envoy", limit)
}

// clusterUsage is a cluster with the priority and retry mode of a route to it.
type clusterUsage struct {
	*cluster
	priority  string
	isRetried bool
}

// checkClusterUsage reports the limits that a cluster lacks.
func (a *auditor) checkClusterUsage(usage clusterUsage) {
	a = a.useDialect(usage.dialect)
	limits := usage.findThresholds(usage.priority)
	pos := cmp.Or(limits, usage.Node).Pos
	if !slices.ContainsFunc([]string{"max_requests", "max_connections"}, func(key string) bool { return a.readNumber(limits.Get(key), unlimitedThreshold) < unlimitedThreshold }) {
		a.Report(audit.NoConcurrencyCap, pos, "Set max_requests, max_connections and max_pending_requests in circuit_breakers.thresholds to the origin's capacity.",
			"cluster %s has no limit of its own on concurrent requests (%s), so its queue can grow until every request times out",
			usage.name, describeLimit(a.readNumber(limits.Get("max_requests"), a.defaultMaxRequests)))
	}
	if !usage.hasSingleHost && cmp.Or(usage.Get("outlier_detection"), usage.Get("health_checks")) == nil {
		a.Report(audit.NoBreaker, usage.Pos, "Add outlier_detection.", "cluster %s has neither outlier detection nor health checks, so a failed host keeps getting its share of first attempts", usage.name)
	}
	if !usage.isRetried || cmp.Or(limits.Get("retry_budget"), limits.Get("max_retries")) != nil {
		return
	}
	a.Report(audit.NoBudget, pos, budgetFix, "cluster %s is retried with no budget that relates concurrent retries to its traffic (%s)", usage.name, describeLimit(a.defaultMaxRetries))
	if limits != nil && usage.dialect == envoyDialect {
		a.checkBudgetSize(usage.cluster, limits)
	}
}
