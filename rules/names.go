// Package rules states the alert thresholds once, generates the Prometheus
// rule file from them, and evaluates the paging alerts in Go for reports.
package rules

// Recorded series. Each keeps every label but those of one replica, so it has
// source, origin and job, and pop, tier and route where they are set.
const (
	// RecordAttempts and RecordRetries are per second, over 15 s or the last two scrapes.
	RecordAttempts = "origin:retry_origin_attempts:rate15s"
	RecordRetries  = "origin:retry_origin_retries:rate15s"
	// RecordRatio is the retry ratio as RetryStorm sees it. It is absent for an
	// origin with too few attempts to judge.
	RecordRatio = "origin:retry_origin_retries_per_attempts:ratio"
	// RecordFailover is the retry ratio of an origin that is above the warning
	// ratio in a failover, and absent otherwise.
	RecordFailover = "origin:retry_origin_retries_per_attempts:failover_ratio"
	// RecordFailedShare is the share of failed requests as RetryOriginFailing sees it.
	RecordFailedShare = "origin:retry_origin_failed_per_requests:ratio_rate30s"
	// RecordQueue is the queue time of the worst replica.
	RecordQueue = "origin:retry_origin_queue_seconds:max"
	// RecordEdgeRequests is per second.
	RecordEdgeRequests = "origin:retry_edge_requests:rate30s"
	// RecordStaleRate is responses served stale over edge requests.
	RecordStaleRate = "origin:retry_edge_stale_per_requests:ratio_rate30s"
	// RecordStaleHitRate is the share of requests for an expired object that got it at once.
	RecordStaleHitRate = "origin:retry_edge_stale_per_expired:ratio_rate30s"
	// RecordLatencyGap is RecordOriginP95 minus RecordEdgeP50.
	RecordLatencyGap = "origin:retry_latency_gap_seconds:p95_minus_p50_rate3m"
	RecordOriginP95  = "origin:retry_origin_first_byte_seconds:p95_rate3m"
	RecordEdgeP50    = "origin:retry_edge_request_duration_seconds:p50_rate3m"
	// RecordUp is Prometheus's up, for the targets that are retry-exporters. It keeps instance.
	RecordUp = "instance:retry_exporter_up:known"
)

// Alerts that page. AlertStorm also warns, at its lower threshold.
const (
	AlertStorm            = "RetryStorm"
	AlertStormManyPoPs    = "RetryStormManyPoPs"
	AlertStormManyOrigins = "RetryStormManyOrigins"
	AlertOriginFailing    = "RetryOriginFailing"
)

// Early warnings.
const (
	AlertOriginQueueing     = "RetryOriginQueueing"
	AlertLatencyGapWidening = "RetryLatencyGapWidening"
	AlertOriginHostFailing  = "RetryOriginHostFailing"
	AlertOriginSilent       = "RetryOriginSilent"
	AlertBurst              = "RetryBurst"
	AlertWaves              = "RetryWaves"
)

// Alerts on the safeguards.
const (
	AlertBudgetNotHolding  = "RetryBudgetNotHolding"
	AlertBudgetExhausted   = "RetryBudgetExhausted"
	AlertRateOverCap       = "RetryRateOverCap"
	AlertBreakerOpen       = "RetryBreakerOpen"
	AlertBreakerDueToOpen  = "RetryBreakerDueToOpen"
	AlertNoLoadShedding    = "RetryNoLoadShedding"
	AlertStaleHitRateLow   = "RetryStaleHitRateLow"
	AlertHedgingExcessive  = "RetryHedgingExcessive"
	AlertHedgingSlowOrigin = "RetryHedgingSlowOrigin"
	AlertUnsafeRequests    = "RetryUnsafeRequests"
	AlertTierAmplification = "RetryTierAmplification"
)

// Alerts on the exporter itself.
const (
	AlertExporterDown            = "RetryExporterDown"
	AlertExporterBlind           = "RetryExporterBlind"
	AlertExporterParseErrors     = "RetryExporterParseErrors"
	AlertExporterAllLinesSkipped = "RetryExporterAllLinesSkipped"
	AlertExporterFallingBehind   = "RetryExporterFallingBehind"
	AlertExporterSourceSilent    = "RetryExporterSourceSilent"
	AlertExporterLimitReached    = "RetryExporterLimitReached"
	AlertExporterLostLines       = "RetryExporterLostLines"
	AlertExporterStorageFailing  = "RetryExporterStorageFailing"
	AlertExporterReloadFailed    = "RetryExporterReloadFailed"
)

// The uids of the dashboards, for links.
const (
	DashboardFleet      = "retry-fleet"
	DashboardIncident   = "retry-incident"
	DashboardSafeguards = "retry-safeguards"
	DashboardBaseline   = "retry-baseline"
	DashboardExporter   = "retry-exporter"
)

// Severity is how urgent an alert is, and the value of its severity label.
type Severity uint8

// The severities, from least to most urgent.
const (
	None Severity = iota
	Info
	Warning
	Critical
)

func (s Severity) String() string {
	return [...]string{"none", "info", "warning", "critical"}[s]
}
