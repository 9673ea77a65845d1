package envoy

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"retry-exporter/parsers"
)

const (
	ms = time.Millisecond

	resetPrefix     = "upstream_reset_before_response_started"
	overflowDetails = resetPrefix + "{overflow}"
	connectDetails  = resetPrefix + "{remote_connection_failure|delayed_connect_error:_Connection_refused}"
)

// newLocalReply returns a request that Envoy responded to itself, with nothing sent
// upstream.
func newLocalReply(code, flags, details, attempts string, changes ...string) operatorValues {
	return newRequest(append([]string{
		opCode, code, opFlags, flags, opDetails, details, opAttempts, attempts, opSent, "", opFirstByte, "", opService, "",
	}, changes...)...)
}

func TestCountingRules(t *testing.T) {
	expectTotals := func(name string, l operatorValues, expected totals) {
		t.Helper()
		for _, format := range []string{RetryFormat, RetryJSONFormat} {
			assertEqual(t, name, computeTotals(mustCompile(t, format, parsers.Options{}), formatLine(t, format, l)), expected)
		}
	}
	expectTotals("one attempt", newRequest(), totals{Edge: 1, Attempts: 1})
	expectTotals("a retry that succeeds", newRequest(opAttempts, "3"), totals{Edge: 1, Attempts: 3, Retries: 2, Unknown: 2})
	expectTotals("a retry after a timeout", newRequest(opAttempts, "3", opTimeout, "true"), totals{Edge: 1, Attempts: 3, Retries: 2, Unknown: 1, Timeout: 1})
	expectTotals("out of retries", newRequest(opAttempts, "2", opCode, "503", opFlags, "URX"),
		totals{Edge: 1, Errors5xx: 1, Attempts: 2, Retries: 1, Unknown: 1, Status: 1, Exhausted: 1})
	expectTotals("UR is not URX", newLocalReply("503", "UR", resetPrefix+"{remote_reset}", "1"), totals{Edge: 1, Errors5xx: 1, Attempts: 1, Reset: 1})
	expectTotals("long and unknown flags", newLocalReply("503", "Novel,UpstreamRetryLimitExceeded,UpstreamConnectionFailure", "", "1"),
		totals{Edge: 1, Errors5xx: 1, Attempts: 1, Connect: 1, Exhausted: 1})
	expectTotals("route timeout", newLocalReply("504", "UT", "response_timeout", "1"), totals{Edge: 1, Errors5xx: 1, Attempts: 1, Timeout: 1})
	expectTotals("idle origin", newLocalReply("504", "SI", "stream_idle_timeout", "1"), totals{Edge: 1, Errors5xx: 1, Attempts: 1, Timeout: 1})
	expectTotals("idle client", newLocalReply("408", "SI", "stream_idle_timeout", "1"), totals{Edge: 1, Attempts: 1})
	expectTotals("client disconnected", newLocalReply("0", "DC", "downstream_remote_disconnect", "1"), totals{Edge: 1, Aborted: 1, Attempts: 1})
	expectTotals("no route", newLocalReply("404", "NR", "route_not_found", "0", opHost, "", opCluster, ""), totals{Edge: 1})
	expectTotals("rate limit", newLocalReply("429", "RL", "local_rate_limited", "0", opHost, ""), totals{Edge: 1, RateLimit: 1})
	expectTotals("no host at first", newLocalReply("503", "UH", "no_healthy_upstream", "0", opHost, ""), totals{Edge: 1, Errors5xx: 1, NoHost: 1})
	expectTotals("no host for the retry", newLocalReply("503", "UH", "no_healthy_upstream", "2"), totals{Edge: 1, Errors5xx: 1, Attempts: 1, Unknown: 1, NoHost: 1})
	expectTotals("full pool", newLocalReply("503", "UO", overflowDetails, "1"), totals{Edge: 1, Errors5xx: 1, Overflow: 1})
	expectTotals("full pool for the retry", newLocalReply("503", "UO", overflowDetails, "2"), totals{Edge: 1, Errors5xx: 1, Attempts: 1, Unknown: 1, Overflow: 1})
	expectTotals("maintenance", newLocalReply("503", "UO", "maintenance_mode", "0", opHost, ""), totals{Edge: 1, Errors5xx: 1, Overflow: 1})
	expectTotals("rejected retry", newRequest(opCode, "503", opFlags, "UO"), totals{Edge: 1, Errors5xx: 1, Attempts: 1, Status: 1, Budget: 1})
	expectTotals("rejected retry of a connect", newLocalReply("503", "UF,UO", connectDetails, "1"), totals{Edge: 1, Errors5xx: 1, Attempts: 1, Connect: 1, Budget: 1})
	expectTotals("rejected hedge", newRequest(opFlags, "UO"), totals{Edge: 1, Attempts: 1, Budget: 1})
	expectTotals("internal redirect", newRequest(opCode, "302", opDetails, "internal_redirect"), totals{Attempts: 1})
	expectTotals("POST after an attempt of unknown outcome", newRequest(opMethod, "POST", opAttempts, "2"), totals{Edge: 1, Attempts: 2, Retries: 1, Unknown: 1})
	expectTotals("POST after a timeout", newRequest(opMethod, "POST", opAttempts, "2", opTimeout, "true"),
		totals{Edge: 1, Attempts: 2, Retries: 1, Timeout: 1, Unsafe: 1})
	expectTotals("POST with a key", newRequest(opMethod, "POST", opAttempts, "2", opKey, "-k3y-1"), totals{Edge: 1, Attempts: 2, Retries: 1, Unknown: 1})
	expectTotals("POST whose retry never connected", newLocalReply("503", "UF,URX", connectDetails, "2", opMethod, "POST"),
		totals{Edge: 1, Errors5xx: 1, Attempts: 2, Retries: 1, Unknown: 1, Connect: 1, Exhausted: 1})
	expectTotals("bad request", newLocalReply("400", "DPE", "http1.codec_error", "0", opMethod, "", opPath, "", opHost, ""), totals{Edge: 1})
	for _, logType := range []string{"DownstreamStart", "DownstreamPeriodic", "UpstreamEnd", "TcpConnectionEnd", "TcpPeriodic", "UdpSessionEnd"} {
		expectTotals(logType, newRequest("ACCESS_LOG_TYPE", logType), totals{Skipped: 1})
	}
	expectTotals("too many attempts", newRequest(opAttempts, "4000000000"), totals{Unparsed: 1})
	expectTotals("a host and no count", newRequest(opAttempts, ""), totals{Unparsed: 1})
	expectTotals("no such month", newRequest("START_TIME", "2030-13-06T07:08:09.010Z"), totals{Unparsed: 1})
}

