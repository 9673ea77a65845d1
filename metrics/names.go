// Package metrics aggregates records into counters, histograms and per-second totals, and
// exports them to Prometheus. Every metric and label name is defined here only.
package metrics

// Metrics about clients' requests. Each has the labels source and origin.
const (
	EdgeRequests     = "retry_edge_requests_total"
	EdgeCacheResults = "retry_edge_cache_results_total"
	EdgeCoalesced    = "retry_edge_coalesced_requests_total"
	EdgeFrontRetries = "retry_edge_front_retries_total"
	EdgeFrontHedges  = "retry_edge_front_hedges_total"
	EdgeDuration     = "retry_edge_request_duration_seconds"
)

// Metrics about attempts on origins. Each has the labels source and origin.
const (
	OriginRequests          = "retry_origin_requests_total"
	OriginAttempts          = "retry_origin_attempts_total"
	OriginRetries           = "retry_origin_retries_total"
	OriginFailures          = "retry_origin_failures_total"
	OriginRejections        = "retry_origin_rejections_total"
	OriginRetryCauses       = "retry_origin_retry_causes_total"
	OriginImproperRetries   = "retry_origin_improper_retries_total"
	OriginUnsafeRetries     = "retry_origin_unsafe_retries_total"
	OriginSameHostRetries   = "retry_origin_same_host_retries_total"
	OriginHedges            = "retry_origin_hedges_total"
	OriginExhausted         = "retry_origin_exhausted_fetches_total"
	OriginAttemptsPerFetch  = "retry_origin_attempts_per_fetch"
	OriginConnect           = "retry_origin_connect_seconds"
	OriginFirstByte         = "retry_origin_first_byte_seconds"
	OriginAttemptDuration   = "retry_origin_attempt_duration_seconds"
	OriginRetryDelay        = "retry_origin_retry_delay_seconds"
	OriginQueue             = "retry_origin_queue_seconds"
	OriginQuietFirstByte    = "retry_origin_quiet_first_byte_seconds"
	OriginPeakRetries       = "retry_origin_peak_retries_per_second"
	OriginPeakConcurrency   = "retry_origin_peak_concurrency"
	OriginSuccessfulRetries = "retry_origin_successful_retries_total"
	OriginWastedTime        = "retry_origin_wasted_seconds_total"
	OriginDiagnosis         = "retry_origin_diagnosis_info"
	OriginHostFailing       = "retry_origin_host_failing"
	OriginSelfSustaining    = "retry_origin_storm_self_sustaining"
	OriginRetryWaves        = "retry_origin_retry_waves"
)

// The exporter's own metrics. Each has the label source, except the last three.
const (
	SignalAvailable = "retry_exporter_signal_available"
	Lines           = "retry_exporter_lines_total"
	ParseErrors     = "retry_exporter_parse_errors_total"
	SkippedLines    = "retry_exporter_skipped_lines_total"
	InputErrors     = "retry_exporter_input_errors_total"
	LimitHits       = "retry_exporter_limit_hits_total"
	LagBytes        = "retry_exporter_lag_bytes"
	LagSeconds      = "retry_exporter_lag_seconds"
	LastLine        = "retry_exporter_last_line_timestamp_seconds"
	OpenInputs      = "retry_exporter_open_inputs"
	Origins         = "retry_exporter_origins"
	LogGaps         = "retry_exporter_log_gaps_total"
	LostBytes       = "retry_exporter_lost_bytes_total"
	LastLogGap      = "retry_exporter_last_log_gap_timestamp_seconds"
	OldBacklogs     = "retry_exporter_old_backlogs_total"
	StorageProblem  = "retry_exporter_storage_problem"
	LastCheckpoint  = "retry_exporter_last_checkpoint_timestamp_seconds"

	ReloadSuccessful = "retry_exporter_config_last_reload_successful"
	ReloadTimestamp  = "retry_exporter_config_last_reload_success_timestamp_seconds"
	BuildInfo        = "retry_exporter_build_info"
)

// Label names. LabelPoP and LabelTier are static labels from the user's
// config, and like LabelRoute may be missing. The rules set LabelEscalatedFrom.
const (
	LabelSource       = "source"
	LabelOrigin       = "origin"
	LabelRoute        = "route"
	LabelPoP          = "pop"
	LabelTier         = "tier"
	LabelStatusClass  = "status_class"
	LabelOutcome      = "outcome"
	LabelResult       = "result"
	LabelReason       = "reason"
	LabelCause        = "cause"
	LabelHost         = "host"
	LabelMissingField = "missing_field"
	LabelPercentile   = "percentile"
	LabelSignal       = "signal"
	LabelLimit        = "limit"

	LabelEscalatedFrom = "escalated_from"

	// These two name the Kubernetes workload that wrote the lines. The Prometheus Operator sets
	// the label namespace to the exporter's own.
	LabelWorkload          = "workload"
	LabelWorkloadNamespace = "workload_namespace"
)

// Other is the origin that receives the counts of origins beyond the limits, and the route
// of a request that matches no pattern.
const Other = "_other"

// Values of status_class that rules name. The rest are 1xx to 4xx.
const (
	Class5xx     = "5xx"
	ClassAborted = "aborted"
)

// Values of outcome, on OriginRequests.
const (
	OutcomeSuccess = "success"
	OutcomeFailure = "failure"
)

// Values of result, on EdgeCacheResults.
const (
	ResultHit     = "hit"
	ResultStale   = "stale"
	ResultExpired = "expired"
	ResultMiss    = "miss"
	ResultBypass  = "bypass"
)

// Values of reason, on OriginFailures. OriginRetryCauses has the same values
// for cause, with the status itself in place of ReasonStatus.
const (
	ReasonConnect = "connect"
	ReasonTimeout = "timeout"
	ReasonReset   = "reset"
	ReasonStatus  = "status"
	ReasonUnknown = "unknown"
)

// Values of reason, on OriginRejections.
const (
	ReasonNoHealthyHost = "no_healthy_host"
	ReasonOverflow      = "overflow"
	ReasonRetryBudget   = "retry_budget"
	ReasonRateLimit     = "rate_limit"
)

// ReasonClientLeft is a value of reason on OriginWastedTime, beside ReasonTimeout.
const ReasonClientLeft = "client_left"

// ReasonMarked is a value of reason on OriginImproperRetries, beside
// ReasonStatus: the response carried x-no-retry.
const ReasonMarked = "marked"

// Values of reason, on StorageProblem.
const (
	ReasonCorrupt      = "corrupt"
	ReasonNewerVersion = "newer_version"
	ReasonLocked       = "locked"
	ReasonUnwritable   = "unwritable"
)

// Values of limit, on LimitHits.
const (
	LimitOrigins           = "origins"
	LimitSeries            = "series"
	LimitLineLength        = "line_length"
	LimitJoinTable         = "join_table"
	LimitRequestIDs        = "request_ids"
	LimitOpenFiles         = "open_files"
	LimitSyslogConnections = "syslog_connections"
)
