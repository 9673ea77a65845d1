package dashboards

import (
	"fmt"

	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
	"github.com/grafana/grafana-foundation-sdk/go/units"
	"github.com/prometheus/common/model"

	"retry-exporter/internal/promql"
	"retry-exporter/metrics"
	"retry-exporter/parsers"
	"retry-exporter/rules"
)

const (
	// maxGraphSeries and maxTableRows keep a graph and a table readable at 200 PoPs.
	maxGraphSeries = 10
	maxTableRows   = 50

	recordingRulesNote = " It reads the recording rules, so Instance does not narrow it."
	noRulesText        = "No traffic, or the rules are not loaded"
)

// The fleet is read from recorded series: they are few, and they are all that a
// central server may have.
var (
	recordedRatio    = selectRetryRecord(rules.RecordRatio)
	recordedAttempts = selectRetryRecord(rules.RecordAttempts)
	recordedRetries  = selectRetryRecord(rules.RecordRetries)
	recordedRequests = recordScope.selectSeries(rules.RecordEdgeRequests)
)

func newFleetDashboard(t rules.Thresholds) dashboardSpec {
	return dashboardSpec{
		uid: rules.DashboardFleet, name: "Fleet", description: "Where is the storm?",
		refresh: "30s", filterLabels: originFilters, alertScope: alertScope,
		rows: []rowSpec{
			{"Is there a storm?", [][]panelSpec{
				{newMaxRatioPanel(t), newPagesFiringPanel(), newMissingRetrySignalPanel(), newExportersDownPanel()},
				{newFiringAlertsPanel(alertScope, rules.DashboardIncident, job, source, pop, origin)},
			}},
			{"Where is it?", [][]panelSpec{
				{newRankingPanel(origin, "Origins", t)},
				{newRankingPanel(pop, "PoPs", t)},
				{newTopRatioTablePanel(t)},
			}},
			{"Where did it start?", [][]panelSpec{
				{newTopRatioGraphPanel(origin, "origins", t), newTopRatioGraphPanel(pop, "PoPs", t)},
				{newFleetTrafficPanel()},
			}},
		},
	}
}

// newAlertRatioColumn shows the maximum ratio that RetryStorm evaluates in each group of labels,
// or a sentinel if there is none.
func newAlertRatioColumn(name string, t rules.Thresholds, labels ...string) tableColumn {
	return tableColumn{
		name: name, unit: units.PercentUnit, thresholds: listStormThresholds(t), valueMappings: []valueMapping{notInLogSentinel, tooFewAttemptsSentinel},
		expr: fillMissingRatio(recordedRatio.buildInstant().aggregateBy("max", labels...), labels),
	}
}

func fillMissingRatio(ratio expr, labels []string) expr {
	return ratio.fillMissing(tooFewAttemptsSentinel, recordedAttempts.buildInstant().aggregateBy("sum", labels...)).
		fillMissing(notInLogSentinel, recordedRequests.buildInstant().aggregateBy("sum", labels...))
}

func newMaxRatioPanel(t rules.Thresholds) statPanel {
	c := newAlertRatioColumn("Highest retry ratio", t)
	return statPanel{
		title: c.name, unit: c.unit, expr: c.expr, thresholds: c.thresholds, valueMappings: c.valueMappings, noDataText: noRulesText,
		description: fmt.Sprintf("Retries over attempts, for the worst origin in the worst PoP. Above %s warns, and %s pages.",
			promql.FormatPercent(t.WarnRatio), promql.FormatPercent(t.PageRatio)) + recordingRulesNote,
	}
}

func newPagesFiringPanel() statPanel {
	return statPanel{
		title: "Pages firing", unit: units.Number, noDataText: noRulesText, thresholds: []threshold{{1, rules.Critical}},
		description: "Critical alerts that fire now, before Alertmanager groups or silences them.",
		expr: formatExpr("%s\nor 0 * %s\nor 0 * %s", alertScope.selectFiringAlerts(rules.Critical).buildInstant().aggregateBy("count"),
			recordedRequests.buildInstant().aggregateBy("count"), recordScope.selectSeries(rules.RecordAttempts).buildInstant().aggregateBy("count")),
	}
}

func newMissingRetrySignalPanel() statPanel {
	available := sourceScope.selectSeries(metrics.SignalAvailable, promql.MatchValues(metrics.LabelSignal, parsers.SignalRetries.Name()))
	return statPanel{
		title: "Logs that hide retries", unit: units.Number, noDataText: noExporterText, thresholds: newWarningThreshold(1),
		description: "Sources, counted once a replica, whose log format cannot show a retry or is not known yet. " +
			"A storm there is missing from this dashboard. The Exporter dashboard names them.",
		expr: formatExpr("1 - %s", available.buildInstant()).aggregateBy("sum"),
	}
}

func newExportersDownPanel() statPanel {
	return statPanel{
		title: "Exporters down", unit: units.Number, noDataText: "No exporter is known, or the rules are not loaded", thresholds: newWarningThreshold(1),
		description: "Exporters that Prometheus cannot scrape. Their traffic is missing from every panel.",
		expr: formatExpr("1 - %s",
			queryScope{filterLabels: []string{job, pop, instance}}.selectSeries(rules.RecordUp).buildInstant()).aggregateBy("sum"),
	}
}

