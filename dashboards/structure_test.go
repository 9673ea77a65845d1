package dashboards

import (
	"image"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"retry-exporter/metrics"
	"retry-exporter/rules"
)

// These tests check the rules of grafana/dashboard-linter, which cannot be a dependency, and the
// invalid defaults of the Foundation SDK.

var selectedDatasource = jsonDatasource{"prometheus", "${datasource}"}

func TestDashboardsSupportProvisioningAndImport(t *testing.T) {
	forEachDashboard(t, func(t *testing.T, b jsonDashboard) {
		if b.ID != nil || b.UID == "" || b.Title == "" || b.Description == "" || b.Editable == nil || *b.Editable {
			t.Errorf("id %v, uid %q, title %q, description %q, editable %v", b.ID, b.UID, b.Title, b.Description, b.Editable)
		}
		for _, forbidden := range []string{"__inputs", "${DS_", "inControlsMenu", `"dashboard": {`} {
			if strings.Contains(b.text, forbidden) {
				t.Errorf("the JSON contains %s", forbidden)
			}
		}
	})
}

func TestNoEnumIsLeftUnset(t *testing.T) {
	mayBeEmpty := []string{`"refresh": ""`, `"icon": ""`, `"tooltip": ""`, `"value": ""`, `"value": null`}
	forEachDashboard(t, func(t *testing.T, b jsonDashboard) {
		for _, unset := range regexp.MustCompile(`"\w+": (""|null)`).FindAllString(b.text, -1) {
			if !slices.Contains(mayBeEmpty, unset) {
				t.Error(unset)
			}
		}
	})
}

func TestVariables(t *testing.T) {
	forEachDashboard(t, func(t *testing.T, b jsonDashboard) {
		if v := b.findVariable("datasource"); v.Type != "datasource" || v.Label != "Data source" || v.Query != "prometheus" || v.Current.Value != "default" {
			t.Errorf("%+v", v)
		}
		for name, label := range map[string]string{"job": "Job", "instance": "Instance"} {
			if v := b.findVariable(name); v.Type != "query" || v.Label != label || v.AllValue != ".+" {
				t.Errorf("%s: %+v", name, v)
			}
		}
		const onTimeRangeChange = 2
		for _, v := range b.Templating.List {
			if v.Type == "query" && (!v.Multi || !v.IncludeAll || v.Refresh != onTimeRangeChange || v.Datasource != selectedDatasource) {
				t.Errorf("%+v", v)
			}
		}
		builtIn := []string{"__rate_interval", "__interval", "__range", "__all", "__data", "__url_time_range", "1"} // $1 is label_replace's.
		for _, m := range regexp.MustCompile(`\$\{?(\w+)`).FindAllStringSubmatch(b.text, -1) {
			if b.findVariable(m[1]).Name == "" && !slices.Contains(builtIn, m[1]) {
				t.Errorf("$%s is not defined", m[1])
			}
		}
	})
}

func TestPanelsFillTheGridWithoutOverlap(t *testing.T) {
	forEachDashboard(t, func(t *testing.T, b jsonDashboard) {
		var occupied []image.Rectangle
		var gridBounds image.Rectangle
		area := 0
		for i, p := range b.Panels {
			bounds := image.Rect(p.GridPos.X, p.GridPos.Y, p.GridPos.X+p.GridPos.W, p.GridPos.Y+p.GridPos.H)
			if p.ID != i+1 || p.Collapsed || bounds.Empty() || slices.ContainsFunc(occupied, bounds.Overlaps) {
				t.Errorf("%q has the id %d and the bounds %v", p.Title, p.ID, bounds)
			}
			occupied, gridBounds, area = append(occupied, bounds), gridBounds.Union(bounds), area+bounds.Dx()*bounds.Dy()
		}
		if gridBounds.Min != image.Pt(0, 0) || gridBounds.Dx() != 24 || area != 24*gridBounds.Dy() {
			t.Errorf("the panels cover %d cells of %v", area, gridBounds)
		}
	})
}

