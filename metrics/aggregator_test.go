package metrics

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"retry-exporter/parsers"
)

var epoch = time.Date(2027, 1, 2, 12, 0, 0, 0, time.UTC).UnixNano()

func newAggregator() *Aggregator { return NewAggregator(Options{Limits: DefaultLimits}) }

// newRequest returns an edge request that ended at the given offset from the epoch, with
// one attempt for each duration.
func newRequest(origin string, offset time.Duration, attempts ...time.Duration) *parsers.Record {
	r := &parsers.Record{}
	r.Reset()
	r.End, r.Origin, r.IsEdge, r.Edge.Status = epoch+int64(offset), []byte(origin), true, 200
	for i, d := range attempts {
		a := r.AddAttempt()
		a.FirstByte, a.Duration, a.Retry = d, d, i > 0
	}
	return r
}

// listSeries lists the series of one metric as "labels value".
func listSeries(a *Aggregator, name string) (series []string) {
	for _, f := range Gather([]Source{{Origins: a.Snapshots()}}) {
		for _, m := range f.Metric {
			if f.GetName() != name {
				break
			}
			var line string
			for _, l := range m.Label {
				line += l.GetValue() + " "
			}
			for _, b := range m.GetHistogram().GetBucket() {
				line += fmt.Sprint(b.GetCumulativeCount(), ",")
			}
			series = append(series, line+fmt.Sprint(m.GetCounter().GetValue()+m.GetGauge().GetValue()+m.GetHistogram().GetSampleSum()))
		}
	}
	return series
}

func expectSeries(t *testing.T, a *Aggregator, name, expected string) {
	t.Helper()
	if got := strings.Join(listSeries(a, name), "; "); got != expected {
		t.Errorf("%s\n got %s\nwant %s", name, got, expected)
	}
}

func TestHistogramBoundsAreInclusive(t *testing.T) {
	a := newAggregator()
	a.Add(newRequest("o", 0, 0, 5*time.Millisecond, 5001*time.Microsecond, 300*time.Millisecond, time.Minute, time.Hour, parsers.Absent), parsers.AllSignals)
	expectSeries(t, a, OriginFirstByte, "o 2,3,3,3,3,3,4,4,4,4,4,4,4,4,5,3660.310001")
}

func TestMissingSignalsAreAbsent(t *testing.T) {
	a := newAggregator()
	a.Add(newRequest("unsignaled", 0, time.Second), parsers.SignalEdgeRequests|parsers.SignalFirstByte)
	a.Add(newRequest("o", 0, time.Second), parsers.SignalEdgeRequests|parsers.SignalFirstByte)
	a.Add(newRequest("o", 0, time.Second, time.Second), parsers.SignalRetries)
	expectSeries(t, a, OriginAttempts, "o 2")
	expectSeries(t, a, EdgeRequests, "unsignaled unknown 1; o unknown 2")
	expectSeries(t, a, EdgeCacheResults, "")
	expectSeries(t, a, OriginQueue, "")

	a.Add(newRequest("o", 0), parsers.SignalFailures|parsers.SignalTimeouts)
	expectSeries(t, a, OriginFailures, "o timeout 0; o status 0; o unknown 0")
}

func TestLateRetryIsNotCountedAsAttempt(t *testing.T) {
	a, late := newAggregator(), newRequest("o", 0)
	first := newRequest("o", 0, time.Second)
	late.IsEdge, late.LateRetries = false, first.Attempts
	a.Add(first, parsers.AllSignals)
	a.Add(late, parsers.AllSignals)
	expectSeries(t, a, OriginAttempts, "o 1")
	expectSeries(t, a, OriginRetries, "o 1")
	expectSeries(t, a, OriginPeakConcurrency, "o 1")
}

func TestCausesAndImproperRetries(t *testing.T) {
	a := newAggregator()
	for _, cause := range []parsers.Outcome{{Failure: parsers.FailedTimeout}, {Failure: parsers.FailedStatus},
		{Status: 404}, {Status: 410}, {Status: 429}, {Status: 501}, {Status: 503}, {Status: 520}} {
		r := newRequest("o", 0, 0, 0)
		r.Attempts[1].Cause = cause
		a.Add(r, parsers.AllSignals)
	}
	var got []string
	for _, series := range listSeries(a, OriginRetryCauses) {
		if cause, found := strings.CutSuffix(series, " o 1"); found {
			got = append(got, cause)
		}
	}
	if expected := "[timeout unknown other_4xx other_5xx 404 429 501 503]"; fmt.Sprint(got) != expected {
		t.Errorf("got %v, expected %s", got, expected)
	}
	expectSeries(t, a, OriginImproperRetries, "o status 3; o marked 0")
}

