//go:build e2e

package rules

import (
	"cmp"
	"fmt"
	"math"
	"net/url"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"retry-exporter/e2e/harness"
	"retry-exporter/internal/promql"
	"retry-exporter/metrics"
)

var (
	minimalLabels = labels{"job": "proxies", "instance": "edge-1:10183", "source": "nginx", "origin": "api"}
	// fullLabels has every optional label, and an origin with special characters.
	fullLabels = mergeLabels(minimalLabels, labels{
		"pop": "ams 1", "tier": "edge", "route": "/a&b", "namespace": "web",
		"origin": "a&var-pop=x#\"<b>{{ $value }}\n%s",
	})
)

func TestPromtoolAcceptsTheRules(t *testing.T) {
	custom := newTestOptions()
	custom.JobSelector = `{job=~'edge|shield', env!="a\"b"}`
	custom.ReplicaLabels, custom.PoPLabels = []string{"host"}, []string{"site", "region"}
	custom.Interval, custom.Thresholds.FailoverSeverity = minute, Warning
	central := custom
	central.GlobalOnly = true
	files := []string{committedFile}
	for i, o := range []Options{custom, central} {
		text, err := GenerateFile(o)
		if err != nil {
			t.Fatal(err)
		}
		files = append(files, harness.WriteFile(t, filepath.Join(t.TempDir(), fmt.Sprint(i, ".yml")), string(text)))
	}
	runPromtoolVersions(t, append([]string{"check", "rules", "--lint-fatal"}, files...)...)
}

func TestStormScenariosInPromQL(t *testing.T) {
	t.Parallel()
	var tests []ruleTest
	for _, s := range stormScenarios {
		tests = append(tests, s.buildRuleTest(AlertStorm, true, func(l labels, all, bad []float64) []inputSeries {
			return []inputSeries{newInputSeries(metrics.OriginAttempts, l, all), newInputSeries(metrics.OriginRetries, l, bad)}
		}))
	}
	runPromtool(t, filterGroups(buildTestGroups(t), AlertStorm), Step, tests)
}

func TestFailingScenariosInPromQL(t *testing.T) {
	t.Parallel()
	var tests []ruleTest
	for _, s := range failingScenarios {
		tests = append(tests, s.buildRuleTest(AlertOriginFailing, false, func(l labels, all, bad []float64) []inputSeries {
			for i := range all {
				all[i] -= bad[i]
			}
			return []inputSeries{
				newInputSeries(metrics.EdgeRequests, mergeLabels(l, labels{"status_class": "2xx"}), all),
				newInputSeries(metrics.EdgeRequests, mergeLabels(l, labels{"status_class": "5xx"}), bad),
			}
		}))
	}
	runPromtool(t, filterGroups(buildTestGroups(t), AlertOriginFailing), Step, tests)
}

func (s trafficScenario) buildRuleTest(alert string, badEventsAreExtra bool, buildSeries func(l labels, all, bad []float64) []inputSeries) ruleTest {
	scrape := cmp.Or(s.scrapeInterval, Step)
	buildScrapes := func(l labels, counters []snapshot) []inputSeries {
		var all, bad []float64
		for i := 0; i < len(counters); i += int(scrape / Step) {
			all, bad = append(all, float64(counters[i].total)), append(bad, float64(counters[i].bad))
			if counters[i].missing {
				all[len(all)-1], bad[len(bad)-1] = absent, absent
			}
		}
		return buildSeries(l, all, bad)
	}
	counters := s.simulateCounters(badEventsAreExtra)
	testedLabels := mergeLabels(minimalLabels, labels{"pop": "ams"})
	test := ruleTest{Name: s.name, Interval: promql.FormatDuration(scrape), Input: buildScrapes(testedLabels, counters)}
	for i := range s.healthyPoPs {
		healthy := trafficScenario{phases: newSteadyPhases(s.phases[0].requestRate, 0.01)}
		test.Input = append(test.Input, buildScrapes(mergeLabels(testedLabels, labels{"pop": strconv.Itoa(i)}), healthy.simulateCounters(badEventsAreExtra))...)
	}
	for _, expectation := range s.expected {
		from, to := expectation.from-scenarioStart, min(expectation.to-scenarioStart, time.Duration(len(counters)-1)*Step)
		check := expectInactiveThroughout(alert, expectation.severity, from, to)
		if expectation.firing {
			check = expectFiringThroughout(alert, expectation.severity, mergeLabels(testedLabels, originAlertLabels), from, to)
		}
		test.Queries = append(test.Queries, check)
	}
	return test
}

