package pipeline_test

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/common/expfmt"

	"retry-exporter/internal/config"
	"retry-exporter/internal/pipeline"
	"retry-exporter/internal/traffic"
	"retry-exporter/metrics"
)

var writeMissingCheckpoints = flag.Bool("write-missing-checkpoints", false, "add the checkpoints that testdata/checkpoints/v1 lacks")

func requireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func readFile(t testing.TB, path string) []byte {
	t.Helper()
	content, err := os.ReadFile(path)
	requireNoError(t, err)
	return content
}

// A restartFixture runs an exporter on one file, from start to stop, any number of times.
type restartFixture struct {
	t       *testing.T
	source  config.Source
	storage pipeline.Storage
}

// newRestartFixture returns a fixture whose exporter has run once, on an empty file.
func newRestartFixture(t *testing.T, source config.Source) *restartFixture {
	if source.Logs == nil {
		source.Logs = []string{filepath.Join(t.TempDir(), "access.log")}
	}
	source.Routes = []metrics.Route{{Name: "numbered", Pattern: "/**/*[0-9]*"}}
	f := &restartFixture{t, source, pipeline.Storage{Directory: t.TempDir()}}
	f.appendAndRun(nil, 0)
	return f
}

// appendAndRun appends content, dates the write idleTime ago, and runs the exporter until it has caught up.
func (f *restartFixture) appendAndRun(content []byte, idleTime time.Duration) metrics.Source {
	f.t.Helper()
	file, err := os.OpenFile(f.source.Logs[0], os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	requireNoError(f.t, err)
	_, err = file.Write(content)
	requireNoError(f.t, errors.Join(err, file.Close(), os.Chtimes(file.Name(), time.Time{}, time.Now().Add(-idleTime))))
	resolved, err := f.source.Resolve()
	requireNoError(f.t, err)
	exporter := pipeline.NewExporter(pipeline.Env{Logger: slog.New(slog.DiscardHandler)}, strings.NewReader(""), f.storage)
	requireNoError(f.t, exporter.Apply(f.t.Context(), resolved.Specs))
	state := exporter.States()[0]
	stopped, stop := context.WithCancel(f.t.Context())
	stop()
	exporter.Run(stopped, nil, nil)
	return state
}

// The idle times of a log that is being written, and of one whose joiner has timed out.
const notIdle, longIdle = -time.Hour, time.Minute

func (f *restartFixture) getCheckpointPath() string {
	paths, _ := filepath.Glob(filepath.Join(f.storage.Directory, "*.json"))
	return paths[0]
}

// formatCounters returns the counters and histograms of state, one series per line.
func formatCounters(t *testing.T, state metrics.Source) []string {
	var text strings.Builder
	for _, family := range metrics.Gather([]metrics.Source{state}) {
		if family.Metric[0].Gauge == nil && family.GetName() != metrics.OldBacklogs {
			_, err := expfmt.MetricFamilyToText(&text, family)
			requireNoError(t, err)
		}
	}
	return slices.Sorted(strings.Lines(text.String()))
}

type restartCase struct {
	source config.Source
	log    []byte
}

// loadRestartCases returns logs whose requests span lines, or depend on earlier lines.
func loadRestartCases(t *testing.T) map[string]restartCase {
	loadCase := func(directory, file string, source config.Source) restartCase {
		directory = filepath.Join("../../testdata/cases", directory)
		if source.Format == "" {
			source.Format = string(readFile(t, filepath.Join(directory, "format.txt")))
		}
		return restartCase{source, readFile(t, filepath.Join(directory, file))}
	}
	return map[string]restartCase{
		"nginx":             loadCase("nginx/error-page-retries", "access.log", config.Source{Proxy: "nginx"}),
		"envoy":             loadCase("envoy/start-periodic-and-upstream-lines", "access.log", config.Source{Proxy: "envoy"}),
		"envoy-per-attempt": loadCase("envoy/upstream-log-per-attempt", "access.log", config.Source{Proxy: "envoy", PerAttempt: true}),
		"varnishncsa":       loadCase("varnish/restart-chains", "access.log", config.Source{Proxy: "varnish"}),
		"varnishlog":        loadCase("varnish/restart-chains", "varnishlog-raw.log", config.Source{Format: "varnishlog"}),
	}
}

func generateLog(t *testing.T, format traffic.Format, scenario traffic.Scenario, span time.Duration) []byte {
	var log bytes.Buffer
	_, err := traffic.New(format, scenario, 3, time.Now().Add(-span)).Copy(&log, span)
	requireNoError(t, err)
	return log.Bytes()
}

func TestRestartsChangeNoCounter(t *testing.T) {
	cases := loadRestartCases(t)
	for _, format := range []traffic.Format{traffic.Nginx, traffic.EnvoyJSON, traffic.Varnish, traffic.WrapInCRI(traffic.Nginx)} {
		cases["detected "+format.Name] = restartCase{log: generateLog(t, format, traffic.NewSteadyScenario(200), 5*time.Second)}
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			expected := newRestartFixture(t, c.source).appendAndRun(c.log, longIdle)
			f, random, rest := newRestartFixture(t, c.source), rand.New(rand.NewPCG(1, 2)), c.log
			for len(rest) > 0 {
				byteCount := min(random.IntN(len(c.log)/10), len(rest))
				f.appendAndRun(rest[:byteCount], notIdle)
				rest = rest[byteCount:]
			}
			if diff := cmp.Diff(formatCounters(t, expected), formatCounters(t, f.appendAndRun(nil, longIdle))); diff != "" || len(expected.Origins) == 0 {
				t.Errorf("the counters of %d origins differ (-one run +restarts):\n%s", len(expected.Origins), diff)
			}
		})
	}
}

