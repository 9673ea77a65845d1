package traffic

import (
	"net/http"
	"time"
)

// vslRecord is a record of Varnish's shared log, which varnishlog prints whole
// and varnishncsa selects fields from. A transaction lacks the records whose
// value is unset.
type vslRecord struct {
	// name is the tag, and after a colon the prefix if there is one.
	name  string
	value writer
}

// idsPerRequest reserves ids for a session, a request and its tries.
const idsPerRequest = 32

var (
	sessionID = writeInt(func(e *entry) int { return int(e.serial) * idsPerRequest })
	clientID  = writeInt(func(e *entry) int { return int(e.serial)*idsPerRequest + 1 })
)

// newTryIDWriter returns a writer of the id of the try at offset from the entry's own.
// The id before a request's first try is that of the request itself.
func newTryIDWriter(offset int) writer {
	return writeInt(func(e *entry) int {
		id := int(e.serial)*idsPerRequest + 2 + offset
		if e.try != nil {
			id += e.try.index
		}
		return id
	})
}

var vslClientRecords = []vslRecord{
	{"Begin", joinWriters(writeLiteral("req "), sessionID, writeLiteral(" rxreq"))},
	{"Timestamp:Start", newClientTimestampWriter(func(e *entry) time.Time { return e.start })},
	{"Timestamp:Req", newClientTimestampWriter(func(e *entry) time.Time { return e.start })},
	{"VCL_use", writeLiteral("boot")},
	{"ReqStart", joinWriters(appendClientAddress, writeLiteral(" 45460 a0"))},
	{"ReqMethod", method},
	{"ReqURL", target},
	{"ReqProtocol", writeLiteral("HTTP/1.1")},
	{"ReqHeader:Host", originName},
	{"ReqHeader:User-Agent", userAgent},
	{"ReqHeader:X-Request-Id", appendRequestID},
	{"ReqHeader:X-Envoy-Attempt-Count", frontAttempt},
	{"ReqHeader:Idempotency-Key", idempotencyKey},
	{"ReqHeader:X-Forwarded-For", appendClientAddress},
	{"VCL_call", writeLiteral("RECV")},
	{"VCL_return", writeLiteral("hash")},
	{"VCL_call", writeLiteral("HASH")},
	{"VCL_return", writeLiteral("lookup")},
	{"Timestamp:Waitinglist", writeIf(func(e *entry) bool { return e.cache == coalesced }, newClientTimestampWriter(func(e *entry) time.Time { return e.end }))},
	{"Hit", writeString(func(e *entry) string { return vslHits[e.cache] })},
	{"VCL_call", writeString(func(e *entry) string { return vslCalls[getVarnishHandling(e)] })},
	{"Link", writeIf(func(e *entry) bool { return e.lastTry() != nil }, joinWriters(writeLiteral("bereq "), newTryIDWriter(0), writeLiteral(" "), writeString(getFetchReason)))},
	{"Timestamp:Fetch", writeIf(func(e *entry) bool { return e.lastTry() != nil && !e.isStale() }, newClientTimestampWriter(func(e *entry) time.Time { return e.lastTry().end() }))},
	{"RespProtocol", writeLiteral("HTTP/1.1")},
	{"RespStatus", writeInt(func(e *entry) int { return e.status })},
	{"RespReason", writeString(func(e *entry) string { return http.StatusText(e.status) })},
	{"RespHeader:Content-Length", writeInt(func(e *entry) int { return getBodySize(e, e.status) })},
	{"RespHeader:X-Varnish", clientID},
	{"RespHeader:Via", writeLiteral("1.1 varnish (Varnish/7.1)")},
	{"VCL_call", writeIf(func(e *entry) bool { return !e.rateLimited }, writeLiteral("DELIVER"))},
	{"VCL_return", writeLiteral("deliver")},
	{"Timestamp:Resp", newClientTimestampWriter(func(e *entry) time.Time { return e.end })},
	{"ReqAcct", writeLiteral("312 0 312 245 5120 5365")},
}

