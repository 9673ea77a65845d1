//go:build e2e

package e2e

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"retry-exporter/e2e/harness"
	"retry-exporter/metrics"
	"retry-exporter/rules"
)

const (
	// baselinePeriod gives the exporters the traffic that a surge is compared with.
	baselinePeriod = 20 * time.Second
	// maxDiagnosisDelay is from a fault to the first scrape with its cause.
	maxDiagnosisDelay = 20 * time.Second
	diagnosisRate     = 30

	faultyEndpoint = "/invoices/"
	faultyClient   = "127.0.0.66"
)

// Each request has one of ten entries of each list, chosen independently. The
// faulty value has three, and an innocent one has five.
var (
	requestEndpoints = slices.Concat(slices.Repeat([]string{"/products/"}, 5), slices.Repeat([]string{faultyEndpoint}, 3), []string{"/basket/", "/reviews/"})
	requestClients   = slices.Concat(slices.Repeat([]string{"127.0.0.20"}, 5), slices.Repeat([]string{faultyClient}, 3), []string{"127.0.0.21", "127.0.0.22"})
)

// injectedFault is one cause, and how to inject it.
type injectedFault struct {
	cause        string
	baselineRate float64
	inject       func(*diagnosedPool)
	// sentence starts the notification's description. HOST stands for the first host's name.
	sentence string
}

var injectedFaults = []injectedFault{
	{"host", diagnosisRate, failDeliveries(func(d harness.Delivery) bool { return d.Host == 0 }),
		`A host is failing ("HOST"); first step: take it out of the pool, and leave retries on.`},
	{"endpoint", diagnosisRate, failDeliveries(func(d harness.Delivery) bool { return strings.HasPrefix(d.Path, faultyEndpoint) }),
		"One endpoint fails on every host; first step: stop retrying that endpoint."},
	{"client", diagnosisRate, failDeliveries(func(d harness.Delivery) bool { return d.Header.Get("X-Forwarded-For") == faultyClient }),
		"One client's requests fail; first step: limit that client."},
	{"traffic_surge", 12, injectSurge, "Traffic surged before the failures; first step: shed load."},
	{"origin_down", diagnosisRate, closeAllHosts, "Every host refuses connections, or none is live; first step: serve stale, and repair the origin."},
	{"origin_slow", diagnosisRate, hangDeliveries, "Attempts time out on every host; first step: turn retries off, and cap concurrency."},
	{"origin_errors", diagnosisRate, failDeliveries(func(harness.Delivery) bool { return true }),
		"Every host answers with errors; first step: turn retries off, and check the last deploy."},
}

func failDeliveries(shouldFail func(harness.Delivery) bool) func(*diagnosedPool) {
	return func(pool *diagnosedPool) {
		pool.SetBehaviour(func(d harness.Delivery) (reply harness.Reply) {
			if shouldFail(d) {
				reply.Status = http.StatusServiceUnavailable
			}
			return reply
		})
	}
}

// injectSurge sends 60 requests/s to an origin that can serve 20.
func injectSurge(pool *diagnosedPool) {
	capacity := rate.NewLimiter(20, 20)
	failDeliveries(func(harness.Delivery) bool { return !capacity.Allow() })(pool)
	pool.load.SetRate(60)
}

func closeAllHosts(pool *diagnosedPool) {
	for i := range pool.Addrs {
		pool.CloseHost(i)
	}
}

func hangDeliveries(pool *diagnosedPool) {
	pool.SetBehaviour(func(harness.Delivery) harness.Reply { return harness.Reply{Hang: true} })
}

// diagnosedIncident is one fault behind one proxy.
type diagnosedIncident struct {
	injectedFault
	pool *diagnosedPool
}

