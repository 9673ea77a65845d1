package format

import (
	"bytes"
	"errors"
	"slices"
	"strings"
)

// Internal kinds, which Compile assigns.
const (
	// fixedLayout is a field with a layout.
	fixedLayout = AddressList + 1 + iota
	// quotedText is Text that ends at the first unescaped quote.
	quotedText
	// tabbedText is Text that ends at the first tab.
	tabbedText
)

// maxBacktrackFactor bounds the work on one line, as a multiple of its length.
const maxBacktrackFactor = 64

// noMatch is the end index of a value that does not match.
const noMatch = -1

var errPrefix = errors.New("the line does not start with the format's prefix")

// field is a step and its value in the current line.
type field struct {
	step
	next, previous *field

	start, end int
	num        int64
	// itemStart and itemEnd are a list's index range in Matcher.items.
	itemStart, itemEnd int
	// minEnd is the lowest end index that has not failed yet. Matching after an end
	// index is independent of the start index, so no end index is tried twice.
	minEnd int
}

// Matcher matches lines against one template, and holds the values of the
// last. A slot that no field fills stays unset.
type Matcher struct {
	prefix literal
	fields []field
	slots  []*field
	// trailingSpaces is the spaces that end the format.
	trailingSpaces string

	line   []byte
	padded []byte
	items  []Item
	// listLength is the length of the line's first list.
	listLength int

	// furthestFailure is the furthest field that failed, or nil.
	furthestFailure *field
	// backtrackBudget is the number of bytes that may still be rescanned.
	backtrackBudget int
}

// NewMatcher returns a matcher for one goroutine.
func (t *Template) NewMatcher() *Matcher {
	m := &Matcher{prefix: newLiteral(t.prefix, maskExactByte), fields: make([]field, len(t.steps)), slots: make([]*field, t.slotCount)}
	last := t.steps[len(t.steps)-1].literal.text
	m.trailingSpaces = last[len(strings.TrimRight(last, " ")):]
	unset := &field{num: Unset}
	for slot := range m.slots {
		m.slots[slot] = unset
	}
	for i, s := range t.steps {
		f := &m.fields[i]
		f.step, f.num, m.slots[s.slot] = s, Unset, f
		if i > 0 {
			f.previous, m.fields[i-1].next = &m.fields[i-1], f
		}
	}
	return m
}

// Bytes returns a slot's raw value.
func (m *Matcher) Bytes(slot int) []byte {
	f := m.slots[slot]
	return m.line[f.start:f.end]
}

// Text is like Bytes, but returns nil for an unset value.
func (m *Matcher) Text(slot int) []byte {
	f := m.slots[slot]
	if f.end == f.start || f.end == f.start+1 && m.line[f.start] == '-' {
		return nil
	}
	return m.line[f.start:f.end]
}

// Num returns the number in an Int or Decimal slot, or Unset.
func (m *Matcher) Num(slot int) int64 { return m.slots[slot].num }

// Items returns the elements of a list. An unset list has one, which is unset.
func (m *Matcher) Items(slot int) []Item {
	f := m.slots[slot]
	return m.items[f.itemStart:f.itemEnd]
}

// ItemBytes returns the raw text of a list element.
func (m *Matcher) ItemBytes(item Item) []byte { return m.line[item.Start:item.End] }

// NumAt returns the number at index of the list in slot, or Unset.
func (m *Matcher) NumAt(slot, index int) int64 {
	if f := m.slots[slot]; f.itemStart+index < f.itemEnd {
		return m.items[f.itemStart+index].Num
	}
	return Unset
}

// Match matches line against the template. If a field does not match, it backtracks to
// the next occurrence of the literal that ended the latest Text or Word. The error
// names the furthest field reached, and contains no text of line.
func (m *Matcher) Match(line []byte) error {
	m.line = line
	if cap(line)-len(line) < wordSize {
		line = m.padLine(line, "")
	}
	err := m.matchPadded(line)
	if err != nil {
		// Editors, terminals and log shippers add and drop spaces at a line's end.
		text := bytes.TrimRight(m.line, " ")
		if len(text)+len(m.trailingSpaces) != len(m.line) && m.matchPadded(m.padLine(text, m.trailingSpaces)) == nil {
			return nil
		}
	}
	return err
}

