package rules

import (
	"fmt"
	"time"

	"github.com/prometheus/common/model"

	"retry-exporter/internal/promql"
	"retry-exporter/metrics"
	"retry-exporter/parsers"
)

// targetRetention is how long a target stays known after it has left service discovery, or across
// a stop of Prometheus.
const targetRetention = time.Hour

// selectKnownTargets selects up for retry-exporter targets. Without a job selector, a target
// qualifies if it exports metrics.BuildInfo, qualified when it went down, or has a job name that
// matches retry-exporter. The record reads itself, so it persists through an outage of any
// length.
func (g generator) selectKnownTargets() string {
	if len(g.selector) > 0 {
		return g.selectScraped("up")
	}
	return promql.JoinLines(
		"up and "+onTarget+metrics.BuildInfo,
		"or up == 0 and "+onTarget+promql.CallOverRange("last_over_time", RecordUp, targetRetention),
		"or "+promql.SelectSeries("up", promql.MatchPattern("job", ".*retry.exporter.*")),
	)
}

func (g generator) buildUpRules() []rule {
	byJob := "group " + promql.FormatBy(append([]string{"job"}, g.options.PoPLabels...)...)
	return []rule{
		newRecord(RecordUp, g.selectKnownTargets()),
		g.buildAlert(alertSpec{
			name: AlertExporterDown, severity: Warning, dashboardUID: DashboardExporter,
			expr: promql.JoinLines(
				RecordUp+" == 0",
				fmt.Sprintf("or %s(%s)", byJob, promql.CallOverRange("last_over_time", RecordUp, targetRetention)),
				fmt.Sprintf("unless %s(%s)", byJob, RecordUp),
			),
			pendingFor: 2 * time.Minute,
			summary:    "A retry-exporter cannot be scraped, so a storm there would not page.",
			details: "{{ with $labels.instance }}The exporter on {{ . }} does not answer{{ else }}Every exporter has left service discovery{{ end }}" +
				` (job {{ printf "%q" $labels.job }}` + popTemplate + ").",
			firstStep: "read the scrape error on Prometheus's targets page. Then, on that host, run systemctl status retry-exporter and journalctl -u retry-exporter -n 50; " +
				"on Kubernetes, run kubectl describe pod and kubectl logs --previous. The runbook link works only if another exporter serves it.",
		}),
	}
}

