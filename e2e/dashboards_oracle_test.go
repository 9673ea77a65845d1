//go:build e2e

package e2e

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/common/model"

	"retry-exporter/metrics"
)

// dashOracle computes the expected values of a view from the raw samples, without PromQL.
type dashOracle struct {
	series         map[string][]*model.SampleStream
	selectedValues url.Values
	endTime        model.Time
	step, window   time.Duration
}

func (v dashView) newOracle() dashOracle {
	o := dashOracle{map[string][]*model.SampleStream{}, v.selectedValues, v.endTime, v.step, v.getRateInterval()}
	for _, s := range v.history {
		name := string(s.Metric[model.MetricNameLabel])
		o.series[name] = append(o.series[name], s)
	}
	return o
}

// resetVariables sets variables to All.
func (o dashOracle) resetVariables(variables ...string) dashOracle {
	o.selectedValues = maps.Clone(o.selectedValues)
	for _, name := range variables {
		delete(o.selectedValues, name)
	}
	return o
}

// readSeries selects metric by labels, written "reason=a|b", and reduces each series with value.
// A variable filters only the series that have its label.
func (o dashOracle) readSeries(metric string, labels []string, value func([]model.SamplePair) float64) (values dashVector) {
	allowedValues := maps.Clone(o.selectedValues)
	for _, label := range labels {
		name, allowed, _ := strings.Cut(label, "=")
		allowedValues[name] = strings.Split(allowed, "|")
	}
	for _, s := range o.series[metric] {
		selected := true
		for name, allowed := range allowedValues {
			labelValue, ok := s.Metric[model.LabelName(name)]
			selected = selected && (slices.Contains(allowed, string(labelValue)) || !ok && isDashLabelOptional(metric, name))
		}
		end, _ := slices.BinarySearchFunc(s.Values, o.endTime+1, func(p model.SamplePair, t model.Time) int { return cmp.Compare(p.Timestamp, t) })
		if selected && end > 0 {
			if v := value(s.Values[:end]); !math.IsNaN(v) {
				values = append(values, &model.Sample{Metric: s.Metric, Value: model.SampleValue(v)})
			}
		}
	}
	return values
}

// isDashLabelOptional reports whether a series of metric without label matches when that variable is set.
func isDashLabelOptional(metric, label string) bool {
	isOriginLabel := label == metrics.LabelOrigin || label == metrics.LabelRoute
	return label == "baseline" || label == metrics.LabelPoP || metric == "ALERTS" ||
		strings.HasPrefix(metric, "origin:") && label == "instance" ||
		strings.HasPrefix(metric, "retry_exporter") && isOriginLabel
}

func getLastPointValue(points []model.SamplePair) float64 {
	return float64(points[len(points)-1].Value)
}

func (o dashOracle) filterWindow(window time.Duration, points []model.SamplePair) []model.SamplePair {
	return slices.DeleteFunc(slices.Clone(points), func(p model.SamplePair) bool {
		return o.endTime.Sub(p.Timestamp) >= window || math.IsNaN(float64(p.Value))
	})
}

func (o dashOracle) readInstant(metric string, labels ...string) dashVector {
	return o.readSeries(metric, labels, getLastPointValue)
}

// readMaximum returns the maximum in window, or else the current value.
func (o dashOracle) readMaximum(window time.Duration, metric string, labels ...string) dashVector {
	return o.readSeries(metric, labels, func(points []model.SamplePair) float64 {
		if recent := o.filterWindow(window, points); len(recent) > 0 {
			return float64(slices.MaxFunc(recent, func(a, b model.SamplePair) int { return cmp.Compare(a.Value, b.Value) }).Value)
		}
		return getLastPointValue(points)
	})
}

