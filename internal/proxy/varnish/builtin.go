package varnish

import (
	"sync"

	"retry-exporter/internal/proxyconf"
)

// builtinControlFlow models the calls and returns of the built-in VCL of Varnish 7 to 9. A user's
// subroutine runs before the built-in one of the same name.
const builtinControlFlow = `
sub vcl_recv { call vcl_builtin_recv; return (hash); }
sub vcl_builtin_recv { call vcl_req_host; call vcl_req_method; call vcl_req_authorization; call vcl_req_cookie; }
sub vcl_req_host {}
sub vcl_req_method {
	if (req.method !~ "^(GET|HEAD|PUT|POST|TRACE|OPTIONS|DELETE|PATCH)$") { return (pipe); }
	if (req.method !~ "^(GET|HEAD)$") { return (pass); }
}
sub vcl_req_authorization { if (req.http.authorization) { return (pass); } }
sub vcl_req_cookie { if (req.http.cookie) { return (pass); } }
sub vcl_miss { call vcl_builtin_miss; return (fetch); }
sub vcl_pass { call vcl_builtin_pass; return (fetch); }
sub vcl_deliver { call vcl_builtin_deliver; return (deliver); }
sub vcl_synth { call vcl_builtin_synth; return (deliver); }

sub vcl_backend_fetch { call vcl_builtin_backend_fetch; return (fetch); }
sub vcl_backend_refresh { call vcl_builtin_backend_refresh; return (merge); }
sub vcl_builtin_backend_refresh { call vcl_refresh_valid; call vcl_refresh_conditions; call vcl_refresh_status; }
sub vcl_backend_response { call vcl_builtin_backend_response; return (deliver); }
sub vcl_builtin_backend_response {
	call vcl_beresp_range;
	if (bereq.uncacheable) { return (deliver); }
	call vcl_beresp_stale; call vcl_beresp_cookie; call vcl_beresp_control; call vcl_beresp_vary;
}
sub vcl_beresp_stale { if (beresp.ttl <= 0s) { call vcl_beresp_hitmiss; } }
sub vcl_beresp_cookie { if (beresp.http.set-cookie) { call vcl_beresp_hitmiss; } }
sub vcl_beresp_control { if (beresp.http.cache-control) { call vcl_beresp_hitmiss; } }
sub vcl_beresp_vary { if (beresp.http.vary) { call vcl_beresp_hitmiss; } }
sub vcl_beresp_hitmiss { return (deliver); }
sub vcl_backend_error { call vcl_builtin_backend_error; return (deliver); }
`

var getBuiltinVCL = sync.OnceValue(func() *Config {
	builtin, err := Parse(proxyconf.NewLoader("builtin.vcl"), builtinControlFlow)
	if err != nil {
		panic(err)
	}
	return builtin
})
