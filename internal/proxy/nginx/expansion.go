package nginx

import (
	"fmt"
	"slices"
	"strings"

	"retry-exporter/internal/proxyconf"
)

// Limits on the expansion of one argument. Beyond them, a variable remains unexpanded.
const (
	maxSubstitutions = 8
	maxAlternatives  = 10_000
)

// valueOverhead is the number of bytes that each expanded or inherited value counts in addition to
// its length.
const valueOverhead = 8

var errExpansionTooLarge = fmt.Errorf("variables and inherited directives expand to over %d MiB; check for a set or map that refers to its own variable", proxyconf.MaxBytes>>20)

// expandScopes expands the variables that log discovery and the audit read, and fails at the scope
// where their total size exceeds proxyconf.MaxBytes. Later expansions come from the caches.
func (n *Config) expandScopes() error {
	for _, scope := range n.Scopes {
		pass := scope.FindPass()
		if pass == nil {
			continue
		}
		inheritedCount := 0
		for _, name := range []string{"mirror", "auth_request", "limit_req", "limit_conn", "proxy_set_header", "error_page"} {
			inheritedCount += len(scope.FindInherited(name))
		}
		for _, page := range n.listErrorPages(scope) {
			inheritedCount += len(page.Statuses) + len(n.listPassURLs(page.Location))
		}
		for _, url := range n.listPassURLs(scope) {
			n.expandVariables(url)
			n.addExpandedBytes(inheritedCount * valueOverhead)
		}
		if n.expandedByteCount > proxyconf.MaxBytes {
			return pass.Errorf("%w", errExpansionTooLarge)
		}
	}
	return nil
}

// addExpandedBytes adds byteCount to the total, and reports whether that is within the limit.
func (n *Config) addExpandedBytes(byteCount int) bool {
	n.expandedByteCount += byteCount
	return n.expandedByteCount <= proxyconf.MaxBytes
}

// listPassURLs returns the possible arguments of the pass directive of scope, after the set
// directives of scope and its ancestors are applied.
func (n *Config) listPassURLs(scope *Directive) []string {
	pass := scope.FindPass()
	if pass == nil || n.passURLCache[scope] != nil {
		return n.passURLCache[scope]
	}
	valuesByName := map[string][]string{}
	urls := n.substituteVariables(trimURI(pass.Arg(0)), func(name string) []string {
		if _, isCached := valuesByName[name]; !isCached {
			valuesByName[name] = n.listAssignedValues(scope, name)
		}
		return valuesByName[name]
	})
	for i, url := range urls {
		urls[i] = trimURI(url)
	}
	slices.Sort(urls)
	n.passURLCache[scope] = slices.Compact(urls)
	return n.passURLCache[scope]
}

// listAssignedValues returns the values of a variable in the nearest block around scope that sets it.
// A set that refers to its own variable extends the earlier values.
func (n *Config) listAssignedValues(scope *Directive, name string) (values []string) {
	if scope == nil {
		return nil
	}
	for i, set := range scope.assignments[name] {
		parts := splitAtVariable(set.Arg(1), name)
		n.addExpandedBytes(len(set.Arg(1)))
		if len(parts) > 1 && i == 0 {
			values = n.listAssignedValues(scope.Parent, name)
		}
		if len(parts) == 1 || values == nil {
			values = append(values, set.Arg(1))
			continue
		}
		earlierValues := values[:min(len(values), maxAlternatives/2)]
		if values = slices.Clone(earlierValues); set.Parent.Name != "if" {
			values = nil
		}
		for _, earlier := range earlierValues {
			if !n.addExpandedBytes(len(set.Arg(1)) + (len(parts)-1)*len(earlier)) {
				return nil
			}
			values = append(values, strings.Join(parts, earlier))
		}
	}
	if values == nil {
		return n.listAssignedValues(scope.Parent, name)
	}
	return values
}

// splitAtVariable returns the parts of text around each reference to name.
func splitAtVariable(text, name string) (parts []string) {
	start := 0
	for _, match := range variablePattern.FindAllStringIndex(text, -1) {
		if normalizeVariable(text[match[0]:match[1]]) == name {
			parts, start = append(parts, text[start:match[0]]), match[1]
		}
	}
	return append(parts, text[start:])
}

// trimURI removes the scheme and the URI, whose variables do not select the origin, unless a
// variable may hold the scheme.
func trimURI(url string) string {
	if strings.HasPrefix(url, "$") {
		return url
	}
	return parsePassTarget(url)
}

// expandVariables returns the possible values of arg, using every definition in the config. An
// undefined variable remains unexpanded.
func (n *Config) expandVariables(arg string) []string {
	if _, isCached := n.valueCache[arg]; !isCached {
		n.valueCache[arg] = n.substituteVariables(arg, func(name string) (values []string) {
			for _, d := range n.variableDefinitions[name] {
				n.addExpandedBytes(1 + len(d.Children))
				values = append(values, listResultValues(d)...)
			}
			return values
		})
	}
	return n.valueCache[arg]
}

func (n *Config) substituteVariables(arg string, lookUp func(name string) []string) []string {
	values := []string{arg}
	for iteration := 0; iteration < maxSubstitutions && strings.Contains(arg, "$"); iteration++ {
		var nextValues []string
		for _, value := range values {
			if !n.addExpandedBytes(len(value)) {
				return values
			}
			if nextValues = append(nextValues, n.substituteFirstVariable(value, lookUp)...); len(nextValues) > maxAlternatives {
				return values
			}
		}
		slices.Sort(nextValues)
		if nextValues = slices.Compact(nextValues); slices.Equal(nextValues, values) {
			break
		}
		values = nextValues
	}
	return values
}

// substituteFirstVariable replaces the first variable that has values by each of them.
func (n *Config) substituteFirstVariable(arg string, lookUp func(name string) []string) (values []string) {
	for _, match := range variablePattern.FindAllStringIndex(arg, maxSubstitutions) {
		for _, value := range lookUp(normalizeVariable(arg[match[0]:match[1]])) {
			if !n.addExpandedBytes(len(arg) + len(value) + valueOverhead) {
				return []string{arg}
			}
			values = append(values, arg[:match[0]]+value+arg[match[1]:])
		}
		if values != nil {
			return values
		}
	}
	return []string{arg}
}
