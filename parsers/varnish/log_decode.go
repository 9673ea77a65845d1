package varnish

import (
	"bytes"
	"errors"

	"retry-exporter/parsers"
	"retry-exporter/parsers/format"
)

// logLine is the [parsers.Record.Link] of one varnishlog line. The fields after
// text are valid only for the tags that their comments name.
type logLine struct {
	// transactionID is currentGroupID if the line does not name its transaction.
	transactionID uint64
	tag           tag
	// text is the record's text: only the absolute time for tagTimestamp, and
	// only the value for tagNamed.
	text []byte

	// kind and linkedID describe this transaction and its parent for tagBegin,
	// and the child transaction for tagLink.
	kind     transactionKind
	linkedID uint64
	// label is the label of a tagTimestamp, and offset its time since the start.
	label  timestampLabel
	offset int64
	// status is the value of a tagStatus, and isBackendStatus is true for BerespStatus.
	status          uint64
	isBackendStatus bool
	// fields are the fields that a tagNamed sets.
	fields fieldSet
}

// tag is the type of a varnishlog line.
type tag uint8

const (
	tagOther tag = iota
	// tagGroupHeader starts a transaction's lines in every grouping but raw.
	tagGroupHeader
	tagBegin
	tagLink
	tagEnd
	tagTimestamp
	tagWaited
	tagReset
	tagMethod
	tagURL
	tagStatus
	tagRequestHeader
	tagResponseHeader
	tagVCLLog
	tagNamed // One of the three tags above, with a name that the format reads.
	tagVCLCall
	tagVCLError
	tagHit
	tagBackendOpen
	tagFetchError
	tagVCLReturn
	tagCount
)

// tagWidth is the width to which varnishlog pads a tag.
const tagWidth = 14

var (
	errLogLine   = errors.New("expected a line of varnishlog: a << group header >>, or a tag and its text")
	errBegin     = errors.New("record Begin or Link: expected a type, an id and a reason")
	errTimestamp = errors.New("record Timestamp: expected a label and three numbers")
	errStatus    = errors.New("record RespStatus or BerespStatus: expected an integer")
)

func parseTag(name []byte) tag {
	switch string(name) {
	case "Begin":
		return tagBegin
	case "Link":
		return tagLink
	case "End":
		return tagEnd
	case "Timestamp":
		return tagTimestamp
	case "ReqMethod", "BereqMethod":
		return tagMethod
	case "ReqURL", "BereqURL":
		return tagURL
	case "RespStatus", "BerespStatus":
		return tagStatus
	case "ReqHeader", "BereqHeader":
		return tagRequestHeader
	case "RespHeader", "BerespHeader":
		return tagResponseHeader
	case "VCL_Log":
		return tagVCLLog
	case "VCL_call":
		return tagVCLCall
	case "VCL_Error":
		return tagVCLError
	case "VCL_return":
		return tagVCLReturn
	case "Hit":
		return tagHit
	case "BackendOpen":
		return tagBackendOpen
	case "FetchError":
		return tagFetchError
	}
	return tagOther
}

func (f *logFormat) Decode(line []byte, r *parsers.Record) error {
	r.Reset()
	l := r.Link[logLine]()
	if hasPrefix(line, "*") {
		return decodeGroupHeader(line, l)
	}
	id, name, text, ok := splitLine(line)
	if !ok {
		if isToolMessage(line) {
			return parsers.ErrSkipped
		}
		return errLogLine
	}
	l.transactionID, l.tag, l.text = id, parseTag(name), text
	switch l.tag {
	case tagBegin, tagLink:
		return decodeLink(text, l)
	case tagTimestamp:
		return decodeTimestamp(text, r, l)
	case tagStatus:
		l.isBackendStatus = name[0] == 'B'
		if l.status, ok = parseUnsigned(text); !ok {
			return errStatus
		}
	case tagRequestHeader:
		decodeNamed(f.requestHeaders, l)
	case tagResponseHeader:
		decodeNamed(f.responseHeaders, l)
	case tagVCLLog:
		decodeNamed(f.vclLogs, l)
	}
	return nil
}

// decodeGroupHeader reads a line such as "**  << BeReq    >> 32770".
func decodeGroupHeader(line []byte, l *logLine) error {
	_, text := cutWord(line)
	end := bytes.LastIndexByte(text, '>')
	id, ok := parseUnsigned(text[end+1:])
	if !ok || end < 0 || !hasPrefix(text[skipSpaces(text, 0):], "<< ") {
		return errLogLine
	}
	l.transactionID, l.tag = id, tagGroupHeader
	return nil
}

