package report

import (
	"slices"
	"strings"
	"testing"

	"retry-exporter/internal/analysis"
)

func TestValueAxesHaveRoundTicks(t *testing.T) {
	for _, c := range []struct {
		measure  analysis.Measure
		unit     panelUnit
		peak     float32
		expected string
	}{
		{analysis.MeasureRatio, ratioUnit, .01, "0, 10%, 20%, 30%, 40%"},
		{analysis.MeasureRatio, ratioUnit, .6, "0, 20%, 40%, 60%"},
		{analysis.MeasureRatio, ratioUnit, 1, "0, 50%, 100%"},
		{analysis.MeasureRequests, numberUnit, 0, "0, 1"},
		{analysis.MeasureRequests, numberUnit, .2, "0, 0.05, 0.1, 0.15, 0.2"},
		{analysis.MeasureRequests, numberUnit, 123456, "0, 50,000, 100,000, 150,000"},
		{analysis.MeasureQueue, secondsUnit, .0003, "0, 1 ms, 2 ms, 3 ms, 4 ms"},
		{analysis.MeasureQueue, secondsUnit, 1.2, "0, 500 ms, 1 s, 1.5 s"},
	} {
		data := &analysis.ChartData{PageRatio: .3}
		data.Lines[c.measure] = []float32{0, c.peak}
		var labels []string
		for _, tick := range computeValueAxis(data, []analysis.Measure{c.measure}).listTicks(c.unit.formatTick) {
			labels = append(labels, tick.Label)
		}
		if actual := strings.Join(labels, ", "); actual != c.expected {
			t.Errorf("the ticks up to %v are %q, expected %q", c.peak, actual, c.expected)
		}
	}
}

func TestReadoutsAreExact(t *testing.T) {
	actual := slices.Concat(ratioUnit.formatValues([]float32{.2999, float32(analysis.Unknown)}), numberUnit.formatValues([]float32{45.2, 123456.8}))
	if expected := (readout{"29.99%", analysis.UnknownText, "45.2", "123456.8"}); !slices.Equal(actual, expected) {
		t.Errorf("got %q, expected %q", actual, expected)
	}
}
