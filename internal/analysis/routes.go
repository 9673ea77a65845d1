package analysis

import (
	"cmp"
	"slices"

	"retry-exporter/internal/pipeline"
	"retry-exporter/metrics"
	"retry-exporter/parsers"
)

// Route holds the totals of one configured route of an origin.
type Route struct {
	Name string `json:"route"`
	Counts
}

// routeCounter counts records by origin and route. It is separate from the replay's aggregator,
// which has no routes, so that a diagnosis compares an endpoint with the whole origin.
type routeCounter struct{ aggregator *metrics.Aggregator }

func newRouteCounter(spec *pipeline.Spec) routeCounter {
	if len(spec.Routes) == 0 {
		return routeCounter{}
	}
	return routeCounter{metrics.NewAggregator(metrics.Options{Limits: spec.Limits, Routes: spec.Routes, Origins: spec.Origins, Replay: true})}
}

// addRecord assumes every signal. addRoutes discards those that the origin's log lacks.
func (c routeCounter) addRecord(r *parsers.Record) {
	if c.aggregator != nil {
		c.aggregator.Add(r, parsers.AllSignals)
	}
}

// addRoutes sets each origin's routes, sorted by descending failed requests and then retries.
func (c routeCounter) addRoutes(origins []*Origin) {
	if c.aggregator == nil {
		return
	}
	originsByName := map[string]*Origin{}
	for _, o := range origins {
		originsByName[o.Name] = o
	}
	for _, s := range c.aggregator.Snapshots() {
		if o := originsByName[s.Origin]; o != nil {
			o.Routes = append(o.Routes, Route{s.Route, newCounts(&s.Totals, o.signals)})
		}
	}
	for _, o := range origins {
		slices.SortFunc(o.Routes, func(a, b Route) int {
			return cmp.Or(cmp.Compare(ConvertCount(b.EdgeFailed), ConvertCount(a.EdgeFailed)),
				cmp.Compare(ConvertCount(b.Retries), ConvertCount(a.Retries)), cmp.Compare(a.Name, b.Name))
		})
	}
}