func TestOriginRequestsExcludeCacheAndLocalAnswers(t *testing.T) {
	a := newAggregator()
	addRequest := func(edge parsers.Edge, attemptCount int, rejections ...parsers.Rejection) {
		r := newRequest("o", 0, make([]time.Duration, attemptCount)...)
		r.Edge, r.Rejections = edge, rejections
		a.Add(r, parsers.AllSignals)
	}
	addRequest(parsers.Edge{Status: 200, Cache: parsers.CacheHit}, 0)
	addRequest(parsers.Edge{Status: 200, Cache: parsers.CacheStale}, 2)
	addRequest(parsers.Edge{Status: 505}, 0)
	addRequest(parsers.Edge{Status: 503}, 0, parsers.Rejection{Reason: parsers.RateLimit})
	expectSeries(t, a, OriginRequests, "o success 0; o failure 0")

	addRequest(parsers.Edge{Status: 200}, 2)
	addRequest(parsers.Edge{Status: 404, Forwarded: true}, 0)
	addRequest(parsers.Edge{Status: 499, Aborted: true}, 1)
	addRequest(parsers.Edge{Status: 502}, 0, parsers.Rejection{Reason: parsers.NoHealthyHost})
	addRequest(parsers.Edge{Status: 503}, 0, parsers.Rejection{Reason: parsers.Overflow})
	expectSeries(t, a, OriginRequests, "o success 2; o failure 3")
}

func TestSeriesAreBounded(t *testing.T) {
	limits := Limits{Origins: 200, Series: 2000, IdleExpiry: time.Hour}
	a := NewAggregator(Options{Limits: limits, Routes: []Route{{"a", "/a/**"}, {"b", "/b/*"}}})
	for i := range 30_000 {
		r := newRequest(fmt.Sprint("h", i%100), 0, 0)
		r.Path = []byte([]string{"/a/1/2?q", "/b/1", "/b/1/2"}[i%3])
		a.Add(r, parsers.AllSignals)
	}
	series, total := 0, uint64(0)
	for _, f := range Gather([]Source{{Origins: a.Snapshots()}}) {
		for _, m := range f.Metric {
			if series++; m.Histogram != nil {
				series += len(m.Histogram.Bucket) + 2
			}
			if f.GetName() == EdgeRequests {
				total += uint64(m.Counter.GetValue())
			}
		}
	}
	if series > limits.Series || series < limits.Series*8/10 || total != 30_000 || a.LimitHits()[LimitSeries] == 0 {
		t.Errorf("%d series, %d requests, %v hits", series, total, a.LimitHits())
	}
}

func TestRoutes(t *testing.T) {
	routes := []Route{{"home", "/"}, {"item", "/items/*"}, {"cart", "/cart/**"}}
	for target, expected := range map[string]string{
		"/?a=/b": "home", "http://shop.example": "home", "/items/7": "item", "/items/7/8": Other,
		"/cart": "cart", "http://shop.example/cart/1?x=1": "cart", "": Other, "*": Other,
	} {
		if got := NewAggregator(Options{Routes: routes}).matchRoute([]byte(target)); got != expected {
			t.Errorf("%q: got %s, expected %s", target, got, expected)
		}
	}
}

func TestIdleOriginsExpire(t *testing.T) {
	a := newAggregator()
	a.DeclarePool("declared", parsers.SignalRetries)
	a.Add(newRequest("idle", 0, 0), parsers.SignalRetries)
	a.AdvanceClock(59 * time.Minute)
	a.Add(newRequest("busy", 59*time.Minute, 0), parsers.SignalRetries)
	expectSeries(t, a, OriginAttempts, "declared 0; idle 1; busy 1")
	a.AdvanceClock(2 * time.Minute)
	expectSeries(t, a, OriginAttempts, "declared 0; busy 1")
}

func TestPeakWindowExceedsScrapeInterval(t *testing.T) {
	a := newAggregator()
	for i := range 400 { // 200 per second, each running for 500 ms, interleaved with outlier timestamps
		a.Add(newRequest("o", 58500*time.Millisecond+time.Duration(i)*5*time.Millisecond, 0, 500*time.Millisecond), parsers.AllSignals)
		a.Add(newRequest("o", time.Duration(i)*time.Hour+time.Hour), parsers.AllSignals)
	}
	for range 85 {
		a.AdvanceClock(time.Second)
	}
	for range 2 {
		expectSeries(t, a, OriginPeakRetries, "o 200")
		expectSeries(t, a, OriginPeakConcurrency, "o 100")
	}
	a.AdvanceClock(10 * time.Second)
	expectSeries(t, a, OriginPeakRetries, "o 0")
}

func TestWaves(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	expectWaves := func(name string, expected, retries int, getSendTime func() float64) {
		t.Helper()
		bins := make([]uint16, 60*BinsPerSecond)
		for range retries {
			bins[int(getSendTime()*float64(BinsPerSecond))]++
		}
		if got := CountWaves(bins); got != expected {
			t.Errorf("%s: got %d waves, expected %d", name, got, expected)
		}
	}
	for _, retries := range []int{30, 300, 3000, 300_000} {
		expectWaves("jitter", 0, retries, func() float64 { return 60 * random.Float64() })
		expectWaves("a storm that starts and ends", 0, retries, func() float64 { return 20 + 10*random.Float64() })
	}
	expectWaves("a fixed delay", 6, 600, func() float64 { return float64(10+2*random.IntN(6)) + random.Float64()/10 })
}

