package rules

import (
	"fmt"
	"slices"
	"time"

	"github.com/prometheus/common/model"

	"retry-exporter/internal/promql"
	"retry-exporter/metrics"
)

// alertOwnLabels are what ALERTS has beyond the labels of the alert's
// expression. vmalert adds alertgroup.
var alertOwnLabels = []string{model.AlertNameLabel, promql.AlertStateLabel, "alertgroup", "severity", metrics.LabelEscalatedFrom}

// onTarget matches the series of one scrape target.
var onTarget = promql.FormatOn(model.JobLabel, model.InstanceLabel)

var tierLabels = []string{metrics.LabelTier, model.ExportedLabelPrefix + metrics.LabelTier}

// getPoPLabels returns the labels that differ between PoPs, under both of their possible names.
func (g generator) getPoPLabels() []string {
	labels := slices.Clone(g.options.PoPLabels)
	for _, name := range g.options.PoPLabels {
		labels = append(labels, model.ExportedLabelPrefix+name)
	}
	return labels
}

// selectScraped selects one of the exporter's metrics, within the job selector.
func (g generator) selectScraped(metric string, matchers ...string) string {
	return promql.SelectSeries(metric, slices.Concat(g.selector, matchers)...)
}

// selectFiringAlerts selects the firing alerts of the given names.
func selectFiringAlerts(names []string, matchers ...string) string {
	return promql.SelectFiringAlerts(promql.MatchValues(model.AlertNameLabel, names...), matchers...)
}

// aggregateReplicas aggregates over replicas and any further labels.
func (g generator) aggregateReplicas(operator, expr string, labels ...string) string {
	return promql.AggregateWithout(operator, slices.Concat(g.options.ReplicaLabels, labels), expr)
}

// sumRate returns a counter's rate, summed over replicas and labels. If window holds fewer than
// two scrapes, the rate comes from the last two. The final "and" removes the series as soon as
// the exporter is no longer scraped.
func (g generator) sumRate(counter string, window time.Duration, labels ...string) string {
	return g.sumWindowedRate(promql.CallOverRange("rate", counter, window), counter, labels...)
}

func (g generator) sumWindowedRate(windowedRate, counter string, labels ...string) string {
	return g.aggregateReplicas("sum", promql.JoinLines(
		promql.Parenthesize(promql.JoinLines(windowedRate, "or "+promql.CallOverRange("irate", counter, longestScrapeWindow))),
		"and "+counter,
		"unless "+promql.FormatOn(model.JobLabel, model.InstanceLabel, metrics.LabelSource)+g.selectRecentBacklogs(),
	), labels...)
}

// selectRecentBacklogs selects the sources whose last scrapes span a restart that counted old
// lines. Their rates would show those lines as current traffic.
func (g generator) selectRecentBacklogs() string {
	backlogs := g.selectScraped(metrics.OldBacklogs)
	return fmt.Sprintf("(%s > 0 or %s > 0)", promql.CallOverRange("changes", backlogs, g.shareWindow), promql.CallOverRange("idelta", backlogs, longestScrapeWindow))
}

// roundRatioExpr rounds to ratioPrecision, so that floating-point error cannot cross a threshold.
func roundRatioExpr(expr string) string {
	return promql.RoundTo(expr, ratioPrecision)
}
