package main

import (
	"context"
	"errors"
	"strings"

	"github.com/alecthomas/kingpin/v2"

	"retry-exporter/rules"
)

const (
	outputRuleFile       = "rules"
	outputPrometheusRule = "prometheusrule"
)

func declareRulesCommand(cmd *kingpin.CmdClause) action {
	options := rules.DefaultOptions()
	metadata := rules.Metadata{Labels: map[string]string{}}
	output := cmd.Flag("output", "A rule file (rules), or an object for the Prometheus Operator (prometheusrule).").
		Default(outputRuleFile).Enum(outputRuleFile, outputPrometheusRule)
	cmd.Flag("name", "The PrometheusRule's name.").Default(defaultRuleName).StringVar(&metadata.Name)
	cmd.Flag("namespace", "The PrometheusRule's namespace.").StringVar(&metadata.Namespace)
	cmd.Flag("label", "A label of the PrometheusRule, for the operator's ruleSelector. Repeatable.").
		PlaceHolder("NAME=VALUE").StringMapVar(&metadata.Labels)
	cmd.Flag("job-selector", `Label matchers for the exporters, such as job="edge". By default, every job that has retry-exporter's metrics.`).
		PlaceHolder("MATCHERS").StringVar(&options.JobSelector)
	cmd.Flag("envoy-stats", "Also compute the retry ratio from Envoy's own counters, which needs no exporter.").BoolVar(&options.EnvoyStats)
	cmd.Flag("envoy-selector", `Label matchers for Envoy's counters, such as job="envoy". By default, all of them.`).
		PlaceHolder("MATCHERS").StringVar(&options.EnvoySelector)
	replicaLabels := cmd.Flag("replica-labels", "Comma-separated labels that distinguish the replicas of one proxy.").
		Default(strings.Join(options.ReplicaLabels, ",")).String()
	popLabels := cmd.Flag("pop-labels", "Comma-separated labels that differ between PoPs.").
		Default(strings.Join(options.PoPLabels, ",")).String()
	cmd.Flag("runbook-url", "Base URL of the runbooks, for links in alerts. Every exporter serves them at /runbooks. A * stands for the alert's name.").
		Default(options.RunbookURL).StringVar(&options.RunbookURL)
	cmd.Flag("grafana-url", "Base URL of Grafana, for links in alerts.").Default(options.GrafanaURL).StringVar(&options.GrafanaURL)
	cmd.Flag("evaluation-interval", "The shortest interval at which the ruler evaluates a group. Every window is derived from it.").
		Default(options.Interval.String()).DurationVar(&options.Interval)
	cmd.Flag("global-only", "Only the rules that compare PoPs, for a central server.").BoolVar(&options.GlobalOnly)
	for _, setting := range options.Thresholds.ListSettings() {
		cmd.Flag(setting.Flag, setting.Help).Default(setting.Value.String()).SetValue(setting.Value)
	}

	return func(_ context.Context, e env) error {
		options.ReplicaLabels, options.PoPLabels = parseLabelList(*replicaLabels), parseLabelList(*popLabels)
		text, err := generateRules(options, *output, metadata)
		if err != nil {
			return usageError{err}
		}
		_, err = e.stdout.Write(text)
		return err
	}
}

const defaultRuleName = "retry-exporter"

func generateRules(options rules.Options, output string, metadata rules.Metadata) ([]byte, error) {
	if output == outputPrometheusRule {
		return rules.GeneratePrometheusRule(options, metadata)
	}
	if metadata.Name != defaultRuleName || metadata.Namespace != "" || len(metadata.Labels) > 0 {
		return nil, errors.New("--name, --namespace and --label need --output=" + outputPrometheusRule)
	}
	return rules.GenerateFile(options)
}

func parseLabelList(text string) []string { return strings.Fields(strings.ReplaceAll(text, ",", " ")) }
