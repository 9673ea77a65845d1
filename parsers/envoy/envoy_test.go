package envoy

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"retry-exporter/parsers"
)

const casesDir = "../../testdata/cases/envoy"

// totals holds the counts of a log.
type totals struct {
	Edge, Aborted, Errors5xx, Attempts, Retries int
	Connect, Timeout, Reset, Status, Unknown    int
	NoHost, Overflow, Budget, RateLimit         int
	Exhausted, Unsafe, Hedges, SameHost, Marked int
	Skipped, Unparsed                           int
}

func (s *totals) addRecord(r *parsers.Record) {
	incrementIf := func(n *int, condition bool) {
		if condition {
			*n++
		}
	}
	incrementIf(&s.Edge, r.IsEdge)
	incrementIf(&s.Aborted, r.IsEdge && r.Edge.Aborted)
	incrementIf(&s.Errors5xx, r.IsEdge && r.Edge.Status >= 500)
	for _, a := range r.Attempts {
		s.Attempts++
		incrementIf(&s.Retries, a.Retry)
		incrementIf(&s.Unsafe, a.Unsafe)
		incrementIf(&s.Hedges, a.Hedge)
		incrementIf(&s.SameHost, a.SameHost)
		incrementIf(&s.Marked, a.AfterNoRetryHeader)
		*[]*int{new(int), &s.Connect, &s.Timeout, &s.Reset, &s.Status, &s.Unknown}[a.Outcome.Failure]++
	}
	for _, rejection := range r.Rejections {
		*[]*int{&s.NoHost, &s.Overflow, &s.Budget, &s.RateLimit}[rejection.Reason]++
	}
	for _, f := range r.Fetches {
		incrementIf(&s.Exhausted, f.Exhausted)
	}
}

func (s *totals) addError(err error) {
	if errors.Is(err, parsers.ErrSkipped) {
		s.Skipped++
	} else {
		s.Unparsed++
	}
}

func mustJoin(t testing.TB, j parsers.Joiner, r *parsers.Record) {
	if err := j.Join(r); err != nil {
		t.Helper()
		t.Fatal(err)
	}
}

func mustCompile(t testing.TB, text string, o parsers.Options) parsers.Format {
	t.Helper()
	f, err := Proxy.Compile(text, o)
	if err != nil {
		t.Fatalf("compile %s: %v", text, err)
	}
	return f
}

// computeTotals decodes all the lines before it joins any, as the pipeline does.
func computeTotals(f parsers.Format, lines ...string) totals {
	var sum totals
	var records []*parsers.Record
	d := f.NewDecoder()
	for _, line := range lines {
		r := &parsers.Record{}
		if err := d.Decode([]byte(line), r); err != nil {
			sum.addError(err)
		} else {
			records = append(records, r)
		}
	}
	j := f.NewJoiner(sum.addRecord)
	for _, r := range records {
		if err := j.Join(r); err != nil {
			sum.addError(err)
		}
	}
	j.Flush()
	return sum
}

func decodeLine(t *testing.T, f parsers.Format, line string) *parsers.Record {
	t.Helper()
	r := &parsers.Record{}
	if err := f.NewDecoder().Decode([]byte(line), r); err != nil {
		t.Fatalf("decode %s: %v", line, err)
	}
	return r
}

func assertEqual[T any](t *testing.T, description string, actual, expected T) {
	t.Helper()
	if diff := cmp.Diff(expected, actual); diff != "" {
		t.Errorf("%s (-expected +actual):\n%s", description, diff)
	}
}

type logCase struct {
	format string
	lines  []string
	truth  struct {
		Edge     int  `json:"edge_requests"`
		Attempts *int `json:"origin_attempts"`
		Retries  *int
		Stale    *int
		Flags    []string
	}
}

func (c *logCase) options() parsers.Options {
	return parsers.Options{PerAttempt: slices.Contains(c.truth.Flags, "--envoy.per-attempt")}
}

func readCase(t testing.TB, name string) *logCase {
	t.Helper()
	readFile := func(file string) string {
		b, err := os.ReadFile(filepath.Join(casesDir, name, file))
		if err != nil {
			t.Fatal(err)
		}
		return string(b)
	}
	c := &logCase{format: readFile("format.txt"), lines: strings.Split(strings.TrimSuffix(readFile("access.log"), "\n"), "\n")}
	if err := json.Unmarshal([]byte(readFile("truth.json")), &c.truth); err != nil {
		t.Fatal(err)
	}
	return c
}

