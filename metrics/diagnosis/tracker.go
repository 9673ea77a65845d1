package diagnosis

import (
	"time"

	"retry-exporter/parsers"
)

// An origin is in trouble from troubleShare of failures, which is the default
// warning ratio, until they fall below recoveryShare. Sampling starts earlier, at
// samplingShare, so a healthy origin pays for none of it.
const (
	troubleShare  = 0.15
	recoveryShare = 0.10
	samplingShare = 0.07
	// minFailures keeps a few failures at a quiet origin from being trouble.
	minFailures = 8
)

// The window is the last minWindowSeconds, and grows up to maxWindowSeconds
// until it holds enoughFailures or enoughAttempts.
const (
	minWindowSeconds = 10
	maxWindowSeconds = 60
	enoughFailures   = 30
	enoughAttempts   = 400
	ringSeconds      = 64
)

// Reports come at half the trouble's age, within these bounds.
const (
	minReportSeconds = 5
	maxReportSeconds = 60
)

// maxBackwardSeconds is how late a line may be. An earlier one starts another log.
const maxBackwardSeconds = 120

// Tracker follows one origin's attempts in bounded memory. Call AdvanceTo before
// adding a record's counts. It is not safe for concurrent use.
type Tracker struct {
	// OnReport, if set, is called while the origin is in trouble.
	OnReport func(Report)

	// now is the current second of the log's time, or 0 before the first line.
	now     int64
	seconds [ringSeconds]counts
	// earlierSeconds is the sum of the longest window, without the current second.
	earlierSeconds counts
	// lastFailure is the latest second with a failure of any kind.
	lastFailure int64

	sampling bool
	samples  sampleWindow
	hosts    hostTable
	load     loadTracker

	// trouble is nil while the origin is not in trouble.
	trouble *troubleState
}

// troubleState is one period of trouble.
type troubleState struct {
	// startSecond is that of the trouble, and reportStart that of the next report's period.
	startSecond, reportStart, nextReport int64
	unreportedFailures                   uint64
	// surgeLed says that requests rose before the first failures.
	surgeLed bool

	// latest is nil until the first diagnosis, which was made in latestSecond.
	latest       *Diagnosis
	latestSecond int64
}

func (t *Tracker) getSecond(second int64) *counts { return &t.seconds[uint64(second)%ringSeconds] }

// AdvanceTo sets the log's time, in Unix nanoseconds. A late line counts in the current second.
func (t *Tracker) AdvanceTo(unixNanos int64) {
	if second := int64(uint64(unixNanos) / 1e9); second != t.now {
		t.changeSecond(second)
	}
}

func (t *Tracker) changeSecond(second int64) {
	if t.now == 0 || second < t.now-maxBackwardSeconds {
		t.Flush()
		*t = Tracker{OnReport: t.OnReport, now: second, load: loadTracker{LoadBaseline: t.load.LoadBaseline}}
		return
	}
	for end := min(second, t.now+ringSeconds); t.now < end; {
		t.closeSecond()
		t.earlierSeconds.add(t.getSecond(t.now))
		t.now++
		t.earlierSeconds.subtract(t.getSecond(t.now - maxWindowSeconds))
		*t.getSecond(t.now) = counts{}
		t.load.clearSecond(t.now)
	}
	t.now = max(t.now, second) // Every second of the ring is empty if this skips any.
}

// AddRequest counts an edge request that started at startNanos and ended at endNanos.
func (t *Tracker) AddRequest(startNanos, endNanos int64, failed, aborted bool) {
	current := t.getSecond(t.now)
	current.requests++
	t.load.countArrival(startNanos, t.now)
	if failed {
		current.failedRequests++
	}
	if aborted {
		current.abortedRequests++
		t.countFailure(endNanos)
	}
}

// AddAttempt counts an attempt of r. abandoned says that its client left before the origin answered.
func (t *Tracker) AddAttempt(r *parsers.Record, a *parsers.Attempt, abandoned bool) {
	kind, current := kindsByFailure[a.Outcome.Failure], t.getSecond(t.now)
	if abandoned {
		kind = kindSlow
	}
	failed := kind != kindNone
	current.attempts[kind]++
	if failed && !abandoned {
		t.countFailure(r.End)
	}
	if a.Retry {
		current.retries++
		if failed {
			current.failedRetries++
		}
	}
	if len(a.Host) > 0 {
		t.hosts.countAttempt(a.Host, failed, t.now)
	}
	if t.sampling {
		t.samples.offerAttempt(t.now, r, a, failed)
	}
}

