package rules

import (
	"fmt"
	"slices"
	"time"

	"retry-exporter/internal/promql"
	"retry-exporter/metrics"
)

const (
	recordSafeguardAttempts = "origin:retry_origin_attempts:rate30s"
	recordRejections        = "origin_reason:retry_origin_rejections:positive_rate30s"
	recordFailureRatio      = "origin:retry_origin_failures_per_attempts:ratio_rate30s"
	recordStale             = "origin:retry_edge_stale:rate30s"
	recordOwnHedgeRatio     = "origin:retry_origin_hedges_per_attempts:ratio_rate30s"
	recordFrontHedgeRatio   = "origin:retry_edge_front_hedges_per_requests:ratio_rate30s"
	recordFrontRetryRatio   = "origin:retry_edge_front_retries_per_requests:ratio_rate30s"
)

// safeguardFor is a "for" duration that ignores a transient failure, such as one host restarting.
const safeguardFor = 30 * time.Second

// unsafeWindow exceeds a short storm's page plus one interval of the ticket route, so that
// requests duplicated during the storm are still reported.
const unsafeWindow = 15 * time.Minute

var breakerRejections = promql.SelectSeries(recordRejections, promql.MatchValues(metrics.LabelReason, metrics.ReasonNoHealthyHost, metrics.ReasonOverflow))

func (g generator) buildBudgetAlerts() []rule {
	alerts := []rule{g.buildAlert(alertSpec{
		name: AlertBudgetNotHolding, severity: Info, dashboardUID: DashboardSafeguards,
		expr: RecordRatio + " > " + promql.FormatNumber(g.BudgetRatio), pendingFor: g.BudgetFor,
		summary: "An origin gets more retries than a retry budget should allow.",
		details: originTemplate + " has a retry ratio of " + valuePercent + ", above " +
			promql.FormatPercent(g.BudgetRatio) + " for " + promql.FormatDuration(g.roundUp(g.BudgetFor)) + ".",
		firstStep: "run retry-exporter check on the proxy's config, to see whether it has a budget.",
	})}
	if g.RetryRateCap == 0 {
		return alerts
	}
	proxyLabels := slices.Concat(g.getPoPLabels(), []string{"job", metrics.LabelSource, metrics.LabelRoute})
	buildOverCap := func(retries string) string {
		return promql.AggregateWithout("sum", proxyLabels, retries) + " > " + promql.FormatNumber(g.RetryRateCap)
	}
	return append(alerts, markGlobal(g.buildAlert(alertSpec{
		name: AlertRateOverCap, severity: Warning, dashboardUID: DashboardFleet,
		expr:       g.addEnvoySeries(buildOverCap(g.selectLogRecord(RecordRetries)), buildOverCap(promql.SelectSeries(RecordRetries, fromEnvoyStats))),
		pendingFor: safeguardFor,
		summary:    "An origin gets more retries from all its proxies together than its cap.",
		details:    originTemplate + " gets " + valueInteger + " retries/s in all, above its cap of " + promql.FormatNumber(g.RetryRateCap) + ".",
		firstStep:  "find the PoPs that send the most, and cut their retry budget.",
	})))
}

func (g generator) buildRejectionRules() []rule {
	reasonLabels := []string{metrics.LabelReason}
	buildOverLimit := func(rejections string) string {
		return promql.AggregateWithout("sum", reasonLabels, rejections) + " > " + promql.FormatNumber(g.RejectionRate)
	}
	failures := g.sumRate(g.selectScraped(metrics.OriginFailures), g.shareWindow, metrics.LabelReason)
	return []rule{
		newRecord(recordRejections, g.sumRate(g.selectScraped(metrics.OriginRejections), g.shareWindow)+" > 0"),
		newRecord(recordSafeguardAttempts, g.sumRate(g.selectScraped(metrics.OriginAttempts), g.shareWindow)),
		newRecord(recordFailureRatio, g.divideByAttempts(failures)),
		g.buildAlert(alertSpec{
			name: AlertBudgetExhausted, severity: Warning, dashboardUID: DashboardSafeguards,
			expr:       buildOverLimit(promql.SelectSeries(recordRejections, promql.MatchValues(metrics.LabelReason, metrics.ReasonRetryBudget))),
			pendingFor: BudgetExhaustedFor,
			summary:    "A retry budget is spent, so failures reach clients.",
			details:    originTemplate + " has " + valueDecimal + " retries/s turned down by the budget.",
			firstStep:  "leave the budget as it is, and find why attempts fail.",
		}),
		g.buildAlert(alertSpec{
			name: AlertBreakerOpen, severity: Warning, dashboardUID: DashboardSafeguards,
			expr: buildOverLimit(breakerRejections), pendingFor: safeguardFor,
			summary:   "A proxy is turning down requests instead of sending them to an origin.",
			details:   originTemplate + " has " + valueDecimal + " tries/s turned down, because no host is up or a concurrency cap is full.",
			firstStep: "ask each of the origin's hosts directly. If they answer well, the breaker is too eager; if not, leave it open.",
		}),
		g.buildAlert(alertSpec{
			name: AlertBreakerDueToOpen, severity: Info, dashboardUID: DashboardSafeguards,
			expr: promql.JoinLines(
				recordFailureRatio+" >= "+promql.FormatNumber(g.BreakerRatio),
				"unless "+buildOverLimit(breakerRejections),
			),
			pendingFor: 15 * time.Second,
			summary:    "An origin fails so often that a breaker should open, and the log shows none.",
			details:    originTemplate + " fails " + valuePercent + " of its attempts; a breaker should open at " + promql.FormatPercent(g.BreakerRatio) + ".",
			firstStep:  "take the failing hosts out, or cap concurrency to the origin and serve stale.",
		}),
	}
}

