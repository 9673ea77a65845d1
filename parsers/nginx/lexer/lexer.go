// Package lexer tokenises Nginx's configuration syntax. The nginx.conf parser
// and the log_format compiler share it.
package lexer

import (
	"errors"
	"regexp"
	"strings"
)

// Kind is the type of a token.
type Kind uint8

// The token kinds.
const (
	EOF Kind = iota
	Word
	Comment
	Semicolon
	OpenBrace
	CloseBrace
)

// Token is one lexical element.
type Token struct {
	Kind Kind
	// Text is unquoted and unescaped for a Word, and verbatim for other kinds.
	Text string
	// Offset is the index of the token's first byte, and Line its 1-based line.
	Offset, Line int
}

// The syntax errors. The caller adds the position.
var (
	ErrUnterminatedString = errors.New("unterminated string")
	ErrUnterminatedLua    = errors.New("unterminated Lua block")
)

const whitespace = " \t\r\n"

// Lexer reads the tokens of one text in order.
type Lexer struct {
	// LiteralBraces makes { and } word characters, for a text that has no blocks.
	LiteralBraces bool

	remaining    string
	offset, line int
}

// New returns a lexer at the start of text.
func New(text string) *Lexer { return &Lexer{remaining: text, line: 1} }

// Next returns the next token. With an error, the token has only its position.
func (l *Lexer) Next() (token Token, err error) {
	l.consumeBytes(len(l.remaining) - len(strings.TrimLeft(l.remaining, whitespace)))
	token = Token{Offset: l.offset, Line: l.line}
	if l.remaining == "" {
		return token, nil
	}
	switch c := l.remaining[0]; {
	case c == '#':
		comment, _, _ := strings.Cut(l.remaining, "\n")
		token.Kind, token.Text = Comment, l.consumeBytes(len(comment))
	case c == ';':
		token.Kind, token.Text = Semicolon, l.consumeBytes(1)
	case c == '{' && !l.LiteralBraces:
		token.Kind, token.Text = OpenBrace, l.consumeBytes(1)
	case c == '}' && !l.LiteralBraces:
		token.Kind, token.Text = CloseBrace, l.consumeBytes(1)
	default:
		token.Kind = Word
		token.Text, err = l.scanWord()
	}
	return token, err
}

func (l *Lexer) consumeBytes(count int) string {
	consumed := l.remaining[:count]
	l.remaining = l.remaining[count:]
	l.offset += count
	l.line += strings.Count(consumed, "\n")
	return consumed
}

// scanWord follows Nginx: }, # and quotes do not end an unquoted word, and
// neither does the { of ${name}.
func (l *Lexer) scanWord() (string, error) {
	terminators, quoteLength := whitespace+";{", 0
	if c := l.remaining[0]; c == '"' || c == '\'' {
		terminators, quoteLength = string(c), 1
	} else if l.LiteralBraces {
		terminators = whitespace + ";"
	}
	end := quoteLength
	for ; end < len(l.remaining) && strings.IndexByte(terminators, l.remaining[end]) < 0; end++ {
		if l.remaining[end] == '\\' || strings.HasPrefix(l.remaining[end:], "${") {
			end++
		}
	}
	if end+quoteLength > len(l.remaining) {
		return "", ErrUnterminatedString
	}
	return Unescape(l.consumeBytes(end + quoteLength)[quoteLength:end]), nil
}

var escapeSequences = strings.NewReplacer(`\\`, `\`, `\"`, `"`, `\'`, `'`, `\t`, "\t", `\r`, "\r", `\n`, "\n")

// Unescape replaces the escape sequences that Nginx defines, and keeps any other backslash.
func Unescape(text string) string {
	if !strings.Contains(text, `\`) {
		return text // Replace would copy it
	}
	return escapeSequences.Replace(text)
}

// luaToken matches the next brace, string, comment or opening long bracket.
var luaToken = regexp.MustCompile(`[{}]|(?:--)?\[(=*)\[|--.*|"(?:\\(?s:.)|[^"\\\n])*"?|'(?:\\(?s:.)|[^'\\\n])*'?`)

// SkipLuaBlock consumes Lua code through the } that matches the OpenBrace which
// Next has just returned.
func (l *Lexer) SkipLuaBlock() error {
	for depth := 1; depth > 0; {
		match := luaToken.FindStringSubmatchIndex(l.remaining)
		if match == nil {
			return ErrUnterminatedLua
		}
		switch text := l.consumeBytes(match[1]); {
		case match[2] >= 0:
			body, _, _ := strings.Cut(l.remaining, "]"+text[match[2]:match[3]]+"]")
			l.consumeBytes(len(body))
		case text[match[0]] == '{':
			depth++
		case text[match[0]] == '}':
			depth--
		}
	}
	return nil
}
