package proxy_test

import (
	"regexp"
	"testing"

	"retry-exporter/internal/audit"
)

const safeIstio = `---
# Other resources are ignored.
apiVersion: v1
kind: Service
metadata: {name: cart}
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: cart, namespace: shop}
spec:
  http:
  #EARLIER
  - match: [{method: {regex: "GET|HEAD"}}]
    timeout: 3s
    retries:
      attempts: 1
      retryOn: reset,503
      perTryTimeout: 750ms
      #RETRIES
    route:
    - destination: {host: cart, subset: v1}
      #TARGET
---
apiVersion: networking.istio.io/v1beta1
kind: DestinationRule
metadata: {name: cart, namespace: shop}
spec:
  host: cart.shop.svc.cluster.local
  trafficPolicy:
    connectionPool: {http: {http2MaxRequests: 100, maxRetries: 5}}
    outlierDetection: {maxEjectionPercent: 50}
    #POLICY
  subsets:
  - name: v1
    #SUBSET
`

const istioMatch = `match: [{method: {regex: "GET|HEAD"}}]`

var istioSuite = suite{"istio", "envoy", safeIstio, []example{
	{id: audit.TooManyRetries, trigger: edits{"attempts: 1", "attempts: 3"}, lineText: "attempts", messageText: "4 times", nearMiss: edits{"attempts: 3", "attempts: 2"}},
	{id: audit.NonIdempotentRetry, trigger: edits{istioMatch, "name: all"}, lineText: "retryOn", messageText: "POST",
		nearMiss: edits{"#EARLIER", `- {match: [{method: {regex: "P.*|LOCK|CONNECT"}}], retries: {attempts: 0}, route: [{destination: {host: cart}}]}`}},
	{id: audit.NonIdempotentRetry, trigger: edits{`{regex: "GET|HEAD"}`, "{exact: POST}"}, lineText: "retryOn", nearMiss: edits{"{exact: POST}", "{exact: POST}, headers: {idempotency-key: {}}"}},
	{id: audit.NonIdempotentRetry, trigger: edits{istioMatch, "name: all", "reset,503", "unavailable"}, lineText: "retryOn", messageText: "gRPC",
		nearMiss: edits{"unavailable", "connect-failure,refused-stream,reset-before-request"}},
	{id: audit.UnretryableStatus, trigger: edits{"reset,503", "'404'"}, lineText: "retryOn", messageText: "404", nearMiss: edits{"404", "502"}},
	{id: audit.NoTryTimeout, trigger: edits{"perTryTimeout: 750ms", ""}, lineText: "retries", messageText: "retries.perTryTimeout", nearMiss: edits{"retryOn: reset,503", ""}},
	{id: audit.InconsistentTimeouts, trigger: edits{"750ms", "1m"}, lineText: "timeout: 3s", nearMiss: edits{"timeout: 3s", ""}},
	{id: audit.ShortTimeoutRetries, trigger: edits{"attempts: 1", "attempts: 2", ", maxRetries: 5", ""}, lineText: "perTryTimeout", otherIDs: []audit.ID{audit.NoBudget},
		nearMiss: edits{"#POLICY", "retryBudget: {percent: 5}"}},
	{id: audit.SameHost, trigger: edits{"#POLICY", "loadBalancer: {consistentHash: {useSourceIp: true}}"}, lineText: "retries", nearMiss: edits{"#RETRIES", "retryIgnorePreviousHosts: true"}},
	{id: audit.NoBackOff, trigger: edits{"#RETRIES", "backoff: 1ms"}, lineText: "backoff", nearMiss: edits{"1ms", "50ms"}},
	{id: audit.NoBudget, trigger: edits{"maxRetries: 5", "maxRetries: 0"}, lineText: "connectionPool", messageText: "unlimited", nearMiss: edits{"attempts: 1", "attempts: 0"}},
	{id: audit.LargeBudget, trigger: edits{"#POLICY", "retryBudget: {}"}, lineText: "retryBudget", messageText: "20%", nearMiss: edits{"Budget: {}", "Budget: {percent: 10}"}},
	{id: audit.NoConcurrencyCap, trigger: edits{"#SUBSET", "trafficPolicy: {connectionPool: {http: {maxRetries: 3}}}"}, lineText: "maxRetries: 3", nearMiss: edits{"subset: v1", "subset: v2"}},
	{id: audit.NoConcurrencyCap, trigger: edits{"#POLICY", "portLevelSettings: [{port: {number: 81}}]"}, lineText: "host: cart.shop", otherIDs: []audit.ID{audit.NoBudget},
		nearMiss: edits{"subset: v1", "port: {number: 80}"}},
	{id: audit.NoConcurrencyCap, trigger: edits{"host: cart,", "host: pay,"}, lineText: "host: pay", otherIDs: []audit.ID{audit.NoBudget}, nearMiss: edits{"host: cart.shop", `host: "*.shop`, ".local", `.local"`}},
	{id: audit.ExcessiveEjection, trigger: edits{"Percent: 50", "Percent: 100"}, lineText: "maxEjectionPercent", nearMiss: edits{"Percent: 100", "Percent: 10"}},
	{id: audit.InvalidValue, trigger: edits{"750ms", "750"}, lineText: "750", otherIDs: []audit.ID{audit.NoTryTimeout}, nearMiss: edits{"750", "0.75s"}},
	{id: audit.InvalidValue, trigger: edits{"host: cart, ", ""}, lineText: "destination", nearMiss: edits{"subset: v1", "host: cart"}},
	{id: audit.MisplacedField, trigger: edits{"#TARGET", "retries: {attempts: 9}"}, lineText: "attempts: 9", nearMiss: edits{"retries: {attempts: 9}", "weight: 100"}},
	{id: audit.NotAudited, trigger: edits{"#RETRIES", "retry_on: 5xx"}, lineText: "retry_on", nearMiss: edits{"retry_on: 5xx", "retryRemoteLocalities: true"}},
	{id: audit.NotAudited, trigger: edits{"kind: Service", "kind: EnvoyFilter"}, lineText: "EnvoyFilter", nearMiss: edits{"EnvoyFilter", "Deployment"}},
}}

