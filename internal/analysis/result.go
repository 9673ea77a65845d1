// Package analysis finds each origin's incidents and alerts, in finished logs and in the
// recent minutes of live sources. Package report renders its results.
package analysis

import (
	"cmp"
	"slices"
	"time"

	"retry-exporter/internal/analysis/timeline"
	"retry-exporter/metrics"
	"retry-exporter/parsers"
	"retry-exporter/rules"
)

// Result is the analysis of finished logs. Its JSON is a public schema, in which null is a
// value whose signal the log lacks.
type Result struct {
	Summary  string `json:"summary"`
	Lines    uint64 `json:"lines"`
	Unparsed uint64 `json:"unparsed"`
	Skipped  uint64 `json:"skipped"`
	// Start and End are nil if no line has a time.
	Start *time.Time `json:"start"`
	End   *time.Time `json:"end"`
	// Totals is nil if there are several Sources, whose counts must not be added.
	Totals  *Counts        `json:"totals"`
	Sources []SourceTotals `json:"sources"`
	// Origins are the worst first, and Alerts the earliest first.
	Origins  []*Origin `json:"origins"`
	Alerts   []Alert   `json:"alerts"`
	Baseline *Baseline `json:"baseline"`
	// Missing names the signals that the recommended format has and the log's lacks.
	Missing []string `json:"missing_signals"`
	// Notes describe the limitations of the result.
	Notes []string `json:"notes"`
	Files []File   `json:"files"`

	// The remaining fields are for rendering.
	// SummaryLead is the prefix of Summary that gives the cause and its first step, or empty.
	SummaryLead    string          `json:"-"`
	MissingSignals parsers.Signals `json:"-"`
	TimeFormatter  TimeFormatter   `json:"-"`

	// means covers the whole log of a single source, which has signals and span.
	means   Means
	signals parsers.Signals
	span    timeline.Span
}

// File is one log that was read.
type File struct {
	Name     string `json:"name"`
	Format   string `json:"format,omitempty"`
	Lines    uint64 `json:"lines"`
	Unparsed uint64 `json:"unparsed"`
	Error    string `json:"error,omitempty"`
}

// Counts are the totals of one origin or of all.
type Counts struct {
	EdgeRequests     *uint64 `json:"edge_requests"`
	Attempts         *uint64 `json:"origin_attempts"`
	Retries          *uint64 `json:"retries"`
	Stale            *uint64 `json:"stale"`
	Coalesced        *uint64 `json:"coalesced"`
	EdgeFailed       *uint64 `json:"edge_failed"`
	Failures         *uint64 `json:"failures"`
	Rejections       *uint64 `json:"rejections"`
	BudgetRejections *uint64 `json:"budget_rejections"`
	Exhausted        *uint64 `json:"exhausted"`
	Hedges           *uint64 `json:"hedges"`
	UnsafeRetries    *uint64 `json:"unsafe_retries"`
	FrontRetries     *uint64 `json:"front_retries"`

	RetryRatio    OptionalFloat `json:"retry_ratio"`
	Amplification OptionalFloat `json:"amplification"`
	StaleRate     OptionalFloat `json:"stale_rate"`
	Causes        Causes        `json:"retry_causes"`
	// RetryLowerBound is set only if Retries is nil, and the log proves some.
	RetryLowerBound *RetryLowerBound `json:"retry_lower_bound,omitempty"`
}

// Causes counts retries by how the attempt before them ended.
type Causes map[string]uint64

// Origin holds one origin's totals and incidents.
type Origin struct {
	Name string `json:"origin"`
	SourceID
	Counts
	RetryEffect
	// Routes is nil if the source has none.
	Routes []Route `json:"routes,omitempty"`
	// State is the worst of its incidents.
	State State `json:"-"`
	// StateName is the name of State, or StatusUnknown's instead of Calm's if the retries have only a lower bound.
	StateName string `json:"state"`
	Peaks
	// Incidents are the earliest first.
	Incidents []*Incident `json:"incidents"`
	// Series is set by [Result.AddSeries].
	Series *Series `json:"series,omitempty"`

	Means Means `json:"-"`
	// Overview covers the whole log, and is nil if the origin has no steps.
	Overview *ChartData `json:"-"`

	signals parsers.Signals
	// archive and span are set only for a finished log.
	archive *timeline.Archive
	span    timeline.Span
}

