package glob

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// maxAlternatives bounds the patterns that the braces of one pattern expand to.
const maxAlternatives = 1024

type tokenKind uint8

const (
	oneCharacter tokenKind = iota
	// textInSegment is *. optionalSlash and the anyText after it are /**.
	textInSegment
	optionalSlash
	anyText
	endOfPattern
)

type token struct {
	kind tokenKind
	// text is the pattern of oneCharacter: a literal, an escape, ? or a class.
	text string
	// pattern is the index of the pattern that endOfPattern ends.
	pattern int
}

func (t *token) matchesCharacter(character rune) bool {
	switch t.kind {
	case oneCharacter:
		return doublestar.MatchUnvalidated(t.text, string(character))
	case textInSegment:
		return character != '/'
	case optionalSlash:
		return character == '/'
	}
	return t.kind == anyText
}

// countAdvance returns the distance to the next token, after t has matched a character.
func (t *token) countAdvance() int32 {
	if t.kind == textInSegment || t.kind == anyText {
		return 0
	}
	return 1
}

// countSkippable returns the distance to the next token if t matches nothing, or 0 if it cannot.
func (t *token) countSkippable() int32 {
	if t.kind == optionalSlash {
		return 2
	}
	return 1 - t.countAdvance()
}

// element matches an escape, a class or any one character.
var element = regexp.MustCompile(`(?s)\\.|\[(?:\\.|[^\]])+\]|.`)

// Validate returns an error if pattern is not a glob, or is too large.
func Validate(pattern string) error {
	if !doublestar.ValidatePattern(pattern) {
		return errors.New("a [ or { is not closed, or is empty")
	}
	_, err := expandBraces(pattern)
	return err
}

// expandBraces returns the patterns without braces that together match what pattern does.
func expandBraces(pattern string) (alternatives []string, _ error) {
	for pending := []string{pattern}; len(pending) > 0; {
		if len(pending)+len(alternatives) > maxAlternatives {
			return nil, fmt.Errorf("its braces give over %d alternatives", maxAlternatives)
		}
		last := pending[len(pending)-1]
		prefix, choices, suffix := cutBraces(last)
		if pending = pending[:len(pending)-1]; choices == nil {
			alternatives = append(alternatives, last)
		}
		for _, choice := range choices {
			pending = append(pending, prefix+choice+suffix)
		}
	}
	return alternatives, nil
}

// cutBraces splits pattern around its first pair of braces. choices is nil if there is none.
func cutBraces(pattern string) (prefix string, choices []string, suffix string) {
	depth, choiceStart := 0, 0
	for _, bounds := range element.FindAllStringIndex(pattern, -1) {
		switch text := pattern[bounds[0]:bounds[1]]; {
		case text == "{":
			if depth++; depth == 1 {
				prefix, choiceStart = pattern[:bounds[0]], bounds[1]
			}
		case depth == 1 && (text == "," || text == "}"):
			choices, choiceStart = append(choices, pattern[choiceStart:bounds[0]]), bounds[1]
			if text == "}" {
				return prefix, choices, pattern[bounds[1]:]
			}
		case text == "}":
			depth--
		}
	}
	return "", nil, ""
}

// appendTokens appends the tokens of a pattern without braces.
func appendTokens(tokens []token, pattern string) []token {
	for pattern != "" {
		if rest, found := strings.CutPrefix(pattern, "/**"); found && (rest == "" || rest[0] == '/') {
			tokens, pattern = append(tokens, token{kind: optionalSlash}, token{kind: anyText}), rest
			continue
		}
		t := token{text: element.FindString(pattern)}
		if t.text == "*" {
			t.kind = textInSegment
		}
		tokens, pattern = append(tokens, t), pattern[len(t.text):]
	}
	return tokens
}
