package parsers

import (
	"net/http"
	"slices"
)

// This file is the retry policy. The parsers, the metrics and the config audit
// all use it, so that a retry that `check` accepts is not counted as a fault.

// NonIdempotentMethods returns the methods that IANA's registry lists as not
// idempotent, the most common first.
func NonIdempotentMethods() []string { return []string{"POST", "PATCH", "LOCK", "CONNECT"} }

// IsIdempotent reports whether method is not one of [NonIdempotentMethods]. An
// unknown or empty method counts as idempotent, so its retry is never unsafe.
func IsIdempotent[T string | []byte](method T) bool {
	for _, nonIdempotent := range NonIdempotentMethods() {
		if string(method) == nonIdempotent {
			return false
		}
	}
	return true
}

// IdempotencyHeaders returns the lower-case names of the request headers that
// make any method safe to retry: the idempotency keys, then the preconditions.
func IdempotencyHeaders() []string { return slices.Clone(idempotencyHeaders[:]) }

// IdempotencyHeaderCount is the length of [IdempotencyHeaders]. A parser
// reserves that many fields, since one format can log all of the headers.
const IdempotencyHeaderCount = len(idempotencyHeaders)

var idempotencyHeaders = [...]string{"idempotency-key", "x-idempotency-key", "if-match", "if-none-match", "if-unmodified-since"}

// IsRetryableStatus reports whether status is a transient error: 408, 429, or a
// 5xx other than 501 and 505. See also [RequiresRetryAfter].
func IsRetryableStatus(status int) bool {
	switch status {
	case http.StatusRequestTimeout, http.StatusTooManyRequests:
		return true
	case http.StatusNotImplemented, http.StatusHTTPVersionNotSupported:
		return false
	}
	return status >= http.StatusInternalServerError
}

// RequiresRetryAfter reports whether status may be retried only after the delay
// in the response's Retry-After header.
func RequiresRetryAfter(status int) bool { return status == http.StatusTooManyRequests }

// IsPermanentErrorStatus reports whether status is a 4xx or 5xx that a retry
// cannot change.
func IsPermanentErrorStatus(status int) bool {
	return status >= http.StatusBadRequest && !IsRetryableStatus(status)
}
