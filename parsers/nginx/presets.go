// Package nginx reads Nginx access logs in any log_format: text, JSON or LTSV.
package nginx

import "retry-exporter/parsers"

// The recommended formats quote every list, and put client-controlled fields last.
// They require Nginx 1.17.6.
const (
	RecommendedText = `ts=$msec status=$status rt=$request_time len=$request_length server="$server_name" ` +
		`pool="$proxy_host" cache="$upstream_cache_status" addr="$upstream_addr" ustatus="$upstream_status" ` +
		`uct="$upstream_connect_time" uht="$upstream_header_time" urt="$upstream_response_time" ` +
		`usent="$upstream_bytes_sent" lreq="$limit_req_status" lconn="$limit_conn_status" method=$request_method ` +
		`attempt="$http_x_envoy_attempt_count" id="$http_x_request_id" key="$http_idempotency_key" req="$request"`

	// RecommendedJSON is for escape=json.
	RecommendedJSON = `{"ts":"$msec","status":"$status","rt":"$request_time","len":"$request_length","server":"$server_name",` +
		`"pool":"$proxy_host","cache":"$upstream_cache_status","addr":"$upstream_addr","ustatus":"$upstream_status",` +
		`"uct":"$upstream_connect_time","uht":"$upstream_header_time","urt":"$upstream_response_time",` +
		`"usent":"$upstream_bytes_sent","lreq":"$limit_req_status","lconn":"$limit_conn_status","method":"$request_method",` +
		`"attempt":"$http_x_envoy_attempt_count","id":"$http_x_request_id","key":"$http_idempotency_key","req":"$request"}`
)

// The defaults of Nginx and ingress-nginx.
const (
	Combined = commonLog + ` "$http_referer" "$http_user_agent"`
	Ingress  = ingressWithoutID + ` $req_id`

	commonLog        = `$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent`
	ingressWithoutID = Combined + ` $request_length $request_time [$proxy_upstream_name] [$proxy_alternative_upstream_name] ` +
		`$upstream_addr $upstream_response_length $upstream_response_time $upstream_status`
)

// Proxy describes Nginx.
var Proxy = parsers.Proxy{
	Name: "nginx",
	Presets: []parsers.Preset{
		{Name: "nginx-retry", Format: RecommendedText},
		{Name: "nginx-retry-json", Format: "escape=json '" + RecommendedJSON + "'"},
		{Name: "combined", Format: Combined},
		{Name: "nginx-main", Format: Combined + ` "$http_x_forwarded_for"`},
		{Name: "ingress-nginx", Format: Ingress},
	},
	RecognizesFormat: variablePattern.MatchString,
	Compile:          compileFormat,
	Setup: "# In the http block of nginx.conf, beside any log that you already have:\n" +
		"log_format retry '" + RecommendedText + "';\n" +
		"access_log /var/log/nginx/retry.log retry;\n",
	Signals: parsers.AllSignals &^ (parsers.SignalNoRetryMark | parsers.SignalRetryDelay |
		parsers.SignalHedges | parsers.SignalCoalesced),
	KeyFields: []parsers.KeyField{
		{Signal: parsers.SignalRetries, Field: `addr="$upstream_addr"`},
		{Signal: parsers.SignalOriginName, Field: `pool="$proxy_host"`},
		{Signal: parsers.SignalStatus, Field: `status=$status`},
		{Signal: parsers.SignalFailures, Field: `ustatus="$upstream_status"`},
		{Signal: parsers.SignalTime, Field: `ts=$msec`},
		{Signal: parsers.SignalQueueTime, Field: `uht="$upstream_header_time"`},
	},
	Vocabulary: &vocabulary,
}
