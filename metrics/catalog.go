package metrics

import (
	"time"

	"retry-exporter/parsers"
)

// Type is the kind of a metric, as Prometheus names it.
type Type string

// The types in use.
const (
	TypeCounter   Type = "counter"
	TypeGauge     Type = "gauge"
	TypeHistogram Type = "histogram"
)

// Family is a metric with the labels source and origin.
type Family struct {
	Name, Help string
	Type       Type
	// Label is the optional additional label.
	Label  string
	Series []Series
}

// Series is one value of a family's label.
type Series struct {
	Value string
	// Signal holds the signals that the format must have for the series to exist.
	Signal parsers.Signals
	// excludedSignal must be missing for the series to exist.
	excludedSignal parsers.Signals

	counter counterIndex
	// readGauge returns a negative number if the sample is absent.
	readGauge    func(*Snapshot) float64
	getHistogram func(*Totals) *Histogram
	bounds       []float64
	// sumDivisor converts the counter, or the histogram's sum, to the exported unit. 0 means 1.
	sumDivisor float64
}

func (s *Series) existsForSignals(signals parsers.Signals) bool {
	return signals.Has(s.Signal) && signals&s.excludedSignal == 0
}

// SeriesPerOrigin returns the maximum number of series of one origin and route.
func SeriesPerOrigin(signals parsers.Signals) (n int) {
	for _, f := range Families {
		for _, s := range f.Series {
			switch {
			case !s.existsForSignals(signals):
			case f.Type == TypeHistogram:
				n += len(s.bounds) + len([]string{"+Inf", "sum", "count"})
			default:
				n++
			}
		}
	}
	return n
}

// Families lists every metric about origins.
var Families = []Family{
	{EdgeRequests, "Requests from clients, each counted once however often it was restarted or redirected.", TypeCounter, LabelStatusClass,
		append(newCounterRange(parsers.SignalStatus, indexStatus+1, statusClasses[1:]...),
			Series{Value: statusClasses[0], Signal: parsers.SignalEdgeRequests, excludedSignal: parsers.SignalStatus, counter: indexStatus})},
	{EdgeCacheResults, "Requests that went through the cache, by cache result.", TypeCounter, LabelResult, []Series{
		newCacheSeries(parsers.SignalStale, parsers.CacheHit, ResultHit),
		newCacheSeries(parsers.SignalStale, parsers.CacheStale, ResultStale),
		newCacheSeries(parsers.SignalExpired, parsers.CacheExpired, ResultExpired),
		newCacheSeries(parsers.SignalStale, parsers.CacheMiss, ResultMiss),
		newCacheSeries(parsers.SignalStale, parsers.CacheBypass, ResultBypass)}},
	newCounterFamily(EdgeCoalesced, "Requests that waited for another request's fetch and were answered from it.", parsers.SignalCoalesced, indexCoalesced),
	newCounterFamily(EdgeFrontRetries, "Requests that the tier in front sent again, hedges included.", parsers.SignalFrontRetries, indexFrontRetries),
	newCounterFamily(EdgeFrontHedges, "Requests that the tier in front sent again while the first was still running.", parsers.SignalFrontHedges, indexFrontHedges),
	newLatencyFamily(EdgeDuration, "Time from the start of a client's request to the end of its response.", parsers.SignalEdgeLatency,
		func(t *Totals) *Histogram { return &t.EdgeDuration }),

	{OriginRequests, "Edge requests that needed the origin. A failure ended in a 5xx or was aborted. Responses from the cache and the proxy's own responses are not counted.", TypeCounter, LabelOutcome,
		newCounterRange(parsers.SignalOriginRequests, indexOriginSuccess, OutcomeSuccess, OutcomeFailure)},
	newCounterFamily(OriginAttempts, "Attempts on the origin, retries and failed connects included.", parsers.SignalRetries, indexAttempts),
	newCounterFamily(OriginRetries, "Further attempts at the same fetch, hedges and automatic resends included.", parsers.SignalRetries, indexRetries),
	{OriginFailures, "Attempts that failed. The reason is status for a 5xx, and for any response that was retried.", TypeCounter, LabelReason,
		requireNetworkSignals(newCounterRange(parsers.SignalFailures, indexFailure+counterIndex(parsers.FailedConnect), ReasonConnect, ReasonTimeout, ReasonReset, ReasonStatus, ReasonUnknown))},
	{OriginRejections, "Requests and retries that the proxy rejected without contacting the origin. They are not attempts.", TypeCounter, LabelReason, []Series{
		newRejectionSeries(parsers.SignalNoHealthyHost, parsers.NoHealthyHost, ReasonNoHealthyHost),
		newRejectionSeries(parsers.SignalOverflow, parsers.Overflow, ReasonOverflow),
		newRejectionSeries(parsers.SignalRetryBudget, parsers.RetryBudget, ReasonRetryBudget),
		newRejectionSeries(parsers.SignalRateLimit, parsers.RateLimit, ReasonRateLimit)}},
	{OriginRetryCauses, "Retries, by how the attempt before them ended.", TypeCounter, LabelCause,
		requireNetworkSignals(newCounterRange(parsers.SignalRetryCause, indexCause, Causes[:]...))},
	{OriginImproperRetries, "Retries of a non-retryable response: a 501, a 505 or a 4xx other than 408 and 429, or one marked x-no-retry.", TypeCounter, LabelReason, []Series{
		{Value: ReasonStatus, Signal: parsers.SignalRetryCause, counter: indexImproperStatus},
		{Value: ReasonMarked, Signal: parsers.SignalNoRetryMark, counter: indexImproperMarked}}},
	newCounterFamily(OriginUnsafeRetries, "Retries known to have delivered a non-idempotent request again, with no idempotency key in the log.", parsers.SignalUnsafeRetries, indexUnsafe),
	newCounterFamily(OriginSameHostRetries, "Retries sent to the host that had just been tried.", parsers.SignalSameHost, indexSameHost),
	newCounterFamily(OriginHedges, "Retries sent while the attempt before them was still running.", parsers.SignalHedges, indexHedges),
	newCounterFamily(OriginSuccessfulRetries, "Retries that the origin answered without a failure.", parsers.SignalRetries|parsers.SignalFailures, indexSuccessfulRetries),
	{OriginWastedTime, "Time of the attempts that timed out, or whose client left before the origin answered.", TypeCounter, LabelReason, []Series{
		{Value: ReasonTimeout, Signal: parsers.SignalAttemptDuration | parsers.SignalTimeouts, counter: indexTimeoutTime, sumDivisor: 1e6},
		{Value: ReasonClientLeft, Signal: parsers.SignalAbandoned, counter: indexClientLeftTime, sumDivisor: 1e6}}},
	newCounterFamily(OriginExhausted, "Fetches that exhausted their retries: the proxy logged that, or the last retry failed too.", parsers.SignalExhausted, indexExhausted),
	{OriginAttemptsPerFetch, "Attempts that each fetch took.", TypeHistogram, "", []Series{{Signal: parsers.SignalRetries,
		getHistogram: func(t *Totals) *Histogram { return &t.AttemptsPerFetch }, bounds: attemptBounds, sumDivisor: 1}}},
	newLatencyFamily(OriginConnect, "Time from the start of an attempt until it had a connection.", parsers.SignalConnectTime,
		func(t *Totals) *Histogram { return &t.Connect }),
	newLatencyFamily(OriginFirstByte, "Time from the start of an attempt to the origin's response headers.", parsers.SignalFirstByte,
		func(t *Totals) *Histogram { return &t.FirstByte }),
	newLatencyFamily(OriginAttemptDuration, "Time that each attempt took. The rate of the sum is the origin's mean concurrency.", parsers.SignalAttemptDuration,
		func(t *Totals) *Histogram { return &t.AttemptDuration }),
	newLatencyFamily(OriginRetryDelay, "Delay between the end of an attempt and its retry.", parsers.SignalRetryDelay,
		func(t *Totals) *Histogram { return &t.RetryDelay }),

	newGaugeFamily(OriginQueue, "Estimate of how long a typical attempt now waits before the origin works on it.", parsers.SignalQueueTime,
		func(s *Snapshot) float64 { return s.Queue.Seconds() }),
	{OriginQuietFirstByte, "Usual time to first byte in the last hour, from which the queue estimate measures a rise.", TypeGauge, LabelPercentile, []Series{
		{Value: "25", Signal: parsers.SignalQueueTime, readGauge: func(s *Snapshot) float64 { return s.QuietP25.Seconds() }},
		{Value: "50", Signal: parsers.SignalQueueTime, readGauge: func(s *Snapshot) float64 { return s.QuietP50.Seconds() }}}},
	newGaugeFamily(OriginPeakRetries, "Maximum retries sent in one second of the last 90.", parsers.SignalRetries,
		func(s *Snapshot) float64 { return s.Peaks.Retries }),
	newGaugeFamily(OriginPeakConcurrency, "Highest mean number of running attempts in one second of the last 90.", parsers.SignalAttemptDuration,
		func(s *Snapshot) float64 { return s.Peaks.Concurrency }),
	newGaugeFamily(OriginRetryWaves, "Separate waves of retries in the last 60 seconds.", parsers.SignalWaves,
		func(s *Snapshot) float64 { return float64(s.Peaks.Waves) }),
}

