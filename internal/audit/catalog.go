package audit

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Severity is the importance of a finding.
type Severity string

// The severities. Any but Info fails the check.
const (
	// Info is usually a control that the proxy does not have.
	Info Severity = "info"
	// Warning increases the probability or the duration of a retry storm.
	Warning Severity = "warning"
	// Error causes failures by itself, or is a setting that does not work as written.
	Error Severity = "error"
)

// Severities maps each finding that a proxy can have to its severity there. Run
// reports NotAudited and UnusedWaiver for every proxy.
type Severities map[ID]Severity

// ExtendCommonSeverities returns the findings that every proxy can have, with those of own added or
// replaced.
func ExtendCommonSeverities(own Severities) Severities {
	severities := Severities{
		TooManyRetries:      Warning,
		ShortTimeoutRetries: Error,
		NoTryTimeout:        Warning,
		NonIdempotentRetry:  Error,
		UnretryableStatus:   Warning,
		SameHost:            Warning,
		SingleHost:          Info,
		NoBudget:            Info,
		NoBackOff:           Info,
		NoConcurrencyCap:    Warning,
		NoBreaker:           Info,
		NotAudited:          Warning,
		UnusedWaiver:        Info,
	}
	maps.Copy(severities, own)
	return severities
}

// ID identifies a kind of finding. Waivers and users' scripts depend on its value.
type ID string

// The finding ids, which docs/check.md explains.
const (
	UnboundedRetries         ID = "unbounded-retries"
	TooManyRetries           ID = "too-many-retries"
	KeepaliveResends         ID = "keepalive-resends"
	ShortTimeoutRetries      ID = "retries-short-timeout"
	NoTryTimeout             ID = "no-try-timeout"
	InconsistentTimeouts     ID = "timeouts-do-not-fit"
	NonIdempotentRetry       ID = "retries-non-idempotent"
	UnretryableStatus        ID = "retries-unretryable-status"
	SameHost                 ID = "retries-same-host"
	SingleHost               ID = "retries-only-host"
	NoBudget                 ID = "no-retry-budget"
	LargeBudget              ID = "retry-budget-too-large"
	NoBackOff                ID = "no-back-off"
	NoJitter                 ID = "no-jitter"
	HedgingWithRetries       ID = "hedging-with-retries"
	NoConcurrencyCap         ID = "no-concurrency-cap"
	CapPerWorker             ID = "cap-per-worker"
	NoBreaker                ID = "no-breaker"
	ExcessiveEjection        ID = "ejects-too-many-hosts"
	MaxFailsWithShortTimeout ID = "max-fails-with-short-timeout"
	NoCache                  ID = "no-cache"
	NoStaleServing           ID = "no-stale-serving"
	ShortGrace               ID = "short-grace"
	NoCoalescing             ID = "no-coalescing"
	MisplacedField           ID = "misplaced-field"
	NotAList                 ID = "not-a-list"
	InvalidValue             ID = "invalid-value"
	NoEffect                 ID = "no-effect"
	NotAudited               ID = "not-understood"
	Fragment                 ID = "fragment"
	UnusedWaiver             ID = "idle-waiver"
)

var allIDs = []ID{
	UnboundedRetries, TooManyRetries, KeepaliveResends, ShortTimeoutRetries,
	NoTryTimeout, InconsistentTimeouts, NonIdempotentRetry, UnretryableStatus,
	SameHost, SingleHost, NoBudget, LargeBudget, NoBackOff, NoJitter,
	HedgingWithRetries, NoConcurrencyCap, CapPerWorker, NoBreaker, ExcessiveEjection, MaxFailsWithShortTimeout,
	NoCache, NoStaleServing, ShortGrace, NoCoalescing, MisplacedField, NotAList,
	InvalidValue, NoEffect, NotAudited, Fragment, UnusedWaiver,
}

// ParseID returns the finding id that text names, in any letter case.
func ParseID(text string) (ID, error) {
	id := ID(strings.ToLower(text))
	if !slices.Contains(allIDs, id) {
		return "", fmt.Errorf("no finding has the id %q", text)
	}
	return id, nil
}
