package dashboards

import (
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
	"github.com/grafana/grafana-foundation-sdk/go/units"

	"retry-exporter/metrics"
	"retry-exporter/metrics/diagnosis"
)

// firstStepLabel is a copy of the cause, which the table displays as its first step.
const firstStepLabel = "first_step"

func newDiagnosisPanel() tablePanel {
	labels := []string{origin, metrics.LabelCause, firstStepLabel, metrics.LabelHost, metrics.LabelMissingField, route, pop, source, tier, job}
	diagnoses := formatExpr(`label_replace(%s, %q, "$1", %q, "(.*)")`, originScope.selectSeries(metrics.OriginDiagnosis).buildInstant(), firstStepLabel, metrics.LabelCause)
	return tablePanel{
		title: "Diagnosis", noDataText: "No selected origin is in trouble", labels: labels, height: shortTableHeight,
		description: "The cause of each origin's failures at the end of the time range, and the number of replicas that find it. " +
			"No metric names an endpoint or a client: run retry-exporter analyze on the log for those. For an unknown cause, missing_field is what the log lacks.",
		columns: []tableColumn{{name: "Replicas", unit: units.Number, expr: diagnoses.aggregateBy("count", labels...)}},
		labelTexts: map[string][]dashboard.ValueMapping{
			metrics.LabelCause: buildCauseMappings(func(info diagnosis.CauseInfo) string { return info.Description }),
			firstStepLabel:     buildCauseMappings(func(info diagnosis.CauseInfo) string { return info.FirstStep }),
		},
	}
}

func buildCauseMappings(getText func(diagnosis.CauseInfo) string) []dashboard.ValueMapping {
	results := map[string]dashboard.ValueMappingResult{}
	for i, info := range diagnosis.Causes {
		results[string(info.Cause)] = dashboard.ValueMappingResult{Text: new(getText(info)), Index: new(int32(i))}
	}
	return wrapValueMap(results)
}

func newFailingHostsPanel() tablePanel {
	labels := []string{metrics.LabelHost, origin, route, pop, source, tier, job}
	return tablePanel{
		title: "Failing hosts", noDataText: "No host stands out, or the log names none", labels: labels, height: graphHeight,
		description: "Hosts that fail far more of their attempts than the origin's other hosts, at the end of the time range. " +
			"A host that every replica finds is at fault itself; one that a single replica finds points at the network between them.",
		columns: []tableColumn{{name: "Replicas", unit: units.Number, expr: originScope.selectSeries(metrics.OriginHostFailing).buildInstant().aggregateBy("count", labels...)}},
	}
}

func newGoodputPanel() graphPanel {
	return graphPanel{
		title: "Goodput against attempts", unit: units.RequestsPerSecond,
		description: "Goodput is the requests that needed the origin and succeeded. The space between the curves is work that served no client. " +
			"If attempts rise while goodput falls, retries are doing harm: turn them off.",
		queries: []graphQuery{
			newOriginQuery("goodput", originScope.selectMetric(metrics.OriginRequests, metrics.OutcomeSuccess).sumRateByOrigin()),
			newOriginQuery("attempts", originScope.buildAttemptRate()).withDashedLine(),
		},
	}
}
