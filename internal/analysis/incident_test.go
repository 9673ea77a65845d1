package analysis_test

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"retry-exporter/internal/analysis"
	"retry-exporter/internal/analysis/analysistest"
	"retry-exporter/internal/report"
)

// timedFormat is an Nginx format with latencies. The constants below are its fields after the origin.
const timedFormat = `$msec "$proxy_host" $status $request_time "$upstream_addr" "$upstream_status" "$upstream_connect_time" "$upstream_header_time" "$upstream_response_time"`

const (
	successFields      = `200 0.020 "192.0.2.2:80" "200" "0.001" "0.020" "0.020"`
	errorFields        = `500 0.020 "192.0.2.2:80" "500" "0.001" "0.020" "0.020"`
	slowFields         = `200 2.000 "192.0.2.2:80" "200" "0.001" "2.000" "2.000"`
	failoverFields     = `200 0.021 "192.0.2.1:80, 192.0.2.2:80" "502, 200" "-, 0.001" "-, 0.020" "0.001, 0.020"`
	refusedFields      = `502 0.002 "192.0.2.1:80, 192.0.2.2:80" "502, 502" "-, -" "-, -" "0.001, 0.001"`
	noLiveHostFields   = `502 0.000 "api" "502" "-" "-" "0.000"`
	oneTimeoutFields   = `200 1.020 "192.0.2.1:80, 192.0.2.2:80" "504, 200" "0.001, 0.001" "-, 0.020" "1.000, 0.020"`
	bothTimeoutsFields = `504 2.000 "192.0.2.1:80, 192.0.2.2:80" "504, 504" "0.001, 0.001" "-, -" "1.000, 1.000"`
)

// generateTimedLog returns requestRate lines per second. getFields takes a line's second, and its index in that second.
func generateTimedLog(origin string, seconds, requestRate int, getFields func(second, index int) string) []byte {
	var log bytes.Buffer
	for i := range seconds * requestRate {
		fmt.Fprintf(&log, "%d.%03d %q %s\n", analysistest.StartTime.Unix()+int64(i/requestRate), i%requestRate*1000/requestRate, origin, getFields(i/requestRate, i%requestRate))
	}
	return log.Bytes()
}

// injectFields returns fields for the first lineCount lines of each second from start to end, and otherwise successFields.
func injectFields(fields string, start, end, lineCount int) func(second, index int) string {
	return func(second, index int) string {
		if second >= start && second < end && index < lineCount {
			return fields
		}
		return successFields
	}
}

func TestOriginsAndIncidentsAreRankedByFailedRequests(t *testing.T) {
	log := slices.Concat(
		generateTimedLog("failover", 180, 100, injectFields(failoverFields, 60, 180, 50)),
		generateTimedLog("failing", 180, 50, injectFields(errorFields, 60, 180, 39)))
	r := analysistest.AnalyzeLog(t, timedFormat, log)
	if r.Origins[0].Name != "failing" || !strings.Contains(r.Summary, "failing was failing") {
		t.Errorf("the first origin is %s, and the summary is %q", r.Origins[0].Name, r.Summary)
	}
	log = generateTimedLog("api", 600, 50, func(second, index int) string {
		if second < 300 {
			return injectFields(failoverFields, 60, 180, 25)(second, index)
		}
		return injectFields(errorFields, 480, 540, 39)(second, index)
	})
	if incidents := analysistest.AnalyzeLog(t, timedFormat, log).Origins[0].SelectWorstIncidents(); len(incidents) != 2 || incidents[0].Failover || !incidents[1].Failover {
		t.Errorf("expected the failover to be the last of 2 incidents: %+v", incidents)
	}
}

