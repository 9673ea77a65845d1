package report

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"retry-exporter/internal/analysis"
	"retry-exporter/metrics"
)

// LiveQuery holds the parameters of the live page's URL.
type LiveQuery struct {
	// Origin selects the origin that is shown in detail. An empty Source matches every source.
	Source, Origin string
	// Filter holds words that each listed origin has in its name, source or status, in any letter case.
	Filter string
	// Sort is a column's name, after a minus sign if its order is reversed. The default is the worst first.
	Sort string
}

// ParseLiveQuery ignores unknown parameters.
func ParseLiveQuery(values url.Values) LiveQuery {
	return LiveQuery{values.Get("source"), values.Get("origin"), values.Get("filter"), values.Get("sort")}
}

// buildLink returns a URL that is relative to the page.
func (q LiveQuery) buildLink() string {
	values := url.Values{}
	for name, value := range map[string]string{"source": q.Source, "origin": q.Origin, "filter": q.Filter, "sort": q.Sort} {
		if value != "" {
			values.Set(name, value)
		}
	}
	return "?" + values.Encode()
}

const (
	originColumn = "Origin"
	stateColumn  = "State"
)

var liveColumns = []column[*analysis.LiveOrigin]{
	{"Retry ratio", func(o *analysis.LiveOrigin) analysis.OptionalFloat { return o.Current.RetryRatio }, analysis.FormatPercent},
	{"Ratio window", getRatioWindow, formatWindow},
	{"Requests/s", func(o *analysis.LiveOrigin) analysis.OptionalFloat { return o.Current.RequestRate }, analysis.FormatNumber},
	{"Failed", func(o *analysis.LiveOrigin) analysis.OptionalFloat { return o.Current.FailedRatio }, analysis.FormatPercent},
	{"Queue", func(o *analysis.LiveOrigin) analysis.OptionalFloat { return o.Current.QueueSeconds }, analysis.FormatSeconds},
	{"Concurrency", func(o *analysis.LiveOrigin) analysis.OptionalFloat { return o.Current.Concurrency }, analysis.FormatNumber},
	{"Stale", func(o *analysis.LiveOrigin) analysis.OptionalFloat { return o.Current.StaleRate }, analysis.FormatPercent},
}

// getRatioWindow returns the seconds that the origin's retry ratio covers.
func getRatioWindow(o *analysis.LiveOrigin) analysis.OptionalFloat {
	if !o.Current.RetryRatio.IsKnown() {
		return analysis.Unknown
	}
	return analysis.OptionalFloat(o.LastStep.RatioSeconds)
}

func formatWindow(seconds analysis.OptionalFloat) string {
	if !seconds.IsKnown() {
		return analysis.UnknownText
	}
	return analysis.FormatDuration(time.Duration(seconds) * time.Second)
}

// selectOrigins returns the origins that match q.Filter, in the order of q.Sort. An unknown value
// is last in either direction.
func (q LiveQuery) selectOrigins(origins []*analysis.LiveOrigin) []*analysis.LiveOrigin {
	words := strings.Fields(strings.ToLower(q.Filter))
	selected := slices.DeleteFunc(slices.Clone(origins), func(o *analysis.LiveOrigin) bool {
		return slices.ContainsFunc(words, func(word string) bool {
			return !strings.Contains(strings.ToLower(o.Name+" "+o.Source+" "+o.Status.String()), word)
		})
	})
	columnName, isReversed := strings.CutPrefix(q.Sort, "-")
	if columnName == originColumn {
		slices.SortStableFunc(selected, func(a, b *analysis.LiveOrigin) int {
			return cmp.Compare(strings.ToLower(a.Name), strings.ToLower(b.Name))
		})
	}
	sign := analysis.OptionalFloat(1)
	if isReversed {
		slices.Reverse(selected)
		sign = -1
	}
	for _, c := range liveColumns {
		if c.name == columnName {
			slices.SortStableFunc(selected, func(a, b *analysis.LiveOrigin) int { return cmp.Compare(sign*c.getValue(b), sign*c.getValue(a)) })
		}
	}
	return selected
}

// addSortLink makes header sort by its column, or reverse the order if the table is sorted by it.
func (q LiveQuery) addSortLink(header *columnHeader) {
	columnName, isReversed := strings.CutPrefix(cmp.Or(q.Sort, stateColumn), "-")
	if q.Sort = header.Name; columnName == header.Name {
		if header.SortOrder = "descending"; isReversed != (columnName == originColumn) {
			header.SortOrder = "ascending"
		}
		if !isReversed {
			q.Sort = "-" + q.Sort
		}
	}
	header.SortLink = q.buildLink() + "#origins"
}

// addOriginTables splits the origins around the charts, unless the query selects or sorts any.
func (v liveView) addOriginTables(p *livePage) {
	selected := p.Query.selectOrigins(v.Origins)
	origins := make([]*analysis.Origin, len(selected))
	for i, o := range selected {
		origins[i] = o.Origin
	}
	t := buildOriginTable(buildTable(selected, func(o *analysis.LiveOrigin) string { return o.Name }, liveColumns), origins)
	p.Query.addSortLink(&t.Origin)
	p.Query.addSortLink(&t.State)
	for i := range t.Header {
		p.Query.addSortLink(&t.Header[i])
	}
	for i, o := range selected {
		row, query := &t.Rows[i], p.Query
		query.Source, query.Origin = o.Source, o.Name
		row.Key, row.Label, row.Link = o.Source+" "+o.Name, o.Status.String(), query.buildLink()
		if len(v.sources) > 1 {
			row.Source = escapeNonPrintable(o.Source)
		}
		if o.Name == metrics.Other {
			row.Note = v.describeOther(o.Source)
		}
	}
	p.Top = t
	if p.Query == (LiveQuery{}) && len(t.Rows) > maxTopOrigins {
		p.Remainder = t
		p.Top.Rows, p.Remainder.Rows = t.Rows[:maxTopOrigins], t.Rows[maxTopOrigins:]
	}
	if p.Query.Filter != "" {
		p.FilterResult = fmt.Sprintf("%d of %s", len(selected), analysis.FormatPlural(uint64(len(v.Origins)), "origin"))
	}
}
