package dashboards

import (
	"fmt"

	"github.com/grafana/grafana-foundation-sdk/go/units"

	"retry-exporter/internal/promql"
	"retry-exporter/metrics"
	"retry-exporter/rules"
)

const noAttemptsText = "No attempts"

func newIncidentDashboard(t rules.Thresholds) dashboardSpec {
	return dashboardSpec{
		uid: rules.DashboardIncident, name: "Incident", description: "What is happening to this origin?",
		refresh: "10s", filterLabels: originFilters, alertScope: alertScope,
		rows: []rowSpec{
			{"What is the cause?", [][]panelSpec{{newDiagnosisPanel()}, {newFailingHostsPanel(), newGoodputPanel()}}},
			{"How bad is it?", [][]panelSpec{
				{newRetryRatioPanel("Retry ratio", listStormThresholds(t),
					fmt.Sprintf("Above %s for %s warns, and %s pages. It moves before the 5xx rate does.",
						promql.FormatPercent(t.WarnRatio), t.WarnFor, promql.FormatPercent(t.PageRatio))), newLoadSheddingPanel()},
				{newOriginTrafficPanel(), newFailedRequestsPanel(t)},
			}},
			{"Is the origin slowing down?", [][]panelSpec{{newQueueTimePanel(t), newLatencyGapPanel()}}},
			{"What feeds it?", [][]panelSpec{
				{newRetryCausesPanel(), newTierAmplificationPanel(t)},
				{newFailureReasonsPanel(), newPeaksPanel()},
				{newTopRatioTablePanel(t)},
			}},
		},
	}
}

func newRetryRatioPanel(title string, thresholds []threshold, thresholdDescription string) graphPanel {
	return graphPanel{
		title: title, unit: units.PercentUnit, noDataText: noAttemptsText, thresholds: thresholds,
		description: "Retries over attempts. " + thresholdDescription +
			" The overall curve takes all that is selected. The dashed one is the worst PoP and route " +
			"as the alerts see it: it needs the rules and enough attempts, and Instance does not narrow it.",
		queries: []graphQuery{
			newOriginQuery("overall", originScope.buildRetryRatio()),
			newOriginQuery("as alerts see it", recordedRatio.buildOriginMaximum()).withDashedLine(),
		},
	}
}

func newLoadSheddingPanel() graphPanel {
	return graphPanel{
		title: "Retries, concurrency and stale serving", unit: units.RequestsPerSecond,
		description: "Retries a second on the left; attempts in flight, and the share of edge requests served stale, on the right. " +
			"Retries and concurrency that rise while stale serving stays flat mean that nothing sheds load.",
		queries: []graphQuery{
			newOriginQuery("retries", originScope.buildRetryRate()),
			newOriginQuery("concurrency", originScope.buildConcurrency()).withRightAxis(units.Short),
			newOriginQuery("served stale",
				buildRateRatio(originScope.selectMetric(metrics.EdgeCacheResults, metrics.ResultStale), originScope.selectMetric(metrics.EdgeRequests))).
				withRightAxis(units.PercentUnit).withDashedLine(),
		},
	}
}

func newOriginTrafficPanel() graphPanel {
	return graphPanel{
		title: "Edge requests, attempts and retries", unit: units.RequestsPerSecond,
		description: "Attempts that rise under flat edge requests are load that this tier makes itself. " +
			"If all three fall to zero, requests may be hanging: a proxy logs a request only when it ends.",
		queries: []graphQuery{
			newOriginQuery("edge requests", originScope.buildEdgeRequestRate()),
			newOriginQuery("attempts", originScope.buildAttemptRate()),
			newOriginQuery("retries", originScope.buildRetryRate()),
		},
	}
}

func newFailedRequestsPanel(t rules.Thresholds) graphPanel {
	failed := originScope.selectMetric(metrics.EdgeRequests, metrics.Class5xx, metrics.ClassAborted)
	return graphPanel{
		title: "Edge requests that failed", unit: units.PercentUnit, thresholds: []threshold{{t.FailingRatio, rules.Critical}},
		description: fmt.Sprintf("The share that ended in a 5xx, or whose client left first. The overall curve takes all selected edge requests, cache hits included. "+
			"The dashed one is the worst PoP and route as RetryOriginFailing sees it, and above %s for %s it pages. "+
			"It takes only the requests that needed the origin, where the log shows which did. It needs the rules and enough requests, and Instance does not narrow it. "+
			"Both show the storms that the retry ratio misses: clients that retry, give up early, or find no live host.",
			promql.FormatPercent(t.FailingRatio), t.FailingFor),
		queries: []graphQuery{
			newOriginQuery("overall", buildRateRatio(failed, originScope.selectMetric(metrics.EdgeRequests))),
			newOriginQuery("as alerts see it", recordScope.selectSeries(rules.RecordFailedShare).buildOriginMaximum()).withDashedLine(),
		},
	}
}

