//go:build e2e

package e2e

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/common/model"

	"retry-exporter/e2e/harness"
	"retry-exporter/internal/traffic"
	"retry-exporter/metrics"
	"retry-exporter/rules"
)

// counterHistory holds the last scraped value of each counter and histogram series.
type counterHistory map[string]model.SampleValue

// expectNoDecrease fails the test if a counter is missing from samples, or lower than before.
func (h counterHistory) expectNoDecrease(t *testing.T, samples harness.Samples) {
	t.Helper()
	current := counterHistory{}
	for _, s := range samples {
		name := string(s.Metric[model.MetricNameLabel])
		if strings.HasPrefix(name, "retry_") && slices.Contains([]string{"_total", "_bucket", "_count", "_sum"}, name[strings.LastIndex(name, "_"):]) {
			current[s.Metric.String()] = s.Value
		}
	}
	for series, previous := range h {
		if value, found := current[series]; !found || value < previous {
			t.Fatalf("%s fell from %v to %v (found: %v)", series, previous, value, found)
		}
	}
	for series, value := range current {
		h[series] = value
	}
}

// killRepeatedly scrapes the exporter, kills it at a random moment within maxUptime and starts it
// again, killCount times. It returns the last process.
func killRepeatedly(t *testing.T, exporter *harness.Exporter, args []string, killCount int, maxUptime time.Duration) *harness.Exporter {
	random, history := rand.New(rand.NewPCG(1, uint64(killCount))), counterHistory{}
	for range killCount {
		history.expectNoDecrease(t, exporter.Scrape())
		time.Sleep(time.Duration(random.Int64N(int64(maxUptime))))
		history.expectNoDecrease(t, exporter.Scrape())
		exporter.Signal(syscall.SIGKILL)
		exporter.Wait(time.Minute)
		if random.IntN(4) == 0 { // This kill comes while it starts.
			starting := harness.StartProcess(t, exec.Command(harness.GetExporterBinary(t), append(args, "--web.listen-address="+exporter.Addr)...))
			time.Sleep(time.Duration(random.Int64N(int64(50 * time.Millisecond))))
			starting.Signal(syscall.SIGKILL)
			starting.Wait(time.Minute)
		}
		exporter = harness.StartExporter(t, harness.ExporterOptions{Args: args, Addr: exporter.Addr})
	}
	return exporter
}

// runLogrotate rotates the log at path with the given directives.
func runLogrotate(t *testing.T, path, directives string) error {
	config := harness.WriteFile(t, path+"-rotation/config", fmt.Sprintf("%s {\nsu %d %d\nrotate 300\n%s\n}\n", path, os.Getuid(), os.Getgid(), directives))
	if output, err := exec.Command(harness.FindProgram(t, "logrotate", "logrotate"), "--force", "--state", config+".state", config).CombinedOutput(); err != nil {
		return fmt.Errorf("logrotate: %w: %s", err, output)
	}
	return nil
}

// writeAndRotate appends log to path, split at random bytes, until ctx is canceled. About three
// times a second, logrotate renames or copies the file and compresses it.
func writeAndRotate(ctx context.Context, t *testing.T, path string, log *traffic.Log) (truth traffic.Truth, lineCount int, err error) {
	appendBytes := func(content []byte) {
		file, openErr := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
		if err = openErr; err == nil {
			_, err = file.Write(content)
			file.Close()
		}
		lineCount += bytes.Count(content, []byte("\n"))
	}
	random := rand.New(rand.NewPCG(2, 3))
	for ctx.Err() == nil && err == nil {
		lines := log.Advance(50 * time.Millisecond)
		splitIndex := random.IntN(len(lines) + 1)
		appendBytes(lines[:splitIndex])
		time.Sleep(10 * time.Millisecond)
		if appendBytes(lines[splitIndex:]); err == nil && random.IntN(30) == 0 {
			err = runLogrotate(t, path, []string{"create", "copytruncate"}[random.IntN(2)]+"\ncompress")
		}
	}
	rest, truth := log.Finish()
	if err == nil {
		appendBytes(rest)
	}
	return truth, lineCount, err
}

func TestRestartAfterKillsLosesNothing(t *testing.T) {
	for _, format := range []traffic.Format{traffic.Nginx, traffic.EnvoyJSON, traffic.Varnish, traffic.HAProxy} {
		t.Run(format.Name, func(t *testing.T) {
			t.Parallel()
			path := harness.WriteFile(t, filepath.Join(harness.MakeTempDir(t), "access.log"), "")
			args := []string{"run", "--format=" + format.Flag, path}
			exporter := harness.StartExporter(t, harness.ExporterOptions{Args: args})
			log := traffic.New(format, slices.Concat(traffic.NewSteadyScenario(100), traffic.NewDemoScenario(format.Proxy)), 5, time.Now())

			var truth traffic.Truth
			var lineCount int
			var writer sync.WaitGroup
			ctx, stopWriter := context.WithCancel(t.Context())
			defer writer.Wait()
			defer stopWriter()
			writer.Go(func() {
				var err error
				if truth, lineCount, err = writeAndRotate(ctx, t, path, log); err != nil {
					t.Error(err)
				}
			})
			exporter = killRepeatedly(t, exporter, args, 100, 200*time.Millisecond)
			stopWriter()
			writer.Wait()
			exporter.Await(func() error { return exporter.Scrape().Expect(lineCount, metrics.Lines) })
			exporter.Await(func() error { return truth.Check(model.Vector(exporter.Scrape())) })
			archives, _ := filepath.Glob(path + ".*")
			t.Logf("%d lines, %d rotations", lineCount, len(archives))
			if err := exporter.Scrape().Expect(0, metrics.LogGaps); err != nil || len(archives) < 10 {
				t.Errorf("%v, with %d rotations", err, len(archives))
			}
		})
	}
}

