package metrics

import (
	"maps"
	"slices"
	"strings"
	"time"

	"retry-exporter/parsers"
)

// State is the part of an [Aggregator] that a checkpoint stores. Counters, histograms and signals
// are stored by name, so that a later release can add and reorder them.
type State struct {
	// CounterNames and HistogramNames name the elements of each series' Counters and Histograms.
	CounterNames   []string          `json:"counter_names"`
	HistogramNames []string          `json:"histogram_names"`
	Series         []SeriesState     `json:"series"`
	Baselines      []Baseline        `json:"baselines"`
	LimitHits      map[string]uint64 `json:"limit_hits"`
	RecentRequests RecentRequests    `json:"recent_requests"`
}

// SeriesState holds the totals of one origin and route.
type SeriesState struct {
	Origin string `json:"origin"`
	Route  string `json:"route,omitempty"`
	// Signals holds names, separated by spaces.
	Signals    string      `json:"signals"`
	Counters   []uint64    `json:"counters"`
	Histograms []Histogram `json:"histograms"`
	// Activity and RecentRecords are the origin's claim on its slot.
	Activity      float64       `json:"activity"`
	RecentRecords uint64        `json:"recent_records"`
	IdleTime      time.Duration `json:"idle_time"`
}

// listStoredSeries returns the catalog's series of one type, and their names.
func listStoredSeries(t Type) (names []string, series []*Series) {
	for _, f := range Families {
		for i := range f.Series {
			if f.Type == t {
				names, series = append(names, strings.TrimSuffix(f.Name+"/"+f.Series[i].Value, "/")), append(series, &f.Series[i])
			}
		}
	}
	return names, series
}

// SaveState returns a copy of the counters and baselines.
func (a *Aggregator) SaveState() State {
	a.duplicates.flushLookups()
	counterNames, counters := listStoredSeries(TypeCounter)
	histogramNames, histograms := listStoredSeries(TypeHistogram)
	state := State{CounterNames: counterNames, HistogramNames: histogramNames, Series: make([]SeriesState, len(a.series)),
		Baselines: a.ListBaselines(), LimitHits: a.LimitHits(), RecentRequests: a.duplicates.saveRecentRequests()}
	signalNames := map[parsers.Signals]string{}
	for i, c := range a.series {
		if _, found := signalNames[c.signals]; !found {
			signalNames[c.signals] = strings.Join(c.signals.Names(), " ")
		}
		s := &state.Series[i]
		*s = SeriesState{c.owner.name, c.route, signalNames[c.signals], make([]uint64, len(counters)), make([]Histogram, len(histograms)),
			c.owner.activity, c.owner.recentRecords, c.idleTime}
		for j, counter := range counters {
			s.Counters[j] = c.totals.counts[counter.counter]
		}
		for j, histogram := range histograms {
			s.Histograms[j] = *histogram.getHistogram(&c.totals)
		}
	}
	return state
}

// RestoreState loads state into an aggregator that has counted nothing. As in a reload, a series
// keeps only the given signals, and ends if the origins block or the limits now leave it out.
func (a *Aggregator) RestoreState(state State, signals parsers.Signals) {
	counterNames, counters := listStoredSeries(TypeCounter)
	histogramNames, histograms := listStoredSeries(TypeHistogram)
	for _, s := range state.Series {
		seriesSignals := parseSignals(s.Signals) & signals
		a.addSignals(seriesSignals)
		c := a.restoreSeries(s.Origin, s.Route)
		if c == nil {
			continue
		}
		c.signals |= seriesSignals
		c.owner.activity, c.owner.recentRecords, c.idleTime = s.Activity, s.RecentRecords, s.IdleTime
		for i, name := range state.CounterNames[:min(len(s.Counters), len(state.CounterNames))] {
			if j := slices.Index(counterNames, name); j >= 0 {
				c.totals.counts[counters[j].counter] = s.Counters[i]
			}
		}
		for i, name := range state.HistogramNames[:min(len(s.Histograms), len(state.HistogramNames))] {
			if j := slices.Index(histogramNames, name); j >= 0 {
				*histograms[j].getHistogram(&c.totals) = s.Histograms[i]
			}
		}
	}
	a.AddBaselines(state.Baselines)
	clear(a.limitHits)
	maps.Copy(a.limitHits, state.LimitHits)
	a.duplicates.restoreRecentRequests(state.RecentRequests)
}

func (a *Aggregator) restoreSeries(origin, route string) *originSeries {
	switch c := a.origins[origin].findSeries(route); {
	case c != nil:
		return c
	case origin == Other:
		return a.createSeries(origin, route)
	case a.options.Origins.findListed(origin) == nil && a.options.Origins.resolveName(origin) != origin:
		return nil
	}
	return a.claimSlot(origin, route)
}

func parseSignals(text string) (signals parsers.Signals) {
	names := strings.Fields(text)
	for signal := range parsers.AllSignals.All() {
		signals |= signal.If(slices.Contains(names, signal.Name()))
	}
	return signals
}

// ResetCounters sets every counter and histogram to 0, and keeps the series and their baselines.
func (a *Aggregator) ResetCounters() {
	a.duplicates.flushLookups()
	for _, c := range a.series {
		c.totals = Totals{}
	}
	clear(a.limitHits)
}
