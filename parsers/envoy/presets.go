package envoy

// RetryFormat is the recommended text format, for Envoy 1.29 and later. Envoy escapes
// nothing in text, so client-controlled fields come last. Each of the three short
// headers is truncated to less than the length of the literal that follows it, so it
// cannot contain that literal.
const RetryFormat = `[%START_TIME%] type=%ACCESS_LOG_TYPE% method=%REQ(:METHOD)%` +
	` code=%RESPONSE_CODE% flags=%RESPONSE_FLAGS% details=%RESPONSE_CODE_DETAILS%` +
	` attempts=%UPSTREAM_REQUEST_ATTEMPT_COUNT% total_ms=%DURATION% rx_ms=%REQUEST_DURATION%` +
	` tx_ms=%REQUEST_TX_DURATION% first_byte_ms=%RESPONSE_DURATION%` +
	` pool_ms=%UPSTREAM_CONNECTION_POOL_READY_DURATION% host=%UPSTREAM_HOST% cluster="%UPSTREAM_CLUSTER%"` +
	` timeout_retry="%REQ(X-ENVOY-IS-TIMEOUT-RETRY):5%" attempt="%REQ(X-ENVOY-ATTEMPT-COUNT):4%"` +
	` key="%REQ(IDEMPOTENCY-KEY):4%" id="%REQ(X-REQUEST-ID):64%" path="%REQ(X-ENVOY-ORIGINAL-PATH?:PATH):256%"`

// RetryJSONFormat is the recommended JSON format, with the fields of [RetryFormat].
const RetryJSONFormat = `{"start_time":"%START_TIME%","type":"%ACCESS_LOG_TYPE%","method":"%REQ(:METHOD)%",` +
	`"code":"%RESPONSE_CODE%","flags":"%RESPONSE_FLAGS%","details":"%RESPONSE_CODE_DETAILS%",` +
	`"attempts":"%UPSTREAM_REQUEST_ATTEMPT_COUNT%","total_ms":"%DURATION%","rx_ms":"%REQUEST_DURATION%",` +
	`"tx_ms":"%REQUEST_TX_DURATION%","first_byte_ms":"%RESPONSE_DURATION%",` +
	`"pool_ms":"%UPSTREAM_CONNECTION_POOL_READY_DURATION%","host":"%UPSTREAM_HOST%","cluster":"%UPSTREAM_CLUSTER%",` +
	`"timeout_retry":"%REQ(X-ENVOY-IS-TIMEOUT-RETRY):5%","attempt":"%REQ(X-ENVOY-ATTEMPT-COUNT):4%",` +
	`"key":"%REQ(IDEMPOTENCY-KEY):4%","id":"%REQ(X-REQUEST-ID):64%","path":"%REQ(X-ENVOY-ORIGINAL-PATH?:PATH):256%"}`

// DefaultFormat is what Envoy and Contour write when no format is set.
const DefaultFormat = `[%START_TIME%] "%REQ(:METHOD)% %REQ(X-ENVOY-ORIGINAL-PATH?:PATH)% %PROTOCOL%"` +
	` %RESPONSE_CODE% %RESPONSE_FLAGS% %BYTES_RECEIVED% %BYTES_SENT% %DURATION% %RESP(X-ENVOY-UPSTREAM-SERVICE-TIME)%` +
	` "%REQ(X-FORWARDED-FOR)%" "%REQ(USER-AGENT)%" "%REQ(X-REQUEST-ID)%" "%REQ(:AUTHORITY)%" "%UPSTREAM_HOST%"`

const istioFormat = `[%START_TIME%] "%REQ(:METHOD)% %REQ(X-ENVOY-ORIGINAL-PATH?:PATH)% %PROTOCOL%"` +
	` %RESPONSE_CODE% %RESPONSE_FLAGS% %RESPONSE_CODE_DETAILS% %CONNECTION_TERMINATION_DETAILS%` +
	` "%UPSTREAM_TRANSPORT_FAILURE_REASON%" %BYTES_RECEIVED% %BYTES_SENT% %DURATION% %RESP(X-ENVOY-UPSTREAM-SERVICE-TIME)%` +
	` "%REQ(X-FORWARDED-FOR)%" "%REQ(USER-AGENT)%" "%REQ(X-REQUEST-ID)%" "%REQ(:AUTHORITY)%" "%UPSTREAM_HOST%"` +
	` %UPSTREAM_CLUSTER_RAW% %UPSTREAM_LOCAL_ADDRESS% %DOWNSTREAM_LOCAL_ADDRESS% %DOWNSTREAM_REMOTE_ADDRESS%` +
	` %REQUESTED_SERVER_NAME% %ROUTE_NAME%`

