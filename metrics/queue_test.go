package metrics

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"retry-exporter/parsers"
)

// queueSimulation adds attempts to an aggregator at a constant rate.
type queueSimulation struct {
	*Aggregator
	random *rand.Rand
	now    time.Duration
}

func newQueueSimulation() *queueSimulation {
	return &queueSimulation{Aggregator: newAggregator(), random: rand.New(rand.NewPCG(5, 6))}
}

// addAttempts returns the maximum and the last estimate during span.
func (q *queueSimulation) addAttempts(span time.Duration, rate float64, setAttempt func(*parsers.Attempt)) (maxEstimate, last time.Duration) {
	maxEstimate = -1
	for end := q.now + span; q.now < end; q.now += time.Duration(float64(time.Second) / rate) {
		r := newRequest("o", q.now, 0)
		setAttempt(&r.Attempts[0])
		q.Add(r, parsers.AllSignals)
		last = q.series[0].estimate.Queue
		maxEstimate = max(maxEstimate, last)
	}
	return maxEstimate, last
}

// simulateOrigin sets a time to first byte of wait plus about 30 ms, or plus 800 ms for
// slowShare of the attempts.
func (q *queueSimulation) simulateOrigin(slowShare float64, wait time.Duration) func(*parsers.Attempt) {
	return func(a *parsers.Attempt) {
		serviceTime := 30 * time.Millisecond
		if q.random.Float64() < slowShare {
			serviceTime = 800 * time.Millisecond
		}
		a.FirstByte = wait + time.Duration(float64(serviceTime)*math.Exp(q.random.NormFloat64()*0.3))
	}
}

func TestQueueEstimate(t *testing.T) {
	for _, slowShare := range []float64{0.05, 0.3, 0.5} {
		q := newQueueSimulation()
		if maxEstimate, _ := q.addAttempts(5*time.Minute, 100, q.simulateOrigin(slowShare, 0)); maxEstimate < 0 || maxEstimate > 50*time.Millisecond {
			t.Errorf("%v slow: the estimate without a queue is %v", slowShare, maxEstimate)
		}
	}
	for _, wait := range []time.Duration{100 * time.Millisecond, 700 * time.Millisecond, 5 * time.Second} {
		q := newQueueSimulation()
		q.addAttempts(10*time.Minute, 100, q.simulateOrigin(0.05, 0))
		if _, got := q.addAttempts(15*time.Minute, 100, q.simulateOrigin(0.05, wait)); (got - wait).Abs() > wait/10 {
			t.Errorf("the estimate for a wait of %v is %v", wait, got)
		}
		if _, got := q.addAttempts(22*time.Second, 100, q.simulateOrigin(0.05, 0)); got > 10*time.Millisecond {
			t.Errorf("after a wait of %v, the estimate without a queue is %v", wait, got)
		}
	}
}

func TestQueueEstimateUnderFailures(t *testing.T) {
	q := newQueueSimulation()
	q.addAttempts(5*time.Minute, 100, q.simulateOrigin(0, 0))
	_, got := q.addAttempts(time.Minute, 100, func(a *parsers.Attempt) {
		if q.random.IntN(3) > 0 {
			a.FirstByte, a.Outcome = time.Millisecond, parsers.Outcome{Status: 503, Failure: parsers.FailedStatus}
		} else {
			a.FirstByte, a.Duration, a.Outcome.Failure = parsers.Absent, time.Second, parsers.FailedTimeout
		}
	})
	if got < 900*time.Millisecond || got > time.Second {
		t.Errorf("timeouts of 1 s among fast failures give an estimate of %v", got)
	}
}

func TestQueueEstimateIsAbsentWithoutSamples(t *testing.T) {
	q := newQueueSimulation()
	if maxEstimate, _ := q.addAttempts(19*time.Second, 100, q.simulateOrigin(0, 0)); maxEstimate >= 0 {
		t.Errorf("the estimate is %v before 20 s", maxEstimate)
	}
	if _, got := q.addAttempts(3*time.Minute, 1, q.simulateOrigin(0, 0)); got < 0 {
		t.Error("the estimate is absent with 60 samples a minute")
	}
	for range 60 {
		q.AdvanceClock(time.Second)
	}
	expectSeries(t, q.Aggregator, OriginQueue, "")
}

func expectQueueEstimate(t *testing.T, expected, actual time.Duration) {
	t.Helper()
	if (actual - expected).Abs() > expected/10 {
		t.Errorf("the estimate is %v, expected %v", actual, expected)
	}
}

func simulateTimeouts(a *parsers.Attempt) {
	a.FirstByte, a.Duration, a.Outcome.Failure = parsers.Absent, time.Second, parsers.FailedTimeout
}

