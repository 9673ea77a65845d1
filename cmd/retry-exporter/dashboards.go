package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/alecthomas/kingpin/v2"

	"retry-exporter/dashboards"
	"retry-exporter/rules"
)

func declareDashboardsCommand(cmd *kingpin.CmdClause) action {
	outputDirectory := cmd.Flag("dir", "Output directory for the JSON files, created if missing. Pass the same threshold flags as to the rules command.").
		PlaceHolder("DIR").Required().String()
	thresholds := rules.DefaultThresholds()
	for _, setting := range thresholds.ListSettings() {
		cmd.Flag(setting.Flag, setting.Help).Default(setting.Value.String()).SetValue(setting.Value)
	}

	return func(_ context.Context, e env) error {
		if *outputDirectory == "" {
			return usageError{errors.New("--dir is empty: is a shell variable unset?")}
		}
		files, err := dashboards.GenerateFiles(thresholds)
		if err != nil {
			return usageError{err}
		}
		if err := os.MkdirAll(*outputDirectory, 0o755); err != nil {
			return fmt.Errorf("creating --dir: %w", err)
		}
		for _, file := range files {
			path := filepath.Join(*outputDirectory, file.Name)
			if err := os.WriteFile(path, file.JSON, 0o644); err != nil {
				return fmt.Errorf("writing dashboard %s: %w", file.Name, err)
			}
			fmt.Fprintln(e.stdout, path)
		}
		return nil
	}
}
