//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"retry-exporter/e2e/harness"
	"retry-exporter/metrics"
	"retry-exporter/rules"
)

// startMitigatedHAProxy starts HAProxy and an exporter that receives its log.
func startMitigatedHAProxy(t *testing.T, config string) (*harness.HAProxy, *harness.Exporter, *mitigator) {
	t.Helper()
	proxy := harness.StartHAProxy(t, config)
	exporter := harness.StartExporter(t, harness.ExporterOptions{Args: []string{"run", "--proxy.config=" + proxy.ConfigPath}})
	command := newMitigator(t, "haproxy", proxy.SocketPath)
	command.metrics = exporter.URL + "/metrics"
	t.Cleanup(func() {
		_ = exec.Command(command.binary, append([]string{"mitigate", "restore", "--apply", "--proxy=haproxy"}, command.listTargetOptions()...)...).Run()
	}) // This ends the timer.
	return proxy, exporter, command
}

// buildSafeHAProxyConfig returns the shipped config with the test's addresses.
func buildSafeHAProxyConfig(t *testing.T, hosts []string) string {
	config := regexp.MustCompile(`(?m)^ *stats socket.*$`).ReplaceAllString(harness.ReadFile(t, harness.GetRepoPath(t, "deploy/haproxy/haproxy.cfg")), "")
	return strings.NewReplacer("/dev/log", harness.ReserveAddr(t), "bind :8080", "bind {{listen}}", "127.0.0.1:8081", hosts[0], "127.0.0.1:8082", hosts[1]).Replace(config)
}

func startRunbookHAProxy(t *testing.T, origin probedOrigin) runbookProxy {
	proxy, _, command := startMitigatedHAProxy(t, buildSafeHAProxyConfig(t, origin.Addrs))
	harness.StartLoad(t, harness.LoadOptions{URL: proxy.URL, Rate: 40}).AwaitResults(40)
	return runbookProxy{command, []string{"'HOST'", "app2", "/etc/haproxy/haproxy.cfg", proxy.ConfigPath}}
}

// The origin has capacity for 100 requests a second and gets 40. After a stall, every attempt
// times out and is sent 4 times, so the storm sustains itself.
func TestHAProxyStormPagesAndMitigateEndsIt(t *testing.T) {
	t.Parallel()
	healthy := newConstantBehaviour(harness.Reply{Delay: 100 * time.Millisecond})
	origin := harness.StartOrigin(t, harness.OriginOptions{Workers: 10, Behaviour: healthy})
	proxy, exporter, command := startMitigatedHAProxy(t, buildPackagedConfig(t)+`
frontend web
  bind {{listen}}
  default_backend app
backend app
  timeout server 1s
  timeout queue 500ms
  retry-on all-retryable-errors
  http-request disable-l7-retry if { be_name -m str retries-off:app }
  server a `+origin.Addrs[0])
	alertmanager := startAlertingStack(t, harness.PrometheusOptions{Targets: []string{exporter.Addr}})
	load := harness.StartLoad(t, harness.LoadOptions{URL: proxy.URL, Rate: 40})
	defer load.Stop()
	load.AwaitResults(400)

	stallStart := time.Now()
	origin.SetBehaviour(newConstantBehaviour(harness.Reply{Delay: 4 * time.Second}))
	harness.WaitUntil(t, time.Minute, func() error {
		if retryCount := origin.Deliveries().Retries(); retryCount < 150 {
			return fmt.Errorf("the origin has received %d retries", retryCount)
		}
		return nil
	})
	origin.SetBehaviour(healthy)
	expectDelay(t, waitForNotification(t, alertmanager, pagePath, "firing", "origin=app", "alertname="+rules.AlertStorm), stallStart, time.Minute)
	countRecentFailures := func() int {
		results := load.Results()
		return len(slices.DeleteFunc(results[len(results)-100:], func(r harness.Result) bool { return !r.Failed() }))
	}
	if failureCount := countRecentFailures(); failureCount < 90 {
		t.Fatalf("%d of the last 100 requests failed: the storm has ended by itself", failureCount)
	}

	mitigationStart := time.Now()
	command.expectOutput("run --cap=10 --hold=2s --origin=app --apply", 0, "verified")
	load.AwaitResults(len(load.Results()) + 100)
	if failureCount := countRecentFailures(); failureCount > 0 {
		t.Errorf("%d of the last 100 requests failed after the procedure", failureCount)
	}
	t.Logf("healthy and restored %v after the procedure began", time.Since(mitigationStart))
}

func TestHAProxyStepsOnTheSafeConfig(t *testing.T) {
	t.Parallel()
	origin := harness.StartOrigin(t, harness.OriginOptions{Hosts: 2})
	config := strings.Replace(buildSafeHAProxyConfig(t, origin.Addrs), "default_backend", "use_backend other if { path_beg /other }\n  default_backend", 1)
	proxy, exporter, command := startMitigatedHAProxy(t, config+"backend other\n  server a "+origin.Addrs[0])
	failure := harness.Reply{Status: http.StatusServiceUnavailable}
	expectDeliveries := func(method, path string, expected int) {
		t.Helper()
		expectMaxDeliveries(t, method+" "+path, expected, []func() int{sendFailingRequest(t, origin, failure, method, proxy.URL+path)})
	}
	// readServers returns "name limit status" for each server of app.
	readServers := func() string {
		var servers []string
		for _, match := range regexp.MustCompile(`(?m)^app,(app\d),(?:[^,]*,){4}(\d*),(?:[^,]*,){10}(\w+)`).FindAllStringSubmatch(proxy.RunRuntimeCommand("show stat"), -1) {
			servers = append(servers, strings.Join(match[1:], " "))
		}
		return strings.Join(servers, ", ")
	}
	expectDeliveries(http.MethodGet, "", 2)
	expectDeliveries(http.MethodPost, "", 1)
	exporter.Await(func() error { return exporter.Scrape().Expect(3, metrics.OriginAttempts) })

	command.expectOutput("retries-off --force --origin=app --apply", 0, "verified")
	expectDeliveries(http.MethodGet, "", 1)
	expectDeliveries(http.MethodGet, "/other", 2)

	command.expectOutput("retries-sampled --force --origin=app --apply", 0, "verified")
	const requestCount = 600
	start := time.Now()
	harness.StartLoad(t, harness.LoadOptions{URL: proxy.URL, Rate: 300, Total: requestCount}).Wait()
	if retryCount := origin.Deliveries().Since(start).Retries(); retryCount < 1 || retryCount > requestCount*6/100 {
		t.Errorf("%d of %d failures were retried, expected about 2%%", retryCount, requestCount)
	}

	proxy.RunRuntimeCommand("set maxconn server app/app2 2")
	command.expectOutput("cap --cap=4 --force --origin=app --apply", 0, "verified")
	command.expectOutput("host-out --host=app1 --force --origin=app --apply", 0, "verified")
	if actual, expected := readServers(), "app1 4 MAINT, app2 2 UP"; actual != expected {
		t.Errorf("the servers are %q, expected %q", actual, expected)
	}
	command.expectOutput("host-out --host=app2 --force --origin=app --apply", 1, "no other server")
	command.expectOutput("serve-stale --origin=app --apply", 1, "expired objects")
	command.expectOutput("retries-off --origin=other", 1, "be_name -m str retries-off:other")

	command.expectOutput("restore --origin=app --apply", 0, "verified")
	if actual, expected := readServers(), "app1 16 UP, app2 2 UP"; actual != expected {
		t.Errorf("the restored servers are %q, expected %q", actual, expected)
	}
	expectDeliveries(http.MethodGet, "", 2)
}
