package rules

import "time"

// The "for" durations of the early warnings that reports evaluate too.
// RetryBudgetNotHolding has Thresholds.BudgetFor.
const (
	QueueingFor        = 10 * time.Second
	LatencyGapFor      = 30 * time.Second
	BudgetExhaustedFor = safeguardFor
)

// The usual latency gap is a quantile over a window that ends an offset ago. The
// quantile is high, because the p95 of an origin with some slow endpoints varies widely.
const (
	BaselineGapQuantile = 0.9
	BaselineGapWindow   = time.Hour
	BaselineGapOffset   = 2 * time.Minute
)

// IsQueueing is the condition of RetryOriginQueueing. Like the others, it is false for NaN.
func (t *Thresholds) IsQueueing(queueSeconds float64) bool {
	return queueSeconds > t.HedgeDelay.Seconds()
}

// IsOverBudget is the condition of RetryBudgetNotHolding.
func (t *Thresholds) IsOverBudget(ratio float64) bool { return roundRatio(ratio) > t.BudgetRatio }

// IsBudgetExhausted is the condition of RetryBudgetExhausted.
func (t *Thresholds) IsBudgetExhausted(rejectionsPerSecond float64) bool {
	return rejectionsPerSecond > t.RejectionRate
}

// GetLatencyGapThreshold returns the latency gap above which RetryLatencyGapWidening's condition holds, in seconds.
func (t *Thresholds) GetLatencyGapThreshold(baselineGapSeconds float64) float64 {
	return baselineGapSeconds + max(baselineGapSeconds, t.LatencyGapRise.Seconds())
}
