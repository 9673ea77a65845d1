package rules

import (
	"errors"
	"fmt"
	"time"

	"retry-exporter/internal/promql"
)

// Thresholds holds every limit that an alert compares against. Ratios range from 0 to 1.
// Settings describes each field.
type Thresholds struct {
	WarnRatio        float64
	WarnFor          time.Duration
	PageRatio        float64
	PageRetryRate    float64
	FailoverSeverity Severity

	StormPoPs        int
	StormOrigins     int
	StormOriginsRate float64

	FailingRatio    float64
	FailingRequests int
	FailingFor      time.Duration

	HedgeDelay     time.Duration
	LatencyGapRise time.Duration
	SilentRate     float64
	BurstRate      float64
	Waves          int

	BudgetRatio   float64
	BudgetFor     time.Duration
	RejectionRate float64
	RetryRateCap  float64
	BreakerRatio  float64
	ShedRatio     float64
	StaleHitRate  float64
	HedgeRatio    float64
	HedgeMaxP50   time.Duration
	Amplification float64

	ParseErrorRatio float64
	Lag             time.Duration
	SourceSilence   time.Duration
}

// DefaultThresholds returns the thresholds of the committed rule file.
func DefaultThresholds() Thresholds {
	return Thresholds{
		WarnRatio:        0.15,
		WarnFor:          30 * time.Second,
		PageRatio:        0.30,
		PageRetryRate:    0.75,
		FailoverSeverity: Critical,

		StormPoPs:        5,
		StormOrigins:     5,
		StormOriginsRate: 5,

		FailingRatio:    0.5,
		FailingRequests: 100,
		FailingFor:      15 * time.Second,

		HedgeDelay:     300 * time.Millisecond,
		LatencyGapRise: 300 * time.Millisecond,
		SilentRate:     5,
		BurstRate:      20,
		Waves:          3,

		BudgetRatio:   0.08,
		BudgetFor:     30 * time.Second,
		RejectionRate: 1,
		BreakerRatio:  0.5,
		ShedRatio:     0.05,
		StaleHitRate:  0.85,
		HedgeRatio:    0.05,
		HedgeMaxP50:   200 * time.Millisecond,
		Amplification: 2,

		ParseErrorRatio: 0.01,
		Lag:             10 * time.Second,
		SourceSilence:   5 * time.Minute,
	}
}

// Setting is one threshold as a command-line flag.
type Setting struct {
	Flag  string
	Help  string
	Value Value
}

// ListSettings lists the thresholds. Setting a Value changes t.
func (t *Thresholds) ListSettings() []Setting {
	return []Setting{
		{"warn-ratio", "Retry ratio above which RetryStorm warns.", ratioValue{&t.WarnRatio}},
		{"warn-for", "How long the ratio stays above --warn-ratio before the warning.", durationValue{&t.WarnFor, 0}},
		{"page-ratio", "Retry ratio from which RetryStorm pages, at once.", ratioValue{&t.PageRatio}},
		{"page-retry-rate", "Retries per second in the last minute that RetryStorm needs to page for a quiet origin.", numberValue{&t.PageRetryRate, 0}},
		{"failover-severity", "Severity of a ratio that is only a failover from a dead host: critical or warning.", severityValue{&t.FailoverSeverity}},
		{"storm-pops", "PoPs in a storm on one origin from which RetryStormManyPoPs pages.", countValue{&t.StormPoPs, 2}},
		{"storm-origins", "Quiet origins in a storm from which RetryStormManyOrigins pages.", countValue{&t.StormOrigins, 2}},
		{"storm-origins-rate", "Retries per second among the quiet origins that RetryStormManyOrigins needs.", numberValue{&t.StormOriginsRate, 0}},

		{"failing-ratio", "Failed share of the requests that need an origin, above which RetryOriginFailing pages.", ratioValue{&t.FailingRatio}},
		{"failing-requests", "Such requests in 30 s that RetryOriginFailing needs.", countValue{&t.FailingRequests, 1}},
		{"failing-for", "How long an origin fails before the page.", durationValue{&t.FailingFor, 0}},

		{"hedge-delay", "Queue time above which RetryOriginQueueing warns: about the origin's baseline p95.", durationValue{&t.HedgeDelay, time.Millisecond}},
		{"latency-gap-rise", "Minimum increase of the latency gap that counts as widening. It must also double.",
			durationValue{&t.LatencyGapRise, time.Millisecond}},
		{"silent-rate", "Minimum baseline rate, per second, for an origin or a source to alert when its lines stop.", numberValue{&t.SilentRate, 0.01}},
		{"burst-rate", "Retries in one second, on one replica, that RetryBurst needs.", numberValue{&t.BurstRate, 1}},
		{"waves", "Separate waves of retries in a minute from which RetryWaves fires.", countValue{&t.Waves, 1}},

		{"budget-ratio", "Retry ratio above which the retry budget is not holding.", ratioValue{&t.BudgetRatio}},
		{"budget-for", "How long the ratio stays above --budget-ratio before the alert.", durationValue{&t.BudgetFor, 0}},
		{"rejection-rate", "Rejections per second above which a budget is exhausted or a breaker open.", numberValue{&t.RejectionRate, 0}},
		{"retry-rate-cap", "Retries per second that one origin may get from all proxies together. 0 disables the alert.", numberValue{&t.RetryRateCap, 0}},
		{"breaker-ratio", "Share of failed attempts from which a breaker should open.", ratioValue{&t.BreakerRatio}},
		{"shed-ratio", "Rise in the share of requests served stale or rejected that counts as shedding load.", ratioValue{&t.ShedRatio}},
		{"stale-hit-rate", "Share of requests for an expired object that should get it at once in an incident.", ratioValue{&t.StaleHitRate}},
		{"hedge-ratio", "Share of traffic above which hedging is excessive.", ratioValue{&t.HedgeRatio}},
		{"hedge-max-p50", "Median time to first byte above which hedging should stop.", durationValue{&t.HedgeMaxP50, time.Millisecond}},
		{"amplification", "Factor above which two or more retrying tiers multiply load too much.", numberValue{&t.Amplification, 1}},

		{"parse-error-ratio", "Share of lines that may fail to parse.", ratioValue{&t.ParseErrorRatio}},
		{"lag", "Maximum lag of the exporter behind a log.", durationValue{&t.Lag, time.Second}},
		{"source-silence", "Maximum time without a line for a previously busy source.", durationValue{&t.SourceSilence, longestScrapeWindow}},
	}
}

// Validate rejects thresholds that are out of range or contradict each other. Its errors name the flags.
func (t Thresholds) Validate() error {
	var errs []error
	for _, s := range t.ListSettings() {
		if err := s.Value.validate(); err != nil {
			errs = append(errs, fmt.Errorf("--%s is %s: %w", s.Flag, s.Value, err))
		}
	}
	if len(errs) > 0 {
		return errors.Join(errs...)
	}
	if t.WarnRatio >= t.PageRatio {
		return fmt.Errorf("--warn-ratio (%s) must be below --page-ratio (%s)", promql.FormatPercent(t.WarnRatio), promql.FormatPercent(t.PageRatio))
	}
	if t.BudgetRatio >= t.PageRatio {
		return fmt.Errorf("--budget-ratio (%s) must be below --page-ratio (%s)", promql.FormatPercent(t.BudgetRatio), promql.FormatPercent(t.PageRatio))
	}
	return nil
}
