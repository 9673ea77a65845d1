# Values for Istio's istiod chart. They replace the whole mesh's format
# with envoy-retry-json, which has every signal. To keep Istio's own keys, use
# istiod-default-keys-values.yaml.
meshConfig:
  accessLogFile: /dev/stdout
  accessLogEncoding: JSON
  accessLogFormat: |
    {"start_time":"%START_TIME%","type":"%ACCESS_LOG_TYPE%","method":"%REQ(:METHOD)%","code":"%RESPONSE_CODE%","flags":"%RESPONSE_FLAGS%","details":"%RESPONSE_CODE_DETAILS%","attempts":"%UPSTREAM_REQUEST_ATTEMPT_COUNT%","total_ms":"%DURATION%","rx_ms":"%REQUEST_DURATION%","tx_ms":"%REQUEST_TX_DURATION%","first_byte_ms":"%RESPONSE_DURATION%","pool_ms":"%UPSTREAM_CONNECTION_POOL_READY_DURATION%","host":"%UPSTREAM_HOST%","cluster":"%UPSTREAM_CLUSTER%","timeout_retry":"%REQ(X-ENVOY-IS-TIMEOUT-RETRY):5%","attempt":"%REQ(X-ENVOY-ATTEMPT-COUNT):4%","key":"%REQ(IDEMPOTENCY-KEY):4%","id":"%REQ(X-REQUEST-ID):64%","path":"%REQ(X-ENVOY-ORIGINAL-PATH?:PATH):256%"}
