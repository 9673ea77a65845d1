package pipeline

import (
	"fmt"
	"slices"

	"retry-exporter/internal/proxy"
	"retry-exporter/parsers"
)

// formatUsage records the formats in which the lines of one file were counted.
type formatUsage struct {
	source         *Source
	formats        []*formatState
	last           *formatState
	duplicateCount uint64
}

func (u *formatUsage) addFormat(state *formatState) {
	if u.last = state; len(u.formats) < maxFormats && !slices.Contains(u.formats, state) {
		u.formats = append(u.formats, state)
	}
}

// FileSummary describes the formats of a file that has been counted.
type FileSummary struct {
	// Format is that of the last counted line, or nil if there was none.
	Format *proxy.Format
	// Signals are those that any line carried, and MissingSignals those of the recommended format
	// that some lines did not.
	Signals, MissingSignals parsers.Signals
	// Advice says how to log the signals that Format has and the lines lack, if there are any.
	Advice string
	// Notes are sentences on how the file was read.
	Notes []string
}

func (u *formatUsage) summarizeFile() FileSummary {
	if u.last == nil {
		return FileSummary{}
	}
	summary, complementary := FileSummary{Format: u.last.format}, u.source.findComplementarySignals()
	hasSeveralLogs := false
	for _, state := range u.formats {
		signals := state.computeSignals(complementary)
		if signals != state.format.Signals() {
			summary.Advice = state.assessment.Advice
		}
		isOtherLog := !state.format.IsSameLogAs(u.last.format)
		if summary.Signals |= signals; state == u.last || isOtherLog && u.duplicateCount == 0 {
			summary.MissingSignals |= state.format.FindMissingSignals() | state.format.Signals()&^signals
		}
		hasSeveralLogs = hasSeveralLogs || isOtherLog
	}
	if summary.Format.IsInferred() {
		summary.Notes = append(summary.Notes, "The format was inferred as "+summary.Format.FormatFlag())
	}
	switch {
	case u.duplicateCount > 0:
		summary.Notes = append(summary.Notes, fmt.Sprintf("Lines that repeat a request in another format were skipped: %d.", u.duplicateCount))
	case hasSeveralLogs:
		summary.Notes = append(summary.Notes, "The lines are in several formats, and each was counted as a request of its own.")
	}
	return summary
}
