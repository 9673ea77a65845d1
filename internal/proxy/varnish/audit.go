package varnish

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"retry-exporter/internal/audit"
	"retry-exporter/internal/proxyconf"
)

type auditor struct {
	*audit.Auditor
	*interpreter
	// originsByReturn holds the origins that each return statement causes attempts for.
	originsByReturn map[*Statement][]string
	// isRetried has an entry for each origin.
	isRetried map[string]bool
}

// ApplyRules runs the audit rules on the backends and the subroutines.
func (v *Config) ApplyRules(shared *audit.Auditor) {
	a := auditor{shared, newInterpreter(v), map[*Statement][]string{}, map[string]bool{}}
	if legacySub := cmp.Or(a.Subs["vcl_fetch"], a.Subs["vcl_error"]); legacySub != nil {
		a.Report(audit.NotAudited, legacySub.Pos, audit.ManualReviewFix, "this is Fastly's VCL or that of Varnish 3, and only VCL 4 is audited")
		return
	}
	outcomes := a.simulateFailures()
	a.recordOrigins(outcomes)
	needsTimeout := a.checkLoops(outcomes[0])
	for _, b := range a.Backends {
		if !a.unusedNames[b.Name] || a.isReferenced[b.Name] {
			owners := a.listOwners(b.Name)
			a.SelectOrigins(owners)
			a.checkBackend(b, needsTimeout && a.mayBeRetried(owners))
		}
	}
	a.SelectOrigin("")
	a.checkUnknownHooks()
	// VMODs create backends at run time, and so does varnishd -b.
	var pos proxyconf.Pos
	if len(a.Backends) > 0 {
		pos = a.Backends[0].Pos
	} else if assignment := a.findStatement(assignsBackend); assignment != nil {
		pos = assignment.Pos
		a.Report(audit.NotAudited, pos, audit.ManualReviewFix, "no backend is declared here, so the backends' limits are not audited")
	}
	if pos.Line > 0 {
		a.SelectOrigins(a.selectableNames)
		a.checkCache(pos)
	}
	if a.exceededMaxSteps {
		// The simulation results are incomplete, and may be wrong.
		a.ClearOrigins()
		a.RetainFindings(audit.NotAudited, audit.NoConcurrencyCap)
		a.Report(audit.NotAudited, a.findStatement(func(*Statement) bool { return true }).Pos, audit.ManualReviewFix, "the subroutines exceed the step limit of the simulation")
	}
}

// mayBeRetried reports whether any origin among owners has retries. It is also true if none is an
// origin, as for a backend that only a failover selects.
func (a auditor) mayBeRetried(owners []string) bool {
	hasOrigin := false
	for _, name := range owners {
		isRetried, isOrigin := a.isRetried[name]
		if hasOrigin = hasOrigin || isOrigin; isRetried {
			return true
		}
	}
	return !hasOrigin
}

// checkUnknownHooks reports each vcl_ subroutine that the simulation never calls. Another version or
// edition of Varnish may call it.
func (a auditor) checkUnknownHooks() {
	isKnown := map[string]bool{}
	for name := range strings.FieldsSeq("init fini hash hit pipe purge") {
		isKnown["vcl_"+name], isKnown["vcl_builtin_"+name] = true, true
	}
	for s := range getBuiltinVCL().Statements() {
		isKnown[s.Words.Word(1)] = true // the target of a call
	}
	for name, sub := range a.Subs {
		if strings.HasPrefix(name, "vcl_") && !isKnown[name] && getBuiltinVCL().Subs[name] == nil && !a.isReferenced[name] {
			a.Report(audit.NotAudited, sub.Pos, audit.ManualReviewFix, "%s is not a known built-in subroutine, so it is not audited", name)
		}
	}
}

// findStatement returns the first statement of any subroutine for which matches is true.
func (a auditor) findStatement(matches func(*Statement) bool) *Statement {
	for s := range a.Statements() {
		if matches(s) {
			return s
		}
	}
	return nil
}

// assignsVariable reports whether a statement sets one of the variables.
func assignsVariable(s *Statement, variables ...string) bool {
	return s.Words.Word(0) == "set" && slices.Contains(variables, normalizeVariable(s.Words.Word(1)))
}

func assignsBackend(s *Statement) bool { return assignsVariable(s, "req.backend", "req.backend_hint") }

// hasNameWithSuffix reports whether s has an identifier that ends in one of suffixes.
func hasNameWithSuffix(s *Statement, suffixes ...string) bool {
	return slices.ContainsFunc(s.Words, func(t Token) bool {
		return !t.IsString && slices.ContainsFunc(suffixes, func(suffix string) bool { return strings.HasSuffix(t.Text, suffix) })
	})
}