func TestPanelsAreComplete(t *testing.T) {
	knownUnits := []string{"none", "short", "percentunit", "s", "reqps", "cps", "bytes"}
	forEachPanel(t, func(t *testing.T, p jsonPanel) {
		defaults := p.FieldConfig.Defaults
		if p.Title == "" || !strings.HasSuffix(p.Description, ".") || len(p.Targets) == 0 || p.Datasource != selectedDatasource {
			t.Errorf("description %q, %d queries, data source %v", p.Description, len(p.Targets), p.Datasource)
		}
		if !slices.Contains(knownUnits, defaults.Unit) || defaults.NoValue == "" {
			t.Errorf("unit %q, no-data text %q", defaults.Unit, defaults.NoValue)
		}
		if p.Type == "timeseries" && !p.Options.Legend.ShowLegend || p.Type == "stat" && len(p.Options.ReduceOptions.Calcs) == 0 {
			t.Errorf("%+v", p.Options)
		}
		instant, refs := p.Type == "table" || p.Type == "stat", map[string]bool{}
		for _, q := range p.Targets {
			if q.RefID == "" || refs[q.RefID] || q.Datasource != selectedDatasource ||
				q.Instant != instant || q.Range == instant || (q.Format == "table") != (p.Type == "table") || !instant && q.LegendFormat == "" {
				t.Errorf("%+v", q)
			}
			refs[q.RefID] = true
		}
		for _, o := range p.FieldConfig.Overrides {
			if o.Matcher.ID == "byFrameRefID" && !refs[o.Matcher.Options] {
				t.Errorf("there is no query %s to style", o.Matcher.Options)
			}
		}
	})
}

func TestEveryAxisHasASoftMaximum(t *testing.T) {
	forEachPanel(t, func(t *testing.T, p jsonPanel) {
		if p.Type != "timeseries" {
			return
		}
		if defaults := p.FieldConfig.Defaults; defaults.Custom.AxisSoftMax <= 0 || defaults.Unit == "percentunit" && defaults.Custom.AxisSoftMax > 1 {
			t.Errorf("the soft maximum of the %s axis is %v", defaults.Unit, defaults.Custom.AxisSoftMax)
		}
		for _, o := range p.FieldConfig.Overrides {
			if slices.Contains(o.Properties, struct{ ID string }{"unit"}) != slices.Contains(o.Properties, struct{ ID string }{"custom.axisSoftMax"}) {
				t.Errorf("query %s has a unit of its own, but the soft maximum of another", o.Matcher.Options)
			}
		}
	})
}

// Grafana 10 queries at a hundredth of the range, and joins only points that are at most one step apart.
func TestAnnotationStepCoversTheDefaultRange(t *testing.T) {
	forEachDashboard(t, func(t *testing.T, b jsonDashboard) {
		timeRange, rangeErr := time.ParseDuration(strings.TrimPrefix(b.Time.From, "now-"))
		for _, a := range b.Annotations.List {
			if step, err := time.ParseDuration(a.Step); rangeErr != nil || err != nil || step < timeRange/100 {
				t.Errorf("%s has the step %q for a range from %q", a.Name, a.Step, b.Time.From)
			}
		}
	})
}

// Grafana calls the values of a lone query Value, and those of several "Value #A" and so on.
func TestTablesNameEachColumnAndSortByOne(t *testing.T) {
	forEachPanel(t, func(t *testing.T, p jsonPanel) {
		if len(p.Options.SortBy) == 0 {
			return
		}
		names := p.Transformations[1].Options.RenameByName
		for _, q := range p.Targets {
			if field := "Value #" + q.RefID; len(p.Targets) > 1 && names[field] == "" || len(p.Targets) == 1 && names["Value"] == "" {
				t.Errorf("query %s has no name in %v", q.RefID, names)
			}
		}
		if sortColumn := p.Options.SortBy[0].DisplayName; !slices.Contains(slices.Collect(maps.Values(names)), sortColumn) {
			t.Errorf("the sort field %q is not a column", sortColumn)
		}
	})
}

// selectorPattern matches the function before a selector, and its metric, matchers and window.
var selectorPattern = regexp.MustCompile(`(?:(\w+)\()?([\w:]+)\{((?:\$\{.*?\}|[^}])*)\}(?:\[(.*?)\])?`)

