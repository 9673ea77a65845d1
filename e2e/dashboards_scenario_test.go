//go:build e2e

package e2e

import (
	"bytes"
	"log/slog"
	"maps"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/collectors/version"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"retry-exporter/internal/config"
	"retry-exporter/internal/input"
	"retry-exporter/internal/pipeline"
	"retry-exporter/internal/traffic"
	"retry-exporter/metrics"
)

const (
	// dashWarmUp is the duration of healthy traffic before the scenario, which fills the longest window.
	dashWarmUp     = 4 * time.Minute
	dashFastScrape = 5 * time.Second
	// dashModelPrefix is the prefix of the series that hold the traffic model's counts. They are not
	// written to Prometheus.
	dashModelPrefix = "truth_"
	// dashUnescapedOrigin is a client-controlled Host with special characters. As a regular
	// expression, it would match the origin checkout.
	dashUnescapedOrigin = `x"}\.<b>&var-pop=%41'+|checkout`
)

// getDashTime converts elapsed scenario time to a timestamp. The start is chosen so that no retry
// wave is in progress at the boundaries of the shortest window, where model and log would differ.
func getDashTime(elapsed time.Duration) model.Time {
	return model.TimeFromUnix(time.Date(2026, 1, 1, 12, 0, 2, 0, time.UTC).Add(elapsed).Unix())
}

// dashTarget is one exporter.
type dashTarget struct {
	job, instance string
	sources       []dashSource
	// downAfter, if set, is the scenario time from which scrapes fail.
	downAfter time.Duration
	// unhealthy adds parse errors, lag, dropped lines, a storage problem and a failed reload.
	unhealthy bool
}

type dashSource struct {
	format   traffic.Format
	scenario traffic.Scenario
	labels   map[string]string
	routes   []metrics.Route
	// omitsUpstreamFields reads an nginx log as if it had no upstream fields.
	omitsUpstreamFields bool
}

// newDashDemoTargets returns the target that `retry-exporter demo` serves: no pop, tier or route.
func newDashDemoTargets() []dashTarget {
	demo := dashTarget{job: "retry-exporter", instance: "demo:10183"}
	for _, f := range []traffic.Format{traffic.Nginx, traffic.Envoy, traffic.Varnish} {
		demo.sources = append(demo.sources, dashSource{format: f, scenario: traffic.NewDemoScenario(f.Proxy)})
	}
	return []dashTarget{demo}
}

// newDashFleetTargets has the demo scenario's checkout behind two tiers in ams, and healthy in
// fra. One of the edge's replicas logs fewer fields, and another goes down early.
func newDashFleetTargets() []dashTarget {
	const job = "retry-exporter"
	newLabels := func(pop, tier string) map[string]string {
		return map[string]string{metrics.LabelPoP: pop, metrics.LabelTier: tier}
	}
	storm := traffic.NewDemoScenario("nginx")[:1]
	healthy := traffic.Scenario{traffic.NewConstantOrigin("checkout", traffic.NewHealthyConditions(100))}
	others := traffic.Scenario{traffic.NewConstantOrigin("unescaped", traffic.NewHealthyConditions(80)), traffic.NewConstantOrigin("quiet", traffic.NewHealthyConditions(0.2))}
	routes := []metrics.Route{{Name: "low", Pattern: "/*/v1/items/[1-4]*"}}
	return []dashTarget{
		{job: job, instance: "ams-1", sources: []dashSource{{format: traffic.Nginx,
			scenario: slices.Concat(storm, others), labels: newLabels("ams", "edge"), routes: routes}}},
		{job: job, instance: "ams-2", sources: []dashSource{{format: traffic.IngressNginx,
			scenario: storm, labels: newLabels("ams", "edge"), routes: routes}}},
		{job: job, instance: "ams-3", downAfter: 5 * time.Second,
			sources: []dashSource{{format: traffic.Nginx, scenario: healthy, labels: newLabels("ams", "edge"), routes: routes}}},
		{job: job, instance: "ams-shield", sources: []dashSource{{format: traffic.Nginx, scenario: storm, labels: newLabels("ams", "shield")}}},
		{job: job, instance: "fra-1", sources: []dashSource{{format: traffic.Nginx, scenario: healthy, labels: newLabels("fra", "edge")}}},
		{job: "mesh", instance: "fra-mesh", unhealthy: true,
			sources: []dashSource{{format: traffic.Envoy, scenario: traffic.NewDemoScenario("envoy")[1:], labels: newLabels("fra", "")}}},
		{job: "legacy", instance: "sin-1",
			sources: []dashSource{{format: traffic.NginxCustom, scenario: healthy, labels: newLabels("sin", ""), omitsUpstreamFields: true}}},
	}
}

