package varnish_test

import (
	"strings"
	"testing"
	"time"

	"retry-exporter/parsers"
	"retry-exporter/parsers/varnish"
)

// checkInvariants parses log, advancing time by a second at each blank line, and
// checks the invariants of every log.
func checkInvariants(t *testing.T, format, log string) {
	s := newStream(t, format, parsers.Options{})
	for chunk := range strings.SplitSeq(log, "\n\n") {
		_ = s.tryFeedText(chunk) // Bad lines are expected.
		s.advanceTime(time.Second)
	}
	s.Flush()
	if lineCount := strings.Count(log, "\n") + 1; len(s.edges) > lineCount || len(s.attempts) > 2*lineCount {
		t.Errorf("%d lines gave %+v", lineCount, s.counts())
	}
	fetchAttemptCount := 0
	for _, f := range s.fetches {
		fetchAttemptCount += f.Attempts
	}
	if fetchAttemptCount > len(s.attempts) {
		t.Errorf("%d attempts, and %d in fetches", len(s.attempts), fetchAttemptCount)
	}
	for _, a := range s.attempts {
		if min(a.Connect, a.FirstByte, a.Duration, a.Delay, a.Queue) < parsers.Absent || a.End < 0 {
			t.Errorf("an attempt has a negative time: %+v", a)
		}
	}
	for _, e := range s.edges {
		if e.Duration < parsers.Absent || e.End < 0 || e.Status < 0 {
			t.Errorf("an edge request has a negative number: %+v", e)
		}
	}
}

func FuzzVarnishncsa(f *testing.F) {
	const short = `%{Varnish:vxid}x %{VSL:Begin}x %{VSL:Link[3]}x %s %{VCL_Log:pool}x "%{VSL:FetchError}x" %{VSL:Timestamp:Beresp}x`
	f.Add(short, "3 bereq 2 fetch retry 503 a \"HTC eof\" 1.0 0.1 0.1\n\n4 bereq 3 retry - 503 - \"-\" -\n6 bereq 5 pass - 200 - \"-\" -\n5 req 2 restart pass 200 a \"-\" -")
	f.Add(varnish.RetryFormat, strings.Join([]string{formatFetchLine(3, 2, "fetch", 503), formatFailedFetchLine(5, 4, "fetch", "HTC eof (-1)"), formatClientLine(4, 2, "restart", 200)}, "\n"))
	f.Add(varnish.DefaultFormat, defaultLine)
	f.Add(`%{%F %T}t.%{msec_frac}t\t%U%q %{ms}T`, "2027-01-15 08:00:00.025\t/a?b 7")
	f.Fuzz(func(t *testing.T, format, log string) {
		if compiled, err := varnish.Proxy.Compile(format, parsers.Options{}); err == nil {
			compiled.MatchesLine([]byte(log + " "))
			checkInvariants(t, format, log)
		}
	})
}

func FuzzVarnishlog(f *testing.F) {
	f.Add(formatLogGroup(3, "Begin bereq 2 fetch", formatTimestamp("Fetch", 1), backendOpenReused, "FetchError HTC eof (-1)", backendOpenNew, "BerespStatus 503", "VCL_Log pool:a") +
		formatLogGroup(2, "Begin req 1 rxreq", "Hit 1 -1.0 1 1", "VCL_call HIT", "Link bereq 3 fetch", "Link req 4 restart") + "\n" +
		formatLogGroup(5, "Begin bereq 4 fetch", "BereqHeader Host: a", "FetchError backend a: busy", "Link bereq 6 retry"))
	f.Add("2 Begin c req 1 rxreq\n3 Begin b bereq 2 retry\n3 BackendOpen b 1 a\n3 BerespStatus b 200\n2 RespStatus c 200\n3 End b\n2 End c")
	f.Fuzz(func(t *testing.T, log string) {
		mustCompile(t, varnish.LogFormat, parsers.Options{}).MatchesLine([]byte(log + " "))
		checkInvariants(t, varnish.LogFormat, log)
	})
}
