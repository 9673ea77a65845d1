package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/alecthomas/kingpin/v2"

	"retry-exporter/internal/audit"
	"retry-exporter/internal/check"
	"retry-exporter/internal/config"
)

func declareCheckCommand(cmd *kingpin.CmdClause) action {
	source := declareSourceFlags(cmd)
	outputFormat := cmd.Flag("output", "The report format: text or json.").Default("text").Enum("text", "json")
	waiveArgs := cmd.Flag("waive", "Waive a finding everywhere, as for a JSON config, which has no comments. Repeatable.").PlaceHolder("ID").Strings()
	return func(_ context.Context, e env) error {
		if source.ProxyConfig == "" && source.Format == "" && len(source.Logs) == 0 {
			return usageError{errors.New("nothing to check: give --proxy.config, --format or a log")}
		}
		var waivedIDs []audit.ID
		for _, arg := range *waiveArgs {
			id, err := audit.ParseID(arg)
			if err != nil {
				return usageError{fmt.Errorf("--waive: %w", err)}
			}
			waivedIDs = append(waivedIDs, id)
		}
		inspection, err := source.Inspect()
		if errors.As(err, &config.ProxyConfigError{}) {
			return err
		} else if err != nil {
			return usageError{err}
		}
		report, err := check.BuildReport(inspection, waivedIDs, e.stdin)
		if err != nil {
			return err
		}
		writeReport := report.WriteText
		if *outputFormat == "json" {
			writeReport = report.WriteJSON
		}
		return cmp.Or(writeReport(e.stdout), report.Err())
	}
}
