package varnish

import (
	"slices"
	"strings"

	"retry-exporter/parsers"
	"retry-exporter/parsers/format"
)

// field is a value that is read from a varnishncsa line. It is also the slot
// that the matcher puts it in.
type field int

const (
	noField field = iota
	fieldSide
	fieldID
	fieldParent
	fieldReason
	fieldLink
	fieldStatus
	fieldOriginStatus
	fieldHandling
	fieldHitMiss
	fieldHitTTL
	fieldWaited
	fieldReset
	fieldRetried
	fieldRestarted
	fieldBackend
	fieldReuse
	fieldOpened // Any other field that implies a backend connection.
	fieldFetchError
	fieldVCLError
	fieldBudget
	fieldMethod
	fieldPath
	fieldURL
	fieldHost
	fieldForwardedFor
	fieldPeer // %h, unless it is read as fieldOpened.
	fieldPool
	fieldRequestID
	fieldFrontAttempt
	fieldNoRetry
	fieldDuration
	fieldTime
	fieldOrigin
	fieldQueue
	// fieldIdempotencyHeader is the first of one field for each of
	// [parsers.IdempotencyHeaders].
	fieldIdempotencyHeader
	// The absolute time of a Timestamp record is at fieldAbsolute plus its label, and
	// the relative time at fieldRelative plus its label.
	fieldAbsolute = fieldIdempotencyHeader + field(parsers.IdempotencyHeaderCount)
	fieldRelative = fieldAbsolute + field(labelCount)
	// The slots from fieldCount on hold whole records.
	fieldCount = fieldRelative + field(labelCount)
)

// fieldSet has a bit for each field.
type fieldSet uint64

// idempotencyFields holds the fields of all [parsers.IdempotencyHeaders].
const idempotencyFields fieldSet = 1<<fieldAbsolute - 1<<fieldIdempotencyHeader

// This declaration overflows if a fieldSet has too few bits for fieldCount.
const _ fieldSet = 1 << (fieldCount - 1)

func (s fieldSet) has(f field) bool { return s&(1<<f) != 0 }

func (s fieldSet) hasAny(fields ...field) bool {
	return slices.ContainsFunc(fields, s.has)
}

func (s fieldSet) hasAbsolute(labelIndex timestampLabel) bool {
	return s.has(fieldAbsolute + field(labelIndex))
}
func (s fieldSet) hasRelative(labelIndex timestampLabel) bool {
	return s.has(fieldRelative + field(labelIndex))
}
func (s fieldSet) hasTimestamp(labelIndex timestampLabel) bool {
	return s.hasAbsolute(labelIndex) || s.hasRelative(labelIndex)
}

// namedFields maps directive keys to fields. It also provides the names of
// varnishlog's headers and VCL_Log records.
var namedFields = addIdempotencyHeaders(map[string]field{
	"s":                        fieldStatus,
	"m":                        fieldMethod,
	"U":                        fieldPath,
	string(urlPseudoLetter):    fieldURL,
	"h":                        fieldOpened,
	"D":                        fieldDuration,
	"T:us":                     fieldDuration,
	"T:ms":                     fieldDuration,
	"i:host":                   fieldHost,
	"i:x-forwarded-for":        fieldForwardedFor,
	"i:x-request-id":           fieldRequestID,
	"i:x-envoy-attempt-count":  fieldFrontAttempt,
	"o:x-no-retry":             fieldNoRetry,
	"x:varnish:side":           fieldSide,
	"x:varnish:vxid":           fieldID,
	"x:varnish:handling":       fieldHandling,
	"x:varnish:hitmiss":        fieldHitMiss,
	"x:varnish:time_firstbyte": fieldRelative + field(labelBeresp), // On a backend's line.
	"x:vcl_log:retry_budget":   fieldBudget,
	"x:vcl_log:pool":           fieldPool,
	"x:vcl_log:origin":         fieldPool,
	"x:vcl_log:director":       fieldPool,
	"x:vsl:fetcherror":         fieldFetchError,
	"x:vsl:vcl_error":          fieldVCLError,
	"x:vsl:berespstatus":       fieldOriginStatus,
	"x:vsl:berespstatus[1]":    fieldOriginStatus,
})

