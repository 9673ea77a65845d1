package haproxy

import (
	"slices"
	"strings"

	"retry-exporter/parsers"
)

// testedMethods are the methods for which conditions are evaluated.
var testedMethods = append(parsers.NonIdempotentMethods(), "GET")

// truth is the value of a condition for a request of which only the method is known, and that
// has no idempotency header. AND is min, OR is max, and NOT is negation.
type truth int8

const (
	isFalse truth = iota - 1
	isUnknown
	isTrue
)

func toTruth(condition bool) truth {
	if condition {
		return isTrue
	}
	return isFalse
}

// disablesRetry reports whether a rule of the section disables L7 retries for every request with method.
func (s *section) disablesRetry(method string) bool {
	return slices.ContainsFunc(s.listDirectives(keyDisableRetry), func(d *directive) bool {
		switch d.getArgument(2) {
		case "if":
			return s.evaluateCondition(d.words[3:], method) == isTrue
		case "unless":
			return s.evaluateCondition(d.words[3:], method) == isFalse
		}
		return true
	})
}

func (s *section) evaluateCondition(words []string, method string) truth {
	result, conjunction, sign := isFalse, isTrue, isTrue
	for i := 0; i < len(words); i++ {
		name := strings.TrimLeft(words[i], "!")
		if (len(words[i])-len(name))%2 == 1 {
			sign = -sign
		}
		switch name {
		case "":
			continue
		case "||", "or", "OR":
			result, conjunction = max(result, conjunction), isTrue
		case "{":
			length := slices.Index(words[i:], "}")
			if length < 0 {
				return isUnknown
			}
			conjunction, i = min(conjunction, sign*evaluateTest(words[i+1:i+length], method)), i+length
		default:
			conjunction = min(conjunction, sign*s.evaluateACL(name, method))
		}
		sign = isTrue
	}
	return max(result, conjunction)
}

func (s *section) evaluateACL(name, method string) truth {
	// An ACL with more lines than this is not about methods.
	const maxLines = 16
	for ; s != nil; s = s.defaults {
		if lines := s.directivesByKey["acl "+name]; len(lines) > maxLines {
			return isUnknown
		} else if lines != nil {
			result := isFalse
			for _, d := range lines {
				result = max(result, evaluateTest(d.words[2:], method))
			}
			return result
		}
	}
	if predefinedMethod, isMethod := strings.CutPrefix(name, "METH_"); isMethod {
		return toTruth(predefinedMethod == method)
	} else if name == "TRUE" || name == "FALSE" {
		return toTruth(name == "TRUE")
	}
	return isUnknown
}

// evaluateTest evaluates a sample fetch with its flags and patterns.
func evaluateTest(words []string, method string) truth {
	if len(words) == 0 {
		return isUnknown
	}
	fetch, header, _ := strings.Cut(strings.ToLower(strings.TrimSuffix(words[0], ")")), "(")
	patterns := words[1:]
	switch {
	case fetch == "method" && !slices.Contains(patterns, "-f") && !slices.Contains(patterns, "reg"):
		return toTruth(slices.ContainsFunc(patterns, func(pattern string) bool {
			return pattern == method || slices.Contains(patterns, "-i") && strings.EqualFold(pattern, method)
		}))
	case strings.HasSuffix(fetch, "hdr") && slices.Contains(parsers.IdempotencyHeaders(), header):
		return isFalse
	}
	return isUnknown
}

// routeTable maps a backend's name to the methods for which a frontend that uses it leaves L7
// retries enabled. The name "" stands for the backends that an expression can select.
type routeTable map[string]map[string]bool

func (c *Config) mapRoutes() routeTable {
	routes := routeTable{}
	for _, s := range c.listFrontends() {
		names := []string{s.name}
		for _, d := range append(s.listDirectives("use_backend"), s.findDirective("default_backend")) {
			if name := d.getArgument(1); strings.ContainsAny(name, "%$") {
				names = append(names, "")
			} else if name != "" {
				names = append(names, name)
			}
		}
		retriedMethods := slices.DeleteFunc(slices.Clone(testedMethods), s.disablesRetry)
		for _, name := range names {
			if routes[name] == nil {
				routes[name] = map[string]bool{}
			}
			for _, method := range retriedMethods {
				routes[name][method] = true
			}
		}
	}
	return routes
}

// mayRetry is also true for a backend whose frontends are in another file.
func (t routeTable) mayRetry(backendName, method string) bool {
	return t[backendName][method] || t[""][method] || t[backendName] == nil && t[""] == nil
}