// Peaks are the maxima over an interval.
type Peaks struct {
	PeakRatio         OptionalFloat `json:"peak_retry_ratio"`
	PeakAmplification OptionalFloat `json:"peak_amplification"`
	PeakConcurrency   OptionalFloat `json:"peak_concurrency"`
	PeakQueue         OptionalFloat `json:"peak_queue_seconds"`
}

// Incident is a sequence of anomalies at one origin, at most maxIncidentGapSeconds apart.
type Incident struct {
	State State `json:"state"`
	// Failover is set if RetryStorm fired for a failover, and nothing else paged.
	Failover bool `json:"failover"`
	// Diagnosis is nil if too few attempts failed for one.
	Diagnosis *Diagnosis `json:"diagnosis"`
	Period
	Peaks
	EdgeRequests uint64 `json:"edge_requests"`
	// EdgeFailed counts the requests that ended in a 5xx or were aborted.
	EdgeFailed *uint64 `json:"edge_failed"`
	Retries    *uint64 `json:"retries"`
	Causes     Causes  `json:"retry_causes"`
	// RetryLowerBound is as in [Counts].
	RetryLowerBound *RetryLowerBound `json:"retry_lower_bound,omitempty"`
	RetryEffect
	// Tiers is set if several sources have the origin, and is sorted by Start. FirstTier is its
	// first element, unless the second started in the same step.
	Tiers     []TierOnset `json:"tiers,omitempty"`
	FirstTier *SourceID   `json:"first_tier,omitempty"`
	Events    []Event     `json:"events"`
	// Findings describe the incident as a whole.
	Findings []string `json:"findings"`
	// Series is set by [Result.AddSeries], if Chart is.
	Series *Series `json:"series,omitempty"`

	// Chart is set only for the incidents that [Origin.SelectWorstIncidents] returns.
	Chart *ChartData `json:"-"`

	// failureText is the summary's sentence on the failures event, if there is one.
	failureText string
	// peakBoundRatio is the maximum of the lower bound in the windows of RetryStorm.
	peakBoundRatio OptionalFloat
}

// Period is the interval of an incident or alert. If it is Ongoing, End is the log's end.
type Period struct {
	Start   time.Time `json:"start"`
	End     time.Time `json:"end"`
	Ongoing bool      `json:"ongoing"`
}

// Event is a timestamped change during an incident.
type Event struct {
	Time time.Time `json:"time"`
	Kind string    `json:"kind"`
	Text string    `json:"text"`
	// Alert names the runbook, if there is one for it.
	Alert string `json:"alert,omitempty"`
}

// Alert is one firing of a paging alert, or of RetryStorm's warning.
type Alert struct {
	Name     string `json:"name"`
	Severity string `json:"severity"`
	Origin   string `json:"origin"`
	SourceID
	Period
}

// State is the severity of an incident or an origin.
type State uint8

// The states, in increasing severity. Strained is an early warning without any of the
// alerts that a result lists.
const (
	Calm State = iota
	Strained
	Warning
	Critical
)

func (s State) String() string {
	return [...]string{"calm", "strained", rules.Warning.String(), rules.Critical.String()}[s]
}

// MarshalText returns the state's name.
func (s State) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

const rejectionSignals = parsers.SignalNoHealthyHost | parsers.SignalOverflow | parsers.SignalRetryBudget | parsers.SignalRateLimit