func TestAttemptTimes(t *testing.T) {
	// Each row is an attempt's end offset from the request's start, its duration and its
	// time to first byte.
	expectTimes := func(name, format string, l operatorValues, expected ...[3]time.Duration) {
		t.Helper()
		r := decodeLine(t, mustCompile(t, format, parsers.Options{}), formatLine(t, format, l))
		var actual [][3]time.Duration
		for _, a := range r.Attempts {
			if a.End == 0 {
				a.End = r.End
			}
			actual = append(actual, [3]time.Duration{time.Duration(a.End - startTime), a.Duration, a.FirstByte})
		}
		assertEqual(t, name, actual, expected)
	}
	const absent = parsers.Absent
	noPool := strings.Replace(RetryFormat, "pool_ms=%"+opPool+"% ", "", 1)
	queued := newRequest("DURATION", "330", opSent, "300", opPool, "300", opFirstByte, "325")
	expectTimes("the pool's wait counts", RetryFormat, queued, [3]time.Duration{330 * ms, 330 * ms, 325 * ms})
	expectTimes("also without its field", noPool, queued, [3]time.Duration{330 * ms, 330 * ms, 325 * ms})
	expectTimes("a slow upload does not", RetryFormat, newRequest("DURATION", "5030", "REQUEST_DURATION", "5000", opSent, "5000", opPool, "0", opFirstByte, "5020"),
		[3]time.Duration{5030 * ms, 30 * ms, 20 * ms})
	expectTimes("earlier attempts share the time before the last", RetryFormat,
		newRequest(opAttempts, "3", "DURATION", "2100", opSent, "2010", opPool, "10", opFirstByte, "2090"),
		[3]time.Duration{1000 * ms, 1000 * ms, absent}, [3]time.Duration{2000 * ms, 1000 * ms, absent}, [3]time.Duration{2100 * ms, 100 * ms, 90 * ms})
	expectTimes("a failed connect lasts as long as the pool's wait", RetryFormat, newLocalReply("503", "UF", connectDetails, "2", opPool, "4"),
		[3]time.Duration{26 * ms, 26 * ms, absent}, [3]time.Duration{30 * ms, 4 * ms, absent})
	expectTimes("service time", DefaultFormat, newRequest(), [3]time.Duration{30 * ms, 30 * ms, 28 * ms})
	expectTimes("service time of several attempts", DefaultFormat, newRequest(opCode, "503", opFlags, "URX"), [3]time.Duration{30 * ms, 30 * ms, absent})
	const commonDurationFormat = "%START_TIME% %DURATION% %UPSTREAM_HOST% %COMMON_DURATION(US_TX_BEG:US_RX_BEG:us)%"
	expectTimes("microseconds", commonDurationFormat, newRequest("COMMON_DURATION(US_TX_BEG:US_RX_BEG:us)", "1500"), [3]time.Duration{30 * ms, 30 * ms, 1500 * time.Microsecond})
}