// Every release must pass this test with the committed files, which were written half-way through each log.
func TestCheckpointsOfVersion1(t *testing.T) {
	directory, err := filepath.Abs("../../testdata/checkpoints/v1")
	requireNoError(t, err)
	for name, c := range loadRestartCases(t) {
		t.Run(name, func(t *testing.T) {
			expected := newRestartFixture(t, c.source).appendAndRun(c.log, longIdle)
			t.Chdir(t.TempDir())
			c.source.Logs = []string{"access.log"}
			f, path := newRestartFixture(t, c.source), filepath.Join(directory, name+".json")
			f.appendAndRun(c.log[:len(c.log)/2], notIdle)
			if _, err := os.Stat(path); err != nil && *writeMissingCheckpoints {
				requireNoError(t, errors.Join(os.MkdirAll(directory, 0o755), os.WriteFile(path, readFile(t, f.getCheckpointPath()), 0o644)))
			}
			requireNoError(t, os.WriteFile(f.getCheckpointPath(), readFile(t, path), 0o600))
			// Lines that the checkpoint covers cannot be counted again from here.
			if diff := cmp.Diff(formatCounters(t, expected), formatCounters(t, f.appendAndRun(c.log[len(c.log)/2:], longIdle))); diff != "" {
				t.Errorf("the counters differ (-one run +resumed):\n%s", diff)
			}
		})
	}
}

func TestCheckpointHoldsNoPathOrClient(t *testing.T) {
	for _, format := range []traffic.Format{traffic.VarnishWithClient, traffic.Varnishlog, traffic.NginxCustom} {
		log := generateLog(t, format, traffic.NewSteadyScenario(500), 2*time.Second)
		secrets := regexp.MustCompile(`203\.0\.113\.\d+|198\.51\.100\.\d+|[ "]/[a-z]+/[\w/]+`).FindAll(log, -1)
		f := newRestartFixture(t, config.Source{Proxy: format.Proxy, Format: format.Flag})
		f.appendAndRun(log[:len(log)/2], notIdle)
		content := bytes.ReplaceAll(readFile(t, f.getCheckpointPath()), []byte(f.source.Logs[0]), nil)
		for _, quoted := range regexp.MustCompile(`"[\w+/=]+"`).FindAll(content, -1) {
			decoded, _ := base64.StdEncoding.DecodeString(string(quoted[1 : len(quoted)-1]))
			content = append(content, decoded...)
		}
		index := slices.IndexFunc(secrets, func(secret []byte) bool { return bytes.Contains(content, secret[1:]) })
		if index >= 0 || len(secrets) < 500 {
			t.Errorf("%s: the checkpoint holds value %d of %d", format.Name, index, len(secrets))
		}
	}
}

