package envoy

import (
	"bytes"
	"errors"
	"fmt"

	"retry-exporter/parsers"
	"retry-exporter/parsers/format"
)

var (
	errRequestLine = errors.New("found a request line in a per-attempt log: " +
		"write upstream_log to a separate file, or remove --envoy.per-attempt")

	localOrigin   = []byte(parsers.LocalOrigin)
	unknownOrigin = []byte(parsers.UnknownOrigin)
)

// lineKind is the type of event that a line logs.
type lineKind uint8

const (
	requestLine lineKind = iota
	upstreamLine
	connectionLine
	// otherLine is an interim entry for a request that is logged again when it ends.
	otherLine
)

// decoder implements [parsers.Decoder].
type decoder struct {
	*logFormat
	parsedLine
	scanner    scanner
	timeParser format.TimeParser
}

func (f *logFormat) newDecoder() *decoder {
	return &decoder{logFormat: f, fieldValues: unsetFieldValues, scanner: f.syntax.newScanner(), timeParser: f.time.NewParser()}
}

func (d *decoder) Decode(line []byte, r *parsers.Record) error {
	r.Reset()
	err := d.scanner.scan(line, &d.fieldValues, false)
	if err == nil {
		err = d.parseFields()
	}
	if err != nil {
		if isProcessMessage(line) {
			return parsers.ErrSkipped
		}
		return err
	}
	switch d.classifyLine() {
	case requestLine:
		return d.decodeRequest(r)
	case upstreamLine:
		return d.decodeUpstream(r)
	case connectionLine:
		return d.decodeConnection(r)
	default:
		return parsers.ErrSkipped
	}
}

func (d *decoder) classifyLine() lineKind {
	v := &d.values
	switch string(v[fieldType]) {
	case "UpstreamEnd":
		return upstreamLine
	case "DownstreamEnd":
		return requestLine
	case "TcpConnectionEnd":
		return connectionLine
	case "", "NotSet":
	default:
		return otherLine
	}
	switch {
	case d.code == 0 && v[fieldMethod] == nil && v[fieldProtocol] == nil && (d.hasField(fieldMethod) || d.hasField(fieldProtocol)):
		return connectionLine
	case d.perAttempt && d.attemptCount <= 0:
		return upstreamLine
	// Only an upstream log line has a host and an attempt count of 0.
	case d.attemptCount == 0 && v[fieldHost] != nil && v[fieldDetails] == nil:
		return upstreamLine
	// A finished request has a code, flags or details.
	case d.code == 0 && d.flags == 0 && v[fieldDetails] == nil && d.hasField(fieldCode) && d.hasField(fieldDetails):
		return otherLine
	}
	return requestLine
}

func (d *decoder) decodeRequest(r *parsers.Record) error {
	if d.perAttempt {
		return errRequestLine
	}
	if d.hasField(fieldAttempts) && d.attemptCount < 0 && d.values[fieldHost] != nil {
		return fmt.Errorf("field %s: missing from a request that has an upstream host", d.ops[fieldAttempts].text)
	}
	// Without a log type, an attempt that the pool rejected is also classified as a
	// request.
	*r.Link[requestLink]() = requestLink{isCertainRequest: d.attemptCount != 0 || d.values[fieldType] != nil}
	d.fillRequest(r)
	d.fillCommonFields(r)
	return nil
}

func (d *decoder) decodeUpstream(r *parsers.Record) error {
	if !d.perAttempt {
		*r.Link[requestLink]() = requestLink{isAttemptLine: true}
		return nil
	}
	d.fillAttempt(r)
	d.fillCommonFields(r)
	d.fillLink(r)
	return nil
}

// decodeConnection excludes a TCP connection from the request and attempt counts. One
// that exhausted its connect attempts is recorded as an exhausted fetch.
func (d *decoder) decodeConnection(r *parsers.Record) error {
	// The network rate limit filter sets URX too, before any host is selected.
	if !d.flags.hasAny(retriesExhausted) || !d.flags.hasAny(connectFailed) && d.values[fieldHost] == nil && d.attemptCount <= 0 {
		return parsers.ErrSkipped
	}
	if d.perAttempt {
		*r.Link[attemptLink]() = attemptLink{}
	} else {
		*r.Link[requestLink]() = requestLink{}
	}
	r.Fetches = append(r.Fetches, parsers.Fetch{Attempts: max(d.attemptCount, 1), Exhausted: true})
	d.fillCommonFields(r)
	return nil
}

// fillCommonFields sets the fields that all line kinds have. It may modify the line.
func (d *decoder) fillCommonFields(r *parsers.Record) {
	r.End, r.Method, r.Path = d.end, d.values[fieldMethod], d.values[fieldPath]
	if d.hasField(fieldClient) {
		r.Client = format.StripPort(d.values[fieldClient])
	} else if d.hasField(fieldForwardedFor) {
		r.Client = format.ParseFirstAddress(d.values[fieldForwardedFor])
	}
	switch r.Origin = d.values[d.origin]; d.origin {
	case fieldAuthority:
		r.Origin = format.NormalizeHost(r.Origin)
	case fieldCluster:
		// Istio ends a cluster's name for statistics with a semicolon.
		r.Origin = bytes.TrimSuffix(r.Origin, []byte(";"))
	default:
	}
	switch {
	case len(r.Origin) > 0:
	case len(r.Fetches) > 0 || len(r.Attempts) > 0 || d.flags.hasAny(noHealthyHost|overflowed|poolOverflowed):
		r.Origin = unknownOrigin
	default:
		r.Origin = localOrigin
	}
}
