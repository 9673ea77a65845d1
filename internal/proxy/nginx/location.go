package nginx

import (
	"regexp"
	"slices"
	"strings"
)

// locationIndex holds the locations directly within one block.
type locationIndex struct {
	// exact holds the named locations too.
	exact, prefix   map[string]*Directive
	regexpLocations []regexpLocation
	resolved        map[string]*Directive
}

type regexpLocation struct {
	pattern  *regexp.Regexp
	location *Directive
}

var locationArgsPattern = regexp.MustCompile(`(?s)^(=|\^~|~\*|~|) ?(.*)`)

func splitLocation(location *Directive) (modifier, path string) {
	parts := locationArgsPattern.FindStringSubmatch(strings.Join(location.Args, " "))
	return parts[1], parts[2]
}

func (n *Config) getLocationIndex(block *Directive) *locationIndex {
	if index := n.locationIndexes[block]; index != nil {
		return index
	}
	index := &locationIndex{exact: map[string]*Directive{}, prefix: map[string]*Directive{}, resolved: map[string]*Directive{}}
	for _, location := range block.FindChildren("location") {
		switch modifier, path := splitLocation(location); {
		case modifier == "=" || strings.HasPrefix(path, "@"):
			index.exact[path] = location
		case modifier == "" || modifier == "^~":
			index.prefix[path] = location
		default:
			if modifier == "~*" {
				path = "(?i)" + path
			}
			// A pattern that needs PCRE is assumed not to match.
			if pattern := n.patterns.Compile(path); pattern != nil {
				index.regexpLocations = append(index.regexpLocations, regexpLocation{pattern, location})
			}
		}
	}
	n.locationIndexes[block] = index
	return index
}

// ResolveLocation returns the location that handles an internal redirect or a subrequest from
// scope, or nil. target is a URI or a @name.
func (n *Config) ResolveLocation(scope *Directive, target string) *Directive {
	for scope.Name != "server" && scope != n.HTTP {
		scope = scope.Parent
	}
	target, _, _ = strings.Cut(target, "?")
	return n.findLocation(scope, target)
}

func (n *Config) findLocation(block *Directive, uri string) *Directive {
	index := n.getLocationIndex(block)
	resolved, ok := index.resolved[uri]
	if !ok {
		if resolved = index.matchURI(uri); resolved != nil {
			if nested := n.findLocation(resolved, uri); nested != nil {
				resolved = nested
			}
		}
		index.resolved[uri] = resolved
	}
	return resolved
}

func (x *locationIndex) matchURI(uri string) *Directive {
	if exact := x.exact[uri]; exact != nil || !strings.HasPrefix(uri, "/") {
		return exact
	}
	var longest *Directive
	for end := len(uri); end > 0 && longest == nil; end-- {
		longest = x.prefix[uri[:end]]
	}
	if strings.HasPrefix(longest.Arg(0), "^~") {
		return longest
	}
	if i := slices.IndexFunc(x.regexpLocations, func(r regexpLocation) bool { return r.pattern.MatchString(uri) }); i >= 0 {
		return x.regexpLocations[i].location
	}
	return longest
}

// maxErrorTargets limits the values that are resolved for an error_page target with variables.
const maxErrorTargets = 16

// errorPage is an error_page directive with its statuses and its target location.
type errorPage struct {
	*Directive
	Statuses []string
	Location *Directive
}

// listErrorPages returns the error pages of scope that resolve to a location.
func (n *Config) listErrorPages(scope *Directive) (pages []errorPage) {
	for _, d := range scope.FindInherited("error_page") {
		lastIndex := len(d.Args) - 1
		statuses := slices.DeleteFunc(slices.Clone(d.Args[:max(lastIndex, 0)]), func(arg string) bool { return strings.HasPrefix(arg, "=") })
		targets := n.expandVariables(d.Arg(lastIndex))
		for _, target := range targets[:min(len(targets), maxErrorTargets)] {
			if location := n.ResolveLocation(scope, target); location != nil {
				pages = append(pages, errorPage{d, statuses, location})
			}
		}
	}
	return pages
}
