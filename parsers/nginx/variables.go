package nginx

import (
	"strings"
	"time"

	"retry-exporter/parsers"
	"retry-exporter/parsers/format"
)

// The slots that variables are read into.
const (
	_ = iota
	slotMsec
	slotTime
	slotStatus
	slotRequestTime
	slotRequestLength
	slotBytesSent
	slotRequest
	slotMethod
	slotPath
	slotPool
	slotOrigin
	slotCache
	slotLimitReq
	slotLimitConn
	slotFrontAttempt
	slotRequestID
	slotOriginQueue
	slotClient
	slotForwardedFor
	slotGRPCTrailer
	slotGRPCHeader
	slotAddr
	slotDuration
	slotUpstreamStatus
	slotConnectTime
	slotHeaderTime
	slotBytesToUpstream
	slotProxyQueue
	// slotIdempotencyHeader is the first of one slot for each of
	// [parsers.IdempotencyHeaders].
	slotIdempotencyHeader
	slotCount = slotIdempotencyHeader + parsers.IdempotencyHeaderCount
)

// The formats of $time_local and $time_iso8601.
var (
	localTimeFormat = format.CompileTime("%d/%b/%Y:%H:%M:%S %z", time.UTC)
	isoTimeFormat   = format.CompileTime("%Y-%m-%dT%H:%M:%S%:z", time.UTC)
)

type variable struct {
	name   string
	kind   format.Kind
	slot   int
	layout string
}

// variables lists the variables whose syntax is known. If several share a slot, the
// first in this list that the format contains is used. Client-controlled values are
// Text, so that no request can make its own line unparsable.
var variables = append([]variable{
	{name: "$msec", kind: format.Decimal, slot: slotMsec},
	{name: "$time_iso8601", kind: format.Word, slot: slotTime},
	{name: "$time_local", slot: slotTime, layout: localTimeFormat.Layout},
	{name: "$status", kind: format.Int, slot: slotStatus},
	{name: "$request_time", kind: format.Decimal, slot: slotRequestTime},
	{name: "$request_length", kind: format.Int, slot: slotRequestLength},
	{name: "$bytes_sent", kind: format.Int, slot: slotBytesSent},
	{name: "$request", slot: slotRequest},
	{name: "$request_method", kind: format.Word, slot: slotMethod},
	{name: "$request_uri", slot: slotPath},
	{name: "$uri", slot: slotPath},
	{name: "$proxy_upstream_name", kind: format.Word, slot: slotPool},
	{name: "$proxy_host", kind: format.Word, slot: slotPool},
	{name: "$server_name", kind: format.Word, slot: slotOrigin},
	{name: "$host", kind: format.Word, slot: slotOrigin},
	{name: "$http_host", slot: slotOrigin},
	{name: "$upstream_cache_status", kind: format.Word, slot: slotCache},
	{name: "$limit_req_status", kind: format.Word, slot: slotLimitReq},
	{name: "$limit_conn_status", kind: format.Word, slot: slotLimitConn},
	{name: "$http_x_envoy_attempt_count", slot: slotFrontAttempt},
	{name: "$http_x_request_id", slot: slotRequestID},
	{name: "$req_id", slot: slotRequestID},
	{name: "$remote_addr", kind: format.Word, slot: slotClient},
	{name: "$realip_remote_addr", kind: format.Word, slot: slotClient},
	{name: "$http_x_forwarded_for", slot: slotForwardedFor},
	{name: "$grpc_status", kind: format.Word, slot: slotGRPCTrailer},
	{name: "$upstream_trailer_grpc_status", kind: format.Word, slot: slotGRPCTrailer},
	{name: "$sent_trailer_grpc_status", kind: format.Word, slot: slotGRPCTrailer},
	{name: "$upstream_http_grpc_status", kind: format.Word, slot: slotGRPCHeader},
	{name: "$sent_http_grpc_status", kind: format.Word, slot: slotGRPCHeader},
	{name: "$upstream_addr", kind: format.AddressList, slot: slotAddr},
	{name: "$upstream_response_time", kind: format.DecimalList, slot: slotDuration},
	{name: "$upstream_status", kind: format.IntList, slot: slotUpstreamStatus},
	{name: "$upstream_connect_time", kind: format.DecimalList, slot: slotConnectTime},
	{name: "$upstream_header_time", kind: format.DecimalList, slot: slotHeaderTime},
	{name: "$upstream_bytes_sent", kind: format.IntList, slot: slotBytesToUpstream},
	{name: "$upstream_queue_time", kind: format.DecimalList, slot: slotProxyQueue},

	// These are ignored, but their syntax delimits the other fields.
	{name: "$upstream_response_length", kind: format.IntList},
	{name: "$upstream_bytes_received", kind: format.IntList},
	{name: "$body_bytes_sent", kind: format.Int},
	{name: "$connection", kind: format.Int},
	{name: "$connection_requests", kind: format.Int},
	{name: "$server_port", kind: format.Int},
	{name: "$remote_port", kind: format.Int},
	{name: "$pid", kind: format.Int},
	{name: "$ignored", kind: format.Word}, // An inferred format has it for an unknown positional field.
	{name: "$server_addr", kind: format.Word},
	{name: "$request_id", kind: format.Word},
	{name: "$scheme", kind: format.Word},
	{name: "$ssl_protocol", kind: format.Word},
	{name: "$ssl_cipher", kind: format.Word},
}, listIdempotencyVariables()...)

func listIdempotencyVariables() (list []variable) {
	for i, header := range parsers.IdempotencyHeaders() {
		list = append(list, variable{name: "$http_" + strings.ReplaceAll(header, "-", "_"), slot: slotIdempotencyHeader + i})
	}
	return list
}
