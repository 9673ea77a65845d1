package main

import (
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.yaml.in/yaml/v3"

	"retry-exporter/rules"
)

func TestRulesWritesTheCommittedFile(t *testing.T) {
	expected, err := os.ReadFile("../../rules/retry-exporter.rules.yml")
	if err != nil {
		t.Fatal(err)
	}
	actual, _ := callCommand(t, "rules", "", 0)
	if diff := cmp.Diff(string(expected), actual); diff != "" {
		t.Error(diff)
	}
}

func TestRulesFlags(t *testing.T) {
	for flag, expected := range map[string]string{
		"--warn-ratio=0.1":                       rules.RecordRatio + " > 0.1\n",
		"--warn-ratio=7%":                        rules.RecordRatio + " > 0.07\n",
		"--page-ratio=57%":                       "it pages from 57%.",
		"--evaluation-interval=60s":              "interval: 1m\n",
		"--failover-severity=Warning":            "unless " + rules.RecordFailover,
		"--warn-for=90s":                         "for: 1m30s\n",
		"--hedge-delay=1.5s":                     rules.RecordQueue + " > 1.5\n",
		"--retry-rate-cap=2000":                  "alert: " + rules.AlertRateOverCap,
		`--job-selector={job=~'a|b',env="prod"}`: `up{job=~"a|b", env="prod"}`,
		"--replica-labels=instance, host":        "sum without (instance, host) (",
		"--pop-labels=pop,region":                "count without (pop, region, exported_pop, exported_region) (",
		"--runbook-url=https://ops.example/rb/":  "https://ops.example/rb/RetryStorm\n",
		"--grafana-url=https://ops.example/g/":   "https://ops.example/g/d/retry-incident?",
	} {
		if actual, _ := callCommand(t, "rules", "", 0, flag); !strings.Contains(actual, expected) {
			t.Errorf("%s does not give %q", flag, expected)
		}
	}
}

func TestRulesRejectsInvalidFlags(t *testing.T) {
	for flag, expected := range map[string]string{
		"--warn-ratio=0.4":                  "--warn-ratio (40%) must be below --page-ratio (30%)",
		"--page-ratio=15%":                  "--warn-ratio (15%) must be below --page-ratio (15%)",
		"--budget-ratio=0.5":                "--budget-ratio (50%) must be below --page-ratio (30%)",
		"--page-ratio=30":                   "--page-ratio is 30: it must be between 0 and 1",
		"--evaluation-interval=1s":          "--evaluation-interval is 1s: it must be whole seconds from 5s to 2m",
		"--failover-severity=info":          `"info" is not a severity: expected critical or warning`,
		"--page-ratio=NaN":                  "--page-ratio is NaN",
		"--page-ratio=high":                 `"high" is not a ratio`,
		"--warn-for=30":                     `"30" is not a duration`,
		"--warn-for=-5s":                    "--warn-for is -5s: it must be at least 0s",
		"--storm-pops=1":                    "--storm-pops is 1: it must be at least 2",
		"--storm-pops=2.5":                  `"2.5" is not an integer`,
		"--retry-rate-cap=Inf":              "--retry-rate-cap is +Inf",
		"--retry-rate-cap=many":             `"many" is not a number`,
		"--job-selector=edge":               `expected a label matcher such as job="edge" at: edge`,
		`--job-selector=job="a"} or up{`:    "expected a label matcher",
		`--job-selector=job=~"("`:           "missing closing )",
		`--job-selector=job=~"a\.b"`:        "write a backslash as two",
		"--replica-labels=instance,origin":  `the rules need the label "origin"`,
		"--replica-labels=app.name":         `"app.name" is not a label name`,
		"--replica-labels=,":                "--replica-labels needs at least one label",
		"--replica-labels=instance,pop":     `"pop" is in both`,
		"--runbook-url=ops.example":         "--runbook-url",
		"--grafana-url=http://g/{{.}}":      "--grafana-url",
		"--grafana-url=http://g/?orgId=1":   "--grafana-url",
		"--grafana-url=http://me:secret@g/": "--grafana-url",
		"--namespace=monitoring":            "need --output=prometheusrule",
	} {
		if stdout, stderr := callCommand(t, "rules", "", 2, flag); stdout != "" || !strings.Contains(stderr, expected) || strings.Contains(stderr, "secret") {
			t.Errorf("%s writes %d bytes and the error %q, expected none and %q", flag, len(stdout), stderr, expected)
		}
	}
}

func TestRulesAsPrometheusRule(t *testing.T) {
	type ruleGroups struct {
		Groups []struct {
			Name  string
			Rules []struct{ Record, Alert, Expr string }
		}
	}
	type object struct {
		APIVersion string `yaml:"apiVersion"`
		Kind       string
		Metadata   rules.Metadata
		Spec       ruleGroups
	}
	expected := object{
		APIVersion: "monitoring.coreos.com/v1", Kind: "PrometheusRule",
		Metadata: rules.Metadata{Name: "retry-exporter", Namespace: "monitoring", Labels: map[string]string{"release": "true"}},
	}
	file, _ := callCommand(t, "rules", "", 0)
	if err := yaml.Unmarshal([]byte(file), &expected.Spec); err != nil || len(expected.Spec.Groups) == 0 {
		t.Fatalf("the rule file has no groups: %v", err)
	}
	var actual object
	text, _ := callCommand(t, "rules", "", 0, "--output=prometheusrule", "--namespace=monitoring", "--label=release=true")
	if err := yaml.Unmarshal([]byte(text), &actual); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(expected, actual); diff != "" {
		t.Error(diff)
	}
}
