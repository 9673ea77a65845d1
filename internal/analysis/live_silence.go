package analysis

import (
	"time"

	"retry-exporter/parsers"
	"retry-exporter/rules"
)

const (
	// silentShare is the fraction of its usual traffic up to which an origin is silent. It is above
	// 0 because a few requests still end during a hang.
	silentShare = 0.05
	// minSilence is the shortest time that counts as a silence.
	minSilence = 2 * rules.Step
	// usualTrafficSeconds is the length of the period from which the usual traffic is computed.
	usualTrafficSeconds = 5 * 60
)

// Silence is a period, lasting until now, in which an origin that was busy or in trouble is almost
// absent from the log. A proxy logs a request when it ends, so this is how a hang appears.
type Silence struct {
	Start    time.Time
	Duration time.Duration
	// FollowsTrouble is set if the origin was in trouble at Start.
	FollowsTrouble bool
}

// getOriginTraffic returns the fetches of s, which stop in a hang even while the cache serves
// hits, or its requests if the log has no attempts.
func (d *incidentDetector) getOriginTraffic(s *step) float32 {
	if d.Signals.Has(parsers.SignalRetries) {
		return convertToRate(s.Attempts - min(s.Retries, s.Attempts) + s.Rejections)
	}
	return convertToRate(s.Edge)
}

// findLastStepAbove returns the last step whose traffic is over rate, or nil.
func (d *incidentDetector) findLastStepAbove(rate float64) *step {
	for i := len(d.Steps) - 1; i >= 0; i-- {
		if float64(d.getOriginTraffic(&d.Steps[i])) > rate {
			return &d.Steps[i]
		}
	}
	return nil
}

// findSilence returns nil unless o, which must be the origin that d analyzed last, is silent. The usual
// traffic is that from before the silence, so a silence lasts for as long as those steps are retained.
func (d *incidentDetector) findSilence(o *LiveOrigin) *Silence {
	peakRate, _ := findMaximum(d.Steps, d.getOriginTraffic)
	lastBusy := d.findLastStepAbove(silentShare * float64(peakRate))
	if lastBusy == nil || d.End-lastBusy.End() < int64(minSilence/time.Second) {
		return nil
	}
	// The median excludes an origin whose traffic is intermittent.
	usualRate := float64(computeMedian(d.getStepsBetween(lastBusy.End()-usualTrafficSeconds, lastBusy.End()), d.getOriginTraffic))
	lastBusy = d.findLastStepAbove(min(silentShare*usualRate, d.Thresholds.SilentRate))
	start := lastBusy.End()
	silence := &Silence{Start: d.timeFormatter.ConvertUnix(start), Duration: time.Duration(d.End-start) * time.Second}
	silence.FollowsTrouble = lastBusy.Ratio > float32(d.Thresholds.WarnRatio) || d.findRecentFailures(start).isSignificant ||
		len(o.Incidents) > 0 && o.Incidents[len(o.Incidents)-1].End.Unix() > start
	// At a low rate, a gap between two failed requests is no evidence of a change.
	isGapBetweenFailures := o.Failures.isSignificant && usualRate*silence.Duration.Seconds() < minSignificantCount
	if silence.Duration < minSilence || isGapBetweenFailures || usualRate < d.Thresholds.SilentRate && !silence.FollowsTrouble {
		return nil
	}
	return silence
}
