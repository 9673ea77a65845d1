package analysis

import (
	"retry-exporter/parsers"
)

// RetryEffect shows whether retries helped over an interval.
type RetryEffect struct {
	SuccessfulRetries *uint64 `json:"successful_retries"`
	// RetrySuccessRatio is SuccessfulRetries divided by the retries.
	RetrySuccessRatio OptionalFloat `json:"retry_success_ratio"`
	// Goodput counts the requests that needed the origin and succeeded. GoodputRatio divides it
	// by the attempts.
	Goodput      *uint64       `json:"goodput"`
	GoodputRatio OptionalFloat `json:"goodput_ratio"`
	// WastedSeconds is the duration of the attempts that timed out or whose client left.
	// WastedRatio divides it by the duration of all attempts.
	WastedSeconds OptionalFloat `json:"wasted_seconds"`
	WastedRatio   OptionalFloat `json:"wasted_ratio"`
}

// computeRetryEffect returns only unknown values if steps is empty.
func computeRetryEffect(steps []step, signals parsers.Signals) RetryEffect {
	e, signals := RetryEffect{}, signals.If(len(steps) > 0)
	if signals.Has(parsers.SignalRetries | parsers.SignalFailures) {
		e.SuccessfulRetries = new(sumSteps(steps, func(s *step) uint32 { return s.SuccessfulRetries }))
	}
	if signals.Has(parsers.SignalOriginRequests | parsers.SignalStatus) {
		e.Goodput = new(sumSteps(steps, func(s *step) uint32 { return s.OriginRequests - s.OriginFailed }))
	}
	e.RetrySuccessRatio = Divide(ConvertCount(e.SuccessfulRetries), OptionalFloat(sumSteps(steps, getRetries)))
	e.GoodputRatio = Divide(ConvertCount(e.Goodput), OptionalFloat(sumSteps(steps, getAttempts)))
	e.WastedSeconds = Divide(sumSteps(steps, func(s *step) uint32 { return s.WastedMillis }), 1000).
		keepIf(signals.Has(parsers.SignalAttemptDuration | parsers.SignalTimeouts))
	// WastedMillis is counted when an attempt ends, and BusyTime while it runs.
	e.WastedRatio = min(Divide(e.WastedSeconds, OptionalFloat(sumBusySeconds(steps))), 1)
	return e
}

func (b *incidentBuilder) addRetryEffectFindings() {
	e := b.incident.RetryEffect
	if e.RetrySuccessRatio.IsKnown() {
		b.addFinding("%s of the retries succeeded.", FormatPercent(e.RetrySuccessRatio))
	}
	if e.GoodputRatio.IsKnown() {
		b.addFinding("Goodput was %s from %s (%s).", FormatPlural(*e.Goodput, "successful request"),
			FormatPlural(sumSteps(b.incidentSteps, getAttempts), "attempt"), FormatPercent(e.GoodputRatio))
	}
	if e.WastedSeconds > 0 && e.WastedRatio.IsKnown() {
		b.addFinding("Attempts that timed out or whose client left took %s, %s of the origin's time.", FormatSeconds(e.WastedSeconds), FormatPercent(e.WastedRatio))
	}
}
