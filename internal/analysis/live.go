package analysis

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"retry-exporter/internal/analysis/timeline"
	"retry-exporter/internal/pipeline"
	"retry-exporter/metrics"
	"retry-exporter/metrics/diagnosis"
	"retry-exporter/parsers"
	"retry-exporter/rules"
)

const (
	// LiveSpan is the time that a [LiveSnapshot] covers.
	LiveSpan = 15 * time.Minute
	// CurrentSpan is the window of [CurrentValues].
	CurrentSpan = 15 * time.Second
)

const (
	// warmUpSpan is the time before LiveSpan that the longest alert window needs.
	warmUpSpan = 6 * time.Minute
	// retainedSpan is the time for which a [Monitor] holds minutes and diagnoses.
	retainedSpan = LiveSpan + warmUpSpan
	// cacheLifetime is the time after the last snapshot from which its caches are freed.
	cacheLifetime = 2 * time.Minute
)

// Monitor analyzes running sources. Between snapshots, it only packs each minute
// as it closes. It is safe for concurrent use.
type Monitor struct {
	// Privacy applies to every snapshot. Set it before the first call to TakeSnapshot.
	Privacy Privacy

	thresholds rules.Thresholds

	// mu is acquired while a source's lock is held, and never the reverse.
	mu              sync.Mutex
	historyBySource map[string]*sourceHistory
}

// sourceHistory holds the last retainedSpan of one source.
type sourceHistory struct {
	minutes *timeline.RecentMinutes
	reports recentReports
	// caches, by origin, are those of the snapshot at cacheTime.
	caches    map[string]*timeline.ReplayCache
	cacheTime time.Time
}

// NewMonitor returns a monitor without any minutes.
func NewMonitor(t rules.Thresholds) *Monitor {
	return &Monitor{thresholds: t, historyBySource: map[string]*sourceHistory{}}
}

// AttachTo returns env with every callback that the monitor needs.
func (m *Monitor) AttachTo(env pipeline.Env) pipeline.Env {
	env.OnMinuteClosed, env.OnDiagnosis = m.addMinute, m.addReport
	return env
}

func (m *Monitor) addReport(source, origin string, report diagnosis.Report) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.getHistory(source).reports.addReport(origin, report)
}

func (m *Monitor) collectReports(source string) map[string][]diagnosis.Report {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.getHistory(source).reports.groupByOrigin()
}

func (m *Monitor) addMinute(source, origin string, minute *metrics.Minute) {
	m.mu.Lock()
	defer m.mu.Unlock()
	history := m.getHistory(source)
	history.minutes.Add(origin, minute)
	if history.caches != nil && time.Since(history.cacheTime) > cacheLifetime {
		history.caches = nil
	}
}

// swapCaches replaces a source's caches. The caller owns the result.
func (m *Monitor) swapCaches(source string, caches map[string]*timeline.ReplayCache) (previous map[string]*timeline.ReplayCache) {
	m.mu.Lock()
	defer m.mu.Unlock()
	history := m.getHistory(source)
	previous, history.caches, history.cacheTime = history.caches, caches, time.Now()
	return previous
}

func (m *Monitor) getHistory(source string) *sourceHistory {
	if m.historyBySource[source] == nil {
		m.historyBySource[source] = &sourceHistory{minutes: timeline.NewRecentMinutes(int(retainedSpan / time.Minute))}
	}
	return m.historyBySource[source]
}

// LiveSnapshot is the analysis of every source at one time.
type LiveSnapshot struct {
	// Origins are the worst first.
	Origins []*LiveOrigin
	// Thresholds and Privacy are those of the [Monitor].
	Thresholds rules.Thresholds
	Privacy    Privacy
	// End is the latest of the sources' times, in Unix seconds.
	End int64
}

// LiveOrigin is the analysis of an origin's last LiveSpan, and its current values.
type LiveOrigin struct {
	*Origin
	Source   string
	Signals  parsers.Signals
	Status   Status
	Harm     Harm
	Current  CurrentValues
	Failures RecentFailures
	// Silence is nil unless the origin is silent.
	Silence *Silence
	// FailingHosts are those of [metrics.OriginHostFailing].
	FailingHosts []string
	// Diagnosis is nil unless the origin is in trouble now.
	Diagnosis *Diagnosis
	// LastStep is the zero value if the origin has no step within CurrentSpan.
	LastStep timeline.Step
}

// CurrentValues are an origin's values over the last CurrentSpan.
type CurrentValues struct {
	RequestRate, Concurrency, FailedRatio, StaleRate OptionalFloat
	// RetryRatio and LatencyGapSeconds are those of the last step.
	RetryRatio, LatencyGapSeconds OptionalFloat
	// QueueSeconds is the value of [metrics.OriginQueue].
	QueueSeconds OptionalFloat
}

