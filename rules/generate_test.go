package rules

import (
	"cmp"
	"flag"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	gocmp "github.com/google/go-cmp/cmp"
)

var update = flag.Bool("update", false, "rewrite the committed rule file")

const committedFile = "retry-exporter.rules.yml"

func TestCommittedFileIsCurrent(t *testing.T) {
	expected, err := GenerateFile(DefaultOptions())
	if err != nil {
		t.Fatal(err)
	}
	if *update {
		if err := os.WriteFile(committedFile, expected, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	actual, err := os.ReadFile(committedFile)
	if err != nil {
		t.Fatal(err)
	}
	if diff := gocmp.Diff(string(actual), string(expected)); diff != "" {
		t.Errorf("%s is out of date; run go test ./rules -update\n%s", committedFile, diff)
	}
}

var alertCases = slices.Concat(pageCases, earlyCases, safeguardCases, exporterCases)

// newTestOptions returns the defaults, with the optional alert enabled.
func newTestOptions() Options {
	o := DefaultOptions()
	o.Thresholds.RetryRateCap = testRetryRateCap
	return o
}

func buildTestGroups(t *testing.T) []group {
	t.Helper()
	groups, err := buildGroups(newTestOptions())
	if err != nil {
		t.Fatal(err)
	}
	return groups
}

func (r rule) getName() string { return r.Record + r.Alert }

func listRules(groups []group) (rules []rule) {
	for _, g := range groups {
		rules = append(rules, g.Rules...)
	}
	return rules
}

func listAlertNames(groups []group) (names []string) {
	for _, r := range listRules(groups) {
		if r.Alert != "" && !slices.Contains(names, r.Alert) {
			names = append(names, r.Alert)
		}
	}
	return names
}

// promtool runs each case three ways: firing, just below the threshold, and resolving.
func TestEveryAlertHasACase(t *testing.T) {
	for _, r := range listRules(buildTestGroups(t)) {
		isComplete := func(c alertCase) bool {
			return c.alert == r.Alert && c.severity.String() == r.Labels.Severity &&
				c.buildInput != nil && c.firingInput != c.inactiveInput && c.firesBy > 0 && c.resolvesBy > 0 && c.description != ""
		}
		if r.Alert != "" && !slices.ContainsFunc(alertCases, isComplete) {
			t.Errorf("%s (%s) has no case in which it fires, stays inactive and resolves", r.Alert, r.Labels.Severity)
		}
	}
}

func TestRulesFitManagedRulers(t *testing.T) {
	for _, interval := range []time.Duration{Step, 30 * second, minute, maxInterval} {
		options := newTestOptions()
		options.Interval = interval
		groups, err := buildGroups(options)
		if err != nil {
			t.Fatal(err)
		}
		for _, g := range groups {
			durations := []string{g.Interval}
			for _, r := range g.Rules {
				durations = append(durations, cmp.Or(r.For, g.Interval))
			}
			for _, text := range durations {
				if d, err := time.ParseDuration(text); err != nil || d == 0 || d%interval != 0 {
					t.Errorf("group %s has the duration %s, which is not a multiple of %s", g.Name, text, interval)
				}
			}
			if len(g.Rules) > 20 {
				t.Errorf("group %s has %d rules", g.Name, len(g.Rules))
			}
		}
	}
}

func TestOnlyStormsAndFailingOriginsPage(t *testing.T) {
	for _, r := range listRules(buildTestGroups(t)) {
		if r.Labels.Severity == Critical.String() && !strings.HasPrefix(r.Alert, AlertStorm) && r.Alert != AlertOriginFailing {
			t.Errorf("%s pages", r.Alert)
		}
	}
}

func TestEverySettingChangesTheRules(t *testing.T) {
	base := newTestOptions()
	settings := base.Thresholds.ListSettings()
	if fields := reflect.TypeFor[Thresholds]().NumField(); len(settings) != fields {
		t.Fatalf("%d settings for %d thresholds", len(settings), fields)
	}
	joinConditions := func(o Options) (text string) {
		groups, err := buildGroups(o)
		if err != nil {
			t.Fatal(err)
		}
		for _, r := range listRules(groups) {
			text += r.Expr + r.For
		}
		return text
	}
	for i, s := range settings {
		changed := base
		value := changed.Thresholds.ListSettings()[i].Value
		next := s.Value.String() + "1"
		if _, isDuration := value.(durationValue); isDuration {
			next = "7m"
		}
		if _, isSeverity := value.(severityValue); isSeverity {
			next = "warning"
		}
		if err := value.Set(next); err != nil {
			t.Fatal(err)
		}
		if joinConditions(changed) == joinConditions(base) {
			t.Errorf("--%s changes no rule", s.Flag)
		}
	}
}

func TestJobSelectorIsOnEveryScrapedSeries(t *testing.T) {
	o := newTestOptions()
	o.JobSelector = ` { job =~ 'a|b', } `
	groups, err := buildGroups(o)
	if err != nil {
		t.Fatal(err)
	}
	scraped := regexp.MustCompile(`(?:^|[\s(])(?:retry_\w+|up\b)(\{job=~"a\|b")?`)
	for _, r := range listRules(groups) {
		for _, m := range scraped.FindAllStringSubmatch(r.Expr, -1) {
			if m[1] == "" {
				t.Errorf("%s reads %s from every job", r.getName(), m[0])
			}
		}
	}
}

func TestGlobalOnlyReadsNothingScraped(t *testing.T) {
	o := newTestOptions()
	o.GlobalOnly = true
	groups, err := buildGroups(o)
	if err != nil {
		t.Fatal(err)
	}
	if diff := gocmp.Diff([]string{AlertStormManyPoPs, AlertRateOverCap}, listAlertNames(groups)); diff != "" {
		t.Error(diff)
	}
	for _, r := range listRules(groups) {
		if strings.Contains(r.Expr, "_total") {
			t.Errorf("%s reads a counter", r.getName())
		}
	}
}
