//go:build e2e

package e2e

import (
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"testing"
	"text/template"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/common/model"

	"retry-exporter/internal/traffic"
	"retry-exporter/rules"
)

// Times in the scenario, each two seconds after a scrape at either interval.
const (
	dashHealthyTime    = 62 * time.Second
	dashStormTime      = 182 * time.Second
	dashSafeguardsTime = 242 * time.Second
)

// dashScrapeIntervals maps each real scrape interval to the data source settings that are tested with it.
var dashScrapeIntervals = map[time.Duration][]time.Duration{
	dashFastScrape: {dashFastScrape, 15 * time.Second},
	time.Minute:    {15 * time.Second, time.Minute},
}

// runDashChecks runs the checks at each scrape interval and data source setting.
func runDashChecks(t *testing.T, targets []dashTarget, checks ...func(dashView)) {
	history := simulateDashTargets(t, targets)
	for scrape, settings := range dashScrapeIntervals {
		t.Run(fmt.Sprint("scrape ", scrape), func(t *testing.T) {
			p := startDashPrometheus(t, history.downsampleTo(scrape))
			p.backfillRules()
			for _, step := range settings {
				t.Run(fmt.Sprint("data source ", step), func(t *testing.T) {
					p.t = t
					for _, check := range checks {
						check(dashView{dashPrometheus: p, step: step, endTime: getDashTime(dashSafeguardsTime)})
					}
				})
			}
		})
	}
}

func TestDashboardsOnTheDemo(t *testing.T) {
	t.Parallel()
	runDashChecks(t, newDashDemoTargets(),
		newDashPanelCheck("", dashHealthyTime, dashStormTime, dashSafeguardsTime),
		// An alert's link names the PoP even where it is only an external label.
		newDashPanelCheck("var-source=nginx&var-origin=checkout&var-pop=ams", dashStormTime),
		checkDashDemoVariables, checkDashDemoScenarioValues, checkDashDemoAnnotations, checkDashDemoExercisesEveryPanel, checkDashIdleOriginIsEmpty,
		checkDashDemoDiagnosis, checkDashRowLinks, checkDashTables)
}

func TestDashboardsOnAFleet(t *testing.T) {
	t.Parallel()
	runDashChecks(t, newDashFleetTargets(),
		newDashPanelCheck("", dashHealthyTime, dashSafeguardsTime),
		newDashPanelCheck("var-job=retry-exporter&var-tier=edge&var-pop=ams&var-instance=ams-1&var-instance=ams-3&var-origin=checkout&var-origin="+
			url.QueryEscape(dashUnescapedOrigin), dashStormTime),
		checkDashFleetVariables, checkDashRowLinks, checkDashAlertLinks, checkDashExporterFailures, checkDashTables, checkDashOnCentralServer)
}

// newDashPanelCheck returns a check that compares every query of every panel with the oracle.
func newDashPanelCheck(variables string, elapsedTimes ...time.Duration) func(dashView) {
	return func(v dashView) {
		for _, elapsed := range elapsedTimes {
			v.endTime = getDashTime(elapsed)
			for _, uid := range dashUIDs {
				v = v.openLink("/d/" + uid + "?" + variables)
				expectations := v.newOracle().expectPanels(uid)
				for _, p := range v.dashboard.Panels {
					for _, difference := range v.comparePanel(p, expectations[p.Title]) {
						v.t.Errorf("%s?%s at %s, %q: %s", uid, variables, elapsed, p.Title, difference)
					}
				}
			}
		}
	}
}

func (v dashView) comparePanel(p dashPanel, expected dashPanelExpectation) (comparePanel []string) {
	expectations := expected.queries
	if len(p.Targets) > 0 && p.Targets[0].RefID == "Lacks" || len(expected.missingSignals) > 0 {
		expectations = slices.Insert(expectations, 0, expected.missingSignals.expectExactly())
	}
	if len(expectations) != len(p.Targets) {
		return []string{fmt.Sprintf("%d queries, expected %d", len(p.Targets), len(expectations))}
	}
	var legend []string
	rows := v.queryTableRows(p)
	for i, q := range p.Targets {
		actual := v.queryLastValues(q)
		for _, difference := range expectations[i].listDifferences(actual) {
			comparePanel = append(comparePanel, q.RefID+": "+difference)
		}
		if p.Type == "table" && len(rows.replaceValues(0).expectExactly().listDifferences(actual.replaceValues(0))) > 0 {
			comparePanel = append(comparePanel, q.RefID+" has other rows than the first column")
		}
		if !q.Instant {
			legend = append(legend, q.formatLegend(actual)...)
		}
	}
	if slices.Sort(legend); len(slices.Compact(slices.Clone(legend))) < len(legend) {
		comparePanel = append(comparePanel, fmt.Sprintf("duplicate legend entries: %q", legend))
	}
	return comparePanel
}

