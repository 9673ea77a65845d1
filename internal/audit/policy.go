package audit

import (
	"slices"
	"strconv"
	"time"

	"retry-exporter/internal/proxyconf"
	"retry-exporter/parsers"
)

// The thresholds of a safe config that no alert defines. The methods, headers
// and statuses that may be retried are in parsers/policy.go.
const (
	// MaxAttempts is the maximum number of attempts of one fetch, including the first.
	MaxAttempts = 3
	// ShortTimeout is the timeout of a try below which a brief stall of the origin exceeds it.
	ShortTimeout = 10 * time.Second
	// MaxBudgetPercent is the maximum percentage of concurrent requests that are retries.
	MaxBudgetPercent = 10
	// MaxEjectionPercent is the maximum percentage of hosts that are ejected at one time.
	MaxEjectionPercent = 50
	// MinBackOff is the minimum base interval that desynchronizes retries.
	MinBackOff = 10 * time.Millisecond
	// MinGrace is the duration for which the storm procedure serves stale objects.
	MinGrace = 5 * time.Minute
)

// CheckStatuses reports those of retriedStatuses that the retry policy does not
// allow to be retried immediately.
func (a *Auditor) CheckStatuses(pos proxyconf.Pos, retriedStatuses []int, fix string) {
	var unretryableStatuses []string
	for _, status := range slices.Compact(slices.Sorted(slices.Values(retriedStatuses))) {
		if parsers.RequiresRetryAfter(status) {
			a.Report(UnretryableStatus, pos, fix, "status %d is retried without waiting for its Retry-After, which adds load to an origin that is rate limiting", status)
		} else if !parsers.IsRetryableStatus(status) {
			unretryableStatuses = append(unretryableStatuses, strconv.Itoa(status))
		}
	}
	if unretryableStatuses != nil {
		a.Report(UnretryableStatus, pos, fix, "status %s is retried, though another attempt will get the same response", JoinAlternatives(unretryableStatuses))
	}
}

// CheckTimeoutRetries reports a request that times out attemptCount times with no budget, if timeout
// is short and attemptCount is at least MaxAttempts.
func (a *Auditor) CheckTimeoutRetries(pos proxyconf.Pos, attemptCount int, timeout time.Duration, fix string) {
	if attemptCount >= MaxAttempts && timeout > 0 && timeout < ShortTimeout {
		a.Report(ShortTimeoutRetries, pos, fix, "a request that takes over %v is sent %d times with no budget, while the origin still works on the earlier tries: "+
			"after a brief stall, the added load can keep every request above the timeout", timeout, attemptCount)
	}
}
