package main

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"retry-exporter/metrics"
	"retry-exporter/parsers/nginx"
)

const shortFormat = `$status $proxy_host "$upstream_addr" "$request"`

func appendToLog(t *testing.T, path, text string) {
	t.Helper()
	f, err := os.OpenFile(path, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o644)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	if _, err := f.WriteString(text); err != nil {
		t.Fatal(err)
	}
}

func (ss scrapeResult) expectSum(t *testing.T, expected int, name string, labels ...string) {
	t.Helper()
	if got := ss.sumSeries(name, labels...); got != expected {
		t.Errorf("%s%q = %d, expected %d", name, labels, got, expected)
	}
}

func TestRunRejectsInvalidArguments(t *testing.T) {
	expectUsageError := func(expected string, args ...string) {
		t.Helper()
		var stdout, stderr bytes.Buffer
		if code := execute(t.Context(), args, nil, &stdout, &stderr); code != 2 || stdout.Len() > 0 || !strings.Contains(stderr.String(), expected) {
			t.Errorf("%q: exit code %d and %q, expected 2 and %q", args, code, &stderr, expected)
		}
	}
	expectUsageError("no log to read", "run")
	expectUsageError("at character 9", "--format=$status ${host", "a.log")
	expectUsageError("is not a preset: use one of nginx-retry", "--format=combind", "a.log")
	expectUsageError("single quotes", "--format= - [] ", "a.log")
	expectUsageError(`unknown proxy "apache"`, "--proxy=apache", "a.log")
	expectUsageError("argument 2 is empty", "run", "")
	expectUsageError("unknown long flag", "--folow", "a.log")
	expectUsageError("cannot be combined with log arguments", "--config.file=a.yml", "a.log")
	expectUsageError("no such file", "--config.file=missing.yml")
	expectUsageError("not a plain path", "--web.telemetry-path=/{x", "a.log")
}

func TestRunWaitsForLogAndCountsFirstRetry(t *testing.T) {
	log := filepath.Join(t.TempDir(), "later", "access.log")
	s := startServer(t, nil, "--format="+shortFormat, log)
	s.scrape().expectSum(t, 0, metrics.Lines, "source", "nginx")
	if err := os.Mkdir(filepath.Dir(log), 0o755); err != nil {
		t.Fatal(err)
	}
	appendToLog(t, log, `200 api "a:1" "GET / H"`+"\n")
	s.waitForLines(1).expectSum(t, 0, metrics.OriginRetries, "origin", "api")
	appendToLog(t, log, `200 api "a:1, a:2" "GET / H"`+"\n")
	s.waitForLines(2).expectSum(t, 1, metrics.OriginRetries, "origin", "api")

	_, body := s.get("/metrics")
	if !bytes.Contains(body, []byte(metrics.OriginRetries+`{origin="api",source="nginx"} 1`+"\n")) {
		t.Errorf("the sample is missing, or has a timestamp:\n%s", body)
	}
	if status, _ := s.get("/debug/pprof/"); status != http.StatusNotFound {
		t.Errorf("pprof answers %d", status)
	}
}

func TestRunWarnsOfMissingRetrySignal(t *testing.T) {
	s := startServer(t, nil, "../../testdata/cases/nginx/combined-no-signal/access.log")
	got := s.scrape()
	got.expectSum(t, 0, metrics.Lines)
	got.expectSum(t, 0, metrics.SignalAvailable, "source", "nginx", "signal", "retries")
	got.expectSum(t, 1, metrics.SignalAvailable, "source", "nginx", "signal", "status")
	if !strings.Contains(s.getStderr(), nginx.Proxy.Setup) {
		t.Errorf("the lines to add are missing:\n%s", s.getStderr())
	}
}

