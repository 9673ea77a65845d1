package main

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"retry-exporter/internal/audit"
	"retry-exporter/internal/check"
	"retry-exporter/internal/proxy"
)

func runCheckJSON(t *testing.T, stdin string, expectedCode int, args ...string) (report check.Report) {
	t.Helper()
	stdout, _ := callCommand(t, "check", stdin, expectedCode, append(args, "--output=json")...)
	if err := json.Unmarshal([]byte(stdout), &report); err != nil || strings.Contains(stdout, ": null") || report.Passed != (expectedCode == 0) {
		t.Fatalf("%v\n%s", err, stdout)
	}
	return report
}

func writeInputFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "input")
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}

func readCheckCase(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("../../testdata/cases", path))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

const unsafeNginx = `http {
  access_log /var/log/nginx/access.log combined buffer=64k;
  upstream app { server 192.0.2.1 max_conns=9; server 192.0.2.2 max_conns=9; server 192.0.2.3 max_conns=9; server 192.0.2.4 max_conns=9; }
  server { location / {
    proxy_pass http://app;
    proxy_next_upstream_tries 5;
    proxy_connect_timeout 1s; proxy_read_timeout 10s;
  } }
}`

func TestCheckFailsAnUnsafeConfig(t *testing.T) {
	path := writeInputFile(t, unsafeNginx)
	stdout, stderr := callCommand(t, "check", "", 1, "--proxy.config", path)
	for _, expected := range []string{
		"/var/log/nginx/access.log: nginx, format combined", "RetryStorm cannot fire", "log_format retry ", path + ":2: lines wait",
		"warning too-many-retries\n  " + path + ":6: a request is tried up to 4 times", "Fix: Set proxy_next_upstream_tries 2.", "0 error, 1 warning, 3 info, 0 waived",
	} {
		if !strings.Contains(stdout, expected) {
			t.Errorf("no %q in:\n%s", expected, stdout)
		}
	}
	if !strings.Contains(stderr, "check failed") {
		t.Errorf("stderr: %s", stderr)
	}

	jsonOutput, _ := callCommand(t, "check", "", 1, "--proxy.config", path, "--output=json")
	var compact bytes.Buffer
	expected := fmt.Sprintf(`{"id":"too-many-retries","severity":"warning","file":%q,"line":6,"message":"a request`, path)
	if err := json.Compact(&compact, []byte(jsonOutput)); err != nil || !strings.Contains(compact.String(), expected) {
		t.Errorf("no %s in %s (%v)", expected, jsonOutput, err)
	}

	if r := runCheckJSON(t, "", 0, "--proxy.config", path, "--waive=too-many-retries"); len(r.Waived) != 1 || len(r.Warnings) != 1 {
		t.Errorf("waived: %+v", r)
	}
}

func TestCheckPassesTheDeployedConfigs(t *testing.T) {
	for proxyName, file := range map[string]string{"nginx": "nginx.conf", "envoy": "envoy.yaml", "varnish": "default.vcl"} {
		args := []string{"--proxy.config", filepath.Join("../../deploy", proxyName, file)}
		if proxyName == "varnish" {
			if r := runCheckJSON(t, "", 0, args...); len(r.Logs) != 0 || !strings.Contains(r.Setup, "varnishncsa") {
				t.Errorf("VCL alone: %+v", r)
			}
			args = append(args, "--format=varnish-retry")
		}
		r := runCheckJSON(t, "", 0, args...)
		if r.Proxy != proxyName || len(r.Logs) != 1 || len(r.Logs[0].MissingSignals)+len(r.Warnings)+len(r.Waived) > 0 || r.Setup != "" {
			t.Errorf("%s: %+v", proxyName, r)
		}
	}
}

// The setup lines that check prints must provide the missing signals.
func TestCheckSetupProvidesMissingSignals(t *testing.T) {
	for format, configTemplate := range map[string]string{
		"combined": "http {\n%s\n}", "envoy": "'@type': a.HttpConnectionManager\n%s",
	} {
		initialReport := runCheckJSON(t, "", 0, "--format", format)
		r := runCheckJSON(t, "", 0, "--proxy.config", writeInputFile(t, fmt.Sprintf(configTemplate, initialReport.Setup)))
		if !slices.Contains(initialReport.Logs[0].MissingSignals, "retries") || len(r.Logs) != 1 || len(r.Logs[0].MissingSignals) > 0 || len(r.Warnings) > 0 {
			t.Errorf("%s: advised %+v, then %+v", format, initialReport.Logs, r)
		}
	}
}

