package varnish_test

import (
	"cmp"
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	gocmp "github.com/google/go-cmp/cmp"

	"retry-exporter/internal/traffic"
	"retry-exporter/parsers"
	"retry-exporter/parsers/varnish"
)

const casesDir = "../../testdata/cases/varnish"

func readCaseFile(t testing.TB, name, requeueEntry string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(casesDir, name, requeueEntry))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// caseLog is one log of a case.
type caseLog struct {
	name, requeueEntry, format, log string
	truth                           counts
}

func loadCaseLogs(t testing.TB) (all []caseLog) {
	t.Helper()
	logs, _ := filepath.Glob(casesDir + "/*/*.log")
	if len(logs) == 0 {
		t.Fatal("no cases found")
	}
	for _, path := range logs {
		r := caseLog{name: filepath.Base(filepath.Dir(path)), requeueEntry: filepath.Base(path), format: varnish.LogFormat}
		var truth struct {
			counts
			NCSA *counts
		}
		if err := json.Unmarshal([]byte(readCaseFile(t, r.name, "truth.json")), &truth); err != nil {
			t.Fatal(err)
		}
		r.log, r.truth = readCaseFile(t, r.name, r.requeueEntry), truth.counts
		if r.requeueEntry == "access.log" {
			r.format, r.truth = readCaseFile(t, r.name, "format.txt"), *cmp.Or(truth.NCSA, &truth.counts)
		}
		all = append(all, r)
	}
	return all
}

func TestCasesMatchExpectedCounts(t *testing.T) {
	for _, r := range loadCaseLogs(t) {
		t.Run(r.name+"/"+r.requeueEntry, func(t *testing.T) {
			s := newStream(t, r.format, parsers.Options{}).feedLines(r.log).advanceTime(3 * time.Second)
			if actual := s.counts(); actual != r.truth {
				t.Errorf("after 3 s, with no flush: got %+v, expected %+v", actual, r.truth)
			}
			s.Flush()
			fetchAttemptCount := 0
			for _, f := range s.fetches {
				fetchAttemptCount += f.Attempts
			}
			if s.counts() != r.truth || fetchAttemptCount != r.truth.Attempts || s.skippedCount != 0 || s.TakeEvictionCount() != 0 {
				t.Errorf("got %+v with %d attempts in fetches and %d lines skipped, expected %+v", s.counts(), fetchAttemptCount, s.skippedCount, r.truth)
			}
			if other := countMatches(s.attempts, func(a parsers.Attempt) bool { return string(a.Origin) != "shop.example" }); other != 0 {
				t.Errorf("%d attempts have another origin", other)
			}
		})
	}
}

// Every case uses the same ids, so this is a Varnish that restarts between them.
func TestTransactionIDsAreReused(t *testing.T) {
	streams, expected := map[string]*testStream{}, map[string]counts{}
	for _, r := range slices.Repeat(loadCaseLogs(t), 2) {
		key := r.requeueEntry + r.format
		if streams[key] == nil {
			streams[key] = newStream(t, r.format, parsers.Options{})
		}
		streams[key].feedLines(r.log).advanceTime(3 * time.Second)
		w := expected[key]
		expected[key] = counts{w.Edges + r.truth.Edges, w.Attempts + r.truth.Attempts, w.Retries + r.truth.Retries,
			w.Stale + r.truth.Stale, w.Coalesced + r.truth.Coalesced}
	}
	for key, s := range streams {
		if s.Flush(); s.counts() != expected[key] {
			t.Errorf("%.24s: got %+v, expected %+v", key, s.counts(), expected[key])
		}
	}
}

// Both tools print the same transactions, so they must agree on every field, except in
// the cases that varnishncsa logs incompletely.
func TestBothToolsProduceTheSameRecords(t *testing.T) {
	sortRecords := func(s *testStream) []any {
		slices.SortFunc(s.edges, func(a, b edgeRequest) int { return cmp.Compare(a.End, b.End) })
		slices.SortFunc(s.attempts, func(a, b parsers.Attempt) int { return cmp.Compare(a.End, b.End) })
		slices.SortFunc(s.rejections, func(a, b parsers.Rejection) int { return cmp.Compare(a.Reason, b.Reason) })
		slices.SortFunc(s.fetches, func(a, b parsers.Fetch) int { return cmp.Compare(a.Attempts, b.Attempts) })
		for i := range s.edges {
			s.edges[i].Path, _, _ = strings.Cut(s.edges[i].Path, "?")
		}
		return []any{s.edges, s.attempts, s.rejections, s.fetches}
	}
	for _, r := range loadCaseLogs(t) {
		if r.format != varnish.LogFormat || r.name == "restart-chains" || r.name == "keepalive-resend" {
			continue
		}
		ncsa := parseLog(t, readCaseFile(t, r.name, "format.txt"), readCaseFile(t, r.name, "access.log"))
		if diff := gocmp.Diff(sortRecords(ncsa), sortRecords(parseLog(t, r.format, r.log))); diff != "" {
			t.Errorf("%s/%s (-varnishncsa +varnishlog):\n%s", r.name, r.requeueEntry, diff)
		}
	}
}