func TestSelectorsFilterByJobAndInstance(t *testing.T) {
	forEachPanel(t, func(t *testing.T, p jsonPanel) {
		for _, q := range p.Targets {
			selectors := selectorPattern.FindAllStringSubmatch(q.Expr, -1)
			if names := regexp.MustCompile(`(^|[\s(:])(retry_|process_|scrape_|ALERTS)`).FindAllString(q.Expr, -1); len(names) != len(selectors) {
				t.Errorf("%s names %d metrics, but has %d selectors", q.RefID, len(names), len(selectors))
			}
			for _, m := range selectors {
				expected := []string{`job=~"$job"`, `instance=~"$instance"`}
				switch metric := m[2]; {
				case p.Title == "Amplification by tier":
					expected = nil // It compares the jobs and instances that serve an origin.
				case metric == "ALERTS":
					expected = []string{`job=~"$job|"`, `instance=~"$instance|"`} // Some alerts have neither.
				case strings.HasPrefix(metric, "origin:") || q.RefID == missingSignalsRefID && strings.Contains(p.Targets[1].Expr, "origin:"):
					expected = expected[:1] // Records have no instance.
				}
				for _, matcher := range expected {
					if !strings.Contains(m[3], matcher) {
						t.Errorf("%s lacks %s", m[0], matcher)
					}
				}
			}
		}
	})
}

func TestCountersAreReadAsRates(t *testing.T) {
	windows := map[string]string{"rate": "$__rate_interval", "irate": irateWindow, "increase": "$__range"}
	// After "and", a bare counter only tests that a series exists.
	existenceCheck := regexp.MustCompile(`and( on \([^)]*\))? (\(rate\(.*\)\n *or )?$`)
	forEachPanel(t, func(t *testing.T, p jsonPanel) {
		for _, q := range p.Targets {
			for _, span := range selectorPattern.FindAllStringIndex(q.Expr, -1) {
				m := selectorPattern.FindStringSubmatch(q.Expr[span[0]:span[1]])
				isCounter := strings.HasSuffix(m[2], "_total") || strings.HasSuffix(m[2], "_sum") || strings.HasSuffix(m[2], "_bucket")
				window, isRate := windows[m[1]]
				if isRate && (!isCounter || m[4] != window) || isCounter && !isRate && !existenceCheck.MatchString(q.Expr[:span[0]]) {
					t.Errorf("%s applies the wrong function or window to %s", q.RefID, m[0])
				}
			}
		}
	})
}

func TestTiersAreNeverSummed(t *testing.T) {
	// These panels sum no traffic, or only test that there is some.
	exempt := []string{"Highest retry ratio", "Logs that hide retries", "Exporters down", "Failed reloads", "Storage problems"}
	forEachPanel(t, func(t *testing.T, p jsonPanel) {
		for _, q := range p.Targets {
			for _, m := range regexp.MustCompile(`sum(?: by \((.*?)\) )?\(\s*(ln)?`).FindAllStringSubmatch(q.Expr, -1) {
				groupLabels := strings.Split(m[1], ", ")
				separatesTiers := slices.Contains(groupLabels, "job") && slices.Contains(groupLabels,
					metrics.LabelSource) && slices.Contains(groupLabels, metrics.LabelTier)
				if isProduct := m[2] != ""; !separatesTiers && !isProduct && !slices.Contains(exempt, p.Title) {
					t.Errorf("%s sums by %q", q.RefID, groupLabels)
				}
			}
		}
	})
}

func TestClientControlledLabelsAreEscaped(t *testing.T) {
	allowed := regexp.MustCompile("=~`\\$\\{(origin|route):regex\\}\\|?`|&\\$\\{(origin|route):queryparam\\}")
	forEachDashboard(t, func(t *testing.T, b jsonDashboard) {
		if unescapedUse := regexp.MustCompile(`.{0,20}\$\{?(origin|route).{0,20}`).FindString(allowed.ReplaceAllString(b.text, "")); unescapedUse != "" {
			t.Errorf("unescaped: %s", unescapedUse)
		}
		for _, a := range b.Annotations.List {
			if html := a.TitleFormat + a.TextFormat; strings.Contains(html, "origin") || strings.Contains(html, "route") || a.Datasource != selectedDatasource {
				t.Errorf("%+v", a)
			}
		}
	})
}

func TestInvalidThresholdsAreRejected(t *testing.T) {
	thresholds := rules.DefaultThresholds()
	thresholds.WarnRatio = thresholds.PageRatio
	if _, err := GenerateFiles(thresholds); err == nil || !strings.Contains(err.Error(), "--warn-ratio") {
		t.Errorf("error %v, expected one that names --warn-ratio", err)
	}
}
