package varnish

import "retry-exporter/parsers"

func (f *ncsaFormat) Signals() parsers.Signals {
	return parsers.SignalOriginName.If(f.origin != noField) | f.edgeSignals() | f.originSignals() | f.retrySignals()
}

func (f *ncsaFormat) edgeSignals() parsers.Signals {
	s := f.fields
	latency := s.has(fieldDuration) || s.hasRelative(labelResp) || s.hasAbsolute(labelResp) && s.hasAbsolute(labelStart)
	return parsers.SignalEdgeRequests | parsers.SignalStatus.If(s.has(fieldStatus)) |
		parsers.SignalOriginRequests.If(s.has(fieldStatus) && s.hasAny(fieldLink, fieldHandling)) |
		parsers.SignalTime.If(s.has(fieldTime) || f.hasMillisecondTime()) |
		parsers.SignalEdgeLatency.If(latency) |
		parsers.SignalStale.If(s.has(fieldHitTTL)) |
		parsers.SignalCoalesced.If(s.has(fieldWaited) && s.hasAny(fieldHitTTL, fieldHandling, fieldHitMiss)) |
		parsers.SignalRateLimit.If(s.has(fieldStatus) && s.has(fieldHandling)) |
		parsers.SignalRetryBudget.If(s.has(fieldBudget) && f.hasSide()) |
		parsers.SignalFrontRetries.If(s.hasAny(fieldFrontAttempt, fieldRequestID)) |
		parsers.SignalFrontHedges.If(s.has(fieldRequestID) && latency && f.hasMillisecondTime())
}

// originSignals all require FetchError: without it, a local rejection is
// indistinguishable from a refused connection.
func (f *ncsaFormat) originSignals() parsers.Signals {
	s := f.fields
	firstByte := f.hasElapsedTime(labelBeresp)
	all := parsers.SignalNoHealthyHost | parsers.SignalOverflow |
		(parsers.SignalFailures | parsers.SignalConnectFailures | parsers.SignalTimeouts).If(f.hasStatus()) |
		parsers.SignalConnectTime.If(f.hasElapsedTime(labelConnected)) |
		parsers.SignalFirstByte.If(firstByte) |
		parsers.SignalQueueTime.If(firstByte || f.queue != noField) |
		parsers.SignalAttemptDuration.If(firstByte && (f.hasElapsedTime(labelBerespBody) || s.has(fieldDuration)))
	return all.If(f.hasSide() && s.has(fieldFetchError))
}

func (f *ncsaFormat) retrySignals() parsers.Signals {
	s := f.fields
	hasEndTimes := f.hasMillisecondTime() && f.hasElapsedTime(labelBeresp)
	joined := parsers.SignalRetryCause.If(f.hasStatus()) |
		parsers.SignalNoRetryMark.If(s.has(fieldNoRetry)) |
		parsers.SignalUnsafeRetries.If(s.has(fieldMethod)) |
		parsers.SignalSameHost.If(s.has(fieldBackend)) |
		parsers.SignalExhausted.If(f.hasStatus() && s.hasAny(fieldLink, fieldRetried)) |
		parsers.SignalRetryDelay.If(hasEndTimes)
	all := parsers.SignalRetries | parsers.SignalWaves.If(f.hasMillisecondTime()) | joined.If(f.hasTransactionIDs())
	return all.If(s.has(fieldReason) && s.has(fieldFetchError))
}

// hasSide reports whether the format distinguishes backend lines from client lines.
func (f *ncsaFormat) hasSide() bool { return f.fields.hasAny(fieldSide, fieldReason) }

func (f *ncsaFormat) hasTransactionIDs() bool {
	return f.fields.has(fieldID) && f.fields.has(fieldParent)
}

func (f *ncsaFormat) hasStatus() bool { return f.fields.hasAny(fieldStatus, fieldOriginStatus) }

// hasMillisecondTime reports whether the format's timestamps have millisecond
// precision.
func (f *ncsaFormat) hasMillisecondTime() bool {
	s := f.fields
	return s.hasAbsolute(labelStart) || s.has(fieldTime) && f.timeFormat.FractionDigits >= 3 ||
		s.hasAbsolute(labelResp) && (s.hasAbsolute(labelBeresp) || !f.hasSide())
}

// hasElapsedTime reports whether the time from an attempt's start to label is known. A
// relative timestamp accumulates across retries, so it is not sufficient alone.
func (f *ncsaFormat) hasElapsedTime(label timestampLabel) bool {
	s := f.fields
	return s.hasRelative(label) && (s.hasRelative(labelFetch) || s.hasRelative(labelStart)) ||
		s.hasAbsolute(label) && (s.hasAbsolute(labelFetch) || s.hasAbsolute(labelStart))
}
