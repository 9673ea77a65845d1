//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"retry-exporter/e2e/harness"
	"retry-exporter/metrics"
)

// readRepoFile returns a file of the repository with each old text replaced by the new.
func readRepoFile(t *testing.T, path string, oldNew ...string) string {
	t.Helper()
	text := harness.ReadFile(t, harness.GetRepoPath(t, path))
	for i := 0; i < len(oldNew); i += 2 {
		if !strings.Contains(text, oldNew[i]) {
			t.Fatalf("%s has no %q", path, oldNew[i])
		}
		text = strings.ReplaceAll(text, oldNew[i], oldNew[i+1])
	}
	return text
}

// buildSafeNginxConfig is the shipped config, with only addresses and paths changed.
func buildSafeNginxConfig(t *testing.T, hosts []string) string {
	t.Helper()
	_, withTempPaths, _ := strings.Cut(strings.TrimSuffix(harness.BuildNginxConfig(""), "}\n"), "http {")
	return readRepoFile(t, "deploy/nginx/nginx.conf",
		"192.0.2.11:8080", hosts[0], "192.0.2.12:8080", hosts[1], "listen 80;", "listen {{listen}};",
		"/var/log/nginx/", "{{dir}}/", "/var/cache/nginx/", "{{dir}}/", "\nhttp {", "\nhttp {"+withTempPaths)
}

// buildSafeVCL is the shipped VCL, with only addresses changed.
func buildSafeVCL(t *testing.T, hosts []string) string {
	t.Helper()
	var oldNew []string
	for i, shipped := range []string{"192.0.2.21", "192.0.2.22"} {
		host, port, _ := net.SplitHostPort(hosts[i])
		const address = "%q;\n    .port = %q"
		oldNew = append(oldNew, fmt.Sprintf(address, shipped, "8080"), fmt.Sprintf(address, host, port))
	}
	return readRepoFile(t, "deploy/varnish/default.vcl", oldNew...)
}

// probedOrigin is a pool of two hosts that responds 200 to health probes, once they
// get a worker, and excludes them from its deliveries.
type probedOrigin struct{ *harness.Origin }

func startProbedOrigin(t *testing.T, workers int, behaviour harness.Behaviour) probedOrigin {
	t.Helper()
	origin := probedOrigin{harness.StartOrigin(t, harness.OriginOptions{Pool: "app", Hosts: 2, Workers: workers})}
	origin.SetBehaviour(behaviour)
	return origin
}

func (o probedOrigin) SetBehaviour(behaviour harness.Behaviour) {
	o.Origin.SetBehaviour(func(d harness.Delivery) harness.Reply {
		if d.Path == "/healthz" {
			return harness.Reply{}
		}
		return behaviour(d)
	})
}

func (o probedOrigin) Deliveries() harness.Deliveries {
	return o.Origin.Deliveries().Filter(func(d harness.Delivery) bool { return d.Path != "/healthz" })
}

// newConstantBehaviour returns a behaviour with one reply for all deliveries. It closes the connection, since both
// proxies resend automatically when a reused one fails.
func newConstantBehaviour(reply harness.Reply, headers ...string) harness.Behaviour {
	reply.Header = http.Header{"Connection": {"close"}}
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		reply.Header.Set(name, value)
	}
	return func(harness.Delivery) harness.Reply { return reply }
}

// safeProxy is a shipped config, and its expected limits.
type safeProxy struct {
	name string
	// start returns the proxy's URL and log.
	start          func(t *testing.T, hosts []string) (url, log string)
	retryableReply harness.Reply // A failure that the config retries.
	budgetBurst    int
	budgetRate     float64 // Retries per second, when every request fails.
	concurrency    int
}

var safeProxies = []safeProxy{{
	name: "nginx",
	start: func(t *testing.T, hosts []string) (string, string) {
		nginx := harness.StartNginx(t, harness.NginxOptions{Config: buildSafeNginxConfig(t, hosts)})
		return nginx.URL, filepath.Join(nginx.Dir, "retry.log")
	},
	retryableReply: harness.Reply{Reset: true}, budgetBurst: 11, budgetRate: 3, concurrency: 128,
}, {
	name: "varnish",
	start: func(t *testing.T, hosts []string) (string, string) {
		varnish := harness.StartVarnish(t, harness.VarnishOptions{VCL: buildSafeVCL(t, hosts)})
		return varnish.URL, startSafeVarnishLog(t, varnish)
	},
	retryableReply: harness.Reply{Status: 503}, budgetBurst: 10, budgetRate: 0.5, concurrency: 32,
}}

func startSafeVarnishLog(t *testing.T, varnish *harness.Varnish) string {
	t.Helper()
	log := filepath.Join(harness.MakeTempDir(t), "retry.log")
	varnish.LogToFile(log, "varnishncsa", "-b", "-c", "-f", harness.GetRepoPath(t, "deploy/varnish/varnishncsa.format"))
	return log
}

// safeStack is a shipped config running in front of an origin.
type safeStack struct {
	safeProxy
	origin   probedOrigin
	url, log string
}

