package pipeline

import (
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"retry-exporter/parsers"
)

const (
	// maxFingerprints is the size of each of the filter's two generations.
	maxFingerprints = 8192
	// lookaheadLines is the distance within which the workers of a proxy interleave their lines.
	lookaheadLines = 8
	// After minPairedRun requests in both formats, the poorer line of a request is expected to have
	// a richer one within pairTimeout.
	minPairedRun = 4
	pairTimeout  = int64(5 * time.Second)
)

// duplicateFilter counts a request once if two access logs write it to one stream. The lines of
// one request have the same status, path and second. Lines that have no such partner are all
// counted, as when a log changes its format or two servers differ in theirs.
type duplicateFilter struct {
	// last is the last request of the previous batch, which is not in the tables yet if the filter
	// was idle.
	last requestLine
	// activeLines is the number of further lines to filter. It is 0 while the stream has one format.
	activeLines int
	// requestCount and switchCount count the requests and the changes of format, up to 2.
	requestCount, switchCount int
	current, previous         map[uint64]requestCounts

	// pairedRun is the number of consecutive lines of richestFormat that had a partner, and
	// richestTime the end time of the last.
	richestFormat *formatState
	pairedRun     int
	richestTime   int64
}

type requestLine struct {
	format      *formatState
	fingerprint uint64
	end         int64
}

// requestCounts holds the lines with one fingerprint.
type requestCounts struct {
	linesByFormat [maxFormats]uint32
	// edgeCount and attemptCount are the requests whose edge side and attempts have been counted.
	edgeCount, attemptCount uint32
}

func isRequest(r *parsers.Record) bool { return r.IsEdge || len(r.Attempts) > 0 }

func computeFingerprint(r *parsers.Record) uint64 {
	const prime = 0x9e3779b97f4a7c15
	return xxhash.Sum64(parsers.ExtractPath(r.Path)) + (uint64(r.End/1e9)*1000+uint64(r.Edge.Status))*prime
}

// filterBatch sets the error of each duplicate line of b to errDuplicate. formats holds the state of
// each decoded line's format.
func (d *duplicateFilter) filterBatch(b *Batch, formats []*formatState) {
	wasIdle, first := d.activeLines == 0, d.last
	d.observeSwitches(b, formats)
	if d.activeLines == 0 {
		d.current, d.previous = nil, nil
		return
	}
	if wasIdle && first.format != nil {
		counts := requestCounts{edgeCount: 1}
		if counts.linesByFormat[first.format.index] = 1; first.format.showsRetries {
			counts.attemptCount = 1
		}
		d.storeCounts(first.fingerprint, counts)
	}
	for i := range b.lines {
		if b.errs[i] == nil && isRequest(&b.records[i]) && d.isDuplicate(b, i, formats) {
			b.errs[i] = errDuplicate
		}
	}
	d.activeLines = max(d.activeLines-len(b.lines), 0)
}

// observeSwitches activates the filter if b has another format than the line before it, and sets
// d.last. One change of format that keeps the order of time is no evidence of a second log.
func (d *duplicateFilter) observeSwitches(b *Batch, formats []*formatState) {
	lastIndex := -1
	for i := range b.lines {
		r := &b.records[i]
		if b.errs[i] != nil || !isRequest(r) {
			continue
		}
		if previous := d.last.format; previous != formats[i] && previous != nil && !previous.format.IsSameLogAs(formats[i].format) {
			if d.switchCount++; d.requestCount == 1 || r.End < d.last.end-int64(time.Second) {
				d.switchCount++
			}
			d.switchCount, d.activeLines = min(d.switchCount, 2), len(b.lines)+2*maxFingerprints
		}
		d.last.format, d.last.end, d.requestCount, lastIndex = formats[i], r.End, min(d.requestCount+1, 2), i
	}
	if lastIndex >= 0 {
		d.last.fingerprint = computeFingerprint(&b.records[lastIndex])
	}
}

// observeLastRequest is filterBatch for an idle filter and a batch in the format of the line before
// it. It looks only at the end of b.
func (d *duplicateFilter) observeLastRequest(b *Batch) {
	if i := len(b.lines) - 1; i >= 0 && b.errs[i] == nil && isRequest(&b.records[i]) {
		d.last.fingerprint, d.last.end, d.requestCount = computeFingerprint(&b.records[i]), b.records[i].End, 2
	}
	d.switchCount = 0
}

// isDuplicate reports whether line i adds nothing to the lines of its request in other formats. If
// only its attempts are new, it clears the record's IsEdge.
func (d *duplicateFilter) isDuplicate(b *Batch, i int, formats []*formatState) bool {
	r, format := &b.records[i], formats[i]
	fingerprint := computeFingerprint(r)
	counts, isCurrent := d.current[fingerprint]
	if !isCurrent {
		counts = d.previous[fingerprint]
	}
	hasPartner := slices.Max(counts.linesByFormat[:]) > counts.linesByFormat[format.index]
	counts.linesByFormat[format.index]++
	d.observePartner(format, hasPartner, r.End)

	ordinal, isInterleaved := counts.linesByFormat[format.index], d.switchCount == 2
	hasNewEdge, hasNewAttempts := ordinal > counts.edgeCount, format.showsRetries && ordinal > counts.attemptCount
	isDuplicate := isInterleaved && (!hasNewEdge && !hasNewAttempts || d.expectsRicherLine(b, i, formats, fingerprint))
	if !isDuplicate {
		r.IsEdge = r.IsEdge && (hasNewEdge || !isInterleaved)
		if counts.edgeCount = max(counts.edgeCount, ordinal); format.showsRetries {
			counts.attemptCount = max(counts.attemptCount, ordinal)
		}
	}
	d.storeCounts(fingerprint, counts)
	return isDuplicate
}

func (d *duplicateFilter) observePartner(format *formatState, hasPartner bool, end int64) {
	if d.richestFormat == nil || format.rank > d.richestFormat.rank {
		d.richestFormat, d.pairedRun = format, 0
	}
	if format != d.richestFormat {
		return
	}
	if d.pairedRun, d.richestTime = d.pairedRun+1, end; !hasPartner {
		d.pairedRun = 0
	}
}

// expectsRicherLine reports whether the request of line i will be counted from a later line.
func (d *duplicateFilter) expectsRicherLine(b *Batch, i int, formats []*formatState, fingerprint uint64) bool {
	switch rank := formats[i].rank; {
	case formats[i] == d.richestFormat && d.pairedRun > 0:
		return false
	case rank < d.richestFormat.rank && d.pairedRun >= minPairedRun && b.records[i].End-d.richestTime <= pairTimeout:
		return true
	}
	for j := i + 1; j < min(i+1+lookaheadLines, len(b.lines)); j++ {
		if b.errs[j] == nil && formats[j].rank > formats[i].rank && isRequest(&b.records[j]) && computeFingerprint(&b.records[j]) == fingerprint {
			return true
		}
	}
	return false
}

func (d *duplicateFilter) storeCounts(fingerprint uint64, counts requestCounts) {
	if d.current == nil {
		d.current, d.previous = map[uint64]requestCounts{}, map[uint64]requestCounts{}
	}
	if len(d.current) == maxFingerprints {
		clear(d.previous)
		d.current, d.previous = d.previous, d.current
	}
	d.current[fingerprint] = counts
}
