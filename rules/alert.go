package rules

import (
	"fmt"
	"strings"
	"time"

	"retry-exporter/internal/promql"
	"retry-exporter/metrics"
)

// alertSpec is an alerting rule before its links are generated.
type alertSpec struct {
	name         string
	severity     Severity
	expr         string
	pendingFor   time.Duration
	dashboardUID string
	// escalatedFrom is the value of a label that Alertmanager pages for separately.
	escalatedFrom string
	summary       string // a fixed sentence
	details       string // the labels and values
	firstStep     string
	// definitions set the template variables that the description reads.
	definitions string
	// statesCause replaces firstStep with the diagnosis, unless $cause is empty.
	statesCause bool
}

type annotations struct {
	Summary      string `yaml:"summary"`
	Description  string `yaml:"description"`
	RunbookURL   string `yaml:"runbook_url"`
	DashboardURL string `yaml:"dashboard_url"`
}

// Template fragments for descriptions. Origin names are client-controlled, so they are printed
// quoted, with control characters escaped. A Prometheus for one PoP may have pop as an external
// label.
const (
	popLabel = "or $labels." + metrics.LabelPoP + " $externalLabels." + metrics.LabelPoP

	popTemplate    = `{{ with ` + popLabel + ` }} in PoP {{ . }}{{ end }}`
	routeTemplate  = `{{ with $labels.` + metrics.LabelRoute + ` }}, route {{ printf "%q" . }},{{ end }}`
	originTemplate = `Origin {{ printf "%q" $labels.` + metrics.LabelOrigin + ` }}` + routeTemplate + popTemplate
	sourceTemplate = `Source {{ printf "%q" $labels.` + metrics.LabelSource + ` }} on {{ $labels.instance }}` + popTemplate

	valuePercent  = "{{ $value | humanizePercentage }}"
	valueDuration = "{{ $value | humanizeDuration }}"
	valueInteger  = `{{ printf "%.0f" $value }}`
	valueDecimal  = `{{ printf "%.1f" $value }}`
)

func (g generator) buildAlert(a alertSpec) rule {
	r := rule{
		Alert:  a.name,
		Expr:   a.expr,
		Labels: alertLabels{a.severity.String(), a.escalatedFrom},
		Annotations: annotations{
			Summary:      prependSelector(a.summary),
			Description:  prependSelector(a.buildDescription()),
			RunbookURL:   g.buildRunbookURL(a.name),
			DashboardURL: g.buildDashboardURL(a.dashboardUID),
		},
	}
	if a.pendingFor > 0 {
		r.For = promql.FormatDuration(g.roundUp(a.pendingFor))
	}
	return r
}

func (a alertSpec) buildDescription() string {
	firstStep := " First step: " + a.firstStep
	if !a.statesCause {
		return a.definitions + a.details + firstStep
	}
	return a.definitions + describeCause() + a.details + "{{ if not $cause }}" + firstStep + "{{ end }}"
}

// prependSelector defines $selector in a template that uses it.
func prependSelector(template string) string {
	if strings.Contains(template, "$selector") {
		return defineSelector + template
	}
	return template
}

// buildRunbookURL puts alertName in place of an asterisk in the base URL, or else appends it.
func (g generator) buildRunbookURL(alertName string) string {
	if prefix, suffix, found := strings.Cut(g.options.RunbookURL, "*"); found {
		return prefix + alertName + suffix
	}
	return strings.TrimRight(g.options.RunbookURL, "/") + "/" + alertName
}

// buildDashboardURL sets each variable that the alert has a label for. The rest stay on All.
func (g generator) buildDashboardURL(uid string) string {
	variables := []string{"job", metrics.LabelSource, metrics.LabelOrigin, metrics.LabelPoP}
	if uid == DashboardExporter {
		variables = []string{"job", "instance", metrics.LabelSource, metrics.LabelPoP}
	} else {
		uid = g.chooseTextBySource(uid, DashboardFleet) // The others read an exporter's metrics.
	}
	var link strings.Builder
	fmt.Fprintf(&link, "%s/d/%s?from=now-30m&to=now", strings.TrimRight(g.options.GrafanaURL, "/"), uid)
	for _, name := range variables {
		value := "$labels." + name
		if name == metrics.LabelPoP {
			value = popLabel
		}
		fmt.Fprintf(&link, "{{ with %s }}&var-%s={{ urlquery . }}{{ end }}", value, name)
	}
	return link.String()
}
