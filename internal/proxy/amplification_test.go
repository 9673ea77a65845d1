package proxy_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"retry-exporter/internal/audit"
)

func formatOrigins(result audit.Result) (origins []string) {
	for _, o := range result.Origins {
		origins = append(origins, fmt.Sprintf("%s %d %d %s", o.Name, o.Amplification, o.WorstCase, o.Bound))
	}
	return origins
}

func TestOrigins(t *testing.T) {
	const istioHeader = `"apiVersion": "networking.istio.io/v1", "metadata": {"name": "a"}`
	buildDump := func(maxRetries int) string {
		return fmt.Sprintf(`{"configs": [{"@type": "a.ClustersConfigDump", "dynamicActiveClusters": [{"cluster": {"@type": "a.Cluster", "name": "cart", "circuitBreakers": {"thresholds": [{"maxRetries": %d}]}}}]},
			{"@type": "a.RoutesConfigDump", "dynamicRouteConfigs": [{"routeConfig": {"virtualHosts": [{"routes": [{"route": {"cluster": "cart", "retryPolicy": {"retryOn": "reset", "numRetries": 4}}}]}]}}]}]}`, maxRetries)
	}
	for name, c := range map[string]struct {
		config   string
		expected []string
	}{
		"a VirtualService":         {safeIstio, []string{"cart.shop.svc.cluster.local|v1 2 2 exact"}},
		"an HTTPRoute":             {safeGateway, []string{"cart 2 2 exact"}},
		"a route with no policy":   {strings.Split(safeGateway, "---")[0], []string{"cart 1 1 exact"}},
		"a route in an Istio mesh": {replaceAll(strings.Split(safeGateway, "---")[0], "{name: edge}", "{kind: Service, name: cart}"), []string{"cart 3 3 exact"}},
		"a list from kubectl": {`{"apiVersion": "v1", "kind": "List", "items": [
			{"kind": "DestinationRule", ` + istioHeader + `, "spec": {"host": "pay"}},
			{"kind": "VirtualService", ` + istioHeader + `, "spec": {"http": [{"retries": {"attempts": 5}, "route": [{"destination": {"host": "cart"}}]}]}}]}`,
			[]string{"cart 6 6 exact", "pay 3 3 exact"}},
		"egctl, with a breaker that rejects every retry": {`{"admin": {"pod": ` + buildDump(0) + `}}`, []string{"cart 1 1 exact"}},
		"egctl, with two pods":                           {`{"shop": {"a": ` + buildDump(3) + `, "b": ` + buildDump(0) + `}}`, []string{"cart 5 5 exact"}},
		"egctl, with routes only": {"xds:\n  edge:\n    '@type': a.RoutesConfigDump\n" + `    dynamicRouteConfigs: [{routeConfig: {virtualHosts: [{routes: [{route: {cluster: cart, retryPolicy: {retryOn: reset}}}]}]}}]`,
			[]string{"cart 2 2 exact"}},
		"nginx with DNS": {`http { upstream dns { server a.test resolve; } upstream limited { server a.test resolve; keepalive 0; }
			server { location /a { proxy_pass http://dns; } location /b { proxy_pass http://limited; proxy_next_upstream_tries 3; } location /c { proxy_pass http://b.test; } } }`,
			[]string{"dns 0 0 none", "limited 3 3 exact", "b.test 1 1 lower"}},
		"nginx with a URL that set extends": {`http { upstream app { server 192.0.2.1; server 192.0.2.2; } server { set $url http://app/?;
			location / { ` + expandTemplates(9, `if ($arg_N) { set $url "${url}&N=1"; }`) + ` proxy_pass $url; } } }`, []string{"app 2 2 exact"}},
		"VCL with a limit from a header": {replaceAll(safeVCL, "retries < 1", "retries < std.integer(bereq.http.Max, 1)"), []string{"app 5 5 upper"}},
		"VCL with vcl_backend_refresh":   {safeVCL + "sub vcl_backend_refresh { if (bereq.retries < 3) { return (retry); } }", []string{"app 4 4 exact"}},
	} {
		if diff := cmp.Diff(c.expected, formatOrigins(auditText(t, c.config))); diff != "" {
			t.Errorf("%s (-expected +actual):\n%s", name, diff)
		}
	}
}

func TestFindingsAreRankedByWorstCase(t *testing.T) {
	result := auditText(t, `http { proxy_connect_timeout 1s; proxy_read_timeout 30s; proxy_http_version 1.0;
		upstream two { server 192.0.2.1 max_conns=9; server 192.0.2.2 max_conns=9; }
		upstream three { server 192.0.2.3; server 192.0.2.4; server 192.0.2.5 max_fails=9; }
		server {
			location /a { proxy_pass http://two; proxy_next_upstream error non_idempotent; }
			location /b { proxy_pass http://three; proxy_read_timeout 1s; proxy_next_upstream_tries 3; } } }`)
	var actual []string
	for _, f := range result.Findings[:result.CountFailures()] {
		actual = append(actual, fmt.Sprintf("%s %d %s %s", f.Origin, f.WorstCase, f.Severity, f.ID))
	}
	expected := []string{"three 3 error retries-short-timeout", "three 3 warning no-concurrency-cap", "two 2 error retries-non-idempotent"}
	if diff := cmp.Diff(expected, actual); diff != "" {
		t.Errorf("-expected +actual:\n%s", diff)
	}
}
