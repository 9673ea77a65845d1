//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"text/tabwriter"
	"time"

	"retry-exporter/e2e/harness"
	"retry-exporter/metrics"
	"retry-exporter/rules"
)

const (
	stormBaselineDuration    = 20 * time.Second // Before the stall.
	stormObservationDuration = 45 * time.Second // From the start of the stall.
	stormRecoveryWindow      = 10 * time.Second // The end of the observation, which shows whether the stack has recovered.
)

// stormOutcome is one run of the experiment. Counts are the origin's and the clients' own.
type stormOutcome struct {
	baselineRate, endRate      float64 // Attempts per second.
	requestCount, failureCount int
	attempts, retries          int
	endRequestCount            int
	endFailureCount            int
	lastFailure                time.Duration // From the start of the stall to that of the last failed request.
	stormPage, anyPage         string
}

func (o stormOutcome) loadFactor() float64 { return float64(o.attempts) / float64(o.requestCount) }
func (o stormOutcome) hasRecovered() bool  { return o.endFailureCount*100 <= o.endRequestCount }

// TestStorm puts nginx in front of Varnish in front of an origin that stalls
// once, first with naive configs and then with the safe ones.
func TestStorm(t *testing.T) {
	var naive, safe stormOutcome
	t.Run("naive", func(t *testing.T) {
		origin := startProbedOrigin(t, stormWorkers, newStallBehaviour(time.Time{}))
		shield := startNaiveVarnish(t, origin.Addrs)
		naive = runStorm(t, origin, shield, buildNaiveNginxConfig([]string{shield.Addr, shield.Addr}, "3s"))
		if naive.loadFactor() < 3 || naive.stormPage == stormNoPage {
			t.Errorf("load %.2f times, page: %s; expected 3 times or more, and a page", naive.loadFactor(), naive.stormPage)
		}
	})
	t.Run("safe", func(t *testing.T) {
		origin := startProbedOrigin(t, stormWorkers, newStallBehaviour(time.Time{}))
		shield := harness.StartVarnish(t, harness.VarnishOptions{VCL: buildSafeVCL(t, origin.Addrs)})
		safe = runStorm(t, origin, shield, buildSafeNginxConfig(t, []string{shield.Addr, shield.Addr}))
		// Retries are compared with first attempts, since rejected requests would lower the load factor.
		if safe.retries*10 > safe.attempts-safe.retries || safe.stormPage != stormNoPage || !safe.hasRecovered() {
			t.Errorf("got %+v, expected 10%% more load at most, no page, and a recovery", safe)
		}
	})
	if naive.requestCount > 0 && safe.requestCount > 0 {
		printStormTable(naive, safe)
	}
}

func runStorm(t *testing.T, origin probedOrigin, shield *harness.Varnish, edgeConfig string) stormOutcome {
	t.Helper()
	edge := harness.StartNginx(t, harness.NginxOptions{Config: edgeConfig})
	config := harness.WriteFile(t, filepath.Join(harness.MakeTempDir(t), "exporter.yml"), fmt.Sprintf(`sources:
  - {proxy: nginx, format: nginx-retry, logs: [%q], labels: {tier: edge}}
  - {proxy: varnish, format: varnish-retry, logs: [%q], labels: {tier: shield}}
`, filepath.Join(edge.Dir, "retry.log"), startSafeVarnishLog(t, shield)))
	exporter := harness.StartExporter(t, harness.ExporterOptions{Args: []string{"run", "--config.file=" + config}})
	prometheus := harness.StartPrometheus(t, harness.PrometheusOptions{
		Targets: []string{exporter.Addr}, RuleFiles: []string{getCommittedRulesPath(t)},
	})

	loadFactor := harness.StartLoad(t, harness.LoadOptions{URL: edge.URL, Rate: stormRate})
	time.Sleep(stormBaselineDuration)
	stall := time.Now()
	origin.SetBehaviour(newStallBehaviour(stall.Add(stormStallDuration)))
	time.Sleep(stormObservationDuration)
	results := loadFactor.Stop()

	outcome := computeStormOutcome(origin.Deliveries(), results, stall)
	outcome.stormPage = formatPageDelay(prometheus, rules.AlertStorm, stall)
	outcome.anyPage = formatPageDelay(prometheus, "", stall)
	// The absence of a page is significant only if the exporter counted the traffic.
	harness.WaitUntil(t, 30*time.Second, func() error {
		return exporter.Scrape().Expect(origin.Deliveries().Attempts(), metrics.OriginAttempts, "source=varnish")
	})
	if len(prometheus.Query(rules.RecordRatio)) == 0 {
		t.Error("Prometheus has no retry ratio")
	}
	return outcome
}

