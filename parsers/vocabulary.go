package parsers

import (
	"regexp"
	"strings"

	"retry-exporter/parsers/fields"
)

// Vocabulary is what a proxy's formats are inferred from.
type Vocabulary struct {
	// Heads are the positional formats to which users append further fields.
	Heads []string
	// Terms map keys to fields. A key takes the first unused term that its values confirm.
	Terms []Term
	// FormatIgnoredField returns a field that is not read, for a key that may be empty.
	FormatIgnoredField func(key string) string
	// InferUnnamedFields, if set, assigns a Field to those positional columns of tail that
	// their values identify. head holds the columns of the format in Heads.
	InferUnnamedFields func(head, tail []*Column)
	// QuotesJSONValues is true if a JSON format quotes every field, whatever its type in a line.
	QuotesJSONValues bool
}

// ListKeys returns the set of the terms' normalized keys.
func (v *Vocabulary) ListKeys() map[string]bool {
	keys := map[string]bool{}
	for _, term := range v.Terms {
		for key := range strings.FieldsSeq(term.Keys) {
			keys[string(fields.AppendNormalizedKey(nil, key))] = true
		}
	}
	return keys
}

// Term is a field, and the keys under which users log it.
type Term struct {
	Field string
	// Keys are separated by spaces, the most specific first. Letter case and punctuation are
	// ignored.
	Keys string
	// Values matches most of the field's set values. If it is nil, any value does.
	Values *regexp.Regexp
	// NeedsValue is true if the keys are too vague to be trusted without a set value.
	NeedsValue bool
	// NeedsKey, if set, is another key that the line must have.
	NeedsKey string
	// IdentifiesProxy is true for the terms of which a format needs at least one.
	IdentifiesProxy bool
}

// Column is one field across the sampled lines of a format.
type Column struct {
	// Key is empty for a positional field.
	Key string
	// Values has an element for each line, which is "" if the value is unset.
	Values []string
	// Field is the inferred field, in the format's syntax, or "".
	Field string
	// IsUncertain is true if the values suggest Field and do not confirm it.
	IsUncertain bool
}

// CountValues returns the number of set values, and the number of those that match pattern.
func (c *Column) CountValues(pattern *regexp.Regexp) (setCount, matchCount int) {
	for _, value := range c.Values {
		if value != "" {
			if setCount++; pattern == nil || pattern.MatchString(value) {
				matchCount++
			}
		}
	}
	return setCount, matchCount
}

// MostlyMatches reports whether over half of the set values match pattern.
func (c *Column) MostlyMatches(pattern *regexp.Regexp) bool {
	setCount, matchCount := c.CountValues(pattern)
	return matchCount*2 > setCount
}

// KeyField is the field that adds a signal to a format.
type KeyField struct {
	Signal Signals
	Field  string
}