func listCaseNames(t testing.TB) []string {
	t.Helper()
	entries, err := os.ReadDir(casesDir)
	if err != nil || len(entries) == 0 {
		t.Fatalf("no cases: %v", err)
	}
	var names []string
	for _, e := range entries {
		names = append(names, e.Name())
	}
	return names
}

func TestCasesMatchExpectedCounts(t *testing.T) {
	for _, name := range listCaseNames(t) {
		t.Run(name, func(t *testing.T) {
			c := readCase(t, name)
			f := mustCompile(t, c.format, c.options())
			actual := computeTotals(f, c.lines...)
			countIfSupported := func(s parsers.Signals, n int) *int {
				if !f.Signals().Has(s) {
					return nil
				}
				return &n
			}
			assertEqual(t, "unparsed", actual.Unparsed, 0)
			assertEqual(t, "edge requests", countIfSupported(parsers.SignalStatus, actual.Edge), &c.truth.Edge)
			assertEqual(t, "attempts", countIfSupported(parsers.SignalRetries, actual.Attempts), c.truth.Attempts)
			assertEqual(t, "retries", countIfSupported(parsers.SignalRetries, actual.Retries), c.truth.Retries)
			assertEqual(t, "stale", countIfSupported(parsers.SignalStale, 0), c.truth.Stale)
		})
	}
}

// The expected counts are those in each case's note.
func TestCasesMatchDocumentedCounts(t *testing.T) {
	computeCaseTotals := func(name string) totals {
		c := readCase(t, name)
		return computeTotals(mustCompile(t, c.format, c.options()), c.lines...)
	}
	s := computeCaseTotals("envoy-default-text")
	assertEqual(t, "default: skipped, exhausted, overflow, budget", []int{s.Skipped, s.Exhausted, s.Overflow, s.Budget}, []int{1, 2, 1, 1})
	s = computeCaseTotals("envoy-gateway-default-json")
	assertEqual(t, "gateway: exhausted, overflow, budget", []int{s.Exhausted, s.Overflow, s.Budget}, []int{1, 1, 2})
	s = computeCaseTotals("istio-default-text-sidecar")
	assertEqual(t, "sidecar: skipped, exhausted", []int{s.Skipped, s.Exhausted}, []int{4, 1})
	s = computeCaseTotals("recommended-json-breakers")
	assertEqual(t, "breakers: overflow with maintenance mode, budget", []int{s.Overflow, s.Budget}, []int{6, 4})
}

func TestPresetsAreDistinguished(t *testing.T) {
	listMatchingPresets := func(line string) (names []string) {
		for _, p := range Proxy.Presets {
			if mustCompile(t, p.Format, parsers.Options{}).MatchesLine([]byte(line)) {
				names = append(names, p.Name)
			}
		}
		return names
	}
	for name, expected := range map[string][]string{
		"envoy-default-text":            {"envoy", "contour"},
		"istio-default-text-sidecar":    {"istio"},
		"envoy-gateway-default-json":    {"envoy-gateway"},
		"recommended-json-breakers":     {"envoy-retry-json"},
		"istio-attempt-header-outbound": nil,
		"upstream-log-per-attempt":      nil,
	} {
		for _, line := range readCase(t, name).lines {
			if isProcessMessage([]byte(line)) {
				assertEqual(t, line, listMatchingPresets(line), nil)
			} else {
				assertEqual(t, line, listMatchingPresets(line), expected)
			}
		}
	}
	for _, p := range Proxy.Presets {
		var expected []string
		for _, other := range Proxy.Presets {
			if other.Format == p.Format {
				expected = append(expected, other.Name)
			}
		}
		assertEqual(t, p.Name, listMatchingPresets(formatLine(t, p.Format, newRequest())), expected)
	}
	for _, extra := range []string{` "eu"`, ` 2`, ` attempts=2`} {
		assertEqual(t, "the default format and"+extra, listMatchingPresets(formatLine(t, DefaultFormat, newRequest())+extra), nil)
	}
}
