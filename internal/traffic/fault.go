package traffic

import "net/http"

// Fault confines failures to one subject: a host, an endpoint or a client. The zero value is no fault.
type Fault struct {
	Scope FaultScope
	// TrafficShare is the share of tries that go to the host, or of requests
	// that are for the endpoint or from the client.
	TrafficShare float64
	// FailureShare replaces Conditions.FailureShare for the subject's attempts.
	FailureShare float64
}

// FaultScope is the type of a fault's subject.
type FaultScope uint8

// The scopes.
const (
	ScopeNone FaultScope = iota
	ScopeHost
	ScopeEndpoint
	ScopeClient
)

// FailureKind is how an attempt fails.
type FailureKind uint8

// The kinds of failure. FailureMixed draws refusals, timeouts, resets, 500s and 503s.
// A few error statuses are marked x-no-retry.
const (
	FailureMixed FailureKind = iota
	FailureRefusal
	FailureTimeout
	FailureErrorStatus
)

// The subjects of faults. No other request has this endpoint or this client.
const (
	faultyHostIndex = 2
	faultyResource  = "/v1/quotes/"
	faultyClient    = "203.0.113.7"
)

// GetFaultSubject returns the subject of a fault in s[originIndex]: the host's address as Nginx
// and Envoy log it, the endpoint with * for its id, or the client's address. It is empty for ScopeNone.
func (s Scenario) GetFaultSubject(originIndex int, scope FaultScope) string {
	switch scope {
	case ScopeHost:
		return string(appendAddress(nil, &entry{request: &request{poolIndex: originIndex}}, &try{hostIndex: faultyHostIndex}))
	case ScopeEndpoint:
		return "/" + s[originIndex].Name + faultyResource + "*"
	case ScopeClient:
		return faultyClient
	}
	return ""
}

// drawRequestScope returns the fault's scope if a new request is its subject, else ScopeNone.
func (m *model) drawRequestScope() FaultScope {
	if m.Fault.Scope != ScopeHost && m.drawBool(m.Fault.TrafficShare) {
		return m.Fault.Scope
	}
	return ScopeNone
}

func (m *model) drawHostIndex() int {
	switch {
	case m.Fault.Scope != ScopeHost:
		return m.rand.IntN(hostsPerPool)
	case m.drawBool(m.Fault.TrafficShare):
		return faultyHostIndex
	}
	return (faultyHostIndex + 1 + m.rand.IntN(hostsPerPool-1)) % hostsPerPool
}

// getFailureShare returns the probability that the try t of r fails.
func (m *model) getFailureShare(r *request, t *try) float64 {
	if r.faultScope != ScopeNone || m.Fault.Scope == ScopeHost && t.hostIndex == faultyHostIndex {
		return m.Fault.FailureShare
	}
	return m.FailureShare
}

// getResponse returns the outcome and status of a failure of kind k. For FailureMixed it is a reset.
func (k FailureKind) getResponse() (_ outcome, status int) {
	switch k {
	case FailureRefusal:
		return refused, 0
	case FailureTimeout:
		return timedOut, 0
	case FailureErrorStatus:
		return responded, http.StatusServiceUnavailable
	}
	return reset, 0
}
