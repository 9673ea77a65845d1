package varnish

import "retry-exporter/internal/audit"

// Severities lists the findings that the audit rules can report.
var Severities = audit.ExtendCommonSeverities(audit.Severities{
	audit.UnboundedRetries: audit.Error,
	audit.NoJitter:         audit.Warning,
	audit.NoCache:          audit.Info,
	audit.NoStaleServing:   audit.Warning,
	audit.ShortGrace:       audit.Warning,
	audit.NoCoalescing:     audit.Warning,
})
