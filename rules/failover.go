package rules

import (
	"fmt"

	"retry-exporter/internal/promql"
	"retry-exporter/metrics"
	"retry-exporter/metrics/diagnosis"
)

const (
	recordConnectRetries = "origin:retry_origin_connect_retries:rate15s"
	recordOutcomes       = "origin_outcome:retry_origin_requests:rate15s"
	// recordQuietFailover is judged over the long window, whatever the ratio.
	recordQuietFailover = "origin:retry_origin_failover:quiet_rate5m"
)

// In a failover, over minConnectShare of the retries follow a failed connect,
// and under maxFailoverFailures of the requests fail. The other retries must
// also stay under the warning ratio.
const (
	minConnectShare     = 0.5
	maxFailoverFailures = 0.01
)

// buildFailoverCondition takes rates over one window. selectOutcomes selects that of the origin's
// requests, with an outcome label.
func (g generator) buildFailoverCondition(attempts, retries, connectRetries string, selectOutcomes func(matchers ...string) string) string {
	outcome := []string{metrics.LabelOutcome}
	return promql.JoinLines(
		fmt.Sprintf("%s > %s * %s", connectRetries, promql.FormatNumber(minConnectShare), retries),
		fmt.Sprintf("and %s - %s < %s * %s", retries, connectRetries, promql.FormatNumber(g.WarnRatio), attempts),
		fmt.Sprintf("and %s < %s * %s", promql.AggregateWithout("sum", outcome, selectOutcomes(failedOutcome)),
			promql.FormatNumber(maxFailoverFailures), promql.AggregateWithout("sum", outcome, selectOutcomes())),
	)
}

func (g generator) selectConnectRetries() string {
	return g.selectScraped(metrics.OriginRetryCauses, promql.MatchValues(metrics.LabelCause, metrics.ReasonConnect))
}

func (g generator) buildFailoverRecords() []rule {
	selectOutcomes := func(matchers ...string) string { return promql.SelectSeries(recordOutcomes, matchers...) }
	// rate() does not extrapolate a counter below 0, so it reads a first failover
	// up to a third too low, and the rest of its retries would look like a storm.
	connectRate := fmt.Sprintf("%s / %s >= 0", promql.CallOverRange("delta", g.selectConnectRetries(), g.busy.length), promql.FormatSeconds(g.busy.length))
	return []rule{
		newRecord(recordConnectRetries, g.sumWindowedRate(connectRate, g.selectConnectRetries(), metrics.LabelCause)),
		newRecord(recordOutcomes, g.sumRate(g.selectScraped(metrics.OriginRequests), g.busy.length)),
		// The busy case does not read RecordRatio, which vmalert would see a step late.
		newRecord(RecordFailover, promql.JoinLines(
			roundRatioExpr(g.buildBusyRatio())+" > "+promql.FormatNumber(g.WarnRatio),
			"and "+g.buildFailoverCondition(RecordAttempts, RecordRetries, recordConnectRetries, selectOutcomes),
			fmt.Sprintf("or %s > %s and %s and %s", RecordRatio, promql.FormatNumber(g.WarnRatio), recordQuietAttempts, recordQuietFailover),
		)),
	}
}

func (g generator) buildQuietFailoverRecord() []rule {
	buildLongRate := func(counter string, summedLabels ...string) string {
		return g.aggregateReplicas("sum", promql.CallOverRange("rate", counter, g.long.length), summedLabels...)
	}
	return []rule{newRecord(recordQuietFailover, g.buildFailoverCondition(
		buildLongRate(g.selectScraped(metrics.OriginAttempts)), buildLongRate(g.selectScraped(metrics.OriginRetries)),
		buildLongRate(g.selectConnectRetries(), metrics.LabelCause),
		func(matchers ...string) string {
			return buildLongRate(g.selectScraped(metrics.OriginRequests, matchers...))
		},
	))}
}

// excludeFailovers drops the series that match the failover record, unless failovers page.
func (g generator) excludeFailovers(expr, failoverRecord string, ignoredLabels ...string) string {
	if g.FailoverSeverity == Critical {
		return expr
	}
	return promql.JoinLines(promql.Parenthesize(expr), "unless "+promql.FormatIgnoring(ignoredLabels...)+failoverRecord)
}

// defineFailover sets the template variable $isFailover if every high ratio that
// the alert covers is a failover, or was one when it ended.
func (g generator) defineFailover() string {
	failover := selectAlertSeries(RecordFailover)
	query := fmt.Sprintf("count(%s) unless count(%s > %s unless %s)",
		promql.CallOverRange("last_over_time", failover, 2*getHoldWindow(g.interval)), selectAlertSeries(RecordRatio), promql.FormatNumber(g.WarnRatio), failover)
	return "{{ $isFailover := " + callQuery(query) + " }}"
}

func chooseAlertText(failoverText, stormText string) string {
	return "{{ if $isFailover }}" + failoverText + "{{ else }}" + stormText + "{{ end }}"
}

// describeFailover gives an alert on the retry ratio the texts of a failover, while it is one.
func (g generator) describeFailover(a alertSpec) alertSpec {
	const keepRetries = " Leave retries on: they are what keeps clients from seeing errors."
	explanation := " This is a failover: the retries follow failed connects, and under " + promql.FormatPercent(maxFailoverFailures) + " of requests fail."
	a.definitions += g.defineFailover()
	if a.statesCause {
		// The first step of any other cause would contradict the failover's.
		a.definitions += fmt.Sprintf(`{{ if and $isFailover (ne $cause %q) }}{{ $cause = "" }}{{ end }}`, diagnosis.CauseHost)
		explanation += "{{ if $cause }}" + keepRetries + "{{ end }}"
	}
	a.summary = g.defineFailover() + chooseAlertText("A host of an origin is down, and requests fail over to the others.", a.summary)
	a.details += chooseAlertText(explanation, "")
	a.firstStep = chooseAlertText("take the dead host out of the pool."+keepRetries, a.firstStep)
	return a
}
