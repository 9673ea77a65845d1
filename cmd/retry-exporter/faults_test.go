package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// faultCase is a case.json of testdata/faults. The README.md there describes its keys.
type faultCase struct {
	Args []string `json:"args"`
	Why  string   `json:"why"`
	expectation
}

type expectation struct {
	Totals      map[string]any `json:"totals"`
	Top         map[string]any `json:"top"`
	Origins     []string       `json:"origins"`
	OriginCount *int           `json:"origin_count"`
	Findings    []string       `json:"findings"`
	NoFindings  []string       `json:"no_findings"`
	Exit        *int           `json:"exit"`
	Output      *regexp.Regexp `json:"output"`
	NotOutput   *regexp.Regexp `json:"not_output"`
	AnyOf       []expectation  `json:"any_of"`
	OrMessage   *regexp.Regexp `json:"or_message"`
}

type commandResult struct {
	exitCode       int
	stdout, stderr string
}

func TestFaultCases(t *testing.T) {
	t.Parallel()
	paths, err := filepath.Glob("../../testdata/faults/*/*/case.json")
	if err != nil || len(paths) == 0 {
		t.Fatalf("no fault cases: %v", err)
	}
	for _, path := range paths {
		directory := filepath.Dir(path)
		t.Run(strings.TrimPrefix(directory, "../../testdata/faults/"), func(t *testing.T) {
			t.Parallel()
			c := readFaultCase(t, path)
			result := runInDirectory(t, directory, c.Args)
			if err := c.verifyResult(result); err != nil {
				t.Errorf("%v\n%s\n%q exits %d:\n%.4000s\n%.4000s", err, c.Why, c.Args, result.exitCode, result.stdout, result.stderr)
			}
		})
	}
}

func readFaultCase(t *testing.T, path string) (c faultCase) {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&c); err != nil {
		t.Fatalf("%s: %v", path, err)
	}
	if reflect.ValueOf(c.expectation).IsZero() {
		t.Fatalf("%s has no expectation", path)
	}
	return c
}

// runInDirectory runs the retry-exporter command that TestMain puts on PATH.
func runInDirectory(t *testing.T, directory string, args []string) commandResult {
	t.Helper()
	var stdout, stderr strings.Builder
	command := exec.CommandContext(t.Context(), "retry-exporter", args...)
	command.Dir, command.Stdout, command.Stderr = directory, &stdout, &stderr
	if err := command.Run(); command.ProcessState == nil || strings.Contains(stderr.String(), "\ngoroutine ") {
		t.Fatalf("%q: %v\n%s", args, err, &stderr)
	}
	return commandResult{command.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

// verifyResult returns the expectations that result does not meet.
func (e expectation) verifyResult(result commandResult) error {
	var errs []error
	if e.Exit != nil && *e.Exit != result.exitCode {
		errs = append(errs, fmt.Errorf("the exit code is %d, expected %d", result.exitCode, *e.Exit))
	}
	if e.Output != nil && !e.Output.MatchString(result.stdout+result.stderr) {
		errs = append(errs, fmt.Errorf("the output does not match %s", e.Output))
	}
	if e.NotOutput != nil && e.NotOutput.MatchString(result.stdout+result.stderr) {
		errs = append(errs, fmt.Errorf("the output matches %s", e.NotOutput))
	}
	expectsReport := e.Totals != nil || e.Top != nil || e.Origins != nil || e.OriginCount != nil || e.Findings != nil || e.NoFindings != nil
	switch {
	case e.OrMessage != nil && result.exitCode != 0 && e.OrMessage.MatchString(result.stderr):
	case expectsReport:
		errs = append(errs, e.verifyReport([]byte(result.stdout)))
	case e.OrMessage != nil:
		errs = append(errs, fmt.Errorf("expected a failure whose message matches %s", e.OrMessage))
	}
	var alternativeErrs []error
	for _, alternative := range e.AnyOf {
		alternativeErrs = append(alternativeErrs, alternative.verifyResult(result))
	}
	if !slices.Contains(alternativeErrs, nil) {
		errs = append(errs, alternativeErrs...)
	}
	return errors.Join(errs...)
}

func (e expectation) verifyReport(stdout []byte) error {
	var top map[string]any
	var report struct {
		Totals   map[string]any
		Origins  []struct{ Origin string }
		Findings []struct{ ID string }
	}
	if err := errors.Join(json.Unmarshal(stdout, &top), json.Unmarshal(stdout, &report)); err != nil {
		return fmt.Errorf("stdout is not a JSON report: %w", err)
	}
	errs := []error{compareValues(e.Totals, report.Totals), compareValues(e.Top, top)}
	var origins []string
	for _, origin := range report.Origins {
		origins = append(origins, origin.Origin)
	}
	slices.Sort(origins)
	if e.Origins != nil && !slices.Equal(origins, slices.Sorted(slices.Values(e.Origins))) {
		errs = append(errs, fmt.Errorf("the origins are %q, expected %q", origins, e.Origins))
	}
	if e.OriginCount != nil && len(origins) != *e.OriginCount {
		errs = append(errs, fmt.Errorf("the origins are %q, expected %d", origins, *e.OriginCount))
	}
	isReported := map[string]bool{}
	for _, finding := range report.Findings {
		isReported[finding.ID] = true
	}
	for _, id := range e.Findings {
		if !isReported[id] {
			errs = append(errs, fmt.Errorf("finding %s is missing", id))
		}
	}
	for _, id := range e.NoFindings {
		if isReported[id] {
			errs = append(errs, fmt.Errorf("finding %s is unexpected", id))
		}
	}
	return errors.Join(errs...)
}

// compareValues checks the keys of expected. A key that is missing from actual does not equal null.
func compareValues(expected, actual map[string]any) error {
	var errs []error
	for key, expectedValue := range expected {
		if value, ok := actual[key]; !ok {
			errs = append(errs, fmt.Errorf("the report has no key %s", key))
		} else if !reflect.DeepEqual(value, expectedValue) {
			errs = append(errs, fmt.Errorf("%s is %v, expected %v", key, value, expectedValue))
		}
	}
	return errors.Join(errs...)
}
