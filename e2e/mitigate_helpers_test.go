//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"retry-exporter/e2e/harness"
	"retry-exporter/internal/mitigate"
)

// mitigator is the mitigate command, configured for one proxy. Its timer exits
// when the test's state directory is removed.
type mitigator struct {
	t                                          *testing.T
	binary, proxyName, admin, pidFile, metrics string
	stateDirectory                             string
}

// newMitigator returns a command whose exporter refuses connections.
func newMitigator(t *testing.T, proxyName, admin string) *mitigator {
	t.Helper()
	directory := harness.MakeTempDir(t)
	return &mitigator{
		t: t, binary: harness.GetExporterBinary(t), proxyName: proxyName, admin: admin, metrics: "http://" + harness.ReserveAddr(t),
		pidFile: filepath.Join(directory, "absent.pid"), stateDirectory: filepath.Join(directory, "state"),
	}
}

func newNginxMitigator(t *testing.T, nginx *harness.Nginx) *mitigator {
	t.Helper()
	wrapper := harness.WriteFile(t, filepath.Join(harness.MakeTempDir(t), "nginx"), "exec '"+strings.Join(nginx.Command, "' '")+`' "$@"`)
	m := newMitigator(t, "nginx", "sh "+wrapper)
	m.pidFile = filepath.Join(nginx.Dir, "nginx.pid")
	return m
}

func newVarnishMitigator(t *testing.T, varnish *harness.Varnish) *mitigator {
	t.Helper()
	return newMitigator(t, "varnish", "varnishadm -n "+varnish.Name)
}

// listTargetOptions returns the options that replace each default address and path.
func (s *mitigator) listTargetOptions() []string {
	return []string{"--admin=" + s.admin, "--pid-file=" + s.pidFile, "--metrics=" + s.metrics, "--state-dir=" + s.stateDirectory}
}

func (s *mitigator) buildCommand(args string) *exec.Cmd {
	return exec.Command(s.binary, slices.Concat([]string{"mitigate", "--proxy=" + s.proxyName}, s.listTargetOptions(), strings.Fields(args))...)
}

// runForReport runs the command with JSON output, and checks its exit code.
func (s *mitigator) runForReport(args string, code int) (report mitigate.Report) {
	s.t.Helper()
	cmd := s.buildCommand(args + " --output=json")
	output, _ := cmd.Output()
	if err := json.Unmarshal(output, &report); err != nil || cmd.ProcessState.ExitCode() != code {
		s.t.Fatalf("mitigate %s: expected exit code %d and JSON, got %v, %v:\n%s", args, code, cmd.ProcessState, err, output)
	}
	return report
}

// expectOutput runs the command, and checks its exit code and a substring of its output.
func (s *mitigator) expectOutput(args string, code int, text string) {
	s.t.Helper()
	cmd := s.buildCommand(args)
	output, err := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != code || !strings.Contains(string(output), text) {
		s.t.Fatalf("mitigate %s: expected exit code %d and %q, got %v:\n%s", args, code, text, err, output)
	}
}

func (s *mitigator) applyStep(args string) {
	s.t.Helper()
	s.expectOutput(args+" --apply", 0, "verified")
}

// mitigatedProxy is a real proxy that the command controls.
type mitigatedProxy struct {
	*mitigator
	origin   probedOrigin
	url, log string
	// awaitReload waits until every new request gets the settings last applied.
	awaitReload func()
	// readSettings returns all that the command may change.
	readSettings func() string
}

func startMitigatedNginx(t *testing.T, origin probedOrigin, options harness.NginxOptions) mitigatedProxy {
	t.Helper()
	nginx := harness.StartNginx(t, options)
	return mitigatedProxy{newNginxMitigator(t, nginx), origin, nginx.URL, filepath.Join(nginx.Dir, "retry.log"), nginx.AwaitOldWorkerShutdown, func() string {
		return harness.RunCommand(t, nginx.Command[0], append([]string{"-qT"}, nginx.Command[1:]...)...)
	}}
}

