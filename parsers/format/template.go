// Package format matches log lines against a template of literals and typed
// fields. It serves every proxy's text formats, and JSON whose keys come in a
// fixed order. Each proxy's package turns its own syntax into [Part] values.
package format

import (
	"errors"
	"fmt"
	"strings"
)

// MaxFields is the maximum number of fields in a format.
const MaxFields = 512

// Part is a literal if Name is empty, and a field otherwise.
type Part struct {
	Literal string
	// Name is the field's text in the format, for error messages.
	Name string
	Kind Kind
	// Slot is the index under which a match stores the value, starting at 1. Ignored
	// fields have slot 0.
	Slot int
	// Layout, if set, is the value's fixed-width pattern, such as a timestamp's: '0'
	// matches a digit, '?' any byte, and any other byte itself. Such a field is never
	// unset, and its Kind is ignored.
	Layout string
}

// Quotes specifies how a proxy writes a double quote inside a value.
type Quotes bool

const (
	// Escaped quotes follow a backslash or are hex-encoded, so an unescaped quote is
	// never part of a quoted value.
	Escaped Quotes = true
	// Raw quotes are not escaped, so Text can hold any bytes.
	Raw Quotes = false
)

// Template is a compiled format. It is safe for concurrent use.
type Template struct {
	prefix    string
	steps     []step
	slotCount int
}

// step is a field and the literal after it.
type step struct {
	kind Kind
	// delimiter is the literal's first byte, or a line feed if there is no literal.
	delimiter byte
	// rejectsQuotes marks Text that ends the line and cannot hold an unescaped quote.
	rejectsQuotes bool
	// escapesQuotes marks Text in a format whose quotes are Escaped.
	escapesQuotes bool
	// canBacktrack marks a step that has more than one possible end index.
	canBacktrack bool
	// literalHasSeparator marks a list whose literal starts like a separator.
	literalHasSeparator bool
	// isAligned marks a list that must have the length of the line's first list.
	isAligned bool
	// index is the step's index, and previousList that of the preceding list, or -1.
	index, previousList int

	slot          int
	literal       literal
	layout        literal
	name          string
	mismatchError error
	delimiters    delimiterSet
}

// Compile builds a template whose matchers have the slots 1 to slotCount-1. Adjacent
// fields with no delimiter are merged, and must have slot 0.
func Compile(parts []Part, slotCount int, quotes Quotes) (*Template, error) {
	if len(parts) > 2*MaxFields+1 {
		return nil, fmt.Errorf("the format has more than %d fields", MaxFields)
	}
	t := &Template{slotCount: max(slotCount, 1)}
	for _, p := range parts {
		if strings.ContainsAny(p.Literal, "\r\n") {
			return nil, errors.New("the format spans several lines; each request must be logged on one line")
		}
		if err := t.addPart(p); err != nil {
			return nil, err
		}
	}
	if len(t.steps) == 0 {
		return nil, errors.New("the format has no field")
	}
	previousLiteral := t.prefix
	for i := range t.steps {
		s := &t.steps[i]
		s.index = i
		s.prepareMatching(previousLiteral, quotes)
		previousLiteral = s.literal.text
	}
	t.prepareLists()
	return t, nil
}

func (t *Template) addPart(p Part) error {
	n := len(t.steps)
	switch {
	case p.Name == "" && n == 0:
		t.prefix += p.Literal
	case p.Name == "":
		t.steps[n-1].literal = newLiteral(t.steps[n-1].literal.text+p.Literal, maskExactByte)
	case n > 0 && t.steps[n-1].literal.text == "":
		last := &t.steps[n-1]
		if last.slot != 0 || p.Slot != 0 {
			return fmt.Errorf("fields %s and %s need a delimiter", last.name, p.Name)
		}
		*last = step{kind: Text, name: last.name + p.Name}
	default:
		t.steps = append(t.steps, step{kind: p.Kind, slot: p.Slot, layout: newLiteral(p.Layout, maskLayoutByte), name: p.Name})
	}
	return nil
}

func (s *step) prepareMatching(previousLiteral string, quotes Quotes) {
	delimiterName := "the end of the line"
	s.delimiter = '\n'
	if s.literal.text != "" {
		s.delimiter = s.literal.text[0]
		delimiterName = fmt.Sprintf("%q", s.literal.text)
	}
	expected := s.kind.String()
	if s.layout.text != "" {
		s.kind, expected = fixedLayout, "the layout "+s.layout.text
	}
	if s.kind == Text && quotes == Escaped {
		if s.delimiter == '"' {
			s.kind = quotedText
		}
		s.escapesQuotes = true
		// A tab in a value is escaped, so it ends an LTSV field, even the last.
		if s.delimiter == '\t' || s.delimiter == '\n' && strings.HasPrefix(previousLiteral, "\t") {
			s.kind = tabbedText
		}
		s.rejectsQuotes = s.literal.text == "" && !strings.HasSuffix(previousLiteral, `"`)
	}
	s.canBacktrack, s.delimiters = s.kind <= Word, newDelimiterSet(s.delimiter)
	s.mismatchError = fmt.Errorf("field %s: expected %s and then %s", s.name, expected, delimiterName)
}

// IsAdjacent reports whether field parts[i] has no delimiter between it and another
// field. Such a field cannot be parsed, so it must have slot 0.
func IsAdjacent(parts []Part, i int) bool {
	return i > 0 && parts[i-1].Name != "" || i+1 < len(parts) && parts[i+1].Name != ""
}

// Skeleton returns a line of the format in which each field that is read has the value 0, and
// each other field is unset. A field with a layout has that layout as its value.
func (t *Template) Skeleton() string {
	var b strings.Builder
	b.WriteString(t.prefix)
	for i := range t.steps {
		switch s := &t.steps[i]; {
		case s.layout.text != "":
			b.WriteString(s.layout.text)
		case s.slot != 0:
			b.WriteString("0")
		default:
			b.WriteString("-")
		}
		b.WriteString(t.steps[i].literal.text)
	}
	return b.String()
}
