package glob

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/bmatcuk/doublestar/v4"
)

func joinRandomSegments(random *rand.Rand, segments []string) string {
	var text strings.Builder
	for range 1 + random.IntN(4) {
		text.WriteString("/" + segments[random.IntN(len(segments))])
	}
	return text.String()
}

func TestMatcherAgreesWithDoublestar(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	patternSegments := strings.Fields(`a b ab * ** a* *.js ? [a-c] [!a]b {a,b} {a,{ab,é}}.js é \* a,b`)
	pathSegments := strings.Fields(`a b ab bb é a.js ab.js .js * a,b`)
	matchCount := 0
	for range 300 {
		patterns := make([]string, 1+random.IntN(8))
		for i := range patterns {
			patterns[i] = strings.ReplaceAll(joinRandomSegments(random, patternSegments), "**/**", "**/a")
		}
		m := NewMatcher(patterns)
		for range 100 {
			path := joinRandomSegments(random, pathSegments)
			expected := slices.IndexFunc(patterns, func(pattern string) bool {
				// doublestar overlooks that a final /** may match nothing, if the * before it matches nothing too.
				return doublestar.MatchUnvalidated(pattern, path) || doublestar.MatchUnvalidated(strings.TrimSuffix(pattern, "/**"), path)
			})
			if actual := m.Match([]byte(path)); actual != expected {
				t.Fatalf("%q matches pattern %d of %q, expected %d", path, actual, patterns, expected)
			}
			matchCount += min(expected+1, 1)
		}
	}
	if matchCount < 3000 {
		t.Errorf("only %d paths matched", matchCount)
	}
}

func TestStateCacheIsBounded(t *testing.T) {
	const suffixLength = 14
	m, random := NewMatcher([]string{"/*a" + strings.Repeat("?", suffixLength)}), rand.New(rand.NewPCG(3, 4))
	for range 100 {
		path := []byte("/")
		for range 100 {
			path = append(path, "ab"[random.IntN(2)])
		}
		if isMatch := m.Match(path) == 0; isMatch != (path[len(path)-suffixLength-1] == 'a') || len(m.states) > maxCachedStates {
			t.Fatalf("%s matches: %v, with %d states", path, isMatch, len(m.states))
		}
	}
}

func TestValidateRefusesALargeExpansion(t *testing.T) {
	if err := Validate("/" + strings.Repeat("{a,b}", 40)); err == nil {
		t.Error("a pattern of 2^40 alternatives is valid")
	}
}

func FuzzMatcher(f *testing.F) {
	f.Add(`/{a,[b-d]\,}/**/*.js`, "/a/x.js")
	f.Fuzz(func(t *testing.T, pattern, path string) {
		if Validate(pattern) != nil {
			return
		}
		m := NewMatcher([]string{pattern, "/**"})
		if first, cached := m.Match([]byte("/"+path)), m.Match([]byte("/"+path)); first == NoMatch || first != cached {
			t.Errorf("the results are %d and %d", first, cached)
		}
	})
}

func BenchmarkSuffixPatterns(b *testing.B) {
	var patterns []string
	for i := range 20 {
		patterns = append(patterns, fmt.Sprintf("/**/*.e%d", i))
	}
	m, path := NewMatcher(patterns), []byte(strings.Repeat("/abc", 2000))
	b.SetBytes(int64(len(path)))
	for b.Loop() {
		m.Match(path)
	}
}
