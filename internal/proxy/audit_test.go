package proxy_test

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"retry-exporter/internal/audit"
	"retry-exporter/internal/proxy"
)

func TestExamples(t *testing.T) {
	for _, s := range suites {
		if result := auditText(t, s.safeConfig); result.CountFailures() > 0 {
			t.Errorf("the safe %s config fails: %+v", s.name, result.Findings)
		}
		for _, e := range s.examples {
			t.Run(s.name+"/"+string(e.id), func(t *testing.T) {
				config := e.trigger.applyTo(t, s.safeConfig)
				findings := auditText(t, config).Findings
				if !slices.ContainsFunc(findings, func(f audit.Finding) bool {
					return f.ID == e.id && strings.Contains(strings.Split(config, "\n")[f.Line-1], e.lineText) && strings.Contains(f.Message, e.messageText)
				}) {
					t.Errorf("%q raises nothing at %q that says %q: %+v", e.trigger, e.lineText, e.messageText, findings)
				}
				for _, f := range findings {
					if f.Severity == "" || f.Fix == "" || f.Severity != audit.Info && f.ID != e.id && !slices.Contains(e.otherIDs, f.ID) {
						t.Errorf("%q also raises %+v", e.trigger, f)
					}
				}
				if nearMissFindings := auditText(t, e.nearMiss.applyTo(t, config)).Findings; slices.Contains(listIDs(nearMissFindings), e.id) {
					t.Errorf("the near miss %q raises it too: %+v", e.nearMiss, nearMissFindings)
				}
			})
		}
	}
}

func TestEveryFindingHasAnExample(t *testing.T) {
	for _, p := range proxy.Registry {
		hasExample := map[audit.ID]bool{}
		for _, s := range suites {
			for _, e := range s.examples {
				if s.proxyName == p.Name {
					hasExample[e.id] = true
				}
			}
		}
		if diff := cmp.Diff(slices.Sorted(maps.Keys(p.Severities)), slices.Sorted(maps.Keys(hasExample))); diff != "" {
			t.Errorf("%s (-severities +examples):\n%s", p.Name, diff)
		}
	}
}

// The tables of docs/check.md have one column for each proxy, in registry order.
func TestDocsListEveryFinding(t *testing.T) {
	page, err := os.ReadFile("../../docs/check.md")
	if err != nil {
		t.Fatal(err)
	}
	rowPattern := regexp.MustCompile("(?m)^\\| `([a-z-]+)` \\|" + strings.Repeat(` *(\w*) \|`, len(proxy.Registry)))
	for i, p := range proxy.Registry {
		documented := audit.Severities{}
		for _, row := range rowPattern.FindAllStringSubmatch(string(page), -1) {
			id, err := audit.ParseID(row[1])
			if err != nil {
				t.Fatal(err)
			}
			if severity := row[2+i]; severity != "" {
				documented[id] = audit.Severity(severity)
			}
		}
		if diff := cmp.Diff(p.Severities, documented); diff != "" {
			t.Errorf("docs/check.md, %s (-code +docs):\n%s", p.Name, diff)
		}
	}
}

func TestDeployedConfigsPass(t *testing.T) {
	// The remaining findings are controls that the proxy does not have.
	for path, expected := range map[string][]audit.ID{"nginx/nginx.conf": {audit.NoBackOff}, "envoy/envoy.yaml": {audit.NoCache}, "varnish/default.vcl": nil,
		"haproxy/haproxy.cfg": {audit.NoBackOff, audit.NoBudget}} {
		result := auditFile(t, filepath.Join("../../deploy", path))
		if !slices.Equal(listIDs(result.Findings), expected) || result.CountFailures() > 0 || len(result.Waived) > 0 {
			t.Errorf("deploy/%s: %+v", path, result)
		}
	}
}

func TestConfigWithoutOriginHasNoFindings(t *testing.T) {
	for _, config := range []string{
		"events {} http {\nproxy_next_upstream non_idempotent; upstream idle { server a; server b; } server { root /srv; } }",
		"stream {\nserver { listen 53; proxy_pass 127.0.0.1:5353; } }",
		"server { listen 53; proxy_pass 127.0.0.1:5353; }",
		"http {\nserver { location / { return 200 'proxy_pass http://a;'; } # proxy_pass http://a;\n} }",
		"static_resources: {clusters: [{name: tracing}]}",
		"vcl 4.1; backend default none; sub vcl_recv { return (synth(200)); }",
	} {
		if result := auditText(t, config); len(result.Findings) > 0 {
			t.Errorf("%s: %+v", config, result.Findings)
		}
	}
}

