package rules

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"retry-exporter/metrics"
	"retry-exporter/parsers"
)

func TestStormScenarios(t *testing.T) {
	for _, s := range stormScenarios {
		t.Run(s.name, func(t *testing.T) {
			e := NewEvaluator(DefaultThresholds(), parsers.SignalRetries)
			checkScenario(t, s, s.simulateCounters(true), func(attempts, retries uint32) Severity {
				return e.EvaluateStep(&metrics.Second{Attempts: attempts, Retries: retries}).GetStormSeverity()
			})
		})
	}
}

func TestFailingScenarios(t *testing.T) {
	for _, s := range failingScenarios {
		t.Run(s.name, func(t *testing.T) {
			e := NewEvaluator(DefaultThresholds(), parsers.SignalStatus)
			checkScenario(t, s, s.simulateCounters(false), func(requests, failures uint32) Severity {
				if e.EvaluateStep(&metrics.Second{Edge: requests, EdgeFailed: failures}).Failing == PageInactive {
					return None
				}
				return Critical
			})
		})
	}
}

// checkScenario ends at the exporter's stop, since an Evaluator stops with its exporter.
func checkScenario(t *testing.T, s trafficScenario, counters []snapshot, evaluateStep func(total, bad uint32) Severity) {
	t.Helper()
	var last snapshot
	for i, c := range counters {
		elapsed := scenarioStart + time.Duration(i)*Step
		if s.stopAt > 0 && elapsed > s.stopAt {
			return
		}
		if c.missing {
			last = c
		}
		severity := evaluateStep(uint32(c.total-last.total), uint32(c.bad-last.bad))
		last = c
		for _, expectation := range s.expected {
			if elapsed >= expectation.from && elapsed <= expectation.to && (severity >= expectation.severity) != expectation.firing {
				t.Fatalf("at %s the severity is %s; expected %s firing: %t", elapsed, severity, expectation.severity, expectation.firing)
			}
		}
	}
}

func TestIncidents(t *testing.T) {
	for _, c := range incidentCases {
		t.Run(c.name, func(t *testing.T) {
			e := NewEvaluator(c.getOptions().Thresholds, parsers.AllSignals)
			for i, counts := range c.getSteps() {
				result, elapsed := e.EvaluateStep(&counts), scenarioStart+time.Duration(i+1)*Step
				for _, expectation := range c.expected {
					firing := result.GetStormSeverity() >= expectation.severity
					if expectation.alertName == AlertOriginFailing {
						firing = result.Failing != PageInactive
					}
					if elapsed >= expectation.from && elapsed <= expectation.to && firing != expectation.firing {
						t.Fatalf("at %s: %+v; expected %+v", elapsed, result, expectation)
					}
				}
			}
		})
	}
}

func TestRatioIsUnknownWithoutEnoughTraffic(t *testing.T) {
	e := NewEvaluator(DefaultThresholds(), parsers.SignalRetries)
	if ratio := e.EvaluateStep(&metrics.Second{Attempts: 10, Retries: 9}).Ratio; !math.IsNaN(ratio) {
		t.Errorf("the ratio of 10 attempts is %v", ratio)
	}
	if ratio := e.EvaluateStep(&metrics.Second{Attempts: 990, Retries: 191}).Ratio; ratio != 0.2 {
		t.Errorf("the ratio of 1000 attempts is %v, expected 0.2", ratio)
	}
}

func TestSkipStepsEqualsIdleSteps(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	skipping, stepping := NewEvaluator(DefaultThresholds(), parsers.AllSignals), NewEvaluator(DefaultThresholds(), parsers.AllSignals)
	for range 300 {
		maxCount := 1 + random.Uint32N(400)
		for range random.IntN(30) {
			total := random.Uint32N(maxCount)
			bad := random.Uint32N(total + 1)
			counts := &metrics.Second{Attempts: total, Retries: bad, ConnectRetries: bad, OriginRequests: total, OriginFailed: bad * (maxCount % 2)}
			if actual, expected := fmt.Sprint(skipping.EvaluateStep(counts)), fmt.Sprint(stepping.EvaluateStep(counts)); actual != expected {
				t.Fatalf("%s after SkipSteps, %s after idle steps", actual, expected)
			}
		}
		gap := random.Int64N(100)
		skipping.SkipSteps(gap)
		for i := range gap {
			idle := stepping.EvaluateStep(&metrics.Second{})
			if time.Duration(i+1)*Step >= MaxFiringAfterTraffic && (idle.GetStormSeverity() != None || idle.Failing != PageInactive) {
				t.Fatalf("%+v after %d idle steps", idle, i+1)
			}
		}
	}
	skipping.SkipSteps(math.MaxInt64)
	if result := skipping.EvaluateStep(&metrics.Second{Attempts: 1, Retries: 1}); !math.IsNaN(result.Ratio) {
		t.Errorf("%+v after an endless gap", result)
	}
}
