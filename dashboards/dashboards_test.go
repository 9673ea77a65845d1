package dashboards

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.yaml.in/yaml/v3"

	"retry-exporter/internal/promql"
	"retry-exporter/rules"
)

// The parts of a dashboard that the tests read.
type (
	jsonDashboard struct {
		ID                      *int
		UID, Title, Description string
		Editable                *bool
		Time                    struct{ From string }
		Panels                  []jsonPanel
		Templating              struct{ List []jsonVariable }
		Annotations             struct{ List []jsonAnnotation }
		Links                   []struct {
			URL                   string
			IncludeVars, KeepTime bool
		}
		text string
	}
	jsonDatasource struct{ Type, UID string }
	jsonVariable   struct {
		Name, Label, Type, Query, AllValue string
		Datasource                         jsonDatasource
		Multi, IncludeAll                  bool
		Refresh                            int
		Current                            struct{ Text, Value string }
	}
	jsonAnnotation struct {
		Name, Expr, Step, TitleFormat, TextFormat string
		Datasource                                jsonDatasource
	}
	jsonPanel struct {
		ID                       int
		Type, Title, Description string
		Datasource               jsonDatasource
		GridPos                  struct{ X, Y, W, H int }
		Collapsed                bool
		Targets                  []struct {
			RefID, Expr, Format, LegendFormat string
			Instant, Range                    bool
			Datasource                        jsonDatasource
		}
		Options struct {
			Legend        struct{ ShowLegend bool }
			ReduceOptions struct{ Calcs []string }
			SortBy        []struct{ DisplayName string }
		}
		Transformations []struct {
			Options struct{ RenameByName map[string]string }
		}
		FieldConfig struct {
			Defaults struct {
				Unit, NoValue string
				Thresholds    struct{ Steps []struct{ Value float64 } }
				Custom        struct{ AxisSoftMax float64 }
			}
			Overrides []struct {
				Matcher    struct{ ID, Options string }
				Properties []struct{ ID string }
			}
		}
	}
)

func generateDashboards(t *testing.T, thresholds rules.Thresholds) map[string]jsonDashboard {
	t.Helper()
	files, err := GenerateFiles(thresholds)
	if err != nil {
		t.Fatal(err)
	}
	dashboards := map[string]jsonDashboard{}
	for _, f := range files {
		b := jsonDashboard{text: string(f.JSON)}
		if err := json.Unmarshal(f.JSON, &b); err != nil {
			t.Fatalf("%s: %v", f.Name, err)
		}
		dashboards[b.UID] = b
	}
	return dashboards
}

func forEachDashboard(t *testing.T, check func(*testing.T, jsonDashboard)) {
	for uid, b := range generateDashboards(t, rules.DefaultThresholds()) {
		t.Run(uid, func(t *testing.T) { check(t, b) })
	}
}

func forEachPanel(t *testing.T, check func(*testing.T, jsonPanel)) {
	forEachDashboard(t, func(t *testing.T, b jsonDashboard) {
		for _, p := range b.Panels {
			if p.Type != "row" {
				t.Run(p.Title, func(t *testing.T) { check(t, p) })
			}
		}
	})
}

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return text
}

func TestCommittedFilesAreCurrent(t *testing.T) {
	files, err := GenerateFiles(rules.DefaultThresholds())
	if err != nil {
		t.Fatal(err)
	}
	var names []string
	for _, f := range files {
		names = append(names, f.Name)
		if !bytes.Equal(readFile(t, f.Name), f.JSON) {
			t.Errorf("%s is out of date: run go generate ./dashboards", f.Name)
		}
	}
	committed, _ := filepath.Glob("*.json")
	if diff := cmp.Diff(slices.Sorted(slices.Values(names)), committed); diff != "" {
		t.Errorf("-generated +committed:\n%s", diff)
	}
}

func TestThresholdLinesFollowTheRules(t *testing.T) {
	thresholds := rules.DefaultThresholds()
	for i, s := range thresholds.ListSettings() {
		// Each ratio gets a distinct value, and PageRatio stays above the others.
		if strings.HasSuffix(s.Flag, "-ratio") || s.Flag == "stale-hit-rate" {
			_ = s.Value.Set(promql.FormatNumber(float64(i+1) / 100))
		}
	}
	thresholds.PageRatio, thresholds.HedgeDelay, thresholds.Lag = 0.9, 2*thresholds.HedgeDelay, 2*thresholds.Lag
	thresholds.Amplification, thresholds.Waves, thresholds.RejectionRate = 4, 5, 6
	stormThresholds := []float64{thresholds.WarnRatio, thresholds.PageRatio}
	expected := map[string][]float64{
		"Retry ratio": stormThresholds, "Retry ratio of the 10 worst origins": stormThresholds, "Retry ratio of the 10 worst PoPs": stormThresholds,
		"Edge requests that failed": {thresholds.FailingRatio}, "Queue time": {0.6}, "Amplification by tier": {4},
		"Budget use": {thresholds.BudgetRatio}, "Budget exhaustion": {6}, "Breaker rejections": {6},
		"Attempts that failed": {thresholds.BreakerRatio}, "Stale hit rate": {thresholds.StaleHitRate},
		"Retry waves": {5}, "Hedges": {thresholds.HedgeRatio}, "Parse errors": {thresholds.ParseErrorRatio}, "Lag": {20},
	}
	actual := map[string][]float64{}
	for _, b := range generateDashboards(t, thresholds) {
		for _, p := range b.Panels {
			defaults := p.FieldConfig.Defaults
			if p.Type != "timeseries" || len(defaults.Thresholds.Steps) == 0 {
				continue
			}
			actual[p.Title] = nil
			for _, step := range defaults.Thresholds.Steps[1:] {
				if actual[p.Title] = append(actual[p.Title], step.Value); step.Value >= defaults.Custom.AxisSoftMax {
					t.Errorf("%q: the threshold %v is not below the axis maximum", p.Title, step.Value)
				}
			}
		}
		if defaultValue := regexp.MustCompile(`\b(15%|30%|8%|85%|300ms|0\.15|0\.3)[^\d]`).FindString(b.text); defaultValue != "" {
			t.Errorf("%s still has the default %q", b.UID, defaultValue)
		}
	}
	if diff := cmp.Diff(expected, actual); diff != "" {
		t.Error(diff)
	}
}

