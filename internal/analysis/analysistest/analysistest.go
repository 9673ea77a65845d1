// Package analysistest generates and analyzes logs, for the tests of package
// analysis and of the packages that render its results.
package analysistest

import (
	"bytes"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"testing"
	"time"

	"retry-exporter/internal/analysis"
	"retry-exporter/internal/config"
	"retry-exporter/internal/input"
	"retry-exporter/internal/pipeline"
	"retry-exporter/internal/traffic"
	"retry-exporter/rules"
)

// StartTime is the start of the generated logs.
var StartTime = time.Date(2030, 5, 6, 7, 0, 0, 0, time.UTC)

// ShortFormat is a minimal Nginx format that shows retries.
const ShortFormat = `$msec $status "$proxy_host" "$upstream_addr" "$upstream_status" "$request"`

// WriteRequests writes requestRate lines per second in ShortFormat, of which retryRate have one retry.
func WriteRequests(log *bytes.Buffer, origin string, start time.Time, seconds, requestRate, retryRate int) {
	for i := range seconds * requestRate {
		attempts := `"192.0.2.1:80" "200"`
		if i%requestRate < retryRate {
			attempts = `"192.0.2.1:80, 192.0.2.2:80" "503, 200"`
		}
		fmt.Fprintf(log, "%d.500 200 \"%s\" %s \"GET /a?token=secret HTTP/1.1\"\n", start.Unix()+int64(i/requestRate), origin, attempts)
	}
}

// GenerateLog returns a log of the traffic model, and its true counts.
func GenerateLog(t testing.TB, format traffic.Format, scenario traffic.Scenario, duration time.Duration) ([]byte, traffic.Truth) {
	t.Helper()
	var log bytes.Buffer
	truth, err := traffic.New(format, scenario, 1, StartTime).Copy(&log, duration)
	if err != nil {
		t.Fatal(err)
	}
	return log.Bytes(), truth
}

func resolveSpec(t testing.TB, format string) pipeline.Spec {
	t.Helper()
	resolved, err := config.Source{Format: format, Logs: []string{"-"}}.Resolve()
	if err != nil {
		t.Fatal(err)
	}
	return resolved.Specs[0]
}

// AnalyzeLog analyzes log with the default thresholds. An empty format is detected.
func AnalyzeLog(t testing.TB, format string, log []byte) *analysis.Result {
	t.Helper()
	return AnalyzeWithThresholds(t, format, log, rules.DefaultThresholds())
}

// AnalyzeWithThresholds is [AnalyzeLog] with custom thresholds.
func AnalyzeWithThresholds(t testing.TB, format string, log []byte, thresholds rules.Thresholds) *analysis.Result {
	t.Helper()
	result, err := analysis.AnalyzeLogs(resolveSpec(t, format),
		analysis.Options{Stdin: bytes.NewReader(log), Thresholds: thresholds, Privacy: analysis.Privacy{ShowEndpoints: true}, Zone: time.UTC, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	return result
}

// MonitoredSource is one live source and its monitor.
type MonitoredSource struct {
	*pipeline.Source
	Monitor *analysis.Monitor
}

// NewMonitoredSource returns a source that has read no lines. An empty format is detected.
func NewMonitoredSource(t testing.TB, format string) MonitoredSource {
	t.Helper()
	monitor := analysis.NewMonitor(rules.DefaultThresholds())
	return MonitoredSource{pipeline.NewSource(resolveSpec(t, format), monitor.AttachTo(pipeline.Env{Logger: slog.New(slog.DiscardHandler)})), monitor}
}

// WriteLines passes lines to the source, from a file named /var/log/private.log.
func (s MonitoredSource) WriteLines(lines []byte) {
	s.Source.WriteLines(input.Stream{Log: "-", Name: "/var/log/private.log"}, lines)
}

// TakeSnapshot analyzes the source.
func (s MonitoredSource) TakeSnapshot() *analysis.LiveSnapshot {
	return s.Monitor.TakeSnapshot([]*pipeline.Source{s.Source})
}

// RenderResult returns what write writes for result.
func RenderResult(t testing.TB, write func(io.Writer, *analysis.Result) error, result *analysis.Result) string {
	t.Helper()
	var out strings.Builder
	if err := write(&out, result); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

// ExpectText fails the test unless text contains every substring.
func ExpectText(t testing.TB, text string, substrings ...string) {
	t.Helper()
	for _, substring := range substrings {
		if !strings.Contains(text, substring) {
			t.Errorf("expected %q in:\n%.3000s", substring, text)
		}
	}
}
