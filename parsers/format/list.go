package format

import (
	"bytes"
	"strings"
)

// MaxListLength is the maximum number of elements in a list.
const MaxListLength = 1024

// Item is one element of a list.
type Item struct {
	// Num is the element's number, or Unset.
	Num        int64
	Start, End int32
	// StartsGroup marks an element that follows " : ".
	StartsGroup bool
}

// scanList appends the elements of a list to m.items, and returns its end index. A
// list continues while a separator follows, unless the separator is the field's
// literal.
func (m *Matcher) scanList(f *field, b []byte) int {
	f.itemStart = len(m.items)
	for i, width := f.start, 0; ; i += width {
		m.items = append(m.items, Item{})
		item := &m.items[len(m.items)-1]
		item.Start, item.StartsGroup = int32(i), width == len(" : ")
		switch f.kind {
		case DecimalList:
			item.Num, i = scanDecimal(b, i)
		case IntList:
			item.Num, i = scanInt(b, i)
		default:
			start := i
			if item.Num, i = Unset, scanAddress(b, i, &f.delimiters); f.delimiter == ':' {
				i = findColonAfterAddress(b, start, i)
			}
		}
		item.End, f.itemEnd = int32(i), len(m.items)

		width = measureSeparator(b, i)
		if width == 0 || f.literalHasSeparator && f.literal.matchesAt(b, i) && m.canEndAt(f, i) {
			if f.previousList < 0 {
				m.listLength = f.itemEnd - f.itemStart
			}
			if !m.canEndAt(f, i) {
				return noMatch
			}
			return i
		}
		if f.itemEnd-f.itemStart == MaxListLength {
			return noMatch
		}
	}
}

// canEndAt reports whether list f can end at index end. If a separator is
// indistinguishable from the field's literal, the first list is the shortest for which
// the rest of the line matches, and the other lists have its length.
func (m *Matcher) canEndAt(f *field, end int) bool {
	if f.isAligned {
		return f.itemEnd-f.itemStart == m.listLength
	}
	return end >= f.minEnd
}

// scanAddress reads one element of an AddressList. The brackets of an IPv6
// address never end it.
func scanAddress(b []byte, i int, s *delimiterSet) int {
	if i < len(b) && b[i] == '[' {
		i += 1 + bytes.IndexByte(b[i:min(len(b), i+64)], ']')
	}
	return scanUntil(b, i, s)
}

// findColonAfterAddress returns the end of the address that starts b[start:end], where a
// colon and the next field may follow it.
func findColonAfterAddress(b []byte, start, end int) int {
	hostEnd := start + max(bytes.IndexByte(b[start:end], ']'), 0)
	isSocket := bytes.HasPrefix(b[start:end], []byte("unix:"))
	if isSocket {
		hostEnd = start + len("unix:")
	}
	colon := hostEnd + bytes.IndexByte(b[hostEnd:end], ':')
	if colon < hostEnd {
		return end
	}
	// The digits are a port if the list ends or continues after them. A pool's name has no port.
	if _, portEnd := scanDigits(b, colon+1); !isSocket && portEnd > colon+1 && (portEnd < end && b[portEnd] == ':' || measureSeparator(b, portEnd) > 0) {
		return portEnd
	}
	return colon
}

// measureSeparator returns the width of the list separator at b[i:], or 0.
func measureSeparator(b []byte, i int) int {
	switch w := loadWord(b, i); {
	case w&0xffff == ','|' '<<8 && i+2 <= len(b):
		return 2
	case w&0xffffff == ' '|':'<<8|' '<<16 && i+3 <= len(b):
		return 3
	}
	return 0
}

// prepareLists marks the lists whose end is ambiguous in the format.
func (t *Template) prepareLists() {
	previousList, isAmbiguous := -1, false
	for i := range t.steps {
		s := &t.steps[i]
		if s.previousList = previousList; s.kind < IntList || s.kind > AddressList {
			continue
		}
		isSeparator := s.literal.text == ", " || s.literal.text == " : "
		s.literalHasSeparator = strings.HasPrefix(s.literal.text, ", ") || strings.HasPrefix(s.literal.text, " : ")
		isAmbiguous = isAmbiguous || isSeparator
		s.canBacktrack, s.isAligned = previousList < 0 && isSeparator, previousList >= 0 && isAmbiguous
		if s.delimiters = newDelimiterSet(',', s.delimiter); s.delimiter == ':' || s.delimiter == '.' {
			s.delimiters = newDelimiterSet(',')
		}
		previousList = i
	}
}
