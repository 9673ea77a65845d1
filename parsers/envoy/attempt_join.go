package envoy

import (
	"cmp"
	"slices"
	"time"

	"retry-exporter/parsers"
)

const (
	// maxOpenFetches limits the fetches that await a further attempt.
	maxOpenFetches = 16384
	// maxTextLength limits each string that an open fetch stores.
	maxTextLength = 512

	minRetryTimeout = 2 * time.Second
	maxRetryTimeout = 30 * time.Second
)

// requestTexts holds the string values that all attempts of a fetch share.
type requestTexts struct {
	origin, method, path, client []byte
}

// openFetch is a fetch that may have a further attempt.
type openFetch struct {
	fetchHistory
	texts requestTexts
	// pending holds the attempts that have not been emitted, and hostBuffer the bytes of
	// their hosts.
	pending    []attemptLine
	hostBuffer []byte
	// waitStart is when the wait for the next attempt began, or 0 until the next
	// Advance.
	waitStart int64
}

// attemptJoiner joins the lines of the router's upstream log into fetches. No line is
// marked as the last, so attempts are emitted immediately, and an unsuccessful request
// is emitted after retryTimeout passes without a retry.
type attemptJoiner struct {
	emit          func(*parsers.Record)
	open          map[uint64]*openFetch
	freeList      []*openFetch
	output        parsers.Record
	evictionCount int
	// retryTimeout grows with the attempt durations observed in this log.
	retryTimeout time.Duration
	// failed and succeeded are separate, so that successes do not displace failures.
	failed, succeeded closedFetchCache
	now               int64
}

func newAttemptJoiner(emit func(*parsers.Record)) *attemptJoiner {
	return &attemptJoiner{emit: emit, open: map[uint64]*openFetch{}, retryTimeout: minRetryTimeout,
		failed:    closedFetchCache{maxLength: maxFailedFetches, retention: failedFetchRetention},
		succeeded: closedFetchCache{maxLength: maxSucceededFetches, retention: succeededFetchRetention}}
}

func (j *attemptJoiner) Join(r *parsers.Record) error {
	link := r.Link[attemptLink]()
	t := newAttemptLine(r, link)
	f := j.findOrCreateFetch(link.fetchKey, &t)
	j.updateRetryTimeout(f, &t)
	f.recordLine(&t)
	if !t.rejected {
		f.storeHost(&t, r.Attempts[0].Host)
	}
	texts := &requestTexts{origin: r.Origin, method: r.Method, path: r.Path, client: r.Client}
	f.pending, f.waitStart = append(f.pending, t), 0

	// The lines of hedged attempts arrive in any order, so a gap in the attempt numbers
	// delays emission.
	complete := f.lineCount >= f.maxAttemptNumber
	isFinal := f.key == 0 || complete && (f.final.succeeded() || t.rejected)
	isOpen := j.open[f.key] != nil
	if !isFinal && !isOpen && len(j.open) >= maxOpenFetches {
		j.evictionCount++
		isFinal = true
	}
	if isFinal {
		j.closeFetch(f, texts)
		return nil
	}
	if !isOpen {
		f.texts.copyFrom(texts)
		j.open[f.key] = f
	}
	if complete {
		j.emitPending(f, texts, false)
	}
	return nil
}

// storeHost appends host, the host of t, to f.hostBuffer.
func (f *openFetch) storeHost(t *attemptLine, host []byte) {
	t.hostStart = uint32(len(f.hostBuffer))
	f.hostBuffer = append(f.hostBuffer, host[:min(len(host), maxTextLength)]...)
	t.hostEnd = uint32(len(f.hostBuffer))
}

// copyFrom copies the values of source into the memory that t owns.
func (t *requestTexts) copyFrom(source *requestTexts) {
	t.origin, t.method = copyTruncated(t.origin, source.origin), copyTruncated(t.method, source.method)
	t.path, t.client = copyTruncated(t.path, source.path), copyTruncated(t.client, source.client)
}

func copyTruncated(dst, text []byte) []byte {
	return append(dst[:0], text[:min(len(text), maxTextLength)]...)
}

