package rules

import (
	"fmt"
	"time"

	"retry-exporter/internal/promql"
	"retry-exporter/metrics"
)

const (
	recordBaselineTraffic    = "origin:retry_origin_traffic:median5m"
	recordBaselineLatencyGap = "origin:retry_latency_gap_seconds:p90_1h"
)

// silentShare is the fraction of its baseline traffic below which an origin is silent. It is
// above 0 because clients that time out still produce a few lines during a hang.
const silentShare = 0.02

// minLatencySamples is the minimum attempt count for a p95.
const minLatencySamples = 400

func (g generator) buildQueueRules() []rule {
	return []rule{
		newRecord(RecordQueue, g.aggregateReplicas("max", g.selectScraped(metrics.OriginQueue))),
		g.buildAlert(alertSpec{
			name: AlertOriginQueueing, severity: Warning, dashboardUID: DashboardIncident,
			expr: RecordQueue + " > " + promql.FormatSeconds(g.HedgeDelay), pendingFor: QueueingFor,
			summary: "Requests are queueing at an origin.",
			details: originTemplate + " keeps a typical attempt waiting for about " + valueDuration +
				", past the hedge delay of " + promql.FormatDuration(g.HedgeDelay) + ".",
			firstStep: "graph queue time and concurrency. If both keep climbing, it is a queue: add capacity. If they rose once and stay flat, the work got slower: check the last deploy.",
		}),
	}
}

// buildBaselineTrafficRecord uses attempts, which stop in a hang even while the cache still
// serves hits, or edge requests where the log has no attempts. A median excludes an origin whose
// traffic is intermittent.
func (g generator) buildBaselineTrafficRecord() []rule {
	buildMedian := func(recordName string) string {
		return promql.CallFunction("quantile_over_time", "0.5", promql.SelectRange(recordName, 5*time.Minute))
	}
	return []rule{newRecord(recordBaselineTraffic, promql.JoinLines(
		buildMedian(g.selectLogRecord(RecordAttempts)),
		"or "+buildMedian(RecordEdgeRequests),
	))}
}

func (g generator) buildSilentAlert() []rule {
	return []rule{g.buildAlert(alertSpec{
		name: AlertOriginSilent, severity: Warning, dashboardUID: DashboardIncident,
		expr: promql.JoinLines(
			fmt.Sprintf("(%s >= %s)", recordBaselineTraffic, promql.FormatNumber(g.SilentRate)),
			fmt.Sprintf("> (%s or %s) / %s", RecordAttempts, RecordEdgeRequests, promql.FormatNumber(silentShare)),
			"unless "+promql.FormatIgnoring(metrics.LabelReason)+breakerRejections+" > 0",
		),
		pendingFor: 10 * time.Second,
		summary:    "A busy origin has suddenly vanished from the log.",
		details: originTemplate + " had " + valueInteger +
			" requests/s and now has next to none. A proxy logs a request only when it ends, so the origin may hang.",
		firstStep: "send the origin a request with a 2 s timeout from the proxy's host. If it hangs, turn retries off before the timeouts arrive.",
	})}
}

func (g generator) buildSpikeAlerts() []rule {
	// The retries per second that would page, at the current rate of first attempts.
	buildPagingRate := func(rateFunction string) string {
		buildRate := func(counter string) string {
			return promql.CallOverRange(rateFunction, g.selectScraped(counter), longestScrapeWindow)
		}
		return fmt.Sprintf("(%s - %s) * %[3]s / (1 - %[3]s)", buildRate(metrics.OriginAttempts), buildRate(metrics.OriginRetries), promql.FormatNumber(g.PageRatio))
	}
	// Each replica is evaluated separately, since their peaks may be in different seconds. rate
	// underestimates for a replica that has just started, and irate between two flushes of a log.
	burst := promql.JoinLines(
		g.selectScraped(metrics.OriginPeakRetries)+" >= "+promql.FormatNumber(g.BurstRate),
		">= "+buildPagingRate("rate"),
		">= "+buildPagingRate("irate"),
	)
	return []rule{
		g.buildAlert(alertSpec{
			name: AlertBurst, severity: Info, dashboardUID: DashboardIncident,
			expr:    g.aggregateReplicas("max", burst),
			summary: "An origin had a short burst of retries.",
			details: originTemplate + " got " + valueInteger + " retries in one second from one proxy, which is a retry ratio of " +
				promql.FormatPercent(g.PageRatio) + " or more at its usual traffic.",
			firstStep: "look for a deploy, a restart or a stall at the origin in the last 90 s.",
		}),
		g.buildAlert(alertSpec{
			name: AlertWaves, severity: Info, dashboardUID: DashboardSafeguards,
			expr: fmt.Sprintf("%s >= %d", g.aggregateReplicas("max", g.selectScraped(metrics.OriginRetryWaves)), g.Waves), pendingFor: 15 * time.Second,
			summary:   "Retries arrive in synchronized waves.",
			details:   originTemplate + " got " + valueInteger + " separate waves of retries in a minute.",
			firstStep: "find the tier that retries after a fixed delay, and give it full jitter.",
		}),
	}
}

// buildQuantile uses one long window, valid at any scrape interval, because buckets are the most
// numerous series. It is NaN for an idle origin, until a comparison drops that.
func (g generator) buildQuantile(q float64, histogram string) string {
	buckets := g.aggregateReplicas("sum", promql.CallOverRange("rate", g.selectScraped(histogram+"_bucket"), longestScrapeWindow))
	return promql.CallFunction("histogram_quantile", promql.FormatNumber(q), buckets)
}

func (g generator) buildLatencyRules() []rule {
	sampleCount := g.aggregateReplicas("sum", promql.CallOverRange("increase", g.selectScraped(metrics.OriginFirstByte+"_count"), longestScrapeWindow))
	return []rule{
		newRecord(RecordOriginP95, g.buildQuantile(0.95, metrics.OriginFirstByte)+" >= 0"),
		newRecord(RecordEdgeP50, g.buildQuantile(0.5, metrics.EdgeDuration)+" >= 0"),
		newRecord(RecordLatencyGap, RecordOriginP95+" - "+RecordEdgeP50),
		newRecord(recordBaselineLatencyGap, fmt.Sprintf("clamp_min(quantile_over_time(%s, %s), 0)",
			promql.FormatNumber(BaselineGapQuantile), promql.AddOffset(promql.SelectRange(RecordLatencyGap, BaselineGapWindow), BaselineGapOffset))),
		g.buildAlert(alertSpec{
			name: AlertLatencyGapWidening, severity: Warning, dashboardUID: DashboardIncident,
			expr: promql.JoinLines(
				RecordLatencyGap,
				fmt.Sprintf("> %[1]s + clamp_min(%[1]s, %s)", recordBaselineLatencyGap, promql.FormatSeconds(g.LatencyGapRise)),
				fmt.Sprintf("and %s >= %d", sampleCount, minLatencySamples),
				// After a page, the histograms' window still holds the incident.
				"unless "+promql.FormatIgnoring(alertOwnLabels...)+promql.CallOverRange("last_over_time",
					selectFiringPages([]string{AlertStorm, AlertOriginFailing}), g.roundUp(longestScrapeWindow-minPageHold)),
			),
			pendingFor: LatencyGapFor,
			summary:    "An origin's slow requests are getting slower while most clients notice nothing.",
			details:    originTemplate + " has a latency gap (origin p95 minus edge p50) of " + valueDecimal + " s, over twice that of the last hour.",
			firstStep:  "compare the origin's p95 with the timeout of one try. Retries start when they meet.",
		}),
	}
}
