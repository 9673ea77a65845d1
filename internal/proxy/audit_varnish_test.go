package proxy_test

import "retry-exporter/internal/audit"

const safeVCL = `vcl 4.1;
import directors;
import std;
import vsthrottle;
import vtc;

probe default { .url = "/"; }
backend one { .host = "127.0.0.1:8081"; .max_connections = 16; .first_byte_timeout = 750ms; }
backend two { .host = "127.0.0.1:8082"; .max_connections = 32; .first_byte_timeout = 750ms; }

sub vcl_init {
  new app = directors.round_robin();
  app.add_backend(one);
  app.add_backend(two);
}
sub vcl_recv {
  set req.backend_hint = app.backend();
  #RECV
}
sub vcl_backend_fetch {
  #FETCH
}
sub again {
  if (bereq.retries < 1 && bereq.method ~ "^(GET|HEAD)$" && !vsthrottle.is_denied("app", 10, 20s)) {
    vtc.sleep(100ms * std.random(0, 1));
    return (retry);
  }
}
sub vcl_backend_response {
  if (bereq.is_bgfetch && beresp.status >= 500) {
    return (abandon);
  } elsif (beresp.status == 503) {
    call again;
  }
  set beresp.grace = 10m;
}
sub vcl_deliver {
  #DELIVER
}
`

const (
	vclRetryLimit      = "bereq.retries < 1 && "
	vclMethodCondition = `bereq.method ~ "^(GET|HEAD)$"`
	vclSleep           = "vtc.sleep(100ms * std.random(0, 1));"
	vclRestart         = `if (resp.status == 503 && req.method == "GET") { return (restart); }`
)