// currentGroupID is the transaction id of a line that belongs to the preceding group
// header. It is not 0, which raw grouping uses for records outside any transaction.
const currentGroupID = 1<<64 - 1

// splitLine splits a record into id, tag name and text. A grouped record starts with
// its depth, as in "--" or "-4-". With raw grouping or -v, the id precedes the tag and
// the side follows it.
func splitLine(line []byte) (id uint64, name, text []byte, ok bool) {
	i := 0
	for i < len(line) && line[0] == '-' && (line[i] == '-' || line[i]-'0' <= 9) {
		i++
	}
	hasDepth := i > 0
	i = skipSpaces(line, i)
	start := i
	for ; i < len(line) && line[i]-'0' <= 9 && i-start < 18; i++ {
		id = id*10 + uint64(line[i]-'0')
	}
	hasID := i > start
	start = skipSpaces(line, i)
	if !hasDepth && !hasID || start == len(line) || line[start-1] != ' ' || line[start]-'A' > 'Z'-'A' {
		return 0, nil, nil, false
	}
	for i = start; i < len(line) && nameBytes[line[i]]; {
		i++
	}
	if i < len(line) && line[i] != ' ' {
		return 0, nil, nil, false
	}
	name, text = line[start:i], line[skipSpaces(line, i):]
	if !hasID {
		return currentGroupID, name, text, true
	}
	side, text := cutWord(text)
	return id, name, text, len(side) == 1 && (side[0] == 'b' || side[0] == 'c' || side[0] == '-')
}

// nameBytes holds the bytes of tags and reasons.
var nameBytes = func() (set [256]bool) {
	for _, c := range "_0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz" {
		set[c] = true
	}
	return set
}()

// isName reports whether word is a valid reason for a transaction that a VMOD created.
func isName(word []byte) bool {
	for _, c := range word {
		if !nameBytes[c] {
			return false
		}
	}
	return word[0] > '9'
}

func skipSpaces(b []byte, i int) int {
	for i < len(b) && b[i] == ' ' {
		i++
	}
	return i
}

func parseUnsigned(text []byte) (uint64, bool) {
	n, ok := format.ParseNumber(bytes.TrimSpace(text), format.Int)
	return uint64(n), ok && n >= 0
}

// parseUnixTime parses an absolute timestamp as Unix nanoseconds, or returns 0.
func parseUnixTime(text []byte) int64 {
	if n, ok := format.ParseNumber(text, format.Decimal); ok {
		return max(n, 0)
	}
	return 0
}

// decodeLink reads a Begin or a Link, such as "bereq 16 retry".
func decodeLink(text []byte, l *logLine) error {
	side, text := cutWord(text)
	number, text := cutWord(text)
	reason, _ := cutWord(text)
	id, ok := parseUnsigned(number)
	if !ok || len(reason) == 0 {
		return errBegin
	}
	k := parseKind(reason)
	if k == kindUnknown && string(side) == "bereq" {
		k = kindPass
	}
	l.kind, l.linkedID = k, id
	return nil
}

// decodeTimestamp reads "Label: time, since the start, since the last".
func decodeTimestamp(text []byte, r *parsers.Record, l *logLine) error {
	label, text := cutWord(text)
	label = bytes.TrimSuffix(label, []byte(":"))
	labelIndex := labelStart
	for labelIndex < labelCount && string(label) != timestampLabels[labelIndex] {
		labelIndex++
	}
	switch {
	case labelIndex < labelCount:
		first, text := cutWord(text)
		second, _ := cutWord(text)
		offset, ok := format.ParseNumber(second, format.Decimal)
		if !ok || offset == unset {
			return errTimestamp
		}
		l.label, l.offset, l.text = labelIndex, offset, first
		// Only a closing timestamp advances the log time: the others can be hours old.
		if labelIndex >= labelBerespBody {
			r.End = parseUnixTime(first)
		}
	case string(label) == "Waitinglist":
		l.tag = tagWaited
	case string(label) == "Reset":
		l.tag = tagReset
	default:
		l.tag = tagOther
	}
	return nil
}

func decodeNamed(names []recordName, l *logLine) {
	fields, value := matchName(names, l.text)
	if l.tag = tagOther; len(value) > 0 {
		l.tag, l.fields, l.text = tagNamed, fields, value
	}
}
