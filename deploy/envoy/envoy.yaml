# An Envoy that cannot feed a retry storm. Needs Envoy 1.29 or later.
# docs/safe-configs.md explains each control and how to size it.
# Run with --file-flush-interval-msec 1000, or the log arrives every 10 s.

admin:
  address:
    socket_address: {address: 127.0.0.1, port_value: 9901}

# retry-exporter mitigate writes to this layer.
layered_runtime:
  layers:
    - name: admin
      admin_layer: {}

static_resources:
  listeners:
    - name: http
      address:
        socket_address: {address: 0.0.0.0, port_value: 8080}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: http
                # Drops x-envoy-max-retries and its kin when an outside client sends them.
                use_remote_address: true
                access_log:
                  - name: envoy.access_loggers.file
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.access_loggers.file.v3.FileAccessLog
                      path: /var/log/envoy/retry.log
                      log_format:
                        text_format_source:
                          inline_string: |
                            [%START_TIME%] type=%ACCESS_LOG_TYPE% method=%REQ(:METHOD)% code=%RESPONSE_CODE% flags=%RESPONSE_FLAGS% details=%RESPONSE_CODE_DETAILS% attempts=%UPSTREAM_REQUEST_ATTEMPT_COUNT% total_ms=%DURATION% rx_ms=%REQUEST_DURATION% tx_ms=%REQUEST_TX_DURATION% first_byte_ms=%RESPONSE_DURATION% pool_ms=%UPSTREAM_CONNECTION_POOL_READY_DURATION% host=%UPSTREAM_HOST% cluster="%UPSTREAM_CLUSTER%" timeout_retry="%REQ(X-ENVOY-IS-TIMEOUT-RETRY):5%" attempt="%REQ(X-ENVOY-ATTEMPT-COUNT):4%" key="%REQ(IDEMPOTENCY-KEY):4%" id="%REQ(X-REQUEST-ID):64%" path="%REQ(X-ENVOY-ORIGINAL-PATH?:PATH):256%"
                http_filters:
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
                route_config:
                  virtual_hosts:
                    - name: app
                      domains: ["*"]
                      # Lets the next tier's log tell a retry from a first try.
                      include_request_attempt_count: true
                      routes:
                        - match: {prefix: /}
                          route:
                            cluster: app
                            timeout: 2s
                            retry_policy:
                              # Only a missing answer is retried; reset covers a timed-out try.
                              # Envoy cannot exempt an answer marked X-No-Retry from 5xx.
                              retry_on: connect-failure,refused-stream,reset
                              num_retries: 1
                              per_try_timeout: 0.75s
                              retry_back_off: {base_interval: 0.05s, max_interval: 2s}
                              retriable_request_headers:
                                - name: ":method"
                                  string_match:
                                    safe_regex: {regex: "GET|HEAD|OPTIONS"}
                              retry_host_predicate:
                                - name: envoy.retry_host_predicates.previous_hosts
                                  typed_config:
                                    "@type": type.googleapis.com/envoy.extensions.retry.host.previous_hosts.v3.PreviousHostsPredicate
                              host_selection_retry_max_attempts: 3

  clusters:
    - name: app
      type: STATIC
      connect_timeout: 0.25s
      load_assignment:
        cluster_name: app
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: {address: 192.0.2.21, port_value: 8080}
              - endpoint:
                  address:
                    socket_address: {address: 192.0.2.22, port_value: 8080}
      circuit_breakers:
        thresholds:
          # The concurrency cap, for the whole cluster.
          - max_connections: 32
            max_requests: 32
            max_pending_requests: 32
            # Retries under way, as a share of the requests under way.
            retry_budget:
              budget_percent: {value: 5}
              min_retry_concurrency: 1
      outlier_detection:
        consecutive_5xx: 10
        interval: 5s
        base_ejection_time: 5s
        max_ejection_time: 15s
        max_ejection_percent: 50
