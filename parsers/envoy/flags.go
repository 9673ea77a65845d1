package envoy

import "bytes"

// flags is a bit set of the conditions in a request's response flags and response code
// details.
type flags uint16

const (
	connectFailed flags = 1 << iota
	timedOut
	// streamTimedOut is a timeout of the whole stream, which either side can cause.
	streamTimedOut
	connectionReset
	retriesExhausted
	noHealthyHost
	// overflowed is flag UO: a pool overflow, a rejected retry or maintenance mode.
	overflowed
	poolOverflowed
	loadShed
	rateLimited
	viaUpstream
	redirected
	noRoute
	clientLeft
	// otherFlag is any flag that does not affect attempts.
	otherFlag

	upstreamFailed = connectFailed | timedOut | connectionReset
)

// parseFlags parses a comma-separated list of short or long flags.
func parseFlags(list []byte) flags {
	var set flags
	for len(list) > 0 {
		var name []byte
		name, list, _ = bytes.Cut(list, []byte(","))
		set |= parseFlag(name)
	}
	return set
}

func parseFlag(name []byte) flags {
	switch string(name) {
	case "UF", "UpstreamConnectionFailure":
		return connectFailed
	case "UT", "UpstreamRequestTimeout", "UMSDR", "UpstreamMaxStreamDurationReached":
		return timedOut
	case "SI", "StreamIdleTimeout", "DT", "DurationTimeout":
		return streamTimedOut
	case "UC", "UpstreamConnectionTermination", "UR", "UpstreamRemoteReset", "LR", "LocalReset", "UPE", "UpstreamProtocolError":
		return connectionReset
	case "URX", "UpstreamRetryLimitExceeded":
		return retriesExhausted
	case "UH", "NoHealthyUpstream":
		return noHealthyHost
	case "UO", "UpstreamOverflow":
		return overflowed
	case "OM", "OverloadManagerTerminated", "DO", "DropOverload", "UDO", "UnconditionalDropOverload":
		return loadShed
	case "RL", "RateLimited":
		return rateLimited
	case "NR", "NoRouteFound":
		return noRoute
	case "DC", "DownstreamConnectionTermination", "DR", "DownstreamRemoteReset":
		return clientLeft
	}
	return otherFlag
}

// parseDetails parses the response code details. They are not a stable API and new
// releases append to them, so only the prefix is compared.
func parseDetails(details []byte) flags {
	name, reason := details, []byte(nil)
	if before, after, ok := bytes.Cut(details, []byte{'{'}); ok {
		name, reason = before, after
	}
	switch string(name) {
	case "via_upstream":
		return viaUpstream
	case "internal_redirect":
		return viaUpstream | redirected
	case "upstream_reset_before_response_started", "upstream_reset_after_response_started":
		return parseResetReason(reason)
	case "response_timeout", "upstream_response_timeout", "upstream_per_try_timeout", "upstream_per_try_idle_timeout":
		return timedOut
	case "no_healthy_upstream":
		return noHealthyHost
	case "maintenance_mode":
		return loadShed
	case "local_rate_limited", "request_rate_limited":
		return rateLimited
	}
	return 0
}

func parseResetReason(reason []byte) flags {
	if end := bytes.IndexAny(reason, ",|}"); end >= 0 {
		reason = reason[:end]
	}
	switch string(reason) {
	case "overflow":
		return poolOverflowed
	case "remote_connection_failure", "local_connection_failure", "connection_failure", "connection failure", "connection_timeout":
		return connectFailed
	}
	return connectionReset
}

func (f flags) hasAny(mask flags) bool { return f&mask != 0 }
