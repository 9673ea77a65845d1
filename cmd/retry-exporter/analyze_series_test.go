package main

import (
	"bytes"
	"encoding/json"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"retry-exporter/internal/analysis/analysistest"
)

// generateStormLog returns 30 s of 40 requests/s without retries, and then 30 s with 40 retries/s.
func generateStormLog() string {
	var log bytes.Buffer
	analysistest.WriteRequests(&log, "api", analysistest.StartTime, 30, 40, 0)
	analysistest.WriteRequests(&log, "api", analysistest.StartTime.Add(30*time.Second), 30, 40, 40)
	return log.String()
}

func TestAnalyzeIncludesSeriesOnRequest(t *testing.T) {
	args := []string{"--format=" + analysistest.ShortFormat, "--output=json", "-"}
	if stdout, _ := callCommand(t, "analyze", generateStormLog(), 0, args...); strings.Contains(stdout, `"series"`) {
		t.Error("the report has series without --series")
	}
	type series struct {
		Start        time.Time
		PointSeconds int `json:"point_seconds"`
		States       []string
		Values       map[string][]float64
	}
	var report struct {
		Origins []struct {
			Series    series
			Incidents []struct{ Series series }
		}
	}
	stdout, _ := callCommand(t, "analyze", generateStormLog(), 0, append(args, "--series")...)
	if err := json.Unmarshal([]byte(stdout), &report); err != nil {
		t.Fatal(err)
	}
	expectedRetries := slices.Concat(make([]float64, 6), slices.Repeat([]float64{40}, 6))
	for _, s := range []series{report.Origins[0].Series, report.Origins[0].Incidents[0].Series} {
		stale, hasStaleKey := s.Values["stale_per_second"]
		if !s.Start.Equal(analysistest.StartTime) || s.PointSeconds != 5 || !slices.Equal(s.Values["retries_per_second"], expectedRetries) ||
			s.Values["retry_ratio"][11] != .5 || s.States[0] != "calm" || s.States[11] != "critical" || stale != nil || !hasStaleKey {
			t.Errorf("unexpected series %+v", s)
		}
	}
	if _, stderr := callCommand(t, "analyze", "", 2, "--series", "-"); !strings.Contains(stderr, "--series needs --output=json") {
		t.Error(stderr)
	}
}

func TestAnalyzeReportsUnreadableBaseline(t *testing.T) {
	baseline := filepath.Join(t.TempDir(), "missing.log")
	for _, output := range []string{"text", "json", "html"} {
		stdout, _ := callCommand(t, "analyze", generateStormLog(), 1, "--format="+analysistest.ShortFormat, "--output="+output, "--baseline="+baseline, "-")
		analysistest.ExpectText(t, stdout, "The baseline could not be read", "missing.log")
	}
}
