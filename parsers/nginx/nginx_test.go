package nginx

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"retry-exporter/parsers"
)

var failureNames = [...]string{"ok", "connect", "timeout", "reset", "status", "unknown"}

// formatRecord formats a record as "origin: attempt attempt !rejection", where an
// attempt is pool/outcome, prefixed with + if it is a retry.
func formatRecord(r *parsers.Record) string {
	s := string(r.Origin) + ":"
	if !r.IsEdge {
		s = "sub " + s
	}
	for _, a := range r.Attempts {
		s += " "
		if a.Retry {
			s += "+"
		}
		s += fmt.Sprintf("%s/%s", a.Origin, failureNames[a.Outcome.Failure])
		if a.Retry && a.Unsafe {
			s += "/unsafe"
		}
	}
	for _, rejection := range r.Rejections {
		s += " !" + string(rejection.Origin) + "/" + [...]string{"no_host", "overflow", "budget", "rate"}[rejection.Reason]
	}
	return s
}

// parseLines passes lines through one decoder and joiner, and calls visit with the
// last line's record.
func parseLines(t *testing.T, format string, o parsers.Options, lines string, visit func(*parsers.Record)) {
	t.Helper()
	f, err := compileFormat(format, o)
	if err != nil {
		t.Fatal(err)
	}
	var r parsers.Record
	decoder, joiner := f.NewDecoder(), f.NewJoiner(func(*parsers.Record) {})
	for line := range strings.SplitSeq(lines, "\n") {
		if err := decoder.Decode([]byte(line), &r); err != nil {
			t.Fatalf("%s: %v", line, err)
		}
		joiner.Advance(r.End)
		if err := joiner.Join(&r); err != nil {
			t.Fatal(err)
		}
	}
	visit(&r)
}

func expectRecord(t *testing.T, format string, o parsers.Options, lines, expected string) {
	t.Helper()
	parseLines(t, format, o, lines, func(r *parsers.Record) {
		t.Helper()
		if actual := formatRecord(r); actual != expected {
			t.Errorf("%s\n got %s\nexpected %s", lines, actual, expected)
		}
	})
}

func TestAttemptsAndPools(t *testing.T) {
	expectAttempts := func(lines, expected string) {
		t.Helper()
		expectRecord(t, `$status $proxy_host "$upstream_addr" "$upstream_status"`, parsers.Options{}, lines, expected)
	}
	expectAttempts(`200 - "-" "-"`, "_local:")
	expectAttempts(`200 p "-" "-"`, "p:")
	expectAttempts(`200 p "a:1, [2001:db8::2]:81, unix:/s" "503, 404, 200"`, "p: p/status +p/status +p/ok")
	expectAttempts(`502 p "a:1, p" "503, 502"`, "p: p/status !p/no_host")
	expectAttempts(`502 - "gone" "502"`, "gone: !gone/no_host")
	expectAttempts(`200 q ", b:1" "-, 200"`, "q: q/ok")
	expectAttempts(`200 q "dn : b:1" "502 : 200"`, "q: q/ok !dn/no_host")

	// A redirect starts a new fetch, unless it returns to the pool that failed.
	expectAttempts(`200 q "a:1, a:2 : b:1" "503, 404 : 200"`, "q: _unknown/status +_unknown/ok q/ok")
	expectAttempts(`200 p "a:1 : a:1" "200 : 200"`, "p: p/ok p/ok")
	expectAttempts(`200 p "a:1 : a:1" "503 : 200"`, "p: p/status +p/ok")
	const knownAddressLines = `200 p "a:1" "200"` + "\n" + `200 p "a:2" "200"` + "\n"
	expectAttempts(knownAddressLines+`200 p "a:1 : a:3" "503 : 200"`, "p: p/status +p/ok")
	expectAttempts(knownAddressLines+`200 p "a:1 : a:2" "200 : 200"`, "p: p/ok p/ok")
	expectAttempts(knownAddressLines+`200 q "a:1 : b:1" "503 : 200"`, "p: p/status q/ok")
	expectAttempts(knownAddressLines+`502 q "a:1 : " "503 : "`, "p: p/status")

	// A static error page clears $proxy_host.
	expectAttempts(`503 - "a:1, a:2" "503, 503"`, "_unknown: _unknown/status +_unknown/status")
	expectAttempts(knownAddressLines+`503 - "a:9, a:2" "503, 503"`, "p: p/status +p/status")
	expectAttempts(knownAddressLines+`503 - "a:1 : a:2" "503 : 503"`, "p: p/status +p/status")
	expectAttempts(knownAddressLines+`200 q "a:1" "200"`+"\n"+`503 - "a:1" "503"`, "_unknown: _unknown/status")
	expectAttempts(knownAddressLines+`200 q "a:1" "200"`+"\n"+`503 - "a:1, a:2" "503, 503"`, "p: p/status +p/status")
}

