package varnish

import (
	"cmp"
	"slices"
	"strings"

	"retry-exporter/internal/proxyconf"
)

// VCL is a program, so the audit uses abstract interpretation. Only the request's method and the
// response's status are known, and both branches of any other condition are executed.

// interpreter runs the subroutines of one VCL.
type interpreter struct {
	*Config
	backendIndex
	// trackedVariables is the set of keys whose values are stored in a state.
	trackedVariables map[string]bool
	patterns         proxyconf.PatternCache
	// Nested calls can grow the steps exponentially, so one subroutine stops after maxSteps, and all
	// simulations after maxTotalSteps.
	maxSteps, maxTotalSteps   int
	stepCount, priorStepCount int
	exceededMaxSteps          bool

	scenario
	*trace
	retryCount, restartCount int
	// hasPipe is true if a simulation has piped a request to its origin.
	hasPipe    bool
	activeSubs map[string]bool
	// exitStates holds the state at each return action of the subroutine.
	exitStates map[string]*state
	// pendingReturns holds, by action, the return statements that have requested another attempt.
	pendingReturns map[string]map[*Statement]bool
}

func newInterpreter(vcl *Config) *interpreter {
	wordCount := 0
	for s := range vcl.Statements() {
		wordCount += len(s.Words)
	}
	return &interpreter{
		Config: vcl, backendIndex: newBackendIndex(vcl), trackedVariables: listTrackedVariables(vcl), activeSubs: map[string]bool{},
		maxSteps: 100_000 + 100*wordCount, maxTotalSteps: 2*maxOriginSteps + 5000*wordCount,
	}
}

func (interp *interpreter) getTotalSteps() int { return interp.priorStepCount + interp.stepCount }

// runSub runs a built-in subroutine, and returns the state at each action that it can return.
func (interp *interpreter) runSub(sub string, current *state) map[string]*state {
	interp.exitStates, interp.priorStepCount, interp.stepCount = map[string]*state{}, interp.getTotalSteps(), 0
	interp.callSub(sub, current)
	return interp.exitStates
}

// runSubToActions runs sub, and returns the joined state of the given actions.
func (interp *interpreter) runSubToActions(sub string, current *state, actions ...string) (exitState *state) {
	exitStates := interp.runSub(sub, current)
	for _, action := range actions {
		exitState = interp.joinStates(exitState, exitStates[action])
	}
	return exitState
}

// bareReturn is the key in exitStates for a return with no action.
const bareReturn = ";"

func (interp *interpreter) callSub(name string, current *state) *state {
	if current == nil || interp.activeSubs[name] {
		return current
	}
	callerExitState := interp.exitStates[bareReturn]
	interp.activeSubs[name], interp.exitStates[bareReturn] = true, nil
	for _, sub := range []*Statement{interp.Subs[name], getBuiltinVCL().Subs[name]} {
		if sub != nil {
			current = interp.executeBlock(sub.Body, current)
		}
	}
	current = interp.joinStates(current, interp.exitStates[bareReturn])
	interp.activeSubs[name], interp.exitStates[bareReturn] = false, callerExitState
	return current
}

func (interp *interpreter) executeBlock(body []*Statement, current *state) *state {
	for _, s := range body {
		if interp.stepCount++; interp.stepCount > interp.maxSteps || interp.getTotalSteps() > interp.maxTotalSteps {
			interp.exceededMaxSteps = true
		}
		if current == nil || interp.exceededMaxSteps {
			return nil
		}
		current = interp.executeStatement(s, current)
	}
	return current
}

func (interp *interpreter) executeStatement(s *Statement, current *state) *state {
	switch s.Words.Word(0) {
	case "if":
		switch condition := interp.evaluateExpression(s.Words[1:], current); {
		case condition.isTrue():
			return interp.executeBlock(s.Body, current)
		case condition.isFalse():
			return interp.executeBlock(s.Else, current)
		}
		return interp.joinStates(
			interp.executeBlock(s.Body, interp.assumeCondition(s.Words[1:], true, current)),
			interp.executeBlock(s.Else, interp.assumeCondition(s.Words[1:], false, current)))
	case "call":
		return interp.callSub(s.Words.Word(1), current)
	case "return":
		interp.executeReturn(s, current)
		return nil
	}
	interp.executed[s] = true
	if s.Words.Word(0) == "set" || s.Words.Word(0) == "unset" {
		return interp.executeAssignment(s.Words, current)
	}
	return interp.executeBlock(s.Body, current)
}

func (interp *interpreter) executeReturn(s *Statement, current *state) {
	action := s.Words.Word(2)
	if len(s.Words) == 1 {
		action = bareReturn
	}
	if interp.ignoredReturns[s] > 0 {
		return
	}
	if pending := interp.pendingReturns[action]; pending != nil {
		pending[s] = true
	}
	if action == "synth" || action == "error" {
		status := newNumber(503)
		if s.Words.Word(3) == "(" {
			status = (&evaluator{interpreter: interp, state: current, remaining: s.Words[4:]}).evaluateOr()
		}
		current = interp.setVariable(current, "resp.status", status)
	}
	interp.exitStates[action] = interp.joinStates(interp.exitStates[action], current)
}

func (interp *interpreter) executeAssignment(words Expr, current *state) *state {
	name := getStateKey(words.Word(1))
	if name == "req.first_byte_timeout" {
		if timeout, ok := words[min(3, len(words)):].ParseDuration(); ok {
			interp.firstByteTimeout = min(timeout, cmp.Or(interp.firstByteTimeout, timeout))
		}
	}
	isRouting := slices.Contains(routingVariables, name)
	if !interp.trackedVariables[name] && !isRouting {
		return current
	}
	var v value
	if words.Word(0) == "unset" {
		v.kind = kindUnset
	} else if words.Word(2) == "=" {
		v = interp.evaluateExpression(words[3:], current)
	}
	if strings.Contains(name, ".http.") {
		v = v.convertToString()
	} else if name == backendVariable && v.kind != kindBackend {
		v = newBackendValue(getObjectName(words.Word(3)))
	}
	for key := range current.variables {
		if isRouting && strings.HasPrefix(key, name+" ") { // a condition on the previous value
			current = interp.setVariable(current, key, value{})
		}
	}
	return interp.setVariable(current, name, v)
}
