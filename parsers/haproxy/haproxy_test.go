package haproxy

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"retry-exporter/parsers"
)

const (
	linePrefix  = `192.0.2.1:46782 [06/Jan/2027:06:11:18.180] web `
	retriedLine = linePrefix + `app/s2 0/200/2/3/210 200 50 - - ---- 1/1/0/0/+1 0/0 "GET /a?b HTTP/1.1"`
)

func mustCompile(t testing.TB, text string, options parsers.Options) parsers.Format {
	t.Helper()
	f, err := compileFormat(text, options)
	if err != nil {
		t.Fatal(err)
	}
	return f
}

// decodeLine first decodes another line into the record, to expose stale state.
func decodeLine(t *testing.T, f parsers.Format, line string) (*parsers.Record, error) {
	t.Helper()
	var r parsers.Record
	decoder := f.NewDecoder()
	_ = decoder.Decode([]byte(retriedLine), &r) // It fails in the other formats.
	return &r, decoder.Decode([]byte(line), &r)
}

// buildLine takes the fields "backend/server timers status state retries".
func buildLine(fields, method string) string {
	f := strings.Fields(fields)
	return fmt.Sprintf(`%s%s %s %s 50 - - %s-- 1/1/0/0/%s 0/0 "%s /a HTTP/1.1"`, linePrefix, f[0], f[1], f[2], f[3], f[4], method)
}

// describeRecord lists the origin, each attempt as host:result, and each rejection.
func describeRecord(r *parsers.Record) string {
	words := []string{string(r.Origin)}
	for _, a := range r.Attempts {
		words = append(words, fmt.Sprintf("%s:%s", a.Host, [...]string{"ok", "connect", "timeout", "reset", "status", "unknown"}[a.Outcome.Failure]))
		if a.Unsafe {
			words = append(words, "unsafe")
		}
	}
	for _, rejection := range r.Rejections {
		words = append(words, [...]string{"no-host", "overflow", "budget", "rate-limit"}[rejection.Reason])
	}
	if r.Edge.Aborted {
		words = append(words, "aborted")
	}
	if len(r.Fetches) > 0 && r.Fetches[0].Exhausted {
		words = append(words, "exhausted")
	}
	return strings.Join(words, " ")
}

func TestTerminationStates(t *testing.T) {
	f := mustCompile(t, HTTPLog, parsers.Options{})
	for fields, expected := range map[string]string{
		"app/s1 0/0/1/2/3 200 -- 0":               "app s1:ok",
		"app/s1 0/0/1/2/+3 503 -- 0":              "app s1:status",
		"app/s1 0/0/-1/-1/608 503 SC 2":           "app s1:unknown s1:unknown s1:connect exhausted",
		"app/s2 0/202/2/1/205 200 -- +1":          "app :unknown s2:ok",
		"app/s2 0/208/-102/-1/209 503 SC +1":      "app :unknown s2:connect exhausted",
		"app/s1 0/0/-1/-1/200 503 sC 0":           "app s1:connect",
		"app/s1 0/0/0/-1/402 504 sH 0":            "app s1:timeout",
		"app/s1 0/0/1/-1/8 502 SH 0":              "app s1:reset",
		"app/s1 0/0/3/-1/11 502 PH 0":             "app s1:unknown",
		"app/s1 0/0/1/1/52 200 SD 0":              "app s1:reset",
		"app/s1 0/0/1/1/90000 101 sD 0":           "app s1:ok",
		"app/s1 0/0/1/-1/100 400 CH 0":            "app s1:ok aborted",
		"app/s1 0/0/1/5/100 200 CD 0":             "app s1:ok",
		"app/<NOSRV> 0/506/-503/-1/506 503 sQ +1": "app :unknown overflow",
		"app/<NOSRV> 0/0/0/-1/301 503 SC +1":      "app :unknown no-host",
		"app/s1 0/302/-1/-1/302 503 sQ 0":         "app overflow",
		"app/<NOSRV> 0/90/-1/-1/90 -1 CQ 0":       "app aborted",
		"web/<NOSRV> 0/-1/-1/-1/0 503 SC 0":       "web no-host",
		"web/<NOSRV> -1/-1/-1/-1/0 503 SC 0":      "_local",
		"web/<NOSRV> 0/-1/-1/-1/0 429 PR 0":       "_local rate-limit",
		"app/<CACHE> 0/0/0/0/0 200 LR 0":          "app",
		"app/s1 0/0/-1/-1/0 302 LR 0":             "app",
		"pit/<NOSRV> -1/102/-1/-1/101 500 PT 0":   "pit",
	} {
		if r, err := decodeLine(t, f, buildLine(fields, "GET")); err != nil || describeRecord(r) != expected {
			t.Errorf("%s: got %q, %v; expected %q", fields, describeRecord(r), err, expected)
		}
	}
}