func TestConfiguredPoolsNeedNoEarlierLine(t *testing.T) {
	o := parsers.Options{Pools: map[string]string{"a:1": "p", "a:2": "p"}}
	expectRecord(t, `$proxy_host "$upstream_addr" "$upstream_status"`, o, `- "a:1 : a:2" "503 : 503"`, "p: p/status +p/status")
	expectRecord(t, `$host "$upstream_addr" "$upstream_status"`, o, `Shop "a:1 : a:2" "503 : 200"`, "shop: /status +/ok")
	expectRecord(t, `$host "$upstream_addr" "$upstream_status"`, o, `shop "a:1 : b:1" "503 : 200"`, "shop: /status /ok")
}

func TestAddressMovesToAnotherPool(t *testing.T) {
	expectRecord(t, `$msec $proxy_host $upstream_addr $upstream_status`, parsers.Options{},
		"1000.0 p a:1 200\n2000.0 q a:1 200\n2001.0 - a:1 503", "q: q/status")
}

func TestPoolTableIsBounded(t *testing.T) {
	table := newPoolTable(nil)
	for i := range 3 * maxAddresses {
		table.recordAddresses([]parsers.Attempt{{Host: fmt.Appendf(nil, "a:%d", i)}}, []byte("p"))
	}
	if n := len(table.observed); n > maxAddresses || n+table.evictionCount != 3*maxAddresses {
		t.Errorf("%d addresses kept and %d evicted", n, table.evictionCount)
	}
}

func TestOutcomes(t *testing.T) {
	expectOutcome := func(line, expected string) {
		t.Helper()
		expectRecord(t, `$status|$upstream_addr|$upstream_status|$upstream_connect_time|$upstream_header_time|$upstream_bytes_sent`,
			parsers.Options{}, line, "_unknown: _unknown/"+expected)
	}
	expectOutcome("502|a:1|502|0.000|0.051|102", "status")
	expectOutcome("502|a:1|502|-|-|0", "connect")
	expectOutcome("504|a:1|504|-|-|0", "connect")
	expectOutcome("504|a:1|504|0.000|-|97", "timeout")
	expectOutcome("502|a:1|502|0.000|-|103", "reset")
	expectOutcome("499|a:1|-|0.000|-|93", "ok")
	expectOutcome("499|a:1|-|-|-|0", "ok")
	expectOutcome("404|a:1|404|0.000|0.001|98", "ok")
	// With no header time, a 502 may be the origin's or Nginx's own.
	expectRecord(t, `$upstream_addr $upstream_response_time $upstream_status`, parsers.Options{},
		`192.0.2.1:81, [2001:db8::2]:81 0.003, 0.020 504, 200`, "_unknown: _unknown/unknown +_unknown/ok")
}

