package metrics

import (
	"math"
	"slices"
	"time"

	"retry-exporter/parsers"
)

// counterIndex is an index into the counters of [Totals].
type counterIndex int

// The counter indexes. Those from indexStatus on each begin a range, with one counter for
// each value of a label.
const (
	indexAttempts counterIndex = iota
	indexRetries
	indexCoalesced
	indexFrontRetries
	indexFrontHedges
	indexImproperStatus
	indexImproperMarked
	indexUnsafe
	indexSameHost
	indexHedges
	indexExhausted
	indexExhaustedRequests
	indexOriginSuccess
	indexOriginFailure
	indexSuccessfulRetries
	// The wasted times are in microseconds.
	indexTimeoutTime
	indexClientLeftTime
	indexStatus

	indexCache     = indexStatus + counterIndex(len(statusClasses))
	indexFailure   = indexCache + counterIndex(parsers.CacheBypass) + 1
	indexRejection = indexFailure + counterIndex(parsers.FailedUnknown) + 1
	indexCause     = indexRejection + counterIndex(parsers.RateLimit) + 1
	counterCount   = indexCause + counterIndex(len(Causes))
)

// statusClasses starts with the class of a format that logs no status.
var statusClasses = [...]string{"unknown", "1xx", "2xx", "3xx", "4xx", Class5xx, ClassAborted}

const (
	class5xx     = 5
	classAborted = 6
)

func classifyStatus(e *parsers.Edge, signals parsers.Signals) counterIndex {
	switch {
	case !signals.Has(parsers.SignalStatus):
		return 0
	case e.Aborted || e.Status < 100:
		return classAborted
	}
	return counterIndex(min(e.Status/100, class5xx))
}

// Causes are the values of the cause label, in the order of their counters.
var Causes = [...]string{ReasonConnect, ReasonTimeout, ReasonReset, ReasonUnknown, "other_4xx", "other_5xx",
	"403", "404", "408", "429", "500", "501", "502", "503", "504"}

var causeStatuses = []uint16{403, 404, 408, 429, 500, 501, 502, 503, 504}

func getCauseIndex(o parsers.Outcome) int {
	switch {
	case o.Failure >= parsers.FailedConnect && o.Failure <= parsers.FailedReset:
		return int(o.Failure - parsers.FailedConnect)
	case slices.Contains(causeStatuses, o.Status):
		return len(Causes) - len(causeStatuses) + slices.Index(causeStatuses, o.Status)
	case o.Status >= 500:
		return slices.Index(Causes[:], "other_5xx")
	case o.Status >= 400:
		return slices.Index(Causes[:], "other_4xx")
	}
	return slices.Index(Causes[:], ReasonUnknown)
}

// Totals holds the counters and histograms of one origin.
type Totals struct {
	counts [counterCount]uint64

	EdgeDuration, Connect, FirstByte, AttemptDuration, RetryDelay Histogram
	AttemptsPerFetch                                              Histogram
}

// sumCounters returns the sum of the counters from first, inclusive, to end, exclusive.
func (t *Totals) sumCounters(first, end counterIndex) (sum uint64) {
	for _, count := range t.counts[first:end] {
		sum += count
	}
	return sum
}

// EdgeRequests returns the number of edge requests of all status classes.
func (t *Totals) EdgeRequests() uint64 { return t.sumCounters(indexStatus, indexCache) }

// FailedEdgeRequests returns the number of edge requests that ended in a 5xx or were aborted.
func (t *Totals) FailedEdgeRequests() uint64 {
	return t.counts[indexStatus+class5xx] + t.counts[indexStatus+classAborted]
}

// StaleResponses returns the number of edge requests served from an expired object.
func (t *Totals) StaleResponses() uint64 {
	return t.counts[indexCache+counterIndex(parsers.CacheStale)]
}

// CoalescedRequests returns the value of [EdgeCoalesced].
func (t *Totals) CoalescedRequests() uint64 { return t.counts[indexCoalesced] }

// FrontRetries returns the value of [EdgeFrontRetries].
func (t *Totals) FrontRetries() uint64 { return t.counts[indexFrontRetries] }

// Attempts returns the value of [OriginAttempts].
func (t *Totals) Attempts() uint64 { return t.counts[indexAttempts] }

