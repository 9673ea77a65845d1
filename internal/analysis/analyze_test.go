package analysis_test

import (
	"bytes"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"retry-exporter/internal/analysis"
	"retry-exporter/internal/analysis/analysistest"
	"retry-exporter/internal/report"
	"retry-exporter/internal/traffic"
	"retry-exporter/metrics"
	"retry-exporter/rules"
)

func TestEventTimesMatchTrafficModel(t *testing.T) {
	const second = time.Second
	safeguards := traffic.DemoSafeguardsStart
	for _, c := range []struct {
		format traffic.Format
		origin string
		state  analysis.State
		// events come within 15 s after these times.
		events     map[string]time.Duration
		absentKind string
	}{
		{traffic.Nginx, "checkout", analysis.Critical, map[string]time.Duration{"latency_gap": traffic.DemoStallStart, "warn": traffic.DemoStormStart + 35*second, "page": safeguards - 40*second}, "waves"},
		{traffic.Envoy, "payments", analysis.Critical, map[string]time.Duration{"page": traffic.DemoStormStart, "rejections": safeguards}, "stale"},
		{traffic.Varnish, "catalog", analysis.Warning, map[string]time.Duration{"waves": traffic.DemoStormStart, "stale": safeguards}, "page"},
	} {
		t.Run(c.origin, func(t *testing.T) {
			t.Parallel()
			log, truth := analysistest.GenerateLog(t, c.format, traffic.NewDemoScenario(c.format.Proxy), traffic.DemoPeriod)
			r := analysistest.AnalyzeLog(t, "", log)
			o := r.Origins[0]
			if o.Name != c.origin || o.State != c.state || len(o.Incidents) != 1 || r.Origins[1].State != analysis.Calm {
				t.Fatal(analysistest.RenderResult(t, report.WriteText, r))
			}
			c.events["queue"], c.events["retries"] = traffic.DemoStallStart, traffic.DemoStormStart
			c.events["budget"], c.events["end"] = safeguards, traffic.DemoRecoveryStart-5*second
			got := map[string]time.Duration{}
			for _, e := range o.Incidents[0].Events {
				got[e.Kind] = e.Time.Sub(analysistest.StartTime)
			}
			for kind, expected := range c.events {
				if at := got[kind]; at < expected || at > expected+15*second {
					t.Errorf("%s at %s, expected soon after %s", kind, at, expected)
				}
			}
			if at, found := got[c.absentKind]; found {
				t.Errorf("%s at %s", c.absentKind, at)
			}
			expected := truth.Origins[c.origin]
			if *o.Retries != uint64(expected.Retries) || *o.BudgetRejections != uint64(expected.OverBudget) || *o.EdgeFailed != uint64(expected.ServerErrors+expected.Aborted) {
				t.Errorf("expected %+v in %s", expected, analysistest.RenderResult(t, report.WriteJSON, r))
			}
			analysistest.ExpectText(t, analysistest.RenderResult(t, report.WriteHTML, r), ">"+c.origin+"<", "Origin concurrency", `<div class="band `+c.state.String())
		})
	}
}

func TestFailoverAndCachedOutageMatchRules(t *testing.T) {
	const format = `$msec $status "$proxy_host" "$upstream_cache_status" "$upstream_addr" "$upstream_status" "$upstream_connect_time"`
	var log bytes.Buffer
	for i := range 240 * 100 {
		second := i / 100
		pool, cached := `200 "pool" "-" "192.0.2.2:80" "200" "0.001"`, `200 "cached" "MISS" "192.0.2.3:80" "200" "0.001"`
		if second >= 60 && i%2 == 0 {
			pool = `200 "pool" "-" "192.0.2.1:80, 192.0.2.2:80" "502, 200" "-, 0.001"`
		}
		if i%100 < 85 {
			cached = `200 "cached" "HIT" "-" "-" "-"`
		} else if second >= 60 {
			cached = `502 "cached" "MISS" "cached" "502" "-"`
		}
		for _, fields := range []string{pool, cached, `505 "-" "-" "-" "-" "-"`} {
			fmt.Fprintf(&log, "%d.500 %s\n", analysistest.StartTime.Unix()+int64(second), fields)
		}
	}
	for severity, expected := range map[rules.Severity]string{
		rules.Critical: "[pool RetryStorm critical 1m10s cached RetryOriginFailing critical 1m30s pool RetryStorm warning 1m35s]",
		rules.Warning:  "[cached RetryOriginFailing critical 1m30s pool RetryStorm warning 1m35s]",
	} {
		thresholds := rules.DefaultThresholds()
		thresholds.FailoverSeverity = severity
		r := analysistest.AnalyzeWithThresholds(t, format, log.Bytes(), thresholds)
		var alerts []string
		for _, a := range r.Alerts {
			alerts = append(alerts, a.Origin, a.Name, a.Severity, a.Start.Sub(analysistest.StartTime).String())
		}
		if fmt.Sprint(alerts) != expected {
			t.Errorf("with failovers at %s, the alerts are %v, expected %s", severity, alerts, expected)
		}
		analysistest.ExpectText(t, analysistest.RenderResult(t, report.WriteText, r), "in a failover from a dead host")
		analysistest.ExpectText(t, analysistest.RenderResult(t, report.WriteJSON, r), `"failover": true`, `"failover": false`)
	}
}

