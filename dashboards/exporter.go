package dashboards

import (
	"fmt"

	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
	"github.com/grafana/grafana-foundation-sdk/go/units"
	"github.com/prometheus/common/model"

	"retry-exporter/internal/promql"
	"retry-exporter/metrics"
	"retry-exporter/rules"
)

const noExporterText = "No exporter is scraped"

func newExporterDashboard(t rules.Thresholds) dashboardSpec {
	exporterAlertScope := queryScope{filterLabels: sourceFilters, matchAbsent: true,
		fixedMatchers: []string{promql.MatchPattern(model.AlertNameLabel, "RetryExporter.+")}}
	return dashboardSpec{
		uid: rules.DashboardExporter, name: "Exporter", description: "Can I trust these numbers?",
		refresh: "30s", filterLabels: sourceFilters, alertScope: exporterAlertScope,
		rows: []rowSpec{
			{"Is every exporter well?", [][]panelSpec{
				{newExportersDownPanel(), newMissingRetrySignalPanel(), newFailedReloadsPanel(), newStorageProblemsPanel()},
				{newFiringAlertsPanel(exporterAlertScope, rules.DashboardExporter, job, source, pop, instance)},
			}},
			{"What can the logs show?", [][]panelSpec{{newSignalsPanel()}, {newReplicasPanel(t)}}},
			{"Is every line counted, and in time?", [][]panelSpec{
				{newLinesReadPanel(), newParseErrorsPanel(t), newInputErrorsPanel()},
				{newLagPanel(t), newLimitHitsPanel(), newOriginCountPanel()},
			}},
			{"What does it cost?", [][]panelSpec{{
				newResourceUsagePanel("CPU", units.PercentUnit, "CPU time of the busiest exporter; 100% is one core. It should follow the lines read.",
					targetScope.selectSeries("process_cpu_seconds_total").buildRate()),
				newResourceUsagePanel("Memory", units.BytesIEC,
					"Resident memory of the largest exporter. It should follow the origins kept, and level off.",
					targetScope.selectSeries("process_resident_memory_bytes").buildStepMaximum()),
				newResourceUsagePanel("Series", units.Short, "Series in a scrape of the largest exporter. Origins and routes multiply them.",
					targetScope.selectSeries("scrape_samples_scraped").buildStepMaximum()),
			}}},
		},
	}
}

func newFailedReloadsPanel() statPanel {
	return statPanel{
		title: "Failed reloads", unit: units.Number, noDataText: noExporterText, thresholds: newWarningThreshold(1),
		description: "Exporters that refused their last new config, and still run on the one before. Their own log says why.",
		expr:        filterBySelectedSources(formatExpr("1 - %s", targetScope.selectSeries(metrics.ReloadSuccessful).buildInstant())).aggregateBy("sum"),
	}
}

func newStorageProblemsPanel() statPanel {
	return statPanel{
		title: "Storage problems", unit: units.Number, noDataText: "Storage is off", thresholds: newWarningThreshold(1),
		description: "Checkpoints that were set aside at start, or cannot be saved now. A restart would then lose counts and offsets. The exporter's own log says why.",
		expr:        sourceScope.selectMetric(metrics.StorageProblem).buildInstant().aggregateBy("sum"),
	}
}

// filterBySelectedSources keeps the processes that read a selected source. Every Go
// program has process metrics.
func filterBySelectedSources(e expr) expr {
	return formatExpr("(%s)\nand %s%s", e, promql.FormatOn(job, instance), sourceScope.selectMetric(metrics.Lines).buildInstant())
}

func newSignalsPanel() matrixPanel {
	available := sourceScope.selectMetric(metrics.SignalAvailable).buildInstant()
	return matrixPanel{
		title: "Signals available", noDataText: noExporterText, rowLabel: metrics.LabelSignal, columnLabel: source,
		description: "What each source's log format can show. A panel that needs a missing signal says so in its legend. " +
			"Run retry-exporter check on the log to see which fields to add.",
		cells: tableColumn{
			unit: units.Number,
			expr: formatExpr("%s\n+ %s", available.aggregateBy("min", source, metrics.LabelSignal),
				available.aggregateBy("max", source, metrics.LabelSignal)),
			valueMappings: []valueMapping{{0, "no", grey}, {1, "on some replicas", orange}, {2, "yes", green}},
		},
	}
}

func buildParseErrorRatio(labels ...string) expr {
	return sourceScope.selectMetric(metrics.ParseErrors).buildRate().aggregateBy("sum", labels...).
		divideBy(sourceScope.selectMetric(metrics.Lines).buildRate().aggregateBy("sum", labels...))
}