func newCounts(t *metrics.Totals, signals parsers.Signals) Counts {
	// ifAvailable returns nil if the log has none of the signals in anyOf.
	ifAvailable := func(anyOf parsers.Signals, count uint64) *uint64 {
		if signals&anyOf == 0 {
			return nil
		}
		return &count
	}
	c := Counts{
		EdgeRequests:     ifAvailable(parsers.SignalEdgeRequests, t.EdgeRequests()),
		Attempts:         ifAvailable(parsers.SignalRetries, t.Attempts()),
		Retries:          ifAvailable(parsers.SignalRetries, t.Retries()),
		Stale:            ifAvailable(parsers.SignalStale, t.StaleResponses()),
		Coalesced:        ifAvailable(parsers.SignalCoalesced, t.CoalescedRequests()),
		EdgeFailed:       ifAvailable(parsers.SignalStatus, t.FailedEdgeRequests()),
		Failures:         ifAvailable(parsers.SignalFailures, t.FailedAttempts()),
		Rejections:       ifAvailable(rejectionSignals, t.Rejections()),
		BudgetRejections: ifAvailable(parsers.SignalRetryBudget, t.BudgetRejections()),
		Exhausted:        ifAvailable(parsers.SignalExhausted, t.ExhaustedFetches()),
		Hedges:           ifAvailable(parsers.SignalHedges, t.Hedges()),
		UnsafeRetries:    ifAvailable(parsers.SignalUnsafeRetries, t.UnsafeRetries()),
		FrontRetries:     ifAvailable(parsers.SignalFrontRetries, t.FrontRetries()),
		RetryLowerBound:  newRetryLowerBound(t.ExhaustedRequests(), t.EdgeRequests(), signals),
	}
	c.updateRatios()
	if signals.Has(parsers.SignalRetryCause) {
		c.Causes = Causes{}
		for i, n := range t.RetriesByCause() {
			c.Causes.addCause(i, n)
		}
	}
	return c
}

func (c *Counts) updateRatios() {
	c.RetryRatio = Divide(ConvertCount(c.Retries), ConvertCount(c.Attempts))
	c.Amplification = computeAmplification(c.RetryRatio)
	c.StaleRate = Divide(ConvertCount(c.Stale), ConvertCount(c.EdgeRequests))
}

func (c Causes) addCause(cause int, n uint64) {
	if n > 0 {
		c[metrics.Causes[cause]] += n
	}
}

// sumHarm returns the failed requests of the incidents, or 0 if they are too few to rank by.
func sumHarm(incidents ...*Incident) (failedCount uint64) {
	for _, incident := range incidents {
		if incident.EdgeFailed != nil {
			failedCount += *incident.EdgeFailed
		}
	}
	if failedCount < minSignificantCount {
		return 0
	}
	return failedCount
}

// compareIncidents sorts by descending failed requests, then state, retry count and duration.
func compareIncidents(a, b *Incident) int {
	return cmp.Or(cmp.Compare(sumHarm(b), sumHarm(a)), cmp.Compare(b.State, a.State), cmp.Compare(ConvertCount(b.Retries), ConvertCount(a.Retries)),
		cmp.Compare(b.End.Sub(b.Start), a.End.Sub(a.Start)))
}

// compareOrigins sorts by descending failed requests in incidents, and then by severity.
func compareOrigins(a, b *Origin) int {
	if order := cmp.Or(cmp.Compare(sumHarm(b.Incidents...), sumHarm(a.Incidents...)), cmp.Compare(b.State, a.State)); order != 0 {
		return order
	}
	order := 0
	if a.State != Calm {
		order = compareIncidents(a.SelectWorstIncidents()[0], b.SelectWorstIncidents()[0])
	}
	return cmp.Or(order, cmp.Compare(ConvertCount(b.Retries), ConvertCount(a.Retries)),
		cmp.Compare(ConvertCount(b.EdgeRequests), ConvertCount(a.EdgeRequests)), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Source, b.Source))
}

// maxDetailedIncidents is the number of incidents per origin that text and HTML show in
// detail.
const maxDetailedIncidents = 3

// SelectWorstIncidents returns up to maxDetailedIncidents incidents, the worst first.
func (o *Origin) SelectWorstIncidents() []*Incident {
	sorted := slices.SortedStableFunc(slices.Values(o.Incidents), compareIncidents)
	return sorted[:min(len(sorted), maxDetailedIncidents)]
}
