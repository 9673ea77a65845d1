// Package glob matches a path against many patterns at once, in time that is linear in the path's
// length and independent of the number of patterns. The syntax is that of doublestar.
package glob

import (
	"encoding/binary"
	"slices"
	"unicode/utf8"
)

// maxCachedStates bounds the memory of a Matcher, at about 1 KiB a state.
const maxCachedStates = 2048

// NoMatch is the result of [Matcher.Match] for a path that matches no pattern.
const NoMatch = -1

// A Matcher is a deterministic automaton whose states are built on first use. It is not safe for
// concurrent use.
type Matcher struct {
	tokens []token
	// starts holds the index of the first token of each alternative.
	starts []int32
	start  *state
	states map[string]*state
}

// A state is the set of tokens that the next character can be matched against.
type state struct {
	// next caches the successor for each ASCII character.
	next    [utf8.RuneSelf]*state
	indexes []int32
	// pattern is the result for a path that ends here, and isFinal is true if it is the result for
	// every longer path too.
	pattern int
	isFinal bool
}

// NewMatcher returns a matcher of patterns, each of which has passed [Validate].
func NewMatcher(patterns []string) *Matcher {
	m := &Matcher{}
	for index, pattern := range patterns {
		alternatives, _ := expandBraces(pattern)
		for _, alternative := range alternatives {
			m.starts = append(m.starts, int32(len(m.tokens)))
			m.tokens = append(appendTokens(m.tokens, alternative), token{kind: endOfPattern, pattern: index})
		}
	}
	m.resetStates()
	return m
}

func (m *Matcher) resetStates() {
	m.states = map[string]*state{}
	m.start = m.findState(slices.Clone(m.starts))
}

// Match returns the index of the first pattern that matches path, or NoMatch.
func (m *Matcher) Match(path []byte) int {
	s := m.start
	for i := 0; i < len(path) && !s.isFinal; {
		if c := path[i]; c < utf8.RuneSelf {
			if i++; s.next[c] == nil {
				s.next[c] = m.computeSuccessor(s, rune(c))
			}
			s = s.next[c]
		} else {
			character, size := utf8.DecodeRune(path[i:])
			s, i = m.computeSuccessor(s, character), i+size
		}
	}
	return s.pattern
}

func (m *Matcher) computeSuccessor(s *state, character rune) *state {
	if len(m.states) >= maxCachedStates {
		m.resetStates()
	}
	var indexes []int32
	for _, index := range s.indexes {
		if t := &m.tokens[index]; t.matchesCharacter(character) {
			indexes = append(indexes, index+t.countAdvance())
		}
	}
	return m.findState(indexes)
}

// findState returns the state of the tokens at indexes, and of those after the ones that can
// match nothing.
func (m *Matcher) findState(indexes []int32) *state {
	for i := 0; i < len(indexes); i++ {
		if skipCount := m.tokens[indexes[i]].countSkippable(); skipCount > 0 {
			indexes = append(indexes, indexes[i]+skipCount)
		}
	}
	slices.Sort(indexes)
	indexes = slices.Compact(indexes)
	key, _ := binary.Append(nil, binary.LittleEndian, indexes) // A slice of integers cannot fail.
	if s := m.states[string(key)]; s != nil {
		return s
	}
	s := &state{indexes: indexes, pattern: NoMatch}
	if i := slices.IndexFunc(indexes, func(index int32) bool { return m.tokens[index].kind == endOfPattern }); i >= 0 {
		s.pattern = m.tokens[indexes[i]].pattern
	}
	s.isFinal = len(indexes) == 0 || m.tokens[indexes[0]].kind == anyText && m.tokens[indexes[0]+1].kind == endOfPattern
	m.states[string(key)] = s
	return s
}
