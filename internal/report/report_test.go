package report

import (
	"bytes"
	"encoding/json"
	"io"
	"strings"
	"testing"
	"time"

	"retry-exporter/internal/analysis"
	"retry-exporter/internal/analysis/analysistest"
)

func TestOriginNamesAreEscaped(t *testing.T) {
	const name = "<img src=x onerror=alert(1)>\x1b[2J\u009b\u202e\U000e0001"
	var log bytes.Buffer
	analysistest.WriteRequests(&log, name, analysistest.StartTime, 30, 60, 60)
	r := analysistest.AnalyzeLog(t, analysistest.ShortFormat, log.Bytes())
	r.CompareWithBaseline(analysistest.AnalyzeLog(t, analysistest.ShortFormat, log.Bytes()))
	for _, write := range []func(io.Writer, *analysis.Result) error{WriteText, WriteJSON, WriteHTML} {
		if text := analysistest.RenderResult(t, write, r); strings.ContainsAny(text, "\x1b\u009b\u202e\U000e0001") || strings.Contains(text, "secret") {
			t.Errorf("%q", text)
		}
	}
	if page := analysistest.RenderResult(t, WriteHTML, r); strings.Contains(page, "<img") || !strings.Contains(page, "&lt;img") || strings.Contains(page, "http:") {
		t.Error(page)
	}
	var parsed struct{ Origins []struct{ Origin string } }
	if err := json.Unmarshal([]byte(analysistest.RenderResult(t, WriteJSON, r)), &parsed); err != nil || parsed.Origins[0].Origin != name {
		t.Errorf("%v: %q", err, parsed)
	}
}

func TestFormatting(t *testing.T) {
	for _, c := range [][2]string{
		{analysis.FormatPercent(.2996), "29.9%"}, {analysis.FormatPercent(.3), "30%"}, {analysis.FormatPercent(analysis.OptionalFloat(float32(.35))), "35%"}, {analysis.FormatPercent(.00042), "0.042%"}, {analysis.FormatPercent(0), "0%"}, {analysis.FormatPercent(analysis.Unknown), analysis.UnknownText},
		{analysis.FormatNumber(1234567.4), "1,234,567"}, {analysis.FormatNumber(9.96), "10"}, {analysis.FormatNumber(2), "2"}, {analysis.FormatSeconds(.9996), "1 s"}, {analysis.FormatSeconds(-.05), "−50 ms"},
		{analysis.FormatDuration(26*time.Hour + time.Minute), "1 d 2 h"}, {analysis.FormatDuration(0), "0 s"}, {formatChange(0, 1), "new"}, {formatChange(2, 1), "-50%"}, {formatChange(1, analysis.Unknown), analysis.UnknownText},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, expected %q", c[0], c[1])
		}
	}
}
