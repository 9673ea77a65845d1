//go:build e2e

package e2e

import (
	"errors"
	"net/http"
	"regexp"
	"testing"

	"retry-exporter/e2e/harness"
	"retry-exporter/metrics"
	"retry-exporter/parsers/varnish"
)

// The VCL, the extra field and the list of tags are taken from the manual.
func TestVarnishPoolsAsTheManualLogsThem(t *testing.T) {
	t.Parallel()
	manual := harness.ReadFile(t, harness.GetRepoPath(t, "docs/varnish.md"))
	extractFromManual := func(pattern string) string {
		t.Helper()
		match := regexp.MustCompile(pattern).FindStringSubmatch(manual)
		if match == nil {
			t.Fatalf("the manual has no %s", pattern)
		}
		return match[1]
	}
	origin := harness.StartOrigin(t, harness.OriginOptions{Hosts: 2, Behaviour: replyFromPath})
	v := harness.StartVarnish(t, harness.VarnishOptions{VCL: "vcl 4.1;\nimport directors;\n" +
		harness.FormatVarnishBackend("a", origin.Addrs[0]) + harness.FormatVarnishBackend("b", origin.Addrs[1]) + `
		sub vcl_init { new cart = directors.round_robin(); cart.add_backend(a); cart.add_backend(b); }
		sub vcl_recv { set req.backend_hint = cart.backend(); }
		sub vcl_backend_fetch { set bereq.http.Host = "internal.example"; }
		` + extractFromManual("(?s)```vcl\n(.*?)```") + varnishRetryVCL})
	format := varnish.RetryFormat + " " + extractFromManual("`(pool=.*?)`")
	fixture := varnishFixture{v, t, map[string]*harness.Exporter{
		"varnishncsa": startPipedExporter(t, v, []string{"--format=" + format}, "varnishncsa", "-b", "-c", "-F", format),
		"varnishlog":  startPipedExporter(t, v, []string{"--format=varnishlog"}, "varnishlog", "-i", extractFromManual(`varnishlog -i '(.*?)'`)),
	}}
	paths := []string{"/plain/200", "/plain/200", "/retry/503,502,200", "/restart/503,200"}
	for _, path := range paths {
		harness.SendRequest(t, http.MethodGet, v.URL+path)
	}
	fixture.expectScrapes(func(scrape harness.Samples) error {
		got := origin.Deliveries()
		return errors.Join(
			scrape.Expect(len(paths), metrics.EdgeRequests, "origin=cart", "status_class=2xx"),
			scrape.Expect(got.Attempts(), metrics.OriginAttempts, "origin=cart"),
			scrape.Expect(got.Retries(), metrics.OriginRetries, "origin=cart"),
		)
	})
}
