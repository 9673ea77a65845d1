package check

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"retry-exporter/internal/audit"
	"retry-exporter/internal/proxy"
	"retry-exporter/parsers"
)

// WriteText writes the findings last, so that they remain visible in a terminal.
func (r Report) WriteText(w io.Writer) error {
	var b strings.Builder
	r.writeLogs(&b)
	if len(r.Warnings) > 0 {
		b.WriteString("\nWhat will bias the numbers\n")
	}
	for _, warning := range r.Warnings {
		fmt.Fprintf(&b, "  %s:%d: %s\n", warning.File, warning.Line, warning.Message)
	}
	if r.isAudited {
		r.writeOrigins(&b)
		r.writeFindings(&b)
	} else {
		b.WriteString("\nTo audit the retry policy too, add --proxy.config.\n")
	}
	_, err := io.WriteString(w, b.String())
	return err
}

// writeLogs groups the logs that have the same signals.
func (r Report) writeLogs(b *strings.Builder) {
	if len(r.Logs) == 0 {
		fmt.Fprintf(b, "The config names no log in a known format. Name one as an argument, or set this one up:\n\n%s\n", strings.TrimSpace(r.Setup))
	}
	groups := groupBy(r.Logs, func(l LogReport) string { return l.format.Proxy.Name + fmt.Sprint(l.Signals) })
	for i, logs := range groups {
		if i > 0 {
			b.WriteString("\n")
		}
		for _, l := range logs {
			fmt.Fprintf(b, "%s: %s, format %s", cmp.Or(l.Address, "A log that you name"), l.format.Proxy.Name, l.FormatName)
			if l.LineCount > 0 {
				fmt.Fprintf(b, ", %d of %d sampled lines read", l.LineCount-l.UnparsedCount, l.LineCount)
			}
			if b.WriteString("\n"); l.firstParseError != nil {
				fmt.Fprintf(b, "  First parse error: %v\n", l.firstParseError)
			}
			for _, note := range l.Notes {
				fmt.Fprintf(b, "  %s\n", note)
			}
		}
		writeSignals(b, logs[0].format, logs[0].signals)
	}
}

func writeSignals(b *strings.Builder, f *proxy.Format, signals parsers.Signals) {
	b.WriteString("It shows:\n")
	for signal := range signals.All() {
		fmt.Fprintf(b, "  %-18s %s\n", signal.Name(), signal.Description())
	}
	if advice := f.DescribeMissingSignals(); advice != "" || signals == f.Signals() {
		b.WriteString(cmp.Or(advice, "That is all that the recommended format shows.\n"))
	}
}

func (r Report) writeOrigins(b *strings.Builder) {
	if len(r.Origins) == 0 {
		return
	}
	b.WriteString("\nAmplification: the attempts that one request can cause\n")
	table := tabwriter.NewWriter(b, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "  Origin\tAlways failing\tWorst case\tCause")
	for _, o := range r.Origins {
		fmt.Fprintf(table, "  %s\t%s\t%s\t%s:%d: %s\n", o.Name, formatAmplification(o.Amplification, o.Bound), formatAmplification(o.WorstCase, o.Bound), o.File, o.Line, o.Cause)
	}
	_ = table.Flush() // a strings.Builder does not fail
}

func formatAmplification(attemptCount int, bound audit.Bound) string {
	switch {
	case attemptCount == 0:
		return "unbounded"
	case bound == audit.BoundUpper:
		return fmt.Sprintf("%dx or less", attemptCount)
	case bound == audit.BoundLower:
		return fmt.Sprintf("%dx or more", attemptCount)
	}
	return fmt.Sprintf("%dx", attemptCount)
}

// writeFindings writes each fix once, after all the findings of equal rank that it applies to.
func (r Report) writeFindings(b *strings.Builder) {
	countBySeverity := map[audit.Severity]int{}
	for _, group := range groupBy(r.Findings, func(f audit.Finding) string { return fmt.Sprint(f.ID, f.Severity, f.Fix, f.Origin == "", f.WorstCase) }) {
		fmt.Fprintf(b, "\n%s %s\n", group[0].Severity, group[0].ID)
		for _, f := range group {
			if fmt.Fprintf(b, "  %s:%d: %s", f.File, f.Line, f.Message); f.Origin != "" {
				fmt.Fprintf(b, " [%s: %s]", f.Origin, formatAmplification(f.WorstCase, audit.BoundExact))
			}
			b.WriteString("\n")
		}
		fmt.Fprintf(b, "  Fix: %s\n", group[0].Fix)
		countBySeverity[group[0].Severity] += len(group)
	}
	fmt.Fprintf(b, "\nRetry policy: %d error, %d warning, %d info, %d waived.\n", countBySeverity[audit.Error], countBySeverity[audit.Warning], countBySeverity[audit.Info], len(r.Waived))
	if r.CountFailures() > 0 {
		b.WriteString("To waive a finding, put this comment on its line or above it: # retry-exporter: waive ID\n")
	}
}

// groupBy returns the groups in order of first occurrence.
func groupBy[T any](items []T, getKey func(T) string) (groups [][]T) {
	indexByKey := map[string]int{}
	for _, item := range items {
		key := getKey(item)
		if _, ok := indexByKey[key]; !ok {
			indexByKey[key], groups = len(groups), append(groups, nil)
		}
		groups[indexByKey[key]] = append(groups[indexByKey[key]], item)
	}
	return groups
}
