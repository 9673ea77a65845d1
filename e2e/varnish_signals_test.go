//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"retry-exporter/e2e/harness"
	"retry-exporter/metrics"
	"retry-exporter/parsers/varnish"
)

// varnishFixture is one Varnish, read through both of its tools.
type varnishFixture struct {
	*harness.Varnish
	t         *testing.T
	exporters map[string]*harness.Exporter
}

func startVarnishFixture(t *testing.T, vcl string, params ...string) varnishFixture {
	t.Helper()
	v := harness.StartVarnish(t, harness.VarnishOptions{VCL: "vcl 4.1;\n" + vcl, Params: params})
	return varnishFixture{v, t, map[string]*harness.Exporter{
		"varnishncsa": startPipedExporter(t, v, nil, "varnishncsa", "-b", "-c", "-F", varnish.RetryFormat),
		"varnishlog":  startPipedExporter(t, v, nil, "varnishlog"),
	}}
}

// expectScrapes waits until both exporters pass a check.
func (r varnishFixture) expectScrapes(check func(harness.Samples) error) {
	r.t.Helper()
	for tool, exporter := range r.exporters {
		harness.WaitUntil(r.t, 30*time.Second, func() error {
			if err := check(exporter.Scrape()); err != nil {
				return fmt.Errorf("%s: %w", tool, err)
			}
			return nil
		})
	}
}

// awaitCounter waits until one of Varnish's own counters has a value.
func (r varnishFixture) awaitCounter(name string, expected int) {
	r.t.Helper()
	harness.WaitUntil(r.t, time.Minute, func() error {
		if got := strings.Fields(harness.RunCommand(r.t, "varnishstat", "-n", r.Name, "-1", "-f", name))[1]; got != strconv.Itoa(expected) {
			return fmt.Errorf("%s is %s, expected %d", name, got, expected)
		}
		return nil
	})
}

// computeExpectedCounters computes the expected counters from deliveries, by metric
// and label.
func computeExpectedCounters(deliveries harness.Deliveries) map[[2]string]int {
	expected, last := map[[2]string]int{}, map[string]harness.Delivery{}
	incrementIf := func(condition bool, name, label string) {
		if condition {
			expected[[2]string{name, label}]++
		}
	}
	classifyFailure := func(d harness.Delivery) (reason, cause string) {
		switch {
		case d.Outcome == harness.Reset:
			return "reset", "reset"
		case d.Outcome == harness.ClientAborted:
			return "timeout", "timeout"
		case d.Status >= 400:
			return "status", strconv.Itoa(d.Status)
		}
		return "", ""
	}
	for _, d := range deliveries {
		reason, _ := classifyFailure(d)
		previous, retry := last[d.ID]
		_, cause := classifyFailure(previous)
		last[d.ID] = d
		incrementIf(true, metrics.OriginAttempts, "source=varnish")
		incrementIf(true, metrics.OriginAttemptsPerFetch+"_sum", "source=varnish")
		incrementIf(d.Outcome == harness.Responded, metrics.OriginFirstByte+"_count", "source=varnish")
		incrementIf(reason != "", metrics.OriginFailures, "reason="+reason)
		incrementIf(retry, metrics.OriginRetries, "source=varnish")
		incrementIf(retry, metrics.OriginRetryCauses, "cause="+cause)
		incrementIf(retry && d.Host == previous.Host, metrics.OriginSameHostRetries, "source=varnish")
		incrementIf(retry && d.Method == http.MethodPost && d.Header.Get("Idempotency-Key") == "", metrics.OriginUnsafeRetries, "source=varnish")
		incrementIf(retry && previous.Status == http.StatusNotFound, metrics.OriginImproperRetries, "reason=status")
		incrementIf(retry && d.Try == 2 && strings.Contains(d.Path, "/marked,"), metrics.OriginImproperRetries, "reason=marked")
	}
	for _, d := range last {
		reason, _ := classifyFailure(d)
		incrementIf(true, metrics.OriginAttemptsPerFetch+"_count", "source=varnish")
		incrementIf(d.Try == 1, metrics.OriginAttemptsPerFetch+"_bucket", "le=1")
		incrementIf(d.Try > 1 && reason != "", metrics.OriginExhausted, "source=varnish")
	}
	return expected
}

