package traffic

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

const envoyStartTimeLayout = "2006-01-02T15:04:05.000Z"

// envoyOperatorPattern captures the operator and its optional maximum length.
var envoyOperatorPattern = regexp.MustCompile(`%([A-Z_]+(?:\([^)]*\))?)(?::(\d+))?%`)

func newEnvoyWriter(format string) writer {
	return compileFormat(format, envoyOperatorPattern, func(operator string) writer {
		value, _ := newEnvoyValueWriter(operator)
		return writeOrDefault(value, "-")
	})
}

func newEnvoyValueWriter(operator string) (_ writer, isNumber bool) {
	m := envoyOperatorPattern.FindStringSubmatch(operator)
	if value, ok := envoyNumberFields[m[1]]; ok {
		return value, true
	}
	value := envoyStringFields.getWriter(m[1])
	maxLength, err := strconv.Atoi(m[2])
	if err != nil {
		return value, false
	}
	return func(b []byte, e *entry) []byte {
		extended := value(b, e)
		return extended[:min(len(extended), len(b)+maxLength)]
	}, false
}

// newEnvoyJSONWriter sorts the keys and types the values, as Envoy does.
func newEnvoyJSONWriter(format string) writer {
	var operators map[string]string
	if err := json.Unmarshal([]byte(format), &operators); err != nil {
		panic(fmt.Errorf("the traffic model supports only flat JSON formats: %w", err))
	}
	var writers []writer
	separator := "{"
	for _, key := range slices.Sorted(maps.Keys(operators)) {
		writers = append(writers, writeLiteral(fmt.Sprintf("%s%q:", separator, key)), newEnvoyJSONValueWriter(operators[key]))
		separator = ","
	}
	return joinWriters(append(writers, writeLiteral("}"))...)
}

func newEnvoyJSONValueWriter(operator string) writer {
	value, isNumber := newEnvoyValueWriter(operator)
	if isNumber {
		return writeOrDefault(value, "null")
	}
	return func(b []byte, e *entry) []byte {
		if quoted := value(append(b, '"'), e); len(quoted) > len(b)+1 {
			return append(quoted, '"')
		}
		return append(b, "null"...)
	}
}

var envoyStringFields = fieldTable{
	"START_TIME":            func(b []byte, e *entry) []byte { return e.start.AppendFormat(b, envoyStartTimeLayout) },
	"ACCESS_LOG_TYPE":       writeLiteral("DownstreamEnd"),
	"RESPONSE_FLAGS":        appendEnvoyFlags,
	"RESPONSE_CODE_DETAILS": writeString(func(e *entry) string { return getEnvoyResult(e).details }),
	"UPSTREAM_CLUSTER":      originName,
	"UPSTREAM_HOST": func(b []byte, e *entry) []byte {
		if t := findLastAttempt(e); t != nil {
			return appendAddress(b, e, t)
		}
		return b
	},
	"REQ(:METHOD)":                     method,
	"REQ(X-ENVOY-ORIGINAL-PATH?:PATH)": target,
	"REQ(X-REQUEST-ID)":                appendRequestID,
	"REQ(IDEMPOTENCY-KEY)":             idempotencyKey,
	"REQ(X-ENVOY-ATTEMPT-COUNT)":       frontAttempt,
	"REQ(X-ENVOY-IS-TIMEOUT-RETRY)":    appendNothing,
}

var envoyNumberFields = fieldTable{
	"RESPONSE_CODE":                  writeInt(func(e *entry) int { return e.status }),
	"UPSTREAM_REQUEST_ATTEMPT_COUNT": writeInt(countEnvoyAttempts),
	"DURATION":                       writeInt(func(e *entry) int { return int(e.end.Sub(e.start).Milliseconds()) }),
	"REQUEST_DURATION":               writeLiteral("0"),
	"REQUEST_TX_DURATION": newEnvoyDurationWriter(func(e *entry, t *try) (time.Duration, bool) {
		return t.start.Sub(e.start) + t.connect, t.isConnected()
	}),
	"RESPONSE_DURATION": newEnvoyDurationWriter(func(e *entry, t *try) (time.Duration, bool) {
		return t.start.Sub(e.start) + t.firstByte, t.outcome == responded
	}),
	"UPSTREAM_CONNECTION_POOL_READY_DURATION": newEnvoyDurationWriter(func(_ *entry, t *try) (time.Duration, bool) {
		return t.connect, t.outcome != noHost
	}),
}

// envoyResult is the response flag and the response code details of a request.
type envoyResult struct{ flag, details string }

var envoyResults = [...]envoyResult{
	responded:     {"", "via_upstream"},
	refused:       {"UF", "upstream_reset_before_response_started{remote_connection_failure|delayed_connect_error:_Connection_refused}"},
	timedOut:      {"UT", "upstream_per_try_timeout"},
	reset:         {"UC", "upstream_reset_before_response_started{connection_termination}"},
	clientAborted: {"DC", "downstream_remote_disconnect"},
	noHost:        {"UH", "no_healthy_upstream"},
	overflow:      {"UO", "upstream_reset_before_response_started{overflow}"},
}

func getEnvoyResult(e *entry) envoyResult {
	if e.rateLimited {
		return envoyResult{"RL", "local_rate_limited"}
	}
	return envoyResults[e.lastTry().outcome]
}

func appendEnvoyFlags(b []byte, e *entry) []byte {
	var flags string
	switch last := e.lastTry(); {
	case last != nil && last.overBudget:
		flags = "UO,"
	case last != nil && last.exhausted:
		flags = "URX,"
	}
	return append(b, cmp.Or(strings.TrimSuffix(flags+getEnvoyResult(e).flag, ","), "-")...)
}

// countEnvoyAttempts includes the tries that Envoy rejected, except a first
// try that found no host.
func countEnvoyAttempts(e *entry) int {
	if len(e.tries) == 1 && e.lastTry().outcome == noHost {
		return 0
	}
	return len(e.tries)
}

// newEnvoyDurationWriter returns the writer of a duration of the last try, in milliseconds.
func newEnvoyDurationWriter(value func(*entry, *try) (d time.Duration, reached bool)) writer {
	return func(b []byte, e *entry) []byte {
		if e.lastTry() == nil {
			return b
		}
		if d, reached := value(e, e.lastTry()); reached {
			return appendInt(b, int(d.Milliseconds()))
		}
		return b
	}
}

func findLastAttempt(e *entry) *try {
	for i := len(e.tries) - 1; i >= 0; i-- {
		if e.tries[i].isAttempt() {
			return &e.tries[i]
		}
	}
	return nil
}
