package proxy_test

import "retry-exporter/internal/audit"

const safeNginx = `worker_processes 4;
events {}
http {
  upstream app {
    zone app 64k;
    server 127.0.0.1:8081 max_conns=64 max_fails=20;
    server 127.0.0.1:8082 max_conns=64 max_fails=20;
  }
  proxy_cache_path cache keys_zone=pages:1m inactive=1h;
  limit_req_zone all zone=retries:32k rate=3r/s;
  proxy_connect_timeout 500ms;
  proxy_read_timeout 750ms;
  #HTTP
  server {
    proxy_next_upstream error timeout;
    proxy_next_upstream_tries 2;
    proxy_cache pages;
    proxy_cache_lock on;
    proxy_cache_use_stale error timeout updating;
    location / {
      proxy_pass http://app;
      #FIRST
    }
    #SERVER
  }
}
`

const (
	nginxTries        = "proxy_next_upstream_tries 2;"
	nginxNextUpstream = "proxy_next_upstream error timeout;"
	nginxSecondServer = "server 127.0.0.1:8082 max_conns=64 max_fails=20;"
	// nginxMoreServers makes a pool of five.
	nginxMoreServers = nginxSecondServer + "server 127.0.0.1:8083 max_conns=9 max_fails=20; server 127.0.0.1:8084 max_conns=9 max_fails=20; server 127.0.0.1:8085 max_conns=9 max_fails=20; keepalive 1;"
)

// nginxLargePoolSuite has enough servers for proxy_next_upstream_tries to have an effect.
var nginxLargePoolSuite = suite{"nginx large pool", "nginx", replaceAll(safeNginx, nginxSecondServer, nginxMoreServers, "750ms", "10s"), []example{
	{id: audit.UnboundedRetries, trigger: edits{nginxTries, ""}, lineText: "error timeout;", messageText: "every server", nearMiss: edits{nginxNextUpstream, "proxy_next_upstream non_idempotent;"}},
	{id: audit.TooManyRetries, trigger: edits{"tries 2", "tries 4"}, lineText: "tries 4", messageText: "4 times", otherIDs: []audit.ID{audit.KeepaliveResends}, nearMiss: edits{"tries 4", "tries 3"}},
	{id: audit.TooManyRetries, trigger: edits{"tries 2", "tries 9"}, lineText: "tries 9", messageText: "5 times", nearMiss: edits{"max_conns=9", "down"}},
	{id: audit.KeepaliveResends, trigger: edits{"keepalive 1", "keepalive 32"}, lineText: "keepalive", messageText: "5 times", nearMiss: edits{nginxNextUpstream, "proxy_next_upstream timeout http_503;"}},
	{id: audit.KeepaliveResends, trigger: edits{"keepalive 1;", ""}, lineText: "upstream app", messageText: "from nginx 1.29.7", nearMiss: edits{"#FIRST", "proxy_set_header Connection close;"}},
	{id: audit.ShortTimeoutRetries, trigger: edits{"tries 2", "tries 3", "timeout 10s", "timeout 1s", "error timeout;", "timeout;"}, lineText: "read_timeout", messageText: "3 times",
		nearMiss: edits{"#FIRST", "proxy_next_upstream_timeout 2s;"}},
}}

