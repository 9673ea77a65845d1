//go:build e2e

package rules

import (
	"fmt"
	"log/slog"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"retry-exporter/internal/input"
	"retry-exporter/internal/pipeline"
	"retry-exporter/internal/promql"
	"retry-exporter/internal/proxy"
	"retry-exporter/internal/traffic"
	"retry-exporter/metrics"
	"retry-exporter/parsers"
)

const (
	day               = 24 * time.Hour
	dayScrapeInterval = 15 * second

	deployAt  = 11 * time.Hour
	restartAt = 15 * time.Hour
)

// newHealthyDayScenario begins at midnight. Traffic peaks at 15:00, and the office origin
// has none at all at night.
func newHealthyDayScenario() traffic.Scenario {
	getDiurnalFactor := func(elapsed time.Duration) float64 { return math.Cos((elapsed.Hours() - 15) / 24 * 2 * math.Pi) }
	return traffic.Scenario{
		{Name: "shop", GetConditions: func(elapsed time.Duration) traffic.Conditions {
			c := traffic.NewHealthyConditions(4 + 60*math.Pow((1+getDiurnalFactor(elapsed))/2, 4))
			// A rolling deploy: each minute a host drops its connections, while the cache hit ratio is lower.
			if since := elapsed - deployAt; since >= 0 && since < 5*minute {
				c.Hit, c.QueueTime = c.Hit/2, 50*time.Millisecond
				if offset := since % minute; offset >= 50*second && offset < 53*second { // Seen at a 30 s step too.
					c.FailureShare = 0.25
				}
			}
			return c
		}},
		{Name: "office", GetConditions: func(elapsed time.Duration) traffic.Conditions {
			return traffic.NewHealthyConditions(max(0, 8*getDiurnalFactor(elapsed)))
		}},
		{Name: "flaky", GetConditions: func(time.Duration) traffic.Conditions {
			c := traffic.NewHealthyConditions(0.5)
			c.FailureShare = 0.04
			return c
		}},
		traffic.NewConstantOrigin("admin", traffic.NewHealthyConditions(0.01)),
	}
}

// TestHealthyDayFiresNoAlert runs a day of log lines through the exporter's pipeline.
func TestHealthyDayFiresNoAlert(t *testing.T) {
	t.Parallel()
	groups, oneSample := buildTestGroups(t), []expectedSample{{"{}", 1}}
	test := ruleTest{Name: "a healthy day", Interval: promql.FormatDuration(dayScrapeInterval), Input: scrapeDay(t), Queries: []queryCheck{
		expectFiredAlerts(day, []string{`severity!="info"`}),
		// The absence of alerts is meaningful only if the rules evaluated the deploy and the end of the day.
		{fmt.Sprintf(`count(max_over_time(%s{origin="shop"}[10m]) > 0.02)`, RecordRatio), promql.FormatDuration(deployAt + 10*minute), oneSample},
		{fmt.Sprintf(`count(%s{origin="shop"} > 0)`, RecordAttempts), promql.FormatDuration(day), oneSample},
	}}
	// Evaluating every rule every 5 s for a day would take minutes, so the others run at 30 s.
	t.Run("5s", func(t *testing.T) {
		fastGroups := filterGroups(groups, AlertStorm, AlertStormManyOrigins, AlertOriginQueueing, AlertOriginSilent)
		runPromtool(t, fastGroups, Step, []ruleTest{test.dropUnreadInputs(fastGroups)})
	})
	t.Run("30s", func(t *testing.T) { runPromtool(t, groups, 30*second, []ruleTest{test.dropUnreadInputs(groups)}) })
}

// dropUnreadInputs drops the input that no rule reads.
func (test ruleTest) dropUnreadInputs(groups []group) ruleTest {
	rules := listRules(groups)
	test.Input = slices.DeleteFunc(slices.Clone(test.Input), func(in inputSeries) bool {
		name, _, _ := strings.Cut(in.Series, "{")
		return !slices.ContainsFunc(rules, func(r rule) bool { return strings.Contains(r.Expr, name) })
	})
	return test
}

func scrapeDay(t *testing.T) (all []inputSeries) {
	format, err := proxy.CompileFormat(nil, traffic.Nginx.Flag, parsers.Options{})
	if err != nil {
		t.Fatal(err)
	}
	newSource := func() *pipeline.Source {
		spec := pipeline.Spec{Name: "nginx", Logs: []pipeline.Log{{Address: "-", Format: format}}, Limits: metrics.DefaultLimits}
		return pipeline.NewSource(spec, pipeline.Env{Logger: slog.New(slog.DiscardHandler)})
	}
	source, scrapes := newSource(), dayScrapes{}
	log := traffic.New(traffic.Nginx, newHealthyDayScenario(), 1, time.Date(2026, 3, 2, 0, 0, 0, 0, time.UTC))
	for elapsed := second; elapsed <= day; elapsed += second {
		source.WriteLines(input.Stream{Log: "-"}, log.Advance(second))
		source.AdvanceClock(second)
		switch {
		case elapsed == restartAt:
			source = newSource()
		case elapsed%dayScrapeInterval == 0:
			scrapes.addScrape(t, int(elapsed/dayScrapeInterval), source.State())
		}
	}
	for _, fingerprint := range slices.Sorted(maps.Keys(scrapes)) {
		s := scrapes[fingerprint]
		l := labels{"job": "proxies", "instance": "edge-1:10183"}
		for name, value := range s.metric {
			l[string(name)] = string(value)
		}
		all = append(all, newInputSeries(l[model.MetricNameLabel], mergeLabels(l, labels{model.MetricNameLabel: ""}), s.values))
	}
	return all
}

type (
	dayScrapes map[model.Fingerprint]*daySeries
	daySeries  struct {
		metric model.Metric
		values []float64
	}
)

func (d dayScrapes) addScrape(t *testing.T, scrapeIndex int, state metrics.Source) {
	state.Health.OpenInputs = 1
	samples, err := expfmt.ExtractSamples(&expfmt.DecodeOptions{}, metrics.Gather([]metrics.Source{state})...)
	if err != nil {
		t.Fatal(err)
	}
	for _, s := range samples {
		fingerprint := s.Metric.FastFingerprint()
		if d[fingerprint] == nil {
			d[fingerprint] = &daySeries{s.Metric, slices.Repeat([]float64{absent}, int(day/dayScrapeInterval)+1)}
		}
		d[fingerprint].values[scrapeIndex] = float64(s.Value)
	}
}
