package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"retry-exporter/internal/analysis"
	"retry-exporter/metrics"
	"retry-exporter/parsers"
	"retry-exporter/rules"
)

type liveSource struct {
	Name, Status string
	// Totals lists the errors and the limit hits since counting began.
	Totals  []string
	Missing []missingSignal
}

// problemImpact is how far a [sourceProblem] invalidates the page's figures.
type problemImpact uint8

const (
	impactLosesDetail problemImpact = iota
	// From impactHidesTrouble, the page does not report calm.
	impactHidesTrouble
	// impactStopsCounts can also make an origin appear silent.
	impactStopsCounts
)

// sourceProblem is a current reason for which a source's figures are incomplete.
type sourceProblem struct {
	// Runbook is an alert's name, or empty.
	Text, Runbook string
	source        string
	impact        problemImpact
}

const otherOriginsText = "the least active origins are counted together as " + metrics.Other + ", where a storm on one is diluted"

var limitEffects = map[string]struct {
	text   string
	impact problemImpact
}{
	metrics.LimitOrigins:           {otherOriginsText, impactLosesDetail},
	metrics.LimitSeries:            {otherOriginsText, impactLosesDetail},
	metrics.LimitLineLength:        {"the overlong lines are not counted", impactLosesDetail},
	metrics.LimitJoinTable:         {"some retries or origin names are lost", impactHidesTrouble},
	metrics.LimitRequestIDs:        {"some retries of the tier in front are missed", impactLosesDetail},
	metrics.LimitOpenFiles:         {"some files are not read", impactHidesTrouble},
	metrics.LimitSyslogConnections: {"some senders are refused", impactHidesTrouble},
}

func buildLiveSource(source *analysis.SourceHealth) liveSource {
	h, s := &source.Current, liveSource{Name: escapeNonPrintable(source.Name), Status: "No line has been read."}
	if h.Lines > 0 {
		s.Status = fmt.Sprintf("%s, %s not parsed.", analysis.FormatPlural(h.Lines, "line"), analysis.FormatCount(h.ParseErrors))
	}
	if !h.LastLine.IsZero() {
		s.Status += " The last was read " + analysis.FormatDuration(source.LastLineAge) + " ago."
	}
	if h.Gaps > 0 {
		s.Totals = append(s.Totals, fmt.Sprintf("It has lost lines %s, at least %s in all.", analysis.FormatPlural(h.Gaps, "time"), analysis.FormatPlural(h.LostBytes, "byte")))
	}
	if h.Storage != nil && h.Storage.LoadProblem != "" {
		s.Totals = append(s.Totals, "Its checkpoint was set aside at start ("+h.Storage.LoadProblem+").")
	}
	if h.InputErrors > 0 {
		s.Totals = append(s.Totals, "It has had "+analysis.FormatPlural(h.InputErrors, "input error")+".")
	}
	for _, limit := range slices.Sorted(maps.Keys(h.LimitHits)) {
		if hitCount := h.LimitHits[limit]; hitCount > 0 {
			s.Totals = append(s.Totals, fmt.Sprintf("It has reached its limit on %s %s.", limit, analysis.FormatPlural(hitCount, "time")))
		}
	}
	if h.Signals != 0 {
		s.Missing = describeMissingSignals(parsers.AllSignals &^ h.Signals &^ parsers.SignalTime) // A line without a timestamp gets its arrival time.
	}
	return s
}

// findSourceProblems returns the problems of source, those with the most impact first.
func findSourceProblems(source *analysis.SourceHealth, t *rules.Thresholds) (problems []sourceProblem) {
	addProblem := func(impact problemImpact, runbook, format string, args ...any) {
		text := escapeNonPrintable("The source " + source.Name + " " + fmt.Sprintf(format, args...) + ".")
		problems = append(problems, sourceProblem{text, runbook, source.Name, impact})
	}
	h, previous, period := &source.Current, &source.Previous, "since counting began"
	if source.PreviousAge > 0 {
		period = "in the last " + analysis.FormatDuration(source.PreviousAge)
	}
	switch {
	case h.OpenInputs == 0:
		addProblem(impactStopsCounts, rules.AlertExporterSourceSilent, "has no log open: its log is missing, cannot be read, or has been closed")
	case h.MissingLogs > 0:
		addProblem(impactStopsCounts, rules.AlertExporterSourceSilent, "is missing %s of its logs", analysis.FormatCount(uint64(h.MissingLogs)))
	case h.LastLine.IsZero():
		addProblem(impactHidesTrouble, rules.AlertExporterSourceSilent, "has had no line yet")
	case source.LastLineAge > t.SourceSilence:
		addProblem(impactHidesTrouble, rules.AlertExporterSourceSilent, "has had no line for %s", analysis.FormatDuration(source.LastLineAge))
	}
	if h.Lag > t.Lag {
		addProblem(impactStopsCounts, rules.AlertExporterFallingBehind, "has not caught up with its log for %s, so its figures are out of date", analysis.FormatDuration(h.Lag))
	}
	// One unparsed line is often a partial line at the start.
	if errorCount, lineCount := h.ParseErrors-previous.ParseErrors, h.Lines-previous.Lines; errorCount > 1 && float64(errorCount) > t.ParseErrorRatio*float64(lineCount) {
		addProblem(impactStopsCounts, rules.AlertExporterParseErrors, "could not parse %s of its lines %s",
			analysis.FormatPercent(analysis.Divide(errorCount, lineCount)), period)
	}
	if h.Signals != 0 && !h.Signals.Has(parsers.SignalRetries) {
		addProblem(impactHidesTrouble, rules.AlertExporterBlind, "has a log format that cannot show retries, so a retry storm there cannot be seen")
	}
	if h.Signals != 0 && !h.Signals.Has(parsers.SignalStatus) {
		addProblem(impactHidesTrouble, rules.AlertExporterBlind, "has a log format that cannot show statuses, so failed requests there cannot be seen")
	}
	if h.Gaps > previous.Gaps {
		addProblem(impactHidesTrouble, rules.AlertExporterLostLines, "lost lines %s: part of a log was deleted, truncated or skipped before it was read", period)
	}
	if h.Storage != nil && h.Storage.SaveProblem != "" {
		addProblem(impactLosesDetail, rules.AlertExporterStorageFailing, "cannot save its checkpoint (%s), so a restart would lose its counts and its offsets", h.Storage.SaveProblem)
	}
	if h.InputErrors > previous.InputErrors {
		addProblem(impactLosesDetail, "", "had %s %s. The exporter's own log says why", analysis.FormatPlural(h.InputErrors-previous.InputErrors, "input error"), period)
	}
	for _, limit := range slices.Sorted(maps.Keys(h.LimitHits)) {
		if effect := limitEffects[limit]; h.LimitHits[limit] > previous.LimitHits[limit] {
			addProblem(effect.impact, rules.AlertExporterLimitReached, "reached its limit on %s %s: %s", limit, period, effect.text)
		}
	}
	slices.SortStableFunc(problems, func(a, b sourceProblem) int { return cmp.Compare(b.impact, a.impact) })
	return problems
}

// describeOther returns a noun phrase for the content of the source's origin [metrics.Other].
func (v liveView) describeOther(source string) string {
	if slices.ContainsFunc(v.sources, func(s analysis.SourceHealth) bool {
		return s.Name == source && s.Current.LimitHits[metrics.LimitOrigins]+s.Current.LimitHits[metrics.LimitSeries] > 0
	}) {
		return "the sum of the origins past the limit on origins or series"
	}
	return "the sum of the origins that the config does not list"
}
