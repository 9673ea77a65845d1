//go:build e2e

package rules

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"retry-exporter/internal/promql"
	"retry-exporter/metrics"
)

func generateGroups(t *testing.T, options Options, alertNames ...string) []group {
	t.Helper()
	groups, err := buildGroups(options)
	if err != nil {
		t.Fatal(err)
	}
	return filterGroups(groups, alertNames...)
}

func TestIncidentsInPromQL(t *testing.T) {
	t.Parallel()
	for _, c := range incidentCases {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			steps := c.getSteps()
			buildCounter := func(metric string, extra labels, getCount func(*metrics.Second) uint32) inputSeries {
				values := []float64{0}
				for i := range steps {
					values = append(values, values[i]+float64(getCount(&steps[i])))
				}
				return newInputSeries(metric, mergeLabels(minimalLabels, extra), values)
			}
			test := ruleTest{Name: c.name, Interval: promql.FormatDuration(Step), Input: []inputSeries{
				buildCounter(metrics.OriginAttempts, nil, func(s *metrics.Second) uint32 { return s.Attempts }),
				buildCounter(metrics.OriginRetries, nil, func(s *metrics.Second) uint32 { return s.Retries }),
				buildCounter(metrics.OriginRetryCauses, labels{"cause": "connect"}, func(s *metrics.Second) uint32 { return s.ConnectRetries }),
				buildCounter(metrics.OriginRequests, labels{"outcome": "success"}, func(s *metrics.Second) uint32 { return s.OriginRequests - s.OriginFailed }),
				buildCounter(metrics.OriginRequests, labels{"outcome": "failure"}, func(s *metrics.Second) uint32 { return s.OriginFailed }),
				buildCounter(metrics.EdgeRequests, labels{"status_class": "2xx"}, func(s *metrics.Second) uint32 { return s.Edge - s.EdgeFailed }),
				buildCounter(metrics.EdgeRequests, labels{"status_class": "5xx"}, func(s *metrics.Second) uint32 { return s.EdgeFailed }),
			}}
			for _, expectation := range c.expected {
				from, to := expectation.from-scenarioStart, min(expectation.to-scenarioStart, time.Duration(len(steps))*Step)
				check := expectInactiveThroughout(expectation.alertName, expectation.severity, from, to)
				if expectation.firing {
					check = expectFiringThroughout(expectation.alertName, expectation.severity,
						mergeLabels(minimalLabels, originAlertLabels, labels{"escalated_from": expectation.escalatedFrom}), from, to)
				}
				test.Queries = append(test.Queries, check)
			}
			runPromtool(t, generateGroups(t, c.getOptions(), AlertStorm, AlertOriginFailing), Step, []ruleTest{test})
		})
	}
}

func TestPageHoldsWhileOneReplicaIsUnreachable(t *testing.T) {
	t.Parallel()
	const length = warmUp + 7*minute
	buildTest := func(name string, up float64, holdsFor, endsBy time.Duration) ruleTest {
		storming := []seriesSpec{newCounter(metrics.OriginAttempts, 1000, absent),
			newCounter(metrics.OriginRetries, 500, absent), newGauge("up", 1, up).asTargetSeries()}
		return ruleTest{
			Name: name, Interval: promql.FormatDuration(Step),
			Input: buildInputs(slices.Concat(storming, addLabel("instance", "b", newRetryingOrigin(100, 0.01))), minimalLabels, length, length),
			Queries: []queryCheck{
				expectFiringThroughout(AlertStorm, Critical, mergeLabels(minimalLabels, originAlertLabels), minute, warmUp+holdsFor),
				expectInactiveThroughout(AlertStorm, Critical, warmUp+endsBy, length),
			},
		}
	}
	runPromtool(t, generateGroups(t, DefaultOptions(), AlertStorm), Step, []ruleTest{
		buildTest("its scrapes fail", 0, 280*second, 5*minute),
		buildTest("it has left service discovery", absent, 75*second, 90*second),
	})
}