func TestUnsafeRetries(t *testing.T) {
	expectAttempts := func(line, expected string) {
		t.Helper()
		expectRecord(t, `$proxy_host|$request|$request_method|$http_idempotency_key|$upstream_addr|$upstream_status|$upstream_bytes_sent`,
			parsers.Options{}, "p|"+line, "p: "+expected)
	}
	expectAttempts("POST / H|POST|-|a:1, a:2|503, 200|9, 9", "p/status +p/ok/unsafe")
	expectAttempts("POST / H|POST|k|a:1, a:2|503, 200|9, 9", "p/status +p/ok")
	expectAttempts("PUT / H|PUT|-|a:1, a:2|503, 200|9, 9", "p/status +p/ok")
	expectAttempts("POST / H|POST|-|a:1, a:2|502, 200|0, 9", "p/connect +p/ok")
	expectAttempts("POST / H|POST|-|a:1, a:2|503, 502|9, 0", "p/status +p/connect")
	expectAttempts("POST / H|POST|-|a:1 : a:1|503 : 200|9 : 9", "p/status +p/ok/unsafe")
	expectAttempts("POST / H|GET|-|a:1 : a:1|503 : 200|9 : 9", "p/status +p/ok")
}

func TestLimitsAndSubrequests(t *testing.T) {
	expectLine := func(line, expected string) {
		t.Helper()
		expectRecord(t, `$status $request_length $proxy_host $upstream_addr $upstream_status $limit_req_status $limit_conn_status`, parsers.Options{}, line, expected)
	}
	expectLine("503 9 - - - REJECTED -", "_local: !/rate")
	expectLine("200 9 p a:1 200 REJECTED_DRY_RUN -", "p: p/ok")
	expectLine("503 9 - - - - REJECTED", "_local: !/overflow")
	expectLine("503 9 p a:1 503 REJECTED -", "p: p/status !/budget")
	expectLine("200 0 p a:1 200 - -", "sub p: p/ok")
	expectLine("400 0 p a:1 400 - -", "sub p: p/ok")
	expectLine("400 0 - - - - -", "_local:")
}

func TestTimes(t *testing.T) {
	const format = `$time_iso8601 $status $request_time "$upstream_queue_time" "$upstream_header_time" "$upstream_response_time" $upstream_http_wait`
	parseLines(t, format, parsers.Options{QueueField: "upstream_http_wait"}, `2027-01-02T18:00:00+01:00 200 0.700 "0.000, 0.100" "-, 0.050" "0.400, 0.200" 0.03`, func(r *parsers.Record) {
		end := time.Date(2027, 1, 2, 17, 0, 0, 0, time.UTC).UnixNano()
		first, second := r.Attempts[0], r.Attempts[1]
		actual := fmt.Sprint(r.End-end, r.Edge.Duration, time.Duration(first.End-end), first.FirstByte, second.FirstByte, second.Duration, second.Queue)
		if expected := "0 700ms -300ms -1ns 150ms 300ms 30ms"; actual != expected {
			t.Errorf("got %s, expected %s", actual, expected)
		}
	})
	parseLines(t, `$status $request_time $upstream_status $upstream_response_time`, parsers.Options{}, "101 500.0 101 500.0", func(r *parsers.Record) {
		if r.Edge.Duration != parsers.Absent || r.Attempts[0].Duration != parsers.Absent {
			t.Errorf("an upgraded connection has latency: %+v", r)
		}
	})
}

func TestFormatSyntaxVariants(t *testing.T) {
	for _, format := range []string{
		`$proxy_host	"$upstream_addr"`,
		`${Proxy_Host}\t"$UPSTREAM_ADDR"` + "\r\n",
		"'$proxy_host\\t' # the pool\r\n  '\"$upstream_addr\"';",
		`"$proxy_host\t\"$upstream_addr\""`,
		`log_format x escape=json '$proxy_host\t' "\"$upstream_addr\"";`,
		`escape=none '$proxy_host\t"$upstream_addr"'`,
	} {
		expectRecord(t, format, parsers.Options{}, "p\t\"a:1, a:2\"", "p: p/unknown +p/ok")
	}
	expectRecord(t, `"$request" "$host"`, parsers.Options{}, `"\x16\x03" "sh\xFEp"`, "sh\xfep:")
	expectRecord(t, `{"h":"$host","s":$upstream_status,"n":1}`, parsers.Options{}, `{"h":"a\"b","s":,"n":1}`, `a"b:`)
	expectRecord(t, `escape=none '"$http_user_agent" $status $host'`, parsers.Options{}, `"a" b\" 200 shop`, "shop:")
	expectRecord(t, `$scheme://$host$request_uri $server_name`, parsers.Options{}, `https://h/a shop`, "shop:")
	expectRecord(t, `$pool $proxy_host`, parsers.Options{OriginField: "$pool"}, `mine p`, "mine:")
}

