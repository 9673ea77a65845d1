package mitigate

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"retry-exporter/metrics"
	"retry-exporter/metrics/diagnosis"
)

const scrapeTimeout = 10 * time.Second

// counter is the index of one total in originSample.counters.
type counter int

const (
	counterSuccesses counter = iota
	counterFailures
	counterAttempts
	// counterBadAttempts counts failed attempts, and those refused for want of a host or a slot.
	counterBadAttempts
	counterRetries
	counterSuccessfulRetries
	counterFrontRetries
	counterAttemptSeconds
	counterEdgeSeconds
	counterFirstByteSeconds
	counterFirstBytes
)

// counterByMetric lists the series that are summed whatever their labels.
var counterByMetric = map[string]counter{
	metrics.OriginAttempts:                 counterAttempts,
	metrics.OriginFailures:                 counterBadAttempts,
	metrics.OriginRetries:                  counterRetries,
	metrics.OriginSuccessfulRetries:        counterSuccessfulRetries,
	metrics.EdgeFrontRetries:               counterFrontRetries,
	metrics.OriginAttemptDuration + "_sum": counterAttemptSeconds,
	metrics.EdgeDuration + "_sum":          counterEdgeSeconds,
	metrics.OriginFirstByte + "_sum":       counterFirstByteSeconds,
	metrics.OriginFirstByte + "_count":     counterFirstBytes,
}

// counters lacks the entries whose signal the log cannot give.
type counters map[counter]float64

// originSample is one origin in one scrape, summed over its routes.
type originSample struct {
	counters counters
	// quietFirstByte is the usual median time to first byte in seconds, or 0 if it is unknown.
	quietFirstByte float64
	cause          diagnosis.Cause
	failingHosts   []string
}

// scrape is one response of the exporter.
type scrape struct {
	time    time.Time
	origins map[string]*originSample
}

// scrapeExporter reads the series of source. If source is empty, it reads the source that has
// the proxy's name, and without one, all sources.
func (s *session) scrapeExporter(ctx context.Context, source string) (scrape, error) {
	ctx, cancel := context.WithTimeout(ctx, scrapeTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, s.MetricsURL, nil)
	if err != nil {
		return scrape{}, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return scrape{}, fmt.Errorf("cannot read the exporter: %w", err)
	}
	defer response.Body.Close()
	result := scrape{time.Now(), map[string]*originSample{}}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(response.Body)
	if response.StatusCode != http.StatusOK || err != nil {
		return scrape{}, fmt.Errorf("%s returned %s with no metrics: check --metrics", request.URL.Redacted(), response.Status)
	}
	samples, err := expfmt.ExtractSamples(&expfmt.DecodeOptions{}, slices.Collect(maps.Values(families))...)
	if source == "" && slices.ContainsFunc(samples, func(sample *model.Sample) bool { return string(sample.Metric[metrics.LabelSource]) == s.ProxyName }) {
		source = s.ProxyName
	}
	for _, sample := range samples {
		name := string(sample.Metric[metrics.LabelOrigin])
		if name == "" || source != "" && string(sample.Metric[metrics.LabelSource]) != source {
			continue
		}
		if result.origins[name] == nil {
			result.origins[name] = &originSample{counters: counters{}}
		}
		result.origins[name].addSample(sample.Metric, float64(sample.Value))
	}
	return result, err
}

func (o *originSample) addSample(labels model.Metric, value float64) {
	switch name := string(labels[model.MetricNameLabel]); name {
	case metrics.OriginRequests:
		if labels[metrics.LabelOutcome] == metrics.OutcomeSuccess {
			o.counters[counterSuccesses] += value
		} else {
			o.counters[counterFailures] += value
		}
	case metrics.OriginRejections:
		if reason := labels[metrics.LabelReason]; reason == metrics.ReasonOverflow || reason == metrics.ReasonNoHealthyHost {
			o.counters[counterBadAttempts] += value
		}
	case metrics.OriginQuietFirstByte:
		if labels[metrics.LabelPercentile] == "50" {
			o.quietFirstByte = max(o.quietFirstByte, value)
		}
	case metrics.OriginDiagnosis:
		// Routes may differ. The choice among their causes must not depend on the order of the samples.
		if o.cause = max(o.cause, diagnosis.Cause(labels[metrics.LabelCause])); labels[metrics.LabelHost] != "" {
			o.addFailingHosts(strings.Split(string(labels[metrics.LabelHost]), ", ")...)
		}
	case metrics.OriginHostFailing:
		o.addFailingHosts(string(labels[metrics.LabelHost]))
	default:
		if index, ok := counterByMetric[name]; ok {
			o.counters[index] += value
		}
	}
}

func (o *originSample) addFailingHosts(hosts ...string) {
	o.failingHosts = slices.Compact(slices.Sorted(slices.Values(append(o.failingHosts, hosts...))))
}

// traffic is one origin's activity between two scrapes.
type traffic struct {
	origin string
	// latest is the later scrape's sample, and deltas the increase of its counters.
	latest *originSample
	deltas counters
	window time.Duration
}

func (t traffic) countRequests() float64 {
	return t.deltas[counterSuccesses] + t.deltas[counterFailures]
}

// measureTraffic returns the traffic of the origins that isSelected accepts, sorted by name.
// It omits an origin whose counters were reset.
func measureTraffic(earlier, later scrape, isSelected func(origin string) bool) (measured []traffic) {
	for _, name := range slices.Sorted(maps.Keys(later.origins)) {
		t := traffic{name, later.origins[name], maps.Clone(later.origins[name].counters), later.time.Sub(earlier.time)}
		isReset := false
		if before := earlier.origins[name]; before != nil {
			for index := range t.deltas {
				t.deltas[index] -= before.counters[index]
				isReset = isReset || t.deltas[index] < 0
			}
		}
		if isSelected(name) && !isReset {
			measured = append(measured, t)
		}
	}
	return measured
}

func sumDeltas(measured []traffic, indexes ...counter) (sum float64) {
	for _, t := range measured {
		for _, index := range indexes {
			sum += t.deltas[index]
		}
	}
	return sum
}

// The preview samples at least minPreviewWindow, and up to maxPreviewWindow until it
// has minPreviewRequests.
const (
	minPreviewWindow   = 2 * time.Second
	maxPreviewWindow   = 10 * time.Second
	minPreviewRequests = 40
)

// sampleTraffic measures the selected origins from the scrape first on.
func (s *session) sampleTraffic(ctx context.Context, source string, first scrape, isSelected func(string) bool) ([]traffic, error) {
	for window := minPreviewWindow; ; window += time.Second {
		if err := sleepContext(ctx, time.Until(first.time.Add(window))); err != nil {
			return nil, err
		}
		latest, err := s.scrapeExporter(ctx, source)
		measured := measureTraffic(first, latest, isSelected)
		if err != nil || window >= maxPreviewWindow || sumDeltas(measured, counterSuccesses, counterFailures) >= minPreviewRequests {
			return measured, err
		}
	}
}
