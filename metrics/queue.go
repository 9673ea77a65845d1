package metrics

import (
	"math"
	"slices"
	"time"
)

const (
	// A window grows to at most maxWindowSlots to hold targetWindowSamples. With fewer than
	// minWindowSamples there is no estimate.
	targetWindowSamples = 50
	minWindowSamples    = 15
	maxWindowSlots      = 6
	// quietHistorySlots is the length of the history from which the quiet levels are computed.
	// Only slots with samples count, so neither idle time nor a jump of the clock shortens it.
	quietHistorySlots = int(time.Hour / SlotLength)
	// A level that lasts for newLevelSlots without timeouts is the origin's own.
	newLevelSlots = quietHistorySlots * 3 / 4
	// Samples with maxQuietTimeoutShare of timeouts are from an incident.
	maxQuietTimeoutShare = 0.1
	// A rise is a queue from minQueueRise, and from half of the quiet median.
	minQueueRise = 50 * time.Millisecond
	// A wait in the proxy below minProxyQueue is processing time, and says nothing of the origin's queue.
	minProxyQueue = 5 * time.Millisecond
	// A quiet level from slowQuietLevel may itself be a queue, until it has lasted newLevelSlots.
	slowQuietLevel = 200 * time.Millisecond
)

// QueueBaseline is the level from which the queue estimate measures a rise.
type QueueBaseline struct {
	// QuietP25 and QuietP50 are negative while they are unknown.
	QuietP25 time.Duration `json:"quiet_p25"`
	QuietP50 time.Duration `json:"quiet_p50"`
	// QuietSlots is the length of their history, and ElevatedSlots how long a rise has lasted.
	QuietSlots    int `json:"quiet_slots"`
	ElevatedSlots int `json:"elevated_slots"`
}

// QueueEstimate is how long a typical attempt waits before the origin works on it. Queue is
// negative while it is unknown.
type QueueEstimate struct {
	Queue time.Duration
	QueueBaseline
}

var unknownEstimate = QueueEstimate{-1, QueueBaseline{QuietP25: -1, QuietP50: -1}}

// computeRise returns the queue time that the quantiles show, and whether it is more than
// variation. The median of an origin with a bimodal latency is unstable, so the rise of the
// lower quartile bounds the result.
func (b QueueBaseline) computeRise(q quantiles) (rise time.Duration, isElevated bool) {
	rise = max(min(q.p50-b.QuietP50, 3*(q.p25-b.QuietP25)), 0)
	return rise, rise >= max(minQueueRise, b.QuietP50/2)
}

// QueueEstimator infers one origin's queue time from its times to first byte. A queue
// delays every attempt, so it raises the low quantiles above their quiet levels; slow
// endpoints raise only the high ones.
type QueueEstimator struct {
	history                   []quantiles // oldest first
	p25, p50                  []time.Duration
	quietSlots, elevatedSlots int
	// pending collects samples, over any number of slots, until there are enough for the history.
	pending struct {
		waits                   Sketch
		timeoutCount, slotCount int
	}
}

type quantiles struct {
	p25, p50  time.Duration
	slotCount int
}

// EstimateSlot returns the estimate at the end of slot n, counted from the Unix epoch.
// Call it for each slot in order; slots a minute or more after the last line may be
// skipped. findSlot returns nil for a slot without lines.
func (e *QueueEstimator) EstimateSlot(n int64, findSlot func(n int64) *Slot) QueueEstimate {
	if s := findSlot(n); s != nil && s.Wait.Count > 0 && !s.learned {
		s.learned = true
		e.learnSlot(s)
	}
	var waits, reported, proxyWaits Sketch
	for slotAge := range int64(maxWindowSlots) {
		s := findSlot(n - slotAge)
		if s != nil && waits.Count < targetWindowSamples {
			waits.Add(&s.Wait)
		}
		if s != nil && s.Queue != nil && reported.Count < targetWindowSamples {
			reported.Add(s.Queue)
		}
		if s != nil && s.ProxyQueue != nil && proxyWaits.Count < targetWindowSamples {
			proxyWaits.Add(s.ProxyQueue)
		}
	}
	estimate := unknownEstimate
	if len(e.history) > 0 && e.quietSlots+e.elevatedSlots > 1 {
		estimate.QueueBaseline = e.GetBaseline()
		if waits.Count >= minWindowSamples {
			rise, isElevated := estimate.computeRise(computeWindowQuantiles(&waits))
			if isElevated || estimate.QuietP25 < slowQuietLevel || e.quietSlots >= newLevelSlots {
				estimate.Queue = rise
			}
		}
	}
	// The wait in the proxy is a lower bound that needs no quiet level. A rise already includes it.
	if proxyWaits.Count > 0 && proxyWaits.Quantile(.5) >= minProxyQueue {
		estimate.Queue = max(estimate.Queue, proxyWaits.Quantile(.5))
	}
	if reported.Count > 0 {
		estimate.Queue = reported.Quantile(.5)
	}
	return estimate
}

