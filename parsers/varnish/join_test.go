package varnish_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"retry-exporter/parsers"
	"retry-exporter/parsers/varnish"
)

func newNCSAStream(t *testing.T) *testStream {
	return newStream(t, varnish.RetryFormat, parsers.Options{})
}

func (s *testStream) expectFetches(expected ...parsers.Fetch) {
	s.t.Helper()
	actual := slices.Clone(s.fetches)
	for i := range actual {
		actual[i].Origin = nil
	}
	if diff := cmp.Diff(expected, actual); diff != "" {
		s.t.Errorf("fetches (-expected +actual):\n%s", diff)
	}
}

func TestAttemptsAreEmittedImmediately(t *testing.T) {
	s := newNCSAStream(t)
	s.feedLines(formatClientLine(8, 7, "rxreq", 200, cacheHitFields)).expectCounts(1, 0, 0)
	s.feedLines(formatFetchLine(3, 2, "fetch", 503, "link=retry")).expectCounts(1, 1, 0)
	s.feedLines(formatFetchLine(4, 3, "retry", 200)).expectCounts(1, 2, 1)
	s.feedLines(formatClientLine(2, 1, "rxreq", 200)).expectCounts(2, 2, 1).expectFetches(parsers.Fetch{Attempts: 2})
	s.feedLines(formatClientLine(12, 11, "rxreq", 200), formatFetchLine(13, 12, "fetch", 200)).expectCounts(3, 3, 1)
}

func TestVarnishlogEmitsImmediately(t *testing.T) {
	s := newStream(t, varnish.LogFormat, parsers.Options{})
	s.feedLines(formatLogGroup(3, "Begin bereq 2 fetch", "BereqHeader Host: a", backendOpenNew, "BerespStatus 200")).expectCounts(0, 1, 0)
}

func TestFetchWithoutClientLineIsCountedWithinThreeSeconds(t *testing.T) {
	for name, ticks := range map[string][]time.Duration{
		"steady":       {1, 2, 3},
		"jump forward": {1, 86400},
		"jump back":    {1, -500, -499},
	} {
		s := newNCSAStream(t).feedLines(formatFetchLine(3, 2, "fetch", 503))
		for _, startTimers := range ticks {
			s.Advance(int64(epoch + startTimers*time.Second))
		}
		if len(s.attempts) != 1 || len(s.fetches) != 1 {
			t.Errorf("%s: %d attempts and %d fetches", name, len(s.attempts), len(s.fetches))
		}
	}
}

// In a low-traffic log, the Advance that a line triggers must not expire that line's
// own entry.
func TestAGapInTheLogDoesNotSplitARequest(t *testing.T) {
	s := newNCSAStream(t).advanceTime(time.Second).feedLines(formatFetchLine(3, 2, "fetch", 503), formatFetchLine(5, 4, "fetch", 200))
	s.Advance(int64(epoch + time.Hour))
	s.feedLines(formatClientLine(4, 2, "restart", 200)).expectCounts(1, 2, 1)
}

func TestARestartIsJoinedInAnyOrder(t *testing.T) {
	lines := []string{formatFetchLine(3, 2, "fetch", 502), formatFetchLine(5, 4, "fetch", 200), formatClientLine(4, 2, "restart", 200)}
	for _, order := range [][3]int{{0, 1, 2}, {0, 2, 1}, {1, 0, 2}, {1, 2, 0}, {2, 0, 1}, {2, 1, 0}} {
		s := newNCSAStream(t).feedLines(lines[order[0]], lines[order[1]], lines[order[2]]).expectCounts(1, 2, 1)
		s.expectFetches(parsers.Fetch{Attempts: 2})
		if actual := s.retries()[0].Cause; actual != (parsers.Outcome{Status: 502, Failure: parsers.FailedStatus}) {
			t.Errorf("order %v: the cause is %+v", order, actual)
		}
	}
}

func TestFailureIsRetainedForSlowRetry(t *testing.T) {
	s := newNCSAStream(t).feedLines(formatFetchLine(3, 2, "fetch", 503), formatFetchLine(13, 12, "fetch", 504, "link=retry")).advanceTime(2*time.Minute).expectCounts(0, 2, 0)
	s.feedLines(formatFetchLine(5, 4, "fetch", 200), formatClientLine(4, 2, "restart", 200), formatFetchLine(14, 13, "retry", 200)).expectCounts(1, 4, 2)
	if r := s.retries(); r[0].Cause.Status != 503 || r[1].Cause.Status != 504 {
		t.Errorf("the causes are %+v and %+v", r[0].Cause, r[1].Cause)
	}
	s.expectFetches(parsers.Fetch{Attempts: 1}, parsers.Fetch{Attempts: 2}) // The first was counted before its restart showed.
}

