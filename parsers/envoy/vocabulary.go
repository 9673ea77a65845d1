package envoy

import (
	"regexp"
	"strings"

	"retry-exporter/parsers"
	"retry-exporter/parsers/fields"
)

func compileValue(pattern string) *regexp.Regexp { return regexp.MustCompile(`^(?:` + pattern + `)$`) }

const (
	timeKeys        = "start_time timestamp time ts"
	dateTimePattern = `\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d`
)

var (
	integerValue = compileValue(`\d+(?:\.0)?`)
	serverValue  = compileValue(`\S+:\d+|(?:envoy:|/)\S+`)
)

var vocabulary = parsers.Vocabulary{
	Heads: []string{istioFormat, DefaultFormat, "[%START_TIME%]"},
	Terms: append([]parsers.Term{
		{Field: "%START_TIME%", Keys: timeKeys, Values: compileValue(dateTimePattern + `\.\d{3}Z`), NeedsValue: true},
		{Field: "%START_TIME(%Y-%m-%dT%H:%M:%S.%6f%Ez)%", Keys: timeKeys, Values: compileValue(dateTimePattern + `\.\d{6}[+-]\d\d:\d\d`), NeedsValue: true},
		{Field: "%START_TIME(%Y-%m-%dT%H:%M:%S.%6fZ)%", Keys: timeKeys, Values: compileValue(dateTimePattern + `\.\d{6}Z`), NeedsValue: true},
		{Field: "%START_TIME(%Y-%m-%dT%H:%M:%S.%9fZ)%", Keys: timeKeys, Values: compileValue(dateTimePattern + `\.\d{9}Z`), NeedsValue: true},
		{Field: "%START_TIME(%Y-%m-%dT%H:%M:%S%z)%", Keys: timeKeys, Values: compileValue(dateTimePattern + `[+-]\d{4}`), NeedsValue: true},
		{Field: "%START_TIME(%s.%3f)%", Keys: timeKeys, Values: compileValue(`\d{10}\.\d{3}`), NeedsValue: true},
		{Field: "%ACCESS_LOG_TYPE%", Keys: "access_log_type log_type type", Values: compileValue(`(?:Downstream|Upstream|Tcp|Udp)\w+|NotSet`), NeedsValue: true, IdentifiesProxy: true},
		{Field: "%REQ(:METHOD)%", Keys: "method request_method http_method", Values: compileValue(`[A-Z]+`)},
		{Field: "%REQ(X-ENVOY-ORIGINAL-PATH?:PATH)%", Keys: "path x-envoy-origin-path x-envoy-original-path request_path uri url"},
		{Field: "%PROTOCOL%", Keys: "protocol", Values: compileValue(`HTTP\\?/.+`)},
		{Field: "%RESPONSE_CODE%", Keys: "response_code code status status_code response_status http_status", Values: compileValue(`(?:\d{3}|0)(?:\.0)?`), NeedsValue: true},
		{Field: "%RESPONSE_FLAGS%", Keys: "response_flags response_flags_long response_flag flags", Values: compileValue(`[A-Z][A-Za-z]+(?:,[A-Z][A-Za-z]+)*`), IdentifiesProxy: true},
		{Field: "%RESPONSE_CODE_DETAILS%", Keys: "response_code_details response_details code_details", IdentifiesProxy: true},
		{Field: "%RESPONSE_CODE_DETAILS%", Keys: "details"},
		{Field: "%UPSTREAM_REQUEST_ATTEMPT_COUNT%", Keys: "upstream_request_attempt_count upstream_attempt_count upstream_request_attempts", Values: integerValue, IdentifiesProxy: true},
		{Field: "%UPSTREAM_REQUEST_ATTEMPT_COUNT%", Keys: "upstream_attempts request_attempt_count attempt_count attempts", Values: integerValue},
		{Field: "%REQ(X-ENVOY-ATTEMPT-COUNT)%", Keys: "x-envoy-attempt-count attempt", Values: integerValue},
		{Field: "%DURATION%", Keys: "duration duration_ms total_ms total_duration", Values: integerValue},
		{Field: "%REQUEST_DURATION%", Keys: "request_duration rx_ms", Values: integerValue},
		{Field: "%REQUEST_TX_DURATION%", Keys: "request_tx_duration tx_ms", Values: integerValue},
		{Field: "%RESPONSE_DURATION%", Keys: "response_duration first_byte_ms", Values: integerValue},
		{Field: "%UPSTREAM_CONNECTION_POOL_READY_DURATION%", Keys: "upstream_connection_pool_ready_duration pool_ms", Values: integerValue},
		{Field: "%RESP(X-ENVOY-UPSTREAM-SERVICE-TIME)%", Keys: "x-envoy-upstream-service-time upstream_service_time", Values: integerValue, IdentifiesProxy: true},
		{Field: "%UPSTREAM_HOST%", Keys: "upstream_host upstream_remote_address upstream_host_name"},
		{Field: "%REQ(:AUTHORITY)%", Keys: "authority request_host http_host"},
		{Field: "%UPSTREAM_HOST%", Keys: "host upstream upstream_addr upstream_address", Values: serverValue},
		{Field: "%REQ(:AUTHORITY)%", Keys: "host", NeedsValue: true},
		{Field: "%UPSTREAM_HOSTS_ATTEMPTED%", Keys: "upstream_hosts_attempted upstream_host_names_attempted"},
		{Field: "%UPSTREAM_CLUSTER%", Keys: "upstream_cluster upstream_cluster_raw", IdentifiesProxy: true},
		{Field: "%UPSTREAM_CLUSTER%", Keys: "cluster cluster_name"},
		{Field: "%REQ(X-REQUEST-ID)%", Keys: "x-request-id request_id stream_id id"},
		{Field: "%REQ(X-ENVOY-IS-TIMEOUT-RETRY)%", Keys: "x-envoy-is-timeout-retry timeout_retry"},
		{Field: "%RESP(X-NO-RETRY)%", Keys: "x-no-retry no_retry"},
		{Field: "%GRPC_STATUS%", Keys: "grpc_status grpc_status_number grpc_code"},
		{Field: "%DOWNSTREAM_REMOTE_ADDRESS%", Keys: "downstream_remote_address downstream_remote_address_without_port remote_address client_ip"},
		{Field: "%REQ(X-FORWARDED-FOR)%", Keys: "x-forwarded-for xff"},
	}, listIdempotencyTerms()...),

	FormatIgnoredField: func(string) string { return "%REQ(IGNORED)%" },
	QuotesJSONValues:   true,
}

func listIdempotencyTerms() (terms []parsers.Term) {
	for _, header := range parsers.IdempotencyHeaders() {
		terms = append(terms, parsers.Term{Field: "%REQ(" + strings.ToUpper(header) + ")%", Keys: header})
	}
	terms[0].Keys += " key" // as in RetryFormat
	return terms
}

var knownKeys = vocabulary.ListKeys()

func isKnownKey(key []byte) bool {
	var buffer [64]byte
	return knownKeys[string(fields.AppendNormalizedKey(buffer[:0], key))]
}