func TestVarnishRetrySignalsEqualTheOriginsRecord(t *testing.T) {
	t.Parallel()
	origin := harness.StartOrigin(t, harness.OriginOptions{Hosts: 2, Behaviour: replyFromPath})
	// No connection is reused, so a reset is retried by the VCL and not resent.
	fixture := startVarnishFixture(t, harness.FormatVarnishBackend("a", origin.Addrs[0])+harness.FormatVarnishBackend("b", origin.Addrs[1])+`
		sub vcl_backend_fetch {
			set bereq.http.Connection = "close";
			if (bereq.retries > 0 && bereq.url ~ "/move$") { set bereq.backend = b; }
		}`+varnishRetryVCL, "max_retries=2", "first_byte_timeout=2")
	for _, path := range []string{
		"/plain/200", "/plain/500", "/retry/503,200", "/retry/502,200/move", "/retry/reset,504,200/move", "/retry/hang,200",
		"/retry/404,200", "/retry/marked,503,200", "/retry/500", "/retry/reset", "/restart/503,200", "/restart/marked,200",
	} {
		harness.SendRequest(t, http.MethodGet, fixture.URL+path)
	}
	harness.SendRequest(t, http.MethodPost, fixture.URL+"/retry/503,reset,200")
	harness.SendRequest(t, http.MethodPost, fixture.URL+"/restart/503,200")
	harness.SendRequest(t, http.MethodPost, fixture.URL+"/retry/503,200", "Idempotency-Key: 1")
	harness.SendRequest(t, http.MethodPut, fixture.URL+"/retry/503,200")

	fixture.expectScrapes(func(scrape harness.Samples) (err error) {
		for series, n := range computeExpectedCounters(origin.Deliveries()) {
			err = errors.Join(err, scrape.Expect(n, series[0], series[1]))
		}
		return err
	})
}

func TestVarnishTimesEqualTheOriginsRecord(t *testing.T) {
	t.Parallel()
	origin := harness.StartOrigin(t, harness.OriginOptions{Behaviour: func(d harness.Delivery) harness.Reply {
		return harness.Reply{Delay: 400 * time.Millisecond, Status: replyFromPath(d).Status}
	}})
	fixture := startVarnishFixture(t, "import vtc;\n"+harness.FormatVarnishBackend("app", origin.Addrs[0])+
		"sub vcl_backend_response { if (beresp.status >= 500) { vtc.sleep(700ms); } }"+varnishRetryVCL)
	start := time.Now()
	harness.SendRequest(t, http.MethodGet, fixture.URL+"/retry/503,503,200")
	duration := time.Since(start)

	var serviceTime, retryDelays time.Duration
	deliveries := origin.Deliveries()
	for i, d := range deliveries {
		if serviceTime += d.FinishedAt.Sub(d.ArrivedAt); i > 0 {
			retryDelays += d.ArrivedAt.Sub(deliveries[i-1].FinishedAt)
		}
	}
	fixture.expectScrapes(func(scrape harness.Samples) (err error) {
		for name, expected := range map[string]time.Duration{
			metrics.OriginConnect: 0, metrics.OriginFirstByte: serviceTime, metrics.OriginAttemptDuration: serviceTime,
			metrics.OriginRetryDelay: retryDelays, metrics.EdgeDuration: duration,
		} {
			// The margin is less than one attempt or one retry delay.
			if got, found := scrape.Sum(name + "_sum"); !found || (time.Duration(got*1e9)-expected).Abs() > 350*time.Millisecond {
				err = errors.Join(err, fmt.Errorf("%s sums to %v s, expected %v", name, got, expected))
			}
		}
		return errors.Join(err, scrape.Expect(len(deliveries), metrics.OriginConnect+"_count"))
	})
}

func TestVarnishRejectionsAreNotAttempts(t *testing.T) {
	t.Parallel()
	origin := harness.StartOrigin(t, harness.OriginOptions{Behaviour: replyFromPath})
	fixture := startVarnishFixture(t, "import std;\n"+harness.FormatVarnishBackend("app", origin.Addrs[0], ".max_connections = 1;")+
		harness.FormatVarnishBackend("dead", harness.ReserveAddr(t))+`
		sub vcl_recv { if (req.url ~ "^/limited/") { return (synth(429)); } }
		sub vcl_backend_fetch { set bereq.backend = app; if (bereq.url ~ "/dead$" && bereq.retries == 0) { set bereq.backend = dead; } }
		sub vcl_backend_response { if (bereq.url ~ "^/budget/") { std.log("retry_budget:denied"); } }`+varnishRetryVCL,
		"max_retries=2", "first_byte_timeout=5")
	expectStatus := func(path string, expected int) {
		t.Helper()
		if got := harness.SendRequest(t, http.MethodGet, fixture.URL+path).Status; got != expected {
			t.Fatalf("GET %s returned %d, expected %d", path, got, expected)
		}
	}
	blockedLoad := harness.StartLoad(t, harness.LoadOptions{URL: fixture.URL + "/plain/hang", Rate: 10, Total: 1})
	harness.WaitUntil(t, time.Minute, func() error {
		if len(origin.Deliveries()) == 0 {
			return errors.New("the origin has no request")
		}
		return nil
	})
	expectStatus("/retry/200/busy", http.StatusServiceUnavailable)
	blockedLoad.Wait()
	expectStatus("/retry/200/dead", http.StatusOK)
	expectStatus("/limited/200", http.StatusTooManyRequests)
	fixture.awaitCounter("VBE.boot.app.conn", 0)
	expectStatus("/budget/503", http.StatusServiceUnavailable)
	fixture.RunAdmin("backend.set_health", "app", "sick")
	expectStatus("/retry/200/sick", http.StatusServiceUnavailable)
	expectStatus("/plain/200/sick", http.StatusServiceUnavailable)

	const busy, sick, refused = 3, 4, 1
	fixture.awaitCounter("MAIN.backend_busy", busy)
	fixture.awaitCounter("MAIN.backend_unhealthy", sick)
	fixture.awaitCounter("MAIN.backend_fail", refused)
	fixture.expectScrapes(func(scrape harness.Samples) error {
		return errors.Join(
			scrape.Expect(origin.Deliveries().Attempts()+refused, metrics.OriginAttempts),
			scrape.Expect(refused, metrics.OriginFailures, "reason=connect"),
			scrape.Expect(refused, metrics.OriginRetryCauses, "cause=connect"),
			scrape.Expect(refused, metrics.OriginRetries),
			scrape.Expect(busy, metrics.OriginRejections, "reason=overflow"),
			scrape.Expect(sick, metrics.OriginRejections, "reason=no_healthy_host"),
			scrape.Expect(1, metrics.OriginRejections, "reason=rate_limit"),
			scrape.Expect(1, metrics.OriginRejections, "reason=retry_budget"),
			scrape.Expect(2, metrics.OriginExhausted),
		)
	})
}

