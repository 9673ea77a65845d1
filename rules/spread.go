package rules

import (
	"fmt"
	"slices"

	"retry-exporter/internal/promql"
	"retry-exporter/metrics"
)

const (
	// recordQuietRetrying exists for each quiet origin, with its routes added up,
	// that is above the warning ratio in the recent window.
	recordQuietRetrying = "origin:retry_quiet_retrying:info"
	// recordSpreadMember exists for the origins that RetryStormManyOrigins stands for.
	recordSpreadMember    = "origin:retry_many_origins_member:info"
	recordQuietStormPoPs  = "origin:retry_quiet_storm_pops:count"
	recordManyPoPsPage    = "origin:retry_storm_pops:paging"
	recordManyOriginsPage = "source:retry_storm_origins:paging"
)

var routeLabels = []string{metrics.LabelRoute}

// buildManyPoPsRules follow RetryStorm in its group, so that Alertmanager gets
// both at once. The hold starts when RetryStorm's ends, so no PoP's page is
// unmuted after the storm.
func (g generator) buildManyPoPsRules() []rule {
	storms := g.excludeFailovers(selectFiringAlerts([]string{AlertStorm}), RecordFailover, alertOwnLabels...)
	pops := promql.AggregateWithout("group", slices.Concat(routeLabels, alertOwnLabels), storms)
	condition := promql.JoinLines(
		fmt.Sprintf("%s >= %d", promql.AggregateWithout("count", g.getPoPLabels(), pops), g.StormPoPs),
		"or "+recordQuietStormPoPs,
	)
	hold := pageHold{AlertStormManyPoPs, recordManyPoPsPage, g.interval, slices.Concat(g.getPoPLabels(), routeLabels)}
	return []rule{
		markGlobal(hold.buildRecord(condition)),
		markGlobal(g.buildAlert(g.describeFailover(describeDiagnosis(alertSpec{
			name: AlertStormManyPoPs, severity: Critical, dashboardUID: DashboardFleet,
			expr:    hold.buildAlertExpr(condition),
			summary: "An origin is in a retry storm in many PoPs.",
			details: originTemplate + " has a retry ratio above " + promql.FormatPercent(g.WarnRatio) +
				" in " + valueInteger + " PoPs." + g.describeLoad(RecordAttempts, RecordRetries),
			firstStep: "turn retries to this origin off in every PoP, the shield first. Moving traffic between PoPs will not help.",
		})))),
	}
}

func (g generator) buildQuietStormRules() []rule {
	sumRecent := func(record string) string {
		return promql.AggregateWithout("sum", routeLabels, sumOverTime(record, g.recent.length))
	}
	retrying := promql.JoinLines(sumRecent(recordQuietRetries), fmt.Sprintf("> %s * %s", promql.FormatNumber(g.WarnRatio), sumRecent(recordQuietAttempts)))
	retrying = g.excludeLoggedClusters(retrying, g.selectLogRecord(RecordAttempts), "")

	originLabels := []string{metrics.LabelOrigin, metrics.LabelRoute}
	manyOrigins := promql.JoinLines(
		g.buildQuietStorm([]string{metrics.LabelOrigin}, g.StormOrigins),
		"and "+g.requireRecentRate(promql.AggregateWithout("sum", originLabels, sumOverTime(recordQuietRetries, g.recent.length)), g.StormOriginsRate),
	)
	hold := pageHold{AlertStormManyOrigins, recordManyOriginsPage, g.getSlowInterval(), originLabels}
	page := selectFiringPages([]string{AlertStormManyOrigins})
	anyOrigin := "and " + promql.FormatIgnoring(slices.Concat(originLabels, alertOwnLabels)...)
	return []rule{
		markGlobal(newRecord(recordQuietRetrying, g.excludeFailovers(retrying, recordQuietFailover, routeLabels...))),
		markGlobal(newRecord(recordQuietStormPoPs, g.buildQuietStorm(g.getPoPLabels(), g.StormPoPs))),
		hold.buildRecord(manyOrigins),
		g.buildAlert(g.describeFailover(alertSpec{
			name: AlertStormManyOrigins, severity: Critical, dashboardUID: DashboardFleet,
			expr:    hold.buildAlertExpr(manyOrigins),
			summary: "A retry storm is spread over many quiet origins.",
			details: valueInteger + ` quiet origins of source {{ printf "%q" $labels.` + metrics.LabelSource + ` }}` + popTemplate +
				" each have a retry ratio above " + promql.FormatPercent(g.WarnRatio) +
				". Together the quiet origins are at " + promql.FormatPercent(g.PageRatio) + " or more." +
				g.describeLoad(recordQuietAttempts, recordQuietRetries),
			firstStep: "find what they share: a host, a network path, DNS or a database. Then turn retries off on this proxy.",
		})),
		// An origin that starts to retry later than the recent window is another incident.
		newRecord(recordSpreadMember, promql.JoinLines(
			recordQuietRetrying,
			fmt.Sprintf("%s(%s unless %s)", anyOrigin, page, promql.AddOffset(page, g.recent.length)),
			"or "+promql.CallOverRange("last_over_time", recordSpreadMember, 2*g.getSlowInterval()+Step),
			anyOrigin+page,
		)),
	}
}

// buildQuietStorm finds a storm that is spread over members, origins or PoPs,
// that are too quiet to page soon alone. Their pooled ratio must reach the page
// threshold, and minMembers of them must be retrying now. Its value is how many are.
func (g generator) buildQuietStorm(memberLabels []string, minMembers int) string {
	sumMembers := func(expr string) string {
		return promql.AggregateWithout("sum", slices.Concat(memberLabels, routeLabels), expr)
	}
	return promql.JoinLines(
		fmt.Sprintf("%s >= %d", promql.AggregateWithout("count", memberLabels, recordQuietRetrying), minMembers),
		fmt.Sprintf("and %s >= %s", roundRatioExpr(g.buildQuietRatio(sumMembers)), promql.FormatNumber(g.PageRatio)),
	)
}
