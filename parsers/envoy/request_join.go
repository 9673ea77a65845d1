package envoy

import (
	"errors"

	"retry-exporter/parsers"
)

// maxLeadingAttemptLines is the number of per-attempt lines that may precede the
// first request line, in a file that both logs write to.
const maxLeadingAttemptLines = 8

var errUpstreamLine = errors.New("the log has per-attempt lines and no request line: " +
	"pass --envoy.per-attempt, or set envoy_per_attempt in the config file")

// requestLink is the [parsers.Record.Link] of a line in a request log.
type requestLink struct {
	// isAttemptLine marks a per-attempt line, whose record is empty.
	isAttemptLine bool
	// isCertainRequest marks a line that cannot be a per-attempt line.
	isCertainRequest bool
}

// requestJoiner is the joiner of a log with one line per request. It skips
// per-attempt lines, and reports a stream that has no other lines.
type requestJoiner struct {
	emit             func(*parsers.Record)
	attemptLineCount int
	hasRequestLine   bool
}

func (j *requestJoiner) Join(r *parsers.Record) error {
	link := r.Link[requestLink]()
	if !link.isAttemptLine {
		j.hasRequestLine = j.hasRequestLine || link.isCertainRequest
		j.emit(r)
		return nil
	}
	if j.attemptLineCount++; !j.hasRequestLine && j.attemptLineCount > maxLeadingAttemptLines {
		return errUpstreamLine
	}
	return parsers.ErrSkipped
}

func (*requestJoiner) Advance(int64)          {}
func (*requestJoiner) Flush()                 {}
func (*requestJoiner) TakeEvictionCount() int { return 0 }
