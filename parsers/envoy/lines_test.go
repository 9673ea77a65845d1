package envoy

import (
	"encoding/json"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

// operatorValues maps operators, without % or length, to their values.
type operatorValues map[string]string

const (
	opMethod    = "REQ(:METHOD)"
	opPath      = "REQ(X-ENVOY-ORIGINAL-PATH?:PATH)"
	opID        = "REQ(X-REQUEST-ID)"
	opAuthority = "REQ(:AUTHORITY)"
	opHeader    = "REQ(X-ENVOY-ATTEMPT-COUNT)"
	opKey       = "REQ(IDEMPOTENCY-KEY)"
	opTimeout   = "REQ(X-ENVOY-IS-TIMEOUT-RETRY)"
	opService   = "RESP(X-ENVOY-UPSTREAM-SERVICE-TIME)"
	opCode      = "RESPONSE_CODE"
	opFlags     = "RESPONSE_FLAGS"
	opDetails   = "RESPONSE_CODE_DETAILS"
	opAttempts  = "UPSTREAM_REQUEST_ATTEMPT_COUNT"
	opHost      = "UPSTREAM_HOST"
	opCluster   = "UPSTREAM_CLUSTER"
	opSent      = "REQUEST_TX_DURATION"
	opFirstByte = "RESPONSE_DURATION"
	opPool      = "UPSTREAM_CONNECTION_POOL_READY_DURATION"
)

// startTime is the start time of newRequest(), in Unix nanoseconds.
const startTime = 1904281689_010_000_000

// newRequest returns a successful request. overrides holds pairs of operator and
// value.
func newRequest(overrides ...string) operatorValues {
	l := operatorValues{
		"START_TIME": "2030-05-06T07:08:09.010Z", "ACCESS_LOG_TYPE": "DownstreamEnd", "PROTOCOL": "HTTP/1.1",
		opMethod: "GET", opPath: "/cart", opID: "0b7e5a52-6f1d-4c3a-9e44-1d2f3a4b5c6d", opAuthority: "shop.example",
		opCode: "200", opDetails: "via_upstream", opAttempts: "1", opHost: "192.0.2.1:80", opCluster: "api",
		"DURATION": "30", "REQUEST_DURATION": "0", opSent: "4", opFirstByte: "28", opPool: "3", opService: "28",
		"BYTES_RECEIVED": "0", "BYTES_SENT": "512", "REQ(USER-AGENT)": "curl/8", "ROUTE_NAME": "default",
		"DOWNSTREAM_LOCAL_ADDRESS": "192.0.2.9:443", "DOWNSTREAM_REMOTE_ADDRESS": "198.51.100.7:50000",
	}
	for i := 0; i < len(overrides); i += 2 {
		l[overrides[i]] = overrides[i+1]
	}
	l["UPSTREAM_CLUSTER_RAW"] = l[opCluster]
	return l
}

var formatOperatorPattern = regexp.MustCompile(`%([A-Z_]+(?:\([^)]*\))?)(?::(\d+))?%`)

// formatTextLine formats a line as Envoy's text formatter does.
func formatTextLine(format string, l operatorValues, unset string) string {
	return formatOperatorPattern.ReplaceAllStringFunc(format, func(op string) string {
		m := formatOperatorPattern.FindStringSubmatch(op)
		value := l[m[1]]
		if maxLength, err := strconv.Atoi(m[2]); err == nil {
			value = value[:min(len(value), maxLength)]
		}
		if value == "" {
			return unset
		}
		return value
	})
}

// formatLine formats a line as text, or as flat, typed JSON with sorted keys.
func formatLine(t testing.TB, format string, l operatorValues) string {
	t.Helper()
	var keys map[string]string
	if json.Unmarshal([]byte(format), &keys) != nil {
		return formatTextLine(format, l, "-")
	}
	object := map[string]json.RawMessage{}
	for key, op := range keys {
		value := formatTextLine(op, l, "")
		switch _, err := strconv.Atoi(value); {
		case value == "":
			object[key] = json.RawMessage("null")
		case err == nil && !strings.Contains(op, "("):
			object[key] = json.RawMessage(value)
		default:
			object[key], _ = json.Marshal(value)
		}
	}
	output, err := json.Marshal(object)
	if err != nil {
		t.Fatal(err)
	}
	return string(output)
}
