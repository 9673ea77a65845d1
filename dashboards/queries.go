package dashboards

import (
	"fmt"
	"slices"
	"strings"

	"github.com/prometheus/common/model"

	"retry-exporter/internal/promql"
	"retry-exporter/metrics"
	"retry-exporter/parsers"
	"retry-exporter/rules"
)

// A request passes through every tier, so tiers are never summed. Any of these labels may distinguish two tiers.
var (
	tierGroupLabels   = []string{job, source, tier}
	originGroupLabels = []string{job, source, tier, origin}
)

// The legend formats for tierGroupLabels and originGroupLabels. Grafana prints nothing for a missing label.
const (
	tierLegend   = "{{" + source + "}} {{" + tier + "}} ({{" + job + "}})"
	originLegend = "{{" + origin + "}}, " + tierLegend
)

func appendLabels(labels []string, extraLabels ...string) []string {
	return slices.Concat(labels, extraLabels)
}

// sumRateByOrigin sums a counter's rate over replicas, PoPs and routes.
func (s seriesSelector) sumRateByOrigin(extraLabels ...string) expr {
	return s.buildRate().aggregateBy("sum", appendLabels(originGroupLabels, extraLabels...)...)
}

// buildOriginMaximum returns a gauge's maximum over replicas, PoPs and routes.
func (s seriesSelector) buildOriginMaximum() expr {
	return s.buildStepMaximum().aggregateBy("max", originGroupLabels...)
}

// buildRateRatio divides two counters' rates, each from the replicas that have both.
func buildRateRatio(numerator, denominator seriesSelector) expr {
	return numerator.buildRate().restrictToReplicasWith(denominator).aggregateBy("sum", originGroupLabels...).
		divideBy(denominator.buildRate().restrictToReplicasWith(numerator).aggregateBy("sum", originGroupLabels...))
}

func (s queryScope) buildEdgeRequestRate() expr {
	return s.selectMetric(metrics.EdgeRequests).sumRateByOrigin()
}
func (s queryScope) buildAttemptRate() expr {
	return s.selectMetric(metrics.OriginAttempts).sumRateByOrigin()
}
func (s queryScope) buildRetryRate() expr {
	return s.selectMetric(metrics.OriginRetries).sumRateByOrigin()
}

func (s queryScope) buildFirstAttemptRate() expr {
	return formatExpr("(%s\n- %s)", s.buildAttemptRate(), s.buildRetryRate())
}

func (s queryScope) buildRetryRatio() expr { return s.buildRetryRate().divideBy(s.buildAttemptRate()) }
func (s queryScope) buildAmplification() expr {
	return s.buildAttemptRate().divideBy(s.buildFirstAttemptRate())
}

func (s queryScope) buildConcurrency() expr {
	return s.selectMetric(metrics.OriginAttemptDuration + "_sum").sumRateByOrigin()
}

func (s queryScope) buildFailureRatio() expr {
	failures := s.selectMetric(metrics.OriginFailures)
	failures.requiredSignals = parsers.SignalFailures // The sum includes undetectable reasons, as "unknown".
	return buildRateRatio(failures, s.selectMetric(metrics.OriginAttempts))
}

func (s queryScope) buildBudgetRejectionRate() expr {
	return s.selectMetric(metrics.OriginRejections, metrics.ReasonRetryBudget).sumRateByOrigin()
}

// buildQuantile filters out the NaN of an empty histogram.
func (s queryScope) buildQuantile(q float64, histogram string) expr {
	return formatExpr("(histogram_quantile(%s, %s) >= 0)", promql.FormatNumber(q), s.selectMetric(histogram+"_bucket").sumRateByOrigin(model.BucketLabel))
}

// buildBreakdown returns a counter's rate by groupLabels and label, without the series that are
// zero in the whole time range.
func (s seriesSelector) buildBreakdown(groupLabels []string, label string) expr {
	labels := appendLabels(groupLabels, label)
	return formatExpr("%s\nand %s > 0", s.buildRate().aggregateBy("sum", labels...), s.callOverTimeRange("increase").aggregateBy("sum", labels...))
}

// encodeSeverities sets the value of each firing alert to its numeric rules.Severity.
func encodeSeverities(selectAlerts func(rules.Severity) expr) expr {
	var parts []string
	for severity := rules.Critical; severity > rules.None; severity-- {
		parts = append(parts, fmt.Sprintf("%d * (%s)", severity, selectAlerts(severity)))
	}
	return expr{text: strings.Join(parts, "\nor ")}
}

// buildMissingSignals returns a series for each of signals that a selected source lacks. Its
// value is NaN, so it has a legend entry and is not plotted.
func (s queryScope) buildMissingSignals(signals parsers.Signals) expr {
	signalScope := queryScope{filterLabels: slices.DeleteFunc(slices.Clone(s.filterLabels), func(l string) bool { return l == origin || l == route })}
	missing := formatExpr("%s == 0\nand %s%s",
		signalScope.selectSeries(metrics.SignalAvailable, promql.MatchValues(metrics.LabelSignal, signals.Names()...)).buildInstant(),
		promql.FormatOn(sourceFilters...), s.selectMetric(metrics.EdgeRequests).buildInstant())
	return formatExpr("NaN * %s", missing.aggregateBy("group", source, tier, metrics.LabelSignal))
}