func (g generator) buildExporterAlerts() []rule {
	callOverCounter := func(function, counter string, window time.Duration) string {
		return promql.CallOverRange(function, g.selectScraped(counter), window)
	}
	const parseWindow, limitWindow = 5 * time.Minute, 10 * time.Minute
	alerts := []alertSpec{{
		name: AlertExporterBlind,
		// Until the first line, an auto-detected format shows no signal at all.
		expr: promql.JoinLines(
			g.selectScraped(metrics.SignalAvailable, promql.MatchValues(metrics.LabelSignal, parsers.SignalRetries.Name()))+" == 0",
			"and "+promql.FormatIgnoring(metrics.LabelSignal)+g.selectScraped(metrics.Lines)+" > 0",
		),
		pendingFor: 5 * time.Minute,
		summary:    "A log format does not show retries, so RetryStorm cannot fire for it.",
		details:    sourceTemplate + " has lines that do not show retries.",
		firstStep:  "add the log format that the exporter printed at start-up to the proxy's config.",
	}, {
		name: AlertExporterParseErrors,
		expr: roundRatioExpr(promql.DivideByPositive(callOverCounter("rate", metrics.ParseErrors, parseWindow),
			callOverCounter("rate", metrics.Lines, parseWindow))) + " > " + promql.FormatNumber(g.ParseErrorRatio),
		// Longer than parseWindow, so that one partial line in a low-traffic log does not fire.
		pendingFor: parseWindow + time.Minute,
		summary:    "Log lines fail to parse, so the counts are too low.",
		details:    sourceTemplate + " cannot parse " + valuePercent + " of its lines, above " + promql.FormatPercent(g.ParseErrorRatio) + ".",
		firstStep:  "read the exporter's log, which names the field, and compare its format with the proxy's.",
	}, {
		name: AlertExporterAllLinesSkipped,
		expr: roundRatioExpr(promql.DivideByPositive(callOverCounter("rate", metrics.SkippedLines, parseWindow),
			callOverCounter("rate", metrics.Lines, parseWindow))) + " >= 1",
		// Longer than parseWindow, so that an idle proxy's occasional message does not fire.
		pendingFor: parseWindow + time.Minute,
		summary:    "A source has lines but no requests, so a storm there would not page.",
		details:    sourceTemplate + " skips every line as a message of the proxy.",
		firstStep:  "check that the exporter reads the access log, and that the proxy has one.",
	}, {
		name: AlertExporterFallingBehind,
		expr: g.selectScraped(metrics.LagSeconds) + " > " + promql.FormatSeconds(g.Lag), pendingFor: time.Minute,
		summary:   "The exporter is behind its log, so alerts come late.",
		details:   sourceTemplate + " has not caught up with its log for " + valueDuration + ", above " + promql.FormatDuration(g.Lag) + ".",
		firstStep: "check whether the exporter's CPU is limited or its disk is slow.",
	}, {
		name: AlertExporterSourceSilent,
		expr: g.buildSourceSilentCondition(), pendingFor: time.Minute,
		summary:   "A source delivers no lines, so a storm there would not page.",
		details:   sourceTemplate + " has had no line for " + promql.FormatDuration(g.SourceSilence) + " or more. It was busy before, or has no log open.",
		firstStep: "check that the proxy still writes to the log that the exporter reads.",
	}, {
		name:    AlertExporterLimitReached,
		expr:    callOverCounter("increase", metrics.LimitHits, limitWindow) + " > 0",
		summary: "The exporter has reached one of its bounds, so some detail is lost.",
		details: sourceTemplate + " hit its bound on {{ $labels." + metrics.LabelLimit + " }} about " +
			valueInteger + " times in " + promql.FormatDuration(limitWindow) + ".",
		firstStep: "look the bound up in the runbook. For origins or series, see whether the origin field holds names that clients choose.",
	}, {
		name: AlertExporterLostLines,
		// Not the counter: Prometheus has no earlier sample of it after a long downtime.
		expr:      "time() - " + g.selectScraped(metrics.LastLogGap) + " < " + promql.FormatSeconds(limitWindow),
		summary:   "Part of a log was not read, so the counts are too low.",
		details:   sourceTemplate + " found part of a log file deleted, truncated or skipped before it was read.",
		firstStep: "read the exporter's log, which names the file and the cause. Rotate by renaming, and keep enough rotated files beside the log.",
	}, {
		name:       AlertExporterStorageFailing,
		expr:       g.selectScraped(metrics.StorageProblem, promql.MatchValues(metrics.LabelReason, metrics.ReasonLocked, metrics.ReasonUnwritable)) + " == 1",
		pendingFor: 5 * time.Minute,
		summary:    "The exporter cannot save checkpoints, so a restart would lose counts.",
		details:    sourceTemplate + " has a checkpoint that is {{ $labels." + metrics.LabelReason + " }}.",
		firstStep:  "read the error in the exporter's log, and give --storage.path a writable directory with free space.",
	}, {
		name: AlertExporterReloadFailed,
		expr: g.selectScraped(metrics.ReloadSuccessful) + " == 0", pendingFor: 5 * time.Minute,
		summary:   "The exporter runs on an old config, and would not start on the present one.",
		details:   "The exporter on {{ $labels.instance }}" + popTemplate + " refused its new config.",
		firstStep: "read the error in the exporter's log, fix the file and reload.",
	}}
	rules := make([]rule, len(alerts))
	for i, a := range alerts {
		a.severity, a.dashboardUID = Warning, DashboardExporter
		rules[i] = g.buildAlert(a)
	}
	return rules
}

// buildSourceSilentCondition excludes a source whose traffic declined gradually, as at night.
// Once active, the alert sustains itself through ALERTS until a line arrives.
func (g generator) buildSourceSilentCondition() string {
	lineCounter, window := g.selectScraped(metrics.Lines), g.SourceSilence
	return promql.JoinLines(
		promql.CallOverRange("rate", lineCounter, window)+" == 0",
		"and "+promql.FormatIgnoring(alertOwnLabels...)+promql.Parenthesize(promql.JoinLines(
			promql.CallFunction("rate", promql.AddOffset(promql.SelectRange(lineCounter, window), window))+" >= "+promql.FormatNumber(g.SilentRate),
			"or "+promql.AddOffset(g.selectScraped(metrics.OpenInputs), window)+" == 0",
			"or "+promql.SelectSeries(promql.AlertsMetric, promql.MatchValues(model.AlertNameLabel, AlertExporterSourceSilent)),
		)),
	)
}
