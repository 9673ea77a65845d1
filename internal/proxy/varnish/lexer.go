package varnish

import (
	"regexp"
	"strings"

	"retry-exporter/internal/proxyconf"
)

// Token is a word, number, operator or string of VCL.
type Token struct {
	proxyconf.Pos
	// Text is without its quotes if the token is a string.
	Text     string
	IsString bool
	// Offset and End delimit the token's bytes, with any quotes, in the text of File.
	Offset, End int
}

// Is reports whether the token is the word or operator text, and not a string.
func (t Token) Is(text string) bool { return !t.IsString && t.Text == text }

// inlineC is the token text for a C{ ... }C block.
const inlineC = "C{"

// delimitedTokens are the tokens that extend to a closing delimiter.
var delimitedTokens = []struct{ opening, closing, description string }{
	{"/*", "*/", "comment"}, {inlineC, "}C", "inline C block"}, {`{"`, `"}`, "string"}, {`"""`, `"""`, "string"}, {`"`, `"`, "string"},
}

var tokenPattern = regexp.MustCompile(`^(?s:[A-Za-z_][\w.-]*|\d+(?:\.\d+)?|==|!=|<=|>=|&&|\|\||!~|[-+*/]=|.)`)

// lexer tokenises one file.
type lexer struct {
	remaining string
	offset    int
	pos       proxyconf.Pos
	comments  *proxyconf.CommentTracker
	tokens    []Token
}

func tokenizeVCL(loader *proxyconf.Loader, file, text string) ([]Token, error) {
	l := &lexer{remaining: text, pos: proxyconf.Pos{File: file, Line: 1}, comments: loader.NewCommentTracker()}
	for l.remaining != "" {
		length, err := l.scanToken()
		if err != nil {
			return nil, err
		}
		if err := loader.CountValues(l.pos, 1); err != nil {
			return nil, err
		}
		l.pos.Line += strings.Count(l.remaining[:length], "\n")
		l.remaining, l.offset = l.remaining[length:], l.offset+length
	}
	return l.tokens, nil
}

// scanToken records the next token or comment, and returns its length in bytes.
func (l *lexer) scanToken() (int, error) {
	if whitespaceLength := len(l.remaining) - len(strings.TrimLeft(l.remaining, " \t\r\n\f\v")); whitespaceLength > 0 {
		return whitespaceLength, nil
	}
	if l.remaining[0] == '#' || strings.HasPrefix(l.remaining, "//") {
		comment, _, _ := strings.Cut(l.remaining, "\n")
		l.comments.AddComment(l.pos, comment)
		return len(comment), nil
	}
	for _, span := range delimitedTokens {
		if !strings.HasPrefix(l.remaining, span.opening) {
			continue
		}
		body, _, isTerminated := strings.Cut(l.remaining[len(span.opening):], span.closing)
		length := len(span.opening) + len(body) + len(span.closing)
		switch {
		case !isTerminated || span.opening == `"` && strings.Contains(body, "\n"):
			return 0, l.pos.Errorf("unterminated %s", span.description)
		case span.opening == "/*":
			l.comments.AddComment(l.pos, l.remaining[:length])
		case span.opening == inlineC:
			l.addToken(inlineC, false, length)
		default:
			l.addToken(body, true, length)
		}
		return length, nil
	}
	text := tokenPattern.FindString(l.remaining)
	l.addToken(text, false, len(text))
	return len(text), nil
}

func (l *lexer) addToken(text string, isString bool, length int) {
	l.comments.MarkCodeLine(l.pos.Line)
	l.tokens = append(l.tokens, Token{l.pos, text, isString, l.offset, l.offset + length})
}
