package envoy

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.yaml.in/yaml/v3"

	"retry-exporter/internal/mitigate/driver"
)

func TestPatchesForEachControlPlane(t *testing.T) {
	admin := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = w.Write([]byte("static_app_80::observability_name::static_app_80\n"))
	}))
	defer admin.Close()
	m := &mitigator{driver.Options{Admin: admin.URL}}
	for origin, expected := range map[string][]string{
		"outbound|80|v2|pay.shop.svc.cluster.local": {
			`{apiVersion: networking.istio.io/v1, kind: DestinationRule, metadata: {name: pay-retry-exporter, namespace: shop},
			  spec: {host: pay.shop.svc.cluster.local, subsets: [{name: v2, trafficPolicy: {connectionPool: {http: {http2MaxRequests: 8}}}}]}}`,
			`{apiVersion: networking.istio.io/v1, kind: VirtualService, metadata: {name: pay-retry-exporter, namespace: shop}, spec: {hosts: [pay.shop.svc.cluster.local],
			  http: [{retries: {attempts: 0}, route: [{destination: {host: pay.shop.svc.cluster.local, subset: v2}}]}]}}`,
		},
		"outbound|443||api.example.com": {
			`{apiVersion: networking.istio.io/v1, kind: DestinationRule, metadata: {name: api-retry-exporter},
			  spec: {host: api.example.com, trafficPolicy: {connectionPool: {http: {http2MaxRequests: 8}}}}}`,
			`{apiVersion: networking.istio.io/v1, kind: VirtualService, metadata: {name: api-retry-exporter}, spec: {hosts: [api.example.com],
			  http: [{retries: {attempts: 0}, route: [{destination: {host: api.example.com}}]}]}}`,
		},
		"httproute/123/pay/rule/0": {
			`{apiVersion: gateway.envoyproxy.io/v1alpha1, kind: BackendTrafficPolicy, metadata: {name: pay-retry-exporter, namespace: "123"},
			  spec: {targetRefs: [{group: gateway.networking.k8s.io, kind: HTTPRoute, name: pay}], mergeType: StrategicMerge,
			  retry: {numRetries: 0}, circuitBreaker: {maxParallelRequests: 8, maxParallelRetries: 0}}}`,
		},
		"shop_pay_80": {
			`{apiVersion: v1, kind: Service, metadata: {name: pay, namespace: shop, annotations: {projectcontour.io/max-requests: "8"}}}`,
			`{apiVersion: projectcontour.io/v1, kind: HTTPProxy, metadata: {namespace: shop}, spec: {routes: [{services: [{name: pay}], retryPolicy: {count: -1}}]}}`,
		},
		"static_app_80":                   nil,
		"inbound|80||":                    nil,
		"outbound|80||pay\"\nkind: Other": nil,
		"httproute/shop/pay/rule/0\n":     nil,
	} {
		target := driver.Target{Origin: origin}
		var manifests []string
		for _, patch := range m.ListPatches(t.Context(), driver.Controls{{Kind: driver.KindRetries, Target: target}, {Kind: driver.KindCap, Target: target, Value: 8}}) {
			manifests = append(manifests, patch.Manifest)
		}
		if diff := cmp.Diff(decodeManifests(t, expected), decodeManifests(t, manifests)); diff != "" {
			t.Errorf("%q:\n%s", origin, diff)
		}
	}
}

func decodeManifests(t *testing.T, manifests []string) []any {
	t.Helper()
	decoded := make([]any, len(manifests))
	for i, manifest := range manifests {
		if err := yaml.Unmarshal([]byte(manifest), &decoded[i]); err != nil {
			t.Fatalf("%v in\n%s", err, manifest)
		}
	}
	return decoded
}
