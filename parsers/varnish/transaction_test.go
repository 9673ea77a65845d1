package varnish_test

import (
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"retry-exporter/parsers"
	"retry-exporter/parsers/varnish"
)

const ms = time.Millisecond

func listOutcomes(s *testStream) (list []parsers.Outcome) {
	for _, a := range s.attempts {
		list = append(list, a.Outcome)
	}
	return list
}

func buildFailureOutcomes(list ...parsers.Failure) (all []parsers.Outcome) {
	for _, f := range list {
		all = append(all, parsers.Outcome{Failure: f})
	}
	return all
}

// The note of retry-on-5xx gives the origin's own times for /retry/twice.
func TestTimesAreRelativeToAttemptStart(t *testing.T) {
	s := parseLog(t, readCaseFile(t, "retry-on-5xx", "format.txt"), readCaseFile(t, "retry-on-5xx", "access.log"))
	request := s.edges[slices.IndexFunc(s.edges, func(e edgeRequest) bool { return e.Path == "/retry/twice" })]
	var actual [][3]time.Duration
	slices.SortFunc(s.attempts, func(a, b parsers.Attempt) int { return int(a.End - b.End) })
	for _, a := range s.attempts {
		if a.End > request.End-int64(request.Duration) && a.End <= request.End {
			actual = append(actual, [3]time.Duration{a.Connect.Round(20 * ms), a.FirstByte.Round(20 * ms), a.Duration.Round(20 * ms)})
		}
	}
	expected := [][3]time.Duration{{0, 100 * ms, 100 * ms}, {0, 200 * ms, 200 * ms}, {0, 300 * ms, 400 * ms}}
	if !slices.Equal(actual, expected) || request.Duration.Round(20*ms) != 700*ms {
		t.Errorf("got %v in %v, expected %v in 700ms", actual, request.Duration, expected)
	}
}

func TestFetchErrors(t *testing.T) {
	for text, expected := range map[string]parsers.Failure{
		"backend app1: fail errno 111 (Connection refused)":        parsers.FailedConnect,
		"backend boot.app1: fail errno 110 (Connection timed out)": parsers.FailedConnect,
		"first byte timeout":                     parsers.FailedTimeout,
		"first byte timeout (reused connection)": parsers.FailedTimeout,
		"HTC eof (-1)":                           parsers.FailedReset,
		"HTC eof (Unexpected end of input)":      parsers.FailedReset,
		"backend write error: 32 (Broken pipe)":  parsers.FailedReset,
		"http format error":                      parsers.FailedUnknown,
	} {
		connection := backendOpenNew
		if expected == parsers.FailedConnect {
			connection = "Debug"
		}
		for _, s := range []*testStream{
			parseLog(t, varnish.RetryFormat, formatFailedFetchLine(3, 2, "fetch", text)),
			parseLog(t, varnish.LogFormat, formatLogGroup(3, "Begin bereq 2 fetch", formatTimestamp("Fetch", 1), connection, "FetchError "+text,
				formatTimestamp("Beresp", 11), formatTimestamp("Error", 12), "BerespStatus 503")),
		} {
			if a := s.expectCounts(0, 1, 0).attempts[0]; a.Outcome != (parsers.Outcome{Failure: expected}) || a.FirstByte != parsers.Absent || a.Duration != 10*ms {
				t.Errorf("%s: got %+v", text, a)
			}
		}
	}
}

func TestTruncatedBodyIsAFailureWithAStatus(t *testing.T) {
	for text, expected := range map[string]parsers.Failure{
		"straight insufficient bytes": parsers.FailedReset, "Resource temporarily unavailable": parsers.FailedTimeout, "Invalid Gzip data: x": parsers.FailedUnknown,
	} {
		for _, s := range []*testStream{
			parseLog(t, varnish.RetryFormat, formatFetchLine(3, 2, "fetch", 200, "conn=reuse;status=503;t_body=;t_error=0.301;fetch_error="+text)),
			parseLog(t, varnish.LogFormat, formatLogGroup(3, "Begin bereq 2 fetch", formatTimestamp("Fetch", 1), backendOpenReused, formatTimestamp("Beresp", 11), "BerespStatus 200",
				"FetchError "+text, "FetchError straight insufficient bytes", formatTimestamp("Error", 301), "BerespStatus 503")),
		} {
			if a := s.expectCounts(0, 1, 0).attempts[0]; a.Outcome != (parsers.Outcome{Status: 200, Failure: expected}) || a.FirstByte != 10*ms || a.Duration != 300*ms {
				t.Errorf("%s: got %+v", text, a)
			}
		}
	}
}

