package analysis_test

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"time"

	"retry-exporter/internal/analysis"
	"retry-exporter/internal/analysis/analysistest"
	"retry-exporter/internal/report"
)

// writeIstioLines writes 100 requests per second in Istio's default format, of which exhaustedRate
// have the flag URX.
func writeIstioLines(log *bytes.Buffer, cluster string, startSecond, seconds, exhaustedRate int) {
	for i := range seconds * 100 {
		result := "200 -"
		if i%100 < exhaustedRate {
			result = "503 URX"
		}
		writeIstioLine(log, startSecond+i/100, "GET / HTTP/1.1", result, cluster)
	}
}

func writeIstioLine(log *bytes.Buffer, second int, request, result, cluster string) {
	fmt.Fprintf(log, `[%s] "%s" %s via_upstream - "-" 0 5 3 2 "-" "curl" "-" "shop" "192.0.2.1:80" %s 192.0.2.9:1 192.0.2.8:80 192.0.2.9:2 - default`+"\n",
		analysistest.StartTime.Add(time.Duration(second)*time.Second).Format("2006-01-02T15:04:05.000Z"), request, result, cluster)
}

func TestLowerBoundShowsAStorm(t *testing.T) {
	for _, c := range []struct {
		exhaustedRate int
		state         analysis.State
		texts         []string
	}{
		{45, analysis.Critical, []string{"api had a retry storm", "peaked at 31% or more", "reached 30%, at which RetryStorm pages"}},
		{25, analysis.Warning, []string{"api had a retry storm", "peaked at 20% or more", "ratio was over 15% for 30", "at which RetryStorm warns"}},
		{5, analysis.Calm, []string{"a retry count of at least 300", "cannot rule out a retry storm"}},
	} {
		var log bytes.Buffer
		writeIstioLines(&log, "api", 0, 30, 0)
		writeIstioLines(&log, "api", 30, 60, c.exhaustedRate)
		writeIstioLines(&log, "other", 89, 1, 0)
		result := analysistest.AnalyzeLog(t, "", log.Bytes())
		o, retryCount := result.Origins[0], uint64(60*c.exhaustedRate)
		expected := analysis.RetryLowerBound{Retries: retryCount, RetryRatio: analysis.OptionalFloat(retryCount) / analysis.OptionalFloat(9000+retryCount)}
		if o.State != c.state || o.RetryLowerBound == nil || *o.RetryLowerBound != expected {
			t.Fatalf("at %d%%: got %s with %+v, expected %s with %+v", c.exhaustedRate, o.State, o.RetryLowerBound, c.state, expected)
		}
		if o.Retries != nil || o.RetryRatio.IsKnown() || o.PeakRatio.IsKnown() || len(result.Alerts) > 0 || result.Origins[1].RetryLowerBound != nil {
			t.Errorf("at %d%%: the bound is reported as a measurement or an alert: %+v, %+v", c.exhaustedRate, o, result.Alerts)
		}
		text, html := analysistest.RenderResult(t, report.WriteText, result), analysistest.RenderResult(t, report.WriteHTML, result)
		json := analysistest.RenderResult(t, report.WriteJSON, result)
		for _, output := range []string{text, html, json} {
			analysistest.ExpectText(t, output, c.texts...)
		}
		analysistest.ExpectText(t, text, "Ratio, at least")
		analysistest.ExpectText(t, html, "Ratio, at least")
		analysistest.ExpectText(t, json, `"retry_lower_bound": {`, `"state": "unknown"`)
		if strings.Contains(strings.ToLower(text+json), "calm") {
			t.Errorf("at %d%%: a report says calm:\n%s\n%s", c.exhaustedRate, text, json)
		}
	}
}

// By default a TCP proxy makes one attempt, and logs URX if that fails.
func TestLowerBoundOmitsTCPConnections(t *testing.T) {
	var log bytes.Buffer
	for second := range 60 {
		writeIstioLines(&log, "PassthroughCluster", second, 1, 0)
		for range 100 {
			writeIstioLine(&log, second, "- - -", "0 UF,URX", "PassthroughCluster")
		}
	}
	result := analysistest.AnalyzeLog(t, "", log.Bytes())
	if o := result.Origins[0]; *o.Exhausted != 6000 || o.RetryLowerBound != nil || o.State != analysis.Calm {
		t.Errorf("got %d exhausted fetches, the bound %+v and the state %s", *o.Exhausted, o.RetryLowerBound, o.State)
	}
}