// The line of a closed pipe has the pipe's start time.
func TestBackwardClockJumpExpiresNoEntry(t *testing.T) {
	s := newNCSAStream(t).feedLines(formatFetchLine(3, 2, "fetch", 503)).advanceTime(5 * time.Second)
	s.Advance(int64(epoch - time.Hour))
	s.advanceTime(time.Second).feedLines(formatFetchLine(5, 4, "fetch", 200), formatClientLine(4, 2, "restart", 200)).expectCounts(1, 2, 1)
}

func TestRetryWithoutFirstAttempt(t *testing.T) {
	s := newNCSAStream(t).feedLines(formatFetchLine(4, 3, "retry", 200)).expectCounts(0, 1, 1)
	if a := s.attempts[0]; a.Cause.Failure != parsers.FailedUnknown || a.Delay != parsers.Absent || a.SameHost {
		t.Errorf("got %+v", a)
	}
}

// With vsl_mask -VCL_return, varnishncsa prints every restarted transaction.
func TestLoggedRestartsAreJoinedIntoOneRequest(t *testing.T) {
	newNCSAStream(t).feedLines(
		formatClientLine(2, 1, "rxreq", 0, "status=;link=restart;handling=;t_resp="),
		formatFetchLine(4, 3, "fetch", 503), formatClientLine(3, 2, "restart", 503, "t_resp="),
		formatFetchLine(6, 5, "fetch", 503), formatClientLine(5, 3, "restart", 503, "t_resp="),
		formatFetchLine(8, 7, "fetch", 503), formatClientLine(7, 5, "restart", 503),
	).expectCounts(1, 3, 2).expectFetches(parsers.Fetch{Attempts: 3, Exhausted: true})
}

func TestVarnishlogFollowsRestarts(t *testing.T) {
	failed := formatLogGroup(3, "Begin bereq 2 fetch", backendOpenNew, "BerespStatus 503")
	refetched := formatLogGroup(6, "Begin bereq 5 fetch", backendOpenNew, "BerespStatus 200") + formatLogGroup(5, "Begin req 4 restart", "Link bereq 6 fetch", "RespStatus 200")
	formatRestarts := func(reason string) string {
		return formatLogGroup(2, "Begin req 1 "+reason, "Link bereq 3 fetch", "Link req 4 restart") + formatLogGroup(4, "Begin req 2 restart", "Link req 5 restart")
	}
	t.Run("through a restart with no fetch, however slow", func(t *testing.T) {
		s := newStream(t, varnish.LogFormat, parsers.Options{}).feedLines(failed, formatRestarts("rxreq")).advanceTime(time.Minute)
		s.feedLines(refetched).expectCounts(1, 2, 1).expectFetches(parsers.Fetch{Attempts: 2})
	})
	t.Run("when the failure is logged last", func(t *testing.T) {
		parseLog(t, varnish.LogFormat, formatRestarts("rxreq"), refetched, failed).expectCounts(1, 2, 1)
	})
	t.Run("of an ESI subrequest, which is no edge request", func(t *testing.T) {
		parseLog(t, varnish.LogFormat, failed, formatRestarts("esi 1"), refetched).expectCounts(0, 2, 1)
	})
}

