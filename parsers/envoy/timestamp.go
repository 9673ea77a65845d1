package envoy

import (
	"cmp"
	"regexp"
	"strings"
	"time"

	"retry-exporter/parsers/format"
)

const defaultTimePattern = "%Y-%m-%dT%H:%M:%S.%3fZ"

// Envoy formats times with Abseil, which adds these directives to strftime.
var (
	abseilSeconds    = regexp.MustCompile(`%E([1-9])S`)
	abseilFraction   = regexp.MustCompile(`%E([1-9])f`)
	abseilDirectives = strings.NewReplacer("%Ez", "%:z", "%E4Y", "%Y", "%ET", "T")
)

// timestampFormat is the format of a START_TIME or EMIT_TIME operator.
type timestampFormat struct {
	format.TimeFormat
	isLocal bool
	// isEmitTime is true if the timestamp is the time at which the line was written.
	isEmitTime bool
}

func (op *operator) isTime() bool {
	name := strings.TrimSuffix(op.name, "_LOCAL")
	return (name == "START_TIME" || name == "EMIT_TIME") && op.maxLength == 0
}

func compileTimestamp(op *operator) timestampFormat {
	t := timestampFormat{isLocal: strings.HasSuffix(op.name, "_LOCAL"), isEmitTime: strings.HasPrefix(op.name, "EMIT")}
	pattern := abseilSeconds.ReplaceAllString(abseilDirectives.Replace(op.arg), "%S.%${1}f")
	pattern = cmp.Or(abseilFraction.ReplaceAllString(pattern, "%${1}f"), defaultTimePattern)
	location := time.UTC
	if t.isLocal {
		location = time.Local
	}
	t.TimeFormat = format.CompileTime(pattern, location)
	// Zone names are ambiguous. A pattern that cannot be parsed may have a
	// directive that only Abseil implements, so its layout is unreliable.
	if !t.Parsable || t.isLocal && strings.Contains(pattern, "%Z") {
		t.Parsable, t.Layout = false, ""
	}
	return t
}
