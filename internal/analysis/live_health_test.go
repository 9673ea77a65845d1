package analysis

import (
	"testing"
	"time"

	"retry-exporter/metrics"
)

func TestHealthTrackerComparesWithAMinuteAgo(t *testing.T) {
	var tracker HealthTracker
	start := time.Now()
	for _, c := range []struct {
		elapsed, expectedAge             time.Duration
		lineCount, expectedPreviousCount uint64
	}{
		{0, 0, 10, 0},
		{59 * time.Second, 0, 20, 0},
		{time.Minute, time.Minute, 30, 10},
		{90 * time.Second, 90 * time.Second, 40, 10},
		{2 * time.Minute, time.Minute, 50, 30},
		{130 * time.Second, 0, 5, 0}, // The source was replaced.
	} {
		h := tracker.TrackSources([]metrics.Source{{Name: "edge", Health: metrics.Health{Lines: c.lineCount}}}, start.Add(c.elapsed))[0]
		if h.Previous.Lines != c.expectedPreviousCount || h.PreviousAge != c.expectedAge {
			t.Errorf("%+v: got %d lines, %s ago", c, h.Previous.Lines, h.PreviousAge)
		}
	}
}