func TestManyOriginsSuppressesOnlyItsMembers(t *testing.T) {
	t.Parallel()
	const incidentLength, length = 8 * minute, warmUp + 15*minute
	input := buildInputs(repeatAcross("origin", 6, newRetryingOrigin(4, 0.5)), minimalLabels, incidentLength, length)
	// The origin api joins three minutes later.
	for metric, rates := range map[string][2]float64{metrics.OriginAttempts: {10, 10}, metrics.OriginRetries: {0, 5}} {
		values := []float64{0}
		for elapsed := Step; elapsed <= length; elapsed += Step {
			rate := rates[0]
			if elapsed > warmUp+3*minute && elapsed <= warmUp+incidentLength {
				rate = rates[1]
			}
			values = append(values, values[len(values)-1]+rate*Step.Seconds())
		}
		input = append(input, newInputSeries(metric, minimalLabels, values))
	}
	runPromtool(t, generateGroups(t, DefaultOptions(), AlertStorm, AlertStormManyOrigins), Step, []ruleTest{{
		Name: "six members and a later origin", Interval: promql.FormatDuration(Step), Input: input,
		Queries: []queryCheck{
			expectFiredAlerts(length, []string{`origin!="api"`}, AlertStormManyOrigins),
			expectFiringThroughout(AlertStorm, Critical, mergeLabels(minimalLabels, originAlertLabels), warmUp+4*minute, warmUp+incidentLength),
		},
	}})
}

func TestFailoverInManyPoPsFollowsItsSeverity(t *testing.T) {
	t.Parallel()
	const length = warmUp + 3*minute
	failover := newRetryingOrigin(150, 1.0/3, newCounter(metrics.OriginRetryCauses, 0, 49).withLabel("cause", "connect"),
		newOriginRequests("success", 100, 100), newOriginRequests("failure", 0, 0))
	for severity, pages := range map[Severity][]string{Critical: {AlertStorm, AlertStormManyPoPs}, Warning: nil} {
		t.Run(severity.String(), func(t *testing.T) {
			options := DefaultOptions()
			options.Thresholds.FailoverSeverity = severity
			runPromtool(t, generateGroups(t, options, AlertStormManyPoPs), Step, []ruleTest{{
				Name: "one host down", Interval: promql.FormatDuration(Step), Input: buildInputs(repeatAcross("pop", 5, failover), minimalLabels, 2*minute, length),
				Queries: []queryCheck{expectFiredAlerts(length, []string{`severity="critical"`}, pages...),
					expectFiredAlerts(length, []string{`severity="warning"`}, AlertStorm)},
			}})
		})
	}
}

func TestLongEvaluationIntervals(t *testing.T) {
	t.Parallel()
	const incidentLength, length = 10 * minute, warmUp + 20*minute
	for _, interval := range []time.Duration{30 * second, minute} {
		t.Run(promql.FormatDuration(interval), func(t *testing.T) {
			options := DefaultOptions()
			options.Interval = interval
			var tests []ruleTest
			addTest := func(name string, all []seriesSpec, alertName string, pagesBy time.Duration) {
				test := ruleTest{Name: name, Interval: promql.FormatDuration(Step), Input: buildInputs(all, minimalLabels, incidentLength, length),
					Queries: []queryCheck{expectFiredAlerts(length, nil)}}
				if alertName != "" {
					pages := fmt.Sprintf("sum(count_over_time(%s[%s]))", selectFiringPages([]string{alertName}),
						promql.FormatDuration(incidentLength-pagesBy+second))
					test.Queries = []queryCheck{
						{pages, promql.FormatDuration(warmUp + incidentLength), []expectedSample{{"{}", float64((incidentLength-pagesBy)/interval + 1)}}},
						expectInactiveThroughout(alertName, Critical, warmUp+incidentLength+5*minute, length),
					}
				}
				tests = append(tests, test)
			}
			addTest("3 attempts/s at 50%", newRetryingOrigin(3, 0.5), AlertStorm, 4*minute)
			addTest("200 attempts/s at 50%", newRetryingOrigin(200, 0.5), AlertStorm, minute)
			addTest("6 requests/s at 10%", newRetryingOrigin(6/0.9, 0.1), "", 0)
			addTest("an outage", []seriesSpec{newOriginRequests("success", 15, 0), newOriginRequests("failure", 0, 15)}, AlertOriginFailing, 2*minute)
			runPromtool(t, generateGroups(t, options, AlertStorm, AlertOriginFailing), interval, tests)
		})
	}
}
