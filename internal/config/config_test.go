package config

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func writeFile(t *testing.T, directory, name, text string) string {
	t.Helper()
	path := filepath.Join(directory, name)
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}

// formatResolved serializes a resolved config, with paths relative to directory.
func formatResolved(r Resolved, directory string) string {
	var b strings.Builder
	for _, s := range r.Specs {
		fmt.Fprintf(&b, "%s %v %v %v", s.Name, s.Labels, s.Limits, s.Routes)
		for _, l := range s.Logs {
			format := "detected"
			if l.Format != nil {
				format = fmt.Sprint(l.Format.Name, l.Format.Signals().Names())
			}
			fmt.Fprintf(&b, " %s=%s", strings.TrimPrefix(l.Address, directory), format)
		}
		b.WriteString("\n")
	}
	return b.String()
}

func TestLoadIgnoresBOMAndLineEndings(t *testing.T) {
	const plainYAML = `labels: {pop: ams, tier: edge}
limits:
  origins: 50
sources:
  - format: |
      $status $request_time
    logs: [access.log]
    routes: [{name: cart, pattern: /cart/**}]
  - proxy: Varnish
    labels: {tier: shield}
    logs: ["-"]
`
	const expected = "nginx map[pop:ams tier:edge] {50 25000 1h0m0s} [{cart /cart/**}] /access.log=custom[status edge_latency edge_requests]\n" +
		"varnish map[pop:ams tier:shield] {50 25000 1h0m0s} [] -=detected\n"
	for name, text := range map[string]string{
		"clean":       plainYAML,
		"CRLF":        strings.ReplaceAll(plainYAML, "\n", "\r\n"),
		"BOM":         "\ufeff" + plainYAML,
		"blank lines": "\n" + strings.ReplaceAll(plainYAML, "\n", "\n\n"),
		"markers":     "---\n" + plainYAML + "---\n",
	} {
		directory := t.TempDir()
		r, err := Load(writeFile(t, directory, "c.yml", text))
		if got := formatResolved(r, directory); err != nil || got != expected {
			t.Errorf("%s: %v\n got %sexpected %s", name, err, got, expected)
		}
	}
}

func TestLoadErrors(t *testing.T) {
	assertError := func(text, expected string) {
		t.Helper()
		if _, err := Load(writeFile(t, t.TempDir(), "c.yml", text)); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%.80s\n got %v\nexpected %s", text, err, expected)
		}
	}
	const validSource = "sources: [{logs: [a]}]\n"
	assertError("", "sources: at least one is needed")
	assertError("sources:\n- logs: [a]\n  Proxy: nginx\n", `c.yml: line 3: unknown key "Proxy"`)
	assertError("sources: [{logs: a}]", "line 1: cannot unmarshal")
	assertError(validSource+"---\n"+validSource, "line 2: a second document")
	assertError(validSource+strings.Repeat("#\n", maxFileSize), "larger than 1 MiB")
	assertError(validSource+"labels: {origin: x}", `"origin" is set by the exporter`)
	assertError(validSource+"labels: {my-pop: x}", `"my-pop" is not a label name`)
	assertError(validSource+"labels: {pop: }", "pop needs a value")
	assertError(validSource+"limits: {origins: 0}", "limits.origins: must be 1 or more")
	assertError(validSource+"limits: {series: 10}", "limits.series: must be")
	assertError(validSource+"limits: {idle_expiry: 1s}", "limits.idle_expiry: must be 1m or more")
	assertError(validSource+"origins: [{match: [a]}]", "origins: entry 1: name must be 1 to 253 bytes")
	assertError(validSource+"origins: [{name: _other}]", `name "_other" is reserved`)
	assertError(validSource+"origins: [{name: a}, {name: b, match: [A]}]", `origins: entry 2: "A" already belongs to origin "a"`)
	assertError(validSource+"origins: [{name: a, match: ['[a']}]", `match: "[a" is not a logged name or a glob`)
	assertError(validSource+"origins: [{name: a, labels: {outcome: x}}]", `origins: entry 1: labels: "outcome" is set by the exporter`)
	assertError(validSource+"origins: [{name: a}, {name: b}]\nlimits: {origins: 1}", "origins: 2 are listed, and limits.origins is 1")
	assertError(validSource+"unlisted_origins: drop", `unlisted_origins: expected keep or other, got "drop"`)
	assertError(validSource+"unlisted_origins: other", "needs at least one entry in origins")
	assertError("sources: [{logs: [a], routes: [{name: a, pattern: cart}]}]", `pattern "cart" is not a glob that starts with /`)
	assertError("sources: [{logs: [a], routes: [{pattern: /a}]}]", "entry 1 needs a name")
	assertError("sources: [{logs: [a], format: combined, origin_field: nowhere}]", "is not in the format")
	assertError("sources: [{proxy: nginx}]", "no log to read")
	assertError("sources: [{logs: [a]}, {logs: [b]}]", "source 1: it needs a name or a proxy")
	assertError("sources: [{proxy: nginx, logs: [a]}, {format: combined, logs: [b]}]", `source 2: source 1 is also named "nginx"`)
	assertError("sources: [{name: x, logs: [a]}, {name: y, logs: [a]}]", "would be counted twice")
}

func TestLogsTakeTheirFormatsFromTheProxyConfig(t *testing.T) {
	directory := t.TempDir()
	proxyConfigPath := writeFile(t, directory, "nginx.conf", fmt.Sprintf(`http {
		log_format rich '$status $upstream_status'; log_format other '$status $request_time';
		server { access_log %[1]s/poor.log; access_log %[1]s/rich.log rich; location / { proxy_pass http://192.0.2.1; } }
		server { access_log %[1]s/other.log other; location / { proxy_pass http://192.0.2.1; } } }`, directory))
	assertLogs := func(logs []string, expected ...string) {
		t.Helper()
		r, err := Source{ProxyConfig: proxyConfigPath, Logs: logs}.Resolve()
		if err != nil || len(r.Specs[0].Logs) != len(expected) {
			t.Fatalf("%v: %s", err, formatResolved(r, directory))
		}
		for _, log := range expected {
			if got := formatResolved(r, directory); !strings.Contains(got, log) {
				t.Errorf("got %sexpected %s", got, log)
			}
		}
	}
	assertLogs(nil, "/rich.log=custom[status origin_requests retries", "/other.log=custom[status edge_latency edge_requests]")
	assertLogs([]string{"copies/rich.log.1.gz"}, "copies/rich.log.1.gz=custom[status origin_requests retries")
	assertLogs([]string{directory + "/poor.log"}, "/poor.log=combined")
	assertLogs([]string{"-"}, "-=detected")
}

func FuzzParse(f *testing.F) {
	f.Add([]byte("labels: {pop: a}\nlimits: {idle_expiry: 1h}\nsources: [{logs: [a], routes: [{name: a, pattern: /a}]}]\n---\n"))
	f.Fuzz(func(t *testing.T, text []byte) {
		if file, err := parseYAML(text); (file == nil) == (err == nil) {
			t.Fatalf("got %v and %v", file, err)
		}
	})
}