func TestInvalidFormats(t *testing.T) {
	expectCompileError := func(format string, o parsers.Options, expected string) {
		t.Helper()
		if _, err := compileFormat(format, o); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%.40s: got %v, expected %q", format, err, expected)
		}
	}
	expectCompileError(`$status ${host`, parsers.Options{}, "at character 9")
	expectCompileError(`'$status' '$host`, parsers.Options{}, "at character 11: a quote is not closed")
	expectCompileError(`escape=xml '$status'`, parsers.Options{}, "escape=xml")
	expectCompileError(`$status$upstream_addr`, parsers.Options{}, "need a delimiter")
	expectCompileError(`$remote_addr`, parsers.Options{}, "no supported request variable")
	expectCompileError("$status\n$host", parsers.Options{}, "several lines")
	expectCompileError(strings.Repeat("$status ", 1000), parsers.Options{}, "more than 512 fields")
	expectCompileError(`$status`, parsers.Options{OriginField: "pool"}, "the origin field $pool is not in the format")
	expectCompileError(`$upstream_addr`, parsers.Options{OriginField: "upstream_addr"}, "cannot be the origin field")
}

func TestProcessMessagesAreSkipped(t *testing.T) {
	f, _ := compileFormat(Ingress, parsers.Options{})
	for line, skipped := range map[string]bool{
		`2027/01/02 16:55:04 [error] 7#7: *1 upstream timed out`:           true,
		`I0102 16:55:04.123456       7 controller.go:190] "Reloading"`:     true,
		`/docker-entrypoint.sh: Configuration complete; ready for startup`: true,
		`something else`: false,
	} {
		if err := f.NewDecoder().Decode([]byte(line), &parsers.Record{}); err == nil || errors.Is(err, parsers.ErrSkipped) != skipped {
			t.Errorf("%s: got %v", line, err)
		}
	}
}

const recommendedLine = `ts=1798909069.780 status=200 rt=0.405 len=219 server="shop.example" pool="app" cache="MISS" ` +
	`addr="192.0.2.1:80, 192.0.2.2:80" ustatus="504, 200" uct="0.000, 0.000" uht="-, 0.005" urt="0.400, 0.005" usent="210, 210" ` +
	`lreq="-" lconn="-" method=GET attempt="-" id="-" key="-" req="GET /app/186 HTTP/1.1"`

func FuzzLine(f *testing.F) {
	f.Add(RecommendedText, recommendedLine)
	f.Add(`$upstream_addr, $upstream_status, $proxy_host`, `a:1 : , b, 502 : , 1, p`)
	f.Add(`log_format a escape=none '[$time_local] $upstream_header_time $host';`, `[02/Jan/2027:16:55:04 +0000] -, 0.1 h`)
	f.Add(`$status $host`, `400 :80`)
	f.Fuzz(func(t *testing.T, format, line string) {
		compiled, err := compileFormat(format, parsers.Options{})
		var r parsers.Record
		if err != nil || compiled.NewDecoder().Decode([]byte(line), &r) != nil {
			return
		}
		err = compiled.NewJoiner(func(r *parsers.Record) {
			attempts := 0
			for _, fetch := range r.Fetches {
				attempts += fetch.Attempts
			}
			if attempts != len(r.Attempts) || len(r.Origin) == 0 || r.End < 0 {
				t.Fatalf("inconsistent record %+v", r)
			}
		}).Join(&r)
		if err != nil {
			t.Fatal(err)
		}
	})
}

func BenchmarkDecode(b *testing.B) {
	f, _ := compileFormat(RecommendedText, parsers.Options{})
	decoder, line := f.NewDecoder(), []byte(recommendedLine)
	var r parsers.Record
	b.SetBytes(int64(len(line)))
	b.ReportAllocs()
	for b.Loop() {
		if err := decoder.Decode(line, &r); err != nil {
			b.Fatal(err)
		}
	}
}
