package analysis

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"retry-exporter/internal/analysis/timeline"
	"retry-exporter/internal/pipeline"
	"retry-exporter/internal/replay"
	"retry-exporter/metrics"
	"retry-exporter/metrics/diagnosis"
	"retry-exporter/parsers"
	"retry-exporter/rules"
)

// MaxOrigins is the number of origins of a finished log that are counted separately. Each
// may hold 64 KB of open minutes.
const MaxOrigins = 1000

// Options configure [AnalyzeLogs].
type Options struct {
	Thresholds rules.Thresholds
	Privacy    Privacy
	// Since and Until, unless zero, select the requests that ended from Since, inclusive, to
	// Until, exclusive.
	Since, Until time.Time
	// Zone is the time zone of the result's times.
	Zone   *time.Location
	Logger *slog.Logger
	// Stdin is the content of the log "-".
	Stdin io.Reader
	// Progress, if set, is called with the bytes read so far and the total, which
	// is negative if a log is a pipe.
	Progress func(readBytes, totalBytes int64)
}

// AnalyzeLogs analyzes the finished logs of spec. If only some can be read, it returns
// both a result and an error.
func AnalyzeLogs(spec pipeline.Spec, o Options) (*Result, error) {
	spec.Limits.Origins, spec.Limits.Series = MaxOrigins, math.MaxInt32
	archive, reports, routes := timeline.NewArchive(), map[string][]diagnosis.Report{}, newRouteCounter(&spec)
	env := pipeline.Env{
		Logger:         o.Logger,
		OnMinuteClosed: func(_, origin string, m *metrics.Minute) { archive.Add(origin, m) },
		OnDiagnosis:    func(_, origin string, report diagnosis.Report) { reports[origin] = append(reports[origin], report) },
		OnOriginEvicted: func(origin string) {
			archive.MoveToOther(origin)
			delete(reports, origin)
		},
	}
	var excludedCount uint64
	if o.hasTimeWindow() || len(spec.Routes) > 0 {
		env.RecordFilter = func(r *parsers.Record) bool {
			keep := !o.hasTimeWindow() || o.isInTimeWindow(r.End)
			if keep {
				routes.addRecord(r)
			} else if r.IsEdge {
				excludedCount++
			}
			return keep
		}
	}
	spec.Routes = nil
	replayer := &replay.Replay{Stdin: o.Stdin, Progress: o.Progress}
	state, files, err := replayer.Run(spec, env)
	if err != nil {
		return nil, err
	}
	fatal, readErr := o.checkFiles(files)
	if fatal {
		return nil, readErr
	}

	h := state.Health
	r := &Result{Lines: h.Lines, Unparsed: h.ParseErrors, Skipped: h.Skipped, Alerts: []Alert{}, Notes: []string{}}
	span := archive.ComputeSpan()
	if r.TimeFormatter = newTimeFormatter(o.Zone, span.Start, span.End); span.End > 0 {
		r.Start, r.End = new(r.TimeFormatter.ConvertUnix(span.Start)), new(r.TimeFormatter.ConvertUnix(span.End))
	}
	signals := r.addFiles(files)
	origins := sumByOrigin(&state)
	r.analyzeOrigins(origins, signals, archive, reports, span, o)
	r.excludeInboundHops(origins)
	routes.addRoutes(r.Origins)
	r.Sources = []SourceTotals{{SourceID{state.Name, state.Labels[metrics.LabelTier]}, *r.Totals}}
	if routes.aggregator != nil {
		r.addNote("Alerts are evaluated here on whole origins. Prometheus evaluates each route, so its alerts can differ.")
	}
	r.addLimitNotes(h, span, excludedCount)
	r.Summary = r.buildSummary(signals, o.Thresholds)
	return r, readErr
}

func (o Options) hasTimeWindow() bool { return !o.Since.IsZero() || !o.Until.IsZero() }

func (o Options) isInTimeWindow(unixNanos int64) bool {
	t := time.Unix(0, unixNanos)
	return unixNanos != 0 && !t.Before(o.Since) && (o.Until.IsZero() || t.Before(o.Until))
}

// checkFiles returns the errors of files, and whether they prevent any result.
func (o Options) checkFiles(files []replay.FileResult) (fatal bool, err error) {
	var parsed, skipped uint64
	for _, f := range files {
		if o.hasTimeWindow() && f.Format != nil && !f.Format.Signals().Has(parsers.SignalTime) {
			return true, fmt.Errorf("%s: the format has no time field, so a time window cannot be applied", f.Name)
		}
		err = errors.Join(err, f.Err)
		parsed, skipped = parsed+f.Lines-f.Unparsed-f.Skipped, skipped+f.Skipped
	}
	if err == nil && parsed == 0 && skipped > 0 {
		err = errors.New("all lines are the proxy's own messages, not requests; pass its access log")
	}
	return err != nil && parsed == 0, err
}

func (r *Result) addNote(format string, args ...any) {
	r.Notes = append(r.Notes, fmt.Sprintf(format, args...))
}

