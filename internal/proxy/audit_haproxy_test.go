package proxy_test

import "retry-exporter/internal/audit"

const safeHAProxy = `defaults
  mode http
  timeout connect 1s
  timeout client 30s
  timeout server 2s
  retries 1
  option redispatch
  retry-on conn-failure 503

frontend web
  bind 127.0.0.1:8080
  default_backend app
  #FRONTEND

backend app
  #BACKEND
  http-request disable-l7-retry if !METH_GET
  default-server maxconn 16 check
  server one 127.0.0.1:8081
  server two 127.0.0.1:8082
`

const haproxyGuard = "http-request disable-l7-retry if !METH_GET"

var haproxySuite = suite{name: "haproxy", proxyName: "haproxy", safeConfig: safeHAProxy, examples: []example{
	{id: audit.TooManyRetries, trigger: edits{"retries 1", "retries 3"}, nearMiss: edits{"#BACKEND", "retries 2"}, lineText: "retries 3", messageText: "4 attempts"},
	{id: audit.TooManyRetries, trigger: edits{"retries 1", "", "retry-on conn-failure 503", ""}, nearMiss: edits{"#BACKEND", "retry-on none"}, lineText: "backend app", messageText: "4 connects"},
	{id: audit.ShortTimeoutRetries, trigger: edits{"retries 1", "retries 2", "conn-failure 503", "all-retryable-errors"}, nearMiss: edits{"server 2s", "server 10000"}, lineText: "retry-on", messageText: "over 2s is sent 3 times"},
	{id: audit.NoTryTimeout, trigger: edits{"timeout server 2s", ""}, nearMiss: edits{"#BACKEND", "timeout server 1m"}, lineText: "backend app", messageText: "no timeout server"},
	{id: audit.NonIdempotentRetry, trigger: edits{haproxyGuard, ""}, nearMiss: edits{"#FRONTEND", haproxyGuard}, lineText: "retry-on", messageText: "POST or PATCH"},
	{id: audit.NonIdempotentRetry, trigger: edits{"!METH_GET", "METH_POST"}, nearMiss: edits{"METH_POST", "METH_POST || { method PATCH }"}, lineText: "retry-on", messageText: "a PATCH"},
	{id: audit.NonIdempotentRetry, trigger: edits{"#BACKEND", "acl writes method POST PATCH", "!METH_GET", "writes { path_beg /api }"},
		nearMiss: edits{"{ path_beg /api }", "!{ req.hdr(Idempotency-Key) -m found }"}, lineText: "retry-on"},
	{id: audit.UnretryableStatus, trigger: edits{"503", "503 404"}, nearMiss: edits{"404", "425"}, lineText: "retry-on", messageText: "404"},
	{id: audit.SameHost, trigger: edits{"#BACKEND", "no option redispatch"}, nearMiss: edits{"retries 1", "retries 0"}, lineText: "backend app"},
	{id: audit.SameHost, trigger: edits{"#BACKEND", "balance source"}, nearMiss: edits{"balance source", "balance source\nhash-type consistent"}, lineText: "balance"},
	{id: audit.SingleHost, trigger: edits{":8082", ":8082 backup"}, nearMiss: edits{"server one", "server-template one 1-2"}, lineText: "backend app"},
	{id: audit.NoBudget, nearMiss: edits{" 503", ""}, lineText: "retry-on"},
	{id: audit.NoBackOff, nearMiss: edits{" if !METH_GET", ""}, lineText: "retry-on"},
	{id: audit.NoConcurrencyCap, trigger: edits{" maxconn 16", "", ":8081", ":8081 maxconn 8"}, nearMiss: edits{"mode http", "mode http\ndefault-server maxconn 8"}, lineText: "server two"},
	{id: audit.NoBreaker, trigger: edits{":8082", ":8082 no-check"}, nearMiss: edits{"no-check", ""}, lineText: "server two"},
	{id: audit.NotAudited, trigger: edits{"#BACKEND", ".if defined(A)\nretries 2\n.else\nretries 9\n.endif"}, nearMiss: edits{".if defined(A)", "", ".else", "", ".endif", ""}, lineText: ".if"},
	{id: audit.UnusedWaiver, trigger: edits{"#BACKEND", "# retry-exporter: waive no-breaker\nretries 1"}, nearMiss: edits{"retry-exporter:", ""}, lineText: "waive"},
}}
