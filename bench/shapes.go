package main

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"retry-exporter/internal/traffic"
)

// listShapeRows returns the rows that compare an unusual config or log with the plain case.
func (b *bench) listShapeRows() []row {
	plain := b.newFileTarget(traffic.NginxCustom)
	newRow := func(target, baseline benchTarget, maxCost float64) row {
		return row{target.name, func() ([]measurement, error) { return b.compareCost(target, baseline, 1, maxCost) }}
	}
	lengthenPath := func(length int) func([]byte, int) []byte {
		segments := []byte("/v1" + strings.Repeat("/segment", length/len("/segment")))
		return func(line []byte, _ int) []byte { return bytes.Replace(line, []byte("/v1"), segments, 1) }
	}
	suffixRoutes := b.newRouteTarget("suffix-routes", 20, "/**/*.ext%d")
	longPaths := suffixRoutes.rewriteLog("2-kB-paths", lengthenPath(2000)).limitRequests(b.requestCount / 10)
	escapePath := func(line []byte, _ int) []byte { return bytes.Replace(line, []byte(`/v1`), []byte(`\/v\u0031`), 1) }
	envoyJSON := b.newFileTarget(traffic.EnvoyJSON)
	return []row{
		newRow(b.newRouteTarget("prefix-routes", 100, "/section%d/**"), plain, 1.5),
		newRow(suffixRoutes, plain, 1.5),
		// A cost that is linear in the path's length is at most four times as high.
		newRow(suffixRoutes.rewriteLog("routes-on-8-kB-paths", lengthenPath(8000)).limitRequests(b.requestCount/20), longPaths, 4),
		newRow(b.newManyOriginsTarget(), plain, 1.3),
		newRow(plain.rewriteLog("2-kB-urls", lengthenPath(2000)).limitRequests(b.requestCount/4), plain, 2),
		newRow(plain.rewriteLog("clock-skew", b.newClockSkewer()), plain, 2),
		newRow(envoyJSON.rewriteLog("envoy-json-escapes", escapePath), envoyJSON, 1.5),
		{"active-files", b.measureActiveFiles},
		{"analyze-order", b.measureAnalyzeOrder},
	}
}

// newRouteTarget returns a target with routeCount routes, whose patterns patternLayout formats.
func (b *bench) newRouteTarget(name string, routeCount int, patternLayout string) benchTarget {
	f := traffic.NginxCustom
	return b.newTailTarget(name, f, func(path string) (*server, error) {
		config := fmt.Sprintf("sources:\n- format: %q\n  logs: [%q]\n  routes:\n", f.Flag, path)
		for i := range routeCount {
			config += fmt.Sprintf("  - {name: route%d, pattern: %q}\n", i, fmt.Sprintf(patternLayout, i))
		}
		configPath := filepath.Join(b.dir, name+".yml")
		if err := os.WriteFile(configPath, []byte(config), 0o600); err != nil {
			return nil, err
		}
		return b.startExporter(traffic.Format{}, "--config.file="+configPath)
	})
}

// newManyOriginsTarget returns a target whose log has the steady scenario's conditions on 180 equal origins.
func (b *bench) newManyOriginsTarget() benchTarget {
	scenario := make(traffic.Scenario, 180)
	conditions := traffic.NewSteadyScenario(steadyRate)[0].GetConditions(0)
	conditions.Rate = steadyRate / float64(len(scenario))
	for i := range scenario {
		scenario[i] = traffic.NewConstantOrigin(fmt.Sprint("pool-", i), conditions)
	}
	target := b.newFileTarget(traffic.NginxCustom)
	target.name, target.writeLog = "180-origins", func(requestCount int) (*logFile, error) {
		return b.writeTempLog(traffic.NginxCustom, scenario, computeSteadyDuration(requestCount))
	}
	return target
}

// newClockSkewer returns a function that moves half of the lines of traffic.NginxCustom five minutes ahead.
func (b *bench) newClockSkewer() func([]byte, int) []byte {
	const layout = "02/Jan/2006:15:04:05"
	random := rand.New(rand.NewPCG(b.seed, 0))
	return func(line []byte, _ int) []byte {
		text := line[bytes.IndexByte(line, '[')+1:][:len(layout)]
		if loggedAt, err := time.Parse(layout, string(text)); err == nil && random.IntN(2) == 0 {
			copy(text, loggedAt.Add(5*time.Minute).Format(layout))
		}
		return line
	}
}

// measureActiveFiles measures the cost of 3,000 files, each of which gets a line every five seconds.
func (b *bench) measureActiveFiles() ([]measurement, error) {
	const fileCount, roundCount, roundDuration, stepCount = 3000, 3, 5 * time.Second, 50
	s, files, err := b.tailManyFiles(fileCount)
	if err != nil {
		return nil, err
	}
	defer s.stop()
	lines, truth := b.generateLines(fileCount * roundCount)
	cpuPercent, err := s.measureCPUPercent(func() (err error) {
		for i, line := range lines {
			if err = errors.Join(err, writeLines(files[i%fileCount], line)); i%(fileCount/stepCount) == 0 {
				err = errors.Join(err, s.sleep(roundDuration/stepCount))
			}
		}
		return err
	})
	return []measurement{requireAtMost("of a core for 3,000 files", "%.1f%%", cpuPercent, 10)}, errors.Join(err, s.awaitTruth(truth))
}

// measureAnalyzeOrder compares the CPU time per line of analyze on logs whose lines are far apart in time.
func (b *bench) measureAnalyzeOrder() ([]measurement, error) {
	const maxCost = 2
	requestCount := b.requestCount / 2
	plain, plainErr := b.writeSteadyLog(traffic.NginxCustom, requestCount)
	sparse, sparseErr := b.writeTempLog(traffic.NginxCustom, traffic.NewSteadyScenario(1), time.Duration(requestCount)*time.Second)
	skewed, skewedErr := b.newFileTarget(traffic.NginxCustom).rewriteLog("skewed", b.newClockSkewer()).writeLog(requestCount)
	if err := errors.Join(plainErr, sparseErr, skewedErr); err != nil {
		return nil, err
	}
	shuffled := plain.deriveLog(".shuffled")
	logs := []*logFile{plain, skewed, sparse, shuffled}
	for _, log := range logs {
		defer log.remove()
	}
	text, err := os.ReadFile(plain.path)
	lines := slices.Collect(bytes.Lines(text))
	rand.New(rand.NewPCG(b.seed, 0)).Shuffle(len(lines), func(i, j int) { lines[i], lines[j] = lines[j], lines[i] })
	if err := errors.Join(err, os.WriteFile(shuffled.path, bytes.Join(lines, nil), 0o600)); err != nil {
		return nil, err
	}
	costs, err := b.runInterleaved(len(logs), func(i int) (float64, error) {
		// A shuffled log has a redirect's attempts before their pool's addresses, so only the totals are exact.
		result, err := b.runAnalyzeForTotals(logs[i])
		return result.cpu.Seconds() / float64(logs[i].lineCount), err
	})
	if err != nil {
		return nil, err
	}
	var measurements []measurement
	for i, name := range []string{"two skewed hosts", "one line a second", "shuffled lines"} {
		measurements = append(measurements, requireAtMost("times the plain cost, "+name, "%.1fx", computeMedianRatio(costs[i+1], costs[0]), maxCost))
	}
	return measurements, nil
}
