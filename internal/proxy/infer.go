package proxy

import (
	"bytes"
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"retry-exporter/parsers"
	"retry-exporter/parsers/fields"
)

// minKnownFields is the number of fields that identify a format with no positional head.
const minKnownFields = 3

var requestLinePattern = regexp.MustCompile(`^[A-Z]+ \S+ HTTP/`)

// inferredTraits are the properties of an inferred format that its text does not show.
type inferredTraits struct {
	// omitsEmptyValues marks JSON whose lines may lack keys.
	omitsEmptyValues bool
	// isProvisional marks a format with a field that further lines may identify.
	isProvisional bool
}

// inference is one proxy's reading of a table.
type inference struct {
	*table
	proxy *Proxy
	// head is the positional format that the lines start with, or nil.
	head       *Format
	knownCount int
}

// inferFormat returns the format of lines[0], from the keys and values of lines. It returns
// ErrUnknownFormat if no proxy's vocabulary describes it.
func (d *Detector) inferFormat(lines []*splitLine, query *Query) (*Format, error) {
	if len(lines) == 0 {
		return nil, ErrUnknownFormat
	}
	var best *inference
	for _, p := range d.listProxies(query) {
		if i := inferFields(p, lines, query.Hints); i != nil && (best == nil || i.compareTo(best) > 0) {
			best = i
		}
	}
	if best == nil || best.isTruncated(lines, query) {
		return nil, ErrUnknownFormat
	}
	f, err := d.compileText(best.proxy, best.buildText(), inferredTraits{best.omitsEmptyValues, best.hasUnidentifiedColumn()})
	switch {
	case err != nil:
		return nil, fmt.Errorf("the inferred %w", err)
	case f.Signals()&(parsers.SignalStatus|parsers.SignalRetries) == 0,
		query.Current != nil && f.IsSameLogAs(query.Current) && f.Rank() < query.Current.Rank():
		return nil, ErrUnknownFormat
	case slices.ContainsFunc(best.columns, func(c *parsers.Column) bool { return c.IsUncertain }):
		return nil, fmt.Errorf("the values do not confirm the line's format; if this is it, pass %s", f.FormatFlag())
	}
	if err := d.decodeLine(f, lines[0].text); err != nil && !isSkipped(err) {
		return nil, fmt.Errorf("the line does not fit its inferred format, %s: %w", f.FormatFlag(), err)
	}
	return f, nil
}

// inferFields returns nil if lines[0] is not in a format of p.
func inferFields(p *Proxy, lines []*splitLine, hints []*Format) *inference {
	if !mayBeInferable(p, lines[0]) || lines[0].hasRepeatedKeys() {
		return nil
	}
	i := &inference{proxy: p, head: findHead(p, lines[0]), table: newTable(lines, p.getLexicon().knownKeys)}
	tail := i.columns[i.countHeadFields():]
	// A second request line belongs to a line that was written onto this one's end.
	if i.head != nil && slices.ContainsFunc(tail, func(c *parsers.Column) bool { return c.Key == "" && requestLinePattern.MatchString(c.Values[0]) }) {
		return nil
	}
	i.addOmittedColumns(hints)
	isIdentified := p.assignTerms(i.columns)
	if i.head != nil && p.Vocabulary.InferUnnamedFields != nil {
		p.Vocabulary.InferUnnamedFields(i.columns[:i.countHeadFields()], tail)
	}
	for _, c := range i.columns {
		if c.Field != "" {
			i.knownCount++
		}
	}
	if !i.hasRequestHead() && (!isIdentified || i.knownCount < minKnownFields) {
		return nil
	}
	return i
}

// mayBeInferable reports whether line starts with a head of p, or with one of enough keys.
func mayBeInferable(p *Proxy, line *splitLine) bool {
	if len(line.Fields[0].Key) == 0 {
		return findHead(p, line) != nil
	}
	_, keys := line.computeShape(p.getLexicon().knownKeys)
	return len(keys) >= minKnownFields
}