func (p safeProxy) startStack(t *testing.T) safeStack {
	t.Helper()
	s := safeStack{safeProxy: p, origin: startProbedOrigin(t, 0, newConstantBehaviour(harness.Reply{}))}
	s.url, s.log = p.start(t, s.origin.Addrs)
	return s
}

func runOnSafeProxies(t *testing.T, test func(*testing.T, safeStack)) {
	t.Parallel()
	for _, proxy := range safeProxies {
		t.Run(proxy.name, func(t *testing.T) {
			t.Parallel()
			test(t, proxy.startStack(t))
		})
	}
}

// sendRequest makes one request, and returns the response and the origin's deliveries.
func (s safeStack) sendRequest(t *testing.T, method, path string) (harness.Response, harness.Deliveries) {
	t.Helper()
	start := time.Now()
	return harness.SendRequest(t, method, s.url+path), s.origin.Deliveries().Since(start)
}

// failFirstTry fails each request's first try in a way that the config retries.
func (p safeProxy) failFirstTry(d harness.Delivery) harness.Reply {
	if d.Try == 1 {
		return newConstantBehaviour(p.retryableReply)(d)
	}
	return newConstantBehaviour(harness.Reply{})(d)
}

func TestSafeConfigsRetryOnceOnAnotherHost(t *testing.T) {
	runOnSafeProxies(t, func(t *testing.T, s safeStack) {
		s.origin.SetBehaviour(newConstantBehaviour(s.retryableReply))
		response, got := s.sendRequest(t, http.MethodGet, "/broken")
		if response.Status < 500 || len(got) != 2 || got[0].Host == got[1].Host {
			t.Errorf("a request that always fails got %d after %+v", response.Status, got)
		}

		s.origin.SetBehaviour(s.failFirstTry)
		if response, got = s.sendRequest(t, http.MethodGet, "/flaky"); response.Status != http.StatusOK || len(got) != 2 {
			t.Errorf("a request that fails once got %d after %d attempts", response.Status, len(got))
		}
	})
}

func TestSafeConfigsDoNotReplayWrites(t *testing.T) {
	runOnSafeProxies(t, func(t *testing.T, s safeStack) {
		s.origin.SetBehaviour(newConstantBehaviour(s.retryableReply))
		for _, method := range []string{http.MethodPost, http.MethodPatch} {
			if response, got := s.sendRequest(t, method, "/order"); response.Status < 500 || len(got) != 1 {
				t.Errorf("%s got %d after %d attempts", method, response.Status, len(got))
			}
		}
	})
}

func TestSafeConfigsForwardNonRetryableResponses(t *testing.T) {
	runOnSafeProxies(t, func(t *testing.T, s safeStack) {
		for i, testCase := range []struct {
			status int
			header string
		}{{503, "X-No-Retry: 1"}, {502, "X-No-Retry: 1"}, {503, "Retry-After: 5"}, {501, "X-Why: status"}, {404, "X-Why: status"}} {
			s.origin.SetBehaviour(newConstantBehaviour(harness.Reply{Status: testCase.status, Body: "from the origin"}, testCase.header))
			response, got := s.sendRequest(t, http.MethodGet, fmt.Sprint("/", i))
			if response.Status != testCase.status || response.Body != "from the origin" || len(got) != 1 {
				t.Errorf("%v: got %d %q after %d attempts", testCase, response.Status, response.Body, len(got))
			}
		}
	})
}

func TestSafeConfigsEnforceTheRetryBudget(t *testing.T) {
	runOnSafeProxies(t, func(t *testing.T, s safeStack) {
		// The exporter learns from healthy traffic which addresses share a pool.
		harness.StartLoad(t, harness.LoadOptions{URL: s.url + "/healthy", Rate: 100, Total: 4}).Wait()
		s.origin.SetBehaviour(s.failFirstTry)
		start := time.Now()
		harness.StartLoad(t, harness.LoadOptions{URL: s.url, Rate: 200, Total: 60}).Wait()
		got := s.origin.Deliveries()
		const maxEarnedTokens = 6 // The most tokens that successful retries add to Varnish's budget.
		maxRetries := s.budgetBurst + int(s.budgetRate*time.Since(start).Seconds()) + maxEarnedTokens
		if got.Retries() < s.budgetBurst || got.Retries() > maxRetries {
			t.Errorf("got %d retries in %d attempts, expected %d to %d", got.Retries(), got.Attempts(), s.budgetBurst, maxRetries)
		}

		exporter := harness.StartExporter(t, harness.ExporterOptions{Args: []string{"run", "--proxy=" + s.name, "--from-start", s.log}})
		harness.WaitUntil(t, 30*time.Second, func() error {
			scrape := exporter.Scrape()
			if rejected, _ := scrape.Sum(metrics.OriginRejections, "reason="+metrics.ReasonRetryBudget); rejected == 0 {
				return errors.New("the exporter shows no retry that the budget rejected")
			}
			if _, found := scrape.Sum(metrics.EdgeRequests, "origin=_unknown"); found {
				return errors.New("some requests have origin=_unknown")
			}
			return errors.Join(scrape.Expect(got.Attempts(), metrics.OriginAttempts), scrape.Expect(got.Retries(), metrics.OriginRetries))
		})
	})
}

