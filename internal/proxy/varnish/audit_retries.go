package varnish

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	"retry-exporter/internal/audit"
	"retry-exporter/parsers"
)

// maxIterations is the iteration count at which a loop counts as unbounded.
const maxIterations = 24

// maxLiteralStatuses limits the simulations for status literals in the VCL.
const maxLiteralStatuses = 32

// listStatuses returns the statuses to simulate: one of each kind, and those that the VCL compares
// a status with.
func (a auditor) listStatuses() []int {
	statuses := []int{noResponse, 503, 502, 504, 500, 501, 505, 408, 429, 400, 401, 403, 404, 301, 302}
	if a.Subs["vcl_backend_refresh"] != nil || a.Subs["vcl_builtin_backend_refresh"] != nil {
		statuses = append(statuses, 304)
	}
	limit := len(statuses) + maxLiteralStatuses
	for s := range a.Statements() {
		for i := 2; s.Words.Word(0) == "if" && i < len(s.Words) && len(statuses) < limit; i++ {
			status, _ := strconv.Atoi(s.Words.Word(i)) // 0 for any other word
			if status >= 300 && status < 600 && s.Words.Word(i-1) == "==" && normalizeVariable(s.Words.Word(i-2)) == "resp.status" && !slices.Contains(statuses, status) {
				statuses = append(statuses, status)
			}
		}
	}
	return statuses
}

// retryStatement describes a return statement that retries a failed request.
type retryStatement struct {
	attempts int
	statuses []int
	// nonIdempotentMethods holds those that can reach it.
	nonIdempotentMethods []string
	// isUnthrottled is true if no throttle prevents it.
	isUnthrottled, hasUnknownBound bool
}

// checkLoops audits the retries and restarts. It reports whether there are any whose timeout
// depends on the backend declarations.
func (a auditor) checkLoops(worst outcome) (needsTimeout bool) {
	retries, restarts := a.checkLoop(retryLoop), a.checkLoop(restartLoop)
	if len(retries)+len(restarts) == 0 {
		return false
	}
	maxRetryAttempts := 1
	for _, retry := range retries {
		maxRetryAttempts = max(maxRetryAttempts, retry.attempts)
	}
	for s, retry := range restarts {
		if worst.attempts[s] > 0 && worst.attemptCount > audit.MaxAttempts && max(maxRetryAttempts, retry.attempts) <= audit.MaxAttempts {
			a.SelectOrigins(a.originsByReturn[s])
			a.Report(audit.TooManyRetries, s.Pos, "Use one retry mechanism: remove the restart or the retry.",
				"each restart resets the retry count, so a request is tried up to %d times; more than %d only multiplies the load", worst.attemptCount, audit.MaxAttempts)
		}
	}
	return a.findStatement(func(s *Statement) bool { return assignsVariable(s, "req.first_byte_timeout") }) == nil
}

func (a auditor) hasReturn(l loop) bool {
	return a.findStatement(func(s *Statement) bool { return s.Words.Word(0) == "return" && s.Words.Word(2) == l.action }) != nil
}

func (a auditor) checkLoop(l loop) map[*Statement]*retryStatement {
	if !a.hasReturn(l) {
		return nil
	}
	successTrace := a.simulateScenario(scenario{loop: l, method: "GET", status: 200, iterationLimit: 2, otherLimit: 1})
	retryStatements, runsOnFailure := a.simulateStatuses(l, successTrace)
	if len(retryStatements) == 0 {
		return nil
	}
	for s, retry := range retryStatements {
		a.SelectOrigins(a.originsByReturn[s])
		a.checkRetryStatement(l, s, retry)
	}
	statement := findFirstStatement(retryStatements)
	a.SelectOrigins(a.originsByReturn[statement])
	a.checkBackOff(statement, runsOnFailure)
	a.checkBackendSelection(statement, l, runsOnFailure)
	return retryStatements
}

// simulateStatuses simulates l for each status. It also returns the statements that execute only
// on a path to a retry.
func (a auditor) simulateStatuses(l loop, successTrace *trace) (retryStatements map[*Statement]*retryStatement, runsOnFailure map[*Statement]bool) {
	retryStatements, runsOnFailure = map[*Statement]*retryStatement{}, map[*Statement]bool{}
	alwaysExecuted := a.simulateScenario(scenario{loop: l, method: "GET", status: 200, iterationLimit: 1, otherLimit: 1}).executed
	for _, status := range a.listStatuses() {
		s := scenario{loop: l, method: "GET", status: status, iterationLimit: maxIterations, otherLimit: defaultIterationLimit}
		if l == restartLoop {
			if status != noResponse && status < 500 { // a fallback, or a redirect that is followed
				continue
			}
			s.ignoredReturns = successTrace.attempts
		}
		failureTrace := a.simulateScenario(s)
		s.iterationLimit = 2
		// A statement that only a non-idempotent method reaches has no entry in the trace of a GET.
		methodsByStatement := map[*Statement][]string{}
		for _, method := range parsers.NonIdempotentMethods() {
			if method != "POST" && len(failureTrace.attempts) == 0 {
				continue
			}
			methodScenario := s
			methodScenario.method = method
			for statement, attempts := range a.simulateScenario(methodScenario).attempts {
				methodsByStatement[statement] = append(methodsByStatement[statement], method)
				failureTrace.attempts[statement] = max(failureTrace.attempts[statement], attempts)
			}
		}
		maps.DeleteFunc(failureTrace.attempts, func(statement *Statement, _ int) bool { return statement.Words.Word(2) != l.action })
		if len(failureTrace.attempts) == 0 {
			continue
		}
		throttledScenario := s
		throttledScenario.isThrottled = true
		throttledAttempts := a.simulateScenario(throttledScenario).attempts
		for statement, attempts := range failureTrace.attempts {
			if retryStatements[statement] == nil {
				retryStatements[statement] = &retryStatement{}
			}
			retry := retryStatements[statement]
			retry.attempts, retry.hasUnknownBound = max(retry.attempts, attempts), retry.hasUnknownBound || failureTrace.hasUnknownBound
			retry.isUnthrottled = retry.isUnthrottled || throttledAttempts[statement] > 0
			if len(methodsByStatement[statement]) > len(retry.nonIdempotentMethods) {
				retry.nonIdempotentMethods = methodsByStatement[statement]
			}
			if status != noResponse && successTrace.attempts[statement] == 0 { // otherwise a header triggers the retry, and not the status
				retry.statuses = append(retry.statuses, status)
			}
		}
		for executed := range failureTrace.executed {
			runsOnFailure[executed] = !alwaysExecuted[executed]
		}
	}
	for s := range a.Statements() { // a retry that a header triggers
		if len(s.Body) > 0 && retryStatements[s.Body[len(s.Body)-1]] != nil {
			for _, sibling := range s.Body {
				runsOnFailure[sibling] = true
			}
		}
	}
	return retryStatements, runsOnFailure
}

