package varnish

import (
	"time"

	"retry-exporter/parsers/format"
)

// mergeTimeDirectives merges the parts of one timestamp, such as
// %{%T}t.%{msec_frac}t%{%z}t, into one directive. They may have no delimiter,
// so they cannot be matched separately.
func mergeTimeDirectives(list []directive) []directive {
	var merged []directive
	for _, d := range list {
		n := len(merged)
		switch {
		case !d.isTimePart():
		case n >= 1 && merged[n-1].isTimePart():
			d, merged = concatTimeDirectives(merged[n-1], "", d), merged[:n-1]
		case n >= 2 && merged[n-2].isTimePart() && merged[n-1].letter == 0 && len(merged[n-1].text) == 1:
			d, merged = concatTimeDirectives(merged[n-2], merged[n-1].text, d), merged[:n-2]
		}
		merged = append(merged, d)
	}
	return merged
}

func (d directive) isTimePart() bool {
	return d.letter == 't' && d.argument != "" && d.argument != "msec" && d.argument != "usec"
}

func concatTimeDirectives(a directive, delimiter string, b directive) directive {
	return directive{text: a.text + delimiter + b.text, letter: 't', argument: a.timePattern() + delimiter + b.timePattern()}
}

// timePattern returns the [format.CompileTime] pattern of a %t directive.
func (d directive) timePattern() string {
	switch d.argument {
	case "":
		return "[%d/%b/%Y:%T %z]"
	case "sec":
		return "%s"
	case "msec":
		return "%s%3f"
	case "usec":
		return "%s%6f"
	case "msec_frac":
		return "%3f"
	case "usec_frac":
		return "%6f"
	}
	return d.argument
}

// compileTime returns the format in which a %t directive writes a transaction's
// start time.
func (d directive) compileTime() format.TimeFormat {
	compiled := format.CompileTime(d.timePattern(), time.Local)
	if d.argument == "sec" || d.argument == "msec" || d.argument == "usec" {
		compiled.Layout = "" // An integer has no fixed width.
	}
	return compiled
}
