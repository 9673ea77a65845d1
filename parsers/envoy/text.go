package envoy

import (
	"bytes"
	"errors"
	"regexp"
	"slices"
	"strings"

	"retry-exporter/parsers"
	"retry-exporter/parsers/format"
)

// leniency selects the fields that may contain spaces and quotes. Envoy escapes
// nothing in text, so a User-Agent can imitate the fields after it if one of those can
// match the real values as free text. A line is therefore parsed with the lowest
// leniency that matches it.
type leniency uint8

const (
	// leniencyNone allows free text only in paths and headers.
	leniencyNone leniency = iota
	// leniencyRequest also allows it in the method and the authority, which can hold any
	// bytes in a request that Envoy rejected, and in the reason for a TLS failure.
	leniencyRequest
	// leniencyAll also allows it in names from the config, details and unknown
	// operators.
	leniencyAll
)

// selectKind returns the syntax of the operator's values at leniency t.
func (op *operator) selectKind(t leniency) format.Kind {
	header, _ := op.parseHeaderNames()
	switch f := op.resolveField(); {
	case f.isNumber() || strings.HasSuffix(op.name, "_DURATION") || strings.Contains(op.name, "BYTES_"):
		return format.Int
	case f == fieldType || f == fieldFlags || f == fieldProtocol || f == fieldHost || f == fieldCluster ||
		strings.Contains(op.name, "_ADDRESS"):
		return format.Word
	case f == fieldMethod || f == fieldAuthority || strings.HasSuffix(op.name, "_FAILURE_REASON"):
		return selectTextKind(leniencyRequest, t)
	case header != "" || f == fieldPath || f == fieldRequestID || op.isTime():
		return format.Text
	}
	return selectTextKind(leniencyAll, t)
}

func selectTextKind(minLeniency, t leniency) format.Kind {
	if t >= minLeniency {
		return format.Text
	}
	return format.Word
}

// textSyntax is a text format, or a JSON value that mixes text and operators.
type textSyntax struct {
	templates [leniencyAll + 1]*format.Template
	fields    []field
	// quoteCount is the number of quotes in a format with a User-Agent and a host, and otherwise 0.
	quoteCount int
}

func compileText(text string, o parsers.Options) (syntax, *fieldSelection, error) {
	segments, err := splitFormat(text)
	if err != nil {
		return nil, nil, err
	}
	selected, err := selectFields(listOperators(segments), o)
	if err != nil {
		return nil, nil, err
	}
	s, err := newTextSyntax(segments)
	return s, selected, err
}

func newTextSyntax(segments []segment) (*textSyntax, error) {
	s := &textSyntax{}
	for _, op := range listOperators(segments) {
		if op.field != fieldIgnored {
			s.fields = append(s.fields, op.field)
		}
	}
	if slices.Contains(s.fields, fieldHost) && slices.ContainsFunc(listOperators(segments), func(op *operator) bool { return op.matchesName("REQ(USER-AGENT)") }) {
		for _, p := range segments {
			s.quoteCount += strings.Count(p.literal, `"`)
		}
	}
	for t := range s.templates {
		var err error
		if s.templates[t], err = format.Compile(buildParts(segments, leniency(t)), int(fieldCount), format.Raw); err != nil {
			return nil, err
		}
	}
	return s, nil
}

func buildParts(segments []segment, t leniency) []format.Part {
	parts := make([]format.Part, len(segments))
	for i, p := range segments {
		if p.op == nil {
			parts[i].Literal = p.literal
			continue
		}
		parts[i] = format.Part{Name: p.op.text, Kind: p.op.selectKind(t), Slot: int(p.op.field)}
		quoted := i+1 < len(segments) && strings.HasPrefix(segments[i+1].literal, `"`)
		switch {
		case p.op.isTime():
			parts[i].Layout = compileTimestamp(p.op).Layout
		case i == 0 && p.op.resolveField() == fieldAuthority:
			parts[i].Kind = format.Word // Text would take in a prefix as part of the origin's name.
		case p.op.resolveField() == fieldCluster && quoted:
			parts[i].Kind = selectTextKind(leniencyAll, t)
		}
	}
	return parts
}

type textScanner struct {
	matchers [leniencyAll + 1]*format.Matcher
	*textSyntax
}

func (s *textSyntax) newScanner() scanner {
	t := &textScanner{textSyntax: s}
	for i, template := range s.templates {
		t.matchers[i] = template.NewMatcher()
	}
	return t
}

func (s *textScanner) scan(line []byte, values *fieldValues, strict bool) error {
	matchers := s.matchers[:]
	if strict {
		matchers = matchers[:leniencyAll]
	}
	var firstError error
	for _, m := range matchers {
		err := m.Match(line)
		if err == nil {
			for _, f := range s.fields {
				values.values[f], values.numbers[f] = m.Text(int(f)), m.Num(int(f))
			}
			if s.quoteCount > 0 && bytes.Count(line, []byte(`"`)) > s.quoteCount {
				return checkSwallowedFields(line, values)
			}
			return nil
		}
		if firstError == nil {
			firstError = err
		}
	}
	return firstError
}

var (
	lineStartPattern = regexp.MustCompile(`\[\d{4}-\d\d-\d\dT[\d:.]+Z\] "`)

	errJoinedLines   = errors.New("the line has another line at its end")
	errShiftedFields = errors.New("field %UPSTREAM_HOST%: expected an address")
)

// checkSwallowedFields is for a line with more quotes than its format. They are usually a client's,
// but a header also takes in whole fields if the line has more than the format does.
func checkSwallowedFields(line []byte, values *fieldValues) error {
	switch host := values.values[fieldHost]; {
	case len(lineStartPattern.FindAllIndex(line, 2)) > 1:
		return errJoinedLines
	case !bytes.ContainsAny(host, ":/") && (host != nil || values.values[fieldServiceTime] != nil):
		return errShiftedFields
	}
	return nil
}
