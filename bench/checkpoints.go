package main

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"retry-exporter/internal/traffic"
	"retry-exporter/metrics"
)

// measureCheckpoints compares two exporters on one log of 200 origins, with and without storage. It
// then times the first from a SIGKILL until it is ready again.
func (b *bench) measureCheckpoints() ([]measurement, error) {
	const duration = 30 * time.Second
	s, file, err := b.tailWithExporter(traffic.Nginx)
	if err != nil {
		return nil, err
	}
	defer s.stop()
	reference, err := b.startExporter(traffic.Nginx, "--storage.path=", file.Name())
	if err != nil {
		return nil, err
	}
	defer reference.stop()
	origins := make(traffic.Scenario, metrics.DefaultLimits.Origins)
	for i := range origins {
		origins[i] = traffic.NewConstantOrigin(fmt.Sprintf("pool-%d", i), traffic.NewHealthyConditions(5))
	}
	var truth traffic.Truth
	var referencePercent float64
	cpuPercent, err := s.measureCPUPercent(func() (err error) {
		referencePercent, err = reference.measureCPUPercent(func() (err error) {
			truth, err = b.writeLive(file, traffic.Nginx, origins, duration)
			return err
		})
		return err
	})
	if err != nil {
		return nil, err
	}
	var restartTimes []time.Duration
	for current := s; len(restartTimes) < 5; {
		start := time.Now()
		if current, err = current.killAndRestart(); err != nil {
			return nil, err
		}
		defer current.stop()
		restartTimes = append(restartTimes, time.Since(start))
		samples, scrapeErr := current.scrapeMetrics()
		if err := errors.Join(scrapeErr, truth.CheckBaseCounters(samples)); err != nil {
			return nil, fmt.Errorf("the first scrape after a restart: %w", err)
		}
	}
	return []measurement{
		requireAtMost("of a core for 200 origins", "%.2f%%", cpuPercent-referencePercent, 0.2).withDetails("%.2f%% against %.2f%%", cpuPercent, referencePercent),
		requireAtMost("the slowest of 5 restarts", "%.0f ms", toMilliseconds(slices.Max(restartTimes)), 1000),
	}, nil
}
