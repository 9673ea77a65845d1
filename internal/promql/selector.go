package promql

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// The series that a ruler writes for each active alert, and the label that is "pending" or "firing".
const (
	AlertsMetric    = "ALERTS"
	AlertStateLabel = "alertstate"
)

// SelectSeries returns an instant vector selector.
func SelectSeries(metric string, matchers ...string) string {
	if len(matchers) == 0 {
		return metric
	}
	return metric + "{" + strings.Join(matchers, ", ") + "}"
}

// SelectFiringAlerts selects the firing alerts whose name satisfies nameMatcher.
func SelectFiringAlerts(nameMatcher string, matchers ...string) string {
	return SelectSeries(AlertsMetric, append([]string{nameMatcher, MatchValues(AlertStateLabel, "firing")}, matchers...)...)
}

// SelectRange turns an instant vector selector into a range vector selector.
func SelectRange[D Duration](selector string, window D) string {
	return selector + "[" + FormatDuration(window) + "]"
}

// AddOffset appends an offset modifier to an instant or range vector selector.
func AddOffset[D Duration](selector string, offset D) string {
	return selector + " offset " + FormatDuration(offset)
}

// MatchValues matches a label that equals one of values. The values are literals, not patterns.
func MatchValues(label string, values ...string) string {
	if len(values) == 1 {
		return formatMatcher(label, "=", values[0])
	}
	patterns := make([]string, len(values))
	for i, value := range values {
		patterns[i] = regexp.QuoteMeta(value)
	}
	return MatchPattern(label, strings.Join(patterns, "|"))
}

// MatchNotEqual matches a label that differs from value. For "", it matches the series that have the label.
func MatchNotEqual(label, value string) string { return formatMatcher(label, "!=", value) }

// MatchPattern matches a label against a regular expression.
func MatchPattern(label, pattern string) string { return formatMatcher(label, "=~", pattern) }

func formatMatcher(label, operator, value string) string {
	return label + operator + strconv.Quote(value)
}

var leadingMatcher = regexp.MustCompile(`^\s*([a-zA-Z_]\w*)\s*(=~|!~|!=|=)\s*("(?:[^"\\]|\\.)*"|'[^'\\]*')\s*(?:,|$)`)

// ParseMatchers splits comma-separated label matchers, with or without their
// braces, and returns each in canonical form.
func ParseMatchers(text string) (matchers []string, err error) {
	rest := strings.TrimSpace(text)
	if strings.HasPrefix(rest, "{") && strings.HasSuffix(rest, "}") {
		rest = strings.TrimSpace(rest[1 : len(rest)-1])
	}
	for rest != "" {
		match := leadingMatcher.FindStringSubmatch(rest)
		if match == nil {
			return nil, fmt.Errorf(`expected a label matcher such as job="edge" at: %s`, rest)
		}
		label, operator, quoted := match[1], match[2], match[3]
		value, err := parseMatcherValue(operator, quoted)
		if err != nil {
			return nil, fmt.Errorf("the value %s: %w", quoted, err)
		}
		matchers = append(matchers, formatMatcher(label, operator, value))
		rest = rest[len(match[0]):]
	}
	return matchers, nil
}

func parseMatcherValue(operator, quoted string) (value string, err error) {
	if quoted[0] == '\'' {
		value = quoted[1 : len(quoted)-1]
	} else if value, err = strconv.Unquote(quoted); err != nil {
		return "", errors.New("invalid escape sequence; write a backslash as two")
	}
	if strings.HasSuffix(operator, "~") {
		_, err = regexp.Compile(value)
	}
	return value, err
}