func TestRetryProperties(t *testing.T) {
	const post, later = "method=POST", "start=1800000000.061;t_start=0.061;t_fetch=0.111;t_beresp=0.120;t_body=0.120"
	const refused = "backend app1: fail errno 111 (Connection refused)"
	type retryProperties struct {
		Cause                    parsers.Outcome
		SameHost, Unsafe, Marked bool
	}
	status := parsers.Outcome{Status: 503, Failure: parsers.FailedStatus}
	for name, c := range map[string]struct {
		first, retry string
		expected     retryProperties
	}{
		"same host":    {formatFetchLine(3, 2, "pass", 503, "link=retry;t_body="), formatFetchLine(4, 3, "retry", 200, later), retryProperties{Cause: status, SameHost: true}},
		"other host":   {formatFetchLine(3, 2, "pass", 503, "link=retry;t_body="), formatFetchLine(4, 3, "retry", 200, later, "backend=app2"), retryProperties{Cause: status}},
		"marked":       {formatFetchLine(3, 2, "pass", 503, "link=retry;t_body=;no_retry=1"), formatFetchLine(4, 3, "retry", 200, later), retryProperties{Cause: status, SameHost: true, Marked: true}},
		"POST":         {formatFetchLine(3, 2, "pass", 503, "link=retry;t_body=", post), formatFetchLine(4, 3, "retry", 200, later, post), retryProperties{Cause: status, SameHost: true, Unsafe: true}},
		"POST and key": {formatFetchLine(3, 2, "pass", 503, "link=retry;t_body=", post), formatFetchLine(4, 3, "retry", 200, later, post, "key=k"), retryProperties{Cause: status, SameHost: true}},
		"POST whose first attempt did not connect": {formatFailedFetchLine(3, 2, "pass", refused, "link=retry", post), formatFetchLine(4, 3, "retry", 200, later, post),
			retryProperties{Cause: parsers.Outcome{Failure: parsers.FailedConnect}, SameHost: true}},
		"POST whose retry did not connect": {formatFetchLine(3, 2, "pass", 503, "link=retry;t_body=", post), formatFailedFetchLine(4, 3, "retry", refused, later, post), retryProperties{Cause: status, SameHost: true}},
		"a 404": {formatFetchLine(3, 2, "pass", 404, "link=retry;t_body="), formatFetchLine(4, 3, "retry", 200, later),
			retryProperties{Cause: parsers.Outcome{Status: 404, Failure: parsers.FailedStatus}, SameHost: true}},
	} {
		a := parseLog(t, varnish.RetryFormat, c.first, c.retry).expectCounts(0, 2, 1).retries()[0]
		if actual := (retryProperties{a.Cause, a.SameHost, a.Unsafe, a.AfterNoRetryHeader}); actual != c.expected || a.Delay != 100*time.Millisecond {
			t.Errorf("%s: got %+v after %v, expected %+v after 100ms", name, actual, a.Delay, c.expected)
		}
	}
}

func TestPoolLoggedOnOneSideAppliesToBoth(t *testing.T) {
	for name, pools := range map[string][2]string{"client": {"", "api"}, "backend": {"api", ""}, "both": {"api", "api"}} {
		backend, front := " pool="+pools[0], " pool="+pools[1]
		for _, s := range []*testStream{
			parseLog(t, varnish.RetryFormat+" pool=%{VCL_Log:pool}x",
				formatFetchLine(3, 2, "fetch", 503, "link=retry")+backend, formatFetchLine(4, 3, "retry", 200)+backend, formatClientLine(2, 1, "rxreq", 200)+front),
			parseLog(t, varnish.LogFormat,
				formatLogGroup(9, "Begin req 8 esi", "VCL_Log pool:other", "RespStatus 200"),
				formatLogGroup(3, "Begin bereq 2 fetch", "BereqHeader Host: a", "VCL_Log pool:"+pools[0], backendOpenNew, "BerespStatus 503", "Link bereq 4 retry"),
				formatLogGroup(4, "Begin bereq 3 retry", "BereqHeader Host: a", "VCL_Log pool:"+pools[0], backendOpenNew, "BerespStatus 200"),
				formatLogGroup(2, "Begin req 1 rxreq", "ReqHeader Host: a", "VCL_Log pool: "+pools[1], "Link bereq 3 fetch", "RespStatus 200")),
		} {
			s.expectCounts(1, 2, 1)
			if actual := fmt.Sprintf("%s %s %s %s", s.edges[0].Origin, s.attempts[0].Origin, s.attempts[1].Origin, s.fetches[0].Origin); actual != "api api api api" {
				t.Errorf("%s: the origins are %s", name, actual)
			}
		}
	}
}

// A retry under another origin than its first attempt would make both ratios wrong.
func TestFetchWithoutPoolHasOneOrigin(t *testing.T) {
	s := newStream(t, varnish.RetryFormat+" pool=%{VCL_Log:pool}x", parsers.Options{})
	s.feedLines(formatFetchLine(3, 2, "fetch", 503, "link=retry") + " pool=").advanceTime(3 * time.Second)
	s.feedLines(formatClientLine(2, 1, "rxreq", 200)+" pool=api", formatFetchLine(4, 3, "retry", 200)+" pool=", formatClientLine(9, 8, "rxreq", 200, cacheHitFields)+" pool=").expectCounts(2, 2, 1)
	if actual := fmt.Sprintf("%s %s %s", s.attempts[0].Origin, s.attempts[1].Origin, s.edges[1].Origin); actual != "_unknown _unknown _local" {
		t.Errorf("the origins are %s", actual)
	}
}

