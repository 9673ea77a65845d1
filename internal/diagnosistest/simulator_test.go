package diagnosistest

import (
	"container/heap"
	"slices"
	"time"

	"retry-exporter/metrics/diagnosis"
)

// Times are offsets from the start of the log.
const (
	onsetTime     = time.Minute
	diagnosisTime = onsetTime + 20*time.Second
	// failTimeout is the default of nginx's fail_timeout.
	failTimeout = 10 * time.Second
	// troubleThreshold is the share of unsuccessful attempts at which an origin has a
	// diagnosis.
	troubleThreshold = 0.15
)

type attempt struct {
	// hostIndex is -1 for noLiveHosts.
	hostIndex int
	outcome   outcome
	duration  time.Duration
}

// request is one client request.
type request struct {
	endpointIndex, clientIndex int
	// pathSeed determines the values in the path, which a client's retry repeats.
	pathSeed         uint64
	clientRetryCount int
	startTime        time.Duration
	// eventTime is startTime if attempts is empty, and else the end of the last attempt.
	eventTime time.Duration
	attempts  []attempt
}

// eventQueue is a [heap.Interface] ordered by eventTime.
type eventQueue []*request

func (q *eventQueue) Len() int           { return len(*q) }
func (q *eventQueue) Less(i, j int) bool { return (*q)[i].eventTime < (*q)[j].eventTime }
func (q *eventQueue) Swap(i, j int)      { (*q)[i], (*q)[j] = (*q)[j], (*q)[i] }
func (q *eventQueue) Push(r any)         { *q = append(*q, r.(*request)) }

func (q *eventQueue) Pop() any {
	last := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return last
}

// simulator is a discrete-event model of clients, nginx and an origin.
type simulator struct {
	*scenario
	random          randomSource
	events          eventQueue
	freeRequests    []*request
	nextArrivalTime time.Duration
	nextHostIndex   int
	ejectedUntil    []time.Duration
	// busyUntil is when the origin will have finished its queued work.
	busyUntil time.Duration
	// attemptCounts and failureCounts are those logged in each half of the incident.
	attemptCounts, failureCounts [2]float64
}

func newSimulator(s *scenario) *simulator {
	return &simulator{scenario: s, random: newRandomSource(s.Seed, 1), ejectedUntil: make([]time.Duration, s.HostCount)}
}

// runUntil processes the events before endTime, and calls logRequest as each request ends.
func (s *simulator) runUntil(endTime time.Duration, logRequest func(*request)) {
	for s.nextArrivalTime < endTime {
		s.processEvents(s.nextArrivalTime, logRequest)
		s.addArrival()
	}
	s.processEvents(endTime, logRequest)
}

func (s *simulator) addArrival() {
	now, rate := s.nextArrivalTime, s.RequestRate
	if s.Cause == diagnosis.CauseTrafficSurge && now > onsetTime {
		rate *= 1 + (s.SurgeFactor-1)*min(float64(now-onsetTime)/float64(s.SurgeRamp), 1)
	}
	s.nextArrivalTime += scaleDuration(time.Second, s.random.ExpFloat64()/rate)
	clientIndex := s.random.drawIndex(s.clientWeights)
	if s.IsNewClient && clientIndex == suspectIndex && now < onsetTime {
		return
	}
	if len(s.freeRequests) == 0 {
		s.freeRequests = append(s.freeRequests, new(request))
	}
	r := s.freeRequests[len(s.freeRequests)-1]
	s.freeRequests = s.freeRequests[:len(s.freeRequests)-1]
	*r = request{endpointIndex: s.random.drawIndex(s.endpointWeights), clientIndex: clientIndex,
		pathSeed: s.random.Uint64(), startTime: now, eventTime: now, attempts: r.attempts[:0]}
	s.startAttempt(r)
}

