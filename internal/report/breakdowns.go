package report

import (
	"slices"

	"retry-exporter/internal/analysis"
)

// buildBreakdowns returns a table of the effect of retries on the affected origins, and one of
// each origin's routes.
func buildBreakdowns(r *analysis.Result, affected []*analysis.Origin) (tables []table) {
	effects := buildTable(affected, r.FormatOrigin, []column[*analysis.Origin]{
		{"Retries succeeded", func(o *analysis.Origin) analysis.OptionalFloat { return o.RetrySuccessRatio }, analysis.FormatPercent},
		{"Goodput/attempts", func(o *analysis.Origin) analysis.OptionalFloat { return o.GoodputRatio }, analysis.FormatPercent},
		{"Wasted time", func(o *analysis.Origin) analysis.OptionalFloat { return o.WastedSeconds }, analysis.FormatSeconds},
	})
	if effects.Title = "Effect of retries, whole log"; len(effects.Header) > 1 {
		tables = append(tables, effects)
	}
	withRoutes := slices.DeleteFunc(slices.Clone(r.Origins), func(o *analysis.Origin) bool { return o.Routes == nil })
	for _, o := range withRoutes[:min(len(withRoutes), maxDetailedOrigins)] {
		routes := buildTable(o.Routes, func(route analysis.Route) string { return route.Name }, []column[analysis.Route]{
			{"Requests", func(route analysis.Route) analysis.OptionalFloat { return analysis.ConvertCount(route.EdgeRequests) }, analysis.FormatNumber},
			{"Retries", func(route analysis.Route) analysis.OptionalFloat { return analysis.ConvertCount(route.Retries) }, analysis.FormatNumber},
			{"Ratio", func(route analysis.Route) analysis.OptionalFloat { return route.RetryRatio }, analysis.FormatPercent},
			{"Failed", func(route analysis.Route) analysis.OptionalFloat {
				return analysis.Divide(analysis.ConvertCount(route.EdgeFailed), analysis.ConvertCount(route.EdgeRequests))
			}, analysis.FormatPercent},
		})
		routes.Title, routes.Header[0] = "Routes of "+escapeNonPrintable(r.FormatOrigin(o)), "Route"
		tables = append(tables, routes)
	}
	return tables
}
