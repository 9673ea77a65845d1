package rules

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/common/model"

	"retry-exporter/internal/promql"
	"retry-exporter/metrics"
)

// Envoy's cluster counters, as conn_pool_base.cc and router.cc increment them. Only the first two
// are required.
const (
	// envoyConnected counts the attempts that got a connection.
	envoyConnected = "envoy_cluster_upstream_rq_total"
	envoyRetries   = "envoy_cluster_upstream_rq_retry"
	// envoyEjected counts the attempts whose connect failed. It also counts the HTTP/2 and HTTP/3
	// attempts whose connection closed later, which are in envoyConnected too.
	envoyEjected         = "envoy_cluster_upstream_rq_pending_failure_eject"
	envoyConnectFailures = "envoy_cluster_upstream_cx_connect_fail"
	// envoyCancelled counts the attempts that ended while they waited for a connection.
	envoyCancelled = "envoy_cluster_upstream_rq_cancelled"
	envoyExhausted = "envoy_cluster_upstream_rq_retry_limit_exceeded"
)

// The labels that name a cluster. Consul also sets envoyClusterLabel, to the text before the
// first dot, which may be a subset or a hash.
const (
	envoyClusterLabel  = "envoy_cluster_name"
	istioClusterLabel  = "cluster_name"
	consulServiceLabel = "consul_destination_service"
)

// externalClusterMatchers exclude the clusters of the control plane, the admin interface and
// telemetry, and a sidecar's own workload, which has the same name in every pod.
var externalClusterMatchers = []string{
	excludePatterns(envoyClusterLabel,
		"xds_cluster", "prometheus_stats", "otel_metric_sink_[0-9]+", // Envoy Gateway
		".+_(contour|envoy-admin)_[0-9]+",                              // Contour
		"local_agent", "local_app", "self_admin", "prometheus_backend", // Consul
	),
	excludePatterns(istioClusterLabel, istioInternalClusters...),
	excludePatterns(model.ExportedLabelPrefix+istioClusterLabel, istioInternalClusters...),
}

var istioInternalClusters = []string{
	"(xds|sds|sds-files)-grpc", "agent", "prometheus_stats", "inbound[|].*", "InboundPassthroughCluster.*", "BlackHoleCluster",
}

func excludePatterns(label string, patterns ...string) string {
	return label + "!~" + strconv.Quote(strings.Join(patterns, "|"))
}

// listClusterLabels returns the labels that origin replaces. Consul has each of its own under a
// deprecated name too.
func listClusterLabels() []string {
	labels := []string{envoyClusterLabel, model.ExportedLabelPrefix + istioClusterLabel}
	for _, name := range []string{"service", "service_subset", "custom_hash", "target", "full_target"} {
		labels = append(labels, "consul_destination_"+name, "consul_"+name)
	}
	return labels
}

func replaceLabel(expr, label, replacement, inputLabel, pattern string) string {
	return fmt.Sprintf("label_replace(%s,\n%q, %q, %q, %q)", expr, label, replacement, inputLabel, pattern)
}

// aggregateClusters aggregates expr over replicas, and gives it the labels source and origin.
func (g generator) aggregateClusters(operator, expr string) string {
	expr = g.aggregateReplicas(operator, expr, metrics.LabelSource, metrics.LabelOrigin)
	// A target label cluster_name names a Kubernetes cluster, and is kept. Prometheus then renames Istio's.
	expr = replaceLabel(expr, envoyClusterLabel, "$1", model.ExportedLabelPrefix+istioClusterLabel, "(.+)")
	for _, label := range []string{istioClusterLabel, envoyClusterLabel, consulServiceLabel} {
		expr = replaceLabel(expr, metrics.LabelOrigin, "$1", label, "(.+)")
	}
	expr = replaceLabel(expr, istioClusterLabel, "", envoyClusterLabel, "")
	expr = replaceLabel(expr, metrics.LabelSource, SourceEnvoyStats, metrics.LabelOrigin, ".*")
	return promql.AggregateWithout(operator, listClusterLabels(), expr)
}

func (g generator) selectEnvoyCounter(counter string, matchers ...string) string {
	return promql.SelectSeries(counter, slices.Concat(g.envoySelector, matchers)...)
}

// selectUsedClusters selects each replica's external clusters that have both required counters
// and have had an attempt. A sidecar has a cluster for every service of its mesh. With a window
// above 0, it selects those that were scraped in that window.
func (g generator) selectUsedClusters(window time.Duration) string {
	connected, retries := g.selectEnvoyCounter(envoyConnected, externalClusterMatchers...), g.selectEnvoyCounter(envoyRetries)
	if window > 0 {
		connected, retries = promql.CallOverRange("last_over_time", connected, window), promql.CallOverRange("last_over_time", retries, window)
	}
	return promql.JoinLines(connected, "+ "+retries+" > 0")
}

// buildEnvoyRate returns a counter's rate on each replica, from the last two scrapes if the busy
// window holds fewer.
func (g generator) buildEnvoyRate(counter string) string {
	selected := g.selectEnvoyCounter(counter)
	return fmt.Sprintf("(%s or %s)", promql.CallOverRange("rate", selected, g.busy.length), promql.CallOverRange("irate", selected, longestScrapeWindow))
}

func (g generator) sumUsedClusters(rate string) string {
	return g.aggregateClusters("sum", promql.JoinLines(rate, "and "+g.selectUsedClusters(0)))
}

func (g generator) buildEnvoyRetryRate() string {
	return g.sumUsedClusters(g.buildEnvoyRate(envoyRetries))
}

// buildEnvoyAttemptRate is never below the retry rate. Each retry, and each request that exhausts
// its retries, follows a failed attempt, so their sum is a lower bound. That bound applies if the
// optional counters are filtered out, or if the attempts began before the window.
func (g generator) buildEnvoyAttemptRate() string {
	addOptional := func(rate string) string {
		return fmt.Sprintf("+ (%s or 0 * %s)", rate, g.selectEnvoyCounter(envoyConnected))
	}
	lowerBound := promql.JoinLines(g.buildEnvoyRate(envoyRetries), addOptional(g.buildEnvoyRate(envoyExhausted)))
	return g.sumUsedClusters(promql.Parenthesize(promql.JoinLines(
		g.buildEnvoyRate(envoyConnected),
		addOptional(g.buildEnvoyRate(envoyEjected)+"\n  unless "+g.buildEnvoyRate(envoyConnectFailures)+" == 0"),
		addOptional(g.buildEnvoyRate(envoyCancelled)),
		">= "+lowerBound,
		"or "+lowerBound,
	)))
}