func newQueueTimePanel(t rules.Thresholds) graphPanel {
	return graphPanel{
		title: "Queue time", unit: units.Seconds, noDataText: "Too few attempts", thresholds: newWarningThreshold(t.HedgeDelay.Seconds()),
		description: fmt.Sprintf("An estimate of how long a typical attempt waits before the origin works on it, on the worst replica. "+
			"Past the hedge delay of %s, tighten the breaker. It reads 0 on an exporter that was started in mid-incident.", t.HedgeDelay),
		queries: []graphQuery{newOriginQuery("queue time", originScope.selectMetric(metrics.OriginQueue).buildOriginMaximum())},
	}
}

func newLatencyGapPanel() graphPanel {
	return graphPanel{
		title: "Origin p95 over edge p50", unit: units.Seconds,
		description: "The origin's time to first byte at p95, and the median time that clients wait. The space between them is the latency gap. " +
			"A p95 that rises over a flat p50 comes just before timeouts, and so before retries. Both are interpolated within buckets.",
		queries: []graphQuery{
			newOriginQuery("origin p95", originScope.buildQuantile(0.95, metrics.OriginFirstByte)),
			newOriginQuery("edge p50", originScope.buildQuantile(0.5, metrics.EdgeDuration)).withDashedLine(),
		},
	}
}

func newRetryCausesPanel() graphPanel {
	return graphPanel{
		title: "Retries by cause", unit: units.RequestsPerSecond, noDataText: "No retries",
		description: "How the attempt before each retry ended. Timeouts mean an overloaded origin, which retries make worse. " +
			"A steady rate of connect failures is often one dead host. A 403 or 404 should never be retried.",
		queries: []graphQuery{
			newOriginQuery("{{"+metrics.LabelCause+"}}",
				originScope.selectMetric(metrics.OriginRetryCauses).buildBreakdown(originGroupLabels, metrics.LabelCause)),
		},
	}
}

func newFailureReasonsPanel() graphPanel {
	return graphPanel{
		title: "Failed attempts by reason", unit: units.RequestsPerSecond, noDataText: "No failures",
		description: "Every failed attempt, retried or not. The reason that rises first is the trigger. " +
			"One that joins later, often timeouts, is the storm's own doing or a second cause.",
		queries: []graphQuery{
			newOriginQuery("{{"+metrics.LabelReason+"}}",
				originScope.selectMetric(metrics.OriginFailures).buildBreakdown(originGroupLabels, metrics.LabelReason)),
		},
	}
}

func newTierAmplificationPanel(t rules.Thresholds) graphPanel {
	// An alert's link selects one job and source, but this panel compares all of them.
	allTiersScope := queryScope{filterLabels: []string{pop, origin, route}}
	labelledTiersScope := allTiersScope
	labelledTiersScope.fixedMatchers = []string{promql.MatchNotEqual(tier, "")}
	tierAmplification := labelledTiersScope.buildAmplification().aggregateBy("max", origin, tier)
	frontRetryRatio := buildRateRatio(allTiersScope.selectMetric(metrics.EdgeFrontRetries), allTiersScope.selectMetric(metrics.EdgeRequests))
	return graphPanel{
		title: "Amplification by tier", unit: units.Number, noDataText: noAttemptsText,
		thresholds: newWarningThreshold(t.Amplification), signalScope: allTiersScope,
		description: fmt.Sprintf("Attempts over first attempts: 1 means no retries. Tiers multiply, and above %s they are the storm; let one tier retry. "+
			"The product needs a tier label and the same origin name in each tier. The tier in front is read from repeated requests. "+
			"This panel shows every job, source, tier and instance that serves the origin.", promql.FormatNumber(t.Amplification)),
		queries: []graphQuery{
			newOriginQuery("this tier", allTiersScope.buildAmplification()),
			newOriginQuery("the tier in front", formatExpr("1 / (1 - %s > 0)", frontRetryRatio)).withDashedLine(),
			{legend: "tiers multiplied: {{" + origin + "}}", expr: formatExpr("exp(%s)\nand %s > 1",
				formatExpr("ln(%s)", tierAmplification).aggregateBy("sum", origin), tierAmplification.aggregateBy("count", origin))},
		},
	}
}

func newPeaksPanel() graphPanel {
	return graphPanel{
		title: "One-second peaks", unit: units.RequestsPerSecond,
		description: "The most retries, and on the right the most attempts in flight, that one replica saw in one second of the last 90. " +
			"A burst that is over between two scrapes shows here and nowhere else.",
		queries: []graphQuery{
			newOriginQuery("retries", originScope.selectMetric(metrics.OriginPeakRetries).buildOriginMaximum()),
			newOriginQuery("concurrency", originScope.selectMetric(metrics.OriginPeakConcurrency).buildOriginMaximum()).withRightAxis(units.Short),
		},
	}
}
