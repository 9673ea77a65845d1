package haproxy

import (
	"slices"
	"strings"

	"retry-exporter/parsers/format"
)

// maxOptionalItems is the number of aliases for captured headers.
const maxOptionalItems = 4

// compileTemplates compiles one template for each combination of captured headers that a line may have.
func (f *logFormat) compileTemplates(items []item) error {
	whole, err := format.Compile(buildParts(items, 0), slotCount, format.Raw)
	if err != nil {
		return err
	}
	// Only a JSON line can be read by key: elsewhere, unquoted values may contain spaces.
	if strings.HasPrefix(items[0].literal, `{"`) {
		f.skeleton = whole.Skeleton()
	}
	if f.templates, err = compileVariants(items, slotCount); err != nil {
		return err
	}
	f.truncatedTemplates, err = compileVariants(items, slotClient)
	return err
}

// compileVariants returns templates that end after the last item whose slot is below slotLimit.
// The rest of a line is not examined, so it may be truncated or have further fields.
func compileVariants(items []item, slotLimit int) (templates []*format.Template, err error) {
	last := len(items) - 1
	for items[last].slot == 0 || items[last].slot >= slotLimit {
		last--
	}
	if last+1 < len(items) && isPathSuffix(items[last], items[last+1]) {
		last++
	}
	head := items[:last+1]
	optionalCount := 0
	for i := range head {
		if needsVariants(head, i) {
			optionalCount++
		}
	}
	tails := [][]item{items[last+1:]}
	// A tail of absent captures is one space, which a syslog daemon may remove.
	if len(tails[0]) > 0 && !slices.ContainsFunc(tails[0], func(it item) bool { return !it.isOptional && it.literal != " " }) {
		tails = append(tails, nil)
	}
	for absentMask := range 1 << min(optionalCount, maxOptionalItems) {
		for _, tail := range tails {
			template, err := format.Compile(appendTail(buildParts(head, absentMask), tail), slotCount, format.Raw)
			if err != nil {
				return nil, err
			}
			templates = append(templates, template)
		}
	}
	return templates, nil
}

// appendTail replaces the items of tail, which are not read, with one field.
func appendTail(parts []format.Part, tail []item) []format.Part {
	last := len(parts) - 1
	isQuoted := parts[last].Name == ""
	if isQuoted {
		last--
	}
	switch {
	case parts[last].Slot == slotRequest:
		return parts[:last+1] // The decoder reads only its first two words, so it may be truncated.
	case !isQuoted && len(tail) == 0:
		return parts
	case !isQuoted && parts[last].Kind == format.Text && parts[last].Layout == "":
		parts = append(parts, format.Part{Literal: tail[0].literal})
	case !isQuoted:
		parts = append(parts, format.Part{Literal: getDelimiter(tail)})
	}
	return append(parts, format.Part{Name: "the rest of the line"})
}

func getDelimiter(tail []item) string {
	if len(tail) == 0 {
		return ""
	}
	return tail[0].literal[:min(len(tail[0].literal), 1)]
}

// isBeforeQuote reports whether items[i] starts a run of captured headers, separated by spaces,
// that is followed by a quote. One field can then match the run, since it has no quote.
func isBeforeQuote(items []item, i int) bool {
	for ; i+1 < len(items) && items[i].isOptional && !items[i].isQuoted; i += 2 {
		if strings.HasPrefix(items[i+1].literal, ` "`) {
			return true
		} else if items[i+1].literal != " " || i+2 == len(items) {
			return false
		} else if next := items[i+2]; !next.isOptional {
			return next.isQuoted && !next.isUnquotable
		}
	}
	return false
}

func needsVariants(items []item, i int) bool { return items[i].isOptional && !isBeforeQuote(items, i) }

// buildParts converts items. Bit n of absentMask omits the nth item for which needsVariants is true.
func buildParts(items []item, absentMask int) (parts []format.Part) {
	// HAProxy writes no space at the start of a line or after another space.
	omitsSpace := true
	addLiteral := func(literal string) {
		if omitsSpace {
			literal = strings.TrimPrefix(literal, " ")
		}
		if literal != "" {
			parts, omitsSpace = append(parts, format.Part{Literal: literal}), strings.HasSuffix(literal, " ")
		}
	}
	for i, it := range items {
		isAbsent := false
		if needsVariants(items, i) {
			isAbsent, absentMask = absentMask&1 == 1, absentMask>>1
		}
		quote, part := "", format.Part{Name: it.name, Kind: it.kind, Slot: it.slot}
		if it.isQuoted && !it.isUnquotable {
			quote = `"`
		}
		if it.date != nil {
			part.Layout = it.date.compileTimeFormat().Layout
		}
		if it.kind == format.Word && (quote != "" || getDelimiter(items[i+1:]) == `"`) {
			part.Kind = format.Text
		}
		switch {
		case isAbsent || i > 0 && isPathSuffix(items[i-1], it):
		case it.name == "":
			addLiteral(it.literal)
		case isBeforeQuote(items, i):
			parts, omitsSpace = append(parts, part), true
		case it.isOptional && !it.isList:
			addLiteral(quote + "{")
			parts = append(parts, part)
			addLiteral("}" + quote)
		default:
			addLiteral(quote)
			parts, omitsSpace = append(parts, part), false
			addLiteral(quote)
		}
	}
	return parts
}

// isPathSuffix reports whether it directly follows the path, as in %HP%HQ. The path's field then matches both.
func isPathSuffix(previous, it item) bool { return previous.slot == slotPath && it.name != "" }
