package rules

import (
	"fmt"
	"strings"

	"github.com/prometheus/common/model"

	"retry-exporter/internal/promql"
	"retry-exporter/metrics"
	"retry-exporter/metrics/diagnosis"
)

// Both records count the replicas that report the series. Descriptions read
// them, since a central server has no scraped series.
const (
	recordDiagnosis      = "origin:retry_origin_diagnosis:count"
	recordSelfSustaining = "origin:retry_origin_storm_self_sustaining:count"
)

// exportedHostLabel holds the origin's host if the scrape target has a host label of its own.
const exportedHostLabel = model.ExportedLabelPrefix + metrics.LabelHost

// subjectHints say where to find a subject that no metric holds.
var subjectHints = map[diagnosis.Cause]string{
	diagnosis.CauseEndpoint: " `retry-exporter analyze` on the log names the endpoint, as does the live page of `run --show-endpoints`.",
	diagnosis.CauseClient:   " `retry-exporter analyze --show-clients` on the log names the client.",
}

// buildDiagnosisRecords precede the pages in their group, so that a page has
// the cause on its first evaluation. A healthy origin has neither series.
func (g generator) buildDiagnosisRecords() []rule {
	return []rule{
		newRecord(recordDiagnosis, g.aggregateReplicas("sum", g.selectScraped(metrics.OriginDiagnosis))),
		newRecord(recordSelfSustaining, g.aggregateReplicas("sum", g.selectScraped(metrics.OriginSelfSustaining))),
	}
}

// buildDiagnosisQuery returns at most one series: the known cause that most
// replicas report, or else unknown, with its most reported host or missing field.
func buildDiagnosisQuery() string {
	var knownCauses []string
	for _, info := range diagnosis.Causes {
		if info.Cause != diagnosis.CauseUnknown {
			knownCauses = append(knownCauses, string(info.Cause))
		}
	}
	countReplicas := func(causes ...string) string {
		return fmt.Sprintf("sum %s(%s)", promql.FormatBy(metrics.LabelCause), selectAlertSeries(recordDiagnosis, promql.MatchValues(metrics.LabelCause, causes...)))
	}
	return fmt.Sprintf("topk(1, sum %s(%s) and %stopk(1, %s or 0 * %s))",
		promql.FormatBy(metrics.LabelCause, metrics.LabelHost, exportedHostLabel, metrics.LabelMissingField), selectAlertSeries(recordDiagnosis),
		promql.FormatOn(metrics.LabelCause), countReplicas(knownCauses...), countReplicas(string(diagnosis.CauseUnknown)))
}

// describeDiagnosis makes an alert's description start with the cause and its
// first step, while there is a diagnosis. It defines $cause, $host and $missingField.
func describeDiagnosis(a alertSpec) alertSpec {
	a.statesCause = true
	a.definitions += `{{ $cause := "" }}{{ $host := "" }}{{ $missingField := "" }}` +
		fmt.Sprintf(`{{ range %s }}{{ $cause = label %q . }}{{ $host = or (label %q .) (label %q .) }}{{ $missingField = label %q . }}{{ end }}`,
			callQuery(buildDiagnosisQuery()), metrics.LabelCause, exportedHostLabel, metrics.LabelHost, metrics.LabelMissingField)
	a.details += "{{ if " + callQuery(selectAlertSeries(recordSelfSustaining)+" > 0") + " }}" +
		" The storm sustains itself: load from clients is back to normal, while attempts stay high and goodput low.{{ end }}"
	return a
}

// describeCause returns a template for the sentence that gives $cause and its first step.
func describeCause() string {
	subjects := map[diagnosis.Cause]string{
		diagnosis.CauseHost:    `{{ with $host }} ({{ printf "%q" . }}){{ end }}`,
		diagnosis.CauseUnknown: `{{ with $missingField }} (missing field: {{ printf "%q" . }}){{ end }}`,
	}
	var text strings.Builder
	for _, info := range diagnosis.Causes {
		fmt.Fprintf(&text, "{{ if eq $cause %q }}%s%s; first step: %s.%s {{ end }}",
			info.Cause, info.Description, subjects[info.Cause], info.FirstStep, subjectHints[info.Cause])
	}
	return text.String()
}

// buildHostAlert requires FailingRequests successful requests in the long
// window, which a junk Host name does not have.
func (g generator) buildHostAlert() []rule {
	successes := sumOverTime(promql.SelectSeries(recordOutcomes, promql.MatchValues(metrics.LabelOutcome, metrics.OutcomeSuccess)), g.long.length)
	unlessOrigin := func(ignoredLabel string) string {
		return "unless " + promql.FormatIgnoring(metrics.LabelHost, exportedHostLabel, ignoredLabel)
	}
	return []rule{g.buildAlert(alertSpec{
		name: AlertOriginHostFailing, severity: Warning, dashboardUID: DashboardIncident,
		expr: promql.JoinLines(
			g.aggregateReplicas("sum", g.selectScraped(metrics.OriginHostFailing))+" > 0",
			unlessOrigin(metrics.LabelOutcome)+fmt.Sprintf("%s < %d / %s", successes, g.FailingRequests, promql.FormatSeconds(g.interval)),
			// The page of RetryStormManyOrigins has no origin label, so it cannot mute its members' warnings.
			unlessOrigin(metrics.LabelRoute)+promql.CallOverRange("last_over_time", recordSpreadMember, g.long.length),
		),
		pendingFor: g.WarnFor,
		summary:    "A host of an origin is failing.",
		details: originTemplate + ` has a host that fails far more often than the others: {{ printf "%q" (or $labels.` + exportedHostLabel +
			` $labels.` + metrics.LabelHost + `) }}.`,
		firstStep: diagnosis.CauseHost.Info().FirstStep + ".",
	})}
}
