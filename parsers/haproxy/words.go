package haproxy

import (
	"errors"
	"regexp"
	"strconv"
	"strings"
)

var (
	errUnclosedQuote = errors.New("a quote is not closed")
	variablePattern  = regexp.MustCompile(`^\$(?:([A-Za-z_.][\w.]*)|\{([A-Za-z_.][\w.]*)(?:\[\*\])?(?:-([^}]*))?\})`)

	// predefinedVariables are set by HAProxy 2.7 and later.
	predefinedVariables = map[string]string{
		"HAPROXY_HTTP_LOG_FMT": HTTPLog, "HAPROXY_HTTPS_LOG_FMT": HTTPSLog, "HAPROXY_HTTP_CLF_LOG_FMT": CLFLog, "HAPROXY_TCP_LOG_FMT": tcpLog,
	}
	escapedBytes = map[byte]byte{' ': ' ', '#': '#', '\\': '\\', '\'': '\'', '"': '"', '$': '$', 't': '\t', 'n': '\n', 'r': '\r'}
)

// SplitWords splits one line of haproxy.cfg into its words and its comment. Inside double quotes it
// expands variables. A variable with no known value and no default stays as written.
func SplitWords(line string, variables map[string]string) (words []string, comment string, err error) {
	var word strings.Builder
	var quote byte
	isInWord := false
	for i := 0; i < len(line) && comment == ""; i++ {
		switch c := line[i]; {
		case quote == 0 && c == '#':
			comment = line[i:]
		case quote == 0 && (c == ' ' || c == '\t'):
			if isInWord {
				words = append(words, word.String())
				word.Reset()
			}
			isInWord = false
		case quote == 0 && (c == '"' || c == '\''):
			quote, isInWord = c, true
		case quote != 0 && c == quote:
			quote = 0
		default:
			text, length := line[i:i+1], 1
			if c == '\\' && quote != '\'' {
				text, length = decodeEscape(line[i:])
			} else if c == '$' && quote == '"' {
				text, length = expandVariable(line[i:], variables)
			}
			if word.WriteString(text); word.Len() > maxWordLength {
				return nil, "", errWordTooLong
			}
			i, isInWord = i+length-1, true
		}
	}
	if quote != 0 {
		return nil, "", errUnclosedQuote
	}
	if isInWord {
		words = append(words, word.String())
	}
	return words, comment, nil
}

// maxWordLength bounds what variables can expand to.
const maxWordLength = 64 << 10

var errWordTooLong = errors.New("a word is over 64 KiB")

// decodeEscape returns the value and the length of the escape that text starts with.
func decodeEscape(text string) (value string, length int) {
	if len(text) >= len(`\x00`) && text[1] == 'x' {
		if code, err := strconv.ParseUint(text[2:4], 16, 8); err == nil {
			return string([]byte{byte(code)}), len(`\x00`)
		}
	}
	if len(text) > 1 && escapedBytes[text[1]] != 0 {
		return string(escapedBytes[text[1]]), 2
	}
	return `\`, 1
}

// expandVariable returns the value and the length of the variable that text starts with.
func expandVariable(text string, variables map[string]string) (value string, length int) {
	match := variablePattern.FindStringSubmatch(text[:min(len(text), 1024)])
	if match == nil {
		return "$", 1
	}
	for _, table := range []map[string]string{variables, predefinedVariables} {
		if value, ok := table[match[1]+match[2]]; ok {
			return value, len(match[0])
		}
	}
	if match[3] != "" {
		return match[3], len(match[0])
	}
	return match[0], len(match[0])
}

// extractFormatText accepts a log-format directive, its argument, or the argument without its quotes.
func extractFormatText(text string) (string, error) {
	text = strings.TrimSpace(text)
	words, _, err := SplitWords(text, nil)
	switch {
	case strings.HasPrefix(text, "log-format ") || strings.HasPrefix(text, "log-format\t"):
		if err == nil && len(words) != 2 {
			err = errors.New("log-format takes one argument; put it in quotes")
		}
		if err != nil {
			return "", err
		}
		return words[1], nil
	case len(words) == 1 && (strings.Contains(text, `\ `) || text[0] == '\'' || text[0] == '"' && text[len(text)-1] == '"' && !strings.Contains(text, `","`)):
		return words[0], nil
	}
	for name, value := range predefinedVariables {
		text = strings.ReplaceAll(text, "${"+name+"}", value)
	}
	return strings.NewReplacer(`\"`, `"`, `\ `, " ", `\t`, "\t").Replace(text), nil
}