func (v dashView) queryTableRows(p dashPanel) dashVector {
	if p.Type != "table" {
		return nil
	}
	return v.queryLastValues(p.Targets[0])
}

// expectValueInRange expects one value with labels, written "origin=api", from minimum to maximum.
func (v dashView) expectValueInRange(title, refID string, minimum, maximum float64, labels ...string) {
	v.t.Helper()
	actual := v.queryPanel(title, refID).filterByLabels(labels...)
	if len(actual) != 1 || !(float64(actual[0].Value) >= minimum && float64(actual[0].Value) <= maximum) {
		v.t.Errorf("%q %s %q shows %v, expected one value from %v to %v", title, refID, labels, actual, minimum, maximum)
	}
}

func (vs dashVector) filterByLabels(labels ...string) dashVector {
	for _, label := range labels {
		name, value, _ := strings.Cut(label, "=")
		vs = vs.filterSamples(func(s *model.Sample) bool { return string(s.Metric[model.LabelName(name)]) == value })
	}
	return vs
}

func (vs dashVector) listLabelValues(label string) []string {
	var values []string
	for _, s := range vs.maxBy(label) {
		values = append(values, string(s.Metric[model.LabelName(label)]))
	}
	slices.Sort(values)
	return values
}

func expectDashEqual[T any](v dashView, description string, actual, expected T) {
	v.t.Helper()
	if diff := cmp.Diff(expected, actual); diff != "" {
		v.t.Errorf("%s (-expected +actual):\n%s", description, diff)
	}
}

func (v dashView) expectOptions(variables string, expected map[string][]string) {
	v.t.Helper()
	for _, uid := range dashUIDs {
		expected := maps.Clone(expected)
		if uid == rules.DashboardExporter {
			delete(expected, "origin")
			delete(expected, "route")
		}
		expectDashEqual(v, uid+"?"+variables, v.openLink("/d/"+uid+"?"+variables).listVariableOptions(), expected)
	}
}

func checkDashDemoVariables(v dashView) {
	v.expectOptions("", map[string][]string{
		"job": {"retry-exporter"}, "source": {"envoy", "nginx", "varnish"}, "tier": nil, "pop": nil, "instance": {"demo:10183"},
		"origin": {"accounts", "catalog", "checkout", "images", "payments", "reviews"}, "route": nil,
	})
}

func checkDashFleetVariables(v dashView) {
	v.expectOptions("var-job=retry-exporter&var-tier=edge&var-pop=ams&var-origin="+url.QueryEscape(dashUnescapedOrigin), map[string][]string{
		"job": {"legacy", "mesh", "retry-exporter"}, "source": {"nginx"}, "tier": {"edge", "shield"}, "pop": {"ams", "fra"},
		"instance": {"ams-1", "ams-2", "ams-3"}, "origin": {"checkout", "quiet", dashUnescapedOrigin}, "route": {"_other", "low"},
	})
}

