package nginx

import (
	"regexp"
	"slices"
	"strings"

	"retry-exporter/parsers"
)

const (
	ipPattern     = `(?:\d{1,3}(?:\.\d{1,3}){3}|[\da-fA-F]*:[\da-fA-F]*:[\da-fA-F:.]*)`
	serverPattern = `(?:(?:[\w.-]+|\[[\da-fA-F:.]+\]):\d{1,5}|unix:[^\s,]+)`
	poolPattern   = `[A-Za-z_][\w.-]*`
	// secondsPattern allows for a shipper that has converted 0.020 to a number.
	secondsPattern = `\d{1,6}(?:\.\d{1,3})?`
)

func compileValue(pattern string) *regexp.Regexp { return regexp.MustCompile(`^(?:` + pattern + `)$`) }

// compileList returns the pattern of an upstream list.
func compileList(element string) *regexp.Regexp {
	element = `(?:` + element + `|-|)`
	return compileValue(element + `(?:(?:, | : )` + element + `)*`)
}

var (
	ipValue           = compileValue(ipPattern)
	forwardedForValue = compileValue(`(?:` + ipPattern + `|` + serverPattern + `|unknown)(?:, ?\S+)*`)
	hostValue         = compileValue(`[\w.*~-]*[A-Za-z_][\w.*-]*(?::\d+)?`)
	statusValue       = compileValue(`\d{3}|0`)
	integerValue      = compileValue(`\d+`)
	requestValue      = compileValue(`[A-Z]+ \S+.*`)
	pathValue         = compileValue(`(?:\\?/|https?:).*`)
	idValue           = compileValue(`[\w=+/:-]{16,}`)
	cacheValue        = compileValue(`(?i)HIT|MISS|EXPIRED|STALE|UPDATING|REVALIDATED|BYPASS`)
	limitValue        = compileValue(`PASSED|(?:DELAYED|REJECTED)(?:_DRY_RUN)?`)
	serverList        = compileValue(serverPattern + `(?:(?:, | : )(?:` + serverPattern + `|` + poolPattern + `|-))*`)
	serverOrPoolList  = compileList(serverPattern + `|` + poolPattern)
	statusList        = compileList(`[1-5]\d\d`)
	secondsList       = compileList(secondsPattern)
	// millisecondList is how Nginx itself prints times.
	millisecondList = compileList(`\d{1,6}\.\d{3}`)
)

var vocabulary = parsers.Vocabulary{
	Heads: []string{Ingress, ingressWithoutID, Combined, commonLog, "[$time_local]", "[$time_iso8601]"},
	Terms: slices.Concat(requestTerms, upstreamTerms, listIdempotencyTerms()),

	FormatIgnoredField: formatIgnoredVariable,
	InferUnnamedFields: inferUnnamedVariables,
}

const timeKeys = " ts time timestamp datetime date request_timestamp"

var requestTerms = []parsers.Term{
	{Field: "$msec", Keys: "msec" + timeKeys, Values: compileValue(`\d{10}(?:\.\d+)?`), NeedsValue: true},
	{Field: "$time_iso8601", Keys: "time_iso8601 time_iso time_local" + timeKeys, NeedsValue: true,
		Values: compileValue(`\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d)`)},
	{Field: "$time_local", Keys: "time_local local_time" + timeKeys, Values: compileValue(`\d\d/\w{3}/\d{4}(?::\d\d){3} [+-]\d{4}`), NeedsValue: true},
	{Field: "$status", Keys: "status status_code response_status http_status response_status_code http_status_code http_response_status_code response_code code",
		Values: statusValue, NeedsValue: true, IdentifiesProxy: true},
	{Field: "$request_time", Keys: "request_time rt req_time", Values: compileValue(secondsPattern)},
	{Field: "$request_time", Keys: "duration response_time request_duration latency", Values: compileValue(`\d{1,6}\.\d{3}`), NeedsValue: true},
	{Field: "$request_length", Keys: "request_length req_length req_len req_size", Values: integerValue},
	// 0 marks a subrequest, so len must not be the response's length, as it may be in another format.
	{Field: "$request_length", Keys: "len", Values: integerValue, NeedsKey: "ustatus"},
	{Field: "$request", Keys: "request req request_line", Values: requestValue},
	{Field: "$request_method", Keys: "request_method method http_method http_request_method verb", Values: compileValue(`[A-Z]+`)},
	{Field: "$request_uri", Keys: "request_uri uri path request_path url url_path url_original request_url request req", Values: pathValue},
	{Field: "$server_name", Keys: "server_name", Values: hostValue},
	{Field: "$server_name", Keys: "server sn", Values: hostValue, NeedsValue: true},
	{Field: "$http_host", Keys: "http_host vhost virtual_host request_host domain url_domain"},
	{Field: "$remote_addr", Keys: "remote_addr remote_address remote_ip client_ip client_addr client source_ip src_ip ip addr host", Values: ipValue, NeedsValue: true},
	{Field: "$host", Keys: "host", Values: hostValue, NeedsValue: true},
	{Field: "$http_x_forwarded_for", Keys: "http_x_forwarded_for x_forwarded_for x_forward_for forwarded_for xff"},
	{Field: "$http_x_request_id", Keys: "http_x_request_id x_request_id"},
	{Field: "$http_x_request_id", Keys: "id", NeedsKey: "ustatus"},
	{Field: "$req_id", Keys: "req_id request_id"},
	{Field: "$http_x_envoy_attempt_count", Keys: "http_x_envoy_attempt_count x_envoy_attempt_count attempt", Values: integerValue},
	{Field: "$limit_req_status", Keys: "limit_req_status limit_req lreq", Values: limitValue},
	{Field: "$limit_conn_status", Keys: "limit_conn_status limit_conn lconn", Values: limitValue},
	{Field: "$upstream_trailer_grpc_status", Keys: "upstream_trailer_grpc_status sent_trailer_grpc_status grpc_status"},
	{Field: "$upstream_http_grpc_status", Keys: "upstream_http_grpc_status sent_http_grpc_status"},
}