const safeGateway = `apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: cart, labels: {team: shop}}
spec:
  parentRefs: [{name: edge}]
  rules:
  - name: read
    matches: [{method: GET}]
    backendRefs: [{name: cart, port: 80}]
    #RULE
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: BackendTrafficPolicy
metadata: {name: limits}
spec:
  targetRefs: [{kind: Gateway, name: edge}]
  retry:
    numRetries: 1
    retryOn: {triggers: [reset]}
    perRetry: {timeout: 750ms, backOff: {baseInterval: 50ms}}
  circuitBreaker: {maxParallelRequests: 100, maxParallelRetries: 5}
  healthCheck: {passive: {}}
#MORE
`

const gatewayRoutePolicy = `---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: BackendTrafficPolicy
metadata: {name: own}
spec: {targetRefs: [{kind: HTTPRoute, name: cart, sectionName: read}], mergeType: StrategicMerge, retry: {numRetries: 5}}`

var gatewaySuite = suite{"gateway", "envoy", safeGateway, []example{
	{id: audit.TooManyRetries, trigger: edits{"numRetries: 1", "numRetries: 3"}, lineText: "numRetries", nearMiss: edits{"#RULE", "retry: {attempts: 1}"}},
	{id: audit.TooManyRetries, trigger: edits{"#MORE", gatewayRoutePolicy}, lineText: "numRetries: 5", messageText: "6 times", nearMiss: edits{"numRetries: 5", "numRetries: 2"}},
	{id: audit.TooManyRetries, trigger: edits{"#RULE", "retry: {attempts: 4}\n    timeouts: {backendRequest: 1s}"}, lineText: "attempts", nearMiss: edits{"attempts: 4", "codes: [502]"}},
	{id: audit.NonIdempotentRetry, trigger: edits{"{method: GET}", "{method: GET}, {path: {value: /}}"}, lineText: "triggers", nearMiss: edits{"[reset]", "[connect-failure, refused-stream]"}},
	{id: audit.NonIdempotentRetry, trigger: edits{"{method: GET}", "{method: POST}", "#RULE", "retry: {}\n    timeouts: {backendRequest: 1s}"}, lineText: "retry: {}", messageText: "a POST that",
		nearMiss: edits{"POST", "POST, headers: [{name: Idempotency-Key}]"}},
	{id: audit.NonIdempotentRetry, trigger: edits{"kind: HTTPRoute", "kind: GRPCRoute", "[reset]", "[unavailable]"}, lineText: "triggers", messageText: "gRPC", nearMiss: edits{"unavailable", "refused-stream"}},
	{id: audit.NonIdempotentRetry, trigger: edits{"kind: HTTPRoute", "kind: Service"}, lineText: "triggers", nearMiss: edits{"numRetries: 1", "numRetries: 0"}},
	{id: audit.UnretryableStatus, trigger: edits{"[reset]", "[5xx]"}, lineText: "triggers", nearMiss: edits{"5xx", "gateway-error"}},
	{id: audit.InvalidValue, trigger: edits{"name: cart, port", "port"}, lineText: "backendRefs", nearMiss: edits{"port: 80", "name: cart"}},
	{id: audit.NoEffect, trigger: edits{"[reset]", "[reset], httpStatusCodes: [503]"}, lineText: "503", nearMiss: edits{"[reset]", "[retriable-status-codes]"}},
	{id: audit.InconsistentTimeouts, trigger: edits{"#RULE", "timeouts: {request: 1s}"}, lineText: "request: 1s", nearMiss: edits{"request: 1s", "request: 0s"}},
	{id: audit.LargeBudget, trigger: edits{"Retries: 5", "Retries: 1024"}, lineText: "1024", messageText: "maxParallelRequests of 100", nearMiss: edits{"1024", "1024, retryBudget: {percent: {numerator: 50, denominator: 1000}}"}},
	{id: audit.NoConcurrencyCap, trigger: edits{"#MORE", gatewayRoutePolicy, "mergeType: StrategicMerge, retry: {numRetries: 5}", "timeout: {}"}, lineText: "sectionName",
		otherIDs: []audit.ID{audit.NonIdempotentRetry}, nearMiss: edits{"timeout: {}", "mergeType: JSONMerge"}},
	{id: audit.NoConcurrencyCap, trigger: edits{"targetRefs: [{kind: Gateway, name: edge}]", "targetSelectors: [{kind: HTTPRoute, matchLabels: {team: bank}}]", "[reset]", "[connect-failure]"},
		lineText: "backendRefs", nearMiss: edits{"team: bank", "team: shop"}},
}}

// A finding on a mesh resource must not name a field of Envoy's own API, all of which have an underscore.
func TestMeshFindingsUseTheResourcesFields(t *testing.T) {
	envoyFieldPattern := regexp.MustCompile(`[a-z]_[a-z]|cluster [a-z]`)
	for _, s := range []suite{istioSuite, gatewaySuite} {
		for _, e := range s.examples {
			for _, f := range auditText(t, e.trigger.applyTo(t, s.safeConfig)).Findings {
				if f.ID != audit.NotAudited && envoyFieldPattern.MatchString(f.Message+f.Fix) {
					t.Errorf("%s: %+v", s.name, f)
				}
			}
		}
	}
}
