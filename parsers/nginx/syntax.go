package nginx

import (
	"fmt"
	"regexp"
	"strings"

	"retry-exporter/parsers/format"
	"retry-exporter/parsers/nginx/lexer"
)

var (
	variablePattern        = regexp.MustCompile(`\$(?:\{(\w+)\}|(\w+))`)
	directivePrefixPattern = regexp.MustCompile(`^(?:log_format\s+\S+\s+)?(?:escape=(\w*)\s+)?`)
	// doubleQuotedPattern matches a format inside one pair of double quotes, which
	// belong to the config syntax and are not logged.
	doubleQuotedPattern = regexp.MustCompile(`^"(?:[^"]*\$){2}[^"]*"$|^"(?s:.*)(?:\\"(?s:.*)"|";)$`)
)

// extractFormatText accepts a format as the bare string, as its quoted arguments or as the
// whole log_format directive. With no escape mode, format.Escaped decodes both
// default and json.
func extractFormatText(source string) (text string, quotes format.Quotes, err error) {
	source = strings.Trim(source, "\r\n")
	trimmed := strings.TrimSpace(source)
	match := directivePrefixPattern.FindStringSubmatch(trimmed)
	prefix, escapeMode := match[0], match[1]
	switch escapeMode {
	case "", "default", "json":
		quotes = format.Escaped
	case "none":
		quotes = format.Raw
	default:
		return "", quotes, fmt.Errorf("escape=%s is not default, json or none", escapeMode)
	}
	if prefix == "" && !strings.HasPrefix(trimmed, "'") && !doubleQuotedPattern.MatchString(trimmed) {
		return lexer.Unescape(source), quotes, nil
	}
	text, err = joinArguments(strings.TrimSuffix(trimmed[len(prefix):], ";"), len(prefix))
	return text, quotes, err
}

// joinArguments concatenates the words of arguments, which starts at offset in the format.
func joinArguments(arguments string, offset int) (string, error) {
	tokens := lexer.New(arguments)
	tokens.LiteralBraces = true
	var joined strings.Builder
	for {
		switch token, err := tokens.Next(); {
		case err != nil || token.Kind == lexer.Semicolon:
			return "", fmt.Errorf("at character %d: a quote is not closed, or text follows the directive: %.20s",
				offset+token.Offset+1, arguments[token.Offset:])
		case token.Kind == lexer.Word:
			joined.WriteString(token.Text)
		case token.Kind == lexer.EOF:
			return joined.String(), nil
		}
	}
}

// tokenizeFormat tokenises a format into literals and variables, whose names it lower-cases
// as Nginx does.
func tokenizeFormat(text string) ([]format.Part, error) {
	var parts []format.Part
	offset := 0
	for _, match := range append(variablePattern.FindAllStringIndex(text, format.MaxFields+1), []int{len(text), len(text)}) {
		literal := text[offset:match[0]]
		if i := strings.IndexByte(literal, '$'); i >= 0 && len(parts) <= format.MaxFields {
			return nil, fmt.Errorf("at character %d: %.20q is not a variable such as $status or ${status}", offset+i+1, text[offset+i:])
		}
		if literal != "" {
			parts = append(parts, format.Part{Literal: literal})
		}
		if match[0] < match[1] {
			parts = append(parts, format.Part{Name: normalizeVariable(text[match[0]:match[1]])})
		}
		offset = match[1]
	}
	return parts, nil
}

func normalizeVariable(variable string) string {
	return "$" + strings.ToLower(strings.Trim(variable, "${}"))
}