// TestDiagnosis injects each cause behind real nginx and real Varnish, side by side, and follows
// it to Alertmanager's webhook. It is not parallel, so that other tests cause no timeouts.
func TestDiagnosis(t *testing.T) {
	var incidents []*diagnosedIncident
	maxFailsPool := newDiagnosedPool(t, "max_fails", 2)
	maxFailsPool.usesMaxFails = true
	startProxy := func(name string, start func(*testing.T, []*diagnosedPool) *diagnosedProxy, pools ...*diagnosedPool) *diagnosedProxy {
		for _, fault := range injectedFaults {
			hostCount := 3
			if fault.cause == "host" {
				hostCount = 2 // With 3, nginx's retry ratio stays below the page's 30%.
			}
			pool := newDiagnosedPool(t, name+"_"+fault.cause, hostCount)
			if fault.cause == "origin_slow" {
				pool.timeout = "1s"
			}
			pools, incidents = append(pools, pool), append(incidents, &diagnosedIncident{injectedFault: fault, pool: pool})
		}
		proxy := start(t, pools)
		for _, pool := range pools {
			pool.proxy = proxy
		}
		return proxy
	}
	proxies := []*diagnosedProxy{startProxy("nginx", startDiagnosedNginx, maxFailsPool), startProxy("varnish", startDiagnosedVarnish)}
	alertmanager := startShippedAlertmanager(t)
	prometheus := harness.StartPrometheus(t, harness.PrometheusOptions{
		Targets: []string{proxies[0].exporter.Addr, proxies[1].exporter.Addr}, RuleFiles: []string{getCommittedRulesPath(t)}, Alertmanager: alertmanager,
	})

	maxFailsPool.startLoad(t, diagnosisRate)
	for _, incident := range incidents {
		incident.pool.startLoad(t, incident.baselineRate)
	}
	maxFailsPool.load.AwaitResults(diagnosisRate)
	maxFailsPool.CloseHost(0)
	hostClosedAt := time.Now()
	time.Sleep(baselinePeriod)

	injectedAt := time.Now()
	for _, incident := range incidents {
		incident.inject(incident.pool)
	}
	time.Sleep(maxDiagnosisDelay)
	for _, incident := range incidents {
		t.Run(incident.pool.name, func(t *testing.T) {
			defer incident.pool.load.SetRate(0)
			incident.pool.expectNoSubjectServed(t)
			incident.expectNotification(t, alertmanager, injectedAt)
			incident.expectDiagnosis(t, prometheus, injectedAt)
		})
	}
	t.Run(maxFailsPool.name, func(t *testing.T) {
		ticket := waitForNotification(t, alertmanager, ticketPath, "firing", "origin="+maxFailsPool.name, "alertname="+rules.AlertOriginHostFailing)
		expectDelay(t, ticket, hostClosedAt, 2*time.Minute)
		alerts := slices.DeleteFunc(slices.Clone(ticket.Alerts), func(a harness.NotifiedAlert) bool { return a.Labels["alertname"] != rules.AlertOriginHostFailing })
		if len(alerts) != 1 || !strings.Contains(alerts[0].Annotations["description"], `"`+maxFailsPool.hostNames[0]+`"`) {
			t.Errorf("expected one %s, for %s:%s", rules.AlertOriginHostFailing, maxFailsPool.hostNames[0], receivedNotifications{ticket})
		}
		expectCount(t, selectNotifications(alertmanager, pagePath, "firing", "origin="+maxFailsPool.name), 0, 0)
	})
}

func (pool *diagnosedPool) startLoad(t *testing.T, requestRate float64) {
	pool.load = harness.StartLoad(t, harness.LoadOptions{URL: pool.proxy.url, Rate: requestRate, Prepare: func(n, _ int, r *http.Request) {
		random := rand.New(rand.NewPCG(1, uint64(n)))
		r.Header.Set("Host", pool.name)
		r.URL.Path = fmt.Sprint(requestEndpoints[random.IntN(len(requestEndpoints))], n)
		harness.SetSourceIP(r, requestClients[random.IntN(len(requestClients))])
	}})
}

func (pool *diagnosedPool) expectNoSubjectServed(t *testing.T) {
	for _, path := range []string{"/metrics", "/", "/?source=" + pool.proxy.name + "&origin=" + pool.name} {
		body := harness.SendRequest(t, http.MethodGet, pool.proxy.exporter.URL+path).Body
		if !strings.Contains(body, pool.name) {
			t.Errorf("%s does not contain the origin %s", path, pool.name)
		}
		for _, subject := range slices.Compact(slices.Concat(requestEndpoints, requestClients)) {
			if strings.Contains(body, strings.TrimSuffix(subject, "/")) {
				t.Errorf("%s of %s contains %s", path, pool.proxy.name, subject)
			}
		}
	}
}

// expectDiagnosis reads the scrapes' timestamps from Prometheus, since a busy test process would
// poll late. Only unknown may appear beside the expected cause.
func (i *diagnosedIncident) expectDiagnosis(t *testing.T, prometheus *harness.Prometheus, injectedAt time.Time) {
	var expectedHost string
	if i.cause == "host" {
		expectedHost = i.pool.hostNames[0]
	}
	var found bool
	for _, series := range prometheus.QueryMatrix(fmt.Sprintf("%s{origin=%q}[1h]", metrics.OriginDiagnosis, i.pool.name)) {
		cause, delay := string(series.Metric[metrics.LabelCause]), series.Values[0].Timestamp.Time().Sub(injectedAt)
		t.Logf("%s after %.1f s, in %d scrapes", cause, delay.Seconds(), len(series.Values))
		switch {
		case delay < -time.Second:
			t.Errorf("%s appeared %s before the fault", series.Metric, -delay)
		case cause == i.cause && string(series.Metric[metrics.LabelHost]) == expectedHost:
			found = delay <= maxDiagnosisDelay
		case cause != "unknown":
			t.Errorf("%s appeared after %s, expected the cause %s and the host %q", series.Metric, delay, i.cause, expectedHost)
		}
	}
	if !found {
		t.Errorf("%s did not have the cause %s within %s", metrics.OriginDiagnosis, i.cause, maxDiagnosisDelay)
	}
}

func (i *diagnosedIncident) expectNotification(t *testing.T, alertmanager *harness.Alertmanager, injectedAt time.Time) {
	page := waitForNotification(t, alertmanager, pagePath, "firing", "origin="+i.pool.name)
	expectDelay(t, page, injectedAt, time.Minute)
	description, expected := page.Alerts[0].Annotations["description"], strings.Replace(i.sentence, "HOST", i.pool.hostNames[0], 1)
	if !strings.HasPrefix(description, expected) || strings.Count(strings.ToLower(description), "first step") != 1 {
		t.Errorf("the description is %q, expected it to start with %q and have no other first step", description, expected)
	}
}
