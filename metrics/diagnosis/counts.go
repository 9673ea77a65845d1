package diagnosis

import (
	"math"

	"retry-exporter/parsers"
)

// failureKind is how an attempt failed.
type failureKind uint8

const (
	kindNone failureKind = iota
	kindConnect
	// kindSlow is a timeout, or an attempt whose client left first.
	kindSlow
	// kindError is an error status or a reset.
	kindError
	kindUnknown
	kindCount
)

var kindsByFailure = [...]failureKind{
	parsers.NoFailure: kindNone, parsers.FailedConnect: kindConnect, parsers.FailedTimeout: kindSlow,
	parsers.FailedReset: kindError, parsers.FailedStatus: kindError, parsers.FailedUnknown: kindUnknown,
}

// counts are the exact totals of one or more seconds.
type counts struct {
	// failedRequests includes abortedRequests.
	requests, failedRequests, abortedRequests uint32
	attempts                                  [kindCount]uint32
	// retries and failedRetries are among the attempts.
	retries, failedRetries uint32
	// The attempts that the proxy rejected for lack of a host, and of a slot.
	noHost, overflow uint32
}

func (c *counts) add(other *counts) { c.addMultiple(other, 1) }

func (c *counts) subtract(other *counts) { c.addMultiple(other, math.MaxUint32) } // It wraps around to -1.

func (c *counts) addMultiple(other *counts, factor uint32) {
	c.requests += factor * other.requests
	c.failedRequests += factor * other.failedRequests
	c.abortedRequests += factor * other.abortedRequests
	for kind, count := range other.attempts {
		c.attempts[kind] += factor * count
	}
	c.retries += factor * other.retries
	c.failedRetries += factor * other.failedRetries
	c.noHost += factor * other.noHost
	c.overflow += factor * other.overflow
}

func (c *counts) countFailedAttempts() uint32 {
	return c.attempts[kindConnect] + c.attempts[kindSlow] + c.attempts[kindError] + c.attempts[kindUnknown]
}

func (c *counts) countAttempts() uint32 { return c.attempts[kindNone] + c.countFailedAttempts() }

// countFailures includes the rejections.
func (c *counts) countFailures() uint32 { return c.countFailedAttempts() + c.noHost + c.overflow }

// getFailureShare returns the failed share of attempts and rejections. Where most
// requests fail and the attempts do not show it, it is the share of those.
func (c *counts) getFailureShare() float64 {
	share := divide(c.countFailures(), c.countFailures()+c.attempts[kindNone])
	if requestShare := divide(c.failedRequests, c.requests); requestShare > 0.5 && share < troubleShare && c.needsOrigin() {
		return requestShare
	}
	return share
}

// needsOrigin is false for the proxy's own errors, which have no attempt and no abort.
func (c *counts) needsOrigin() bool { return c.abortedRequests*2 > c.failedRequests }

// divide returns 0 if whole is 0.
func divide[N uint32 | float64](part, whole N) float64 {
	if whole <= 0 {
		return 0
	}
	return float64(part) / float64(whole)
}