// measurePeakConcurrency returns the peak of concurrent deliveries at the origin, before it had finished any.
func measurePeakConcurrency(t *testing.T, origin probedOrigin, url string, requests int) int {
	t.Helper()
	start := time.Now()
	origin.SetBehaviour(newConstantBehaviour(harness.Reply{Hang: true}))
	harness.StartLoad(t, harness.LoadOptions{URL: url, Rate: 2 * float64(requests), Total: requests, Timeout: 3 * time.Second}).Wait()
	got := origin.Deliveries().Since(start)
	firstEnd := time.Now()
	for _, d := range got {
		if d.Outcome != harness.Pending && d.FinishedAt.Before(firstEnd) {
			firstEnd = d.FinishedAt
		}
	}
	return len(got) - len(got.Since(firstEnd))
}

func TestSafeConfigsCapConcurrency(t *testing.T) {
	runOnSafeProxies(t, func(t *testing.T, s safeStack) {
		// Varnish counts a connection once it is made, so simultaneous connections can exceed the cap.
		if got := measurePeakConcurrency(t, s.origin, s.url, 3*s.concurrency); got < s.concurrency/2 || got > s.concurrency*3/2 {
			t.Errorf("the origin had %d concurrent requests, expected %d", got, s.concurrency)
		}
	})
}

func TestSafeConfigsServeStale(t *testing.T) {
	runOnSafeProxies(t, func(t *testing.T, s safeStack) {
		s.origin.SetBehaviour(newConstantBehaviour(harness.Reply{Body: "old"}, "Cache-Control: max-age=1"))
		s.sendRequest(t, http.MethodGet, "/page")
		const objectAge = 12 * time.Second // Above max-age plus Varnish's default grace of 10 s.
		time.Sleep(objectAge)
		for _, failure := range []harness.Reply{{Status: 503}, {Reset: true}} {
			start := time.Now()
			s.origin.SetBehaviour(newConstantBehaviour(failure))
			harness.WaitUntil(t, 30*time.Second, func() error {
				if response, _ := s.sendRequest(t, http.MethodGet, "/page"); response.Status != http.StatusOK || response.Body != "old" {
					t.Fatalf("under %+v the client got %d %q", failure, response.Status, response.Body)
				}
				if len(s.origin.Deliveries().Since(start)) < 2 {
					return errors.New("no second refresh followed the failed one")
				}
				return nil
			})
		}
	})
}

func TestSafeConfigsCoalesce(t *testing.T) {
	runOnSafeProxies(t, func(t *testing.T, s safeStack) {
		s.origin.SetBehaviour(newConstantBehaviour(harness.Reply{Delay: 300 * time.Millisecond}, "Cache-Control: max-age=60"))
		results := harness.StartLoad(t, harness.LoadOptions{URL: s.url, Rate: 1000, Total: 25, Prepare: func(_, _ int, r *http.Request) {
			r.URL.Path = "/popular"
		}}).Wait()
		for _, result := range results {
			if result.Failed() {
				t.Errorf("a client got %+v", result)
			}
		}
		if got := s.origin.Deliveries(); got.Attempts()-got.Retries() != 1 {
			t.Errorf("%d requests made %d attempts", len(results), got.Attempts())
		}
	})
}

func TestSafeVarnishBacksOffWithJitter(t *testing.T) {
	t.Parallel()
	s := safeProxies[1].startStack(t)
	s.origin.SetBehaviour(newConstantBehaviour(s.retryableReply))
	shortest, longest := time.Hour, time.Duration(0)
	for i := range s.budgetBurst {
		_, got := s.sendRequest(t, http.MethodGet, fmt.Sprint("/", i))
		if len(got) != 2 {
			t.Fatalf("got %d attempts", len(got))
		}
		delay := got[1].ArrivedAt.Sub(got[0].FinishedAt)
		shortest, longest = min(shortest, delay), max(longest, delay)
	}
	// Ten draws from 0 to 100 ms lie this close once in 200,000 runs.
	if longest-shortest < 20*time.Millisecond {
		t.Errorf("the delays were all between %s and %s", shortest, longest)
	}
}

func TestSafeVarnishBudgetGrowsWithSuccesses(t *testing.T) {
	t.Parallel()
	s := safeProxies[1].startStack(t)
	var firstTryCount atomic.Int64
	s.origin.SetBehaviour(func(d harness.Delivery) harness.Reply {
		if d.Try == 1 && firstTryCount.Add(1)%5 == 0 {
			return s.retryableReply
		}
		return harness.Reply{}
	})
	const requests = 2000
	harness.StartLoad(t, harness.LoadOptions{URL: s.url, Rate: 200, Total: requests}).Wait()
	// A fifth fail. The bucket and its refill alone would allow about 15 retries.
	if got := s.origin.Deliveries().Retries(); got < requests*2/100 || got > requests*8/100 {
		t.Errorf("got %d retries for %d requests, expected about 5%%", got, requests)
	}
}
