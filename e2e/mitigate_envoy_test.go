//go:build e2e

package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"testing"

	"retry-exporter/e2e/harness"
)

const (
	mockCluster  = "app"
	mockRetryKey = "upstream.use_retry"
	mockCapKey   = "circuit_breakers." + mockCluster + ".default.max_requests"
)

// mockClusters maps the real name of each cluster to its alt_stat_name.
var mockClusters = map[string]string{
	mockCluster: mockCluster, "search v2": "search v2", "shop/pay/80/da39a3ee5e": "shop_pay_80",
}

// mockEnvoy is a model of Envoy's admin API, written from runtime_handler.cc, clusters_handler.cc and
// resource_manager_impl.h. Its clusters are idle, with max_requests 100 and max_retries 3. It has runtime
// layers below and above the admin layer.
type mockEnvoy struct {
	mu                            sync.Mutex
	lowerLayer, admin, upperLayer map[string]string
}

func (e *mockEnvoy) getValue(key string) string {
	return cmp.Or(e.upperLayer[key], e.admin[key], e.lowerLayer[key])
}

func (e *mockEnvoy) serveAdmin(w http.ResponseWriter, r *http.Request) {
	e.mu.Lock()
	defer e.mu.Unlock()
	switch r.Method + " " + r.URL.Path {
	case "GET /clusters":
		for name, loggedName := range mockClusters {
			fmt.Fprintf(w, "%s::observability_name::%s\n", name, loggedName)
			for _, priority := range []string{"default", "high"} {
				prefix := "circuit_breakers." + name + "." + priority + "."
				// Either key enables the budget, whose limit in an idle cluster is its minimum.
				fmt.Fprintf(w, "%[1]s::%[2]s_priority::max_requests::%[3]s\n%[1]s::%[2]s_priority::max_retries::%[4]s\n", name, priority,
					cmp.Or(e.getValue(prefix+"max_requests"), "100"), cmp.Or(e.getValue(prefix+"retry_budget.min_retry_concurrency"), "3"))
			}
		}
	case "GET /runtime":
		type entry struct {
			Final string `json:"final_value"`
		}
		entries := map[string]entry{}
		for _, layer := range []map[string]string{e.lowerLayer, e.admin, e.upperLayer} {
			for key := range layer {
				entries[key] = entry{e.getValue(key)}
			}
		}
		_ = json.NewEncoder(w).Encode(map[string]map[string]entry{"entries": entries}) // The command reports a malformed response.
	case "POST /runtime_modify":
		if e.admin == nil {
			http.Error(w, "No admin layer specified", http.StatusServiceUnavailable)
			return
		}
		query, _ := url.ParseQuery(strings.ReplaceAll(r.URL.RawQuery, "+", "%2B")) // Envoy keeps a + as it is.
		for key, values := range query {
			if e.admin[key] = values[0]; values[0] == "" {
				delete(e.admin, key)
			}
		}
		fmt.Fprintln(w, "OK")
	default:
		http.NotFound(w, r)
	}
}

func (e *mockEnvoy) newMitigator(t *testing.T) *mitigator {
	t.Helper()
	return newMitigator(t, "envoy", "http://"+harness.StartHTTPServer(t, e.serveAdmin))
}

func (e *mockEnvoy) expectAdminLayer(t *testing.T, layers ...map[string]string) {
	t.Helper()
	e.mu.Lock()
	defer e.mu.Unlock()
	expected := map[string]string{}
	for _, layer := range layers {
		maps.Copy(expected, layer)
	}
	if !maps.Equal(e.admin, expected) {
		t.Errorf("the admin layer is %v, expected %v", e.admin, expected)
	}
}

func buildRetryBudget(cluster, percent, minimum string) map[string]string {
	keys := map[string]string{}
	for _, priority := range []string{"default", "high"} {
		prefix := "circuit_breakers." + cluster + "." + priority + ".retry_budget."
		keys[prefix+"budget_percent"], keys[prefix+"min_retry_concurrency"] = percent, minimum
	}
	return keys
}

