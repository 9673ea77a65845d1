package metrics

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/bmatcuk/doublestar/v4"

	"retry-exporter/parsers"
)

// maxOriginGlobs bounds the patterns that a new name is matched against.
const maxOriginGlobs = 1000

// ListedOrigin is one entry of the config's origins block.
type ListedOrigin struct {
	// Name is the value of the origin label.
	Name string `yaml:"name"`
	// Match holds further names as logged, or globs of them.
	Match  []string          `yaml:"match"`
	Labels map[string]string `yaml:"labels"`
}

// OriginList maps logged names to listed origins. A nil list maps each name to itself.
type OriginList struct {
	byName map[string]*ListedOrigin
	// byAlias has every name and pattern, normalized, for literal matches.
	byAlias       map[string]*ListedOrigin
	globs         []originGlob
	mergeUnlisted bool
}

type originGlob struct {
	pattern string
	origin  *ListedOrigin
}

// normalizeName makes matching ignore letter case, and lets * span the slashes
// in names such as httproute/shop/cart/rule/0.
func normalizeName(name string) string { return strings.ReplaceAll(strings.ToLower(name), "/", "\x00") }

// NewOriginList compiles the origins block. With mergeUnlisted, a name that
// matches no entry resolves to [Other].
func NewOriginList(origins []ListedOrigin, mergeUnlisted bool) (*OriginList, error) {
	l := &OriginList{byName: map[string]*ListedOrigin{}, byAlias: map[string]*ListedOrigin{}, mergeUnlisted: mergeUnlisted}
	for i := range origins {
		if err := l.addOrigin(&origins[i]); err != nil {
			return nil, fmt.Errorf("entry %d: %w", i+1, err)
		}
	}
	if len(l.globs) > maxOriginGlobs {
		return nil, fmt.Errorf("there are %d globs, and the limit is %d", len(l.globs), maxOriginGlobs)
	}
	return l, nil
}

func (l *OriginList) addOrigin(origin *ListedOrigin) error {
	switch name := origin.Name; {
	case name == "" || len(name) > maxOriginLength || !utf8.ValidString(name):
		return fmt.Errorf("name must be 1 to %d bytes of UTF-8", maxOriginLength)
	case isReservedOrigin(name):
		return fmt.Errorf("name %q is reserved by the exporter", name)
	}
	l.byName[origin.Name] = origin
	for i, alias := range append([]string{origin.Name}, origin.Match...) {
		normalized := normalizeName(alias)
		if other := l.byAlias[normalized]; other != nil && other != origin {
			return fmt.Errorf("%q already belongs to origin %q", alias, other.Name)
		}
		if i > 0 && (alias == "" || alias == Other || !doublestar.ValidatePattern(normalized)) {
			return fmt.Errorf("match: %q is not a logged name or a glob, such as \"*.shop.example\"", alias)
		}
		l.byAlias[normalized] = origin
		if i > 0 && strings.ContainsAny(alias, `*?[{\`) {
			l.globs = append(l.globs, originGlob{normalized, origin})
		}
	}
	return nil
}

func isReservedOrigin(name string) bool {
	return name == Other || name == parsers.LocalOrigin || name == parsers.UnknownOrigin
}

// findListed returns the entry whose Name is name, or nil.
func (l *OriginList) findListed(name string) *ListedOrigin {
	if l == nil {
		return nil
	}
	return l.byName[name]
}

// resolveName returns the origin label for a logged name. A literal match wins
// over globs, and the first glob over later ones. Globs skip the reserved names.
func (l *OriginList) resolveName(logged string) string {
	if l == nil {
		return logged
	}
	normalized := normalizeName(logged)
	if origin := l.byAlias[normalized]; origin != nil {
		return origin.Name
	}
	if isReservedOrigin(logged) {
		return logged
	}
	for _, glob := range l.globs {
		if doublestar.MatchUnvalidated(glob.pattern, normalized) {
			return glob.origin.Name
		}
	}
	if l.mergeUnlisted {
		return Other
	}
	return logged
}
