package mitigate

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"retry-exporter/internal/mitigate/driver"
	"retry-exporter/metrics"
	"retry-exporter/metrics/diagnosis"
	"retry-exporter/parsers"
)

// assessment is what the exporter shows about the target of a step.
type assessment struct {
	OriginReport
	target driver.Target
	// owner identifies the alert that asks for the step. It is empty for the operator.
	owner  string
	source string
	// isSelected accepts the origin labels of target.
	isSelected func(origin string) bool
	// loggedOrigins lists every origin that the exporter has.
	loggedOrigins []string
	traffic       []traffic
	// exporterErr is set if the exporter could not be read.
	exporterErr error
}

func isReservedOrigin(name string) bool {
	return name == metrics.Other || name == parsers.LocalOrigin || name == parsers.UnknownOrigin
}

// buildTarget adds the names that listed gives origin. An exact name wins over a glob,
// and an earlier glob over a later one.
func buildTarget(origin string, listed []metrics.ListedOrigin) driver.Target {
	target := driver.Target{Origin: origin}
	index := slices.IndexFunc(listed, func(l metrics.ListedOrigin) bool { return strings.EqualFold(l.Name, origin) })
	if index < 0 {
		return target
	}
	for i, entry := range listed {
		for _, alias := range append([]string{entry.Name}, entry.Match...) {
			switch isGlob := alias != entry.Name && strings.ContainsAny(alias, `*?[{\`); {
			case i == index && isGlob:
				target.Globs = append(target.Globs, alias)
			case i == index && alias != entry.Name:
				target.Names = append(target.Names, alias)
			case i < index || i > index && !isGlob:
				target.ExcludedGlobs = append(target.ExcludedGlobs, alias)
			}
		}
	}
	if target.Globs == nil {
		target.ExcludedGlobs = nil
	}
	return target
}

// assessOrigin reads the exporter's view of origin, or of all origins if it is empty.
// With needsTraffic it samples the counters, which takes seconds.
func (s *session) assessOrigin(ctx context.Context, origin, source string, needsTraffic bool) (*assessment, error) {
	if isReservedOrigin(origin) {
		return nil, driver.Unsupportedf("%s is the exporter's name for requests without an origin of their own: name a real origin, or give --all-origins", origin)
	}
	a := &assessment{OriginReport: OriginReport{Origin: origin}, target: buildTarget(origin, s.ListedOrigins), source: source}
	labels := []string{origin}
	a.isSelected = func(name string) bool {
		return origin == "" || slices.ContainsFunc(labels, func(label string) bool { return strings.EqualFold(label, name) })
	}
	first, err := s.scrapeExporter(ctx, source)
	if a.exporterErr = err; err != nil {
		return a, context.Cause(ctx)
	}
	a.loggedOrigins = slices.DeleteFunc(slices.Sorted(maps.Keys(first.origins)), isReservedOrigin)
	if origin != "" && !slices.ContainsFunc(a.loggedOrigins, a.isSelected) {
		// The proxy may log the origin under another name.
		plan, err := s.driver.Plan(ctx, driver.Control{Kind: driver.KindCap, Target: a.target, Value: 1})
		if err != nil && !isUnsupported(err) {
			return nil, err
		}
		labels = append(labels, plan.LoggedNames...)
	}
	if a.target.IsLogged = slices.ContainsFunc(a.loggedOrigins, a.isSelected); !a.target.IsLogged || !needsTraffic {
		return a, nil
	}
	if a.traffic, a.exporterErr = s.sampleTraffic(ctx, source, first, a.isSelected); origin == "" || len(a.traffic) == 0 {
		return a, context.Cause(ctx)
	}
	t := a.traffic[0]
	a.Cause, a.FailingHosts = t.latest.cause, t.latest.failingHosts
	hostCount, err := s.driver.CountHosts(ctx, a.target)
	if err != nil {
		return nil, err
	}
	if concurrency, isKnown := t.estimateHealthyConcurrency(); isKnown {
		a.HealthyConcurrency, a.SuggestedCap = math.Round(concurrency*10)/10, suggestCap(concurrency, t.countLiveHosts(hostCount))
	}
	s.recordOrigin(a.OriginReport)
	return a, nil
}

// hasFailingHost reports whether the origin's only known fault is in some of its hosts.
func (a *assessment) hasFailingHost() bool {
	return len(a.FailingHosts) > 0 && (a.Cause == diagnosis.CauseHost || a.Cause == "")
}

// hasPartialFault reports whether the failures are confined to one endpoint or client, for which a cap is no remedy.
func (a *assessment) hasPartialFault() bool {
	return a.Cause == diagnosis.CauseEndpoint || a.Cause == diagnosis.CauseClient
}

// explainMissingData returns why the exporter gives no figure for the target. It returns
// reasonWithTraffic if the exporter does show requests.
func (a *assessment) explainMissingData(reasonWithTraffic string) string {
	const maxListedOrigins = 10
	switch {
	case a.exporterErr != nil:
		return a.exporterErr.Error()
	case !a.target.IsLogged && len(a.loggedOrigins) > 0:
		return fmt.Sprintf("the exporter has no origin %s; its origins include %q", a.target, a.loggedOrigins[:min(len(a.loggedOrigins), maxListedOrigins)])
	case sumDeltas(a.traffic, counterSuccesses, counterFailures) == 0:
		return fmt.Sprintf("the exporter shows no requests to %s", a.target)
	}
	return reasonWithTraffic
}