func TestAttemptHeader(t *testing.T) {
	const (
		headerOnly = istioFormat + " %" + opHeader + "%"
		inbound    = "inbound|8080||;"
		outbound   = "outbound|80||cart.shop.svc.cluster.local;"
	)
	expectAttempts := func(name, format string, l operatorValues, attempts, front int, hasID bool) {
		t.Helper()
		r := decodeLine(t, mustCompile(t, format, parsers.Options{}), formatLine(t, format, l))
		assertEqual(t, name, []int{len(r.Attempts), r.Edge.FrontAttempt}, []int{attempts, front})
		assertEqual(t, name+": id", r.Edge.ID != nil, hasID)
	}
	expectAttempts("passed through", RetryFormat, newRequest(opHeader, "3"), 1, 3, true)
	expectAttempts("overwritten", RetryFormat, newRequest(opHeader, "3", opAttempts, "3"), 3, 0, true)
	expectAttempts("overwritten before no host was left", RetryFormat, newLocalReply("503", "UH", "no_healthy_upstream", "3", opHeader, "2"), 2, 0, true)
	expectAttempts("invalid", RetryFormat, newRequest(opHeader, "x y"), 1, 0, true)
	expectAttempts("outbound", headerOnly, newRequest(opHeader, "3", opCluster, outbound), 3, 0, false)
	expectAttempts("inbound", headerOnly, newRequest(opHeader, "3", opCluster, inbound), 1, 3, true)
	expectAttempts("out of range", headerOnly, newRequest(opHeader, "5000", opCluster, outbound), 1, 0, false)
	expectAttempts("sent with a request with no route", headerOnly, newLocalReply("404", "NR", "route_not_found", "0", opHeader, "9", opHost, ""), 0, 0, true)
}

func TestOriginAndQueueFields(t *testing.T) {
	expectOrigin := func(format, field string, l operatorValues, expected string) {
		t.Helper()
		r := decodeLine(t, mustCompile(t, format, parsers.Options{OriginField: field}), formatLine(t, format, l))
		assertEqual(t, "origin by "+field, string(r.Origin), expected)
	}
	expectOrigin(istioFormat, "", newRequest(opCluster, "outbound|80||cart;"), "outbound|80||cart")
	expectOrigin(istioFormat, "", newRequest(opCluster, "", opHost, "", opService, ""), parsers.LocalOrigin)
	expectOrigin(RetryFormat, "", newRequest(opCluster, ""), parsers.UnknownOrigin)
	expectOrigin(RetryFormat, "", newRequest(opCluster, "two words"), "two words")
	expectOrigin(DefaultFormat, "", newRequest(opAuthority, "Shop.Example:8443"), "shop.example")
	expectOrigin(istioFormat, "%ROUTE_NAME%", newRequest("ROUTE_NAME", "my route"), "my route")
	expectOrigin(istioFormat, "req(:authority)", newRequest(), "shop.example")
	expectOrigin(istioJSONFormat, "route_name", newRequest(), "default")

	const withQueue = DefaultFormat + " %RESP(X-QUEUE)%"
	compiled := mustCompile(t, withQueue, parsers.Options{QueueField: "%RESP(X-QUEUE)%"})
	for value, expected := range map[string]time.Duration{"0.25": 250 * ms, "": parsers.Absent, "soon": parsers.Absent} {
		assertEqual(t, "queue "+value, decodeLine(t, compiled, formatLine(t, withQueue, newRequest("RESP(X-QUEUE)", value))).Attempts[0].Queue, expected)
	}
}

