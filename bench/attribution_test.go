package main

import (
	"bytes"
	"net/netip"
	"strings"
	"testing"
	"time"

	"retry-exporter/internal/traffic"
)

func TestRewrittenLinesHaveUniquePathsAndClients(t *testing.T) {
	var log bytes.Buffer
	w := &lineRewriter{out: &log, rewrite: setUniquePathAndClient}
	truth, err := traffic.New(traffic.NginxCustom, newUniformScenario(0.6), 1, time.Now()).Copy(w, 2*time.Second)
	if err != nil {
		t.Fatal(err)
	}
	clients, segments := map[netip.Addr]bool{}, map[string]bool{}
	for line := range strings.Lines(log.String()) {
		fields := strings.Fields(line)
		clients[netip.MustParseAddr(fields[0])] = true
		segments[strings.Split(fields[6], "/")[2]] = true
	}
	if expected := truth.Total.EdgeRequests; len(clients) != expected || len(segments) != expected {
		t.Errorf("%d clients and %d path segments, expected %d of each", len(clients), len(segments), expected)
	}
}
