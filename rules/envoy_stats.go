package rules

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/prometheus/common/model"

	"retry-exporter/internal/promql"
	"retry-exporter/metrics"
)

// The generator methods of this file extend the rules for Options.EnvoyStats. Without that
// option, each leaves its rule unchanged.

// SourceEnvoyStats is the source label of the series that are recorded from Envoy's counters.
const SourceEnvoyStats = "envoy-stats"

// recordEnvoyUp is Prometheus's up, for the targets that are Envoys and not exporters.
const recordEnvoyUp = "instance:retry_envoy_up:known"

// logPageDelay is how long a page from Envoy's counters waits for that of a log with the same
// origin. Envoy flushes its log every 10 s by default.
const logPageDelay = 30 * time.Second

const namespaceLabel = "namespace"

var (
	fromEnvoyStats = promql.MatchValues(metrics.LabelSource, SourceEnvoyStats)
	fromLogs       = promql.MatchNotEqual(metrics.LabelSource, SourceEnvoyStats)
)

func (o Options) validateEnvoyStats() error {
	switch {
	case !o.EnvoyStats && o.EnvoySelector != "":
		return errors.New("--envoy-selector needs --envoy-stats")
	case !o.EnvoyStats:
		return nil
	}
	_, err := parseSelector("envoy-selector", o.EnvoySelector)
	for _, name := range []string{metrics.LabelSource, envoyClusterLabel, istioClusterLabel, consulServiceLabel} {
		if slices.Contains(o.ReplicaLabels, name) {
			err = errors.Join(err, fmt.Errorf("--replica-labels: --envoy-stats needs the label %q, so the rules cannot sum over it", name))
		}
	}
	if slices.Contains(o.PoPLabels, metrics.LabelSource) {
		err = errors.Join(err, fmt.Errorf("--pop-labels: --envoy-stats needs the label %q, so the rules cannot sum over it", metrics.LabelSource))
	}
	return err
}

// addEnvoySeries returns the union of logExpr and envoyExpr, whose series differ in source.
func (g generator) addEnvoySeries(logExpr, envoyExpr string) string {
	if !g.options.EnvoyStats {
		return logExpr
	}
	return promql.JoinLines(logExpr, "or "+envoyExpr)
}

// selectLogRecord selects a record without the series from Envoy's counters.
func (g generator) selectLogRecord(record string, matchers ...string) string {
	if g.options.EnvoyStats {
		matchers = append(matchers, fromLogs)
	}
	return promql.SelectSeries(record, matchers...)
}

// clampRatio covers a scrape of Envoy that is committed between the records of attempts and retries.
func (g generator) clampRatio(ratio string) string {
	if !g.options.EnvoyStats {
		return ratio
	}
	return promql.CallFunction("clamp_max", ratio, "1")
}

// buildEnvoyUnreachable returns the series of recordUnreachable for the Envoys scraped within window.
func (g generator) buildEnvoyUnreachable(window time.Duration) string {
	lastSeen := g.selectUsedClusters(window)
	return promql.JoinLines(
		g.aggregateClusters("group", promql.JoinLines(lastSeen, "and "+onTarget+"up == 0")),
		"or "+g.aggregateClusters("group", lastSeen),
		"unless "+RecordAttempts,
	)
}

// excludeEnvoyTargets removes Envoys from RecordUp in upRules, since a job selector or a job's name
// may match both kinds of target. recordEnvoyUp reads itself, so it persists through an outage.
func (g generator) excludeEnvoyTargets(upRules []rule) []rule {
	if !g.options.EnvoyStats {
		return upRules
	}
	up := &upRules[slices.IndexFunc(upRules, func(r rule) bool { return r.Record == RecordUp })]
	up.Expr = promql.JoinLines(promql.Parenthesize(up.Expr), "unless "+onTarget+recordEnvoyUp)
	return slices.Insert(upRules, 0, newRecord(recordEnvoyUp, promql.JoinLines(
		"up and "+onTarget+envoyConnected,
		"unless "+onTarget+metrics.BuildInfo,
		"or up == 0 and "+onTarget+promql.CallOverRange("last_over_time", recordEnvoyUp, targetRetention),
	)))
}

// matchLogOrigins is the right side of a set operator that matches a cluster with the series of
// logExpr that have its origin, PoP and namespace. An exporter on a node has the namespace of the
// Envoy in another label, which the records sum over, so that label is read from the scraped series.
func (g generator) matchLogOrigins(logExpr string) string {
	labels := append([]string{metrics.LabelOrigin}, g.options.PoPLabels...)
	onNamespace := promql.FormatOn(append(labels, namespaceLabel)...)
	workloads := g.selectScraped(metrics.OriginAttempts, promql.MatchNotEqual(metrics.LabelWorkloadNamespace, ""))
	byWorkload := promql.AggregateBy("group", slices.Concat(labels, []string{metrics.LabelWorkloadNamespace}),
		promql.JoinLines(workloads, "and "+onNamespace+promql.Parenthesize(logExpr)))
	return onNamespace + promql.Parenthesize(promql.JoinLines(
		logExpr, "or "+replaceLabel(byWorkload, namespaceLabel, "$1", metrics.LabelWorkloadNamespace, "(.+)")))
}

// excludeLoggedClusters removes from expr the clusters that match a series of logExpr, except
// for those that a series of exceptExpr has, if it is not empty.
func (g generator) excludeLoggedClusters(expr, logExpr, exceptExpr string) string {
	if !g.options.EnvoyStats {
		return expr
	}
	logged := promql.JoinLines(promql.SelectSeries(RecordAttempts, fromEnvoyStats), "and "+g.matchLogOrigins(logExpr))
	if exceptExpr != "" {
		logged = promql.JoinLines(logged, "unless "+promql.Parenthesize(exceptExpr))
	}
	return promql.JoinLines(promql.Parenthesize(expr), "unless "+promql.Parenthesize(logged))
}

// deferWarningToLogs drops a cluster's warning while that of a log is pending or firing.
func (g generator) deferWarningToLogs(warning string) string {
	return g.excludeLoggedClusters(warning, promql.JoinLines(
		promql.SelectSeries(promql.AlertsMetric, promql.MatchValues(model.AlertNameLabel, AlertStorm), fromLogs),
		"or "+g.selectLogRecord(recordSpreadMember),
	), "")
}

// deferPageToLogs leaves a storm that a log shows to the log's page, which has the cause. An
// equal name does not prove equal traffic, so the cluster pages after logPageDelay if no log has.
func (g generator) deferPageToLogs(page string) string {
	reportedByLog := promql.JoinLines(
		selectFiringPages([]string{AlertStorm}, fromLogs), "or "+g.selectLogRecord(recordSpreadMember), "or "+RecordFailover)
	return g.excludeLoggedClusters(page, g.selectLogRecord(RecordAttempts), promql.JoinLines(
		promql.AddOffset(RecordRatio, g.roundUp(logPageDelay))+" >= "+promql.FormatNumber(pageReleaseShare*g.PageRatio),
		"unless "+g.matchLogOrigins(reportedByLog),
	))
}

// chooseTextBySource returns a template that gives envoyText in an alert from Envoy's counters.
func (g generator) chooseTextBySource(logText, envoyText string) string {
	if !g.options.EnvoyStats || logText == envoyText {
		return logText
	}
	return fmt.Sprintf("{{ if eq $labels.%s %q }}%s{{ else }}%s{{ end }}", metrics.LabelSource, SourceEnvoyStats, envoyText, logText)
}
