package dashboards

import (
	"fmt"

	"github.com/grafana/grafana-foundation-sdk/go/units"

	"retry-exporter/internal/promql"
	"retry-exporter/metrics"
	"retry-exporter/rules"
)

func newSafeguardsDashboard(t rules.Thresholds) dashboardSpec {
	return dashboardSpec{
		uid: rules.DashboardSafeguards, name: "Safeguards", description: "Do the safeguards hold?",
		refresh: "10s", filterLabels: originFilters, alertScope: alertScope,
		rows: []rowSpec{
			{"Does the budget hold?", [][]panelSpec{{
				newRetryRatioPanel("Budget use", []threshold{{t.BudgetRatio, rules.Info}}, fmt.Sprintf(
					"A budget that holds keeps it under %s. Above that for %s, there is none or it is too loose.",
					promql.FormatPercent(t.BudgetRatio), t.BudgetFor)),
				newBudgetExhaustionPanel(t),
			}}},
			{"Does the breaker open?", [][]panelSpec{{newFailedAttemptsPanel(t), newRejectionsPanel(t)}}},
			{"Does the cache take the load?", [][]panelSpec{{newStaleHitRatePanel(t), newCoalescingPanel()}}},
			{"Are retries spread out?", [][]panelSpec{{newBackOffPanel(), newRetryWavesPanel(t), newHedgesPanel(t)}}},
			{"Are the right requests retried?", [][]panelSpec{{newUnsafeRetriesPanel(), newSameHostRetriesPanel()}}},
		},
	}
}

func newBudgetExhaustionPanel(t rules.Thresholds) graphPanel {
	return graphPanel{
		title: "Budget exhaustion", unit: units.RequestsPerSecond, thresholds: newWarningThreshold(t.RejectionRate),
		description: fmt.Sprintf("Retries that a budget refused: above %s a second it is exhausted, and is protecting the origin. "+
			"None in a storm means that there is no budget. The dashed curve is fetches that used up their own retries.",
			promql.FormatNumber(t.RejectionRate)),
		queries: []graphQuery{
			newOriginQuery("refused by the budget", originScope.buildBudgetRejectionRate()),
			newOriginQuery("out of retries", originScope.selectMetric(metrics.OriginExhausted).sumRateByOrigin()).withDashedLine(),
		},
	}
}

func newFailedAttemptsPanel(t rules.Thresholds) graphPanel {
	return graphPanel{
		title: "Attempts that failed", unit: units.PercentUnit, noDataText: noAttemptsText, thresholds: []threshold{{t.BreakerRatio, rules.Info}},
		description: fmt.Sprintf("From %s on, a breaker should open, and rejections should rise in the next panel.", promql.FormatPercent(t.BreakerRatio)),
		queries:     []graphQuery{newOriginQuery("failed", originScope.buildFailureRatio())},
	}
}

func newRejectionsPanel(t rules.Thresholds) graphPanel {
	rejections := originScope.selectMetric(metrics.OriginRejections, metrics.ReasonNoHealthyHost, metrics.ReasonOverflow, metrics.ReasonRateLimit)
	return graphPanel{
		title: "Breaker rejections", unit: units.RequestsPerSecond, thresholds: newWarningThreshold(t.RejectionRate),
		description: "Tries that the proxy turned down itself, which never reach the origin: every host was marked down, a concurrency cap was full, " +
			"or a rate limit was hit. A curve that keeps rising and falling is a breaker that oscillates.",
		queries: []graphQuery{newOriginQuery("{{"+metrics.LabelReason+"}}", rejections.sumRateByOrigin(metrics.LabelReason))},
	}
}

func newStaleHitRatePanel(t rules.Thresholds) graphPanel {
	// Without the expired results, the ratio would always be 100%.
	expired := originScope.selectMetric(metrics.EdgeCacheResults, metrics.ResultExpired)
	stale := originScope.selectMetric(metrics.EdgeCacheResults, metrics.ResultStale).buildRate().
		restrictToReplicasWith(expired).aggregateBy("sum", originGroupLabels...)
	return graphPanel{
		title: "Stale hit rate", unit: units.PercentUnit, noDataText: "No expired objects", thresholds: newWarningThreshold(t.StaleHitRate),
		description: fmt.Sprintf("Of the requests that found an expired object, the share that got it. In an incident it should be %s or more: "+
			"the rest wait for fetches, and cause further retries.", promql.FormatPercent(t.StaleHitRate)),
		queries: []graphQuery{newOriginQuery("served stale", stale.divideBy(formatExpr("%s\n+ %s", stale, expired.sumRateByOrigin())))},
	}
}

