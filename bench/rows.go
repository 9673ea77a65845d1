package main

import (
	"slices"

	"retry-exporter/internal/traffic"
)

// listRows returns the table's experiments, with the project's targets.
func (b *bench) listRows() []row {
	// targetRatio is a target in multiples of mtail's rate; 0 is none.
	newFileRow := func(f traffic.Format, targetRatio float64) row {
		return row{f.Name, func() ([]measurement, error) { return b.compareWithMtail(b.newFileTarget(f), targetRatio) }}
	}
	newSyslogRow := func(network string, targetRatio float64) row {
		return row{"syslog-" + network, func() ([]measurement, error) { return b.compareWithMtail(b.newSyslogTarget(network), targetRatio) }}
	}
	newPacedRow := func(f traffic.Format) row {
		return row{"paced-" + f.Name, func() ([]measurement, error) { return b.measurePacedLoad(f) }}
	}
	return slices.Concat([]row{
		newFileRow(traffic.NginxCustom, 40),
		newFileRow(traffic.Nginx, 32),
		newFileRow(traffic.NginxCustomJSON, 15),
		newFileRow(traffic.IngressNginx, 15),
		newFileRow(traffic.NginxLTSV, 15),
		newFileRow(traffic.Envoy, 15),
		newFileRow(traffic.Varnish, 12),
		newFileRow(traffic.EnvoyJSON, 18),
		newFileRow(traffic.HAProxy, 30),
		{"nginx-healthy", b.measureHealthyLog},
		{"cri", func() ([]measurement, error) {
			return b.compareCost(b.newFileTarget(traffic.WrapInCRI(traffic.NginxCustom)), b.newFileTarget(traffic.NginxCustom), 1, 1.25)
		}},
		newFileRow(traffic.WrapInDocker(traffic.NginxCustom), 0),
		{"varnishlog", func() ([]measurement, error) { // A request takes nearly 2 kB.
			return b.compareWithMtail(b.newFileTarget(traffic.Varnishlog).limitRequests(b.requestCount/4), 0)
		}},
		newSyslogRow("tcp", 0),
		newSyslogRow("unix", 10),
		newPacedRow(traffic.NginxCustom),
		newPacedRow(traffic.Nginx),
		{"idle-files", b.measureIdleFiles},
		{"write-to-metric", b.measureWriteToMetricLatency},
		{"scrape", b.measureScrape},
		{"live-page", b.measureLivePage},
		{"checkpoints", b.measureCheckpoints},
		{"junk-hosts", b.measureUniqueHosts},
		{"unique-paths", b.measureUniquePaths},
		{"analyze-speed", b.measureAnalyzeSpeed},
		{"analyze-duckdb", b.compareWithDuckDB},
		{"analyze-cores", b.measureAnalyzeScaling},
		{"analyze-memory", b.measureAnalyzeMemory},
		{"analyze-html", b.measureAnalyzeHTML},
		{"check", b.measureCheck},
	}, b.listShapeRows(), b.listFormatRows())
}
