//go:build e2e

package harness

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func awaitLines(t *testing.T, path string, expected int) {
	t.Helper()
	WaitUntil(t, waitTimeout, func() error {
		if got := strings.Count(ReadFile(t, path), "\n"); got != expected {
			return fmt.Errorf("%s has %d lines, expected %d", path, got, expected)
		}
		return nil
	})
}

func TestOriginRecordsOutcomesAndRetries(t *testing.T) {
	t.Parallel()
	script := []Reply{{Reset: true}, {Hang: true}, {Status: 503}, {}}
	origin := StartOrigin(t, OriginOptions{Behaviour: func(d Delivery) Reply { return script[d.Try-1] }})
	results := StartLoad(t, LoadOptions{URL: "http://" + origin.Addrs[0], Rate: 100, Total: 5, Retries: 9, Timeout: 2 * time.Second}).Wait()
	for _, r := range results {
		if r.Failed() || r.Tries != len(script) {
			t.Errorf("got %+v, expected a success on try %d", r, len(script))
		}
	}
	WaitUntil(t, waitTimeout, func() error {
		outcomes := []Outcome{Reset, ClientAborted, Responded, Responded}
		deliveries := origin.Deliveries().Filter(func(d Delivery) bool { return d.Outcome == outcomes[d.Try-1] })
		if deliveries.Attempts() != 20 || deliveries.Retries() != 15 {
			return fmt.Errorf("the deliveries are %+v", origin.Deliveries())
		}
		return nil
	})
}

func TestOriginQueuesForWorkers(t *testing.T) {
	t.Parallel()
	const serviceTime = 300 * time.Millisecond
	origin := StartOrigin(t, OriginOptions{Workers: 1, Behaviour: func(Delivery) Reply { return Reply{Delay: serviceTime} }})
	StartLoad(t, LoadOptions{URL: "http://" + origin.Addrs[0], Rate: 1000, Total: 4}).Wait()
	deliveries := origin.Deliveries()
	if late := deliveries.Filter(func(d Delivery) bool {
		return d.ArrivedAt.Add(d.QueueTime).Sub(deliveries[0].ArrivedAt) >= 3*serviceTime
	}); len(late) == 0 {
		t.Errorf("no delivery waited for the three others: %+v", deliveries)
	}
}

func TestNginxReopensAndReloads(t *testing.T) {
	t.Parallel()
	buildConfig := func(status int) string {
		return BuildNginxConfig(fmt.Sprintf("access_log {{dir}}/access.log; server { listen {{listen}}; return %d; }", status))
	}
	nginx := StartNginx(t, NginxOptions{Config: buildConfig(200)})
	log := filepath.Join(nginx.Dir, "access.log")
	SendRequest(t, http.MethodGet, nginx.URL)
	awaitLines(t, log, 1)
	requireNoError(t, os.Rename(log, log+".1"))
	nginx.Reopen()
	SendRequest(t, http.MethodGet, nginx.URL)
	awaitLines(t, log, 1)
	nginx.Reload(buildConfig(204))
	if got := SendRequest(t, http.MethodGet, nginx.URL).Status; got != http.StatusNoContent {
		t.Errorf("got %d after the reload", got)
	}
}

func TestVarnishToolsLogTheFirstRequest(t *testing.T) {
	t.Parallel()
	origin := StartOrigin(t, OriginOptions{})
	varnish := StartVarnish(t, VarnishOptions{VCL: "vcl 4.1;\n" + FormatVarnishBackend("app", origin.Addrs[0])})
	log := filepath.Join(MakeTempDir(t), "access.log")
	pipe, tool := varnish.LogToPipe("varnishncsa", "-F", "%U")
	varnish.LogToFile(log, "varnishncsa", "-b", "-c")
	SendRequest(t, http.MethodGet, varnish.URL+"/first")
	awaitLines(t, log, 2)
	got := make([]byte, len("/first\n"))
	_, err := io.ReadFull(pipe, got)
	requireNoError(t, err)
	tool.Stop()
	if rest, _ := io.ReadAll(pipe); string(got)+string(rest) != "/first\n" {
		t.Errorf("the pipe contained %q and %q", got, rest)
	}
}

func TestAlertReachesTheWebhook(t *testing.T) {
	t.Parallel()
	rules := WriteFile(t, filepath.Join(MakeTempDir(t), "rules.yml"), "groups: [{name: g, rules: [{alert: Down, expr: up == 0}]}]")
	alertmanager := StartAlertmanager(t, "")
	prometheus := StartPrometheus(t, PrometheusOptions{
		Targets: []string{ReserveAddr(t)}, ScrapeInterval: time.Second, RuleFiles: []string{rules}, Alertmanager: alertmanager,
	})
	requireNoError(t, prometheus.Query("up").Expect(0, "up", "job=retry-exporter"))
	if prometheus.Query("up").Expect(0, "up", "job=other") == nil {
		t.Error("Expect accepted an absent series as 0")
	}
	WaitUntil(t, waitTimeout, func() error {
		if _, fired := prometheus.FindFirstFiring("Down"); !fired || len(prometheus.ListFiring("Down", "job=retry-exporter")) != 1 {
			return errors.New("the alert does not fire")
		}
		if got := alertmanager.Notifications(); len(got) != 1 || got[0].Alerts[0].Labels["alertname"] != "Down" {
			return fmt.Errorf("the notifications are %+v", got)
		}
		return nil
	})
}
