package rules

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"retry-exporter/metrics"
	"retry-exporter/metrics/diagnosis"
)

func readRunbook(t *testing.T, name string) string {
	t.Helper()
	page, err := os.ReadFile(filepath.Join("..", "runbooks", name+".md"))
	if err != nil {
		t.Fatal(err)
	}
	return string(page)
}

func findSubmatches(pattern, text string) (found []string) {
	for _, m := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, m[1])
	}
	return found
}

func readRunbookQueries(t *testing.T, alert string) []string {
	return findSubmatches("(?s)```promql\n(.*?)```", readRunbook(t, alert))
}

func TestEveryAlertHasARunbook(t *testing.T) {
	alerts := listAlertNames(buildTestGroups(t))
	for _, alert := range alerts {
		expected := []string{"Meaning", "Impact", "Diagnosis", "Mitigation"}
		if diff := cmp.Diff(expected, findSubmatches(`(?m)^## (.*)`, readRunbook(t, alert))); diff != "" {
			t.Errorf("the headings of %s:\n%s", alert, diff)
		}
		if len(readRunbookQueries(t, alert)) == 0 {
			t.Errorf("%s has no query", alert)
		}
	}
	for _, listed := range findSubmatches(`(?m)^\| \[(\w+)\]`, readRunbook(t, "README")) {
		if !slices.Contains(alerts, listed) {
			t.Errorf("%s has a runbook, but is not an alert", listed)
		}
	}
}

func TestRunbookIndexGivesEachSeverity(t *testing.T) {
	index := readRunbook(t, "README")
	for _, r := range listRules(buildTestGroups(t)) {
		row := findSubmatches(`\(`+r.Alert+`\.md\) \|([^|]*)`, index)
		if r.Alert != "" && (len(row) != 1 || !strings.Contains(row[0], r.Labels.Severity)) {
			t.Errorf("the index gives %s the severity %q, expected %s", r.Alert, row, r.Labels.Severity)
		}
	}
}

func TestRunbooksOfPagesGiveEachCause(t *testing.T) {
	for _, alert := range []string{AlertStorm, AlertOriginFailing, AlertStormManyPoPs, AlertStormManyOrigins} {
		runbook := strings.ToLower(readRunbook(t, alert))
		for _, info := range diagnosis.Causes {
			if row := strings.ToLower("| " + info.Description + " | `" + string(info.Cause) + "` | " + info.FirstStep + " |"); !strings.Contains(runbook, row) {
				t.Errorf("the runbook of %s has no row %q", alert, row)
			}
		}
	}
}

// A misspelt name is valid PromQL that finds nothing.
func TestRunbooksNameOnlySeriesThatExist(t *testing.T) {
	known := []string{metrics.BuildInfo, metrics.ReloadSuccessful}
	for _, f := range metrics.Families {
		known = append(known, f.Name)
		if f.Type == metrics.TypeHistogram {
			known = append(known, f.Name+"_bucket", f.Name+"_sum", f.Name+"_count")
		}
	}
	for _, f := range metrics.DiagnosisFamilies {
		known = append(known, f.Name)
	}
	for _, f := range metrics.SourceFamilies {
		known = append(known, f.Name)
	}
	groups := buildTestGroups(t)
	for _, r := range listRules(groups) {
		known = append(known, r.Record)
	}
	for _, alert := range listAlertNames(groups) {
		for _, name := range findSubmatches(`(?:^|[\s(])((?:\w+:)?retry_[\w:]+)`, strings.Join(readRunbookQueries(t, alert), "\n")) {
			if !slices.Contains(known, name) {
				t.Errorf("the runbook of %s reads %s, which does not exist", alert, name)
			}
		}
	}
}
