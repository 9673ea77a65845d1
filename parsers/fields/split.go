// Package fields splits a line into its fields without knowing its format: the members of a
// JSON object, LTSV fields, or words that may be key=value pairs. Formats are inferred from
// these fields, and lines are read by key through them.
package fields

import (
	"bytes"
	"errors"

	"github.com/buger/jsonparser"

	"retry-exporter/parsers/format"
)

// maxDepth is the nesting below which a JSON object is one opaque value.
const maxDepth = 8

var errTooManyFields = errors.New("too many fields")

// Style is the syntax that separates a line's fields.
type Style uint8

// The styles.
const (
	Spaced Style = iota
	JSON
	LTSV
)

// Field is one value of a line.
type Field struct {
	// Key is empty for a positional field. Nested JSON keys are joined with dots.
	Key []byte
	// Start and End delimit the value, without its quotes or brackets.
	Start, End int
	// Enclosure is the quote or bracket before Start, or 0.
	Enclosure byte
	isNull    bool
}

// GetValue returns the field's value in line, with its escapes. A JSON null is empty.
func (f *Field) GetValue(line []byte) []byte {
	if f.isNull {
		return nil
	}
	return line[f.Start:f.End]
}

// Splitter holds the fields of the latest line. Its zero value is ready for use.
type Splitter struct {
	Style  Style
	Fields []Field

	nestedKeys []byte
}

// DetectStyle returns the style of line, from its first field.
func DetectStyle(line []byte) Style {
	if rest, isObject := bytes.CutPrefix(line, []byte("{")); isObject && bytes.HasPrefix(rest[skipBlanks(rest, 0):], []byte(`"`)) {
		return JSON
	}
	// A dot or a space indicates the prefix of grep or of a syslog daemon.
	if end := findKeyEnd(line, 0, ':'); end > 0 && bytes.IndexByte(line[:end], '.') < 0 && bytes.IndexByte(line, '\t') > 0 && line[end+1] != ' ' {
		return LTSV
	}
	return Spaced
}

// Split sets s.Style and s.Fields. It returns false if line is malformed or has more than
// [format.MaxFields] fields.
func (s *Splitter) Split(line []byte) bool {
	s.Style, s.Fields, s.nestedKeys = DetectStyle(line), s.Fields[:0], s.nestedKeys[:0]
	switch s.Style {
	case JSON:
		end, err := s.splitObject(line, 0, nil, 0)
		return err == nil && string(bytes.TrimSpace(line[end:])) == "}"
	case LTSV:
		return s.splitLTSV(line)
	default:
		return s.splitWords(line)
	}
}

// splitObject adds the members of object, which is at index base of the line, and returns
// the end index in object of the last.
func (s *Splitter) splitObject(object []byte, base int, parentKey []byte, depth int) (end int, err error) {
	err = jsonparser.ObjectEach(object, func(key, value []byte, kind jsonparser.ValueType, offset int) error {
		if len(s.Fields) == format.MaxFields {
			return errTooManyFields
		}
		// jsonparser may pass key in a temporary buffer.
		keyStart := len(s.nestedKeys)
		if s.nestedKeys = append(s.nestedKeys, parentKey...); depth > 0 {
			s.nestedKeys = append(s.nestedKeys, '.')
		}
		s.nestedKeys = append(s.nestedKeys, key...)
		end = offset
		f := Field{Key: s.nestedKeys[keyStart:], Start: base + end - len(value), End: base + end, isNull: kind == jsonparser.Null}
		switch {
		case kind == jsonparser.String:
			f.Start, f.End, f.Enclosure = f.Start-1, f.End-1, '"'
		case kind == jsonparser.Object && depth < maxDepth && len(f.Key) <= maxKeyLength:
			_, err := s.splitObject(value, f.Start, f.Key, depth+1)
			return err
		}
		s.Fields = append(s.Fields, f)
		return nil
	})
	return end, err
}

func (s *Splitter) splitLTSV(line []byte) bool {
	for start := 0; start < len(line); {
		keyEnd, end := findKeyEnd(line, start, ':'), len(line)
		if keyEnd < 0 || len(s.Fields) == format.MaxFields {
			return false
		}
		if n := bytes.IndexByte(line[keyEnd:], '\t'); n >= 0 {
			end = keyEnd + n
		}
		f := Field{Key: line[start:keyEnd], Start: keyEnd + 1, End: end}
		if end-f.Start >= len("[]") && line[f.Start] == '[' && line[end-1] == ']' {
			f.Start, f.End, f.Enclosure = f.Start+1, end-1, '['
		}
		s.Fields, start = append(s.Fields, f), end+1
	}
	return true
}