func TestRunCountsBadLinesAndKeepsThemOutOfItsLog(t *testing.T) {
	lines := strings.Repeat(`200 api "a:1, a:2" secret`+"\n", 100) + "\r\n \n" + `200 api "a:1" "GET /secret H"` + "\r\n"
	s := startServer(t, strings.NewReader(lines), "--format="+shortFormat, "-")
	got := s.waitForLines(101)
	got.expectSum(t, 100, metrics.ParseErrors)
	got.expectSum(t, 1, metrics.EdgeRequests)
	got.expectSum(t, 1, metrics.OriginAttempts)
	if log := s.getStderr(); strings.Count(log, "field $upstream_addr") != 1 || strings.Contains(log, "secret") {
		t.Errorf("expected one message that names the field and quotes no line:\n%s", log)
	}
}

func TestRunServesValidLabelsForAnyBytes(t *testing.T) {
	lines := "200 \"sh\xfep\"\n" + `200 "sh\xFEp"` + "\n" + `200 "sh\xFDp"` + "\n" + `200 "a\x22}\x0A\x5C"` + "\n"
	got := startServer(t, strings.NewReader(lines), `--format=$status "$host"`, "-").waitForLines(4)
	got.expectSum(t, 3, metrics.EdgeRequests, "origin", "sh\uFFFDp")
	got.expectSum(t, 1, metrics.EdgeRequests, "origin", "a\"}\n\\")
}

func TestRunExportsConfiguredPoolsAtZero(t *testing.T) {
	dir := t.TempDir()
	appendToLog(t, dir+"/access.log", `200 api "192.0.2.1:80, 192.0.2.2:80" "GET /old H"`+"\n")
	appendToLog(t, dir+"/nginx.conf", fmt.Sprintf(`http { log_format l '%s'; access_log %s/access.log l;
		upstream api { server 192.0.2.1; } server { location / { proxy_pass http://api; } } }`, shortFormat, dir))
	s := startServer(t, nil, "--proxy.config="+dir+"/nginx.conf")
	s.scrape().expectSum(t, 0, metrics.OriginRetries, "origin", "api")
	appendToLog(t, dir+"/access.log", `503 - "192.0.2.1:80, 192.0.2.1:80" "GET / H"`+"\n")
	s.waitForLines(1).expectSum(t, 1, metrics.OriginRetries, "origin", "api")
}

func TestRunReloadsWithNoLineLost(t *testing.T) {
	dir := t.TempDir()
	file, line := dir+"/config.yml", `200 api "a:1, a:2" "PUT http://shop.example/cart?x=1 H"`+"\n"
	first := "sources:\n- format: '" + shortFormat + "'\n  logs: [a.log]\n  routes: [{name: cart, pattern: /cart}]\n"
	appendToLog(t, file, first)
	s := startServer(t, nil, "--config.file="+file)
	sendSIGHUP := func(message string) {
		before := strings.Count(s.getStderr(), message)
		if err := syscall.Kill(os.Getpid(), syscall.SIGHUP); err != nil {
			t.Fatal(err)
		}
		s.waitUntil(message, func() bool { return strings.Count(s.getStderr(), message) > before })
	}

	appendToLog(t, dir+"/a.log", line)
	appendToLog(t, file, "- {name: second, format: combined, logs: [b.log], labels: {tier: shield}}\n")
	sendSIGHUP("Reloaded")
	appendToLog(t, dir+"/a.log", line)
	got := s.waitForLines(2)
	got.expectSum(t, 2, metrics.OriginRetries, "source", "nginx", "route", "cart")
	got.expectSum(t, 0, metrics.Lines, "source", "second", "tier", "shield")
	got.expectSum(t, 1, metrics.ReloadSuccessful)

	appendToLog(t, file, "sorces: []\n")
	sendSIGHUP(`line 6: unknown key \"sorces\"`)
	appendToLog(t, dir+"/a.log", line)
	got = s.waitForLines(3)
	got.expectSum(t, 3, metrics.OriginRetries)
	got.expectSum(t, 0, metrics.ReloadSuccessful)

	callCommand(t, "run", "", 1, "--config.check", "--config.file="+file)
}
