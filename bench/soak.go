package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"retry-exporter/internal/traffic"
	"retry-exporter/metrics"
)

const (
	rotationPeriod = 10 * time.Second
	// reopenDelay is how long the proxy continues to write to a renamed file.
	reopenDelay    = 2 * time.Second
	scrapeInterval = 2 * time.Second
	// maxUptime is longer than the interval between checkpoints.
	maxUptime = 8 * time.Second
)

// runSoak follows a busy log through rotations, under scrapes, and kills the exporter throughout the
// first quarter of the run. Resource usage in the last quarter must not exceed that in the third,
// when tables and windows are full again.
func (b *bench) runSoak(duration time.Duration) ([]measurement, error) {
	if duration < 4*rotationPeriod {
		return nil, fmt.Errorf("a soak needs at least %s, for a rotation in each quarter", 4*rotationPeriod)
	}
	log := &rotatingFile{path: filepath.Join(b.dir, "access.log")}
	if err := log.reopen(); err != nil {
		return nil, err
	}
	s, err := b.startExporter(traffic.Nginx, log.path)
	if err != nil {
		return nil, err
	}
	defer func() { s.stop() }()

	var truth traffic.Truth
	var writer errgroup.Group
	start := time.Now()
	writer.Go(func() (err error) {
		truth, err = b.writeLive(log, traffic.Nginx, traffic.NewSteadyScenario(busyLineRate), duration)
		return errors.Join(err, log.file.Close())
	})
	killCount, random := 0, rand.New(rand.NewPCG(b.seed, 0))
	for ; time.Since(start) < duration/4; killCount++ {
		restarted, err := s.killAfter(time.Duration(random.Int64N(int64(maxUptime))))
		if err != nil {
			return nil, err
		}
		s = restarted
	}
	var history []usage
	cpuPercent, err := s.measureCPUPercent(func() (err error) {
		history, err = s.sampleUsage(duration - time.Since(start))
		return err
	})
	if err = errors.Join(err, writer.Wait()); err != nil {
		return nil, err
	}
	lines := newMeasurement("lines", "%.0f", float64(truth.Total.EdgeRequests)).withDetails("%d rotations, %d kills", log.rotationCount, killCount)
	return append([]measurement{lines, newMeasurement("of a core, scrapes included", "%.1f%%", cpuPercent)}, evaluateUsageGrowth(history)...), s.awaitTruth(truth)
}

// killAfter kills the exporter after uptime, and returns a new one that has counted no fewer lines.
func (s *server) killAfter(uptime time.Duration) (*server, error) {
	if err := s.sleep(uptime); err != nil {
		return nil, err
	}
	before, beforeErr := s.scrapeMetrics()
	restarted, err := s.killAndRestart()
	if err != nil {
		return nil, err
	}
	after, err := restarted.scrapeMetrics()
	if sumMetric(after, metrics.Lines) < sumMetric(before, metrics.Lines) {
		err = errors.Join(err, fmt.Errorf("%s fell from %.0f to %.0f", metrics.Lines, sumMetric(before, metrics.Lines), sumMetric(after, metrics.Lines)))
	}
	if err = errors.Join(err, beforeErr); err != nil {
		restarted.stop()
		return nil, err
	}
	return restarted, nil
}

// sampleUsage scrapes as Prometheus would, and records the process's usage each time.
func (s *server) sampleUsage(duration time.Duration) (history []usage, _ error) {
	for end := time.Now().Add(duration); time.Now().Before(end); {
		if err := errors.Join(s.sleep(scrapeInterval), s.getPath("/metrics", discardBody)); err != nil {
			return nil, err
		}
		used, err := s.readUsage()
		if err != nil {
			return nil, err
		}
		history = append(history, used)
	}
	return history, nil
}

func evaluateUsageGrowth(history []usage) []measurement {
	var memory, descriptors []float64
	for _, u := range history {
		memory, descriptors = append(memory, u.memory), append(descriptors, float64(u.descriptorCount))
	}
	third := len(history) / 3
	earlyMemory, lateMemory := computeMedian(memory[third:2*third]), computeMedian(memory[2*third:])
	return []measurement{
		requireAtMost("memory, last quarter over third", "%.2fx", lateMemory/earlyMemory, 1.1).withDetails("%.0f, then %.0f MiB", earlyMemory, lateMemory),
		requireAtMost("peak memory", "%.0f MiB", history[len(history)-1].peakMemory, memoryTarget),
		requireAtMost("descriptors in the last quarter", "%.0f", computeMedian(descriptors[2*third:]), slices.Max(descriptors[third:2*third])),
	}
}

// rotatingFile is a log under logrotate: renamed, reopened after reopenDelay, and
// deleted at the next rotation.
type rotatingFile struct {
	path          string
	file          *os.File
	openedAt      time.Time
	renamed       bool
	rotationCount int
}

func (r *rotatingFile) Write(line []byte) (int, error) {
	var err error
	switch age := time.Since(r.openedAt); {
	case r.renamed && age > rotationPeriod:
		r.rotationCount++
		err = errors.Join(r.file.Close(), r.reopen())
	case !r.renamed && age > rotationPeriod-reopenDelay:
		r.renamed = true
		err = errors.Join(os.Rename(r.path, r.path+".1"), os.WriteFile(r.path, nil, 0o600))
	}
	if err != nil {
		return 0, err
	}
	return r.file.Write(line)
}

func (r *rotatingFile) reopen() (err error) {
	r.openedAt, r.renamed = time.Now(), false
	r.file, err = os.OpenFile(r.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	return err
}
