package traffic

import (
	"fmt"
	"regexp"
	"strconv"
	"time"
)

// writer appends the text of an entry, or of a part of it, to b. A field's writer appends nothing
// where the field is unset.
type writer func(b []byte, e *entry) []byte

// compileFormat returns the writer of a format string, whose fields match pattern.
func compileFormat(format string, pattern *regexp.Regexp, field func(name string) writer) writer {
	literals := pattern.Split(format, -1)
	var fields []writer
	for _, name := range pattern.FindAllString(format, -1) {
		fields = append(fields, field(name))
	}
	return func(b []byte, e *entry) []byte {
		for i, field := range fields {
			b = field(append(b, literals[i]...), e)
		}
		return append(b, literals[len(fields)]...)
	}
}

// fieldTable holds the writers of a proxy's fields, spelt as in its formats.
type fieldTable map[string]writer

func (t fieldTable) getWriter(name string) writer {
	field, ok := t[name]
	if !ok {
		panic("the traffic model has no value for the field " + name)
	}
	return field
}

// writeOrDefault returns a writer of field that writes placeholder if field is unset.
func writeOrDefault(field writer, placeholder string) writer {
	return func(b []byte, e *entry) []byte {
		if extended := field(b, e); len(extended) > len(b) {
			return extended
		}
		return append(b, placeholder...)
	}
}

// joinWriters returns a writer that calls writers in order.
func joinWriters(writers ...writer) writer {
	return func(b []byte, e *entry) []byte {
		for _, w := range writers {
			b = w(b, e)
		}
		return b
	}
}

func writeLiteral(s string) writer {
	return func(b []byte, _ *entry) []byte { return append(b, s...) }
}

func writeString(value func(*entry) string) writer {
	return func(b []byte, e *entry) []byte { return append(b, value(e)...) }
}

func writeInt(value func(*entry) int) writer {
	return func(b []byte, e *entry) []byte { return appendInt(b, value(e)) }
}

// writeIf returns a writer that calls w only if condition holds.
func writeIf(condition func(*entry) bool, w writer) writer {
	return func(b []byte, e *entry) []byte {
		if condition(e) {
			return w(b, e)
		}
		return b
	}
}

func appendInt(b []byte, n int) []byte { return strconv.AppendInt(b, int64(n), 10) }

// appendSeconds writes d in seconds, with as many decimals as unit requires.
func appendSeconds(b []byte, d, unit time.Duration) []byte {
	b = appendInt(b, int(d/time.Second))
	point := len(b)
	b = appendInt(b, int((time.Second+d%time.Second)/unit))
	b[point] = '.'
	return b
}

func appendEpoch(b []byte, t time.Time, unit time.Duration) []byte {
	return appendSeconds(b, time.Duration(t.UnixNano()), unit)
}

func appendAddress(b []byte, e *entry, t *try) []byte {
	b = appendInt(append(b, "10."...), e.poolIndex>>8)
	b = appendInt(append(b, '.'), e.poolIndex&0xff)
	b = appendInt(append(b, '.'), t.hostIndex+1)
	return append(b, ":8080"...)
}

// deriveInt returns a number in [0, n) that is constant for one request and salt.
func (r *request) deriveInt(salt, n int) int { return int((r.randomBits >> salt) % uint64(n)) }

var userAgents = []string{
	"Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/132.0.0.0 Safari/537.36",
	"Mozilla/5.0 (iPhone; CPU iPhone OS 17_6 like Mac OS X) AppleWebKit/605.1.15 (KHTML, like Gecko) Version/17.6 Mobile/15E148 Safari/604.1",
	"Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0",
	"Mozilla/5.0 (Linux; Android 15; Pixel 9) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/132.0.0.0 Mobile Safari/537.36",
	"Go-http-client/2.0",
	"curl/8.11.1",
}

// The fields that are identical in every proxy's log.
var (
	method         = writeString(func(e *entry) string { return e.method() })
	originName     = writeIf(func(e *entry) bool { return e.origin != localOrigin }, writeString(func(e *entry) string { return e.origin }))
	userAgent      = writeString(func(e *entry) string { return userAgents[e.deriveInt(8, len(userAgents))] })
	idempotencyKey = writeIf(func(e *entry) bool { return e.hasIdempotencyKey }, appendRequestID)
	frontAttempt   = writeIf(func(e *entry) bool { return e.frontAttempt > 0 }, writeInt(func(e *entry) int { return e.frontAttempt }))
	path           = joinWriters(writeLiteral("/"), originName, writeString(getResource), writeInt(func(e *entry) int { return e.deriveInt(16, 1e6) }))
	target         = joinWriters(path, writeIf(func(e *entry) bool { return e.deriveInt(24, 5) < 2 }, appendQuery))
)

func appendClientAddress(b []byte, e *entry) []byte {
	if e.faultScope == ScopeClient {
		return append(b, faultyClient...)
	}
	return appendInt(append(b, "198.51.100."...), 1+e.deriveInt(0, 254))
}

// getResource returns the part of the path between the origin's name and the id.
func getResource(e *entry) string {
	if e.faultScope == ScopeEndpoint {
		return faultyResource
	}
	return "/v1/items/"
}

func appendNothing(b []byte, _ *entry) []byte { return b }

func appendQuery(b []byte, e *entry) []byte {
	b = appendInt(append(b, "?page="...), e.deriveInt(32, 40))
	return strconv.AppendUint(append(b, "&sid="...), e.randomBits>>16, 16)
}

// appendRequestID appends an id in UUID format.
func appendRequestID(b []byte, e *entry) []byte {
	n := e.randomBits
	return fmt.Appendf(b, "%08x-%04x-4%03x-8%03x-%012x", n>>32, n>>16&0xffff, n>>4&0xfff, n&0xfff, n*31>>16)
}
