package lexer

import (
	"errors"
	"testing"
)

func TestTokensHaveKindTextAndPosition(t *testing.T) {
	l := New("a 'b\\'\n' {# c\n${d}e};}")
	for _, expected := range []Token{
		{Word, "a", 0, 1}, {Word, "b'\n", 2, 1}, {OpenBrace, "{", 9, 2}, {Comment, "# c", 10, 2},
		{Word, "${d}e}", 14, 3}, {Semicolon, ";", 20, 3}, {CloseBrace, "}", 21, 3}, {EOF, "", 22, 3},
	} {
		if actual, err := l.Next(); actual != expected || err != nil {
			t.Errorf("got %+v, %v; expected %+v", actual, err, expected)
		}
	}
}

func TestLiteralBracesAreWordCharacters(t *testing.T) {
	const text = `{"a":{"b":$c}}`
	l := New(text)
	l.LiteralBraces = true
	if token, err := l.Next(); token.Text != text || err != nil {
		t.Errorf("got %+v, %v", token, err)
	}
}

func TestUnterminatedStringHasItsStartPosition(t *testing.T) {
	for _, text := range []string{"\n 'a\n", "\n \"a\\\"", "\n a\\"} {
		if token, err := New(text).Next(); !errors.Is(err, ErrUnterminatedString) || token.Line != 2 || token.Offset != 2 {
			t.Errorf("%q: got %+v, %v", text, token, err)
		}
	}
}
