package proxy_test

import (
	"slices"
	"testing"

	"retry-exporter/internal/proxy"
	"retry-exporter/parsers"
)

func TestPrioritiesAreUnique(t *testing.T) {
	nameByPriority := map[int]string{}
	for _, p := range proxy.Registry {
		if otherName, exists := nameByPriority[p.Priority]; exists {
			t.Errorf("%s and %s have priority %d", otherName, p.Name, p.Priority)
		}
		nameByPriority[p.Priority] = p.Name
	}
}

func TestDetectionIgnoresRegistryOrder(t *testing.T) {
	// This line matches both Nginx's combined and varnishncsa's default.
	const line = `192.0.2.1 - - [02/Jan/2027:16:53:32 +0000] "GET http://shop.example/a HTTP/1.1" 503 0 "-" "-"`
	for range 2 {
		slices.Reverse(proxy.Registry)
		detector := proxy.NewDetector(nil, parsers.Options{})
		if format, err := detector.DetectBlock([]byte(line)); err != nil || format.Name != "varnishncsa" {
			t.Errorf("registry %v: got %+v, %v; expected varnishncsa", proxy.ListNames(), format, err)
		}
	}
}

func TestCompileFormatIgnoresBOMAndLineEnding(t *testing.T) {
	for _, p := range proxy.Registry {
		for _, preset := range p.Presets {
			for _, text := range []string{preset.Name, preset.Format} {
				expected, err := proxy.CompileFormat(p, text+"\r\n", parsers.Options{})
				if err != nil {
					t.Fatal(err)
				}
				if actual, err := proxy.CompileFormat(p, "\ufeff"+text+"\r\n", parsers.Options{}); err != nil || actual.Key() != expected.Key() {
					t.Errorf("%.40q with a BOM: got %+v, %v", text, actual, err)
				}
			}
		}
	}
}