func TestEveryAlertFiresStaysInactiveAndResolves(t *testing.T) {
	t.Parallel()
	groups := buildTestGroups(t)
	for _, alert := range listAlertNames(groups) {
		t.Run(alert, func(t *testing.T) {
			t.Parallel()
			var tests []ruleTest
			for _, c := range alertCases {
				if c.alert == alert {
					r := findAlert(t, groups, c.alert, c.severity)
					tests = append(tests, c.buildFiringTest(r, minimalLabels), c.buildFiringTest(r, fullLabels), c.buildInactiveTest(fullLabels))
				}
			}
			runPromtool(t, filterGroups(groups, alert), Step, tests)
		})
	}
}

// getIncidentLength is long enough to check that the alert keeps firing.
func (c alertCase) getIncidentLength() time.Duration { return max(2*minute, c.firesBy) }

func (c alertCase) getTestLength() time.Duration {
	return warmUp + c.getIncidentLength() + c.resolvesBy + minute
}

func (c alertCase) buildInactiveTest(common labels) ruleTest {
	return ruleTest{
		Name: c.name + ": below the threshold", Interval: promql.FormatDuration(Step),
		Input:   buildInputs(c.buildInput(c.inactiveInput), common, c.getIncidentLength(), c.getTestLength()),
		Queries: []queryCheck{expectInactiveThroughout(c.alert, c.severity, 0, c.getTestLength())},
	}
}

func (c alertCase) buildFiringTest(r rule, common labels) ruleTest {
	alertLabels, incidentEnd := mergeLabels(common, c.labels).dropEmpty(), warmUp+c.getIncidentLength()
	test := ruleTest{
		Name: c.name + ": with " + common.String(), Interval: promql.FormatDuration(Step),
		Input: buildInputs(c.buildInput(c.firingInput), common, c.getIncidentLength(), c.getTestLength()),
		Queries: []queryCheck{
			expectInactiveThroughout(c.alert, c.severity, 0, warmUp),
			expectFiringThroughout(c.alert, c.severity, alertLabels, warmUp+c.firesBy, incidentEnd),
			expectInactiveThroughout(c.alert, c.severity, incidentEnd+c.resolvesBy, c.getTestLength()),
		},
	}
	// RetryStorm's warning would be in the list of its page too, so look before that fires.
	at := incidentEnd
	if c.alert == AlertStorm && c.severity == Critical {
		at = warmUp + c.firesBy
	}
	expected := expectedAlert{mergeLabels(alertLabels, labels{"severity": c.severity.String()}), c.buildAnnotations(r, alertLabels)}
	test.Alerts = []alertCheck{{c.alert, promql.FormatDuration(at), []expectedAlert{expected}}}
	return test
}

// buildAnnotations returns the expected output of the templates, without executing them.
func (c alertCase) buildAnnotations(r rule, l labels) annotations {
	var inPoP, onRoute string
	if l["pop"] != "" {
		inPoP = " in PoP " + l["pop"]
	}
	if l["route"] != "" {
		onRoute = ", route " + strconv.Quote(l["route"]) + ","
	}
	details := strings.NewReplacer(
		"ORIGIN", "Origin "+strconv.Quote(l["origin"])+onRoute+inPoP,
		"SOURCE", `Source "nginx" on edge-1:10183`+inPoP,
		"IN_POP", inPoP,
	).Replace(c.description)
	_, firstStep, _ := strings.Cut(r.Annotations.Description, " First step: ")
	if strings.Contains(r.Annotations.Description, "{{ if not $cause }}") {
		firstStep = strings.TrimSuffix(firstStep, "{{ end }}")
	}
	firstStep = chooseStormText(firstStep)
	link, _, _ := strings.Cut(r.Annotations.DashboardURL, "{{")
	for _, name := range []string{"job", "instance", "source", "origin", "pop"} {
		if l[name] != "" {
			link += "&var-" + name + "=" + url.QueryEscape(l[name])
		}
	}
	return annotations{chooseStormText(r.Annotations.Summary), details + " First step: " + firstStep, "http://localhost:10183/runbooks/" + c.alert, link}
}

// chooseStormText returns the last branch of a template that has a text for failovers.
func chooseStormText(template string) string {
	if _, stormText, found := strings.Cut(template, "{{ else }}"); found {
		return strings.TrimSuffix(stormText, "{{ end }}")
	}
	return template
}

