package proxy_test

import (
	"os"
	"strings"
	"testing"

	"retry-exporter/internal/proxy"
	"retry-exporter/parsers"
)

func TestDeployFilesHoldTheirPresets(t *testing.T) {
	for path, preset := range map[string]string{
		"varnish/vinylncsa.format":                         "vinyl-retry",
		"kubernetes/istio/istiod-default-keys-values.yaml": "istio-json-attempts",
	} {
		text, readErr := os.ReadFile("../../deploy/" + path)
		f, err := proxy.CompileFormat(nil, preset, parsers.Options{})
		if readErr != nil || err != nil || !strings.Contains(string(text), f.Text+"\n") || !f.Signals().Has(parsers.SignalRetries) {
			t.Errorf("%s lacks the preset %s: %v, %v", path, preset, readErr, err)
		}
	}
}
