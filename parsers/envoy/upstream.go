package envoy

import (
	"net/http"

	"github.com/cespare/xxhash/v2"

	"retry-exporter/parsers"
)

// attemptLink is the [parsers.Record.Link] of a per-attempt line.
type attemptLink struct {
	// fetchKey identifies the fetch. It is 0 if the line has no request id.
	fetchKey uint64
	// attemptNumber is the value of the attempt header, or 0.
	attemptNumber                     int
	hasNoRetryHeader, isUnsafeToRetry bool
}

// fillAttempt fills r from a line of the router's upstream log, whose durations are
// measured from the attempt's start.
func (d *decoder) fillAttempt(r *parsers.Record) {
	if d.flags.hasAny(overflowed | poolOverflowed) {
		r.Rejections = append(r.Rejections, parsers.Rejection{Reason: parsers.Overflow})
		r.Edge.Status = http.StatusServiceUnavailable
		return
	}
	a := r.AddAttempt()
	a.Host, a.Outcome, a.Queue = d.values[fieldHost], d.classifyOutcome(), d.parseQueueTime()
	a.End, a.Duration, a.FirstByte = d.end, d.durations[fieldDuration], d.durations[fieldFirstByte]
	if wait := d.durations[fieldOriginWait]; a.FirstByte < 0 && wait >= 0 {
		a.FirstByte = wait + max(d.durations[fieldPoolWait], 0)
	}
	// This is the status that Envoy sends if it does not retry.
	switch {
	case d.code > 0:
		r.Edge.Status = d.code
	case a.Outcome.Failure == parsers.FailedTimeout:
		r.Edge.Status = http.StatusGatewayTimeout
	case a.Outcome.Failure != parsers.NoFailure:
		r.Edge.Status = http.StatusServiceUnavailable
	}
}

// fillLink sets the link by which the joiner correlates the attempts of one fetch. The
// request id alone is not unique, since a workload propagates it to all its outbound
// calls.
func (d *decoder) fillLink(r *parsers.Record) {
	link := r.Link[attemptLink]()
	*link = attemptLink{attemptNumber: d.attemptHeader, hasNoRetryHeader: d.values[fieldNoRetry] != nil, isUnsafeToRetry: d.isUnsafeToRetry()}
	if id := d.values[fieldRequestID]; id != nil {
		var key xxhash.Digest
		key.Reset()
		for _, part := range [...][]byte{id, r.Origin, r.Method, r.Path} {
			_, _ = key.Write(part) // It never fails.
		}
		link.fetchKey = key.Sum64() | 1<<63
	}
}
