package dashboards

import (
	"cmp"
	"math"

	"github.com/grafana/grafana-foundation-sdk/go/cog"
	"github.com/grafana/grafana-foundation-sdk/go/common"
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
	"github.com/grafana/grafana-foundation-sdk/go/prometheus"
	"github.com/grafana/grafana-foundation-sdk/go/timeseries"
	"github.com/grafana/grafana-foundation-sdk/go/units"

	"retry-exporter/metrics"
	"retry-exporter/parsers"
)

const (
	graphHeight = 9
	// axisMaxFactor scales the highest threshold to the axis maximum, so that its line is visible.
	axisMaxFactor = 1.1
	// missingSignalsRefID identifies the query for the required signals that the selected logs lack.
	missingSignalsRefID = "Lacks"
)

// graphPanel is a time series panel.
type graphPanel struct {
	title, description, unit string
	// noDataText is displayed in an empty graph whose logs have every required signal.
	noDataText string
	thresholds []threshold
	queries    []graphQuery
	// signalScope selects the sources that are checked for missing signals. The default is originScope.
	signalScope queryScope
}

// graphQuery is one query of a graph.
type graphQuery struct {
	legend string
	expr   expr
	// unit, if set, puts the query on a separate axis, at the right.
	unit   string
	dashed bool
}

// newOriginQuery returns a query with a series for each origin and tier.
func newOriginQuery(name string, e expr) graphQuery {
	return graphQuery{legend: name + ": " + originLegend, expr: e}
}

// newTierQuery returns a query with a series for each tier.
func newTierQuery(name string, e expr) graphQuery {
	return graphQuery{legend: name + ": " + tierLegend, expr: e}
}

func (c graphQuery) withRightAxis(unit string) graphQuery {
	c.unit = unit
	return c
}

func (c graphQuery) withDashedLine() graphQuery {
	c.dashed = true
	return c
}

func (g graphPanel) buildPanel() (dashboard.Panel, error) {
	b := timeseries.NewPanelBuilder().Title(g.title).Description(g.description).Height(graphHeight).
		Unit(g.unit).NoValue(cmp.Or(g.noDataText, "No traffic")).AxisSoftMin(0).AxisSoftMax(getSoftMaximum(g.unit)).LineWidth(2).
		ColorScheme(dashboard.NewFieldColorBuilder().Mode(dashboard.FieldColorModeIdPaletteClassic)).
		Legend(common.NewVizLegendOptionsBuilder().ShowLegend(true).
			DisplayMode(common.LegendDisplayModeList).Placement(common.LegendPlacementBottom)).
		Tooltip(buildTooltip(common.TooltipDisplayModeMulti))
	if len(g.thresholds) > 0 {
		b.Thresholds(buildThresholdsConfig("transparent", g.thresholds)).
			AxisSoftMax(math.Round(g.thresholds[len(g.thresholds)-1].value*axisMaxFactor*1000) / 1000).
			ThresholdsStyle(common.NewGraphThresholdsStyleConfigBuilder().Mode(common.GraphThresholdsStyleModeDashed))
	}
	g.addMissingSignalsQuery(b)
	for i, c := range g.queries {
		b.WithTarget(buildRangeQuery(formatRefID(i), c.expr, c.legend))
		if style := c.buildOverrides(); len(style) > 0 {
			b.OverrideByQuery(formatRefID(i), style)
		}
	}
	return b.Build()
}

// getSoftMaximum returns the lowest maximum of an axis. Without one, Grafana draws an all-zero
// series on an axis from 0 to 100, which is 10000% for a ratio.
func getSoftMaximum(unit string) float64 {
	return cmp.Or(map[string]float64{units.PercentUnit: 0.01, units.Seconds: 0.01, units.BytesIEC: 1024}[unit], 1)
}

// addMissingSignalsQuery lists the missing signals first in the legend. Grafana's no-data text is
// constant, so it cannot distinguish a missing signal from no traffic, nor name one source among
// several.
func (g graphPanel) addMissingSignalsQuery(b *timeseries.PanelBuilder) {
	var requiredSignals parsers.Signals
	for _, c := range g.queries {
		requiredSignals |= c.expr.requiredSignals
	}
	if requiredSignals == 0 {
		return
	}
	if g.signalScope.filterLabels == nil {
		g.signalScope = originScope
	}
	legend := "NOT IN THE LOG of {{" + source + "}} {{" + tier + "}}: {{" + metrics.LabelSignal + "}}"
	b.WithTarget(buildRangeQuery(missingSignalsRefID, g.signalScope.buildMissingSignals(requiredSignals), legend)).
		OverrideByQuery(missingSignalsRefID, []dashboard.DynamicConfigValue{
			{Id: "color", Value: dashboard.FieldColor{Mode: dashboard.FieldColorModeIdFixed, FixedColor: new(grey)}},
			{Id: "custom.hideFrom", Value: common.HideSeriesConfig{Tooltip: true}},
		})
}

func (c graphQuery) buildOverrides() (buildOverrides []dashboard.DynamicConfigValue) {
	if c.unit != "" {
		buildOverrides = []dashboard.DynamicConfigValue{
			{Id: "unit", Value: c.unit},
			{Id: "custom.axisSoftMax", Value: getSoftMaximum(c.unit)},
			{Id: "custom.axisPlacement", Value: common.AxisPlacementRight},
		}
	}
	if c.dashed {
		buildOverrides = append(buildOverrides, dashboard.DynamicConfigValue{
			Id: "custom.lineStyle", Value: common.LineStyle{Fill: new(common.LineStyleFillDash), Dash: []float64{10, 10}},
		})
	}
	return buildOverrides
}

func buildTooltip(mode common.TooltipDisplayMode) cog.Builder[common.VizTooltipOptions] {
	return common.NewVizTooltipOptionsBuilder().Mode(mode).Sort(common.SortOrderDescending)
}

func formatRefID(i int) string { return string(rune('A' + i)) }

func buildQuery(refID string, e expr) *prometheus.DataqueryBuilder {
	return prometheus.NewDataqueryBuilder().RefId(refID).Datasource(datasource).Expr(e.text).EditorMode(prometheus.QueryEditorModeCode)
}

func buildRangeQuery(refID string, e expr, legend string) *prometheus.DataqueryBuilder {
	return buildQuery(refID, e).Range().LegendFormat(legend)
}
