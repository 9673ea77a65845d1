package analysis

import (
	"sync"
	"time"

	"retry-exporter/metrics"
)

// healthSampleInterval is the shortest time between two samples of a [HealthTracker].
const healthSampleInterval = time.Minute

// SourceHealth is a source's health now, and at an earlier time.
type SourceHealth struct {
	Name string
	// Previous is zero, and so stands for the start of counting, until a sample is old enough.
	Current, Previous metrics.Health
	// PreviousAge is the age of Previous, or 0 for the start of counting.
	PreviousAge time.Duration
	// LastLineAge is the age of Current.LastLine.
	LastLineAge time.Duration
}

// HealthTracker samples the sources' health counters, so that a recent error can be told from
// an old one. The zero value is ready for use. It is safe for concurrent use.
type HealthTracker struct {
	mu           sync.Mutex
	older, newer healthSample
}

type healthSample struct {
	time           time.Time
	healthBySource map[string]metrics.Health
}

// TrackSources returns the health of sources, whose states are those at now.
func (t *HealthTracker) TrackSources(sources []metrics.Source, now time.Time) (all []SourceHealth) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if now.Sub(t.newer.time) >= healthSampleInterval {
		t.older, t.newer = t.newer, healthSample{now, map[string]metrics.Health{}}
		for i := range sources {
			t.newer.healthBySource[sources[i].Name] = sources[i].Health
		}
	}
	for i := range sources {
		h := SourceHealth{Name: sources[i].Name, Current: sources[i].Health, LastLineAge: now.Sub(sources[i].Health.LastLine)}
		// A source that a reload removed and added again has lower counts.
		if previous, found := t.older.healthBySource[h.Name]; found && previous.Lines <= h.Current.Lines {
			h.Previous, h.PreviousAge = previous, now.Sub(t.older.time)
		}
		all = append(all, h)
	}
	return all
}
