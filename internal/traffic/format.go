package traffic

import (
	"strconv"
	"strings"
	"time"

	envoylog "retry-exporter/parsers/envoy"
	haproxylog "retry-exporter/parsers/haproxy"
	nginxlog "retry-exporter/parsers/nginx"
	varnishlog "retry-exporter/parsers/varnish"
)

// Format is a log format in which the model's requests can be written.
type Format struct {
	Name string
	// Proxy and Flag are the values of --proxy and --format that parse it.
	Proxy, Flag string

	// line writes an entry, without the trailing line feed.
	line writer
}

// The recommended formats.
var (
	Nginx       = Format{"nginx-retry", nginx, "nginx-retry", newNginxWriter(nginxlog.RecommendedText, false)}
	NginxJSON   = Format{"nginx-retry-json", nginx, "nginx-retry-json", newNginxWriter(nginxlog.RecommendedJSON, true)}
	Envoy       = Format{"envoy-retry", envoy, "envoy-retry", newEnvoyWriter(envoylog.RetryFormat)}
	EnvoyJSON   = Format{"envoy-retry-json", envoy, "envoy-retry-json", newEnvoyJSONWriter(envoylog.RetryJSONFormat)}
	Varnish     = Format{"varnish-retry", varnish, "varnish-retry", newNCSAWriter(varnishlog.RetryFormat, false)}
	VarnishJSON = Format{"varnish-retry-json", varnish, "varnish-retry-json", newNCSAWriter(varnishlog.RetryJSONFormat, true)}
	HAProxy     = Format{"httplog", haproxy, haproxylog.HTTPPreset, newHAProxyWriter(haproxylog.HTTPLog)}
)

// Formats that users already have. NginxCustom is the benchmarks' baseline: the
// combined format with the upstream fields added.
var (
	NginxCustom     = Format{"nginx-text", nginx, nginxCustom, newNginxWriter(nginxCustom, false)}
	NginxCustomJSON = Format{"nginx-json", nginx, "log_format j escape=json '" + nginxCustomJSON + "';", newNginxWriter(nginxCustomJSON, true)}
	NginxLTSV       = Format{"nginx-ltsv", nginx, nginxLTSV, newNginxWriter(nginxLTSV, false)}
	IngressNginx    = Format{"ingress-nginx", nginx, "ingress-nginx", newNginxWriter(ingressNginx, false)}
	Varnishlog      = Format{"varnishlog", varnish, varnishlog.LogFormat, newVarnishlogWriter()}
)

// VarnishWithClient is the recommended format with the client's address added.
var VarnishWithClient = Format{"varnish-client", varnish, varnishWithClient, newNCSAWriter(varnishWithClient, false)}

const varnishWithClient = varnishlog.RetryFormat + ` client="%{X-Forwarded-For}i"`

// ListFormats lists every format, and each wrapper once.
func ListFormats() []Format {
	return []Format{
		Nginx, NginxJSON, Envoy, EnvoyJSON, Varnish, VarnishJSON, HAProxy,
		NginxCustom, NginxCustomJSON, NginxLTSV, IngressNginx, Varnishlog, VarnishWithClient,
		WrapInCRI(NginxCustom), WrapInDocker(NginxCustom),
	}
}

const (
	nginxCustom = nginxlog.Combined + ` host=$host pool=$proxy_host rt=$request_time ua="$upstream_addr" us="$upstream_status"` +
		` uct="$upstream_connect_time" uht="$upstream_header_time" urt="$upstream_response_time" cs=$upstream_cache_status`
	nginxCustomJSON = `{"remote_addr":"$remote_addr","remote_user":"$remote_user","time_local":"$time_local","request":"$request",` +
		`"status":"$status","body_bytes_sent":"$body_bytes_sent","http_referer":"$http_referer","http_user_agent":"$http_user_agent",` +
		`"host":"$host","proxy_host":"$proxy_host","request_time":"$request_time","upstream_addr":"$upstream_addr",` +
		`"upstream_status":"$upstream_status","upstream_connect_time":"$upstream_connect_time",` +
		`"upstream_header_time":"$upstream_header_time","upstream_response_time":"$upstream_response_time",` +
		`"upstream_cache_status":"$upstream_cache_status"}`
	nginxLTSV = "time:$time_local\thost:$remote_addr\treq:$request\tstatus:$status\tsize:$body_bytes_sent" +
		"\treferer:$http_referer\tua:$http_user_agent\tvhost:$host\tpool:$proxy_host\treqtime:$request_time" +
		"\tupstream:$upstream_addr\tustatus:$upstream_status\tconnect:$upstream_connect_time" +
		"\theader:$upstream_header_time\tapptime:$upstream_response_time\tcache:$upstream_cache_status"
)

// ingressNginx has no canary upstream, whose name is then empty rather than unset.
var ingressNginx = strings.Replace(nginxlog.Ingress, "$proxy_alternative_upstream_name", "", 1)

// WrapInCRI wraps the single-line format f as in a Kubernetes node's log files.
func WrapInCRI(f Format) Format {
	return f.wrapLine("cri", appendWrapperTime, writeLiteral(" stdout F "), f.line)
}

// WrapInDocker wraps the single-line format f as Docker's json-file driver does.
func WrapInDocker(f Format) Format {
	// Go and JSON quote the model's characters identically.
	appendQuoted := func(b []byte, e *entry) []byte { return strconv.AppendQuote(b, string(f.line(b, e)[len(b):])+"\n") }
	return f.wrapLine("docker", writeLiteral(`{"log":`), appendQuoted, writeLiteral(`,"stream":"stdout","time":"`), appendWrapperTime, writeLiteral(`"}`))
}

// WrapInSyslog prefixes the single-line format f with Nginx's syslog header. The line
// feed terminates a message on TCP.
func WrapInSyslog(f Format) Format {
	appendTimestamp := func(b []byte, e *entry) []byte { return e.loggedAt.AppendFormat(b, time.Stamp) }
	return f.wrapLine("syslog", writeLiteral("<190>"), appendTimestamp, writeLiteral(" edge1 "+f.Proxy+": "), f.line)
}

func (f Format) wrapLine(name string, line ...writer) Format {
	return Format{f.Name + "-" + name, f.Proxy, f.Flag, joinWriters(line...)}
}

func appendWrapperTime(b []byte, e *entry) []byte {
	return e.loggedAt.AppendFormat(b, time.RFC3339Nano)
}
