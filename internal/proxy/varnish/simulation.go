package varnish

import (
	"strings"
	"time"
)

// loop is one of VCL's two ways to repeat a request: retry or restart.
type loop struct {
	action string
	// counter is the normalized name of the iteration counter, and vclCounter its name in VCL.
	counter, vclCounter string
	// parameter is the varnishd parameter that limits the iterations.
	parameter string
}

var (
	retryLoop   = loop{"retry", "req.retries", "bereq.retries", "max_retries"}
	restartLoop = loop{"restart", "req.restarts", "req.restarts", "max_restarts"}
)

// defaultIterationLimit is the number of iterations that max_retries and max_restarts each allow by
// default.
const defaultIterationLimit = 5

// noResponse is the status of a scenario in which each fetch times out or is reset.
const noResponse = 0

// scenario is a request to simulate, against an origin that always returns status.
type scenario struct {
	method string
	status int
	// loop has at most iterationLimit iterations, and the other loop otherLimit.
	loop                       loop
	iterationLimit, otherLimit int
	// origin, if set, limits the simulation to requests whose first fetch goes to that backend or director.
	origin string
	// isBackgroundFetch makes the fetch a refresh of a stale object.
	isBackgroundFetch bool
	// isThrottled makes throttles deny the request after the first attempt.
	isThrottled bool
	// ignoredReturns are return statements that do not count as retries.
	ignoredReturns map[*Statement]int
}

func (s scenario) getLimit(l loop) int {
	if l == s.loop {
		return s.iterationLimit
	}
	return s.otherLimit
}

// trace is the result of simulating a scenario.
type trace struct {
	// attemptCount is the maximum number of attempts on any path.
	attemptCount int
	// attempts holds, for each return statement that can cause another attempt,
	// the 1-based iteration of its loop in which it causes the last one.
	attempts map[*Statement]int
	// executed holds the plain statements that can run.
	executed map[*Statement]bool
	// hasUnknownBound is true if the counter of the scenario's loop was compared with an unknown value.
	hasUnknownBound bool
	// reusesConnections is false if every attempt has "Connection: close".
	reusesConnections bool
	// firstByteTimeout is the shortest constant that is assigned to bereq.first_byte_timeout, or 0.
	firstByteTimeout time.Duration
}

// path is a state with the maximum number of attempts that precede it.
type path struct {
	*state
	attemptCount int
}

func (interp *interpreter) joinPaths(a path, b *state, attemptCount int) path {
	if b == nil {
		return a
	}
	return path{interp.joinStates(a.state, b), max(a.attemptCount, attemptCount)}
}

func (interp *interpreter) startScenario(s scenario) *state {
	interp.scenario, interp.retryCount, interp.restartCount = s, 0, 0
	interp.trace = &trace{attempts: map[*Statement]int{}, executed: map[*Statement]bool{}}
	interp.pendingReturns = map[string]map[*Statement]bool{retryLoop.action: {}, restartLoop.action: {}}
	return &state{map[string]value{backendVariable: newBackendValue(interp.DefaultBackend)}}
}

// simulateScenario follows a request through its restarts. Wherever a fetch is possible, it omits
// the paths that skip the fetch, since they cause fewer attempts.
func (interp *interpreter) simulateScenario(s scenario) *trace {
	current := path{state: interp.startScenario(s)}
	for ; current.state != nil && interp.restartCount < s.getLimit(restartLoop); interp.restartCount++ {
		request, restartState := interp.simulateLookup(current)
		if request == nil {
			current.state = restartState
			continue
		}
		delivered, abandoned := interp.simulateFetch(path{request, current.attemptCount})
		clear(interp.pendingReturns[restartLoop.action])
		if s.status == 200 && s.loop == restartLoop { // a fetch that VCL abandons is no success
			abandoned = path{}
		}
		exits := interp.runSub("vcl_deliver", interp.copyResponse(request, delivered.state))
		current = interp.joinPaths(path{}, exits["restart"], delivered.attemptCount)
		current = interp.joinPaths(current, interp.runSub("vcl_synth", exits["synth"])["restart"], delivered.attemptCount)
		if abandoned.state != nil {
			current = interp.joinPaths(current, interp.runSub("vcl_synth", interp.setStatus(request, 503))["restart"], abandoned.attemptCount)
		}
	}
	return interp.trace
}

