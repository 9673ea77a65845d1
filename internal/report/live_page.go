package report

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"retry-exporter/internal/analysis"
	"retry-exporter/internal/csp"
	"retry-exporter/metrics"
)

// The number of origins that the live page lists above its charts, and that it charts by
// default.
const (
	maxTopOrigins     = 8
	maxChartedOrigins = 3
)

type livePage struct {
	Headline           headline
	OriginCounts, AsOf string
	Notice             string
	// Problems are those of every source, without the one in Headline.
	Problems []sourceProblem
	Query    LiveQuery
	// AllOriginsLink is set if Query selects an origin, and UnknownOrigin if no origin matches.
	AllOriginsLink, UnknownOrigin string
	// FilterResult is set if Query has a filter.
	FilterResult   string
	Top, Remainder originTable
	Sections       []reportSection
	Sources        []liveSource
	// MetricsLink is relative, so that the page works under a reverse proxy's prefix.
	MetricsLink string
	Scripts     csp.Scripts
}

// LivePageOptions configure [WriteLivePage].
type LivePageOptions struct {
	Query LiveQuery
	// MetricsPath is the absolute path of the metrics on the page's server.
	MetricsPath string
	// Notice, if set, is shown at the top of the page.
	Notice string
}

// WriteLivePage writes snapshot and the health of its sources as the page at the root of a server
// that has the runbooks at /runbooks/.
func WriteLivePage(w io.Writer, snapshot *analysis.LiveSnapshot, sources []analysis.SourceHealth, options LivePageOptions) error {
	return loadTemplates().ExecuteTemplate(w, "live", liveView{snapshot, sources}.buildPage(options))
}

// liveView is the data that the live page formats.
type liveView struct {
	*analysis.LiveSnapshot
	sources []analysis.SourceHealth
}

func (v liveView) buildPage(options LivePageOptions) livePage {
	p := livePage{OriginCounts: formatOriginCounts(v.Origins), MetricsLink: "." + options.MetricsPath, Notice: options.Notice,
		Query: options.Query, Scripts: csp.Scripts{chartScript, refreshScript}}
	if v.End > 0 {
		p.AsOf = time.Unix(v.End, 0).UTC().Format(time.DateTime + " MST")
	}
	for i := range v.sources {
		p.Sources = append(p.Sources, buildLiveSource(&v.sources[i]))
		p.Problems = append(p.Problems, findSourceProblems(&v.sources[i], &v.Thresholds)...)
	}
	p.Headline = v.buildHeadline(p.Problems)
	p.Problems = slices.DeleteFunc(p.Problems, func(problem sourceProblem) bool { return problem.Text == p.Headline.Text })
	v.addOriginTables(&p)
	v.addSections(&p)
	return p
}

// addSections adds the selected origin, of every source unless the query names one, or else the worst origins.
func (v liveView) addSections(p *livePage) {
	query := p.Query
	for i, o := range v.Origins {
		isCharted := i == 0 || i < maxChartedOrigins && o.Status >= analysis.StatusRecovered
		if query.Origin != "" {
			isCharted = o.Name == query.Origin && (query.Source == "" || o.Source == query.Source)
		}
		if isCharted {
			p.Sections = append(p.Sections, v.buildSection(o, o == p.Headline.origin))
		}
	}
	if query.Origin == "" {
		return
	}
	if p.Sections == nil {
		p.UnknownOrigin = escapeNonPrintable(query.Origin)
		if query.Source != "" {
			p.UnknownOrigin += " in the source " + escapeNonPrintable(query.Source)
		}
	}
	query.Source, query.Origin = "", ""
	p.AllOriginsLink = query.buildLink()
}

// formatOriginCounts returns the number of origins, and of those with each status but calm.
func formatOriginCounts(origins []*analysis.LiveOrigin) string {
	var counts [analysis.StatusCritical + 1]uint64
	for _, o := range origins {
		counts[o.Status]++
	}
	var parts []string
	for i, count := range slices.Backward(counts[:]) {
		if status := analysis.Status(i); count > 0 && status != analysis.StatusCalm {
			parts = append(parts, analysis.FormatCount(count)+" "+status.String())
		}
	}
	text := analysis.FormatPlural(uint64(len(origins)), "origin")
	if parts != nil {
		text += " (" + strings.Join(parts, ", ") + ")"
	}
	return text
}

// buildSection omits the harm and the runbook if the headline has them.
func (v liveView) buildSection(o *analysis.LiveOrigin, isInHeadline bool) reportSection {
	section := reportSection{Origin: escapeNonPrintable(o.Name)}
	if n := len(o.Incidents); n > 0 {
		section = buildSection(o.Name, o.Incidents[n-1], o.Overview.TimeFormatter)
	}
	section.Label, section.Source, section.chartData = o.Status.String(), escapeNonPrintable(o.Source), o.Overview
	section.TimeRange = describeIncidentTime(o) + describeRatio(o)
	if o.Name == metrics.Other {
		section.TimeRange += " It holds " + v.describeOther(o.Source) + "."
	}
	if o.Harm != analysis.HarmNone && !isInHeadline {
		section.Harm, section.Runbook = v.describeHarm(o)
	}
	switch {
	case o.Diagnosis != nil:
		section.Diagnosis = buildDiagnosisView(o.Diagnosis)
		if o.Diagnosis.Endpoints == nil && !v.Privacy.ShowEndpoints {
			section.DiagnosisNote = "The exporter lists failing endpoints only if it runs with --show-endpoints."
		}
	case section.Diagnosis != nil:
		section.DiagnosisNote = "This is the diagnosis of the last incident, and not of the present."
	case o.Status.IsTrouble() && len(o.FailingHosts) == 0:
		section.DiagnosisNote = "There is no diagnosis, since too few attempts have failed."
	}
	return section
}

func describeIncidentTime(o *analysis.LiveOrigin) string {
	span := analysis.FormatDuration(analysis.LiveSpan)
	switch {
	case o.Overview == nil:
		return "No request in the last " + span + "."
	case o.Silence != nil:
		return "Silent since " + o.Overview.TimeFormatter.Format(o.Silence.Start) + "."
	case len(o.Incidents) == 0 && o.Status.IsTrouble():
		return "No alert has fired."
	case len(o.Incidents) == 0:
		return "No incident in the time shown."
	}
	switch incident := o.Incidents[len(o.Incidents)-1]; {
	case !incident.Ongoing:
		return "The last incident ended at " + o.Overview.TimeFormatter.Format(incident.End) + "."
	case incident.End.Sub(incident.Start) > analysis.LiveSpan:
		return "In trouble for over " + span + "."
	case incident.Start.Unix() <= o.Overview.Start:
		return "In trouble since " + o.Overview.TimeFormatter.Format(incident.Start) + ", where this page's history begins, or earlier."
	default:
		return "In trouble since " + o.Overview.TimeFormatter.Format(incident.Start) + "."
	}
}

// describeRatio returns a sentence with a leading space, or "" if the log has no attempts.
func describeRatio(o *analysis.LiveOrigin) string {
	switch {
	case o.Current.RetryRatio.IsKnown():
		return fmt.Sprintf(" The retry ratio of the last %s is %s.", formatWindow(getRatioWindow(o)), analysis.FormatPercent(o.Current.RetryRatio))
	case o.Retries != nil:
		return " Its attempts are too few now for a retry ratio."
	}
	return ""
}
