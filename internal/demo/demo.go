// Package demo runs the traffic model's storm scenario through the real pipeline, and
// shows the live analysis in the terminal.
package demo

import (
	"log/slog"
	"time"

	"retry-exporter/internal/analysis"
	"retry-exporter/internal/input"
	"retry-exporter/internal/pipeline"
	"retry-exporter/internal/proxy"
	"retry-exporter/internal/traffic"
	"retry-exporter/metrics"
	"retry-exporter/parsers"
	"retry-exporter/rules"
)

const (
	seed = 1
	// initialOffset is the scenario time at which the demo starts: just before the end of the
	// calm phase, from which the queue estimate gets its quiet levels.
	initialOffset = traffic.DemoStallStart - time.Second
)

// DefaultPrivacy shows endpoints, and no clients.
var DefaultPrivacy = analysis.Privacy{ShowEndpoints: true}

// Demo simulates each proxy and reads its log. Only AdvanceTo changes its clock.
type Demo struct {
	proxies []*simulatedProxy
	monitor *analysis.Monitor
	// elapsed is the time since the scenario's start.
	elapsed time.Duration
}

// simulatedProxy is one proxy's log and the source that reads it.
type simulatedProxy struct {
	log    *traffic.Log
	source *pipeline.Source
}

// New returns a demo whose clock is at now, just before the origins stall.
func New(now time.Time) (*Demo, error) {
	d := &Demo{monitor: analysis.NewMonitor(rules.DefaultThresholds())}
	d.SetPrivacy(DefaultPrivacy)
	env := d.monitor.AttachTo(pipeline.Env{Logger: slog.New(slog.DiscardHandler)})
	// With few retries, only a client field shows that no one client causes Varnish's failures.
	for _, f := range []traffic.Format{traffic.Nginx, traffic.Envoy, traffic.VarnishWithClient, traffic.HAProxy} {
		format, err := proxy.CompileFormat(nil, f.Flag, parsers.Options{})
		if err != nil {
			return nil, err
		}
		spec := pipeline.Spec{Name: f.Proxy, Logs: []pipeline.Log{{Address: "simulated", Format: format}}, Limits: metrics.DefaultLimits}
		d.proxies = append(d.proxies, &simulatedProxy{
			log:    traffic.New(f, traffic.NewDemoScenario(f.Proxy), seed, now.Add(-initialOffset)),
			source: pipeline.NewSource(spec, env),
		})
	}
	d.AdvanceTo(0)
	return d, nil
}

// SetPrivacy replaces DefaultPrivacy. Call it before any snapshot is taken.
func (d *Demo) SetPrivacy(p analysis.Privacy) { d.monitor.Privacy = p }

// AdvanceTo runs the scenario, in whole seconds, until t after the demo's start.
func (d *Demo) AdvanceTo(t time.Duration) {
	for d.elapsed+time.Second <= initialOffset+t {
		d.elapsed += time.Second
		for _, p := range d.proxies {
			p.source.WriteLines(input.Stream{}, p.log.Advance(time.Second))
			p.source.AdvanceClock(time.Second)
		}
	}
}

// TakeSnapshot analyzes the sources. It is safe for concurrent use.
func (d *Demo) TakeSnapshot() *analysis.LiveSnapshot {
	var sources []*pipeline.Source
	for _, p := range d.proxies {
		sources = append(sources, p.source)
	}
	return d.monitor.TakeSnapshot(sources)
}

// States returns the state of the sources. It is safe for concurrent use.
func (d *Demo) States() []metrics.Source {
	var states []metrics.Source
	for _, p := range d.proxies {
		state := p.source.State()
		state.Health.OpenInputs = 1
		states = append(states, state)
	}
	return states
}
