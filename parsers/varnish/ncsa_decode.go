package varnish

import (
	"bytes"
	"errors"
	"math/bits"

	"retry-exporter/parsers"
	"retry-exporter/parsers/format"
)

var (
	errTime   = errors.New("field %t: expected a timestamp in the directive's format")
	errSide   = errors.New("field %{Varnish:side}x: expected b or c")
	errReason = errors.New("field %{VSL:Begin[3]}x: expected the reason for a transaction, such as fetch")
)

var methodGET = []byte("GET")

type ncsaDecoder struct {
	*ncsaFormat
	matcher    *format.Matcher
	timeParser format.TimeParser
	// words and numbers hold the fields that were split from whole records.
	words   [fieldCount][]byte
	numbers [fieldCount]int64
	t       transaction
}

func (f *ncsaFormat) newDecoder() *ncsaDecoder {
	return &ncsaDecoder{ncsaFormat: f, matcher: f.template.NewMatcher(), timeParser: f.timeFormat.NewParser()}
}

// text returns a field's value, or nil if it is missing from the line or the format.
func (d *ncsaDecoder) text(f field) []byte {
	if d.splitFields.has(f) {
		return d.words[f]
	}
	return d.matcher.Text(int(f))
}

func (d *ncsaDecoder) number(f field) int64 {
	if d.splitFields.has(f) {
		return d.numbers[f]
	}
	return d.matcher.Num(int(f))
}

func (d *ncsaDecoder) isSet(f field) bool { return d.text(f) != nil }

func (d *ncsaDecoder) isAnySet(fields fieldSet) bool {
	for ; fields != 0; fields &= fields - 1 {
		if d.isSet(field(bits.TrailingZeros64(uint64(fields)))) {
			return true
		}
	}
	return false
}

func (d *ncsaDecoder) Decode(line []byte, r *parsers.Record) error {
	r.Reset()
	if err := d.readTransaction(line); err != nil {
		if isToolMessage(line) {
			return parsers.ErrSkipped
		}
		return err
	}
	if !d.t.fillRecord(r) {
		return parsers.ErrSkipped
	}
	d.readOrigin(r)
	return nil
}

func (d *ncsaDecoder) readTransaction(line []byte) error {
	if err := d.matcher.Match(line); err != nil {
		return err
	}
	for i := range d.wholeRecords {
		if w := &d.wholeRecords[i]; !d.splitWholeRecord(w) {
			return w.mismatchError
		}
	}
	t := &d.t
	*t = transaction{resendOffset: unset, queueTime: parsers.Absent}
	if err := d.readIdentity(t); err != nil {
		return err
	}
	if err := d.readTimes(t); err != nil {
		return err
	}
	t.method, t.path = d.text(fieldMethod), d.text(fieldPath)
	t.readBudget(d.text(fieldBudget))
	if t.status = unset; d.fields.has(fieldStatus) {
		t.status = max(d.number(fieldStatus), 0)
	}
	if t.kind.isBackend() {
		d.readFetch(t)
	} else {
		d.readRequest(t)
	}
	return nil
}

// splitWholeRecord splits a record into its fields, and reports whether it matches the
// layout.
func (d *ncsaDecoder) splitWholeRecord(w *wholeRecord) bool {
	rest := d.matcher.Text(w.slot)
	missing := rest == nil
	for i := range max(w.minFieldCount, len(w.fields)) {
		var word []byte
		if word, rest = cutWord(rest); word == nil && i < w.minFieldCount && !missing {
			return false
		}
		if i >= len(w.fields) || w.fields[i] == noField {
			continue
		}
		f, ok := w.fields[i], true
		if d.words[f] = word; f.valueKind() != format.Text {
			d.numbers[f], ok = format.ParseNumber(word, f.valueKind())
		}
		if !ok {
			return false
		}
	}
	return true
}

// readIdentity reads the transaction's kind, ids and link.
func (d *ncsaDecoder) readIdentity(t *transaction) error {
	side := kindRequest
	switch string(d.text(fieldSide)) {
	case "b", "bereq":
		side = kindPass
	case "c", "req", "":
	default:
		return errSide
	}
	reason := d.text(fieldReason)
	if hasPrefix(reason, "esi ") { // From 7.2 on, the whole record ends with the depth.
		reason = reason[:len("esi")]
	}
	if t.kind = parseKind(reason); t.kind == kindUnknown {
		if t.kind = side; len(reason) > 0 && !isName(reason) {
			return errReason
		}
	}
	if d.hasTransactionIDs() {
		t.id, t.parentID = uint64(max(d.number(fieldID), 0)), uint64(max(d.number(fieldParent), 0))
	}
	t.link = parseKind(d.text(fieldLink))
	return nil
}

