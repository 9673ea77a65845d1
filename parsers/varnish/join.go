package varnish

import (
	"time"

	"retry-exporter/parsers"
)

const (
	// joinTimeout is how long a fetch waits for a related line. It is measured from the
	// next Advance, which adds up to a second.
	joinTimeout = 2 * time.Second
	// retentionPeriod is how long a failure is retained for a retry, which is logged
	// only when it ends. first_byte_timeout is 60 s by default.
	retentionPeriod = 5 * time.Minute
	// maxEntries bounds the requests that a stream has open at once.
	maxEntries = 1 << 15
	// maxPendingAttempts limits the attempts and rejections that one request buffers.
	maxPendingAttempts = 8
)

var localOrigin, unknownOrigin = []byte(parsers.LocalOrigin), []byte(parsers.UnknownOrigin)

// joiner correlates the transactions of a request.
//
// A retry references the previous attempt, whose line came earlier, so it is emitted
// immediately. The fetch after a restart references only its client transaction. It is
// a retry if that transaction is a restart and its predecessor had a failed fetch. It
// is also emitted immediately, and again as a late retry once that is known.
type joiner struct {
	entryTable
	emit func(*parsers.Record)
	// restartLoggedFirst is true if a restart is logged before its fetch, as in
	// varnishlog. varnishncsa omits that line, so only the client line shows whether a
	// first fetch followed a restart.
	restartLoggedFirst bool
	// clock advances with the log time. While the log time is less than latestLogTime,
	// each Advance adds one second, so a backward jump and its reversal expire no entry.
	clock, latestLogTime int64
	evictionCount        int
}

func newJoiner(emit func(*parsers.Record), restartLoggedFirst bool) *joiner {
	return &joiner{
		byID: map[uint64]*requestEntry{}, byBackendID: map[uint64]*requestEntry{},
		emit: emit, restartLoggedFirst: restartLoggedFirst, clock: 1,
	}
}

func (j *joiner) Join(r *parsers.Record) error {
	j.joinTransaction(r, 0)
	return nil
}

// joinTransaction processes a transaction. restartID is the id of the transaction that
// it restarted as, or 0.
func (j *joiner) joinTransaction(r *parsers.Record, restartID uint64) {
	j.evictIfFull()
	link := r.Link[transactionLink]()
	switch {
	case link.kind == kindRetry:
		j.joinRetry(r, link)
	case link.kind.isBackend():
		j.joinFetch(r, link)
	default:
		j.joinClient(r, link, restartID)
	}
}

// findEntry returns the entry of client transaction id, or nil. If isStale reports
// that the entry belongs to an earlier use of id, it is evicted.
func (j *joiner) findEntry(id uint64, isStale func(*requestEntry) bool) *requestEntry {
	e := j.byID[id]
	if e != nil && isStale(e) {
		j.evictEntry(e)
		return nil
	}
	return e
}

// createEntry adds an entry. If id is 0, no client line can be joined to it.
func (j *joiner) createEntry(id uint64) *requestEntry {
	e := j.addEntry(id)
	e.predecessorKnown = j.restartLoggedFirst || id == 0
	if id == 0 {
		e.client = clientResponded
	}
	return e
}

func (j *joiner) joinFetch(r *parsers.Record, link *transactionLink) {
	e := j.findEntry(link.parentID, func(e *requestEntry) bool { return e.fetch != fetchNotLogged })
	if e == nil {
		e = j.createEntry(link.parentID)
	}
	e.unsafeToRetry = link.flags&flagUnsafeToRetry != 0
	j.recordBackendTransaction(e, r, link)
	e.addPending(r)
	j.finalizeEntry(e, false)
}