func TestResends(t *testing.T) {
	const eof = "FetchError HTC eof (-1)"
	reset := parsers.Outcome{Failure: parsers.FailedReset}
	formatResendLog := func(records ...string) string {
		return formatLogGroup(3, slices.Concat([]string{"Begin bereq 2 pass", backendOpenReused, eof}, records, []string{formatTimestamp("Error", 9), "BerespStatus 503"})...)
	}
	for name, c := range map[string]struct {
		format, formatResendLog string
		expected                []parsers.Outcome
	}{
		"answered": {varnish.RetryFormat, formatFetchLine(3, 2, "fetch", 200, "conn=reuse;fetch_error=HTC eof (-1)"), []parsers.Outcome{reset, {Status: 200}}},
		"answered 503": {varnish.RetryFormat, formatFetchLine(3, 2, "pass", 503, "method=POST;conn=reuse;t_body=;fetch_error=HTC eof (-1)"),
			[]parsers.Outcome{reset, {Status: 503, Failure: parsers.FailedStatus}}},
		"failed too":         {varnish.RetryFormat, formatFailedFetchLine(3, 2, "fetch", "HTC eof (-1)", "conn=reuse"), buildFailureOutcomes(parsers.FailedReset, parsers.FailedUnknown)},
		"new connection":     {varnish.RetryFormat, formatFailedFetchLine(3, 2, "fetch", "HTC eof (-1)"), buildFailureOutcomes(parsers.FailedReset)},
		"POST with its body": {varnish.RetryFormat, formatFailedFetchLine(3, 2, "pass", "HTC eof (-1)", "conn=reuse;method=POST"), buildFailureOutcomes(parsers.FailedReset)},
		"log: timed out":     {varnish.LogFormat, formatResendLog(backendOpenNew, "FetchError first byte timeout"), buildFailureOutcomes(parsers.FailedReset, parsers.FailedTimeout)},
		"log: refused":       {varnish.LogFormat, formatResendLog("FetchError backend app1: fail errno 111 (Connection refused)"), buildFailureOutcomes(parsers.FailedReset, parsers.FailedConnect)},
		"log: rejected":      {varnish.LogFormat, formatResendLog("FetchError backend app1: busy"), buildFailureOutcomes(parsers.FailedReset)},
		"log: none":          {varnish.LogFormat, formatResendLog(), buildFailureOutcomes(parsers.FailedReset)},
	} {
		s := parseLog(t, c.format, c.formatResendLog)
		if diff := cmp.Diff(c.expected, listOutcomes(s)); diff != "" || len(s.retries()) != len(c.expected)-1 {
			t.Errorf("%s: %d retries (-expected +actual):\n%s", name, len(s.retries()), diff)
		}
		for _, a := range s.retries() {
			if a.Cause != reset || !a.SameHost || a.Unsafe != (name == "answered 503") {
				t.Errorf("%s: the resend is %+v", name, a)
			}
		}
	}
}

func TestBudgetRejectionRequiresVCLLogRecord(t *testing.T) {
	s := parseLog(t, varnish.RetryFormat,
		formatFetchLine(3, 2, "fetch", 502, "status=503;vcl_error=Too many retries, delivering 503"), formatFetchLine(6, 5, "fetch", 503, "budget=denied"))
	s.expectFetches(parsers.Fetch{Attempts: 1, Exhausted: true}, parsers.Fetch{Attempts: 1})
	if len(s.rejections) != 1 || s.countRejections(parsers.RetryBudget) != 1 {
		t.Errorf("got %+v", s.rejections)
	}
}

