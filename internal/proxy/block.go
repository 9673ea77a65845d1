package proxy

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"

	"retry-exporter/parsers"
	"retry-exporter/parsers/fields"
)

// maxExaminedPerSignature is the number of lines with one signature that are examined
// before further ones are taken to be in no format.
const maxExaminedPerSignature = 8

// maxExaminedCount is the number of lines of a block, or of values of a document, that are examined.
const maxExaminedCount = 200

// DetectionBudget bounds the lines that are examined, since that costs a hundred times as much as
// decoding one. Lines of one kind cannot use up the budget of another.
type DetectionBudget [256]uint8

// Take reports whether line may be examined, and counts it.
func (b *DetectionBudget) Take(line []byte) bool {
	signature := bytes.Count(line, []byte(`"`))*31 + bytes.Count(line, []byte("["))*7 + min(bytes.Count(line, []byte("=")), 8)*3 + int(line[0]>>4)
	count := &b[uint8(signature)]
	if *count == maxExaminedPerSignature {
		return false
	}
	*count++
	return true
}

// DetectBlock returns the format of the first line of block that has one. The error is
// parsers.ErrSkipped if block has only the proxy's own messages.
func (d *Detector) DetectBlock(block []byte, hints ...*Format) (*Format, error) {
	var lines [][]byte
	for line := range bytes.SplitSeq(block, []byte("\n")) {
		if len(bytes.TrimSpace(line)) > 0 {
			lines = append(lines, bytes.TrimSuffix(line, []byte("\r")))
		}
	}
	var budget DetectionBudget
	blockErr, examinedCount := parsers.ErrSkipped, 0
	for i, line := range lines {
		if (examinedCount == maxExaminedCount || !budget.Take(line)) && i < len(lines)-1 {
			continue
		}
		examinedCount++
		f, err := d.DetectLine(Query{Lines: lines[i:], Hints: hints})
		if err == nil {
			return f, nil
		}
		if !isSkipped(err) && (isSkipped(blockErr) || errors.Is(blockErr, ErrUnknownFormat)) {
			blockErr = err
		}
	}
	if filter := d.findDocumentFilter(block); filter != "" {
		return nil, &DocumentError{Path: "FILE", filter: filter}
	}
	return nil, blockErr
}

// DocumentError is the error for a JSON document that holds log lines.
type DocumentError struct {
	// Path is the file's name in the suggested command.
	Path   string
	filter string
}

func (e *DocumentError) Error() string {
	return fmt.Sprintf("cannot read a JSON document, only one record on each line; run: jq -rc %s %s | retry-exporter analyze -", quoteShellWord(e.filter), e.Path)
}

var identifierPattern = regexp.MustCompile(`^[A-Za-z_]\w*$`)

// findDocumentFilter returns the jq filter that prints the log lines in the JSON document that
// block starts. It returns "" if block is no such document.
func (d *Detector) findDocumentFilter(block []byte) string {
	decoder := jsontext.NewDecoder(bytes.NewReader(block), jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))
	var objectStarts []int64
	for examinedCount := 0; examinedCount < maxExaminedCount; {
		token, err := decoder.ReadToken()
		if err != nil {
			break
		}
		var text jsontext.Value
		switch token.Kind() {
		case jsontext.KindString:
			text = []byte(token.String())
		case jsontext.KindBeginObject:
			objectStarts = append(objectStarts, decoder.InputOffset()-1)
		case jsontext.KindEndObject:
			text, objectStarts = bytes.Clone(block[objectStarts[len(objectStarts)-1]:decoder.InputOffset()]), objectStarts[:len(objectStarts)-1]
			_ = text.Compact(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true)) // The decoder has validated it.
		default:
		}
		if text = bytes.TrimSpace(text); len(text) >= minWrappedLength {
			examinedCount++
			if _, err := d.DetectLine(Query{Lines: [][]byte{text}}); err == nil {
				return formatJQPath(slices.Collect(decoder.StackPointer().Tokens()))
			}
		}
	}
	return ""
}

// formatJQPath iterates over each array in path, except a tuple such as Loki's [time, line].
func formatJQPath(path []string) (filter string) {
	followsIndex := false
	for _, name := range path {
		_, err := strconv.Atoi(name)
		switch isIndex := err == nil; {
		case isIndex && followsIndex:
			filter += "[" + name + "]"
		case isIndex:
			filter += "[]"
		case identifierPattern.MatchString(name):
			filter += "." + name
		default:
			filter += "." + strconv.Quote(name)
		}
		followsIndex = err == nil
	}
	if filter == "" || filter[0] != '.' {
		return "." + filter
	}
	return filter
}

// lazySample unwraps and splits the lines of a query only for a candidate that may be a request.
type lazySample struct {
	candidate
	lines, texts [][]byte
}

// listTexts returns the contents of the lines that have the candidate's wrapper.
func (s *lazySample) listTexts() [][]byte {
	if s.texts == nil {
		s.texts = [][]byte{s.text}
		for _, line := range s.lines[1:] {
			if text, _ := new(unwrapper).unwrapLine(&s.wrapper, line); len(text) > 0 && len(text) <= maxLineLength {
				s.texts = append(s.texts, text)
			}
		}
	}
	return s.texts
}

// listSplitLines returns nil if no format of proxies can be inferred from the candidate's text.
func (s *lazySample) listSplitLines(proxies []*Proxy) (lines []*splitLine) {
	first := newSplitLine(s.text)
	// The suffix of a line with keys has fewer keys, and is in no format of its own.
	if first == nil || s.prefixWords > 0 && len(first.Fields[0].Key) > 0 && endsInPair(s.prefix) ||
		!slices.ContainsFunc(proxies, func(p *Proxy) bool { return mayBeInferable(p, first) }) {
		return nil
	}
	for _, text := range s.listTexts() {
		if line := newSplitLine(text); line != nil {
			lines = append(lines, line)
		}
	}
	return lines
}

func endsInPair(prefix []byte) bool {
	line := newSplitLine(bytes.TrimSpace(prefix))
	return line != nil && (line.Style != fields.Spaced || len(line.Fields[len(line.Fields)-1].Key) > 0)
}
