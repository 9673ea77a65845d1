package format

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"slices"
	"unsafe"
)

// Literals are compared one machine word at a time, since most are too short to
// amortize a function call.
const wordSize = 8

// loadWord returns the word at b[i:], for i from 0 to len(b). It reads past len(b)
// into capacity that Match guarantees, so callers must ignore those bytes. A bounds
// check here adds 10% to the cost of a match.
func loadWord(b []byte, i int) uint64 {
	return binary.LittleEndian.Uint64((*[wordSize]byte)(unsafe.Add(unsafe.Pointer(unsafe.SliceData(b)), i))[:])
}

// findUnescapedQuote returns the index of the first unescaped quote in b[start:], or
// noMatch.
func findUnescapedQuote(b []byte, start int) int {
	const lowBits, highBits = 0x0101010101010101, 0x8080808080808080
	for i := start; i < len(b); i++ {
		// Most values end within one word. Subtracting 1 from each byte borrows first at a
		// zero byte.
		w := loadWord(b, i) ^ '"'*lowBits
		n := bits.TrailingZeros64((w-lowBits)&^w&highBits) / 8
		if n == wordSize {
			n = bytes.IndexByte(b[i:], '"')
		}
		if i += n; n < 0 || i >= len(b) {
			break
		}
		escapeStart := i
		for escapeStart > start && b[escapeStart-1] == '\\' {
			escapeStart--
		}
		if (i-escapeStart)&1 == 0 {
			return i
		}
	}
	return noMatch
}

// delimiterSet is true for each byte that ends a value.
type delimiterSet [256]bool

// newDelimiterSet returns the word delimiters plus extraDelimiters.
func newDelimiterSet(extraDelimiters ...byte) (s delimiterSet) {
	for c := range s {
		s[c] = isWordDelimiter(byte(c)) || slices.Contains(extraDelimiters, byte(c))
	}
	return s
}

// scanUntil returns the index of the first delimiter in b[i:], or len(b).
func scanUntil(b []byte, i int, s *delimiterSet) int {
	for uint(i) < uint(len(b)) && !s[b[i]] {
		i++
	}
	return i
}

func isWordDelimiter(c byte) bool { return c == ' ' || c == '"' || c == '\t' }

// literal is fixed text, or the fixed layout of a value.
type literal struct {
	text string
	head maskedWord
	tail []maskedWord
}

type maskedWord struct{ expected, mask uint64 }

// newLiteral returns a literal in which each byte c of text matches the bytes that
// equal it under mask(c).
func newLiteral(text string, mask func(c byte) byte) literal {
	words := make([]maskedWord, max((len(text)+wordSize-1)/wordSize, 1))
	for i := range len(text) {
		w, shift := &words[i/wordSize], i%wordSize*8
		w.expected |= uint64(text[i]&mask(text[i])) << shift
		w.mask |= uint64(mask(text[i])) << shift
	}
	return literal{text: text, head: words[0], tail: words[1:]}
}

func maskExactByte(byte) byte { return 0xff }

// maskLayoutByte makes '?' match any byte, and '0' match 0x30 to 0x3f: the digits, and
// six characters that the value's own parser then rejects.
func maskLayoutByte(c byte) byte {
	switch c {
	case '?':
		return 0
	case '0':
		return 0xf0
	}
	return 0xff
}

// matchesAt reports whether b[i:] starts with the literal.
func (l *literal) matchesAt(b []byte, i int) bool {
	if len(b)-i < len(l.text) {
		return false
	}
	difference := loadWord(b, i)&l.head.mask ^ l.head.expected
	for _, w := range l.tail {
		i += wordSize
		difference |= loadWord(b, i)&w.mask ^ w.expected
	}
	return difference == 0
}
