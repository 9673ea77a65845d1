package format

import (
	"testing"
	"time"
)

func TestParseTime(t *testing.T) {
	const second = 1_800_000_000 * time.Second
	east := time.FixedZone("EAST", 3600)
	for _, c := range []struct {
		pattern, text, expectedLayout string
		expected                      time.Duration
	}{
		{"%d/%b/%Y:%T %z", "15/Jan/2027:03:00:00 -0500", "00/???/0000:00:00:00 ?0000", second},
		{"%FT%T%:z", "2027-01-15T08:00:00Z", "0000-00-00T00:00:00?00:00", second},
		{"%F %T", "2027-01-15 09:00:00", "0000-00-00 00:00:00", second},
		{"%s%3f", "1800000000250", "0000000000000", second + 250*time.Millisecond},
		{"%s.%f", "1800000000.000000007", "0000000000.000000000", second + 7},
		{"%B %d %Y %T.%1f %z", "January 15 2027 08:00:00.5 +0000", "", second + 500*time.Millisecond},
		{"%F %T.%6f %Z", "2027-01-15 09:00:00.000001 EAST", "", second + time.Microsecond},
	} {
		compiled := CompileTime(c.pattern, east)
		if !compiled.Parsable || compiled.Layout != c.expectedLayout {
			t.Errorf("%s: got %+v, expected a parsable format with layout %q", c.pattern, compiled, c.expectedLayout)
		}
		parser := compiled.NewParser()
		// The repetitions test the cache after a success and after a failure.
		for _, text := range []string{"", c.text, c.text, "x" + c.text[1:], "x" + c.text[1:], "-", c.text[:4] + "x", c.text} {
			if actual, ok := parser.Parse([]byte(text)); ok != (text == c.text) || ok && actual != int64(c.expected) {
				t.Errorf("%s on %q: got %d, %v", c.pattern, text, actual, ok)
			}
		}
	}
}

func TestParseTimeRejectsOutOfRangeValues(t *testing.T) {
	compiled := CompileTime("%F %T.%3f", time.UTC)
	parser := compiled.NewParser()
	for _, text := range []string{"1969-12-31 23:59:59.000", "2201-01-01 00:00:00.000", "2027-13-01 00:00:00.000", "2027-01-01 00:00:00.0x0"} {
		if actual, ok := parser.Parse([]byte(text)); ok {
			t.Errorf("%q: got %d, expected a failure", text, actual)
		}
	}
}

func TestPartialTimeIsNotParsable(t *testing.T) {
	for _, pattern := range []string{"%T", "%F", "%F %H:%M", "%B %d %Y %T.%3f %A"} {
		if CompileTime(pattern, time.UTC).Parsable {
			t.Errorf("%s is parsable", pattern)
		}
	}
}
