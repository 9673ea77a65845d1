package varnish

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"retry-exporter/internal/mitigate/driver"
)

// poolLogPattern matches the messages by which a VCL names the origin in the log.
var poolLogPattern = regexp.MustCompile(`^(pool|origin|director):`)

// listPools returns the directors and backends that target names.
func (s *vclSource) listPools(target driver.Target) (names []string) {
	for _, director := range s.directors {
		names = append(names, director.name)
	}
	for _, backend := range s.Backends {
		names = append(names, backend.Name)
	}
	matches := target.CompileMatcher()
	return slices.DeleteFunc(names, func(name string) bool { return !matches(name) })
}

// isPoolTarget reports whether target is a director or a backend, and not a Host header. An origin
// in the log is a Host header unless the VCL logs its pools.
func (s *vclSource) isPoolTarget(target driver.Target) bool {
	return !target.IsGlobal() && len(s.listPools(target)) > 0 && (!target.IsLogged || s.hasStatement(func(words Expr) bool {
		return words.Word(0) == "std.log" && len(words) > 2 && poolLogPattern.MatchString(words[2].Text)
	}))
}

func (s *vclSource) describeTarget(target driver.Target) string {
	switch {
	case target.IsGlobal():
		return "every request"
	case s.isPoolTarget(target):
		return fmt.Sprintf("the requests sent to %s", strings.Join(s.listPools(target), " and "))
	}
	return fmt.Sprintf("the requests whose Host is %s", strings.Join(slices.Concat([]string{target.String()}, target.Names, target.Globs), " or "))
}

// listBackendValues returns the values of bereq.backend that identify a pool target: its own
// name, unless it resolves at once, and the members that no other director has.
func (s *vclSource) listBackendValues(target driver.Target) (names []string) {
	if !s.isPoolTarget(target) {
		return nil
	}
	pools := s.listPools(target)
	isShared := map[string]bool{}
	for _, director := range s.directors {
		isNested := slices.ContainsFunc(s.directors, func(parent declaredDirector) bool {
			return slices.Contains(pools, parent.name) && slices.Contains(parent.members, director.name)
		})
		for _, member := range director.members {
			isShared[member] = isShared[member] || !isNested && !slices.Contains(pools, director.name)
		}
	}
	for _, pool := range pools {
		if s.findDirector(pool) == nil || slices.Contains(s.listLazyDirectors(), pool) {
			names = append(names, pool)
		}
		names = append(names, slices.DeleteFunc(s.listMembers(pool), func(member string) bool { return isShared[member] || member == pool })...)
	}
	return names
}

// buildCondition returns a VCL expression that is true for the requests of target. hostVariable
// and backendVariable are those of the client side or of the backend side.
func (s *vclSource) buildCondition(target driver.Target, hostVariable, backendVariable string) string {
	if target.IsGlobal() {
		return "true"
	}
	if names := s.listBackendValues(target); len(names) > 0 {
		return fmt.Sprintf(`("" + %s) ~ "^(?:%s)$"`, backendVariable, driver.Target{Origin: names[0], Names: names[1:]}.BuildPatterns().Name)
	}
	matchHost := func(pattern string) string { return fmt.Sprintf(`%s ~ "(?i)^(?:%s)(?::\d*)?$"`, hostVariable, pattern) }
	patterns := target.BuildPatterns()
	switch {
	case patterns.Glob == "":
		return matchHost(patterns.Name)
	case patterns.Excluded == "":
		return matchHost(patterns.Name + "|" + patterns.Glob)
	}
	return fmt.Sprintf("(%s || (%s && !(%s)))", matchHost(patterns.Name), matchHost(patterns.Glob), matchHost(patterns.Excluded))
}

