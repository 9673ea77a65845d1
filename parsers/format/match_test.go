package format

import (
	"slices"
	"strings"
	"testing"
)

// compileTemplate compiles a pattern in which <t> <w> <i> <d> <I> <D> <A> are the
// kinds in declaration order. The fields have consecutive slots, starting at 1.
func compileTemplate(t testing.TB, pattern string, quotes Quotes) (*Template, int) {
	t.Helper()
	var parts []Part
	slotCount := 0
	for i, segment := range strings.Split(pattern, "<") {
		if i > 0 {
			slotCount++
			parts = append(parts, Part{Name: "f" + string(rune('0'+slotCount)), Kind: Kind(strings.IndexByte("twidIDA", segment[0])), Slot: slotCount})
			segment = segment[2:]
		}
		if segment != "" {
			parts = append(parts, Part{Literal: segment})
		}
	}
	compiled, err := Compile(parts, slotCount+1, quotes)
	if err != nil {
		t.Fatal(err)
	}
	return compiled, slotCount
}

func TestMatch(t *testing.T) {
	expectMatch := func(quotes Quotes, pattern, line string, expected ...string) {
		t.Helper()
		compiled, slotCount := compileTemplate(t, pattern, quotes)
		m := compiled.NewMatcher()
		for range 2 { // the second pass would show stale state
			if err := m.Match([]byte(line)); err != nil {
				t.Fatalf("%s on %s: %v", pattern, line, err)
			}
			var actual []string
			for slot := 1; slot <= slotCount; slot++ {
				actual = append(actual, string(m.Bytes(slot)))
			}
			if !slices.Equal(actual, expected) {
				t.Fatalf("%s on %s: got %q, expected %q", pattern, line, actual, expected)
			}
		}
	}
	expectMatch(Escaped, `<t> <i> <d>`, `GET /a b HTTP/1.1 200 0.5`, "GET /a b HTTP/1.1", "200", "0.5")
	expectMatch(Escaped, `"<t>" <i>`, `"a \" 1 \\" 2`, `a \" 1 \\`, "2")
	expectMatch(Escaped, `<t> [<i>] x`, `a [b] [1] c [2] x`, "a [b] [1] c", "2")
	expectMatch(Escaped, `<w>:<i>`, `[::1]:80`, "[::1]", "80")
	expectMatch(Raw, `"<t>" "<w>"`, `"a" "b" "host"`, `a" "b`, "host")
	expectMatch(Escaped, `<A> <D> <I> <t>`, `a:1, [::2]:1 : unix:/s 0.1, - : 0.2 504, 502 : 200 id, 5 : 1`,
		"a:1, [::2]:1 : unix:/s", "0.1, - : 0.2", "504, 502 : 200", "id, 5 : 1")
	expectMatch(Escaped, `<A> <I> <w>`, `a:1 :  503 :  id`, "a:1 : ", "503 : ", "id")
	expectMatch(Escaped, `[<A>] <i>`, `[[::1]:80, [::2]:80] 1`, "[::1]:80, [::2]:80", "1")
	expectMatch(Escaped, `{"a": <I>, "b": <i>}`, `{"a": 502, 200, "b": }`, "502, 200", "")
	expectMatch(Escaped, `<A>, <I>, <D>, <i>`, `a:1, b:2, 502, 200, 0.1, 0.2, 200`, "a:1, b:2", "502, 200", "0.1, 0.2", "200")
	expectMatch(Escaped, `<I>, <i>`, `502, 200, 200`, "502, 200", "200")
	expectMatch(Escaped, `<I> : <I>`, `502 : 200 : 1 : 2`, "502 : 200", "1 : 2")
	expectMatch(Escaped, `<i> "<t>"`, `1 "a "  `, "1", "a ")
	expectMatch(Escaped, `<w> <I> `, `a 502, 200`, "a", "502, 200")
	expectMatch(Escaped, `<w> <I> `, `a 502, 200   `, "a", "502, 200")
	expectMatch(Escaped, `<t> <i>`, `GET 200 `, "GET 200", "")
}

