//go:build e2e

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"retry-exporter/e2e/harness"
	"retry-exporter/metrics"
	"retry-exporter/rules"
)

// readStormControlExample returns the nth YAML example of the manual, from 0.
func readStormControlExample(t *testing.T, n int, oldNew ...string) string {
	t.Helper()
	example, _, _ := strings.Cut(strings.Split(readRepoFile(t, "docs/alert-hook.md", oldNew...), "```yaml\n")[n+1], "```")
	return example
}

// startStormWebhook runs the manual's hook for command, and returns its address.
func startStormWebhook(t *testing.T, command *mitigator) string {
	t.Helper()
	var options string
	for _, option := range append(command.listTargetOptions(), "--proxy="+command.proxyName) {
		options += fmt.Sprintf("    - {source: string, name: %q}\n", option)
	}
	hooks := harness.WriteFile(t, filepath.Join(harness.MakeTempDir(t), "hooks.yml"), readStormControlExample(t, 0,
		"/usr/bin/retry-exporter", command.binary, "    - {source: string, name: --proxy=nginx}\n", options))
	addr := harness.ReserveAddr(t)
	host, port, _ := net.SplitHostPort(addr)
	webhook := harness.StartProcess(t, exec.Command(harness.FindProgram(t, "webhook", "webhook"), "-verbose", "-hooks", hooks, "-ip", host, "-port", port))
	webhook.Await(func() error {
		if !strings.Contains(webhook.Output(), "serving hooks") {
			return errors.New("webhook does not serve")
		}
		return nil
	})
	return addr
}

// startConstantExporter serves the counters of an origin that has had 100 requests a second since
// it started. Each takes one second, and failurePercent of them fail.
func startConstantExporter(t *testing.T, origin string, failurePercent float64) string {
	t.Helper()
	start := time.Now()
	return "http://" + harness.StartHTTPServer(t, func(w http.ResponseWriter, _ *http.Request) {
		labels, seconds := fmt.Sprintf("{source=\"nginx\",origin=%q", origin), time.Since(start).Seconds()
		for series, rate := range map[string]float64{
			metrics.OriginRequests + labels + `,outcome="success"}`: 100 - failurePercent,
			metrics.OriginRequests + labels + `,outcome="failure"}`: failurePercent,
			metrics.OriginAttempts + labels + "}":                   100,
			metrics.OriginAttemptDuration + "_sum" + labels + "}":   100,
		} {
			fmt.Fprintln(w, series, rate*seconds)
		}
	})
}

func TestMitigateFollowsTheQueueAlert(t *testing.T) {
	t.Parallel()
	origin := startProbedOrigin(t, 0, newStallBehaviour(time.Time{}))
	p := startMitigatedNginx(t, origin, harness.NginxOptions{Config: buildSafeNginxConfig(t, origin.Addrs)})
	p.metrics = startConstantExporter(t, "app", 90)
	before := p.readSettings()
	webhook := startStormWebhook(t, p.mitigator)
	if got := harness.SendRequest(t, http.MethodPost, "http://"+webhook+"/hooks/storm").Status; got != http.StatusForbidden {
		t.Errorf("a call without the token got %d", got)
	}

	// The test sets the metrics; the rule, the notification and all that follows are real.
	var queueSeconds atomic.Int64
	queueSeconds.Store(1)
	target := harness.StartHTTPServer(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain; version=0.0.4")
		fmt.Fprintf(w, "%s{source=\"nginx\",origin=\"app\"} %d\n", metrics.OriginQueue, queueSeconds.Load())
	})
	harness.StartPrometheus(t, harness.PrometheusOptions{
		Targets: []string{target}, RuleFiles: []string{getCommittedRulesPath(t)},
		Alertmanager: harness.StartAlertmanager(t, readStormControlExample(t, 1, "127.0.0.1:9000", webhook)),
	})

	p.awaitStatus(`Cap: 8 on "app", set by an alert`)
	p.expectOutput("uncap --apply", 0, "Nothing is in force for this step")
	p.awaitReload()
	if got := measurePeakConcurrency(t, origin, p.url, 60); got < 8 || got > 18 {
		t.Errorf("under the alert the origin had %d concurrent requests, expected 16", got)
	}

	queueSeconds.Store(0)
	p.awaitStatus("Nothing is in force")
	p.expectSettings(before)
}