func TestCheckAcceptsEveryPreset(t *testing.T) {
	for _, p := range proxy.Registry {
		for _, preset := range p.Presets {
			if r := runCheckJSON(t, "", 0, "--format", preset.Name); r.Proxy != p.Name || r.Logs[0].FormatName != preset.Name || len(r.Logs[0].Signals) == 0 {
				t.Errorf("%s: %+v", preset.Name, r)
			}
		}
	}
}

func TestCheckSamplesALog(t *testing.T) {
	combined, ingress := readCheckCase(t, "nginx/combined-no-signal/access.log"), readCheckCase(t, "nginx/ingress-nginx-default/access.log")
	getFirstLine := func(log string) string { return log[:strings.IndexByte(log, '\n')+1] }
	var compressed bytes.Buffer
	w := gzip.NewWriter(&compressed)
	fmt.Fprint(w, ingress)
	w.Close()
	for name, args := range map[string][]string{
		"a file": {writeInputFile(t, ingress)}, "stdin": {"-"}, "gzip": {writeInputFile(t, compressed.String())},
		"a format that has just changed": {writeInputFile(t, combined+getFirstLine(ingress))},
	} {
		l := runCheckJSON(t, ingress, 0, args...).Logs[0]
		if l.FormatName != "ingress-nginx" || l.LineCount == 0 || l.UnparsedCount != 0 || !slices.Contains(l.Signals, "retries") || !slices.Contains(l.MissingSignals, "stale") {
			t.Errorf("%s: %+v", name, l)
		}
	}
	if l := runCheckJSON(t, strings.Repeat(getFirstLine(combined), 3), 1, "--format=nginx-retry", "-").Logs[0]; l.LineCount != 3 || l.UnparsedCount != 3 {
		t.Errorf("the wrong format: %+v", l)
	}
	if l := runCheckJSON(t, "ut short\n"+getFirstLine(combined), 0, "--format=combined", "-").Logs[0]; l.LineCount != 2 || l.UnparsedCount != 1 {
		t.Errorf("one bad line: %+v", l)
	}
}

func TestCheckReadsAConfigFromAPipe(t *testing.T) {
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	fmt.Fprint(w, "# configuration file /etc/nginx/nginx.conf:\n"+unsafeNginx)
	w.Close()
	report := runCheckJSON(t, readCheckCase(t, "nginx/combined-no-signal/access.log"), 1, fmt.Sprintf("--proxy.config=/dev/fd/%d", r.Fd()), "-")
	if report.Logs[0].LineCount == 0 || !slices.ContainsFunc(report.Findings, func(f audit.Finding) bool { return f.File == "/etc/nginx/nginx.conf" && f.Line == 6 }) {
		t.Errorf("%+v", report)
	}
}

func TestCheckErrors(t *testing.T) {
	for _, c := range []struct {
		code     int
		args     []string
		expected string
	}{
		{2, nil, "nothing to check"},
		{2, []string{"--format=combined", "--waive=everything"}, `no finding has the id "everything"`},
		{2, []string{"--format=combind"}, "is not a preset"},
		{2, []string{"--proxy=squid", "-"}, "unknown proxy"},
		{1, []string{"--proxy.config", writeInputFile(t, "http {\nlisten 80 }")}, "input:2: directive"},
		{1, []string{filepath.Join(t.TempDir(), "absent.log")}, "absent.log"},
		{1, []string{writeInputFile(t, "")}, "no request yet"},
		{1, []string{writeInputFile(t, "192.0.2.7 asked for /secret\n")}, "fits no preset"},
	} {
		stdout, stderr := callCommand(t, "check", "", c.code, c.args...)
		if stdout != "" || !strings.Contains(stderr, c.expected) || strings.Contains(stderr, "secret") {
			t.Errorf("%q: got %q and %q, expected %q", c.args, stdout, stderr, c.expected)
		}
	}
}