func TestEveryAlertLinksToVariablesThatExist(t *testing.T) {
	text, err := rules.GenerateFile(rules.DefaultOptions())
	if err != nil {
		t.Fatal(err)
	}
	var file struct {
		Groups []struct {
			Rules []struct {
				Alert       string
				Annotations map[string]string
			}
		}
	}
	if err := yaml.Unmarshal(text, &file); err != nil {
		t.Fatal(err)
	}
	dashboards, linked := generateDashboards(t, rules.DefaultThresholds()), map[string]bool{}
	for _, group := range file.Groups {
		for _, r := range group.Rules {
			if r.Alert == "" {
				continue
			}
			b := checkLink(t, dashboards, r.Annotations["dashboard_url"])
			linked[b.UID] = true
			for _, m := range regexp.MustCompile(`alertname=~"(.*?)"`).FindAllStringSubmatch(b.Annotations.List[0].Expr, -1) {
				if !regexp.MustCompile("^" + m[1] + "$").MatchString(r.Alert) {
					t.Errorf("%s is not shown on %s, which it links to", r.Alert, b.UID)
				}
			}
		}
	}
	// Baseline is for use after an incident, so only the other dashboards link to it.
	for uid := range dashboards {
		if uid != rules.DashboardBaseline && !linked[uid] {
			t.Errorf("no alert links to %s", uid)
		}
	}
}

// checkLink checks link's variables and returns its target dashboard.
func checkLink(t *testing.T, dashboards map[string]jsonDashboard, link string) jsonDashboard {
	t.Helper()
	b, ok := dashboards[regexp.MustCompile(`/d/([\w-]*)`).FindStringSubmatch(link)[1]]
	if !ok {
		t.Fatalf("%s links to an unknown dashboard", link)
	}
	for _, m := range regexp.MustCompile(`var-(\w+)=`).FindAllStringSubmatch(link, -1) {
		if b.findVariable(m[1]).Name == "" {
			t.Errorf("%s has no variable %s, which %s sets", b.UID, m[1], link)
		}
	}
	return b
}

func (b jsonDashboard) findVariable(name string) jsonVariable {
	if i := slices.IndexFunc(b.Templating.List, func(v jsonVariable) bool { return v.Name == name }); i >= 0 {
		return b.Templating.List[i]
	}
	return jsonVariable{}
}

func TestLinksKeepTheTimeAndVariables(t *testing.T) {
	dashboards := generateDashboards(t, rules.DefaultThresholds())
	forEachDashboard(t, func(t *testing.T, b jsonDashboard) {
		if len(b.Links) != len(dashboards)-1 {
			t.Errorf("%d links to other dashboards, expected %d", len(b.Links), len(dashboards)-1)
		}
		for _, l := range b.Links {
			if checkLink(t, dashboards, l.URL); !l.IncludeVars || !l.KeepTime {
				t.Errorf("%+v", l)
			}
		}
		for _, m := range regexp.MustCompile(`"url": "(.*\?.*)"`).FindAllStringSubmatch(b.text, -1) {
			for _, v := range checkLink(t, dashboards, m[1]).Templating.List {
				if !strings.Contains(m[1], "${"+v.Name+":queryparam}") && !strings.Contains(m[1], "var-"+v.Name+"=${__data.fields."+v.Name+":percentencode}") {
					t.Errorf("%s does not forward the variable %s, percent-encoded", m[1], v.Name)
				}
			}
			if !strings.Contains(m[1], "${__url_time_range}") {
				t.Errorf("%s omits the time range", m[1])
			}
		}
	})
}

func TestProvisioningFile(t *testing.T) {
	var file struct {
		APIVersion int `yaml:"apiVersion"`
		Providers  []struct {
			Name, Type, Folder string
			AllowUIUpdates     bool `yaml:"allowUiUpdates"`
			Options            struct{ Path string }
		}
	}
	decoder := yaml.NewDecoder(bytes.NewReader(readFile(t, "../deploy/grafana/dashboards.yml")))
	decoder.KnownFields(true)
	if err := decoder.Decode(&file); err != nil {
		t.Fatal(err)
	}
	if file.APIVersion != 1 || len(file.Providers) != 1 || file.Providers[0].Type != "file" {
		t.Fatalf("%+v", file)
	}
	if path := file.Providers[0].Options.Path; !bytes.Contains(readFile(t, "../docs/dashboards.md"), []byte("--dir="+path+"\n")) {
		t.Errorf("docs/dashboards.md does not write the dashboards to %s", path)
	}
}

func TestDocumentationListsEveryPanel(t *testing.T) {
	documentation := string(readFile(t, "../docs/dashboards.md"))
	forEachPanel(t, func(t *testing.T, p jsonPanel) {
		if !strings.Contains(documentation, p.Title) {
			t.Error("docs/dashboards.md does not contain the panel's title")
		}
	})
}