// dashHistory holds series as Prometheus would store them. NaN is a staleness marker.
type dashHistory map[model.Fingerprint]*model.SampleStream

func (h dashHistory) addPoint(labels model.Metric, newLabels model.Time, value float64) {
	fingerprint := labels.Fingerprint()
	if h[fingerprint] == nil {
		h[fingerprint] = &model.SampleStream{Metric: labels}
	}
	h[fingerprint].Values = append(h[fingerprint].Values, model.SamplePair{Timestamp: newLabels, Value: model.SampleValue(value)})
}

// downsampleTo keeps the samples that a slower scrape would have taken.
func (h dashHistory) downsampleTo(interval time.Duration) dashHistory {
	scraped := dashHistory{}
	for fingerprint, s := range h {
		kept := slices.DeleteFunc(slices.Clone(s.Values), func(p model.SamplePair) bool { return p.Timestamp.Sub(getDashTime(0))%interval != 0 })
		if len(kept) > 0 {
			scraped[fingerprint] = &model.SampleStream{Metric: s.Metric, Values: insertStaleMarkers(kept, interval)}
		}
	}
	return scraped
}

// insertStaleMarkers adds a marker after each gap's last point, as a scrape or a rule does.
func insertStaleMarkers(points []model.SamplePair, interval time.Duration) (marked []model.SamplePair) {
	for i, p := range points {
		marked = append(marked, p)
		if next := p.Timestamp.Add(interval); i == len(points)-1 || points[i+1].Timestamp != next {
			marked = append(marked, model.SamplePair{Timestamp: next, Value: model.SampleValue(math.NaN())})
		}
	}
	return marked
}

// simulateDashTargets runs the scenarios through the real pipeline, in simulated time.
func simulateDashTargets(t *testing.T, targets []dashTarget) dashHistory {
	h := dashHistory{}
	for i, target := range targets {
		target.simulateScrapes(t, h, uint64(i))
	}
	// A target that is not a retry-exporter, with far higher resource usage.
	for elapsed := -dashWarmUp; elapsed <= traffic.DemoPeriod; elapsed += dashFastScrape {
		for _, name := range []model.LabelValue{"up", "process_cpu_seconds_total", "process_resident_memory_bytes", "scrape_samples_scraped"} {
			h.addPoint(model.Metric{model.MetricNameLabel: name, "job": "database", "instance": "db-1"}, getDashTime(elapsed), 1e12+elapsed.Seconds())
		}
	}
	return h
}

func (target dashTarget) simulateScrapes(t *testing.T, h dashHistory, seed uint64) {
	var proxies []*dashSimulatedProxy
	for _, s := range target.sources {
		proxies = append(proxies, s.startProxy(t, seed, target.unhealthy))
	}
	registry, reload := prometheus.NewRegistry(), metrics.NewReloadStatus()
	registry.MustRegister(version.NewCollector("retry_exporter"), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), reload.Successful)
	reload.Set(!target.unhealthy)

	for elapsed := -dashWarmUp + dashFastScrape; elapsed <= traffic.DemoPeriod; elapsed += dashFastScrape {
		var samples model.Vector
		up := target.downAfter == 0 || elapsed < target.downAfter
		if up {
			samples = scrapeDashProxies(t, registry, proxies)
			samples = append(samples, &model.Sample{Metric: model.Metric{model.MetricNameLabel: "scrape_samples_scraped"},
				Value: model.SampleValue(len(samples))})
			for _, f := range proxies {
				samples = append(samples, f.listModelSamples()...)
			}
		}
		samples = append(samples, &model.Sample{Metric: model.Metric{model.MetricNameLabel: "up"}, Value: map[bool]model.SampleValue{true: 1}[up]})
		for _, s := range samples {
			s.Metric["job"], s.Metric["instance"] = model.LabelValue(target.job), model.LabelValue(target.instance)
			if s.Metric[metrics.LabelOrigin] == "unescaped" {
				s.Metric[metrics.LabelOrigin] = dashUnescapedOrigin
			}
			h.addPoint(s.Metric, getDashTime(elapsed), float64(s.Value))
		}
	}
}

