package report

import (
	"bufio"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"retry-exporter/internal/analysis"
)

// The text report's limits on table rows, and on the runes of an origin's name.
const (
	maxListedOrigins     = 20
	maxListedCalmOrigins = 5
	maxNameLength        = 40
)

// WriteText writes the report for a terminal.
func WriteText(w io.Writer, r *analysis.Result) error {
	v, out := buildView(r), bufio.NewWriter(w)
	fmt.Fprintln(out, v.Summary)
	if v.SummaryDetail != "" {
		fmt.Fprintln(out, v.SummaryDetail)
	}
	fmt.Fprintf(out, "\n%s\n", strings.Join(v.Facts, "\n"))
	for _, section := range v.Sections {
		fmt.Fprintf(out, "\n%s: %s, %s\n", section.Origin, strings.ToUpper(section.Label), section.TimeRange)
		if d := section.Diagnosis; d != nil {
			writeDiagnosis(out, d)
		}
		for _, e := range section.Events {
			fmt.Fprintf(out, "  %s  %s\n", e.FormattedTime, e.Text)
		}
		for _, finding := range section.Findings {
			fmt.Fprintf(out, "  - %s\n", finding)
		}
	}
	if v.OmittedNote != "" {
		fmt.Fprintf(out, "\n%s\n", v.OmittedNote)
	}
	for _, t := range slices.Concat(v.Comparisons, v.Breakdowns) {
		t.Header[0] = t.Title
		writeTable(out, t, "")
	}
	writeOrigins(out, r, v.Origins)
	if len(v.Notes) > 0 {
		fmt.Fprintf(out, "\n%s\n", strings.Join(v.Notes, "\n"))
	}
	if len(v.Missing) > 0 {
		fmt.Fprintf(out, "\nThe format cannot show: %s.\n`retry-exporter check` gives the config lines that add them.\n", analysis.FormatList(r.Missing))
	}
	return out.Flush()
}

func writeDiagnosis(w io.Writer, d *diagnosisView) {
	for _, sentence := range []string{d.Cause, d.FirstStep, d.SelfSustaining} {
		if sentence != "" {
			fmt.Fprintf(w, "  %s\n", sentence)
		}
	}
	for _, t := range d.Tables {
		writeTable(w, t, "  ")
	}
	fmt.Fprintln(w)
}

func writeOrigins(w io.Writer, r *analysis.Result, t table) {
	if len(t.Rows) == 0 {
		return
	}
	affectedCount := len(r.OriginsWithIncidents())
	t.Rows = t.Rows[:min(len(t.Rows), affectedCount+maxListedCalmOrigins, maxListedOrigins)]
	if affectedCount > 0 {
		t.Header = append(t.Header, "State")
		for i := range t.Rows {
			t.Rows[i] = append(t.Rows[i], r.Origins[i].StateName)
		}
	}
	writeTable(w, t, "")
	if omittedCount := len(r.Origins) - len(t.Rows); omittedCount > 0 {
		fmt.Fprintf(w, "and %s, which --output=html and --output=json list\n", analysis.FormatPlural(uint64(omittedCount), "more origin"))
	}
}

// writeTable aligns the first column to the left and the others to the right.
func writeTable(w io.Writer, t table, indent string) {
	rows, widths := append([][]string{t.Header}, t.Rows...), make([]int, len(t.Header))
	for _, row := range rows {
		if name := []rune(row[0]); len(name) > maxNameLength {
			row[0] = string(name[:maxNameLength/2]) + "…" + string(name[len(name)-maxNameLength/2+1:])
		}
		for i, cell := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	for _, row := range rows {
		fmt.Fprintf(w, "\n%s%-*s", indent, widths[0], row[0])
		for i := 1; i < len(row); i++ {
			fmt.Fprintf(w, "  %*s", widths[i], row[i])
		}
	}
	fmt.Fprintln(w)
}