// readTimes converts absolute and relative timestamps, %t and %D to offsets from
// t.baseTime.
func (d *ncsaDecoder) readTimes(t *transaction) error {
	t.baseTime = unset
	for label := range t.offsets {
		t.offsets[label] = d.number(fieldRelative + field(label))
	}
	for _, label := range d.absoluteLabels {
		if absoluteTime := d.number(fieldAbsolute + field(label)); absoluteTime > 0 && t.offsets[label] != unset {
			t.baseTime = absoluteTime - t.offsets[label]
			break
		}
	}
	if t.offsets[labelStart] == unset {
		if t.offsets[labelStart] = 0; t.kind == kindRetry {
			t.offsets[labelStart] = max(t.offsets[labelFetch], 0)
		}
	}
	if t.baseTime == unset && d.fields.has(fieldTime) && !d.fields.hasAbsolute(labelStart) {
		absoluteTime, ok := d.timeParser.Parse(d.matcher.Bytes(int(fieldTime)))
		if !ok {
			return errTime
		}
		t.baseTime = absoluteTime - t.offsets[labelStart]
	}
	for _, label := range d.absoluteLabels {
		t.applyAbsoluteTime(label, d.number(fieldAbsolute+field(label)))
	}
	d.readDuration(t)
	return nil
}

// applyAbsoluteTime derives baseTime or the offset of label from absoluteTime, in Unix
// nanoseconds.
func (t *transaction) applyAbsoluteTime(label timestampLabel, absoluteTime int64) {
	if absoluteTime > 0 && t.baseTime == unset {
		t.baseTime = absoluteTime - max(t.offsets[label], 0)
	}
	if absoluteTime > 0 && t.offsets[label] == unset {
		t.offsets[label] = absoluteTime - t.baseTime
	}
}

func (d *ncsaDecoder) readDuration(t *transaction) {
	n, end := d.number(fieldDuration), labelResp
	if t.kind.isBackend() {
		// It is 0 for an attempt whose body was not read to its end.
		if end = labelBerespBody; n == 0 {
			return
		}
	}
	if n >= 0 && n < 1<<40 && (t.offsets[end] == unset || !d.fields.hasRelative(end)) {
		t.offsets[end] = t.offsets[labelStart] + n*d.durationUnit
	}
}

func (d *ncsaDecoder) readRequest(t *transaction) {
	// X-Forwarded-For is not used here, since it may be logged as the client sent it.
	if d.peer != noField {
		t.client = d.matcher.Text(int(d.peer))
	}
	t.readHit(d.text(fieldHitTTL))
	t.readFrontAttempt(d.text(fieldFrontAttempt))
	t.requestID, t.waited, t.reset = d.text(fieldRequestID), d.isSet(fieldWaited), d.isSet(fieldReset)
	switch {
	case d.fields.has(fieldHandling):
		t.handling = parseHandling(d.text(fieldHandling))
	case d.fields.has(fieldHitMiss):
		t.handling = parseHandling(d.text(fieldHitMiss))
	case t.hit:
		t.handling = handledHit
	case d.fields.has(fieldHitTTL) && !d.fields.has(fieldLink):
		t.handling = handledMiss // Varnish:hitmiss would report a miss.
	}
	if t.isPiped() && !d.fields.hasTimestamp(labelPipeSess) {
		t.offsets[labelPipeSess] = t.findFirstOffset(labelResp, labelStart)
	}
	if d.fields.has(fieldLink) && !t.link.isBackend() || !d.fields.has(fieldLink) && t.handling == handledHit {
		t.flags |= flagNoFetch
	}
	// varnishncsa prints a transaction that restarted only if VCL_return is masked.
	hasNoResponse := d.fields.hasTimestamp(labelResp) && t.offsets[labelResp] == unset && t.link.isBackend() && t.status != 0 && !t.isPiped()
	if hasNoResponse || t.link == kindRestart || d.isSet(fieldRestarted) {
		t.flags |= flagRestarted
	}
}

