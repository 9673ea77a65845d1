package proxy_test

import (
	"fmt"
	"strings"
	"testing"

	"retry-exporter/internal/proxy"
)

// expandTemplates repeats each part that contains N count times, and replaces N with the index.
func expandTemplates(count int, parts ...string) string {
	var b strings.Builder
	for _, part := range parts {
		for i := 0; i < count && (i == 0 || strings.Contains(part, "N")); i++ {
			b.WriteString(strings.ReplaceAll(part, "N", fmt.Sprint(i)))
		}
	}
	return b.String()
}

var largeConfigs = map[string][]string{
	"nginx": {
		"events {}\nhttp {\naccess_log /var/log/all.log; map $host $pool {\n", "hN appN;\n", "}\n",
		`upstream appN { server unix:/run/aN; server unix:/run/bN; }
		server { server_name sN; access_log /var/log/sN.log combined if=$pool; access_log /var/log/all.log;
			location / { proxy_pass http://appN; error_page 502 = @retry; }
			location /any { proxy_pass http://$pool; }
			location @retry { if ($request_method != GET) { return 502; } proxy_pass http://appN; } }
		`, "}\n",
	},
	"envoy": {
		"static_resources:\n  listeners:\n",
		`  - filters:
    - "@type": x.HttpConnectionManager
      access_log: [{typed_config: {path: /var/log/lN.log}}]
      route_config: {virtual_hosts: [{routes: [{route: {cluster: cN, retry_policy: {retry_on: 5xx}}}]}]}
`, "  clusters:\n", "  - {name: cN, circuit_breakers: {thresholds: [{max_retries: 900}]}}\n",
	},
	"varnish": {
		"vcl 4.1;\n", "backend bN { .host = \"bN\"; }\n",
		"sub vcl_recv { if (false) {}\n", "elsif (req.http.host == \"hN\") { set req.backend_hint = bN; }\n", "}\n",
		"sub vcl_backend_response {\n", "if (bereq.http.host == \"hN\" && beresp.status == 503) { return (retry); }\n", "}\n",
	},
}

// BenchmarkLargeConfig loads a config, discovers its logs and audits it. The time per site should
// not grow with the site count.
func BenchmarkLargeConfig(b *testing.B) {
	for _, p := range proxy.Registry {
		for _, siteCount := range []int{1000, 4000, 16000} {
			b.Run(fmt.Sprintf("%s/%d", p.Name, siteCount), func(b *testing.B) {
				path := writeConfig(b, expandTemplates(siteCount, largeConfigs[p.Name]...))
				for b.Loop() {
					config, err := proxy.LoadConfig(p, path)
					if err != nil {
						b.Fatal(err)
					}
					config.DiscoverLogs(func(string) int { return 1 })
					if result := config.RunAudit(nil); result.CountFailures() < siteCount {
						b.Fatalf("%d failures", result.CountFailures())
					}
				}
				b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*siteCount), "µs/site")
			})
		}
	}
}
