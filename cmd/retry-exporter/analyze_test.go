package main

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

type analyzeCounts struct {
	Origin       string
	EdgeRequests *int `json:"edge_requests"`
	Attempts     *int `json:"origin_attempts"`
	Retries      *int
	Stale        *int
	Coalesced    *int
}

type analyzeReport struct {
	Lines, Unparsed int
	Start, End      string
	Totals          analyzeCounts
	Origins         []analyzeCounts
	Alerts          []struct{ Name, Severity, Origin, Start, End string }
}

func callAnalyzeJSON(t *testing.T, stdin string, expectedCode int, args ...string) (report analyzeReport) {
	t.Helper()
	stdout, _ := callCommand(t, "analyze", stdin, expectedCode, append(args, "--output=json")...)
	if err := json.Unmarshal([]byte(stdout), &report); err != nil {
		t.Fatal(err, stdout)
	}
	return report
}

func TestAnalyzeMatchesEveryCase(t *testing.T) {
	logs, _ := filepath.Glob("../../testdata/cases/*/*/*.log")
	if len(logs) == 0 {
		t.Fatal("no cases")
	}
	for _, log := range logs {
		var truth caseTruth
		text, _ := os.ReadFile(filepath.Join(filepath.Dir(log), "truth.json"))
		format, err := os.ReadFile(filepath.Join(filepath.Dir(log), "format.txt"))
		if err := errors.Join(err, json.Unmarshal(text, &truth)); err != nil {
			t.Fatal(log, err)
		}
		args := append([]string{log}, truth.Flags...)
		if filepath.Base(log) == "access.log" {
			if args = append(args, "--format="+string(format)); truth.NCSA != nil {
				truth = *truth.NCSA
			}
		}
		t.Run(strings.TrimPrefix(log, "../../testdata/cases/"), func(t *testing.T) { analyzeCase(t, args, truth) })
	}
}

func analyzeCase(t *testing.T, args []string, truth caseTruth) {
	got := callAnalyzeJSON(t, "", 0, args...)
	if diff := cmp.Diff(analyzeCounts{"", truth.EdgeRequests, truth.Attempts, truth.Retries, truth.Stale, truth.Coalesced}, got.Totals); diff != "" || got.Unparsed > 0 {
		t.Errorf("%d unparsed %s", got.Unparsed, diff)
	}
	for name, expected := range truth.Origins {
		if !slices.ContainsFunc(got.Origins, func(o analyzeCounts) bool {
			return o.Origin == name && *o.Attempts == *expected.Attempts && *o.Retries == *expected.Retries
		}) {
			t.Errorf("the origin %s is wrong", name)
		}
	}
	for _, output := range []string{"text", "html"} {
		if stdout, stderr := callCommand(t, "analyze", "", 0, append(args, "--output="+output)...); stderr != "" || strings.Contains(stdout, "NaN") || strings.Contains(stdout, "ZgotmplZ") {
			t.Error(stdout, stderr)
		}
	}
}

const localTimeFormat = `[$time_local] $status "$upstream_addr"`

// generateDSTLog returns four minutes around the end of daylight saving time in Amsterdam,
// with a retry ratio of 50% in the last two.
func generateDSTLog() string {
	var log strings.Builder
	transition := time.Date(2030, 10, 27, 1, 0, 0, 0, time.UTC)
	for second := -120; second < 120; second++ {
		offset, hosts := 2, "192.0.2.1:80"
		if second >= 0 {
			offset, hosts = 1, "192.0.2.1:80, 192.0.2.2:80"
		}
		lineTime := transition.Add(time.Duration(second) * time.Second).In(time.FixedZone("", offset*3600))
		log.WriteString(strings.Repeat(fmt.Sprintf("[%s] 200 %q\n", lineTime.Format("02/Jan/2006:15:04:05 -0700"), hosts), 50))
	}
	return log.String()
}

func TestAnalyzeHandlesDSTTransition(t *testing.T) {
	log := generateDSTLog()
	args := []string{"--format=" + localTimeFormat, "-"}
	got := callAnalyzeJSON(t, log, 0, args...)
	if got.Start != "2030-10-27T00:58:00Z" || got.End != "2030-10-27T01:02:00Z" || got.Alerts[0].Start != "2030-10-27T01:00:05Z" {
		t.Errorf("%+v", got)
	}
	if text, _ := callCommand(t, "analyze", log, 0, append(args, "--timezone=Europe/Amsterdam")...); !strings.Contains(text, "02:58:00 CEST to") || !strings.Contains(text, "paged at 02:00:05 CET") {
		t.Error(text)
	}
	got = callAnalyzeJSON(t, log, 0, append(args, "--since=2030-10-27T02:59:50+02:00", "--until=2030-10-27 01:00:01")...)
	if *got.Totals.EdgeRequests != 11*50 || *got.Totals.Retries != 50 || got.Lines != 240*50 {
		t.Errorf("%+v", got)
	}
	if got = callAnalyzeJSON(t, log, 0, append(args, "--page-ratio=60%", "--warn-for=1m")...); len(got.Alerts) != 1 || got.Alerts[0].Start != "2030-10-27T01:01:05Z" {
		t.Errorf("%+v", got.Alerts)
	}
}

