package diagnosis

import (
	"math"
	"time"
)

const (
	binsPerSecond = 4
	binCount      = ringSeconds * binsPerSecond

	// The baseline is the mean of up to baselineSeconds without trouble. It trails by
	// baselineDelaySeconds, so that it does not take in the start of a surge.
	baselineSeconds      = 300
	baselineDelaySeconds = 5
	minBaselineSeconds   = 3

	// MinSurgeFactor is the multiple of the baseline from which a rate is a surge, if it is also minSurgeRate requests/s or more.
	MinSurgeFactor = 2.5
	minSurgeRate   = 5
)

// loadTracker tells a surge of traffic from clients that retry after failures. A
// proxy logs a request when it ends, so it counts arrivals by their start.
type loadTracker struct {
	arrivals, failures [binCount]uint32
	LoadBaseline
}

// LoadBaseline holds an origin's rates per second without trouble, and the seconds that they
// have taken in.
type LoadBaseline struct {
	RequestRate float64 `json:"request_rate"`
	SuccessRate float64 `json:"success_rate"`
	AttemptRate float64 `json:"attempt_rate"`
	Seconds     int     `json:"seconds"`
}

// GetLoadBaseline returns the baseline against which a surge is measured.
func (t *Tracker) GetLoadBaseline() LoadBaseline { return t.load.LoadBaseline }

// SetLoadBaseline replaces the baseline.
func (t *Tracker) SetLoadBaseline(b LoadBaseline) { t.load.LoadBaseline = b }

func getBin(unixNanos int64) int64 {
	return int64(uint64(unixNanos) / uint64(time.Second/binsPerSecond))
}

func (l *loadTracker) clearSecond(second int64) {
	first := uint64(second) * binsPerSecond % binCount
	clear(l.arrivals[first:][:binsPerSecond])
	clear(l.failures[first:][:binsPerSecond])
}

func countInBin(bins *[binCount]uint32, unixNanos, nowSecond int64) {
	if bin := getBin(unixNanos); bin >= (nowSecond-maxWindowSeconds)*binsPerSecond {
		bins[uint64(bin)%binCount]++
	}
}

func (l *loadTracker) countArrival(unixNanos, nowSecond int64) {
	countInBin(&l.arrivals, unixNanos, nowSecond)
}

func (l *loadTracker) countFailure(unixNanos, nowSecond int64) {
	countInBin(&l.failures, unixNanos, nowSecond)
}

func sumBins(bins *[binCount]uint32, first, end int64) (sum float64) {
	for bin := first; bin < end; bin++ {
		sum += float64(bins[uint64(bin)%binCount])
	}
	return sum
}

func (l *loadTracker) updateBaseline(second *counts) {
	// An empty second is before the log's start, or at a busy origin is a hang.
	if second.requests == 0 && (l.Seconds == 0 || l.RequestRate > 3) {
		return
	}
	l.Seconds = min(l.Seconds+1, baselineSeconds)
	weight := 1 / float64(l.Seconds)
	l.RequestRate += weight * (float64(second.requests) - l.RequestRate)
	l.SuccessRate += weight * (float64(second.requests-second.failedRequests) - l.SuccessRate)
	l.AttemptRate += weight * (float64(second.countAttempts()) - l.AttemptRate)
}

func (l *loadTracker) hasBaseline() bool { return l.Seconds >= minBaselineSeconds }

// didSurgeLead reports whether arrivals had doubled before the failures that
// began near startSecond. No client can have retried by then.
func (l *loadTracker) didSurgeLead(startSecond, nowSecond int64) bool {
	const searchSeconds, maxLeadSeconds = 3, 20
	if !l.hasBaseline() || nowSecond-startSecond > maxWindowSeconds-searchSeconds-maxLeadSeconds-1 {
		return false
	}
	onset, end := (startSecond-searchSeconds)*binsPerSecond, (nowSecond+1)*binsPerSecond
	for ; onset < end; onset++ {
		failureCount := sumBins(&l.failures, onset, min(onset+binsPerSecond, end))
		if failureCount >= max(2, recoveryShare*sumBins(&l.arrivals, onset, min(onset+binsPerSecond, end))) && 8*sumBins(&l.failures, onset, onset+1) >= failureCount {
			break
		}
	}
	isRaised := func(first, end int64, factor float64) bool {
		expected := l.RequestRate * float64(end-first) / binsPerSecond
		return sumBins(&l.arrivals, first, end) >= max(factor*expected, expected+4*math.Sqrt(expected)+2)
	}
	for leadBins := int64(1); leadBins <= 4*binsPerSecond; leadBins *= 2 {
		if isRaised(onset-leadBins, onset, 2) {
			return true
		}
	}
	// After long timeouts, the requests that arrived last are not in the log yet.
	for end := onset; end > onset-maxLeadSeconds*binsPerSecond; end -= binsPerSecond / 2 {
		if isRaised(end-binsPerSecond, end, MinSurgeFactor) {
			return true
		}
	}
	return false
}

// getSurgeFactor returns the highest rate of arrivals over a few recent seconds,
// relative to the baseline, or 0 if that is no surge.
func (l *loadTracker) getSurgeFactor(nowSecond int64) float64 {
	const peakSeconds, searchSeconds = 2, 40
	var peakRate float64
	for second := nowSecond - searchSeconds; second <= nowSecond-peakSeconds; second++ {
		peakRate = max(peakRate, sumBins(&l.arrivals, second*binsPerSecond, (second+peakSeconds)*binsPerSecond)/peakSeconds)
	}
	if !l.hasBaseline() || peakRate < max(MinSurgeFactor*l.RequestRate, minSurgeRate) {
		return 0
	}
	return divide(peakRate, l.RequestRate)
}