func TestVarnishCacheAndFrontSignals(t *testing.T) {
	t.Parallel()
	release := make(chan struct{})
	origin := harness.StartOrigin(t, harness.OriginOptions{Behaviour: func(d harness.Delivery) harness.Reply {
		if d.Path == "/hot" {
			select {
			case <-release:
			case <-t.Context().Done():
			}
		}
		if d.Path == "/hedged" {
			return harness.Reply{Delay: time.Second}
		}
		return harness.Reply{}
	}})
	fixture := startVarnishFixture(t, harness.FormatVarnishBackend("app", origin.Addrs[0])+`
		sub vcl_recv { if (req.url ~ "^/(hedged|again)") { return (pass); } }
		sub vcl_backend_response { if (bereq.url == "/news") { set beresp.ttl = 1s; set beresp.grace = 1h; } }`)
	startBurst := func(path, id string, total int) *harness.Load {
		return harness.StartLoad(t, harness.LoadOptions{URL: fixture.URL, Rate: 100, Total: total, Prepare: func(_, _ int, r *http.Request) {
			if r.URL.Path = path; id != "" {
				r.Header.Set(harness.IDHeader, id)
			}
		}})
	}
	const waiterCount = 5
	coalescedLoad := startBurst("/hot", "", waiterCount+1)
	fixture.awaitCounter("MAIN.busy_sleep", waiterCount)
	close(release)
	coalescedLoad.Wait()
	harness.SendRequest(t, http.MethodGet, fixture.URL+"/hot")
	harness.SendRequest(t, http.MethodGet, fixture.URL+"/news")
	cachedAt := time.Now()
	startBurst("/hedged", "twice at once", 2).Wait()
	const staleAge = 1500 * time.Millisecond // Above the TTL of /news. Polling would add cache hits.
	time.Sleep(staleAge - time.Since(cachedAt))
	harness.SendRequest(t, http.MethodGet, fixture.URL+"/news")
	harness.SendRequest(t, http.MethodGet, fixture.URL+"/again", "X-Envoy-Attempt-Count: 1")
	harness.SendRequest(t, http.MethodGet, fixture.URL+"/again", "X-Envoy-Attempt-Count: 2")

	fixture.awaitCounter("MAIN.cache_hit_grace", 1)
	fixture.expectScrapes(func(scrape harness.Samples) error {
		got := origin.Deliveries()
		coalescedCount := waiterCount + 1 - len(got.Filter(func(d harness.Delivery) bool { return d.Path == "/hot" }))
		frontRetries := got.Filter(func(d harness.Delivery) bool { return d.Header.Get("X-Envoy-Attempt-Count") == "2" })
		return errors.Join(
			scrape.Expect(got.Attempts(), metrics.OriginAttempts),
			scrape.Expect(0, metrics.OriginRetries),
			scrape.Expect(coalescedCount, metrics.EdgeCoalesced),
			scrape.Expect(waiterCount+1, metrics.EdgeCacheResults, "result=hit"),
			scrape.Expect(1, metrics.EdgeCacheResults, "result=stale"),
			scrape.Expect(2, metrics.EdgeCacheResults, "result=miss"),
			scrape.Expect(4, metrics.EdgeCacheResults, "result=bypass"),
			scrape.Expect(got.Retries()+len(frontRetries), metrics.EdgeFrontRetries),
			scrape.Expect(got.Retries(), metrics.EdgeFrontHedges),
		)
	})
}