func TestNginxCountsSurviveKills(t *testing.T) {
	t.Parallel()
	dir := harness.MakeTempDir(t)
	site := startTwoPoolSite(t, dir, "access_log {{dir}}/retry.log retry buffer=8k flush=1s;\n")
	args := []string{"run", "--proxy.config=" + site.ConfigPath}
	exporter := harness.StartExporter(t, harness.ExporterOptions{Args: args})
	load := site.startLoad(t, 0)
	rotate := func() {
		if err := runLogrotate(t, dir+"/retry.log", "create\ncompress\ndelaycompress"); err != nil {
			t.Fatal(err)
		}
		site.Reopen()
	}
	for _, maxUptime := range []time.Duration{time.Second, 10 * time.Second} { // The longer one passes a periodic checkpoint.
		rotate()
		exporter = killRepeatedly(t, exporter, args, 3, maxUptime)
		exporter.Signal(syscall.SIGKILL)
		for range 3 {
			load.AwaitResults(len(load.Results()) + 200)
			rotate()
		}
		exporter = harness.StartExporter(t, harness.ExporterOptions{Args: args, Addr: exporter.Addr})
	}
	load.Stop()
	site.expectCounts(t, exporter)
}

// Each source has 100 healthy requests/s while its exporter is up.
func TestRestartCausesNoFalsePage(t *testing.T) {
	t.Parallel()
	type target struct {
		log      *scriptedLog
		options  harness.ExporterOptions
		exporter *harness.Exporter
	}
	targets := map[string]*target{}
	var addresses []string
	var writers sync.WaitGroup
	t.Cleanup(writers.Wait)
	for _, name := range []string{"killed", "old-backlog", "past-storm", "live-storm"} {
		log := createScriptedLog(t, playRatios(name)...)
		options := harness.ExporterOptions{Addr: harness.ReserveAddr(t), Args: []string{"run", "--config.file=" + harness.WriteFile(t, log.file.Name()+".yml", formatSourceConfig(name, log.file.Name()))}}
		targets[name], addresses = &target{log, options, harness.StartExporter(t, options)}, append(addresses, options.Addr)
		// A counter that came back lower would show this storm again.
		log.appendLines(t, strings.Repeat(formatLine(retriedFields, name), 20_000))
		targets[name].exporter.Await(func() error { return targets[name].exporter.Scrape().Expect(20_000, metrics.OriginRetries) })
		writers.Go(func() { log.writeUntilTestEnds(t, time.Now()) })
	}
	prometheus := harness.StartPrometheus(t, harness.PrometheusOptions{Targets: addresses, RuleFiles: []string{getCommittedRulesPath(t)}})
	awaitQuery := func(expression string, seriesCount int) {
		harness.WaitUntil(t, 2*time.Minute, func() error {
			if result := prometheus.Query(expression); len(result) != seriesCount {
				return fmt.Errorf("%s returns %v, expected %d series", expression, result, seriesCount)
			}
			return nil
		})
	}
	awaitQuery(rules.RecordRatio, len(targets))
	restart := func(name string, whileDown func(*scriptedLog)) {
		target := targets[name]
		target.exporter.Signal(syscall.SIGKILL)
		target.exporter.Wait(time.Minute)
		whileDown(target.log)
		target.exporter = harness.StartExporter(t, target.options)
	}
	restart("old-backlog", func(log *scriptedLog) {
		_, fields, _ := strings.Cut(formatLine(retriedFields, "old-backlog"), " ")
		log.appendLines(t, strings.Repeat(fmt.Sprintf("ts=%d.000 %s", time.Now().Add(-48*time.Hour).Unix(), fields), 20_000))
	})
	restart("past-storm", func(log *scriptedLog) {
		log.appendLines(t, strings.Repeat(formatLine(retriedFields, "past-storm"), 20_000))
		for range 9 {
			restart("killed", func(*scriptedLog) {})
			time.Sleep(4 * time.Second)
		}
	})
	restart("live-storm", func(log *scriptedLog) {
		log.appendLines(t, strings.Repeat(formatLine(retriedFields, "live-storm"), 20_000))
	})
	awaitQuery(`ALERTS{alertname="RetryStorm",severity="critical",alertstate="firing",origin="live-storm"}`, 1)
	awaitQuery(`count_over_time(`+rules.RecordRatio+`{origin="past-storm"}[20s]) >= 3`, 1)
	awaitQuery(metrics.OriginRetries+`{origin=~"past-storm|old-backlog"} == 40000`, 2)
	if pages := prometheus.Query(`max_over_time(ALERTS{severity="critical",origin!="live-storm"}[10m])`); len(pages) > 0 {
		t.Errorf("false pages: %v", pages)
	}
}
