//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"retry-exporter/e2e/harness"
	"retry-exporter/metrics"
	"retry-exporter/parsers/nginx"
	"retry-exporter/rules"
)

const alertRetries = "proxy_next_upstream error timeout http_503; proxy_next_upstream_tries 3;"

// alertScenario is one origin's incident, behind its own nginx.
type alertScenario struct {
	origin      string
	workerCount int
	directives  string
	run         func(*alertFixture)
}

var alertScenarios = []alertScenario{
	{"worsening", 0, alertRetries, checkTicketThenPage},
	{"saturating", 4, alertRetries + "proxy_read_timeout 4s;", checkQueueTicketPrecedesPage},
	{"client-retries", 2, "proxy_next_upstream off;", checkClientRetriesPage},
	{"hanging", 0, alertRetries + "proxy_read_timeout 90s;", checkHangTicketPrecedesTimeouts},
	{"collapsing", 0, alertRetries, checkOneStormIsOnePage},
}

// alertFixture is what a scenario acts on and observes.
type alertFixture struct {
	*testing.T
	name         string
	origin       *harness.Origin
	nginx        *harness.Nginx
	exporter     *harness.Exporter
	alertmanager *harness.Alertmanager
}

// TestAlerts runs real nginx, the exporter, Prometheus with the generated rules,
// and Alertmanager with the shipped config.
func TestAlerts(t *testing.T) {
	t.Parallel()
	fixtures := make([]alertFixture, len(alertScenarios))
	args := []string{"run", "--format=nginx-retry"}
	for i, scenario := range alertScenarios {
		fixtures[i] = scenario.startServers(t)
		args = append(args, fixtures[i].getLogPath())
	}
	exporter := harness.StartExporter(t, harness.ExporterOptions{Args: args})
	alertmanager := startAlertingStack(t, harness.PrometheusOptions{Targets: []string{exporter.Addr}}, "--runbook-url="+exporter.URL+"/runbooks")

	// The scenarios mostly wait, so all run at once, whatever -parallel says.
	var group sync.WaitGroup
	for i, scenario := range alertScenarios {
		group.Go(func() {
			t.Run(scenario.origin, func(t *testing.T) {
				f := &fixtures[i]
				f.T, f.exporter, f.alertmanager = t, exporter, alertmanager
				scenario.run(f)
			})
		})
	}
	group.Wait()
}

func (s alertScenario) startServers(t *testing.T) alertFixture {
	origin := harness.StartOrigin(t, harness.OriginOptions{Pool: s.origin, Hosts: 3, Workers: s.workerCount})
	config := fmt.Sprintf(`log_format retry '%s';
access_log {{dir}}/access.log retry;
upstream %s { server %s max_fails=0; }
server { listen {{listen}}; location / { proxy_pass http://%[2]s; %[4]s } }`,
		nginx.RecommendedText, s.origin, strings.Join(origin.Addrs, " max_fails=0; server "), s.directives)
	return alertFixture{name: s.origin, origin: origin, nginx: harness.StartNginx(t, harness.NginxOptions{Config: harness.BuildNginxConfig(config)})}
}

func checkTicketThenPage(f *alertFixture) {
	f.runHealthyLoad(harness.LoadOptions{Rate: 60}, 20*time.Second)

	f.origin.SetBehaviour(failFirstTries(1, 4)) // 1 retry in 5 attempts
	start := time.Now()
	if delay := f.waitForAlert(ticketPath, rules.AlertStorm).At.Sub(start); delay < rules.DefaultThresholds().WarnFor {
		f.Errorf("the ticket came after only %s", delay)
	}
	expectCount(f.T, f.selectFiring(pagePath), 0, 0)

	f.origin.SetBehaviour(failFirstTries(2, 3)) // 2 in 5
	start = time.Now()
	f.Logf("paged after %s", f.waitForAlert(pagePath, rules.AlertStorm).At.Sub(start).Round(time.Second))
	f.recoverOrigin()
}

// failFirstTries fails the first try of failedCount requests in every totalCount.
func failFirstTries(failedCount, totalCount int64) harness.Behaviour {
	var requests atomic.Int64
	return func(d harness.Delivery) harness.Reply {
		if d.Try == 1 && requests.Add(1)%totalCount < failedCount {
			return harness.Reply{Status: http.StatusServiceUnavailable}
		}
		return harness.Reply{}
	}
}

