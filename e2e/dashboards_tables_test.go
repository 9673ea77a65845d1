//go:build e2e

package e2e

import (
	"bytes"
	"encoding/json"
	"maps"
	"math"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/common/model"

	"retry-exporter/e2e/harness"
	"retry-exporter/metrics/diagnosis"
	"retry-exporter/rules"
)

// dashTable is a table panel as Grafana's own code displays it.
type dashTable struct {
	view    dashView
	panel   dashPanel
	results []dashVector
	columns []dashColumn
}

type dashColumn struct {
	Name  string
	Links []string
	Cells []dashCell
}

type dashCell struct{ Text, Color string }

// The colors of Grafana's dark theme.
const dashRed, dashOrange, dashPlainText = "#F2495C", "#FF9830", "#ccccdc"

// renderTables passes every table of every dashboard, with its query results, to @grafana/data.
func (v dashView) renderTables() (tables []dashTable) {
	type tableInput struct {
		Panel   json.RawMessage `json:"panel"`
		Results []dashVector    `json:"results"`
	}
	var inputs []tableInput
	for _, uid := range dashUIDs {
		var document struct{ Panels []json.RawMessage }
		requireDashSuccess(v.t, json.Unmarshal([]byte(readDashboardJSON(v.t, uid)), &document))
		view := v.openLink("/d/" + uid)
		for i, p := range view.dashboard.Panels {
			if p.Type != "table" {
				continue
			}
			table := dashTable{view: view, panel: p}
			for _, q := range p.Targets {
				table.results = append(table.results, view.queryLastValues(q))
			}
			tables, inputs = append(tables, table), append(inputs, tableInput{document.Panels[i], table.results})
		}
	}
	input, err := json.Marshal(inputs)
	requireDashSuccess(v.t, err)
	var stderr bytes.Buffer
	node := exec.Command(harness.FindProgram(v.t, "node", "nodejs"), harness.GetRepoPath(v.t, "e2e/grafana/render_tables.ts"))
	node.Stdin, node.Stderr = bytes.NewReader(input), &stderr
	output, err := node.Output()
	if err != nil {
		v.t.Fatalf("%v; the script needs Node.js 26 and `npm ci` in e2e/grafana: %s", err, &stderr)
	}
	var columnsByTable [][]dashColumn
	requireDashSuccess(v.t, json.Unmarshal(output, &columnsByTable))
	for i := range tables {
		tables[i].columns = columnsByTable[i]
	}
	return tables
}

// listRows returns the displayed text of each row, by column name.
func (table dashTable) listRows() []model.Metric {
	rows := make([]model.Metric, len(table.columns[0].Cells))
	for i := range rows {
		rows[i] = model.Metric{}
		for _, c := range table.columns {
			rows[i][model.LabelName(c.Name)] = model.LabelValue(c.Cells[i].Text)
		}
	}
	return rows
}

// dashTableLayouts has each table's first column, and its value columns with their units.
var dashTableLayouts = map[string]struct {
	firstColumn  string
	valueColumns []string
}{
	"Firing alerts":             {"alertname", []string{"Severity:severity"}},
	"Origins by retry ratio":    {"origin", dashRankingColumns},
	"PoPs by retry ratio":       {"pop", dashRankingColumns},
	"Worst origins, PoP by PoP": {"origin", []string{"Retry ratio:%"}},
	"Diagnosis":                 {"origin", []string{"Replicas:"}},
	"Failing hosts":             {"host", []string{"Replicas:"}},
	"Replicas":                  {"instance", []string{"Lag:s", "Unparsed:%", "Silent for:s", "Open inputs:"}},
}

var dashRankingColumns = []string{"Worst ratio:%", "Overall ratio:%", "Edge requests:req/s", "Attempts:req/s", "Retries:req/s"}

// checkDashTables runs once in each test, since a table does not depend on the step.
func checkDashTables(v dashView) {
	if v.step != dashFastScrape {
		return
	}
	v.endTime = getDashTime(dashStormTime)
	for _, table := range v.renderTables() {
		switch {
		case table.panel.Title == "Signals available":
			table.checkSignalMatrix()
		case len(table.results[0]) > 0:
			table.checkCells()
			table.checkLinks()
		}
	}
}

func (table dashTable) checkCells() {
	v, title, layout := table.view, table.panel.Title, dashTableLayouts[table.panel.Title]
	rows, labelCount := table.listRows(), len(table.columns)-len(layout.valueColumns)
	expectDashEqual(v, title+": the first column", table.columns[0].Name, layout.firstColumn)
	expectDashEqual(v, title+": the row count", len(rows), len(table.results[0]))
	for i, description := range layout.valueColumns {
		name, unit, _ := strings.Cut(description, ":")
		column := table.columns[labelCount+i]
		expectDashEqual(v, title+": a value column", column.Name, name)
		for _, sample := range table.results[i] {
			rowIndex := slices.IndexFunc(rows, func(row model.Metric) bool {
				return !slices.ContainsFunc(table.columns[:labelCount], func(c dashColumn) bool {
					return string(row[model.LabelName(c.Name)]) != formatDashLabel(c.Name, sample.Metric)
				})
			})
			if rowIndex < 0 {
				v.t.Errorf("%s has no row for %s: %v", title, sample.Metric, rows)
				continue
			}
			cell, value := column.Cells[rowIndex], float64(sample.Value)
			if !isDashCellText(cell.Text, value, unit) {
				v.t.Errorf("%s shows %v as %q in the column %s", title, value, cell.Text, name)
			}
			if (name == "Worst ratio" || name == "Retry ratio") && value >= 0 {
				expectDashEqual(v, title+": the color of "+cell.Text, cell.Color, getDashRatioColor(value))
			}
		}
	}
}

