package varnish

import (
	"bytes"

	"retry-exporter/parsers"
)

// fetchError is the class of a FetchError record.
type fetchError uint8

const (
	noFetchError fetchError = iota

	// Varnish made no connection attempt.
	errorUnhealthy
	errorMaxConnections
	errorLocal

	errorConnect

	// The request was sent, and no response arrived.
	errorClosed
	errorTimeout
	errorProtocol

	// The response body was truncated.
	errorBodyClosed
	errorBodyTimeout
	errorBody
)

func (f fetchError) isBeforeConnection() bool { return f >= errorUnhealthy && f <= errorConnect }
func (f fetchError) isBeforeResponse() bool   { return f >= errorUnhealthy && f <= errorProtocol }

func (f fetchError) toFailure() parsers.Failure {
	switch f {
	case noFetchError:
		return parsers.NoFailure
	case errorConnect:
		return parsers.FailedConnect
	case errorTimeout, errorBodyTimeout:
		return parsers.FailedTimeout
	case errorClosed, errorBodyClosed:
		return parsers.FailedReset
	}
	return parsers.FailedUnknown
}

// parseFetchError classifies a FetchError, and returns the backend name if text
// contains one. The suffixes differ between versions, so only prefixes are compared.
func parseFetchError(text []byte) (f fetchError, backend []byte) {
	switch {
	case len(text) == 0:
		return noFetchError, nil
	case hasPrefix(text, "first byte timeout", "timeout", "HTC idle", "HTC timeout"):
		return errorTimeout, nil
	case hasPrefix(text, "HTC eof", "backend closed", "backend write error", "http first read error", "http read error"):
		return errorClosed, nil
	case hasPrefix(text, "HTC ", "http format error", "Received junk", "overflow", "req.body read error"):
		return errorProtocol, nil
	case hasPrefix(text, "backend "):
		backend, text, _ = bytes.Cut(text[len("backend "):], []byte(": "))
		return parseConnectError(text), backend
	case hasPrefix(text, "Director ", "No backend", "no backend connection"):
		return errorUnhealthy, nil
	case hasPrefix(text, "out of workspace"):
		return errorLocal, nil
	case hasPrefix(text, "Resource temporarily unavailable", "Connection timed out"):
		return errorBodyTimeout, nil // between_bytes_timeout shows as the read's errno.
	case hasPrefix(text, "straight insufficient bytes", "chunked read err", "eof socket fail", "Connection reset"):
		return errorBodyClosed, nil
	}
	return errorBody, nil
}

func parseConnectError(text []byte) fetchError {
	switch {
	case hasPrefix(text, "busy"):
		return errorMaxConnections
	// Errno 0 is the hold-down period: briefly after a refused connection, Varnish does
	// not connect.
	case hasPrefix(text, "unhealthy", "fail errno 0 "):
		return errorUnhealthy
	case hasPrefix(text, "fail errno", "proxy write errno"):
		return errorConnect
	}
	return errorLocal
}