// TakeSnapshot analyzes sources, and deletes the minutes of any other source.
func (m *Monitor) TakeSnapshot(sources []*pipeline.Source) *LiveSnapshot {
	snapshot, isActive := &LiveSnapshot{Thresholds: m.thresholds, Privacy: m.Privacy}, map[string]bool{}
	d := &incidentDetector{Thresholds: m.thresholds, privacy: m.Privacy, timeFormatter: TimeFormatter{time.UTC, time.TimeOnly}, live: true}
	for _, source := range sources {
		state := source.State()
		minutes, now := m.collectMinutes(source, state.Name)
		reports := m.collectReports(state.Name)
		// Only complete steps are used, and their last lines may arrive a second late.
		d.End = max(time.Unix(0, now).Add(-time.Second).Truncate(rules.Step).Unix(), 0)
		d.Start = minutes.TrimStart(d.End-int64(retainedSpan/time.Second), d.End)
		d.visibleStart = max(d.Start, d.End-int64(LiveSpan/time.Second))
		totals, previousCaches := sumByOrigin(&state), m.swapCaches(state.Name, nil)
		origins, caches := make([]*LiveOrigin, len(totals)), map[string]*timeline.ReplayCache{}
		for _, t := range totals {
			caches[t.name] = cmp.Or(previousCaches[t.name], &timeline.ReplayCache{})
		}
		d.runWorkers(len(totals), func(d *incidentDetector, i int) {
			t := totals[i]
			d.QuietLevels, d.Cache = &t.estimate, caches[t.name]
			origins[i] = d.buildLiveOrigin(d.analyzeOrigin(t, minutes.Parts(t.name), reports[t.name]), t, state.Name)
		})
		m.swapCaches(state.Name, caches)
		snapshot.Origins = append(snapshot.Origins, origins...)
		isActive[state.Name], snapshot.End = true, max(snapshot.End, d.End)
	}
	sortLiveOrigins(snapshot.Origins)

	m.mu.Lock()
	defer m.mu.Unlock()
	// A reload may have removed a source.
	maps.DeleteFunc(m.historyBySource, func(name string, _ *sourceHistory) bool { return !isActive[name] })
	return snapshot
}

// collectMinutes returns a source's closed and open minutes, and its time. It copies
// the closed ones under the source's lock, so that none is missed or duplicated.
func (m *Monitor) collectMinutes(source *pipeline.Source, name string) (*timeline.Snapshot, int64) {
	copyClosedMinutes := sync.OnceValue(func() *timeline.Snapshot {
		m.mu.Lock()
		defer m.mu.Unlock()
		return m.getHistory(name).minutes.Snapshot()
	})
	now := source.VisitOpenMinutes(func(origin string, minute *metrics.Minute) { copyClosedMinutes().Add(origin, minute) })
	return copyClosedMinutes(), now
}

func (d *incidentDetector) buildLiveOrigin(o *Origin, t *originTotals, source string) *LiveOrigin {
	start := max(d.End-int64(CurrentSpan/time.Second), d.Start)
	steps, spanSeconds := d.getStepsBetween(start-start%int64(rules.Step/time.Second), d.End), float64(d.End-start)
	requestCount := sumSteps(steps, getEdgeRequests)
	live := &LiveOrigin{Origin: o, Source: source, Signals: t.signals, FailingHosts: t.failingHosts, Failures: d.findRecentFailures(d.End), Current: CurrentValues{
		RequestRate:       Divide(float64(requestCount), spanSeconds).OrDefault(0),
		Concurrency:       Divide(sumBusySeconds(steps), spanSeconds).keepIf(t.signals.Has(parsers.SignalAttemptDuration)),
		FailedRatio:       Divide(sumSteps(steps, getFailedRequests), requestCount).keepIf(t.signals.Has(parsers.SignalStatus)),
		StaleRate:         Divide(sumSteps(steps, getStaleResponses), requestCount).keepIf(t.signals.Has(parsers.SignalStale)),
		RetryRatio:        Unknown,
		LatencyGapSeconds: Unknown,
		QueueSeconds:      OptionalFloat(t.estimate.Queue.Seconds()).keepIf(t.estimate.Queue >= 0 && t.signals.Has(parsers.SignalQueueTime)),
	}}
	if t.diagnosedRoute != nil {
		live.Diagnosis = d.privacy.buildDiagnosis(t.diagnosedRoute.Diagnosis)
		live.Diagnosis.route = t.diagnosedRoute.Route
	}
	if len(steps) > 0 {
		last := &steps[len(steps)-1]
		live.LastStep = *last
		live.Current.RetryRatio, live.Current.LatencyGapSeconds = OptionalFloat(last.Ratio), OptionalFloat(last.LatencyGap())
	}
	if live.Silence = d.findSilence(live); live.Silence != nil && len(o.Incidents) > 0 {
		// The log cannot show that an incident which a silence followed has ended.
		last := o.Incidents[len(o.Incidents)-1]
		last.Events = slices.DeleteFunc(last.Events, func(e Event) bool { return e.Kind == kindEnd && e.Time.After(live.Silence.Start) })
	}
	// The attempts of a hang are running, and are not logged yet.
	live.Current.Concurrency = live.Current.Concurrency.keepIf(live.Silence == nil)
	live.Harm = d.findHarm(live)
	live.Status = live.computeStatus()
	return live
}
