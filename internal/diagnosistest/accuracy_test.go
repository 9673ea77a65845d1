// Package diagnosistest measures the accuracy of diagnoses on simulated incidents. Its
// simulator shares no code with the engine or with internal/traffic.
//
// With -v, the tests print a confusion table and every wrongly diagnosed incident.
// -incidents and -first-seed select other incidents.
package diagnosistest

import (
	"cmp"
	"flag"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"text/tabwriter"
	"time"

	"retry-exporter/metrics/diagnosis"
)

var (
	incidentsPerCause = flag.Int("incidents", 30, "number of incidents of each cause")
	firstSeed         = flag.Uint64("first-seed", 1, "seed of the first scenario")

	placeholderPattern = regexp.MustCompile(`\{\w+\}`)
)

// noDiagnosis is the cause of an incident whose origin has no diagnosis.
const noDiagnosis diagnosis.Cause = "none"

// incident is a scenario that reached troubleThreshold, and its diagnosis at diagnosisTime.
type incident struct {
	*scenario
	failureShare float64
	actual       diagnosis.Diagnosis
}

// simulateIncidents returns incidentsPerCause incidents of cause.
func simulateIncidents(t *testing.T, cause diagnosis.Cause, hasClient bool) (incidents []incident) {
	t.Helper()
	// Each cause has its own range of seeds.
	for seed := *firstSeed + uint64(slices.Index(injectedCauses, cause))*1_000_000; len(incidents) < *incidentsPerCause; seed++ {
		s := newScenario(seed, cause)
		model, log := newSimulator(s), newAccessLog(t, s, hasClient)
		for now := time.Second; now <= diagnosisTime; now += time.Second {
			model.runUntil(now, func(r *request) { log.writeLine(r, s.endpoints[r.endpointIndex], s.clients[r.clientIndex]) })
			log.finishSecond()
		}
		if share := model.computeFailureShare(); share >= troubleThreshold {
			incidents = append(incidents, incident{s, share, *cmp.Or(log.getDiagnosis(t), &diagnosis.Diagnosis{Cause: noDiagnosis})})
		}
	}
	return incidents
}

// formatTemplate returns the template of an endpoint, such as /orders/*/history.
func formatTemplate(endpoint string) string {
	path, _, _ := strings.Cut(endpoint, "?")
	return placeholderPattern.ReplaceAllString(path, "*")
}

// listExpectedSubjects returns the failing hosts, endpoint template or client, sorted.
func (s *scenario) listExpectedSubjects() (subjects []string) {
	switch s.Cause {
	case diagnosis.CauseEndpoint:
		return []string{formatTemplate(s.endpoints[suspectIndex])}
	case diagnosis.CauseClient:
		return []string{s.clients[suspectIndex]}
	default:
		for _, index := range s.failingHosts {
			subjects = append(subjects, s.hosts[index])
		}
		slices.Sort(subjects)
		return subjects
	}
}

// listActualSubjects returns the subjects that the diagnosis names, and whether it
// abbreviates a longer list with an ellipsis.
func (c *incident) listActualSubjects() (subjects []string, isAbbreviated bool) {
	if c.actual.Subject.Value == "" {
		return nil, false
	}
	list, isAbbreviated := strings.CutSuffix(c.actual.Subject.Value, ", …")
	return strings.Split(list, ", "), isAbbreviated
}

func (c *incident) isCorrect() bool {
	expected := c.listExpectedSubjects()
	actual, isAbbreviated := c.listActualSubjects()
	if isAbbreviated {
		return c.actual.Cause == c.Cause && len(actual) < len(expected) && !c.namesInnocentSubject()
	}
	return c.actual.Cause == c.Cause && slices.Equal(actual, expected)
}

// namesInnocentSubject reports whether the diagnosis names anything but the injected
// subjects. A subset of the failing hosts is incorrect, but not innocent.
func (c *incident) namesInnocentSubject() bool {
	expected := c.listExpectedSubjects()
	actual, _ := c.listActualSubjects()
	return slices.ContainsFunc(actual, func(subject string) bool { return !slices.Contains(expected, subject) })
}

func (c *incident) String() string {
	actual := c.actual
	actual.Hosts, actual.Endpoints = nil, nil // They would triple the length of the line.
	return fmt.Sprintf("expected %s %q at a failure share of %.2f\n  actual:     %+v\n  parameters: %+v",
		c.Cause, c.listExpectedSubjects(), c.failureShare, actual, c.parameters)
}

func formatConfusionTable(incidents []incident) string {
	counts := map[[2]diagnosis.Cause]int{}
	for _, c := range incidents {
		counts[[2]diagnosis.Cause{c.Cause, c.actual.Cause}]++
	}
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	columns := append(slices.Clone(injectedCauses), diagnosis.CauseUnknown, noDiagnosis)
	fmt.Fprint(table, "injected \\ diagnosed")
	for _, diagnosed := range columns {
		fmt.Fprintf(table, "\t%s", diagnosed)
	}
	for _, injected := range injectedCauses {
		fmt.Fprintf(table, "\n%s", injected)
		for _, diagnosed := range columns {
			fmt.Fprintf(table, "\t%d", counts[[2]diagnosis.Cause{injected, diagnosed}])
		}
	}
	_ = table.Flush() // A strings.Builder never fails.
	return text.String()
}

func TestSeededIncidentsAreDiagnosedCorrectly(t *testing.T) {
	var incidents []incident
	for _, cause := range injectedCauses {
		incidents = append(incidents, simulateIncidents(t, cause, true)...)
	}
	var correctCount, innocentCount int
	for _, c := range incidents {
		if c.namesInnocentSubject() {
			innocentCount++
		}
		if c.isCorrect() {
			correctCount++
		} else if testing.Verbose() {
			t.Log(&c)
		}
	}
	t.Logf("of %d incidents, %d are correct and %d name an innocent subject\n%s", len(incidents), correctCount, innocentCount, formatConfusionTable(incidents))
	if correctCount*100 < len(incidents)*95 {
		t.Error("fewer than 95% of the diagnoses are correct; -v prints the others")
	}
	if innocentCount*100 > len(incidents) {
		t.Error("more than 1% of the diagnoses name an innocent subject; -v prints them")
	}
}

func TestClientIncidentIsUnknownWithoutClientField(t *testing.T) {
	incidents := simulateIncidents(t, diagnosis.CauseClient, false)
	var missCount int
	for _, c := range incidents {
		if c.actual.Cause == diagnosis.CauseUnknown && c.actual.MissingField == diagnosis.FieldClient {
			continue
		}
		missCount++
		if testing.Verbose() {
			t.Log(&c)
		}
	}
	// A client with over 60% of the traffic is indistinguishable from a failing origin.
	t.Logf("of %d diagnoses, %d are not unknown with MissingField client", len(incidents), missCount)
	if missCount*100 > len(incidents)*5 {
		t.Error("fewer than 95% of the diagnoses name the missing field; -v prints the others")
	}
}
