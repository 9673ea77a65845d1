package varnish

import "strings"

// RetryFormat is the recommended format, for varnishncsa -b -c. It provides every
// signal that varnishncsa supports.
const RetryFormat = `side=%{Varnish:side}x vxid=%{Varnish:vxid}x parent=%{VSL:Begin[2]}x reason=%{VSL:Begin[3]}x link=%{VSL:Link[3]}x` +
	` start=%{VSL:Timestamp:Start[1]}x t_start=%{VSL:Timestamp:Start[2]}x t_fetch=%{VSL:Timestamp:Fetch[2]}x` +
	` t_connected=%{VSL:Timestamp:Connected[2]}x t_bereq=%{VSL:Timestamp:Bereq[2]}x t_beresp=%{VSL:Timestamp:Beresp[2]}x` +
	` t_body=%{VSL:Timestamp:BerespBody[2]}x t_error=%{VSL:Timestamp:Error[2]}x t_resp=%{VSL:Timestamp:Resp[2]}x` +
	` t_pipe=%{VSL:Timestamp:PipeSess[2]}x waited=%{VSL:Timestamp:Waitinglist[3]}x` +
	` status=%s handling=%{Varnish:handling}x hit_ttl=%{VSL:Hit[2]}x hit_busy=%{VSL:Hit[5]}x` +
	` backend=%{VSL:BackendOpen[2]}x conn=%{VSL:BackendOpen[7]}x first_status=%{VSL:BerespStatus}x` +
	` method="%m" host="%{Host}i" path="%U"` +
	` fetch_error="%{VSL:FetchError}x" vcl_error="%{VSL:VCL_Error}x" error="%{VSL:Error}x"` +
	` budget="%{VCL_Log:retry_budget}x" no_retry="%{X-No-Retry}o"` +
	` attempt="%{X-Envoy-Attempt-Count}i" id="%{X-Request-Id}i" key="%{Idempotency-Key}i"`

// RetryJSONFormat has the keys of [RetryFormat], for varnishncsa -b -c -j.
// Every value is quoted, since a missing one would otherwise break the JSON.
const RetryJSONFormat = `{"side":"%{Varnish:side}x","vxid":"%{Varnish:vxid}x","parent":"%{VSL:Begin[2]}x","reason":"%{VSL:Begin[3]}x","link":"%{VSL:Link[3]}x"` +
	`,"start":"%{VSL:Timestamp:Start[1]}x","t_start":"%{VSL:Timestamp:Start[2]}x","t_fetch":"%{VSL:Timestamp:Fetch[2]}x"` +
	`,"t_connected":"%{VSL:Timestamp:Connected[2]}x","t_bereq":"%{VSL:Timestamp:Bereq[2]}x","t_beresp":"%{VSL:Timestamp:Beresp[2]}x"` +
	`,"t_body":"%{VSL:Timestamp:BerespBody[2]}x","t_error":"%{VSL:Timestamp:Error[2]}x","t_resp":"%{VSL:Timestamp:Resp[2]}x"` +
	`,"t_pipe":"%{VSL:Timestamp:PipeSess[2]}x","waited":"%{VSL:Timestamp:Waitinglist[3]}x"` +
	`,"status":"%s","handling":"%{Varnish:handling}x","hit_ttl":"%{VSL:Hit[2]}x","hit_busy":"%{VSL:Hit[5]}x"` +
	`,"backend":"%{VSL:BackendOpen[2]}x","conn":"%{VSL:BackendOpen[7]}x","first_status":"%{VSL:BerespStatus}x"` +
	`,"method":"%m","host":"%{Host}i","path":"%U"` +
	`,"fetch_error":"%{VSL:FetchError}x","vcl_error":"%{VSL:VCL_Error}x","error":"%{VSL:Error}x"` +
	`,"budget":"%{VCL_Log:retry_budget}x","no_retry":"%{X-No-Retry}o"` +
	`,"attempt":"%{X-Envoy-Attempt-Count}i","id":"%{X-Request-Id}i","key":"%{Idempotency-Key}i"}`

// VinylRetryFormat is [RetryFormat] for vinylncsa -b -c, of Vinyl Cache 9. Its lines are the same.
var VinylRetryFormat = strings.ReplaceAll(RetryFormat, "%{Varnish:", "%{Vinyl:")

// DefaultFormat is what varnishncsa writes when it is given no format.
const DefaultFormat = `%h %l %u %t "%r" %s %b "%{Referer}i" "%{User-agent}i"`

// LogFormat is the format name of varnishlog's output, in any grouping.
const LogFormat = "varnishlog"
