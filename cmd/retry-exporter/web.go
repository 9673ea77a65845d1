package main

import (
	"fmt"
	"regexp"

	"github.com/alecthomas/kingpin/v2"
	"github.com/prometheus/exporter-toolkit/web"
	"github.com/prometheus/exporter-toolkit/web/kingpinflag"

	"retry-exporter/internal/server"
	"retry-exporter/metrics"
)

// webOptions are the flags of the commands that serve.
type webOptions struct {
	toolkit *web.FlagConfig
	path    *string
}

func declareWebFlags(cmd *kingpin.CmdClause, defaultAddress string) *webOptions {
	return &webOptions{
		toolkit: kingpinflag.AddFlags(cmd, defaultAddress),
		path:    cmd.Flag("web.telemetry-path", "The path at which to serve the metrics.").Default("/metrics").String(),
	}
}

var validTelemetryPath = regexp.MustCompile(`^(/\w[\w.-]*)+$`)

func (w *webOptions) validate() error {
	if !validTelemetryPath.MatchString(*w.path) {
		return fmt.Errorf("--web.telemetry-path: %q is not a plain path such as /metrics", *w.path)
	}
	if err := web.Validate(*w.toolkit.WebConfigFile); err != nil {
		return fmt.Errorf("--web.config.file: %w", err)
	}
	return nil
}

func (w *webOptions) buildServerOptions(e env, states func() []metrics.Source) server.Options {
	return server.Options{States: states, TelemetryPath: *w.path, Web: w.toolkit, Logger: e.logger}
}
