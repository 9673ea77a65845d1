package analysis

import "retry-exporter/internal/analysis/timeline"

// SnapshotClosedMinutes returns the closed minutes that m retains for source.
func (m *Monitor) SnapshotClosedMinutes(source string) *timeline.Snapshot {
	return m.getHistory(source).minutes.Snapshot()
}
