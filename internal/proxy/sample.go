package proxy

import (
	"bytes"
	"slices"

	"retry-exporter/parsers"
	"retry-exporter/parsers/fields"
	"retry-exporter/parsers/format"
)

// selectSample returns the first of lines, and others from across the rest. The first lines of a
// log may all be alike, such as health checks.
func selectSample(lines [][]byte) [][]byte {
	if len(lines) <= maxSampleLines {
		return lines
	}
	const firstCount = maxSampleLines / 3
	sample, rest := slices.Clone(lines[:firstCount]), lines[firstCount:]
	for i := range maxSampleLines - firstCount {
		sample = append(sample, rest[(i+1)*len(rest)/(maxSampleLines-firstCount)-1])
	}
	return sample
}

// splitLine is a sampled line and its fields.
type splitLine struct {
	text []byte
	fields.Splitter
	// normalizedKeys has an element for each field.
	normalizedKeys []string
}

// newSplitLine returns nil if text cannot be split.
func newSplitLine(text []byte) *splitLine {
	line := &splitLine{text: text}
	if !line.Split(text) || len(line.Fields) == 0 {
		return nil
	}
	line.normalizedKeys = make([]string, len(line.Fields))
	for i := range line.Fields {
		line.normalizedKeys[i] = normalizeKey(line.Fields[i].Key)
	}
	return line
}

func (l *splitLine) listKeys() []string {
	keys := make([]string, len(l.Fields))
	for i := range l.Fields {
		keys[i] = string(l.Fields[i].Key)
	}
	return keys
}

// hasRepeatedKeys reports whether at least a third of the keys repeat an earlier one, as they do
// in several lines that have become one.
func (l *splitLine) hasRepeatedKeys() bool {
	keys := slices.DeleteFunc(l.listKeys(), func(key string) bool { return key == "" })
	slices.Sort(keys)
	return len(keys) > 0 && len(slices.Compact(slices.Clone(keys)))*3 <= len(keys)*2
}

// getFieldEnd returns the index after field i and its closing quote or bracket.
func (l *splitLine) getFieldEnd(i int) int {
	if l.Fields[i].Enclosure != 0 {
		return l.Fields[i].End + 1
	}
	return l.Fields[i].End
}

// computeShape returns the enclosures of the line's positional fields, and its sorted known keys.
func (l *splitLine) computeShape(knownKeys map[string]bool) (enclosures []byte, keys []string) {
	for i := range l.Fields {
		if f := &l.Fields[i]; len(f.Key) == 0 {
			enclosures = append(enclosures, f.Enclosure)
		} else if key := l.normalizedKeys[i]; knownKeys[key] {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return enclosures, keys
}

func (l *splitLine) hasUnsetValue(knownKeys map[string]bool) bool {
	for i, key := range l.normalizedKeys {
		if format.IsUnset(l.Fields[i].GetValue(l.text)) && knownKeys[key] {
			return true
		}
	}
	return false
}

// table holds the values of the sampled lines that have the format of the first.
type table struct {
	first *splitLine
	// columns has one element for each field of first, and then one for each known key that only
	// other lines have.
	columns  []*parsers.Column
	rowCount int
	// omitsEmptyValues is true for JSON in which no known key is ever unset.
	omitsEmptyValues bool
}

func newTable(lines []*splitLine, knownKeys map[string]bool) *table {
	t := &table{first: lines[0]}
	t.omitsEmptyValues = t.first.Style == fields.JSON && !slices.ContainsFunc(lines, func(l *splitLine) bool {
		return l.Style == fields.JSON && l.hasUnsetValue(knownKeys)
	})
	for _, key := range t.first.listKeys() {
		t.columns = append(t.columns, &parsers.Column{Key: key})
	}
	firstEnclosures, firstKeys := t.first.computeShape(knownKeys)
	for _, line := range lines {
		enclosures, keys := line.computeShape(knownKeys)
		if line.Style == t.first.Style && bytes.Equal(enclosures, firstEnclosures) &&
			(slices.Equal(keys, firstKeys) || t.omitsEmptyValues && countShared(keys, firstKeys)*2 > min(len(keys), len(firstKeys))) {
			t.addRow(line, knownKeys)
		}
	}
	return t
}

func (t *table) addRow(line *splitLine, knownKeys map[string]bool) {
	t.rowCount++
	for _, c := range t.columns {
		c.Values = append(c.Values, "")
	}
	positionalStart := 0
	for i, f := range line.Fields {
		index := t.findColumn(string(f.Key), positionalStart)
		switch {
		case len(f.Key) == 0:
			positionalStart = index + 1
		case index < 0 && knownKeys[line.normalizedKeys[i]]:
			index, t.columns = len(t.columns), append(t.columns, &parsers.Column{Key: string(f.Key), Values: make([]string, t.rowCount)})
		}
		if value := f.GetValue(line.text); index >= 0 && !format.IsUnset(value) {
			t.columns[index].Values[t.rowCount-1] = string(value)
		}
	}
}

// findColumn returns the index of the column with key, or -1. If key is empty, it is the first
// positional column from positionalStart on.
func (t *table) findColumn(key string, positionalStart int) int {
	for i, c := range t.columns {
		if c.Key == key && (key != "" || i >= positionalStart) {
			return i
		}
	}
	return -1
}

func countShared(a, b []string) (count int) {
	for _, key := range a {
		if slices.Contains(b, key) {
			count++
		}
	}
	return count
}

// isTruncationOf reports whether keys, of which "" is a positional field, are consecutive in
// longerKeys. The first key of a line that lacks its start may be cut too.
func isTruncationOf(keys, longerKeys []string) bool {
	for end := len(keys); end <= len(longerKeys) && len(keys) < len(longerKeys); end++ {
		if slices.Equal(keys[1:], longerKeys[end-len(keys)+1:end]) {
			return true
		}
	}
	return false
}

// isTruncated reports whether the table's lines are probably the remains of lines in a longer
// format: query.Current, or one that more of lines have.
func (t *table) isTruncated(lines []*splitLine, query *Query) bool {
	keys, style := t.first.listKeys(), t.first.Style
	if style == fields.JSON {
		return false // A truncated object is invalid.
	}
	longerCount := 0
	for _, line := range lines {
		if line.Style == style && isTruncationOf(keys, line.listKeys()) {
			longerCount++
		}
	}
	current := query.Current
	return longerCount > t.rowCount || current != nil && !query.IsRepeated && current.layout != nil && current.layout.Style == style && isTruncationOf(keys, current.layout.Keys)
}