// readRate returns a counter's increase per second in the window, or between the last two scrapes
// if the window holds fewer than two.
func (o dashOracle) readRate(metric string, labels ...string) dashVector {
	return o.readSeries(metric, labels, func(points []model.SamplePair) float64 {
		recent := o.filterWindow(o.window, points)
		if len(recent) < 2 {
			return computePointSlope(points[max(len(points)-2, 0):])
		}
		first, last, slope := recent[0], recent[len(recent)-1], computePointSlope(recent)
		sampleInterval := last.Timestamp.Sub(first.Timestamp).Seconds() / float64(len(recent)-1)
		before, after := (o.window - o.endTime.Sub(first.Timestamp)).Seconds(), o.endTime.Sub(last.Timestamp).Seconds()
		// Prometheus does not extrapolate a counter below zero, nor far past its last sample.
		if slope > 0 {
			before = min(before, float64(first.Value)/slope)
		}
		if after > 1.1*sampleInterval {
			after = sampleInterval / 2
		}
		return slope * (before + last.Timestamp.Sub(first.Timestamp).Seconds() + after) / o.window.Seconds()
	})
}

func computePointSlope(points []model.SamplePair) float64 {
	first, last := points[0], points[len(points)-1]
	return float64(last.Value-first.Value) / last.Timestamp.Sub(first.Timestamp).Seconds()
}

// readModelRate returns the rate of a field of the traffic model's counts, on the replicas that export metric.
func (o dashOracle) readModelRate(field, metric string, labels ...string) dashVector {
	return o.readRate(dashModelPrefix+field).intersectOn(o.readRate(metric, labels...), "instance", metrics.LabelSource, metrics.LabelOrigin)
}

// readQuantile interpolates within the buckets of each group.
func (o dashOracle) readQuantile(q float64, histogram string, labels ...string) (values dashVector) {
	buckets := o.readRate(histogram + "_bucket").sumBy(append(slices.Clone(labels), "le")...)
	parseUpperBound := func(s *model.Sample) float64 {
		le, _ := strconv.ParseFloat(string(s.Metric["le"]), 64)
		return le
	}
	slices.SortFunc(buckets, func(a, b *model.Sample) int { return cmp.Compare(parseUpperBound(a), parseUpperBound(b)) })
	for _, total := range buckets.maxBy(labels...).filterPositive() {
		var lowerBound, lowerCount float64
		rank := q * float64(total.Value)
		for _, b := range buckets.intersectOn(dashVector{total}, labels...) {
			if count := float64(b.Value); count >= rank {
				values = append(values, &model.Sample{Metric: total.Metric,
					Value: model.SampleValue(lowerBound + (parseUpperBound(b)-lowerBound)*(rank-lowerCount)/(count-lowerCount))})
				break
			}
			lowerBound, lowerCount = parseUpperBound(b), float64(b.Value)
		}
	}
	return values
}

// dashVector is an instant vector, with the operators that expectations need.
type dashVector []*model.Sample

func keepMetricLabels(m model.Metric, labels []string) model.Metric {
	kept := model.Metric{}
	for _, name := range labels {
		if value := m[model.LabelName(name)]; value != "" {
			kept[model.LabelName(name)] = value
		}
	}
	return kept
}

func (vs dashVector) aggregateBy(labels []string, merge func(a, b float64) float64) (groups dashVector) {
	seen := map[model.Fingerprint]*model.Sample{}
	for _, s := range vs {
		m := keepMetricLabels(s.Metric, labels)
		if g := seen[m.Fingerprint()]; g != nil {
			g.Value = model.SampleValue(merge(float64(g.Value), float64(s.Value)))
			continue
		}
		groups = append(groups, &model.Sample{Metric: m, Value: s.Value})
		seen[m.Fingerprint()] = groups[len(groups)-1]
	}
	return groups
}

func (vs dashVector) sumBy(labels ...string) dashVector {
	return vs.aggregateBy(labels, func(a, b float64) float64 { return a + b })
}

func (vs dashVector) maxBy(labels ...string) dashVector { return vs.aggregateBy(labels, math.Max) }

func (vs dashVector) mapValues(f func(float64) float64) (result dashVector) {
	for _, s := range vs {
		result = append(result, &model.Sample{Metric: s.Metric, Value: model.SampleValue(f(float64(s.Value)))})
	}
	return result
}

func (vs dashVector) replaceValues(value float64) dashVector {
	return vs.mapValues(func(float64) float64 { return value })
}