func checkQueueTicketPrecedesPage(f *alertFixture) {
	const quick, slow = 40 * time.Millisecond, 160 * time.Millisecond // Four workers manage 100/s, or 25/s.
	f.origin.SetBehaviour(func(harness.Delivery) harness.Reply { return harness.Reply{Delay: quick} })
	f.runHealthyLoad(harness.LoadOptions{Rate: 40}, 45*time.Second)

	// Work is just slow enough for the queue to grow by 50 ms a second, until tries time out.
	start := time.Now()
	f.origin.SetBehaviour(func(d harness.Delivery) harness.Reply {
		if d.QueueTime < time.Since(start)/20 {
			return harness.Reply{Delay: slow}
		}
		return harness.Reply{Delay: quick}
	})
	ticket, page := f.waitForAlert(ticketPath, rules.AlertOriginQueueing), f.waitForAlert(pagePath, rules.AlertStorm)
	if !ticket.At.Before(page.At) {
		f.Errorf("the queue ticket came at %s, the page at %s", ticket.At, page.At)
	}
	f.Logf("the queue ticket led by %s", page.At.Sub(ticket.At))
	f.origin.SetBehaviour(nil)
}

func checkClientRetriesPage(f *alertFixture) {
	f.runHealthyLoad(harness.LoadOptions{Rate: 15, Timeout: 2 * time.Second, Retries: 3}, 20*time.Second)

	start := time.Now()
	f.origin.SetBehaviour(func(harness.Delivery) harness.Reply { return harness.Reply{Delay: 250 * time.Millisecond} })
	f.Logf("paged after %s", f.waitForAlert(pagePath, rules.AlertOriginFailing).At.Sub(start).Round(time.Second))
	if deliveries := f.origin.Deliveries().Since(start); deliveries.Retries() < deliveries.Attempts()/2 {
		f.Errorf("this was no storm: the origin saw %d retries in %d deliveries", deliveries.Retries(), deliveries.Attempts())
	}
	if err := f.exporter.Scrape().Expect(0, metrics.OriginRetries, "origin="+f.name); err != nil {
		f.Errorf("nginx must not retry: %v", err)
	}
	f.recoverOrigin()
}

func checkHangTicketPrecedesTimeouts(f *alertFixture) {
	f.runHealthyLoad(harness.LoadOptions{Rate: 10, Timeout: 5 * time.Minute}, 75*time.Second)

	start := time.Now()
	f.origin.SetBehaviour(func(harness.Delivery) harness.Reply { return harness.Reply{Hang: true} })
	f.Logf("the ticket came after %s", f.waitForAlert(ticketPath, rules.AlertOriginSilent).At.Sub(start).Round(time.Second))
	if strings.Contains(harness.ReadFile(f, f.getLogPath()), `ustatus="504`) {
		f.Error("the ticket came after the first timeout was logged")
	}
}

func checkOneStormIsOnePage(f *alertFixture) {
	f.runHealthyLoad(harness.LoadOptions{Rate: 30}, 20*time.Second)

	f.origin.SetBehaviour(func(harness.Delivery) harness.Reply { return harness.Reply{Status: http.StatusServiceUnavailable} })
	page := f.waitForAlert(pagePath, rules.AlertStorm)
	time.Sleep(rules.DefaultThresholds().WarnFor + ticketDelay) // RetryOriginFailing and the warnings fire meanwhile.
	f.recoverOrigin()
	expectCount(f.T, f.selectFiring(pagePath), 1, 1)
	expectCount(f.T, f.selectFiring(ticketPath), 0, 0)

	runbook := harness.SendRequest(f, http.MethodGet, page.Alerts[0].Annotations["runbook_url"])
	if len(page.Alerts) != 1 || !strings.Contains(runbook.Body, ">RetryStorm</h1>") {
		f.Errorf("the page has %d alerts, and its runbook link answers %d: %s", len(page.Alerts), runbook.Status, runbook.Body)
	}
}

func (f *alertFixture) getLogPath() string { return filepath.Join(f.nginx.Dir, "access.log") }

// runHealthyLoad starts the load, and checks that its first period sends no notification.
func (f *alertFixture) runHealthyLoad(options harness.LoadOptions, period time.Duration) {
	f.Helper()
	options.URL = f.nginx.URL
	harness.StartLoad(f, options)
	time.Sleep(period)
	expectCount(f.T, append(f.selectFiring(pagePath), f.selectFiring(ticketPath)...), 0, 0)
}

func (f *alertFixture) selectFiring(path string) receivedNotifications {
	return selectNotifications(f.alertmanager, path, "firing", "origin="+f.name)
}

func (f *alertFixture) waitForAlert(path, alertName string) harness.Notification {
	f.Helper()
	return waitForNotification(f.T, f.alertmanager, path, "firing", "origin="+f.name, "alertname="+alertName)
}

// recoverOrigin makes the origin healthy, and waits until its page is resolved.
func (f *alertFixture) recoverOrigin() {
	f.Helper()
	f.origin.SetBehaviour(nil)
	waitForNotification(f.T, f.alertmanager, pagePath, "resolved", "origin="+f.name)
}
