package main

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"retry-exporter/internal/config"
	"retry-exporter/internal/pipeline"
	"retry-exporter/internal/replay"
)

func isSocket(address string) bool { return strings.Contains(address, "://") }

// resolveSpecs sets a.specs from source, or from configFile if it is not empty.
func (a *analysisInput) resolveSpecs(e env, source config.Source, configFile string) error {
	if i := slices.IndexFunc(source.Logs, isSocket); i >= 0 {
		return fmt.Errorf("%s is a socket, which only run can follow; pass files, or - for stdin", source.Logs[i])
	}
	resolved, err := resolveConfig(source, configFile)
	if err != nil {
		return err
	}
	logBiasWarnings(e, resolved.Warnings)
	if configFile == "" {
		a.specs = resolved.Specs
		return nil
	}
	for _, spec := range resolved.Specs {
		spec.Logs = slices.DeleteFunc(spec.Logs, func(log pipeline.Log) bool {
			if isSocket(log.Address) {
				a.notes = append(a.notes, log.Address+" was left out, since only run can follow a socket.")
			}
			return isSocket(log.Address)
		})
		if len(spec.Logs) > 0 {
			a.specs = append(a.specs, spec)
		}
	}
	if a.specs == nil {
		return fmt.Errorf("%s: every log is a socket, which only run can follow", configFile)
	}
	replay.AddRotatedFiles(a.specs)
	return nil
}

// resolveBaselineSpecs sets a.specs to the incident's sources, with logs instead of their own
// unless logs is empty. source is the zero value if the incident's sources are from a config file.
func (a *analysisInput) resolveBaselineSpecs(e env, incident *analysisInput, source config.Source, logs []string) error {
	readsStdin := slices.ContainsFunc(incident.specs, func(spec pipeline.Spec) bool { return slices.Contains(spec.Addresses(), "-") })
	switch {
	case readsStdin && (len(logs) == 0 || slices.Contains(logs, "-")):
		return errors.New("stdin can be the log or the baseline, not both")
	case !reflect.ValueOf(source).IsZero():
		source.Logs = logs
		return a.resolveSpecs(e, source, "")
	case len(logs) == 0:
		a.specs = incident.specs
		return nil
	case len(incident.specs) > 1:
		return errors.New("--baseline is ambiguous with several sources; use --baseline.since and --baseline.until to select a period of the same logs")
	}
	spec := incident.specs[0]
	format := spec.Logs[0].Format
	spec.Logs = nil
	for _, address := range logs {
		spec.Logs = append(spec.Logs, pipeline.Log{Address: address, Format: format})
	}
	a.specs = []pipeline.Spec{spec}
	return nil
}
