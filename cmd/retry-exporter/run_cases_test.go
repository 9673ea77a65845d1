package main

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"retry-exporter/metrics"
)

// caseTruth is a case's truth.json. A null count is one that the format cannot show.
type caseTruth struct {
	EdgeRequests    *int `json:"edge_requests"`
	Attempts        *int `json:"origin_attempts"`
	Retries         *int `json:"retries"`
	Stale           *int `json:"stale"`
	Coalesced       *int `json:"coalesced"`
	NoLiveUpstreams *int `json:"no_live_upstreams"`
	LimitRejections *int `json:"limit_rejections"`
	Replays         *int `json:"non_idempotent_replays"`

	Origins map[string]caseTruth `json:"origins"`
	// NCSA is the truth for varnishncsa, where it can show less than varnishlog.
	NCSA  *caseTruth `json:"ncsa"`
	Flags []string   `json:"flags"`
}

func (expected caseTruth) checkScrape(t *testing.T, got scrapeResult) {
	t.Helper()
	expectSum := func(expected *int, name string, labels ...string) {
		t.Helper()
		if expected == nil {
			expected = new(absentSum)
		}
		if n := got.sumSeries(name, labels...); n != *expected {
			t.Errorf("%s%q = %d, expected %d", name, labels, n, *expected)
		}
	}
	expectSum(new(0), metrics.ParseErrors)
	expectSum(expected.EdgeRequests, metrics.EdgeRequests)
	expectSum(expected.Attempts, metrics.OriginAttempts)
	expectSum(expected.Retries, metrics.OriginRetries)
	expectSum(expected.Stale, metrics.EdgeCacheResults, "result", "stale")
	expectSum(expected.Coalesced, metrics.EdgeCoalesced)
	for name, origin := range expected.Origins {
		expectSum(origin.Attempts, metrics.OriginAttempts, "origin", name)
		expectSum(origin.Retries, metrics.OriginRetries, "origin", name)
	}
	if expected.NoLiveUpstreams != nil {
		expectSum(expected.NoLiveUpstreams, metrics.OriginRejections, "reason", "no_healthy_host")
	}
	if expected.LimitRejections != nil {
		expectSum(new(*expected.LimitRejections+*expected.NoLiveUpstreams), metrics.OriginRejections)
		expectSum(expected.Replays, metrics.OriginUnsafeRetries)
	}
	if available := got.sumSeries(metrics.SignalAvailable, "signal", "retries") == 1; available != (expected.Retries != nil) {
		t.Errorf("retries available: %v", available)
	}
}

func TestRunMatchesEveryCase(t *testing.T) {
	logs, _ := filepath.Glob("../../testdata/cases/*/*/*.log")
	if len(logs) == 0 {
		t.Fatal("no cases")
	}
	for _, log := range logs {
		t.Run(strings.TrimPrefix(log, "../../testdata/cases/"), func(t *testing.T) {
			t.Parallel()
			readCaseFile := func(name string) []byte {
				text, err := os.ReadFile(filepath.Join(filepath.Dir(log), name))
				if err != nil {
					t.Fatal(err)
				}
				return text
			}
			var truth caseTruth
			if err := json.Unmarshal(readCaseFile("truth.json"), &truth); err != nil {
				t.Fatal(err)
			}
			sourceArgs := append([]string{log}, truth.Flags...)
			if filepath.Base(log) == "access.log" {
				sourceArgs = append(sourceArgs, "--format="+string(readCaseFile("format.txt")))
				if truth.NCSA != nil {
					truth = *truth.NCSA
				}
			}
			lineCount := 0
			for line := range bytes.Lines(readCaseFile(filepath.Base(log))) {
				lineCount += min(len(bytes.TrimSpace(line)), 1)
			}
			s := startServer(t, nil, append([]string{"run", "--from-start"}, sourceArgs...)...)
			s.waitForLines(lineCount)
			// A joiner may hold a line back for a few seconds.
			s.waitUntil("the joiner", func() bool {
				got := s.scrape()
				return got.sumSeries(metrics.EdgeRequests) >= *truth.EdgeRequests &&
					(truth.Attempts == nil || got.sumSeries(metrics.OriginAttempts) >= *truth.Attempts)
			})
			truth.checkScrape(t, s.scrape())

			_, body := s.get("/metrics")
			if problems, err := promlint.New(bytes.NewReader(body)).Lint(); err != nil || len(problems) > 0 {
				t.Errorf("lint: %v %v", problems, err)
			}

			goldenPrefix := filepath.Join("testdata", "golden", strings.TrimSuffix(strings.TrimPrefix(log, "../../testdata/cases/"), ".log"))
			compareGoldenMetrics(t, goldenPrefix+".prom", s)
			report, _ := callCommand(t, "analyze", "", 0, append(sourceArgs, "--output=json")...)
			compareGoldenFile(t, goldenPrefix+".json", report)
		})
	}
}