func formatDashLabel(name string, labels model.Metric) string {
	switch info := diagnosis.Cause(labels["cause"]).Info(); name {
	case "cause":
		return info.Description
	case "first_step":
		return info.FirstStep
	}
	return string(labels[model.LabelName(name)])
}

func getDashRatioColor(ratio float64) string {
	switch thresholds := rules.DefaultThresholds(); {
	case ratio >= thresholds.PageRatio:
		return dashRed
	case ratio >= thresholds.WarnRatio:
		return dashOrange
	}
	return dashPlainText
}

// isDashCellText reports whether text is value in unit, rounded, or the words that value encodes.
func isDashCellText(text string, value float64, unit string) bool {
	if unit == "severity" || value < 0 {
		return text == map[float64]string{1: "info", 2: "warning", 3: "critical", dashNotInLog: "not in the log", dashTooFewAttempts: "too few attempts", -3: "no lines"}[value]
	}
	number, hasUnit := strings.CutSuffix(text, unit)
	displayed, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	if unit == "%" {
		displayed /= 100
	}
	return hasUnit && err == nil && math.Abs(displayed-value) <= .01*value
}

func (table dashTable) checkSignalMatrix() {
	rows := table.listRows()
	expectDashEqual(table.view, "the cells of the signals", len(rows)*(len(table.columns)-1), len(table.results[0]))
	for _, sample := range table.results[0] {
		i := slices.IndexFunc(rows, func(row model.Metric) bool {
			return row[model.LabelName(table.columns[0].Name)] == sample.Metric["signal"]
		})
		expectDashEqual(table.view, sample.Metric.String(), rows[i][model.LabelName(sample.Metric["source"])], []model.LabelValue{"no", "on some replicas", "yes"}[int(sample.Value)])
	}
}

// checkLinks follows each row's links, as they are filled in from the displayed cells.
func (table dashTable) checkLinks() {
	v, title, links := table.view, table.panel.Title, table.columns[0].Links
	if hasLinks := title != "Diagnosis" && title != "Failing hosts"; hasLinks != (len(links) > 0) {
		v.t.Errorf("%s has the links %q on its first column", title, links)
	}
	for _, row := range table.listRows() {
		for _, link := range links {
			opened := v.openLink(v.expandVariables(link, row))
			options := opened.listVariableOptions()
			for name, values := range opened.selectedValues {
				if name != "baseline" && !slices.Contains(options[name], values[0]) {
					v.t.Errorf("%s: the link of %s sets %s to %q, which is not an option", title, row, name, values[0])
				}
			}
		}
	}
}

// checkDashOnCentralServer has only the series that docs/fleet.md sends on from each PoP.
func checkDashOnCentralServer(v dashView) {
	if v.step != dashFastScrape {
		return
	}
	history, sentNames := maps.Clone(v.history), regexp.MustCompile(`^(origin:retry_.*|ALERTS)$`)
	maps.DeleteFunc(history, func(_ model.Fingerprint, s *model.SampleStream) bool {
		return !sentNames.MatchString(string(s.Metric[model.MetricNameLabel]))
	})
	v.dashPrometheus = startDashPrometheus(v.t, history)
	v.expectOptions("var-job=retry-exporter&var-tier=edge&var-pop=ams&var-origin=checkout", map[string][]string{
		"job": {"legacy", "mesh", "retry-exporter"}, "source": {"nginx"}, "tier": {"edge", "shield"}, "pop": {"ams", "fra"},
		"instance": nil, "origin": {"checkout", "quiet", dashUnescapedOrigin}, "route": {"_other", "low"},
	})
}

// checkDashDemoDiagnosis compares the table with the faults of the demo's scenario.
func checkDashDemoDiagnosis(v dashView) {
	v.endTime = getDashTime(dashStormTime)
	v = v.openLink("/d/" + rules.DashboardIncident)
	expectDashEqual(v, "the diagnosed origins", v.queryPanel("Diagnosis", "A").listLabelValues("origin"), []string{"catalog", "checkout", "payments"})
	hosts := v.queryPanel("Diagnosis", "A").filterByLabels("cause=host")
	if len(hosts) != 1 {
		v.t.Fatalf("the diagnoses of a host are %v, expected 1", hosts)
	}
	expectDashEqual(v, "the failing hosts", v.queryPanel("Failing hosts", "A").listLabelValues("host"), hosts.listLabelValues("host"))
}