func (vs dashVector) filterSamples(predicate func(*model.Sample) bool) dashVector {
	return slices.DeleteFunc(slices.Clone(vs), func(s *model.Sample) bool { return !predicate(s) })
}

func (vs dashVector) filterPositive() dashVector {
	return vs.filterSamples(func(s *model.Sample) bool { return s.Value > 0 })
}

// intersectOn keeps the samples that match one of others on labels.
func (vs dashVector) intersectOn(others dashVector, labels ...string) dashVector {
	known := map[model.Fingerprint]bool{}
	for _, s := range others {
		known[keepMetricLabels(s.Metric, labels).Fingerprint()] = true
	}
	return vs.filterSamples(func(s *model.Sample) bool { return known[keepMetricLabels(s.Metric, labels).Fingerprint()] })
}

func (vs dashVector) findSample(m model.Metric) *model.Sample {
	if i := slices.IndexFunc(vs, func(s *model.Sample) bool { return s.Metric.Equal(m) }); i >= 0 {
		return vs[i]
	}
	return nil
}

func (vs dashVector) joinValues(others dashVector, f func(a, b float64) float64) (joined dashVector) {
	for _, s := range vs {
		if other := others.findSample(s.Metric); other != nil {
			joined = append(joined, &model.Sample{Metric: s.Metric, Value: model.SampleValue(f(float64(s.Value), float64(other.Value)))})
		}
	}
	return joined
}

func (vs dashVector) divideBy(denominators dashVector) dashVector {
	return vs.joinValues(denominators.filterPositive(), func(a, b float64) float64 { return a / b })
}

func (vs dashVector) subtractValues(others dashVector) dashVector {
	return vs.joinValues(others, func(a, b float64) float64 { return a - b })
}

func (vs dashVector) unionWith(others dashVector) dashVector {
	return slices.Concat(vs, others.filterSamples(func(s *model.Sample) bool { return vs.findSample(s.Metric) == nil }))
}

func (vs dashVector) addDefaultLabel(name, value string) (result dashVector) {
	for _, s := range vs {
		labels := model.LabelSet{model.LabelName(name): model.LabelValue(value)}.Merge(model.LabelSet(s.Metric))
		result = append(result, &model.Sample{Metric: model.Metric(labels), Value: s.Value})
	}
	return result
}

// addAllOption gives the optional labels of a table's rows the value that a link needs.
func (vs dashVector) addAllOption(labels ...string) dashVector {
	for _, label := range labels {
		if label == "tier" || label == "pop" || label == "route" {
			vs = vs.addDefaultLabel(label, "All")
		}
	}
	return vs
}

// dashExpectation is the expected result of a query, with its tolerances.
type dashExpectation struct {
	values                               dashVector
	relativeTolerance, absoluteTolerance float64
}

func (vs dashVector) expectExactly() dashExpectation { return dashExpectation{vs, 1e-6, 1e-9} }

// The model counts a request when it arrives and the exporter when it is logged, so they differ
// by the requests in flight at a window's boundaries.
func (vs dashVector) expectModelRate() dashExpectation  { return dashExpectation{vs, 0.06, 2} }
func (vs dashVector) expectModelRatio() dashExpectation { return dashExpectation{vs, 0.06, 0.01} }

func (expectation dashExpectation) listDifferences(actual dashVector) (differences []string) {
	for _, expected := range expectation.values {
		switch s := actual.findSample(expected.Metric); {
		case s == nil:
			differences = append(differences, fmt.Sprintf("%s is missing, expected %.4g", expected.Metric, expected.Value))
		case math.IsNaN(float64(expected.Value)) && math.IsNaN(float64(s.Value)):
		case !(math.Abs(float64(s.Value-expected.Value)) <= expectation.relativeTolerance*math.Abs(float64(expected.Value))+expectation.absoluteTolerance):
			differences = append(differences, fmt.Sprintf("%s is %.6g, expected %.6g", expected.Metric, s.Value, expected.Value))
		}
	}
	for _, s := range actual {
		if expectation.values.findSample(s.Metric) == nil {
			differences = append(differences, fmt.Sprintf("%s is %.4g, expected no such series", s.Metric, s.Value))
		}
	}
	return differences
}