// simulateLookup runs the subroutines that precede a fetch. It returns the state of the request to
// fetch, or else the state of a restart.
func (interp *interpreter) simulateLookup(current path) (request, restartState *state) {
	recv := interp.runSub("vcl_recv", current.state)
	miss := interp.runSub("vcl_miss", recv["hash"])
	pass := interp.runSub("vcl_pass", interp.joinStates(recv["pass"], miss["pass"]))
	request = interp.joinStates(miss["fetch"], interp.setVariable(pass["fetch"], "req.uncacheable", newBool(true)))
	if request == nil {
		for _, exits := range []map[string]*state{recv, miss, pass} {
			restartState = interp.joinStates(restartState, interp.joinStates(exits["restart"], interp.runSub("vcl_synth", exits["synth"])["restart"]))
		}
	}
	interp.hasPipe = interp.hasPipe || interp.selectsOrigin(recv["pipe"])
	return request, restartState
}

// simulateFetch follows one fetch through its retries. It returns the paths that end in a response,
// and those that end in none.
func (interp *interpreter) simulateFetch(current path) (delivered, abandoned path) {
	clear(interp.pendingReturns[retryLoop.action])
	limit := interp.getLimit(retryLoop)
	for interp.retryCount = 0; current.state != nil && interp.retryCount < limit; interp.retryCount++ {
		exits := interp.runSub("vcl_backend_fetch", current.state)
		if sent := exits["fetch"]; sent != nil {
			if interp.attemptCount == 0 && !interp.selectsOrigin(sent) {
				break
			}
			current.attemptCount++
			interp.recordAttempt(path{sent, current.attemptCount})
			exits = interp.simulateResponse(sent)
		}
		isLast := interp.retryCount == limit-1
		if isLast { // varnishd fails the fetch in place of another retry
			exits["error"] = interp.joinStates(exits["error"], interp.setStatus(exits["retry"], 503))
		}
		errorExits := interp.runSub("vcl_backend_error", exits["error"])
		for _, subExits := range []map[string]*state{exits, errorExits} {
			delivered = interp.joinPaths(delivered, interp.joinStates(subExits["deliver"], subExits["pass"]), current.attemptCount)
			abandoned = interp.joinPaths(abandoned, interp.joinStates(subExits["abandon"], subExits["fail"]), current.attemptCount)
		}
		if isLast {
			abandoned = interp.joinPaths(abandoned, errorExits["retry"], current.attemptCount)
		}
		current.state = interp.joinStates(exits["retry"], errorExits["retry"])
	}
	return delivered, abandoned
}

// recordAttempt attributes an attempt to the return statements that requested it.
func (interp *interpreter) recordAttempt(sent path) {
	interp.attemptCount = max(interp.attemptCount, sent.attemptCount)
	interp.reusesConnections = interp.reusesConnections || !strings.EqualFold(sent.variables[connectionVariable].text, "close")
	for action, iteration := range map[string]int{retryLoop.action: interp.retryCount, restartLoop.action: interp.restartCount} {
		for statement := range interp.pendingReturns[action] {
			interp.attempts[statement] = max(interp.attempts[statement], iteration+1)
		}
		clear(interp.pendingReturns[action])
	}
}

// simulateResponse returns the state at each action that can follow the origin's response.
func (interp *interpreter) simulateResponse(sent *state) map[string]*state {
	response := interp.setVariable(interp.copyResponse(sent, &state{}), "resp.backend", sent.variables[backendVariable])
	if interp.status == noResponse {
		return map[string]*state{"error": interp.setStatus(response, 503)}
	}
	if interp.status >= 500 {
		response = interp.setVariable(response, "resp.ttl", newNumber(-1)) // regardless of Cache-Control
	}
	exits := interp.runSub("vcl_backend_response", response)
	if interp.status == 304 {
		for action, exit := range interp.runSub("vcl_backend_refresh", response) {
			exits[action] = interp.joinStates(exits[action], exit)
		}
	}
	if interp.status == 200 && interp.loop == restartLoop {
		delete(exits, "error") // a fetch that VCL fails is no success
	}
	return exits
}
