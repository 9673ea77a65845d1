package proxy

import (
	"fmt"
	"slices"
	"strings"

	"retry-exporter/parsers"
)

// FindMissingSignals returns the signals of the proxy's recommended format that f lacks.
func (f *Format) FindMissingSignals() parsers.Signals {
	return f.Proxy.getLexicon().recommendedSignals &^ f.Signals()
}

// DescribeKeyField returns a sentence on the most valuable field that the format lacks, or "".
func (f *Format) DescribeKeyField() string {
	for _, field := range f.Proxy.KeyFields {
		if !f.Signals().Has(field.Signal) {
			return fmt.Sprintf("The most valuable field to add is %s, which shows %s.", field.Field, field.Signal.Description())
		}
	}
	return ""
}

// DescribeMissingSignals lists the missing signals, the most valuable first, and the config lines
// that add them. It returns "" if none is missing.
func (f *Format) DescribeMissingSignals() string {
	missingSignals := f.FindMissingSignals()
	if missingSignals == 0 {
		return ""
	}
	var keySignals []parsers.Signals
	otherSignals := missingSignals
	for _, field := range f.Proxy.KeyFields {
		if missingSignals.Has(field.Signal) {
			keySignals, otherSignals = append(keySignals, field.Signal), otherSignals&^field.Signal
		}
	}
	var b strings.Builder
	fmt.Fprintf(&b, "This %s format cannot show the following, so their metrics are absent:\n", f.Proxy.Name)
	for _, signal := range slices.AppendSeq(keySignals, otherSignals.All()) {
		fmt.Fprintf(&b, "  %-18s %s\n", signal.Name(), signal.Description())
	}
	if missingSignals.Has(parsers.SignalRetries) {
		b.WriteString("RetryStorm cannot fire on this log.\n")
	}
	if keyField := f.DescribeKeyField(); keyField != "" {
		b.WriteString(keyField + "\n")
	}
	fmt.Fprintf(&b, "To get them all, add these lines and read that log in place of this one:\n\n%s\n", strings.TrimSpace(f.Proxy.Setup))
	return b.String()
}