func TestWaivers(t *testing.T) {
	const waiverText = "retry-exporter: waive too-many-retries"
	nginx := replaceAll(nginxLargePoolSuite.safeConfig, nginxTries, "#ABOVE\nproxy_next_upstream_tries 9; #BESIDE")
	envoy := replaceAll(safeEnvoy, "num_retries: 1", "#ABOVE\n                num_retries: 3 #BESIDE")
	vcl := replaceAll(safeVCL, "retries < 1", "retries < 3", "return (retry);", "#ABOVE\nreturn (retry); #BESIDE")
	for _, config := range []string{nginx, envoy, vcl} {
		for _, c := range []struct {
			config   string
			isWaived bool
		}{
			{config, false},
			{replaceAll(config, "#ABOVE", "# "+waiverText+" since the origin is ours"), true},
			{replaceAll(config, "#ABOVE", "#Retry-Exporter: waive no-jitter, too-many-retries\n\n# more words"), true},
			{replaceAll(config, "#BESIDE", "# "+waiverText), true},
			{replaceAll(config, "#BESIDE", "\n# "+waiverText), false},
			{replaceAll(config, "#ABOVE", "# retry-exporter: waive no-jitter"), false},
			{"# " + waiverText + "\n" + config, false},
			{config + "# retry-exporter: waive-file too-many-retries\n", true},
		} {
			result := auditText(t, c.config)
			if (result.CountFailures() == 0) != c.isWaived || slices.Contains(listIDs(result.Waived), audit.TooManyRetries) != c.isWaived {
				t.Errorf("expected waived=%v, got %+v for\n%s", c.isWaived, result, c.config)
			}
		}
		if result := auditText(t, config, audit.TooManyRetries); result.CountFailures() > 0 || len(result.Waived) != 1 {
			t.Errorf("waived everywhere: %+v", result)
		}
	}
}

func TestFindingsIgnoreBOMAndLineEndings(t *testing.T) {
	for _, s := range suites {
		for _, e := range s.examples {
			config := e.trigger.applyTo(t, s.safeConfig)
			expected := auditText(t, config).Findings
			got := auditText(t, "\ufeff"+strings.ReplaceAll(config, "\n", "\r\n\r\n")).Findings
			if !slices.EqualFunc(expected, got, func(w, g audit.Finding) bool { return w.ID == g.ID && 2*w.Line-1 == g.Line }) {
				t.Errorf("%s with a BOM, CRLF and blank lines: got %+v, expected %+v", s.name, got, expected)
			}
		}
	}
}

func TestExponentialCallsStopAtStepLimit(t *testing.T) {
	config := replaceAll(safeVCL, "#RECV", "call s0;")
	for i := range 60 {
		config += fmt.Sprintf("sub s%d { call s%d; call s%d; }\n", i, i+1, i+1)
	}
	if got := listIDs(auditText(t, config).Findings); !slices.Equal(got, []audit.ID{audit.NotAudited}) {
		t.Errorf("got %v", got)
	}
}

func FuzzAudit(f *testing.F) {
	for _, s := range suites {
		for _, e := range s.examples {
			f.Add(e.trigger.applyTo(f, s.safeConfig), uint8(slices.Index(proxy.ListNames(), s.proxyName)))
		}
	}
	path := filepath.Join(f.TempDir(), "config")
	f.Fuzz(func(t *testing.T, text string, proxyIndex uint8) {
		if regexp.MustCompile(`(?i)include|path|filename`).MatchString(strings.ReplaceAll(text, "cache_path", "")) {
			return // it could name any file on this machine
		}
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
		c, err := proxy.LoadConfig(proxy.Registry[int(proxyIndex)%len(proxy.Registry)], path)
		if err != nil {
			return
		}
		for _, finding := range c.RunAudit(nil).Findings {
			if finding.Severity == "" || finding.File == "" || finding.Line < 1 {
				t.Errorf("incomplete: %+v", finding)
			}
		}
	})
}
