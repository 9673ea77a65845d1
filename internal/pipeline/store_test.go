package pipeline

import (
	"slices"
	"testing"
)

// A release that derived another name would not find the checkpoints of earlier ones.
func TestCheckpointPaths(t *testing.T) {
	getPaths := func(address string, specs ...Spec) []string {
		return Storage{"/state", []string{address}}.getCheckpointPaths(specs)
	}
	a, b := Log{Address: "/var/log/a.log"}, Log{Address: "udp://127.0.0.1:5514"}
	const expected = "/state/checkpoint-29804ae09164b47a.json"
	paths := getPaths(":10183", Spec{Logs: []Log{a, b}}, Spec{Name: "second", Logs: []Log{b, a}}, Spec{Logs: []Log{a}})
	if reordered := getPaths(":10183", Spec{Name: "renamed", Logs: []Log{b, a}}); paths[0] != expected || reordered[0] != expected {
		t.Errorf("the paths are %s and %s, expected %s", paths[0], reordered[0], expected)
	}
	paths = append(paths, getPaths(":10184", Spec{Logs: []Log{a, b}})...)
	if len(slices.Compact(slices.Sorted(slices.Values(paths)))) != len(paths) {
		t.Errorf("different sources share a path: %v", paths)
	}
}
