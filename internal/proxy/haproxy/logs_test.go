package haproxy_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"retry-exporter/internal/proxy/proxytest"
	"retry-exporter/internal/proxyconf"
	"retry-exporter/parsers"
)

const baseConfig = `global
  log 127.0.0.1:5514 local0
  log 127.0.0.1:5515 local1 notice
defaults
  log global
  mode http
  option httplog
frontend web
  default_backend app
  #FRONTEND
backend app
  server one 127.0.0.1:8081
`

func discoverLogs(t *testing.T, frontendLines string) proxyconf.Discovery {
	t.Helper()
	return proxytest.Files{"main": strings.Replace(baseConfig, "#FRONTEND", frontendLines, 1)}.DiscoverLogs(t, "")
}

func TestDiscoverLogs(t *testing.T) {
	const address = "udp://127.0.0.1:5514"
	for lines, expected := range map[string]proxyconf.Log{
		"log global":                               {Path: address, Format: "httplog"},
		"option httplog clf":                       {Path: address, Format: "httplog-clf"},
		"option httpslog":                          {Path: address, Format: "httpslog"},
		"option httpslog\nfrontend plain":          {Path: address, Format: "httplog"},
		`log-format %ST\ \"%b\"\ '#'%rc # comment`: {Path: address, Format: `'%ST "%b" #%rc'`},
		`log-format "${FORMAT-%ST %b}"`:            {Path: address, Format: `'%ST %b'`},
		"no log\nlog stdout format raw local0":     {Format: "httplog"},
		"no log\nlog 192.0.2.1:5514 local0":        {Format: "httplog"},
		"no log\nlog DIR/s len 4096 local0 info":   {Path: "unix://DIR/s", Format: "httplog"},
		"no log\nlog tcp@::1:6514 local0":          {Path: "tcp://[::1]:6514", Format: "httplog"},
		"frontend db\nmode tcp\noption tcplog":     {Path: address, Format: "httplog"},
	} {
		discovery := discoverLogs(t, lines)
		if diff := cmp.Diff([]proxyconf.Log{expected}, discovery.Logs); diff != "" || len(discovery.Warnings) > 0 {
			t.Errorf("%q (-expected +actual):\n%s%v", lines, diff, discovery.Warnings)
		}
	}
}

func TestWarningsOfBias(t *testing.T) {
	for lines, expected := range map[string]string{
		"option dontlog-normal":                "main:10 far too high",
		"option logasap":                       "main:10 durations omit the body",
		"option log-separate-errors":           "main:10 level err",
		"no log\nlog stdout sample 1:4 local0": "main:11 sample 1:4",
		"http-request set-log-level silent":    "main:10 are not logged",
		"log-steps request,close":              "main:10 several times",
		"option tcplog":                        "main:10 add option httplog",
		"no log":                               "main:8 add log global",
		"option log-separate-errors\nlog 127.0.0.1:5514 local1 notice": "main:10 counted twice",
	} {
		proxytest.AssertWarnings(t, discoverLogs(t, lines).Warnings, expected)
	}
}

func TestPoolPoliciesFollowDefaults(t *testing.T) {
	discovery := proxytest.Files{"main": `defaults base
  mode http
  retries 2
defaults resend from base
  retry-on 503
backend inherited
  http-request disable-l7-retry unless METH_GET || METH_HEAD || { method LOCK }
  server a 127.0.0.1:1
listen plain from base
  server a 127.0.0.1:1
defaults
backend tcp
  server a 127.0.0.1:1
`}.DiscoverLogs(t, "")
	expected := map[string]parsers.PoolPolicy{"inherited": {MaxRetries: 2, ReplayedMethods: []string{"LOCK"}}, "plain": {MaxRetries: 2, RetriesOnlyConnects: true}}
	if diff := cmp.Diff(expected, discovery.PoolPolicies); diff != "" {
		t.Errorf("-expected +actual:\n%s", diff)
	}
}

func TestSyntaxErrors(t *testing.T) {
	for text, expected := range map[string]string{
		"retries 3":                   `main:1: "retries" is outside a section`,
		"defaults\n log-format \"%ST": "main:2: a quote is not closed",
		"global\n.endif":              "main:2: .endif has no .if",
		"backend":                     "main:1: backend needs a name",
		"global\nsetenv A xx\n" + strings.Repeat(`setenv A "$A$A"`+"\n", 40): "over 64 KiB",
	} {
		_, err := proxytest.LoadConfig(filepath.Join(proxytest.Files{"main": text}.Write(t), "main"), "haproxy")
		if err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%.40q: got %v, expected %q", text, err, expected)
		}
	}
}
