package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"retry-exporter/internal/traffic"
)

// measureLivePage times the live page of 200 origins, each with a full history and one in a storm.
// The requests are further apart than a snapshot's lifetime, so each includes the analysis.
func (b *bench) measureLivePage() ([]measurement, error) {
	const originCount, history, requestInterval = 200, 22 * time.Minute, 1200 * time.Millisecond
	s, file, err := b.tailWithExporter(traffic.Nginx)
	if err != nil {
		return nil, err
	}
	defer s.stop()
	storm := traffic.NewHealthyConditions(100)
	storm.FailureShare = .6
	origins := traffic.Scenario{traffic.NewConstantOrigin("storm", storm)}
	for i := 1; i < originCount; i++ {
		origins = append(origins, traffic.NewConstantOrigin(fmt.Sprintf("pool-%d", i), traffic.NewHealthyConditions(2)))
	}
	log := traffic.New(traffic.Nginx, origins, b.seed, time.Now().Add(-history))
	lineCount := 0
	writeLog := func(duration time.Duration) error {
		lines := log.Advance(duration)
		lineCount += bytes.Count(lines, []byte("\n"))
		_, writeErr := file.Write(lines)
		_, readErr := s.awaitEdgeRequests(lineCount)
		return errors.Join(writeErr, readErr)
	}
	err = writeLog(history)
	durations, cpuTimes := make([]time.Duration, 12), make([]time.Duration, 12)
	for i := range durations {
		// The log advances by the page's refresh interval.
		err = errors.Join(err, writeLog(5*time.Second), s.sleep(requestInterval))
		before, beforeErr := s.readUsage()
		start := time.Now()
		err = errors.Join(err, beforeErr, s.getPath("/", func(body io.Reader) error {
			page, err := io.ReadAll(body)
			if rowCount := bytes.Count(page, []byte(`<td class="state">`)); err == nil && (rowCount != originCount || !bytes.Contains(page, []byte("<title>[critical] storm"))) {
				return fmt.Errorf("the page lists %d origins, expected %d and a critical storm", rowCount, originCount)
			}
			return err
		}))
		durations[i] = time.Since(start)
		after, afterErr := s.readUsage()
		cpuTimes[i], err = after.cpu-before.cpu, errors.Join(err, afterErr)
	}
	refreshes := durations[1:]
	return []measurement{
		requireAtMost("200 origins, the median of 11 refreshes", "%.0f ms", toMilliseconds(computeMedian(refreshes)), 50).
			withDetails("slowest %.0f ms", toMilliseconds(slices.Max(refreshes))),
		newMeasurement("the first view", "%.0f ms", toMilliseconds(durations[0])),
		newMeasurement("CPU time of a refresh", "%.0f ms", toMilliseconds(computeMedian(cpuTimes[1:]))),
	}, err
}
