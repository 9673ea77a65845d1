package report

import (
	"bufio"
	"embed"
	"html/template"
	"io"
	"slices"
	"strings"
	"sync"

	"retry-exporter/internal/analysis"
	"retry-exporter/internal/csp"
)

var (
	//go:embed templates/*.html templates/*.css
	templates embed.FS
	//go:embed templates/chart.js
	chartScript string
	//go:embed templates/refresh.js
	refreshScript string
)

// loadTemplates parses on first use, so that an exporter whose page is never requested
// avoids the cost.
var loadTemplates = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(template.FuncMap{"bindUnits": bindUnits}).ParseFS(templates, "templates/*.html", "templates/*.css"))
})

// bindUnits puts a non-breaking space between each number and its unit.
var bindUnits = strings.NewReplacer(" ms", "\u00a0ms", " min ", "\u00a0min ", " s.", "\u00a0s.", " s,", "\u00a0s,").Replace

type reportPage struct {
	*reportView
	Scripts csp.Scripts
	// Label is the summary's CSS class.
	Label       string
	OriginTable originTable
}

// originTable is a table of origins, with their states and sparklines.
type originTable struct {
	// Origin and State are the headers of the first two columns.
	Origin, State columnHeader
	Header        []columnHeader
	// SparklineName is the name of the sparklines' measure, or empty if there are none.
	SparklineName string
	Rows          []originRow
}

type columnHeader struct {
	Name string
	// SortLink is set on the live page, and SortOrder for the column by which it is sorted.
	SortLink, SortOrder string
}

type originRow struct {
	// Key, Source, Link and Note are set on the live page only. Key identifies the row across refreshes.
	Key, Name, Source, Link, Note string
	Label                         string
	Cells                         []string
	chartData                     *analysis.ChartData
	measure                       analysis.Measure
}

func buildOriginTable(t table, origins []*analysis.Origin) originTable {
	l, m := originTable{Origin: columnHeader{Name: t.Header[0]}, State: columnHeader{Name: stateColumn}}, analysis.MeasureRequests
	for _, name := range t.Header[1:] {
		l.Header = append(l.Header, columnHeader{Name: name})
	}
	if slices.ContainsFunc(origins, func(o *analysis.Origin) bool { return o.Retries != nil }) {
		m = analysis.MeasureRatio
	}
	for i, o := range origins {
		if o.Overview != nil {
			l.SparklineName = m.String()
		}
		l.Rows = append(l.Rows, originRow{Name: t.Rows[i][0], Label: getStateLabel(o), Cells: t.Rows[i][1:], chartData: o.Overview, measure: m})
	}
	return l
}

const labelUnknown = "unknown"

// getStateLabel returns the origin's state. It is calm only if the log has retries and
// timestamps.
func getStateLabel(o *analysis.Origin) string {
	if o.State == analysis.Calm && (o.Retries == nil || o.Overview == nil) {
		return labelUnknown
	}
	return o.State.String()
}

// WriteHTML writes the report as one self-contained file.
func WriteHTML(w io.Writer, r *analysis.Result) error {
	v, label := buildView(r), labelUnknown
	if len(r.Origins) > 0 {
		label = getStateLabel(r.Origins[0])
	}
	if len(v.Sections) == 0 && r.Start != nil && len(r.Origins) > 0 {
		o := r.Origins[0]
		v.Sections = []reportSection{{Origin: escapeNonPrintable(r.FormatOrigin(o)), Label: label, TimeRange: "The whole log", chartData: o.Overview}}
	}
	out := bufio.NewWriter(w)
	if err := loadTemplates().ExecuteTemplate(out, "report", reportPage{v, csp.Scripts{chartScript}, label, buildOriginTable(v.Origins, r.Origins)}); err != nil {
		return err
	}
	return out.Flush()
}

// RenderCells returns the value cells of row. A template takes several times as long for 200 rows.
func (t originTable) RenderCells(row originRow) template.HTML {
	var cells strings.Builder
	for i, cell := range row.Cells {
		cells.WriteString(`<td data-name="` + template.HTMLEscapeString(t.Header[i].Name) + `">` + template.HTMLEscapeString(cell) + "</td>")
	}
	return template.HTML(cells.String())
}
