package rules

import (
	"fmt"
	"time"

	"retry-exporter/internal/promql"
	"retry-exporter/metrics"
)

const (
	recordQuietAttempts = "origin:retry_origin_attempts:quiet_rate15s"
	recordQuietRetries  = "origin:retry_origin_retries:quiet_rate15s"
	recordStormPage     = "origin:retry_origin_retries_per_attempts:paging"
)

// pageReleaseShare is the part of the page ratio below which a firing page's
// hold starts. It makes a ratio that hovers around the threshold one page.
const pageReleaseShare = 0.9

// getBusyRate returns the attempts per second above which the busy window is used.
func (g generator) getBusyRate() string {
	return fmt.Sprintf("%s / %s", promql.FormatNumber(g.busy.minAttempts), promql.FormatSeconds(g.busy.length))
}

func (g generator) buildBusyRatio() string {
	return fmt.Sprintf("%s / (%s > %s)", RecordRetries, RecordAttempts, g.getBusyRate())
}

func (g generator) buildRatioRecords() []rule {
	return []rule{
		newRecord(RecordAttempts, g.addEnvoySeries(g.sumRate(g.selectScraped(metrics.OriginAttempts), g.busy.length), g.buildEnvoyAttemptRate())),
		newRecord(RecordRetries, g.addEnvoySeries(g.sumRate(g.selectScraped(metrics.OriginRetries), g.busy.length), g.buildEnvoyRetryRate())),
		newRecord(recordQuietAttempts, RecordAttempts+" <= "+g.getBusyRate()),
		// Not "and" the record above: vmalert would read it a step late, and let a busy step's retries in.
		newRecord(recordQuietRetries, RecordRetries+" and "+RecordAttempts+" <= "+g.getBusyRate()),
		newRecord(RecordRatio, g.clampRatio(roundRatioExpr(promql.JoinLines(
			g.buildBusyRatio(),
			"or "+g.buildQuietRatio(func(expr string) string { return expr }),
			"and "+RecordAttempts+" > 0",
		)))),
	}
}

// buildQuietRatio returns the retry ratio of quiet traffic, from the shortest window with enough
// attempts. aggregate may sum over origins or PoPs first. The records hold one rate per interval,
// so their sum is the count over the interval.
func (g generator) buildQuietRatio(aggregate func(expr string) string) string {
	buildRatio := func(w ratioWindow) string {
		return fmt.Sprintf("%s\n/ (%s > %s / %s)",
			aggregate(sumOverTime(recordQuietRetries, w.length)), aggregate(sumOverTime(recordQuietAttempts, w.length)),
			promql.FormatNumber(w.minAttempts), promql.FormatSeconds(g.interval))
	}
	return promql.Parenthesize(promql.JoinLines(buildRatio(g.recent), "or "+buildRatio(g.long)))
}

func sumOverTime(record string, window time.Duration) string {
	return promql.CallOverRange("sum_over_time", record, window)
}

// requireRecentRate compares a sum of rates over the recent window with a mean rate per second.
func (g generator) requireRecentRate(sum string, rate float64) string {
	return fmt.Sprintf("%s >= %s * %s / %s", sum, promql.FormatNumber(rate), promql.FormatSeconds(g.recent.length), promql.FormatSeconds(g.interval))
}

func (g generator) buildStormAlerts() []rule {
	const checkHosts = "see whether one host is down or all are slow. Remove a dead host."
	isBusy := RecordAttempts + " > " + g.getBusyRate()
	anyRoute := promql.FormatIgnoring(metrics.LabelRoute)
	// A quiet origin is left to RetryStormManyOrigins if that alert counts it. Its
	// warning stays out until the long window no longer holds that storm.
	warning := promql.JoinLines(
		RecordRatio+" > "+promql.FormatNumber(g.WarnRatio),
		"unless "+promql.Parenthesize(promql.JoinLines(recordQuietAttempts,
			"and "+anyRoute+promql.CallOverRange("last_over_time", recordSpreadMember, g.long.length))),
	)
	page := g.excludeFailovers(promql.JoinLines(
		promql.Parenthesize(promql.JoinLines(
			RecordRatio+" >= "+promql.FormatNumber(g.PageRatio),
			fmt.Sprintf("or %s >= %s and %s", RecordRatio, promql.FormatNumber(pageReleaseShare*g.PageRatio), matchFiringPage(AlertStorm)),
		)),
		"and "+promql.Parenthesize(promql.JoinLines(
			isBusy,
			"or "+g.requireRecentRate(sumOverTime(recordQuietRetries, g.recent.length), g.PageRetryRate),
			"unless "+anyRoute+recordSpreadMember,
		)),
	), RecordFailover)
	warning, page = g.deferWarningToLogs(warning), g.deferPageToLogs(page)
	hold := pageHold{alertName: AlertStorm, recordName: recordStormPage, groupInterval: g.interval}
	load := g.describeLoad(RecordAttempts, "") +
		g.chooseTextBySource("", " Envoy's counters do not give the cause; /clusters on its admin interface lists each host's errors.")
	return []rule{
		hold.buildRecord(page),
		g.buildAlert(g.describeFailover(describeDiagnosis(alertSpec{
			name: AlertStorm, severity: Warning, dashboardUID: DashboardIncident,
			expr: warning, pendingFor: g.WarnFor,
			summary: "Retries are multiplying the load on an origin.",
			details: originTemplate + " has a retry ratio of " + valuePercent + ", above " + promql.FormatPercent(g.WarnRatio) +
				" for " + promql.FormatDuration(g.roundUp(g.WarnFor)) + "." + load,
			firstStep: checkHosts + " If all are slow, cut the retry budget now, before it pages at " + promql.FormatPercent(g.PageRatio) + ".",
		}))),
		g.buildAlert(g.describeFailover(describeDiagnosis(alertSpec{
			name: AlertStorm, severity: Critical, dashboardUID: DashboardIncident,
			expr:      hold.buildAlertExpr(page),
			summary:   "An origin is in a retry storm.",
			details:   originTemplate + " has a retry ratio of " + valuePercent + "; it pages from " + promql.FormatPercent(g.PageRatio) + "." + load,
			firstStep: checkHosts + " If all are slow, turn retries off and serve stale.",
		}))),
	}
}
