//go:build e2e

package e2e

import (
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"retry-exporter/e2e/harness"
)

func TestVarnishAmplificationMatchesCheck(t *testing.T) {
	t.Parallel()
	const (
		retryStatus  = "if (beresp.status >= 500) { return (retry); }"
		routeAPI     = `sub vcl_recv { if (req.url ~ "^/api") { set req.backend_hint = api; } }`
		restartError = "if (resp.status == 503) { return (restart); }"
	)
	// The default backend is web. An origin other than web has the path /api.
	for name, vcl := range map[string]string{
		"no retry":                "",
		"no limit":                "sub vcl_backend_response { " + retryStatus + " }",
		"one retry":               "sub vcl_backend_response { if (bereq.retries < 1) { " + retryStatus + " } }",
		"limit above max_retries": "sub vcl_backend_response { if (bereq.retries < 10 && beresp.status == 404) { return (retry); } }",
		"no response":             "sub vcl_backend_error { if (bereq.retries < 2) { return (retry); } }",
		"Connection: close": `sub vcl_backend_fetch { set bereq.http.Connection = "close"; }
			sub vcl_backend_error { if (bereq.retries < 2) { return (retry); } }`,
		"built-in hook":    "sub vcl_builtin_backend_response { " + retryStatus + " }",
		"nested hook":      "sub vcl_beresp_hitmiss { if (bereq.retries < 2) { " + retryStatus + " } }",
		"unreachable hook": "sub vcl_backend_response { return (deliver); } sub vcl_beresp_stale { " + retryStatus + " }",
		"restart":          "sub vcl_deliver { " + restartError + " }",
		"retries within restarts": "sub vcl_backend_response { if (bereq.retries < 2) { " + retryStatus + " } }" +
			"sub vcl_deliver { if (req.restarts < 1) { " + restartError + " } }",
		"both without a limit": "sub vcl_backend_response { " + retryStatus + " } sub vcl_deliver { " + restartError + " }",
		"different statuses": "sub vcl_backend_response { if (beresp.status == 500 && bereq.retries < 2) { return (retry); } }" +
			"sub vcl_deliver { if (req.restarts < 1) { " + restartError + " } }",
		"restart after abandon": "sub vcl_backend_response { if (beresp.status == 500) { return (abandon); } }" +
			"sub vcl_synth { if (req.restarts < 2) { " + restartError + " } }",
		"flag in a header":      `sub vcl_backend_response { if (beresp.status == 503 && !bereq.http.X-Again) { set bereq.http.X-Again = "1"; return (retry); } }`,
		"failover":              "sub vcl_backend_response { if (beresp.status == 503 && beresp.backend == web) { set bereq.backend = api; return (retry); } }",
		"policy by backend":     routeAPI + "sub vcl_backend_response { if (bereq.backend == api && bereq.retries < 3) { " + retryStatus + " } }",
		"policy by URL":         routeAPI + `sub vcl_backend_response { if (bereq.url ~ "^/api" && bereq.retries < 2) { ` + retryStatus + " } }",
		"policy for other URLs": routeAPI + `sub vcl_backend_response { if (bereq.url !~ "^/api" && bereq.retries < 2) { ` + retryStatus + " } }",
		"director": `sub vcl_init { new pool = directors.round_robin(); pool.add_backend(api); }
			sub vcl_recv { if (req.url ~ "^/api") { set req.backend_hint = pool.backend(); } }
			sub vcl_backend_error { if (bereq.backend != web && bereq.retries < 1) { return (retry); } }`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			origin := harness.StartOrigin(t, harness.OriginOptions{Hosts: 2})
			varnish := harness.StartVarnish(t, harness.VarnishOptions{
				VCL:    "vcl 4.1; import directors;\n" + harness.FormatVarnishBackend("web", origin.Addrs[0]) + harness.FormatVarnishBackend("api", origin.Addrs[1]) + vcl,
				Params: []string{"vcc_err_unref=off", "cc_command=exec cc -O0 -w -fpic -shared -o %o %s"},
			})
			origins := readPrintedOrigins(t, varnish.VCLPath)
			if expectedCount := 1 + strings.Count(vcl, "set req.backend_hint"); len(origins) != expectedCount {
				t.Fatalf("check prints %+v, expected %d origins", origins, expectedCount)
			}
			for _, originName := range slices.Sorted(maps.Keys(origins)) {
				url := varnish.URL + "/api"
				if originName == "web" {
					url = varnish.URL
				}
				var counters []func() int
				for _, reply := range append([]harness.Reply{{Reset: true}}, failingStatuses...) {
					counters = append(counters, sendFailingRequest(t, origin, reply, http.MethodGet, url))
				}
				expectMaxDeliveries(t, originName+", always failing", origins[originName].Amplification, counters)

				fillIdleConnections(t, origin, url)
				counters = append(counters, sendFailingRequest(t, origin, harness.Reply{Reset: true}, http.MethodGet, url))
				expectMaxDeliveries(t, originName+", worst case", origins[originName].WorstCase, counters)
			}
		})
	}
}