func TestOutageOfEveryHostStartsWithItsFailures(t *testing.T) {
	for _, requestRate := range []int{1, 2, 50} {
		r := analysistest.AnalyzeLog(t, timedFormat, generateTimedLog("api", 900, requestRate, func(second, index int) string {
			if second >= 300 && second < 720 && second%10 == 0 && index == 0 { // Nginx tries the hosts again after each fail_timeout.
				return refusedFields
			}
			return injectFields(noLiveHostFields, 300, 720, requestRate)(second, index)
		}))
		text, incidents := analysistest.RenderResult(t, report.WriteText, r), r.Origins[0].Incidents
		if len(incidents) != 1 || incidents[0].Start.Sub(analysistest.StartTime) != 5*time.Minute || strings.Contains(text, "No storm") || !strings.Contains(r.Summary, "no live upstreams") ||
			!strings.Contains(r.Summary, "From 07:05:00, 100% of its requests failed for 7 min.") {
			t.Errorf("at %d requests per second, expected one incident from 07:05:00 with no live upstreams:\n%s", requestRate, text)
		}
	}
}

func TestRateLimitInOutageIsNotReportedAsNoLiveHost(t *testing.T) {
	r := analysistest.AnalyzeLog(t, timedFormat+" $limit_req_status", generateTimedLog("api", 600, 20, func(second, index int) string {
		if second >= 300 && index >= 15 {
			return `503 0.000 "-" "-" "-" "-" "-" REJECTED`
		}
		return injectFields(refusedFields, 300, 600, 20)(second, index) + " PASSED"
	}))
	text := analysistest.RenderResult(t, report.WriteText, r)
	if strings.Contains(text, "no live upstreams") || !strings.Contains(text, "for a cap or a rate limit: 1,500 in all") {
		t.Errorf("expected 1,500 rejections by a rate limit, and none for no live upstreams:\n%s", text)
	}
}

func TestScatteredFailuresAreNoIncident(t *testing.T) {
	r := analysistest.AnalyzeLog(t, timedFormat, generateTimedLog("api", 3600, 1, func(second, _ int) string {
		if second%30 < 3 {
			return errorFields
		}
		return successFields
	}))
	if r.Origins[0].State != analysis.Calm {
		t.Error(analysistest.RenderResult(t, report.WriteText, r))
	}
}

func TestLatencyGapEventIsAtTheOnset(t *testing.T) {
	// The edge's median is as slow as the origin until the recovery, in which a fifth of the requests are still slow.
	r := analysistest.AnalyzeLog(t, timedFormat, generateTimedLog("api", 600, 50, func(second, index int) string {
		if second < 420 {
			return injectFields(slowFields, 300, 420, 50)(second, index)
		}
		return injectFields(slowFields, 420, 480, 10)(second, index)
	}))
	events := r.Origins[0].Incidents[0].Events
	i := slices.IndexFunc(events, func(e analysis.Event) bool { return e.Kind == "latency_gap" })
	if i < 0 || events[i].Time.Sub(analysistest.StartTime) != 5*time.Minute {
		t.Errorf("expected a latency_gap event at 07:05:00:\n%s", analysistest.RenderResult(t, report.WriteText, r))
	}
}

func TestNoWarningEventFollowsAPage(t *testing.T) {
	r := analysistest.AnalyzeLog(t, timedFormat, generateTimedLog("api", 300, 50, injectFields(oneTimeoutFields, 60, 180, 50)))
	if text := analysistest.RenderResult(t, report.WriteText, r); !strings.Contains(text, "would have paged") || strings.Contains(text, "would have warned") || len(r.Alerts) != 2 {
		t.Errorf("expected 2 alerts, and only the page as an event: %+v\n%s", r.Alerts, text)
	}
}

func TestBaselineIsComparedWithTheIncidentPeriod(t *testing.T) {
	r := analysistest.AnalyzeLog(t, timedFormat, generateTimedLog("api", 1200, 50, injectFields(oneTimeoutFields, 610, 790, 30)))
	r.CompareWithBaseline(analysistest.AnalyzeLog(t, timedFormat, generateTimedLog("api", 60, 50, injectFields("", 0, 0, 0))))
	for _, c := range []analysis.Comparison{*r.Baseline.Totals, r.Baseline.Origins[0]} {
		// The incident ends when the alert's window has emptied, some seconds after the last retry.
		if m := c.Incident; math.Abs(float64(m.RetryRatio)-30.0/80) > .03 || math.Abs(float64(m.RequestRate)-50) > .01 || !(m.EdgeP50 > .9) {
			t.Errorf("expected a retry ratio of 0.375, 50 requests per second and a median of 1 s: %+v", m)
		}
	}
}