var nginxSuite = suite{"nginx", "nginx", safeNginx, []example{
	{id: audit.UnboundedRetries, trigger: edits{nginxTries, "", nginxNextUpstream, ""}, lineText: "proxy_pass", nearMiss: edits{"#HTTP", nginxTries}},
	{id: audit.UnboundedRetries, trigger: edits{"#FIRST", "proxy_next_upstream_tries 0;"}, lineText: "tries 0", nearMiss: edits{nginxSecondServer, "server 127.0.0.1:8082 down;"}},
	{id: audit.UnboundedRetries, trigger: edits{nginxTries, ""}, lineText: "error timeout;", nearMiss: edits{nginxNextUpstream, "proxy_next_upstream error off;"}},
	{id: audit.UnboundedRetries, trigger: edits{"proxy_pass http://app", "fastcgi_pass app"}, lineText: "fastcgi_pass", otherIDs: []audit.ID{audit.NoTryTimeout},
		nearMiss: edits{"#HTTP", "fastcgi_next_upstream_tries 2;"}},
	{id: audit.UnboundedRetries, trigger: edits{nginxTries, "", "http://app", "http://$pool$request_uri", "#HTTP", "map $host $pool { default app; }"},
		lineText: "error timeout;", messageText: "of app", nearMiss: edits{"#FIRST", nginxTries}},
	{id: audit.KeepaliveResends, trigger: edits{nginxSecondServer, "keepalive 8;", "tries 2", "tries 1"}, lineText: "keepalive", messageText: "9 times", nearMiss: edits{"keepalive 8", "keepalive 2"}},
	{id: audit.NonIdempotentRetry, trigger: edits{nginxSecondServer, "keepalive 1;", "error timeout;", "error non_idempotent;"}, lineText: "non_idempotent", nearMiss: edits{"#FIRST", "proxy_http_version 1.0;"}},
	{id: audit.NoTryTimeout, trigger: edits{"proxy_read_timeout 750ms;", ""}, lineText: "proxy_pass", messageText: "no proxy_read_timeout,", nearMiss: edits{"tries 2", "tries 1"}},
	{id: audit.InconsistentTimeouts, trigger: edits{"#FIRST", "proxy_next_upstream_timeout 750ms;"}, lineText: "upstream_timeout", nearMiss: edits{"upstream_timeout 750ms", "upstream_timeout 1"}},
	{id: audit.NonIdempotentRetry, trigger: edits{"error timeout;", "error timeout non_idempotent;"}, lineText: "non_idempotent",
		nearMiss: edits{"#FIRST", "limit_except GET { deny all; }"}},
	{id: audit.NonIdempotentRetry, trigger: edits{"error timeout;", "error NON_IDEMPOTENT;", "#FIRST", "if ($request_method = OPTIONS) { return 204; }"}, lineText: "NON_IDEMPOTENT",
		nearMiss: edits{"= OPTIONS", "!= GET"}},
	{id: audit.UnretryableStatus, trigger: edits{"error timeout;", "http_403 http_404 http_503;"}, lineText: "http_404", messageText: "403 or 404", nearMiss: edits{"http_403 http_404", "http_500"}},
	{id: audit.UnretryableStatus, trigger: edits{"error timeout;", "http_429;"}, lineText: "http_429", messageText: "Retry-After", nearMiss: edits{"#FIRST", nginxNextUpstream}},
	{id: audit.SameHost, trigger: edits{":8082", ":8081"}, lineText: "upstream app", nearMiss: edits{"tries 2", "tries 1"}},
	{id: audit.NoBudget, lineText: "error timeout;", nearMiss: edits{nginxNextUpstream, "proxy_next_upstream off;"}},
	{id: audit.NoBackOff, lineText: "error timeout;", nearMiss: edits{nginxSecondServer, ""}},
	{id: audit.NoConcurrencyCap, trigger: edits{"8082 max_conns=64", "8082"}, lineText: "upstream app",
		nearMiss: edits{"#HTTP", "limit_conn_zone $server_name zone=all:1m; limit_conn all 100;"}},
	{id: audit.NoConcurrencyCap, trigger: edits{"http://app", "http://127.0.0.1:9000", "#HTTP", "limit_conn_zone $binary_remote_addr zone=all:1m; limit_conn all 9;"},
		lineText: "proxy_pass", nearMiss: edits{"$binary_remote_addr", "$server_port"}},
	{id: audit.CapPerWorker, trigger: edits{"zone app 64k;", ""}, lineText: "upstream app", nearMiss: edits{"processes 4", "processes 1"}},
	{id: audit.NoBreaker, trigger: edits{"max_fails=20", "max_fails=0"}, lineText: "upstream app", nearMiss: edits{"8082 max_conns=64 max_fails=0", "8082 max_conns=64"}},
	{id: audit.MaxFailsWithShortTimeout, trigger: edits{" max_fails=20", ""}, lineText: "upstream app", nearMiss: edits{"750ms", "10s"}},
	{id: audit.NoCache, trigger: edits{"#FIRST", "proxy_cache off;"}, lineText: "proxy_pass", nearMiss: edits{"#SERVER", "location /a { proxy_pass http://app; }"}},
	{id: audit.NoStaleServing, trigger: edits{"stale error timeout", "stale error"}, lineText: "use_stale", nearMiss: edits{"#FIRST", "proxy_cache off;"}},
	{id: audit.ShortGrace, trigger: edits{"inactive=1h", "inactive=299"}, lineText: "inactive", messageText: "4m59s", nearMiss: edits{"inactive=299", "inactive=4m60s"}},
	{id: audit.NoCoalescing, trigger: edits{"proxy_cache_lock on;", ""}, lineText: "proxy_cache pages", nearMiss: edits{"#HTTP", "proxy_cache_lock on;"}},
	{id: audit.NoCoalescing, trigger: edits{" updating", ""}, lineText: "use_stale", messageText: "expired", nearMiss: edits{"#FIRST", "proxy_cache_use_stale updating error timeout;"}},
	{id: audit.NotAudited, trigger: edits{"http://app", "http://$to"}, lineText: "proxy_pass", isInvalid: true, nearMiss: edits{"#FIRST", "set $to app;"}},
	{id: audit.NotAudited, trigger: edits{"#HTTP", "include absent.conf;"}, lineText: "absent", isInvalid: true, nearMiss: edits{"absent.conf", "absent*.conf"}},
	{id: audit.NotAudited, trigger: edits{"750ms", "0.75s"}, lineText: "0.75s", isInvalid: true, nearMiss: edits{"0.75s", `"0s 750ms"`}},
	{id: audit.NotAudited, trigger: edits{"zone app 64k;", "balancer_by_lua_block { if #t > 0 then say('}') end }"}, lineText: "lua", isInvalid: true,
		nearMiss: edits{"balancer_by_lua_block { if #t > 0 then say('}') end }", "zone app 64k; # balancer_by_lua_block {"}},
	{id: audit.Fragment, trigger: edits{"worker_processes 4;\nevents {}\nhttp {", "# a site", "  }\n}\n", "}"}, lineText: "# a site", isInvalid: true,
		nearMiss: edits{"# a site", "events {} http {", "#SERVER", "}"}},
	{id: audit.UnusedWaiver, trigger: edits{"#FIRST", "# retry-exporter: waive no-such-finding"}, lineText: "waive", nearMiss: edits{"# retry-exporter", "# see retry-exporter"}},
}}