// sendNotification sends the command a notification with one alert, and returns its output.
func (s *mitigator) sendNotification(status, alert, origin string) string {
	s.t.Helper()
	body, err := json.Marshal(harness.Notification{Alerts: []harness.NotifiedAlert{
		{Status: status, Labels: map[string]string{"alertname": alert, metrics.LabelOrigin: origin}},
	}})
	if err != nil {
		s.t.Fatal(err)
	}
	cmd := s.buildCommand("alert --cap=4 --apply --force")
	cmd.Stdin = strings.NewReader(string(body))
	output, _ := cmd.CombinedOutput()
	return string(output)
}

// Varnish's origin label is the Host header, which any client can write.
func TestMitigateKeepsLabelsAsText(t *testing.T) {
	runOnNaiveProxies(t, func(t *testing.T, p mitigatedProxy) {
		before := p.readSettings()
		markerPath := filepath.Join(harness.MakeTempDir(t), "ran")
		label := fmt.Sprintf("app\n$(touch %[1]s)`touch %[1]s`\"'; touch %[1]s; \\(1) }|.* --for=1s é", markerPath)
		p.metrics = startConstantExporter(t, label, 100)
		expected := map[string]string{"nginx": "Cannot: found no upstream block", "varnish": "verified"}[p.proxyName]
		if got := p.sendNotification("firing", rules.AlertOriginQueueing, label); !strings.Contains(got, expected) {
			t.Errorf("expected %q in\n%s", expected, got)
		}
		if got := measurePeakConcurrency(t, p.origin, p.url, 30); got < 16 {
			t.Errorf("another origin was capped at %d concurrent requests", got)
		}
		p.sendNotification("resolved", rules.AlertOriginQueueing, label)
		p.expectSettings(before)
		if _, err := os.Stat(markerPath); err == nil {
			t.Error("the label was run as a command")
		}
	})
}

func TestMitigateRemovesOnlyTheCapSetByTheAlert(t *testing.T) {
	t.Parallel()
	envoy := &mockEnvoy{admin: map[string]string{}}
	command := envoy.newMitigator(t)
	command.applyStep("cap --cap=10 --origin=" + mockCluster)
	for _, step := range []struct {
		status, alert, origin string
		failurePercent        float64
		expectedCap           string
	}{
		{"firing", rules.AlertStorm, mockCluster, 100, "10"},
		{"firing", rules.AlertOriginQueueing, mockCluster + "&" + mockRetryKey + "=0", 100, "10"},
		{"firing", rules.AlertOriginQueueing, mockCluster, 0, "10"},
		{"firing", rules.AlertOriginQueueing, mockCluster, 20, "10"}, // The cap would refuse 96% of the rest.
		{"firing", rules.AlertOriginQueueing, mockCluster, 100, "4"},
		{"resolved", rules.AlertOriginQueueing, mockCluster, 100, "10"},
	} {
		command.metrics = startConstantExporter(t, step.origin, step.failurePercent)
		command.sendNotification(step.status, step.alert, step.origin)
		envoy.expectAdminLayer(t, map[string]string{mockCapKey: step.expectedCap})
	}
	command.metrics = "http://" + harness.ReserveAddr(t)
	if got := command.sendNotification("firing", rules.AlertOriginQueueing, mockCluster); !strings.Contains(got, "cannot read the exporter") {
		t.Errorf("without an exporter the output is\n%s", got)
	}
	envoy.expectAdminLayer(t, map[string]string{mockCapKey: "10"})
	command.expectOutput("alert --cap=4 --apply", 1, "not an Alertmanager notification")
}