func newCoalescingPanel() graphPanel {
	return graphPanel{
		title: "Coalescing", unit: units.RequestsPerSecond,
		description: "Requests that were answered from another request's fetch, beside the fetches that were made. " +
			"When the origin slows down, coalesced requests should rise and fetches should not.",
		queries: []graphQuery{
			newOriginQuery("coalesced", originScope.selectMetric(metrics.EdgeCoalesced).sumRateByOrigin()),
			newOriginQuery("fetches", originScope.buildFirstAttemptRate()).withDashedLine(),
		},
	}
}

func newBackOffPanel() graphPanel {
	return graphPanel{
		title: "Back-off", unit: units.Seconds, noDataText: "No retries",
		description: "The pause before a retry. Near zero, there is no back-off. With jitter, p90 is several times p10; " +
			"when the two lie close together the delay is fixed, and retries arrive in waves. Both are interpolated within buckets.",
		queries: []graphQuery{
			newOriginQuery("p90", originScope.buildQuantile(0.9, metrics.OriginRetryDelay)),
			newOriginQuery("p10", originScope.buildQuantile(0.1, metrics.OriginRetryDelay)).withDashedLine(),
		},
	}
}

func newRetryWavesPanel(t rules.Thresholds) graphPanel {
	return graphPanel{
		title: "Retry waves", unit: units.Number, thresholds: []threshold{{float64(t.Waves), rules.Info}},
		description: fmt.Sprintf("Separate waves of retries in the last minute, on the worst replica. %d or more is a pattern: add jitter to the back-off.", t.Waves),
		queries:     []graphQuery{newOriginQuery("waves", originScope.selectMetric(metrics.OriginRetryWaves).buildOriginMaximum())},
	}
}

func newHedgesPanel(t rules.Thresholds) graphPanel {
	return graphPanel{
		title: "Hedges", unit: units.PercentUnit, thresholds: newWarningThreshold(t.HedgeRatio),
		description: fmt.Sprintf("This tier's hedges as a share of its attempts, and those of the tier in front as a share of edge requests. "+
			"Keep them under %s, and stop hedging once the origin's median passes %s.", promql.FormatPercent(t.HedgeRatio), t.HedgeMaxP50),
		queries: []graphQuery{
			newOriginQuery("this tier", buildRateRatio(originScope.selectMetric(metrics.OriginHedges), originScope.selectMetric(metrics.OriginAttempts))),
			newOriginQuery("the tier in front",
				buildRateRatio(originScope.selectMetric(metrics.EdgeFrontHedges), originScope.selectMetric(metrics.EdgeRequests))).withDashedLine(),
		},
	}
}

func newUnsafeRetriesPanel() graphPanel {
	buildImproperRate := func(reason string) expr {
		return originScope.selectMetric(metrics.OriginImproperRetries, reason).sumRateByOrigin()
	}
	return graphPanel{
		title: "Unsafe and improper retries", unit: units.RequestsPerSecond,
		description: "All should be zero. An unsafe retry delivers a non-idempotent request again without an idempotency key or a precondition, and may repeat its effect. " +
			"The others retry an answer that will not change, such as a 404, or one marked x-no-retry.",
		queries: []graphQuery{
			newOriginQuery("unsafe", originScope.selectMetric(metrics.OriginUnsafeRetries).sumRateByOrigin()),
			newOriginQuery("after a final status", buildImproperRate(metrics.ReasonStatus)),
			newOriginQuery("after x-no-retry", buildImproperRate(metrics.ReasonMarked)),
		},
	}
}

func newSameHostRetriesPanel() graphPanel {
	return graphPanel{
		title: "Retries to the same host", unit: units.PercentUnit, noDataText: "No retries",
		description: "The share of retries that went to the host that had just failed. With more than one host, it should be near zero.",
		queries: []graphQuery{
			newOriginQuery("same host", buildRateRatio(originScope.selectMetric(metrics.OriginSameHostRetries),
				originScope.selectMetric(metrics.OriginRetries))),
		},
	}
}
