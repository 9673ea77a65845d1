package mitigate

import (
	"fmt"
	"math"
	"slices"

	"retry-exporter/internal/mitigate/driver"
	"retry-exporter/metrics/diagnosis"
)

const (
	// maxHealthyFailureShare is the share of failed attempts below which an origin is
	// healthy, and its queues have drained.
	maxHealthyFailureShare = 0.05
	// suggestedRefusalShare is the share of healthy traffic that a suggested cap may refuse.
	suggestedRefusalShare = 0.001
)

// Harm is the predicted effect of one control on one origin, in the sampled window.
type Harm struct {
	Origin        string  `json:"origin"`
	WindowSeconds float64 `json:"window_seconds"`
	Requests      int     `json:"requests"`
	// FailingNow counts the requests that failed.
	FailingNow int `json:"failing_now"`
	// NewFailures counts the requests that succeeded, and would have failed.
	NewFailures int    `json:"new_failures"`
	Summary     string `json:"summary"`
}

func (h Harm) isExcessive() bool { return h.NewFailures > h.FailingNow }

// predictHarm predicts the harm of control, one of the controls in batch, at an origin with
// hostCount hosts. It returns false if the log lacks a signal or the origin had no request.
func predictHarm(t traffic, control driver.Control, batch driver.Controls, hostCount int) (Harm, bool) {
	requests, successes := t.countRequests(), t.deltas[counterSuccesses]
	var newFailures float64
	var summary string
	isKnown := requests > 0
	switch control.Kind {
	case driver.KindRetries:
		saved, hasSignal := t.deltas[counterSuccessfulRetries]
		saved, isKnown = min(saved, successes), isKnown && hasSignal
		newFailures = saved * float64(100-control.Value) / 100
		summary = fmt.Sprintf("retries now save %s of this origin's requests", formatShare(saved, requests))
		// A proxy may try a failing host too rarely for the window to show it.
		if saved == 0 && successes > 0 && len(t.latest.failingHosts) > 0 {
			newFailures, summary = 1, "retries hide a failing host"
		}
	case driver.KindCap:
		concurrency, hasSignal := t.computeConcurrency()
		if percent, found := batch.FindLowest(driver.KindRetries); found && t.deltas[counterAttempts] > 0 {
			concurrency *= 1 - t.deltas[counterRetries]/t.deltas[counterAttempts]*float64(100-percent)/100
		}
		newFailures, isKnown = successes*computeRefusalShare(concurrency, control.Value*t.countLiveHosts(hostCount)), isKnown && hasSignal
		summary = fmt.Sprintf("a cap of %d would refuse %s of requests that now succeed", control.Value, formatShare(newFailures, successes))
	case driver.KindHostOut:
		unavailable := slices.Compact(slices.Sorted(slices.Values(append(batch.ListHosts(), t.latest.failingHosts...))))
		if summary = "the other hosts would take this host's requests"; len(unavailable) >= hostCount && !slices.Contains(t.latest.failingHosts, control.Host) {
			newFailures, summary = successes, "no working host would remain"
		}
	default:
		isKnown = false
	}
	return Harm{
		Origin: t.origin, WindowSeconds: math.Round(t.window.Seconds()*10) / 10, Requests: int(requests),
		FailingNow: int(t.deltas[counterFailures]), NewFailures: int(math.Round(newFailures)),
		Summary: fmt.Sprintf("%s; %s of its requests fail now", summary, formatShare(t.deltas[counterFailures], requests)),
	}, isKnown
}

func formatShare(part, whole float64) string {
	percent := 100 * part / max(whole, 1)
	if percent >= 0.05 && percent < 1 {
		return fmt.Sprintf("%.1f%%", percent)
	}
	return fmt.Sprintf("%.0f%%", percent)
}

// computeConcurrency returns the mean number of running attempts. If the log has no
// duration of attempts, that of the edge requests is an upper bound.
func (t traffic) computeConcurrency() (float64, bool) {
	seconds, hasSignal := t.deltas[counterAttemptSeconds]
	if !hasSignal {
		seconds, hasSignal = t.deltas[counterEdgeSeconds]
	}
	return seconds / t.window.Seconds(), hasSignal
}

func (t traffic) countLiveHosts(hostCount int) int {
	return max(hostCount-len(t.latest.failingHosts), 1)
}

// isFailing reports whether both requests and a significant share of attempts fail.
func (t traffic) isFailing() bool {
	return t.deltas[counterFailures] > 0 &&
		max(t.deltas[counterBadAttempts], t.deltas[counterFailures]) >= maxHealthyFailureShare*max(t.deltas[counterAttempts], t.countRequests())
}

// computeRefusalShare returns the share of requests that find all slots busy, by the Erlang B
// formula. It assumes independent arrivals, and holds for any distribution of durations.
func computeRefusalShare(concurrency float64, slotCount int) float64 {
	share := 1.0
	for slot := 1; slot <= slotCount && share > 1e-12; slot++ {
		share = concurrency * share / (float64(slot) + concurrency*share)
	}
	return share
}

// estimateHealthyConcurrency returns the origin's mean concurrency without a queue. For a
// failing origin that is its rate of requests times its usual time to first byte.
func (t traffic) estimateHealthyConcurrency() (float64, bool) {
	concurrency, hasSignal := t.computeConcurrency()
	if !t.isFailing() {
		return concurrency, hasSignal && t.countRequests() > 0
	}
	// Timeouts raise the quiet level of an exporter that started recently, but not the mean of the responses.
	usualSeconds := t.latest.quietFirstByte
	if count := t.latest.counters[counterFirstBytes]; count > 0 {
		if mean := t.latest.counters[counterFirstByteSeconds] / count; usualSeconds == 0 || mean < usualSeconds {
			usualSeconds = mean
		}
	}
	rate := max(t.countRequests()-t.deltas[counterFrontRetries], 0) / t.window.Seconds()
	switch t.latest.cause {
	case diagnosis.CauseTrafficSurge:
		rate /= diagnosis.MinSurgeFactor
	case diagnosis.CauseOriginSlow:
		if 2*usualSeconds*t.deltas[counterAttempts] > concurrency*t.window.Seconds() {
			return 0, false // The exporter has seen the origin only while it was slow.
		}
	}
	return rate * usualSeconds, usualSeconds > 0 && rate > 0
}

// suggestCap returns the lowest cap for each of hostCount hosts that fits concurrency.
func suggestCap(concurrency float64, hostCount int) int {
	limit := max(int(concurrency)/hostCount, 1)
	for computeRefusalShare(concurrency, limit*hostCount) > suggestedRefusalShare {
		limit++
	}
	return limit
}
