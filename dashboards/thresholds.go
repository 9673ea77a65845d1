package dashboards

import (
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"

	"retry-exporter/internal/promql"
	"retry-exporter/rules"
)

const (
	red    = "red"
	orange = "orange"
	blue   = "blue"
	green  = "green"
	grey   = "#8e8e8e"
)

var severityColors = [...]string{rules.Info: blue, rules.Warning: orange, rules.Critical: red}

// threshold is drawn in the colour of its alert's severity. A panel's thresholds are in ascending order.
type threshold struct {
	value    float64
	severity rules.Severity
}

func listStormThresholds(t rules.Thresholds) []threshold {
	return []threshold{{t.WarnRatio, rules.Warning}, {t.PageRatio, rules.Critical}}
}

func newWarningThreshold(value float64) []threshold { return []threshold{{value, rules.Warning}} }

func buildThresholdsConfig(baseColor string, thresholds []threshold) *dashboard.ThresholdsConfigBuilder {
	return dashboard.NewThresholdsConfigBuilder().Mode(dashboard.ThresholdsModeAbsolute).Steps(buildThresholdSteps(baseColor, thresholds))
}

func buildThresholdSteps(baseColor string, thresholds []threshold) []dashboard.Threshold {
	steps := []dashboard.Threshold{{Color: baseColor}}
	for _, step := range thresholds {
		steps = append(steps, dashboard.Threshold{Value: &step.value, Color: severityColors[step.severity]})
	}
	return steps
}

// valueMapping is the text and colour that Grafana displays instead of value.
type valueMapping struct {
	value       float64
	text, color string
}

// No measured value is negative, so these sentinels can encode why one is missing.
var (
	notInLogSentinel       = valueMapping{-1, "not in the log", grey}
	tooFewAttemptsSentinel = valueMapping{-2, "too few attempts", grey}
	noLinesSentinel        = valueMapping{-3, "no lines", grey}
)

// fillMissing returns e, and mapping.value for each series of rows that e has no value for.
func (e expr) fillMissing(mapping valueMapping, rows expr) expr {
	return formatExpr("%s\nor 0 * %s - %s", e, rows, promql.FormatNumber(-mapping.value))
}

func listSeverityMappings() (valueMappings []valueMapping) {
	for severity := rules.Info; severity <= rules.Critical; severity++ {
		valueMappings = append(valueMappings, valueMapping{float64(severity), severity.String(), severityColors[severity]})
	}
	return valueMappings
}

func buildValueMappings(valueMappings []valueMapping) []dashboard.ValueMapping {
	if len(valueMappings) == 0 {
		return nil
	}
	results := map[string]dashboard.ValueMappingResult{}
	for i, mapping := range valueMappings {
		results[promql.FormatNumber(mapping.value)] = dashboard.ValueMappingResult{Text: &mapping.text, Color: &mapping.color, Index: new(int32(i))}
	}
	return wrapValueMap(results)
}

func wrapValueMap(results map[string]dashboard.ValueMappingResult) []dashboard.ValueMapping {
	return []dashboard.ValueMapping{{ValueMap: &dashboard.ValueMap{Type: dashboard.MappingTypeValueToText, Options: results}}}
}