func newReplicasPanel(t rules.Thresholds) tablePanel {
	labels := []string{instance, source, tier, pop, job}
	buildMaximum := func(metric string) expr {
		return sourceScope.selectMetric(metric).buildInstant().aggregateBy("max", labels...)
	}
	rows, lastLine := buildMaximum(metrics.OpenInputs), sourceScope.selectMetric(metrics.LastLine).buildInstant()
	// A rate still has a value after its replica has stopped being scraped.
	parseErrorRatio := formatExpr("%s\nand %s", buildParseErrorRatio(labels...), rows)
	// Measured from the sample's timestamp, so that a long scrape interval does not count as idle time.
	idleSeconds := formatExpr("clamp_min(timestamp(%s) - %s, 0)", lastLine, lastLine).aggregateBy("max", labels...)
	return tablePanel{
		title: "Replicas", noDataText: noExporterText, labels: labels, optionalLabels: filterOptionalLabels(labels),
		description: "Each source on each exporter, the furthest behind first. A source with no open input is waiting for its log to appear. Click one to see it alone.",
		links:       []dashboard.DashboardLink{buildRowLink("Show only this one", rules.DashboardExporter, sourceFilters, labels...)},
		columns: []tableColumn{
			{name: "Lag", unit: units.Seconds, expr: buildMaximum(metrics.LagSeconds), thresholds: newWarningThreshold(t.Lag.Seconds())},
			{name: "Unparsed", unit: units.PercentUnit, expr: parseErrorRatio.fillMissing(noLinesSentinel, rows),
				thresholds: newWarningThreshold(t.ParseErrorRatio), valueMappings: []valueMapping{noLinesSentinel}},
			{name: "Silent for", unit: units.Seconds, expr: idleSeconds.fillMissing(noLinesSentinel, rows),
				thresholds: newWarningThreshold(t.SourceSilence.Seconds()), valueMappings: []valueMapping{noLinesSentinel}},
			{name: "Open inputs", unit: units.Number, expr: rows},
		},
	}
}

func buildSourceRate(metric string) expr {
	return sourceScope.selectMetric(metric).buildRate().aggregateBy("sum", tierGroupLabels...)
}
func buildSourceMaximum(metric string) expr {
	return sourceScope.selectMetric(metric).buildStepMaximum().aggregateBy("max", tierGroupLabels...)
}

func newLinesReadPanel() graphPanel {
	return graphPanel{
		title: "Lines read", unit: units.CountsPerSecond, noDataText: noExporterText,
		description: "All lines, and those that were skipped because they are not requests. A fall to zero is a proxy that hangs, or a log that has moved.",
		queries: []graphQuery{
			newTierQuery("read", buildSourceRate(metrics.Lines)),
			newTierQuery("skipped", buildSourceRate(metrics.SkippedLines)).withDashedLine(),
		},
	}
}

func newParseErrorsPanel(t rules.Thresholds) graphPanel {
	return graphPanel{
		title: "Parse errors", unit: units.PercentUnit, noDataText: "No lines", thresholds: newWarningThreshold(t.ParseErrorRatio),
		description: fmt.Sprintf("The share of lines that did not fit the format, on the worst replica. They are missing from every count. "+
			"Above %s, the proxy's log format has probably changed.", promql.FormatPercent(t.ParseErrorRatio)),
		queries: []graphQuery{newTierQuery("unparsed", buildParseErrorRatio(sourceFilters...).aggregateBy("max", tierGroupLabels...))},
	}
}

func newInputErrorsPanel() graphPanel {
	return graphPanel{
		title: "Input errors", unit: units.CountsPerSecond, noDataText: noExporterText,
		description: "Failures to open or read a log, and fragments that never made a line. A gap is a part of a log that was gone before it was read. " +
			"Both should be zero; the exporter's own log names the file.",
		queries: []graphQuery{newTierQuery("errors", buildSourceRate(metrics.InputErrors)), newTierQuery("gaps", buildSourceRate(metrics.LogGaps)).withDashedLine()},
	}
}

func newLagPanel(t rules.Thresholds) graphPanel {
	return graphPanel{
		title: "Lag", unit: units.Seconds, noDataText: noExporterText, thresholds: newWarningThreshold(t.Lag.Seconds()),
		description: fmt.Sprintf("How long the worst replica has gone without catching up, and on the right its unread bytes. "+
			"Every number and alert is that late. Above %s warns.", t.Lag),
		queries: []graphQuery{
			newTierQuery("behind", buildSourceMaximum(metrics.LagSeconds)),
			newTierQuery("unread", buildSourceMaximum(metrics.LagBytes)).withRightAxis(units.BytesIEC).withDashedLine(),
		},
	}
}

func newLimitHitsPanel() graphPanel {
	return graphPanel{
		title: "Bounds reached", unit: units.CountsPerSecond, noDataText: "No bound was reached",
		description: fmt.Sprintf("How often each bound was hit. Past the bound on origins or series, requests are still counted, under the origin %s. "+
			"Past the others, lines or joins are lost.", metrics.Other),
		queries: []graphQuery{
			newTierQuery("{{"+metrics.LabelLimit+"}}", sourceScope.selectMetric(metrics.LimitHits).buildBreakdown(tierGroupLabels, metrics.LabelLimit)),
		},
	}
}

func newOriginCountPanel() graphPanel {
	return graphPanel{
		title: "Origins kept", unit: units.Number, noDataText: noExporterText,
		description: "Origins that have series of their own, on the replica with the most. A steady climb is usually junk in the Host header.",
		queries:     []graphQuery{newTierQuery("origins", buildSourceMaximum(metrics.Origins))},
	}
}

func newResourceUsagePanel(title, unit, description string, e expr) graphPanel {
	return graphPanel{
		title: title, unit: unit, noDataText: noExporterText, description: description,
		queries: []graphQuery{{legend: "{{" + job + "}}", expr: filterBySelectedSources(e).aggregateBy("max", job)}},
	}
}
