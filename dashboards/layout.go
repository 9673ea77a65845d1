package dashboards

import (
	"strings"
	"time"

	"github.com/grafana/grafana-foundation-sdk/go/common"
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
	"github.com/prometheus/common/model"

	"retry-exporter/internal/promql"
	"retry-exporter/metrics"
	"retry-exporter/rules"
)

// gridWidth is the number of columns in Grafana's layout.
const gridWidth = 24

// annotationStep keeps an alert one region in a time range of up to an hour. Grafana queries
// annotations at about a hundredth of the range, but versions 10 and early 11 join only points that are at most
// the configured step apart: https://github.com/grafana/grafana/issues/63687
const annotationStep = 30 * time.Second

// dashboardSpec is a dashboard before it is laid out.
type dashboardSpec struct {
	uid, name, description string
	// refresh is the auto-refresh interval. Empty disables it.
	refresh string
	// filterLabels are the labels that have a variable.
	filterLabels   []string
	extraVariables []dashboard.VariableModel
	// alertScope selects the alerts that are marked on the graphs.
	alertScope queryScope
	rows       []rowSpec
}

// rowSpec is a heading and its lines. The panels of a line share its width equally.
type rowSpec struct {
	title string
	lines [][]panelSpec
}

type panelSpec interface {
	// buildPanel returns the panel with its height, but no id, width or position.
	buildPanel() (dashboard.Panel, error)
}

var datasource = common.DataSourceRef{Type: new("prometheus"), Uid: new("${" + datasourceVariable + "}")}

//nolint:staticcheck // Only the classic format is read by every Grafana from 10 on.
func (b dashboardSpec) buildDashboard(specs []dashboardSpec) (dashboard.Dashboard, error) {
	builder := dashboard.NewDashboardBuilder("Retries / "+b.name).
		Uid(b.uid).Description(b.description).Tags([]string{"retry-exporter"}).Readonly().
		Time("now-30m", "now").Refresh(b.refresh).Tooltip(dashboard.DashboardCursorSyncCrosshair)
	d, err := builder.Build()
	if err != nil {
		return d, err
	}
	d.Templating.List = append(buildVariables(b.filterLabels), b.extraVariables...)
	d.Annotations.List = []dashboard.AnnotationQuery{
		b.buildAnnotation("Pages", rules.Critical, true),
		// The warnings of all origins would cover every graph on Fleet.
		b.buildAnnotation("Warnings", rules.Warning, b.uid != rules.DashboardFleet),
	}
	for _, other := range specs {
		if other.uid != b.uid {
			d.Links = append(d.Links, dashboard.DashboardLink{
				Title: other.name, Tooltip: other.description, Type: dashboard.DashboardLinkTypeLink, Icon: "dashboard",
				Url: new("/d/" + other.uid), Tags: []string{}, IncludeVars: true, KeepTime: true,
			})
		}
	}
	d.Panels, err = layOutPanels(b.rows)
	return d, err
}

// buildAnnotation marks the times at which alerts fired. Grafana renders its title and text as
// HTML, so client-controlled labels go into the tags, which are plain text.
func (b dashboardSpec) buildAnnotation(name string, severity rules.Severity, enabled bool) dashboard.AnnotationQuery {
	tags := []string{metrics.LabelOrigin, metrics.LabelSource, metrics.LabelTier}
	firing := b.alertScope.selectFiringAlerts(severity).buildStepMaximum()
	return dashboard.AnnotationQuery{
		Name: name, Datasource: &datasource, IconColor: severityColors[severity],
		Enable:      enabled,
		Expr:        new(firing.aggregateBy("count", append(tags, model.AlertNameLabel)...).text),
		Step:        new(promql.FormatDuration(annotationStep)),
		TitleFormat: new("{{" + model.AlertNameLabel + "}}"),
		TextFormat:  new(severity.String()),
		TagKeys:     new(strings.Join(tags, ",")),
	}
}

func layOutPanels(rows []rowSpec) (panels []dashboard.PanelOrRowPanel, _ error) {
	var y uint32
	nextID := func() uint32 { return uint32(len(panels)) + 1 }
	for _, r := range rows {
		panels = append(panels, dashboard.PanelOrRowPanel{RowPanel: &dashboard.RowPanel{
			Type: "row", Id: nextID(), Title: &r.title, Panels: []dashboard.Panel{},
			GridPos: &dashboard.GridPos{Y: y, W: gridWidth, H: 1},
		}})
		y++
		for _, line := range r.lines {
			width, top := uint32(gridWidth/len(line)), y
			for i, spec := range line {
				p, err := spec.buildPanel()
				if err != nil {
					return nil, err
				}
				p.Id, p.Datasource = new(nextID()), &datasource
				p.GridPos = &dashboard.GridPos{X: uint32(i) * width, Y: top, W: width, H: p.GridPos.H}
				y = max(y, top+p.GridPos.H)
				panels = append(panels, dashboard.PanelOrRowPanel{Panel: &p})
			}
		}
	}
	return panels, nil
}
