package nginx

import (
	"testing"

	"retry-exporter/parsers"
)

func TestClientAddress(t *testing.T) {
	for _, c := range []struct{ variables, values, expected string }{
		{`$remote_addr`, `2001:db8::1`, "2001:db8::1"},
		{`"$http_x_forwarded_for" $realip_remote_addr $remote_addr`, `"192.0.2.1" 192.0.2.2 192.0.2.3`, "192.0.2.3"},
		{`"$http_x_forwarded_for" $realip_remote_addr`, `"192.0.2.1" 192.0.2.2`, "192.0.2.2"},
		{`"$http_x_forwarded_for"`, `"192.0.2.1:5000, 192.0.2.2"`, "192.0.2.1"},
		{`"$http_x_forwarded_for"`, `"-"`, ""},
		{`$server_addr`, `192.0.2.1`, ""},
	} {
		parseLines(t, `$status $upstream_addr `+c.variables, parsers.Options{}, `200 10.0.0.1:80 `+c.values, func(r *parsers.Record) {
			if string(r.Client) != c.expected {
				t.Errorf("%s: Client is %q, expected %q", c.variables, r.Client, c.expected)
			}
		})
	}
}

func TestClientAddressAloneIsNoFormat(t *testing.T) {
	if _, err := compileFormat(`$remote_addr "$http_x_forwarded_for"`, parsers.Options{}); err == nil {
		t.Error("compileFormat succeeded, expected an error")
	}
}