var upstreamTerms = []parsers.Term{
	{Field: "$upstream_addr", Keys: "upstream_addr upstream_address upstream_addrs ups_addr up_addr uaddr addr",
		Values: serverOrPoolList, IdentifiesProxy: true},
	{Field: "$upstream_addr", Keys: "upstream upstream_host upstream_server upstream_ip ups ua backend backend_addr", Values: serverList, NeedsValue: true},
	{Field: "$upstream_addr", Keys: "ua upstream", Values: serverOrPoolList, NeedsKey: "us"},
	{Field: "$upstream_status", Keys: "upstream_status upstream_status_code upstream_code ups_status up_status backend_status ustatus us", Values: statusList},
	{Field: "$upstream_response_time", Keys: "upstream_response_time upstream_resp_time ups_resp_time up_resp_time urt", Values: secondsList},
	{Field: "$upstream_response_time", Keys: "upstream_time upstream_duration upstream_latency ups_time up_time backend_time app_time ut", Values: millisecondList},
	{Field: "$upstream_connect_time", Keys: "upstream_connect_time ups_connect_time up_connect_time uct", Values: secondsList},
	{Field: "$upstream_header_time", Keys: "upstream_header_time ups_header_time up_header_time uht", Values: secondsList},
	{Field: "$upstream_connect_time", Keys: "connect connect_time", Values: millisecondList, NeedsValue: true},
	{Field: "$upstream_header_time", Keys: "header header_time", Values: millisecondList, NeedsValue: true},
	{Field: "$upstream_queue_time", Keys: "upstream_queue_time uqt", Values: secondsList},
	{Field: "$upstream_bytes_sent", Keys: "upstream_bytes_sent usent", Values: compileList(`\d+`)},
	{Field: "$upstream_cache_status", Keys: "upstream_cache_status upstream_cache cache_status cache ucs cs", Values: cacheValue},
	{Field: "$proxy_upstream_name", Keys: "proxy_upstream_name upstream_name"},
	{Field: "$proxy_host", Keys: "proxy_host pool"},
	{Field: "$proxy_host", Keys: "upstream backend", Values: compileValue(poolPattern), NeedsValue: true},
}

func listIdempotencyTerms() (terms []parsers.Term) {
	for _, v := range listIdempotencyVariables() {
		terms = append(terms, parsers.Term{Field: v.name, Keys: v.name + " " + strings.TrimPrefix(v.name, "$http_")})
	}
	terms[0].Keys += " key" // as in RecommendedText
	return terms
}

var nonWordPattern = regexp.MustCompile(`\W+`)

// formatIgnoredVariable names the variable after its key, so that --origin-field can select it.
func formatIgnoredVariable(key string) string {
	name := "$" + strings.ToLower(strings.Trim(nonWordPattern.ReplaceAllString(key, "_"), "_"))
	switch {
	case name == "$":
		return "$ignored"
	case slices.ContainsFunc(variables, func(v variable) bool { return v.name == name && v.slot != 0 }):
		return "$ignored_" + name[1:]
	}
	return name
}