func TestCountersStartFromZeroWhereACrashMayHaveLostLines(t *testing.T) {
	log := generateLog(t, traffic.Nginx, traffic.NewSteadyScenario(100), time.Second)
	for name, c := range map[string]struct {
		otherLogs             []string
		isCrash, isLogDeleted bool
		expectsReset          bool
	}{
		"crash":                    {isCrash: true},
		"crash with stdin":         {otherLogs: []string{"-"}, isCrash: true, expectsReset: true},
		"crash with a deleted log": {isCrash: true, isLogDeleted: true, expectsReset: true},
		"stop with stdin":          {otherLogs: []string{"-"}},
		"stop with a deleted log":  {isLogDeleted: true},
	} {
		t.Run(name, func(t *testing.T) {
			f := newRestartFixture(t, config.Source{Format: "nginx-retry", Logs: append([]string{filepath.Join(t.TempDir(), "access.log")}, c.otherLogs...)})
			expected := f.appendAndRun(log, notIdle).Health.Lines
			if c.isCrash {
				// An exporter that is running has the checkpoint that a crash would leave.
				resolved, err := f.source.Resolve()
				requireNoError(t, err)
				exporter := pipeline.NewExporter(pipeline.Env{Logger: slog.New(slog.DiscardHandler)}, strings.NewReader(""), f.storage)
				requireNoError(t, exporter.Apply(t.Context(), resolved.Specs))
				content := readFile(t, f.getCheckpointPath())
				requireNoError(t, exporter.Apply(t.Context(), nil))
				requireNoError(t, os.WriteFile(f.getCheckpointPath(), content, 0o600))
			}
			if c.isLogDeleted {
				requireNoError(t, os.Remove(f.source.Logs[0]))
			}
			if c.expectsReset {
				expected = 0
			}
			if h := f.appendAndRun(nil, notIdle).Health; h.Lines != expected || (h.Gaps == 1) != c.isLogDeleted {
				t.Errorf("%d lines and %d gaps, expected %d lines", h.Lines, h.Gaps, expected)
			}
		})
	}
}

func TestExistingLogGivesTheQueueBaseline(t *testing.T) {
	const wait = 2 * time.Second
	formatLines := func(start time.Time, span, firstByte time.Duration) (log []byte) {
		for elapsed := time.Duration(0); elapsed < span; elapsed += 100 * time.Millisecond {
			log = fmt.Appendf(log, "%.3f %.3f\n", float64(start.Add(elapsed).UnixMilli())/1000, firstByte.Seconds())
		}
		return log
	}
	now, path := time.Now(), filepath.Join(t.TempDir(), "access.log")
	// The faster level of yesterday is not the baseline, and the calm part is in the last rotation.
	requireNoError(t, os.WriteFile(path+".1", slices.Concat(formatLines(now.Add(-24*time.Hour), time.Hour, time.Millisecond),
		formatLines(now.Add(-11*time.Minute), time.Minute, 400*time.Millisecond)), 0o644))
	requireNoError(t, os.Chtimes(path+".1", time.Time{}, now.Add(-10*time.Minute)))
	requireNoError(t, os.WriteFile(path, formatLines(now.Add(-10*time.Minute), 10*time.Minute, 400*time.Millisecond+wait), 0o644))
	f := newRestartFixture(t, config.Source{Proxy: "nginx", Format: "$msec $upstream_header_time", Logs: []string{path}})
	state := f.appendAndRun(formatLines(now, 30*time.Second, 400*time.Millisecond+wait), notIdle)
	if queue := state.Origins[0].Queue; state.Health.Lines != 300 || (queue-wait).Abs() > wait/10 {
		t.Errorf("%d lines were counted, expected 300; the queue time is %v, expected %v", state.Health.Lines, queue, wait)
	}
}
