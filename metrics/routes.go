package metrics

import (
	"slices"

	"retry-exporter/metrics/glob"
	"retry-exporter/parsers"
)

// Route names the paths that match a glob, in which * stays within a segment and ** spans
// several.
type Route struct {
	Name    string `yaml:"name"`
	Pattern string `yaml:"pattern"`
}

// redactedPathMark precedes the name of a route, in place of a path. No request target starts
// with it.
const redactedPathMark = 0

// RedactPath returns a value that matches the same route as path, and holds nothing else of it.
func (a *Aggregator) RedactPath(path []byte) []byte {
	if len(a.options.Routes) == 0 || len(path) == 0 {
		return nil
	}
	return append([]byte{redactedPathMark}, a.matchRoute(path)...)
}

// matchRoute returns the name of the first route that matches the request target.
func (a *Aggregator) matchRoute(target []byte) string {
	routes := a.options.Routes
	if len(target) > 0 && target[0] == redactedPathMark {
		if i := slices.IndexFunc(routes, func(r Route) bool { return r.Name == string(target[1:]) }); i >= 0 {
			return routes[i].Name
		}
	}
	if a.routeMatcher == nil {
		patterns := make([]string, len(routes))
		for i, r := range routes {
			patterns[i] = r.Pattern
		}
		a.routeMatcher = glob.NewMatcher(patterns)
	}
	if i := a.routeMatcher.Match(parsers.ExtractPath(target)); i != glob.NoMatch {
		return routes[i].Name
	}
	return Other
}
