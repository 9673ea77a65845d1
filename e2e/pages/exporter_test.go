//go:build e2e

package pages

import (
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"retry-exporter/internal/analysis"
	"retry-exporter/internal/analysis/analysistest"
	"retry-exporter/internal/server"
	"retry-exporter/internal/traffic"
	"retry-exporter/metrics"
)

// pathPrefix is that of a reverse proxy in front of the exporter.
const pathPrefix = "/exporter"

// simulatedExporter serves the exporter's pages for a log whose clock the test advances.
type simulatedExporter struct {
	analysistest.MonitoredSource
	server *httptest.Server
	url    string
	log    *traffic.Log
	// conditions are those of the origin checkout.
	conditions traffic.Conditions
}

// startExporter returns an exporter that has read no line. An empty format is detected.
func startExporter(t *testing.T, format string) *simulatedExporter {
	e := &simulatedExporter{MonitoredSource: analysistest.NewMonitoredSource(t, format)}
	e.Monitor.Privacy = analysis.Privacy{ShowEndpoints: true}
	e.server = startServer(t, e.TakeSnapshot, e.getStates)
	e.url = e.server.URL + pathPrefix + "/"
	return e
}

func (e *simulatedExporter) getStates() []metrics.Source {
	state := e.State()
	state.Health.OpenInputs = 1
	return []metrics.Source{state}
}

func startServer(t *testing.T, takeSnapshot func() *analysis.LiveSnapshot, getStates func() []metrics.Source) *httptest.Server {
	s := httptest.NewServer(http.StripPrefix(pathPrefix, server.NewHandler(server.Options{
		TelemetryPath: "/metrics", Logger: slog.New(slog.DiscardHandler), TakeSnapshot: takeSnapshot, States: getStates})))
	t.Cleanup(s.Close)
	return s
}

// startCalmExporter returns an exporter that has read five calm minutes of checkout, and of
// originCount - 1 quiet origins.
func startCalmExporter(t *testing.T, originCount int) *simulatedExporter {
	e := startExporter(t, "")
	scenario := traffic.Scenario{{Name: "checkout", GetConditions: func(time.Duration) traffic.Conditions { return e.conditions }}}
	for i := 1; i < originCount; i++ {
		scenario = append(scenario, traffic.NewConstantOrigin(fmt.Sprintf("service-%d.production.svc.cluster.local", i), traffic.NewHealthyConditions(2)))
	}
	e.log = traffic.New(traffic.Nginx, scenario, 1, analysistest.StartTime)
	e.advanceLog(5*time.Minute, traffic.NewHealthyConditions(100))
	return e
}

// advanceLog applies conditions to checkout.
func (e *simulatedExporter) advanceLog(duration time.Duration, conditions traffic.Conditions) {
	e.conditions = conditions
	for range duration / time.Second {
		e.WriteLines(e.log.Advance(time.Second))
		e.AdvanceClock(time.Second)
	}
}

// newStormConditions makes one endpoint fail on every host.
func newStormConditions() traffic.Conditions {
	c := traffic.NewHealthyConditions(100)
	c.Fault, c.FailureKind = traffic.Fault{Scope: traffic.ScopeEndpoint, TrafficShare: .35, FailureShare: 1}, traffic.FailureErrorStatus
	return c
}