// newFiringAlertsPanel links each alert to the dashboard uid, with linkedLabels as its variables.
func newFiringAlertsPanel(s queryScope, uid string, linkedLabels ...string) tablePanel {
	labels := []string{model.AlertNameLabel, origin, route, pop, source, tier, instance, job}
	firing := encodeSeverities(func(severity rules.Severity) expr { return s.selectFiringAlerts(severity).buildInstant() }).aggregateBy("max", labels...)
	return tablePanel{
		title: "Firing alerts", noDataText: "No alert is firing, or the rules are not loaded", labels: labels,
		optionalLabels: linkedLabels, // An alert may span PoPs, origins or tiers.
		description:    "The alerts that fire at the end of the time range, the most urgent first. Click one to see what it is about.",
		columns:        []tableColumn{{name: "Severity", unit: units.Number, expr: firing, valueMappings: listSeverityMappings()}},
		links:          []dashboard.DashboardLink{buildRowLink("Look into it", uid, s.filterLabels, linkedLabels...)},
	}
}

func buildDrillDownLinks(labels []string) []dashboard.DashboardLink {
	return []dashboard.DashboardLink{
		buildRowLink("Incident: what is happening?", rules.DashboardIncident, originFilters, labels...),
		buildRowLink("Safeguards: do they hold?", rules.DashboardSafeguards, originFilters, labels...),
	}
}

// newRankingPanel has a row for each value of the label in each tier.
func newRankingPanel(label, pluralName string, t rules.Thresholds) tablePanel {
	labels := []string{label, source, tier, job}
	requests := recordedRequests.buildInstant().aggregateBy("sum", labels...)
	attempts, retries := recordedAttempts.buildInstant().aggregateBy("sum", labels...), recordedRetries.buildInstant().aggregateBy("sum", labels...)
	sentinels := []valueMapping{notInLogSentinel, tooFewAttemptsSentinel}
	return tablePanel{
		title: pluralName + " by retry ratio", noDataText: noRulesText, labels: labels, links: buildDrillDownLinks(labels), optionalLabels: filterOptionalLabels(labels),
		description: "The worst ratio is that of one origin, PoP and route, as RetryStorm judges it; the overall ratio takes the whole row. " +
			"A loop starts where attempts and retries climb while edge requests do not. Each tier has its own row." + recordingRulesNote,
		columns: []tableColumn{
			newAlertRatioColumn("Worst ratio", t, labels...),
			{name: "Overall ratio", unit: units.PercentUnit, expr: fillMissingRatio(retries.divideBy(attempts), labels), valueMappings: sentinels},
			{name: "Edge requests", unit: units.RequestsPerSecond, expr: requests},
			{name: "Attempts", unit: units.RequestsPerSecond, expr: attempts.fillMissing(notInLogSentinel, requests), valueMappings: sentinels},
			{name: "Retries", unit: units.RequestsPerSecond, expr: retries.fillMissing(notInLogSentinel, requests), valueMappings: sentinels},
		},
	}
}

func newTopRatioTablePanel(t rules.Thresholds) tablePanel {
	labels := []string{origin, pop, route, source, tier, job}
	ratio := newAlertRatioColumn("Retry ratio", t, labels...)
	ratio.expr = formatExpr("topk(%d, %s)", maxTableRows, ratio.expr)
	return tablePanel{
		title: "Worst origins, PoP by PoP", noDataText: noRulesText, labels: labels, links: buildDrillDownLinks(labels), columns: []tableColumn{ratio},
		optionalLabels: filterOptionalLabels(labels),
		description: fmt.Sprintf("The %d highest ratios that RetryStorm sees. One origin in many PoPs points at the origin; "+
			"many origins in one PoP point at that PoP's network or proxies.", maxTableRows) + recordingRulesNote,
	}
}

func newTopRatioGraphPanel(label, pluralName string, t rules.Thresholds) graphPanel {
	labels := appendLabels(tierGroupLabels, label)
	return graphPanel{
		title: fmt.Sprintf("Retry ratio of the %d worst %s", maxGraphSeries, pluralName), unit: units.PercentUnit,
		noDataText: "Too few attempts, or no rules", thresholds: listStormThresholds(t), signalScope: recordScope,
		description: "Each curve is the highest ratio that RetryStorm sees there. They are chosen by their peak in the time range. " +
			"The first to rise is where the storm began." + recordingRulesNote,
		queries: []graphQuery{{legend: "{{" + label + "}} " + tierLegend, expr: formatExpr("%s\nand topk(%d, %s)",
			recordedRatio.buildStepMaximum().aggregateBy("max", labels...), maxGraphSeries,
			recordedRatio.callOverTimeRange("max_over_time").aggregateBy("max", labels...))}},
	}
}

func newFleetTrafficPanel() graphPanel {
	newTotalQuery := func(name string, s seriesSelector) graphQuery {
		return newTierQuery(name, s.buildInstant().aggregateBy("sum", tierGroupLabels...))
	}
	return graphPanel{
		title: "Edge requests, attempts and retries, by tier", unit: units.RequestsPerSecond, noDataText: noRulesText, signalScope: recordScope,
		description: "Attempts that rise under flat edge requests are load that this tier makes itself. " +
			"Edge requests that rise as well come from the tier in front, or from clients." + recordingRulesNote,
		queries: []graphQuery{
			newTotalQuery("edge requests", recordedRequests),
			newTotalQuery("attempts", recordedAttempts),
			newTotalQuery("retries", recordedRetries),
		},
	}
}
