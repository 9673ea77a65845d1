package envoy

import (
	"encoding/json"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"retry-exporter/parsers"
)

func TestFormatSyntaxVariants(t *testing.T) {
	expected := totals{Edge: 1, Attempts: 2, Retries: 1, Unknown: 1}
	quoted := strconv.Quote(RetryFormat + "\n")
	pretty, _ := json.MarshalIndent(json.RawMessage(RetryJSONFormat), "", "  ")
	for base, variants := range map[string][]string{
		RetryFormat: {
			RetryFormat + "\n", RetryFormat + `\n`, RetryFormat + "\r\n\r\n", RetryFormat + "\\n\r\n",
			quoted, strings.Trim(quoted, `"`), "'" + RetryFormat + `\n'`,
			strings.Replace(RetryFormat, "REQ(:METHOD)", "REQUEST_HEADER(:method)", 1),
		},
		RetryJSONFormat: {
			RetryJSONFormat + `\n`, strconv.Quote(RetryJSONFormat), "\r\n" + strings.ReplaceAll(string(pretty), "\n", "\r\n"),
		},
	} {
		for _, variant := range variants {
			if !Proxy.RecognizesFormat(variant) {
				t.Errorf("%q is not recognized", variant)
			}
			assertEqual(t, variant, computeTotals(mustCompile(t, variant, parsers.Options{}), formatLine(t, base, newRequest(opAttempts, "2"))), expected)
		}
	}
	for _, otherProxyFormat := range []string{`$status $request_time`, `%h %l %u %t "%m %U%q %H" %s %D%T %{Varnish:side}x`, "istio"} {
		if Proxy.RecognizesFormat(otherProxyFormat) {
			t.Errorf("%q is recognized", otherProxyFormat)
		}
	}
}

func TestFormatErrorsGiveThePosition(t *testing.T) {
	expectCompileError := func(format string, o parsers.Options, expected string) {
		t.Helper()
		if _, err := Proxy.Compile(format, o); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%.80s: got %v, expected an error with %s", format, err, expected)
		}
	}
	var defaults parsers.Options
	expectCompileError(`%RESPONSE_CODE% %DURATION`, defaults, "at byte 17")
	expectCompileError(`%RESPONSE_CODE% %REQ(:PATH%`, defaults, "at byte 17")
	expectCompileError(`{"a":{"b":"%DURATION"}}`, defaults, `key "a.b"`)
	expectCompileError(`{"a":"%DURATION%",}`, defaults, "at byte 19")
	expectCompileError(`{"a":"%DURATION%","a":"%PROTOCOL%"}`, defaults, `duplicate object member name "a"`)
	expectCompileError(strings.Repeat(`{"a":`, 40)+`"%DURATION%"`+strings.Repeat("}", 40), defaults, "nested")
	expectCompileError("%RESPONSE_CODE%\n%DURATION%", defaults, "several lines")
	expectCompileError(strings.Repeat("%DURATION% ", 600), defaults, "more than")
	expectCompileError(strings.Repeat("x", 1<<20), defaults, "longer")
	expectCompileError("", defaults, "no supported request operator")
	expectCompileError(DefaultFormat, parsers.Options{OriginField: "%ROUTE_NAME%"}, "origin field")
	expectCompileError(RetryFormat, parsers.Options{QueueField: opPool}, "not the origin's own")
	expectCompileError(`%RESPONSE_CODE%`, parsers.Options{PerAttempt: true}, "X-REQUEST-ID")
}

func TestTimeFormats(t *testing.T) {
	expectEndTime := func(operator, text string, sinceStart time.Duration) {
		t.Helper()
		for format, line := range map[string]string{
			operator + " %REQ(:METHOD)% %DURATION%":     text + " GET 5",
			`{"t":"` + operator + `","d":"%DURATION%"}`: `{"d":5,"t":"` + text + `"}`,
		} {
			assertEqual(t, format, time.Duration(decodeLine(t, mustCompile(t, format, parsers.Options{}), line).End-startTime), sinceStart)
		}
	}
	expectEndTime("%START_TIME%", "2030-05-06T07:08:09.010Z", 5*ms)
	expectEndTime("%EMIT_TIME%", "2030-05-06T07:08:09.010Z", 0)
	expectEndTime("%START_TIME(%s.%3f)%", "1904281689.010", 5*ms)
	expectEndTime("%START_TIME(%s%6f)%", "1904281689010000", 5*ms)
	expectEndTime("%START_TIME(%s)%", "1904281689", -5*ms)
	expectEndTime("%START_TIME(%Y/%m/%d %H:%M:%S.%f %z)%", "2030/05/06 07:08:09.010000007 +0000", 5*ms+7)
	expectEndTime("%START_TIME_LOCAL(%FT%H:%M:%E3S%Ez)%", "2030-05-06T02:08:09.010-05:00", 5*ms)
	expectEndTime("%START_TIME(%A, %d %B %Y %T.%3f)%", "Monday, 06 May 2030 07:08:09.010", 5*ms)
	expectEndTime("%START_TIME(%b %e %Y %T)%", "May  6 2030 07:08:09", -5*ms)

	noDate := mustCompile(t, "%START_TIME(%H:%M:%S)% %RESPONSE_CODE%", parsers.Options{})
	assertEqual(t, "signals with no date", noDate.Signals().Names(), []string{"status", "edge_requests"})
	assertEqual(t, "end with no date", decodeLine(t, noDate, "07:08:09 200").End, 0)
}

