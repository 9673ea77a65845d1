package promql

import (
	"slices"
	"strings"
	"testing"
	"time"
)

func TestGeneratedText(t *testing.T) {
	longName := strings.Repeat("x", maxInlineLength+1)
	labels := []string{"job", "pop"}
	tenth := 0.1 // A variable, so that the arithmetic has floating-point error.
	for name, test := range map[string]struct{ actual, expected string }{
		"no matchers":          {SelectSeries("up"), "up"},
		"matchers":             {SelectSeries("up", MatchValues("job", "a"), MatchNotEqual("tier", "")), `up{job="a", tier!=""}`},
		"quoted value":         {MatchValues("origin", "a\"}\\\n"), `origin="a\"}\\\n"`},
		"literal alternatives": {MatchValues("origin", "a.b", "c|d"), `origin=~"a\\.b|c\\|d"`},
		"pattern":              {MatchPattern("job", `a\.b.+`), `job=~"a\\.b.+"`},
		"firing alerts":        {SelectFiringAlerts(`alertname="A"`, `pop="b"`), `ALERTS{alertname="A", alertstate="firing", pop="b"}`},
		"fixed range":          {CallOverRange("rate", "x", 90*time.Second), "rate(x[1m30s])"},
		"variable range":       {AddOffset(SelectRange("x", "$__range"), time.Hour), "x[$__range] offset 1h"},
		"function":             {CallFunction("clamp_min", "x", "0"), "clamp_min(x, 0)"},
		"by no labels":         {AggregateBy("sum", nil, "x"), "sum(\n  x\n)"},
		"by labels":            {AggregateBy("max", labels, JoinLines("x", "or y")), "max by (job, pop) (\n  x\n  or y\n)"},
		"without, inline":      {AggregateWithout("sum", labels, "x"), "sum without (job, pop) (x)"},
		"without, long":        {AggregateWithout("sum", labels, longName), "sum without (job, pop) (\n  " + longName + "\n)"},
		"without, multiline":   {AggregateWithout("sum", nil, "x\nor y"), "sum without () (\n  x\n  or y\n)"},
		"on":                   {FormatOn(labels...), "on (job, pop) "},
		"on no labels":         {FormatOn(), "on () "},
		"ignoring":             {FormatIgnoring(labels...), "ignoring (job, pop) "},
		"ignoring no labels":   {FormatIgnoring(), ""},
		"rounded ratio":        {RoundTo(DivideByPositive("x", "y"), 0.001), "round(\n  x\n  / (y > 0),\n  0.001\n)"},
		"number":               {FormatNumber(tenth * 3), "0.3"},
		"percentage":           {FormatPercent(0.57), "57%"},
		"seconds":              {FormatSeconds(1500 * time.Millisecond), "1.5"},
	} {
		if test.actual != test.expected {
			t.Errorf("%s: got %q, expected %q", name, test.actual, test.expected)
		}
	}
}

func TestParseMatchersReturnsCanonicalForm(t *testing.T) {
	for text, expected := range map[string][]string{
		"":                            nil,
		"{ }":                         nil,
		`job = "a,b",`:                {`job="a,b"`},
		`{job=~'a|b', env!='x"y'}`:    {`job=~"a|b"`, `env!="x\"y"`},
		`job!~"a\\.b",instance="c:1"`: {`job!~"a\\.b"`, `instance="c:1"`},
	} {
		if actual, err := ParseMatchers(text); err != nil || !slices.Equal(actual, expected) {
			t.Errorf("ParseMatchers(%q) = %q, %v, expected %q", text, actual, err, expected)
		}
	}
}

func TestParseMatchersRejectsInvalidInput(t *testing.T) {
	for text, expected := range map[string]string{
		"edge":            "expected a label matcher",
		`job="a"} or up{`: "expected a label matcher",
		`job=~"("`:        "missing closing )",
		`job=~"a\.b"`:     "invalid escape sequence",
	} {
		if _, err := ParseMatchers(text); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("ParseMatchers(%q) returned the error %v, expected %q", text, err, expected)
		}
	}
}
