package envoy

import (
	"bytes"
	"fmt"
	"net/http"
	"slices"
	"time"

	"retry-exporter/parsers"
	"retry-exporter/parsers/format"
)

const (
	maxStatus = 999
	// maxAttempts limits the work that one line can cause.
	maxAttempts = 1024
	// maxAttemptHeader is lower, since a client can send the header too.
	maxAttemptHeader = 100
	maxDuration      = 10 * 365 * 24 * time.Hour
)

// parsedLine holds one line's values, with the numbers and flags parsed.
type parsedLine struct {
	fieldValues
	// end is in Unix nanoseconds, or 0.
	end  int64
	code int
	// attemptCount is the count operator's value, or -1. attemptHeader is the attempt
	// header's value, or 0.
	attemptCount, attemptHeader int
	flags                       flags
	// durations holds the fields that are durations. An unset one is negative.
	durations [fieldCount]time.Duration
}

// parseFields fills the parsedLine from the scanned values.
func (d *decoder) parseFields() error {
	for f := fieldCode; f < fieldCount; f++ {
		switch n := d.numbers[f]; {
		case n < 0:
			d.durations[f] = parsers.Absent
		case n > d.limits[f]:
			return fmt.Errorf("field %s: expected an integer up to %d", d.ops[f].text, d.limits[f])
		default:
			d.durations[f] = time.Duration(n) * d.units[f]
		}
	}
	d.code, d.attemptCount, d.attemptHeader = int(max(d.numbers[fieldCode], 0)), int(max(d.numbers[fieldAttempts], -1)), 0
	if n, ok := format.ParseNumber(d.values[fieldAttemptHeader], format.Int); ok && n > 0 && n <= maxAttemptHeader {
		d.attemptHeader = int(n)
	}
	d.flags = parseFlags(d.values[fieldFlags]) | parseDetails(d.values[fieldDetails])
	if d.code == http.StatusOK && (d.flags&^viaUpstream != 0 || d.values[fieldGRPCStatus] != nil) {
		d.code = d.resolveGRPCCode()
	}
	return d.readEnd()
}

func (d *decoder) readEnd() error {
	if d.end = 0; !d.hasField(fieldTime) {
		return nil
	}
	timestamp, ok := d.timeParser.Parse(d.values[fieldTime])
	if !ok {
		return fmt.Errorf("field %s: expected a timestamp in the operator's format", d.ops[fieldTime].text)
	}
	if d.end = timestamp; !d.time.isEmitTime {
		d.end += int64(max(d.durations[fieldDuration], 0))
	}
	return nil
}

// classifyOutcome returns the outcome of the line's last attempt.
func (e *parsedLine) classifyOutcome() parsers.Outcome {
	var o parsers.Outcome
	if e.hasOriginResponse() {
		o.Status = uint16(e.code)
	}
	switch {
	case e.flags.hasAny(connectFailed):
		o.Failure = parsers.FailedConnect
	case e.flags.hasAny(timedOut), e.flags.hasAny(streamTimedOut) && e.isOriginIdleTimeout():
		o.Failure = parsers.FailedTimeout
	case e.flags.hasAny(connectionReset):
		o.Failure = parsers.FailedReset
	case o.Status >= http.StatusInternalServerError:
		o.Failure = parsers.FailedStatus
	case e.code >= http.StatusInternalServerError:
		o.Failure = parsers.FailedUnknown
	}
	return o
}

// hasOriginResponse reports whether the code is the origin's, rather than a local
// reply.
func (e *parsedLine) hasOriginResponse() bool {
	return e.code > 0 && (e.flags.hasAny(viaUpstream) || e.values[fieldDetails] == nil && !e.flags.hasAny(upstreamFailed|streamTimedOut))
}

// isOriginIdleTimeout reports whether the stream timed out after the origin received
// the whole request and before it responded. Envoy then sends 504; older releases sent
// 408.
func (e *parsedLine) isOriginIdleTimeout() bool {
	return e.code == http.StatusGatewayTimeout || e.code == http.StatusRequestTimeout && e.durations[fieldRequestSent] >= 0
}

// isUnsafeToRetry reports whether delivering the request again would be unsafe.
func (e *parsedLine) isUnsafeToRetry() bool {
	return !parsers.IsIdempotent(e.values[fieldMethod]) &&
		!slices.ContainsFunc(e.values[fieldIdempotencyHeader:][:parsers.IdempotencyHeaderCount], func(value []byte) bool { return value != nil })
}

// parseQueueTime returns the origin's own queue time, from Options.QueueField.
func (e *parsedLine) parseQueueTime() time.Duration {
	if n, ok := format.ParseNumber(e.values[fieldQueue], format.Decimal); ok && n >= 0 {
		return time.Duration(n)
	}
	return parsers.Absent
}

// isInbound reports whether an Istio sidecar forwarded the request to its own
// workload.
func (e *parsedLine) isInbound() bool {
	cluster := e.values[fieldCluster]
	return bytes.HasPrefix(cluster, []byte("inbound|")) || bytes.HasPrefix(cluster, []byte("InboundPassthroughCluster"))
}

// isOutbound reports whether an Istio sidecar forwarded the request to another
// service.
func (e *parsedLine) isOutbound() bool {
	cluster := e.values[fieldCluster]
	return bytes.HasPrefix(cluster, []byte("outbound|")) || bytes.HasPrefix(cluster, []byte("PassthroughCluster"))
}
