package traffic

import (
	"cmp"
	"net/http"
	"regexp"
	"time"
)

const (
	nginxStatusClientClosed = 499
	nginxTimeLocalLayout    = "02/Jan/2006:15:04:05 -0700"
)

var nginxVariablePattern = regexp.MustCompile(`\$\w+`)

func newNginxWriter(format string, json bool) writer {
	placeholder := "-"
	if json {
		placeholder = ""
	}
	return compileFormat(format, nginxVariablePattern, func(name string) writer { return writeOrDefault(nginxFields.getWriter(name), placeholder) })
}

var nginxFields = fieldTable{
	"$msec":         func(b []byte, e *entry) []byte { return appendEpoch(b, e.end, time.Millisecond) },
	"$time_local":   func(b []byte, e *entry) []byte { return e.end.AppendFormat(b, nginxTimeLocalLayout) },
	"$request_time": func(b []byte, e *entry) []byte { return appendNginxSeconds(b, e.end.Sub(e.start)) },
	"$status":       writeInt(getNginxStatus),

	"$request":         joinWriters(method, writeLiteral(" "), target, writeLiteral(" HTTP/1.1")),
	"$request_method":  method,
	"$request_length":  writeInt(func(e *entry) int { return 200 + e.deriveInt(4, 600) }),
	"$body_bytes_sent": writeInt(func(e *entry) int { return getBodySize(e, e.status) }),
	"$remote_addr":     appendClientAddress,
	"$remote_user":     appendNothing,
	"$server_name":     writeLiteral("www.example.com"),
	"$host":            joinWriters(originName, writeLiteral(".example.com")),
	"$req_id":          appendRequestID,

	"$http_user_agent":            userAgent,
	"$http_x_request_id":          appendRequestID,
	"$http_x_envoy_attempt_count": frontAttempt,
	"$http_idempotency_key":       idempotencyKey,
	"$http_referer": writeIf(func(e *entry) bool { return e.deriveInt(12, 5) < 3 },
		joinWriters(writeLiteral("https://www.example.com/c/"), writeInt(func(e *entry) int { return e.deriveInt(20, 5000) }))),

	// limit_req rejects before proxy_pass, which sets $proxy_host.
	"$proxy_host":            writeIf(func(e *entry) bool { return !isNginxRateLimited(e) }, originName),
	"$proxy_upstream_name":   originName,
	"$limit_req_status":      writeIf(isNginxRateLimited, writeLiteral("REJECTED")),
	"$limit_conn_status":     appendNothing,
	"$upstream_cache_status": writeString(func(e *entry) string { return nginxCacheStatus[e.cache] }),

	"$upstream_addr": newNginxListWriter(func(b []byte, e *entry, t *try) []byte {
		if !t.isAttempt() {
			return append(b, e.origin...)
		}
		return appendAddress(b, e, t)
	}),
	"$upstream_status": newNginxListWriter(func(b []byte, _ *entry, t *try) []byte {
		if t.outcome == clientAborted {
			return append(b, '-')
		}
		return appendInt(b, t.loggedStatus)
	}),
	"$upstream_connect_time":    newNginxTimesWriter(func(t *try) (time.Duration, bool) { return t.connect, t.isConnected() }),
	"$upstream_header_time":     newNginxTimesWriter(func(t *try) (time.Duration, bool) { return t.firstByte, t.outcome == responded }),
	"$upstream_response_time":   newNginxTimesWriter(func(t *try) (time.Duration, bool) { return t.duration, true }),
	"$upstream_response_length": newNginxListWriter(func(b []byte, e *entry, t *try) []byte { return appendInt(b, getBodySize(e, t.status)) }),
	"$upstream_bytes_sent": newNginxListWriter(func(b []byte, e *entry, t *try) []byte {
		if !t.isConnected() {
			return append(b, '0')
		}
		return appendInt(b, 220+e.deriveInt(4, 600))
	}),
}

// nginxCacheStatus maps coalesced to HIT, because Nginx has no status for a
// request that waited on the cache lock.
var nginxCacheStatus = [...]string{
	hit: "HIT", coalesced: "HIT", staleWhileRevalidate: "UPDATING", staleAfterFailure: "STALE",
	expired: "EXPIRED", miss: "MISS", bypass: "BYPASS",
}

func getNginxStatus(e *entry) int { return cmp.Or(e.status, nginxStatusClientClosed) }

// isNginxRateLimited reports whether limit_req rejected the request or its retry.
func isNginxRateLimited(e *entry) bool {
	return e.rateLimited || e.lastTry() != nil && e.lastTry().overBudget
}

// newNginxListWriter returns a writer of one list element for each try.
func newNginxListWriter(element func([]byte, *entry, *try) []byte) writer {
	return func(b []byte, e *entry) []byte {
		for i := range e.tries {
			switch {
			case e.tries[i].indexInFetch > 0:
				b = append(b, ", "...)
			case i > 0:
				b = append(b, " : "...)
			}
			b = element(b, e, &e.tries[i])
		}
		return b
	}
}

func newNginxTimesWriter(value func(*try) (d time.Duration, reached bool)) writer {
	return newNginxListWriter(func(b []byte, _ *entry, t *try) []byte {
		if d, reached := value(t); reached {
			return appendNginxSeconds(b, d)
		}
		return append(b, '-')
	})
}

func appendNginxSeconds(b []byte, d time.Duration) []byte {
	return appendSeconds(b, d, time.Millisecond)
}

func getBodySize(e *entry, status int) int {
	if status == 0 || status == http.StatusNotModified {
		return 0
	}
	return 150 + e.deriveInt(28, 2<<(8+e.deriveInt(44, 9)))
}
