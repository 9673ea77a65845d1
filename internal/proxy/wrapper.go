package proxy

import (
	"bytes"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/buger/jsonparser"

	"retry-exporter/parsers/fields"
)

const (
	maxPrefixWords  = 24
	maxPrefixLength = 1024
	// maxEnvelopes is the number of envelopes that may enclose one another, and maxEnvelopeDepth
	// the nesting of the field that holds the line.
	maxEnvelopes     = 2
	maxEnvelopeDepth = 4
	// minWrappedLength is less than the length of any access log line.
	minWrappedLength = 16

	escapeByte = 0x1b
)

// wrapper is what other programs have put around a proxy's line. It is empty for a bare line.
type wrapper struct {
	// envelopes holds the path of one field for each JSON object, the outermost first.
	envelopes [][]string
	// prefixWords is the number of words before the line, inside the envelopes.
	prefixWords int
}

func (w wrapper) isEmpty() bool { return len(w.envelopes) == 0 && w.prefixWords == 0 }

func (w wrapper) String() string { return fmt.Sprintf("%q %d", w.envelopes, w.prefixWords) }

// unwrapper holds the memory in which the strings of envelopes are unescaped.
type unwrapper [maxEnvelopes][]byte

// unwrapLine returns the text inside w, or nil if line has no such wrapper. The text may be empty. It is
// a part of line if isInLine is true, and otherwise valid until the next call.
func (u *unwrapper) unwrapLine(w *wrapper, line []byte) (text []byte, isInLine bool) {
	text, isInLine = line, true
	for i, path := range w.envelopes {
		value, kind, _, err := jsonparser.Get(findObject(text), path...)
		if err != nil || kind != jsonparser.String && kind != jsonparser.Object {
			return nil, false
		}
		if text = value; kind == jsonparser.String && bytes.IndexByte(value, '\\') >= 0 {
			u[i], isInLine = slices.Grow(u[i][:0], len(value)+8), false
			if text, err = jsonparser.Unescape(value, u[i][:len(value)]); err != nil {
				return nil, false
			}
			text = text[:len(bytes.TrimRight(text, "\r\n"))]
		}
	}
	for range w.prefixWords {
		text = skipPrefixWord(text)
	}
	return text, isInLine
}

// findObject returns line from its first JSON object, or nil.
func findObject(line []byte) []byte {
	if fields.DetectStyle(line) == fields.JSON {
		return line
	}
	if i := bytes.Index(line, []byte(`{"`)); i >= 0 {
		return line[i:]
	}
	return nil
}

// skipPrefixWord returns text after its first word and the blanks that follow, or nil if that word
// cannot be part of a prefix. A word ends at a blank, a colon, a bar, a closing bracket or a
// terminal's color code. Only brackets can enclose a quote, so that a whole line, which has
// quotes, is never the prefix of a line that was written onto its end.
func skipPrefixWord(text []byte) []byte {
	if bytes.HasPrefix(text, []byte(`{"`)) {
		return nil
	}
	depth, isColorCode := 0, false
	for i, c := range text[:min(len(text), maxPrefixLength)] {
		isEnd := false
		switch {
		case isColorCode || c == escapeByte:
			isColorCode, isEnd = c != 'm', c == 'm'
		case c == '[' || c == '{':
			depth++
		case depth > 0:
			if c == ']' || c == '}' {
				depth, isEnd = depth-1, true
			}
		case c == '"':
			return nil
		default:
			isEnd = c == ' ' || c == '\t' || c == ':' || c == '|' || c == '>'
		}
		if isEnd && depth == 0 {
			rest := text[i+1:]
			return rest[len(rest)-len(bytes.TrimLeft(rest, " \t")):]
		}
	}
	if depth == 0 && len(text) > 0 && len(text) <= maxPrefixLength {
		return text[len(text):]
	}
	return nil
}

// isDelimitedPrefix reports whether prefix ends as the prefixes of tools do, and the leading
// fields of a log format do not.
func isDelimitedPrefix(prefix []byte) bool {
	prefix = bytes.TrimRight(prefix, " \t")
	return len(prefix) > 0 && strings.IndexByte(":|]}Z", prefix[len(prefix)-1]) >= 0
}

// candidate is a text that may be a proxy's line.
type candidate struct {
	wrapper
	prefix, text []byte
}

// listLineCandidates yields line itself, then the contents of its envelopes, and then its suffixes.
// outer is the wrapper that line is in.
func listLineCandidates(line []byte, outer wrapper) iter.Seq[candidate] {
	return func(yield func(candidate) bool) {
		if !yield(candidate{wrapper: outer, text: line}) {
			return
		}
		for _, path := range listEnvelopePaths(line, maxEnvelopes-len(outer.envelopes)) {
			text, _ := new(unwrapper).unwrapLine(&wrapper{envelopes: [][]string{path}}, line)
			if len(text) == 0 {
				continue
			}
			for c := range listLineCandidates(text, wrapper{envelopes: append(slices.Clone(outer.envelopes), path)}) {
				if !yield(c) {
					return
				}
			}
		}
		w := outer
		for text := skipPrefixWord(line); len(text) > 0 && w.prefixWords < maxPrefixWords; text = skipPrefixWord(text) {
			if w.prefixWords++; !yield(candidate{w, line[:len(line)-len(text)], text}) {
				return
			}
		}
	}
}

// listEnvelopePaths returns the paths of the long strings and of the objects in the JSON object of
// line. It ignores arrays, and an object that another follows: those hold several records.
func listEnvelopePaths(line []byte, remainingEnvelopes int) (paths [][]string) {
	rest := findObject(line)
	object, _, end, err := jsonparser.Get(rest)
	if remainingEnvelopes == 0 || err != nil || len(bytes.Trim(rest[end:], ",] ")) > 0 {
		return nil
	}
	var addPaths func(object []byte, parent []string)
	addPaths = func(object []byte, parent []string) {
		// The members before a syntax error remain candidates.
		_ = jsonparser.ObjectEach(object, func(key, value []byte, kind jsonparser.ValueType, _ int) error {
			if len(value) < minWrappedLength || kind != jsonparser.String && kind != jsonparser.Object || len(paths) == maxCandidates {
				return nil
			}
			path := append(slices.Clone(parent), string(key))
			if paths = append(paths, path); kind == jsonparser.Object && len(path) < maxEnvelopeDepth {
				addPaths(value, path)
			}
			return nil
		})
	}
	addPaths(object, nil)
	return paths
}
