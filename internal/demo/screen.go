package demo

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"retry-exporter/internal/analysis"
	"retry-exporter/internal/traffic"
	"retry-exporter/metrics"
	"retry-exporter/parsers"
	"retry-exporter/rules"
)

// ANSI control sequences.
const (
	cursorHome = "\x1b[H"
	eraseLine  = "\x1b[K"
	eraseBelow = "\x1b[J"
	red        = "\x1b[1;31m"
	yellow     = "\x1b[1;33m"
	resetColor = "\x1b[0m"
)

// Screen configures the demo's terminal output.
type Screen struct {
	Out io.Writer
	// Redraw updates one table in place, which needs a terminal. Otherwise a new table is
	// written every [rules.Step].
	Redraw bool
	Color  bool
	// PageURL and MetricsURL are the addresses that the exporter serves.
	PageURL, MetricsURL string
}

var captions = map[traffic.Phase]string{
	traffic.PhaseHealthy:    "Calm.",
	traffic.PhaseStall:      "Stall: three origins slow down, and requests queue.",
	traffic.PhaseStorm:      "Storm: their attempts fail, for three different causes, and are retried.",
	traffic.PhaseSafeguards: "Safeguards: budgets, breakers and stale serving shed the load.",
	traffic.PhaseRecovery:   "Recovery: the origins are healthy again.",
}

// Run advances the demo in real time from startTime until ctx is done.
func (d *Demo) Run(ctx context.Context, s Screen, startTime time.Time) error {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for lastStep := time.Duration(-1); ; {
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
		}
		d.AdvanceTo(time.Since(startTime))
		if step := (d.elapsed - initialOffset) / rules.Step; s.Redraw || step != lastStep {
			if _, err := io.WriteString(s.Out, s.renderFrame(d, lastStep < 0)); err != nil {
				return err
			}
			lastStep = step
		}
	}
}

func (s Screen) renderFrame(d *Demo, first bool) string {
	if s.Redraw {
		return cursorHome + strings.ReplaceAll(s.renderHeading()+s.renderTable(d), "\n", eraseLine+"\n") + eraseBelow
	}
	if first {
		return s.renderHeading() + s.renderTable(d)
	}
	return s.renderTable(d)
}

func (s Screen) renderHeading() string {
	t := rules.DefaultThresholds()
	return fmt.Sprintf(`retry-exporter demo. The traffic is simulated; all that reads it is real.
Live page  %s
Metrics    %s
%s warns above a retry ratio of %.0f%% for %s, and pages from %.0f%%.
Latency gap is origin p95 minus edge p50. "absent": the log cannot show it.
The scenario repeats every %.0f minutes. Ctrl-C stops it.
`, s.PageURL, s.MetricsURL, rules.AlertStorm, 100*t.WarnRatio, t.WarnFor, 100*t.PageRatio, traffic.DemoPeriod.Minutes())
}

func (s Screen) renderTable(d *Demo) string {
	var b strings.Builder
	t := int((d.elapsed - initialOffset).Seconds())
	fmt.Fprintf(&b, "\n%d:%02d  %s\n", t/60, t%60, captions[traffic.GetPhase(d.elapsed)])
	w := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "SOURCE\tORIGIN\tRETRY RATIO\tQUEUE TIME\tLATENCY GAP\tSTALE RATE\tALERT")
	origins := d.listOrigins()
	for _, o := range origins {
		fmt.Fprintf(w, "%s\t%s\t%11s\t%10s\t%11s\t%10s\t%s\n", o.Source, o.Name,
			formatValue(o, parsers.SignalRetries, "%.1f%%", 100*o.Current.RetryRatio),
			formatValue(o, parsers.SignalQueueTime, "%.0f ms", 1000*o.Current.QueueSeconds),
			formatValue(o, parsers.SignalFirstByte|parsers.SignalEdgeLatency, "%.0f ms", 1000*o.Current.LatencyGapSeconds),
			formatValue(o, parsers.SignalStale, "%.1f%%", 100*o.Current.StaleRate),
			s.formatSeverity(o.LastStep.GetStormSeverity()))
	}
	w.Flush()
	return b.String() + renderDiagnoses(origins)
}

// renderDiagnoses returns the cause and the first step of each origin that has a diagnosis.
func renderDiagnoses(origins []*analysis.LiveOrigin) string {
	var b strings.Builder
	for _, o := range origins {
		if o.Diagnosis != nil {
			fmt.Fprintf(&b, "%-9s %s\n%9s %s\n", o.Name, formatCause(o.Diagnosis), "", o.Diagnosis.DescribeFirstStep())
		}
	}
	if b.Len() == 0 {
		return ""
	}
	return "\n" + b.String()
}

// formatCause is shorter than [analysis.Diagnosis.DescribeCause], which exceeds 80 columns.
func formatCause(d *analysis.Diagnosis) string {
	if d.Subject == nil {
		return fmt.Sprintf("%s: %s", d.Cause, d.Evidence)
	}
	return fmt.Sprintf("%s: %s has %s of failures, %s of attempts", d.Cause, *d.Subject,
		analysis.FormatShare(d.FailureShare), analysis.FormatShare(d.AttemptShare))
}

// listOrigins returns the origins by source and name, so that rows do not move between frames.
func (d *Demo) listOrigins() []*analysis.LiveOrigin {
	snapshot, sources := d.TakeSnapshot(), d.States()
	getSourceIndex := func(o *analysis.LiveOrigin) int {
		return slices.IndexFunc(sources, func(s metrics.Source) bool { return s.Name == o.Source })
	}
	slices.SortFunc(snapshot.Origins, func(a, b *analysis.LiveOrigin) int {
		return cmp.Or(cmp.Compare(getSourceIndex(a), getSourceIndex(b)), cmp.Compare(a.Name, b.Name))
	})
	return snapshot.Origins
}

func formatValue(o *analysis.LiveOrigin, required parsers.Signals, layout string, value analysis.OptionalFloat) string {
	switch {
	case !o.Signals.Has(required):
		return "absent"
	case !value.IsKnown():
		return "too few"
	}
	return fmt.Sprintf(layout, value)
}

func (s Screen) formatSeverity(severity rules.Severity) string {
	switch severity {
	case rules.Critical:
		return s.colorize(red, severity.String())
	case rules.Warning:
		return s.colorize(yellow, severity.String())
	}
	return "ok"
}

func (s Screen) colorize(color, text string) string {
	if s.Color {
		return color + text + resetColor
	}
	return text
}
