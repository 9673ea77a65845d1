package metrics

import (
	"cmp"
	"hash/maphash"
	"maps"
	"math"
	"time"

	"retry-exporter/metrics/diagnosis"
	"retry-exporter/metrics/glob"
	"retry-exporter/parsers"
)

const maxMinute = math.MaxInt64

// Options configure an [Aggregator].
type Options struct {
	Limits Limits
	Routes []Route
	// Origins is the config's origins block, or nil.
	Origins *OriginList
	// Replay is for a finished log. Every line is counted in the minute of its own timestamp,
	// even an outlier, and no gauge is maintained.
	Replay bool
	// OnMinuteClosed, if set, is called with each minute when it is closed, and must copy what it
	// retains. A minute may be delivered in several parts, which must be summed.
	OnMinuteClosed func(origin string, m *Minute)
	// OnOriginEvicted, if set, is called in a replay when an origin loses its slot. Its
	// totals move to Other, and so must the minutes that were given to OnMinuteClosed.
	OnOriginEvicted func(origin string)
	// OnDiagnosis, if set, is called while an origin is in trouble: at first every
	// few seconds of the log's time, later every minute, and when the trouble or a replay ends.
	OnDiagnosis func(origin string, report diagnosis.Report)
}

// Aggregator counts the records of one source. It is not safe for concurrent
// use.
type Aggregator struct {
	options Options
	origins map[string]*originState
	series  []*originSeries

	// signals is the union over all formats, and determines seriesPerRoute.
	signals        parsers.Signals
	seriesPerRoute int
	candidates     candidateTable
	// idlePools are the declared origins that may be evicted for having no traffic.
	idlePools []*originState
	// resolvedNames caches options.Origins.resolveName.
	resolvedNames map[string]string
	// seriesKeys caches joinSeriesKey.
	seriesKeys map[[2]string]string
	limitHits  map[string]uint64
	// unclaimedBaselines have awaited their series for at most unclaimedTime.
	unclaimedBaselines []Baseline
	unclaimedTime      time.Duration

	// routeMatcher is compiled from options.Routes on first use.
	routeMatcher *glob.Matcher

	clock Clock
	// lastEstimatedSlot is the last slot for which the queue estimates were updated.
	lastEstimatedSlot int64
	earliestTime      int64
	duplicates        duplicateRequestTable
	// discardedMinute receives the lines that have no usable timestamp. It is never read.
	discardedMinute Minute
}

// NewAggregator returns an empty aggregator.
func NewAggregator(o Options) *Aggregator {
	return &Aggregator{options: o, origins: map[string]*originState{}, resolvedNames: map[string]string{}, limitHits: map[string]uint64{},
		seriesPerRoute: SeriesPerOrigin(0), candidates: candidateTable{seed: maphash.MakeSeed()}}
}

// Reconfigure keeps every count. The series of signals that the source no
// longer has end, as do those of origins that o.Origins renames or leaves out.
// No origin stays declared.
func (a *Aggregator) Reconfigure(o Options, signals parsers.Signals) {
	a.options, a.idlePools, a.routeMatcher = o, nil, nil
	clear(a.resolvedNames)
	for name, origin := range a.origins {
		listed := o.Origins.findListed(name)
		if listed == nil && (origin.listed != nil || o.Origins.resolveName(name) != name) {
			a.removeOrigin(origin)
		}
		origin.listed = listed
	}
	for _, c := range a.series {
		c.signals &= signals
		c.declared = false
	}
}

func (a *Aggregator) addSignals(signals parsers.Signals) {
	if !a.signals.Has(signals) {
		a.signals |= signals
		a.seriesPerRoute = SeriesPerOrigin(a.signals)
	}
}

// AdvanceClock advances the wall-clock time by d. Call it about once a second on a live log.
func (a *Aggregator) AdvanceClock(d time.Duration) {
	a.clock.AdvanceClock(d)
	a.advanceGauges()
	a.expireIdleSeries(d)
	a.expireBaselines(d)
}