func TestPoliciesExplainRetries(t *testing.T) {
	f := mustCompile(t, HTTPLog, parsers.Options{PoolPolicies: map[string]parsers.PoolPolicy{
		"plain": {MaxRetries: 3, RetriesOnlyConnects: true}, "replay": {MaxRetries: 1, ReplayedMethods: []string{"POST"}},
	}})
	for _, c := range []struct{ fields, method, expected string }{
		{"plain/s1 0/0/1000/2/1003 503 -- 1", "POST", "plain s1:connect s1:status"},
		{"replay/s1 0/0/9/2/12 503 -- 1", "POST", "replay s1:unknown s1:status unsafe exhausted"},
		{"replay/s1 0/0/9/2/12 200 -- 1", "PATCH", "replay s1:unknown s1:ok"},
		{"replay/s1 0/0/-1/-1/12 503 SC 1", "POST", "replay s1:unknown s1:connect exhausted"},
	} {
		if r, err := decodeLine(t, f, buildLine(c.fields, c.method)); err != nil || describeRecord(r) != c.expected {
			t.Errorf("%+v: got %q, %v", c, describeRecord(r), err)
		}
	}
}

func TestTimers(t *testing.T) {
	f := mustCompile(t, HTTPLog, parsers.Options{})
	// Each attempt has its queue time, connect time, time to first byte and duration.
	for fields, expected := range map[string]string{
		"app/s1 5/149/2/10/170 200 -- 0": "[149ms 151ms 161ms 165ms]",
		"app/s1 0/0/1/-1/402 504 sH 0":   "[0s 1ms -1ns 402ms]",
		"app/s1 0/0/401/52/453 200 -- 1": "[-1ns -1ns -1ns 401ms][-1ns -1ns 52ms 52ms]",
		"app/s2 0/200/2/1/205 200 -- +1": "[-1ns -1ns -1ns 202ms][-1ns -1ns 1ms 3ms]",
		"app/s1 0/0/-1/-1/600 503 SC 1":  "[-1ns -1ns -1ns 300ms][-1ns -1ns -1ns 300ms]",
		"app/s1 0/0/1/2/900000 101 -- 0": "[0s 1ms 3ms -1ns]",
	} {
		r, err := decodeLine(t, f, buildLine(fields, "GET"))
		var actual strings.Builder
		for _, a := range r.Attempts {
			fmt.Fprint(&actual, []time.Duration{a.Queue, a.Connect, a.FirstByte, a.Duration})
		}
		if err != nil || actual.String() != expected {
			t.Errorf("%s: got %s, %v; expected %s", fields, &actual, err, expected)
		}
	}
	r, _ := decodeLine(t, f, retriedLine)
	if expected := time.Date(2027, 1, 6, 6, 11, 18, 390e6, time.Local); r.End != expected.UnixNano() {
		t.Errorf("the request ends at %v, expected %v", time.Unix(0, r.End), expected)
	}
}

