package timeline

import (
	"bytes"
	"slices"

	"retry-exporter/parsers"
	"retry-exporter/rules"
)

// unsettledSeconds is the end of a live span that is not cached, since lines still change it.
const unsettledSeconds = 120

// ReplayCache holds the result of an origin's older minutes, so that the replay of a later span
// resumes after them. The zero value is empty.
type ReplayCache struct {
	// signals, start and parts are the inputs, by which a change is detected.
	signals parsers.Signals
	start   int64
	parts   []Part

	steps     []Step
	causes    []MinuteCauses
	evaluator *rules.Evaluator
}

// selectParts returns the sorted parts from the minute first to the minute end, exclusive.
func selectParts(parts []Part, first, end int64) []Part {
	from, _ := slices.BinarySearchFunc(parts, first, comparePartStart)
	to, _ := slices.BinarySearchFunc(parts, max(first, end), comparePartStart)
	return parts[from:to]
}

// resumeFromCache restores the state after the cached minutes, unless they differ from those in
// the sorted parts. It returns the parts that remain to be replayed.
func (r *replayer) resumeFromCache(parts []Part) []Part {
	c := r.Cache
	if c == nil || len(c.parts) == 0 || c.signals != r.Signals || c.start > r.Start {
		return parts
	}
	nextMinute := c.parts[len(c.parts)-1].start + 1
	cached := selectParts(c.parts, r.Start/60, nextMinute)
	if len(cached) == 0 || nextMinute*60 > r.End || !slices.EqualFunc(cached, selectParts(parts, 0, nextMinute), func(a, b Part) bool {
		return a.start == b.start && bytes.Equal(a.packed, b.packed)
	}) {
		return parts
	}
	r.seedEstimator()
	r.nextMinute, r.evaluator = nextMinute, c.evaluator.Clone()
	r.Steps = slices.DeleteFunc(append(r.Steps, c.steps...), func(s Step) bool { return s.End() <= r.Start })
	r.Causes = slices.DeleteFunc(append(r.Causes, c.causes...), func(m MinuteCauses) bool { return m.Start/60 < r.Start/60 })
	// The latencies' windows reach into the last cached minute.
	forEachMinute(selectParts(parts, nextMinute-1, nextMinute), func(m *minute) {
		for i := range m.slots {
			r.storeSlot(m, int64(i))
		}
	})
	return parts[len(cached):]
}

// updateCache stores the state if the minute that was replayed last is the last settled one of the sorted parts.
func (r *replayer) updateCache(parts []Part) {
	settled := selectParts(parts, 0, (r.End-unsettledSeconds)/60)
	if r.Cache != nil && len(settled) > 0 && settled[len(settled)-1].start+1 == r.nextMinute {
		*r.Cache = ReplayCache{r.Signals, r.Start, slices.Clone(settled), slices.Clone(r.Steps), slices.Clone(r.Causes), r.evaluator.Clone()}
	}
}
