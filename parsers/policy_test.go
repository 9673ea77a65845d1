package parsers_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"retry-exporter/parsers"
	"retry-exporter/parsers/envoy"
	"retry-exporter/parsers/nginx"
	"retry-exporter/parsers/varnish"
)

func TestStatusPolicy(t *testing.T) {
	for expected, statuses := range map[[2]bool][]int{
		{false, false}: {0, 200, 302},
		{true, false}:  {408, 429, 500, 502, 503, 504, 520},
		{false, true}:  {400, 404, 499, 501, 505},
	} {
		for _, status := range statuses {
			if actual := [2]bool{parsers.IsRetryableStatus(status), parsers.IsPermanentErrorStatus(status)}; actual != expected {
				t.Errorf("status %d: retryable and permanent are %v, expected %v", status, actual, expected)
			}
			if actual := parsers.RequiresRetryAfter(status); actual != (status == 429) {
				t.Errorf("RequiresRetryAfter(%d) = %v", status, actual)
			}
		}
	}
}

// retryLog is a log of one request that was delivered to the origin twice. In
// format and log, HEADERS is the placeholder for the logged request headers.
type retryLog struct {
	name        string
	proxy       parsers.Proxy
	options     parsers.Options
	format, log string
	// formatField and formatValue return one header's text in the format and in
	// the log. An empty value is an absent header.
	formatField func(header string) string
	formatValue func(header, value string) string
}

func formatQuotedValue(_, value string) string { return ` "` + value + `"` }

func formatEnvoyField(header string) string { return ` "%REQ(` + header + `)%"` }

var retryLogs = []retryLog{
	{
		name: "nginx", proxy: nginx.Proxy,
		format:      `$request_method|$upstream_addr|$upstream_status|$upstream_bytes_sent|HEADERS`,
		log:         `VERB|a:1, a:2|503, 200|9, 9|HEADERS`,
		formatField: func(header string) string { return ` "$http_` + strings.ReplaceAll(header, "-", "_") + `"` },
		formatValue: formatQuotedValue,
	},
	{
		name: "envoy text", proxy: envoy.Proxy,
		format:      `%REQ(:METHOD)% %RESPONSE_CODE% %UPSTREAM_REQUEST_ATTEMPT_COUNT% %REQ(X-ENVOY-IS-TIMEOUT-RETRY)%HEADERS`,
		log:         `VERB 200 2 trueHEADERS`,
		formatField: formatEnvoyField, formatValue: formatQuotedValue,
	},
	{
		name: "envoy JSON", proxy: envoy.Proxy,
		format:      `{"m":"%REQ(:METHOD)%","c":"%RESPONSE_CODE%","n":"%UPSTREAM_REQUEST_ATTEMPT_COUNT%","t":"%REQ(X-ENVOY-IS-TIMEOUT-RETRY)%"HEADERS}`,
		log:         `{"m":"VERB","c":200,"n":2,"t":"true"HEADERS}`,
		formatField: func(header string) string { return fmt.Sprintf(`,%q:"%%REQ(%[1]s)%%"`, header) },
		formatValue: func(header, value string) string { return fmt.Sprintf(`,%q:%q`, header, value) },
	},
	{
		name: "envoy per-attempt", proxy: envoy.Proxy, options: parsers.Options{PerAttempt: true},
		format:      `%REQ(X-REQUEST-ID)% %REQ(:METHOD)% %RESPONSE_CODE%HEADERS`,
		log:         "id VERB 503HEADERS\nid VERB 200HEADERS",
		formatField: formatEnvoyField, formatValue: formatQuotedValue,
	},
	{
		name: "varnishncsa", proxy: varnish.Proxy,
		format:      `%{Varnish:vxid}x %{VSL:Begin}x %{VSL:Link[3]}x %m %sHEADERS`,
		log:         "3 bereq 2 pass retry VERB 503HEADERS\n4 bereq 3 retry - VERB 200HEADERS",
		formatField: func(header string) string { return ` "%{` + header + `}i"` },
		formatValue: formatQuotedValue,
	},
	{
		name: "varnishlog", proxy: varnish.Proxy, format: varnish.LogFormat,
		log: "3 Begin b bereq 2 pass\n3 BereqMethod b VERB\n3 BackendOpen b 1 a\n3 BerespStatus b 503\n3 Link b bereq 4 retry\n3 End b\n" +
			"4 Begin b bereq 3 retry\n4 BereqMethod b VERBHEADERS\n4 BackendOpen b 1 a\n4 BerespStatus b 200\n4 End b",
		formatField: func(string) string { return "" },
		formatValue: func(header, value string) string { return "\n4 BereqHeader b " + header + ": " + value },
	},
}

// isRetryUnsafe parses the log with loggedHeaders in its format, of which only
// presentHeader has a value, and returns the Unsafe flag of its one retry.
func (l *retryLog) isRetryUnsafe(t *testing.T, method string, loggedHeaders []string, presentHeader string) bool {
	t.Helper()
	var fields, values strings.Builder
	for _, header := range loggedHeaders {
		value := ""
		if header == presentHeader {
			value = "v1"
		}
		fields.WriteString(l.formatField(header))
		values.WriteString(l.formatValue(header, value))
	}
	compiled, err := l.proxy.Compile(strings.ReplaceAll(l.format, "HEADERS", fields.String()), l.options)
	if err != nil {
		t.Fatal(err)
	}
	var attempts []parsers.Attempt
	decoder := compiled.NewDecoder()
	joiner := compiled.NewJoiner(func(r *parsers.Record) { attempts = append(attempts, r.Attempts...) })
	var r parsers.Record
	for line := range strings.SplitSeq(strings.NewReplacer("VERB", method, "HEADERS", values.String()).Replace(l.log), "\n") {
		if err := decoder.Decode([]byte(line), &r); err != nil {
			t.Fatalf("%s: %v", line, err)
		}
		if err := joiner.Join(&r); err != nil {
			t.Fatal(err)
		}
	}
	joiner.Flush()
	retries := slices.DeleteFunc(attempts, func(a parsers.Attempt) bool { return !a.Retry })
	if len(retries) != 1 {
		t.Fatalf("got %d retries, expected 1", len(retries))
	}
	return retries[0].Unsafe
}

func TestEveryProxyAppliesTheRetryPolicy(t *testing.T) {
	allHeaders := parsers.IdempotencyHeaders()
	for _, log := range retryLogs {
		t.Run(log.name, func(t *testing.T) {
			for _, method := range []string{"GET", "PUT", "DELETE", "PURGE"} {
				if log.isRetryUnsafe(t, method, allHeaders, "") {
					t.Errorf("a %s retry is unsafe", method)
				}
			}
			for _, method := range parsers.NonIdempotentMethods() {
				if !log.isRetryUnsafe(t, method, allHeaders, "") {
					t.Errorf("a %s retry without an idempotency header is not unsafe", method)
				}
			}
			for _, header := range allHeaders {
				for _, loggedHeaders := range [][]string{{header}, allHeaders} {
					if log.isRetryUnsafe(t, "POST", loggedHeaders, header) {
						t.Errorf("a POST retry with %s is unsafe in a format that logs %v", header, loggedHeaders)
					}
				}
			}
		})
	}
}
