package metrics

import (
	"time"

	"retry-exporter/parsers"
)

// fastFailureLimit is the time to first byte below which an error response is excluded
// from the queue estimate.
const fastFailureLimit = 100 * time.Millisecond

// countTarget holds the counters that one record updates for one origin.
type countTarget struct {
	*originSeries
	minute *Minute
	second *Second
	slot   *Slot
}

// Add counts a record from a format with the given signals. A record without a timestamp,
// or with a single outlier in a live log, is counted in the totals only. In a live log, the lines
// of a second, skewed clock are moved to the first.
func (a *Aggregator) Add(r *parsers.Record, signals parsers.Signals) {
	if !r.IsEdge && len(r.Attempts)+len(r.LateRetries)+len(r.Rejections)+len(r.Fetches) == 0 {
		return
	}
	a.addSignals(signals)
	c := recordCounter{Aggregator: a, r: r, signals: signals}
	if r.End > 0 {
		isAccepted := a.clock.Observe(r.End)
		c.hasTime, c.trackerTime = isAccepted || a.options.Replay, r.End
		if !isAccepted && a.clock.hasSkewedLines() {
			if c.hasTime, c.trackerTime = true, a.clock.Now(); !a.options.Replay {
				shiftRecord(r, c.trackerTime-r.End)
			}
		}
		a.advanceSlots()
	}
	if len(a.options.Routes) > 0 {
		c.route = a.matchRoute(r.Path)
	}
	if r.WorkloadKey != "" {
		c.route = a.joinSeriesKey(c.route, r.WorkloadKey)
	}
	if r.IsEdge {
		c.countEdgeRequest(&r.Edge)
	}
	for i := range r.Attempts {
		// Only the last attempt can have been running when the client left.
		attempt := &r.Attempts[i]
		c.countAttempt(attempt, r.IsEdge && r.Edge.Aborted && i == len(r.Attempts)-1 && attempt.Outcome == parsers.Outcome{} && attempt.FirstByte < 0)
	}
	for i := range r.LateRetries {
		c.selectOrigin(r.LateRetries[i].Origin)
		c.countRetry(&r.LateRetries[i], false)
	}
	for i := range r.Rejections {
		c.countRejection(&r.Rejections[i])
	}
	for i := range r.Fetches {
		c.countFetch(&r.Fetches[i])
	}
}

// shiftRecord adds offset to the times of r.
func shiftRecord(r *parsers.Record, offset int64) {
	r.End += offset
	for i := range r.Attempts {
		if r.Attempts[i].End != 0 {
			r.Attempts[i].End += offset
		}
	}
}

// recordCounter is the state of one call to Add.
type recordCounter struct {
	*Aggregator
	r       *parsers.Record
	signals parsers.Signals
	route   string
	hasTime bool
	// trackerTime is r.End, unless the line is from a skewed clock.
	trackerTime int64

	countTarget
	// originName is the logged origin that countTarget was looked up for.
	originName []byte
}

// selectOrigin sets countTarget to origin, or to the record's origin if origin is empty.
func (c *recordCounter) selectOrigin(origin []byte) {
	if len(origin) == 0 {
		origin = c.r.Origin
	}
	if c.originSeries != nil && string(origin) == string(c.originName) {
		return
	}
	c.originName, c.originSeries = origin, c.lookUpSeries(origin, c.route)
	c.originSeries.signals |= c.signals
	c.idleTime = 0
	c.owner.recentRecords++
	c.owner.activity++
	c.selectSecond()
}

// selectSecond sets countTarget to the second in which the record ended.
func (c *recordCounter) selectSecond() {
	if c.minute = &c.discardedMinute; c.hasTime {
		c.minute = c.window.openMinute(c.r.End)
		c.tracker.AdvanceTo(c.trackerTime)
	}
	second := uint64(c.r.End) / 1e9 % 60
	c.second, c.slot = &c.minute.Seconds[second], &c.minute.Slots[second/uint64(SlotLength/time.Second)]
}

func (c *recordCounter) countEdgeRequest(e *parsers.Edge) {
	c.selectOrigin(nil)
	counts, class := &c.totals.counts, classifyStatus(e, c.signals)
	counts[indexStatus+class]++
	counts[indexCache+counterIndex(e.Cache)]++
	counts[indexCoalesced] += boolToCount[uint64](e.Coalesced)
	c.totals.EdgeDuration.observe(e.Duration)

	c.second.Edge++
	c.second.EdgeFailed += boolToCount[uint32](class >= class5xx)
	c.second.Stale += boolToCount[uint32](e.Cache == parsers.CacheStale)
	c.second.Expired += boolToCount[uint32](e.Cache == parsers.CacheExpired)
	c.slot.Edge.Observe(e.Duration)

	if c.signals.Has(parsers.SignalOriginRequests) && c.r.NeededOrigin() {
		counts[indexOriginSuccess+counterIndex(boolToCount[uint32](class >= class5xx))]++
		c.second.OriginRequests++
		c.second.OriginFailed += boolToCount[uint32](class >= class5xx)
	}

	if c.hasTime {
		c.tracker.AddRequest(c.trackerTime-int64(max(e.Duration, 0)), c.trackerTime, class >= class5xx, class == classAborted && c.r.NeededOrigin())
	}

	counts[indexFrontRetries] += boolToCount[uint64](e.FrontAttempt > 1)
	if len(e.ID) > 0 {
		c.duplicates.addRequest(c.r, &c.totals, c.signals.Has(parsers.SignalFrontHedges))
	}
}

