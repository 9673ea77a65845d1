package varnish

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"retry-exporter/parsers"
)

// state holds the tracked variables that have been set, and the results of the tracked conditions.
// It is immutable. A nil state means unreachable.
type state struct{ variables map[string]value }

const (
	backendVariable    = "req.backend"
	connectionVariable = "req.http.connection"
)

// These limits bound the cost of copying a state.
const (
	maxTrackedVariables  = 64
	maxTrackedConditions = 8
)

// routingVariables are those by which VCL usually selects both a backend and its retry policy.
var routingVariables = []string{"req.url", "req.http.host"}

// commonHeaderPattern matches headers that usually have an incoming value. Any other header that
// the VCL sets is assumed to be an internal flag, unset until then.
var commonHeaderPattern = regexp.MustCompile(`\.http\.(host|(set-)?cookie|accept.*|authorization|user-agent|cache-control|content-.*|vary|location|x-forwarded-.*|x-real-ip)$`)

// getStateKey returns the key in a state of a variable as VCL spells it.
func getStateKey(variable string) string {
	if name := normalizeVariable(variable); name != "req.backend_hint" {
		return name
	}
	return backendVariable
}

// getConditionKey returns the key in a state for the result of a comparison of a routing variable
// with a string, or "" for any other expression. A negated comparison has the key of its opposite.
func getConditionKey(comparison Expr) (key string, isNegated bool) {
	operator := comparison.Word(1)
	if len(comparison) != 3 || !comparison[2].IsString || !slices.Contains([]string{"==", "!=", "~", "!~"}, operator) {
		return "", false
	}
	if name := getStateKey(comparison.Word(0)); slices.Contains(routingVariables, name) {
		return name + " " + operator[len(operator)-1:] + comparison[2].Text, operator[0] == '!'
	}
	return "", false
}

// listTrackedVariables returns the keys that a state stores: the variables that the simulation needs,
// the headers that vcl both sets and tests, and the routing conditions that it tests twice.
func listTrackedVariables(vcl *Config) map[string]bool {
	tracked := map[string]bool{
		"req.grace": true, "req.hash_ignore_busy": true, "req.hash_always_miss": true, "resp.status": true, "resp.ttl": true,
		backendVariable: true, connectionVariable: true,
	}
	var headers, conditions []string
	testCounts := map[string]int{}
	for s := range vcl.Statements() {
		if name := getStateKey(s.Words.Word(1)); s.Words.Word(0) == "set" && strings.Contains(name, ".http.") && !commonHeaderPattern.MatchString(name) {
			headers = append(headers, name)
		}
		for i := 0; s.Words.Word(0) == "if" && i < len(s.Words); i++ {
			testCounts[getStateKey(s.Words.Word(i))]++
			if key, _ := getConditionKey(s.Words[i:min(i+3, len(s.Words))]); key != "" {
				if testCounts[key]++; testCounts[key] == 2 && len(conditions) < maxTrackedConditions {
					conditions = append(conditions, key)
				}
			}
		}
	}
	for _, key := range append(headers, conditions...) {
		if testCounts[key] > 0 && len(tracked) < maxTrackedVariables {
			tracked[key] = true
		}
	}
	return tracked
}

func (interp *interpreter) readVariable(name string, current *state) value {
	if v, ok := current.variables[name]; ok {
		return v
	}
	switch name {
	case retryLoop.counter:
		return newNumber(float64(interp.retryCount))
	case restartLoop.counter:
		return newNumber(float64(interp.restartCount))
	case "req.method":
		return newString(interp.method)
	case "resp.status":
		return newNumber(float64(interp.status))
	case "req.is_bgfetch":
		return newBool(interp.isBackgroundFetch)
	case "req.backend.name", "resp.backend.name":
		if backend := current.variables[strings.TrimSuffix(name, ".name")]; interp.backends[backend.text] != nil {
			return newString(backend.text)
		}
	}
	_, header, isHeader := strings.Cut(name, ".http.")
	if isHeader && !strings.Contains(header, " ") && (interp.trackedVariables[name] || slices.Contains(parsers.IdempotencyHeaders(), header)) {
		return value{kind: kindUnset}
	}
	return value{}
}

func (interp *interpreter) setVariable(current *state, name string, v value) *state {
	if current == nil {
		return nil
	}
	if previous, ok := current.variables[name]; ok && previous == v {
		return current
	}
	interp.stepCount += len(current.variables)
	next := &state{maps.Clone(current.variables)}
	next.variables[name] = v
	return next
}

func (interp *interpreter) setStatus(current *state, status int) *state {
	return interp.setVariable(current, "resp.status", newNumber(float64(status)))
}

// copyResponse returns the request variables of request with the response variables of response.
func (interp *interpreter) copyResponse(request, response *state) *state {
	if response == nil {
		return nil
	}
	merged := &state{map[string]value{}}
	for i, source := range []*state{request, response} {
		for name, v := range source.variables {
			if strings.HasPrefix(name, "resp.") == (i == 1) {
				merged.variables[name] = v
			}
		}
	}
	return merged
}

// assumeCondition returns the state in the branch of an if in which condition has the value isTrue.
// Only the conditions that select the scenario's origin are worth the cost of storing.
func (interp *interpreter) assumeCondition(condition Expr, isTrue bool, current *state) *state {
	if interp.origin == "" || interp.attemptCount > 0 || len(condition) != 5 { // 5 is one comparison in parentheses
		return current
	}
	switch key, isNegated := getConditionKey(condition[1:4]); {
	case key != "" && isTrue != isNegated && strings.HasSuffix(condition.Word(2), "="):
		return interp.setVariable(current, getStateKey(condition.Word(1)), newString(condition[3].Text))
	case interp.trackedVariables[key]:
		return interp.setVariable(current, key, newBool(isTrue != isNegated))
	}
	return current
}

// selectsOrigin reports whether current is reachable and has the scenario's origin as its backend.
func (interp *interpreter) selectsOrigin(current *state) bool {
	return current != nil && (interp.origin == "" || current.variables[backendVariable].text == interp.origin)
}

// joinStates merges the states of two control-flow paths. Before the first attempt, a path to the
// scenario's origin replaces a path to another.
func (interp *interpreter) joinStates(a, b *state) *state {
	if a == nil || a == b {
		return b
	}
	if b == nil {
		return a
	}
	if interp.attemptCount == 0 && interp.selectsOrigin(a) != interp.selectsOrigin(b) {
		if interp.selectsOrigin(a) {
			return a
		}
		return b
	}
	interp.stepCount += len(a.variables) + len(b.variables)
	joined := &state{map[string]value{}}
	for _, branch := range []*state{a, b} {
		for name := range branch.variables {
			if joined.variables[name] = interp.readVariable(name, a); joined.variables[name] != interp.readVariable(name, b) {
				joined.variables[name] = value{}
			}
		}
	}
	return joined
}