func (j *joiner) joinRetry(r *parsers.Record, link *transactionLink) {
	e := j.byBackendID[link.parentID]
	if e == nil {
		e = j.createEntry(0)
	}
	j.recordBackendTransaction(e, r, link)
	if len(r.Origin) == 0 {
		r.Origin = e.texts.origin
	}
	if len(r.Client) == 0 {
		r.Client = e.texts.client
	}
	if len(r.Origin) == 0 {
		e.addPending(r)
	} else if len(r.Attempts)+len(r.Rejections) > 0 {
		j.emit(r)
	}
	j.finalizeEntry(e, len(e.pending.Attempts)+len(e.pending.Rejections) >= maxPendingAttempts)
}

// recordBackendTransaction adds a backend transaction to its entry.
func (j *joiner) recordBackendTransaction(e *requestEntry, r *parsers.Record, link *transactionLink) {
	if e.fetch == fetchNotLogged {
		if len(r.Origin) > 0 {
			e.texts.origin = copyTruncated(e.texts.origin, r.Origin)
		}
		if len(r.Client) > 0 {
			e.texts.client = copyTruncated(e.texts.client, r.Client)
		}
		e.texts.method, e.texts.path = copyTruncated(e.texts.method, r.Method), copyTruncated(e.texts.path, r.Path)
		e.texts.fallbackOrigin = copyTruncated(e.texts.fallbackOrigin, link.fallbackOrigin)
	}
	flags, lastBackendID := link.flags, uint64(0)
	e.history.addAttempts(r, link)
	e.pending.End, e.fetch = r.End, fetchEnded
	e.failed, e.outOfRetries = flags&flagFailed != 0, flags&flagOutOfRetries != 0
	switch {
	case link.id == 0 || flags&flagMayRetry != 0:
		lastBackendID, e.history.counted = link.id, true // The format does not show where this fetch ends.
	case flags&flagRetried != 0:
		lastBackendID, e.fetch = link.id, fetchRetrying
	}
	j.setLastBackendID(e, lastBackendID)
}

// addPending copies the attempts and rejections of r into the entry.
func (e *requestEntry) addPending(r *parsers.Record) {
	for _, a := range r.Attempts {
		from := len(e.hostBuffer)
		e.hostBuffer = append(e.hostBuffer, a.Host[:min(len(a.Host), maxTextLength)]...)
		a.Host = e.hostBuffer[from:]
		e.pending.Attempts = append(e.pending.Attempts, a)
	}
	e.pending.Rejections = append(e.pending.Rejections, r.Rejections...)
}

func (j *joiner) joinClient(r *parsers.Record, link *transactionLink, restartID uint64) {
	if restartID != 0 {
		j.findEntry(restartID, func(*requestEntry) bool { return true })
	}
	e := j.findEntry(link.id, func(e *requestEntry) bool { return e.client != clientNotLogged })
	if e == nil && link.id != 0 && link.flags&(flagNoFetch|flagRestarted) != flagNoFetch {
		e = j.createEntry(link.id)
	}
	var predecessor *requestEntry
	if link.kind == kindRestart {
		predecessor = j.linkPredecessor(r, link, e)
	}
	if e != nil {
		e.recordClientTransaction(r, link)
		if restartID != 0 && j.byID[restartID] == nil && e.successor == nil {
			e.linkSuccessor(j.createEntry(restartID))
		}
	}
	j.emitClient(r, link, e)
	j.finalizeEntry(predecessor, false)
	j.finalizeEntry(e, false)
}

// linkPredecessor returns the entry of the transaction that r is a restart of, and
// links it to r's entry e if possible. It returns nil if that entry is missing or
// already has a successor.
func (j *joiner) linkPredecessor(r *parsers.Record, link *transactionLink, e *requestEntry) *requestEntry {
	predecessor := j.byID[link.parentID]
	// Only an entry without links is linked, so that no log can create a cycle.
	isLinkable := e != nil && !e.historyMerged && e.predecessor == nil && e.successor == nil
	if predecessor == nil && isLinkable && link.parentID != 0 {
		predecessor = j.createEntry(link.parentID) // Its fetch may be logged later.
	}
	if predecessor == nil || predecessor == e || predecessor.successor != nil {
		return nil
	}
	predecessor.predecessorKnown, predecessor.client = true, clientResponded
	predecessor.setOriginIfEmpty(r.Origin)
	predecessor.setClientIfEmpty(r.Client)
	if isLinkable {
		predecessor.linkSuccessor(e)
	}
	return predecessor
}

