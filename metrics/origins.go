package metrics

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"time"
	"unsafe"

	"retry-exporter/metrics/diagnosis"
	"retry-exporter/parsers"
)

// Limits bound the state of one source.
type Limits struct {
	Origins int `yaml:"origins"`
	Series  int `yaml:"series"`
	// IdleExpiry is how long an origin's series are retained after its last line.
	IdleExpiry time.Duration `yaml:"idle_expiry"`
}

// DefaultLimits suit a public edge host, where clients control the Host header.
var DefaultLimits = Limits{Origins: 200, Series: 50_000, IdleExpiry: time.Hour}

// maxOriginLength is the length of the longest DNS name.
const maxOriginLength = 253

// maxResolvedNames bounds the cache of matches against the origins block.
const maxResolvedNames = 4096

// originState is one origin that has a slot in the table.
type originState struct {
	name   string
	listed *ListedOrigin
	series []*originSeries
	// recentRecords counts the records since the candidates were last reset.
	recentRecords uint64
	// activity counts records too, and decays with activityHalfLife.
	activity float64
}

func (o *originState) getLabels() map[string]string {
	if o.listed == nil {
		return nil
	}
	return o.listed.Labels
}

// originSeries is the state of one origin and route.
type originSeries struct {
	owner *originState
	// route is the series' key within its origin: a route, and then any workload.
	route     string
	signals   parsers.Signals
	totals    Totals
	window    minuteWindow
	estimator QueueEstimator
	estimate  QueueEstimate
	tracker   diagnosis.Tracker
	// idleTime is the wall-clock time since the last line.
	idleTime time.Duration
	// declared series come from the proxy's configuration, and never expire.
	declared bool
}

// lookUpSeries returns the originSeries for a logged name and a route: that of the name's
// origin if it has or acquires a slot, and otherwise that of Other.
func (a *Aggregator) lookUpSeries(logged []byte, route string) *originSeries {
	if c := a.origins[string(logged)].findSeries(route); c != nil {
		return c
	}
	name := a.resolveName(logged)
	if name != Other {
		if c := a.origins[name].findSeries(route); c != nil {
			return c
		}
		if c := a.claimSlot(name, route); c != nil {
			return c
		}
	}
	return a.getOtherSeries()
}

// resolveName returns the origin label for a name as it was logged. The result
// may point into logged.
func (a *Aggregator) resolveName(logged []byte) string {
	name := unsafe.String(unsafe.SliceData(logged), min(len(logged), maxOriginLength))
	name = cmp.Or(strings.ToValidUTF8(name, "\uFFFD"), parsers.UnknownOrigin)
	if a.options.Origins == nil {
		return name
	}
	resolved, cached := a.resolvedNames[name]
	if !cached {
		if len(a.resolvedNames) >= maxResolvedNames {
			clear(a.resolvedNames)
		}
		name = strings.Clone(name)
		resolved = a.options.Origins.resolveName(name)
		a.resolvedNames[name] = resolved
	}
	return resolved
}

// findSeries returns nil if o is nil or has no originSeries for route.
func (o *originState) findSeries(route string) *originSeries {
	if o != nil {
		for _, c := range o.series {
			if c.route == route {
				return c
			}
		}
	}
	return nil
}

// getDefaultRoute returns the route of a count that has no request path.
func (a *Aggregator) getDefaultRoute() string {
	if len(a.options.Routes) > 0 {
		return Other
	}
	return ""
}

func (a *Aggregator) getOtherSeries() *originSeries {
	if c := a.origins[Other].findSeries(a.getDefaultRoute()); c != nil {
		return c
	}
	return a.createSeries(Other, a.getDefaultRoute())
}

func (a *Aggregator) createSeries(name, route string) *originSeries {
	origin := a.origins[name]
	if origin == nil {
		origin = &originState{name: strings.Clone(name), listed: a.options.Origins.findListed(name)}
		a.origins[origin.name] = origin
	}
	c := &originSeries{owner: origin, route: route, estimate: unknownEstimate}
	c.window.onClose = func(m *Minute) {
		if a.options.OnMinuteClosed != nil {
			a.options.OnMinuteClosed(origin.name, m)
		}
	}
	if a.options.OnDiagnosis != nil {
		c.tracker.OnReport = func(report diagnosis.Report) { a.options.OnDiagnosis(origin.name, report) }
	}
	origin.series, a.series = append(origin.series, c), append(a.series, c)
	a.claimBaseline(c)
	return c
}

func (a *Aggregator) removeOrigin(origin *originState) {
	delete(a.origins, origin.name)
	a.series = slices.DeleteFunc(a.series, func(c *originSeries) bool { return c.owner == origin })
}

// DeclarePool creates the series of a pool from the proxy's config before its first request,
// if a slot is free, so that a restart appears as a counter reset.
func (a *Aggregator) DeclarePool(pool string, signals parsers.Signals) {
	a.addSignals(signals)
	name, route := a.resolveName([]byte(pool)), a.getDefaultRoute()
	c := a.origins[name].findSeries(route)
	if name == Other || c == nil && a.findExceededLimit(name) != "" {
		return
	}
	if c == nil {
		c = a.createSeries(name, route)
	}
	if !c.declared {
		a.idlePools = append(a.idlePools, c.owner)
	}
	c.signals |= signals
	c.declared = true
}

// expireIdleSeries decays each origin's activity, and deletes the series that have been
// idle for longer than Limits.IdleExpiry.
func (a *Aggregator) expireIdleSeries(elapsed time.Duration) {
	decay := math.Exp2(-float64(elapsed) / float64(activityHalfLife))
	for _, origin := range a.origins {
		origin.activity *= decay
	}
	a.idlePools = a.idlePools[:0]
	a.series = slices.DeleteFunc(a.series, func(c *originSeries) bool {
		if c.declared && c.owner.activity < idleActivity {
			a.idlePools = append(a.idlePools, c.owner)
		}
		if c.idleTime += elapsed; c.idleTime <= a.options.Limits.IdleExpiry || c.declared {
			return false
		}
		c.window.closeBefore(maxMinute)
		if c.owner.series = slices.DeleteFunc(c.owner.series, func(other *originSeries) bool { return other == c }); len(c.owner.series) == 0 {
			delete(a.origins, c.owner.name)
		}
		return true
	})
}