// nginxBudgetSuite retries through an error page, which can have a budget.
var nginxBudgetSuite = suite{"nginx error_page", "nginx", replaceAll(safeNginx,
	nginxNextUpstream, "proxy_next_upstream off;",
	"#FIRST", "error_page 502 504 = @retry;\n#FIRST",
	"#SERVER", "location @retry {\n"+nginxMethodGuard+"\nlimit_req zone=retries;\nproxy_pass http://app;\n#RETRY\n}\n#SERVER",
), []example{
	{id: audit.NonIdempotentRetry, trigger: edits{nginxMethodGuard, ""}, lineText: "error_page", nearMiss: edits{"@retry", "/retry"}},
	{id: audit.NonIdempotentRetry, trigger: edits{"GET|HEAD", "GET|POST"}, lineText: "error_page", nearMiss: edits{"!~", "~"}},
	{id: audit.NonIdempotentRetry, trigger: edits{"$request_method !~ ^(GET|HEAD)$", "$may = 0", "#HTTP", `map "$request_method $upstream_addr" $may { default 0; "~^(GET|POST) .*:" 1; }`},
		lineText: "error_page", nearMiss: edits{"GET|POST", "GET"}},
	{id: audit.NonIdempotentRetry, trigger: edits{nginxMethodGuard, "", "= @retry", "= $page", "#HTTP", "map $request_method $page { default @retry; PUT @fail; }"},
		lineText: "error_page", nearMiss: edits{"PUT", "POST"}},
	{id: audit.NonIdempotentRetry, trigger: edits{nginxMethodGuard, "", "error_page 502 504 = @retry;", "if ($request_method != PUT) { error_page 502 = @retry; }"},
		lineText: "error_page", nearMiss: edits{"!= PUT", "= GET"}},
	{id: audit.UnretryableStatus, trigger: edits{"502 504", "404 502", "#HTTP", "proxy_intercept_errors on;"}, lineText: "error_page", nearMiss: edits{"errors on", "errors off"}},
	{id: audit.UnretryableStatus, trigger: edits{"502 504", "418", "#HTTP", "proxy_intercept_errors on;"}, lineText: "error_page", nearMiss: edits{"#FIRST", "if ($arg_a) { return 418; }"}},
	{id: audit.TooManyRetries, trigger: edits{"proxy_next_upstream off;", ""}, lineText: "error_page", messageText: "4 times", nearMiss: edits{"#RETRY", "proxy_next_upstream off;"}},
	{id: audit.UnboundedRetries, trigger: edits{"#SERVER", "error_page 502 = @retry; recursive_error_pages on;"}, lineText: "recursive", nearMiss: edits{"pages on", "pages off"}},
	{id: audit.NoTryTimeout, trigger: edits{"proxy_connect_timeout 500ms;", ""}, lineText: "proxy_pass", nearMiss: edits{"proxy_pass http://app;\n#RETRY", "return 502;"}},
	{id: audit.NoBudget, trigger: edits{"limit_req_zone all", "limit_req_zone $binary_remote_addr"}, lineText: "location @retry", nearMiss: edits{"$binary_remote_addr", "$server_name"}},
	{id: audit.NoBudget, trigger: edits{"#RETRY", "limit_req_dry_run on;"}, lineText: "location @retry", nearMiss: edits{"run on", "run off"}},
	{id: audit.NoBudget, trigger: edits{"#FIRST", "limit_req zone=retries burst=9;"}, lineText: "burst=9", messageText: "once", nearMiss: edits{"limit_req zone=retries burst=9;", ""}},
	{id: audit.SameHost, trigger: edits{"zone app 64k;", "zone app 64k; ip_hash;"}, lineText: "error_page", nearMiss: edits{"ip_hash", "least_conn"}},
	{id: audit.TooManyRetries, trigger: edits{"proxy_next_upstream off;", ""}, lineText: "error_page", nearMiss: edits{"max_fails=20", "max_fails=1"}},
	{id: audit.SingleHost, trigger: edits{nginxSecondServer, ""}, lineText: "error_page", nearMiss: edits{"http://app;\n#RETRY", "http://127.0.0.1:9000;"}},
}}

const nginxMethodGuard = "if ($request_method !~ ^(GET|HEAD)$) { return 502; }"