// Istio and Envoy Gateway share these key sequences.
const (
	meshResponseKeys = `"protocol":"%PROTOCOL%","response_code":"%RESPONSE_CODE%","response_flags":"%RESPONSE_FLAGS%",` +
		`"response_code_details":"%RESPONSE_CODE_DETAILS%","connection_termination_details":"%CONNECTION_TERMINATION_DETAILS%",` +
		`"upstream_transport_failure_reason":"%UPSTREAM_TRANSPORT_FAILURE_REASON%",` +
		`"bytes_received":"%BYTES_RECEIVED%","bytes_sent":"%BYTES_SENT%","duration":"%DURATION%",`
	meshAddressKeys = `"upstream_local_address":"%UPSTREAM_LOCAL_ADDRESS%","downstream_local_address":"%DOWNSTREAM_LOCAL_ADDRESS%",` +
		`"downstream_remote_address":"%DOWNSTREAM_REMOTE_ADDRESS%","requested_server_name":"%REQUESTED_SERVER_NAME%",`
)

const (
	istioJSONFormat = istioJSONKeys + `}`
	// istioAttemptsJSONFormat keeps every default key, so that log pipelines need no change.
	istioAttemptsJSONFormat = istioJSONKeys + `,"upstream_request_attempt_count":"%UPSTREAM_REQUEST_ATTEMPT_COUNT%","grpc_status":"%GRPC_STATUS%"}`
)

const istioJSONKeys = `{"start_time":"%START_TIME%","method":"%REQ(:METHOD)%","path":"%REQ(X-ENVOY-ORIGINAL-PATH?:PATH)%",` +
	meshResponseKeys +
	`"upstream_service_time":"%RESP(X-ENVOY-UPSTREAM-SERVICE-TIME)%","x_forwarded_for":"%REQ(X-FORWARDED-FOR)%",` +
	`"user_agent":"%REQ(USER-AGENT)%","request_id":"%REQ(X-REQUEST-ID)%","authority":"%REQ(:AUTHORITY)%",` +
	`"upstream_host":"%UPSTREAM_HOST%","upstream_cluster":"%UPSTREAM_CLUSTER_RAW%",` +
	meshAddressKeys + `"route_name":"%ROUTE_NAME%"`

// gatewayFormat keeps the key order of the text template that Envoy Gateway
// used up to 1.3.0, whose lines are not always valid JSON.
const gatewayFormat = `{"start_time":"%START_TIME%","method":"%REQ(:METHOD)%","x-envoy-origin-path":"%REQ(X-ENVOY-ORIGINAL-PATH?:PATH)%",` +
	meshResponseKeys +
	`"x-envoy-upstream-service-time":"%RESP(X-ENVOY-UPSTREAM-SERVICE-TIME)%","x-forwarded-for":"%REQ(X-FORWARDED-FOR)%",` +
	`"user-agent":"%REQ(USER-AGENT)%","x-request-id":"%REQ(X-REQUEST-ID)%",":authority":"%REQ(:AUTHORITY)%",` +
	`"upstream_host":"%UPSTREAM_HOST%","upstream_cluster":"%UPSTREAM_CLUSTER%",` +
	meshAddressKeys + `"route_name":"%ROUTE_NAME%"}`

const contourJSONFormat = `{"@timestamp":"%START_TIME%","authority":"%REQ(:AUTHORITY)%",` +
	`"bytes_received":"%BYTES_RECEIVED%","bytes_sent":"%BYTES_SENT%","duration":"%DURATION%","method":"%REQ(:METHOD)%",` +
	`"path":"%REQ(X-ENVOY-ORIGINAL-PATH?:PATH)%","protocol":"%PROTOCOL%","request_id":"%REQ(X-REQUEST-ID)%",` +
	`"response_code":"%RESPONSE_CODE%","response_flags":"%RESPONSE_FLAGS%","uber_trace_id":"%REQ(UBER-TRACE-ID)%",` +
	`"upstream_cluster":"%UPSTREAM_CLUSTER%","upstream_host":"%UPSTREAM_HOST%",` +
	meshAddressKeys +
	`"upstream_service_time":"%RESP(X-ENVOY-UPSTREAM-SERVICE-TIME)%","user_agent":"%REQ(USER-AGENT)%",` +
	`"x_forwarded_for":"%REQ(X-FORWARDED-FOR)%","grpc_status":"%GRPC_STATUS%","grpc_status_number":"%GRPC_STATUS_NUMBER%"}`