func TestFrontRetriesAndHedges(t *testing.T) {
	type frontAttempt struct {
		start, end time.Duration // in milliseconds
		header     int
		path       string
	}
	status, method := 503, "GET"
	expectCounts := func(name string, retries, hedges int, attempts ...frontAttempt) {
		t.Run(name, func(t *testing.T) {
			a := newAggregator()
			for _, attempt := range attempts {
				r := newRequest("o", attempt.end*time.Millisecond)
				r.Path, r.Edge.ID, r.Edge.FrontAttempt = []byte(attempt.path), []byte("id"), attempt.header
				r.Edge.Status, r.Method = status, []byte(method)
				r.Edge.Duration = (attempt.end - attempt.start) * time.Millisecond
				a.Add(r, parsers.AllSignals)
			}
			expectSeries(t, a, EdgeFrontRetries, fmt.Sprint("o ", retries))
			expectSeries(t, a, EdgeFrontHedges, fmt.Sprint("o ", hedges))
		})
	}
	expectCounts("retries", 2, 0, frontAttempt{0, 100, 0, ""}, frontAttempt{95, 200, 0, ""}, frontAttempt{300, 400, 0, ""})
	expectCounts("a hedge", 1, 1, frontAttempt{0, 500, 0, ""}, frontAttempt{300, 700, 0, ""})
	expectCounts("a hedge that wins", 1, 1, frontAttempt{300, 400, 2, ""}, frontAttempt{0, 405, 1, ""})
	expectCounts("the header alone", 1, 0, frontAttempt{0, 100, 3, ""})
	expectCounts("a fan-out", 0, 0, frontAttempt{0, 100, 0, "/a"}, frontAttempt{0, 110, 0, "/b"})
	expectCounts("much later", 0, 0, frontAttempt{0, 100, 0, ""}, frontAttempt{70_000, 70_100, 0, ""})
	expectCounts("when the time's own bits wrap", 0, 0, frontAttempt{0, 100, 0, ""}, frontAttempt{1 << timeBits, 1<<timeBits + 100, 0, ""})
	status = 200
	expectCounts("repeats after a success", 0, 0, frontAttempt{0, 100, 0, ""}, frontAttempt{95, 200, 0, ""}, frontAttempt{300, 400, 0, ""})
	expectCounts("a hedge of which both succeed", 1, 1, frontAttempt{0, 500, 0, ""}, frontAttempt{300, 700, 0, ""})
	method = "POST"
	expectCounts("parallel gRPC calls", 0, 0, frontAttempt{0, 500, 0, ""}, frontAttempt{0, 700, 0, ""})
}

// Each bit less would double the false retries from hash collisions.
func TestFingerprintUses43HashBits(t *testing.T) {
	table, totals := duplicateRequestTable{buckets: new([duplicateBucketCount][8]requestFingerprint)}, Totals{}
	lookUpHash := func(hash uint64) {
		table.lookUpRequest(&pendingLookup{fingerprint: newFingerprint(hash, 1e18, false), totals: &totals, countsAsRetry: true})
	}
	for bit := timeBits; bit < 63; bit++ {
		lookUpHash(0)
		lookUpHash(1 << bit)
	}
	if got := totals.counts[indexFrontRetries]; got != 42 {
		t.Errorf("%d duplicates, expected the 42 of the hash 0", got)
	}
}

func TestFullIDTableCountsLimitHit(t *testing.T) {
	for rate, expected := range map[int]bool{50_000: false, 150_000: true} {
		a, r := newAggregator(), newRequest("o", 0)
		for i := range 22 * rate {
			r.End, r.Edge.ID = r.End+1e9/int64(rate), strconv.AppendInt(r.Edge.ID[:0], int64(i), 10)
			a.Add(r, parsers.AllSignals)
		}
		if hit := a.LimitHits()[LimitRequestIDs] > 0; hit != expected {
			t.Errorf("at %d requests/s the limit is hit: %v", rate, hit)
		}
	}
}

func TestClosedMinutesCountEveryLine(t *testing.T) {
	var total Second
	a := NewAggregator(Options{Limits: DefaultLimits, Replay: true, OnMinuteClosed: func(_ string, m *Minute) {
		for i := range m.Seconds {
			total.Add(&m.Seconds[i])
		}
	}})
	random := rand.New(rand.NewPCG(3, 4))
	for range 2000 {
		a.Add(newRequest("o", time.Duration(random.Int64N(int64(time.Hour))), time.Second, 100*time.Second), parsers.AllSignals)
	}
	a.Flush()
	if expected := (Second{Edge: 2000, OriginRequests: 2000, Attempts: 4000, Retries: 2000, SuccessfulRetries: 2000, BusyTime: 2000 * 101 * time.Second}); total != expected {
		t.Errorf("got %+v, expected %+v", total, expected)
	}
}

func BenchmarkAdd(b *testing.B) {
	a, r := newAggregator(), newRequest("o", 0, 30*time.Millisecond)
	b.ReportAllocs()
	for b.Loop() {
		r.End += 20_000
		a.Add(r, parsers.AllSignals)
	}
}