func TestMitigateControlsOneEnvoyCluster(t *testing.T) {
	t.Parallel()
	envoy := &mockEnvoy{lowerLayer: map[string]string{mockCapKey: "80"}, admin: map[string]string{mockRetryKey: "50"}}
	before := maps.Clone(envoy.admin)
	command := envoy.newMitigator(t)
	const run = "run --cap=8 --hold=1s --origin=app"

	command.expectOutput(run, 0, `max_requests of "app" is now 80`)
	envoy.expectAdminLayer(t, before)
	for range 2 {
		command.applyStep("retries-off --origin=app")
		command.applyStep("cap --cap=8 --origin=app")
		envoy.expectAdminLayer(t, before, buildRetryBudget("app", "0", "0"), map[string]string{mockCapKey: "8"})
	}
	command.applyStep("retries-sampled --origin=app")
	command.applyStep("cap --cap=500 --origin=app")
	command.applyStep("retries-off --all-origins")
	envoy.expectAdminLayer(t, buildRetryBudget("app", "2", "1"), map[string]string{mockRetryKey: "0", mockCapKey: "80"})
	command.applyStep("restore --origin=app")
	envoy.expectAdminLayer(t, map[string]string{mockRetryKey: "0"})
	command.applyStep("restore")
	envoy.expectAdminLayer(t, before)

	command.expectOutput(run+" --apply", 0, "Cannot: Envoy keeps no stale responses")
	envoy.expectAdminLayer(t, before)
}

func TestMitigateFindsAnEnvoyClusterByAnyName(t *testing.T) {
	t.Parallel()
	envoy := &mockEnvoy{admin: map[string]string{}}
	command := envoy.newMitigator(t)
	command.expectOutput("cap --cap=8 --origin=shop_pay_80 --apply", 0, `projectcontour.io/max-requests: "8"`)
	cmd := command.buildCommand("cap --cap=9 --apply")
	harness.RunCommand(t, cmd.Path, append(cmd.Args[1:], "--origin=search v2")...)
	envoy.expectAdminLayer(t, map[string]string{
		"circuit_breakers.shop/pay/80/da39a3ee5e.default.max_requests": "8", "circuit_breakers.search v2.default.max_requests": "9",
	})

	// The preview must find the traffic under the logged name.
	command.metrics = startConstantExporter(t, "shop_pay_80", 0)
	command.expectOutput("cap --cap=2 --origin=shop/pay/80/da39a3ee5e --apply", 3, "a cap of 2 would refuse 98% of requests that now succeed")
	command.applyStep("cap --cap=2 --origin=shop/pay/80/da39a3ee5e --force")
}

func TestMitigateReportsUnsupportedEnvoySteps(t *testing.T) {
	t.Parallel()
	envoy := &mockEnvoy{admin: map[string]string{}, upperLayer: map[string]string{mockRetryKey: "100"}}
	command := envoy.newMitigator(t)
	command.expectOutput("serve-stale --origin=app --apply", 1, "Cannot: Envoy keeps no stale responses")
	command.expectOutput("cap --cap=8 --all-origins --apply", 1, "give --origin=CLUSTER")
	command.expectOutput("cap --cap=8 --origin=ap --apply", 1, `Cannot: Envoy has no cluster named "ap"`)
	command.expectOutput("retries-off --all-origins --apply", 1, "a later runtime layer overrides it")
	envoy.expectAdminLayer(t)

	command = (&mockEnvoy{}).newMitigator(t)
	command.expectOutput("retries-off --origin=app --apply", 1, "needs an admin_layer")
	command.expectOutput("status", 0, "Nothing is in force")

	command = newMitigator(t, "envoy", "http://"+harness.ReserveAddr(t))
	command.expectOutput("retries-off --origin=app --apply", 1, "cannot reach Envoy")
	const istioRun = "run --cap=8 --origin=outbound|80||pay.shop.svc.cluster.local"
	command.expectOutput(istioRun, 0, "http2MaxRequests: 8")
	if report := command.runForReport(istioRun+" --apply", 1); report.Result != "unsupported" || len(report.Patches) != 2 {
		t.Errorf("got %+v, expected an unsupported step with 2 patches", report)
	}
}
