// Package report renders the results of package analysis as text, JSON, an HTML
// file and the live page.
package report

import (
	"fmt"
	"slices"
	"strings"

	"retry-exporter/internal/analysis"
	"retry-exporter/parsers"
)

// maxDetailedOrigins is the number of origins that text and HTML show in detail.
const maxDetailedOrigins = 10

// reportView is the formatted content that the text and HTML reports share.
type reportView struct {
	// SummaryDetail follows Summary if that gives a diagnosis.
	Summary, SummaryDetail string
	// Facts describe the input.
	Facts       []string
	Sections    []reportSection
	OmittedNote string
	Comparisons []table
	// Breakdowns hold the effect of retries, and the routes, of the origins that are shown in detail.
	Breakdowns []table
	Origins    table
	Notes      []string
	Missing    []missingSignal
}

// reportSection shows one incident, or the whole span of a calm origin.
type reportSection struct {
	Origin, TimeRange string
	// Label is the name of the state.
	Label     string
	Diagnosis *diagnosisView
	Events    []formattedEvent
	Findings  []string
	// Source, Harm and Runbook are set on the live page only. Runbook is an alert's name.
	Source, Harm, Runbook string
	// DiagnosisNote says what limits the diagnosis, or why there is none.
	DiagnosisNote string
	chartData     *analysis.ChartData
}

type formattedEvent struct {
	analysis.Event
	FormattedTime string
}

type table struct {
	Title  string
	Header []string
	Rows   [][]string
}

type missingSignal struct{ Name, Meaning string }

func describeMissingSignals(signals parsers.Signals) (all []missingSignal) {
	for s := range signals.All() {
		all = append(all, missingSignal{s.Name(), s.Description()})
	}
	return all
}

func buildView(r *analysis.Result) *reportView {
	v := &reportView{Summary: escapeNonPrintable(r.Summary), Facts: describeInput(r), Origins: buildTotalsTable(r), Missing: describeMissingSignals(r.MissingSignals)}
	if r.SummaryLead != "" {
		v.Summary, v.SummaryDetail = escapeNonPrintable(r.SummaryLead), escapeNonPrintable(strings.TrimPrefix(r.Summary, r.SummaryLead+" "))
	}
	affected := r.OriginsWithIncidents()
	detailed := affected[:min(len(affected), maxDetailedOrigins)]
	omittedCount := 0
	for i, o := range affected {
		omittedCount += len(o.Incidents)
		if i < len(detailed) {
			for _, incident := range o.SelectWorstIncidents() {
				v.Sections, omittedCount = append(v.Sections, buildSection(r.FormatOrigin(o), incident, r.TimeFormatter)), omittedCount-1
			}
		}
	}
	if omittedCount > 0 {
		v.OmittedNote = fmt.Sprintf("Not shown: %s. --output=json has them all, and --since and --until narrow the time.", analysis.FormatPlural(uint64(omittedCount), "lesser incident"))
	}
	v.Breakdowns = buildBreakdowns(r, detailed)
	if b := r.Baseline; b != nil {
		if b.Totals != nil {
			v.addComparison("All origins", *b.Totals)
		}
		for i := 0; i < len(detailed) && len(r.Origins) > 1; i++ {
			v.addComparison(escapeNonPrintable(r.FormatOrigin(detailed[i])), b.Origins[i])
		}
	}
	for _, note := range r.Notes {
		v.Notes = append(v.Notes, escapeNonPrintable(note))
	}
	return v
}

func (v *reportView) addComparison(title string, c analysis.Comparison) {
	if c.Baseline == nil {
		v.Notes = append(v.Notes, title+" is not in the baseline.")
		return
	}
	columnName := "Incident"
	if c.IncidentPeriod == nil {
		columnName = "Whole log"
	}
	v.Comparisons = append(v.Comparisons, table{title, []string{"", "Baseline", columnName, "Change"}, buildComparisonRows(c)})
}

func buildSection(originName string, incident *analysis.Incident, c analysis.TimeFormatter) reportSection {
	section := reportSection{Origin: escapeNonPrintable(originName), TimeRange: formatInterval(incident.Start, incident.End), Label: incident.State.String(),
		Diagnosis: buildDiagnosisView(incident.Diagnosis), chartData: incident.Chart}
	for _, finding := range incident.Findings {
		section.Findings = append(section.Findings, escapeNonPrintable(finding))
	}
	for _, e := range incident.Events {
		section.Events = append(section.Events, formattedEvent{Event: e, FormattedTime: c.Format(e.Time)})
	}
	return section
}

