// Package promql builds the PromQL text of the rules and the dashboards.
//
// Expressions are strings, since they may contain Grafana variables and template
// verbs that a PromQL parser rejects. Label values are quoted here. Metric names,
// label names and operands are not validated, and operator precedence is the
// caller's responsibility.
package promql

import (
	"fmt"
	"strings"
)

// maxInlineLength is the length in bytes up to which AggregateWithout keeps its operand on one line.
const maxInlineLength = 80

// CallFunction returns function(arguments...).
func CallFunction(function string, arguments ...string) string {
	return function + "(" + strings.Join(arguments, ", ") + ")"
}

// CallOverRange applies a range function, such as rate, to [SelectRange].
func CallOverRange[D Duration](function, selector string, window D) string {
	return CallFunction(function, SelectRange(selector, window))
}

// AggregateBy aggregates expr and keeps only labels. The operand is always on lines of its own.
func AggregateBy(operator string, labels []string, expr string) string {
	if len(labels) == 0 {
		return operator + Parenthesize(expr)
	}
	return operator + " " + FormatBy(labels...) + Parenthesize(expr)
}

// AggregateWithout aggregates expr over labels and keeps all others, including user-defined ones.
func AggregateWithout(operator string, labels []string, expr string) string {
	operand := "(" + expr + ")"
	if len(expr) > maxInlineLength || strings.Contains(expr, "\n") {
		operand = Parenthesize(expr)
	}
	return operator + " " + formatClause("without", labels) + operand
}

// FormatBy returns a grouping clause with a trailing space.
func FormatBy(labels ...string) string { return formatClause("by", labels) }

// FormatOn returns a vector matching clause with a trailing space. With no
// labels, every series matches every other.
func FormatOn(labels ...string) string { return formatClause("on", labels) }

// FormatIgnoring returns a vector matching clause with a trailing space, or ""
// for no labels, which is the default matching.
func FormatIgnoring(labels ...string) string {
	if len(labels) == 0 {
		return ""
	}
	return formatClause("ignoring", labels)
}

func formatClause(keyword string, labels []string) string {
	return keyword + " (" + strings.Join(labels, ", ") + ") "
}

// DivideByPositive returns numerator / denominator, with no result where denominator is not above 0.
func DivideByPositive(numerator, denominator string) string {
	return fmt.Sprintf("%s\n/ (%s > 0)", numerator, denominator)
}

// RoundTo rounds expr to the nearest multiple of precision.
func RoundTo(expr string, precision float64) string {
	return "round" + Parenthesize(expr+",\n"+FormatNumber(precision))
}

// Parenthesize puts expr in parentheses, indented on lines of its own.
func Parenthesize(expr string) string {
	return "(\n  " + strings.ReplaceAll(expr, "\n", "\n  ") + "\n)"
}

// JoinLines joins the lines of one expression.
func JoinLines(lines ...string) string { return strings.Join(lines, "\n") }
