package proxyconf

import (
	"fmt"
	"strings"
	"testing"
)

func TestPatternCacheLimitsTotalSize(t *testing.T) {
	var cache PatternCache
	compiledCount := 0
	for i := range 100 {
		if cache.Compile(fmt.Sprint(i, strings.Repeat("a{1000}", 100))) != nil {
			compiledCount++
		}
	}
	if compiledCount < 1 || compiledCount > 10 {
		t.Errorf("compiled %d patterns of 100,000 instructions each, expected 1 to 10", compiledCount)
	}
	if plain := cache.Compile("^(GET|HEAD)$"); plain == nil || !plain.MatchString("GET") || cache.Compile("a(?!b)") != nil {
		t.Error("a plain pattern must still compile, and a PCRE pattern must not")
	}
}
