package dashboards

import (
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
	"github.com/grafana/grafana-foundation-sdk/go/units"
	"github.com/prometheus/common/model"

	"retry-exporter/metrics"
	"retry-exporter/rules"
)

const baselineVariable = "baseline"

func newBaselineDashboard(t rules.Thresholds) dashboardSpec {
	ratioPanel := newComparisonPanel("Retry ratio", units.PercentUnit, "Retries over attempts.", queryScope.buildRetryRatio)
	ratioPanel.thresholds = listStormThresholds(t)
	return dashboardSpec{
		uid: rules.DashboardBaseline, name: "Baseline and postmortem",
		description:  "How does it differ from normal, and in what order did it happen?",
		filterLabels: originFilters, alertScope: alertScope,
		extraVariables: []dashboard.VariableModel{buildCustomVariable(baselineVariable, "Compare with",
			"How long before the time range the normal period lies. Type any duration, such as 90m.", "1d", "10m", "1h", "6h", "1d", "1w", "4w")},
		rows: []rowSpec{
			{"How does it differ from normal?", [][]panelSpec{
				{
					newComparisonPanel("Edge requests", units.RequestsPerSecond,
						"If demand is as usual, the trouble began behind this tier.", queryScope.buildEdgeRequestRate),
					ratioPanel,
					newComparisonPanel("Amplification", units.Number, "Attempts over first attempts: 1 means no retries.", queryScope.buildAmplification),
				},
				{
					newComparisonPanel("Origin concurrency", units.Short, "The mean number of attempts in flight.", queryScope.buildConcurrency),
					newComparisonPanel("Origin p95", units.Seconds, "Time to first byte, interpolated within buckets.",
						func(s queryScope) expr { return s.buildQuantile(0.95, metrics.OriginFirstByte) }),
					newComparisonPanel("Attempts that failed", units.PercentUnit, "Failures over attempts.", queryScope.buildFailureRatio),
				},
			}},
			{"In what order did it happen?", [][]panelSpec{{newFeedbackLoopPanel()}, {newAlertTimelinePanel()}, {newFailureReasonsPanel()}}},
		},
	}
}

func newComparisonPanel(title, unit, description string, buildExpr func(queryScope) expr) graphPanel {
	baselineScope := originScope
	baselineScope.offset = "$" + baselineVariable
	return graphPanel{
		title: title, unit: unit,
		description: description + " The dashed curve is the earlier time. It is missing if Prometheus holds nothing from then.",
		queries:     []graphQuery{newOriginQuery("now", buildExpr(originScope)), newOriginQuery("earlier", buildExpr(baselineScope)).withDashedLine()},
	}
}

func newFeedbackLoopPanel() graphPanel {
	return graphPanel{
		title: "Retries, budget exhaustions and concurrency", unit: units.RequestsPerSecond,
		description: "Concurrency is on the right. If it rises before retries, the origin slowed first; if after, retries loaded it. " +
			"Refusals should follow and bring both down. If concurrency stays high without retries, look for a second cause.",
		queries: []graphQuery{
			newOriginQuery("retries", originScope.buildRetryRate()),
			newOriginQuery("refused by the budget", originScope.buildBudgetRejectionRate()),
			newOriginQuery("concurrency", originScope.buildConcurrency()).withRightAxis(units.Short).withDashedLine(),
		},
	}
}

func newAlertTimelinePanel() timelinePanel {
	firing := encodeSeverities(func(severity rules.Severity) expr { return alertScope.selectFiringAlerts(severity).buildStepMaximum() })
	return timelinePanel{
		title: "Alerts in order", noDataText: "No alert fired", valueMappings: listSeverityMappings(),
		description: "When each alert fired, in any selected PoP. Queueing before the storm means that the origin slowed first. " +
			"Each alert waits its own time before it fires, so check a close order in the graph above.",
		query: graphQuery{
			legend: "{{" + model.AlertNameLabel + "}} {{" + origin + "}} {{" + source + "}} {{" + tier + "}}",
			expr:   firing.aggregateBy("max", model.AlertNameLabel, origin, source, tier),
		},
	}
}
