package nginx

import (
	"bytes"

	"retry-exporter/parsers"
)

var (
	localOrigin   = []byte(parsers.LocalOrigin)
	unknownOrigin = []byte(parsers.UnknownOrigin)
)

// poolLink is the [parsers.Record.Link] of an Nginx line.
type poolLink struct {
	// pool is the logged pool name, or nil. It applies only to the last group of
	// the upstream lists.
	pool                 []byte
	lastGroupHasAttempts bool
}

// joiner resolves the pool of attempts whose line does not name it, and uses that to
// detect retries through an internal redirect. It buffers no lines.
type joiner struct {
	*logFormat
	emit  func(*parsers.Record)
	table *poolTable
}

func (j *joiner) Join(r *parsers.Record) error {
	j.assignGroupOrigins(r)
	j.addRejectionPorts(r)
	for i := range r.Attempts {
		a := &r.Attempts[i]
		if !a.Retry {
			r.Fetches = append(r.Fetches, parsers.Fetch{Origin: a.Origin})
		}
		f := &r.Fetches[len(r.Fetches)-1]
		f.Attempts++
		f.Exhausted = a.Retry && isRetryableOutcome(a.Outcome)
	}
	r.Origin = j.resolveRequestOrigin(r)
	j.emit(r)
	return nil
}

// assignGroupOrigins sets the origin of each group of attempts. A group that returns
// to the pool in which the previous attempt failed is marked as a retry.
func (j *joiner) assignGroupOrigins(r *parsers.Record) {
	// The logged pool is that of the last group.
	lastGroupStart := len(r.Attempts)
	link := r.Link[poolLink]()
	if link.pool != nil && link.lastGroupHasAttempts {
		for lastGroupStart--; r.Attempts[lastGroupStart].Retry; {
			lastGroupStart--
		}
		j.table.recordAddresses(r.Attempts[lastGroupStart:], link.pool)
	}
	var previousPool []byte
	for start, end := 0, 0; start < len(r.Attempts); start = end {
		for end++; end < len(r.Attempts) && r.Attempts[end].Retry; {
			end++
		}
		group, pool := r.Attempts[start:end], link.pool
		if start != lastGroupStart {
			pool = j.table.findPool(group, pool)
		}
		if start > 0 && isRetryableOutcome(r.Attempts[start-1].Outcome) && (group[0].SameHost || pool != nil && bytes.Equal(pool, previousPool)) {
			markRetry(&group[0], &r.Attempts[start-1])
		}
		previousPool = pool
		if j.hasSlot(slotOrigin) {
			continue
		}
		if pool == nil {
			pool = unknownOrigin
		}
		for i := range group {
			group[i].Origin = pool
		}
	}
}

// resolveRequestOrigin returns the request's origin: the first pool that it was sent
// to.
func (j *joiner) resolveRequestOrigin(r *parsers.Record) []byte {
	hasAttempts := len(r.Attempts) > 0
	if hasAttempts && r.Attempts[0].Origin != nil && !bytes.Equal(r.Attempts[0].Origin, unknownOrigin) {
		return r.Attempts[0].Origin
	}
	if len(r.Rejections) > 0 && r.Rejections[0].Origin != nil {
		return r.Rejections[0].Origin
	}
	switch {
	case r.Origin != nil:
		return r.Origin
	case hasAttempts || j.attemptListSlot == 0 && !j.hasSlot(slotPool) && !j.hasSlot(slotOrigin):
		return unknownOrigin
	}
	return localOrigin
}

func (j *joiner) Advance(now int64) { j.table.now = now }

func (j *joiner) Flush() {}

func (j *joiner) TakeEvictionCount() int {
	n := j.table.evictionCount
	j.table.evictionCount = 0
	return n
}
