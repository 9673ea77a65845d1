package timeline

import (
	"slices"

	"retry-exporter/metrics"
)

// RecentMinutes holds the latest minutes of one live source.
type RecentMinutes struct {
	capacity int
	// minutes are in insertion order, so that one with an outlier timestamp is evicted like
	// any other.
	minutes []recentMinute
}

type recentMinute struct {
	start int64
	lineRange
	origins map[string]Part
}

// NewRecentMinutes returns a store that holds at most capacity minutes.
func NewRecentMinutes(capacity int) *RecentMinutes { return &RecentMinutes{capacity: capacity} }

// Add stores a minute, or a part of one, and evicts the oldest if the store is full.
func (r *RecentMinutes) Add(origin string, m *metrics.Minute) {
	i := slices.IndexFunc(r.minutes, func(stored recentMinute) bool { return stored.start == m.Start })
	if i < 0 {
		r.minutes = slices.Delete(r.minutes, 0, max(len(r.minutes)+1-r.capacity, 0))
		i, r.minutes = len(r.minutes), append(r.minutes, recentMinute{start: m.Start, origins: map[string]Part{}})
	}
	stored, part := &r.minutes[i], packMinute(m)
	if old, ok := stored.origins[origin]; ok {
		part = mergeParts(old, part)
	}
	stored.origins[origin], stored.lineRange = part, stored.withMinute(m)
}

// Snapshot is a copy of the recent minutes of a live source.
type Snapshot struct {
	parts    map[string][]Part
	activity map[int64]lineRange
}

// Snapshot returns the current minutes. Later calls to Add do not change it.
func (r *RecentMinutes) Snapshot() *Snapshot {
	s := &Snapshot{parts: map[string][]Part{}, activity: map[int64]lineRange{}}
	for _, m := range r.minutes {
		s.activity[m.start] = m.lineRange
		for origin, part := range m.origins {
			s.parts[origin] = append(s.parts[origin], part)
		}
	}
	return s
}

// Add stores a minute that is still open.
func (s *Snapshot) Add(origin string, m *metrics.Minute) {
	s.parts[origin], s.activity[m.Start] = append(s.parts[origin], packMinute(m)), s.activity[m.Start].withMinute(m)
}

// Parts returns an origin's minutes.
func (s *Snapshot) Parts(origin string) []Part { return s.parts[origin] }

// TrimStart returns the time of the first line from start to end, or end if there is none.
// Times are Unix seconds.
func (s *Snapshot) TrimStart(start, end int64) int64 {
	first := end
	for _, a := range s.activity {
		if a.lineCount > 0 && a.last >= start {
			first = min(first, a.first)
		}
	}
	return max(start, first)
}