// The expected counts are those in the cases' notes.
func TestRejectionsAndExhaustedFetches(t *testing.T) {
	type rejectionCounts struct{ noHost, overflow, rateLimit, exhausted, maxAttempts int }
	expected := map[string]rejectionCounts{
		"local-rejections": {noHost: 7 + 1 + 4, overflow: 2, rateLimit: 2, exhausted: 2, maxAttempts: 1},
		"retry-on-5xx":     {exhausted: 1, maxAttempts: 5},
		"restart":          {maxAttempts: 2},
		"restart-chains":   {exhausted: 2, maxAttempts: 5},
	}
	for _, r := range loadCaseLogs(t) {
		if _, ok := expected[r.name]; !ok || r.name == "restart-chains" && r.format != varnish.LogFormat {
			continue
		}
		s := parseLog(t, r.format, r.log)
		actual := rejectionCounts{
			s.countRejections(parsers.NoHealthyHost), s.countRejections(parsers.Overflow), s.countRejections(parsers.RateLimit),
			countMatches(s.fetches, func(f parsers.Fetch) bool { return f.Exhausted }),
			slices.MaxFunc(s.fetches, func(a, b parsers.Fetch) int { return a.Attempts - b.Attempts }).Attempts,
		}
		if actual != expected[r.name] {
			t.Errorf("%s/%s: got %+v, expected %+v", r.name, r.requeueEntry, actual, expected[r.name])
		}
	}
}

func TestVarnishlogWithOtherOptions(t *testing.T) {
	vxid, raw := readCaseFile(t, "restart-chains", "varnishlog-vxid.log"), readCaseFile(t, "restart-chains", "varnishlog-raw.log")
	for name, log := range map[string]string{
		"-x End":          regexp.MustCompile(`(?m)^- +End +\n`).ReplaceAllString(vxid, ""),
		"-v":              regexp.MustCompile(`(?m)^ `).ReplaceAllString(raw, "--   "),
		"trimmed padding": regexp.MustCompile(`(?m)^ +| +$`).ReplaceAllString(raw+"\n", ""),
		"started late":    regexp.MustCompile(`(?s)^.*?\n(- +ReqURL)`).ReplaceAllString(vxid, "$1"),
	} {
		expected := counts{Edges: 10, Attempts: 16, Retries: 9}
		if name == "started late" { // In the middle of the first request, after its fetch.
			expected.Edges, expected.Attempts = 9, 15
		}
		if actual := parseLog(t, varnish.LogFormat, log).counts(); actual != expected {
			t.Errorf("%s: got %+v, expected %+v", name, actual, expected)
		}
	}
}

// faultyConditions triggers every kind of failure and rejection.
var faultyConditions = traffic.Conditions{
	Rate: 150, Hit: 0.2, Expired: 0.2, ServeStale: 0.5, Coalesce: 0.1, FailureShare: 0.4,
	MaxRetries: 3, Timeout: 5 * time.Second, Backoff: 20 * time.Millisecond, Jitter: true, RetryUnsafely: true,
	OverBudget: 0.1, NoHost: 0.03, Overflow: 0.03, RateLimit: 0.02, FrontRetry: 0.2,
}

func TestCountsMatchTheTrafficModel(t *testing.T) {
	for format, modelFormat := range modelFormats {
		log := traffic.New(modelFormat, traffic.Scenario{traffic.NewConstantOrigin("api", faultyConditions)}, 1, time.Unix(0, int64(epoch)))
		s := newStream(t, format, parsers.Options{})
		for range 20 {
			s.feedLines(string(log.Advance(time.Second))).advanceTime(time.Second)
		}
		rest, truth := log.Finish()
		s.feedLines(string(rest)).Flush()
		c, retries := s.counts(), s.retries()
		neededOrigin := func(e edgeRequest) bool { return (&parsers.Record{Edge: e.Edge}).NeededOrigin() }
		actual := traffic.Counts{
			EdgeRequests: c.Edges, Stale: c.Stale, Coalesced: c.Coalesced, Attempts: c.Attempts, Retries: c.Retries,
			ServerErrors:    countMatches(s.edges, func(e edgeRequest) bool { return e.Status >= 500 }),
			OriginSuccesses: countMatches(s.edges, func(e edgeRequest) bool { return neededOrigin(e) && e.Status < 500 }),
			OriginFailures:  countMatches(s.edges, func(e edgeRequest) bool { return neededOrigin(e) && e.Status >= 500 }),
			FrontRetries:    countMatches(s.edges, func(e edgeRequest) bool { return e.FrontAttempt > 1 }),
			SameHost:        countMatches(retries, func(a parsers.Attempt) bool { return a.SameHost }),
			Unsafe:          countMatches(retries, func(a parsers.Attempt) bool { return a.Unsafe }),
			AfterNotFound:   countMatches(retries, func(a parsers.Attempt) bool { return a.Cause.Status == 404 }),
			AfterMark:       countMatches(retries, func(a parsers.Attempt) bool { return a.AfterNoRetryHeader }),
			NoHost:          s.countRejections(parsers.NoHealthyHost), Overflow: s.countRejections(parsers.Overflow),
			OverBudget: s.countRejections(parsers.RetryBudget), RateLimited: s.countRejections(parsers.RateLimit),
		}
		if diff := gocmp.Diff(truth.Total, actual); diff != "" {
			t.Errorf("%s (-expected +actual):\n%s", modelFormat.Name, diff)
		}
	}
}
