//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"retry-exporter/e2e/harness"
	"retry-exporter/metrics"
	"retry-exporter/parsers/nginx"
)

// startMonitoredNginx starts nginx in front of the pool app, and an exporter on its log.
func startMonitoredNginx(t *testing.T, origin *harness.Origin, directives string) (*harness.Nginx, *harness.Exporter) {
	proxy := harness.StartNginx(t, harness.NginxOptions{Config: harness.BuildNginxConfig(
		"log_format retry '" + nginx.RecommendedText + "'; access_log {{dir}}/retry.log retry;\n" + formatUpstreamBlock("app", origin) +
			"server { listen {{listen}}; location / { proxy_pass http://app; " + directives + " } }")})
	return proxy, harness.StartExporter(t, harness.ExporterOptions{Args: []string{"run", proxy.Dir + "/retry.log"}})
}

func TestNginxRetrySignalsEqualTheOriginsRecord(t *testing.T) {
	t.Parallel()
	firstReplies := map[string]harness.Reply{
		"reset": {Reset: true}, "timeout": {Hang: true}, "404": {Status: 404}, "429": {Status: 429}, "503": {Status: 503},
	}
	origin := harness.StartOrigin(t, harness.OriginOptions{Pool: "app", Hosts: 2, Behaviour: func(d harness.Delivery) harness.Reply {
		if cause, pathSuffix, _ := strings.Cut(d.Path[1:], "/"); d.Try == 1 || pathSuffix != "" {
			return firstReplies[cause]
		}
		return harness.Reply{}
	}})
	proxy, exporter := startMonitoredNginx(t, origin,
		"proxy_read_timeout 1s; proxy_next_upstream error timeout http_404 http_429 http_503 non_idempotent;")
	for i, path := range []string{"/reset", "/timeout", "/404", "/429", "/503", "/503/always"} {
		for range i + 1 {
			harness.SendRequest(t, http.MethodGet, proxy.URL+path)
		}
	}
	for _, header := range []string{"Idempotency-Key: k", "Accept: */*", "Accept: */*"} {
		harness.SendRequest(t, http.MethodPost, proxy.URL+"/503", header)
	}

	retries := origin.Deliveries().Filter(func(d harness.Delivery) bool { return d.Try > 1 })
	countRetries := func(keep func(harness.Delivery) bool) int { return len(retries.Filter(keep)) }
	countRetriesByPath := func(path string) int {
		return countRetries(func(d harness.Delivery) bool { return strings.HasPrefix(d.Path, path) })
	}
	harness.WaitUntil(t, 10*time.Second, func() error {
		s := exporter.Scrape()
		errs := []error{
			s.Expect(len(retries), metrics.OriginRetries),
			s.Expect(countRetriesByPath("/404"), metrics.OriginImproperRetries),
			s.Expect(countRetriesByPath("/503/always"), metrics.OriginExhausted),
			s.Expect(countRetriesByPath("/timeout"), metrics.OriginFailures, "reason=timeout"),
			s.Expect(len(origin.Deliveries()), metrics.OriginAttemptsPerFetch+"_sum"),
			s.Expect(countRetries(func(d harness.Delivery) bool {
				return d.Method == http.MethodPost && d.Header.Get("Idempotency-Key") == ""
			}), metrics.OriginUnsafeRetries),
		}
		for cause := range firstReplies {
			errs = append(errs, s.Expect(countRetriesByPath("/"+cause), metrics.OriginRetryCauses, "cause="+cause))
		}
		return errors.Join(errs...)
	})
}

func TestNginxRetriesToTheSameHost(t *testing.T) {
	t.Parallel()
	origin := harness.StartOrigin(t, harness.OriginOptions{Pool: "app", Hosts: 2, Behaviour: func(harness.Delivery) harness.Reply {
		return harness.Reply{Status: 503, Delay: 20 * time.Millisecond}
	}})
	proxy, _ := startMonitoredNginx(t, origin, "proxy_intercept_errors on; error_page 503 = @again; } location @again { proxy_pass http://app;")
	exporter := harness.StartExporter(t, harness.ExporterOptions{Args: []string{"run", "--proxy.config=" + proxy.ConfigPath}})
	harness.StartLoad(t, harness.LoadOptions{URL: proxy.URL, Rate: 150, Total: 300}).Wait()

	sameHostCount, firstHost := 0, map[string]int{}
	for _, d := range origin.Deliveries() {
		if d.Try == 1 {
			firstHost[d.ID] = d.Host
		} else if firstHost[d.ID] == d.Host {
			sameHostCount++
		}
	}
	if sameHostCount == 0 || sameHostCount == 300 {
		t.Fatalf("%d of 300 retries went to the same host, expected 1 to 299", sameHostCount)
	}
	harness.WaitUntil(t, 10*time.Second, func() error { return exporter.Scrape().Expect(sameHostCount, metrics.OriginSameHostRetries) })
}

func TestNginxCountsFrontTierRetriesAndHedges(t *testing.T) {
	t.Parallel()
	origin := harness.StartOrigin(t, harness.OriginOptions{Pool: "app", Behaviour: func(d harness.Delivery) harness.Reply {
		if d.Path == "/slow" {
			return harness.Reply{Delay: time.Second}
		}
		return harness.Reply{Status: 503}
	}})
	proxy, exporter := startMonitoredNginx(t, origin, "")
	harness.StartLoad(t, harness.LoadOptions{URL: proxy.URL, Rate: 20, Total: 10, Retries: 2}).Wait()
	const hedgeCount = 3
	var clients sync.WaitGroup
	for i := range 2 * hedgeCount {
		clients.Go(func() {
			harness.SendRequest(t, http.MethodGet, proxy.URL+"/slow", fmt.Sprint(harness.IDHeader, ": hedged", i/2))
		})
	}
	clients.Wait()
	harness.WaitUntil(t, 10*time.Second, func() error {
		s := exporter.Scrape()
		return errors.Join(s.Expect(origin.Deliveries().Retries(), metrics.EdgeFrontRetries),
			s.Expect(hedgeCount, metrics.EdgeFrontHedges), s.Expect(0, metrics.OriginRetries))
	})
}

