//go:build e2e

package harness

import (
	"fmt"
	"slices"
	"strings"

	"github.com/prometheus/common/model"
)

// Samples is a scrape, or the result of a query. Its methods take a metric's
// name, or "" for any, and labels written "origin=api".
type Samples []*model.Sample

// Select returns the samples with that name and those labels.
func (ss Samples) Select(name string, labels ...string) Samples {
	return slices.DeleteFunc(slices.Clone(ss), func(s *model.Sample) bool {
		return name != "" && string(s.Metric[model.MetricNameLabel]) != name || !hasLabels(model.LabelSet(s.Metric), labels)
	})
}

// Sum returns the sum of the selected samples. found distinguishes 0 from absent series.
func (ss Samples) Sum(name string, labels ...string) (sum float64, found bool) {
	selected := ss.Select(name, labels...)
	for _, s := range selected {
		sum += float64(s.Value)
	}
	return sum, len(selected) > 0
}

// Expect returns an error, for WaitUntil, unless the selected samples exist and sum to expected.
func (ss Samples) Expect(expected int, name string, labels ...string) error {
	switch got, found := ss.Sum(name, labels...); {
	case !found:
		return fmt.Errorf("%s%v is absent, expected %d", name, labels, expected)
	case got != float64(expected):
		return fmt.Errorf("%s%v is %v, expected %d", name, labels, got, expected)
	}
	return nil
}

func hasLabels(set model.LabelSet, labels []string) bool {
	for _, label := range labels {
		name, value, _ := strings.Cut(label, "=")
		if string(set[model.LabelName(name)]) != value {
			return false
		}
	}
	return true
}
