package varnish

import (
	"maps"

	"retry-exporter/parsers"
	"retry-exporter/parsers/format"
)

// maxOpenTransactions limits the transactions whose End has not arrived. Only raw
// grouping has more than one, and only for those that exceed Varnish's log buffer.
const maxOpenTransactions = 1 << 13

var unsetOffsets = [labelCount]int64{unset, unset, unset, unset, unset, unset, unset, unset}

// assembler groups varnishlog's lines into transactions, for the joiner.
type assembler struct {
	*joiner
	hasOriginOption bool
	// logsPool is true if the VCL logs a pool on at least one side.
	logsPool bool

	// groupID is the transaction id of the latest group header.
	groupID uint64
	// current is the transaction of the latest line, and open are the others.
	current          *openTransaction
	open             map[uint64]*openTransaction
	beginCount       uint64
	freeTransactions []*openTransaction
	record           parsers.Record
}

// openTransaction is a transaction that owns the memory of its textFields.
type openTransaction struct {
	transaction
	// restartID is the id of the transaction that this one restarted as.
	restartID uint64
	// sequenceNumber orders transactions by their Begin.
	sequenceNumber uint64
}

func (a *assembler) Join(r *parsers.Record) error {
	l := r.Link[logLine]()
	id := l.transactionID
	if id == currentGroupID {
		id = a.groupID
	}
	switch l.tag {
	case tagOther:
	case tagGroupHeader:
		a.endTransaction(a.groupID) // varnishlog -i or -x may have omitted End.
		a.groupID = id
	case tagBegin:
		a.beginTransaction(id, l)
	case tagEnd:
		a.endTransaction(id)
	default:
		if t := a.selectTransaction(id); t != nil {
			t.readLine(l)
		}
	}
	return nil
}

// selectTransaction makes transaction id the current one. It returns nil for a
// session, and for a transaction that began before the log did.
func (a *assembler) selectTransaction(id uint64) *openTransaction {
	if a.current != nil && a.current.id == id {
		return a.current
	}
	if a.current != nil {
		a.open[a.current.id] = a.current
	}
	if a.current = a.open[id]; a.current != nil {
		delete(a.open, id)
	}
	return a.current
}

func (a *assembler) beginTransaction(id uint64, l *logLine) {
	if stale := a.selectTransaction(id); stale != nil { // The id has been reused.
		a.current, a.freeTransactions = nil, append(a.freeTransactions, stale)
	}
	if id == 0 || l.kind == kindUnknown {
		return
	}
	if len(a.open) >= maxOpenTransactions {
		a.evictOldest()
	}
	if len(a.freeTransactions) == 0 {
		a.freeTransactions = append(a.freeTransactions, new(openTransaction))
	}
	t := a.freeTransactions[len(a.freeTransactions)-1]
	a.current, a.freeTransactions = t, a.freeTransactions[:len(a.freeTransactions)-1]
	a.beginCount++
	t.clearValues()
	*t = openTransaction{sequenceNumber: a.beginCount,
		textFields: t.textFields, id: id, parentID: l.linkedID, kind: l.kind,
		offsets: unsetOffsets, baseTime: unset, resendOffset: unset, queueTime: parsers.Absent,
		backendRequests: [2]backendRequest{{backend: t.backendRequests[0].backend[:0]}, {backend: t.backendRequests[1].backend[:0]}}}
}

// evictOldest evicts at least half of the open transactions, oldest first. Their End
// records are probably lost.
func (a *assembler) evictOldest() {
	maps.DeleteFunc(a.open, func(_ uint64, t *openTransaction) bool {
		isOld := a.beginCount-t.sequenceNumber >= maxOpenTransactions/2
		if isOld {
			a.freeTransactions = append(a.freeTransactions, t)
			a.evictionCount++
		}
		return isOld
	})
}

func (a *assembler) endTransaction(id uint64) {
	t := a.selectTransaction(id)
	if t == nil {
		return
	}
	a.current, a.freeTransactions = nil, append(a.freeTransactions, t)
	if !t.link.isBackend() {
		t.flags |= flagNoFetch
	}
	a.logsPool = a.logsPool || len(t.origin) > 0
	a.record.Reset()
	if !t.fillRecord(&a.record) {
		return
	}
	switch r := &a.record; {
	case a.hasOriginOption:
		r.Link[transactionLink]().fallbackOrigin = nil
	case !a.logsPool:
		r.Origin = t.fallbackOrigin
	}
	a.joinTransaction(&a.record, t.restartID)
}