func (e *requestEntry) linkSuccessor(restartID *requestEntry) {
	e.client, e.successor, restartID.predecessor = clientRestarted, restartID, e
	restartID.subrequest = e.subrequest
}

func (e *requestEntry) recordClientTransaction(r *parsers.Record, link *transactionLink) {
	e.predecessorKnown, e.client = true, clientResponded
	if link.flags&flagRestarted != 0 {
		e.client = clientRestarted
	}
	if link.flags&flagNoFetch != 0 && e.fetch == fetchNotLogged {
		e.fetch = fetchNone
	}
	e.subrequest = e.subrequest || link.kind == kindSubrequest
	e.setOriginIfEmpty(r.Origin)
	e.setClientIfEmpty(r.Client)
}

// setClientIfEmpty lets the attempts that have not been emitted inherit the client
// transaction's address, if their lines have none.
func (e *requestEntry) setClientIfEmpty(client []byte) {
	if len(e.texts.client) == 0 {
		e.texts.client = copyTruncated(e.texts.client, client)
	}
}

// setOriginIfEmpty lets a fetch whose lines name no pool inherit the client
// transaction's origin.
func (e *requestEntry) setOriginIfEmpty(origin []byte) {
	if len(e.texts.origin) == 0 {
		e.texts.origin = copyTruncated(e.texts.origin, origin)
	}
}

func (j *joiner) emitClient(r *parsers.Record, link *transactionLink, e *requestEntry) {
	if e != nil && e.subrequest {
		r.IsEdge = false
	}
	switch {
	case len(r.Origin) > 0:
	case e != nil && len(e.texts.origin) > 0:
		r.Origin = e.texts.origin
	case len(link.fallbackOrigin) > 0:
		r.Origin = link.fallbackOrigin
	case r.Edge.Cache == parsers.CacheMiss || r.Edge.Cache == parsers.CacheBypass:
		r.Origin = unknownOrigin
	default:
		r.Origin = localOrigin
	}
	if r.IsEdge || len(r.Rejections) > 0 {
		j.emit(r)
	}
}

func (j *joiner) Advance(now int64) {
	step := now - j.latestLogTime
	if step < 0 {
		step = int64(time.Second)
	}
	j.clock, j.latestLogTime = j.clock+min(step, int64(retentionPeriod)), max(j.latestLogTime, now)
	j.waiting.startTimers(j.clock)
	j.retained.startTimers(j.clock)
	for e := j.waiting.peekExpired(j.clock - int64(joinTimeout)); e != nil; e = j.waiting.peekExpired(j.clock - int64(joinTimeout)) {
		j.finalizeEntry(e, true)
	}
	for e := j.retained.peekExpired(j.clock - int64(retentionPeriod)); e != nil; e = j.retained.peekExpired(j.clock - int64(retentionPeriod)) {
		j.evictEntry(e)
	}
}

func (j *joiner) Flush() {
	for j.waiting.length+j.retained.length > 0 {
		j.evictEntry(j.selectEvictionCandidate())
	}
}

// evictIfFull reserves capacity for the three entries that one line can add. The known
// results of an evicted entry are emitted.
func (j *joiner) evictIfFull() {
	for j.waiting.length+j.retained.length > maxEntries-3 {
		e := j.selectEvictionCandidate()
		if e.hasPending() || e.hasProvisional || e.failed || e.fetch == fetchRetrying {
			j.evictionCount++
		}
		j.evictEntry(e)
	}
}

// selectEvictionCandidate returns the head of the longer queue.
func (j *joiner) selectEvictionCandidate() *requestEntry {
	if j.retained.length > j.waiting.length {
		return j.retained.head
	}
	return j.waiting.head
}

func (j *joiner) TakeEvictionCount() int {
	n := j.evictionCount
	j.evictionCount = 0
	return n
}
