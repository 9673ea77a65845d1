package pipeline

import (
	"bytes"
	"errors"
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	"retry-exporter/internal/input"
	"retry-exporter/internal/proxy"
	"retry-exporter/internal/traffic"
	"retry-exporter/metrics"
	"retry-exporter/parsers"
)

var (
	testStream     = input.Stream{Log: "a.log", Name: "a.log"}
	sharedDetector = proxy.NewDetector(nil, parsers.Options{})
	modelStartTime = time.Date(2027, 1, 2, 12, 0, 0, 0, time.UTC)
)

// newTestSource returns a source for a.log in format, which is detected if it is empty.
func newTestSource(t *testing.T, format string) *Source {
	t.Helper()
	spec := Spec{Limits: metrics.DefaultLimits, Logs: []Log{{Address: testStream.Log}}}
	var err error
	if format == "" {
		spec.Detector = sharedDetector
	} else {
		spec.Logs[0].Format, err = proxy.CompileFormat(nil, format, parsers.Options{})
	}
	if err != nil {
		t.Fatal(err)
	}
	return NewSource(spec, Env{Logger: slog.New(slog.DiscardHandler)})
}

func sumTotals(s *Source) (total metrics.Totals) {
	for _, o := range s.State().Origins {
		total.Add(&o.Totals)
	}
	return total
}

func generateLog(t *testing.T, f traffic.Format, duration time.Duration) ([]byte, traffic.Truth) {
	t.Helper()
	var log bytes.Buffer
	truth, err := traffic.New(f, traffic.NewSteadyScenario(2000), 1, modelStartTime).Copy(&log, duration)
	if err != nil {
		t.Fatal(err)
	}
	return log.Bytes(), truth
}

func TestDetect(t *testing.T) {
	detector := proxy.NewDetector(nil, parsers.Options{})
	expectFormat := func(block []byte, expected string) {
		t.Helper()
		if got, err := detector.DetectBlock(block); err != nil || got.Name != expected {
			t.Errorf("got %+v, %v, expected %s", got, err, expected)
		}
	}
	for _, format := range []traffic.Format{traffic.Nginx, traffic.NginxJSON, traffic.IngressNginx, traffic.Envoy,
		traffic.EnvoyJSON, traffic.Varnish, traffic.VarnishJSON, traffic.Varnishlog} {
		block, _ := generateLog(t, format, time.Second/10)
		expectFormat(block, format.Name)
	}
	for name, expected := range map[string]string{
		"nginx/combined-no-signal": "combined", "envoy/envoy-default-text": "envoy",
		"envoy/istio-default-text-sidecar": "istio", "envoy/envoy-gateway-default-json": "envoy-gateway",
	} {
		block, err := os.ReadFile("../../testdata/cases/" + name + "/access.log")
		if err != nil {
			t.Fatal(err)
		}
		expectFormat(block, expected)
	}
	expectFormat([]byte(`192.0.2.1 - - [02/Jan/2027:16:53:32 +0000] "GET http://shop.example/a HTTP/1.1" 503 - "-" "-"`), "varnishncsa")
	custom, _ := generateLog(t, traffic.NginxCustom, time.Second/10)
	if got, err := detector.DetectBlock(custom); err != nil || !got.IsInferred() {
		t.Errorf("combined with more fields: got %+v, %v", got, err)
	}
	if got, err := detector.DetectBlock([]byte("2027/01/02 16:55:04 [notice] 1#1: start worker processes\n")); !errors.Is(err, parsers.ErrSkipped) {
		t.Errorf("a start-up message: got %+v, %v", got, err)
	}
}

func TestALogCanChangeItsFormat(t *testing.T) {
	s := newTestSource(t, "")
	if h := s.State().Health; h.Signals != 0 {
		t.Errorf("signals before any line: %v", h.Signals.Names())
	}
	const combined = `192.0.2.1 - - [02/Jan/2027:12:00:00 +0000] "GET / HTTP/1.1" 200 3 "-" "-"` + "\n"
	retryLog, truth := generateLog(t, traffic.Nginx, time.Second)
	s.WriteLines(testStream, append([]byte("nginx: [warn] a message\ninvalid\n"+strings.Repeat(combined, 3)), retryLog...))

	state, total := s.State(), sumTotals(s)
	if h := state.Health; state.Name != "nginx" || h.Skipped != 1 || h.ParseErrors != 1 || !h.Signals.Has(parsers.SignalRetries) {
		t.Errorf("%s: %+v", state.Name, h)
	}
	if int(total.EdgeRequests()) != truth.Total.EdgeRequests+3 || int(total.Attempts()) != truth.Total.Attempts {
		t.Errorf("got %v, expected %+v and 3 requests more", total, truth.Total)
	}
}

func TestNoAllocationPerLine(t *testing.T) {
	for _, f := range []traffic.Format{traffic.Nginx, traffic.NginxCustom, traffic.IngressNginx, traffic.Envoy, traffic.EnvoyJSON, traffic.Varnish} {
		log, _ := generateLog(t, f, 2*time.Second)
		s, block := newTestSource(t, f.Flag), make([]byte, len(log))
		allocations := testing.AllocsPerRun(3, func() { s.WriteLines(testStream, block[:copy(block, log)]) })
		if lines := bytes.Count(log, []byte("\n")); allocations > float64(lines)/50 {
			t.Errorf("%s: %v allocations for %d lines", f.Name, allocations, lines)
		}
	}
}
