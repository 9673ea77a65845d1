package varnish_test

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"retry-exporter/parsers"
	"retry-exporter/parsers/varnish"
)

const defaultLine = `192.0.2.7 - - [15/Jan/2027:09:00:00 +0100] "GET http://Shop.Example:80/a?b HTTP/1.1" 503 278 "-" "curl/8"`

func TestSignalsDependOnFields(t *testing.T) {
	const ids = `%{Varnish:vxid}x %{VSL:Begin}x %s "%{VSL:FetchError}x"`
	const basic = "status retries failures connect_failures timeouts no_healthy_host overflow"
	for format, expected := range map[string]string{
		varnish.DefaultFormat:                      "status time origin_name",
		`%{Varnish:default_format}x %D`:            "status edge_latency time origin_name",
		`%s %T %{%H:%M}t`:                          "status",
		`%s %{Varnish:handling}x`:                  "status origin_requests rate_limit",
		`%{Varnish:side}x %s %{VSL:Begin[3]}x`:     "status", // Rejections would be counted as attempts.
		`%{VSL:Begin[3]}x %s "%{VSL:FetchError}x"`: basic,
		ids:                                 basic + " retry_cause",
		ids + ` %{Varnish:time_firstbyte}x`: basic + " retry_cause", // It accumulates across retries.
		ids + ` %{VSL:Link[3]}x %m`:         basic + " origin_requests retry_cause unsafe_retries exhausted",
		ids + ` %{VCL_Log:retry_budget}x`:   basic + " retry_cause retry_budget",
		ids + ` %{Varnish:time_firstbyte}x %{VSL:Timestamp:Start[2]}x`: basic + " retry_cause queue_time first_byte",
	} {
		actual, names := mustCompile(t, format, parsers.Options{}).Signals().Names(), strings.Fields(expected+" edge_requests")
		if slices.Sort(actual); !slices.Equal(actual, slices.Sorted(slices.Values(names))) {
			t.Errorf("%s:\n got %v\nexpected %v", format, actual, names)
		}
	}
	for _, format := range []string{varnish.RetryFormat, varnish.RetryJSONFormat, varnish.LogFormat} {
		if missing := varnish.Proxy.Signals ^ mustCompile(t, format, parsers.Options{}).Signals(); missing != 0 {
			t.Errorf("%.20s lacks %v", format, missing.Names())
		}
	}
}

func TestPresetsMatchOnlyTheirOwnLines(t *testing.T) {
	json := strings.NewReplacer(`="`, `":"`, `" `, `","`, "=", `":"`, " ", `","`).Replace(formatClientLine(2, 1, "rxreq", 200))
	presetByLine := map[string]string{
		formatClientLine(2, 1, "rxreq", 200): "varnish-retry", `{"` + json + "}": "varnish-retry-json", defaultLine: "varnishncsa",
		strings.Replace(defaultLine, "http://Shop.Example:80", "", 1): "", // Nginx's combined format.
		"- - - [15/Jan/2027:09:00:00 +0100]":                          "", "200 GET - /": "", "Log overrun": "", "* note": "",
	}
	for _, grouping := range []string{"raw", "request", "vxid"} {
		for text := range strings.Lines(readCaseFile(t, "retry-on-5xx", "varnishlog-"+grouping+".log")) {
			presetByLine[strings.TrimSuffix(text, "\n")] = "varnishlog"
		}
	}
	delete(presetByLine, "")
	for _, preset := range varnish.Proxy.Presets {
		f := mustCompile(t, preset.Format, parsers.Options{})
		for text, expectedPreset := range presetByLine {
			b := []byte(text)
			if f.MatchesLine(b) != (expectedPreset == strings.Replace(preset.Name, "vinyl", "varnish", 1)) || string(b) != text {
				t.Errorf("%s misclassified or modified %q", preset.Name, text)
			}
		}
	}
}