// checkDashDemoScenarioValues checks the values that the model sets but does not count.
func checkDashDemoScenarioValues(v dashView) {
	thresholds := rules.DefaultThresholds()
	v.endTime = getDashTime(dashStormTime)
	v = v.openLink("/d/" + rules.DashboardFleet)
	v.expectValueInRange("Origins by retry ratio", "A", thresholds.PageRatio, 0.7, "origin=payments")
	v.expectValueInRange("Origins by retry ratio", "A", 0, 0.03, "origin=reviews")
	v.expectValueInRange("Firing alerts", "A", 3, 3, "alertname=RetryStorm", "origin=payments")

	v = v.openLink("/d/" + rules.DashboardIncident)
	for _, proxy := range []string{"nginx", "varnish"} {
		overloaded := traffic.NewDemoScenario(proxy)[0]
		queue := overloaded.GetConditions(dashStormTime).QueueTime.Seconds()
		v.expectValueInRange("Queue time", "A", 0.9*queue, 1.3*queue, "origin="+overloaded.Name)
	}
	// The model's service time has a p95 of 146 ms.
	v.expectValueInRange("Origin p95 over edge p50", "A", 0.12, 0.2, "origin=reviews")
	v.expectValueInRange("Origin p95 over edge p50", "A", 0.6, 1.5, "origin=checkout")

	v = v.openLink("/d/" + rules.DashboardSafeguards)
	v.expectValueInRange("Retry waves", "A", float64(thresholds.Waves), 16, "origin=catalog")
	v.expectValueInRange("Back-off", "A", 0.3, 0.75, "origin=catalog")
	v.expectValueInRange("Stale hit rate", "A", 0.25, 0.35, "origin=reviews")
	stale := v.findPanel("Stale hit rate").Targets[0]
	expectDashEqual(v, "the stale hit rate's legend", stale.formatLegend(v.queryLastValues(stale)),
		[]string{"NOT IN THE LOG of envoy : expired", "NOT IN THE LOG of envoy : stale", "NOT IN THE LOG of varnish : expired"})
}

// checkDashIdleOriginIsEmpty expects empty results, and so each panel's no-data text, for an
// origin that has had no traffic.
func checkDashIdleOriginIsEmpty(v dashView) {
	for _, uid := range []string{rules.DashboardIncident, rules.DashboardSafeguards} {
		v = v.openLink("/d/" + uid + "?var-origin=nobody")
		for _, p := range v.dashboard.Panels {
			for _, q := range p.Targets {
				expectDashEqual(v, p.Title, len(v.queryLastValues(q)), 0)
			}
		}
	}
}

func checkDashDemoAnnotations(v dashView) {
	v.endTime = getDashTime(traffic.DemoPeriod)
	for _, uid := range dashUIDs {
		v = v.openLink("/d/" + uid + "?var-origin=payments&var-origin=reviews")
		o := v.newOracle()
		for i, severity := range []string{"critical", "warning"} {
			annotation := v.dashboard.Annotations.List[i]
			var annotated dashVector
			for _, s := range v.queryTimeRange(annotation.Expr) {
				annotated = append(annotated, &model.Sample{Metric: s.Metric, Value: 1})
				if start := s.Values[0].Timestamp; start < getDashTime(traffic.DemoStallStart) {
					v.t.Errorf("%s annotates %s before the origin stalls", uid, s.Metric)
				}
			}
			expected := o.readMaximum(dashTimeRange, "ALERTS", "alertstate=firing", "severity="+severity).
				maxBy(append(strings.Split(annotation.TagKeys, ","), "alertname")...)
			if uid == rules.DashboardExporter {
				expected = nil
			} else if len(annotated.filterByLabels("alertname=RetryStorm", "origin=payments", "source=envoy")) != 1 {
				v.t.Errorf("%s does not mark the %s storm: %v", uid, severity, annotated)
			}
			expectDashEqual(v, uid+" "+annotation.Name, expected.expectExactly().listDifferences(annotated), nil)
		}
	}
}

// dashIdleDemoQueries lists the queries that are zero or empty throughout the demo. Its exporter
// is healthy, and none of its proxies hedges or has a tier label.
var dashIdleDemoQueries = []string{
	"Amplification by tier C", "Bounds reached A", "Exporters down A", "Failed reloads A", "Hedges A", "Input errors A", "Input errors B", "Storage problems A",
	"Lag A", "Lag B", "Lines read B", "Logs that hide retries A", "Parse errors A", "Replicas A", "Replicas B", "Replicas C",
	rules.DashboardExporter + " alerts",
}

func checkDashDemoExercisesEveryPanel(v dashView) {
	v.endTime = getDashTime(traffic.DemoPeriod)
	for _, uid := range dashUIDs {
		v = v.openLink("/d/" + uid)
		for _, p := range v.dashboard.Panels {
			for _, q := range p.Targets {
				name := p.Title + " " + q.RefID
				if uid == rules.DashboardExporter && p.Title == "Firing alerts" {
					name = uid + " alerts"
				}
				if q.RefID != "Lacks" && !slices.Contains(dashIdleDemoQueries, name) && !hasPositivePoint(v.queryTimeRange(q.Expr)) {
					v.t.Errorf("%s: the query %q is never positive in the demo", uid, name)
				}
			}
		}
	}
}

