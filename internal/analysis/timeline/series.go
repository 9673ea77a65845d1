package timeline

import (
	"math"
	"slices"
	"time"

	"retry-exporter/metrics"
	"retry-exporter/parsers"
	"retry-exporter/rules"
)

// Step holds the values of one origin in one [rules.Step]. Its ratios and times are NaN if
// there are too few samples.
type Step struct {
	// Start is in Unix seconds.
	Start int64
	metrics.Second
	// PeakConcurrency is that of the busiest second.
	PeakConcurrency float32
	// Queue, OriginP95 and EdgeP50 are in seconds, and are those of the slot that contains the
	// step.
	Queue, OriginP95, EdgeP50 float32
	// Ratio and FailedRatio are what RetryStorm and RetryOriginFailing compare
	// at the step's end.
	Ratio, FailedRatio float32
	// Waves is the wave count of a whole minute, stored in the step of the first wave.
	Waves uint16
	// RatioSeconds is the time that Ratio covers.
	RatioSeconds uint16
	// Warning, Failover, Storm and Failing are those of [rules.Evaluation].
	Warning, Failover bool
	Storm, Failing    rules.PageState
}

// End is the Unix second at which the step is evaluated.
func (s *Step) End() int64 { return s.Start + stepSeconds }

// LatencyGap returns the origin's p95 minus the edge's p50, in seconds.
func (s *Step) LatencyGap() float32 { return s.OriginP95 - s.EdgeP50 }

// GetStormSeverity returns the highest severity at which RetryStorm fires at the step's end.
func (s *Step) GetStormSeverity() rules.Severity {
	return rules.Evaluation{Warning: s.Warning, Storm: s.Storm}.GetStormSeverity()
}

// MinuteCauses holds the retry counts of one minute, in the order of [metrics.Causes].
type MinuteCauses struct {
	// Start is in Unix seconds.
	Start  int64
	Counts [len(metrics.Causes)]uint32
}

// Series holds the steps of one origin over a span.
type Series struct {
	// Steps are in time order. Those more than [rules.MaxFiringAfterTraffic] after a line are
	// omitted.
	Steps  []Step
	Causes []MinuteCauses
	// Edge and Wait are the latencies of the slots that overlap the span.
	Edge, Wait Latencies
}

// Options configure [Series.Replay].
type Options struct {
	Thresholds rules.Thresholds
	// Signals are those of the origin's log.
	Signals parsers.Signals
	// Start and End bound the steps, in Unix seconds.
	Start, End int64
	// QuietLevels, if set, holds the quiet levels from before Start.
	QuietLevels *metrics.QueueEstimate
	// Cache, if set, is read and updated. It must belong to the origin, and leaves Series.Edge and Wait incomplete.
	Cache *ReplayCache
}

// Replay fills the series from an origin's parts, and reuses its memory.
func (s *Series) Replay(parts []Part, o Options) {
	*s = Series{Steps: slices.Grow(s.Steps[:0], (len(parts)+1)*int(stepsPerMinute)), Causes: s.Causes[:0]}
	r := &replayer{Series: s, Options: o, evaluator: rules.NewEvaluator(o.Thresholds, o.Signals)}
	sortParts(parts)
	parts = selectParts(parts, o.Start/60, (o.End+59)/60)
	forEachMinute(r.resumeFromCache(parts), func(m *minute) {
		r.advanceTo(m.start)
		r.replayMinute(m)
		r.updateCache(parts)
	})
	if r.nextMinute != 0 {
		r.advanceTo((o.End + 59) / 60)
	}
}

// replayer is the state of one call to Replay.
type replayer struct {
	*Series
	Options
	evaluator *rules.Evaluator
	estimator metrics.QueueEstimator
	// nextMinute follows the last replayed minute, and is 0 before the first.
	nextMinute int64
	// slots is a ring buffer of the last minute, indexed by slot number. edges and waits are
	// its sparse copies.
	slots        [metrics.SlotsPerMinute]metrics.Slot
	edges, waits sketchRing
}

