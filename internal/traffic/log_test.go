package traffic_test

import (
	"bytes"
	"encoding/json"
	"regexp"
	"strings"
	"testing"
	"time"

	"retry-exporter/internal/traffic"
)

var startTime = time.Date(2027, 1, 2, 12, 0, 0, 0, time.UTC)

func generateLog(t testing.TB, f traffic.Format, s traffic.Scenario, seed uint64, span time.Duration) ([]byte, traffic.Truth) {
	t.Helper()
	var out bytes.Buffer
	truth, err := traffic.New(f, s, seed, startTime).Copy(&out, span)
	if err != nil {
		t.Fatal(err)
	}
	return out.Bytes(), truth
}

func TestLogDependsOnlyOnTheSeed(t *testing.T) {
	for _, f := range traffic.ListFormats() {
		expected, _ := generateLog(t, f, traffic.NewSteadyScenario(100), 1, 3*time.Second)

		var got []byte
		log := traffic.New(f, traffic.NewSteadyScenario(100), 1, startTime)
		for _, step := range []time.Duration{1, 0, 299, 2450, 250} {
			got = append(got, log.Advance(step*time.Millisecond)...)
		}
		rest, _ := log.Finish()
		if !bytes.Equal(append(got, rest...), expected) {
			t.Errorf("%s: uneven Advance steps changed the log", f.Name)
		}
		if other, _ := generateLog(t, f, traffic.NewSteadyScenario(100), 2, 3*time.Second); bytes.Equal(other, expected) {
			t.Errorf("%s: seeds 1 and 2 produced the same log", f.Name)
		}
	}
}

func TestLinesAreWrittenWhenTheirRequestsEnd(t *testing.T) {
	log := traffic.New(traffic.NginxCustom, traffic.NewSteadyScenario(200), 1, startTime)
	for range 5 {
		timestamp := log.Now().Format("[02/Jan/2006:15:04:05 -0700]")
		lines := log.Advance(time.Second)
		if lineCount, matchCount := bytes.Count(lines, []byte("\n")), bytes.Count(lines, []byte(timestamp)); lineCount == 0 || matchCount != lineCount {
			t.Errorf("%d of %d lines have the time %s", matchCount, lineCount, timestamp)
		}
	}
}

func TestJSONFormatsAreValidJSON(t *testing.T) {
	for _, f := range []traffic.Format{
		traffic.NginxJSON, traffic.NginxCustomJSON, traffic.EnvoyJSON, traffic.VarnishJSON, traffic.WrapInDocker(traffic.NginxLTSV),
	} {
		lines, _ := generateLog(t, f, traffic.NewSteadyScenario(500), 1, time.Second)
		for line := range bytes.Lines(lines) {
			if !json.Valid(line) {
				t.Fatalf("%s wrote %s", f.Name, line)
			}
		}
	}
}

func TestFaultConfinesFailuresToItsSubject(t *testing.T) {
	for scope, subject := range map[traffic.FaultScope]string{
		traffic.ScopeHost: "10.0.0.3:8080", traffic.ScopeEndpoint: "/api/v1/quotes/*", traffic.ScopeClient: "203.0.113.7",
	} {
		for kind, status := range map[traffic.FailureKind]string{
			traffic.FailureRefusal: "502", traffic.FailureTimeout: "504", traffic.FailureErrorStatus: "503",
		} {
			scenario := traffic.Scenario{traffic.NewConstantOrigin("api", traffic.Conditions{
				Rate: 1000, FailureKind: kind, Fault: traffic.Fault{Scope: scope, TrafficShare: 0.3, FailureShare: 1},
			})}
			if actual := scenario.GetFaultSubject(0, scope); actual != subject {
				t.Errorf("GetFaultSubject returned %q, expected %q", actual, subject)
			}
			lines, truth := generateLog(t, traffic.NginxCustom, scenario, 1, time.Second)
			for line := range strings.Lines(string(lines)) {
				if strings.Contains(line, strings.TrimSuffix(subject, "*")) != strings.Contains(line, ` us="`+status+`"`) {
					t.Fatalf("expected status %s if and only if the line has %s: %s", status, subject, line)
				}
			}
			if failureCount := truth.Total.ServerErrors; failureCount < 250 || failureCount > 350 {
				t.Errorf("%s: %d of 1000 requests failed, expected about 300", subject, failureCount)
			}
		}
	}
}

func TestTruthEqualsPatternCounts(t *testing.T) {
	lines, truth := generateLog(t, traffic.NginxCustom, traffic.NewSteadyScenario(1000), 1, 2*time.Second)
	for pattern, expected := range map[string]int{
		`\n`:                    truth.Total.EdgeRequests,
		` pool=cart `:           truth.Origins["cart"].EdgeRequests,
		`:8080`:                 truth.Total.Attempts,
		`, [\d.]+:8080`:         truth.Total.Retries,
		`" 499 `:                truth.Total.Aborted,
		`[a-z]" us=`:            truth.Total.NoHost,
		`cs=(STALE|UPDATING)\n`: truth.Total.Stale,
	} {
		if got := len(regexp.MustCompile(pattern).FindAll(lines, -1)); got != expected || got == 0 {
			t.Errorf("%q occurs %d times, expected %d", pattern, got, expected)
		}
	}
}
