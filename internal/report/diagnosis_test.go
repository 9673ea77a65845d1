package report

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"retry-exporter/internal/analysis"
	"retry-exporter/internal/analysis/analysistest"
)

// generateEndpointFailures returns 60 s in ShortFormat, in which path fails on both hosts.
func generateEndpointFailures(path string) []byte {
	var log bytes.Buffer
	for i := range 60 * 100 {
		fields := fmt.Sprintf(`200 "api" "192.0.2.%d:80" "200" "GET /home`, 1+i%2)
		if i%5 < 2 {
			fields = fmt.Sprintf(`503 "api" "192.0.2.%d:80, 192.0.2.%d:80" "503, 503" "GET %s`, 1+i%2, 2-i%2, path)
		}
		fmt.Fprintf(&log, "%d.%02d0 %s?token=secret HTTP/1.1\"\n", analysistest.StartTime.Unix()+int64(i/100), i%100, fields)
	}
	return log.Bytes()
}

func TestLivePageShowsEndpointsOnlyIfSelected(t *testing.T) {
	source := newLiveFixture(t, analysistest.ShortFormat)
	source.WriteLines(generateEndpointFailures("/search"))
	page := source.renderPage(LiveQuery{})
	analysistest.ExpectText(t, page, `id="headline" class="warning"`, `One endpoint fails on every host: one endpoint has 100% of the failures`, "First step: stop retrying that endpoint.")
	if strings.Contains(page, "/search") || strings.Contains(page, "/home") {
		t.Errorf("an endpoint is shown by default: %s", page)
	}
	source.Monitor.Privacy = analysis.Privacy{ShowEndpoints: true}
	analysistest.ExpectText(t, source.renderPage(LiveQuery{}), "/search has 100% of the failures")
	if d := source.TakeSnapshot().Origins[0].Incidents[0].Diagnosis; d == nil || *d.Subject != "/search" {
		t.Errorf("the incident's diagnosis is %+v, expected /search", d)
	}
}

func TestDiagnosisSubjectIsEscaped(t *testing.T) {
	var log bytes.Buffer
	analysistest.WriteRequests(&log, "api", analysistest.StartTime, 30, 60, 60)
	r := analysistest.AnalyzeLog(t, analysistest.ShortFormat, bytes.ReplaceAll(log.Bytes(), []byte("192.0.2.1:80"), []byte("unix:/<img>\u202e")))
	page, text := analysistest.RenderResult(t, WriteHTML, r), analysistest.RenderResult(t, WriteText, r)
	analysistest.ExpectText(t, page, `/&lt;img&gt;\u202e has 100% of the failures`)
	if strings.Contains(page, "<img") || strings.Contains(page+text, "\u202e") || strings.Contains(page+text, "secret") {
		t.Error(page, text)
	}
}
