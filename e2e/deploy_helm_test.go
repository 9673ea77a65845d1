//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"retry-exporter/e2e/harness"
)

const chartPath = "deploy/helm/retry-exporter"

// kubeObject holds the fields that the tests read, of every kind of object.
type kubeObject struct {
	Kind     string
	Metadata kubeMetadata
	Data     map[string]string
	Spec     struct {
		Groups   []kubeRuleGroup
		Selector struct {
			MatchLabels      map[string]string      `yaml:"matchLabels"`
			MatchExpressions []struct{ Key string } `yaml:"matchExpressions"`
		}
		Endpoints []struct{ Port string } `yaml:"podMetricsEndpoints"`
		Template  kubePod
	}
}

type kubeMetadata struct {
	Name                string
	Labels, Annotations map[string]string
}

type kubePod struct {
	Metadata kubeMetadata
	Spec     struct {
		InitContainers []kubeContainer `yaml:"initContainers"`
		Containers     []kubeContainer
		Volumes        []kubeVolume
	}
}

type kubeContainer struct {
	Name          string
	Command, Args []string
	Env           []struct{ Name, Value string }
	Ports         []struct{ Name string }
	VolumeMounts  []struct {
		Name      string
		MountPath string `yaml:"mountPath"`
		ReadOnly  bool   `yaml:"readOnly"`
	} `yaml:"volumeMounts"`
}

type kubeVolume struct {
	Name     string
	HostPath struct{ Path string } `yaml:"hostPath"`
}

type kubeRuleGroup struct {
	Name, Interval string
	Rules          []struct {
		Alert, Expr         string
		Labels, Annotations map[string]string
		Rest                map[string]string `yaml:",inline"`
	}
}

func decodeYAML[T any](t *testing.T, text string) (documents []T) {
	t.Helper()
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document T
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return documents
		} else if err != nil {
			t.Fatal(err)
		}
		documents = append(documents, document)
	}
}

// findCondaProgram finds a program that Debian does not package.
func findCondaProgram(t *testing.T, name, condaPackage string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		t.Fatalf("%s was not found: install it (conda-forge: %s)", name, condaPackage)
	}
	return path
}

func findHelm(t *testing.T) string { return findCondaProgram(t, "helm", "kubernetes-helm") }

type helmRelease []kubeObject

// renderChart lints the chart with some flags, and returns what it renders.
func renderChart(t *testing.T, flags ...string) helmRelease {
	t.Helper()
	flags = append(flags, "--set=image=mine:1", harness.GetRepoPath(t, chartPath))
	harness.RunCommand(t, findHelm(t), append([]string{"lint", "--strict"}, flags...)...)
	return decodeYAML[kubeObject](t, harness.RunCommand(t, findHelm(t), append([]string{"template", "edge"}, flags...)...))
}

func (r helmRelease) findObject(t *testing.T, kind string) kubeObject {
	t.Helper()
	i := slices.IndexFunc(r, func(o kubeObject) bool { return o.Kind == kind && o.Metadata.Name == "edge-retry-exporter" })
	if i < 0 {
		t.Fatalf("the chart renders no %s", kind)
	}
	return r[i]
}

func (r helmRelease) writeRuleFile(t *testing.T) string {
	t.Helper()
	text, err := yaml.Marshal(map[string][]kubeRuleGroup{"groups": r.findObject(t, "PrometheusRule").Spec.Groups})
	if err != nil {
		t.Fatal(err)
	}
	return harness.WriteFile(t, filepath.Join(t.TempDir(), "rules.yml"), string(text))
}

func TestDeployChartLinksToTheCommittedFiles(t *testing.T) {
	t.Parallel()
	var linked []string
	for _, link := range append(globRepoFiles(t, chartPath+"/files/*.yml"), globRepoFiles(t, chartPath+"/files/dashboards/*")...) {
		target, err := os.Readlink(link)
		if err != nil {
			t.Fatal(err)
		}
		linked = append(linked, filepath.Join(filepath.Dir(link), target))
	}
	expectEqual(t, "the links in "+chartPath+"/files", append(globRepoFiles(t, "rules/*.rules.yml"), globRepoFiles(t, "dashboards/*.json")...), linked)
}

func TestDeployChartArchiveContainsTheDashboards(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	harness.RunCommand(t, findHelm(t), "package", "--version=1.0.0", "--destination="+dir, harness.GetRepoPath(t, chartPath))
	expected, got := map[string]string{}, map[string]string{}
	for _, file := range globRepoFiles(t, "dashboards/*.json") {
		expected[filepath.Base(file)] = strings.TrimSpace(harness.ReadFile(t, file))
	}
	for _, o := range decodeYAML[kubeObject](t, harness.RunCommand(t, findHelm(t), "template", dir+"/retry-exporter-1.0.0.tgz", "--set=mode=sidecar")) {
		for name, text := range o.Data {
			got[name] = strings.TrimSpace(text)
			expectEqual(t, name+"'s label", "1", o.Metadata.Labels["grafana_dashboard"])
		}
	}
	expectEqual(t, "dashboards", expected, got)
}