func TestConnectionsAndMessagesShareAStream(t *testing.T) {
	actual := computeTotals(mustCompile(t, DefaultFormat, parsers.Options{}),
		`[2030-05-06 07:08:00.000][7][info][main] [source/server/server.cc:990] starting main dispatch loop`,
		"2030-05-06T07:08:01.000001Z\twarn\tca\tca request failed",
		`{"level":"info","time":"2030-05-06T07:08:01Z","scope":"sds","msg":"ready"}`,
		`[2030-05-06T07:08:09.010Z] "- - -" 0 UF,URX 0 0 3 - "-" "-" "-" "-" "192.0.2.1:5432"`,
		`[2030-05-06T07:08:09.020Z] "- - -" 0 - 10 20 3 - "-" "-" "-" "-" "192.0.2.1:5432"`)
	assertEqual(t, "totals", actual, totals{Skipped: 4, Exhausted: 1})
}

func TestErrorsNameTheFieldWithoutQuotingTheLine(t *testing.T) {
	expectDecodeError := func(format, line, expected string) {
		t.Helper()
		b := []byte(line)
		err := mustCompile(t, format, parsers.Options{}).NewDecoder().Decode(b, &parsers.Record{})
		if err == nil || !strings.Contains(err.Error(), expected) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: got %v, expected an error with %s", line, err, expected)
		}
		assertEqual(t, "the line", string(b), line)
	}
	expectDecodeError(DefaultFormat, formatLine(t, istioFormat, newRequest(opPath, "/secret")), "%BYTES_RECEIVED%")
	expectDecodeError(`%RESPONSE_CODE% %UPSTREAM_CLUSTER%`, `200 api took=secret`, "%UPSTREAM_CLUSTER%")
	expectDecodeError(RetryJSONFormat, formatLine(t, RetryJSONFormat, newRequest("DURATION", "secret")), "%DURATION%")
	expectDecodeError(RetryJSONFormat, formatLine(t, contourJSONFormat, newRequest()), `"start_time" is missing`)
	expectDecodeError(`{"c":"%RESPONSE_CODE%"}`, `{"c":200,"x":"secret`, "JSON")
	expectDecodeError(`{"c":"%RESPONSE_CODE%"}`, `{"c":200}{"c":200}`, "JSON")
	expectDecodeError(`{"c":"%RESPONSE_CODE%"}`, `{"c":,"n":1}`, "JSON")
	expectDecodeError(`{"c":"%RESPONSE_CODE%"}`, `{"c":{"secret":1}}`, `"c"`)
	expectDecodeError(`{"c":"%RESPONSE_CODE%"}`, `{"secret":1}`, `"c" is missing`)
	expectDecodeError(`{"f":"%RESPONSE_FLAGS%"}`, `{"secret":1}`, "keys")
}

func TestWrongLogKindIsAParseError(t *testing.T) {
	c := readCase(t, "upstream-log-per-attempt")
	untyped := strings.Replace(c.format, "%ACCESS_LOG_TYPE%", "UpstreamEnd", 1)
	for _, format := range []string{c.format, untyped} {
		f := mustCompile(t, format, parsers.Options{})
		if actual := computeTotals(f, c.lines...); actual.Unparsed == 0 || actual.Attempts > 0 {
			t.Errorf("got %+v, expected errors and no attempts", actual)
		}
		// The second joiner shows that the streams of one format share no state.
		for range 2 {
			j := f.NewJoiner(func(*parsers.Record) {})
			for i := range maxLeadingAttemptLines + 1 {
				expected := parsers.ErrSkipped
				if i == maxLeadingAttemptLines {
					expected = errUpstreamLine
				}
				if err := j.Join(decodeLine(t, f, c.lines[0])); !errors.Is(err, expected) {
					t.Errorf("line %d: got %v, expected %v", i+1, err, expected)
				}
			}
		}
	}

	downstream, upstream := formatLine(t, RetryFormat, newRequest()), formatLine(t, RetryFormat, newRequest("ACCESS_LOG_TYPE", "UpstreamEnd", opAttempts, "0"))
	mixed := append([]string{upstream, downstream}, slices.Repeat([]string{upstream}, 100)...)
	assertEqual(t, "both kinds", computeTotals(mustCompile(t, RetryFormat, parsers.Options{}), mixed...), totals{Edge: 1, Attempts: 1, Skipped: 101})
	assertEqual(t, "requests alone", computeTotals(mustCompile(t, RetryFormat, parsers.Options{PerAttempt: true}), downstream), totals{Unparsed: 1})
}
