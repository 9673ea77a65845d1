//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"time"

	"retry-exporter/e2e/harness"
	"retry-exporter/metrics"
	"retry-exporter/rules"
)

// TestReportTimesMatchPrometheus compares the alert times of Prometheus, during a storm on
// real nginx, with those of analyze.
func TestReportTimesMatchPrometheus(t *testing.T) {
	t.Parallel()
	const tolerance = 10 * time.Second
	s := alertScenario{origin: "app", directives: alertRetries}.startServers(t)
	s.exporter = harness.StartExporter(t, harness.ExporterOptions{Args: []string{"run", s.getLogPath()}})
	prometheus := harness.StartPrometheus(t, harness.PrometheusOptions{Targets: []string{s.exporter.Addr}, RuleFiles: []string{getCommittedRulesPath(t)}})
	load := harness.StartLoad(t, harness.LoadOptions{URL: s.nginx.URL, Rate: 60})
	harness.WaitUntil(t, time.Minute, func() error { return prometheus.Query("count("+rules.RecordRatio+")").Expect(1, "") })

	firingTimes := map[string]time.Time{}
	// A third of the first tries fail, which is 1 retry in 4 attempts, and then all of them.
	for i, severity := range []string{rules.Warning.String(), rules.Critical.String()} {
		s.origin.SetBehaviour(failFirstTries(1, int64(3-2*i)))
		harness.WaitUntil(t, 3*time.Minute, func() error {
			var found bool
			if firingTimes[severity], found = prometheus.FindFirstFiring(rules.AlertStorm, "severity="+severity); !found {
				return fmt.Errorf("%s (%s) has not fired", rules.AlertStorm, severity)
			}
			return nil
		})
	}
	load.Stop()
	s.nginx.Stop()

	type alert struct {
		Name, Severity, Origin string
		Start                  time.Time
	}
	var report struct {
		Totals struct {
			Attempts int `json:"origin_attempts"`
		}
		Alerts []alert
	}
	if err := json.Unmarshal([]byte(harness.RunCommand(t, harness.GetExporterBinary(t), "analyze", "--output=json", s.getLogPath())), &report); err != nil {
		t.Fatal(err)
	}
	for severity, expected := range firingTimes {
		i := slices.IndexFunc(report.Alerts, func(a alert) bool { return a.Name == rules.AlertStorm && a.Severity == severity && a.Origin == s.name })
		if i < 0 {
			t.Fatalf("no %s alert in %+v", severity, report.Alerts)
		}
		offset := report.Alerts[i].Start.Sub(expected)
		if t.Logf("%s: the report's time is %s from Prometheus's", severity, offset.Round(100*time.Millisecond)); offset.Abs() > tolerance {
			t.Errorf("the offset exceeds the tolerance of %s", tolerance)
		}
	}
	// An attempt that nginx started as the load stopped may not have reached the origin.
	if expected := len(s.origin.Deliveries()); report.Totals.Attempts < expected || report.Totals.Attempts > expected+5 {
		t.Errorf("%d attempts, and the origin saw %d", report.Totals.Attempts, expected)
	}
	harness.WaitUntil(t, time.Minute, func() error {
		if live, _ := s.exporter.Scrape().Sum(metrics.OriginAttempts); int(live) != report.Totals.Attempts {
			return fmt.Errorf("run counted %v attempts, and analyze %d", live, report.Totals.Attempts)
		}
		return nil
	})
}
