package envoy

import "retry-exporter/parsers"

func (f *logFormat) Signals() parsers.Signals {
	s := f.requestSignals()
	if f.perAttempt {
		s = f.attemptSignals()
	}
	return s | parsers.SignalEdgeRequests | parsers.SignalOriginName.If(f.origin != fieldIgnored) |
		(parsers.SignalConnectFailures | parsers.SignalTimeouts).If(s.Has(parsers.SignalFailures)) |
		parsers.SignalTime.If(f.hasField(fieldTime)) |
		parsers.SignalQueueTime.If(s.Has(parsers.SignalFirstByte) || f.hasField(fieldQueue))
}

// requestSignals returns the signals of a log with one line per request.
func (f *logFormat) requestSignals() parsers.Signals {
	var (
		hasAttemptCount   = f.hasField(fieldAttempts) || f.hasField(fieldAttemptHeader)
		hasFlagsOrDetails = f.hasField(fieldFlags) || f.hasField(fieldDetails)
		// Flag UO is a pool overflow or a rejected retry; these fields distinguish them.
		classifiesOverflow = f.hasField(fieldFlags) && (f.hasField(fieldDetails) || f.hasField(fieldServiceTime) || f.hasField(fieldFirstByte) || f.hasField(fieldRequestSent))
		hasResponseTime    = f.hasField(fieldServiceTime) || f.hasField(fieldFirstByte) || f.hasField(fieldOriginWait)
		// Without the attempt count, another field must show that there was an attempt.
		showsAttempt        = hasAttemptCount || hasResponseTime || f.hasField(fieldHost)
		hasLastAttemptTimes = hasAttemptCount && f.hasField(fieldDuration) && f.hasField(fieldRequestSent)
	)
	return parsers.SignalStatus.If(f.hasField(fieldCode)) |
		parsers.SignalOriginRequests.If(f.hasField(fieldCode) && hasFlagsOrDetails && (hasAttemptCount || f.hasField(fieldHost))) |
		parsers.SignalEdgeLatency.If(f.hasField(fieldDuration)) |
		parsers.SignalRetries.If(hasAttemptCount) |
		parsers.SignalFailures.If(hasAttemptCount && hasFlagsOrDetails && f.hasField(fieldCode)) |
		parsers.SignalFirstByte.If(showsAttempt && hasResponseTime) |
		parsers.SignalAttemptDuration.If(hasLastAttemptTimes) |
		parsers.SignalAbandoned.If(hasLastAttemptTimes && f.hasField(fieldCode)) |
		parsers.SignalWaves.If(hasLastAttemptTimes && f.hasMilliseconds()) |
		(parsers.SignalNoHealthyHost | parsers.SignalRateLimit).If(hasFlagsOrDetails) |
		(parsers.SignalOverflow | parsers.SignalRetryBudget).If(classifiesOverflow) |
		parsers.SignalUnsafeRetries.If(hasAttemptCount && f.hasField(fieldMethod) && f.hasField(fieldTimeoutRetry)) |
		parsers.SignalExhausted.If(f.hasField(fieldFlags)) |
		parsers.SignalFrontRetries.If(f.hasField(fieldRequestID) || f.hasField(fieldAttempts) && f.hasField(fieldAttemptHeader)) |
		parsers.SignalFrontHedges.If(f.hasField(fieldRequestID) && f.hasField(fieldDuration) && f.hasMilliseconds())
}

// attemptSignals returns the signals of the router's upstream log. It has no line for
// a local reply before host selection, nor for a rejected retry.
func (f *logFormat) attemptSignals() parsers.Signals {
	var (
		hasRequestID    = f.hasField(fieldRequestID)
		hasOutcomes     = f.hasField(fieldCode) && f.hasField(fieldFlags)
		hasPreciseTimes = f.hasField(fieldDuration) && f.hasMilliseconds()
	)
	return parsers.SignalRetries |
		parsers.SignalFailures.If(hasOutcomes) |
		parsers.SignalOverflow.If(f.hasField(fieldFlags)) |
		parsers.SignalFirstByte.If(f.hasField(fieldFirstByte) || f.hasField(fieldOriginWait)) |
		parsers.SignalAttemptDuration.If(f.hasField(fieldDuration)) |
		parsers.SignalWaves.If(hasPreciseTimes) |
		(parsers.SignalStatus | parsers.SignalOriginRequests | parsers.SignalRetryCause | parsers.SignalExhausted).If(hasRequestID && hasOutcomes) |
		parsers.SignalUnsafeRetries.If(hasRequestID && hasOutcomes && f.hasField(fieldMethod)) |
		parsers.SignalNoRetryMark.If(hasRequestID && f.hasField(fieldNoRetry)) |
		parsers.SignalSameHost.If(hasRequestID && f.hasField(fieldHost)) |
		(parsers.SignalRetryDelay | parsers.SignalHedges).If(hasRequestID && hasPreciseTimes)
}
