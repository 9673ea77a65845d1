package proxyconf

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"retry-exporter/parsers"
)

// Discovery describes the access logs of a config.
type Discovery struct {
	// Logs are the selected logs. No request is in two of them, unless a warning
	// reports it.
	Logs []Log
	// AllLogs also has the logs that were not selected, and may have duplicates.
	AllLogs []Log
	// Pools maps an upstream address to its pool name, both as the proxy logs
	// them. An address that is in two pools is omitted.
	Pools map[string]string
	// PoolPolicies is the value of [parsers.Options.PoolPolicies].
	PoolPolicies map[string]parsers.PoolPolicy
	// Warnings report settings that bias the metrics.
	Warnings []Warning
}

// Log is an access log to read.
type Log struct {
	// Path is a LOG argument. It is empty if the config gives no address on this
	// host, so that the user must supply one.
	Path string
	// Format is a value of --format, or empty if the loaded files do not define it.
	Format string
	// PerAttempt is true if the log has only per-attempt lines.
	PerAttempt bool
}

// RankFunc returns a higher rank for a format with more signals, and a negative
// rank for one that does not compile.
type RankFunc func(format string) int

// SelectLogs selects the logs to read from groups. The result's warnings include
// the given warnings, and one for each unread part of the config.
func SelectLogs(groups []*LogGroup, warnings, unread []Warning, rankFormat RankFunc) Discovery {
	d := Discovery{Warnings: warnings}
	for _, s := range selectSinks(groups, rankFormat) {
		d.Logs = append(d.Logs, s.bestOutput.Log)
		d.Warnings = append(d.Warnings, s.listWarnings()...)
	}
	for _, group := range groups {
		d.Warnings = append(d.Warnings, group.listWarnings()...)
		for _, output := range group.Outputs {
			d.AllLogs = append(d.AllLogs, output.Log)
		}
	}
	for _, warning := range unread {
		warning.Message += "; any logs that are set there are not counted"
		d.Warnings = append(d.Warnings, warning)
	}
	slices.SortFunc(d.Warnings, func(a, b Warning) int {
		return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line), cmp.Compare(a.Message, b.Message))
	})
	d.Warnings = slices.Compact(d.Warnings)
	return d
}

// Values of LogOutput.Weight for a log that is incomplete.
const (
	// WeightFiltered is for a log that omits some requests, such as health checks.
	WeightFiltered = 0.5
	// WeightUnreliable is for a log that gives wrong counts, or none.
	WeightUnreliable = 1e-6
)

// LogOutput is one config entry that writes an access log.
type LogOutput struct {
	Log
	Pos Pos
	// Target identifies the destination, even if Path is empty.
	Target string
	// Weight scales the log's score: 1 for a complete log, down to 0.
	Weight float64

	// warnings are reported only if this log is selected.
	warnings []Warning
	rank     int
}

// AddWarning adds a warning for the case that this log is selected, and caps
// Weight at maxWeight.
func (o *LogOutput) AddWarning(maxWeight float64, format string, args ...any) {
	o.Weight = min(o.Weight, maxWeight)
	o.warnings = append(o.warnings, o.Pos.Warnf(format, args...))
}

var globEscaper = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`, "{", `\{`)

// SetFile sets Target and Path from an absolute path.
func (o *LogOutput) SetFile(path string) {
	o.Target = path
	if link, err := os.Readlink(path); err == nil && isStandardStream(link) { // as in container images
		o.Target = link
	}
	if !isStandardStream(o.Target) {
		o.Path = globEscaper.Replace(path)
	}
}

// isStandardStream reports whether path names a file descriptor of a process.
func isStandardStream(path string) bool {
	isProcPath, _ := filepath.Match("/proc/*/fd/*", path)
	return isProcPath || path == "/dev/stdout" || path == "/dev/stderr" || strings.HasPrefix(path, "/dev/fd/")
}

// LogGroup is a set of config scopes whose requests go to the same logs.
type LogGroup struct {
	Outputs []*LogOutput
	// ProxyingScopeCount counts the scopes that have an origin, and LocalScopeCount
	// the others.
	ProxyingScopeCount, LocalScopeCount int

	selectedSink *sink
}

// estimateWeight returns the relative importance of the group's requests.
func (g *LogGroup) estimateWeight() float64 {
	return float64(g.ProxyingScopeCount) + float64(g.LocalScopeCount)/1000
}

func (g *LogGroup) listWarnings() (warnings []Warning) {
	if g.selectedSink != nil {
		return nil
	}
	for _, output := range g.Outputs {
		if output.rank < 0 {
			warnings = append(warnings, output.Pos.Warnf("requests logged here are not counted: the format of %s cannot be read", output.Target))
		} else {
			warnings = append(warnings, output.Pos.Warnf("requests logged here are not counted: %s also gets requests that are read from another log; write one log in every scope", output.Target))
		}
	}
	return warnings
}