func (a *assembler) Flush() {
	a.endTransaction(a.groupID)
	a.joiner.Flush()
}

// readLine applies one line to the transaction.
func (t *openTransaction) readLine(l *logLine) {
	switch l.tag {
	case tagLink:
		t.readLink(l.kind, l.linkedID)
	case tagTimestamp:
		t.readTimestamp(l.label, l.text, l.offset)
	case tagWaited:
		t.waited = true
	case tagReset:
		t.reset = true
	case tagMethod:
		t.method = copyTruncated(t.method, l.text)
	case tagURL:
		t.path = copyTruncated(t.path, l.text)
	case tagStatus:
		if t.status = int64(l.status); t.originStatus == 0 && t.offsets[labelError] == unset {
			t.originStatus = t.status
		}
	case tagNamed:
		t.readNamed(l.fields, l.text)
	case tagVCLCall:
		if h := parseHandling(l.text); h != handledUnknown {
			t.handling = h
		}
	case tagVCLError:
		t.readVCLError(l.text)
	case tagHit:
		_, text := cutWord(l.text)
		t.readHit(text)
	case tagBackendOpen:
		_, text := cutWord(l.text)
		backend, _ := cutWord(text)
		s := t.startBackendRequest()
		s.backend, s.opened = copyTruncated(s.backend, backend), true
	case tagFetchError:
		t.readFetchError(l.text)
	}
}

func (t *openTransaction) readLink(k transactionKind, child uint64) {
	switch {
	case k == kindRestart:
		t.flags, t.restartID = t.flags|flagRestarted, child
	case k.isBackend():
		t.link = k
	}
}

func (t *openTransaction) readTimestamp(label timestampLabel, absoluteTime []byte, offset int64) {
	if t.baseTime == unset {
		if n := parseUnixTime(absoluteTime); n != 0 {
			t.baseTime = n - offset
		}
	}
	switch {
	case t.offsets[label] == unset:
		t.offsets[label] = offset
	case label == labelConnected:
		t.resendOffset = offset
	}
}

// readNamed applies a header or a VCL_Log record. Headers of the downstream tier keep
// their first value, and Host and X-Forwarded-For take the last value that was set.
func (t *openTransaction) readNamed(fields fieldSet, value []byte) {
	if fields.has(fieldHost) {
		t.fallbackOrigin = format.NormalizeHost(copyTruncated(t.fallbackOrigin, value))
	}
	if fields.has(fieldForwardedFor) {
		t.client = copyTruncated(t.client, format.ParseLastAddress(value))
	}
	if fields.has(fieldPool) && len(t.origin) == 0 {
		t.origin = copyTruncated(t.origin, value)
	}
	if fields.has(fieldRequestID) && len(t.requestID) == 0 {
		t.requestID = copyTruncated(t.requestID, value)
	}
	if fields.has(fieldFrontAttempt) && t.frontAttempt == 0 {
		t.readFrontAttempt(value)
	}
	if fields.has(fieldNoRetry) {
		t.flags |= flagNoRetryHeader
	}
	if fields.has(fieldBudget) {
		t.readBudget(value)
	}
	if fields.has(fieldQueue) {
		t.readQueue(value)
	}
	t.hasIdempotencyHeader = t.hasIdempotencyHeader || fields&idempotencyFields != 0
}

// startBackendRequest returns the next backend request: the resend, if a connection
// was already opened.
func (t *openTransaction) startBackendRequest() *backendRequest {
	if first := &t.backendRequests[0]; first.opened {
		if t.resent = true; first.fetchError == noFetchError {
			first.fetchError = errorClosed
		}
	}
	return t.lastBackendRequest()
}

func (t *openTransaction) lastBackendRequest() *backendRequest {
	if t.resent {
		return &t.backendRequests[1]
	}
	return &t.backendRequests[0]
}

// readFetchError stores only the first error of a backend request, since later errors
// are its consequences.
func (t *openTransaction) readFetchError(text []byte) {
	f, backend := parseFetchError(text)
	s := t.lastBackendRequest()
	switch {
	case t.originStatus != 0 && f == errorTimeout:
		f = errorBodyTimeout
	case t.originStatus != 0 && f.isBeforeResponse():
		f = errorBody
	case f.isBeforeConnection():
		if s = t.startBackendRequest(); len(s.backend) == 0 {
			s.backend = copyTruncated(s.backend, backend)
		}
	}
	if s.fetchError == noFetchError {
		s.fetchError = f
	}
}