// SkipIdleTime advances the log's time to d after its last line, and expires no series.
func (a *Aggregator) SkipIdleTime(d time.Duration) {
	a.clock.AdvanceClock(0) // The first call after a line only starts the idle time.
	a.clock.AdvanceClock(d)
	a.advanceGauges()
}

func (a *Aggregator) advanceGauges() {
	a.advanceSlots()
	if now := a.clock.Now(); now > 0 {
		for _, c := range a.series {
			c.tracker.AdvanceTo(now)
		}
	}
}

// Now returns the log's time in Unix nanoseconds, or 0 before its first line.
func (a *Aggregator) Now() int64 { return a.clock.Now() }

// StartFile says that the next lines begin a finished file, so a jump of their time is no skew.
func (a *Aggregator) StartFile() { a.clock.backwardJumpCount = 0 }

// EarliestTime returns the lowest value that [Aggregator.Now] has had since the first line, or 0.
func (a *Aggregator) EarliestTime() int64 { return a.earliestTime }

// advanceSlots processes the slots that ended at least one second ago.
func (a *Aggregator) advanceSlots() {
	now := a.clock.Now()
	last := (now-int64(time.Second))/int64(SlotLength) - 1
	if last <= a.lastEstimatedSlot && last > a.lastEstimatedSlot-maxClockLag/int64(SlotLength) {
		return
	}
	a.earliestTime = min(cmp.Or(a.earliestTime, now), now)
	if a.duplicates.checkOverflow() {
		a.limitHits[LimitRequestIDs]++
	}
	if !a.options.Replay {
		for _, c := range a.series {
			for n := a.lastEstimatedSlot + 1; n < min(last, a.lastEstimatedSlot+1+maxWindowSlots); n++ {
				c.estimator.EstimateSlot(n, c.window.findSlot)
			}
			c.estimate = c.estimator.EstimateSlot(last, c.window.findSlot)
			c.window.closeBefore((now - int64(maxBusyInterval)) / int64(time.Minute))
		}
	}
	a.lastEstimatedSlot = last
}

// Flush closes every open minute, at the end of a log.
func (a *Aggregator) Flush() {
	for _, c := range a.series {
		c.window.closeBefore(maxMinute)
		c.tracker.Flush()
	}
}

// VisitOpenMinutes calls visit for each minute that has not been closed yet.
func (a *Aggregator) VisitOpenMinutes(visit func(origin string, m *Minute)) {
	for _, c := range a.series {
		for _, m := range c.window.minutes {
			if m != nil {
				visit(c.owner.name, m)
			}
		}
	}
}

// LimitHits returns the number of hits of each of the aggregator's limits.
func (a *Aggregator) LimitHits() map[string]uint64 { return maps.Clone(a.limitHits) }

// Snapshot is a copy of the state of one origin and route.
type Snapshot struct {
	// Route is empty for a source with no routes.
	Origin, Route string
	// Workload is the zero value unless the lines came from a container's log.
	Workload parsers.Workload
	// Labels are the origin's own, from the origins block.
	Labels  map[string]string
	Signals parsers.Signals
	Totals  Totals
	QueueEstimate
	Peaks Peaks
	// Diagnosis is nil unless a live origin is in trouble now.
	Diagnosis *diagnosis.Diagnosis
	// FailingHosts are the hosts that fail most of their attempts now, sorted.
	FailingHosts []string
}

// Snapshots returns every origin and route, in the order of their first lines.
func (a *Aggregator) Snapshots() []Snapshot {
	a.duplicates.flushLookups()
	all := make([]Snapshot, len(a.series))
	for i, c := range a.series {
		route, workload := splitSeriesKey(c.route)
		all[i] = Snapshot{Origin: c.owner.name, Labels: c.owner.getLabels(), Route: route, Workload: workload, Signals: c.signals, Totals: c.totals,
			QueueEstimate: c.estimate, Peaks: c.window.computePeaks(a.clock.Now()),
			Diagnosis: c.tracker.Diagnose(), FailingHosts: c.tracker.ListFailingHosts()}
	}
	return all
}
