package demo

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"retry-exporter/internal/traffic"
	"retry-exporter/metrics"
	"retry-exporter/metrics/diagnosis"
	"retry-exporter/rules"
)

func newDemo(t *testing.T) *Demo {
	t.Helper()
	d, err := New(time.Date(2027, 1, 2, 12, 0, 3, 0, time.UTC))
	if err != nil {
		t.Fatal(err)
	}
	return d
}

func TestScenarioRaisesExpectedAlerts(t *testing.T) {
	t.Parallel()
	d := newDemo(t)
	alerts := map[string][]rules.Severity{}
	var stormStart, firstPage time.Duration
	// A page's hold ends in the calm phase of the next period, so run a whole period.
	for now := time.Duration(0); now <= traffic.DemoPeriod; now += rules.Step {
		d.AdvanceTo(now)
		for _, o := range d.listOrigins() {
			severity := o.LastStep.GetStormSeverity()
			if severity == rules.Critical && firstPage == 0 {
				firstPage = now
			}
			if severity == rules.Warning && slices.Contains(alerts[o.Name], rules.Critical) {
				continue // A page may end with or without a warning.
			}
			alerts[o.Name] = slices.Compact(append(alerts[o.Name], severity))
			if stormStart == 0 && o.Current.RetryRatio > 0.05 {
				stormStart = now
			}
		}
	}
	for origin, expected := range map[string][]rules.Severity{
		"checkout": {rules.None, rules.Warning, rules.Critical, rules.None},
		"payments": {rules.None, rules.Critical, rules.None},
		"catalog":  {rules.None, rules.Warning, rules.None},
		"reviews":  {rules.None}, "accounts": {rules.None}, "images": {rules.None}, "search": {rules.None},
	} {
		if !slices.Equal(alerts[origin], expected) {
			t.Errorf("%s had the severities %v, expected %v", origin, alerts[origin], expected)
		}
	}
	// A snapshot has only complete steps, so it lags by up to one.
	if stormStart == 0 || stormStart > 15*time.Second+rules.Step || firstPage > 25*time.Second {
		t.Errorf("the storm showed after %s, and paged after %s", stormStart, firstPage)
	}
}

// TestScreenNamesTheInjectedCauses checks the frame of every second of a period.
func TestScreenNamesTheInjectedCauses(t *testing.T) {
	t.Parallel()
	const detectionTimeout, columnCount, rowCount = 20 * time.Second, 80, 24
	expectedPrefixes := map[string]string{
		"checkout": string(diagnosis.CauseHost) + ": " + traffic.NewDemoScenario("nginx").GetFaultSubject(0, traffic.ScopeHost) + " has ",
		"payments": string(diagnosis.CauseEndpoint) + ": " + traffic.NewDemoScenario("envoy").GetFaultSubject(0, traffic.ScopeEndpoint) + " has ",
		"catalog":  string(diagnosis.CauseOriginErrors) + ": ",
	}
	diagnosisPattern := regexp.MustCompile(`(?m)^(\w+) +(.*)\n +First step: `)
	d := newDemo(t)
	for now := time.Duration(0); now <= traffic.DemoPeriod; now += time.Second {
		d.AdvanceTo(now)
		frame := Screen{}.renderFrame(d, true)
		matches := diagnosisPattern.FindAllStringSubmatch(frame, -1)
		for _, match := range matches {
			if prefix, found := expectedPrefixes[match[1]]; !found || !strings.HasPrefix(match[2], prefix) {
				t.Errorf("at %s, %s has the diagnosis %q, expected %q", now, match[1], match[2], prefix)
			}
		}
		switch phase := traffic.GetPhase(d.elapsed); {
		case phase == traffic.PhaseStorm && d.elapsed >= traffic.DemoStormStart+detectionTimeout && len(matches) != len(expectedPrefixes),
			phase == traffic.PhaseHealthy && len(matches) != 0:
			t.Errorf("at %s, the frame has %d diagnoses:\n%s", now, len(matches), frame)
		}
		if lines := strings.Split(frame, "\n"); len(lines) > rowCount || slices.ContainsFunc(lines, func(line string) bool { return len(line) > columnCount }) {
			t.Fatalf("at %s, the frame exceeds %d columns or %d rows:\n%s", now, columnCount, rowCount, frame)
		}
	}
}

func TestScenarioChangesEveryMetric(t *testing.T) {
	t.Parallel()
	d := newDemo(t)
	changed := map[string]bool{}
	for now := time.Duration(0); now <= traffic.DemoRecoveryStart-initialOffset; now += 10 * time.Second {
		d.AdvanceTo(now)
		for _, family := range metrics.Gather(d.States()) {
			for _, m := range family.Metric {
				name := family.GetName()
				for _, l := range m.Label {
					if l.GetName() == metrics.LabelReason || l.GetName() == metrics.LabelResult {
						name += " " + l.GetValue()
					}
				}
				minimum := 0.0
				if name == metrics.OriginRetryWaves {
					minimum = float64(rules.DefaultThresholds().Waves)
				}
				value := m.GetCounter().GetValue() + m.GetGauge().GetValue() + m.GetHistogram().GetSampleSum()
				changed[name] = changed[name] || value > minimum
			}
		}
	}
	for _, family := range metrics.Families {
		// Only Envoy's per-attempt lines show its own hedges.
		if family.Name != metrics.OriginHedges && family.Label == "" && !changed[family.Name] {
			t.Errorf("%s is absent or never changed", family.Name)
		}
	}
	// These series are absent until they are 1. No storm of the scenario is self-sustaining.
	for _, name := range []string{metrics.OriginDiagnosis, metrics.OriginHostFailing} {
		if !changed[name] {
			t.Errorf("%s is always absent", name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(changed)) {
		if !changed[name] && !strings.HasPrefix(name, "retry_exporter_") {
			t.Errorf("%s never changed", name)
		}
	}
}

func TestFrames(t *testing.T) {
	t.Parallel()
	d := newDemo(t)
	d.AdvanceTo(45 * time.Second)
	pipeScreen := Screen{MetricsURL: "http://127.0.0.1:10183/metrics"}
	frame := pipeScreen.renderFrame(d, true)
	for _, expected := range []string{
		`simulated`, `http://127.0.0.1:10183/metrics`, `(?m)^0:45 +Storm`,
		`(?m)^envoy +payments +[56]\d\.\d% +[345]\d\d ms +-?\d+ ms +absent +critical$`,
		`(?m)^nginx +reviews +[012]\.\d% +\d ms +\d+ ms +[1-5]\.\d% +ok$`,
	} {
		if !regexp.MustCompile(expected).MatchString(frame) {
			t.Errorf("nothing matches %s in\n%s", expected, frame)
		}
	}
	for line := range strings.Lines(frame) {
		if len(line) > 80 || strings.Contains(line, "\x1b") {
			t.Errorf("too wide, or not plain text: %q", line)
		}
	}
	if nextFrame := pipeScreen.renderFrame(d, false); strings.Contains(nextFrame, "simulated") || !strings.HasSuffix(frame, nextFrame) {
		t.Errorf("a later frame is not the table alone:\n%s", nextFrame)
	}
	if terminalFrame := (Screen{Redraw: true, Color: true}).renderFrame(d, false); !strings.HasPrefix(terminalFrame, cursorHome) || !strings.Contains(terminalFrame, red+"critical") {
		t.Errorf("a terminal's frame is %q", terminalFrame)
	}
}
