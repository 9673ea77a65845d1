package dashboards

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/grafana/grafana-foundation-sdk/go/cog"
	"github.com/grafana/grafana-foundation-sdk/go/common"
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
	"github.com/grafana/grafana-foundation-sdk/go/prometheus"
	"github.com/grafana/grafana-foundation-sdk/go/table"
	"github.com/grafana/grafana-foundation-sdk/go/units"
)

const (
	tableHeight, shortTableHeight = 10, 6
	// sentenceWidth is the pixels that a column of labelTexts needs.
	sentenceWidth = 340
	// The fields that Grafana derives from an instant query, in addition to its labels.
	timeField  = "Time"
	valueField = "Value"
)

// tablePanel is a table at the end of the time range, sorted by its first column
// of numbers. Every column must give the same rows.
type tablePanel struct {
	title, description, noDataText string
	labels                         []string
	columns                        []tableColumn
	// links are on the first label.
	links []dashboard.DashboardLink
	// optionalLabels are those that links read and a row may lack. They get the value allOption, since
	// Grafana has no column, and so no link, for a label that no row has.
	optionalLabels []string
	// labelTexts replace the values of some labels.
	labelTexts map[string][]dashboard.ValueMapping
	// height defaults to tableHeight.
	height uint32
}

type tableColumn struct {
	name, unit    string
	expr          expr
	thresholds    []threshold
	valueMappings []valueMapping
}

// organizeOptions is the options of Grafana's transformation of that name.
type organizeOptions struct {
	Exclude map[string]bool   `json:"excludeByName"`
	Index   map[string]int    `json:"indexByName"`
	Rename  map[string]string `json:"renameByName"`
}

func (r tablePanel) buildPanel() (dashboard.Panel, error) {
	b := newTableBuilder(r.title, r.description, r.noDataText).Filterable(true).
		SortBy([]cog.Builder[common.TableSortByFieldState]{
			common.NewTableSortByFieldStateBuilder().DisplayName(r.columns[0].name).Desc(true),
		}).Height(cmp.Or(r.height, tableHeight))
	if r.links != nil {
		b.OverrideByName(r.labels[0], []dashboard.DynamicConfigValue{{Id: "links", Value: r.links}})
	}
	fields := organizeOptions{map[string]bool{timeField: true}, map[string]int{}, map[string]string{}}
	for i, label := range r.labels {
		fields.Index[label] = i
		if mappings := r.labelTexts[label]; mappings != nil {
			b.OverrideByName(label, []dashboard.DynamicConfigValue{{Id: "mappings", Value: mappings}, {Id: "custom.minWidth", Value: sentenceWidth}})
		}
	}
	for i, c := range r.columns {
		field := valueField
		if len(r.columns) > 1 {
			field += " #" + formatRefID(i)
		}
		fields.Index[field], fields.Rename[field] = len(r.labels)+i, c.name
		for _, label := range r.optionalLabels {
			c.expr = formatExpr(`label_replace(%s, %q, %q, %q, "")`, c.expr, label, allOption, label)
		}
		b.WithTarget(buildTableQuery(formatRefID(i), c.expr)).OverrideByName(c.name, c.buildOverrides())
	}
	return b.WithTransformation(dashboard.DataTransformerConfig{Id: "merge", Options: struct{}{}}).
		WithTransformation(dashboard.DataTransformerConfig{Id: "organize", Options: fields}).
		Build()
}

func (c tableColumn) buildOverrides() []dashboard.DynamicConfigValue {
	style := []dashboard.DynamicConfigValue{
		{Id: "unit", Value: c.unit},
		{Id: "thresholds", Value: dashboard.ThresholdsConfig{Mode: dashboard.ThresholdsModeAbsolute, Steps: buildThresholdSteps("text", c.thresholds)}},
		{Id: "custom.cellOptions", Value: common.TableColorTextCellOptions{Type: common.TableCellDisplayModeColorText}},
	}
	if len(c.valueMappings) > 0 {
		style = append(style, dashboard.DynamicConfigValue{Id: "mappings", Value: buildValueMappings(c.valueMappings)})
	}
	return style
}

// matrixPanel is a table with a row for each value of rowLabel and a column for each value of columnLabel.
type matrixPanel struct {
	title, description, noDataText string
	rowLabel, columnLabel          string
	cells                          tableColumn
}

// groupingToMatrixOptions is the options of Grafana's transformation of that name.
type groupingToMatrixOptions struct {
	Row    string `json:"rowField"`
	Column string `json:"columnField"`
	Value  string `json:"valueField"`
}

func (m matrixPanel) buildPanel() (dashboard.Panel, error) {
	return newTableBuilder(m.title, m.description, m.noDataText).WithTarget(buildTableQuery(formatRefID(0), m.cells.expr)).
		OverrideByFieldType("number", m.cells.buildOverrides()).
		WithTransformation(dashboard.DataTransformerConfig{Id: "groupingToMatrix",
			Options: groupingToMatrixOptions{m.rowLabel, m.columnLabel, valueField}}).
		Build()
}

func newTableBuilder(title, description, noDataText string) *table.PanelBuilder {
	return table.NewPanelBuilder().Title(title).Description(description).Height(tableHeight).Unit(units.Number).NoValue(noDataText).
		ColorScheme(dashboard.NewFieldColorBuilder().Mode(dashboard.FieldColorModeIdThresholds)).
		Align(common.FieldTextAlignmentAuto).MinWidth(80).
		Footer(common.NewTableFooterOptionsBuilder().Reducer([]string{})).
		// Links use a cell's displayed text. So a numeric label must stay a string, and an empty one must
		// not display noDataText.
		OverrideByFieldType("string", []dashboard.DynamicConfigValue{{Id: "unit", Value: "string"}, {Id: "noValue", Value: ""}}).
		OverrideByFieldType("number", []dashboard.DynamicConfigValue{{Id: "noValue", Value: "-"}})
}

func buildTableQuery(refID string, e expr) *prometheus.DataqueryBuilder {
	return buildQuery(refID, e).Instant().Format(prometheus.PromQueryFormatTable)
}

// buildRowLink links to the dashboard uid with the same time range. It takes rowLabels from the
// row, and the other filterLabels from this dashboard's variables.
func buildRowLink(title, uid string, filterLabels []string, rowLabels ...string) dashboard.DashboardLink {
	parameters := []string{"${__url_time_range}", "${" + datasourceVariable + ":queryparam}"}
	for _, label := range filterLabels {
		if slices.Contains(rowLabels, label) {
			parameters = append(parameters, fmt.Sprintf("var-%s=${__data.fields.%[1]s:percentencode}", label))
		} else {
			parameters = append(parameters, "${"+label+":queryparam}")
		}
	}
	return dashboard.DashboardLink{
		Title: title, Type: dashboard.DashboardLinkTypeLink, Tags: []string{},
		Url: new("/d/" + uid + "?" + strings.Join(parameters, "&")),
	}
}
