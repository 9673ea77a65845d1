//go:build e2e

package rules

import (
	"slices"
	"strings"
	"testing"

	"retry-exporter/internal/promql"
	"retry-exporter/metrics"
)

func newDiagnosis(instance, cause string) seriesSpec {
	return newGauge(metrics.OriginDiagnosis, absent, 1).withLabel("instance", instance).withLabel("cause", cause)
}

func newHostDiagnosis(instance, host string) seriesSpec {
	return newDiagnosis(instance, "host").withLabel("host", host)
}

// DETAILS in an expected description stands for the alert's own sentences.
const (
	hostDescription = `A host is failing ("a:80"); first step: take it out of the pool, and leave retries on. DETAILS`
	slowDescription = "Attempts time out on every host; first step: turn retries off, and cap concurrency. DETAILS"
)

// buildDescriptionTest expects c's alert to have the description, 90 s into an incident with the extra series.
func buildDescriptionTest(t *testing.T, c alertCase, name, description string, extraSeries ...seriesSpec) ruleTest {
	const length = warmUp + 90*second
	alertLabels := mergeLabels(fullLabels, c.labels).dropEmpty()
	expected := c.buildAnnotations(findAlert(t, buildTestGroups(t), c.alert, c.severity), alertLabels)
	details, _, _ := strings.Cut(expected.Description, " First step: ")
	expected.Description = strings.Replace(description, "DETAILS", details, 1)
	return ruleTest{
		Name: name, Interval: promql.FormatDuration(Step),
		Input: buildInputs(append(c.buildInput(c.firingInput), extraSeries...), fullLabels, length, length),
		Alerts: []alertCheck{{c.alert, promql.FormatDuration(length),
			[]expectedAlert{{mergeLabels(alertLabels, labels{"severity": c.severity.String()}), expected}}}},
	}
}

func findPageCase(alert string, severity Severity) alertCase {
	return pageCases[slices.IndexFunc(pageCases, func(c alertCase) bool { return c.alert == alert && c.severity == severity })]
}

func TestDescriptionStartsWithTheCause(t *testing.T) {
	t.Parallel()
	var tests []ruleTest
	addTest := func(name, description string, series ...seriesSpec) {
		tests = append(tests, buildDescriptionTest(t, findPageCase(AlertStorm, Warning), name, description, series...))
	}
	for cause, description := range map[string]string{
		"endpoint": "One endpoint fails on every host; first step: stop retrying that endpoint. " +
			"`retry-exporter analyze` on the log names the endpoint, as does the live page of `run --show-endpoints`. DETAILS",
		"client":        "One client's requests fail; first step: limit that client. `retry-exporter analyze --show-clients` on the log names the client. DETAILS",
		"traffic_surge": "Traffic surged before the failures; first step: shed load. DETAILS",
		"origin_down":   "Every host refuses connections, or none is live; first step: serve stale, and repair the origin. DETAILS",
		"origin_errors": "Every host answers with errors; first step: turn retries off, and check the last deploy. DETAILS",
		"unknown":       "The log does not show the cause; first step: see whether one host is down or all are slow. DETAILS",
		"from_a_newer_exporter": "DETAILS First step: see whether one host is down or all are slow. Remove a dead host. " +
			"If all are slow, cut the retry budget now, before it pages at 30%.",
	} {
		addTest(cause, description, newDiagnosis("a", cause))
	}
	addTest("special characters in the host", strings.Replace(hostDescription, "a:80", `\"{{ $value }}\n%s`, 1), newHostDiagnosis("a", "\"{{ $value }}\n%s"))
	addTest("host on the target too", hostDescription, newHostDiagnosis("a", "edge-1").withLabel("exported_host", "a:80"))
	addTest("a missing field", `The log does not show the cause (missing field: "path"); first step: see whether one host is down or all are slow. DETAILS`,
		newDiagnosis("a", "unknown").withLabel("missing_field", "path"))
	addTest("the majority", slowDescription, newDiagnosis("a", "origin_slow"), newDiagnosis("b", "origin_slow"), newHostDiagnosis("c", "a:80"))
	addTest("a majority that differs on the host", hostDescription, newHostDiagnosis("a", "a:80"), newHostDiagnosis("b", "a:80"), newHostDiagnosis("c", "b:80"),
		newHostDiagnosis("d", "c:80"), newDiagnosis("e", "client"), newDiagnosis("f", "client"), newDiagnosis("g", "client"))
	addTest("a known cause before unknown", slowDescription, newDiagnosis("a", "unknown"), newDiagnosis("b", "unknown"), newDiagnosis("c", "origin_slow"))
	addTest("another origin's cause", slowDescription, newDiagnosis("a", "origin_slow"),
		newDiagnosis("a", "client").withLabel("origin", "other"), newDiagnosis("b", "client").withLabel("origin", "other"))
	addTest("self-sustaining", slowDescription+" The storm sustains itself: load from clients is back to normal, while attempts stay high and goodput low.",
		newDiagnosis("a", "origin_slow"), newGauge(metrics.OriginSelfSustaining, absent, 1))
	tests = append(tests, buildDescriptionTest(t, findPageCase(AlertOriginFailing, Critical), AlertOriginFailing, slowDescription, newDiagnosis("a", "origin_slow")))
	runPromtool(t, generateGroups(t, DefaultOptions(), AlertStorm, AlertOriginFailing, recordDiagnosis, recordSelfSustaining), Step, tests)
}

