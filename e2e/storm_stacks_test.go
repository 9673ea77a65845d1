//go:build e2e

package e2e

import (
	"fmt"
	"testing"
	"time"

	"retry-exporter/e2e/harness"
	"retry-exporter/parsers/nginx"
)

// The origin of every storm here has a capacity of 100 requests per second, and receives 60.
const (
	stormRate          = 60
	stormWorkers       = 8
	stormServiceTime   = 80 * time.Millisecond
	stormStallDuration = 3 * time.Second
	// The origin rejects a request queued this long. No proxy waits so long, so
	// this only bounds the sockets that a storm holds open.
	stormQueueTimeout = 5 * time.Second
)

// newStallBehaviour returns a behaviour that delays all responses until stalledUntil.
func newStallBehaviour(stalledUntil time.Time) harness.Behaviour {
	return func(d harness.Delivery) harness.Reply {
		if d.QueueTime > stormQueueTimeout {
			return harness.Reply{Status: 503}
		}
		return harness.Reply{Delay: max(0, time.Until(stalledUntil)) + stormServiceTime}
	}
}

// buildNaiveNginxConfig tries three times on any failure, with no budget and no cap.
func buildNaiveNginxConfig(hosts []string, timeout string) string {
	return harness.BuildNginxConfig(fmt.Sprintf(`
    log_format retry '%s';
    access_log {{dir}}/retry.log retry;
    proxy_cache_path {{dir}}/cache keys_zone=app_cache:1m;
    upstream app {
        server %[2]s max_fails=0;
        server %[3]s max_fails=0;
        server %[2]s max_fails=0;
    }
    server {
        listen {{listen}};
        location / {
            proxy_pass http://app;
            proxy_cache app_cache;
            proxy_read_timeout %[4]s;
            proxy_next_upstream error timeout http_502 http_503 http_504;
        }
    }`, nginx.RecommendedText, hosts[0], hosts[1], timeout))
}

// startNaiveVarnish tries three times on any failure, with no budget and no cap.
func startNaiveVarnish(t *testing.T, hosts []string) *harness.Varnish {
	t.Helper()
	return harness.StartVarnish(t, harness.VarnishOptions{
		Params: []string{"max_retries=2", "first_byte_timeout=0.75"},
		VCL: "vcl 4.1;\nimport directors;\n" + harness.FormatVarnishBackend("app1", hosts[0]) + harness.FormatVarnishBackend("app2", hosts[1]) + `
sub vcl_init {
    new app = directors.round_robin();
    app.add_backend(app1);
    app.add_backend(app2);
}
sub vcl_recv { set req.backend_hint = app.backend(); }
sub vcl_backend_response { if (beresp.status >= 500) { return (retry); } }
sub vcl_backend_error { return (retry); }
`,
	})
}

// countClientResults returns how many clients started in [from, to), and how many of them failed.
func countClientResults(results []harness.Result, from, to time.Time) (requestCount, failureCount int) {
	for _, r := range results {
		if !r.StartedAt.Before(from) && r.StartedAt.Before(to) {
			requestCount++
			if r.Failed() {
				failureCount++
			}
		}
	}
	return requestCount, failureCount
}

// filterByArrival returns the deliveries that arrived in [from, to).
func filterByArrival(deliveries harness.Deliveries, from, to time.Time) harness.Deliveries {
	return deliveries.Since(from).Filter(func(d harness.Delivery) bool { return d.ArrivedAt.Before(to) })
}
