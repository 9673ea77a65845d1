//go:build e2e

package rules

import (
	"maps"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"retry-exporter/e2e/harness"
	"retry-exporter/internal/promql"
)

// The format of promtool's unit tests.
type (
	testFile struct {
		RuleFiles []string   `yaml:"rule_files"`
		Interval  string     `yaml:"evaluation_interval"`
		Order     []string   `yaml:"group_eval_order"`
		Tests     []ruleTest `yaml:"tests"`
	}
	ruleTest struct {
		Name           string        `yaml:"name"`
		Interval       string        `yaml:"interval"`
		ExternalLabels labels        `yaml:"external_labels,omitempty"`
		Input          []inputSeries `yaml:"input_series"`
		Queries        []queryCheck  `yaml:"promql_expr_test,omitempty"`
		Alerts         []alertCheck  `yaml:"alert_rule_test,omitempty"`
	}
	inputSeries struct {
		Series string `yaml:"series"`
		Values string `yaml:"values"`
	}
	queryCheck struct {
		Expr     string           `yaml:"expr"`
		EvalTime string           `yaml:"eval_time"`
		Expected []expectedSample `yaml:"exp_samples"`
	}
	expectedSample struct {
		Labels string  `yaml:"labels"`
		Value  float64 `yaml:"value"`
	}
	alertCheck struct {
		Alert    string          `yaml:"alertname"`
		EvalTime string          `yaml:"eval_time"`
		Expected []expectedAlert `yaml:"exp_alerts"`
	}
	expectedAlert struct {
		Labels      labels      `yaml:"exp_labels"`
		Annotations annotations `yaml:"exp_annotations"`
	}
)

// String formats the non-empty labels as PromQL does.
func (l labels) String() string {
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(l.dropEmpty())) {
		pairs = append(pairs, promql.MatchValues(name, l[name]))
	}
	return "{" + strings.Join(pairs, ", ") + "}"
}

func (l labels) dropEmpty() labels {
	nonEmpty := maps.Clone(l)
	maps.DeleteFunc(nonEmpty, func(_, value string) bool { return value == "" })
	return nonEmpty
}

// newInputSeries formats one value per scrape. NaN is a scrape without the series.
func newInputSeries(metric string, l labels, values []float64) inputSeries {
	tokens := make([]string, len(values))
	for i, v := range values {
		switch {
		case !math.IsNaN(v):
			tokens[i] = strconv.FormatFloat(v, 'f', -1, 64)
		case i > 0 && !math.IsNaN(values[i-1]):
			tokens[i] = "stale"
		default:
			tokens[i] = "_"
		}
	}
	return inputSeries{metric + l.String(), strings.Join(tokens, " ")}
}

// expectFiringThroughout expects one alert of that name and severity, with these labels, at every
// evaluation in [from, to].
func expectFiringThroughout(alert string, s Severity, l labels, from, to time.Duration) queryCheck {
	check := expectInactiveThroughout(alert, s, from, to)
	l = mergeLabels(l, labels{"alertname": alert, "alertstate": "firing", "severity": s.String()})
	check.Expected = []expectedSample{{l.String(), float64((to-from)/Step + 1)}}
	return check
}

func expectInactiveThroughout(alert string, s Severity, from, to time.Duration) queryCheck {
	// The extra second keeps the first evaluation off the window's edge, where versions differ.
	alerts := selectFiringAlerts([]string{alert}, promql.MatchValues("severity", s.String()))
	return queryCheck{Expr: promql.CallOverRange("count_over_time", alerts, to-from+second), EvalTime: promql.FormatDuration(to)}
}

// filterGroups keeps the named rules and their dependencies, which makes tests many times faster.
func filterGroups(groups []group, names ...string) []group {
	for i := 0; i < len(names); i++ {
		for _, reader := range listRules(groups) {
			for _, r := range listRules(groups) {
				if reader.getName() == names[i] && strings.Contains(reader.Expr, r.getName()) && !slices.Contains(names, r.getName()) {
					names = append(names, r.getName())
				}
			}
		}
	}
	groups = slices.Clone(groups)
	for i, g := range groups {
		groups[i].Rules = slices.DeleteFunc(slices.Clone(g.Rules), func(r rule) bool { return !slices.Contains(names, r.getName()) })
	}
	return groups
}

// runPromtool runs the tests on both versions. promtool evaluates every group
// at one interval, whatever the group says.
func runPromtool(t *testing.T, groups []group, interval time.Duration, tests []ruleTest) {
	t.Helper()
	dir := t.TempDir()
	file := testFile{RuleFiles: []string{"rules.yml"}, Interval: promql.FormatDuration(interval), Tests: tests}
	for _, g := range groups {
		file.Order = append(file.Order, g.Name)
	}
	writeYAML(t, filepath.Join(dir, "rules.yml"), ruleFile{groups})
	writeYAML(t, filepath.Join(dir, "test.yml"), file)
	runPromtoolVersions(t, "test", "rules", filepath.Join(dir, "test.yml"))
}

func writeYAML(t *testing.T, path string, document any) {
	t.Helper()
	text, err := yaml.Marshal(document)
	if err != nil {
		t.Fatal(err)
	}
	harness.WriteFile(t, path, string(text))
}

// buildPromtool3 builds promtool if it is not cached, and returns its path in Go's build cache.
var buildPromtool3 = sync.OnceValues(func() ([]byte, error) {
	cmd := exec.Command("go", "tool", "-C", "../tools/prometheus", "-n", "promtool")
	cmd.Stderr = os.Stderr
	return cmd.Output()
})

// runPromtoolVersions runs the installed promtool and the pinned version 3.
func runPromtoolVersions(t *testing.T, args ...string) {
	t.Helper()
	pinned, err := buildPromtool3()
	if err != nil {
		t.Fatalf("building promtool 3: %v", err)
	}
	for version, program := range map[string]string{
		"installed": harness.FindProgram(t, "promtool", "prometheus"),
		"3":         strings.TrimSpace(string(pinned)),
	} {
		t.Run("promtool "+version, func(t *testing.T) {
			t.Parallel()
			harness.RunCommand(t, program, args...)
		})
	}
}