func hasPositivePoint(matrix model.Matrix) bool {
	return slices.ContainsFunc(matrix, func(s *model.SampleStream) bool {
		return slices.ContainsFunc(s.Values, func(p model.SamplePair) bool { return p.Value > 0 })
	})
}

// checkDashRowLinks follows the link of every row, including that of dashUnescapedOrigin.
func checkDashRowLinks(v dashView) {
	fleet := v.openLink("/d/" + rules.DashboardFleet)
	for _, title := range []string{"Origins by retry ratio", "PoPs by retry ratio", "Worst origins, PoP by PoP"} {
		requests := fleet.newOracle().readInstant(rules.RecordEdgeRequests).addAllOption("tier", "pop", "route")
		for _, row := range fleet.queryPanel(title, "A") {
			link := fleet.getRowLink(title, row.Metric)
			if !strings.Contains(link, "&to="+v.endTime.String()) {
				v.t.Errorf("%s omits the time range", link)
			}
			expected := requests.filterSamples(func(s *model.Sample) bool {
				return model.LabelSet(s.Metric).Merge(model.LabelSet(row.Metric)).Equal(model.LabelSet(s.Metric))
			})
			actual := fleet.openLink(link).queryPanel("Worst origins, PoP by PoP", "A")
			expectDashEqual(v, link, expected.maxBy(appendDashLabels(dashOriginLabels, "pop", "route")...).
				replaceValues(0).expectExactly().listDifferences(actual.replaceValues(0)), nil)
		}
	}
	exporter := v.openLink("/d/" + rules.DashboardExporter)
	for _, row := range exporter.queryPanel("Replicas", "A") {
		expectDashEqual(v, "a replica's link", exporter.openLink(exporter.getRowLink("Replicas", row.Metric)).queryPanel("Replicas", "A"), dashVector{row})
	}
}

// checkDashAlertLinks follows each firing alert's dashboard_url, and its row on the Fleet dashboard.
func checkDashAlertLinks(v dashView) {
	v.endTime = getDashTime(traffic.DemoPeriod)
	// This alert has no job, source or tier.
	acrossTiers := v.queryTimeRange(`ALERTS{alertstate="firing", tier="", alertname="` + rules.AlertTierAmplification + `"}`)
	if len(acrossTiers) == 0 {
		v.t.Fatal("RetryTierAmplification never fired across tiers")
	}
	v.endTime = acrossTiers[0].Values[0].Timestamp
	fleet := v.openLink("/d/" + rules.DashboardFleet)
	links := map[model.LabelValue]string{}
	for _, r := range loadDashRules(v.t) {
		links[model.LabelValue(r.Alert)] = r.Annotations["dashboard_url"]
	}
	firing := fleet.newOracle().readInstant("ALERTS", "alertstate=firing")
	for _, alert := range firing {
		labels := map[string]string{}
		for name, value := range alert.Metric {
			labels[string(name)] = string(value)
		}
		var link strings.Builder
		const templatePrefix = "{{ $labels := . }}{{ $externalLabels := . }}"
		requireDashSuccess(v.t, template.Must(template.New("").Parse(templatePrefix+links[alert.Metric["alertname"]])).Execute(&link, labels))
		opened := v.openLink(link.String())
		options := opened.listVariableOptions()
		for name, values := range opened.selectedValues {
			if name != "baseline" && !slices.Contains(options[name], values[0]) {
				v.t.Errorf("%s sets %s, but the dashboard has no such option", &link, name)
			}
		}
	}
	for _, row := range fleet.queryPanel("Firing alerts", "A").filterByLabels("origin=checkout") {
		actual := fleet.openLink(fleet.getRowLink("Firing alerts", row.Metric)).queryPanel("Retry ratio", "A")
		expectDashEqual(v, "the origins behind "+row.Metric.String(), actual.listLabelValues("origin"), []string{"checkout"})
	}
}

