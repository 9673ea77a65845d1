package main

import (
	"errors"
	"io"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestMissedTargetOrCountMismatchFailsTheRun(t *testing.T) {
	for _, c := range []struct {
		measurement measurement
		err         error
		result      string
	}{
		{requireAtLeast("rate", "%.0fx", 25, 25), nil, resultMet},
		{requireAtLeast("rate", "%.0fx", 24, 25), nil, resultMissed},
		{requireAtMost("memory", "%.0f MiB", 41, 40), nil, resultMissed},
		{requireAtMost("memory", "%.0f MiB", 20, 40), errors.New("a line is lost"), resultFailed},
	} {
		var table strings.Builder
		rows := []row{{"only", func() ([]measurement, error) { return []measurement{c.measurement}, c.err }}}
		err := measureRows(t.Context(), rows, &table, io.Discard)
		if !strings.HasSuffix(table.String(), c.result+"\n") || (err == nil) != (c.result == resultMet) {
			t.Errorf("expected the result %s, got the error %v and the table\n%s", c.result, err, &table)
		}
	}
}

func TestSelectRowsListsNamesIfNoneMatches(t *testing.T) {
	if _, err := selectRows(new(bench).listRows(), regexp.MustCompile("apache")); err == nil || !strings.Contains(err.Error(), "junk-hosts") {
		t.Errorf("the error is %v", err)
	}
}

func TestUsageGrowthDistinguishesLeakFromWarmUp(t *testing.T) {
	for name, c := range map[string]struct {
		getUsage func(i int) usage
		expected []string
	}{
		"warm-up":         {func(i int) usage { return usage{memory: float64(min(10+i, 30)), descriptorCount: 12 + i%2} }, []string{resultMet, resultMet, resultMet}},
		"memory leak":     {func(i int) usage { return usage{memory: 20 + float64(i)/10, descriptorCount: 12} }, []string{resultMissed, resultMet, resultMet}},
		"descriptor leak": {func(i int) usage { return usage{memory: 20, descriptorCount: 12 + i/25} }, []string{resultMet, resultMet, resultMissed}},
	} {
		history := make([]usage, 100)
		for i := range history {
			history[i] = c.getUsage(i)
		}
		var got []string
		for _, f := range evaluateUsageGrowth(history) {
			got = append(got, f.result)
		}
		if !slices.Equal(got, c.expected) {
			t.Errorf("%s: got %v, expected %v", name, got, c.expected)
		}
	}
}
