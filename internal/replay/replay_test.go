package replay

import (
	"bytes"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"retry-exporter/internal/config"
	"retry-exporter/internal/input"
	"retry-exporter/internal/pipeline"
	"retry-exporter/internal/proxy"
	"retry-exporter/internal/traffic"
	"retry-exporter/metrics"
	"retry-exporter/parsers"
)

var (
	silentEnv      = pipeline.Env{Logger: slog.New(slog.DiscardHandler)}
	modelStartTime = time.Date(2027, 1, 2, 12, 0, 0, 0, time.UTC)
)

func resolveSpec(t *testing.T, format string, logs ...string) pipeline.Spec {
	t.Helper()
	resolved, err := config.Source{Format: format, Logs: logs}.Resolve()
	if err != nil {
		t.Fatal(err)
	}
	return resolved.Specs[0]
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

// writeLogFile writes a file, compressed according to the extension of name.
func writeLogFile(t *testing.T, dir, name string, text []byte) string {
	t.Helper()
	var compressed bytes.Buffer
	var w io.WriteCloser
	switch filepath.Ext(name) {
	case ".gz":
		w, _ = gzip.NewWriterLevel(&compressed, gzip.BestSpeed)
	case ".zst":
		w, _ = zstd.NewWriter(&compressed, zstd.WithEncoderLevel(zstd.SpeedFastest))
	}
	if w != nil {
		_, _ = w.Write(text) // a write to a bytes.Buffer cannot fail
		w.Close()
		text = compressed.Bytes()
	}
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, text, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func replayLogs(t *testing.T, r *Replay, format string, logs ...string) (map[string]metrics.Totals, []FileResult) {
	t.Helper()
	spec := resolveSpec(t, format, logs...)
	state, files, err := r.Run(spec, silentEnv)
	if err != nil {
		t.Fatal(err)
	}
	return groupTotalsByOrigin(state), files
}

func groupTotalsByOrigin(state metrics.Source) map[string]metrics.Totals {
	totals := map[string]metrics.Totals{}
	for _, o := range state.Origins {
		totals[o.Origin] = o.Totals
	}
	return totals
}

// splitLog splits log into partCount parts of complete lines.
func splitLog(log []byte, partCount int) (parts [][]byte) {
	lines := slices.Collect(bytes.Lines(log))
	for part := range slices.Chunk(lines, len(lines)/partCount+1) {
		parts = append(parts, bytes.Join(part, nil))
	}
	return parts
}

func TestRotationsInAnyOrderCountAsTheLiveLog(t *testing.T) {
	for _, f := range traffic.ListFormats() {
		if strings.Contains(f.Name, "syslog") {
			continue // only a syslog listener removes that header
		}
		t.Run(f.Name, func(t *testing.T) {
			var log bytes.Buffer
			truth, err := traffic.New(f, traffic.NewSteadyScenario(100), 1, modelStartTime).Copy(&log, 10*time.Second)
			if err != nil {
				t.Fatal(err)
			}
			expected, _ := replayLogs(t, &Replay{Stdin: bytes.NewReader(log.Bytes())}, f.Flag, "-")
			for origin, counts := range truth.Origins {
				if got := expected[origin]; got.EdgeRequests() != uint64(counts.EdgeRequests) || got.Retries() != uint64(counts.Retries) {
					t.Errorf("%s has %v, expected %+v", origin, got, counts)
				}
			}
			for _, names := range [][]string{{"access.log.10.zst", "access.log.2.gz", "access.log.1", "access.log"}, {"c", "a.gz", "d", "b"}} {
				dir := t.TempDir()
				var paths []string
				for i, part := range splitLog(log.Bytes(), len(names)) {
					paths = append(paths, writeLogFile(t, dir, names[i], part))
				}
				got, _ := replayLogs(t, &Replay{}, f.Flag, paths[2], paths[0], paths[3], paths[1])
				if diff := cmp.Diff(expected, got, cmpopts.EquateComparable(metrics.Totals{})); diff != "" {
					t.Errorf("%v: %s", names, diff)
				}
			}
		})
	}
}

func TestReplayEqualsFollowing(t *testing.T) {
	log, _ := generateLog(t, traffic.Varnish, 5*time.Second)
	live, testStream := pipeline.NewSource(resolveSpec(t, "", "a.log"), silentEnv), input.Stream{Log: "a.log"}
	live.WriteLines(testStream, bytes.Clone(log))
	live.CloseStream(testStream)
	var read, total int64
	r := &Replay{Progress: func(n, all int64) { read, total = n, all }}
	got, _ := replayLogs(t, r, "", writeLogFile(t, t.TempDir(), "a.log", log))
	if diff := cmp.Diff(groupTotalsByOrigin(live.State()), got, cmpopts.EquateComparable(metrics.Totals{})); diff != "" {
		t.Error(diff)
	}
	if read != int64(len(log)) || total != read {
		t.Errorf("progress ended at %d of %d, expected %d", read, total, len(log))
	}
}

// Each host numbers its transactions from 1, so each needs its own joiner.
func TestOverlappingHostsAreJoinedSeparately(t *testing.T) {
	dir, expected := t.TempDir(), 0
	for host := range 2 {
		var log bytes.Buffer
		truth, err := traffic.New(traffic.Varnish, traffic.NewSteadyScenario(30), uint64(host), modelStartTime).Copy(&log, 3*time.Minute)
		if err != nil {
			t.Fatal(err)
		}
		expected += truth.Total.Retries
		for i, part := range splitLog(log.Bytes(), 12) {
			writeLogFile(t, dir, fmt.Sprintf("edge%d.log.%d", host, 12-i), part)
		}
	}
	got := 0
	totals, _ := replayLogs(t, &Replay{}, "", filepath.Join(dir, "*"))
	for _, origin := range totals {
		got += int(origin.Retries())
	}
	if got != expected {
		t.Errorf("%d retries, expected %d", got, expected)
	}
}

func TestEachFileHasItsOwnFormatAndErrors(t *testing.T) {
	dir := t.TempDir()
	nginx, nginxTruth := generateLog(t, traffic.Nginx, time.Second)
	envoy, envoyTruth := generateLog(t, traffic.Envoy, time.Second)
	writeLogFile(t, dir, "nginx", append(bytes.Replace(nginx, []byte("status="), []byte("status=x"), 1), strings.Repeat("x", 2<<20)+"\n"...))
	writeLogFile(t, dir, "envoy", envoy)
	writeLogFile(t, dir, "envoy.gz", envoy) // a copy, which must not count again
	writeLogFile(t, dir, "empty", nil)
	writeLogFile(t, dir, "invalid", bytes.Repeat([]byte("x\n"), 3*replayBatchSize))
	totals, files := replayLogs(t, &Replay{}, "", filepath.Join(dir, "*"))

	got := map[string]string{}
	for _, f := range files {
		got[filepath.Base(f.Name)] = fmt.Sprint(f.Unparsed, f.Format != nil, f.Err != nil, f.FirstParseError != nil && strings.Contains(f.FirstParseError.Error(), "$status"))
	}
	expected := map[string]string{"nginx": "2 true false true", "envoy": "0 true false false", "envoy.gz": "0 true false false",
		"empty": "0 false false false", "invalid": "12288 false true false"}
	if diff := cmp.Diff(expected, got, cmpopts.EquateComparable(metrics.Totals{})); diff != "" {
		t.Error(diff, files)
	}
	requests := 0
	for _, origin := range totals {
		requests += int(origin.EdgeRequests())
	}
	if expected := nginxTruth.Total.EdgeRequests - 1 + envoyTruth.Total.EdgeRequests; requests != expected {
		t.Errorf("%d requests, expected %d", requests, expected)
	}
}

func TestStartTimeIgnoresAnOutlier(t *testing.T) {
	f, err := proxy.CompileFormat(nil, "$msec $status", parsers.Options{})
	if err != nil {
		t.Fatal(err)
	}
	for _, outlier := range []string{"1.000", "4000000000.000"} {
		if got := findStartTime(f, []byte(outlier+" 200\n1900000000.000 200\n1900000000.000 200\n")); got != 1900000000e9 {
			t.Errorf("after %s the file starts at %d", outlier, got)
		}
	}
}
