package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/alecthomas/kingpin/v2"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/common/version"
	"golang.org/x/sync/errgroup"

	"retry-exporter/internal/analysis"
	"retry-exporter/internal/config"
	"retry-exporter/internal/pipeline"
	"retry-exporter/internal/server"
	"retry-exporter/metrics"
	"retry-exporter/rules"
)

// gcPercent is below Go's default, since most of the heap is tables that are never freed, and
// counting a line seldom allocates.
const gcPercent = 50

func declareRunCommand(cmd *kingpin.CmdClause) action {
	source := declareSourceFlags(cmd)
	cmd.Flag("from-start", "Read existing files from the start instead of the end, unless there is a checkpoint.").BoolVar(&source.FromStart)
	file := declareConfigFileFlag(cmd)
	checkOnly := cmd.Flag("config.check", "Validate the configuration and exit.").Bool()
	getStoragePath := declareStorageFlag(cmd)
	web := declareWebFlags(cmd, ":10183")
	privacy := declarePrivacyFlags(cmd, analysis.Privacy{})

	return func(ctx context.Context, e env) error {
		loadConfig := func() (config.Resolved, error) { return resolveConfig(*source, *file) }
		resolved, err := loadConfig()
		if err == nil {
			err = web.validate()
		}
		switch {
		case err != nil && *checkOnly:
			return err
		case err != nil:
			return usageError{err}
		case *checkOnly:
			logBiasWarnings(e, resolved.Warnings)
			fmt.Fprintln(e.stdout, "The configuration is valid.")
			return nil
		}
		storage := pipeline.Storage{Directory: getStoragePath(), ListenAddresses: *web.toolkit.WebListenAddresses}
		return runExporter(ctx, e, resolved, loadConfig, web, *privacy, storage)
	}
}

func runExporter(ctx context.Context, e env, initial config.Resolved, loadConfig func() (config.Resolved, error), web *webOptions, privacy analysis.Privacy, storage pipeline.Storage) error {
	ctx, stop := cancelOnSignal(ctx)
	defer stop()
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)
	signal.Ignore(syscall.SIGPIPE) // A closed stderr would otherwise end the process.

	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	e.logger.Info("Starting retry-exporter", "version", version.Info())
	monitor := analysis.NewMonitor(rules.DefaultThresholds())
	monitor.Privacy = privacy
	exporter := pipeline.NewExporter(monitor.AttachTo(pipeline.Env{Logger: e.logger, Advice: e.stderr}), e.stdin, storage)
	status := metrics.NewReloadStatus()
	applyConfig := func(r config.Resolved) error {
		logBiasWarnings(e, r.Warnings)
		return exporter.Apply(ctx, r.Specs)
	}
	if err := applyConfig(initial); err != nil {
		return err
	}
	status.Set(true)

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		options := web.buildServerOptions(e, exporter.States)
		options.TakeSnapshot = func() *analysis.LiveSnapshot { return monitor.TakeSnapshot(exporter.Sources()) }
		options.Collectors = []prometheus.Collector{status.Successful, status.Timestamp}
		return server.Serve(ctx, options)
	})
	group.Go(func() error {
		exporter.Run(ctx, hangups, func() {
			resolved, err := loadConfig()
			if err == nil {
				err = applyConfig(resolved)
			}
			if status.Set(err == nil); err != nil {
				e.logger.Error("Reload failed; keeping the previous configuration", "err", err)
				return
			}
			e.logger.Info("Reloaded the configuration")
		})
		return nil
	})
	return group.Wait()
}
