package metrics

import (
	"encoding/binary"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/cespare/xxhash/v2"

	"retry-exporter/parsers"
)

const (
	// The table takes 4 MiB, and holds 10 s of ids at 50,000 requests/s.
	duplicateBucketCount = 1 << 16
	// An id that recurs after duplicateWindowMillis is a new request.
	duplicateWindowMillis = 60_000
	// An id evicted before minRetentionMillis may cause a retry to be missed.
	minRetentionMillis = 5_000
	// A front tier that times out and retries immediately can appear to overlap by up to
	// minHedgeOverlapMillis.
	minHedgeOverlapMillis = 20
	// lookupBatchSize is the number of requests that are looked up together.
	lookupBatchSize = 64
	// timeBits is the number of bits of a requestFingerprint that hold only time: 17 minutes.
	timeBits = 20
)

// duplicateRequestTable counts the requests that the tier in front sent more than once.
type duplicateRequestTable struct {
	salt    uint64
	buckets *[duplicateBucketCount][8]requestFingerprint // one cache line each, the latest first
	key     []byte
	pending []pendingLookup
	// recent is a ring of the last of the recentCount requests that were looked up.
	recent      []recentRequest
	recentCount uint64
	// addedCount and evictedCount count the ids since the last call to checkOverflow.
	addedCount, evictedCount int
}

// requestFingerprint has a lowest bit that is set if the request succeeded. Above it are
// 43 bits of the request's hash, plus its end time in milliseconds, so two fingerprints of
// one request differ by the time between them. Those of different requests collide within
// duplicateWindowMillis less than twice a year at 50,000 requests/s.
type requestFingerprint int64

func newFingerprint(hash uint64, end int64, succeeded bool) requestFingerprint {
	return requestFingerprint((int64(hash>>timeBits<<timeBits)+end/1e6)<<1 | int64(boolToCount[uint32](succeeded)))
}

func (f requestFingerprint) hasSucceeded() bool { return f&1 != 0 }

// computeAge returns the milliseconds from earlier to f, if both are of one request.
func (f requestFingerprint) computeAge(earlier requestFingerprint) int64 {
	return int64(f>>1 - earlier>>1)
}

// pendingLookup is a request that has not been looked up in the table yet.
type pendingLookup struct {
	fingerprint requestFingerprint
	bucket      uint16
	duration    time.Duration
	totals      *Totals
	// countsAsRetry and countsAsHedge select the counters that a duplicate increments.
	countsAsRetry, countsAsHedge bool
	isIdempotent                 bool
	// prefetched is loaded only to bring the bucket into the CPU cache.
	prefetched requestFingerprint
}

func (t *duplicateRequestTable) allocateBuckets() {
	t.salt, t.buckets = rand.Uint64(), new([duplicateBucketCount][8]requestFingerprint)
	clear(t.buckets[:]) // A new page that is read before it is written faults twice.
}

// addRequest queues the lookup of a request that has an id. A service that fans out passes
// one id to many calls, so the origin, method and path are part of the key.
func (t *duplicateRequestTable) addRequest(r *parsers.Record, totals *Totals, countsAsHedge bool) {
	if t.buckets == nil {
		t.allocateBuckets()
	}
	t.key = binary.LittleEndian.AppendUint64(t.key[:0], t.salt)
	t.key = append(append(append(append(t.key, r.Edge.ID...), r.Origin...), r.Method...), r.Path...)
	hash := xxhash.Sum64(t.key)
	t.pending = append(t.pending, pendingLookup{})
	l := &t.pending[len(t.pending)-1]
	succeeded := !r.Edge.Aborted && r.Edge.Status >= http.StatusContinue && r.Edge.Status < http.StatusBadRequest
	l.fingerprint, l.bucket, l.isIdempotent = newFingerprint(hash, r.End, succeeded), uint16(hash), parsers.IsIdempotent(r.Method)
	// The attempt header takes precedence: a hedge can be logged before the request that it
	// duplicates, and the id would then count the pair twice.
	l.duration, l.totals, l.countsAsRetry, l.countsAsHedge = r.Edge.Duration, totals, r.Edge.FrontAttempt == 0, countsAsHedge
	if len(t.pending) == lookupBatchSize {
		t.flushLookups()
	}
}

// flushLookups performs the pending lookups. Each bucket is a cache miss, and the prefetch
// loop lets the processor overlap them.
func (t *duplicateRequestTable) flushLookups() {
	for i := range t.pending {
		t.pending[i].prefetched = t.buckets[t.pending[i].bucket][0]
	}
	for i := range t.pending {
		t.lookUpRequest(&t.pending[i])
	}
	t.addedCount, t.pending = t.addedCount+len(t.pending), t.pending[:0]
}

func (t *duplicateRequestTable) lookUpRequest(l *pendingLookup) {
	t.recordRecentRequest(recentRequest{l.fingerprint, l.bucket})
	bucket, previous := &t.buckets[l.bucket], l.fingerprint
	for i := range bucket {
		bucket[i], previous = previous, bucket[i]
		if age := l.fingerprint.computeAge(previous); age >= -duplicateWindowMillis && age <= duplicateWindowMillis {
			l.countDuplicate(previous, age)
			return
		}
	}
	age := computeApproximateAge(l.fingerprint, previous) // 1% of old entries appear recent.
	t.evictedCount += int(boolToCount[uint32](previous != 0 && max(age, -age) < minRetentionMillis))
}

// computeApproximateAge returns the milliseconds between two different requests. Only the low
// timeBits give it, so it wraps around.
func computeApproximateAge(later, earlier requestFingerprint) int64 {
	return later.computeAge(earlier) << (64 - timeBits) >> (64 - timeBits)
}

// countDuplicate counts l, which ended age milliseconds after the same request previous.
// A service that fans out repeats a call with one id, so a repeat after a success is
// a retry only if the two overlapped. Parallel POSTs that all succeed are a fan-out too:
// their bodies differ, as those of gRPC calls do.
func (l *pendingLookup) countDuplicate(previous requestFingerprint, age int64) {
	overlapMillis := l.duration.Milliseconds() - age
	isHedge := l.countsAsHedge && age >= 0 && overlapMillis > minHedgeOverlapMillis
	switch {
	case !previous.hasSucceeded():
	case l.fingerprint.hasSucceeded() && (!isHedge || !l.isIdempotent), overlapMillis <= 0:
		return
	}
	l.totals.counts[indexFrontRetries] += boolToCount[uint64](l.countsAsRetry)
	l.totals.counts[indexFrontHedges] += boolToCount[uint64](isHedge)
}

// checkOverflow reports whether over 10% of the ids were evicted before
// minRetentionMillis, and resets the counts. Some always are, since the buckets fill
// unevenly.
func (t *duplicateRequestTable) checkOverflow() bool {
	overflowed := t.evictedCount*10 > t.addedCount
	t.addedCount, t.evictedCount = 0, 0
	return overflowed
}