// checkSupport returns an UnsupportedError if a copy of the VCL cannot enforce control.
func (s *vclSource) checkSupport(control driver.Control) error {
	switch {
	case s.hasStatement(func(words Expr) bool { return words.Word(0) == "return" && words.Word(2) == "vcl" }):
		return driver.Unsupportedf("the VCL %q switches to labelled VCLs, which a copy would not reach; only retries-off with --all-origins works", s.name)
	case s.isPoolTarget(control.Target) && len(s.listBackendValues(control.Target)) == 0:
		return driver.Unsupportedf("the director %s selects backends that other directors have too: name a Host header as --origin, or give --all-origins", control.Target)
	case control.Kind == driver.KindCap && len(s.Backends) == 0:
		return driver.Unsupportedf("the VCL %q declares no backend to cap", s.name)
	case control.Kind == driver.KindHostOut && len(s.listSiblings(control.Host)) == 0:
		return driver.Unsupportedf("the VCL %q has no director in which another backend could replace %q", s.name, control.Host)
	}
	return nil
}

// countBackends returns the size of the smallest pool to which the VCL may send the requests of
// target. The harm of a cap is highest there.
func (s *vclSource) countBackends(target driver.Target) int {
	pools := s.listPools(target)
	if !s.isPoolTarget(target) {
		router := hostRouter{source: s, host: strings.ToLower(target.Origin), isCalled: map[string]bool{}}
		if len(target.Names) > 0 {
			router.host = strings.ToLower(target.Names[0])
		}
		pools = router.followSub("vcl_backend_fetch", router.followSub("vcl_recv", nil))
	}
	smallest := 0
	for _, pool := range pools {
		if count := len(s.listMembers(pool)); count > 0 && (smallest == 0 || count < smallest) {
			smallest = count
		}
	}
	return max(smallest, 1)
}

// hostRouter finds the pools that a VCL may select for one Host header.
type hostRouter struct {
	source   *vclSource
	host     string
	isCalled map[string]bool
}

// followSub returns the pools that may be selected after the subroutine name, given those before it.
func (r hostRouter) followSub(name string, pools []string) []string {
	sub := r.source.Subs[name]
	if sub == nil || r.isCalled[name] {
		return pools
	}
	r.isCalled[name] = true
	pools, _ = r.followStatements(sub.Body, pools)
	return pools
}

func (r hostRouter) followStatements(body []*Statement, pools []string) (result []string, hasReturned bool) {
	for _, statement := range body {
		switch words := statement.Words; words.Word(0) {
		case "set":
			if variable := words.Word(1); variable == "req.backend_hint" || variable == "bereq.backend" {
				pools = []string{strings.TrimSuffix(words.Word(3), ".backend")}
			}
		case "call":
			pools = r.followSub(words.Word(1), pools)
		case "return":
			return pools, true
		case "if":
			mayBeTrue, mayBeFalse := r.evaluateCondition(words[1:])
			var merged []string
			allReturned := true
			for i, branch := range [][]*Statement{statement.Body, statement.Else} {
				if i == 0 && mayBeTrue || i == 1 && mayBeFalse {
					branchPools, branchReturned := r.followStatements(branch, pools)
					merged, allReturned = append(merged, branchPools...), allReturned && branchReturned
				}
			}
			if pools = slices.Compact(slices.Sorted(slices.Values(merged))); allReturned {
				return pools, true
			}
		}
	}
	return pools, false
}

// evaluateCondition evaluates a comparison of the Host header with a literal, or a disjunction
// of those. Any other condition may have either value.
func (r hostRouter) evaluateCondition(condition Expr) (mayBeTrue, mayBeFalse bool) {
	const comparisonLength = 3
	terms := slices.DeleteFunc(slices.Clone(condition), func(t Token) bool { return t.Is("(") || t.Is(")") || t.Is("||") })
	for term := range slices.Chunk(terms, comparisonLength) {
		if len(term) < comparisonLength || !strings.HasSuffix(strings.ToLower(term.Word(0)), "req.http.host") || !term[2].IsString {
			return true, true
		}
		operator, isMatch := term.Word(1), strings.EqualFold(term[2].Text, r.host)
		if strings.HasSuffix(operator, "~") {
			var err error
			if isMatch, err = regexp.MatchString(term[2].Text, r.host); err != nil {
				return true, true
			}
		}
		mayBeTrue = mayBeTrue || isMatch != strings.HasPrefix(operator, "!")
	}
	return mayBeTrue, !mayBeTrue
}