func TestNginxWavesAndPeaks(t *testing.T) {
	t.Parallel()
	// The origin blocks first tries until a wave is complete, and then fails them simultaneously.
	const waveCount, waveSize = 4, 40
	var barriers [waveCount]sync.WaitGroup
	for i := range barriers {
		barriers[i].Add(waveSize)
	}
	origin := harness.StartOrigin(t, harness.OriginOptions{Pool: "app", Hosts: 2, Behaviour: func(d harness.Delivery) harness.Reply {
		if d.Try > 1 {
			return harness.Reply{}
		}
		barrier := &barriers[len(d.Path)-1]
		barrier.Done()
		barrier.Wait()
		return harness.Reply{Status: 503, Delay: 2100 * time.Millisecond}
	}})
	proxy, exporter := startMonitoredNginx(t, origin, "proxy_next_upstream http_503;")
	for wave := range waveCount {
		harness.StartLoad(t, harness.LoadOptions{URL: proxy.URL, Rate: 100, Total: waveSize, Prepare: func(_, _ int, r *http.Request) {
			r.URL.Path = "/" + strings.Repeat("w", wave)
		}}).Wait()
	}
	perSecond := map[int64]float64{}
	var peak float64
	for _, d := range origin.Deliveries().Filter(func(d harness.Delivery) bool { return d.Try > 1 }) {
		perSecond[d.ArrivedAt.Unix()]++
		peak = max(peak, perSecond[d.ArrivedAt.Unix()])
	}
	harness.WaitUntil(t, 10*time.Second, func() error {
		s := exporter.Scrape()
		if got, _ := s.Sum(metrics.OriginPeakRetries); math.Abs(got-peak) > waveSize/4 {
			return fmt.Errorf("the peak retry rate is %v, expected the origin's %v", got, peak)
		}
		return errors.Join(s.Expect(waveCount, metrics.OriginRetryWaves), s.Expect(waveSize, metrics.OriginPeakConcurrency))
	})
}

func TestNginxQueueTimeEqualsTheOriginsWait(t *testing.T) {
	t.Parallel()
	const workers = 8
	origin := harness.StartOrigin(t, harness.OriginOptions{Pool: "app", Workers: workers, Behaviour: func(d harness.Delivery) harness.Reply {
		if strings.HasSuffix(d.Path, "0") && strings.ContainsAny(d.Path[len(d.Path)-2:][:1], "02468") { // one in twenty
			return harness.Reply{Delay: 800 * time.Millisecond}
		}
		return harness.Reply{Delay: 40 * time.Millisecond}
	}})
	proxy, exporter := startMonitoredNginx(t, origin, "")
	args := []string{"run", proxy.Dir + "/retry.log"}
	restarted := harness.StartExporter(t, harness.ExporterOptions{Args: args})
	scrapeQueueTime := func(exporter *harness.Exporter) (time.Duration, bool) {
		seconds, found := exporter.Scrape().Sum(metrics.OriginQueue)
		return time.Duration(seconds * float64(time.Second)), found
	}

	// The estimator learns its baseline from this period, and must report no queue at its end.
	const baselineDuration = 45 * time.Second
	baselineLoad := harness.StartLoad(t, harness.LoadOptions{URL: proxy.URL, Rate: 30})
	time.Sleep(baselineDuration)
	got, found := scrapeQueueTime(exporter)
	t.Logf("baseline: the estimate is %v", got)
	if !found || got > 50*time.Millisecond {
		t.Errorf("the estimate for an unsaturated origin with slow endpoints is %v (found: %v), expected at most 50ms", got, found)
	}
	baselineLoad.Stop()

	// Closed-loop clients keep the queue at a constant length.
	saturationStart := time.Now()
	var clients sync.WaitGroup
	for client := range 10 * workers {
		clients.Go(func() {
			for n := client; time.Since(saturationStart) < 35*time.Second; n++ {
				harness.SendRequest(t, http.MethodGet, fmt.Sprint(proxy.URL, "/", 100+n))
			}
		})
	}
	time.Sleep(10 * time.Second)
	restarted.Signal(syscall.SIGKILL)
	restarted.Wait(time.Minute)
	exporters := map[string]*harness.Exporter{
		"running":                   exporter,
		"restarted in mid-incident": harness.StartExporter(t, harness.ExporterOptions{Args: args, Addr: restarted.Addr}),
		"started in mid-incident":   harness.StartExporter(t, harness.ExporterOptions{Args: args}),
	}
	clients.Wait()
	var waits []time.Duration
	for _, d := range origin.Deliveries().Since(saturationStart) {
		waits = append(waits, d.QueueTime)
	}
	slices.Sort(waits)
	expected := waits[len(waits)/2]
	for name, exporter := range exporters {
		got, _ = scrapeQueueTime(exporter)
		t.Logf("%s: the estimate is %v, and the origin's median wait %v", name, got, expected)
		if expected < 300*time.Millisecond || (got-expected).Abs() > expected/3 {
			t.Errorf("%s: the estimate is not within a third of the wait", name)
		}
	}
}
