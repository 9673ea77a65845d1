package metrics

import (
	"maps"
	"testing"
)

func TestFailingHostKeepsStaticHostLabel(t *testing.T) {
	source := Source{Name: "edge", Labels: map[string]string{"host": "edge-1"}, Origins: []Snapshot{{Origin: "shop", FailingHosts: []string{"10.0.0.3:80"}}}}
	actual := map[string]string{}
	for _, family := range Gather([]Source{source}) {
		if family.GetName() == OriginHostFailing {
			for _, pair := range family.GetMetric()[0].GetLabel() {
				actual[pair.GetName()] = pair.GetValue()
			}
		}
	}
	expected := map[string]string{"source": "edge", "origin": "shop", "host": "edge-1", "exported_host": "10.0.0.3:80"}
	if !maps.Equal(actual, expected) {
		t.Errorf("labels are %v, expected %v", actual, expected)
	}
}
