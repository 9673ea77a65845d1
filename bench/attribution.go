package main

import (
	"bytes"
	"errors"
	"net/netip"
	"time"

	"retry-exporter/internal/traffic"
	"retry-exporter/metrics"
)

const (
	// attributionCostTarget is the maximum increase in CPU time over the reference binary, in percent.
	attributionCostTarget = 10
	// uniquePathsMemoryTarget is the maximum resident memory in a storm of unique paths and clients, in MiB.
	uniquePathsMemoryTarget = 60
)

// newUniformScenario returns the steady scenario's origins and rates, each healthy but for failureShare.
func newUniformScenario(failureShare float64) traffic.Scenario {
	s := traffic.NewSteadyScenario(steadyRate)
	for i, origin := range s {
		c := traffic.NewHealthyConditions(origin.GetConditions(0).Rate)
		c.FailureShare = failureShare
		s[i] = traffic.NewConstantOrigin(origin.Name, c)
	}
	return s
}

// measureHealthyLog follows a log with hosts, paths and clients, in which 1% of attempts fail.
// It compares the CPU time with that of the reference binary, if there is one.
func (b *bench) measureHealthyLog() ([]measurement, error) {
	f := traffic.NginxCustom
	targets := []benchTarget{b.newFileTarget(f)}
	if b.referenceBinary != "" {
		targets = append(targets, b.newReferenceTarget(f))
	}
	for i := range targets {
		targets[i].writeLog = func(requestCount int) (*logFile, error) {
			return b.writeTempLog(f, newUniformScenario(0.01), computeSteadyDuration(requestCount))
		}
	}
	throughputs, err := b.measureThroughputs(targets...)
	if err != nil {
		return nil, err
	}
	rate := computeMedian(throughputs[0].rates)
	measurements := []measurement{newMeasurement("lines per CPU-second", "%.2fM", rate/1e6)}
	if b.referenceBinary != "" {
		referenceRate := computeMedian(throughputs[1].rates)
		measurements = append(measurements, requireAtMost("CPU time over the reference binary's", "%+.1f%%", 100*(referenceRate/rate-1), attributionCostTarget).
			withDetails("reference: %.2fM lines per CPU-second", referenceRate/1e6))
	}
	return append(measurements, requireAtMost("peak memory", "%.0f MiB", throughputs[0].peakMemory, memoryTarget)), nil
}

// newReferenceTarget returns a target in which the reference binary tails a file.
func (b *bench) newReferenceTarget(f traffic.Format) benchTarget {
	return b.newTailTarget("reference", f, func(path string) (*server, error) {
		s, err := b.startBinary(b.referenceBinary, f, path)
		if err != nil {
			return nil, err
		}
		s.checkCounts = traffic.Truth.CheckBaseCounters // An older build lacks the newer counters.
		return s, nil
	})
}

// measureUniquePaths follows a storm on every origin, in which no two requests share a path or a client.
func (b *bench) measureUniquePaths() ([]measurement, error) {
	f := traffic.NginxCustom
	s, file, err := b.tailWithExporter(f)
	if err != nil {
		return nil, err
	}
	defer s.stop()

	span := computeSteadyDuration(b.requestCount)
	w := &lineRewriter{out: file, rewrite: setUniquePathAndClient}
	truth, err := traffic.New(f, newUniformScenario(0.6), b.seed, time.Now().Add(-span)).Copy(w, span)
	if err = errors.Join(err, s.awaitTruth(truth)); err != nil {
		return nil, err
	}
	samples, scrapeErr := s.scrapeMetrics()
	used, usageErr := s.readUsage()
	return []measurement{
		requireAtMost("peak memory", "%.0f MiB", used.peakMemory, uniquePathsMemoryTarget).withDetails("%d paths and clients", w.lineCount),
		// With no diagnosis, the memory would not include that of attribution.
		requireAtLeast("origins with a diagnosis", "%.0f", sumMetric(samples, metrics.OriginDiagnosis), 1).withDetails("of %d", len(truth.Origins)),
	}, errors.Join(scrapeErr, usageErr)
}

// setUniquePathAndClient derives the client's address and a path segment of a line of
// traffic.NginxCustom from lineNumber. The segment has only letters, so that it is not id-like.
func setUniquePathAndClient(line []byte, lineNumber int) []byte {
	client := netip.AddrFrom4([4]byte{10 + byte(lineNumber>>24), byte(lineNumber >> 16), byte(lineNumber >> 8), byte(lineNumber)})
	segment := []byte("/")
	for n := lineNumber; n > 0; n /= 26 {
		segment = append(segment, 'a'+byte(n%26))
	}
	afterClient := line[bytes.IndexByte(line, ' '):]
	return append(client.AppendTo(nil), bytes.Replace(afterClient, []byte("/v1"), segment, 1)...)
}