func newCounterFamily(name, help string, signal parsers.Signals, c counterIndex) Family {
	return Family{name, help, TypeCounter, "", []Series{{Signal: signal, counter: c}}}
}

func newGaugeFamily(name, help string, signal parsers.Signals, getValue func(*Snapshot) float64) Family {
	return Family{name, help, TypeGauge, "", []Series{{Signal: signal, readGauge: getValue}}}
}

func newLatencyFamily(name, help string, signal parsers.Signals, getValue func(*Totals) *Histogram) Family {
	return Family{name, help, TypeHistogram, "", []Series{{Signal: signal, getHistogram: getValue, bounds: latencyBounds[:], sumDivisor: float64(time.Second)}}}
}

// requireNetworkSignals adds to the first three series (connect, timeout and reset) the
// signals that distinguish them from unknown. A reset is a network failure that is neither
// of the other two.
func requireNetworkSignals(series []Series) []Series {
	series[0].Signal |= parsers.SignalConnectFailures
	series[1].Signal |= parsers.SignalTimeouts
	series[2].Signal |= parsers.SignalConnectFailures | parsers.SignalTimeouts
	return series
}

// newCounterRange returns one series per label value, for the consecutive counters from
// first.
func newCounterRange(signal parsers.Signals, first counterIndex, values ...string) []Series {
	series := make([]Series, len(values))
	for i, v := range values {
		series[i] = Series{Value: v, Signal: signal, counter: first + counterIndex(i)}
	}
	return series
}

func newCacheSeries(signal parsers.Signals, result parsers.CacheResult, value string) Series {
	return Series{Value: value, Signal: signal, counter: indexCache + counterIndex(result)}
}

func newRejectionSeries(signal parsers.Signals, reason parsers.RejectReason, value string) Series {
	return Series{Value: value, Signal: signal, counter: indexRejection + counterIndex(reason)}
}