// AddRejection counts an attempt that the proxy rejected at endNanos. A budget or
// a rate limit says nothing of the origin.
func (t *Tracker) AddRejection(reason parsers.RejectReason, endNanos int64) {
	switch reason {
	case parsers.NoHealthyHost:
		t.getSecond(t.now).noHost++
	case parsers.Overflow:
		t.getSecond(t.now).overflow++
	default:
		return
	}
	t.countFailure(endNanos)
}

func (t *Tracker) countFailure(endNanos int64) {
	t.lastFailure = t.now
	t.load.countFailure(endNanos, t.now)
}

// window is the counts of the seconds from start to the current one.
type window struct {
	counts
	start int64
}

func (t *Tracker) sumWindow() (w window) {
	longest := window{t.earlierSeconds, t.now - maxWindowSeconds + 1}
	if longest.add(t.getSecond(t.now)); !longest.isLongEnough() {
		return longest
	}
	for age := range int64(maxWindowSeconds) {
		w.start = t.now - age
		w.add(t.getSecond(w.start))
		if age >= minWindowSeconds && w.isLongEnough() {
			break
		}
	}
	return w
}

func (w *window) isLongEnough() bool {
	return w.countFailures() >= enoughFailures || w.countAttempts() >= enoughAttempts
}

func (w *window) isOver(share float64) bool {
	return max(w.countFailures(), w.abortedRequests) >= minFailures && w.getFailureShare() >= share
}

// closeSecond starts and ends sampling and trouble, and reports on trouble.
func (t *Tracker) closeSecond() {
	if t.trouble == nil {
		t.load.updateBaseline(t.getSecond(t.now - baselineDelaySeconds))
		if t.now != t.lastFailure && !t.sampling {
			return
		}
	}
	w, current := t.sumWindow(), t.getSecond(t.now)
	switch {
	case t.trouble == nil && w.isOver(troubleShare):
		t.startTrouble(&w)
	case t.trouble != nil && !w.isOver(recoveryShare):
		t.Flush()
	case t.trouble != nil:
		t.trouble.unreportedFailures += uint64(max(current.countFailures(), current.abortedRequests))
	}
	t.sampling = t.trouble != nil || w.getFailureShare() >= samplingShare || current.countFailures() > 1 && current.getFailureShare() >= samplingShare
	if t.samples.dropBefore(w.start); !t.sampling {
		t.samples = sampleWindow{}
	}
	if trouble := t.trouble; trouble != nil {
		trouble.surgeLed = trouble.surgeLed || t.load.didSurgeLead(trouble.startSecond, t.now)
		if t.now >= trouble.nextReport {
			t.sendReport(t.Diagnose)
		}
	}
}

func (t *Tracker) startTrouble(w *window) {
	start := w.start
	for start < t.now && t.getSecond(start).getFailureShare() < troubleShare {
		start++
	}
	t.trouble = &troubleState{startSecond: start, reportStart: start, nextReport: t.now + minReportSeconds,
		unreportedFailures: uint64(max(w.countFailures(), w.abortedRequests))}
}

func (t *Tracker) sendReport(diagnose func() *Diagnosis) {
	trouble := t.trouble
	if t.OnReport != nil && trouble.unreportedFailures > 0 {
		t.OnReport(Report{*diagnose(), trouble.reportStart * int64(time.Second), (t.now + 1) * int64(time.Second), trouble.unreportedFailures})
	}
	trouble.reportStart, trouble.unreportedFailures = t.now+1, 0
	trouble.nextReport = t.now + min(max((t.now-trouble.startSecond)/2, minReportSeconds), maxReportSeconds)
}

// Flush reports on any trouble, and ends it.
func (t *Tracker) Flush() {
	if t.trouble == nil {
		return
	}
	t.sendReport(func() *Diagnosis {
		// A window that has all but recovered has less evidence than the last diagnosis.
		if w := t.sumWindow(); t.trouble.latest != nil && !w.isOver(troubleShare) {
			return t.trouble.latest
		}
		return t.Diagnose()
	})
	t.trouble = nil
}

// Diagnose returns nil unless the origin is in trouble. The caller must not change the result.
func (t *Tracker) Diagnose() *Diagnosis {
	trouble := t.trouble
	if trouble == nil {
		return nil
	}
	if trouble.latest == nil || trouble.latestSecond != t.now {
		trouble.latest, trouble.latestSecond = t.buildDiagnosis(), t.now
	}
	return trouble.latest
}

// ListFailingHosts returns, sorted, the hosts that fail far more of their attempts than the others.
func (t *Tracker) ListFailingHosts() []string { return t.hosts.listFailing(t.now) }
