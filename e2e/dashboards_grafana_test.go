//go:build e2e

package e2e

import (
	"encoding/json"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/common/model"

	"retry-exporter/e2e/harness"
	"retry-exporter/rules"
)

// dashTimeRange is the time range of every view.
const dashTimeRange = 5 * time.Minute

var dashUIDs = []string{rules.DashboardFleet, rules.DashboardIncident, rules.DashboardSafeguards, rules.DashboardBaseline, rules.DashboardExporter}

// dashDocument holds the fields of a committed dashboard that the tests read.
type dashDocument struct {
	Panels     []dashPanel
	Templating struct {
		List []struct{ Name, Type, Query, AllValue string }
	}
	Annotations struct {
		List []struct{ Name, Expr, TagKeys string }
	}
}

type dashPanel struct {
	Title, Type string
	Targets     []dashQuery
	FieldConfig struct {
		Overrides []struct {
			Properties []struct {
				ID    string
				Value json.RawMessage
			}
		}
	}
}

type dashQuery struct {
	RefID, Expr, LegendFormat string
	Instant                   bool
}

func loadDashboard(t *testing.T, uid string) (b dashDocument) {
	requireDashSuccess(t, json.Unmarshal([]byte(readDashboardJSON(t, uid)), &b))
	return b
}

func readDashboardJSON(t *testing.T, uid string) string {
	return harness.ReadFile(t, harness.GetRepoPath(t, "dashboards/"+uid+".json"))
}

// dashView is a dashboard with a time range and variable values. It expands variables and sends
// queries as Grafana's Prometheus data source does.
type dashView struct {
	*dashPrometheus
	dashboard dashDocument
	// selectedValues omits the variables that are set to All.
	selectedValues url.Values
	endTime        model.Time
	// step is the data source's scrape interval, which is the minimum step.
	step time.Duration
}

func (v dashView) getRateInterval() time.Duration { return 4 * v.step }

var (
	dashVariablePattern = regexp.MustCompile(`\$(\w+)|\$\{(\w+)(?:\.([^:}]+))?(?::(\w+))?\}`)
	// The default format is for a regular expression in quotes, but passes a quote unchanged.
	dashDefaultFormat = regexp.MustCompile(`[$^*{}\[\]+?.()|]`)
	dashRegexFormat   = regexp.MustCompile(`[\\^$*+?.()|\[\]{}/]`)
)

// expandVariables substitutes the variables in text, and the fields of row if it is not nil.
func (v dashView) expandVariables(text string, row model.Metric) string {
	return dashVariablePattern.ReplaceAllStringFunc(text, func(match string) string {
		m := dashVariablePattern.FindStringSubmatch(match)
		name, field, format := m[1]+m[2], strings.TrimPrefix(m[3], "fields."), m[4]
		switch values := v.selectedValues[name]; {
		case name == "__interval":
			return model.Duration(v.step).String()
		case name == "__rate_interval":
			return model.Duration(v.getRateInterval()).String()
		case name == "__range":
			return model.Duration(dashTimeRange).String()
		case name == "__url_time_range":
			return "from=" + v.endTime.Add(-dashTimeRange).String() + "&to=" + v.endTime.String()
		case name == "1": // Grafana passes on label_replace's reference, as it does any unknown variable.
			return match
		case name == "__data" && format == "percentencode" && row[model.LabelName(field)] != "":
			return url.QueryEscape(string(row[model.LabelName(field)]))
		case format == "queryparam" && values == nil:
			return "var-" + name + "=All"
		case format == "queryparam":
			return url.Values{"var-" + name: values}.Encode()
		case values != nil:
			return formatDashVariable(values, format)
		}
		for _, variable := range v.dashboard.Templating.List {
			if variable.Name == name && variable.AllValue != "" {
				return variable.AllValue
			}
		}
		v.t.Fatalf("%s has no value", match)
		return ""
	})
}

