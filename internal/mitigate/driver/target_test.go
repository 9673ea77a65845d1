package driver

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/bmatcuk/doublestar/v4"
)

func TestGlobsMatchAsInTheExportersConfig(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	buildText := func(parts ...string) (text string) {
		for range 1 + random.IntN(4) {
			text += parts[random.IntN(len(parts))]
		}
		return text
	}
	matchCount := 0
	for range 3000 {
		glob, name := buildText("a", "b", ".", "-", "*", "?", "[a-c]", "[!a]", "{a,b.}", `\*`, "+", ","), buildText("a", "b", "c", ".", "-", "*", "+", ",")
		expected := doublestar.MatchUnvalidated(glob, name)
		if got := (Target{Origin: "other", Globs: []string{glob}}).CompileMatcher()(name); got != expected {
			t.Fatalf("glob %q on %q: got %v, expected %v", glob, name, got, expected)
		} else if got {
			matchCount++
		}
	}
	if matchCount < 50 {
		t.Errorf("only %d cases matched", matchCount)
	}
}

func FuzzOriginStaysText(f *testing.F) {
	for _, origin := range []string{"pay", "a.b", ".*", `"; return (pass); #`, "a\nb|c", `\E(`, "é{1}", "\x00"} {
		f.Add(origin)
	}
	f.Fuzz(func(t *testing.T, origin string) {
		if origin == "" || origin != strings.ToValidUTF8(origin, "") || len(origin) > 1000 {
			return
		}
		target := Target{Origin: origin}
		if matches := target.CompileMatcher(); !matches(origin) || matches(origin+"x") || matches("x"+origin) || matches("") {
			t.Errorf("the matcher of %q does not match exactly that name", origin)
		}
		if pattern := target.BuildPatterns().Name; strings.ContainsAny(pattern, "\"\r\n\x00{}") {
			t.Errorf("the pattern %q would end a VCL string", pattern)
		}
	})
}