func buildInputs(all []seriesSpec, common labels, incidentLength, length time.Duration) (in []inputSeries) {
	for _, s := range all {
		var values []float64
		var total float64
		for at := time.Duration(0); at <= length; at += Step {
			value := s.baseline
			if at > warmUp && at <= warmUp+incidentLength {
				value = s.incident
			}
			if !s.isGauge && !math.IsNaN(value) {
				total += value * Step.Seconds()
				value = total
			}
			values = append(values, value)
		}
		in = append(in, newInputSeries(s.metric, mergeLabels(common, s.labels), values))
	}
	return in
}

// expectFiredAlerts expects exactly these alerts to fire during the test.
func expectFiredAlerts(length time.Duration, matchers []string, alerts ...string) queryCheck {
	fired := promql.SelectSeries("ALERTS", append(matchers, promql.MatchValues("alertstate", "firing"))...)
	check := queryCheck{Expr: fmt.Sprintf("group by (alertname) (count_over_time(%s[%s]))", fired, promql.FormatDuration(length)),
		EvalTime: promql.FormatDuration(length)}
	for _, alert := range alerts {
		check.Expected = append(check.Expected, expectedSample{labels{"alertname": alert}.String(), 1})
	}
	return check
}

func TestAbsentSignalsFireNoAlert(t *testing.T) {
	t.Parallel()
	const incidentLength, length = 4 * minute, warmUp + 4*minute
	buildTest := func(name string, all []seriesSpec, alerts ...string) ruleTest {
		return ruleTest{
			Name: name, Interval: promql.FormatDuration(Step), Input: buildInputs(all, fullLabels, incidentLength, length),
			Queries: []queryCheck{expectFiredAlerts(length, nil, alerts...)},
		}
	}
	runPromtool(t, buildTestGroups(t), Step, []ruleTest{
		buildTest("a storm in a log that shows only retries", newRetryingOrigin(100, 0.6), AlertStorm, AlertBudgetNotHolding),
		buildTest("an outage in a log that shows only statuses", []seriesSpec{newEdgeRequests("2xx", 100, 0), newEdgeRequests("5xx", 0, 100)}, AlertOriginFailing),
		buildTest("a storm in a cache that cannot show expired objects",
			newRetryingOrigin(100, 0.2, newEdgeRequests("2xx", 100, 100), newCacheResults("stale", 0, 10)), AlertStorm, AlertBudgetNotHolding),
		buildTest("another program's target is down", []seriesSpec{newGauge("up", 1, 0).asTargetSeries()}),
	})
}

func TestRecordsOfTheFourSignals(t *testing.T) {
	t.Parallel()
	all := repeatAcross("instance", 2, slices.Concat(
		newRetryingOrigin(100, 0.25, newGauge(metrics.OriginQueue, 0, 0.5), newEdgeRequests("2xx", 150, 150),
			newEdgeRequests("4xx", 50, 50), newCacheResults("stale", 0, 30), newCacheResults("expired", 10, 10)),
		newLatencyHistogram(metrics.OriginFirstByte, 1, 1), newLatencyHistogram(metrics.EdgeDuration, 0.2, 0.2)))
	idle := addLabel("origin", "idle", []seriesSpec{
		newCounter(metrics.OriginAttempts, 0, 0), newCounter(metrics.OriginRetries, 0, 0), newEdgeRequests("2xx", 0, 0),
		newCacheResults("stale", 0, 0), newCacheResults("expired", 0, 0),
		newCounter(metrics.OriginFirstByte+"_bucket", 0, 0).withLabel("le", "1"), newCounter(metrics.OriginFirstByte+"_bucket", 0, 0).withLabel("le", "+Inf"),
	})
	const length = warmUp + 4*minute
	test := ruleTest{Name: "values, and no NaN for an idle origin", Interval: promql.FormatDuration(Step),
		Input: buildInputs(append(all, idle...), minimalLabels, length, length)}
	for name, expected := range map[string]float64{
		RecordRatio: 0.25, RecordQueue: 0.5, RecordStaleRate: 0.15, RecordStaleHitRate: 0.75,
		RecordOriginP95: 0.95, RecordEdgeP50: 0.1, RecordLatencyGap: 0.85,
	} {
		test.Queries = append(test.Queries,
			queryCheck{"round(" + name + ", 0.001)", promql.FormatDuration(length),
				[]expectedSample{{mergeLabels(minimalLabels, originAlertLabels).String(), expected}}})
	}
	runPromtool(t, buildTestGroups(t), Step, []ruleTest{test})
}

