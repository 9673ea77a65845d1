package e2e

import (
	"os"
	"strings"
	"testing"

	"retry-exporter/parsers/envoy"
	"retry-exporter/parsers/nginx"
	"retry-exporter/parsers/varnish"
)

func TestSafeConfigsUseTheRecommendedFormats(t *testing.T) {
	for path, line := range map[string]string{
		"../deploy/nginx/nginx.conf":           "log_format retry '" + nginx.RecommendedText + "';",
		"../deploy/varnish/varnishncsa.format": varnish.RetryFormat,
		"../deploy/envoy/envoy.yaml":           envoy.RetryFormat,
	} {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		if !strings.Contains(string(text), line+"\n") {
			t.Errorf("%s does not contain the line\n%s", path, line)
		}
	}
}
