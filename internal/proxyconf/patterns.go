package proxyconf

import (
	"regexp"
	"regexp/syntax"
)

// maxPatternSize limits the total size of a config's compiled patterns, in instructions. A
// repetition such as a{1000} compiles to many times its length.
const maxPatternSize = 1_000_000

// PatternCache compiles each regular expression of one config once. The zero value is empty.
type PatternCache struct {
	compiled  map[string]*regexp.Regexp
	totalSize int
}

// Compile returns nil if pattern needs PCRE, or if it exceeds what remains of maxPatternSize.
func (c *PatternCache) Compile(pattern string) *regexp.Regexp {
	if compiled, isCached := c.compiled[pattern]; isCached {
		return compiled
	}
	if c.compiled == nil {
		c.compiled = map[string]*regexp.Regexp{}
	}
	c.compiled[pattern] = nil
	if parsed, err := syntax.Parse(pattern, syntax.Perl); err == nil {
		// The pattern's own length is free, so that a large config of plain patterns stays within the limit.
		if size := max(estimateSize(parsed)-2*len(pattern), 0); c.totalSize+size <= maxPatternSize {
			c.totalSize += size
			c.compiled[pattern], _ = regexp.Compile(pattern) // it has been parsed
		}
	}
	return c.compiled[pattern]
}

func estimateSize(pattern *syntax.Regexp) int {
	size := 1 + len(pattern.Rune)
	for _, child := range pattern.Sub {
		size += estimateSize(child)
	}
	if pattern.Op == syntax.OpRepeat {
		size *= max(pattern.Min, pattern.Max, 1)
	}
	return size
}
