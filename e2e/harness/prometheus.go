//go:build e2e

package harness

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/api"
	v1 "github.com/prometheus/client_golang/api/prometheus/v1"
	"github.com/prometheus/common/model"
)

// PrometheusOptions describe a Prometheus. The binary is $PROMETHEUS_BIN, or else prometheus.
type PrometheusOptions struct {
	Targets        []string          // Addresses, scraped as the job retry-exporter.
	TargetPoPs     map[string]string // The target label pop, by address.
	ScrapeInterval time.Duration     // Also for rule groups that name no interval. The default is 5 s.
	RuleFiles      []string          // Absolute paths: see GetRepoPath.
	Alertmanager   *Alertmanager     // Optional.
}

// Prometheus is a running Prometheus.
type Prometheus struct {
	*Process
	URL string
	api v1.API
}

const prometheusConfig = `global: {scrape_interval: %[1]s, evaluation_interval: %[1]s}
scrape_configs: [{job_name: retry-exporter, static_configs: [%s]}]
rule_files: %s
alerting: {alertmanagers: [{static_configs: [{targets: %s}]}]}
`

// StartPrometheus starts Prometheus and waits until it has tried to scrape every target.
func StartPrometheus(t testing.TB, options PrometheusOptions) *Prometheus {
	t.Helper()
	var alertmanagers []string
	if options.Alertmanager != nil {
		alertmanagers = append(alertmanagers, options.Alertmanager.Addr)
	}
	var targets strings.Builder
	for _, target := range options.Targets {
		fmt.Fprintf(&targets, "{targets: [%q], labels: {pop: %q}}, ", target, options.TargetPoPs[target])
	}
	dir, addr := MakeTempDir(t), ReserveAddr(t)
	config := WriteFile(t, filepath.Join(dir, "prometheus.yml"), fmt.Sprintf(prometheusConfig,
		model.Duration(cmp.Or(options.ScrapeInterval, 5*time.Second)),
		&targets, formatYAMLList(options.RuleFiles), formatYAMLList(alertmanagers)))
	binary := FindProgram(t, cmp.Or(os.Getenv("PROMETHEUS_BIN"), "prometheus"), "prometheus")
	p := &Prometheus{URL: "http://" + addr, Process: StartProcess(t, exec.Command(binary,
		"--config.file="+config, "--storage.tsdb.path="+filepath.Join(dir, "data"), "--web.listen-address="+addr))}
	client, err := api.NewClient(api.Config{Address: p.URL, RoundTripper: transport})
	requireNoError(t, err)
	p.api = v1.NewAPI(client)

	p.awaitOK(p.URL + "/-/ready")
	p.Await(func() error {
		if n := len(p.Query("up")); n < len(options.Targets) {
			return fmt.Errorf("only %d of %d targets were scraped", n, len(options.Targets))
		}
		return nil
	})
	return p
}

// Query evaluates an expression that gives an instant vector.
func (p *Prometheus) Query(expression string) Samples {
	p.t.Helper()
	return Samples(query[model.Vector](p, expression))
}

// QueryMatrix evaluates an expression that gives a range vector.
func (p *Prometheus) QueryMatrix(expression string) model.Matrix {
	p.t.Helper()
	return query[model.Matrix](p, expression)
}

// ListFiring returns the alerts of that name, or "" for any, that fire now.
// Labels are written "severity=critical".
func (p *Prometheus) ListFiring(name string, labels ...string) []v1.Alert {
	p.t.Helper()
	result, err := p.api.Alerts(p.t.Context())
	requireNoError(p.t, err)
	return slices.DeleteFunc(result.Alerts, func(a v1.Alert) bool {
		return a.State != v1.AlertStateFiring || !isAlert(a.Labels, name, labels)
	})
}

// FindFirstFiring returns when such an alert first fired, even if it has ended since.
func (p *Prometheus) FindFirstFiring(name string, labels ...string) (at time.Time, fired bool) {
	p.t.Helper()
	for _, series := range query[model.Matrix](p, `ALERTS{alertstate="firing"}[1d]`) {
		first := series.Values[0].Timestamp.Time()
		if isAlert(model.LabelSet(series.Metric), name, labels) && (!fired || first.Before(at)) {
			at, fired = first, true
		}
	}
	return at, fired
}

func isAlert(set model.LabelSet, name string, labels []string) bool {
	return (name == "" || string(set[model.AlertNameLabel]) == name) && hasLabels(set, labels)
}

func query[V model.Value](p *Prometheus, expression string) V {
	p.t.Helper()
	value, _, _, err := p.api.Query(p.t.Context(), expression, time.Time{})
	requireNoError(p.t, err)
	result, ok := value.(V)
	if !ok {
		p.t.Fatalf("%s gives a %s, want a %s", expression, value.Type(), result.Type())
	}
	return result
}

func formatYAMLList(items []string) string {
	quoted := make([]string, len(items))
	for i, item := range items {
		quoted[i] = strconv.Quote(item)
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}
