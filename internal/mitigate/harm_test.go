package mitigate

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"retry-exporter/internal/mitigate/driver"
	"retry-exporter/metrics"
	"retry-exporter/metrics/diagnosis"
)

// simulateRefusalShare sends Poisson arrivals, each of which lasts one second, to slotCount slots.
func simulateRefusalShare(rate float64, slotCount int) float64 {
	const arrivalCount = 50_000
	random, busyUntil := rand.New(rand.NewPCG(3, 4)), make([]float64, slotCount)
	now, refusedCount := 0.0, 0
	for range arrivalCount {
		now += random.ExpFloat64() / rate
		if i := slices.IndexFunc(busyUntil, func(end float64) bool { return end <= now }); i >= 0 {
			busyUntil[i] = now + 1
		} else {
			refusedCount++
		}
	}
	return float64(refusedCount) / arrivalCount
}

func TestRefusalShareEqualsASimulation(t *testing.T) {
	for _, concurrency := range []float64{0.5, 5, 20, 100} {
		for _, slotCount := range []int{1, 8, 16, 120} {
			if got, expected := computeRefusalShare(concurrency, slotCount), simulateRefusalShare(concurrency, slotCount); math.Abs(got-expected) > 0.01 {
				t.Errorf("concurrency %v on %d slots: got %.3f, expected %.3f", concurrency, slotCount, got, expected)
			}
		}
		const hostCount = 2
		limit := suggestCap(concurrency, hostCount)
		if got := simulateRefusalShare(concurrency, limit*hostCount); got > 0.003 || float64(limit*hostCount) > 2*concurrency+6 {
			t.Errorf("concurrency %v: the suggested cap %d refuses %.4f, expected a tight cap that refuses 0.001", concurrency, limit, got)
		}
	}
}

func buildTraffic(deltas counters, latest originSample) traffic {
	return traffic{origin: "app", latest: &latest, deltas: deltas, window: time.Second}
}

func TestPredictHarm(t *testing.T) {
	retriesOff, cap8 := driver.Control{Kind: driver.KindRetries}, driver.Control{Kind: driver.KindCap, Value: 8}
	deadHost := originSample{failingHosts: []string{"b"}}
	for name, c := range map[string]struct {
		traffic              traffic
		control              driver.Control
		isKnown, isExcessive bool
	}{
		"retries hide a dead host":   {buildTraffic(counters{counterSuccesses: 100, counterSuccessfulRetries: 48}, deadHost), retriesOff, true, true},
		"a dead host is rarely used": {buildTraffic(counters{counterSuccesses: 100, counterSuccessfulRetries: 0}, deadHost), retriesOff, true, true},
		"retries save as many":       {buildTraffic(counters{counterSuccesses: 70, counterFailures: 30, counterSuccessfulRetries: 30}, originSample{}), retriesOff, true, false},
		"the log hides retries":      {buildTraffic(counters{counterSuccesses: 100}, originSample{}), retriesOff, false, false},
		"slow and healthy":           {buildTraffic(counters{counterSuccesses: 100, counterAttemptSeconds: 20}, originSample{}), cap8, true, true},
		"only edge durations":        {buildTraffic(counters{counterSuccesses: 100, counterEdgeSeconds: 20}, originSample{}), cap8, true, true},
		"fast and healthy":           {buildTraffic(counters{counterSuccesses: 100, counterAttemptSeconds: 2}, originSample{}), cap8, true, false},
		"a storm":                    {buildTraffic(counters{counterSuccesses: 10, counterFailures: 90, counterAttemptSeconds: 200}, originSample{}), cap8, true, false},
		"no request":                 {buildTraffic(counters{counterAttemptSeconds: 0}, originSample{}), cap8, false, false},
		"the failing host":           {buildTraffic(counters{counterSuccesses: 100}, deadHost), driver.Control{Kind: driver.KindHostOut, Host: "b"}, true, false},
		"the last working host":      {buildTraffic(counters{counterSuccesses: 100}, deadHost), driver.Control{Kind: driver.KindHostOut, Host: "a"}, true, true},
	} {
		if harm, isKnown := predictHarm(c.traffic, c.control, driver.Controls{c.control}, 2); isKnown != c.isKnown || harm.isExcessive() != c.isExcessive {
			t.Errorf("%s: got %+v, known %v; expected known %v, excessive %v", name, harm, isKnown, c.isKnown, c.isExcessive)
		}
	}
}

func TestHealthyConcurrencyExcludesTheQueue(t *testing.T) {
	storm := counters{counterFailures: 60, counterAttempts: 180, counterBadAttempts: 180, counterAttemptSeconds: 135}
	if got, isKnown := buildTraffic(storm, originSample{cause: diagnosis.CauseOriginSlow, quietFirstByte: 0.1}).estimateHealthyConcurrency(); !isKnown || got != 6 {
		t.Errorf("60 requests/s of 0.1 s gave %v, %v; expected 6", got, isKnown)
	}
	if got, isKnown := buildTraffic(storm, originSample{cause: diagnosis.CauseOriginSlow, quietFirstByte: 0.75}).estimateHealthyConcurrency(); isKnown {
		t.Errorf("a baseline that equals the timeout gave %v, expected no estimate", got)
	}
}

func TestTargetFollowsThePrecedenceOfListedOrigins(t *testing.T) {
	matches := buildTarget("shop", []metrics.ListedOrigin{
		{Name: "static", Match: []string{"img*.shop.example"}},
		{Name: "shop", Match: []string{"*.shop.example", "img0.shop.example"}},
		{Name: "admin", Match: []string{"admin.shop.example", "w*"}},
	}).CompileMatcher()
	for name, expected := range map[string]bool{
		"shop": true, "WWW.shop.example": true, "img0.shop.example": true, "img1.shop.example": false, "admin.shop.example": false, "static": false,
	} {
		if matches(name) != expected {
			t.Errorf("%s: expected %v", name, expected)
		}
	}
}
