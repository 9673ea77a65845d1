package format_test

import (
	"testing"

	"retry-exporter/parsers/format"
)

func TestAddressesLoseTheirPort(t *testing.T) {
	for _, c := range []struct{ list, first, last string }{
		{"", "", ""},
		{",", "", ""},
		{"192.0.2.1", "192.0.2.1", "192.0.2.1"},
		{"192.0.2.1:5000, 192.0.2.2,192.0.2.3:80", "192.0.2.1", "192.0.2.3"},
		{"[2001:db8::1]:5000, 2001:db8::2", "2001:db8::1", "2001:db8::2"},
		{"::1 , [::2]", "::1", "::2"},
		{"unix:, [", "unix:", "["},
	} {
		first, last := format.ParseFirstAddress([]byte(c.list)), format.ParseLastAddress([]byte(c.list))
		if string(first) != c.first || string(last) != c.last {
			t.Errorf("%q: first and last are %q and %q, expected %q and %q", c.list, first, last, c.first, c.last)
		}
	}
}