func TestDeployChartRulesEqualTheGeneratedRules(t *testing.T) {
	t.Parallel()
	generateRules := func(flags ...string) string {
		return harness.RunCommand(t, harness.GetExporterBinary(t), append([]string{"rules"}, flags...)...)
	}
	expectRules := func(generated string, flags ...string) {
		t.Helper()
		release := renderChart(t, flags...)
		harness.RunCommand(t, harness.FindProgram(t, "promtool", "prometheus"), "check", "rules", release.writeRuleFile(t))
		got := release.findObject(t, "PrometheusRule").Spec.Groups
		for _, group := range got {
			for i, rule := range group.Rules {
				if rule.Alert == "RetryExporterSourceSilent" { // The next test covers what the chart adds.
					group.Rules[i].Expr, _, _ = strings.Cut(strings.TrimPrefix(rule.Expr, "(\n"), "\n)\nunless (\n")
				}
			}
		}
		expectEqual(t, fmt.Sprint("rules with ", flags), decodeYAML[struct{ Groups []kubeRuleGroup }](t, generated)[0].Groups, got)
	}
	expectRules(generateRules())
	expectRules(generateRules("--runbook-url=https://wiki.example/retry", "--grafana-url=https://grafana.example/g", "--warn-ratio=0.1"),
		"--set=runbookURL=https://wiki.example/retry/,grafanaURL=https://grafana.example/g",
		"--set-file=prometheusRule.rules="+harness.WriteFile(t, filepath.Join(t.TempDir(), "mine.yml"), generateRules("--warn-ratio=0.1")))
}

func TestDeployChartDoesNotAlertOnNodesWithoutAProxy(t *testing.T) {
	t.Parallel()
	const alwaysOne, alwaysZero, dropsToZero = "1x60", "0x60", "1x15 0x45"
	var series strings.Builder
	for _, node := range []struct{ job, name, open, lines, errors string }{
		{"edge", "serving", alwaysOne, "0+600x60", alwaysZero},
		{"edge", "never-had-one", alwaysZero, alwaysZero, alwaysZero},
		{"edge", "proxy-left", dropsToZero, "0+600x15 9000x45", alwaysZero},
		{"edge", "unreadable", alwaysZero, alwaysZero, "0+60x60"},
		{"edge", "stalled", alwaysOne, "0+600x15 9000x45", alwaysZero},
		{"typo", "wrong-glob", alwaysZero, alwaysZero, alwaysZero},
	} {
		for name, values := range map[string]string{"open_inputs": node.open, "lines_total": node.lines, "input_errors_total": node.errors} {
			fmt.Fprintf(&series, "\n      - {series: 'retry_exporter_%s{job=%q,source=\"nginx\",node=%q}', values: %s}", name, node.job, node.name, values)
		}
	}
	harness.RunCommand(t, harness.FindProgram(t, "promtool", "prometheus"), "test", "rules", harness.WriteFile(t, filepath.Join(t.TempDir(), "test.yml"), `
rule_files: [`+renderChart(t).writeRuleFile(t)+`]
evaluation_interval: 30s
tests:
  - interval: 1m
    input_series:`+series.String()+`
    promql_expr_test:
      - expr: group by (node) (last_over_time(ALERTS{alertname="RetryExporterSourceSilent",alertstate="firing"}[1h]))
        eval_time: 30m
        exp_samples:
          - {labels: '{node="unreadable"}', value: 1}
          - {labels: '{node="stalled"}', value: 1}
          - {labels: '{node="wrong-glob"}', value: 1}
`))
}

func TestDeployChartMonitorsAndRollsItsPods(t *testing.T) {
	t.Parallel()
	release := renderChart(t)
	pod, monitor := release.findObject(t, "DaemonSet").Spec.Template, release.findObject(t, "PodMonitor").Spec
	expectEqual(t, "the monitor's selector", release.findObject(t, "DaemonSet").Spec.Selector.MatchLabels, monitor.Selector.MatchLabels)
	for name, value := range monitor.Selector.MatchLabels {
		expectEqual(t, "the pod's label "+name, value, pod.Metadata.Labels[name])
	}
	expectEqual(t, "the monitor's port", pod.Spec.Containers[0].Ports[0].Name, monitor.Endpoints[0].Port)

	renderAnnotations := func(flag string) string {
		return fmt.Sprint(renderChart(t, flag).findObject(t, "DaemonSet").Spec.Template.Metadata.Annotations)
	}
	before := fmt.Sprint(pod.Metadata.Annotations)
	if renderAnnotations("--set=config.labels.pop=ams") == before {
		t.Error("a new config does not roll the pods")
	}
	expectEqual(t, "the pods' annotations after a change to the rules", before, renderAnnotations("--set=runbookURL=https://wiki.example"))
}

func TestDeployChartRejectsInvalidValues(t *testing.T) {
	t.Parallel()
	for values, cause := range map[string]string{
		"image=":                           "set image",
		"image=a,runbookUrl=http://a":      "runbookUrl",
		"image=a,runbookURL=wiki.example":  "runbookURL",
		"image=a,mode=deployment":          "mode",
		"image=a,prometheusRule.rules=all": "must be a rule file",
	} {
		out, err := exec.Command(findHelm(t), "template", harness.GetRepoPath(t, chartPath), "--set="+values).CombinedOutput()
		if err == nil || !strings.Contains(string(out), cause) {
			t.Errorf("%s: got %v, expected an error about %q:\n%.500s", values, err, cause, out)
		}
	}
}