func (g generator) divideByAttempts(rate string) string {
	return g.divideRates(rate, recordSafeguardAttempts)
}

func (g generator) buildStaleRules() []rule {
	buildResultRate := func(value string) string {
		return g.sumRate(g.selectScraped(metrics.EdgeCacheResults, promql.MatchValues(metrics.LabelResult, value)), g.shareWindow, metrics.LabelResult)
	}
	return []rule{
		newRecord(recordStale, buildResultRate(metrics.ResultStale)),
		newRecord(RecordStaleRate, fmt.Sprintf("clamp_max(%s / (%s > 0), 1)", recordStale, RecordEdgeRequests)),
		newRecord(RecordStaleHitRate, g.divideRates(recordStale, recordStale+" + "+buildResultRate(metrics.ResultExpired))),
		g.buildAlert(alertSpec{
			name: AlertStaleHitRateLow, severity: Warning, dashboardUID: DashboardSafeguards,
			// A healthy cache may be configured to wait for fresh objects.
			expr: promql.JoinLines(
				RecordStaleHitRate+" < "+promql.FormatNumber(g.StaleHitRate),
				"and "+promql.Parenthesize(fmt.Sprintf("%s > %[3]s\nor %[2]s > %[3]s", RecordRatio, recordFailureRatio, promql.FormatNumber(g.BudgetRatio))),
			),
			pendingFor: safeguardFor,
			summary:    "Clients wait for a failing origin although the cache holds a stale copy.",
			details: originTemplate + " is in trouble, and only " + valuePercent +
				" of the requests for an expired object get it at once, below " + promql.FormatPercent(g.StaleHitRate) + ".",
			firstStep: "turn on serving stale while updating and on errors.",
		}),
	}
}

func (g generator) buildSheddingAlert() []rule {
	// A format can show cache results although the origin has no cache.
	cacheLookups := g.aggregateReplicas("sum",
		g.selectScraped(metrics.EdgeCacheResults, promql.MatchNotEqual(metrics.LabelResult, metrics.ResultBypass)), metrics.LabelResult)
	rejected := promql.AggregateWithout("sum", []string{metrics.LabelReason}, recordRejections)
	return []rule{g.buildAlert(alertSpec{
		name: AlertNoLoadShedding, severity: Info, dashboardUID: DashboardIncident,
		expr: promql.JoinLines(
			RecordRatio+" > "+promql.FormatNumber(g.WarnRatio),
			fmt.Sprintf("and %[1]s - quantile_over_time(0.1, %[1]s[1h]) < %s", RecordStaleRate, promql.FormatNumber(g.ShedRatio)),
			"and "+cacheLookups+" > 0",
			fmt.Sprintf("unless %s / %s >= %s", rejected, RecordEdgeRequests, promql.FormatNumber(g.ShedRatio)),
		),
		pendingFor: safeguardFor,
		summary:    "Retries have risen and nothing sheds load.",
		details: originTemplate + " has a retry ratio of " + valuePercent + ", while stale serving is flat and under " +
			promql.FormatPercent(g.ShedRatio) + " of requests are rejected.",
		firstStep: "serve stale, and cap concurrency to the origin.",
	})}
}

