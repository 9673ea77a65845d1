package main

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"time"

	"retry-exporter/internal/traffic"
	"retry-exporter/metrics"
)

// busyLineRate is the lines per second of a busy PoP.
const busyLineRate = 50_000

func (b *bench) tailWithExporter(f traffic.Format) (*server, *os.File, error) {
	return b.startTailing(func(path string) (*server, error) { return b.startExporter(f, path) })
}

// measurePacedLoad measures CPU and memory usage while a log is written at busyLineRate.
func (b *bench) measurePacedLoad(f traffic.Format) ([]measurement, error) {
	s, file, err := b.tailWithExporter(f)
	if err != nil {
		return nil, err
	}
	defer s.stop()
	var truth traffic.Truth
	cpuPercent, err := s.measureCPUPercent(func() (err error) {
		truth, err = b.writeLive(file, f, traffic.NewSteadyScenario(busyLineRate), 10*time.Second)
		return err
	})
	if err != nil {
		return nil, err
	}
	countErr := s.awaitTruth(truth)
	used, err := s.readUsage()
	return []measurement{
		requireAtMost("of a core at 50,000 lines/s", "%.1f%%", cpuPercent, 3),
		requireAtMost("peak memory", "%.0f MiB", used.peakMemory, memoryTarget),
	}, errors.Join(countErr, err)
}

// generateLines returns at least n lines of Nginx text, with their ground truth.
func (b *bench) generateLines(n int) ([][]byte, traffic.Truth) {
	var log bytes.Buffer
	scenario := traffic.Scenario{traffic.NewConstantOrigin("api", traffic.NewHealthyConditions(float64(n)))}
	truth, _ := traffic.New(traffic.NginxCustom, scenario, b.seed, time.Now()).Copy(&log, time.Second) // A buffer cannot fail.
	return slices.Collect(bytes.Lines(log.Bytes())), truth
}

// tailManyFiles starts an exporter on a glob of count empty files, which are removed when it is stopped.
func (b *bench) tailManyFiles(count int) (*server, []*os.File, error) {
	const pattern = "many-*.log"
	files := make([]*os.File, count)
	for i := range files {
		var err error
		if files[i], err = os.CreateTemp(b.dir, pattern); err != nil {
			return nil, nil, err
		}
	}
	s, err := b.startExporter(traffic.NginxCustom, filepath.Join(b.dir, pattern))
	if err != nil {
		return nil, nil, err
	}
	s.removeOnStop(files...)
	return s, files, nil
}

// measureIdleFiles measures the cost of watching files that are not written to. A line
// to each then shows that they were watched.
func (b *bench) measureIdleFiles() ([]measurement, error) {
	const idleDuration = 11 * time.Second
	lines, truth := b.generateLines(500)
	s, files, err := b.tailManyFiles(len(lines))
	if err != nil {
		return nil, err
	}
	defer s.stop()
	if err := s.sleep(idleDuration); err != nil {
		return nil, err
	}
	cpuPercent, err := s.measureCPUPercent(func() error { return s.sleep(10 * time.Second) })
	for i, file := range files {
		err = errors.Join(err, writeLines(file, lines[i]))
	}
	return []measurement{requireAtMost("of a core for 500 files", "%.2f%%", cpuPercent, 1)}, errors.Join(err, s.awaitTruth(truth))
}

// measureWriteToMetricLatency times single lines, written at random moments, until a scrape shows each.
func (b *bench) measureWriteToMetricLatency() ([]measurement, error) {
	s, file, err := b.tailWithExporter(traffic.NginxCustom)
	if err != nil {
		return nil, err
	}
	defer s.stop()
	lines, truth := b.generateLines(30)
	var delays []time.Duration
	for i, line := range lines {
		if err := errors.Join(s.sleep(rand.N(200*time.Millisecond)), writeLines(file, line)); err != nil {
			return nil, err
		}
		written := time.Now()
		if _, err := s.awaitEdgeRequests(i + 1); err != nil {
			return nil, err
		}
		delays = append(delays, time.Since(written))
	}
	maxLatency := requireAtMost("the slowest of 30 lines", "%.0f ms", toMilliseconds(slices.Max(delays)), 250)
	return []measurement{maxLatency.withDetails("median %.0f ms", toMilliseconds(computeMedian(delays)))}, s.awaitTruth(truth)
}

// measureScrape times compressed scrapes, as Prometheus requests them, of as many
// origins as are kept by default.
func (b *bench) measureScrape() ([]measurement, error) {
	s, file, err := b.tailWithExporter(traffic.Nginx)
	if err != nil {
		return nil, err
	}
	defer s.stop()
	origins := make(traffic.Scenario, 200)
	for i := range origins {
		origins[i] = traffic.NewConstantOrigin(fmt.Sprintf("pool-%d", i), traffic.NewHealthyConditions(10))
		if i >= 180 {
			// The last slots are reserved, and are assigned to recurring origins.
			origins[i].GetConditions = newRateWindow(10*time.Second, time.Minute, 100)
		}
	}
	truth, err := traffic.New(traffic.Nginx, origins, b.seed, time.Now().Add(-time.Minute)).Copy(file, time.Minute)
	if err = errors.Join(err, s.awaitTruth(traffic.Truth{Total: truth.Total, TotalResults: truth.TotalResults})); err != nil {
		return nil, err
	}
	durations := make([]time.Duration, 21)
	before, beforeErr := s.readUsage()
	for i := range durations {
		start := time.Now()
		err = errors.Join(err, s.getPath("/metrics", discardBody))
		durations[i] = time.Since(start)
	}
	used, usageErr := s.readUsage()
	samples, scrapeErr := s.scrapeMetrics()
	return []measurement{
		requireAtLeast("origins", "%.0f", sumMetric(samples, metrics.Origins), 200).withDetails("%d series", len(samples)),
		requireAtMost("the median of 21 scrapes", "%.0f ms", toMilliseconds(computeMedian(durations)), 100).withDetails("slowest %.0f ms", toMilliseconds(slices.Max(durations))),
		newMeasurement("CPU time of a scrape", "%.0f ms", toMilliseconds(used.cpu-before.cpu)/float64(len(durations))),
		newMeasurement("peak memory", "%.0f MiB", used.peakMemory),
	}, errors.Join(err, beforeErr, scrapeErr, usageErr)
}