// countAttempt counts a. abandoned says that its client left before the origin answered.
func (c *recordCounter) countAttempt(a *parsers.Attempt, abandoned bool) {
	c.selectOrigin(a.Origin)
	t := &c.totals
	t.counts[indexFailure+counterIndex(a.Outcome.Failure)]++
	t.Connect.observe(a.Connect)
	t.FirstByte.observe(a.FirstByte)
	t.AttemptDuration.observe(a.Duration)
	c.second.Failures += boolToCount[uint32](a.Outcome.Failure != parsers.NoFailure)

	if abandoned || a.Outcome.Failure == parsers.FailedTimeout {
		wasted := max(a.Duration, 0)
		t.counts[indexTimeoutTime+counterIndex(boolToCount[uint32](abandoned))] += uint64(wasted.Microseconds())
		c.second.WastedMillis += uint32(wasted.Milliseconds())
	}
	if c.hasTime {
		c.tracker.AddAttempt(c.r, a, abandoned)
	}

	// A timed-out attempt waited at least its timeout. A fast failure is excluded: an origin
	// that sheds load returns 5xx without queueing the request.
	switch {
	case a.Outcome.Failure == parsers.FailedTimeout && a.FirstByte < 0:
		c.slot.Wait.Observe(a.Duration)
		c.slot.Timeouts += boolToCount[uint32](a.Duration >= 0)
	case a.Outcome.Failure != parsers.FailedStatus || a.FirstByte >= fastFailureLimit:
		c.slot.Wait.Observe(a.FirstByte)
	}
	if a.Queue >= 0 {
		sketch := &c.slot.Queue
		if a.IsQueueInProxy {
			sketch = &c.slot.ProxyQueue
		}
		if *sketch == nil {
			*sketch = new(Sketch)
		}
		(*sketch).Observe(a.Queue)
	}

	// Attempts from a format that hides retries would dilute the ratio.
	counted := c.signals.Has(parsers.SignalRetries)
	t.counts[indexAttempts] += boolToCount[uint64](counted)
	c.second.Attempts += boolToCount[uint32](counted)
	if a.Retry && counted {
		c.countRetry(a, abandoned)
	}
	if start, end, ok := c.getAttemptInterval(a); ok {
		c.window.addBusyTime(max(start, c.getEarliestTime()), end)
	}
}

func (c *recordCounter) countRetry(a *parsers.Attempt, abandoned bool) {
	counts, cause := &c.totals.counts, getCauseIndex(a.Cause)
	counts[indexRetries]++
	counts[indexCause+counterIndex(cause)]++
	counts[indexImproperStatus] += boolToCount[uint64](parsers.IsPermanentErrorStatus(int(a.Cause.Status)))
	counts[indexImproperMarked] += boolToCount[uint64](a.AfterNoRetryHeader)
	counts[indexUnsafe] += boolToCount[uint64](a.Unsafe)
	counts[indexSameHost] += boolToCount[uint64](a.SameHost)
	counts[indexHedges] += boolToCount[uint64](a.Hedge)
	c.totals.RetryDelay.observe(a.Delay)
	succeeded := a.Outcome.Failure == parsers.NoFailure && !abandoned
	counts[indexSuccessfulRetries] += boolToCount[uint64](succeeded)
	c.second.SuccessfulRetries += boolToCount[uint32](succeeded)
	c.second.Retries++
	c.second.ConnectRetries += boolToCount[uint32](a.Cause.Failure == parsers.FailedConnect)
	c.minute.Causes[cause]++
	if start, _, ok := c.getAttemptInterval(a); ok && start >= c.getEarliestTime() {
		c.window.countSentRetry(start)
	}
}

// getAttemptInterval returns when an attempt ran, which is before its line was written. ok
// is false if no part of the interval is within the open minutes.
func (c *recordCounter) getAttemptInterval(a *parsers.Attempt) (start, end int64, ok bool) {
	if end = a.End; end == 0 {
		end = c.r.End
	}
	return end - int64(max(a.Duration, 0)), end, c.hasTime && end >= c.getEarliestTime() && end <= c.r.End+int64(time.Second)
}

func (c *recordCounter) getEarliestTime() int64 { return max(c.r.End-int64(maxBusyInterval), 0) }

func (c *recordCounter) countRejection(r *parsers.Rejection) {
	c.selectOrigin(r.Origin)
	c.totals.counts[indexRejection+counterIndex(r.Reason)]++
	c.second.Rejections++
	if c.hasTime {
		c.tracker.AddRejection(r.Reason, c.r.End)
	}
	c.second.BudgetRejections += boolToCount[uint32](r.Reason == parsers.RetryBudget)
	c.second.NoHostRejections += boolToCount[uint32](r.Reason == parsers.NoHealthyHost)
}

func (c *recordCounter) countFetch(f *parsers.Fetch) {
	c.selectOrigin(f.Origin)
	if f.Attempts > 0 {
		c.totals.AttemptsPerFetch.observeAttempts(f.Attempts)
	}
	c.totals.counts[indexExhausted] += boolToCount[uint64](f.Exhausted)
	// Without an attempt count, only a request proves a retry: a TCP connection is exhausted by one failed connect.
	provesRetry := f.Exhausted && (c.r.IsEdge || c.signals.Has(parsers.SignalRetries))
	c.totals.counts[indexExhaustedRequests] += boolToCount[uint64](provesRetry)
	c.second.Exhausted += boolToCount[uint32](provesRetry)
}

// boolToCount converts a condition to 0 or 1, which compiles without a branch.
func boolToCount[N uint32 | uint64](condition bool) N {
	if condition {
		return 1
	}
	return 0
}
