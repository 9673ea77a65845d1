package envoy

import "retry-exporter/internal/audit"

// Severities lists the findings that the audit rules can report.
var Severities = audit.ExtendCommonSeverities(audit.Severities{
	audit.InconsistentTimeouts: audit.Warning,
	audit.NoBudget:             audit.Warning,
	audit.LargeBudget:          audit.Warning,
	audit.NoBackOff:            audit.Warning,
	audit.HedgingWithRetries:   audit.Warning,
	audit.ExcessiveEjection:    audit.Warning,
	audit.NoCache:              audit.Info,
	audit.MisplacedField:       audit.Error,
	audit.NotAList:             audit.Warning,
	audit.InvalidValue:         audit.Error,
	audit.NoEffect:             audit.Info,
})
