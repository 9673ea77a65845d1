package varnish

import (
	"bytes"
	"fmt"
	"strings"

	"retry-exporter/parsers"
)

// logFormat is the format of varnishlog's output.
type logFormat struct {
	// requestHeaders, responseHeaders and vclLogs are the names that are read in
	// records of the form "name: value".
	requestHeaders, responseHeaders, vclLogs []recordName
	// hasOriginOption is true if Options.OriginField is set, so Host is never the
	// fallback origin.
	hasOriginOption bool
}

// recordName is a header or a VCL_Log key, in lower case, and the fields that it fills.
type recordName struct {
	text   []byte
	fields fieldSet
}

func compileLog(o parsers.Options) (parsers.Format, error) {
	f := new(logFormat)
	for key, target := range namedFields {
		if target != fieldPool || o.OriginField == "" {
			f.registerName(key, target)
		}
	}
	if err := f.registerOption("origin field", o.OriginField, fieldPool); err != nil {
		return nil, err
	}
	if err := f.registerOption("queue field", o.QueueField, fieldQueue); err != nil {
		return nil, err
	}
	return f, nil
}

func (f *logFormat) registerOption(option, text string, target field) error {
	if text == "" {
		return nil
	}
	d, err := scanOption(option, text)
	switch {
	case err != nil:
		return err
	case target == fieldPool && d.field() == fieldHost:
		return nil // With no pool name registered, Host is the origin.
	case !f.registerName(d.key(), target):
		return fmt.Errorf("the %s of varnishlog must be a header or a VCL_Log key, such as %%{VCL_Log:pool}x, not %s", option, text)
	}
	f.hasOriginOption = f.hasOriginOption || target == fieldPool
	return nil
}

// registerName maps the header or VCL_Log record of a directive key to the field
// target. It returns false for any other directive.
func (f *logFormat) registerName(key string, target field) bool {
	for prefix, names := range map[string]*[]recordName{"i:": &f.requestHeaders, "o:": &f.responseHeaders, "x:vcl_log:": &f.vclLogs} {
		if text, ok := strings.CutPrefix(key, prefix); ok {
			*names = append(*names, recordName{text: []byte(text), fields: 1 << target})
			return true
		}
	}
	return false
}

// matchName returns the fields that a "name: value" record fills, and its value.
func matchName(names []recordName, text []byte) (fields fieldSet, value []byte) {
	for i := range names {
		n := len(names[i].text)
		if len(text) > n && text[n] == ':' && bytes.EqualFold(text[:n], names[i].text) {
			fields, value = fields|names[i].fields, bytes.TrimSpace(text[n+1:])
		}
	}
	return fields, value
}

func (f *logFormat) Signals() parsers.Signals { return allSignals }

// MatchesLine accepts any varnishlog line. An ignored tag must be padded as varnishlog pads
// it, or lines of many other logs would match.
func (f *logFormat) MatchesLine(line []byte) bool {
	var r parsers.Record
	if f.Decode(line, &r) != nil {
		return false
	}
	if line[0] == '*' {
		return true
	}
	_, tagName, _, _ := splitLine(line)
	return parseTag(tagName) != tagOther || bytes.Contains(line, fmt.Appendf(nil, "%-*s", tagWidth, tagName))
}

func (f *logFormat) Skeleton() string { return "" }

// NewDecoder returns the format itself, which needs no scratch memory.
func (f *logFormat) NewDecoder() parsers.Decoder { return f }

func (f *logFormat) NewJoiner(emit func(*parsers.Record)) parsers.Joiner {
	return &assembler{joiner: newJoiner(emit, true), hasOriginOption: f.hasOriginOption, open: map[uint64]*openTransaction{}}
}
