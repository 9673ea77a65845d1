package report

import (
	"fmt"

	"retry-exporter/internal/analysis"
)

// buildComparisonRows returns, for each mean, its name, its two values and the change.
func buildComparisonRows(c analysis.Comparison) (rows [][]string) {
	for _, m := range []struct {
		name     string
		getValue func(*analysis.Means) analysis.OptionalFloat
		format   func(analysis.OptionalFloat) string
	}{
		{"Requests/s", func(p *analysis.Means) analysis.OptionalFloat { return p.RequestRate }, analysis.FormatNumber},
		{"Origin attempts/s", func(p *analysis.Means) analysis.OptionalFloat { return p.AttemptRate }, analysis.FormatNumber},
		{"Retry ratio", func(p *analysis.Means) analysis.OptionalFloat { return p.RetryRatio }, analysis.FormatPercent},
		{"Amplification", func(p *analysis.Means) analysis.OptionalFloat { return p.Amplification }, analysis.FormatFactor},
		{"Mean concurrency", func(p *analysis.Means) analysis.OptionalFloat { return p.Concurrency }, analysis.FormatNumber},
		{"Origin p50", func(p *analysis.Means) analysis.OptionalFloat { return p.OriginP50 }, analysis.FormatSeconds},
		{"Origin p95", func(p *analysis.Means) analysis.OptionalFloat { return p.OriginP95 }, analysis.FormatSeconds},
		{"Edge p50", func(p *analysis.Means) analysis.OptionalFloat { return p.EdgeP50 }, analysis.FormatSeconds},
		{"Edge p95", func(p *analysis.Means) analysis.OptionalFloat { return p.EdgeP95 }, analysis.FormatSeconds},
		{"Failed attempts", func(p *analysis.Means) analysis.OptionalFloat { return p.FailureRatio }, analysis.FormatPercent},
		{"5xx or aborted", func(p *analysis.Means) analysis.OptionalFloat { return p.EdgeFailedRatio }, analysis.FormatPercent},
		{"Served stale", func(p *analysis.Means) analysis.OptionalFloat { return p.StaleRate }, analysis.FormatPercent},
	} {
		before, after := m.getValue(c.Baseline), m.getValue(&c.Incident)
		rows = append(rows, []string{m.name, m.format(before), m.format(after), formatChange(before, after)})
	}
	return rows
}

func formatChange(before, after analysis.OptionalFloat) string {
	switch ratio := analysis.Divide(after, before); {
	case before == after, ratio > 1-1e-9 && ratio < 1+1e-9: // A sum over origins depends on their order.
		return "same"
	case before == 0 && after > 0:
		return "new"
	case !ratio.IsKnown():
		return analysis.UnknownText
	case ratio >= 2:
		return analysis.FormatNumber(ratio) + "×"
	default:
		return fmt.Sprintf("%+.0f%%", (ratio-1)*100)
	}
}