func TestFailoverHasOneFirstStep(t *testing.T) {
	t.Parallel()
	const (
		failover    = " Client requests failing: 0%. This is a failover: the retries follow failed connects, and under 1% of requests fail."
		keepRetries = " Leave retries on: they are what keeps clients from seeing errors."
	)
	buildTest := func(name, description string, series ...seriesSpec) ruleTest {
		test := buildDescriptionTest(t, findPageCase(AlertStorm, Warning), name, description, append(series,
			newCounter(metrics.OriginRetryCauses, 0, 150).withLabel("cause", "connect"), newEdgeRequests("2xx", 849, 849), newEdgeRequests("5xx", 0, 0),
			newOriginRequests("success", 849, 849), newOriginRequests("failure", 0, 0))...)
		test.Alerts[0].Expected[0].Annotations.Summary = "A host of an origin is down, and requests fail over to the others."
		return test
	}
	const withoutCause = "DETAILS" + failover + " First step: take the dead host out of the pool." + keepRetries
	runPromtool(t, generateGroups(t, DefaultOptions(), AlertStorm, RecordFailover, recordDiagnosis), Step, []ruleTest{
		buildTest("a host", hostDescription+failover+keepRetries, newHostDiagnosis("a", "a:80")),
		buildTest("a contradicting cause", withoutCause, newDiagnosis("a", "origin_slow")),
		buildTest("no diagnosis", withoutCause),
	})
}

func TestCentralServerGivesTheCause(t *testing.T) {
	t.Parallel()
	options := DefaultOptions()
	options.GlobalOnly = true
	c := findPageCase(AlertStormManyPoPs, Critical)
	c.description = "ORIGIN has a retry ratio above 15% in 5 PoPs."
	c.buildInput = func(n float64) []seriesSpec {
		return repeatAcross("pop", int(n), addLabel("instance", "", []seriesSpec{
			newGauge("ALERTS", absent, 1).withLabel("alertname", AlertStorm).withLabel("alertstate", "firing").withLabel("severity", "critical"),
			newGauge(recordDiagnosis, absent, 1).withLabel("cause", "origin_slow"),
		}))
	}
	minority := newGauge(recordDiagnosis, absent, 4).withLabel("instance", "").withLabel("cause", "client")
	runPromtool(t, generateGroups(t, options, c.alert), Step, []ruleTest{buildDescriptionTest(t, c, "five PoPs", slowDescription, minority)})
}

func TestChangeOfCauseStartsNoNewAlert(t *testing.T) {
	t.Parallel()
	const length = warmUp + minute
	storm := []seriesSpec{newCounter(metrics.OriginAttempts, 100, 100), newCounter(metrics.OriginRetries, 50, 50),
		newGauge(metrics.OriginDiagnosis, 1, absent).withLabel("cause", "origin_errors"), newDiagnosis("a", "origin_slow")}
	alertLabels := mergeLabels(minimalLabels, originAlertLabels)
	runPromtool(t, generateGroups(t, DefaultOptions(), AlertStorm, recordDiagnosis), Step, []ruleTest{{
		Name: "errors, then timeouts", Interval: promql.FormatDuration(Step), Input: buildInputs(storm, minimalLabels, length, length),
		Queries: []queryCheck{expectFiringThroughout(AlertStorm, Critical, alertLabels, minute, length), expectFiringThroughout(AlertStorm, Warning, alertLabels, minute, length)},
	}})
}

func TestHostAlertStaysInactive(t *testing.T) {
	t.Parallel()
	const length = warmUp + 3*minute
	sharedHost := repeatAcross("origin", 6, newRetryingOrigin(4, 0.5, newFailingHost(1), newOriginRequests("success", 2, 2)))
	runPromtool(t, generateGroups(t, DefaultOptions(), AlertOriginHostFailing, AlertStormManyOrigins), Step, []ruleTest{{
		Name: "a host that fails for 25 s", Interval: promql.FormatDuration(Step),
		Input:   buildInputs([]seriesSpec{newFailingHost(1), newOriginRequests("success", 50, 50)}, minimalLabels, 25*second, length),
		Queries: []queryCheck{expectFiredAlerts(length, nil)},
	}, {
		Name: "a host that many quiet origins share", Interval: promql.FormatDuration(Step), Input: buildInputs(sharedHost, minimalLabels, length, length),
		Queries: []queryCheck{expectInactiveThroughout(AlertOriginHostFailing, Warning, warmUp+minute, length)},
	}})
}