func TestAnalyzeTakesABaselineFromTheSameLog(t *testing.T) {
	log := writeInputFile(t, generateDSTLog())
	text, _ := callCommand(t, "analyze", "", 0, "--format="+localTimeFormat, log, "--since=2030-10-27 01:00", "--baseline="+log, "--baseline.until=2030-10-27 01:00")
	if !strings.Contains(strings.Join(strings.Fields(text), " "), "Amplification 1.00× 2.00× 2×") {
		t.Error(text)
	}
}

func TestAnalyzeReportsReadablePartOfTruncatedArchive(t *testing.T) {
	var compressed bytes.Buffer
	w := gzip.NewWriter(&compressed)
	fmt.Fprint(w, generateDSTLog())
	w.Close()
	truncatedPath := writeInputFile(t, compressed.String()[:compressed.Len()/2])
	args := []string{"--format=" + localTimeFormat, truncatedPath, "-"}
	if n := *callAnalyzeJSON(t, generateDSTLog(), 1, args...).Totals.EdgeRequests; n <= 12000+1000 || n >= 24000 {
		t.Errorf("%d requests", n)
	}
	if stdout, stderr := callCommand(t, "analyze", "", 1, args...); !strings.Contains(stderr, truncatedPath+": the archive is truncated") || !strings.Contains(stdout, "incomplete") {
		t.Error(stdout, stderr)
	}
}

func TestAnalyzeReadsTheLogsOfAProxyConfig(t *testing.T) {
	dir := t.TempDir()
	conf := "http { log_format short '" + localTimeFormat + "'; access_log " + dir + "/a.log short; server { location / { proxy_pass http://192.0.2.1; } } }"
	for name, text := range map[string]string{"nginx.conf": conf, "a.log": generateDSTLog() + "torn\n"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if got := callAnalyzeJSON(t, "", 0, "--proxy.config="+dir+"/nginx.conf"); *got.Totals.Retries != 6000 || got.Unparsed != 1 {
		t.Errorf("%+v", got)
	}
}

func TestAnalyzeErrors(t *testing.T) {
	for _, c := range []struct {
		stdin    string
		args     []string
		code     int
		expected string
	}{
		{"", nil, 2, "no log to read"},
		{"", []string{"udp://127.0.0.1:5514"}, 2, "only run can follow"},
		{"", []string{"-", "--since=yesterday"}, 2, `--since: "yesterday" is not a time`},
		{"", []string{"-", "--since=1h", "--until=2h"}, 2, "--since must be before --until"},
		{"", []string{"-", "--timezone=Europe/Amsterdam", "--until=2030-10-27 02:30"}, 2, "add its offset"},
		{"", []string{"-", "--timezone=Europe/Amsterdam", "--until=2030-03-31 02:30"}, 2, "add its offset"},
		{"", []string{"-", "--timezone=Mars"}, 2, "--timezone"},
		{"", []string{"-", "--warn-ratio=40%"}, 2, "--page-ratio"},
		{"", []string{"-", "--baseline=-"}, 2, "not both"},
		{"", []string{"-", "--baseline.since=1h"}, 2, "need --baseline"},
		{"", []string{"absent.log"}, 1, "absent.log"},
		{"hello\n", []string{"-"}, 1, "fits no preset"},
		{"soon 200\n", []string{"-", "--format=$msec $status"}, 1, "$msec"},
		{"200\n", []string{"-", "--format=$status", "--since=1h"}, 1, "no time field"},
		{"2030/05/06 07:08:09 [error] 1#1: *1 connect() failed\n", []string{"-"}, 1, "access log"},
	} {
		if stdout, stderr := callCommand(t, "analyze", c.stdin, c.code, c.args...); stdout != "" || !strings.Contains(stderr, c.expected) {
			t.Errorf("%q: expected only an error with %q, got %s%s", c.args, c.expected, stdout, stderr)
		}
	}
}
