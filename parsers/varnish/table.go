package varnish

import "retry-exporter/parsers"

// clientState is the result of a client transaction.
type clientState uint8

const (
	clientNotLogged clientState = iota
	clientRestarted
	clientResponded
)

// fetchState is the progress of a client transaction's fetch.
type fetchState uint8

const (
	fetchNotLogged fetchState = iota
	fetchRetrying
	fetchEnded
	fetchNone
)

// requestEntry is one client transaction and its fetch, whose lines may come in
// either order.
type requestEntry struct {
	// id is the client transaction's id, and lastBackendID that of the backend
	// transaction that a retry would name as its parent. Either may be 0.
	id, lastBackendID uint64
	// predecessor and successor are the entries linked to this one by a restart.
	predecessor, successor *requestEntry

	client clientState
	fetch  fetchState
	// predecessorKnown is true once predecessor is final, even if it is nil, and
	// historyMerged once its history has been merged.
	predecessorKnown, historyMerged bool
	subrequest                      bool
	// failed and outOfRetries describe the last backend transaction, and unsafeToRetry
	// the first.
	failed, outOfRetries, unsafeToRetry bool

	history attemptHistory
	texts   textFields
	// pending holds the results that have not been emitted, and hostBuffer the bytes of
	// their Host values.
	pending    parsers.Record
	hostBuffer []byte
	// provisionalAttempt is the first attempt, if it has been emitted and may still be
	// reclassified as a retry.
	provisionalAttempt parsers.Attempt
	hasProvisional     bool

	queue          *entryQueue
	previous, next *requestEntry
	// waitStart is the joiner's clock at the first Advance after the entry was enqueued,
	// and 0 until then.
	waitStart int64
}

// entryQueue is a FIFO queue, implemented as a doubly linked list.
type entryQueue struct {
	head, tail *requestEntry
	length     int
}

// dequeue removes the entry from its queue.
func (e *requestEntry) dequeue() {
	q := e.queue
	if e.previous != nil {
		e.previous.next = e.next
	} else {
		q.head = e.next
	}
	if e.next != nil {
		e.next.previous = e.previous
	} else {
		q.tail = e.previous
	}
	q.length--
	e.queue, e.previous, e.next = nil, nil, nil
}

// enqueue moves the entry to the tail of q. An entry already in q keeps its position,
// so that its timeout cannot be extended.
func (e *requestEntry) enqueue(q *entryQueue) {
	if e.queue == q {
		return
	}
	if e.queue != nil {
		e.dequeue()
	}
	if e.previous = q.tail; e.previous != nil {
		e.previous.next = e
	} else {
		q.head = e
	}
	q.tail, e.queue, e.waitStart = e, q, 0
	q.length++
}

// startTimers sets waitStart to clock for the entries enqueued since the previous
// call.
func (q *entryQueue) startTimers(clock int64) {
	for e := q.tail; e != nil && e.waitStart == 0; e = e.previous {
		e.waitStart = clock
	}
}

// peekExpired returns the head entry if its wait started at or before waitStart, or
// nil.
func (q *entryQueue) peekExpired(waitStart int64) *requestEntry {
	if e := q.head; e != nil && e.waitStart != 0 && e.waitStart <= waitStart {
		return e
	}
	return nil
}

// entryTable indexes entries by id, and reuses their memory.
type entryTable struct {
	byID, byBackendID map[uint64]*requestEntry
	// Entries in waiting expire after joinTimeout. Entries in retained have no pending
	// attempt, and expire after retentionPeriod.
	waiting, retained entryQueue
	freeList          []*requestEntry
}

func (t *entryTable) addEntry(id uint64) *requestEntry {
	var e *requestEntry
	if n := len(t.freeList); n > 0 {
		e, t.freeList = t.freeList[n-1], t.freeList[:n-1]
	} else {
		e = new(requestEntry)
		e.pending.Reset()
	}
	if e.id = id; id != 0 {
		t.byID[id] = e
	}
	e.enqueue(&t.waiting)
	return e
}

func (t *entryTable) setLastBackendID(e *requestEntry, lastBackendID uint64) {
	if e.lastBackendID != 0 && t.byBackendID[e.lastBackendID] == e {
		delete(t.byBackendID, e.lastBackendID)
	}
	if e.lastBackendID = lastBackendID; lastBackendID != 0 {
		t.byBackendID[lastBackendID] = e
	}
}

// removeEntry removes an entry that has no pending results.
func (t *entryTable) removeEntry(e *requestEntry) {
	e.unlink()
	e.dequeue()
	t.setLastBackendID(e, 0)
	delete(t.byID, e.id)
	e.id, e.client, e.fetch = 0, clientNotLogged, fetchNotLogged
	e.predecessorKnown, e.historyMerged, e.subrequest, e.failed, e.outOfRetries, e.unsafeToRetry = false, false, false, false, false, false
	e.hasProvisional, e.hostBuffer = false, e.hostBuffer[:0]
	e.history = attemptHistory{host: e.history.host[:0]}
	e.texts.clearValues()
	t.freeList = append(t.freeList, e)
}

func (e *requestEntry) unlink() {
	if e.predecessor != nil {
		e.predecessor.successor, e.predecessor = nil, nil
	}
	if e.successor != nil {
		e.successor.predecessor, e.successor = nil, nil
	}
}

// clearValues truncates fields that own their memory, and retains that memory.
func (t *textFields) clearValues() {
	t.origin, t.method, t.path = t.origin[:0], t.method[:0], t.path[:0]
	t.client, t.requestID, t.fallbackOrigin = t.client[:0], t.requestID[:0], t.fallbackOrigin[:0]
}
