package dashboards

import (
	"fmt"
	"slices"

	"github.com/prometheus/common/model"

	"retry-exporter/internal/promql"
	"retry-exporter/metrics"
	"retry-exporter/parsers"
	"retry-exporter/rules"
)

const (
	rateWindow = "$__rate_interval"
	// irateWindow holds two samples at a 60 s scrape.
	irateWindow = "3m"
)

// expr is a PromQL expression and the signals that a log must have for it to return a value.
type expr struct {
	text            string
	requiredSignals parsers.Signals
}

func (e expr) String() string { return e.text }

// formatExpr is fmt.Sprintf that also merges the requiredSignals of its expr arguments.
func formatExpr(format string, args ...any) expr {
	e := expr{text: fmt.Sprintf(format, args...)}
	for _, arg := range args {
		if operand, ok := arg.(expr); ok {
			e.requiredSignals |= operand.requiredSignals
		}
	}
	return e
}

func (e expr) aggregateBy(operator string, labels ...string) expr {
	return expr{promql.AggregateBy(operator, labels, e.text), e.requiredSignals}
}

// divideBy has no result where denominator is not above 0.
func (e expr) divideBy(denominator expr) expr {
	return expr{promql.DivideByPositive(e.text, denominator.text), e.requiredSignals | denominator.requiredSignals}
}

// queryScope holds the dashboard variables and modifiers that apply to a query.
type queryScope struct {
	filterLabels []string
	// matchAbsent also matches series that lack one of filterLabels.
	matchAbsent bool
	// fixedMatchers do not depend on a variable.
	fixedMatchers []string
	// offset, if set, is the duration of an offset modifier.
	offset string
}

var (
	originScope = queryScope{filterLabels: originFilters}
	sourceScope = queryScope{filterLabels: sourceFilters}
	// targetScope is for process metrics, which have no source label.
	targetScope = queryScope{filterLabels: []string{job, instance}}
	// recordScope is for recorded series, which are summed over instances.
	recordScope = queryScope{filterLabels: []string{job, source, tier, pop, origin, route}}
	// alertScope allows absent labels, since alerts that compare PoPs, origins or tiers lack some.
	alertScope = queryScope{filterLabels: originFilters, matchAbsent: true}
)

// seriesSelector is an instant vector selector, its offset and the signals that its metric requires.
type seriesSelector struct {
	selector, offset string
	requiredSignals  parsers.Signals
}

func (s queryScope) selectSeries(metric string, matchers ...string) seriesSelector {
	return seriesSelector{selector: promql.SelectSeries(metric, s.addMatchers(matchers...)...), offset: s.offset}
}

// addMatchers returns matchers followed by those of the scope.
func (s queryScope) addMatchers(matchers ...string) []string {
	matchers = slices.Concat(matchers, s.fixedMatchers)
	for _, label := range s.filterLabels {
		matchers = append(matchers, matchVariable(label, s.matchAbsent))
	}
	return matchers
}

// selectMetric selects metric, restricted to values of its family's label if any are given. It
// takes requiredSignals from metrics.Families.
func (s queryScope) selectMetric(metric string, values ...string) seriesSelector {
	i := slices.IndexFunc(metrics.Families, func(f metrics.Family) bool {
		return metric == f.Name || metric == f.Name+"_bucket" || metric == f.Name+"_sum"
	})
	// The total of edge requests requires no signal.
	if i < 0 || metric == metrics.EdgeRequests && len(values) == 0 {
		return s.selectSeries(metric)
	}
	family, selected := metrics.Families[i], s.selectSeries(metric)
	if len(values) > 0 {
		selected = s.selectSeries(metric, promql.MatchValues(family.Label, values...))
	}
	for _, familySeries := range family.Series {
		selected.requiredSignals |= familySeries.Signal.If(len(values) == 0 || slices.Contains(values, familySeries.Value))
	}
	return selected
}

// selectRetryRecord selects a recorded series that is derived from attempts and retries.
func selectRetryRecord(name string) seriesSelector {
	selected := recordScope.selectSeries(name)
	selected.requiredSignals = parsers.SignalRetries
	return selected
}

// selectFiringAlerts selects retry-exporter's firing alerts of one severity.
func (s queryScope) selectFiringAlerts(severity rules.Severity) seriesSelector {
	matchers := s.addMatchers(promql.MatchValues("severity", severity.String()))
	return seriesSelector{selector: promql.SelectFiringAlerts(promql.MatchPattern(model.AlertNameLabel, "Retry.+"), matchers...), offset: s.offset}
}

func (s seriesSelector) applyOffset(selector string) string {
	if s.offset == "" {
		return selector
	}
	return promql.AddOffset(selector, s.offset)
}

func (s seriesSelector) buildInstant() expr {
	return expr{s.applyOffset(s.selector), s.requiredSignals}
}

func (s seriesSelector) callOverWindow(function, window string) expr {
	return expr{promql.CallFunction(function, s.applyOffset(promql.SelectRange(s.selector, window))), s.requiredSignals}
}

// callOverTimeRange applies function to the dashboard's whole time range, with the same result at every step.
func (s seriesSelector) callOverTimeRange(function string) expr {
	return expr{promql.CallFunction(function, promql.SelectRange(s.selector, "$__range")+" @ end()"), s.requiredSignals}
}

// buildRate returns a counter's rate. Grafana derives $__rate_interval from the data source's
// configured scrape interval, 15 s by default, so at a 60 s scrape it holds one sample. The
// fallback is irate over the last two, while the series is still scraped.
func (s seriesSelector) buildRate() expr {
	return formatExpr("%s\nor %s\nand %s", s.callOverWindow("rate", rateWindow), s.callOverWindow("irate", irateWindow), s.buildInstant())
}

// buildStepMaximum returns a gauge's maximum in each step, so that a large step hides no storm.
func (s seriesSelector) buildStepMaximum() expr {
	return formatExpr("%s\nor %s", s.callOverWindow("max_over_time", "$__interval"), s.buildInstant())
}

// restrictToReplicasWith keeps the rate e only from the replicas that also export the counter
// other. While a new log format is rolled out, the remaining replicas would skew a ratio.
func (e expr) restrictToReplicasWith(other seriesSelector) expr {
	if e.requiredSignals.Has(other.requiredSignals) {
		return e
	}
	return formatExpr("(%s)\nand %s(%s\nor %s)", e, promql.FormatOn(originFilters...), other.callOverWindow("rate", rateWindow), other.buildInstant())
}
