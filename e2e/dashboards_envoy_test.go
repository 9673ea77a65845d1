//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/api"
	v1 "github.com/prometheus/client_golang/api/prometheus/v1"
	"github.com/prometheus/common/model"

	"retry-exporter/e2e/harness"
	"retry-exporter/rules"
)

// serveEnvoyCounters serves the counters of a healthy cluster, one in a storm and a dead one, each
// with 1,000 requests/s. The rates are model-labelled, from Envoy's source.
func serveEnvoyCounters(t *testing.T) (address string) {
	start := time.Now().Add(-time.Hour)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		elapsed := time.Since(start).Seconds()
		for cluster, rates := range map[string][3]float64{"healthy": {1000, 10, 0}, "outbound|80||api.shop": {2000, 1000, 0}, "dead": {0, 2000, 3000}} {
			for i, counter := range []string{"total", "retry", "pending_failure_eject"} {
				fmt.Fprintf(w, "envoy_cluster_upstream_rq_%s{envoy_cluster_name=%q} %.0f\n", counter, cluster, rates[i]*elapsed)
			}
		}
	}))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func TestFleetDashboardOnEnvoyStats(t *testing.T) {
	t.Parallel()
	options := rules.DefaultOptions()
	options.EnvoyStats = true
	ruleFile, err := rules.GenerateFile(options)
	requireDashSuccess(t, err)
	envoy := serveEnvoyCounters(t)
	p := harness.StartPrometheus(t, harness.PrometheusOptions{Targets: []string{envoy}, TargetPoPs: map[string]string{envoy: "ams"}, ScrapeInterval: time.Second,
		RuleFiles: []string{harness.WriteFile(t, filepath.Join(t.TempDir(), "rules.yml"), string(ruleFile))}})
	p.Await(func() error {
		// A rate is too low until its window is full.
		if len(p.Query(rules.RecordAttempts+`{origin="dead"} offset 5s > 2900`)) == 0 {
			return fmt.Errorf("%s has not reached the dead cluster's rate", rules.RecordAttempts)
		}
		return nil
	})
	client, err := api.NewClient(api.Config{Address: p.URL})
	requireDashSuccess(t, err)
	view := dashView{dashPrometheus: &dashPrometheus{t: t, api: v1.NewAPI(client)}, step: 5 * time.Second, endTime: model.TimeFromUnix(time.Now().Unix())}

	fleet := view.openLink("/d/" + rules.DashboardFleet)
	variables := fleet.listVariableOptions()
	expectDashEqual(fleet, "sources", variables["source"], []string{"envoy-stats"})
	expectDashEqual(fleet, "origins", variables["origin"], []string{"dead", "healthy", "outbound|80||api.shop"})
	fleet.expectValueInRange("Highest retry ratio", "A", 0.66, 0.67)
	fleet.expectValueInRange("Pages firing", "A", 2, 2)
	fleet.expectValueInRange("Origins by retry ratio", "A", 0.009, 0.011, "origin=healthy")
	fleet.expectValueInRange("Origins by retry ratio", "D", 2700, 3300, "origin=dead")
	fleet.expectValueInRange("PoPs by retry ratio", "B", 0.49, 0.51, "pop=ams")
	fleet.expectValueInRange("Worst origins, PoP by PoP", "A", 0.66, 0.67, "origin=dead")
	fleet.expectValueInRange("Retry ratio of the 10 worst origins", "A", 0.66, 0.67, "origin=dead")
	fleet.expectValueInRange("Edge requests, attempts and retries, by tier", "C", 2700, 3300)
	view.openLink("/d/"+rules.DashboardFleet+"?var-origin=healthy").expectValueInRange("Pages firing", "A", 0, 0)

	pages := p.ListFiring(rules.AlertStorm, "severity=critical", "origin=outbound|80||api.shop")
	if len(pages) != 1 {
		t.Fatalf("got the pages %v, expected one", pages)
	}
	linked := view.openLink(strings.TrimPrefix(string(pages[0].Annotations["dashboard_url"]), options.GrafanaURL))
	linked.expectValueInRange("Highest retry ratio", "A", 0.49, 0.51)
	linked.expectValueInRange("Firing alerts", "A", float64(rules.Critical), float64(rules.Critical), "alertname="+rules.AlertStorm)
}
