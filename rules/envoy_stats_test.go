package rules

import (
	"strings"
	"testing"
)

func newEnvoyOptions() Options {
	o := newTestOptions()
	o.EnvoyStats = true
	return o
}

func TestEnvoyStatsFitManagedRulers(t *testing.T) {
	groups, err := buildGroups(newEnvoyOptions())
	if err != nil {
		t.Fatal(err)
	}
	for _, g := range groups {
		if len(g.Rules) > 20 {
			t.Errorf("group %s has %d rules", g.Name, len(g.Rules))
		}
	}
}

func TestEnvoyStatsOptionsAreValidated(t *testing.T) {
	for expected, change := range map[string]func(*Options){
		"--envoy-selector needs --envoy-stats":                           func(o *Options) { o.EnvoyStats, o.EnvoySelector = false, `job="a"` },
		"--envoy-selector: expected a label matcher":                     func(o *Options) { o.EnvoySelector = "envoy" },
		`--replica-labels: --envoy-stats needs the label "source"`:       func(o *Options) { o.ReplicaLabels = []string{"source"} },
		`--replica-labels: --envoy-stats needs the label "cluster_name"`: func(o *Options) { o.ReplicaLabels = []string{"cluster_name"} },
		`--pop-labels: --envoy-stats needs the label "source"`:           func(o *Options) { o.PoPLabels = []string{"source"} },
	} {
		o := newEnvoyOptions()
		change(&o)
		if err := o.Validate(); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got the error %v, expected %q", err, expected)
		}
	}
}

func TestRunbookURLMayPlaceTheAlertName(t *testing.T) {
	g := generator{options: Options{RunbookURL: "https://git.example/runbooks/*.md"}}
	if actual := g.buildRunbookURL(AlertStorm); actual != "https://git.example/runbooks/RetryStorm.md" {
		t.Errorf("got %s", actual)
	}
}