func (a auditor) checkBackend(b Backend, needsTimeout bool) {
	if cmp.Or(b.Fields["max_connections"].Word(0), "0") == "0" {
		a.Report(audit.NoConcurrencyCap, b.Pos, "Set .max_connections to the origin's capacity.",
			"nothing limits concurrent fetches from backend %s, so its queue can grow until every fetch times out", b.Name)
	}
	if _, hasProbe := b.Fields["probe"]; !hasProbe && !a.HasDefaultProbe {
		a.Report(audit.NoBreaker, b.Pos, "Add a .probe.", "backend %s has no probe, so it keeps getting fetches while it is down", b.Name)
	}
	if needsTimeout && b.Fields["first_byte_timeout"] == nil {
		a.Report(audit.NoTryTimeout, b.Pos, "Set .first_byte_timeout a little above the origin's slowest normal response time.",
			"with no .first_byte_timeout, each try on backend %s can hang for varnishd's default of 60s before it is retried", b.Name)
	}
}

func (a auditor) checkCache(pos proxyconf.Pos) {
	getRequest := scenario{loop: retryLoop, method: "GET", status: 200}
	lookupState := a.runSubToActions("vcl_recv", a.startScenario(getRequest), "hash")
	if lookupState == nil {
		a.Report(audit.NoCache, cmp.Or(a.Subs["vcl_recv"], &Statement{Pos: pos}).Pos, "If responses can be cached, let vcl_recv perform a cache lookup.",
			"nothing is cached, so nothing can be served stale or coalesced while an origin is failing")
		return
	}
	findAssignment := func(name string) proxyconf.Pos {
		return a.findStatement(func(s *Statement) bool { return assignsVariable(s, name) && a.executed[s] }).Pos
	}
	for _, name := range []string{"req.hash_ignore_busy", "req.hash_always_miss"} {
		if lookupState.variables[name].isTrue() {
			a.Report(audit.NoCoalescing, findAssignment(name), "Set it only for the requests that need it.", "%s is set for every request, so none shares another's fetch", name)
		}
	}
	if limit := lookupState.variables["req.grace"]; limit.kind == kindNumber {
		a.checkGrace(findAssignment("req.grace"), time.Duration(limit.number*float64(time.Second)), "Limit req.grace only while the backend is healthy.")
	}
	if sub := a.Subs["vcl_backend_response"]; sub != nil {
		pos = sub.Pos
	}
	fetchState := a.runSubToActions("vcl_backend_fetch", lookupState, "fetch")
	a.runSub("vcl_backend_response", fetchState)
	a.checkObjectGrace(pos)

	a.isBackgroundFetch, a.status, a.retryCount = true, 503, maxIterations
	refreshState := a.runSubToActions("vcl_backend_fetch", lookupState, "fetch")
	if a.runSubToActions("vcl_backend_response", cmp.Or(refreshState, fetchState), "abandon", "error", "fail") == nil {
		a.Report(audit.NoStaleServing, pos, "Start vcl_backend_response with: if (bereq.is_bgfetch && beresp.status >= 500) { return (abandon); }",
			"a background refresh that gets a 5xx replaces the stale object, so stale serving ends just when the origin fails")
	}
}

// checkObjectGrace checks the maximum grace that the last simulation could set.
func (a auditor) checkObjectGrace(pos proxyconf.Pos) {
	const fix = "Set beresp.grace = 10m in vcl_backend_response: grace cannot be added once an object is stored."
	maxGrace := time.Duration(-1)
	for s := range a.Statements() {
		if !a.executed[s] || !assignsVariable(s, "resp.grace") {
			continue
		}
		grace, isConstant := s.Words[min(3, len(s.Words)):].ParseDuration()
		if !isConstant { // it depends on the response or the TTL
			return
		}
		if grace > maxGrace {
			maxGrace, pos = grace, s.Pos
		}
	}
	if maxGrace < 0 {
		a.Report(audit.ShortGrace, pos, fix, "beresp.grace is never set, so unless the origin or default_grace says otherwise, stale objects are served for 10s and not through an outage of %v", audit.MinGrace)
	} else {
		a.checkGrace(pos, maxGrace, fix)
	}
}

func (a auditor) checkGrace(pos proxyconf.Pos, grace time.Duration, fix string) {
	if grace == 0 {
		a.Report(audit.NoStaleServing, pos, fix, "grace is 0, so no stale object is ever served, and clients see the failures and retry")
	} else if grace < audit.MinGrace {
		a.Report(audit.ShortGrace, pos, fix, "stale objects are served for at most %v, and not through an outage of %v", grace, audit.MinGrace)
	}
}