func TestAlertPeriodsMatchRules(t *testing.T) {
	var log bytes.Buffer
	analysistest.WriteRequests(&log, "api", analysistest.StartTime, 60, 60, 0)
	analysistest.WriteRequests(&log, "api", analysistest.StartTime.Add(time.Minute), 60, 60, 15) // 20%
	analysistest.WriteRequests(&log, "api", analysistest.StartTime.Add(2*time.Minute), 60, 60, 60)
	analysistest.WriteRequests(&log, "api", analysistest.StartTime.Add(3*time.Minute), 60, 60, 0)
	analysistest.WriteRequests(&log, "api", analysistest.StartTime.Add(time.Hour), 22, 60, 40)
	r := analysistest.AnalyzeLog(t, analysistest.ShortFormat, log.Bytes())
	var got []string
	for _, a := range r.Alerts {
		got = append(got, fmt.Sprint(a.Name, " ", a.Severity, " ", a.Start.Sub(analysistest.StartTime), " ", a.End.Sub(analysistest.StartTime), " ", a.Ongoing))
	}
	// The page ends after its hold.
	expected := []string{"RetryStorm warning 1m40s 3m10s false", "RetryStorm critical 2m5s 4m25s false", "RetryStorm critical 1h0m5s 1h0m22s true"}
	if !slices.Equal(got, expected) {
		t.Errorf("got %q, expected %q", got, expected)
	}
	analysistest.ExpectText(t, analysistest.RenderResult(t, report.WriteText, r), "would have paged at 07:02:05", "peaked at 50%, an amplification of 2.00×", "after 503 answers (100%)",
		"still going on when the log ended", "The format cannot show: ")
}

func TestFailuresWithNoRetriesPage(t *testing.T) {
	var log bytes.Buffer
	analysistest.WriteRequests(&log, "api", analysistest.StartTime, 60, 20, 0)
	text := strings.ReplaceAll(log.String(), " 200 ", " 499 ")
	r := analysistest.AnalyzeLog(t, analysistest.ShortFormat, []byte(text))
	if len(r.Alerts) != 1 || r.Alerts[0].Name != rules.AlertOriginFailing {
		t.Errorf("alerts: %+v", r.Alerts)
	}
	analysistest.ExpectText(t, analysistest.RenderResult(t, report.WriteText, r), "api was failing its requests", "The retry ratio stayed at or under 0%", "no calm time before it")
}

func TestCalmSummaryIsShortAndRequiresSignals(t *testing.T) {
	log, _ := analysistest.GenerateLog(t, traffic.Nginx, traffic.Scenario{traffic.NewConstantOrigin("api", traffic.NewHealthyConditions(40)), traffic.NewConstantOrigin("www", traffic.NewHealthyConditions(2))}, 10*time.Minute)
	if text := analysistest.RenderResult(t, report.WriteText, analysistest.AnalyzeLog(t, "", log)); !strings.HasPrefix(text, "Calm") || strings.Count(text, "\n") > 10 {
		t.Error(text)
	}
	var shortLog bytes.Buffer
	analysistest.WriteRequests(&shortLog, "api", analysistest.StartTime, 2, 10, 10)
	for _, c := range []struct{ format, log, expected string }{
		{analysistest.ShortFormat, shortLog.String(), "50% of the 40 attempts on api were retries, but too few"},
		{"$msec $status", "1900000000.000 200\n", "cannot show a retry storm"},
		{"$status $upstream_addr", "200 192.0.2.1:80\n", "totals alone"},
		{analysistest.ShortFormat, "", "no requests"},
	} {
		r := analysistest.AnalyzeLog(t, c.format, []byte(c.log))
		for _, write := range []func(io.Writer, *analysis.Result) error{report.WriteText, report.WriteJSON, report.WriteHTML} {
			if text := analysistest.RenderResult(t, write, r); strings.Contains(text, "Calm") || strings.Contains(text, "NaN") || !strings.Contains(text, c.expected) {
				t.Errorf("expected %q and no calm in %s", c.expected, text)
			}
		}
	}
}

