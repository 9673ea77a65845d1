//go:build e2e

package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/prometheus/client_golang/api/prometheus/v1"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"retry-exporter/e2e/harness"
)

// fleetEngine is a running store and rule evaluator, which may be one server.
type fleetEngine struct {
	t                *testing.T
	storeURL         string
	rulesURL         string
	evaluationMetric string // the time that each group's evaluations took
	groupLabel       model.LabelName
}

func startFleetPrometheus(t *testing.T, scrapeConfig string) fleetEngine {
	dir := harness.MakeTempDir(t)
	config := harness.WriteFile(t, filepath.Join(dir, "prometheus.yml"), fmt.Sprintf("%srule_files: [%q]\n", scrapeConfig, getCommittedRulesPath(t)))
	server := startFleetServer(t, harness.FindProgram(t, cmp.Or(os.Getenv("PROMETHEUS_BIN"), "prometheus"), "prometheus"),
		"--web.listen-address", "/-/ready", "--config.file="+config, "--storage.tsdb.path="+dir)
	return fleetEngine{t, server, server, "prometheus_rule_group_last_duration_seconds", "rule_group"}
}

// startFleetVictoria uses the flags that docs/fleet.md asks for.
func startFleetVictoria(t *testing.T, scrapeConfig string) fleetEngine {
	dir := harness.MakeTempDir(t)
	config := harness.WriteFile(t, filepath.Join(dir, "scrape.yml"), scrapeConfig)
	store := startFleetServer(t, harness.FindProgram(t, "victoria-metrics", "victoria-metrics"), "-httpListenAddr", "/health",
		"-promscrape.config="+config, "-storageDataPath="+filepath.Join(dir, "data"), "-search.latencyOffset=3s",
		"-search.maxQueueDuration=1m") // On a busy machine, wait rather than answer 503.
	vmalert := startFleetServer(t, harness.FindProgram(t, "vmalert", "victoria-metrics"), "-httpListenAddr", "/health",
		"-rule="+getCommittedRulesPath(t), "-datasource.url="+store, "-remoteWrite.url="+store, "-remoteWrite.flushInterval=1s", "-datasource.queryTimeAlignment=false",
		"-notifier.url=http://"+harness.StartHTTPServer(t, func(http.ResponseWriter, *http.Request) {}))
	return fleetEngine{t, store, vmalert, "vmalert_iteration_duration_seconds", "group"}
}

func startFleetServer(t *testing.T, program, listenFlag, readyPath string, args ...string) (base string) {
	addr := harness.ReserveAddr(t)
	harness.StartProcess(t, exec.Command(program, append(args, listenFlag+"="+addr)...)).Await(func() error {
		response, err := http.Get("http://" + addr + readyPath)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return fmt.Errorf("%s answers %s", program, response.Status)
		}
		return nil
	})
	return "http://" + addr
}

func fetchAPIData[T any](t *testing.T, address string) T {
	t.Helper()
	var body struct{ Data T }
	response := harness.SendRequest(t, http.MethodGet, address)
	if err := json.Unmarshal([]byte(response.Body), &body); err != nil || response.Status != http.StatusOK {
		t.Fatalf("%s answers %d (%v): %s", address, response.Status, err, response.Body)
	}
	return body.Data
}

func (e fleetEngine) runQuery(expr string) harness.Samples {
	return fetchAPIData[struct{ Result harness.Samples }](e.t, e.storeURL+"/api/v1/query?query="+url.QueryEscape(expr)).Result
}

func (e fleetEngine) listAlerts() []v1.Alert {
	return fetchAPIData[v1.AlertsResult](e.t, e.rulesURL+"/api/v1/alerts").Alerts
}

// reportGroups fails for a rule that could not be evaluated, and prints what each group costs.
func (e fleetEngine) reportGroups() {
	type group struct {
		Rules []struct{ Name, LastError string }
	}
	for _, g := range fetchAPIData[struct{ Groups []group }](e.t, e.rulesURL+"/api/v1/rules").Groups {
		for _, r := range g.Rules {
			if r.LastError != "" {
				e.t.Errorf("%s: %s", r.Name, r.LastError)
			}
		}
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(harness.SendRequest(e.t, http.MethodGet, e.rulesURL+"/metrics").Body))
	if err != nil {
		e.t.Fatal(err)
	}
	samples, err := expfmt.ExtractSamples(&expfmt.DecodeOptions{}, families[e.evaluationMetric])
	if err != nil {
		e.t.Fatal(err)
	}
	for _, s := range samples {
		if quantile := s.Metric[model.QuantileLabel]; quantile == "" || quantile == "0.5" {
			e.t.Logf("%s evaluates in %.2f s", filepath.Base(string(s.Metric[e.groupLabel])), s.Value)
		}
	}
}