func TestRecognizes(t *testing.T) {
	for format, expected := range map[string]bool{
		varnish.RetryFormat: true, varnish.RetryJSONFormat: true, varnish.DefaultFormat: true, "varnishlog": true, "%s %D": true,
		`$remote_addr "$request" $status`: false, `[%START_TIME%] %DURATION% "%REQ(:PATH)%"`: false, "combined": false,
	} {
		if varnish.Proxy.RecognizesFormat(format) != expected {
			t.Errorf("%s: expected %v", format, expected)
		}
	}
}

func TestFormatSyntaxVariants(t *testing.T) {
	for _, format := range []string{
		varnish.DefaultFormat + "\r\n", "'" + varnish.DefaultFormat + "'",
		strings.ReplaceAll(varnish.DefaultFormat, "%", "%%"), strings.ReplaceAll(varnish.DefaultFormat, `"`, `\"`),
	} {
		expected := edgeRequest{parsers.Edge{Status: 503, Duration: parsers.Absent}, "shop.example", "/a?b", int64(epoch)}
		if diff := cmp.Diff([]edgeRequest{expected}, parseLog(t, format, defaultLine).edges); diff != "" {
			t.Errorf("%q (-expected +actual):\n%s", format, diff)
		}
	}
}

func TestFormatErrorsGiveThePosition(t *testing.T) {
	for format, expected := range map[string]string{
		"%s %z":                             `column 4: varnishncsa has no directive "%z"`,
		"%s %":                              `column 4: varnishncsa has no directive "%"`,
		"%s %{Host %{Referer}i":             `column 4: "%{Host %{Referer}i" has no closing brace`,
		"%s %{Host}":                        `column 4: %{Host} must be followed by i, o, t, T or x`,
		"%{VSL:Begin[0]}x":                  `column 1: varnishncsa has no directive %{VSL:Begin[0]}x`,
		"%{hours}T":                         `column 1: varnishncsa has no directive %{hours}T`,
		`%s\n%m`:                            "the format spans several lines",
		"plain":                             "the format has no field",
		"%{VSL:Hit}x %U %{VSL:FetchError}x": "%{VSL:Hit}x and %{VSL:FetchError}x both contain spaces",
	} {
		if _, err := varnish.Proxy.Compile(format, parsers.Options{}); err == nil || !strings.HasPrefix(err.Error(), expected) {
			t.Errorf("%s: got %v, expected %s", format, err, expected)
		}
	}
}

func TestTimeFormats(t *testing.T) {
	for _, c := range []struct {
		format, text string
		offset       time.Duration
	}{
		{"%t", "[15/Jan/2027:03:00:00 -0500]", 0},
		{"%{sec}t", "1800000000", 0},
		{"%{msec}t", "1800000000250", 250 * ms},
		{"%t %{usec}t", "[15/Jan/2027:03:00:00 -0500] 1800000000250000", 250 * ms},
		{"%{sec}t.%{usec_frac}t", "1800000000.250000", 250 * ms},
		{"%{%F %T %z}t", "2027-01-15 13:30:00 +0530", 0},
		{"%{%Y-%m-%dT%H:%M:%S}t.%{msec_frac}t%{%z}t", "2027-01-15T08:00:00.025+0000", 25 * ms},
		{"%{%F %T}t", time.Unix(0, int64(epoch)).Format(time.DateTime), 0},
		{`"%{%A, %d %B %Y %T %z}t"`, `"Friday, 15 January 2027 08:00:00 +0000"`, 0},
		{"%{VSL:Timestamp:Start}x", "1800000000.250000 0.000000 0.000000", 250 * ms},
	} {
		s := parseLog(t, c.format+" %s %D", c.text+" 200 5000")
		if e := s.edges[0]; e.End != int64(epoch+c.offset+5*ms) || e.Duration != 5*ms {
			t.Errorf("%s: ends %v after the epoch, in %v", c.format, time.Duration(e.End)-epoch, e.Duration)
		}
	}
}

