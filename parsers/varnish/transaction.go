package varnish

import (
	"bytes"
	"time"

	"retry-exporter/parsers/format"
)

// kind is a transaction's place in a request, from its Begin record.
type kind uint8

const (
	kindUnknown kind = iota
	kindRequest
	kindSubrequest
	kindRestart
	kindFetch // A miss or a background fetch, which is always sent as a GET.
	kindPass
	kindPipe
	kindRetry
	kindStub // What the tools make up for a transaction whose start they lost.
)

func (k kind) backend() bool { return k >= kindFetch && k <= kindRetry }

// readKind reads the reason in a Begin or Link record.
func readKind(reason []byte) kind {
	switch string(reason) {
	case "rxreq":
		return kindRequest
	case "esi":
		return kindSubrequest
	case "restart":
		return kindRestart
	case "fetch", "bgfetch":
		return kindFetch
	case "pass":
		return kindPass
	case "pipe":
		return kindPipe
	case "retry":
		return kindRetry
	case "synth":
		return kindStub
	}
	return kindUnknown
}

// handling is the last thing that VCL did with a client's request.
type handling uint8

const (
	handledNot handling = iota
	handledHit
	handledMiss
	handledPass
	handledPipe
	handledSynth
)

// readHandling reads varnishncsa's word for it, or the subroutine in a VCL_call.
func readHandling(word []byte) handling {
	switch string(word) {
	case "hit", "HIT":
		return handledHit
	case "miss", "hitmiss", "MISS":
		return handledMiss
	case "pass", "hitpass", "PASS":
		return handledPass
	case "pipe", "PIPE":
		return handledPipe
	case "synth", "SYNTH":
		return handledSynth
	}
	return handledNot
}

// stamp is the label of a Timestamp record.
type stamp uint8

const (
	stampStart stamp = iota
	stampFetch
	stampConnected
	stampBeresp
	stampBody // This and the rest close a transaction.
	stampError
	stampResp
	stampPipe
	stampCount
)

var stampLabels = [stampCount]string{"Start", "Fetch", "Connected", "Beresp", "BerespBody", "Error", "Resp", "PipeSess"}

// unset marks a number that the log does not give.
const unset = format.Unset

// transactionFlags is a set of the flag constants.
type transactionFlags uint8

const (
	// flagFetchless is a client transaction that is known to have made no fetch.
	flagFetchless transactionFlags = 1 << iota
	// flagRestarted is a client transaction that went on as another.
	flagRestarted
	// flagRetried is a backend transaction that went on as another, and
	// flagMayRetry one whose format does not say.
	flagRetried
	flagMayRetry
	// flagFailed is a backend transaction that ended with a 5xx or no status.
	flagFailed
	flagOutOfRetries
	// flagMarked is a response with x-no-retry.
	flagMarked
	// flagRisky is a request that is not idempotent and has no idempotency key.
	flagRisky
)

// transactionLink is the [parsers.Record.Link] of a complete transaction.
type transactionLink struct {
	// id and parentID are 0 if the format does not log both.
	id, parentID uint64
	kind         kind
	flags        transactionFlags
	// fallbackOrigin is the origin if neither side of the request names one.
	fallbackOrigin []byte
}

// send is one use of a backend connection, or the failure to get one.
type send struct {
	backend []byte
	opened  bool
	fault   fault
}

// texts are the values of a transaction that are kept as bytes.
type texts struct {
	origin, method, path, requestID []byte
	// fallback is the origin if neither side of the request names one.
	fallback []byte
}

// transaction is what the log says of one client or backend transaction.
type transaction struct {
	texts
	id, parent uint64
	kind       kind
	// link is the fetch or retry that the transaction started, if any.
	link  kind
	flags transactionFlags
	// status is the last that was logged: 0 if none was, and unset if the
	// format has no field for it.
	status int64

	// at counts from the start of the first transaction in a run of retries or
	// restarts. zero is that start in Unix nanoseconds.
	at   [stampCount]int64
	zero int64

	handling                    handling
	hit, stale, waited, reset   bool
	frontAttempt                int
	keyed, budgetDenied, resent bool

	// sends holds a second element if resent: Varnish sends a request again,
	// within the transaction, when a reused connection dies before any answer.
	sends    [2]send
	resentAt int64
	// answer is the origin's own status, where VCL or Varnish may have replaced it.
	answer int64
	queue  time.Duration
}

// The readers below take values that both tools print alike. Those from a
// header may hold anything, so one that makes no sense is absent, not an error.

// readHit takes the time that a hit object had left to live.
func (t *transaction) readHit(ttl []byte) {
	t.hit, t.stale = len(ttl) > 0, len(ttl) > 1 && ttl[0] == '-'
}

func (t *transaction) readVCLError(text []byte) {
	if hasPrefix(text, "Too many retries") {
		t.flags |= flagOutOfRetries
	}
}

func (t *transaction) readBudget(text []byte) {
	t.budgetDenied = t.budgetDenied || hasPrefix(text, "denied")
}

func (t *transaction) readFrontAttempt(text []byte) {
	if n, ok := format.Number(text, format.Int); ok && n > 0 {
		t.frontAttempt = int(min(n, 1<<30))
	}
}

func (t *transaction) readQueue(text []byte) {
	if n, ok := format.Number(text, format.Decimal); ok && n >= 0 {
		t.queue = time.Duration(n)
	}
}

// cutWord splits a record's first field from the rest. bytes.Cut, which go fix
// suggests here, adds 3% to the instruction count of parsing varnishlog.
func cutWord(text []byte) (word, rest []byte) {
	if i := bytes.IndexByte(text, ' '); i >= 0 {
		return text[:i], text[i+1:]
	}
	return text, nil
}