// advanceTo skips the idle minutes before start. It retains the steps in which an alert
// may still fire.
func (r *replayer) advanceTo(start int64) {
	if r.nextMinute == 0 {
		r.seedEstimator()
	} else if r.nextMinute < start {
		for end := min(start, r.nextMinute+int64(rules.MaxFiringAfterTraffic/time.Minute)); r.nextMinute < end; {
			r.replayMinute(&minute{start: r.nextMinute})
		}
		if idle := (start - r.nextMinute) * stepsPerMinute; idle > 0 {
			r.evaluator.SkipSteps(idle)
		}
	}
}

// seedEstimator gives the estimator the quiet levels from before the replayed minutes.
func (r *replayer) seedEstimator() {
	if r.QuietLevels != nil {
		baseline := r.QuietLevels.QueueBaseline
		baseline.ElevatedSlots = 0 // The replay counts them again.
		r.estimator.SetBaseline(baseline)
	}
}

func (r *replayer) getSlot(n int64) *metrics.Slot {
	size := int64(len(r.slots))
	return &r.slots[(n+size)%size]
}

// storeSlot copies slot i of m to the ring buffers, and returns its slot number.
func (r *replayer) storeSlot(m *minute, i int64) (n int64) {
	n = m.start*metrics.SlotsPerMinute + i
	*r.getSlot(n) = m.slots[i]
	r.edges.getSketch(n).copyFrom(&m.slots[i].Edge)
	r.waits.getSketch(n).copyFrom(&m.slots[i].Wait)
	return n
}

func (r *replayer) replayMinute(m *minute) {
	r.nextMinute = m.start + 1
	if m.causes != [len(m.causes)]uint32{} {
		r.Causes = append(r.Causes, MinuteCauses{m.start * 60, m.causes})
	}
	for i := range metrics.SlotsPerMinute {
		n := r.storeSlot(m, i)
		if slotSeconds := stepsPerSlot * stepSeconds; (n+1)*slotSeconds > r.Start && n*slotSeconds < r.End {
			r.Edge.addSketch(r.edges.getSketch(n))
			r.Wait.addSketch(r.waits.getSketch(n))
		}
		latencies := r.computeLatencies(n)
		for j := i * stepsPerSlot; j < (i+1)*stepsPerSlot; j++ {
			step := latencies
			if step.Start = m.start*60 + j*stepSeconds; step.End() > r.Start && step.Start < r.End {
				step.setCounts(m, j)
				r.evaluateAlerts(&step)
				r.Steps = append(r.Steps, step)
			}
		}
	}
}

var unknown = float32(math.NaN())

// computeLatencies returns a step in which only the latencies of slot n are set.
func (r *replayer) computeLatencies(n int64) Step {
	step := Step{Queue: unknown}
	if queue := r.estimator.EstimateSlot(n, r.getSlot).Queue; queue >= 0 {
		step.Queue = float32(queue.Seconds())
	}
	width := r.waits.findTailWidth(n)
	step.OriginP95, step.EdgeP50 = r.waits.computeQuantile(.95, n, width), r.edges.computeQuantile(.5, n, width)
	return step
}

func (s *Step) setCounts(m *minute, i int64) {
	s.Second, s.BusyTime = m.steps[i], 0
	for _, ms := range m.busyMillis[i*stepSeconds:][:stepSeconds] {
		s.BusyTime += time.Duration(ms) * time.Millisecond
		s.PeakConcurrency = max(s.PeakConcurrency, float32(ms)/1000)
	}
	if int64(m.waveStep) == i {
		s.Waves = uint16(m.waveCount)
	}
}

func (r *replayer) evaluateAlerts(s *Step) {
	e := r.evaluator.EvaluateStep(&s.Second)
	s.Ratio, s.FailedRatio, s.RatioSeconds = float32(e.Ratio), float32(e.FailedShare), uint16(e.RatioWindow/time.Second)
	s.Warning, s.Failover, s.Storm, s.Failing = e.Warning, e.Failover, e.Storm, e.Failing
}
