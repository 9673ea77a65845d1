//go:build e2e

package e2e

import (
	"path/filepath"
	"testing"

	"retry-exporter/e2e/harness"
	"retry-exporter/parsers/nginx"
)

func TestNginxFormatsNeedNoFlag(t *testing.T) {
	t.Parallel()
	const jsonFormat = `escape=json '{"time": "$time_iso8601", "request": "$request", "status": $status, "upstream": "$upstream_addr", "proxy_host": "$proxy_host"}'`
	for name, logs := range map[string]string{
		"fields after combined": `log_format mine '` + nginx.Combined + ` $upstream_addr $upstream_status $request_time'; access_log access.log mine;`,
		"LTSV":                  `log_format mine "time:$time_local\tstatus:$status\tupstream_addr:$upstream_addr\treq:$request"; access_log access.log mine;`,
		"two logs in one file":  `log_format mine ` + jsonFormat + `; access_log access.log combined; access_log access.log mine;`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			directory, origin := harness.MakeTempDir(t), startRetriedOrigin(t)
			exporter := harness.StartExporter(t, harness.ExporterOptions{Args: []string{"run", filepath.Join(directory, "access.log")}})
			server := harness.StartNginx(t, harness.NginxOptions{Dir: directory, Config: harness.BuildNginxConfig(logs + formatUpstreamBlock("app", origin) + `
				server {
					listen {{listen}};
					location / { proxy_pass http://app; proxy_next_upstream http_503; }
				}`)})
			sendRequests(t, server.URL, 40)
			expectOriginCounts(t, exporter, origin.Deliveries())
		})
	}
}
