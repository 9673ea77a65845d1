package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"retry-exporter/internal/traffic"
)

// memoryTolerance is the highest ratio of two peaks that counts as equal: garbage
// collection timing alone changes the peak by this factor.
const memoryTolerance = 1.25

// originCounts holds the fields of analyze's JSON that the ground truth also has.
type originCounts struct {
	Origin       string `json:"origin"`
	EdgeRequests int    `json:"edge_requests"`
	Attempts     int    `json:"origin_attempts"`
	Retries      int    `json:"retries"`
	Stale        int    `json:"stale"`
}

func buildArgs(command, output string, log *logFile) []string {
	return slices.Concat([]string{command, "--output=" + output}, buildSourceFlags(log.format), []string{log.path})
}

// runAnalyze runs the command once, and checks its counts.
func (b *bench) runAnalyze(log *logFile, env ...string) (commandResult, error) {
	o, err := b.runCommand(env, buildArgs("analyze", "json", log), 0)
	if err != nil {
		return o, err
	}
	var report struct {
		Origins []originCounts `json:"origins"`
	}
	if err := json.Unmarshal(o.stdout, &report); err != nil {
		return o, err
	}
	for origin, c := range log.truth.Origins {
		if expected := (originCounts{origin, c.EdgeRequests, c.Attempts, c.Retries, c.Stale}); !slices.Contains(report.Origins, expected) {
			return o, fmt.Errorf("analyze reported %+v, expected it to include %+v", report.Origins, expected)
		}
	}
	return o, nil
}

// runAnalyzeForTotals is like runAnalyze, but checks only the totals.
func (b *bench) runAnalyzeForTotals(log *logFile) (commandResult, error) {
	o, err := b.runCommand(nil, buildArgs("analyze", "json", log), 0)
	var report struct {
		Totals originCounts `json:"totals"`
	}
	if err = errors.Join(err, json.Unmarshal(o.stdout, &report)); err != nil {
		return o, err
	}
	if total := log.truth.Total; report.Totals.EdgeRequests != total.EdgeRequests || report.Totals.Attempts != total.Attempts {
		err = fmt.Errorf("analyze reported %+v, expected %d requests and %d attempts", report.Totals, total.EdgeRequests, total.Attempts)
	}
	return o, err
}

// measureEachSize runs a command on the Nginx text log of each size, and evaluates the median run.
func (b *bench) measureEachSize(run func(*logFile) (commandResult, error), evaluate func(size string, rate float64, o commandResult) measurement) (measurements []measurement, _ error) {
	for _, size := range b.listSizes() {
		log, err := b.writeSteadyLog(traffic.NginxCustom, size.requestCount)
		if err != nil {
			return measurements, err
		}
		defer log.remove()
		o, err := b.runForMedian(getCPUTime, func() (commandResult, error) { return run(log) })
		if err != nil {
			return measurements, err
		}
		measurements = append(measurements, evaluate(size.name, float64(log.lineCount)/o.cpu.Seconds()/1e6, o))
	}
	return measurements, nil
}

func (b *bench) measureAnalyzeSpeed() ([]measurement, error) {
	run := func(log *logFile) (commandResult, error) { return b.runAnalyze(log) }
	return b.measureEachSize(run, func(size string, rate float64, _ commandResult) measurement {
		return newMeasurement("lines per CPU-second, "+size, "%.2fM", rate)
	})
}

func reportResourceUsage(size string, _ float64, o commandResult) measurement {
	return newMeasurement("CPU time, "+size, "%.2f s", o.cpu.Seconds()).withDetails("%.0f MiB, %d kB written", o.peakMemory, len(o.stdout)/1000)
}

func (b *bench) measureAnalyzeHTML() ([]measurement, error) {
	return b.measureEachSize(func(log *logFile) (commandResult, error) {
		o, err := b.runCommand(nil, buildArgs("analyze", "html", log), 0)
		for origin := range log.truth.Origins {
			if err == nil && !bytes.Contains(o.stdout, []byte(">"+origin+"<")) {
				err = fmt.Errorf("the report does not name the origin %s", origin)
			}
		}
		return o, err
	}, reportResourceUsage)
}

func (b *bench) measureAnalyzeScaling() ([]measurement, error) {
	log, err := b.writeSteadyLog(traffic.NginxCustom, b.requestCount)
	if err != nil {
		return nil, err
	}
	defer log.remove()
	oneCore, oneCoreErr := b.runForMedian(getWallTime, func() (commandResult, error) { return b.runAnalyze(log, "GOMAXPROCS=1") })
	twoCores, twoCoresErr := b.runForMedian(getWallTime, func() (commandResult, error) { return b.runAnalyze(log, "GOMAXPROCS=2") })
	if err := errors.Join(oneCoreErr, twoCoresErr); err != nil {
		return nil, err
	}
	speedUp := requireAtLeast("two cores over one, large", "%.2fx", oneCore.wall.Seconds()/twoCores.wall.Seconds(), 1.6)
	return []measurement{speedUp.withDetails("%.2f s, then %.2f s", oneCore.wall.Seconds(), twoCores.wall.Seconds())}, nil
}

// measureAnalyzeMemory shows that memory depends on the time span, and neither on the line
// count nor on one line's timestamp.
func (b *bench) measureAnalyzeMemory() ([]measurement, error) {
	const week = 7 * 24 * time.Hour
	span := computeSteadyDuration(b.requestCount)
	basePeak, baseErr := b.measureAnalyzePeakMemory(steadyRate/10, span, nil)
	highRatePeak, highRateErr := b.measureAnalyzePeakMemory(steadyRate, span, nil)
	outlierPeak, outlierErr := b.measureAnalyzePeakMemory(steadyRate/10, span, setOutlierYears)
	weekPeak, weekErr := b.measureAnalyzePeakMemory(2*float64(b.requestCount)/week.Seconds(), week, nil)
	if err := errors.Join(baseErr, highRateErr, outlierErr, weekErr); err != nil {
		return nil, err
	}
	return []measurement{
		requireAtMost("at ten times the lines", "%.2fx", highRatePeak/basePeak, memoryTolerance).withDetails("%.0f, then %.0f MiB", basePeak, highRatePeak),
		requireAtMost("with two outlier timestamps", "%.2fx", outlierPeak/basePeak, memoryTolerance).withDetails("%.0f MiB", outlierPeak),
		requireAtMost("a week of 20 origins", "%.0f MiB", weekPeak, 250),
	}, nil
}

func (b *bench) measureAnalyzePeakMemory(rate float64, span time.Duration, corruptLog func(path string) error) (float64, error) {
	log, err := b.writeTempLog(traffic.NginxCustom, traffic.NewSteadyScenario(rate), span)
	if err != nil {
		return 0, err
	}
	defer log.remove()
	if corruptLog != nil {
		if err := corruptLog(log.path); err != nil {
			return 0, err
		}
	}
	o, err := b.runAnalyze(log)
	return o.peakMemory, err
}

// setOutlierYears moves one line far into the past, and one far into the future.
func setOutlierYears(path string) error {
	log, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	for i, year := range []string{"1971", "2199"} {
		rest := log[len(log)*(i+1)/3:]
		rest = rest[bytes.IndexByte(rest, '['):]
		copy(rest[len("[02/Jan/"):], year)
	}
	return os.WriteFile(path, log, 0o600)
}
