package envoy

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"retry-exporter/parsers"
)

const attemptFormat = "%START_TIME(%s%3f)% %DURATION% %REQ(X-REQUEST-ID)% %REQ(X-ENVOY-ATTEMPT-COUNT)% " +
	"%REQ(:METHOD)% %RESPONSE_CODE% %RESPONSE_FLAGS% %UPSTREAM_HOST% %RESP(X-NO-RETRY)%"

// formatAttemptLine returns a line of attemptFormat that starts start milliseconds
// after startTime.
func formatAttemptLine(start int, rest string) string {
	return fmt.Sprintf("%d %s", startTime/int64(ms)+int64(start), rest)
}

func compilePerAttempt(t testing.TB, format string) parsers.Format {
	return mustCompile(t, format, parsers.Options{PerAttempt: true})
}

func TestPerAttemptFetches(t *testing.T) {
	expectTotals := func(name string, expected totals, lines ...string) {
		t.Helper()
		assertEqual(t, name, computeTotals(compilePerAttempt(t, attemptFormat), lines...), expected)
	}
	for _, n := range [][2]string{{"1", "2"}, {"-", "-"}} {
		first, second := " a "+n[0]+" ", " a "+n[1]+" "
		expectTotals("an x-no-retry response retried on the same host", totals{Edge: 1, Attempts: 2, Retries: 1, Status: 1, SameHost: 1, Marked: 1},
			formatAttemptLine(0, "5"+first+"GET 503 - h1 1"), formatAttemptLine(30, "5"+second+"GET 200 - h1 -"))
		expectTotals("a retried 4xx failed, a final one did not", totals{Edge: 1, Attempts: 2, Retries: 1, Status: 1},
			formatAttemptLine(0, "5"+first+"GET 409 - h1 -"), formatAttemptLine(30, "5"+second+"GET 409 - h2 -"))
		expectTotals("a POST that had not been delivered", totals{Edge: 1, Attempts: 2, Retries: 1, Connect: 1},
			formatAttemptLine(0, "5"+first+"POST 0 UF h1 -"), formatAttemptLine(30, "5"+second+"POST 200 - h2 -"))
		expectTotals("a POST delivered twice", totals{Edge: 1, Errors5xx: 1, Attempts: 2, Retries: 1, Timeout: 1, Reset: 1, Unsafe: 1, Exhausted: 1},
			formatAttemptLine(0, "500"+first+"POST 0 UT h1 -"), formatAttemptLine(530, "5"+second+"POST 0 UC h2 -"))
		expectTotals("a retry into a full pool", totals{Edge: 1, Errors5xx: 1, Attempts: 1, Status: 1, Overflow: 1},
			formatAttemptLine(0, "5"+first+"GET 500 - h1 -"), formatAttemptLine(30, "0"+second+"GET 0 UO - -"))
		expectTotals("one id on two calls", totals{Edge: 2, Attempts: 2},
			formatAttemptLine(0, "5"+first+"GET 200 - h1 -"), formatAttemptLine(30, "5"+first+"GET 200 - h1 -"))
		expectTotals("a cancelled hedge", totals{Edge: 1, Attempts: 2, Retries: 1, Hedges: 1},
			formatAttemptLine(100, "50"+second+"GET 0 - h2 -"), formatAttemptLine(0, "152"+first+"GET 200 - h1 -"))
		expectTotals("a successful hedge, logged first", totals{Edge: 1, Attempts: 2, Retries: 1, Hedges: 1},
			formatAttemptLine(100, "50"+second+"GET 200 - h2 -"), formatAttemptLine(0, "150"+first+"GET 0 - h1 -"))
	}
	// The attempts share one header map, so each line has the latest attempt number.
	expectTotals("a hedge whose lines both have attempt number 2", totals{Edge: 1, Attempts: 2, Retries: 1, Hedges: 1},
		formatAttemptLine(0, "150 a 2 GET 0 - h1 -"), formatAttemptLine(100, "52 a 2 GET 200 - h2 -"))
	expectTotals("a gRPC error retried", totals{Edge: 1, Attempts: 2, Retries: 1},
		formatAttemptLine(0, "5 a 1 GET 200 - h1 -"), formatAttemptLine(30, "5 a 2 GET 200 - h2 -"))
	expectTotals("a client's own retry", totals{Edge: 2, Errors5xx: 1, Attempts: 2, Status: 1},
		formatAttemptLine(0, "5 a 1 GET 503 - h1 -"), formatAttemptLine(30, "5 a 1 GET 200 - h1 -"))
	expectTotals("the log begins in mid-fetch", totals{Attempts: 1, Retries: 1}, formatAttemptLine(0, "5 a 2 GET 200 - h1 -"))
	expectTotals("no id", totals{Edge: 1, Errors5xx: 1, Attempts: 2, Retries: 1, Status: 1},
		formatAttemptLine(0, "5 - 1 GET 503 - h1 -"), formatAttemptLine(30, "5 - 2 GET 200 - h1 -"))
}

