package main

import (
	"bytes"
	"net"
	"strings"
	"testing"
	"time"

	"retry-exporter/metrics"
)

func TestDemoServesThreeSourcesAndAdvances(t *testing.T) {
	t.Parallel()
	s := startServer(t, nil, "demo")
	first := s.scrape()
	for _, source := range []string{"nginx", "envoy", "varnish"} {
		for _, name := range []string{metrics.OriginAttempts, metrics.OriginRetries} {
			if first.sumSeries(name, metrics.LabelSource, source) <= 0 {
				t.Errorf("%s has no %s", source, name)
			}
		}
		if first.sumSeries(metrics.OriginQueue, metrics.LabelSource, source) == absentSum {
			t.Errorf("%s has no queue time at the start", source)
		}
	}
	if _, page := s.get("/"); !bytes.Contains(page, []byte("checkout")) || !bytes.Contains(page, []byte("simulated")) {
		t.Errorf("the live page names no origin, or does not say that it is simulated:\n%s", page)
	}
	if n := s.waitForLines(first.sumSeries(metrics.Lines) + 1).sumSeries(metrics.ParseErrors); n != 0 {
		t.Errorf("%d lines were not parsed", n)
	}
}

func TestDemoReportsAddressInUse(t *testing.T) {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	if _, stderr := callCommand(t, "demo", "", 1, "--web.listen-address="+listener.Addr().String()); !strings.Contains(stderr, listener.Addr().String()) {
		t.Error(stderr)
	}
}

func TestDemoAppliesShowEndpoints(t *testing.T) {
	t.Parallel()
	for flag, expected := range map[string]bool{"--no-show-clients": true, "--no-show-endpoints": false} {
		t.Run(flag, func(t *testing.T) {
			t.Parallel()
			s := startServer(t, nil, "demo", flag)
			var page []byte
			for deadline := time.Now().Add(time.Minute); !bytes.Contains(page, []byte("One endpoint fails")); time.Sleep(time.Second) {
				if _, page = s.get("/"); time.Now().After(deadline) {
					t.Fatalf("no endpoint was diagnosed within 1 min:\n%s", page)
				}
			}
			if actual := bytes.Contains(page, []byte("<th>Endpoint</th>")); actual != expected {
				t.Errorf("endpoints listed: %v, expected %v", actual, expected)
			}
		})
	}
}
