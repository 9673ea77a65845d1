package timeline

import (
	"math/rand/v2"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"retry-exporter/parsers"
	"retry-exporter/rules"
)

// The span slides over traffic with gaps and late parts. The first minutes of a span are not
// compared, since only a cached replay has the traffic before them in its alerts' windows.
func TestCachedReplayEqualsFullReplay(t *testing.T) {
	const spanMinutes, warmUpMinutes = 14, 8
	random := rand.New(rand.NewPCG(3, 4))
	var parts []Part
	var cache ReplayCache
	addMinute := func(start int64) {
		m, _ := newRandomMinute(random, start, 1+random.IntN(30))
		parts = append(parts, packMinute(m))
	}
	cachedCount := 0
	for now := int64(firstMinute); now < firstMinute+60; now++ {
		if now%20 > 4 {
			addMinute(now)
		}
		if now%7 == 0 {
			addMinute(now - 4)
		}
		for _, end := range []int64{now*60 + 25, now*60 + 60} {
			options := Options{Thresholds: rules.DefaultThresholds(), Signals: parsers.AllSignals, Start: end - spanMinutes*60, End: end}
			var expected, actual Series
			expected.Replay(parts, options)
			options.Cache = &cache
			actual.Replay(parts, options)
			if len(cache.steps) > 0 {
				cachedCount++
			}
			isWarmUp := func(s Step) bool { return s.Start < options.Start+warmUpMinutes*60 }
			// Without QuietLevels, a queue estimate depends on where the replay starts.
			if diff := cmp.Diff(expected, actual, cmpopts.EquateNaNs(), cmpopts.EquateEmpty(), cmpopts.IgnoreSliceElements(isWarmUp),
				cmpopts.IgnoreFields(Step{}, "Queue"), cmpopts.IgnoreFields(Series{}, "Edge", "Wait")); diff != "" {
				t.Fatalf("at minute %d: %s", now-firstMinute, diff)
			}
		}
	}
	if cachedCount < 100 {
		t.Errorf("only %d replays had a cache", cachedCount)
	}
}
