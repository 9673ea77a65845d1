package nginx

import "retry-exporter/internal/audit"

// Severities lists the findings that the audit rules can report.
var Severities = audit.Severities{
	audit.UnboundedRetries:         audit.Error,
	audit.TooManyRetries:           audit.Warning,
	audit.KeepaliveResends:         audit.Warning,
	audit.ShortTimeoutRetries:      audit.Error,
	audit.NoTryTimeout:             audit.Warning,
	audit.InconsistentTimeouts:     audit.Warning,
	audit.NonIdempotentRetry:       audit.Error,
	audit.UnretryableStatus:        audit.Warning,
	audit.SameHost:                 audit.Warning,
	audit.SingleHost:               audit.Info,
	audit.NoBudget:                 audit.Info,
	audit.NoBackOff:                audit.Info,
	audit.NoConcurrencyCap:         audit.Warning,
	audit.CapPerWorker:             audit.Warning,
	audit.NoBreaker:                audit.Info,
	audit.MaxFailsWithShortTimeout: audit.Warning,
	audit.NoCache:                  audit.Info,
	audit.NoStaleServing:           audit.Warning,
	audit.ShortGrace:               audit.Warning,
	audit.NoCoalescing:             audit.Warning,
	audit.NotAudited:               audit.Warning,
	audit.Fragment:                 audit.Info,
	audit.UnusedWaiver:             audit.Info,
}
