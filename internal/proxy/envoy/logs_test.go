package envoy_test

import (
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"

	"retry-exporter/internal/proxy/proxytest"
	"retry-exporter/internal/proxyconf"
)

// buildBootstrap puts the fields of a connection manager on line 2 of a bootstrap.
func buildBootstrap(fields string) proxytest.Files {
	return proxytest.Files{"main": "static_resources: {listeners: [{access_log: [" + buildFileLog("/connections", "") +
		"], filter_chains: [{filters: [{typed_config: {'@type': a.HttpConnectionManager,\n" + fields + "}}]}]}]}"}
}

func buildFileLog(path, format string) string {
	if format != "" {
		format = fmt.Sprintf(", log_format: {text_format_source: {inline_string: %q}}", format+"\n")
	}
	return fmt.Sprintf("{typed_config: {path: %s%s}}", path, format)
}

func TestEnvoyLogs(t *testing.T) {
	const attemptCountFormat, logTypeFormat = "%UPSTREAM_REQUEST_ATTEMPT_COUNT%", "%ACCESS_LOG_TYPE%"
	buildAccessLog := func(logs string) string { return "access_log: [" + logs + "]," }
	buildUpstreamLog := func(log string) string { return "http_filters: [{typed_config: {upstream_log: [" + log + "]}}]" }
	for _, testCase := range []struct {
		name, fields string
		expected     []proxyconf.Log
		warnings     []string
	}{
		{"none", "access_log: [{typed_config: {'@type': a.HttpGrpcAccessLogConfig}}]", nil, []string{"main:1 no file or stdout"}},
		{"stdout", "access_log: [{typed_config: {'@type': a.StdoutAccessLog}}]", []proxyconf.Log{{Format: "envoy"}}, nil},
		{"stdout as a file", buildAccessLog(buildFileLog("/dev/stdout", "")), []proxyconf.Log{{Format: "envoy"}}, nil},
		{"the higher rank", buildAccessLog(buildFileLog("/a", "") + "," + buildFileLog("/b", attemptCountFormat)), []proxyconf.Log{{Path: "/b", Format: attemptCountFormat}}, nil},
		{"JSON in camel case", `"accessLog": [{"typedConfig": {"path": "/a", "logFormat": {"jsonFormat": {"zKey": "%REQ(\"A\")%", "n": {"b": 1}}}}}]`,
			[]proxyconf.Log{{Path: "/a", Format: `{"zKey":"%REQ(\"A\")%","n":{"b":1}}`}}, nil},
		{"the old field", `access_log: [{config: {path: /a, format: "%A%\n"}}]`, []proxyconf.Log{{Path: "/a", Format: "%A%"}}, nil},
		{"anchors", `!ignore a: &a {path: /a, format: "%A%\n"}, access_log: [{typed_config: {<<: *a, path: /b}}]`, []proxyconf.Log{{Path: "/b", Format: "%A%"}}, nil},
		{"no newline", `access_log: [{config: {path: /a, format: '%A%\n'}}]`, []proxyconf.Log{{Path: "/a", Format: `%A%\n`}}, []string{"main:2 newline"}},
		{"relative", buildAccessLog(buildFileLog("a.log", "")), []proxyconf.Log{{Path: "DIR/a.log", Format: "envoy"}}, []string{"main:2 working directory"}},
		{"a sample", "access_log: [{typed_config: {path: /a}, filter: {and_filter: {filters: [{runtime_filter: {}}]}}}]",
			[]proxyconf.Log{{Path: "/a", Format: "envoy"}}, []string{"main:2 runtime_filter samples"}},
		{"unfiltered before errors only", buildAccessLog(`{config: {path: /a, format: "rich\n"}, filter: {status_code_filter: {}}},` + buildFileLog("/b", "")), []proxyconf.Log{{Path: "/b", Format: "envoy"}}, nil},
		{"no health checks", "access_log: [{typed_config: {path: /a}, filter: {not_health_check_filter: {}}}]", []proxyconf.Log{{Path: "/a", Format: "envoy"}}, nil},
		{"repeats", buildAccessLog(buildFileLog("/a", "")) + "access_log_options: {access_log_flush_interval: 1s}", []proxyconf.Log{{Path: "/a", Format: "envoy"}}, []string{"main:2 more than once"}},
		{"typed repeats", buildAccessLog(buildFileLog("/a", logTypeFormat)) + "access_log_options: {flush_access_log_on_new_request: true}", []proxyconf.Log{{Path: "/a", Format: logTypeFormat}}, nil},
		{"attempts that the access log counts", buildAccessLog(buildFileLog("/a", attemptCountFormat)) + buildUpstreamLog(buildFileLog("/u", "")), []proxyconf.Log{{Path: "/a", Format: attemptCountFormat}}, nil},
		{"attempts that it does not", buildAccessLog(buildFileLog("/a", "")) + buildUpstreamLog(buildFileLog("/u", "")), []proxyconf.Log{{Path: "/u", Format: "envoy", PerAttempt: true}}, nil},
		{"both in one typed log", buildAccessLog(buildFileLog("/a", logTypeFormat)) + buildUpstreamLog(buildFileLog("/a", logTypeFormat)), []proxyconf.Log{{Path: "/a", Format: logTypeFormat}}, nil},
		{"both in one log", buildAccessLog(buildFileLog("/a", "")) + buildUpstreamLog(buildFileLog("/a", "")), []proxyconf.Log{{Path: "/a", Format: "envoy"}}, []string{"main:2 counted twice"}},
	} {
		t.Run(testCase.name, func(t *testing.T) {
			discovery := buildBootstrap(testCase.fields).DiscoverLogs(t, "")
			if diff := cmp.Diff(testCase.expected, discovery.Logs); diff != "" {
				t.Error(diff)
			}
			proxytest.AssertWarnings(t, discovery.Warnings, testCase.warnings...)
		})
	}
}

func TestEnvoyDynamicResources(t *testing.T) {
	listener := "{'@type': a.HttpConnectionManager, rds: {config_source: {ads: {}}},\n" +
		"access_log: [{typed_config: {path: /a, log_format: {text_format_source: {filename: format}}}}]}"
	discovery := proxytest.Files{
		"main": "dynamic_resources: {lds_config: {path_config_source: {path: lds}}}", "lds": "resources:\n- " + listener, "format": "%A%\r\n",
	}.DiscoverLogs(t, "")
	if diff := cmp.Diff([]proxyconf.Log{{Path: "/a", Format: "%A%"}}, discovery.Logs); diff != "" {
		t.Error(diff)
	}
	proxytest.AssertWarnings(t, discovery.Warnings, "lds:2 control plane")

	dump := "configs:\n- bootstrap: {dynamic_resources: {lds_config: {ads: {}}}}\n- '@type': a.HttpConnectionManager\n  rds: {}\n  access_log: [" + buildFileLog("/a", "") + "]"
	if discovery := (proxytest.Files{"main": dump}).DiscoverLogs(t, ""); proxytest.JoinPaths(discovery.Logs) != `"/a"` || discovery.Warnings != nil {
		t.Errorf("a config dump: %+v", discovery)
	}
}
