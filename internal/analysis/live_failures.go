package analysis

import (
	"time"

	"retry-exporter/parsers"
	"retry-exporter/rules"
)

const (
	// minOutageFailures is the number of failed requests that is significant if they are
	// over Thresholds.FailingRatio.
	minOutageFailures = 5
	// sufficientRequests is the number of requests from which no window over alertFailureWindow is tried.
	sufficientRequests = 30
	alertFailureWindow = 30 * time.Second
)

var failureWindows = [...]time.Duration{rules.Step, CurrentSpan, alertFailureWindow, time.Minute, 5 * time.Minute}

// RecentFailures counts the requests that needed an origin, or all its requests if the log does not
// show which did, in the shortest window in which too many failed. It is zero if there is none.
type RecentFailures struct {
	FailedCount, RequestCount uint64
	Window                    time.Duration
	// IsOutage is set if the failed share is over Thresholds.FailingRatio.
	IsOutage bool

	isSignificant bool
}

// countOriginFailures returns the counts of s that RetryOriginFailing divides.
func (d *incidentDetector) countOriginFailures(s *step) (failedCount, requestCount uint32) {
	if d.Signals.Has(parsers.SignalOriginRequests) {
		return s.OriginFailed, s.OriginRequests
	}
	return s.EdgeFailed, s.Edge
}

// findRecentFailures judges the windows that end at the Unix second end. It has no pending period,
// so it reports an outage before RetryOriginFailing does.
func (d *incidentDetector) findRecentFailures(end int64) RecentFailures {
	var f RecentFailures
	for _, window := range failureWindows {
		if window > alertFailureWindow && f.RequestCount >= sufficientRequests {
			break
		}
		f = RecentFailures{Window: window}
		steps := d.getStepsBetween(end-int64(window/time.Second), end)
		for i := range steps {
			failedCount, requestCount := d.countOriginFailures(&steps[i])
			f.FailedCount, f.RequestCount = f.FailedCount+uint64(failedCount), f.RequestCount+uint64(requestCount)
		}
		share := float64(Divide(f.FailedCount, f.RequestCount))
		f.IsOutage = share > d.Thresholds.FailingRatio
		// One step is too short for any share but an outage's.
		f.isSignificant = f.IsOutage && f.FailedCount >= minOutageFailures ||
			window > rules.Step && share > d.Thresholds.WarnRatio && f.FailedCount >= minSignificantCount
		if f.isSignificant {
			return f
		}
	}
	if f.IsOutage {
		return f
	}
	return RecentFailures{}
}