// formatCases describe one request, which was redispatched once. The cases for HAProxy 3 follow its manual.
var formatCases = []struct{ format, line, client, path string }{
	{HTTPLog, retriedLine, "192.0.2.1", "/a?b"},
	{HTTPLog, strings.Replace(retriedLine, "192.0.2.1", "2001:db8::1", 1), "2001:db8::1", "/a?b"},
	{HTTPLog, strings.Replace(retriedLine, `"GET`, `{a b|#22} {} "GET`, 1) + " id-1", "192.0.2.1", "/a?b"},
	{HTTPLog, strings.TrimSuffix(retriedLine, ` HTTP/1.1"`), "192.0.2.1", "/a?b"},
	{HTTPLog, strings.Replace(retriedLine, `"GET /a?b HTTP/1.1"`, "{"+strings.Repeat("x", 900), 1), "192.0.2.1", ""},
	{HTTPSLog, retriedLine + " 0/0000000000000000/0/0/0 a.test/TLSv1.3/TLS_AES_256_GCM_SHA384", "192.0.2.1", "/a?b"},
	{`log-format "${HAPROXY_HTTP_LOG_FMT} %ID"`, retriedLine + " 7F000001", "192.0.2.1", "/a?b"},
	{CLFLog, `::1 - - [06/Jan/2027:06:11:52 +0000] "GET /a HTTP/1.1" 200 +50 "" "" 55968 047 "web" "app" "s2" 0 13 0 8 +21 ---- 1 1 1 0 +1 0 0 "" "" "a b" "c"`, "::1", "/a"},
	{`%ci\ %b/%s\ \ %ST\ %rc\ %hr\ %hs\ %HM\ %HP%HQ`, `192.0.2.1 app/s2 200 +1 {a b} {c} GET /a?b`, "192.0.2.1", "/a?b"},
	{`%ci %b/%s %ST %rc %hr %hs %HM %HP%HQ`, `192.0.2.1 app/s2 200 +1 {a b} GET /a`, "192.0.2.1", "/a"},
	{`%ci %b/%s %ST %rc %hr %hs %HM %HP%HQ`, `192.0.2.1 app/s2 200 +1 GET /a`, "192.0.2.1", "/a"},
	{`%b/%s %ST %rc %hr %hs`, `app/s2 200 +1`, "", ""},
	{`%b/%s %ST %rc %r %ID`, `app/s2 200 +1 GET /a HTTP/1.1 id-1`, "", "/a"},
	{`"%b" "%s" 100%% %ST %rc "%r"`, `"app" "s2" 100% 200 +1 "GET /a HTTP/1.1"`, "", "/a"},
	{`'{"b":%{+Q}b,"s":"%s","rc":%rc,"ua":"%[capture.req.hdr(0),json(utf8s)]","st":%ST,"uri":"%[capture.req.uri,json(utf8s)]"}'`,
		`{"b":"app","s":"s2","rc":+1,"ua":"\",\"st\":500","st":200,"uri":"\/a"}`, "", "/a"},
	{`%{+json}o %(be)b %(srv)s %Ts %(status)ST %(retries)rc %(request)r`, `{"be": "app", "srv": "s2", "status": 200, "retries": 1, "request": "GET /a HTTP/1.1"}`, "", "/a"},
	{`%[be_name] %[srv_name] %[txn.status] %[txn.conn_retries] %[txn.redispatched] %[src]`, `app s2 200 1 1 192.0.2.1`, "192.0.2.1", ""},
}

func TestFormats(t *testing.T) {
	for _, c := range formatCases {
		r, err := decodeLine(t, mustCompile(t, c.format, parsers.Options{}), c.line)
		if err != nil || describeRecord(r) != "app :unknown s2:ok" || r.Edge.Status != 200 || string(r.Client) != c.client || string(r.Path) != c.path {
			t.Errorf("%.150s: got %q from client %q for path %q, %v", c.line, describeRecord(r), r.Client, r.Path, err)
		}
		if !Proxy.RecognizesFormat(c.format) {
			t.Errorf("%s is not recognized", c.format)
		}
	}
}

func TestAbsentSignals(t *testing.T) {
	for text, signal := range map[string]parsers.Signals{
		`%b %s %ST %ts`:                parsers.SignalRetries,
		`%b %ST %rc`:                   parsers.SignalRetries,
		`%b %s %ST %rc %Tt`:            parsers.SignalEdgeLatency,
		`%{+json}o %(a)b %(b)s %(c)rc`: parsers.SignalSameHost,
		HTTPLog:                        parsers.SignalUnsafeRetries,
	} {
		if mustCompile(t, text, parsers.Options{}).Signals().Has(signal) {
			t.Errorf("%s has the signal %s", text, signal.Name())
		}
	}
}