func checkDashExporterFailures(v dashView) {
	v = v.openLink("/d/" + rules.DashboardFleet)
	v.expectValueInRange("Exporters down", "A", 1, 1)
	v.expectValueInRange("Logs that hide retries", "A", 1, 1)
	v.expectValueInRange("PoPs by retry ratio", "D", dashNotInLog, dashNotInLog, "pop=sin")
	v.expectValueInRange("Origins by retry ratio", "A", dashTooFewAttempts, dashTooFewAttempts, "origin=quiet")

	v = v.openLink("/d/" + rules.DashboardExporter)
	v.expectValueInRange("Failed reloads", "A", 1, 1)
	v.expectValueInRange("Storage problems", "A", 1, 1)
	v.expectValueInRange("Input errors", "B", 0.99, 1.01, "job=mesh")
	v.expectValueInRange("Parse errors", "A", 0.099, 0.101, "job=mesh")
	v.expectValueInRange("Replicas", "A", 25, 25, "instance=fra-mesh")
	v.expectValueInRange("Replicas", "C", 3, 3, "instance=fra-mesh")
	v.expectValueInRange("Bounds reached", "A", 2.99, 3.01, "limit=line_length")
	v.expectValueInRange("Signals available", "A", 1, 1, "source=nginx", "signal=stale")
	expectDashEqual(v, "the jobs whose CPU is shown", v.queryPanel("CPU", "A").listLabelValues("job"), []string{"legacy", "mesh", "retry-exporter"})
	var annotatedAlerts []string
	for _, s := range v.queryTimeRange(v.dashboard.Annotations.List[1].Expr) {
		annotatedAlerts = append(annotatedAlerts, string(s.Metric["alertname"]))
	}
	slices.Sort(annotatedAlerts)
	expectDashEqual(v, "the exporter's annotations", annotatedAlerts, []string{rules.AlertExporterBlind, rules.AlertExporterDown,
		rules.AlertExporterFallingBehind, rules.AlertExporterLimitReached, rules.AlertExporterLostLines, rules.AlertExporterParseErrors,
		rules.AlertExporterReloadFailed, rules.AlertExporterStorageFailing})
}

// A PoP's retry ratio is proportional to its index. In the last ten PoPs it dropped to 0 a minute ago.
func TestDashboardsLimitSeriesAt200PoPs(t *testing.T) {
	t.Parallel()
	const popCount = 200
	history := dashHistory{}
	for elapsed := time.Duration(0); elapsed <= dashTimeRange; elapsed += rules.Step {
		for i := range popCount {
			ratio := float64(i) / 500
			if i >= popCount-10 && elapsed > dashTimeRange-time.Minute {
				ratio = 0
			}
			for record, value := range map[model.LabelValue]float64{
				rules.RecordRatio: ratio, rules.RecordAttempts: 100, rules.RecordRetries: 100 * ratio, rules.RecordEdgeRequests: 300,
			} {
				history.addPoint(model.Metric{model.MetricNameLabel: record, "job": "edge", "source": "nginx", "origin": "api",
					"pop": model.LabelValue(fmt.Sprintf("%03d", i))}, getDashTime(elapsed), value)
			}
		}
	}
	listPoPNames := func(from, to int) (names []string) {
		for i := from; i < to; i++ {
			names = append(names, fmt.Sprintf("%03d", i))
		}
		return names
	}
	v := dashView{dashPrometheus: startDashPrometheus(t, history), endTime: getDashTime(dashTimeRange),
		step: 15 * time.Second}.openLink("/d/" + rules.DashboardFleet)
	var plotted dashVector
	for _, s := range v.queryTimeRange(v.findPanel("Retry ratio of the 10 worst PoPs").Targets[1].Expr) {
		plotted = append(plotted, &model.Sample{Metric: s.Metric})
	}
	expectDashEqual(v, "the plotted PoPs", plotted.listLabelValues("pop"), listPoPNames(190, 200))
	expectDashEqual(v, "the worst rows", v.queryPanel("Worst origins, PoP by PoP", "A").listLabelValues("pop"), listPoPNames(140, 190))
	expectDashEqual(v, "the PoPs' rows", v.queryPanel("PoPs by retry ratio", "A").listLabelValues("pop"), listPoPNames(0, 200))
	v.expectValueInRange("Origins by retry ratio", "D", 100*popCount, 100*popCount)
}