func addIdempotencyHeaders(fields map[string]field) map[string]field {
	for i, header := range parsers.IdempotencyHeaders() {
		fields["i:"+header] = fieldIdempotencyHeader + field(i)
	}
	return fields
}

// recordLayout lists the fields of one record type, in order.
type recordLayout struct {
	fields []field
	// minFieldCount is the number of fields that every Varnish version prints.
	minFieldCount int
}

// getRecordLayout returns the layout of the record with the lower-case name.
func getRecordLayout(name string) recordLayout {
	repeatField := func(f field) recordLayout { return recordLayout{[]field{f, f, f}, 3} }
	switch name {
	case "begin":
		return recordLayout{[]field{fieldSide, fieldParent, fieldReason}, 3}
	case "link":
		return recordLayout{[]field{noField, noField, fieldLink}, 3}
	case "hit":
		return recordLayout{[]field{noField, fieldHitTTL}, 4}
	case "backendopen":
		return recordLayout{[]field{fieldOpened, fieldBackend, fieldOpened, fieldOpened, fieldOpened, fieldOpened, fieldReuse}, 6}
	case "timestamp:waitinglist":
		return repeatField(fieldWaited)
	case "timestamp:reset":
		return repeatField(fieldReset)
	case "timestamp:retry":
		return repeatField(fieldRetried)
	case "timestamp:restart":
		return repeatField(fieldRestarted)
	case "timestamp:bereq":
		return repeatField(fieldOpened)
	}
	for labelIndex, label := range timestampLabels {
		if name == "timestamp:"+strings.ToLower(label) {
			return recordLayout{[]field{fieldAbsolute + field(labelIndex), fieldRelative + field(labelIndex)}, 3}
		}
	}
	return recordLayout{}
}

// field returns the one field that the directive prints, if it is read.
func (d directive) field() field {
	if name, n, ok := d.parseRecordKey(); ok && n > 0 {
		if fields := getRecordLayout(name).fields; n <= len(fields) {
			return fields[n-1]
		}
	}
	return namedFields[d.key()]
}

// valueKind returns the syntax of the field's values.
func (f field) valueKind() format.Kind {
	switch {
	case f == fieldID, f == fieldParent, f == fieldStatus, f == fieldOriginStatus, f == fieldDuration:
		return format.Int
	case f >= fieldAbsolute:
		return format.Decimal
	}
	return format.Text
}

// valueKind returns the syntax of the directive's values. Tokens that Varnish
// generates are Words. A client-controlled value may contain a quote, so it is a Word
// only if followsSpacedField is true, since that field's end is found by counting
// words.
func (d directive) valueKind(followsSpacedField bool) format.Kind {
	name, n, _ := d.parseRecordKey()
	switch kind := d.field().valueKind(); {
	case kind != format.Text || d.takesRemainder:
		return kind
	case strings.IndexByte("bIOT", d.letter) >= 0:
		return format.Int
	case n > 0 && strings.HasPrefix(name, "timestamp:"):
		return format.Decimal
	case n > 0 && getRecordLayout(name).minFieldCount > 0, strings.HasPrefix(d.key(), "x:varnish:"), d.letter == 'h', followsSpacedField && !d.containsSpaces():
		return format.Word
	}
	return format.Text
}

// containsSpaces reports whether the directive's values usually contain spaces.
func (d directive) containsSpaces() bool {
	name, n, ok := d.parseRecordKey()
	if ok && n == 0 {
		return getRecordLayout(name).minFieldCount > 0 || strings.HasSuffix(name, "error") || strings.HasSuffix(name, "acct")
	}
	return d.key() == "i:user-agent"
}
