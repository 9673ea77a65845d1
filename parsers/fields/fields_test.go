package fields

import (
	"fmt"
	"strings"
	"testing"
)

var splitCases = map[string]string{
	`a=1 b="x y" c= d=[]`:                          "a=1|b=x y|c=|d=",
	`a=1, b=x y; c="z",`:                           "a=1|b=x y|c=z",
	`a=10.0.0.1:80, [::1]:80 : app b=2`:            "a=10.0.0.1:80, [::1]:80 : app|b=2",
	`- [1/Jan 2] "GET /?a=b" 1, 2 [::1]:80 k="\""`: `=-|=1/Jan 2|=GET /?a=b|=1, 2|=[::1]:80|k=\"`,
	`agent="a"b" c=1`:                              `agent=a"b|c=1`,
	"time:[1/Jan]\tua:a b\tempty:":                 "time=1/Jan|ua=a b|empty=",
	`{"a":1, "b":{"c":"x","d":null},"e":[1,"]"]}`:  `a=1|b.c=x|b.d=|e=[1,"]"]`,
	`a="x`:                    "malformed",
	`{"a":1}{"a":2}`:          "malformed",
	`{"a":"x`:                 "malformed",
	"a:1\tb":                  "malformed",
	strings.Repeat("a ", 600): "malformed",
}

func TestSplit(t *testing.T) {
	var s Splitter
	for line, expected := range splitCases {
		actual := "malformed"
		if s.Split([]byte(line)) {
			var pairs []string
			for _, f := range s.Fields {
				pairs = append(pairs, fmt.Sprintf("%s=%s", f.Key, f.GetValue([]byte(line))))
			}
			actual = strings.Join(pairs, "|")
		}
		if actual != expected {
			t.Errorf("%.60s: got %s, expected %s", line, actual, expected)
		}
	}
}

func TestRewriteLine(t *testing.T) {
	const pairs, object = `a=0 b="0" ignored=-`, `{"a":"0","b":"0"}`
	knownKeys := map[string]bool{"a": true, "b": true, "c": true}
	stated, detected := Policy{KnownKeys: knownKeys, AllowsOmittedKeys: true}, Policy{KnownKeys: knownKeys, RejectsNewFields: true}
	for _, c := range []struct {
		skeleton, line string
		policy         Policy
		expected       string
	}{
		{pairs, `x=9 B=2 a="1"`, detected, `a=1 b="2" ignored=-`},
		{pairs, `b=2 a=1 c=3`, stated, `a=1 b="2" ignored=-`},
		{pairs, `b=2 a=1 c=3`, detected, errNewKey.Error()},
		{pairs, `a=1`, stated, `key "b" is missing`},
		{pairs, `a=1 b=2 a=3`, stated, errDuplicateKey.Error()},
		{pairs, `prefix a=1 b=2`, stated, ErrOtherLayout.Error()},
		{object, `{"b":null,"a":1}`, detected, `{"a":"1","b":""}`},
		{object, `{"a":1}`, stated, `{"a":"1","b":""}`},
		{object, `{"a":1}`, detected, `key "b" is missing`},
		{object, `{"a":""}`, stated, `key "b" is missing`},
		{object, `{"a":1,"c":2}`, stated, `key "b" is missing`},
		{`0 0`, `1 2 3`, stated, ErrOtherLayout.Error()},
		{`0 - - "0" 0 0`, `1 x y "2" 3 4 5`, stated, `1 - - "2" 3 4`},
		{`0 - - "0" 0 0`, `1 x y "2" 3 4 5`, detected, ErrOtherLayout.Error()},
	} {
		actual, err := NewLayout(c.skeleton).NewRewriter(c.policy).RewriteLine([]byte(c.line))
		if err != nil {
			actual = []byte(err.Error())
		}
		if string(actual) != c.expected {
			t.Errorf("%s as %s: got %s, expected %s", c.line, c.skeleton, actual, c.expected)
		}
	}
}

// FuzzSplit checks that the fields are in order and within the line, and that any line can be
// rewritten for any layout.
func FuzzSplit(f *testing.F) {
	for line := range splitCases {
		f.Add(line, line)
	}
	f.Fuzz(func(t *testing.T, line, skeleton string) {
		if layout := NewLayout(skeleton); layout != nil {
			_, _ = layout.NewRewriter(Policy{AllowsOmittedKeys: true}).RewriteLine([]byte(line)) // It must not panic.
		}
		var s Splitter
		if !s.Split([]byte(line)) {
			return
		}
		previousEnd := 0
		for _, field := range s.Fields {
			if field.Start < previousEnd || field.End < field.Start || field.End > len(line) {
				t.Fatalf("field %+v after index %d", field, previousEnd)
			}
			previousEnd = field.End
		}
	})
}