// scrapeDashProxies advances by one scrape interval, and then scrapes.
func scrapeDashProxies(t *testing.T, registry *prometheus.Registry, proxies []*dashSimulatedProxy) model.Vector {
	var states []metrics.Source
	for _, f := range proxies {
		states = append(states, f.advanceToNextScrape())
	}
	processFamilies, err := registry.Gather()
	requireDashSuccess(t, err)
	samples, err := expfmt.ExtractSamples(&expfmt.DecodeOptions{}, append(processFamilies, metrics.Gather(states)...)...)
	requireDashSuccess(t, err)
	return samples
}

// dashSimulatedProxy is a modelled proxy and the source that reads it.
type dashSimulatedProxy struct {
	dashSource
	log         *traffic.Log
	modelCounts map[string]*traffic.Counts
	source      *pipeline.Source
	unhealthy   bool
}

func (s dashSource) startProxy(t *testing.T, seed uint64, unhealthy bool) *dashSimulatedProxy {
	file := config.File{Labels: maps.Clone(s.labels), Limits: metrics.DefaultLimits, Sources: []config.Source{
		{Proxy: s.format.Proxy, Format: s.format.Flag, Logs: []string{"-"}, Routes: s.routes},
	}}
	maps.DeleteFunc(file.Labels, func(_, value string) bool { return value == "" })
	if s.omitsUpstreamFields {
		file.Sources[0].Format = strings.ReplaceAll(s.format.Flag, "$upstream_", "$other_")
	}
	resolved, err := file.Resolve()
	requireDashSuccess(t, err)

	var scenario traffic.Scenario
	for _, o := range s.scenario {
		scenario = append(scenario, traffic.Origin{Name: o.Name, GetConditions: func(d time.Duration) traffic.Conditions { return o.GetConditions(max(d-dashWarmUp, 0)) }})
	}
	s.labels = file.Labels
	f := &dashSimulatedProxy{dashSource: s, unhealthy: unhealthy, log: traffic.New(s.format, scenario, seed, getDashTime(-dashWarmUp).Time()),
		source: pipeline.NewSource(resolved.Specs[0], pipeline.Env{Logger: slog.New(slog.DiscardHandler)})}
	// With no request in flight, Finish only returns the counts, which the log continues to increment.
	_, truth := f.log.Finish()
	f.modelCounts = truth.Origins
	return f
}

func (f *dashSimulatedProxy) advanceToNextScrape() metrics.Source {
	for range dashFastScrape / time.Second {
		f.source.WriteLines(input.Stream{}, f.log.Advance(time.Second))
		if f.unhealthy {
			f.source.WriteLines(input.Stream{}, bytes.Repeat([]byte("junk\n"), 10))
		}
		f.source.AdvanceClock(time.Second)
	}
	// In production the file tailer sets these fields, from the real clock.
	state := f.source.State()
	h := &state.Health
	h.LastLine, h.OpenInputs = f.log.Now(), 1
	if f.unhealthy {
		seconds := uint64(f.log.Now().Sub(getDashTime(-dashWarmUp).Time()).Seconds())
		h.LastLine, h.Lag, h.LagBytes = h.LastLine.Add(-3*time.Second), 25*time.Second, 1<<20
		h.InputErrors, h.Skipped, h.LimitHits[metrics.LimitLineLength] = 2*seconds, 4*seconds, 3*seconds
		h.Gaps, h.LastGap, h.Storage = seconds, f.log.Now(), &metrics.StorageHealth{SaveProblem: metrics.ReasonUnwritable}
	}
	return state
}

// listModelSamples returns a sample for each field of traffic.Counts.
func (f *dashSimulatedProxy) listModelSamples() (samples model.Vector) {
	for origin, counts := range f.modelCounts {
		for field, value := range reflect.ValueOf(*counts).Fields() {
			labels := model.Metric{model.MetricNameLabel: model.LabelValue(dashModelPrefix + field.Name),
				metrics.LabelSource: model.LabelValue(f.format.Proxy), metrics.LabelOrigin: model.LabelValue(origin)}
			for name, value := range f.labels {
				labels[model.LabelName(name)] = model.LabelValue(value)
			}
			samples = append(samples, &model.Sample{Metric: labels, Value: model.SampleValue(value.Int())})
		}
	}
	return samples
}

func requireDashSuccess(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