func TestRetryInCustomFormats(t *testing.T) {
	for name, c := range map[string][]string{
		"whole records": {
			`%{Varnish:vxid}x %{VSL:Begin}x [%{VSL:Link}x] [%{VSL:BackendOpen}x] %s %{VSL:Timestamp:Start}x|%{VSL:Timestamp:Beresp}x|%{VSL:FetchError}x %{host}i %U%q`,
			`3 bereq 2 fetch [bereq 4 retry] [-] 503 1800000000.0 0.0 0.0|1800000000.1 0.1 0.1|backend a: fail errno 111 (Connection refused) api /x?y`,
			`4 bereq 3 retry [-] [18 a 192.0.2.1 80 192.0.2.9 4000] 200 1800000000.1 0.1 0.0|1800000000.3 0.3 0.2|- api /x?y`,
			`7 req 2 esi 1 [-] [-] 200 1800000000.0 0.0 0.0|-|- api /fragment`,
			`2 req 1 rxreq [bereq 3 fetch] [-] 200 1800000000.0 0.0 0.0|-|- api /x?y`,
		},
		"tabs, and no ids": {
			`%{VSL:Begin[3]}x\t%h\t%r\t%s\t%{VSL:FetchError}x\t%{VSL:Timestamp:Fetch[1]}x\t%{VSL:Timestamp:Beresp[1]}x`,
			"fetch\t-\tGET http://api/x?y HTTP/1.1\t503\tbackend a: fail errno 111 (Connection refused)\t1800000000.0\t1800000000.1",
			"retry\t192.0.2.1\tGET http://api/x?y HTTP/1.1\t200\t-\t1800000000.1\t1800000000.3",
			"rxreq\t192.0.2.7\tGET http://api/x?y HTTP/1.1\t200\t-\t1800000000.3\t-",
		},
		"JSON with bare numbers, and no link": {
			`{"id":%{Varnish:vxid}x,"begin":"%{VSL:Begin}x","s":%s,"e":"%{VSL:FetchError}x","t0":%{VSL:Timestamp:Start[2]}x,"ttfb":%{Varnish:time_firstbyte}x,"u":"%{Host}i","p":"%U%q"}`,
			`{"id":3,"begin":"bereq 2 fetch","s":503,"e":"backend a: fail errno 111 (Connection refused)","t0":0.0,"ttfb":0.1,"u":"\u0061pi","p":"/x?y"}`,
			`{"id":4,"begin":"bereq 3 retry","s":200,"e":"","t0":0.1,"ttfb":0.3,"u":"api","p":"/x?y"}`,
			`{"id":2,"begin":"req 1 rxreq","s":200,"e":"","t0":0.0,"ttfb":0.3,"u":"api","p":"/x?y"}`,
		},
	} {
		s := parseLog(t, c[0], c[1:]...).expectCounts(1, 2, 1)
		retry, cause := s.retries()[0], parsers.FailedUnknown
		if mustCompile(t, c[0], parsers.Options{}).Signals().Has(parsers.SignalRetryCause) {
			cause = parsers.FailedConnect
		}
		if retry.FirstByte != 200*ms || retry.Cause.Failure != cause || string(retry.Origin) != "api" || s.edges[0].Origin != "api" || s.edges[0].Path != "/x?y" {
			t.Errorf("%s: got %+v and %+v", name, retry, s.edges[0])
		}
	}
}