func TestQuietOriginLearnsABaseline(t *testing.T) {
	for _, spikeRate := range []float64{0.5, 20} {
		q := newQueueSimulation()
		if maxEstimate, _ := q.addAttempts(10*time.Minute, 0.5, q.simulateOrigin(0.05, 0)); maxEstimate < 0 || maxEstimate > 20*time.Millisecond {
			t.Errorf("the estimate without a queue is %v", maxEstimate)
		}
		_, actual := q.addAttempts(10*time.Minute, spikeRate, q.simulateOrigin(0.05, 800*time.Millisecond))
		expectQueueEstimate(t, 800*time.Millisecond, actual)
	}
}

func TestIncidentDoesNotBecomeTheBaseline(t *testing.T) {
	q := newQueueSimulation()
	q.addAttempts(30*time.Second, 10, q.simulateOrigin(0, 0))
	_, actual := q.addAttempts(40*time.Minute, 10, q.simulateOrigin(0, time.Second))
	expectQueueEstimate(t, time.Second, actual)
	_, actual = q.addAttempts(3*time.Hour, 10, simulateTimeouts)
	expectQueueEstimate(t, time.Second, actual)
}

func TestLastingLevelBecomesTheBaseline(t *testing.T) {
	q := newQueueSimulation()
	q.addAttempts(10*time.Minute, 10, q.simulateOrigin(0, 0))
	if _, actual := q.addAttempts(50*time.Minute, 10, q.simulateOrigin(0, 300*time.Millisecond)); actual >= 0 {
		t.Errorf("the estimate is %v while the slow level is new", actual)
	}
	if _, actual := q.addAttempts(45*time.Minute, 10, q.simulateOrigin(0, 300*time.Millisecond)); actual < 0 || actual > 20*time.Millisecond {
		t.Errorf("the estimate is %v after the slow level has lasted", actual)
	}
}

func TestQueueEstimateIsAbsentAfterAStartInMidIncident(t *testing.T) {
	q := newQueueSimulation()
	if maxEstimate, _ := q.addAttempts(30*time.Minute, 10, q.simulateOrigin(0, 6*time.Second)); maxEstimate >= 0 {
		t.Errorf("the estimate for a wait of 6s is %v", maxEstimate)
	}
	if maxEstimate, _ := newQueueSimulation().addAttempts(2*time.Hour, 10, simulateTimeouts); maxEstimate >= 0 {
		t.Errorf("the estimate under timeouts is %v", maxEstimate)
	}
}

func TestSkewedLinesKeepTheBaseline(t *testing.T) {
	for _, skew := range []time.Duration{2 * time.Hour, -2 * time.Hour} {
		q := newQueueSimulation()
		q.now = 3 * time.Hour
		q.addAttempts(5*time.Minute, 100, q.simulateOrigin(0, 0))
		for range 3 {
			q.Add(newRequest("other", q.now+skew, 0), parsers.AllSignals)
		}
		_, actual := q.addAttempts(30*time.Second, 100, q.simulateOrigin(0, time.Second))
		expectQueueEstimate(t, time.Second, actual)
	}
}

func TestLoggedQueueTimeReplacesEstimate(t *testing.T) {
	q := newQueueSimulation()
	if _, got := q.addAttempts(30*time.Second, 100, func(a *parsers.Attempt) { a.Queue = 25 * time.Millisecond }); got != 25*time.Millisecond {
		t.Errorf("got %v", got)
	}
}

func TestSketchQuantiles(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 8))
	var s Sketch
	values := make([]time.Duration, 10_000)
	for i := range values {
		values[i] = time.Duration(math.Exp(random.Float64()*11)) * time.Millisecond
		s.Observe(values[i])
	}
	slices.Sort(values)
	for percent := 1; percent < 100; percent++ {
		got, expected := s.Quantile(float64(percent)/100), values[percent*100-1]
		if (got - expected).Abs() > expected/25 {
			t.Errorf("p%d: got %v, expected %v", percent, got, expected)
		}
	}
}

func TestTwoSkewedHostsShareOneEstimate(t *testing.T) {
	q := newQueueSimulation()
	addFromTwoHosts := func(span, wait time.Duration) {
		for end := q.now + span; q.now < end; q.now += 10 * time.Millisecond {
			r := newRequest("o", q.now+time.Duration(q.random.IntN(2))*5*time.Minute, 0)
			q.simulateOrigin(0, wait)(&r.Attempts[0])
			r.Attempts[0].Duration = time.Second
			q.Add(r, parsers.AllSignals)
		}
	}
	addFromTwoHosts(5*time.Minute, 0)
	addFromTwoHosts(2*time.Minute, time.Second)
	snapshot := q.Snapshots()[0]
	expectQueueEstimate(t, time.Second, snapshot.Queue)
	if concurrency := snapshot.Peaks.Concurrency; concurrency < 90 || concurrency > 110 {
		t.Errorf("100 attempts/s of 1s give a concurrency of %v", concurrency)
	}
}
