// Package diagnosis finds the cause of an origin's failures: a host, an
// endpoint, a client, a surge of traffic, or the origin as a whole.
package diagnosis

// Cause is the value of the cause label, and of the JSON key.
type Cause string

// The causes.
const (
	CauseHost         Cause = "host"
	CauseEndpoint     Cause = "endpoint"
	CauseClient       Cause = "client"
	CauseTrafficSurge Cause = "traffic_surge"
	CauseOriginDown   Cause = "origin_down"
	CauseOriginSlow   Cause = "origin_slow"
	CauseOriginErrors Cause = "origin_errors"
	CauseUnknown      Cause = "unknown"
)

// CauseInfo words a cause for pages and reports.
type CauseInfo struct {
	Cause Cause
	// Description and FirstStep are clauses without a final period.
	Description, FirstStep string
}

// Causes lists every cause.
var Causes = []CauseInfo{
	{CauseHost, "A host is failing", "take it out of the pool, and leave retries on"},
	{CauseEndpoint, "One endpoint fails on every host", "stop retrying that endpoint"},
	{CauseClient, "One client's requests fail", "limit that client"},
	{CauseTrafficSurge, "Traffic surged before the failures", "shed load"},
	{CauseOriginDown, "Every host refuses connections, or none is live", "serve stale, and repair the origin"},
	{CauseOriginSlow, "Attempts time out on every host", "turn retries off, and cap concurrency"},
	{CauseOriginErrors, "Every host answers with errors", "turn retries off, and check the last deploy"},
	{CauseUnknown, "The log does not show the cause", "see whether one host is down or all are slow"},
}

// Info returns the wording of c.
func (c Cause) Info() CauseInfo {
	for _, info := range Causes {
		if info.Cause == c {
			return info
		}
	}
	return Causes[len(Causes)-1]
}

// Field is something that a log can lack, and that a diagnosis needs.
type Field string

// The fields.
const (
	FieldHost          Field = "host"
	FieldPath          Field = "path"
	FieldClient        Field = "client"
	FieldFailureReason Field = "failure_reason"
)

// Share is one value's estimated part of an origin's failed attempts, and of
// all its attempts. Both are from 0 to 1.
type Share struct {
	Value              string
	Failures, Attempts float64
}

// Diagnosis explains the failures of one origin in one window. Its strings come
// from the log, are valid UTF-8, and may hold any character.
type Diagnosis struct {
	Cause Cause
	// Subject is set for a host, an endpoint or a client. Several hosts are
	// sorted, and joined with ", ". An endpoint is a template such as /orders/*/invoice.
	Subject Share
	// MissingField is the field that would tell an unknown cause, if one would.
	MissingField Field
	// SurgeFactor is the rate of edge requests over its baseline, for a surge.
	SurgeFactor float64
	// SelfSustaining says that the clients' load is at its baseline, while
	// attempts stay high and most requests time out.
	SelfSustaining bool
	// Hosts and Endpoints are the few with the most failures, in descending order.
	Hosts, Endpoints []Share
}

// Report is a diagnosis that stands for a period of an origin's failures.
type Report struct {
	Diagnosis
	// Start and End are in Unix nanoseconds. The periods of one origin and route do not overlap.
	Start, End int64
	// FailureCount is the period's failed and rejected attempts, by which to weigh the report.
	FailureCount uint64
}
