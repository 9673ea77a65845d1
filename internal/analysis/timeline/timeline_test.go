package timeline

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"retry-exporter/metrics"
	"retry-exporter/rules"
)

// firstMinute is 2030-05-06 07:00 UTC.
const firstMinute = 1904281200 / 60

// newRandomMinute returns a minute with rate to 2*rate requests per second, and their
// times to first byte.
func newRandomMinute(random *rand.Rand, start int64, rate int) (m *metrics.Minute, waits []time.Duration) {
	m = &metrics.Minute{Start: start}
	for i := range m.Seconds {
		n := uint32(rate + random.IntN(rate+1))
		m.Seconds[i] = metrics.Second{Edge: n, EdgeFailed: n / 9, Stale: n / 8, Expired: n / 7, Attempts: n + 1, Retries: n / 5, Failures: n / 4,
			Rejections: n / 3, BudgetRejections: n / 6, Exhausted: n / 10, BusyTime: time.Duration(n) * 37 * time.Millisecond}
		for range n {
			wait := time.Duration(50e6 * math.Exp(random.NormFloat64()))
			m.Slots[i/10].Wait.Observe(wait)
			m.Slots[i/10].Edge.Observe(wait / 2)
			waits = append(waits, wait)
		}
	}
	m.Causes[random.IntN(len(m.Causes))] = 7
	return m, waits
}

func replayArchive(a *Archive) *Series {
	var s Series
	span := a.ComputeSpan()
	s.Replay(a.Parts("api"), Options{Thresholds: rules.DefaultThresholds(), Start: span.Start, End: span.End})
	return &s
}

func TestArchiveKeepsCountsOfPartsInAnyOrder(t *testing.T) {
	const minutes, hosts = 90, 5
	random, a := rand.New(rand.NewPCG(1, 2)), NewArchive()
	expected := make([]metrics.Second, minutes*stepsPerMinute)
	var waits []time.Duration
	for _, i := range random.Perm(minutes * hosts) {
		m, minuteWaits := newRandomMinute(random, firstMinute+int64(i%minutes), 4)
		for second := range m.Seconds {
			expected[(i%minutes*60+second)/int(stepSeconds)].Add(&m.Seconds[second])
		}
		a.Add("api", m)
		waits = append(waits, minuteWaits...)
	}
	s := replayArchive(a)
	var got []metrics.Second
	for _, step := range s.Steps {
		got = append(got, step.Second)
	}
	if diff := cmp.Diff(expected, got); diff != "" {
		t.Error(diff)
	}
	if h := a.origins["api"]; h.partCount > 3*minutes || len(h.chunks) == 0 {
		t.Errorf("%d parts of %d minutes are kept, in %d chunks", h.partCount, minutes, len(h.chunks))
	}
	slices.Sort(waits)
	for _, q := range []float64{.25, .5, .95} {
		if got, expected := s.Wait.Quantile(q), waits[int(q*float64(len(waits)))].Seconds(); math.Abs(got/expected-1) > .08 {
			t.Errorf("quantile %v is %v, expected %v", q, got, expected)
		}
	}
}

func TestPackedMinuteKeepsSizeAndQuantilesAtAnyRate(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for _, rate := range []int{1, 2, 30, 3000} {
		in, _ := newRandomMinute(random, firstMinute, rate)
		in.Slots[2].Queue = &in.Slots[3].Wait
		part := packMinute(in)
		if len(part.packed) > 1000 {
			t.Errorf("at %d a second a minute takes %d bytes", rate, len(part.packed))
		}
		var out minute
		out.addPacked(part.packed)
		for _, pair := range [][2]*metrics.Sketch{{&in.Slots[0].Wait, &out.slots[0].Wait}, {&in.Slots[5].Edge, &out.slots[5].Edge}, {in.Slots[2].Queue, out.slots[2].Queue}} {
			for _, q := range []float64{.25, .5, .95} {
				expected, got := pair[0].Quantile(q), pair[1].Quantile(q)
				if pair[0].Count != pair[1].Count || (got-expected).Abs() > expected/16 {
					t.Errorf("at %d a second quantile %v is %v of %d, expected %v of %d", rate, q, got, pair[1].Count, expected, pair[0].Count)
				}
			}
		}
	}
}

func TestSpan(t *testing.T) {
	const year = 365 * 24 * 60
	for name, c := range map[string]struct {
		// lines maps minute offsets to line counts. All lines are in second 30.
		lines        map[int64]uint32
		start, end   int64
		outlierCount uint64
	}{
		"one outlier at each end": {map[int64]uint32{-50 * year: 1, 0: 100, 1: 100, 90 * year: 1}, 0, 1, 2},
		"one among three":         {map[int64]uint32{0: 2, year: 1}, 0, 0, 1},
		"an hour off":             {map[int64]uint32{-60: 1, 0: 100, 2: 100}, 0, 2, 1},
		"a sparse start":          {map[int64]uint32{-18: 1, -9: 1, 0: 1000}, -18, 0, 0},
		"enough lines to alert":   {map[int64]uint32{0: 1e6, year: 100}, 0, year, 0},
	} {
		a := NewArchive()
		for start, n := range c.lines {
			m := &metrics.Minute{Start: firstMinute + start}
			m.Seconds[30].Edge = n
			a.Add("api", m)
		}
		expected := Span{Start: (firstMinute+c.start)*60 + 30, End: (firstMinute+c.end)*60 + 31, OutlierCount: c.outlierCount}
		if diff := cmp.Diff(expected, a.ComputeSpan(), cmpopts.IgnoreFields(Span{}, "Covered")); diff != "" || a.ComputeSpan().Covered > time.Hour {
			t.Errorf("%s: covers %s %s", name, a.ComputeSpan().Covered, diff)
		}
		if steps := len(replayArchive(a).Steps); steps > 100 {
			t.Errorf("%s: %d steps", name, steps)
		}
	}
}

func TestSkippedIdleMinutesEqualReplayedOnes(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	sparse, dense := NewArchive(), NewArchive()
	for i := range int64(200) {
		m := &metrics.Minute{Start: firstMinute + i}
		if i%13 < 2 || i%31 == 0 {
			m, _ = newRandomMinute(random, m.Start, 1+int(i%3)*20)
			sparse.Add("api", m)
		}
		dense.Add("api", m)
	}
	got := replayArchive(sparse).Steps
	expected := slices.DeleteFunc(replayArchive(dense).Steps, func(s Step) bool {
		return !s.Warning && !slices.ContainsFunc(got, func(other Step) bool { return other.Start == s.Start })
	})
	if diff := cmp.Diff(expected, got, cmpopts.EquateNaNs()); diff != "" || !slices.ContainsFunc(got, func(s Step) bool { return s.Warning }) {
		t.Errorf("no warning, or %s", diff)
	}
}

func TestRecentKeepsTheLatestMinutesOnce(t *testing.T) {
	r := NewRecentMinutes(3)
	for i := range int64(40) {
		m := &metrics.Minute{Start: firstMinute + i/4}
		m.Seconds[7].Edge = 1
		r.Add("api", m)
	}
	snapshot := r.Snapshot()
	var s Series
	const end = (firstMinute + 10) * 60
	start := snapshot.TrimStart(0, end)
	s.Replay(snapshot.Parts("api"), Options{Thresholds: rules.DefaultThresholds(), Start: start, End: end})
	if start != (firstMinute+7)*60+7 || len(snapshot.Parts("api")) != 3 || s.Steps[0].Edge != 4 {
		t.Errorf("%d parts from %d, the first step %+v", len(snapshot.Parts("api")), start, s.Steps[0])
	}
}
