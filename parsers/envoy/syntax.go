package envoy

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

const maxFormatLength = 64 << 10

// operator is one command operator of a format, such as %REQ(:PATH):256%.
type operator struct {
	// text is the operator's text in the format.
	text      string
	name, arg string
	// maxLength is the length that values are truncated to, or 0.
	maxLength int
	// key is the dotted path of the JSON value that consists of only this operator.
	key string
	// isAdjacent marks an operator with no literal between it and another.
	isAdjacent bool
	// field is the field that the operator is parsed into, or fieldIgnored.
	field field
}

// segment is a literal, or an operator if op is set.
type segment struct {
	literal string
	op      *operator
}

// operatorPattern follows Envoy's: the argument ends at the first parenthesis after
// which the operator can end, so it may contain % and :.
var operatorPattern = regexp.MustCompile(`^%([A-Z0-9_]+)(?:\((.*?)\))?(?::([0-9]{1,9}))?%`)

// normalizeFormat removes the line terminators and quoting that an editor or the
// config file adds to a format.
func normalizeFormat(text string) (string, error) {
	if len(text) > maxFormatLength {
		return "", fmt.Errorf("the format is longer than %d bytes", maxFormatLength)
	}
	text = strings.Trim(text, "\r\n")
	trimmed := strings.TrimSpace(text)
	if len(trimmed) > 1 && trimmed[0] == '\'' && trimmed[len(trimmed)-1] == '\'' {
		if inner := trimmed[1 : len(trimmed)-1]; !strings.Contains(strings.ReplaceAll(inner, "''", ""), "'") {
			text = strings.ReplaceAll(inner, "''", "'")
		}
	}
	var unquoted string
	if json.Unmarshal([]byte(trimmed), &unquoted) == nil || json.Unmarshal([]byte(`"`+text+`"`), &unquoted) == nil {
		text = unquoted
	}
	return strings.TrimRight(strings.TrimSuffix(strings.TrimSuffix(text, `\n`), `\r`), "\r\n"), nil
}

// splitFormat splits a text format, or one value of a JSON format, into segments.
func splitFormat(text string) ([]segment, error) {
	var segments []segment
	for i := 0; i < len(text); {
		p, width, err := scanSegment(text[i:])
		if err != nil {
			return nil, fmt.Errorf("at byte %d, %.30q: %w", i+1, text[i:], err)
		}
		if n := len(segments); n > 0 && p.op != nil && segments[n-1].op != nil {
			p.op.isAdjacent, segments[n-1].op.isAdjacent = true, true
		}
		segments, i = append(segments, p), i+width
	}
	return segments, nil
}

func scanSegment(text string) (p segment, width int, err error) {
	if literal, _, _ := strings.Cut(text, "%"); literal != "" {
		return segment{literal: literal}, len(literal), nil
	}
	if strings.HasPrefix(text, "%%") {
		return segment{literal: "%"}, 2, nil
	}
	m := operatorPattern.FindStringSubmatch(text)
	if m == nil {
		return p, 0, errors.New("expected %OPERATOR%, %OPERATOR(ARGUMENT)%, or %% for a percent sign")
	}
	maxLength, _ := strconv.Atoi(m[3]) // A missing length yields 0.
	return segment{op: &operator{text: m[0], name: m[1], arg: m[2], maxLength: maxLength}}, len(m[0]), nil
}

func listOperators(segments []segment) []*operator {
	var ops []*operator
	for _, p := range segments {
		if p.op != nil {
			ops = append(ops, p.op)
		}
	}
	return ops
}

// parseHeaderNames returns the primary and fallback header of a REQ or RESP operator,
// such as "REQ :PATH". Both are empty for other operators.
func (op *operator) parseHeaderNames() (primary, fallback string) {
	var prefix string
	switch op.name {
	case "REQ", "REQUEST_HEADER", "REQ_WITHOUT_QUERY":
		prefix = "REQ "
	case "RESP", "RESPONSE_HEADER":
		prefix = "RESP "
	default:
		return "", ""
	}
	primary, fallback, _ = strings.Cut(strings.ToUpper(op.arg), "?")
	if fallback == "" {
		fallback = primary
	}
	return prefix + primary, prefix + fallback
}

// matchesName reports whether the option value name refers to this operator. The
// percent signs and the length are optional.
func (op *operator) matchesName(name string) bool {
	trimmed := strings.Trim(name, "%")
	return name == op.key || strings.EqualFold(trimmed, strings.Trim(op.text, "%")) ||
		strings.EqualFold(trimmed, op.name+"("+op.arg+")")
}