func (a auditor) checkRetryStatement(l loop, s *Statement, retry *retryStatement) {
	limitFix := fmt.Sprintf("Add %s < 1 to the condition.", l.vclCounter)
	switch {
	case retry.attempts == maxIterations && retry.hasUnknownBound:
		a.Report(audit.NotAudited, s.Pos, "Compare "+l.vclCounter+" with a plain number.", "how often this can %s is decided at run time", l.action)
	case retry.attempts == maxIterations:
		a.Report(audit.UnboundedRetries, s.Pos, limitFix, "the VCL sets no useful limit on this %s: only varnishd's %s does, which allows 5 tries by default", l.action, l.parameter)
	case retry.attempts > audit.MaxAttempts:
		a.Report(audit.TooManyRetries, s.Pos, limitFix, "a request is tried up to %d times; more than %d only multiplies the load", min(retry.attempts, defaultIterationLimit), audit.MaxAttempts)
	}
	if retry.nonIdempotentMethods != nil {
		a.Report(audit.NonIdempotentRetry, s.Pos, "Add a test of the method to the condition, such as ~ \"^(GET|HEAD|OPTIONS)$\".",
			"a %s can reach this %s, and be sent again though the origin may already have processed it", audit.JoinAlternatives(retry.nonIdempotentMethods), l.action)
	}
	a.CheckStatuses(s.Pos, retry.statuses, "Retry only 408, 500, 502, 503 and 504.")
	if retry.isUnthrottled {
		a.Report(audit.NoBudget, s.Pos, "With vsthrottle, retry only if is_denied is false, and call return_token on 5% of successes.",
			"Varnish has no retry budget, so when every fetch fails, every fetch is retried")
	}
}

func (a auditor) checkBackOff(statement *Statement, runsOnFailure map[*Statement]bool) {
	const fix = "Call vtc.sleep(100ms * std.random(0, 1)) before the retry."
	// A random number may reach the call through a header or a variable.
	storesRandom := a.findStatement(func(s *Statement) bool { return s.Words.Word(0) != "if" && hasNameWithSuffix(s, ".random") }) != nil
	hasSleep := false
	for s := range a.Statements() {
		if !runsOnFailure[s] || !hasNameWithSuffix(s, ".sleep") {
			continue
		}
		hasSleep = true
		if !hasNameWithSuffix(s, ".random") && (!storesRandom || !hasNameWithSuffix(s, ".duration", ".real", ".get_duration", ".get_real", ".get")) {
			a.Report(audit.NoJitter, s.Pos, fix, "every retry waits the same time, so requests that failed together are retried in synchronized waves")
		}
	}
	if !hasSleep {
		a.Report(audit.NoBackOff, statement.Pos, fix, "Varnish does not wait before a retry, so retries arrive immediately and synchronized")
	}
}

func (a auditor) checkBackendSelection(statement *Statement, l loop, runsOnFailure map[*Statement]bool) {
	// A round-robin or random director selects a backend for each attempt.
	changesBackend := func(s *Statement) bool {
		return assignsBackend(s) && (runsOnFailure[s] || hasNameWithSuffix(s, l.vclCounter)) ||
			s.Words.Word(0) == "new" && hasNameWithSuffix(s, ".round_robin", ".random")
	}
	createsBackends := func(s *Statement) bool { return hasNameWithSuffix(s, ".director", ".dns_director", ".dns_backend") }
	switch {
	case len(a.Backends) == 0 || a.findStatement(createsBackends) != nil:
	case len(a.Backends) == 1:
		a.Report(audit.SingleHost, statement.Pos, "Add a second backend, and a director.", "there is one backend, so each retry loads the one that just failed")
	case a.findStatement(changesBackend) == nil:
		a.Report(audit.SameHost, statement.Pos, "Choose another backend for the retry, or use a round-robin director.", "the backend is chosen in the same way again, so the retry goes to the one that just failed")
	}
}