// findHead returns the first of p's heads that line starts with, or nil.
func findHead(p *Proxy, line *splitLine) *Format {
	for _, head := range p.getLexicon().heads {
		fieldCount := len(head.layout.Keys)
		if line.Style != fields.Spaced || len(line.Fields) < fieldCount {
			continue
		}
		if head.layout.MatchesEnclosures(line.Fields[:fieldCount]) && head.MatchesLine(line.text[:line.getFieldEnd(fieldCount-1)]) {
			return head
		}
	}
	return nil
}

func (i *inference) countHeadFields() int {
	if i.head == nil {
		return 0
	}
	return len(i.head.layout.Keys)
}

// hasRequestHead reports whether the head is a log format by itself.
func (i *inference) hasRequestHead() bool {
	return i.head != nil && i.head.Signals().Has(parsers.SignalStatus)
}

// addOmittedColumns adds the keys of earlier formats that these lines may have omitted as empty.
func (i *inference) addOmittedColumns(hints []*Format) {
	for _, hint := range hints {
		if !i.omitsEmptyValues || !hint.omitsEmptyValues || hint.Proxy != i.proxy || hint.layout == nil ||
			countShared(hint.layout.Keys, i.first.listKeys())*2 <= len(hint.layout.Keys) {
			continue
		}
		for _, key := range hint.layout.Keys {
			if i.findColumn(key, 0) < 0 && i.proxy.getLexicon().knownKeys[normalizeKey(key)] {
				i.columns = append(i.columns, &parsers.Column{Key: key})
			}
		}
	}
}

// hasUnidentifiedColumn reports whether a positional field or a known key has had no set value.
func (i *inference) hasUnidentifiedColumn() bool {
	return slices.ContainsFunc(i.columns[i.countHeadFields():], func(c *parsers.Column) bool {
		setCount, _ := c.CountValues(nil)
		return c.Field == "" && setCount == 0 && (c.Key == "" || i.proxy.getLexicon().knownKeys[normalizeKey(c.Key)])
	})
}

// compareTo prefers the longer head, or with no such head the most known fields.
func (i *inference) compareTo(other *inference) int {
	byPriority := cmp.Compare(i.proxy.Priority, other.proxy.Priority)
	if i.hasRequestHead() || other.hasRequestHead() {
		return cmp.Or(cmp.Compare(i.countHeadFields(), other.countHeadFields()), byPriority)
	}
	return cmp.Or(cmp.Compare(i.knownCount, other.knownCount), byPriority)
}

// buildText returns the first line with each value replaced by its field.
func (i *inference) buildText() string {
	var b strings.Builder
	line, copiedEnd, vocabulary := i.first, 0, i.proxy.Vocabulary
	if i.head != nil {
		b.WriteString(i.head.Text)
		copiedEnd = line.getFieldEnd(i.countHeadFields() - 1)
	}
	for index := i.countHeadFields(); index < len(line.Fields); index++ {
		f, c := line.Fields[index], i.columns[index]
		field := cmp.Or(c.Field, vocabulary.FormatIgnoredField(c.Key))
		if line.Style == fields.JSON && f.Enclosure == 0 && (vocabulary.QuotesJSONValues || string(line.text[f.Start:f.End]) == "null") {
			field = `"` + field + `"`
		}
		b.Write(line.text[copiedEnd:f.Start])
		b.WriteString(field)
		copiedEnd = f.End
	}
	rest := bytes.TrimRight(line.text[copiedEnd:], " ")
	if line.Style != fields.JSON {
		return b.String() + string(rest)
	}
	b.Write(rest[:len(rest)-len("}")])
	for _, c := range i.columns[len(line.Fields):] {
		fmt.Fprintf(&b, `,%q:"%s"`, c.Key, cmp.Or(c.Field, vocabulary.FormatIgnoredField(c.Key)))
	}
	return b.String() + "}"
}
