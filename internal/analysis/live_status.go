package analysis

import (
	"cmp"
	"slices"

	"retry-exporter/rules"
)

// Harm is the worst condition that an origin is in now.
type Harm uint8

// The harms. An origin that has several is given the last.
const (
	HarmNone Harm = iota
	// HarmFewFailures is an origin whose requests mostly failed, but are too few to judge it.
	HarmFewFailures
	// HarmFailedAttempts is an origin that has a diagnosis, and no other harm.
	HarmFailedAttempts
	HarmLatencyGap
	HarmQueue
	HarmBudgetExhausted
	HarmRetriesOverBudget
	HarmFailingHosts
	// HarmHeldPage is a page that holds after its condition has ended.
	HarmHeldPage
	HarmStorm
	HarmFailedRequests
	HarmSilence
)

var harmsByAnomalyKind = map[string]Harm{kindGap: HarmLatencyGap, kindQueue: HarmQueue, kindBudget: HarmBudgetExhausted,
	kindRetries: HarmRetriesOverBudget, kindFailures: HarmFailedAttempts}

// Status is the label of a live origin. Unlike a [State], it also covers what no alert has
// reported yet, and what the log cannot show.
type Status uint8

// The statuses, in increasing severity.
const (
	StatusIdle Status = iota
	StatusCalm
	StatusUnknown
	StatusRecovered
	StatusStrained
	StatusWarning
	StatusSilent
	StatusFailing
	StatusCritical
)

func (s Status) String() string {
	return [...]string{"idle", Calm.String(), "unknown", "recovered", Strained.String(), Warning.String(), "silent", "failing", Critical.String()}[s]
}

// IsTrouble reports whether the status needs attention now.
func (s Status) IsTrouble() bool { return s >= StatusStrained }

// findHarm returns the harm of o, which must be the origin that d analyzed last.
func (d *incidentDetector) findHarm(o *LiveOrigin) (harm Harm) {
	last := &o.LastStep
	for candidate, isPresent := range [...]bool{
		HarmFewFailures:    o.Failures.RequestCount > 0,
		HarmFailedAttempts: o.Diagnosis != nil,
		HarmFailingHosts:   len(o.FailingHosts) > 0,
		HarmHeldPage:       getAlertState(last) == Critical,
		HarmStorm:          last.Storm == rules.PageActive || last.Ratio > float32(d.Thresholds.WarnRatio),
		HarmFailedRequests: o.Failures.isSignificant,
		HarmSilence:        o.Silence != nil,
	} {
		if isPresent {
			harm = Harm(candidate)
		}
	}
	for _, a := range d.anomalies {
		if a.to == len(d.Steps) {
			harm = max(harm, harmsByAnomalyKind[a.kind])
		}
	}
	return harm
}

func (o *LiveOrigin) computeStatus() Status {
	switch alertState := getAlertState(&o.LastStep); {
	case o.Harm == HarmSilence:
		return StatusSilent
	case alertState == Critical:
		return StatusCritical
	case o.Harm == HarmFailedRequests && o.Failures.IsOutage:
		return StatusFailing
	case alertState == Warning:
		return StatusWarning
	case o.Harm > HarmFewFailures:
		return StatusStrained
	case o.Harm == HarmFewFailures:
		return StatusUnknown
	case o.Current.RequestRate == 0:
		return StatusIdle
	case o.Retries == nil:
		return StatusUnknown
	case o.State != Calm:
		return StatusRecovered
	}
	return StatusCalm
}

// getHarmRate returns the requests that fail per second in an origin's trouble, or 0 if they
// are too few to rank by.
func (o *LiveOrigin) getHarmRate() float64 {
	rate := float64(o.Current.RequestRate * o.Current.FailedRatio.OrDefault(0))
	switch {
	case o.Harm == HarmFailedRequests:
		rate = float64(o.Failures.FailedCount) / o.Failures.Window.Seconds()
	case o.Status < StatusWarning || o.Status == StatusSilent:
		return 0
	}
	if rate*CurrentSpan.Seconds() < minSignificantCount {
		return 0
	}
	return rate
}

// sortLiveOrigins sorts by descending harm to clients, and then by status. Idle, calm and unknown
// rank the same, so that a quiet origin does not move whenever it has a request.
func sortLiveOrigins(origins []*LiveOrigin) {
	slices.SortStableFunc(origins, func(a, b *LiveOrigin) int {
		return cmp.Or(cmp.Compare(b.getHarmRate(), a.getHarmRate()),
			cmp.Compare(max(b.Status, StatusUnknown), max(a.Status, StatusUnknown)), cmp.Compare(b.Harm, a.Harm), compareOrigins(a.Origin, b.Origin))
	})
}
