package analysis

import (
	"retry-exporter/parsers"
)

// maxFailureGapSeconds is the longest time without an excess of failures within one anomaly.
const maxFailureGapSeconds = 60

// detectFailures adds an anomaly for each range in which over WarnRatio of the requests that needed
// the origin failed. It accumulates the failures in excess of that ratio instead of using a window,
// so a range starts at its first failure whatever the request rate.
func (d *incidentDetector) detectFailures() {
	if !d.Signals.Has(parsers.SignalStatus) {
		return
	}
	for from := 0; from < len(d.Steps); {
		r, excessCount := d.findExcessFailures(from)
		if excessCount >= minSignificantCount && float64(d.Steps[r.to-1].End()-d.Steps[from].Start) >= d.Thresholds.FailingFor.Seconds() {
			d.anomalies = append(d.anomalies, anomaly{r, kindFailures, Strained, from, r})
		}
		from = max(r.to, from+1)
	}
}

// findExcessFailures returns the range that starts at index from and has the greatest excess of failures.
func (d *incidentDetector) findExcessFailures(from int) (r stepRange, maxExcess float64) {
	r = stepRange{from, from}
	excess := 0.0
	for i := from; i < len(d.Steps) && (i == from || excess > 0 && d.Steps[i].Start-d.Steps[r.to-1].End() <= maxFailureGapSeconds); i++ {
		failedCount, requestCount := d.countOriginFailures(&d.Steps[i])
		if excess += float64(failedCount) - d.Thresholds.WarnRatio*float64(requestCount); excess > maxExcess {
			r.to, maxExcess = i+1, excess
		}
	}
	return r, maxExcess
}