func newMitigatedVarnish(t *testing.T, origin probedOrigin, varnish *harness.Varnish) mitigatedProxy {
	t.Helper()
	awaitReload := func() {} // vcl.use and param.set are synchronous.
	return mitigatedProxy{newVarnishMitigator(t, varnish), origin, varnish.URL, startSafeVarnishLog(t, varnish), awaitReload, func() string {
		settings := varnish.RunAdmin("param.show", "changed")
		for line := range strings.Lines(varnish.RunAdmin("vcl.list")) {
			// A discarded VCL is listed until the last worker releases it.
			if fields := strings.Fields(line); len(fields) > 0 && fields[0] != "discarded" {
				settings += fmt.Sprintln(fields[0], fields[len(fields)-1])
			}
		}
		return settings
	}}
}

// startExporter starts an exporter on the proxy's log, and points the command at it.
func (p mitigatedProxy) startExporter() *harness.Exporter {
	p.t.Helper()
	exporter := harness.StartExporter(p.t, harness.ExporterOptions{Args: []string{"run", "--proxy=" + p.proxyName, "--format=" + p.proxyName + "-retry", p.log}})
	p.metrics = exporter.URL + "/metrics"
	return exporter
}

func setHost(host string) func(int, int, *http.Request) {
	return func(_, _ int, request *http.Request) { request.Header.Set("Host", host) }
}

func runOnNaiveProxies(t *testing.T, test func(*testing.T, mitigatedProxy)) {
	t.Parallel()
	t.Run("nginx", func(t *testing.T) {
		t.Parallel()
		origin := startProbedOrigin(t, 0, newStallBehaviour(time.Time{}))
		test(t, startMitigatedNginx(t, origin, harness.NginxOptions{Config: buildNaiveNginxConfig(origin.Addrs, "750ms")}))
	})
	t.Run("varnish", func(t *testing.T) {
		t.Parallel()
		origin := startProbedOrigin(t, 0, newStallBehaviour(time.Time{}))
		test(t, newMitigatedVarnish(t, origin, startNaiveVarnish(t, origin.Addrs)))
	})
}

// expectTries waits until a request that always fails makes the expected number of
// attempts. Just after a reload, an old worker may still accept it.
func (p mitigatedProxy) expectTries(expected int) {
	p.t.Helper()
	p.origin.SetBehaviour(newConstantBehaviour(harness.Reply{Reset: true}))
	harness.WaitUntil(p.t, 20*time.Second, func() error {
		start := time.Now()
		harness.SendRequest(p.t, http.MethodGet, fmt.Sprint(p.url, "/", start.UnixNano()), "Host: app")
		if got := len(p.origin.Deliveries().Since(start)); got != expected {
			return fmt.Errorf("a failing request made %d attempts, expected %d", got, expected)
		}
		return nil
	})
}

func (p mitigatedProxy) expectSettings(expected string) {
	p.t.Helper()
	if got := p.readSettings(); got != expected {
		p.t.Errorf("the settings are\n%s\nexpected\n%s", got, expected)
	}
}

func (s *mitigator) awaitStatus(text string) {
	s.t.Helper()
	harness.WaitUntil(s.t, 2*time.Minute, func() error {
		if output, _ := s.buildCommand("status").CombinedOutput(); !strings.Contains(string(output), text) {
			return fmt.Errorf("the status does not contain %q:\n%s", text, output)
		}
		return nil
	})
}

// expectSampledRetries fails every first try, and expects 2% to be retried.
func (p mitigatedProxy) expectSampledRetries() {
	p.t.Helper()
	p.awaitReload()
	start := time.Now()
	p.origin.SetBehaviour(safeProxy{retryableReply: harness.Reply{Reset: true}}.failFirstTry)
	harness.StartLoad(p.t, harness.LoadOptions{URL: p.url, Rate: 200, Total: 1000, Prepare: setHost("app")}).Wait()
	got := p.origin.Deliveries().Since(start)
	if got.Attempts() < 1000 || got.Retries() < 3 || got.Retries() > 45 {
		p.t.Errorf("got %d retries in %d attempts, expected about 20 for 1000 failures", got.Retries(), got.Attempts())
	}
}
