package server

import (
	"bytes"
	"net/http"
	"sync"
	"time"

	"retry-exporter/internal/analysis"
	"retry-exporter/internal/report"
	"retry-exporter/metrics"
)

// snapshotLifetime is how long all requests share one snapshot.
const snapshotLifetime = time.Second

// livePageHandler serves the live page.
type livePageHandler struct {
	options Options
	health  analysis.HealthTracker

	// mu also serializes rendering, which bounds the CPU that clients can use.
	mu       sync.Mutex
	snapshot *analysis.LiveSnapshot
	sources  []analysis.SourceHealth
}

func (h *livePageHandler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	page, err := h.renderPage(report.ParseLiveQuery(r.URL.Query()))
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Cache-Control", "no-store")
	_, _ = w.Write(page) // It fails only if the client has disconnected.
}

func (h *livePageHandler) renderPage(query report.LiveQuery) ([]byte, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.snapshot == nil {
		h.snapshot, h.sources = h.options.TakeSnapshot(), h.health.TrackSources(h.options.States(), time.Now())
		time.AfterFunc(snapshotLifetime, h.discardSnapshot)
	}
	var page bytes.Buffer
	err := report.WriteLivePage(&page, h.snapshot, h.sources,
		report.LivePageOptions{Query: query, MetricsPath: h.options.TelemetryPath, Notice: h.options.Notice})
	return page.Bytes(), err
}

// sampleStates returns the sources' states for a scrape. It samples their health, so that a page
// that was just opened can tell a recent error from an old one.
func (h *livePageHandler) sampleStates() []metrics.Source {
	states := h.options.States()
	h.health.TrackSources(states, time.Now())
	return states
}

func (h *livePageHandler) discardSnapshot() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.snapshot = nil
}
