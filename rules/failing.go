package rules

import (
	"fmt"
	"slices"

	"retry-exporter/internal/promql"
	"retry-exporter/metrics"
	"retry-exporter/parsers"
)

const (
	recordOriginRequests = "origin:retry_origin_requests:rate30s"
	recordFailingPage    = "origin:retry_origin_failed_per_requests:paging"
)

// escalatedFromFailover is the value of metrics.LabelEscalatedFrom.
const escalatedFromFailover = "failover"

var (
	failedClasses = promql.MatchValues(metrics.LabelStatusClass, metrics.Class5xx, metrics.ClassAborted)
	failedOutcome = promql.MatchValues(metrics.LabelOutcome, metrics.OutcomeFailure)
)

// buildFailureRecords falls back on all edge requests where the log cannot tell
// which of them needed the origin.
func (g generator) buildFailureRecords() []rule {
	originFailures := g.sumRate(g.selectScraped(metrics.OriginRequests, failedOutcome), g.shareWindow, metrics.LabelOutcome)
	notLocal := promql.MatchNotEqual(metrics.LabelOrigin, parsers.LocalOrigin)
	edgeFailures := g.sumRate(g.selectScraped(metrics.EdgeRequests, failedClasses, notLocal), g.shareWindow, metrics.LabelStatusClass)
	return []rule{
		newRecord(RecordEdgeRequests, g.sumRate(g.selectScraped(metrics.EdgeRequests), g.shareWindow, metrics.LabelStatusClass)),
		newRecord(recordOriginRequests, g.sumRate(g.selectScraped(metrics.OriginRequests), g.shareWindow, metrics.LabelOutcome)),
		newRecord(RecordFailedShare, promql.JoinLines(
			g.divideRates(originFailures, recordOriginRequests),
			"or "+g.divideByEdgeRequests(edgeFailures),
			"unless "+recordOriginRequests,
		)),
	}
}

// buildFailingAlerts follow the storm's in their group, so that Alertmanager
// never gets one without the page that mutes it.
func (g generator) buildFailingAlerts() []rule {
	hold := pageHold{alertName: AlertOriginFailing, recordName: recordFailingPage, groupInterval: g.interval}
	condition := RecordFailedShare + " > " + promql.FormatNumber(g.FailingRatio)
	matchSelf := func(escalatedFrom string) string {
		return matchFiringPage(AlertOriginFailing, promql.MatchValues(metrics.LabelEscalatedFrom, escalatedFrom))
	}
	// A hold that outlasted the storm's would be unmuted, and page for an incident that is over.
	proxyLabels := slices.Concat(alertOwnLabels, g.getPoPLabels(), tierLabels, []string{"job", metrics.LabelSource, metrics.LabelRoute})
	held := promql.JoinLines(
		"or "+hold.selectHeld(),
		"and "+matchSelf(""),
		"unless "+promql.FormatIgnoring(proxyLabels...)+selectFiringPages([]string{AlertStorm, AlertStormManyPoPs}),
	)
	unescalated := describeDiagnosis(alertSpec{
		name: AlertOriginFailing, severity: Critical, dashboardUID: DashboardIncident,
		expr: promql.JoinLines(condition, held), pendingFor: g.FailingFor,
		summary: "Most requests for an origin are failing.",
		details: originTemplate + " fails " + valuePercent + " of the requests that need it (5xx, or the client gave up), above " +
			promql.FormatPercent(g.FailingRatio) + "." +
			g.describeLoad(RecordAttempts, RecordRetries),
		firstStep: "compare edge requests with ten minutes ago. If they have multiplied, clients are retrying: cap concurrency to the origin and serve stale. If not, check the origin's hosts.",
	})
	if g.FailoverSeverity != Critical {
		return []rule{hold.buildRecord(condition), g.buildAlert(unescalated)}
	}
	// A failover's page states that clients are unaffected, so it must not mute the outage that follows it.
	afterFailover := promql.Parenthesize(promql.JoinLines(
		promql.CallOverRange("max_over_time", RecordFailover, g.long.length)+" >= "+promql.FormatNumber(g.PageRatio),
		"or "+matchSelf(escalatedFromFailover),
	))
	escalated := unescalated
	escalated.escalatedFrom, escalated.summary = escalatedFromFailover, "Most requests for an origin are failing, after a failover."
	escalated.expr = promql.JoinLines(condition, "and "+promql.FormatIgnoring(alertOwnLabels...)+afterFailover,
		"or "+hold.selectHeld(), "and "+matchSelf(escalatedFromFailover))
	unescalated.expr = promql.JoinLines(condition, "unless "+promql.FormatIgnoring(alertOwnLabels...)+afterFailover, held)
	return []rule{hold.buildRecord(condition), g.buildAlert(unescalated), g.buildAlert(escalated)}
}

// divideByEdgeRequests divides rate by the edge request rate, with the minimum count of divideRates.
func (g generator) divideByEdgeRequests(rate string) string {
	return g.divideRates(rate, RecordEdgeRequests)
}

// divideRates has a result only where denominator reaches FailingRequests in shareWindow.
func (g generator) divideRates(numerator, denominator string) string {
	return roundRatioExpr(promql.JoinLines(numerator, fmt.Sprintf("/ (%s >= %d / %s)", denominator, g.FailingRequests, promql.FormatSeconds(g.shareWindow))))
}
