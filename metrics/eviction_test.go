package metrics

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"retry-exporter/parsers"
)

func addRequests(a *Aggregator, origin string, count int) {
	for range count {
		a.Add(newRequest(origin, 0, 0), parsers.AllSignals)
	}
}

func countRequestsByOrigin(a *Aggregator) map[string]int {
	counts := map[string]int{}
	for _, s := range a.Snapshots() {
		counts[s.Origin] += int(s.Totals.EdgeRequests())
	}
	return counts
}

func TestActivePoolsEvictIdlePoolsAtOnce(t *testing.T) {
	a := newAggregator()
	for i := range 250 {
		a.DeclarePool(fmt.Sprint("pool", i), parsers.AllSignals)
	}
	for range 3 {
		for i := 190; i < 220; i++ {
			addRequests(a, fmt.Sprint("pool", i), 1)
		}
		a.AdvanceClock(time.Second)
	}
	counts := countRequestsByOrigin(a)
	for i := 190; i < 220; i++ {
		if count := counts[fmt.Sprint("pool", i)]; count != 3 {
			t.Errorf("pool%d has %d requests, expected 3", i, count)
		}
	}
	if len(counts) != DefaultLimits.Origins || len(a.LimitHits()) > 0 {
		t.Errorf("%d origins, limit hits %v", len(counts), a.LimitHits())
	}
}

func TestRealOriginGetsASlotWithin100Requests(t *testing.T) {
	for name, c := range map[string]struct{ invalidNames, invalidCountBefore, invalidPerRequest int }{
		"repeated invalid names, ended":      {200, 8400, 0},
		"very frequent invalid names, ended": {200, 200_000, 0},
		"repeated invalid names, ongoing":    {200, 8400, 10},
		"unique invalid names, ongoing":      {1 << 30, 8400, 200},
		"more invalid names than slots":      {1000, 50_000, 20},
	} {
		t.Run(name, func(t *testing.T) {
			a, random := newAggregator(), rand.New(rand.NewPCG(5, 6))
			addInvalidNames := func(count int) {
				for range count {
					addRequests(a, fmt.Sprint("invalid", random.IntN(c.invalidNames)), 1)
				}
			}
			addRequests(a, "established", 5000)
			addInvalidNames(c.invalidCountBefore)
			for range 100 {
				addRequests(a, "shop", 1)
				addRequests(a, "search", 1)
				addInvalidNames(c.invalidPerRequest)
			}
			counts := countRequestsByOrigin(a)
			if counts["shop"] == 0 || counts["search"] == 0 || len(counts) > DefaultLimits.Origins+1 {
				t.Errorf("shop has %d requests and search %d, among %d origins", counts["shop"], counts["search"], len(counts))
			}
			if counts["established"] != 5000 {
				t.Errorf("the origin that was busiest has %d requests, expected 5000", counts["established"])
			}
		})
	}
}

func TestEquallyBusyOriginsKeepTheirSlots(t *testing.T) {
	a, random := newAggregator(), rand.New(rand.NewPCG(7, 8))
	const requestCount = 100_000
	for range requestCount {
		addRequests(a, fmt.Sprint("host", random.IntN(250)), 1)
	}
	total := 0
	for _, count := range countRequestsByOrigin(a) {
		total += count
	}
	// An eviction ends series, and so lowers the total.
	if total < requestCount*99/100 {
		t.Errorf("%d of %d requests remain in the series", total, requestCount)
	}
}

func TestReplayKeepsTheCountsOfEvictedOrigins(t *testing.T) {
	closedRequests := map[string]int{}
	a := NewAggregator(Options{Limits: Limits{Origins: 3, Series: 50_000}, Replay: true,
		OnMinuteClosed: func(origin string, m *Minute) { closedRequests[origin] += int(m.Seconds[0].Edge) },
		OnOriginEvicted: func(origin string) {
			closedRequests[Other] += closedRequests[origin]
			delete(closedRequests, origin)
		}})
	for i := range 10 {
		addRequests(a, fmt.Sprint("host", i), 100)
	}
	a.Flush()
	counts, total := countRequestsByOrigin(a), 0
	for _, count := range counts {
		total += count
	}
	if total != 1000 || counts["host9"] == 0 || fmt.Sprint(counts) != fmt.Sprint(closedRequests) {
		t.Errorf("totals %v, closed minutes %v", counts, closedRequests)
	}
}