func (s *simulator) processEvents(endTime time.Duration, logRequest func(*request)) {
	for len(s.events) > 0 && s.events[0].eventTime < endTime {
		r := heap.Pop(&s.events).(*request)
		if len(r.attempts) == 0 {
			s.startAttempt(r)
			continue
		}
		last := r.attempts[len(r.attempts)-1]
		isRetryable := s.isRetryable(last.outcome)
		if isRetryable && s.EjectsHosts {
			s.ejectedUntil[last.hostIndex] = r.eventTime + failTimeout
		}
		if isRetryable && len(r.attempts) < min(s.MaxTries, s.HostCount) {
			s.startAttempt(r)
			continue
		}
		logRequest(r)
		s.countAttempts(r)
		if last.outcome == succeeded || r.clientRetryCount == s.MaxClientRetries {
			s.freeRequests = append(s.freeRequests, r)
			continue
		}
		r.clientRetryCount++
		r.eventTime += scaleDuration(time.Second, s.random.drawUniform(0.05, 1))
		r.startTime, r.attempts = r.eventTime, r.attempts[:0]
		heap.Push(&s.events, r)
	}
}

func (s *simulator) isRetryable(o outcome) bool {
	return o == refused || o == reset || o == timedOut || s.RetriesStatuses && (o == status500 || o == status503)
}

func (s *simulator) startAttempt(r *request) {
	a := attempt{hostIndex: s.selectHost(r), outcome: noLiveHosts}
	if a.hostIndex >= 0 {
		a.outcome, a.duration = s.drawOutcome(r, a.hostIndex)
	}
	if remaining := r.startTime + s.ClientTimeout - r.eventTime; s.ClientTimeout > 0 && a.duration > remaining {
		a.outcome, a.duration = abandoned, remaining
	}
	r.attempts, r.eventTime = append(r.attempts, a), r.eventTime+a.duration
	heap.Push(&s.events, r)
}

// selectHost returns the next live host in round-robin order that r has not tried, or -1.
func (s *simulator) selectHost(r *request) int {
	for range s.HostCount {
		index := s.nextHostIndex
		s.nextHostIndex = (index + 1) % s.HostCount
		if r.eventTime >= s.ejectedUntil[index] && !slices.ContainsFunc(r.attempts, func(a attempt) bool { return a.hostIndex == index }) {
			return index
		}
	}
	return -1
}

func (s *simulator) drawOutcome(r *request, hostIndex int) (outcome, time.Duration) {
	result, latency := succeeded, scaleDuration(20*time.Millisecond, 0.5+s.random.ExpFloat64())
	switch {
	case s.isAffected(r, hostIndex) && s.random.drawBool(s.Severity):
		result = s.Failure
	case s.random.drawBool(s.BackgroundFailureRate):
		result = status500
	}
	if s.Cause == diagnosis.CauseTrafficSurge {
		// The hosts share one FIFO queue. It either rejects work that would wait half of
		// ReadTimeout, or is unbounded and also completes the work that timed out.
		queueTime := max(s.busyUntil-r.eventTime, 0)
		if s.Failure == status503 && queueTime > s.ReadTimeout/2 {
			return status503, 2 * time.Millisecond
		}
		s.busyUntil = r.eventTime + queueTime + scaleDuration(time.Second, 1/(s.CapacityFactor*s.RequestRate))
		latency += queueTime
	}
	switch {
	case result == refused:
		return refused, time.Millisecond
	case result == timedOut || latency >= s.ReadTimeout:
		return timedOut, s.ReadTimeout + time.Millisecond
	}
	return result, latency
}

func (s *simulator) isAffected(r *request, hostIndex int) bool {
	if r.eventTime < onsetTime {
		return false
	}
	switch s.Cause {
	case diagnosis.CauseHost:
		return slices.Contains(s.failingHosts, hostIndex)
	case diagnosis.CauseEndpoint:
		return r.endpointIndex == suspectIndex
	case diagnosis.CauseClient:
		return r.clientIndex == suspectIndex
	default:
		return true
	}
}

func (s *simulator) countAttempts(r *request) {
	if r.eventTime < onsetTime {
		return
	}
	half := 2 * (r.eventTime - onsetTime) / (diagnosisTime - onsetTime)
	for _, a := range r.attempts {
		s.attemptCounts[half]++
		if a.outcome != succeeded {
			s.failureCounts[half]++
		}
	}
}

// computeFailureShare returns the share of logged attempts that were unsuccessful, over
// the whole incident or over its second half, whichever is lower.
func (s *simulator) computeFailureShare() float64 {
	overall := (s.failureCounts[0] + s.failureCounts[1]) / max(s.attemptCounts[0]+s.attemptCounts[1], 1)
	return min(overall, s.failureCounts[1]/max(s.attemptCounts[1], 1))
}
