package driver

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Target is the origin that a control applies to.
type Target struct {
	// Origin is the exporter's origin label. It is empty for all origins.
	Origin string `json:"origin"`
	// Names and Globs are further names as logged, if the exporter's config renames origins.
	Names []string `json:"names,omitempty"`
	Globs []string `json:"globs,omitempty"`
	// ExcludedGlobs match the names that belong to another origin, even if Globs match them.
	ExcludedGlobs []string `json:"excluded_globs,omitempty"`
	// IsLogged is true if the exporter has seen Origin in the proxy's log.
	IsLogged bool `json:"logged,omitzero"`
}

// IsGlobal reports whether the target is all origins.
func (t Target) IsGlobal() bool { return t.Origin == "" }

// String returns the origin in quotes, so that control characters are escaped.
func (t Target) String() string {
	if t.IsGlobal() {
		return "every origin"
	}
	return strconv.Quote(t.Origin)
}

// Patterns are unanchored regular expressions, valid in RE2 and in PCRE. They contain no quote
// or control character. A name belongs to a target if it matches Name, or if it matches Glob
// and not Excluded. An empty pattern matches nothing.
type Patterns struct{ Name, Glob, Excluded string }

// BuildPatterns returns the patterns of a target that is not global.
func (t Target) BuildPatterns() Patterns {
	join := func(texts []string, convert func(string) string) string {
		alternatives := make([]string, len(texts))
		for i, text := range texts {
			alternatives[i] = convert(text)
		}
		return strings.Join(alternatives, "|")
	}
	return Patterns{join(append([]string{t.Origin}, t.Names...), escapeLiteral), join(t.Globs, convertGlob), join(t.ExcludedGlobs, convertGlob)}
}

// CompileMatcher returns a function that reports whether a logged name belongs to the target.
func (t Target) CompileMatcher() func(name string) bool {
	if t.IsGlobal() {
		return func(string) bool { return true }
	}
	compileMatcher := func(pattern string) func(string) bool {
		// Only a name that is not UTF-8, or a reversed range in a glob, fails to compile.
		if compiled, err := regexp.Compile("(?is)^(?:" + pattern + ")$"); err == nil && pattern != "" {
			return compiled.MatchString
		}
		return func(string) bool { return false }
	}
	p := t.BuildPatterns()
	isName, isGlob, isExcluded := compileMatcher(p.Name), compileMatcher(p.Glob), compileMatcher(p.Excluded)
	return func(name string) bool { return isName(name) || isGlob(name) && !isExcluded(name) }
}

// escapeLiteral writes each ASCII character but letters, digits and _ as \xNN.
func escapeLiteral(text string) string {
	var pattern strings.Builder
	for _, c := range []byte(text) {
		if lower := c | 0x20; c >= utf8.RuneSelf || 'a' <= lower && lower <= 'z' || '0' <= c && c <= '9' || c == '_' {
			pattern.WriteByte(c)
		} else {
			fmt.Fprintf(&pattern, `\x%02x`, c)
		}
	}
	return pattern.String()
}

var globTokenPattern = regexp.MustCompile(`(?s)\\.|\[[!^]?|.`)

// convertGlob converts a valid glob of the exporter's config to a regular expression.
func convertGlob(glob string) string {
	isInClass, braceDepth := false, 0
	return globTokenPattern.ReplaceAllStringFunc(glob, func(token string) string {
		switch {
		case isInClass && (token == "]" || token == "-"):
			isInClass = token == "-"
			return token
		case isInClass:
		case token[0] == '[':
			isInClass = true
			return strings.Replace(token, "!", "^", 1)
		case token == "*":
			return ".*"
		case token == "?":
			return "."
		case token == "{":
			braceDepth++
			return "(?:"
		case token == "," && braceDepth > 0:
			return "|"
		case token == "}" && braceDepth > 0:
			braceDepth--
			return ")"
		}
		return escapeLiteral(strings.TrimPrefix(token, `\`))
	})
}