func computeStormOutcome(deliveries harness.Deliveries, results []harness.Result, stall time.Time) (o stormOutcome) {
	end := stall.Add(stormObservationDuration)
	recoveryStart := end.Add(-stormRecoveryWindow)
	o.baselineRate = float64(len(filterByArrival(deliveries, stall.Add(-stormBaselineDuration), stall))) / stormBaselineDuration.Seconds()
	o.endRate = float64(len(filterByArrival(deliveries, recoveryStart, end))) / stormRecoveryWindow.Seconds()
	observed := filterByArrival(deliveries, stall, end)
	o.attempts, o.retries = observed.Attempts(), observed.Retries()
	o.requestCount, o.failureCount = countClientResults(results, stall, end)
	o.endRequestCount, o.endFailureCount = countClientResults(results, recoveryStart, end)
	for _, r := range results {
		if r.Failed() {
			o.lastFailure = max(o.lastFailure, r.StartedAt.Sub(stall))
		}
	}
	return o
}

const stormNoPage = "none"

func formatPageDelay(prometheus *harness.Prometheus, alert string, stall time.Time) string {
	if at, fired := prometheus.FindFirstFiring(alert, "severity=critical"); fired {
		return fmt.Sprintf("after %.0f s", at.Sub(stall).Seconds())
	}
	return stormNoPage
}

func printStormTable(naive, safe stormOutcome) {
	fmt.Printf("\n%d requests/s; the origin has %d workers at %s a request, and stalls for %s.\n"+
		"Counted by the origin and the clients, over the %s from the start of the stall.\n\n",
		stormRate, stormWorkers, stormServiceTime, stormStallDuration, stormObservationDuration)
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "\tnaive\tsafe")
	printRow := func(name string, formatCell func(stormOutcome) string) {
		fmt.Fprintf(table, "%s\t%s\t%s\n", name, formatCell(naive), formatCell(safe))
	}
	printRow("Client requests", func(o stormOutcome) string { return fmt.Sprint(o.requestCount) })
	printRow("Failed for the client", func(o stormOutcome) string {
		return fmt.Sprintf("%d (%.0f%%)", o.failureCount, 100*float64(o.failureCount)/float64(o.requestCount))
	})
	printRow("Attempts at the origin", func(o stormOutcome) string { return fmt.Sprint(o.attempts) })
	printRow("Of those, retries", func(o stormOutcome) string { return fmt.Sprint(o.retries) })
	printRow("Attempts per client request", func(o stormOutcome) string { return fmt.Sprintf("%.2f", o.loadFactor()) })
	printRow("Attempts/s before the stall", func(o stormOutcome) string { return fmt.Sprintf("%.0f", o.baselineRate) })
	printRow("Attempts/s in the last "+stormRecoveryWindow.String(), func(o stormOutcome) string { return fmt.Sprintf("%.0f", o.endRate) })
	printRow("Recovery", func(o stormOutcome) string {
		if !o.hasRecovered() {
			return "none"
		}
		return fmt.Sprintf("after %.1f s", o.lastFailure.Seconds())
	})
	printRow("RetryStorm page", func(o stormOutcome) string { return o.stormPage })
	printRow("Any page", func(o stormOutcome) string { return o.anyPage })
	table.Flush()
	fmt.Println()
}
