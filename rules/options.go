package rules

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/common/model"

	"retry-exporter/internal/promql"
	"retry-exporter/metrics"
)

// Options holds the parameters of the rule file.
type Options struct {
	Thresholds Thresholds
	// Interval is the shortest evaluation interval that the ruler allows.
	Interval time.Duration
	// JobSelector is label matchers, such as job="edge". Empty selects every job.
	JobSelector string
	// EnvoyStats also records attempts and retries from Envoy's own counters.
	EnvoyStats bool
	// EnvoySelector is label matchers for those counters. Empty selects all.
	EnvoySelector string
	// ReplicaLabels distinguish the replicas of one proxy. Rules sum over them.
	ReplicaLabels []string
	// PoPLabels differ between PoPs. Fleet-wide rules sum over them.
	PoPLabels []string
	// RunbookURL and GrafanaURL are the bases of the links in alerts.
	RunbookURL string
	GrafanaURL string
	// GlobalOnly keeps just the rules that compare PoPs, for a central server
	// that receives each PoP's recorded series.
	GlobalOnly bool
}

// DefaultOptions returns the options of the committed rule file.
func DefaultOptions() Options {
	return Options{
		Thresholds:    DefaultThresholds(),
		Interval:      Step,
		ReplicaLabels: []string{"instance", "pod", "container", "endpoint", "node", metrics.LabelWorkload, metrics.LabelWorkloadNamespace},
		PoPLabels:     []string{metrics.LabelPoP},
		RunbookURL:    "http://localhost:10183/runbooks",
		GrafanaURL:    "http://localhost:3000",
	}
}

// Validate rejects options that would give an invalid or ineffective rule file. Its errors name the flags.
func (o Options) Validate() error {
	_, selectorErr := parseSelector("job-selector", o.JobSelector)
	err := errors.Join(
		o.Thresholds.Validate(),
		selectorErr,
		o.validateEnvoyStats(),
		checkSummedLabels("replica-labels", o.ReplicaLabels),
		checkSummedLabels("pop-labels", o.PoPLabels),
		checkBaseURL("runbook-url", o.RunbookURL),
		checkBaseURL("grafana-url", o.GrafanaURL),
	)
	if o.Interval < Step || o.Interval > maxInterval || o.Interval%time.Second != 0 {
		err = errors.Join(err, fmt.Errorf("--evaluation-interval is %s: it must be whole seconds from %s to %s",
			o.Interval, promql.FormatDuration(Step), promql.FormatDuration(maxInterval)))
	}
	for _, name := range o.PoPLabels {
		if slices.Contains(o.ReplicaLabels, name) {
			err = errors.Join(err, fmt.Errorf("%q is in both --replica-labels and --pop-labels", name))
		}
	}
	return err
}

// requiredLabels are read by the rules after they have summed over replicas.
var requiredLabels = []string{
	metrics.LabelOrigin, metrics.LabelStatusClass, metrics.LabelResult, metrics.LabelReason, metrics.LabelOutcome,
	model.BucketLabel, model.MetricNameLabel,
}

func checkSummedLabels(flag string, names []string) error {
	if len(names) == 0 {
		return fmt.Errorf("--%s needs at least one label", flag)
	}
	for _, name := range names {
		if !model.LegacyValidation.IsValidLabelName(name) {
			return fmt.Errorf("--%s: %q is not a label name", flag, name)
		}
		if slices.Contains(requiredLabels, name) {
			return fmt.Errorf("--%s: the rules need the label %q, so they cannot sum over it", flag, name)
		}
	}
	return nil
}

func checkBaseURL(flag, base string) error {
	u, err := url.Parse(base)
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Host == "" || u.User != nil ||
		strings.ContainsAny(base, "?#{} ") {
		return fmt.Errorf("--%s must be an http or https URL with no user, query, fragment, space or brace", flag)
	}
	return nil
}

func parseSelector(flag, selector string) ([]string, error) {
	matchers, err := promql.ParseMatchers(selector)
	if err != nil {
		return nil, fmt.Errorf("--%s: %w", flag, err)
	}
	return matchers, nil
}
