package timeline

import (
	"maps"
	"slices"
	"time"

	"retry-exporter/metrics"
)

const (
	// maxOutliers is the number of lines at each end of a log that may be excluded from its
	// span. They are too few to raise an alert.
	maxOutliers = 20
	// minOutlierGapMinutes is the distance from the other lines within which no line is an
	// outlier.
	minOutlierGapMinutes = 10
	// maxIdleGap is the longest gap between lines that counts as idle time rather than as a
	// missing log.
	maxIdleGap = time.Hour
)

// Archive holds every minute of a finished log.
type Archive struct {
	origins  map[string]*history
	activity map[int64]lineRange
}

// lineRange is the line count of one minute, and the first and last seconds that have a
// line.
type lineRange struct {
	lineCount   uint64
	first, last int64
}

// NewArchive returns an empty archive.
func NewArchive() *Archive {
	return &Archive{origins: map[string]*history{}, activity: map[int64]lineRange{}}
}

// Add stores a minute, or a part of one, in any order.
func (a *Archive) Add(origin string, m *metrics.Minute) {
	a.getHistory(origin).addPart(packMinute(m))
	if updated := a.activity[m.Start].withMinute(m); updated.lineCount > 0 {
		a.activity[m.Start] = updated
	}
}

// MoveToOther adds an origin's minutes to those of [metrics.Other], and deletes the
// origin.
func (a *Archive) MoveToOther(origin string) {
	for _, part := range a.Parts(origin) {
		a.getHistory(metrics.Other).addPart(part)
	}
	delete(a.origins, origin)
}

func (a *Archive) getHistory(origin string) *history {
	if a.origins[origin] == nil {
		a.origins[origin] = &history{}
	}
	return a.origins[origin]
}

func (a lineRange) withMinute(m *metrics.Minute) lineRange {
	for i := range m.Seconds {
		s, second := &m.Seconds[i], m.Start*60+int64(i)
		if s.Edge|s.Attempts|s.Rejections == 0 {
			continue
		}
		if a.lineCount == 0 || second < a.first {
			a.first = second
		}
		a.last, a.lineCount = max(a.last, second), a.lineCount+uint64(max(s.Edge, 1))
	}
	return a
}

// Parts returns an origin's minutes. Calls may be concurrent with each other, but not with
// Add.
func (a *Archive) Parts(origin string) []Part {
	if h := a.origins[origin]; h != nil {
		return h.listParts()
	}
	return nil
}

// Span is an interval of a log's time.
type Span struct {
	// Start and End are Unix seconds. End is the first one after the span.
	Start, End int64
	// Covered is the span's length without the gaps longer than maxIdleGap.
	Covered time.Duration
	// OutlierCount is the number of lines outside the span.
	OutlierCount uint64
}

// ComputeSpan returns the interval that the log covers, which is empty if no line has a
// timestamp. It excludes up to maxOutliers lines at each end whose distance from the other
// lines exceeds the interval's length.
func (a *Archive) ComputeSpan() Span {
	var active []lineRange
	var lineCount uint64
	for _, start := range slices.Sorted(maps.Keys(a.activity)) {
		active, lineCount = append(active, a.activity[start]), lineCount+a.activity[start].lineCount
	}
	if lineCount == 0 {
		return Span{}
	}
	outlierLimit := min(maxOutliers, (lineCount+7)/10, (lineCount-1)/2)
	first, last := 0, len(active)-1
	for n := active[first].lineCount; n <= outlierLimit; n += active[first].lineCount {
		first++
	}
	for n := active[last].lineCount; n <= outlierLimit; n += active[last].lineCount {
		last--
	}
	maxDistance := max(active[last].last-active[first].first, minOutlierGapMinutes*60)
	for first > 0 && active[first].first-active[first-1].last <= maxDistance {
		first--
	}
	for last < len(active)-1 && active[last+1].first-active[last].last <= maxDistance {
		last++
	}
	return buildSpan(active[first:last+1], lineCount)
}

func buildSpan(active []lineRange, lineCount uint64) Span {
	s := Span{Start: active[0].first, End: active[len(active)-1].last + 1, OutlierCount: lineCount}
	covered := s.End - s.Start
	for i, a := range active {
		s.OutlierCount -= a.lineCount
		if idleGap := a.first - active[max(i-1, 0)].last; idleGap > int64(maxIdleGap/time.Second) {
			covered -= idleGap
		}
	}
	s.Covered = time.Duration(covered) * time.Second
	return s
}
