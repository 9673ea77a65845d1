package envoy

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"strconv"

	"github.com/buger/jsonparser"

	"retry-exporter/parsers/format"
)

const unescapeBufferSize = 16 << 10

var (
	errNotJSON     = errors.New("the line is not one JSON object")
	errKeyMismatch = errors.New("the line's keys do not match the format")
	errUnknownKey  = errors.New("the line has a key that the format lacks")
)

type jsonScanner struct {
	*jsonSyntax
	template scanner
	state    []nodeState
	// unescaped is only ever appended to, and replaced when full, since records
	// point into it.
	unescaped []byte

	// The state of the current scan.
	values *fieldValues
	// hasEscapes is true if the line contains a backslash.
	hasEscapes bool
	strict     bool
	lineNumber uint64
	keyCount   int
	scanError  error
}

type nodeState struct {
	// first and next are the node's first member and next sibling in the latest line.
	// One writer uses a constant key order, so they save a map lookup per key.
	first, next *node
	// lastLineNumber is the number of the latest line that contained the node.
	lastLineNumber  uint64
	embeddedScanner scanner
}

func (s *jsonSyntax) newScanner() scanner {
	j := &jsonScanner{jsonSyntax: s, state: make([]nodeState, len(s.nodes))}
	if s.template != nil {
		j.template = s.template.newScanner()
	}
	for i, n := range s.nodes {
		if n.embeddedSyntax != nil {
			j.state[i].embeddedScanner = n.embeddedSyntax.newScanner()
		}
	}
	return j
}

func (s *jsonScanner) scan(line []byte, values *fieldValues, strict bool) error {
	err := s.scanJSON(line, values, strict)
	if err != nil && s.template != nil && s.template.scan(line, values, strict) == nil {
		return nil
	}
	return err
}

func (s *jsonScanner) scanJSON(line []byte, values *fieldValues, strict bool) error {
	*values = unsetFieldValues
	s.values, s.strict, s.keyCount, s.scanError = values, strict, 0, nil
	s.hasEscapes = bytes.IndexByte(line, '\\') >= 0
	s.lineNumber++
	end, err := s.scanObject(s.nodes[0], line)
	switch {
	case s.scanError != nil:
		return s.scanError
	case err != nil || string(bytes.TrimSpace(line[end:])) != "}":
		return errNotJSON
	}
	for _, n := range s.required {
		if s.state[n.index].lastLineNumber != s.lineNumber {
			return fmt.Errorf("key %q is missing", n.path)
		}
	}
	// omit_empty_values omits keys, but never this many.
	if s.keyCount == 0 || strict && s.keyCount < len(s.nodes)/3 {
		return errKeyMismatch
	}
	return nil
}

// scanObject scans an object's members and returns the end index of the last.
func (s *jsonScanner) scanObject(n *node, data []byte) (end int, err error) {
	expected := &s.state[n.index].first
	err = jsonparser.ObjectEach(data, func(key, value []byte, kind jsonparser.ValueType, offset int) error {
		end = offset
		member := *expected
		if member == nil || member.key != string(key) {
			if member = n.members[string(key)]; member == nil {
				return s.handleUnknownKey(s.isDetected && isKnownKey(key))
			}
			*expected = member
		}
		expected = &s.state[member.index].next
		return s.scanValue(member, value, kind)
	})
	return end, err
}

func (s *jsonScanner) handleUnknownKey(isReadable bool) error {
	if s.strict || isReadable {
		s.scanError = errUnknownKey
	}
	return s.scanError
}

func (s *jsonScanner) scanValue(n *node, value []byte, kind jsonparser.ValueType) error {
	state := &s.state[n.index]
	if state.lastLineNumber == s.lineNumber {
		return s.setScanError(n, errors.New("duplicate key in the line"))
	}
	state.lastLineNumber = s.lineNumber
	s.keyCount++
	nested := kind == jsonparser.Object || kind == jsonparser.Array
	switch {
	case kind == jsonparser.Null:
	case nested && (n.field != fieldIgnored || n.embeddedSyntax != nil):
		return s.setScanError(n, errors.New("expected a string or a number"))
	case n.field != fieldIgnored:
		s.setField(n.field, value)
	case n.embeddedSyntax != nil:
		if err := state.embeddedScanner.scan(s.unescape(value), s.values, s.strict); err != nil {
			return s.setScanError(n, err)
		}
	case kind == jsonparser.Object && n.members != nil:
		_, err := s.scanObject(n, value)
		return err
	case kind == jsonparser.Array && n.elements != nil:
		return s.scanArray(n, value)
	}
	return nil
}

func (s *jsonScanner) setField(f field, value []byte) {
	switch {
	case format.IsUnset(value):
	case f.isNumber():
		s.values.values[f], s.values.numbers[f] = value, parseJSONNumber(value)
	default:
		s.values.values[f] = s.unescape(value)
	}
}

// parseJSONNumber parses an integer, or returns math.MaxInt64 if b is invalid. Envoy
// stores JSON numbers as doubles, so one may be written as 12.0 or 1e+06.
func parseJSONNumber(b []byte) int64 {
	if n, ok := format.ParseNumber(b, format.Int); ok {
		return n
	}
	if x, err := strconv.ParseFloat(string(b), 64); err == nil && x >= 0 && x == float64(int64(x)) {
		return int64(x)
	}
	return math.MaxInt64
}

func (s *jsonScanner) scanArray(n *node, data []byte) error {
	var firstErr error
	index := 0
	_, err := jsonparser.ArrayEach(data, func(value []byte, kind jsonparser.ValueType, _ int, _ error) {
		switch {
		case firstErr != nil:
		case index >= len(n.elements):
			firstErr = s.handleUnknownKey(false)
		default:
			firstErr = s.scanValue(n.elements[index], value, kind)
		}
		index++
	})
	return errors.Join(firstErr, err)
}

// setScanError stores err in s.scanError, to distinguish it from jsonparser's errors.
func (s *jsonScanner) setScanError(n *node, err error) error {
	s.scanError = fmt.Errorf("key %q: %w", n.path, err)
	return s.scanError
}

// unescape decodes a JSON string. An invalid escape comes from a text template, whose
// values are not escaped, so value is then returned unchanged.
func (s *jsonScanner) unescape(value []byte) []byte {
	if !s.hasEscapes || bytes.IndexByte(value, '\\') < 0 {
		return value
	}
	if len(s.unescaped) < len(value) {
		s.unescaped = make([]byte, max(len(value), unescapeBufferSize))
	}
	text, err := jsonparser.Unescape(value, s.unescaped)
	if err != nil {
		return value
	}
	s.unescaped = s.unescaped[len(text):]
	return text
}
