package main

import (
	"fmt"
	"slices"
)

// runInterleaved calls measure with each index below count, in each of b.maxRuns rounds, and returns
// the values by index and round. It rotates the order, so that a change in the machine's speed affects
// all equally.
func (b *bench) runInterleaved(count int, measure func(index int) (float64, error)) ([][]float64, error) {
	values := make([][]float64, count)
	for round := range b.maxRuns {
		for offset := range count {
			index := (round + offset) % count
			value, err := measure(index)
			if err != nil {
				return nil, err
			}
			values[index] = append(values[index], value)
		}
	}
	return values, nil
}

// computeMedianRatio returns the median, over the rounds, of a numerator over its denominator.
func computeMedianRatio(numerators, denominators []float64) float64 {
	ratios := slices.Clone(numerators)
	for round := range ratios {
		ratios[round] /= denominators[round]
	}
	return computeMedian(ratios)
}

// throughput holds the lines per CPU-second of each round, and the peak memory of all.
type throughput struct {
	rates      []float64
	peakMemory float64
}

// measureThroughputs follows each target's log in interleaved rounds.
func (b *bench) measureThroughputs(targets ...benchTarget) ([]throughput, error) {
	logs, results := make([]*logFile, len(targets)), make([]throughput, len(targets))
	for i, target := range targets {
		var err error
		if logs[i], err = target.writeLog(target.requestCount); err != nil {
			return nil, err
		}
		defer logs[i].remove()
	}
	rates, err := b.runInterleaved(len(targets), func(i int) (float64, error) {
		used, err := targets[i].measureRun(logs[i])
		if err != nil {
			return 0, fmt.Errorf("%s: %w", targets[i].name, err)
		}
		results[i].peakMemory = max(results[i].peakMemory, used.peakMemory)
		return float64(logs[i].lineCount) / used.cpu.Seconds(), nil
	})
	for i := range rates {
		results[i].rates = rates[i]
	}
	return results, err
}

// compareWithMtail compares target with mtail on Nginx text. The small input, which takes tens of
// milliseconds, is too short for a verdict.
func (b *bench) compareWithMtail(target benchTarget, targetRatio float64) ([]measurement, error) {
	results, err := b.measureThroughputs(target, b.newMtailTarget(), target.limitRequests(target.requestCount/10))
	if err != nil {
		return nil, err
	}
	large, mtail, small := results[0], results[1], results[2]
	ratio := newMeasurement("times mtail's rate", "%.1fx", computeMedianRatio(large.rates, mtail.rates))
	if targetRatio > 0 {
		ratio = requireAtLeast(ratio.name, "%.1fx", computeMedianRatio(large.rates, mtail.rates), targetRatio)
	}
	_, unit := getLineUnit(target.format)
	return []measurement{
		ratio.withDetails("%.2fM %s per CPU-second, against %.0fk", computeMedian(large.rates)/1e6, unit, computeMedian(mtail.rates)/1e3),
		newMeasurement("the same on a tenth of the input", "%.1fx", computeMedianRatio(small.rates, mtail.rates)),
		requireAtMost("peak memory", "%.0f MiB", large.peakMemory, memoryTarget),
	}, nil
}

// compareCost compares the CPU time of a line of target with that of baseline. The target's log has
// linesPerRequest times the lines that it counts.
func (b *bench) compareCost(target, baseline benchTarget, linesPerRequest, maxCost float64) ([]measurement, error) {
	results, err := b.measureThroughputs(target, baseline)
	if err != nil {
		return nil, err
	}
	cost := computeMedianRatio(results[1].rates, results[0].rates) / linesPerRequest
	return []measurement{
		requireAtMost("times the cost of "+baseline.name, "%.2fx", cost, maxCost).
			withDetails("%.2fM lines per CPU-second, %.0f MiB", computeMedian(results[0].rates)*linesPerRequest/1e6, results[0].peakMemory),
	}, nil
}