// computeWindowQuantiles takes the quantiles of a small sample one standard error lower, so that
// chance does not read as a queue.
func computeWindowQuantiles(waits *Sketch) quantiles {
	var standardError float64
	if waits.Count < targetWindowSamples {
		standardError = .5 / math.Sqrt(float64(waits.Count))
	}
	return quantiles{p25: waits.Quantile(.25 - standardError), p50: waits.Quantile(.5 - standardError)}
}

// learnSlot adds a slot's samples to the history, unless they are from an incident.
func (e *QueueEstimator) learnSlot(s *Slot) {
	p := &e.pending
	p.waits.Add(&s.Wait)
	p.timeoutCount, p.slotCount = p.timeoutCount+int(s.Timeouts), p.slotCount+1
	if p.waits.Count < targetWindowSamples {
		return
	}
	q := computeWindowQuantiles(&p.waits)
	q.slotCount = p.slotCount
	hasTimeouts := float64(p.timeoutCount) >= maxQuietTimeoutShare*float64(p.waits.Count)
	p.waits, p.timeoutCount, p.slotCount = Sketch{}, 0, 0
	_, isElevated := e.GetBaseline().computeRise(q)
	switch {
	case hasTimeouts:
		e.elevatedSlots = max(e.elevatedSlots, 1) // A rise with timeouts never becomes the new level.
	case isElevated && len(e.history) > 0:
		if e.elevatedSlots += q.slotCount; e.elevatedSlots >= newLevelSlots {
			*e = QueueEstimator{}
			e.addToHistory(q)
		}
	default:
		e.elevatedSlots = max(e.elevatedSlots-3*q.slotCount, 0)
		e.addToHistory(q)
	}
}

func (e *QueueEstimator) addToHistory(q quantiles) {
	e.history, e.p25, e.p50 = append(e.history, q), insertSorted(e.p25, q.p25), insertSorted(e.p50, q.p50)
	for e.quietSlots += q.slotCount; e.quietSlots-e.history[0].slotCount >= quietHistorySlots; {
		old := e.history[0]
		e.history, e.p25, e.p50 = e.history[1:], removeSorted(e.p25, old.p25), removeSorted(e.p50, old.p50)
		e.quietSlots -= old.slotCount
	}
}

// GetBaseline returns the lower quartile of each quantile's history.
func (e *QueueEstimator) GetBaseline() QueueBaseline {
	if len(e.history) == 0 {
		return unknownEstimate.QueueBaseline
	}
	quartile := (len(e.history) - 1) / 4
	return QueueBaseline{e.p25[quartile], e.p50[quartile], e.quietSlots, e.elevatedSlots}
}

// SetBaseline replaces the history with one that has the levels and the length of b.
func (e *QueueEstimator) SetBaseline(b QueueBaseline) {
	slotCount := min(max(b.QuietSlots, 0), quietHistorySlots)
	*e = QueueEstimator{history: slices.Repeat([]quantiles{{b.QuietP25, b.QuietP50, 1}}, slotCount),
		p25: slices.Repeat([]time.Duration{b.QuietP25}, slotCount), p50: slices.Repeat([]time.Duration{b.QuietP50}, slotCount),
		quietSlots: slotCount, elevatedSlots: b.ElevatedSlots}
}

func insertSorted(sorted []time.Duration, d time.Duration) []time.Duration {
	i, _ := slices.BinarySearch(sorted, d)
	return slices.Insert(sorted, i, d)
}

func removeSorted(sorted []time.Duration, d time.Duration) []time.Duration {
	i, _ := slices.BinarySearch(sorted, d)
	return slices.Delete(sorted, i, i+1)
}
