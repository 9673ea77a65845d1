package dashboards

import (
	"fmt"
	"slices"
	"strings"

	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
	"github.com/prometheus/common/model"

	"retry-exporter/internal/promql"
	"retry-exporter/metrics"
	"retry-exporter/rules"
)

// Each of these labels has a variable of the same name, which alerts' links set.
const (
	job      = model.JobLabel
	instance = model.InstanceLabel
	source   = metrics.LabelSource
	tier     = metrics.LabelTier
	pop      = metrics.LabelPoP
	origin   = metrics.LabelOrigin
	route    = metrics.LabelRoute
)

const datasourceVariable = "datasource"

// allOption is the option that selects every value, in Grafana's display and in links.
const allOption = "All"

// Each variable's options are filtered by the preceding variables.
var (
	sourceFilters = []string{job, source, tier, pop, instance}
	originFilters = []string{job, source, tier, pop, instance, origin, route}
)

// isOptionalLabel reports whether a deployment may lack label.
func isOptionalLabel(label string) bool { return label == tier || label == pop || label == route }

func filterOptionalLabels(labels []string) []string {
	return slices.DeleteFunc(slices.Clone(labels), func(label string) bool { return !isOptionalLabel(label) })
}

func formatVariableLabel(label string) string {
	if label == pop {
		return "PoP"
	}
	return strings.ToUpper(label[:1]) + label[1:]
}

// matchVariable matches label against its variable. With matchAbsent, a series that lacks the label matches too.
func matchVariable(label string, matchAbsent bool) string {
	suffix := ""
	// An alert's link may name a PoP that its Prometheus has only as an external label.
	if matchAbsent || label == pop {
		suffix = "|"
	}
	if label == origin || label == route {
		// These values are client-controlled. Grafana's default format does not escape a double quote,
		// which would terminate a quoted string.
		return fmt.Sprintf("%s=~`${%[1]s:regex}%s`", label, suffix)
	}
	return promql.MatchPattern(label, "$"+label+suffix)
}

func buildVariables(filterLabels []string) []dashboard.VariableModel {
	variables := []dashboard.VariableModel{{
		Type: dashboard.VariableTypeDatasource, Name: datasourceVariable, Label: new("Data source"),
		// Without a current value, Grafana selects the first data source by name.
		Query: &dashboard.StringOrMap{String: datasource.Type}, Current: new(newVariableOption("default", "default")),
	}}
	for i, label := range filterLabels {
		variables = append(variables, buildFilterVariable(label, filterLabels[:i]))
	}
	return variables
}

func buildFilterVariable(label string, precedingLabels []string) dashboard.VariableModel {
	metric, allValue := metrics.Lines, ".+"
	if !slices.Contains(sourceFilters, label) {
		metric = metrics.EdgeRequests
	}
	if isOptionalLabel(label) {
		allValue = ".*"
	}
	// A central server has only recorded series, which lack instance. Envoy's counters give only attempts.
	// Grafana resets a variable that has no options.
	matchers := []string{promql.MatchValues(model.MetricNameLabel, metric, rules.RecordEdgeRequests, rules.RecordAttempts)}
	for _, preceding := range precedingLabels {
		matchers = append(matchers, matchVariable(preceding, preceding == instance))
	}
	query := fmt.Sprintf("label_values(%s, %s)", promql.SelectSeries("", matchers...), label)
	return dashboard.VariableModel{
		Type: dashboard.VariableTypeQuery, Name: label, Label: new(formatVariableLabel(label)), Datasource: &datasource,
		Query: &dashboard.StringOrMap{String: &query}, Definition: &query,
		Refresh: new(dashboard.VariableRefreshOnTimeRangeChanged), Sort: new(dashboard.VariableSortAlphabeticalAsc),
		Multi: new(true), IncludeAll: new(true), AllValue: &allValue, Current: new(newVariableOption(allOption, "$__all")),
	}
}

// buildCustomVariable returns a variable with values as its options. It also accepts custom input.
func buildCustomVariable(name, label, description, defaultValue string, values ...string) dashboard.VariableModel {
	v := dashboard.VariableModel{
		Type: dashboard.VariableTypeCustom, Name: name, Label: &label, Description: &description,
		Query: &dashboard.StringOrMap{String: new(strings.Join(values, ","))}, Current: new(newVariableOption(defaultValue, defaultValue)),
		AllowCustomValue: new(true),
	}
	for _, value := range values {
		o := newVariableOption(value, value)
		o.Selected = new(value == defaultValue)
		v.Options = append(v.Options, o)
	}
	return v
}

func newVariableOption(text, value string) dashboard.VariableOption {
	return dashboard.VariableOption{
		Text:  dashboard.StringOrArrayOfString{String: &text},
		Value: dashboard.StringOrArrayOfString{String: &value},
	}
}
