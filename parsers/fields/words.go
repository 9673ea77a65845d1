package fields

import (
	"bytes"

	"retry-exporter/parsers/format"
)

const (
	maxKeyLength = 128
	// maxBracketedLength bounds the search for a closing bracket.
	maxBracketedLength = 256
)

// splitWords splits a line of the style Spaced.
func (s *Splitter) splitWords(line []byte) bool {
	if len(line) == 0 || isBlank(line[0]) {
		return false
	}
	for i := 0; i < len(line); i = skipBlanks(line, i) {
		f := Field{Start: i}
		if keyEnd := findKeyEnd(line, i, '='); keyEnd > 0 {
			f.Key, f.Start = line[i:keyEnd], keyEnd+1
		}
		if i = f.scanValue(line); i < 0 || len(s.Fields) == format.MaxFields {
			return false
		}
		s.Fields = append(s.Fields, f)
	}
	return true
}

// scanValue sets the extent of the value at f.Start. It returns the index after the field, or
// -1 if a quote is not closed.
func (f *Field) scanValue(line []byte) int {
	rest := line[f.Start:]
	switch {
	case bytes.HasPrefix(rest, []byte(`"`)):
		if f.End = findClosingQuote(line, f.Start+1); f.End < 0 {
			return -1
		}
		f.Enclosure = '"'
	case bytes.HasPrefix(rest, []byte("[")):
		// The bracket of an IPv6 address is followed by its port.
		if n := bytes.IndexByte(rest[:min(len(rest), maxBracketedLength)], ']'); n > 0 && isFieldEnd(line, f.Start+n+1) {
			f.End, f.Enclosure = f.Start+n, '['
		}
	}
	if f.Enclosure != 0 {
		f.Start++
		return findWordEnd(line, f.End)
	}
	end := findBareValueEnd(line, f.Start, len(f.Key) > 0)
	if f.End = end; len(f.Key) > 0 && end > f.Start && end < len(line) && isPairSeparator(line[end-1]) {
		f.End--
	}
	return end
}

// findClosingQuote returns the index of the first unescaped quote in line[start:] that ends a
// field, or -1. Envoy does not escape the quotes in a value.
func findClosingQuote(line []byte, start int) int {
	for i := start; ; i++ {
		n := bytes.IndexByte(line[i:], '"')
		if n < 0 {
			return -1
		}
		i += n
		if backslashCount := i - start - len(bytes.TrimRight(line[start:i], `\`)); backslashCount%2 == 0 && isFieldEnd(line, i+1) {
			return i
		}
	}
}

// findBareValueEnd returns the end of a value with no quotes. It includes the further elements
// of an Nginx list and, if isKeyed, every word up to the next key.
func findBareValueEnd(line []byte, start int, isKeyed bool) int {
	end := findWordEnd(line, start)
	for {
		next := skipBlanks(line, end)
		if next == len(line) || line[next] == '"' || findKeyEnd(line, next, '=') > 0 {
			return end
		}
		nextEnd := findWordEnd(line, next)
		isListSeparator := end > start && (line[end-1] == ',' || bytes.HasSuffix(line[start:end], []byte(" :"))) || string(line[next:nextEnd]) == ":"
		if !isListSeparator && (!isKeyed || line[next] == '[') {
			return end
		}
		end = nextEnd
	}
}

// findKeyEnd returns the index of the separator after a key at line[start:], or -1.
func findKeyEnd(line []byte, start int, separator byte) int {
	i := start
	for i < len(line) && keyBytes[line[i]] {
		i++
	}
	if i == start || i == len(line) || i-start > maxKeyLength || line[i] != separator || line[start] <= '9' {
		return -1
	}
	return i
}

var keyBytes = func() (set [256]bool) {
	for _, c := range "_-.@0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz" {
		set[c] = true
	}
	return set
}()

// AppendNormalizedKey appends key in lower case and without punctuation, so that upstream_addr,
// upstreamAddr and upstream.addr are one key.
func AppendNormalizedKey[T string | []byte](dst []byte, key T) []byte {
	for i := range len(key) {
		if c := key[i]; c-'0' <= 9 {
			dst = append(dst, c)
		} else if c |= 0x20; c-'a' <= 'z'-'a' {
			dst = append(dst, c)
		}
	}
	return dst
}

func isBlank(c byte) bool { return c == ' ' || c == '\t' }

func isPairSeparator(c byte) bool { return c == ',' || c == ';' }

// isFieldEnd reports whether a field can end before line[i].
func isFieldEnd(line []byte, i int) bool {
	if i < len(line) && isPairSeparator(line[i]) {
		i++
	}
	return i == len(line) || isBlank(line[i])
}

func skipBlanks(line []byte, i int) int {
	for i < len(line) && isBlank(line[i]) {
		i++
	}
	return i
}

func findWordEnd(line []byte, i int) int {
	for i < len(line) && !isBlank(line[i]) {
		i++
	}
	return i
}
