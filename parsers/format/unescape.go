package format

import (
	"bytes"
	"encoding/hex"
	"unicode/utf8"
)

// Unescape decodes, in place, the escapes that Nginx and Varnish write: \xHH, \u00HH
// and a backslash before one character. Other bytes are unchanged.
func Unescape(b []byte) []byte {
	first := bytes.IndexByte(b, '\\')
	if first < 0 {
		return b
	}
	out := b[:first]
	for rest := b[first:]; len(rest) > 0; {
		var code [2]byte
		switch {
		case rest[0] != '\\' || len(rest) == 1:
			out, rest = append(out, rest[0]), rest[1:]
		case rest[1] == 'x' && decodeHex(code[:1], rest[2:]):
			out, rest = append(out, code[0]), rest[4:]
		case rest[1] == 'u' && decodeHex(code[:], rest[2:]):
			out, rest = utf8.AppendRune(out, rune(code[0])<<8|rune(code[1])), rest[6:]
		case escapes[rest[1]] != 0:
			out, rest = append(out, escapes[rest[1]]), rest[2:]
		default:
			out, rest = append(out, rest[0]), rest[1:]
		}
	}
	return out
}

var escapes = [256]byte{'"': '"', '\\': '\\', '/': '/', 'b': '\b', 'f': '\f', 'n': '\n', 'r': '\r', 't': '\t'}

// decodeHex fills dst from the hex digits at the start of src.
func decodeHex(dst, src []byte) bool {
	if len(src) < 2*len(dst) {
		return false
	}
	_, err := hex.Decode(dst, src[:2*len(dst)])
	return err == nil
}

// NormalizeHost lower-cases a Host header in place and drops its port, so that one
// site is one origin.
func NormalizeHost(b []byte) []byte {
	if i := bytes.LastIndexByte(b, ':'); i >= 0 && bytes.IndexByte(b[i:], ']') < 0 {
		b = b[:i]
	}
	for i, c := range b {
		if c-'A' <= 'Z'-'A' {
			b[i] = c + 'a' - 'A'
		}
	}
	return b
}