// buildHedgeRules covers both this proxy's hedges and those of the tier in front.
func (g generator) buildHedgeRules() []rule {
	ownRatio := g.divideByAttempts(g.sumRate(g.selectScraped(metrics.OriginHedges), g.shareWindow))
	frontRatio := g.divideByEdgeRequests(g.sumRate(g.selectScraped(metrics.EdgeFrontHedges), g.shareWindow))
	return []rule{
		newRecord(recordOwnHedgeRatio, ownRatio),
		newRecord(recordFrontHedgeRatio, frontRatio),
		g.buildAlert(alertSpec{
			name: AlertHedgingExcessive, severity: Warning, dashboardUID: DashboardSafeguards,
			expr: buildHedgingCondition(g.HedgeRatio), pendingFor: safeguardFor,
			summary:   "Hedges add too much load to an origin.",
			details:   originTemplate + " has " + valuePercent + " of its traffic in hedges, above " + promql.FormatPercent(g.HedgeRatio) + ".",
			firstStep: "raise the hedge delay to the origin's present p95, or turn hedging off.",
		}),
	}
}

func buildHedgingCondition(ratio float64) string {
	return fmt.Sprintf("%s > %[3]s\nor %[2]s > %[3]s", recordOwnHedgeRatio, recordFrontHedgeRatio, promql.FormatNumber(ratio))
}

func (g generator) buildSlowHedgingAlert() []rule {
	// A lower hedge ratio is noise, such as a client that reuses a request id.
	const minHedgeRatio = 0.01
	return []rule{g.buildAlert(alertSpec{
		name: AlertHedgingSlowOrigin, severity: Warning, dashboardUID: DashboardSafeguards,
		expr: promql.JoinLines(
			g.buildQuantile(0.5, metrics.OriginFirstByte)+" > "+promql.FormatSeconds(g.HedgeMaxP50),
			"and ("+buildHedgingCondition(minHedgeRatio)+")",
		),
		pendingFor: safeguardFor,
		summary:    "Hedging goes on although the whole origin is slow.",
		details: originTemplate + " still gets hedges at a median time to first byte of " +
			valueDuration + ", above " + promql.FormatDuration(g.HedgeMaxP50) + ".",
		firstStep: "turn hedging to this origin off.",
	})}
}

func (g generator) buildUnsafeAlert() []rule {
	unsafeRetries := promql.CallOverRange("increase", g.selectScraped(metrics.OriginUnsafeRetries), unsafeWindow)
	return []rule{g.buildAlert(alertSpec{
		name: AlertUnsafeRequests, severity: Warning, dashboardUID: DashboardSafeguards,
		expr:    g.aggregateReplicas("sum", unsafeRetries) + " > 0",
		summary: "Non-idempotent requests reached an origin twice.",
		details: originTemplate + " got about " + valueInteger + " non-idempotent requests a second time in " +
			promql.FormatDuration(unsafeWindow) + ", with no idempotency key or precondition.",
		firstStep: "stop retrying POST and PATCH, then tell the origin's owners to look for doubled writes.",
	})}
}

// buildTierRules multiplies the amplification, 1 / (1 - ratio), of the tiers that retry. The
// ratio of the tier in front comes from this proxy's log, or from its own exporter where both
// have a tier label and the same origin name.
func (g generator) buildTierRules() []rule {
	buildFirstAttemptShare := func(ratio string) string {
		return fmt.Sprintf("(1 - clamp_max(%s > %s, 0.99))", ratio, promql.FormatNumber(g.BudgetRatio))
	}
	withinTierLabels := []string{"job", metrics.LabelSource, metrics.LabelRoute}
	tierAmplification := promql.AggregateWithout("max", withinTierLabels,
		"1 / "+buildFirstAttemptShare(g.selectLogRecord(RecordRatio, promql.MatchNotEqual(metrics.LabelTier, ""))))
	limit := promql.FormatNumber(g.Amplification)
	return []rule{
		newRecord(recordFrontRetryRatio, g.divideByEdgeRequests(g.sumRate(g.selectScraped(metrics.EdgeFrontRetries), g.shareWindow))),
		g.buildAlert(alertSpec{
			name: AlertTierAmplification, severity: Warning, dashboardUID: DashboardIncident,
			expr: promql.JoinLines(
				"1 / "+buildFirstAttemptShare(RecordRatio),
				"/ "+buildFirstAttemptShare(recordFrontRetryRatio)+" > "+limit,
				"or exp("+promql.AggregateWithout("sum", tierLabels, "ln("+tierAmplification+")")+") > "+limit,
				"and "+promql.AggregateWithout("count", tierLabels, tierAmplification)+" >= 2",
			),
			pendingFor: safeguardFor,
			summary:    "Several tiers retry the same requests.",
			details:    originTemplate + " has its load multiplied " + valueDecimal + " times by the retries of two or more tiers, above " + limit + ".",
			firstStep:  "turn retries off in every tier but the one next to the origin.",
		}),
	}
}