func TestExporterDownKeepsFiringForHours(t *testing.T) {
	t.Parallel()
	const length = 3 * time.Hour
	neverUp := newGauge("up", 0, 0).asTargetSeries().withLabel("job", "monitoring/retry-exporter")
	runPromtool(t, filterGroups(buildTestGroups(t), AlertExporterDown), 30*second, []ruleTest{{
		Name: "one went down, one was never up", Interval: promql.FormatDuration(Step),
		Input: buildInputs([]seriesSpec{newGauge("up", 1, 0).asTargetSeries(), newGauge(metrics.BuildInfo, 1, absent).asTargetSeries(), neverUp},
			minimalLabels, length, length),
		Queries: []queryCheck{{"count by (job) (" + selectFiringAlerts([]string{AlertExporterDown}) + ")", promql.FormatDuration(length), []expectedSample{
			{`{job="proxies"}`, 1}, {`{job="monitoring/retry-exporter"}`, 1},
		}}},
	}})
}

func TestJobSelectorExcludesOtherJobs(t *testing.T) {
	t.Parallel()
	options := DefaultOptions()
	options.JobSelector = `job="job1"`
	groups, err := buildGroups(options)
	if err != nil {
		t.Fatal(err)
	}
	const length = warmUp + minute
	runPromtool(t, groups, Step, []ruleTest{{
		Name: "two jobs", Interval: promql.FormatDuration(Step),
		Input: buildInputs(repeatAcross("job", 2, newRetryingOrigin(100, 0.5, newGauge("up", 0, 0).asTargetSeries().withLabel("instance", "b"))),
			minimalLabels, length, length),
		Queries: []queryCheck{
			expectFiredAlerts(length, []string{`job="job0"`}),
			expectFiredAlerts(length, []string{`job="job1"`, `severity!="info"`}, AlertStorm, AlertExporterDown),
		},
	}})
}

func TestPoPAsExternalLabel(t *testing.T) {
	t.Parallel()
	groups, c := buildTestGroups(t), pageCases[0]
	r := findAlert(t, groups, c.alert, c.severity)
	test := c.buildFiringTest(r, minimalLabels)
	test.ExternalLabels = labels{"pop": "fra"}
	test.Alerts[0].Expected[0].Annotations = c.buildAnnotations(r, mergeLabels(minimalLabels, c.labels, test.ExternalLabels))
	runPromtool(t, filterGroups(groups, c.alert), Step, []ruleTest{test})
}

func findAlert(t *testing.T, groups []group, name string, s Severity) rule {
	t.Helper()
	rules := listRules(groups)
	i := slices.IndexFunc(rules, func(r rule) bool { return r.Alert == name && r.Labels.Severity == s.String() })
	if i < 0 {
		t.Fatalf("there is no alert %s with severity %s", name, s)
	}
	return rules[i]
}

func TestRunbookQueriesParse(t *testing.T) {
	queries := group{Name: "runbooks", Interval: "1m"}
	for _, alert := range listAlertNames(buildTestGroups(t)) {
		for i, query := range readRunbookQueries(t, alert) {
			queries.Rules = append(queries.Rules, newRecord(fmt.Sprint(alert, i), query))
		}
	}
	path := filepath.Join(t.TempDir(), "queries.yml")
	writeYAML(t, path, ruleFile{[]group{queries}})
	runPromtoolVersions(t, "check", "rules", path)
}

func TestCentralServerAggregatesPoPs(t *testing.T) {
	t.Parallel()
	options := DefaultOptions()
	options.GlobalOnly = true
	groups, err := buildGroups(options)
	if err != nil {
		t.Fatal(err)
	}
	received := newGauge("ALERTS", absent, 1).withLabel("alertname", AlertStorm).withLabel("alertstate", "firing").
		withLabel("severity", "critical").withLabel("instance", "")
	c := findPageCase(AlertStormManyPoPs, Critical)
	c.description = "ORIGIN has a retry ratio above 15% in 5 PoPs."
	c.buildInput = func(n float64) []seriesSpec { return repeatAcross("pop", int(n), []seriesSpec{received}) }
	runPromtool(t, groups, Step, []ruleTest{c.buildFiringTest(findAlert(t, groups, c.alert, c.severity), minimalLabels), c.buildInactiveTest(minimalLabels)})
}
