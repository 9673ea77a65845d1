//go:build e2e

package e2e

import (
	"errors"
	"strings"
	"testing"

	"retry-exporter/e2e/harness"
	"retry-exporter/metrics"
)

// TestDeployValuesForEnvoyProducts gives each product's DaemonSet a model-labelled line with Istio's keys.
func TestDeployValuesForEnvoyProducts(t *testing.T) {
	t.Parallel()
	const line = `{"start_time":"2030-05-06T07:08:09.000Z","method":"GET","path":"/","response_code":200,"response_flags":"-",` +
		`"upstream_cluster":"CLUSTER","upstream_host":"192.0.2.7:8080","upstream_request_attempt_count":3}` + "\n"
	for _, c := range []struct{ product, container, cluster, origin, workload string }{
		{"istio", "shop_cart-5d8f7b9c6-x2x9k_41aa/istio-proxy", "inbound|8080||", "inbound|8080||cart.shop", "cart"},
		{"envoy-gateway", "envoy-gateway-system_envoy-shop-eg-59b4dd766f-v8x2q_41aa/envoy", "httproute/shop/cart/rule/0", "httproute/shop/cart/rule/0", "envoy-shop-eg"},
		{"contour", "projectcontour_envoy-x2x9k_41aa/envoy", "shop_cart_80", "shop_cart_80", "envoy"},
	} {
		t.Run(c.product, func(t *testing.T) {
			t.Parallel()
			root := harness.MakeTempDir(t)
			exporter := startDaemon(t, root, "--values="+harness.GetRepoPath(t, "deploy/kubernetes/"+c.product+"/daemonset-values.yaml"))
			writeContainerLog(t, root+"/var/log/pods/"+c.container+"/0.log", strings.Replace(line, "CLUSTER", c.cluster, 1))
			exporter.Await(func() error {
				scrape := exporter.Scrape()
				return errors.Join(scrape.Expect(2, metrics.OriginRetries, "origin="+c.origin, "workload="+c.workload), scrape.Expect(0, metrics.ParseErrors))
			})
		})
	}
}
