// Package server serves the metrics, the health checks, the runbooks and the live page.
package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/klauspost/compress/gzhttp"
	"github.com/klauspost/compress/gzip"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/collectors/version"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/exporter-toolkit/web"

	"retry-exporter/internal/analysis"
	"retry-exporter/metrics"
	"retry-exporter/runbooks"
)

// Options configure the server.
type Options struct {
	// States returns the current state of every source.
	States func() []metrics.Source
	// TakeSnapshot returns the content of the live page, which is served at /.
	TakeSnapshot func() *analysis.LiveSnapshot
	// Notice, if set, is shown at the top of the live page.
	Notice string
	// Collectors are served in addition to the sources' metrics.
	Collectors    []prometheus.Collector
	TelemetryPath string
	Web           *web.FlagConfig
	Logger        *slog.Logger
}

// NewHandler returns the handler of every path. It reports readiness from the first
// request, so open the sources before serving it.
func NewHandler(o Options) http.Handler {
	livePage := &livePageHandler{options: o}
	registry := prometheus.NewRegistry()
	registry.MustRegister(version.NewCollector("retry_exporter"), collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	registry.MustRegister(o.Collectors...)
	gather := prometheus.GathererFunc(func() ([]*dto.MetricFamily, error) {
		families, err := registry.Gather()
		return append(families, metrics.Gather(livePage.sampleStates())...), err
	})

	// The standard gzip would take half of a scrape's time.
	compress, _ := gzhttp.NewWrapper(gzhttp.CompressionLevel(gzip.BestSpeed)) // It fails only for an invalid level.
	mux := http.NewServeMux()
	mux.Handle("GET "+o.TelemetryPath, limitResponses(compress(promhttp.HandlerFor(gather, promhttp.HandlerOpts{
		DisableCompression: true,
		ErrorLog:           slog.NewLogLogger(o.Logger.Handler(), slog.LevelDebug), // Its messages contain client addresses.
	}))))
	mux.HandleFunc("GET /-/healthy", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "Healthy") })
	mux.HandleFunc("GET /-/ready", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "Ready") })
	mux.Handle("GET /runbooks/", runbooks.Handler())
	mux.Handle("GET /{$}", limitResponses(livePage))
	return mux
}

// Serve listens until the context ends.
func Serve(ctx context.Context, o Options) error {
	server := &http.Server{
		Handler:           NewHandler(o),
		ReadHeaderTimeout: 10 * time.Second,
		WriteTimeout:      time.Minute,
		IdleTimeout:       5 * time.Minute,
		ErrorLog:          slog.NewLogLogger(o.Logger.Handler(), slog.LevelDebug),
	}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	if err := web.ListenAndServe(server, o.Web, o.Logger); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