func TestOriginAndQueueFields(t *testing.T) {
	o := parsers.Options{OriginField: "%{x-service}i", QueueField: "%{X-Queue-Time}o"}
	for format, log := range map[string]string{
		varnish.RetryFormat + " %{X-Service}i %{X-Queue-Time}o": formatFetchLine(3, 2, "fetch", 200) + " Cart:v2 0.250",
		varnish.LogFormat: formatLogGroup(3, "Begin bereq 2 fetch", "BereqHeader Host: a", "BereqHeader X-Service: Cart:v2", "VCL_Log pool:b",
			backendOpenNew, "BerespStatus 200", "BerespHeader x-queue-time: 0.250"),
	} {
		s := newStream(t, format, o).feedLines(log)
		if s.Flush(); string(s.attempts[0].Origin) != "Cart:v2" || s.attempts[0].Queue != 250*ms {
			t.Errorf("%.20s: got %+v", format, s.attempts[0])
		}
	}
	for _, c := range [][3]string{
		{varnish.RetryFormat, "%{X-Service}i", "the origin field %{X-Service}i is not in the format"},
		{varnish.RetryFormat, "host", `the origin field "host" is not one varnishncsa directive`},
		{varnish.LogFormat, "%U", "the origin field of varnishlog must be a header or a VCL_Log key"},
	} {
		if _, err := varnish.Proxy.Compile(c[0], parsers.Options{OriginField: c[1]}); err == nil || !strings.HasPrefix(err.Error(), c[2]) {
			t.Errorf("%s: got %v, expected %s", c[1], err, c[2])
		}
	}
}

func TestBadRequestWithoutFirstByteTime(t *testing.T) {
	s := parseLog(t, `{"method":"%m","status":%s,"ttfb":%{Varnish:time_firstbyte}x,"handling":"%{Varnish:handling}x"}`,
		`{"method":"-","status":400,"ttfb":,"handling":"-"}`).expectCounts(1, 0, 0)
	if e := s.edges[0]; e.Status != 400 || e.Duration != parsers.Absent {
		t.Errorf("got %+v", e)
	}
}

func TestQuotesInAHeaderNeverShiftFields(t *testing.T) {
	s := newStream(t, `"%{User-Agent}i" %s "%{Host}i"`, parsers.Options{}).feedLines(`"a \"b\" 404 \"c" 200 "api"`)
	if err := s.tryFeedText(`"a "b" c" 200 "api"`); err == nil || len(s.edges) != 1 || s.edges[0].Status != 200 || s.edges[0].Origin != "api" {
		t.Errorf("got %+v and %v", s.edges, err)
	}
}

func TestDecodeErrorNamesTheFieldAndPreservesTheLine(t *testing.T) {
	for _, c := range [][3]string{
		{varnish.RetryFormat, formatClientLine(2, 1, "rxreq", 200, "host=SECRET;status=ok"), "field %s"},
		{varnish.RetryFormat, formatClientLine(2, 1, "rxreq", 200, "host=SECRET;side=x"), "field %{Varnish:side}x"},
		{varnish.RetryFormat, formatClientLine(2, 1, "0.5", 200, "host=SECRET"), "field %{VSL:Begin[3]}x"},
		{varnish.DefaultFormat, strings.Replace(defaultLine, "Jan", "Xyz", 1), "field %t"},
		{"%{VSL:BackendOpen}x %s %U", "18 SECRET 192.0.2.1 200 /", "field %{VSL:BackendOpen}x"},
		{varnish.LogFormat, "SECRET", "expected a line of varnishlog"},
		{varnish.LogFormat, "-   Begin          SECRET", "record Begin"},
		{varnish.LogFormat, "-   Timestamp      Resp: SECRET", "record Timestamp"},
		{varnish.LogFormat, "-   RespStatus     SECRET", "record RespStatus"},
	} {
		text := []byte(c[1])
		err := mustCompile(t, c[0], parsers.Options{}).NewDecoder().Decode(text, new(parsers.Record))
		if err == nil || !strings.HasPrefix(err.Error(), c[2]) || strings.Contains(err.Error(), "SECRET") || string(text) != c[1] {
			t.Errorf("%s: got %v, expected %s", c[1], err, c[2])
		}
	}
}

func TestDocsContainTheRecommendedFormats(t *testing.T) {
	docs, err := os.ReadFile("../../docs/varnish.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, text := range []string{varnish.Proxy.Setup, varnish.RetryJSONFormat} {
		if !strings.Contains(string(docs), "\n"+text+"\n") {
			t.Errorf("docs/varnish.md should hold:\n%s", text)
		}
	}
}