// Retries returns the value of [OriginRetries].
func (t *Totals) Retries() uint64 { return t.counts[indexRetries] }

// RetriesByCause returns the retry counts in the order of [Causes].
func (t *Totals) RetriesByCause() [len(Causes)]uint64 {
	return [len(Causes)]uint64(t.counts[indexCause:])
}

// UnsafeRetries returns the value of [OriginUnsafeRetries].
func (t *Totals) UnsafeRetries() uint64 { return t.counts[indexUnsafe] }

// Hedges returns the value of [OriginHedges].
func (t *Totals) Hedges() uint64 { return t.counts[indexHedges] }

// SuccessfulRetries returns the value of [OriginSuccessfulRetries].
func (t *Totals) SuccessfulRetries() uint64 { return t.counts[indexSuccessfulRetries] }

// WastedTime returns the sum of [OriginWastedTime] over both reasons.
func (t *Totals) WastedTime() time.Duration {
	return time.Duration(min(t.sumCounters(indexTimeoutTime, indexClientLeftTime+1), math.MaxInt64/1000)) * time.Microsecond
}

// ExhaustedRequests is [Totals.ExhaustedFetches] without the connections of a log that has no attempt count.
func (t *Totals) ExhaustedRequests() uint64 { return t.counts[indexExhaustedRequests] }

// ExhaustedFetches returns the value of [OriginExhausted].
func (t *Totals) ExhaustedFetches() uint64 { return t.counts[indexExhausted] }

// FailedAttempts returns the sum of [OriginFailures] over all reasons.
func (t *Totals) FailedAttempts() uint64 {
	return t.sumCounters(indexFailure+counterIndex(parsers.FailedConnect), indexRejection)
}

// Rejections returns the sum of [OriginRejections] over all reasons.
func (t *Totals) Rejections() uint64 { return t.sumCounters(indexRejection, indexCause) }

// BudgetRejections returns the number of retries that a retry budget rejected.
func (t *Totals) BudgetRejections() uint64 {
	return t.counts[indexRejection+counterIndex(parsers.RetryBudget)]
}

// Add merges other into t.
func (t *Totals) Add(other *Totals) {
	for i, n := range other.counts {
		t.counts[i] += n
	}
	t.EdgeDuration.add(&other.EdgeDuration)
	t.Connect.add(&other.Connect)
	t.FirstByte.add(&other.FirstByte)
	t.AttemptDuration.add(&other.AttemptDuration)
	t.RetryDelay.add(&other.RetryDelay)
	t.AttemptsPerFetch.add(&other.AttemptsPerFetch)
}

// latencyBounds hold the thresholds that rules compare with: 200 ms, the hedge
// delay of 300 ms, and the try timeout of 750 ms. Each is whole milliseconds.
var latencyBounds = [...]float64{.005, .01, .025, .05, .1, .2, .3, .5, .75, 1, 2.5, 5, 10, 30, 60}

var attemptBounds = []float64{1, 2, 3, 5, 10}

// latencyBucket maps whole milliseconds to their bucket.
var latencyBucket = func() (table [60_002]uint8) {
	for ms := range table {
		i, _ := slices.BinarySearch(latencyBounds[:], float64(ms)/1000)
		table[ms] = uint8(i)
	}
	return table
}()

// Histogram counts each value in the bucket of the first bound that it does not exceed.
type Histogram struct {
	// Buckets is stored in checkpoints, so a change of the bounds needs a migration.
	Buckets [len(latencyBounds) + 1]uint64 `json:"buckets"`
	// Sum is in nanoseconds for times. An integer would overflow within days
	// on a busy origin.
	Sum float64 `json:"sum"`
}

func (h *Histogram) observe(d time.Duration) {
	if d >= 0 {
		h.Buckets[latencyBucket[min((uint64(d)+1e6-1)/1e6, uint64(len(latencyBucket)-1))]]++
		h.Sum += float64(d)
	}
}

func (h *Histogram) observeAttempts(n int) {
	i := 0
	for i < len(attemptBounds) && attemptBounds[i] < float64(n) {
		i++
	}
	h.Buckets[i]++
	h.Sum += float64(n)
}

func (h *Histogram) add(other *Histogram) {
	for i, n := range other.Buckets {
		h.Buckets[i] += n
	}
	h.Sum += other.Sum
}