// findOrCreateFetch returns the fetch that t continues, or a new one.
func (j *attemptJoiner) findOrCreateFetch(key uint64, t *attemptLine) *openFetch {
	if f := j.open[key]; f != nil {
		if f.isContinuedBy(t) {
			return f
		}
		j.closeFetch(f, &f.texts)
	}
	if len(j.freeList) == 0 {
		j.freeList = append(j.freeList, &openFetch{})
	}
	f := j.freeList[len(j.freeList)-1]
	j.freeList = j.freeList[:len(j.freeList)-1]
	if cached := cmp.Or(j.succeeded.findFetch(key), j.failed.findFetch(key)); cached != nil && cached.isContinuedBy(t) {
		f.fetchHistory = *cached
	} else {
		f.fetchHistory = fetchHistory{key: key}
	}
	return f
}

// updateRetryTimeout raises retryTimeout to twice the longest wait for a retry's line.
// The retry of a timed-out attempt is likely to take as long as that attempt.
func (j *attemptJoiner) updateRetryTimeout(f *openFetch, t *attemptLine) {
	var wait time.Duration
	if f.lineCount > 0 {
		wait = time.Duration(t.end - f.final.end)
	}
	if t.outcome.Failure == parsers.FailedTimeout {
		wait = max(wait, t.duration)
	}
	j.retryTimeout = max(j.retryTimeout, 2*min(wait, maxRetryTimeout/2))
}

// emitPending emits the pending attempts in order of start time, and the request too
// if ended is true.
func (j *attemptJoiner) emitPending(f *openFetch, texts *requestTexts, ended bool) {
	r := &j.output
	r.Reset()
	r.End, r.Origin, r.Method, r.Path, r.Client = f.final.end, texts.origin, texts.method, texts.path, texts.client
	slices.SortStableFunc(f.pending, func(a, b attemptLine) int {
		return cmp.Or(cmp.Compare(a.startTime(), b.startTime()), cmp.Compare(a.attemptNumber, b.attemptNumber))
	})
	readyCount := len(f.pending)
	if !ended && f.pending[readyCount-1].isClientError() {
		readyCount--
	}
	for i := range readyCount {
		t := &f.pending[i]
		if t.isClientError() && i+1 < len(f.pending) {
			t.outcome.Failure = parsers.FailedStatus
		}
		if t.rejected {
			r.Rejections = append(r.Rejections, parsers.Rejection{Reason: parsers.Overflow})
		} else {
			f.addAttempt(r, t, f.hostBuffer[t.hostStart:t.hostEnd])
		}
	}
	f.pending = slices.Delete(f.pending, 0, readyCount)
	if ended {
		f.addFetchResult(r)
	}
	if readyCount > 0 || r.IsEdge {
		j.emit(r)
	}
	// At most one line is still pending. Its host moves to the start of the buffer.
	hosts := f.hostBuffer
	f.hostBuffer = hosts[:0]
	if len(f.pending) > 0 {
		t := &f.pending[0]
		f.storeHost(t, hosts[t.hostStart:t.hostEnd])
	}
}

func (j *attemptJoiner) closeFetch(f *openFetch, texts *requestTexts) {
	j.emitPending(f, texts, true)
	j.cacheClosedFetch(&f.fetchHistory)
	delete(j.open, f.key)
	j.freeList = append(j.freeList, f)
}

func (j *attemptJoiner) cacheClosedFetch(h *fetchHistory) {
	cache, other := &j.failed, &j.succeeded
	if h.final.succeeded() {
		cache, other = other, cache
	}
	if h.key != 0 {
		cache.addFetch(h)
		delete(other.indexes, h.key)
	}
}

func (j *attemptJoiner) Advance(now int64) {
	j.now = now
	j.failed.expireFetches(now)
	j.succeeded.expireFetches(now)
	for _, f := range j.open {
		switch {
		case f.waitStart == 0 || now < f.waitStart:
			f.waitStart = now
		case time.Duration(now-f.waitStart) >= j.retryTimeout:
			j.closeFetch(f, &f.texts)
		}
	}
}

func (j *attemptJoiner) Flush() {
	for _, f := range j.open {
		j.closeFetch(f, &f.texts)
	}
}

func (j *attemptJoiner) TakeEvictionCount() int {
	n := j.evictionCount
	j.evictionCount = 0
	return n
}