func TestOutlierTimestampChangesOnlyTotals(t *testing.T) {
	var log bytes.Buffer
	analysistest.WriteRequests(&log, "api", analysistest.StartTime, 30, 60, 60)
	expected := analysistest.AnalyzeLog(t, analysistest.ShortFormat, log.Bytes())
	analysistest.WriteRequests(&log, "api", time.Unix(1, 0), 1, 1, 0)
	analysistest.WriteRequests(&log, "other", analysistest.StartTime.AddDate(200, 0, 0), 1, 1, 0)
	got := analysistest.AnalyzeLog(t, analysistest.ShortFormat, log.Bytes())
	if *got.Start != *expected.Start || *got.End != *expected.End || !slices.Equal(got.Alerts, expected.Alerts) || *got.Totals.EdgeRequests != *expected.Totals.EdgeRequests+2 {
		t.Error(analysistest.RenderResult(t, report.WriteJSON, got))
	}
	analysistest.ExpectText(t, analysistest.RenderResult(t, report.WriteHTML, got), "2 lines with a timestamp far from the rest", "highest value in the 5 s")
}

func TestOriginCountIsLimited(t *testing.T) {
	for origins, overLimit := range map[int]bool{800: false, 3 * analysis.MaxOrigins: true} {
		var log bytes.Buffer
		for i := range origins {
			analysistest.WriteRequests(&log, fmt.Sprint("host", i), analysistest.StartTime, 1, 1, 0)
		}
		analysistest.WriteRequests(&log, "late", analysistest.StartTime, 30, 60, 60)
		r := analysistest.AnalyzeLog(t, analysistest.ShortFormat, log.Bytes())
		other := slices.ContainsFunc(r.Origins, func(o *analysis.Origin) bool { return o.Name == metrics.Other })
		if other != overLimit || (len(r.Notes) > 0) != overLimit || len(r.Origins) > analysis.MaxOrigins+1 || r.Origins[0].Name != "late" || *r.Totals.EdgeRequests != uint64(origins+1800) {
			t.Errorf("%d origins: %s", origins, analysistest.RenderResult(t, report.WriteText, r))
		}
	}
}

func TestBaseline(t *testing.T) {
	slow := traffic.NewHealthyConditions(100)
	slow.QueueTime, slow.FailureShare = 400*time.Millisecond, .3
	calm, _ := analysistest.GenerateLog(t, traffic.Nginx, traffic.Scenario{traffic.NewConstantOrigin("api", traffic.NewHealthyConditions(100))}, 2*time.Minute)
	storm, truth := analysistest.GenerateLog(t, traffic.Nginx, traffic.Scenario{traffic.NewConstantOrigin("api", slow), traffic.NewConstantOrigin("new", slow)}, time.Minute)
	r := analysistest.AnalyzeLog(t, "", storm)
	r.CompareWithBaseline(analysistest.AnalyzeLog(t, "", calm))
	c := r.Baseline.Origins[slices.IndexFunc(r.Baseline.Origins, func(c analysis.Comparison) bool { return c.Origin == "api" })]
	expectNear := func(name string, got analysis.OptionalFloat, expected, tolerance float64) {
		t.Helper()
		if !(math.Abs(float64(got)/expected-1) <= tolerance) {
			t.Errorf("%s is %v, expected %v", name, got, expected)
		}
	}
	api := truth.Origins["api"]
	expectNear("amplification", c.Incident.Amplification, float64(api.Attempts)/float64(api.Attempts-api.Retries), 1e-9)
	expectNear("the baseline's rate", c.Baseline.RequestRate, 100, .03)
	expectNear("the rate", c.Incident.RequestRate, 100, .1)
	expectNear("the rise of the median", c.Incident.OriginP50-c.Baseline.OriginP50, .4, .25)
	analysistest.ExpectText(t, analysistest.RenderResult(t, report.WriteText, r), "Baseline  Incident  Change", "Mean concurrency", "new is not in the baseline")
	r.CompareWithBaseline(analysistest.AnalyzeLog(t, "", storm))
	analysistest.ExpectText(t, analysistest.RenderResult(t, report.WriteHTML, r), "Against the baseline", "The baseline is not a steady state")
}

func TestConcurrencyIsTimeSpentAtTheOrigin(t *testing.T) {
	var log bytes.Buffer
	for i := range 600 { // 10 a second that take 3 s each
		fmt.Fprintf(&log, "%d.%d00 200 192.0.2.1:80 3.000\n", analysistest.StartTime.Unix()+int64(i/10), i%10)
	}
	if o := analysistest.AnalyzeLog(t, "$msec $status $upstream_addr $upstream_response_time", log.Bytes()).Origins[0]; o.PeakConcurrency != 30 || math.Abs(float64(o.Means.Concurrency)-30) > 1 {
		t.Errorf("peak %v, mean %v, expected 30", o.PeakConcurrency, o.Means.Concurrency)
	}
}

func BenchmarkAnalyze(b *testing.B) {
	log, truth := analysistest.GenerateLog(b, traffic.NginxCustom, traffic.NewSteadyScenario(5000), time.Minute)
	b.SetBytes(int64(len(log)))
	for b.Loop() {
		analysistest.AnalyzeLog(b, traffic.NginxCustom.Flag, log)
	}
	b.ReportMetric(float64(truth.Total.EdgeRequests*b.N)/b.Elapsed().Seconds(), "lines/s")
}