func (r *Result) addLimitNotes(h metrics.Health, span timeline.Span, excludedCount uint64) {
	if excludedCount > 0 {
		r.addNote("Left out: %s from outside the time window.", FormatPlural(excludedCount, "request"))
	}
	if span.OutlierCount > 0 {
		r.addNote("In the totals but not on the time axis: %s with a timestamp far from the rest.", FormatPlural(span.OutlierCount, "line"))
	}
	if h.LimitHits[metrics.LimitOrigins] > 0 {
		r.addNote("The log names too many origins to count separately. The rest are counted as %s.", metrics.Other)
	}
	if n := h.LimitHits[metrics.LimitJoinTable]; n > 0 {
		r.addNote("A table that joins lines was full %s, so some attempts may be misplaced.", FormatPlural(n, "time"))
	}
}

// originTotals holds one origin's totals over all its routes.
type originTotals struct {
	name     string
	sourceID SourceID
	signals  parsers.Signals
	totals   metrics.Totals
	// estimate is that of the route with the longest queue.
	estimate metrics.QueueEstimate
	// diagnosedRoute is the route whose current diagnosis is the origin's, or nil.
	diagnosedRoute *metrics.Snapshot
	// failingHosts are those of any route, sorted.
	failingHosts []string
}

func sumByOrigin(source *metrics.Source) []*originTotals {
	var origins []*originTotals
	byName := map[string]*originTotals{}
	for i := range source.Origins {
		s := &source.Origins[i]
		t := byName[s.Origin]
		if t == nil {
			t = &originTotals{name: s.Origin, estimate: s.QueueEstimate,
				sourceID: SourceID{source.Name, cmp.Or(s.Labels[metrics.LabelTier], source.Labels[metrics.LabelTier])}}
			byName[s.Origin], origins = t, append(origins, t)
		}
		if t.signals |= s.Signals; s.Queue > t.estimate.Queue {
			t.estimate = s.QueueEstimate
		}
		if s.Diagnosis != nil && (t.diagnosedRoute == nil || compareDiagnosedRoutes(s, t.diagnosedRoute) > 0) {
			t.diagnosedRoute = s
		}
		t.totals.Add(&s.Totals)
		t.failingHosts = slices.Compact(slices.Sorted(slices.Values(append(t.failingHosts, s.FailingHosts...))))
	}
	return origins
}

// compareDiagnosedRoutes ranks a known cause above an unknown one, and then by failed attempts.
func compareDiagnosedRoutes(a, b *metrics.Snapshot) int {
	switch isUnknown := a.Diagnosis.Cause == diagnosis.CauseUnknown; {
	case isUnknown == (b.Diagnosis.Cause == diagnosis.CauseUnknown):
		return cmp.Compare(a.Totals.FailedAttempts()+a.Totals.Rejections(), b.Totals.FailedAttempts()+b.Totals.Rejections())
	case isUnknown:
		return -1
	}
	return 1
}

// analyzeOrigins sets the result's totals, origins and alerts.
func (r *Result) analyzeOrigins(origins []*originTotals, signals parsers.Signals, archive *timeline.Archive, reports map[string][]diagnosis.Report, span timeline.Span, options Options) {
	r.Origins = make([]*Origin, len(origins))
	var sum metrics.Totals
	var timelineSum timelineTotals
	var mu sync.Mutex
	detector := incidentDetector{Thresholds: options.Thresholds, privacy: options.Privacy, Start: span.Start, End: span.End, timeFormatter: r.TimeFormatter, visibleStart: span.Start}
	detector.runWorkers(len(origins), func(d *incidentDetector, i int) {
		o := d.analyzeOrigin(origins[i], archive.Parts(origins[i].name), reports[origins[i].name])
		d.addIncidentCharts(o)
		originTimeline, alerts := newTimelineTotals(&d.Series), d.listAlerts(o)
		o.Means = computeMeans(&o.Counts, originTimeline, origins[i].signals, span.Covered)
		o.archive, o.span = archive, span

		mu.Lock()
		defer mu.Unlock()
		r.Origins[i], r.Alerts = o, append(r.Alerts, alerts...)
		sum.Add(&origins[i].totals)
		timelineSum.add(originTimeline)
		signals |= origins[i].signals
	})
	r.Totals, r.signals, r.span = new(newCounts(&sum, signals)), signals, span
	r.means = computeMeans(r.Totals, &timelineSum, signals, span.Covered)
	r.sortOriginsAndAlerts()
}

// runWorkers calls visit concurrently for each index below count. Each worker has a copy of d,
// which must not have analyzed an origin.
func (d *incidentDetector) runWorkers(count int, visit func(d *incidentDetector, index int)) {
	var next atomic.Int64
	var group sync.WaitGroup
	for range min(runtime.GOMAXPROCS(0), 4) { // Each worker holds the steps of a whole log.
		group.Go(func() {
			worker := *d
			for i := next.Add(1) - 1; i < int64(count); i = next.Add(1) - 1 {
				visit(&worker, int(i))
			}
		})
	}
	group.Wait()
}

func (r *Result) sortOriginsAndAlerts() {
	slices.SortFunc(r.Origins, compareOrigins)
	slices.SortFunc(r.Alerts, func(a, b Alert) int {
		return cmp.Or(a.Start.Compare(b.Start), cmp.Compare(a.Origin, b.Origin), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Severity, b.Severity),
			cmp.Compare(a.Source, b.Source))
	})
}
