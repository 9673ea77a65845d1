package server

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"retry-exporter/internal/analysis"
	"retry-exporter/internal/analysis/analysistest"
	"retry-exporter/metrics"
)

func TestLivePageOmitsErrorsFromBeforeTheLastScrapes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		health := metrics.Health{OpenInputs: 1, Lines: 100, ParseErrors: 50}
		handler := NewHandler(Options{TelemetryPath: "/metrics", Logger: slog.New(slog.DiscardHandler),
			States:       func() []metrics.Source { return []metrics.Source{{Name: "edge", Health: health}} },
			TakeSnapshot: func() *analysis.LiveSnapshot { return &analysis.LiveSnapshot{} }})
		handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/metrics", nil))
		time.Sleep(time.Minute)
		health.Lines, health.ParseErrors = 200, 60
		response := httptest.NewRecorder()
		handler.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/", nil))
		analysistest.ExpectText(t, response.Body.String(), "could not parse 10% of its lines in the last 1 min")
	})
}

func TestLivePageSharesSnapshotUntilItExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		snapshot := &analysis.LiveSnapshot{Origins: []*analysis.LiveOrigin{
			{Source: "nginx", Origin: &analysis.Origin{Name: "api"}},
			{Source: "nginx", Origin: &analysis.Origin{Name: "www"}},
		}}
		snapshotCount := 0
		handler := NewHandler(Options{TelemetryPath: "/custom", Notice: "Test notice", Logger: slog.New(slog.DiscardHandler),
			States:       func() []metrics.Source { return nil },
			TakeSnapshot: func() *analysis.LiveSnapshot { snapshotCount++; return snapshot }})
		getPage := func(target string, expectedSnapshotCount int) string {
			t.Helper()
			response := httptest.NewRecorder()
			handler.ServeHTTP(response, httptest.NewRequest(http.MethodGet, target, nil))
			if response.Code != http.StatusOK || snapshotCount != expectedSnapshotCount {
				t.Fatalf("status %d after %d snapshots, expected 200 after %d", response.Code, snapshotCount, expectedSnapshotCount)
			}
			return response.Body.String()
		}
		analysistest.ExpectText(t, getPage("/", 1), `href="./custom"`, "Test notice", "<h2><bdi>api</bdi>")
		analysistest.ExpectText(t, getPage("/?source=nginx&origin=www", 1), "<h2><bdi>www</bdi>")
		time.Sleep(snapshotLifetime)
		synctest.Wait()
		getPage("/", 2)
	})
}
