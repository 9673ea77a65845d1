package nginx

import (
	"regexp"
	"slices"
	"strings"
)

// redirectsPOST reports whether redirect applies to a POST in scope.
func (a *auditor) redirectsPOST(scope *Directive, redirect retryRedirect) bool {
	if a.hasPOSTBranch(scope, "error_page") {
		return false
	}
	target := redirect.Arg(len(redirect.Args) - 1)
	value, isCertain := a.evaluateForPOST(target)
	return !a.hasDependency(dependencyMethod, target) || isCertain && a.ResolveLocation(scope, value) == redirect.Location
}

// blocksPOST reports whether scope prevents a POST from reaching its origin.
func (a *auditor) blocksPOST(scope *Directive) bool {
	if limitSetting := scope.FindChild("limit_except"); limitSetting != nil && !limitSetting.HasArg("POST") && limitSetting.FindChild("deny").HasArg("all") {
		return true
	}
	if scope.Name == "if" {
		isTrue, isCertain := a.evaluateConditionForPOST(scope)
		return a.hasDependency(dependencyMethod, scope.Args...) && (!isTrue || !isCertain) || a.blocksPOST(scope.Parent)
	}
	if _, isCached := a.blocksPOSTCache[scope]; !isCached {
		a.blocksPOSTCache[scope] = a.hasPOSTBranch(scope, "return") || a.hasPOSTBranch(scope, "rewrite")
	}
	return a.blocksPOSTCache[scope]
}

// hasPOSTBranch reports whether scope has an if block that tests the method, may match a POST, and
// contains the directive name.
func (a *auditor) hasPOSTBranch(scope *Directive, name string) bool {
	return slices.ContainsFunc(scope.FindChildren("if"), func(block *Directive) bool {
		isTrue, isCertain := a.evaluateConditionForPOST(block)
		return block.FindChild(name) != nil && a.hasDependency(dependencyMethod, block.Args...) && (isTrue || !isCertain)
	})
}

var conditionPattern = regexp.MustCompile(`(?s)^\( ?(\S+?)(?: (!?)(=|~\*|~) (.*?))? ?\)$`)

// evaluateConditionForPOST evaluates the condition of an if block for a POST.
func (a *auditor) evaluateConditionForPOST(block *Directive) (isTrue, isCertain bool) {
	parts := conditionPattern.FindStringSubmatch(strings.Join(block.Args, " "))
	if parts == nil {
		return false, false
	}
	value, isCertain := a.evaluateForPOST(parts[1])
	negated, operator, operand := parts[2] != "", parts[3], parts[4]
	switch operator {
	case "":
		return value != "" && value != "0", isCertain
	case "=":
		return (value == operand) != negated, isCertain
	case "~*":
		operand = "(?i)" + operand
	}
	pattern := a.patterns.Compile(operand)
	return (pattern != nil && pattern.MatchString(value)) != negated, isCertain && pattern != nil
}