var vclSuite = suite{"varnish", "varnish", safeVCL, []example{
	{id: audit.UnboundedRetries, trigger: edits{vclRetryLimit, ""}, lineText: "(retry)", nearMiss: edits{"#FETCH", "if (bereq.retries >= 2) { return (abandon); }"}},
	{id: audit.UnboundedRetries, trigger: edits{vclRetryLimit, "!bereq.http.X-Again && "}, lineText: "(retry)", nearMiss: edits{vclSleep, vclSleep + ` set bereq.http.x-again = "1";`}},
	{id: audit.UnboundedRetries, trigger: edits{"< 1 &&", "< 1 ||"}, lineText: "(retry)", otherIDs: []audit.ID{audit.NonIdempotentRetry}, nearMiss: edits{"< 1 ||", "== 0 &&"}},
	{id: audit.UnboundedRetries, trigger: edits{"#DELIVER", vclRestart}, lineText: "(restart)", messageText: "max_restarts", otherIDs: []audit.ID{audit.ShortTimeoutRetries},
		nearMiss: edits{"resp.status == 503 &&", "resp.status == 302 &&"}},
	{id: audit.UnboundedRetries, trigger: edits{"#DELIVER", vclRestart}, lineText: "(restart)", otherIDs: []audit.ID{audit.ShortTimeoutRetries},
		nearMiss: edits{"resp.status == 503 &&", "resp.http.X-Rewrite &&"}},
	{id: audit.TooManyRetries, trigger: edits{"retries < 1", "retries <= 2"}, lineText: "(retry)", messageText: "4 times", nearMiss: edits{"<= 2", "< 2"}},
	{id: audit.TooManyRetries, lineText: "(retry)", messageText: "5 times", nearMiss: edits{", 0) < 6", ", 0) < 3"}, trigger: edits{
		vclRetryLimit, "std.integer(bereq.http.N, 0) < 6 && ", "#FETCH", "set bereq.http.N = std.integer(bereq.http.N, 0) + 1;"}},
	{id: audit.TooManyRetries, trigger: edits{"#DELIVER", "if (req.restarts == 0) { " + vclRestart + " }"}, lineText: "(restart)", messageText: "4 times", nearMiss: edits{"retries < 1", "retries < 0"}},
	{id: audit.NoTryTimeout, trigger: edits{"32; .first_byte_timeout = 750ms;", "32;"}, lineText: "backend two", nearMiss: edits{"#FETCH", "set bereq.first_byte_timeout = 1s;"}},
	{id: audit.NonIdempotentRetry, trigger: edits{vclMethodCondition, `bereq.method != "POST"`}, lineText: "(retry)", nearMiss: edits{`!= "POST"`, `!~ "POST|PATCH|LOCK|CONNECT"`}},
	{id: audit.NonIdempotentRetry, trigger: edits{vclMethodCondition, `bereq.method !~ "POST|PATCH"`, "#RECV", "if (req.method != \"GET\") { return (pass); }"}, lineText: "(retry)",
		messageText: "a LOCK or CONNECT can", nearMiss: edits{"return (pass);", ""}},
	{id: audit.NonIdempotentRetry, trigger: edits{vclMethodCondition, `bereq.method == "POST"`}, lineText: "(retry)", messageText: "a POST can", nearMiss: edits{"POST", "PUT"}},
	{id: audit.NonIdempotentRetry, trigger: edits{"sub vcl_deliver", "sub vcl_builtin_backend_response { if (bereq.retries < 1 && beresp.status == 502) { return (retry); } }\nsub vcl_deliver"},
		lineText: "vcl_builtin", nearMiss: edits{"vcl_builtin_backend_response", "vcl_beresp_stale"}},
	{id: audit.UnboundedRetries, trigger: edits{"sub vcl_deliver", "sub vcl_beresp_hitmiss { if (beresp.status == 502) { return (retry); } }\nsub vcl_deliver"},
		lineText: "vcl_beresp", nearMiss: edits{"vcl_beresp_hitmiss", "vcl_beresp_vary"}},
	{id: audit.UnboundedRetries, trigger: edits{"sub vcl_deliver {\n  #DELIVER", "sub vcl_builtin_deliver {\n" + vclRestart}, lineText: "(restart)", otherIDs: []audit.ID{audit.ShortTimeoutRetries},
		nearMiss: edits{"sub vcl_builtin_deliver", "sub vcl_deliver { return (deliver); }\nsub vcl_builtin_deliver"}},
	{id: audit.ShortTimeoutRetries, trigger: edits{"sub vcl_deliver", `sub vcl_backend_error { if (bereq.retries < 2 && bereq.method == "GET") { return (retry); } }` + "\nsub vcl_deliver"},
		lineText: "vcl_backend_error", messageText: "750ms is sent 3 times", nearMiss: edits{"#FETCH", "set bereq.first_byte_timeout = 30s;"}},
	{id: audit.NotAudited, trigger: edits{"sub vcl_deliver", "sub vcl_beresp_new"}, lineText: "vcl_beresp_new", isInvalid: true, nearMiss: edits{"vcl_beresp_new", "vcl_builtin_hit"}},
	{id: audit.NonIdempotentRetry, trigger: edits{vclMethodCondition, `(bereq.method == "GET" || bereq.http.Cookie)`}, lineText: "(retry)", nearMiss: edits{"Cookie", "Idempotency-Key"}},
	{id: audit.NonIdempotentRetry, trigger: edits{vclMethodCondition, "bereq.http.X-Safe", "#RECV", `if (req.method != "PUT") { set req.http.X-Safe = "1"; }`}, lineText: "(retry)", nearMiss: edits{`!= "PUT"`, `== "GET"`}},
	{id: audit.NonIdempotentRetry, trigger: edits{vclMethodCondition + " && ", ""}, lineText: "(retry)", nearMiss: edits{"#RECV", `if (req.method != "GET") { return (pipe); }`}},
	{id: audit.UnretryableStatus, trigger: edits{"status == 503", "status >= 500"}, lineText: "(retry)", messageText: "501 or 505", nearMiss: edits{"elsif (beresp.status >= 500", "elsif (beresp.status > 501 && beresp.status < 505"}},
	{id: audit.UnretryableStatus, trigger: edits{"status == 503", "status == 418"}, lineText: "(retry)", messageText: "418", nearMiss: edits{"beresp.status == 418", "beresp.http.X-Please-Retry"}},
	{id: audit.SameHost, trigger: edits{"round_robin", "fallback"}, lineText: "(retry)", nearMiss: edits{vclSleep, vclSleep + " set bereq.backend = two;"}},
	{id: audit.SingleHost, trigger: edits{"backend two {", "# {", "app.add_backend(two);", "", "round_robin", "fallback"}, lineText: "(retry)", nearMiss: edits{"return (retry);", ""}},
	{id: audit.SingleHost, trigger: edits{"backend two {", "# {", "app.add_backend(two);", ""}, lineText: "(retry)", nearMiss: edits{"status == 503", "status == 503 && false"}},
	{id: audit.NoBudget, trigger: edits{"!vsthrottle", "vsthrottle"}, lineText: "(retry)",
		nearMiss: edits{"#FETCH", `if (bereq.retries > 0 && vsthrottle.is_denied("all", 1, 1s)) { return (abandon); }`}},
	{id: audit.NoBackOff, trigger: edits{vclSleep, "", "#RECV", "vtc.sleep(1s);"}, lineText: "(retry)", nearMiss: edits{"#FETCH", "if (bereq.retries > 0) { " + vclSleep + " }"}},
	{id: audit.NoJitter, trigger: edits{"std.random(0, 1)", "bereq.retries"}, lineText: "sleep", nearMiss: edits{
		"100ms * bereq.retries", `std.duration(bereq.http.Wait + "ms", 1s)`, "#FETCH", "set bereq.http.Wait = std.random(0, 100);"}},
	{id: audit.NoConcurrencyCap, trigger: edits{".max_connections = 32;", "/* .max_connections = 32; */"}, lineText: "backend two", nearMiss: edits{"/*", "/**/", " */", ""}},
	{id: audit.NoBreaker, trigger: edits{"probe default", "probe health", "16;", "16; .probe = health;"}, lineText: "backend two", nearMiss: edits{"32;", `32; .probe = { .url = "/"; }`}},
	{id: audit.NoCache, trigger: edits{"#RECV", "return (pass);"}, lineText: "sub vcl_recv", nearMiss: edits{"return (pass);", "if (req.http.Cookie) { return (pass); }"}},
	{id: audit.NoStaleServing, trigger: edits{"10m", "0s"}, lineText: "grace", nearMiss: edits{"set beresp.grace = 0s;", "if (bereq.uncacheable) { set beresp.grace = 0s; } else { set beresp.grace = 1h; }"}},
	{id: audit.NoStaleServing, trigger: edits{"bereq.is_bgfetch &&", "!bereq.is_bgfetch &&"}, lineText: "sub vcl_backend_response", messageText: "background", nearMiss: edits{"!bereq.is_bgfetch &&", ""}},
	{id: audit.ShortGrace, trigger: edits{"10m", "4.5m"}, lineText: "grace", messageText: "4m30s", nearMiss: edits{"4.5m", "300 s"}},
	{id: audit.ShortGrace, trigger: edits{"beresp.grace = 10m", `beresp.http.Note = "set beresp.grace = 10m"`}, lineText: "sub vcl_backend_response", nearMiss: edits{"call again;\n  }", "call again; }\nset beresp.grace = beresp.ttl;"}},
	{id: audit.ShortGrace, trigger: edits{"#RECV", "set req.grace = 10s;"}, lineText: "req.grace", nearMiss: edits{"set req.grace = 10s;", "if (std.healthy(req.backend_hint)) { set req.grace = 10s; }"}},
	{id: audit.NoCoalescing, trigger: edits{"#RECV", "set req.hash_ignore_busy = true;"}, lineText: "ignore_busy", nearMiss: edits{"set req.hash_ignore_busy = true;", "if (req.http.Via) { set req.hash_ignore_busy = true; }"}},
	{id: audit.NotAudited, trigger: edits{"retries < 1", "retries < std.integer(bereq.http.Max, 1)"}, lineText: "(retry)", nearMiss: edits{"if (bereq.retries <", "if (bereq.retries < 2 && bereq.retries <"}},
	{id: audit.NotAudited, trigger: edits{"#RECV", "C{ if (1) { }C"}, lineText: "C{", isInvalid: true, nearMiss: edits{"C{ if (1) { }C", `std.log({"C{ "return (restart);" }C"});`}},
	{id: audit.NotAudited, trigger: edits{"sub vcl_deliver", "sub vcl_fetch"}, lineText: "vcl_fetch", isInvalid: true, nearMiss: edits{"sub vcl_fetch", "sub vcl_synth"}},
	{id: audit.UnusedWaiver, trigger: edits{"#RECV", "// retry-exporter: waive no-jitter"}, lineText: "waive", nearMiss: edits{"// retry-exporter: waive no-jitter", `std.log("retry-exporter: waive no-jitter");`}},
}}
