package timeline

import (
	"math"

	"retry-exporter/metrics"
)

// The window of a p95 grows to at most a minute to hold targetTailSamples. The p95 is
// unknown with fewer than minQuantileSamples.
const (
	targetTailSamples  = 200
	minQuantileSamples = 50
)

// sparseSketch lists the buckets of a [metrics.Sketch] that are not 0. A packed sketch has few, and
// is added to several windows.
type sparseSketch struct {
	count   uint32
	buckets []sparseBucket
}

type sparseBucket struct{ index, count uint32 }

// copyFrom reuses the memory of s.
func (s *sparseSketch) copyFrom(dense *metrics.Sketch) {
	s.count, s.buckets = dense.Count, s.buckets[:0]
	for i, remaining := 0, dense.Count; remaining > 0 && i < len(dense.Buckets); i++ {
		if n := dense.Buckets[i]; n > 0 {
			s.buckets, remaining = append(s.buckets, sparseBucket{uint32(i), n}), remaining-n
		}
	}
}

// sketchRing holds the sketches of the last minute's slots, indexed by slot number.
type sketchRing [metrics.SlotsPerMinute]sparseSketch

func (r *sketchRing) getSketch(n int64) *sparseSketch {
	return &r[(n+metrics.SlotsPerMinute)%metrics.SlotsPerMinute]
}

// findTailWidth returns the number of slots, ending with slot n, that hold targetTailSamples.
func (r *sketchRing) findTailWidth(n int64) (width int64) {
	for sampleCount := uint32(0); width < metrics.SlotsPerMinute && sampleCount < targetTailSamples; width++ {
		sampleCount += r.getSketch(n - width).count
	}
	return width
}

// computeQuantile returns, in seconds, the q-quantile of the width slots that end with slot n.
func (r *sketchRing) computeQuantile(q float64, n, width int64) float32 {
	var sum metrics.Sketch
	for slotAge := range width {
		s := r.getSketch(n - slotAge)
		sum.Count += s.count
		for _, b := range s.buckets {
			sum.Buckets[b.index] += b.count
		}
	}
	if sum.Count < minQuantileSamples {
		return unknown
	}
	return float32(sum.Quantile(q).Seconds())
}

// Latencies is a sum of sketches, with 64-bit counts.
type Latencies [len(metrics.Sketch{}.Buckets)]uint64

func (l *Latencies) addSketch(s *sparseSketch) {
	for _, b := range s.buckets {
		l[b.index] += uint64(b.count)
	}
}

// Add merges other into l.
func (l *Latencies) Add(other *Latencies) {
	for i, n := range other {
		l[i] += n
	}
}

// Quantile returns seconds, or NaN if there are no values.
func (l *Latencies) Quantile(q float64) float64 {
	var count uint64
	for _, n := range l {
		count += n
	}
	if count == 0 {
		return math.NaN()
	}
	var s metrics.Sketch
	for i, n := range l {
		s.Buckets[i] = uint32(n / (count>>31 + 1))
		s.Count += s.Buckets[i]
	}
	return s.Quantile(q).Seconds()
}
