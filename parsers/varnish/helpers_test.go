package varnish_test

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"retry-exporter/parsers"
	"retry-exporter/parsers/varnish"
)

// testStream passes lines through a decoder and a joiner, and collects the emitted
// records.
type testStream struct {
	t       testing.TB
	decoder parsers.Decoder
	parsers.Joiner
	record parsers.Record
	now    time.Duration

	edges                    []edgeRequest
	attempts                 []parsers.Attempt
	rejections               []parsers.Rejection
	fetches                  []parsers.Fetch
	skippedCount, errorCount int
}

type edgeRequest struct {
	parsers.Edge
	Origin, Path string
	End          int64
}

func mustCompile(t testing.TB, format string, o parsers.Options) parsers.Format {
	t.Helper()
	f, err := varnish.Proxy.Compile(format, o)
	if err != nil {
		t.Fatal(err)
	}
	return f
}

func newStream(t testing.TB, format string, o parsers.Options) *testStream {
	t.Helper()
	f := mustCompile(t, format, o)
	s := &testStream{t: t, decoder: f.NewDecoder()}
	s.Joiner = f.NewJoiner(s.collectRecord)
	return s
}

// parseLog parses a whole log that has no invalid line.
func parseLog(t testing.TB, format string, lines ...string) *testStream {
	t.Helper()
	s := newStream(t, format, parsers.Options{})
	s.feedLines(lines...).Flush()
	return s
}

func (s *testStream) collectRecord(r *parsers.Record) {
	if len(r.Origin) == 0 {
		s.t.Errorf("a record has no origin: %+v", r)
	}
	origin := slices.Clone(r.Origin)
	if r.IsEdge {
		e := edgeRequest{r.Edge, string(origin), string(r.Path), r.End}
		e.ID = slices.Clone(e.ID)
		s.edges = append(s.edges, e)
	}
	for _, a := range r.Attempts {
		a.Origin, a.Host = origin, slices.Clone(a.Host)
		s.attempts = append(s.attempts, a)
	}
	for _, late := range r.LateRetries {
		late.Origin, late.Host = origin, slices.Clone(late.Host)
		i := len(s.attempts) - 1
		for i >= 0 && (s.attempts[i].Retry || s.attempts[i].End != late.End || s.attempts[i].Outcome != late.Outcome || !bytes.Equal(s.attempts[i].Host, late.Host)) {
			i--
		}
		if i < 0 {
			s.t.Fatalf("a late retry that was never an attempt: %+v", late)
		}
		s.attempts[i] = late
	}
	for _, rejection := range r.Rejections {
		s.rejections = append(s.rejections, parsers.Rejection{Origin: origin, Reason: rejection.Reason})
	}
	for _, f := range r.Fetches {
		f.Origin = origin
		s.fetches = append(s.fetches, f)
	}
}

// tryFeedText parses the lines of text and then overwrites them, to expose retained
// references. It returns the first error.
func (s *testStream) tryFeedText(text string) (firstError error) {
	for line := range bytes.Lines([]byte(text)) {
		if line = bytes.TrimSuffix(line, []byte("\n")); len(line) == 0 {
			continue
		}
		switch err := s.decoder.Decode(line, &s.record); {
		case errors.Is(err, parsers.ErrSkipped):
			s.skippedCount++
		case err != nil:
			if s.errorCount++; firstError == nil {
				firstError = errors.Join(err, errors.New(string(line)))
			}
		default:
			if err := s.Join(&s.record); err != nil {
				s.t.Fatal(err)
			}
		}
		clear(line)
	}
	return firstError
}

func (s *testStream) feedLines(lines ...string) *testStream {
	s.t.Helper()
	if err := s.tryFeedText(strings.Join(lines, "\n")); err != nil {
		s.t.Fatal(err)
	}
	return s
}

// advanceTime advances the log time by d, in steps of one second.
func (s *testStream) advanceTime(d time.Duration) *testStream {
	for end := s.now + d; s.now < end; {
		s.now += time.Second
		s.Advance(int64(epoch + s.now))
	}
	return s
}

// epoch is the timestamp of the lines that the tests generate.
const epoch = 1_800_000_000 * time.Second

// counts are the keys of a case's truth.json.
type counts struct {
	Edges     int `json:"edge_requests"`
	Attempts  int `json:"origin_attempts"`
	Retries   int `json:"retries"`
	Stale     int `json:"stale"`
	Coalesced int `json:"coalesced"`
}

func (s *testStream) counts() counts {
	return counts{
		Edges: len(s.edges), Attempts: len(s.attempts), Retries: len(s.retries()),
		Stale:     countMatches(s.edges, func(e edgeRequest) bool { return e.Cache == parsers.CacheStale }),
		Coalesced: countMatches(s.edges, func(e edgeRequest) bool { return e.Coalesced }),
	}
}

func (s *testStream) retries() []parsers.Attempt {
	return slices.DeleteFunc(slices.Clone(s.attempts), func(a parsers.Attempt) bool { return !a.Retry })
}

func (s *testStream) countRejections(reason parsers.RejectReason) int {
	return countMatches(s.rejections, func(r parsers.Rejection) bool { return r.Reason == reason })
}

func (s *testStream) expectCounts(edges, attempts, retries int) *testStream {
	s.t.Helper()
	if actual := s.counts(); actual.Edges != edges || actual.Attempts != attempts || actual.Retries != retries {
		s.t.Fatalf("got %d edge requests, %d attempts and %d retries, expected %d, %d and %d",
			actual.Edges, actual.Attempts, actual.Retries, edges, attempts, retries)
	}
	return s
}

func countMatches[T any](list []T, predicate func(T) bool) (n int) {
	for _, v := range list {
		if predicate(v) {
			n++
		}
	}
	return n
}