func TestMismatchErrorNamesTheField(t *testing.T) {
	expectMismatch := func(pattern, line, expected string) {
		t.Helper()
		compiled, _ := compileTemplate(t, pattern, Escaped)
		if err := compiled.NewMatcher().Match([]byte(line)); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s on %.40s: got %v, expected %q", pattern, line, err, expected)
		}
	}
	expectMismatch(`<i> <D>`, `200 took=0.2 up="0.1"`, "field f2: expected a list of numbers and then the end of the line")
	expectMismatch(`a=<i>`, `b=1`, "does not start")
	expectMismatch(`"<t>"`, `"agent" rt="1"`, "field f1")
	expectMismatch(`<i> <t>`, `1 id "more"`, "field f2")
	expectMismatch(`<i>`, `99999999999999999999`, "field f1")
	expectMismatch(`<d>`, `99999999999.0`, "field f1")
	expectMismatch(`<I>`, strings.Repeat("1, ", MaxListLength)+"1", "field f1")
	// Without the backtracking limit, this line would take minutes.
	expectMismatch(`<t> <t> <t> <I>x`, strings.Repeat("1, ", 300_000), "field f4")
}

func TestParseNumber(t *testing.T) {
	for text, expected := range map[string]int64{
		"0.001": 1e6, "12": 12e9, "-0.5": -5e8, "1798908904.080": 1798908904080e6, "0.1234567899": 123456789, "-": Unset, "": Unset,
	} {
		if actual, ok := ParseNumber([]byte(text), Decimal); !ok || actual != expected {
			t.Errorf("%q: got %d, %v, expected %d", text, actual, ok, expected)
		}
	}
	for _, text := range []string{"1.", "1e3", " 1", "0x1", "--1"} {
		if actual, ok := ParseNumber([]byte(text), Decimal); ok {
			t.Errorf("%q: got %d, expected no number", text, actual)
		}
	}
}

func TestUnescapeAndNormalizeHost(t *testing.T) {
	for text, expected := range map[string]string{
		`sh\xFEp`: "sh\xfep", `a\"b\\c\n`: "a\"b\\c\n", `\u0016\u00fc`: "\x16ü", `\xZZ\q\`: `\xZZ\q\`,
	} {
		if actual := string(Unescape([]byte(text))); actual != expected {
			t.Errorf("Unescape(%q) = %q, expected %q", text, actual, expected)
		}
	}
	for text, expected := range map[string]string{"Shop.Example:8080": "shop.example", "[::1]": "[::1]", "[::1]:80": "[::1]"} {
		if actual := string(NormalizeHost([]byte(text))); actual != expected {
			t.Errorf("HostName(%q) = %q, expected %q", text, actual, expected)
		}
	}
}

// FuzzMatch checks that the values and literals of a match concatenate to its line.
func FuzzMatch(f *testing.F) {
	patterns := []string{`<w> - <t> [<t>] "<t>" <i> <A> <D> <I> <t>`, `<A>, <I>, <D> : <t>`, `{"a":"<t>","b":<I>}`, `<t>:<w>.<d>`, `<w> <t> <I>  `}
	f.Add(`h - u [t] "r" 200 a:1, b 0.1, - 502, 200 id`, true)
	f.Add(`a:1, b:2, 1, 2, 0.1, 0.2 : x`, false)
	f.Add(`{"a":"\"","b":1 : }`, true)
	f.Fuzz(func(t *testing.T, line string, escaped bool) {
		Unescape([]byte(line))
		for _, pattern := range patterns {
			compiled, slotCount := compileTemplate(t, pattern, Quotes(escaped))
			m := compiled.NewMatcher()
			if m.Match([]byte(line)) != nil {
				continue
			}
			rebuilt := compiled.prefix
			for slot := 1; slot <= slotCount; slot++ {
				rebuilt += string(m.Bytes(slot)) + compiled.steps[slot-1].literal.text
			}
			if strings.TrimRight(rebuilt, " ") != strings.TrimRight(line, " ") {
				t.Fatalf("%s on %q: the parts concatenate to %q", pattern, line, rebuilt)
			}
		}
	})
}
