package proxy

import (
	"fmt"
	"strings"
	"sync"

	"retry-exporter/parsers"
	"retry-exporter/parsers/fields"
)

// lexicon is a proxy's compiled [parsers.Vocabulary].
type lexicon struct {
	heads     []*Format
	knownKeys map[string]bool
	// termKeys holds the normalized keys of each term.
	termKeys           [][]string
	recommendedSignals parsers.Signals
}

// lazyLexicon is compiled on first use, so that commands that read no log do not pay for it.
type lazyLexicon struct {
	once sync.Once
	lexicon
}

func (p *Proxy) getLexicon() *lexicon {
	l := &p.lexicon
	l.once.Do(func() {
		mustCompile := func(text string) *Format {
			f, err := compilePreset(p, parsers.Preset{Format: text}, parsers.Options{})
			if err != nil {
				panic(fmt.Errorf("built-in format %q: %w", text, err))
			}
			return f
		}
		l.knownKeys, l.recommendedSignals = p.Vocabulary.ListKeys(), mustCompile(p.Presets[0].Format).Signals()
		for _, head := range p.Vocabulary.Heads {
			l.heads = append(l.heads, mustCompile(head))
		}
		for _, term := range p.Vocabulary.Terms {
			keys := strings.Fields(term.Keys)
			for i, key := range keys {
				keys[i] = normalizeKey(key)
			}
			l.termKeys = append(l.termKeys, keys)
		}
	})
	return &l.lexicon
}

func normalizeKey[T string | []byte](key T) string {
	return string(fields.AppendNormalizedKey(make([]byte, 0, 64), key))
}

// assignTerms sets the Field of each keyed column that a term confirms. It reports whether one of
// those terms identifies the proxy.
func (p *Proxy) assignTerms(columns []*parsers.Column) (isIdentified bool) {
	columnByKey, isUsed := map[string]*parsers.Column{}, map[string]bool{}
	for _, c := range columns {
		if key := normalizeKey(c.Key); columnByKey[key] == nil {
			columnByKey[key] = c
		}
	}
	for i, term := range p.Vocabulary.Terms {
		for _, key := range p.getLexicon().termKeys[i] {
			c := columnByKey[key]
			if c == nil || c.Field != "" || isUsed[term.Field] || term.NeedsKey != "" && columnByKey[term.NeedsKey] == nil {
				continue
			}
			if setCount, matchCount := c.CountValues(term.Values); matchCount*2 > setCount || setCount == 0 && !term.NeedsValue {
				c.Field, isUsed[term.Field], isIdentified = term.Field, true, isIdentified || term.IdentifiesProxy
			}
		}
	}
	return isIdentified
}
