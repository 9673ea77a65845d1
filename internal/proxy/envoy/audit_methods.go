package envoy

import (
	"cmp"
	"slices"
	"strings"

	"retry-exporter/internal/audit"
	"retry-exporter/parsers"
)

// checkMethods reports the non-idempotent methods that r sends again on deliveryConditions.
func (a *auditor) checkMethods(r route, p *retryPolicy, deliveryConditions []string) {
	methods := slices.DeleteFunc(slices.Clone(r.methods), func(method string) bool { return !slices.Contains(p.methods, method) })
	if len(methods) == 0 || deliveryConditions == nil {
		return
	}
	retryOn, conditions := p.Get("retry_on"), audit.JoinAlternatives(deliveryConditions)
	if slices.ContainsFunc(deliveryConditions, func(name string) bool { return !slices.Contains(grpcConditions, name) }) {
		a.Report(audit.NonIdempotentRetry, retryOn.Pos, `Add retriable_request_headers: [{name: ":method", string_match: {safe_regex: {regex: "GET|HEAD|OPTIONS|PUT|DELETE"}}}].`,
			"Envoy ignores the method, so on %s it can retry a %s that the origin may already have processed", conditions, audit.JoinAlternatives(methods))
		return
	}
	const message = "every gRPC call is a POST, and on %s it is retried though the origin may already have processed it"
	switch fix := "Leave only connect-failure and refused-stream in retry_on. On a route that has only idempotent calls, waive this."; {
	case !slices.Contains(methods, "POST"):
	case retryOn.isDefault && !r.isGRPC: // it has no effect on plain HTTP
		a.ReportAs(audit.Info, audit.NonIdempotentRetry, retryOn.Pos, a.translateFix(audit.NonIdempotentRetry, fix), "if this route carries gRPC: "+message, conditions)
	default:
		a.Report(audit.NonIdempotentRetry, retryOn.Pos, fix, message, conditions)
	}
}

// listMatchingMethods returns the non-idempotent methods that can satisfy all of matchers.
func (a *auditor) listMatchingMethods(matchers []*Node) []string {
	return slices.DeleteFunc(parsers.NonIdempotentMethods(), func(method string) bool {
		return slices.ContainsFunc(matchers, func(matcher *Node) bool { return !a.mayMatch(matcher, method) })
	})
}

// listRetriedMethods returns the non-idempotent methods that can satisfy any of the policy's
// retriable_request_headers.
func (a *auditor) listRetriedMethods(policy *Node) []string {
	matchers := policy.Get("retriable_request_headers").Items()
	return slices.DeleteFunc(parsers.NonIdempotentMethods(), func(method string) bool {
		return len(matchers) > 0 && !slices.ContainsFunc(matchers, func(matcher *Node) bool { return a.mayMatch(matcher, method) })
	})
}

// mayMatch reports whether matcher can match a request with method and no idempotency header.
func (a *auditor) mayMatch(matcher *Node, method string) bool {
	isInverted := matcher.Get("invert_match").IsTrue()
	switch name := strings.ToLower(matcher.Get("name").Text()); {
	case name == ":method":
		return a.matchesValue(matcher, method) != isInverted
	case slices.Contains(parsers.IdempotencyHeaders(), name):
		present := matcher.Get("present_match")
		return (present != nil && !present.IsTrue()) != isInverted
	}
	return true
}

func (a *auditor) matchesValue(matcher *Node, value string) bool {
	stringMatch := matcher.Get("string_match")
	if regex := cmp.Or(stringMatch.Get("safe_regex", "regex"), matcher.Get("safe_regex_match", "regex"), matcher.Get("regex_match")); regex != nil {
		pattern := a.patterns.Compile("^(?:" + regex.Text() + ")$")
		return pattern == nil || pattern.MatchString(value)
	}
	comparators := map[string]func(value, text string) bool{
		"exact": func(value, text string) bool { return value == text }, "prefix": strings.HasPrefix, "suffix": strings.HasSuffix, "contains": strings.Contains,
	}
	for key, compare := range comparators {
		if operand := cmp.Or(stringMatch.Get(key), matcher.Get(key+"_match")); operand != nil {
			return compare(value, operand.Text()) || stringMatch.Get("ignore_case").IsTrue() && compare(value, strings.ToUpper(operand.Text()))
		}
	}
	return true
}
