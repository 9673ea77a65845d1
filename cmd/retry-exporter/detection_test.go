package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"retry-exporter/metrics"
)

// TestCasesNeedNoFormat requires each case to be exact or refused, and four fifths to be exact.
func TestCasesNeedNoFormat(t *testing.T) {
	t.Parallel()
	logs, _ := filepath.Glob("../../testdata/cases/*/*/access.log")
	exactCount := 0
	for _, log := range logs {
		var truth caseTruth
		if text, err := os.ReadFile(filepath.Join(filepath.Dir(log), "truth.json")); err != nil || json.Unmarshal(text, &truth) != nil {
			t.Fatalf("%s: cannot read truth.json: %v", log, err)
		}
		args := append([]string{"analyze", "--output=json", log}, truth.Flags...)
		var stdout, stderr strings.Builder
		if code := execute(t.Context(), args, nil, &stdout, &stderr); code != 0 {
			if !strings.Contains(stderr.String(), "--format") {
				t.Errorf("%s: the message does not name --format: %s", log, &stderr)
			}
			continue
		}
		var report analyzeReport
		if err := json.Unmarshal([]byte(stdout.String()), &report); err != nil {
			t.Fatal(err)
		}
		if truth.NCSA != nil {
			truth = *truth.NCSA
		}
		expected := analyzeCounts{"", truth.EdgeRequests, truth.Attempts, truth.Retries, truth.Stale, truth.Coalesced}
		if diff := cmp.Diff(expected, report.Totals); diff != "" || report.Unparsed > 0 {
			t.Errorf("%s: %d unparsed %s", log, report.Unparsed, diff)
		}
		exactCount++
	}
	if exactCount*5 < len(logs)*4 || exactCount == 0 {
		t.Errorf("%d of %d cases are exact", exactCount, len(logs))
	}
}

func TestRunAgreesWithAnalyzeOnFaultCases(t *testing.T) {
	t.Parallel()
	paths, _ := filepath.Glob("../../testdata/faults/logs/*/case.json")
	if len(paths) == 0 {
		t.Fatal("no fault cases")
	}
	for _, path := range paths {
		c := readFaultCase(t, path)
		if c.Args[0] != "analyze" {
			continue
		}
		var sourceArgs []string
		for _, arg := range slices.DeleteFunc(c.Args[1:], func(arg string) bool { return arg == "--output=json" }) {
			if !strings.HasPrefix(arg, "--") {
				arg = filepath.Join(filepath.Dir(path), arg)
			}
			sourceArgs = append(sourceArgs, arg)
		}
		var stdout, stderr strings.Builder
		var report analyzeReport
		if execute(t.Context(), append([]string{"analyze", "--output=json"}, sourceArgs...), nil, &stdout, &stderr) != 0 {
			continue // TestFaultCases checks the message.
		}
		if err := json.Unmarshal([]byte(stdout.String()), &report); err != nil {
			t.Fatal(err)
		}
		t.Run(filepath.Base(filepath.Dir(path)), func(t *testing.T) {
			t.Parallel()
			s := startServer(t, nil, append([]string{"run", "--from-start"}, sourceArgs...)...)
			s.waitForLines(report.Lines)
			var diff string
			defer func() {
				if diff != "" {
					t.Log(diff)
				}
			}()
			// A joiner may hold a line back for a few seconds.
			s.waitUntil("the counts of analyze", func() bool { diff = compareScrapeWithReport(s.scrape(), report); return diff == "" })
		})
	}
}

func compareScrapeWithReport(scrape scrapeResult, report analyzeReport) string {
	expected, actual := []int{report.Lines, report.Unparsed}, []int{scrape.sumSeries(metrics.Lines), scrape.sumSeries(metrics.ParseErrors)}
	for _, o := range report.Origins {
		for name, count := range map[string]*int{metrics.EdgeRequests: o.EdgeRequests, metrics.OriginAttempts: o.Attempts, metrics.OriginRetries: o.Retries} {
			if count == nil {
				count = new(absentSum)
			}
			expected, actual = append(expected, *count), append(actual, scrape.sumSeries(name, metrics.LabelOrigin, o.Origin))
		}
	}
	return cmp.Diff(expected, actual)
}