func (d *ncsaDecoder) readFetch(t *transaction) {
	if t.kind == kindFetch {
		t.method = methodGET // %m is the client's, which Varnish replaced.
	}
	if d.fields.has(fieldForwardedFor) {
		t.client = format.ParseLastAddress(d.text(fieldForwardedFor)) // Varnish appends its client.
	}
	if d.isSet(fieldRetried) {
		t.link = kindRetry
	}
	if !d.fields.hasAny(fieldLink, fieldRetried) {
		t.flags |= flagMayRetry
	}
	if d.isSet(fieldNoRetry) {
		t.flags |= flagNoRetryHeader
	}
	t.hasIdempotencyHeader = d.isAnySet(d.fields & idempotencyFields)
	t.readVCLError(d.text(fieldVCLError))
	if d.queue != noField {
		t.readQueue(d.matcher.Text(int(d.queue)))
	}
	d.readOriginStatus(t)
	d.readBackendRequests(t)
}

func (d *ncsaDecoder) readOriginStatus(t *transaction) {
	switch {
	case d.fields.has(fieldOriginStatus):
		if t.originStatus = max(d.number(fieldOriginStatus), 0); t.status == unset {
			t.status = t.originStatus
		}
	case t.offsets[labelError] == unset && t.flags&flagOutOfRetries == 0:
		t.originStatus = max(t.status, 0)
	}
}

// readBackendRequests infers a resend, since varnishncsa prints only the first
// BackendOpen and the first FetchError of a transaction.
func (d *ncsaDecoder) readBackendRequests(t *transaction) {
	first := &t.backendRequests[0]
	first.fetchError, first.backend = parseFetchError(d.text(fieldFetchError))
	if first.fetchError.isBeforeConnection() {
		return
	}
	first.backend, first.opened = d.text(fieldBackend), first.fetchError != noFetchError || d.reachedBackend(t)
	if first.fetchError != errorClosed {
		return
	}
	t.backendRequests[1] = backendRequest{backend: first.backend, opened: true}
	switch method := string(t.method); {
	case d.hasOriginResponse(t):
		t.resent = true
	case string(d.text(fieldReuse)) == "reuse" && (method == "GET" || method == "HEAD"):
		// Varnish resends any request without a body. The second error is not printed.
		t.resent, t.backendRequests[1].fetchError = true, errorProtocol
	}
}

// reachedBackend reports whether a transaction with no FetchError reached a backend,
// and was not stopped in vcl_backend_fetch.
func (d *ncsaDecoder) reachedBackend(t *transaction) bool {
	switch {
	case d.fields.hasAny(fieldBackend, fieldOpened) || d.fields.hasTimestamp(labelConnected):
		return d.isSet(fieldBackend) || d.isSet(fieldOpened) || t.offsets[labelConnected] != unset
	case d.fields.hasTimestamp(labelBeresp) && t.kind != kindPipe:
		return t.offsets[labelBeresp] != unset
	}
	return t.status != 0 || t.kind == kindPipe
}

// hasOriginResponse reports whether the status is the origin's, rather than a 503 that
// Varnish generated.
func (d *ncsaDecoder) hasOriginResponse(t *transaction) bool {
	if t.originStatus != 503 {
		return t.originStatus != 0 && (d.fields.has(fieldOriginStatus) || d.fields.hasTimestamp(labelError) || t.originStatus < 500)
	}
	return t.offsets[labelBerespBody] != unset || d.fields.hasTimestamp(labelError) && t.offsets[labelError] == unset ||
		hasPrefix(d.text(fieldVCLError), "Too many retries, delivering")
}

// readOrigin must be called last, since it modifies the line.
func (d *ncsaDecoder) readOrigin(r *parsers.Record) {
	var host []byte
	if url := d.text(fieldURL); url != nil {
		var path []byte
		if host, path = splitURL(url); r.Path == nil {
			r.Path = path
		}
	}
	switch d.origin {
	case noField:
		r.Origin = unknownOrigin
	case fieldURL:
		r.Origin = format.NormalizeHost(format.Unescape(host))
	case fieldHost:
		r.Origin = format.NormalizeHost(format.Unescape(d.matcher.Text(int(fieldHost))))
	default:
		r.Origin = format.Unescape(d.matcher.Text(int(d.origin)))
	}
}

// splitURL splits the URL of %r, which varnishncsa builds from the Host header.
func splitURL(url []byte) (host, path []byte) {
	rest, absolute := bytes.CutPrefix(url, []byte("http://"))
	if !absolute {
		return nil, url
	}
	if i := bytes.IndexAny(rest, "/?*"); i >= 0 {
		return rest[:i], rest[i:]
	}
	return rest, nil
}
