package traffic_test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/common/model"

	"retry-exporter/internal/traffic"
	"retry-exporter/metrics"
)

// checkedCounters lists the series that Check compares. An empty label selects the whole metric.
var checkedCounters = []struct{ metric, label, value string }{
	{metrics.EdgeRequests, "", ""},
	{metrics.OriginAttempts, "", ""},
	{metrics.OriginRetries, "", ""},
	{metrics.EdgeRequests, metrics.LabelStatusClass, metrics.Class5xx},
	{metrics.EdgeRequests, metrics.LabelStatusClass, metrics.ClassAborted},
	{metrics.EdgeCacheResults, metrics.LabelResult, metrics.ResultStale},
	{metrics.OriginRequests, metrics.LabelOutcome, metrics.OutcomeSuccess},
	{metrics.OriginRequests, metrics.LabelOutcome, metrics.OutcomeFailure},
	{metrics.EdgeCoalesced, "", ""},
	{metrics.EdgeFrontRetries, "", ""},
	{metrics.EdgeFrontHedges, "", ""},
	{metrics.OriginSuccessfulRetries, "", ""},
	{metrics.OriginWastedTime, metrics.LabelReason, metrics.ReasonTimeout},
	{metrics.OriginWastedTime, metrics.LabelReason, metrics.ReasonClientLeft},
	{metrics.OriginSameHostRetries, "", ""},
	{metrics.OriginUnsafeRetries, "", ""},
	{metrics.OriginImproperRetries, metrics.LabelReason, metrics.ReasonStatus},
	{metrics.OriginImproperRetries, metrics.LabelReason, metrics.ReasonMarked},
	{metrics.OriginRejections, metrics.LabelReason, metrics.ReasonNoHealthyHost},
	{metrics.OriginRejections, metrics.LabelReason, metrics.ReasonOverflow},
	{metrics.OriginRejections, metrics.LabelReason, metrics.ReasonRetryBudget},
	{metrics.OriginRejections, metrics.LabelReason, metrics.ReasonRateLimit},
}

// scrapeHealthyOrigin returns a scrape that passes Check. Most of its counters
// are 0, so that removing one changes no sum.
func scrapeHealthyOrigin(t *testing.T, f traffic.Format) (model.Vector, traffic.Truth) {
	t.Helper()
	log, truth := generateLog(t, f, traffic.Scenario{traffic.NewConstantOrigin("api", traffic.Conditions{Rate: 50})}, 1, time.Second)
	samples := scrapeLog(t, f, log)
	if err := truth.Check(samples); err != nil {
		t.Fatalf("%s: %v", f.Name, err)
	}
	return samples, truth
}

func removeSeries(samples model.Vector, metric, label, value string) model.Vector {
	return slices.DeleteFunc(slices.Clone(samples), func(s *model.Sample) bool {
		return string(s.Metric[model.MetricNameLabel]) == metric && string(s.Metric[model.LabelName(label)]) == value
	})
}

func TestCheckRequiresEachCounterWithAnAvailableSignal(t *testing.T) {
	removalCounts := make([]int, len(checkedCounters))
	for _, f := range traffic.ListFormats() {
		samples, truth := scrapeHealthyOrigin(t, f)
		for i, c := range checkedCounters {
			remaining := removeSeries(samples, c.metric, c.label, c.value)
			if len(remaining) == len(samples) {
				continue // The format lacks the counter's signal.
			}
			if c.metric == metrics.OriginWastedTime && (f.Proxy == traffic.Envoy.Proxy || f.Proxy == traffic.HAProxy.Proxy) {
				continue // The log lacks the durations of earlier tries.
			}
			removalCounts[i]++
			expected := c.metric + " is absent"
			if c.label != "" {
				expected = fmt.Sprintf("%s{%s=%q} is absent", c.metric, c.label, c.value)
			}
			if err := truth.Check(remaining); err == nil || !strings.Contains(err.Error(), expected) {
				t.Errorf("%s: Check returned %v, expected an error containing %q", f.Name, err, expected)
			}
		}
	}
	for i, c := range checkedCounters {
		if removalCounts[i] == 0 {
			t.Errorf("no format exports %v, so its removal is untested", c)
		}
	}
}

func TestCheckRequiresTheSignalGauge(t *testing.T) {
	samples, truth := scrapeHealthyOrigin(t, traffic.Nginx)
	withoutGauge := removeSeries(samples, metrics.SignalAvailable, "", "")
	for _, s := range samples {
		if s.Metric[model.MetricNameLabel] == metrics.SignalAvailable {
			s.Value = 0
		}
	}
	for name, samples := range map[string]model.Vector{"absent gauge": withoutGauge, "all signals 0": samples, "empty scrape": nil} {
		if err := truth.Check(samples); err == nil || !strings.Contains(err.Error(), metrics.SignalAvailable) {
			t.Errorf("%s: Check returned %v, expected an error about %s", name, err, metrics.SignalAvailable)
		}
	}
	if err := truth.CheckBaseCounters(withoutGauge); err != nil {
		t.Errorf("CheckBaseCounters without the gauge: %v", err)
	}
}

func TestCheckDetectsWrongWastedTime(t *testing.T) {
	log, truth := generateLog(t, traffic.Nginx, traffic.NewSteadyScenario(500), 1, time.Second)
	for _, reason := range []model.LabelValue{metrics.ReasonTimeout, metrics.ReasonClientLeft} {
		samples := scrapeLog(t, traffic.Nginx, log)
		for _, s := range samples {
			if s.Metric[model.MetricNameLabel] == metrics.OriginWastedTime && s.Metric[metrics.LabelReason] == reason {
				s.Value *= 1.1
			}
		}
		if err := truth.Check(samples); err == nil || !strings.Contains(err.Error(), fmt.Sprintf("%s{reason=%q}", metrics.OriginWastedTime, reason)) {
			t.Errorf("Check returned %v for a %s time that is 10%% too high", err, reason)
		}
	}
}

func TestCheckDetectsOneMissingLine(t *testing.T) {
	log, truth := generateLog(t, traffic.Envoy, traffic.NewSteadyScenario(100), 1, time.Second)
	_, rest, _ := bytes.Cut(log, []byte("\n"))
	samples := scrapeLog(t, traffic.Envoy, rest)
	if truth.Check(samples) == nil {
		t.Error("Check accepted the scrape of a log without its first line")
	}
	if truth.CheckBaseCounters(samples) == nil {
		t.Error("CheckBaseCounters accepted the scrape of a log without its first line")
	}
}
