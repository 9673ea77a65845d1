package rules

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"retry-exporter/internal/promql"
	"retry-exporter/metrics"
)

// recordUnreachable exists for an origin whose counts are incomplete or missing,
// because an exporter that served them cannot be scraped.
const recordUnreachable = "origin:retry_exporter_unreachable:info"

// pageHold keeps a page firing after its condition ends. It uses a recorded
// series, since Debian's vmalert has no keep_firing_for.
type pageHold struct {
	alertName string
	// recordName has a sample for each evaluation from which the hold counts.
	recordName    string
	groupInterval time.Duration
	// summedLabels are the labels of an origin's series that the alert lacks.
	summedLabels []string
}

// selectHeld returns the condition's last value, while the hold lasts.
func (h pageHold) selectHeld() string {
	return promql.CallOverRange("last_over_time", h.recordName, getHoldWindow(h.groupInterval))
}

// buildRecord records the condition. While the exporter is unreachable it repeats
// its last value, so the whole hold is still left when the exporter returns.
func (h pageHold) buildRecord(condition string) rule {
	return newRecord(h.recordName, promql.JoinLines(
		condition,
		"or "+h.selectHeld(),
		"and "+matchFiringPage(h.alertName),
		"and "+promql.FormatIgnoring(h.summedLabels...)+recordUnreachable,
	))
}

func (h pageHold) buildAlertExpr(condition string) string {
	return promql.JoinLines(condition, "or "+h.selectHeld())
}

// matchFiringPage is the right side of a set operator that matches an origin's
// series with its firing page.
func matchFiringPage(alertName string, matchers ...string) string {
	return promql.FormatIgnoring(alertOwnLabels...) + selectFiringPages([]string{alertName}, matchers...)
}

func selectFiringPages(alertNames []string, matchers ...string) string {
	return selectFiringAlerts(alertNames, append([]string{promql.MatchValues("severity", Critical.String())}, matchers...)...)
}

func (g generator) buildUnreachableRecord() []rule {
	// The record persists for one slow interval, and the hold follows it.
	window := max(maxUnreachableHold-getHoldWindow(g.interval)-g.getSlowInterval()+Step, 2*g.interval)
	lastSeen := promql.Parenthesize(promql.JoinLines(
		promql.CallOverRange("last_over_time", g.selectScraped(metrics.OriginAttempts), window),
		"or "+promql.CallOverRange("last_over_time", g.selectScraped(metrics.EdgeRequests, promql.MatchValues(metrics.LabelStatusClass, metrics.Class5xx)), window),
	))
	return []rule{newRecord(recordUnreachable, g.addEnvoySeries(promql.JoinLines(
		g.aggregateReplicas("group", lastSeen+"\nand "+onTarget+g.selectScraped("up")+" == 0", metrics.LabelStatusClass),
		"or "+g.aggregateReplicas("group", lastSeen, metrics.LabelStatusClass),
		fmt.Sprintf("unless (%s or %s)", RecordAttempts, RecordEdgeRequests),
	), g.buildEnvoyUnreachable(window)))}
}

// defineSelector sets the template variable $selector to matchers for the
// alert's labels. %q keeps a value that a client chose inside its string.
var defineSelector = `{{ $selector := "" }}{{ range $name, $text := $labels }}` +
	`{{ if and (match "^[a-zA-Z][a-zA-Z0-9_]*$" $name) (not (eq $name "` + strings.Join(alertOwnLabels, `" "`) + `")) }}` +
	`{{ $selector = printf "%s%s=%q," $selector $name $text }}{{ end }}{{ end }}`

// selectAlertSeries selects a metric's series with the alert's labels, inside callQuery.
func selectAlertSeries(metric string, matchers ...string) string {
	return metric + "{%[1]s" + strings.Join(matchers, ",") + "}"
}

// callQuery returns a template expression that runs a query. Only firing and
// pending alerts run it, and unlike a label its result can change under one alert.
func callQuery(query string) string { return fmt.Sprintf("query (printf %q $selector)", query) }

// describeValue prints text if the query has a result. VALUE in text stands for
// that result, passed through the template function format.
func describeValue(query, format, text string) string {
	return "{{ range " + callQuery(query) + " }}" + strings.Replace(text, "VALUE", "{{ value . | "+format+" }}", 1) + "{{ end }}"
}

// describeLoad returns a template for the current load and failure ratio. It omits a value that
// the log cannot show. The records give attempts and retries per second.
func (g generator) describeLoad(attemptsRecord, retriesRecord string) string {
	attempts := "sum(" + selectAlertSeries(attemptsRecord) + ")"
	requestRate := func(matchers ...string) string {
		requests := selectAlertSeries(metrics.EdgeRequests, matchers...)
		return fmt.Sprintf("sum(%s or %s)", promql.CallOverRange("rate", requests, g.busy.length), promql.CallOverRange("irate", requests, longestScrapeWindow))
	}
	parts := []string{describeValue(attempts, `printf "%.1f"`, " Attempts: VALUE/s.")}
	if retriesRecord != "" {
		parts = append(parts, describeValue(fmt.Sprintf("round(sum(%s) / (%s > 0), 0.001)", selectAlertSeries(retriesRecord), attempts),
			"humanizePercentage", " Retry ratio: VALUE."))
	}
	return strings.Join(slices.Concat(parts, []string{
		describeValue(fmt.Sprintf("round(%s / (%s > 0), 0.001)", requestRate(failedClasses), requestRate()),
			"humanizePercentage", " Client requests failing: VALUE."),
	}), "")
}
