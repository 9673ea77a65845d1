//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"retry-exporter/e2e/harness"
	"retry-exporter/metrics"
	"retry-exporter/parsers/varnish"
)

// replyFromPath replies with the steps in a path such as /retry/503,reset,200/7: one
// for each delivery of a request, and the last for any further delivery.
func replyFromPath(d harness.Delivery) harness.Reply {
	steps := strings.Split(strings.Split(d.Path, "/")[2], ",")
	switch step := steps[min(d.Try, len(steps))-1]; step {
	case "reset":
		return harness.Reply{Reset: true}
	case "hang":
		return harness.Reply{Hang: true}
	case "slow":
		return harness.Reply{Delay: 300 * time.Millisecond}
	case "marked":
		return harness.Reply{Status: http.StatusServiceUnavailable, Header: http.Header{"X-No-Retry": {"1"}}}
	default:
		status, _ := strconv.Atoi(step)
		return harness.Reply{Status: status}
	}
}

// varnishRetryVCL retries or restarts a failed fetch, depending on the path's first
// segment. It follows VCL that chooses the backend.
const varnishRetryVCL = `
sub vcl_recv {
	if (req.url ~ "^/rewrite/" && req.restarts == 0) { return (restart); }
	if (req.url ~ "^/pipe/") { return (pipe); }
}
sub vcl_backend_response {
	if (beresp.status >= 400) { set beresp.ttl = 0s; set beresp.grace = 0s; set beresp.uncacheable = true; }
	if (beresp.status >= 400 && bereq.url ~ "^/retry/") { return (retry); }
}
sub vcl_backend_error {
	if (bereq.url ~ "^/retry/") { return (retry); }
}
sub vcl_deliver {
	if (resp.status >= 500 && req.url ~ "^/restart/") { return (restart); }
}
`

// startPipedExporter starts an exporter that reads a tool's output from stdin.
func startPipedExporter(t *testing.T, v *harness.Varnish, flags []string, tool string, args ...string) *harness.Exporter {
	t.Helper()
	pipe, _ := v.LogToPipe(tool, args...)
	return harness.StartExporter(t, harness.ExporterOptions{Args: append(append([]string{"run"}, flags...), "-"), Stdin: pipe})
}

// startVarnishncsaDaemon runs the set-up lines that the exporter prints, with their
// paths in a temporary directory. It returns the log, and a function that rotates it.
func startVarnishncsaDaemon(t *testing.T, v *harness.Varnish) (log string, rotate func()) {
	t.Helper()
	dir := harness.MakeTempDir(t)
	harness.RunCommand(t, "sh", "-ec", strings.NewReplacer("/etc/varnish", dir, "/var/log/varnish", dir, "/run", dir,
		"varnishncsa -b", "varnishncsa -n "+v.Name+" -b").Replace(varnish.Proxy.Setup))
	log = filepath.Join(dir, "retry.log")
	var pid int
	harness.WaitUntil(t, time.Minute, func() (err error) {
		pid, err = strconv.Atoi(strings.TrimSpace(harness.ReadFile(t, filepath.Join(dir, "varnishncsa-retry.pid"))))
		return err
	})
	t.Cleanup(func() { _ = syscall.Kill(pid, syscall.SIGTERM) }) // Fails only if it has ended.
	awaitGrowth := func(path string, size int) {
		harness.WaitUntil(t, time.Minute, func() error {
			harness.SendRequest(t, http.MethodGet, v.URL+"/", "Host: warm-up")
			if info, err := os.Stat(path); err != nil || info.Size() <= int64(size) {
				return fmt.Errorf("%s has not grown beyond %d bytes", path, size)
			}
			return nil
		})
	}
	awaitGrowth(log, 0)
	rotationCount := 0
	return log, func() {
		rotationCount++
		renamed := fmt.Sprint(log, ".", rotationCount)
		if err := os.Rename(log, renamed); err != nil {
			t.Fatal(err)
		}
		awaitGrowth(renamed, len(harness.ReadFile(t, renamed))) // The exporter must read these lines too.
		if err := syscall.Kill(pid, syscall.SIGHUP); err != nil {
			t.Fatal(err)
		}
		harness.WaitUntil(t, time.Minute, func() error { _, err := os.Stat(log); return err })
	}
}

