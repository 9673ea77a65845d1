package varnish

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// plainDirectives are the letters that varnishncsa accepts directly after a %.
const plainDirectives = "bDhHIlmOqrstTuU"

// directive is one % sequence of a varnishncsa format, or the literal text
// between two if its letter is 0.
type directive struct {
	// text is the directive's text in the format, or a literal's unescaped text.
	text     string
	letter   byte
	argument string
	// takesRemainder marks the last field of a split record, which includes any further
	// fields.
	takesRemainder bool
}

// scanFormat splits a format as varnishncsa does.
func scanFormat(text string) ([]directive, error) {
	var list []directive
	var literal strings.Builder
	endLiteral := func() {
		if literal.Len() > 0 {
			list = append(list, directive{text: literal.String()})
			literal.Reset()
		}
	}
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\' && i+1 < len(text):
			i++
			literal.WriteByte(unescapeByte(text[i]))
		case c != '%':
			literal.WriteByte(c)
		default:
			d, err := scanDirective(text[i:])
			if err != nil {
				return nil, fmt.Errorf("column %d: %w", i+1, err)
			}
			endLiteral()
			list = append(list, d.expandFields()...)
			i += len(d.text) - 1
		}
	}
	endLiteral()
	return list, nil
}

func unescapeByte(c byte) byte {
	switch c {
	case 't':
		return '\t'
	case 'n':
		return '\n'
	}
	return c
}

// scanDirective reads the directive that text starts with.
func scanDirective(text string) (directive, error) {
	if !strings.HasPrefix(text, "%{") {
		if len(text) < 2 || !strings.Contains(plainDirectives, text[1:2]) {
			return directive{}, fmt.Errorf("varnishncsa has no directive %q", text[:min(len(text), 2)])
		}
		return directive{text: text[:2], letter: text[1]}, nil
	}
	end := strings.IndexByte(text, '}')
	if end < 0 || strings.Contains(text[2:end], "%{") {
		return directive{}, fmt.Errorf("%q has no closing brace", text[:min(len(text), 24)])
	}
	if end+1 == len(text) || strings.IndexByte("iotTx", text[end+1]) < 0 {
		return directive{}, fmt.Errorf("%s must be followed by i, o, t, T or x", text[:end+1])
	}
	d := directive{text: text[:end+2], letter: text[end+1], argument: text[2:end]}
	if d.letter == 'x' && !extensionPattern.MatchString(d.argument) || d.letter == 'T' && durationUnits[d.argument] == 0 {
		return directive{}, fmt.Errorf("varnishncsa has no directive %s", d.text)
	}
	return d, nil
}

var extensionPattern = regexp.MustCompile(`^((Varnish|Vinyl):\w+|VCL_Log:.*|VSL:\w+(:[^\[\]]+)?(\[[1-9]\d{0,2}\])?)$`)

// durationUnits are the nanoseconds in each unit of %{...}T.
var durationUnits = map[string]int64{"s": 1e9, "ms": 1e6, "us": 1e3}

// urlPseudoLetter represents the URL part of %r, which has no directive of its own.
const urlPseudoLetter = '/'

// expandFields splits a directive that always prints the same fields into them.
func (d directive) expandFields() []directive {
	space := directive{text: " "}
	newDirective := func(letter byte, argument string) directive {
		return directive{text: d.text, letter: letter, argument: argument}
	}
	switch d.key() {
	case "r":
		return []directive{newDirective('m', ""), space, newDirective(urlPseudoLetter, ""), space, newDirective('H', "")}
	case "x:vsl:begin":
		reason := newDirective('x', "VSL:Begin[3]")
		reason.takesRemainder = true
		return []directive{newDirective('x', "VSL:Begin[1]"), space, newDirective('x', "VSL:Begin[2]"), space, reason}
	case "x:varnish:default_format":
		list, _ := scanFormat(DefaultFormat) // The tests compile it.
		return list
	}
	return []directive{d}
}

// key returns a canonical name, equal for all equivalent directives.
func (d directive) key() string {
	argument := strings.ToLower(d.argument)
	if d.letter == 'i' || d.letter == 'o' {
		argument, _, _ = strings.Cut(argument, ":") // Varnish 8 accepts :first and :last.
	}
	if name, isVinyl := strings.CutPrefix(argument, "vinyl:"); isVinyl && d.letter == 'x' {
		argument = "varnish:" + name
	}
	if argument == "" {
		return string(d.letter)
	}
	return string(d.letter) + ":" + argument
}

// parseRecordKey splits the key of a %{VSL:...}x into the record's name and the
// field's number, which is 0 for the whole record.
func (d directive) parseRecordKey() (name string, field int, ok bool) {
	name, ok = strings.CutPrefix(d.key(), "x:vsl:")
	name, index, _ := strings.Cut(name, "[")
	field, _ = strconv.Atoi(strings.TrimSuffix(index, "]"))
	return name, field, ok
}

// scanOption reads the directive that an option names.
func scanOption(option, text string) (directive, error) {
	d, err := scanDirective(text)
	if err != nil || d.text != text || text[0] != '%' {
		return directive{}, fmt.Errorf("the %s %q is not one varnishncsa directive, such as %%{VCL_Log:pool}x", option, text)
	}
	return d, nil
}