func TestPerAttemptCausesAndDelays(t *testing.T) {
	type retry struct {
		Cause parsers.Outcome
		Delay time.Duration
	}
	c := readCase(t, "upstream-log-per-attempt")
	f := compilePerAttempt(t, c.format)
	var actual []retry
	j := f.NewJoiner(func(r *parsers.Record) {
		for _, a := range r.Attempts {
			if a.Retry {
				actual = append(actual, retry{a.Cause, a.Delay})
			}
		}
	})
	for _, line := range c.lines {
		mustJoin(t, j, decodeLine(t, f, line))
	}
	unavailable := parsers.Outcome{Status: 503, Failure: parsers.FailedStatus}
	assertEqual(t, "retries before any flush", actual, []retry{
		{parsers.Outcome{Failure: parsers.FailedConnect}, 19 * ms}, {unavailable, 17 * ms}, {unavailable, 39 * ms},
		{unavailable, 15 * ms}, {unavailable, 42 * ms},
		{parsers.Outcome{Failure: parsers.FailedReset}, 18 * ms}, {parsers.Outcome{Failure: parsers.FailedTimeout}, 15 * ms},
	})
}

func TestFailedFetchWaitsForRetry(t *testing.T) {
	f := compilePerAttempt(t, attemptFormat)
	var sum totals
	j := f.NewJoiner(sum.addRecord)
	now := int64(startTime)
	advanceSeconds := func(seconds int) {
		for range seconds {
			now += int64(time.Second)
			j.Advance(now)
		}
	}
	mustJoin(t, j, decodeLine(t, f, formatAttemptLine(0, "5 a 1 GET 503 - h1 -")))
	advanceSeconds(2)
	assertEqual(t, "before the retry timeout", sum, totals{Attempts: 1, Status: 1})
	advanceSeconds(1)
	assertEqual(t, "after the retry timeout", sum, totals{Edge: 1, Errors5xx: 1, Attempts: 1, Status: 1})

	mustJoin(t, j, decodeLine(t, f, formatAttemptLine(30, "5000 a 2 GET 200 - h2 -")))
	assertEqual(t, "a late retry is no second request", sum, totals{Edge: 1, Errors5xx: 1, Attempts: 2, Retries: 1, Status: 1})

	sum = totals{}
	mustJoin(t, j, decodeLine(t, f, formatAttemptLine(6000, "5 b 1 GET 503 - h1 -")))
	advanceSeconds(6)
	mustJoin(t, j, decodeLine(t, f, formatAttemptLine(6030, "5000 b 2 GET 200 - h2 -")))
	assertEqual(t, "the next slow retry is waited for", sum, totals{Edge: 1, Attempts: 2, Retries: 1, Status: 1})
}

func TestOpenFetchesAreBounded(t *testing.T) {
	const extra = 10
	f := compilePerAttempt(t, attemptFormat)
	var sum totals
	j, d := f.NewJoiner(sum.addRecord), f.NewDecoder()
	var r parsers.Record
	for i := range maxOpenFetches + extra {
		if err := d.Decode([]byte(formatAttemptLine(0, "5 "+strconv.Itoa(i)+" 1 GET 503 - h1 -")), &r); err != nil {
			t.Fatal(err)
		}
		mustJoin(t, j, &r)
	}
	assertEqual(t, "evicted, then evicted since, and requests", []int{j.TakeEvictionCount(), j.TakeEvictionCount(), sum.Edge}, []int{extra, 0, extra})
	j.Flush()
	assertEqual(t, "requests after a flush", sum.Edge, maxOpenFetches+extra)
}

func TestConnectionLineClearsTheLinkOfAReusedRecord(t *testing.T) {
	f := compilePerAttempt(t, attemptFormat)
	r := decodeLine(t, f, formatAttemptLine(0, "5 a 1 POST 503 - h1 1"))
	if err := f.NewDecoder().Decode([]byte(formatAttemptLine(9, "5 - - - 0 UF,URX h1 -")), r); err != nil {
		t.Fatal(err)
	}
	if link := *r.Link[attemptLink](); link != (attemptLink{}) {
		t.Errorf("got %+v, expected the zero link", link)
	}
}

func TestPerAttemptLinesWithoutTheHeader(t *testing.T) {
	c := readCase(t, "upstream-log-per-attempt")
	actual := computeTotals(compilePerAttempt(t, strings.Replace(c.format, opHeader, "CONNECTION_ID", 1)), c.lines...)
	assertEqual(t, "totals", []int{actual.Edge, actual.Attempts, actual.Retries}, []int{c.truth.Edge, *c.truth.Attempts, *c.truth.Retries})
}