func TestVarnishCountsEqualTheOrigins(t *testing.T) {
	t.Parallel()
	// varnishncsa drops the middle of a chain of restarts, so only varnishlog is
	// compared with the count of the pool that has them.
	scripts := map[string][]string{
		"api":    {"/plain/200", "/retry/503,200", "/retry/502,reset,200", "/retry/500", "/plain/503", "/pipe/200", "/retry/reset"},
		"img":    {"/plain/200", "/restart/503,200", "/rewrite/200", "/plain/404", "/plain/reset,200", "/restart/200", "/plain/slow"},
		"chains": {"/restart/503,502,200", "/restart/500", "/restart/reset,503,200"},
	}
	pools, origins := []string{"api", "img", "chains"}, map[string]*harness.Origin{}
	vcl := "vcl 4.1;\nbackend default none;\n"
	for _, pool := range pools {
		origins[pool] = harness.StartOrigin(t, harness.OriginOptions{Pool: pool, Behaviour: replyFromPath})
		vcl += harness.FormatVarnishBackend(pool, origins[pool].Addrs[0]) +
			fmt.Sprintf("sub vcl_recv { if (req.http.host ~ \"(?i)^%s\") { set req.backend_hint = %[1]s; } }\n", pool)
	}
	v := harness.StartVarnish(t, harness.VarnishOptions{VCL: vcl + varnishRetryVCL})
	log, rotate := startVarnishncsaDaemon(t, v)
	exporters := map[string]*harness.Exporter{
		"varnishncsa to a file": harness.StartExporter(t, harness.ExporterOptions{Args: []string{"run", log}}),
		"varnishncsa":           startPipedExporter(t, v, []string{"--format=varnish-retry"}, "varnishncsa", "-b", "-c", "-E", "-F", varnish.RetryFormat),
		"varnishncsa -j":        startPipedExporter(t, v, nil, "varnishncsa", "-b", "-c", "-j", "-F", varnish.RetryJSONFormat),
		"varnishlog":            startPipedExporter(t, v, nil, "varnishlog"),
		"varnishlog -g request": startPipedExporter(t, v, []string{"--format=varnishlog"}, "varnishlog", "-g", "request"),
		"varnishlog -g raw":     startPipedExporter(t, v, []string{"--proxy=varnish"}, "varnishlog", "-g", "raw"),
	}

	const requestsPerPool = 420
	load := harness.StartLoad(t, harness.LoadOptions{URL: v.URL, Rate: 200, Total: requestsPerPool * len(pools), Prepare: func(n, _ int, r *http.Request) {
		pool := pools[n%len(pools)]
		r.URL.Path = scripts[pool][n/len(pools)%len(scripts[pool])] + r.URL.Path
		r.Header.Set("Host", []string{pool, strings.ToUpper(pool) + ":8080"}[n%2])
	}})
	const requestsPerRotation = 200
	for count := requestsPerRotation; count < requestsPerPool*len(pools); count = len(load.Results()) + requestsPerRotation {
		load.AwaitResults(count)
		rotate()
	}
	load.Wait()

	for name, exporter := range exporters {
		harness.WaitUntil(t, 30*time.Second, func() (err error) {
			scrape := exporter.Scrape()
			for pool, origin := range origins {
				got, label := origin.Deliveries(), "origin="+pool
				err = errors.Join(err, scrape.Expect(got.Attempts(), metrics.OriginAttempts, label))
				if pool != "chains" || strings.HasPrefix(name, "varnishlog") {
					err = errors.Join(err, scrape.Expect(got.Retries(), metrics.OriginRetries, label), scrape.Expect(requestsPerPool, metrics.EdgeRequests, label))
				}
			}
			if err = errors.Join(err, scrape.Expect(0, metrics.ParseErrors), scrape.Expect(0, metrics.EdgeRequests, "status_class=aborted", "origin=api")); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			return nil
		})
	}
}

// The docs recommend this mask for varnishncsa if VCL restarts a request more than once.
func TestVarnishncsaFollowsChainsWithVCLReturnMasked(t *testing.T) {
	t.Parallel()
	origin := harness.StartOrigin(t, harness.OriginOptions{Behaviour: replyFromPath})
	v := harness.StartVarnish(t, harness.VarnishOptions{
		VCL: "vcl 4.1;\n" + harness.FormatVarnishBackend("app", origin.Addrs[0]) + varnishRetryVCL, Params: []string{"vsl_mask=-VCL_return"},
	})
	exporter := startPipedExporter(t, v, nil, "varnishncsa", "-b", "-c", "-F", varnish.RetryFormat)
	paths := []string{"/restart/503,502,200", "/restart/500", "/rewrite/200", "/pipe/200", "/restart/503,200"}
	for _, path := range paths {
		harness.SendRequest(t, http.MethodGet, v.URL+path)
	}
	harness.WaitUntil(t, 30*time.Second, func() error {
		scrape, got := exporter.Scrape(), origin.Deliveries()
		return errors.Join(scrape.Expect(got.Attempts(), metrics.OriginAttempts), scrape.Expect(got.Retries(), metrics.OriginRetries),
			scrape.Expect(len(paths), metrics.EdgeRequests))
	})
}

func TestVarnishStormPagesAndResolves(t *testing.T) {
	t.Parallel()
	origin := harness.StartOrigin(t, harness.OriginOptions{})
	v := harness.StartVarnish(t, harness.VarnishOptions{VCL: "vcl 4.1;\n" + harness.FormatVarnishBackend("app", origin.Addrs[0]) + varnishRetryVCL})
	exporter := startPipedExporter(t, v, nil, "varnishncsa", "-b", "-c", "-F", varnish.RetryFormat)
	prometheus := harness.StartPrometheus(t, harness.PrometheusOptions{
		Targets: []string{exporter.Addr}, RuleFiles: []string{getCommittedRulesPath(t)},
	})
	load := harness.StartLoad(t, harness.LoadOptions{URL: v.URL + "/retry/503,200", Rate: 80, Prepare: func(_, _ int, r *http.Request) {
		r.Header.Set("Host", "shop.example")
	}})
	defer load.Stop()
	const healthyDuration = 20 * time.Second // RetryStorm must not fire in this period.
	time.Sleep(healthyDuration)
	if _, fired := prometheus.FindFirstFiring("RetryStorm"); fired {
		t.Fatal("RetryStorm fired on a healthy origin")
	}

	newPageCountCheck := func(expected int) func() error {
		return func() error {
			if got := len(prometheus.ListFiring("RetryStorm", "severity=critical", "origin=shop.example", "source=varnish")); got != expected {
				return fmt.Errorf("%d pages, expected %d", got, expected)
			}
			return nil
		}
	}
	start := time.Now()
	origin.SetBehaviour(replyFromPath) // Half of all attempts are now retries.
	harness.WaitUntil(t, 45*time.Second, newPageCountCheck(1))
	t.Logf("paged after %v", time.Since(start).Round(time.Second))
	origin.SetBehaviour(nil)
	harness.WaitUntil(t, 3*time.Minute, newPageCountCheck(0)) // The page holds for 80 s.
}