func describeInput(r *analysis.Result) []string {
	var formats []string
	for _, f := range r.Files {
		if f.Format != "" && !slices.Contains(formats, f.Format) {
			formats = append(formats, f.Format)
		}
	}
	inputText := fmt.Sprintf("%s in %s", analysis.FormatPlural(r.Lines, "line"), analysis.FormatPlural(uint64(len(r.Files)), "file"))
	if len(formats) > 0 {
		inputText += " (" + strings.Join(formats, ", ") + ")"
	}
	facts := []string{inputText}
	for _, s := range r.Sources {
		text := describeTotals(s.Totals)
		if len(r.Sources) > 1 {
			text = escapeNonPrintable(s.FormatSource()) + ": " + text
		}
		facts = append(facts, text)
	}
	if r.Start != nil {
		facts = slices.Insert(facts, 0, formatInterval(*r.Start, *r.End))
	}
	if b := r.Baseline; b != nil && b.Start != nil {
		facts = append(facts, "Baseline: "+formatInterval(*b.Start, *b.End))
	}
	return facts
}

func describeTotals(t analysis.Counts) string {
	var counts []string
	if t.EdgeRequests != nil {
		counts = append(counts, analysis.FormatPlural(*t.EdgeRequests, "request"))
	}
	if t.Attempts != nil {
		counts = append(counts, analysis.FormatPlural(*t.Attempts, "origin attempt"), analysis.FormatCount(*t.Retries)+" of them retries")
	}
	if t.Stale != nil {
		counts = append(counts, analysis.FormatCount(*t.Stale)+" served stale")
	}
	return strings.Join(counts, ", ")
}

// column is one measure of every row of a table.
type column[Row any] struct {
	name     string
	getValue func(Row) analysis.OptionalFloat
	format   func(analysis.OptionalFloat) string
}

// buildTable returns a table of origins, without the columns that have no known value.
func buildTable[Row any](rows []Row, getName func(Row) string, columns []column[Row]) table {
	t := table{Header: []string{originColumn}, Rows: make([][]string, len(rows))}
	for i, row := range rows {
		t.Rows[i] = []string{escapeNonPrintable(getName(row))}
	}
	for _, c := range columns {
		if slices.ContainsFunc(rows, func(row Row) bool { return c.getValue(row).IsKnown() }) {
			t.Header = append(t.Header, c.name)
			for i, row := range rows {
				t.Rows[i] = append(t.Rows[i], c.format(c.getValue(row)))
			}
		}
	}
	return t
}

// selectLowerBound returns the getter of a column that is unknown for an origin without a lower bound.
func selectLowerBound(getValue func(*analysis.RetryLowerBound) analysis.OptionalFloat) func(*analysis.Origin) analysis.OptionalFloat {
	return func(o *analysis.Origin) analysis.OptionalFloat {
		if o.RetryLowerBound == nil {
			return analysis.Unknown
		}
		return getValue(o.RetryLowerBound)
	}
}

func buildTotalsTable(r *analysis.Result) table {
	return buildTable(r.Origins, r.FormatOrigin, []column[*analysis.Origin]{
		{"Requests", func(o *analysis.Origin) analysis.OptionalFloat { return analysis.ConvertCount(o.EdgeRequests) }, analysis.FormatNumber},
		{"Retries", func(o *analysis.Origin) analysis.OptionalFloat { return analysis.ConvertCount(o.Retries) }, analysis.FormatNumber},
		{"Ratio", func(o *analysis.Origin) analysis.OptionalFloat { return o.RetryRatio }, analysis.FormatPercent},
		{"Peak ratio", func(o *analysis.Origin) analysis.OptionalFloat { return o.PeakRatio }, analysis.FormatPercent},
		{"Retries, at least", selectLowerBound(func(b *analysis.RetryLowerBound) analysis.OptionalFloat { return analysis.OptionalFloat(b.Retries) }), analysis.FormatNumber},
		{"Ratio, at least", selectLowerBound(func(b *analysis.RetryLowerBound) analysis.OptionalFloat { return b.RetryRatio }), analysis.FormatPercent},
		{"Peak queue", func(o *analysis.Origin) analysis.OptionalFloat { return o.PeakQueue }, analysis.FormatSeconds},
		{"Failed", func(o *analysis.Origin) analysis.OptionalFloat { return o.Means.EdgeFailedRatio }, analysis.FormatPercent},
		{"Stale", func(o *analysis.Origin) analysis.OptionalFloat { return o.StaleRate }, analysis.FormatPercent},
	})
}
