package envoy

import (
	"fmt"
	"testing"

	"retry-exporter/parsers"
)

func TestClientAddress(t *testing.T) {
	const header = "REQ(X-FORWARDED-FOR)"
	values := newRequest(header, "203.0.113.1, 203.0.113.2", "DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT", "2001:db8::7")
	for format, expected := range map[string]string{
		`%RESPONSE_CODE% "%REQ(X-FORWARDED-FOR)%" %DOWNSTREAM_REMOTE_ADDRESS%`: "198.51.100.7",
		`%RESPONSE_CODE% %DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%`:             "2001:db8::7",
		`%RESPONSE_CODE% "%REQ(X-FORWARDED-FOR)%"`:                             "203.0.113.1",
		`{"code":"%RESPONSE_CODE%","client":"%DOWNSTREAM_REMOTE_ADDRESS%"}`:    "198.51.100.7",
		`%RESPONSE_CODE% %DOWNSTREAM_LOCAL_ADDRESS%`:                           "",
	} {
		r := decodeLine(t, mustCompile(t, format, parsers.Options{}), formatLine(t, format, values))
		assertEqual(t, format, string(r.Client), expected)
	}
}

func TestAttemptedHosts(t *testing.T) {
	f := mustCompile(t, "%RESPONSE_CODE% %RESPONSE_FLAGS% %UPSTREAM_REQUEST_ATTEMPT_COUNT% %UPSTREAM_HOST% %UPSTREAM_HOSTS_ATTEMPTED%", parsers.Options{})
	for line, expected := range map[string][]string{
		"200 - 3 c:80 a:80,b:80,c:80": {"a:80", "b:80", "c:80"},
		"503 UO 3 - a:80,b:80,c:80":   {"a:80", "b:80"},
		"503 UH 3 - a:80,b:80":        {"a:80", "b:80"},
		"200 - 3 c:80 b:80,c:80":      {"", "", "c:80"},
		"200 - 2 c:80 -":              {"", "c:80"},
	} {
		var hosts []string
		for _, a := range decodeLine(t, f, line).Attempts {
			hosts = append(hosts, string(a.Host))
		}
		assertEqual(t, line, hosts, expected)
	}
}

func TestPerAttemptRecordsHaveHostPathAndClient(t *testing.T) {
	f := compilePerAttempt(t, attemptFormat+" %REQ(:PATH)% %DOWNSTREAM_REMOTE_ADDRESS%")
	var attempts []string
	decoder, joiner := f.NewDecoder(), f.NewJoiner(func(r *parsers.Record) {
		for _, a := range r.Attempts {
			attempts = append(attempts, fmt.Sprintf("%s %s %s", a.Host, r.Path, r.Client))
		}
	})
	var r parsers.Record
	for _, text := range []string{
		// A 4xx is pending until the next line, or until Flush.
		formatAttemptLine(0, "5 a 1 GET 409 - first:80 - /a 192.0.2.1:5000"),
		formatAttemptLine(30, "5 a 2 GET 409 - second:80 - /a 192.0.2.1:5000"),
		// Hedged attempts are logged out of order.
		formatAttemptLine(100, "50 b 2 GET 200 - hedge:80 - /b 192.0.2.2:5000"),
		formatAttemptLine(0, "150 b 1 GET 0 - slow:80 - /b 192.0.2.2:5000"),
	} {
		line := []byte(text)
		if err := decoder.Decode(line, &r); err != nil {
			t.Fatal(err)
		}
		mustJoin(t, joiner, &r)
		clear(line)
	}
	joiner.Flush()
	assertEqual(t, "attempts", attempts, []string{"first:80 /a 192.0.2.1", "slow:80 /b 192.0.2.2", "hedge:80 /b 192.0.2.2", "second:80 /a 192.0.2.1"})
}
