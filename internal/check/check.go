// Package check builds the report of the check command: the signals of a source's
// logs, the parse errors in a sample of each, and the audit of its proxy config.
package check

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"

	"retry-exporter/internal/audit"
	"retry-exporter/internal/config"
	"retry-exporter/internal/proxy"
	"retry-exporter/internal/proxyconf"
	"retry-exporter/parsers"
	"retry-exporter/rules"
)

// Report is the output of check.
type Report struct {
	Proxy string      `json:"proxy"`
	Logs  []LogReport `json:"logs"`
	// Setup has the config lines that add the missing signals, if there are any.
	Setup    string              `json:"setup"`
	Warnings []proxyconf.Warning `json:"warnings"`
	audit.Result
	Passed bool `json:"passed"`

	isAudited bool
}

// LogReport describes one log.
type LogReport struct {
	// Address is empty for a format with no known log.
	Address        string   `json:"log"`
	FormatName     string   `json:"format"`
	Signals        []string `json:"signals"`
	MissingSignals []string `json:"missing"`
	// LineCount and UnparsedCount refer to the sample.
	LineCount     int `json:"lines"`
	UnparsedCount int `json:"unparsed"`
	// Notes say how the sample was read, and which lines it lacks.
	Notes []string `json:"notes,omitempty"`

	format          *proxy.Format
	signals         parsers.Signals
	firstParseError error
}

// BuildReport checks source. Findings with an id in waivedIDs are waived at every
// position, and stdin is the log "-".
func BuildReport(source config.Inspection, waivedIDs []audit.ID, stdin io.Reader) (Report, error) {
	// The lists are never null in JSON.
	r := Report{Logs: []LogReport{}, Warnings: append([]proxyconf.Warning{}, source.Warnings...), Origins: []audit.Origin{}, Findings: []audit.Finding{}, Waived: []audit.Finding{}}
	if source.ProxyConfig != nil {
		r.Result, r.isAudited = source.ProxyConfig.RunAudit(waivedIDs), true
	}
	sourceProxy := source.Proxy
	for _, log := range source.Logs {
		counts, summary, err := sampleLog(source, log, stdin)
		if err != nil {
			return Report{}, err
		}
		format := summary.Format
		refutedSignals := format.Signals() &^ summary.Signals
		logReport := LogReport{
			Address: log.Address, FormatName: format.Name, format: format, signals: format.Signals() &^ refutedSignals,
			MissingSignals: (format.FindMissingSignals() | refutedSignals).Names(), Notes: summary.Notes,
			LineCount: int(counts.Lines), UnparsedCount: int(counts.Unparsed), firstParseError: counts.FirstParseError,
		}
		if logReport.Signals = logReport.signals.Names(); summary.Advice != "" {
			logReport.Notes = append(logReport.Notes, summary.Advice)
		}
		if len(logReport.MissingSignals) > 0 {
			r.Setup = format.Proxy.Setup
		}
		sourceProxy, r.Logs = cmp.Or(sourceProxy, format.Proxy), append(r.Logs, logReport)
	}
	r.Proxy, r.Passed = sourceProxy.Name, r.Err() == nil
	if len(r.Logs) == 0 {
		r.Setup = cmp.Or(source.ProxyConfig.DescribeLogSetup(), sourceProxy.Setup)
	}
	return r, nil
}

// Err returns the reason that the check failed, or nil if it passed.
func (r Report) Err() error {
	for _, log := range r.Logs {
		// Above this ratio, the running exporter raises RetryExporterParseErrors.
		maxUnparsedCount := max(1, float64(log.LineCount)*rules.DefaultThresholds().ParseErrorRatio)
		if float64(log.UnparsedCount) > maxUnparsedCount || log.UnparsedCount > 0 && log.UnparsedCount == log.LineCount {
			return fmt.Errorf("check failed: %d of %d sampled lines of %s do not fit its format", log.UnparsedCount, log.LineCount, log.Address)
		}
	}
	if failureCount := r.CountFailures(); failureCount > 0 {
		return fmt.Errorf("check failed: findings above info: %d", failureCount)
	}
	return nil
}

// WriteJSON writes the report as one indented JSON object.
func (r Report) WriteJSON(w io.Writer) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(r)
}