var vslBackendRecords = []vslRecord{
	{"Begin", joinWriters(writeLiteral("bereq "), newTryIDWriter(-1), writeLiteral(" "), writeString(getFetchReason))},
	{"VCL_use", writeLiteral("boot")},
	{"Timestamp:Start", newBackendTimestampWriter(func(t *try) (time.Duration, bool) { return -t.delay, true })},
	{"BereqMethod", method},
	{"BereqURL", target},
	{"BereqProtocol", writeLiteral("HTTP/1.1")},
	{"BereqHeader:Host", originName},
	{"BereqHeader:User-Agent", userAgent},
	{"BereqHeader:X-Request-Id", appendRequestID},
	{"BereqHeader:X-Envoy-Attempt-Count", frontAttempt},
	{"BereqHeader:Idempotency-Key", idempotencyKey},
	{"BereqHeader:X-Varnish", newTryIDWriter(0)},
	{"VCL_call", writeLiteral("BACKEND_FETCH")},
	{"VCL_return", writeLiteral("fetch")},
	{"Timestamp:Fetch", newBackendTimestampWriter(func(*try) (time.Duration, bool) { return 0, true })},
	{"Timestamp:Connected", newBackendTimestampWriter(func(t *try) (time.Duration, bool) { return t.connect, t.isConnected() })},
	{"BackendOpen", writeIf(func(e *entry) bool { return e.try.isConnected() },
		joinWriters(writeLiteral("18 "), backendName, writeLiteral(" 10.0.0.1 8080 10.0.0.254 47398 connect")))},
	{"Timestamp:Bereq", newBackendTimestampWriter(func(t *try) (time.Duration, bool) { return t.connect, t.isConnected() })},
	{"FetchError", appendFetchError},
	{"Timestamp:Beresp", newBackendTimestampWriter(func(t *try) (time.Duration, bool) { return t.firstByte, true })},
	{"Timestamp:Error", newBackendTimestampWriter(func(t *try) (time.Duration, bool) { return t.duration, t.outcome != responded })},
	{"BerespProtocol", writeLiteral("HTTP/1.1")},
	{"BerespStatus", writeInt(func(e *entry) int { return e.try.loggedStatus })},
	{"BerespHeader:X-No-Retry", writeIf(func(e *entry) bool { return e.try.markedNoRetry }, writeLiteral("1"))},
	{"VCL_call", writeIf(func(e *entry) bool { return e.try.outcome == responded }, writeLiteral("BACKEND_RESPONSE"))},
	{"VCL_call", writeIf(func(e *entry) bool { return e.try.outcome != responded }, writeLiteral("BACKEND_ERROR"))},
	{"VCL_Log:retry_budget", writeIf(func(e *entry) bool { return e.try.overBudget }, writeLiteral("denied"))},
	{"VCL_return", writeIf(func(e *entry) bool { return wasRetried(e) || e.try.exhausted }, writeLiteral("retry"))},
	{"VCL_Error", writeIf(func(e *entry) bool { return e.try.exhausted }, writeLiteral("Too many retries, failing"))},
	{"Timestamp:Retry", writeIf(wasRetried, newBackendTimestampWriter(func(t *try) (time.Duration, bool) { return t.duration, true }))},
	{"Link", writeIf(wasRetried, joinWriters(writeLiteral("bereq "), newTryIDWriter(1), writeLiteral(" retry")))},
	{"Timestamp:BerespBody", writeIf(func(e *entry) bool { return !wasRetried(e) },
		newBackendTimestampWriter(func(t *try) (time.Duration, bool) { return t.duration, t.outcome == responded && !t.exhausted }))},
	{"BereqAcct", writeIf(func(e *entry) bool { return !wasRetried(e) }, writeLiteral("340 0 340 180 5120 5300"))},
}

var (
	vslCalls = map[string]string{"hit": "HIT", "miss": "MISS", "pass": "PASS", "synth": "SYNTH"}
	// vslHits hold an object's id, its remaining TTL, its grace and its keep.
	vslHits = [...]string{
		hit: "3 41.978896 300.000000 0.000000", coalesced: "3 60.038095 300.000000 0.000000",
		staleWhileRevalidate: "3 -4.504236 300.000000 0.000000", bypass: "",
	}
	backendName = joinWriters(originName, writeLiteral("_"), writeInt(func(e *entry) int { return e.try.hostIndex + 1 }))
)

func wasRetried(e *entry) bool { return e.try.index+1 < len(e.tries) }

func getVarnishHandling(e *entry) string {
	switch {
	case e.rateLimited:
		return "synth"
	case vslHits[e.cache] != "":
		return "hit"
	case e.cache == expired || e.cache == miss:
		return "miss"
	}
	return "pass"
}

func getFetchReason(e *entry) string {
	switch {
	case e.try != nil && e.try.indexInFetch > 0:
		return "retry"
	case e.isStale():
		return "bgfetch"
	case getVarnishHandling(e) == "pass":
		return "pass"
	}
	return "fetch"
}

func appendFetchError(b []byte, e *entry) []byte {
	appendBackendError := func(message string) []byte { return append(backendName(append(b, "backend "...), e), message...) }
	switch e.try.outcome {
	case refused:
		return appendBackendError(": fail errno 111 (Connection refused)")
	case noHost:
		return appendBackendError(": unhealthy")
	case overflow:
		return appendBackendError(": busy")
	case timedOut:
		return append(b, "first byte timeout"...)
	case reset:
		return append(b, "HTC eof (-1)"...)
	}
	return b
}

func newClientTimestampWriter(at func(*entry) time.Time) writer {
	return func(b []byte, e *entry) []byte { return appendVSLTimestamp(b, e.start, at(e)) }
}

// newBackendTimestampWriter returns a writer of a timestamp at an offset from the try's start.
// Its elapsed time accumulates over the retries of a fetch.
func newBackendTimestampWriter(at func(*try) (d time.Duration, reached bool)) writer {
	return func(b []byte, e *entry) []byte {
		if d, reached := at(e.try); reached {
			return appendVSLTimestamp(b, e.tries[0].start, e.try.start.Add(d))
		}
		return b
	}
}

// appendVSLTimestamp writes the time, the time since the start, and the time since the
// previous timestamp. The last value is correct for a wait on the waiting list only.
func appendVSLTimestamp(b []byte, start, at time.Time) []byte {
	b = appendEpoch(b, at, time.Microsecond)
	elapsedOffset := len(b)
	b = appendSeconds(append(b, ' '), at.Sub(start), time.Microsecond)
	return append(b, b[elapsedOffset:]...)
}
