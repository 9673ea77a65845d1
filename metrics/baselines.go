package metrics

import (
	"slices"
	"time"

	"retry-exporter/metrics/diagnosis"
)

// Baseline is what one origin and route has learned about its usual state.
type Baseline struct {
	Origin string                 `json:"origin"`
	Route  string                 `json:"route,omitempty"`
	Queue  QueueBaseline          `json:"queue"`
	Load   diagnosis.LoadBaseline `json:"load"`
}

// ListBaselines returns the baseline of every series, and those that still await their series.
func (a *Aggregator) ListBaselines() []Baseline {
	baselines := slices.Clone(a.unclaimedBaselines)
	for _, c := range a.series {
		baselines = append(baselines, Baseline{c.owner.name, c.route, c.estimator.GetBaseline(), c.tracker.GetLoadBaseline()})
	}
	return baselines
}

// AddBaselines gives each baseline to its series, now or when the series is created. It replaces
// only a baseline with a shorter history.
func (a *Aggregator) AddBaselines(baselines []Baseline) {
	for _, b := range baselines {
		if c := a.origins[b.Origin].findSeries(b.Route); c != nil {
			c.adoptBaseline(b)
		} else if len(a.unclaimedBaselines) < a.options.Limits.Series/max(a.seriesPerRoute, 1) {
			a.unclaimedBaselines = append(a.unclaimedBaselines, b)
		}
	}
}

// claimBaseline gives a new series the baseline that awaits it, if there is one.
func (a *Aggregator) claimBaseline(c *originSeries) {
	a.unclaimedBaselines = slices.DeleteFunc(a.unclaimedBaselines, func(b Baseline) bool {
		isMatch := b.Origin == c.owner.name && b.Route == c.route
		if isMatch {
			c.adoptBaseline(b)
		}
		return isMatch
	})
}

// expireBaselines drops the baselines whose series did not appear within Limits.IdleExpiry.
func (a *Aggregator) expireBaselines(elapsed time.Duration) {
	if a.unclaimedTime += elapsed; a.unclaimedTime > a.options.Limits.IdleExpiry {
		a.unclaimedBaselines, a.unclaimedTime = nil, 0
	}
}

func (c *originSeries) adoptBaseline(b Baseline) {
	if b.Queue.QuietSlots > c.estimator.GetBaseline().QuietSlots {
		c.estimator.SetBaseline(b.Queue)
		c.estimate.QueueBaseline = b.Queue
	}
	if b.Load.Seconds > c.tracker.GetLoadBaseline().Seconds {
		c.tracker.SetLoadBaseline(b.Load)
	}
}