func TestNestedJSON(t *testing.T) {
	const format = `{"v":1,"http":{"line":"\"%REQ(:METHOD)% %REQ(:PATH)%\" 100%%","code":"%RESPONSE_CODE%"},` +
		`"up":["%UPSTREAM_CLUSTER%",{"tries":"%UPSTREAM_REQUEST_ATTEMPT_COUNT%"}],"took":"%DURATION%ms","meta":"%DYNAMIC_METADATA(a)%"}`
	f := mustCompile(t, format, parsers.Options{})
	d := f.NewDecoder()
	var records []*parsers.Record
	for _, line := range []string{
		`{"v":1,"http":{"line":"\"GET /a\u0026b\" 100%","code":200},"up":["\u00e9",{"tries":2}],"took":"7ms","meta":{"code":500}}`,
		` { "took" : "7ms", "code": 500, "up": ["é", {"tries": "2"}], "http": {"code": "200", "line": "\"GET \/a&b\" 100%"} } `,
		`{"meta":null,"http":{"code":2e2,"line":"\"GET /a&b\" 100%"},"up":["é",{"tries":2.0}],"took":"7ms"}`,
		`{"http":{"line":"\"PUT /overwrites-any-scratch-memory\" 100%","code":0}}`,
	} {
		records = append(records, &parsers.Record{})
		if err := d.Decode([]byte(line), records[len(records)-1]); err != nil {
			t.Fatalf("%s: %v", line, err)
		}
	}
	for _, r := range records[:3] {
		assertEqual(t, "text", []string{string(r.Method), string(r.Path), string(r.Origin)}, []string{"GET", "/a&b", "é"})
		assertEqual(t, "numbers", []int{r.Edge.Status, len(r.Attempts), int(r.Edge.Duration / ms)}, []int{200, 2, 7})
	}
	assertEqual(t, "what the last line lacks", []int{len(records[3].Attempts), int(records[3].Edge.Duration)}, []int{0, int(parsers.Absent)})

	const unquotedFormat = `{"code":%RESPONSE_CODE%,"wait":%RESPONSE_DURATION%}`
	assertEqual(t, "bare values", computeTotals(mustCompile(t, unquotedFormat, parsers.Options{}), `{"code":503,"wait":-}`), totals{Edge: 1, Errors5xx: 1})
}

func TestSignals(t *testing.T) {
	const (
		common      = "status origin_requests queue_time edge_latency first_byte no_healthy_host overflow retry_budget rate_limit exhausted front_retries front_hedges time origin_name edge_requests"
		recommended = "status origin_requests retries failures connect_failures timeouts queue_time edge_latency first_byte attempt_duration abandoned_attempts no_healthy_host overflow retry_budget rate_limit unsafe_retries exhausted waves front_retries front_hedges time origin_name edge_requests"
		upstream    = "status origin_requests retries failures connect_failures timeouts queue_time first_byte attempt_duration overflow retry_cause no_retry_mark unsafe_retries same_host exhausted retry_delay waves hedges time origin_name edge_requests"
	)
	var all parsers.Signals
	expectSignals := func(format string, o parsers.Options, expected string) {
		t.Helper()
		s := mustCompile(t, format, o).Signals()
		assertEqual(t, format, strings.Join(s.Names(), " "), expected)
		all |= s
	}
	for _, p := range Proxy.Presets[:2] {
		expectSignals(p.Format, parsers.Options{}, recommended)
	}
	for _, p := range Proxy.Presets[2:] {
		if p.Format == istioAttemptsJSONFormat {
			expectSignals(p.Format, parsers.Options{}, strings.Replace(common, "queue_time", "retries failures connect_failures timeouts queue_time", 1))
		} else {
			expectSignals(p.Format, parsers.Options{}, common)
		}
	}
	expectSignals(RetryFormat+" %RESP(X-NO-RETRY)%", parsers.Options{PerAttempt: true}, upstream)
	expectSignals("%RESPONSE_CODE% %REQ(X-REQUEST-ID):8%", parsers.Options{}, "status edge_requests")
	assertEqual(t, "the proxy's signals", Proxy.Signals.Names(), all.Names())
}

func TestDocsContainTheRecommendedFormats(t *testing.T) {
	docs, err := os.ReadFile("../../docs/envoy.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, expected := range []string{Proxy.Setup, RetryJSONFormat} {
		if !strings.Contains(string(docs), expected) {
			t.Errorf("docs/envoy.md lacks:\n%s", expected)
		}
	}
}
