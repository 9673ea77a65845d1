package metrics

import (
	"cmp"
	"slices"
	"strings"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/model"
)

// Gather converts sources to metric families for client_golang to serve. It builds them
// directly, since a registry would hash and sort tens of thousands of series on every
// scrape to find duplicates that cannot occur.
func Gather(sources []Source) []*dto.MetricFamily {
	families := make([]*dto.MetricFamily, 0, len(Families)+len(DiagnosisFamilies)+len(SourceFamilies))
	for _, f := range Families {
		families = append(families, newFamily(f.Name, f.Help, f.Type))
	}
	for _, f := range DiagnosisFamilies {
		families = append(families, newFamily(f.Name, f.Help, TypeGauge))
	}
	for _, f := range SourceFamilies {
		families = append(families, newFamily(f.Name, f.Help, f.Type))
	}
	for i := range sources {
		source := &sources[i]
		base := labels(nil).withLabel(LabelSource, source.Name)
		for name, value := range source.Labels {
			base = base.withLabel(name, value)
		}
		for j := range source.Origins {
			gatherOrigin(families, &source.Origins[j], base)
		}
		gatherSource(families[len(Families)+len(DiagnosisFamilies):], source, base)
	}
	return slices.DeleteFunc(families, func(f *dto.MetricFamily) bool { return len(f.Metric) == 0 })
}

func gatherOrigin(families []*dto.MetricFamily, o *Snapshot, base labels) {
	base = base.withLabel(LabelOrigin, o.Origin).withLabel(LabelRoute, o.Route)
	base = base.withLabel(base.avoidCollision(LabelWorkload), o.Workload.Name).withLabel(base.avoidCollision(LabelWorkloadNamespace), o.Workload.Namespace)
	for name, value := range o.Labels {
		base = base.withLabel(name, value)
	}
	for i, f := range DiagnosisFamilies {
		for _, values := range f.listLabelValues(o) {
			l := base
			for j, value := range values {
				l = l.withLabel(base.avoidCollision(f.Labels[j]), value)
			}
			addSample(families[len(Families)+i], l, 1)
		}
	}
	for i, f := range Families {
		for j := range f.Series {
			s := &f.Series[j]
			if !s.existsForSignals(o.Signals) {
				continue
			}
			switch l := base.withLabel(f.Label, s.Value); f.Type {
			case TypeCounter:
				addSample(families[i], l, float64(o.Totals.counts[s.counter])/cmp.Or(s.sumDivisor, 1))
			case TypeGauge:
				addSample(families[i], l, s.readGauge(o))
			case TypeHistogram:
				families[i].Metric = append(families[i].Metric, &dto.Metric{Label: l, Histogram: s.exportHistogram(s.getHistogram(&o.Totals))})
			}
		}
	}
}

func gatherSource(families []*dto.MetricFamily, source *Source, base labels) {
	for i, f := range SourceFamilies {
		for _, value := range f.Values {
			addSample(families[i], base.withLabel(f.Label, value), f.readValue(source, value))
		}
	}
}

func newFamily(name, help string, t Type) *dto.MetricFamily {
	return &dto.MetricFamily{Name: &name, Help: &help, Type: dto.MetricType(dto.MetricType_value[strings.ToUpper(string(t))]).Enum()}
}

// addSample adds a counter's or gauge's value, unless it is negative.
func addSample(f *dto.MetricFamily, l labels, value float64) {
	switch {
	case value < 0:
	case f.GetType() == dto.MetricType_COUNTER:
		f.Metric = append(f.Metric, &dto.Metric{Label: l, Counter: &dto.Counter{Value: &value}})
	default:
		f.Metric = append(f.Metric, &dto.Metric{Label: l, Gauge: &dto.Gauge{Value: &value}})
	}
}

func (s *Series) exportHistogram(h *Histogram) *dto.Histogram {
	out := &dto.Histogram{SampleSum: new(h.Sum / s.sumDivisor), Bucket: make([]*dto.Bucket, len(s.bounds))}
	buckets, cumulativeCounts := make([]dto.Bucket, len(s.bounds)), make([]uint64, len(s.bounds)+1)
	var total uint64
	for i := range cumulativeCounts {
		total += h.Buckets[i]
		cumulativeCounts[i] = total
	}
	for i := range buckets {
		buckets[i].UpperBound, buckets[i].CumulativeCount = &s.bounds[i], &cumulativeCounts[i]
		out.Bucket[i] = &buckets[i]
	}
	out.SampleCount = &cumulativeCounts[len(s.bounds)]
	return out
}

// labels are sorted by name.
type labels []*dto.LabelPair

// avoidCollision prefixes name if l already has that label, as Prometheus does for a target's label.
func (l labels) avoidCollision(name string) string {
	if slices.ContainsFunc(l, func(p *dto.LabelPair) bool { return p.GetName() == name }) {
		return model.ExportedLabelPrefix + name
	}
	return name
}

// withLabel returns a copy in which the label name has this value, unless value is empty.
func (l labels) withLabel(name, value string) labels {
	if value == "" {
		return l
	}
	i, found := slices.BinarySearchFunc(l, name, func(p *dto.LabelPair, name string) int { return strings.Compare(p.GetName(), name) })
	return slices.Concat(l[:i], labels{{Name: new(name), Value: new(value)}}, l[i+int(boolToCount[uint32](found)):])
}
