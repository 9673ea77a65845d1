package haproxy

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"retry-exporter/parsers/format"
)

// item is a literal if name is empty, and otherwise an alias such as %ST or an expression such as %[src].
type item struct {
	literal, name string
	// key is the name that %(key) gives the item.
	key      string
	isQuoted bool
	// isHex marks an item that option +X may print in hexadecimal.
	isHex bool
	slot  int
	// field is the zero value for an expression that is never read.
	field
}

var itemPattern = regexp.MustCompile(`^%(?:\(([^):]*)(?::\w+)?\))?(?:\{([^}]*)\})?(?:\(([^):]*)(?::\w+)?\))?(\[.*?\]|[A-Za-z0-9]+)`)

// tokenizeFormat returns the items of text. isEncoded is true if HAProxy itself writes them as a JSON object.
func tokenizeFormat(text string) (items []item, isEncoded bool, err error) {
	var defaults item
	for index := 0; index < len(text); {
		if len(items) > 4*format.MaxFields {
			return nil, false, fmt.Errorf("the format has more than %d fields", format.MaxFields)
		}
		rest := text[index:]
		if length := strings.IndexByte(rest+"%", '%'); length > 0 {
			items, index = appendLiteral(items, rest[:length]), index+length
			continue
		}
		match := itemPattern.FindStringSubmatch(rest)
		if strings.HasPrefix(rest, "%%") {
			items, index = appendLiteral(items, "%"), index+2
			continue
		} else if match == nil {
			return nil, false, fmt.Errorf("at byte %d: expected an alias or [expression] after %%", index+1)
		}
		it := defaults
		it.name, it.key = "%"+match[4], match[1]+match[3]
		for option := range strings.SplitSeq(match[2], ",") {
			switch option = strings.TrimSpace(option); option {
			case "+Q", "-Q":
				it.isQuoted = option[0] == '+'
			case "+X", "-X":
				it.isHex = option[0] == '+'
			case "+json":
				isEncoded = isEncoded || it.name == "%o"
				it.isQuoted = true
			case "+cbor":
				return nil, false, errors.New("CBOR is not supported; use +json")
			}
		}
		var isKnown bool
		if it.field, isKnown = findField(it.name); it.name == "%o" {
			defaults.isQuoted, defaults.isHex = it.isQuoted, it.isHex
		} else if !isKnown {
			return nil, false, fmt.Errorf("at byte %d: unknown alias %s", index+1, it.name)
		} else {
			items = append(items, it)
		}
		index += len(match[0])
	}
	if isEncoded {
		return encodeAsObject(items), true, nil
	}
	return trimSpaces(items), false, nil
}

var spacesPattern = regexp.MustCompile(` {2,}`)

// appendLiteral merges consecutive spaces, as HAProxy does.
func appendLiteral(items []item, literal string) []item {
	if last := len(items) - 1; last >= 0 && items[last].name == "" {
		items, literal = items[:last], items[last].literal+literal
	}
	return append(items, item{literal: spacesPattern.ReplaceAllString(literal, " ")})
}

// trimSpaces removes the leading space, which HAProxy does not write, and empty literals.
func trimSpaces(items []item) []item {
	if len(items) > 0 {
		items[0].literal = strings.TrimPrefix(items[0].literal, " ")
	}
	return slices.DeleteFunc(items, func(it item) bool { return it.name == "" && it.literal == "" })
}

// encodeAsObject returns the items as %{+json}o writes them: only those that have a key.
func encodeAsObject(items []item) (encoded []item) {
	separator := "{"
	for _, it := range items {
		if it.key == "" {
			continue
		}
		it.isQuoted, it.isHex = false, false
		quote := `"`
		if it.isNumber || it.isList {
			quote = ""
		}
		it.isOptional = false
		encoded, separator = append(encoded, item{literal: separator + `"` + it.key + `": ` + quote}, it), quote+", "
	}
	return append(encoded, item{literal: strings.TrimSuffix(separator, ", ") + "}"})
}
