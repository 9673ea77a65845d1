package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"retry-exporter/internal/traffic"
)

// unsafeServer is a site whose retry policy is unsafe on the line with unsafeParameter.
const (
	unsafeParameter      = "non_idempotent"
	unsafeServerTemplate = `upstream pool%[1]d { server 10.0.%[2]d.%[3]d:8080; server 10.1.%[2]d.%[3]d:8080; }
server {
	server_name site%[1]d.example.com;
	location /static/ { root /srv; }
	location / {
		proxy_pass http://pool%[1]d;
		proxy_next_upstream error timeout ` + unsafeParameter + `;
	}
}
`
)

// measureCheck audits a config of one site for each 200 requests, and samples its log.
func (b *bench) measureCheck() (measurements []measurement, _ error) {
	for _, size := range b.listSizes() {
		log, err := b.writeSteadyLog(traffic.NginxCustom, size.requestCount)
		if err != nil {
			return measurements, err
		}
		defer log.remove()
		siteCount, path := max(size.requestCount/200, 1), filepath.Join(b.dir, "nginx.conf")
		config := buildNginxConfig(siteCount, log)
		if err := os.WriteFile(path, []byte(config), 0o600); err != nil {
			return measurements, err
		}
		o, err := b.runForMedian(getCPUTime, func() (commandResult, error) {
			o, err := b.runCommand(nil, []string{"check", "--output=json", "--proxy.config=" + path}, 1)
			return o, errors.Join(err, checkFindings(o.stdout, config))
		})
		if err != nil {
			return measurements, err
		}
		measurements = append(measurements, reportResourceUsage(fmt.Sprintf("%d sites", siteCount), 0, o))
	}
	return measurements, nil
}

func buildNginxConfig(siteCount int, log *logFile) string {
	var config strings.Builder
	fmt.Fprintf(&config, "events {}\nhttp {\nlog_format bench '%s';\naccess_log %s bench;\n", log.format.Flag, log.path)
	for i := range siteCount {
		fmt.Fprintf(&config, unsafeServerTemplate, i, i>>8&0xff, i&0xff)
	}
	return config.String() + "}\n"
}

// checkFindings requires a finding on each line of config that contains unsafeParameter.
func checkFindings(output []byte, config string) error {
	var report struct {
		Findings []struct {
			Line int `json:"line"`
		} `json:"findings"`
	}
	if err := json.Unmarshal(output, &report); err != nil {
		return err
	}
	found := map[int]bool{}
	for _, f := range report.Findings {
		found[f.Line] = true
	}
	for i, line := range strings.Split(config, "\n") {
		if strings.Contains(line, unsafeParameter) && !found[i+1] {
			return fmt.Errorf("check reported no finding on line %d of the config", i+1)
		}
	}
	return nil
}