// padLine returns a copy of text and suffix with spare capacity for loadWord.
func (m *Matcher) padLine(text []byte, suffix string) []byte {
	m.padded = slices.Grow(append(append(m.padded[:0], text...), suffix...), wordSize)
	return m.padded
}

func (m *Matcher) matchPadded(line []byte) error {
	m.items = m.items[:0]
	if !m.prefix.matchesAt(line, 0) {
		return errPrefix
	}
	failed := m.matchFields(line, &m.fields[0], len(m.prefix.text))
	if failed == nil {
		return nil
	}
	m.furthestFailure, m.backtrackBudget = failed, maxBacktrackFactor*len(line)
	for failed != nil {
		backtrackField := m.backtrack(failed)
		if backtrackField == nil {
			break
		}
		failed = m.matchFields(line, backtrackField, backtrackField.start)
	}
	for i := range m.fields {
		m.fields[i].minEnd = 0
	}
	if failed != nil {
		return m.furthestFailure.mismatchError
	}
	return nil
}

// matchFields matches f and the following fields at b[pos:]. It returns the first
// field that does not match, or nil.
func (m *Matcher) matchFields(b []byte, f *field, pos int) *field {
	for {
		f.start = pos
		switch f.kind {
		case quotedText:
			pos = findUnescapedQuote(b, pos)
		case Text:
			pos = f.findTextEnd(b)
		case tabbedText:
			if n := bytes.IndexByte(b[pos:], '\t'); n >= 0 {
				pos += n
			} else {
				pos = len(b)
			}
		case Word:
			if pos = f.findWordEnd(b); f.start == 0 && pos > 0 && hasFileNamePrefix(b[:pos]) {
				pos = noMatch
			}
		case Int:
			f.num, pos = scanInt(b, pos)
		case Decimal:
			f.num, pos = scanDecimal(b, pos)
		case fixedLayout:
			if pos += len(f.layout.text); !f.layout.matchesAt(b, f.start) {
				pos = noMatch
			}
		default:
			pos = m.scanList(f, b)
		}
		if f.end = pos; pos == noMatch || !f.literal.matchesAt(b, pos) {
			return f
		}
		if pos += len(f.literal.text); f.next == nil {
			break
		}
		f = f.next
	}
	if pos != len(b) {
		return f
	}
	return nil
}

// backtrack returns the latest field, up to the failed field f, that can end at a
// later index, or nil.
func (m *Matcher) backtrack(f *field) *field {
	if f.index > m.furthestFailure.index {
		m.furthestFailure = f
	}
	scanEnd := f.end
	if scanEnd == noMatch {
		if scanEnd = len(m.line); f.kind == Word || f.kind == fixedLayout {
			scanEnd = f.start // These kinds fail without scanning further.
		}
		f = f.previous
	}
	for f != nil && !f.canBacktrack {
		f = f.previous
	}
	if f == nil {
		return nil
	}
	if m.backtrackBudget -= max(scanEnd-f.end, 1); m.backtrackBudget < 0 {
		return nil
	}
	f.minEnd, m.items = f.end+1, m.items[:0]
	if f.previousList >= 0 {
		m.items = m.items[:m.fields[f.previousList].itemEnd]
	}
	return f
}

func (f *field) findWordEnd(b []byte) int {
	if f.minEnd > f.start && (f.minEnd > len(b) || isWordDelimiter(b[f.minEnd-1])) {
		return noMatch
	}
	return scanUntil(b, max(f.start, f.minEnd), &f.delimiters)
}

func (f *field) findTextEnd(b []byte) int {
	from := max(f.start, f.minEnd)
	switch {
	case from > len(b) || f.rejectsQuotes && findUnescapedQuote(b, f.start) != noMatch:
		return noMatch
	case f.delimiter == '\n':
		return len(b)
	}
	n := bytes.IndexByte(b[from:], f.delimiter)
	// A value that is extended over a quote would swallow a line that was written onto this one.
	if n < 0 || from > f.start && f.escapesQuotes && findUnescapedQuote(b[:from+n], from-1) != noMatch {
		return noMatch
	}
	return from + n
}
