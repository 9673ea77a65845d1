package main

import (
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"retry-exporter/metrics"
)

var update = flag.Bool("update", false, "rewrite the golden files and the transcripts")

// joinerFlushDelay is longer than any joiner holds a line of the cases.
const joinerFlushDelay = 8 * time.Second

// unstableMetrics have values that depend on the wall clock or on the build.
var unstableMetrics = []string{
	metrics.OriginQueue, metrics.OriginQuietFirstByte, metrics.OriginPeakRetries, metrics.OriginPeakConcurrency, metrics.OriginRetryWaves,
	metrics.LastLine, metrics.LagSeconds, metrics.LagBytes, metrics.ReloadTimestamp, metrics.BuildInfo, metrics.LastCheckpoint,
}

// scrapeStableSamples returns the exporter's sample lines in sorted order, without unstableMetrics.
func scrapeStableSamples(s *testServer) string {
	_, body := s.get("/metrics")
	return strings.Join(slices.DeleteFunc(slices.Sorted(strings.Lines(string(body))), func(line string) bool {
		name := line[:strings.IndexAny(line, "{ ")]
		return !strings.HasPrefix(name, "retry_") || slices.Contains(unstableMetrics, name)
	}), "")
}

// compareGoldenMetrics polls /metrics until it equals the golden file at path.
func compareGoldenMetrics(t *testing.T, path string, s *testServer) {
	t.Helper()
	expected, _ := os.ReadFile(path) // compareGoldenFile reports a missing file.
	deadline := time.Now().Add(joinerFlushDelay)
	for time.Now().Before(deadline) && (*update || scrapeStableSamples(s) != string(expected)) {
		time.Sleep(200 * time.Millisecond)
	}
	compareGoldenFile(t, path, scrapeStableSamples(s))
}

func compareGoldenFile(t *testing.T, path, actual string) {
	t.Helper()
	if *update {
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(actual), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	expected, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(string(expected), actual); diff != "" {
		t.Errorf("%s differs (-expected +actual); if the change is intended, run make generate\n%s", path, diff)
	}
}
