//go:build e2e

package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"retry-exporter/e2e/harness"
	"retry-exporter/parsers/nginx"
)

// diagnosedProxy is a real proxy that routes by Host and makes up to three attempts.
type diagnosedProxy struct {
	name, url string
	exporter  *harness.Exporter
}

// diagnosedPool is one origin behind a proxy.
type diagnosedPool struct {
	*harness.Origin
	name string
	// usesMaxFails keeps nginx's default max_fails, which is otherwise 0.
	usesMaxFails bool
	// timeout is that of one attempt, in the syntax of both proxies.
	timeout string
	// hostNames are the hosts as the proxy logs them.
	hostNames []string
	proxy     *diagnosedProxy
	load      *harness.Load
}

// defaultAttemptTimeout is long, so that a busy machine causes no timeouts.
const defaultAttemptTimeout = "30s"

func newDiagnosedPool(t *testing.T, name string, hostCount int) *diagnosedPool {
	return &diagnosedPool{name: name, timeout: defaultAttemptTimeout, Origin: harness.StartOrigin(t, harness.OriginOptions{Pool: name, Hosts: hostCount})}
}

func startDiagnosedNginx(t *testing.T, pools []*diagnosedPool) *diagnosedProxy {
	const format = `client=$remote_addr ` + nginx.RecommendedText
	var poolBlocks strings.Builder
	for _, pool := range pools {
		serverOptions := " max_fails=0"
		if pool.usesMaxFails {
			serverOptions = ""
		}
		fmt.Fprintf(&poolBlocks, "upstream %s {", pool.name)
		for _, addr := range pool.Addrs {
			fmt.Fprintf(&poolBlocks, " server %s%s;", addr, serverOptions)
		}
		fmt.Fprintf(&poolBlocks, " keepalive 16; }\nserver { listen {{listen}}; server_name %s; location / { proxy_pass http://%[1]s; proxy_read_timeout %s; } }\n",
			pool.name, pool.timeout)
		pool.hostNames = pool.Addrs
	}
	server := harness.StartNginx(t, harness.NginxOptions{Config: harness.BuildNginxConfig(fmt.Sprintf(`log_format retry '%s';
access_log {{dir}}/access.log retry;
proxy_http_version 1.1;
proxy_set_header Connection "";
proxy_set_header X-Forwarded-For $remote_addr;
proxy_next_upstream error timeout http_503;
%s`, format, &poolBlocks))})
	return startProxyExporter(t, "nginx", server.URL, filepath.Join(server.Dir, "access.log"), format)
}

const diagnosedVCL = `vcl 4.1;
import directors;
%s
sub vcl_init { %s }
sub vcl_recv { return (pass); }
sub vcl_backend_fetch { %s }
sub vcl_backend_response { if (beresp.status == 503 && bereq.retries < 2) { return (retry); } }
sub vcl_backend_error { if (bereq.retries < 2) { return (retry); } }
`

func startDiagnosedVarnish(t *testing.T, pools []*diagnosedPool) *diagnosedProxy {
	var backends, directors, routes strings.Builder
	for _, pool := range pools {
		fmt.Fprintf(&directors, "new %s = directors.round_robin();\n", pool.name)
		fmt.Fprintf(&routes, "if (bereq.http.Host == %q) { set bereq.backend = %[1]s.backend(); }\n", pool.name)
		for i, addr := range pool.Addrs {
			backendName := fmt.Sprint(pool.name, "_", i)
			backends.WriteString(harness.FormatVarnishBackend(backendName, addr, ".first_byte_timeout = "+pool.timeout+";"))
			fmt.Fprintf(&directors, "%s.add_backend(%s);\n", pool.name, backendName)
			pool.hostNames = append(pool.hostNames, backendName)
		}
	}
	server := harness.StartVarnish(t, harness.VarnishOptions{VCL: fmt.Sprintf(diagnosedVCL, &backends, &directors, &routes)})
	format := strings.TrimSpace(harness.ReadFile(t, harness.GetRepoPath(t, "deploy/varnish/varnishncsa.format"))) + ` client="%{X-Forwarded-For}i"`
	logPath := filepath.Join(harness.MakeTempDir(t), "varnish.log")
	server.LogToFile(logPath, "varnishncsa", "-b", "-c", "-F", format)
	return startProxyExporter(t, "varnish", server.URL, logPath, format)
}

// startProxyExporter starts an exporter with default privacy flags. If the test
// fails, go test -artifacts keeps the log and its format.
func startProxyExporter(t *testing.T, name, url, logPath, format string) *diagnosedProxy {
	artifactDirectory := t.ArtifactDir()
	t.Cleanup(func() {
		if t.Failed() {
			harness.WriteFile(t, filepath.Join(artifactDirectory, name+".log"), harness.ReadFile(t, logPath))
			harness.WriteFile(t, filepath.Join(artifactDirectory, name+".format"), format)
		}
	})
	return &diagnosedProxy{name, url,
		harness.StartExporter(t, harness.ExporterOptions{Args: []string{"run", "--proxy=" + name, "--format=" + format, logPath}})}
}
