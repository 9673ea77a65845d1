package dashboards

import (
	"github.com/grafana/grafana-foundation-sdk/go/common"
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
	"github.com/grafana/grafana-foundation-sdk/go/stat"
	"github.com/grafana/grafana-foundation-sdk/go/statetimeline"
	"github.com/grafana/grafana-foundation-sdk/go/units"
)

const statHeight = 4

// statPanel displays one value, at the end of the time range.
type statPanel struct {
	title, description, unit string
	// noDataText is displayed if the query has no result.
	noDataText    string
	expr          expr
	thresholds    []threshold
	valueMappings []valueMapping
}

func (f statPanel) buildPanel() (dashboard.Panel, error) {
	return stat.NewPanelBuilder().Title(f.title).Description(f.description).Height(statHeight).
		Unit(f.unit).NoValue(f.noDataText).Mappings(buildValueMappings(f.valueMappings)).
		// Grafana displays noDataText in the base colour, so that must not be green.
		Thresholds(buildThresholdsConfig("text", f.thresholds)).
		ColorScheme(dashboard.NewFieldColorBuilder().Mode(dashboard.FieldColorModeIdThresholds)).
		GraphMode(common.BigValueGraphModeNone).Orientation(common.VizOrientationAuto).
		ReduceOptions(common.NewReduceDataOptionsBuilder().Calcs([]string{"lastNotNull"})).
		WithTarget(buildQuery(formatRefID(0), f.expr).Instant()).
		Build()
}

// timelinePanel displays a bar for each series, coloured by its value.
type timelinePanel struct {
	title, description, noDataText string
	query                          graphQuery
	valueMappings                  []valueMapping
}

func (t timelinePanel) buildPanel() (dashboard.Panel, error) {
	return statetimeline.NewPanelBuilder().Title(t.title).Description(t.description).Height(graphHeight).
		Unit(units.Number).NoValue(t.noDataText).Mappings(buildValueMappings(t.valueMappings)).
		ColorScheme(dashboard.NewFieldColorBuilder().Mode(dashboard.FieldColorModeIdFixed).FixedColor(grey)).
		MergeValues(true).ShowValue(common.VisibilityModeAuto).
		Legend(common.NewVizLegendOptionsBuilder().ShowLegend(false).
			DisplayMode(common.LegendDisplayModeList).Placement(common.LegendPlacementBottom)).
		Tooltip(buildTooltip(common.TooltipDisplayModeSingle)).
		WithTarget(buildRangeQuery(formatRefID(0), t.query.expr, t.query.legend)).
		Build()
}