func TestEvictionLosesNoAttempt(t *testing.T) {
	const n = 40_000
	s, template := newNCSAStream(t), formatFetchLine(111, 222, "fetch", 503, "link=retry")
	for i := range n {
		s.feedLines(strings.Replace(template, "vxid=111 parent=222", fmt.Sprintf("vxid=%d parent=%d", 2*i+3, 2*i+2), 1))
	}
	if evictionCount := s.TakeEvictionCount(); evictionCount < n-1<<15 || len(s.attempts) != n || s.TakeEvictionCount() != 0 {
		t.Errorf("%d evicted and %d emitted", evictionCount, len(s.attempts))
	}
	s.Flush()
	s.expectCounts(0, n, 0)
}

// Rewrites by restart are normal traffic, and must leave no table entries.
func TestRewritesDoNotFillTheTable(t *testing.T) {
	s, template := newNCSAStream(t), formatFetchLine(1, 222, "fetch", 200)+"\n"+formatClientLine(222, 333, "restart", 200)
	for i := range 40_000 {
		s.feedLines(strings.NewReplacer("=222 ", fmt.Sprintf("=%d ", 2*i+3), "=333 ", fmt.Sprintf("=%d ", 2*i+2)).Replace(template))
		if i%1000 == 0 {
			s.advanceTime(time.Second)
		}
	}
	// A restart that reuses those ids is still joined.
	s.advanceTime(3*time.Second).feedLines(formatFetchLine(1, 2, "fetch", 503), formatFetchLine(1, 70_000, "fetch", 200), formatClientLine(70_000, 2, "restart", 200)).expectCounts(40_001, 40_002, 1)
	if evictionCount := s.TakeEvictionCount(); evictionCount != 0 {
		t.Errorf("%d evicted", evictionCount)
	}
}

func TestRawTransactionsThatNeverEndAreBounded(t *testing.T) {
	s := newStream(t, varnish.LogFormat, parsers.Options{})
	for id := 1; id <= 10_000; id++ {
		s.feedLines(fmt.Sprintf("%d Begin c req 0 rxreq\n%[1]d RespStatus c 200", id))
	}
	s.feedLines("1 End c", "9999 End c").expectCounts(1, 0, 0)
	if s.TakeEvictionCount() == 0 {
		t.Error("nothing was evicted")
	}
}

// With few ids, lines collide in every way, cycles of restarts included.
func TestCountsAreIndependentOfLineOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pickRandom := func(options ...string) string { return options[random.IntN(len(options))] }
	for range 100 {
		s, log := newNCSAStream(t), newStream(t, varnish.LogFormat, parsers.Options{})
		var edges, attempts, retries int
		for range 60 {
			id, parent, next, status := random.IntN(6)+1, random.IntN(7), random.IntN(7), 200+303*random.IntN(2)
			switch reason := pickRandom("fetch", "retry", "rxreq", "restart", "tick"); reason {
			case "fetch", "retry":
				attempts++
				retries += strings.Count(reason, "retry")
				link := pickRandom("retry", "-")
				s.feedLines(formatFetchLine(id, parent, reason, status, "link="+link, pickRandom("host=", "")))
				log.feedLines(formatLogGroup(id, fmt.Sprint("Begin bereq ", parent, " ", reason), backendOpenNew, fmt.Sprint("BerespStatus ", status), "Link bereq 1 "+link))
			case "tick":
				s.advanceTime(time.Second)
				log.advanceTime(time.Second)
			default:
				beginTransaction := fmt.Sprint("Begin req ", parent, " ", reason)
				if link := pickRandom("Link bereq 1 fetch", "Debug"); random.IntN(3) == 0 {
					s.feedLines(formatClientLine(id, parent, reason, status, "t_resp="))
					log.feedLines(formatLogGroup(id, beginTransaction, link, fmt.Sprint("Link req ", next, " restart")))
				} else {
					edges++
					s.feedLines(formatClientLine(id, parent, reason, status, pickRandom(cacheHitFields, "")))
					log.feedLines(formatLogGroup(id, beginTransaction, link, "RespStatus 200"))
				}
			}
		}
		for _, s := range []*testStream{s, log} {
			if actual := s.advanceTime(3 * time.Second).counts(); actual.Edges != edges || actual.Attempts != attempts || actual.Retries < retries {
				t.Fatalf("got %+v, expected %d edge requests, %d attempts and %d retries or more", actual, edges, attempts, retries)
			}
			s.Flush()
			s.expectCounts(edges, attempts, len(s.retries()))
		}
	}
}