func formatDashVariable(values []string, format string) string {
	var escaped []string
	for _, value := range values {
		if format == "regex" {
			escaped = append(escaped, dashRegexFormat.ReplaceAllString(value, `\$0`))
		} else {
			escaped = append(escaped, dashDefaultFormat.ReplaceAllString(strings.ReplaceAll(value, `\`, `\\\\`), `\\$0`))
		}
	}
	if len(escaped) == 1 {
		return escaped[0]
	}
	return "(" + strings.Join(escaped, "|") + ")"
}

// openLink returns the view of link's dashboard and variables.
func (v dashView) openLink(getRowLink string) dashView {
	u, err := url.Parse(getRowLink)
	requireDashSuccess(v.t, err)
	v.dashboard, v.selectedValues = loadDashboard(v.t, strings.TrimPrefix(u.Path, "/d/")),
		url.Values{"baseline": {model.Duration(dashBaselineOffset).String()}}
	for key, values := range u.Query() {
		if name, ok := strings.CutPrefix(key, "var-"); ok && values[0] != "All" {
			v.selectedValues[name] = values
		}
	}
	return v
}

func (v dashView) findPanel(title string) dashPanel {
	i := slices.IndexFunc(v.dashboard.Panels, func(p dashPanel) bool { return p.Title == title })
	if i < 0 {
		v.t.Fatalf("there is no panel %q", title)
	}
	return v.dashboard.Panels[i]
}

// getRowLink returns the URL of the first link of a table's row.
func (v dashView) getRowLink(title string, row model.Metric) string {
	for _, override := range v.findPanel(title).FieldConfig.Overrides {
		for _, property := range override.Properties {
			if property.ID == "links" {
				var links []struct{ URL string }
				requireDashSuccess(v.t, json.Unmarshal(property.Value, &links))
				return v.expandVariables(links[0].URL, row)
			}
		}
	}
	v.t.Fatalf("%q has no link", title)
	return ""
}

func (v dashView) queryTimeRange(expr string) model.Matrix {
	v.t.Helper()
	return v.queryRange(v.expandVariables(expr, nil), v.endTime.Add(-dashTimeRange), v.endTime, v.step)
}

// queryLastValues returns the result of q at the end of the time range.
func (v dashView) queryLastValues(q dashQuery) (last dashVector) {
	v.t.Helper()
	from := v.endTime.Add(-v.step)
	if q.Instant {
		from = v.endTime
	}
	for _, s := range v.queryRange(v.expandVariables(q.Expr, nil), from, v.endTime, v.step) {
		if point := s.Values[len(s.Values)-1]; point.Timestamp == v.endTime {
			last = append(last, &model.Sample{Metric: s.Metric, Value: point.Value})
		}
	}
	return last
}

// queryPanel returns the last values of the query refID in the panel title.
func (v dashView) queryPanel(title, refID string) dashVector {
	v.t.Helper()
	targets := v.findPanel(title).Targets
	return v.queryLastValues(targets[slices.IndexFunc(targets, func(q dashQuery) bool { return q.RefID == refID })])
}

var dashLegendLabelPattern = regexp.MustCompile(`\{\{(\w+)\}\}`)

// formatLegend returns the sorted legend entries for values.
func (q dashQuery) formatLegend(values dashVector) (entries []string) {
	for _, s := range values {
		text := dashLegendLabelPattern.ReplaceAllStringFunc(q.LegendFormat, func(label string) string {
			return string(s.Metric[model.LabelName(strings.Trim(label, "{}"))])
		})
		entries = append(entries, text)
	}
	slices.Sort(entries)
	return entries
}

var dashLabelValuesPattern = regexp.MustCompile(`^label_values\((.+),\s*(\w+)\)$`)

// listVariableOptions returns the options of each query variable.
func (v dashView) listVariableOptions() map[string][]string {
	options := map[string][]string{}
	for _, variable := range v.dashboard.Templating.List {
		if variable.Type != "query" {
			continue
		}
		m := dashLabelValuesPattern.FindStringSubmatch(v.expandVariables(variable.Query, nil))
		series, _, _, err := v.api.Series(v.t.Context(), []string{m[1]}, v.endTime.Add(-dashTimeRange).Time(), v.endTime.Time())
		requireDashSuccess(v.t, err)
		values := map[string]bool{}
		for _, labels := range series {
			values[string(labels[model.LabelName(m[2])])] = true
		}
		delete(values, "")
		options[variable.Name] = slices.Sorted(maps.Keys(values))
	}
	return options
}