func TestOtherLines(t *testing.T) {
	f := mustCompile(t, HTTPLog, parsers.Options{})
	for line, isSkipped := range map[string]bool{
		linePrefix + `db/s1 0/1/5003 212 -- 1/1/0/0/+1 0/0`:                                    true,
		`192.0.2.1:51676 [06/Jan/2027:06:11:18.180] web/1: SSL handshake failure`:              true,
		`Server app/s1 is DOWN, reason: Layer4 connection problem, info: "Connection refused"`: true,
		`Health check for server app/s1 succeeded, reason: Layer7 check passed, code: 200`:     true,
		`Jan  6 06:11:47 lb1 haproxy[1077]: backend app has no server available!`:              true,
		`[NOTICE]   (1) : New worker (8) forked`:                                               true,
		`Proxy web stopped (cumulated conns: FE: 3, BE: 0).`:                                   true,
		`Connect from 192.0.2.1:4000 to 192.0.2.2:5432 (db/TCP)`:                               true,
		`Connect from 192.0.2.1:4000 to 192.0.2.2:80 (web/HTTP)`:                               false,
		retriedLine[:90]:                                false,
		"<134>" + retriedLine:                           false,
		strings.Replace(retriedLine, "+1", "99999", 1):  false,
		strings.Replace(retriedLine, "2027", "9999", 1): false,
	} {
		if _, err := decodeLine(t, f, line); err == nil || errors.Is(err, parsers.ErrSkipped) != isSkipped {
			t.Errorf("%s: got %v, expected skipped=%v", line, err, isSkipped)
		}
	}
}

func TestInvalidFormats(t *testing.T) {
	for text, expected := range map[string]string{
		`%ST %nope`:          "at byte 5: unknown alias %nope",
		`%ST %`:              "at byte 5: expected an alias",
		`%ST%rc`:             "need a delimiter",
		`%ci %r`:             "none of %ST",
		`%{+cbor}o %(a)ST`:   "CBOR",
		`log-format "%ST`:    "not closed",
		`log-format %ST %rc`: "one argument",
	} {
		if _, err := compileFormat(text, parsers.Options{}); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s: got %v, expected %q", text, err, expected)
		}
	}
}

func TestOptionFields(t *testing.T) {
	f := mustCompile(t, `%b/%s %ST %rc %Tw %[var(txn.site)] %[res.hdr(x-queue)]`, parsers.Options{OriginField: "var(txn.site)", QueueField: "%[res.hdr(x-queue)]"})
	r, err := decodeLine(t, f, `app/s1 200 0 100 shop 0.250`)
	if err != nil || string(r.Origin) != "shop" || r.Attempts[0].Queue != 350*time.Millisecond || r.Attempts[0].IsQueueInProxy {
		t.Errorf("got %+v, %v", r, err)
	}
}

func TestDecodeDoesNotAllocate(t *testing.T) {
	for _, c := range formatCases {
		decoder, line := mustCompile(t, c.format, parsers.Options{}).NewDecoder(), make([]byte, len(c.line))
		var r parsers.Record
		if count := testing.AllocsPerRun(10, func() {
			copy(line, c.line)
			_ = decoder.Decode(line, &r) // TestFormats checks the result.
		}); count > 0 {
			t.Errorf("%s: %v allocations", c.format, count)
		}
	}
}

func BenchmarkDecode(b *testing.B) {
	decoder, line := mustCompile(b, HTTPLog, parsers.Options{}).NewDecoder(), append(make([]byte, 0, 256), buildLine("app/s1 0/0/1/32/35 200 -- 0", "GET")...)
	var r parsers.Record
	b.SetBytes(int64(len(line)))
	for b.Loop() {
		if err := decoder.Decode(line, &r); err != nil {
			b.Fatal(err)
		}
	}
}

func FuzzDecode(f *testing.F) {
	for _, c := range formatCases {
		f.Add(c.format, c.line)
	}
	f.Fuzz(func(t *testing.T, text, line string) {
		compiled, err := compileFormat(text, parsers.Options{})
		if err != nil {
			return
		}
		var r parsers.Record
		buffer := []byte(line)
		if err := compiled.NewDecoder().Decode(buffer, &r); err != nil && string(buffer) != line {
			t.Errorf("the rejected line became %q", buffer)
		} else if err == nil && (r.End < 0 || len(r.Attempts) > maxRetries+1) {
			t.Errorf("invalid record: %+v", r)
		}
	})
}
