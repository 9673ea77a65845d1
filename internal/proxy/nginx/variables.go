package nginx

import (
	"regexp"
	"slices"
	"strings"
)

var variablePattern = regexp.MustCompile(`\$(\w+|\{\w+\})`)

// normalizeVariable converts ${name} to $name.
func normalizeVariable(reference string) string { return "$" + strings.Trim(reference, "${}") }

// dependency is a bit set of the inputs on which a value can depend.
type dependency uint8

// The dependency flags.
const (
	// dependencyOutcome is random sampling, or the result of the request.
	dependencyOutcome dependency = 1 << iota
	dependencyMethod
	// dependencyClient is the client's address, or the request's URI or headers.
	dependencyClient
)

var dependencyPatterns = map[dependency]*regexp.Regexp{
	dependencyOutcome: regexp.MustCompile(`^\$(status|upstream_\w+|request_time|request_id|request_completion|msec|limit_\w+_status)$`),
	dependencyMethod:  regexp.MustCompile(`^\$request_method$`),
	dependencyClient:  regexp.MustCompile(`^\$(\w*remote_\w+|http_\w+|cookie_\w+|arg_\w+|uri|request_uri|request_id)$`),
}

// hasDependency reports whether any of args depends on an input in mask, directly or through a
// directive such as map or set.
func (n *Config) hasDependency(mask dependency, args ...string) bool {
	return n.findDependencies(args)&mask != 0
}

func (n *Config) findDependencies(args []string) (dependencies dependency) {
	for _, reference := range variablePattern.FindAllString(strings.Join(args, " "), -1) {
		name := normalizeVariable(reference)
		if _, isCached := n.dependencyCache[name]; !isCached {
			n.dependencyCache[name] = 0 // terminates a cycle
			n.dependencyCache[name] = n.findVariableDependencies(name)
		}
		dependencies |= n.dependencyCache[name]
	}
	return dependencies
}

func (n *Config) findVariableDependencies(name string) (dependencies dependency) {
	for flag, pattern := range dependencyPatterns {
		if pattern.MatchString(name) {
			dependencies |= flag
		}
	}
	for _, d := range n.variableDefinitions[name] {
		dependencies |= n.findDependencies(d.Args) | n.findDependencies(listResultValues(d))
		if d.Name == "split_clients" {
			dependencies |= dependencyOutcome
		} else if d.Parent.Name == "if" {
			dependencies |= n.findDependencies(d.Parent.Args)
		}
	}
	return dependencies
}

// listResultValues lists the values that a map, geo, split_clients or set can give.
func listResultValues(definition *Directive) (values []string) {
	if definition.Name == "set" {
		return []string{definition.Arg(1)}
	}
	for _, entry := range definition.Children {
		values = append(values, entry.Args...)
	}
	return values
}

// failedPOSTVariables holds nginx's own variables after a POST has failed. The others
// are empty.
var failedPOSTVariables = map[string]string{
	"$request_method": "POST", "$status": "502", "$upstream_status": "502", "$upstream_addr": "192.0.2.1:80",
}

// maxValueLength limits the bytes that variables add to a value. Nested maps could otherwise grow it
// exponentially.
const maxValueLength = 1024

// evaluateForPOST evaluates arg for a POST with no headers whose first attempt has failed.
// isCertain is false if arg uses a variable that set or geo defines.
func (n *Config) evaluateForPOST(arg string) (value string, isCertain bool) {
	isCertain = true
	remainingLength := maxValueLength
	value = variablePattern.ReplaceAllStringFunc(arg, func(reference string) string {
		name := normalizeVariable(reference)
		result, isCached := n.postValueCache[name]
		if !isCached {
			n.postValueCache[name] = evaluatedValue{} // terminates a cycle
			result = n.evaluateVariableForPOST(name)
			n.postValueCache[name] = result
		}
		isCertain = isCertain && result.isCertain
		length := min(len(result.value), remainingLength)
		remainingLength -= length
		return result.value[:length]
	})
	return value, isCertain
}

// evaluatedValue is a variable's value for a POST.
type evaluatedValue struct {
	value     string
	isCertain bool
}

func (n *Config) evaluateVariableForPOST(name string) evaluatedValue {
	d := getFirst(n.variableDefinitions[name])
	switch {
	case d == nil:
		return evaluatedValue{failedPOSTVariables[name], true}
	case d.Name == "split_clients":
		return evaluatedValue{getFirst(d.Children).Arg(0), true}
	case d.Name != "map":
		return evaluatedValue{}
	}
	key, isKeyCertain := n.evaluateForPOST(d.Arg(0))
	value, isCertain := n.evaluateForPOST(n.findMapEntry(d, key).Arg(0))
	return evaluatedValue{value, isCertain && isKeyCertain}
}

func (n *Config) findMapEntry(block *Directive, key string) *Directive {
	if i := slices.IndexFunc(block.Children, func(e *Directive) bool { return strings.EqualFold(e.Name, key) }); i >= 0 {
		return block.Children[i]
	}
	for _, entry := range block.Children {
		if pattern, ok := strings.CutPrefix(entry.Name, "~"); ok {
			if caseInsensitivePattern, ok := strings.CutPrefix(pattern, "*"); ok {
				pattern = "(?i)" + caseInsensitivePattern
			}
			if compiled := n.patterns.Compile(pattern); compiled != nil && compiled.MatchString(key) { // a pattern that needs PCRE is assumed not to match
				return entry
			}
		}
	}
	return block.FindChild("default")
}
