package proxy_test

import "retry-exporter/internal/audit"

const safeEnvoy = `static_resources:
  listeners:
  - filter_chains:
    - filters:
      - name: http
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          route_config:
            virtual_hosts:
            - name: all
              retry_policy:
                retry_on: connect-failure,reset
                num_retries: 1
                per_try_timeout: 0.75s
                retry_back_off: {base_interval: 0.05s, max_interval: 2s}
                retry_host_predicate: [{name: envoy.retry_host_predicates.previous_hosts}]
                retriable_request_headers:
                - {name: ":method", string_match: {exact: GET}}
                #POLICY
              routes:
              - match: {prefix: /}
                #ENTRY
                route:
                  cluster: app
                  timeout: 3s
                  #ACTION
  clusters:
  - name: app
    type: STRICT_DNS
    outlier_detection: {max_ejection_percent: 50}
    #CLUSTER
    circuit_breakers:
      #BREAKERS
      thresholds:
      - max_requests: 100
        max_retries: 10
`

const (
	envoyGET   = `{name: ":method", string_match: {exact: GET}}`
	envoyHedge = "hedge_policy: {hedge_on_per_try_timeout: true}"
)

var envoySuite = suite{"envoy", "envoy", safeEnvoy, []example{
	{id: audit.TooManyRetries, trigger: edits{"num_retries: 1", "num_retries: 3"}, lineText: "num_retries", messageText: "4 times", nearMiss: edits{"num_retries: 3", "num_retries: 2"}},
	{id: audit.TooManyRetries, trigger: edits{"num_retries: 1", "numRetries: {value: 3}"}, lineText: "numRetries", nearMiss: edits{"#ACTION", "retry_policy: {num_retries: 0}"}},
	{id: audit.TooManyRetries, lineText: "num_retries: 5", otherIDs: []audit.ID{audit.SameHost}, nearMiss: edits{"num_retries: 5", "num_retries: 2"}, trigger: edits{"#CLUSTER",
		"typed_extension_protocol_options: {http: {retry_policy: {retry_on: connect-failure, num_retries: 5}}}"}},
	{id: audit.ShortTimeoutRetries, trigger: edits{"num_retries: 1", "num_retries: 2", "max_retries: 10", "max_retries: 4294967295"}, lineText: "per_try_timeout",
		otherIDs: []audit.ID{audit.LargeBudget}, nearMiss: edits{",reset", ""}},
	{id: audit.NonIdempotentRetry, trigger: edits{"- " + envoyGET, "", ",reset", ",resource-exhausted"}, lineText: "retry_on", messageText: "gRPC", nearMiss: edits{"max_retries: 10", "max_retries: 0"}},
	{id: audit.NoTryTimeout, trigger: edits{"per_try_timeout: 0.75s", ""}, lineText: "retry_policy", nearMiss: edits{",reset", ""}},
	{id: audit.InconsistentTimeouts, trigger: edits{"timeout: 3s", "timeout: 1.4s"}, lineText: "1.4s", nearMiss: edits{"1.4s", "1.5s"}},
	{id: audit.InconsistentTimeouts, trigger: edits{"timeout: 3s", "", "0.75s", "8s"}, lineText: "per_try", messageText: "15s", nearMiss: edits{"#ACTION", "timeout: 0s"}},
	{id: audit.NonIdempotentRetry, trigger: edits{"- " + envoyGET, ""}, lineText: "retry_on", messageText: "on reset", nearMiss: edits{",reset", ",reset-before-request"}},
	{id: audit.NonIdempotentRetry, trigger: edits{"- " + envoyGET, ""}, lineText: "retry_on", nearMiss: edits{"{prefix: /}", "{prefix: /, headers: [" + envoyGET + "]}"}},
	{id: audit.NonIdempotentRetry, trigger: edits{"{exact: GET}", `{safe_regex: {regex: "GET|P.*"}}`}, lineText: "retry_on", nearMiss: edits{"P.*", "PUT"}},
	{id: audit.NonIdempotentRetry, trigger: edits{"{exact: GET}", "{exact: POST}, invert_match: true"}, lineText: "retry_on", nearMiss: edits{"exact: POST", `safe_regex: {regex: "P.*|LOCK|CONNECT"}`}},
	{id: audit.NonIdempotentRetry, trigger: edits{"{exact: GET}", "{prefix: P}"}, lineText: "retry_on", nearMiss: edits{"prefix: P", "prefix: PU"}},
	{id: audit.NonIdempotentRetry, trigger: edits{"#POLICY", "- {name: x-any, present_match: true}"}, lineText: "retry_on", nearMiss: edits{"x-any", "Idempotency-Key"}},
	{id: audit.UnretryableStatus, trigger: edits{",reset", ",5xx"}, lineText: "retry_on", messageText: "501 or 505", nearMiss: edits{"5xx", "gateway-error"}},
	{id: audit.UnretryableStatus, trigger: edits{",reset", ",retriable-status-codes", "#POLICY", "retriable_status_codes: [404, 503]"}, lineText: "[404", nearMiss: edits{"404", "408"}},
	{id: audit.UnretryableStatus, trigger: edits{",reset", ",retriable-status-codes", "#POLICY", "retriable_status_codes: [429]\n                #POLICY"}, lineText: "[429",
		nearMiss: edits{"#POLICY", "rate_limited_retry_back_off: {reset_headers: [{name: Retry-After}]}"}},
	{id: audit.SameHost, trigger: edits{"previous_hosts", "omit_canary_hosts"}, lineText: "retry_policy", nearMiss: edits{"STRICT", "LOGICAL"}},
	{id: audit.SingleHost, trigger: edits{"type: STRICT_DNS", "load_assignment: {endpoints: [{lb_endpoints: [{}]}]}"}, lineText: "retry_policy", nearMiss: edits{"[{}]", "[{}, {}]"}},
	{id: audit.NoBudget, trigger: edits{"max_retries: 10", ""}, lineText: "max_requests", nearMiss: edits{"num_retries: 1", "num_retries: 0"}},
	{id: audit.NoBudget, trigger: edits{"#ACTION", "priority: HIGH"}, lineText: "- name: app", otherIDs: []audit.ID{audit.NoConcurrencyCap}, nearMiss: edits{"max_retries: 10", "max_retries: 10\n        priority: HIGH"}},
	{id: audit.LargeBudget, trigger: edits{"max_retries: 10", "max_retries: 11"}, lineText: "max_retries", nearMiss: edits{"max_requests: 100", "max_connections: 100"}},
	{id: audit.LargeBudget, trigger: edits{"max_retries: 10", "retry_budget: {}"}, lineText: "retry_budget", messageText: "20%", nearMiss: edits{"budget: {}", "budget: {budget_percent: {value: 10.0}}"}},
	{id: audit.NoBackOff, trigger: edits{"0.05s", "0.001s"}, lineText: "base_interval", nearMiss: edits{"0.001s", "{nanos: 10000000}"}},
	{id: audit.HedgingWithRetries, trigger: edits{"#ACTION", envoyHedge, ",reset", ",gateway-error"}, lineText: "hedge_policy", nearMiss: edits{",gateway-error", ""}},
	{id: audit.HedgingWithRetries, trigger: edits{"#ACTION", envoyHedge, "num_retries: 1", "num_retries: 2"}, lineText: "hedge_policy", nearMiss: edits{"timeout: true", "timeout: false"}},
	{id: audit.NoConcurrencyCap, trigger: edits{"max_requests: 100", "max_requests: 4294967295"}, lineText: "max_requests", nearMiss: edits{"4294967295", "5000"}},
	{id: audit.NoBreaker, trigger: edits{"outlier_detection: {max_ejection_percent: 50}", ""}, lineText: "- name: app", nearMiss: edits{"#CLUSTER", "health_checks: [{}]"}},
	{id: audit.ExcessiveEjection, trigger: edits{"percent: 50", "percent: 51"}, lineText: "51", nearMiss: edits{"max_ejection_percent: 51", ""}},
	{id: audit.NoCache, lineText: "route:", nearMiss: edits{"route:", "redirect:"}},
	{id: audit.MisplacedField, trigger: edits{"#CLUSTER", "retry_policy: {retry_on: 5xx}"}, lineText: "5xx", messageText: "not a field of a cluster", nearMiss: edits{"retry_policy: {retry_on: 5xx}", "metadata: {retry_policy: {}}"}},
	{id: audit.MisplacedField, trigger: edits{"#ENTRY", "retry_policy: {retry_on: 5xx}"}, lineText: "5xx", nearMiss: edits{"retry_policy: {retry_on: 5xx}", "typed_per_filter_config: {jwt: {retry_policy: {}}}"}},
	{id: audit.MisplacedField, trigger: edits{"static_resources:", "retry_policy: {retry_on: 5xx}\nstatic_resources:"}, lineText: "5xx", nearMiss: edits{"retry_policy: {retry_on: 5xx}", `!ignore retry_policy: {}`}},
	{id: audit.MisplacedField, trigger: edits{"#BREAKERS", "max_retries: 9"}, lineText: "retries: 9", nearMiss: edits{"max_retries: 9", "per_host_thresholds: [{max_connections: 9}]"}},
	{id: audit.MisplacedField, trigger: edits{"#POLICY", "hedge_on_per_try_timeout: true"}, lineText: "hedge", nearMiss: edits{"hedge_on", "# hedge_on"}},
	{id: audit.MisplacedField, trigger: edits{"static_resources:", "clusters: [{name: b, retry_policy: {}}]\nstatic_resources:"}, lineText: "name: b", nearMiss: edits{"retry_policy: {}", "connect_timeout: 1s"}},
	{id: audit.NotAList, trigger: edits{"- max_requests", "  max_requests"}, lineText: "thresholds", nearMiss: edits{"  max_requests", "- max_requests"}},
	{id: audit.InvalidValue, trigger: edits{",reset", ",resets"}, lineText: "retry_on", messageText: "resets", nearMiss: edits{",resets", ", reset"}},
	{id: audit.InvalidValue, trigger: edits{"timeout: 3s", "timeout: 3000ms"}, lineText: "3000ms", nearMiss: edits{"3000ms", "{seconds: 3}"}},
	{id: audit.InvalidValue, trigger: edits{"base_interval: 0.05s, ", ""}, lineText: "retry_back_off", nearMiss: edits{"max_interval", "base_interval"}},
	{id: audit.InvalidValue, trigger: edits{"max_interval: 2s", "max_interval: 0.04s"}, lineText: "retry_back_off", nearMiss: edits{"0.04s", "0.05s"}},
	{id: audit.NoEffect, trigger: edits{"retry_on: connect-failure,reset", ""}, lineText: "retry_policy", nearMiss: edits{"#POLICY", "retry_on: reset"}},
	{id: audit.NoEffect, trigger: edits{"#POLICY", "retriable_status_codes: [503]"}, lineText: "[503", nearMiss: edits{",reset", ",retriable-status-codes"}},
	{id: audit.NoEffect, trigger: edits{"max_retries: 10", "max_retries: 10\n      - max_retries: 900"}, lineText: "900", nearMiss: edits{"- max_retries: 900", "- priority: HIGH"}},
	{id: audit.NotAudited, trigger: edits{"#POLICY", "num_retry: 5"}, lineText: "num_retry", nearMiss: edits{"num_retry", "host_selection_retry_max_attempts"}},
	{id: audit.NotAudited, trigger: edits{"cluster: app", "cluster: other"}, lineText: "other", nearMiss: edits{"cluster: other", "weighted_clusters: {clusters: [{name: app}]}"}},
	{id: audit.NotAudited, trigger: edits{"static_resources:", "dynamic_resources: {lds_config: {ads: {}}}\nstatic_resources:"}, lineText: "lds_config", nearMiss: edits{"lds_config", "ads_config"}},
	{id: audit.UnusedWaiver, trigger: edits{"#CLUSTER", "# retry-exporter: waive no-back-off"}, lineText: "waive", nearMiss: edits{"# retry-exporter: waive no-back-off", `alt_stat_name: "# retry-exporter: waive no-back-off"`}},
}}