func TestEdgeRequests(t *testing.T) {
	for pairs, expected := range map[string]parsers.Edge{
		"":                              {Status: 200, Cache: parsers.CacheMiss},
		"waited=0.01":                   {Status: 200, Cache: parsers.CacheMiss},
		cacheHitFields + ";waited=0.01": {Status: 200, Cache: parsers.CacheHit, Coalesced: true},
		cacheHitFields + ";hit_ttl=-0.1;link=bgfetch":          {Status: 200, Cache: parsers.CacheStale},
		cacheHitFields + ";hit_ttl=99999999999999.0":           {Status: 200, Cache: parsers.CacheHit},
		"hit_ttl=-9;handling=pass;link=pass":                   {Status: 200, Cache: parsers.CacheBypass},
		"handling=hitmiss":                                     {Status: 200, Cache: parsers.CacheMiss},
		"handling=synth;status=503":                            {Status: 503, Cache: parsers.CacheMiss},
		"handling=synth;status=301;link=":                      {Status: 301},
		"attempt=3;id=abc":                                     {Status: 200, Cache: parsers.CacheMiss, FrontAttempt: 3, ID: []byte("abc")},
		"attempt=invalid":                                      {Status: 200, Cache: parsers.CacheMiss},
		"handling=pipe;link=pipe;status=;t_resp=;t_pipe=900.0": {Status: 101, Cache: parsers.CacheBypass, Duration: parsers.Absent},
		"handling=pipe;link=pipe;status=;t_resp=":              {Cache: parsers.CacheBypass, Duration: parsers.Absent},
		"handling=;link=;method=;host=;status=400;t_resp=":     {Status: 400, Duration: parsers.Absent},
	} {
		if expected.Duration == 0 {
			expected.Duration = 30 * ms
		}
		s := parseLog(t, varnish.RetryFormat, formatClientLine(2, 1, "rxreq", 200, pairs)).expectCounts(1, 0, 0)
		if diff := cmp.Diff(expected, s.edges[0].Edge); diff != "" {
			t.Errorf("%s (-expected +actual):\n%s", pairs, diff)
		}
	}
}

func TestOriginIsTheNormalizedHost(t *testing.T) {
	for host, expected := range map[string]string{
		"Shop.Example:8080": "shop.example", "[2001:DB8::1]:80": "[2001:db8::1]", `sh\xfep`: "sh\xfep", `a\"b`: `a"b`,
	} {
		if actual := parseLog(t, varnish.RetryFormat, formatClientLine(2, 1, "rxreq", 200, "host="+host)).edges[0].Origin; actual != expected {
			t.Errorf("%s: got %q", host, actual)
		}
	}
	s := parseLog(t, varnish.LogFormat, formatLogGroup(2, "Begin req 1 rxreq", "ReqHeader Host: www.a", "ReqHeader host: Shop.Example:80", "RespStatus 200"))
	if actual := s.edges[0].Origin; actual != "shop.example" {
		t.Errorf("varnishlog: got %q", actual)
	}
}

func TestIncompleteRecordsAreNeitherSuccessNorFailure(t *testing.T) {
	s := parseLog(t, varnish.RetryFormat,
		formatLine("side=b;vxid=19;parent=0;reason=synth;start=;t_start=;method=;host=;path="),
		formatLine("side=c;vxid=20;parent=0;reason=synth;start=;t_start=;method=;host=;path="),
		formatLine("side=b;vxid=21;parent=20;reason=fetch;backend=app1;conn=reuse"),
		formatLine("side=c;vxid=22;parent=1;reason=rxreq;link=fetch;handling=miss"),
	).expectCounts(0, 0, 0)
	if s.skippedCount != 4 {
		t.Errorf("%d lines skipped", s.skippedCount)
	}
	parseLog(t, varnish.LogFormat,
		formatLogGroup(19, "Begin bereq 0 synth", "VSL store overflow"), formatLogGroup(21, "Begin bereq 20 fetch", backendOpenNew, "VSL timeout"),
		formatLogGroup(22, "Begin req 1 rxreq", "Link bereq 21 fetch", "VSL timeout"),
	).expectCounts(0, 0, 0)
}

func TestToolMessagesAreSkipped(t *testing.T) {
	messages := []string{"Log overrun", "Log reacquired", "Log abandoned (vsm)", "Failed to acquire log: x", "....."}
	for _, preset := range varnish.Proxy.Presets {
		if s := parseLog(t, preset.Format, messages...); s.skippedCount != len(messages) {
			t.Errorf("%s: %d skipped", preset.Name, s.skippedCount)
		}
	}
}
