package pipeline

import (
	"cmp"
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"time"

	"retry-exporter/internal/input"
	"retry-exporter/internal/proxy"
	"retry-exporter/metrics"
	"retry-exporter/parsers"
)

// minRefinedBlocks is the number of initial blocks that may each refine a stream's format. After
// them, only the blocks whose number is a power of two do.
const minRefinedBlocks = 16

var errDuplicate = fmt.Errorf("the request is logged in another format too: %w", parsers.ErrSkipped)

// streamState is the state of one ordered sequence of lines.
type streamState struct {
	input.Stream
	source   *Source
	log      *logState
	workload workloadState

	tracker    formatTracker
	duplicates duplicateFilter
	// formatState is that of the last counted line, and formats holds every one.
	*formatState
	formats []*formatState
	// usage describes the lines since the stream or its current file started.
	usage      *formatUsage
	blockCount uint

	clock metrics.Clock
}

func (s *Source) newStreamState(id input.Stream, log *logState) *streamState {
	st := &streamState{source: s, formatState: &formatState{}}
	st.startLog(id, log)
	return st
}

// startLog continues the stream with lines of log, whose format is detected anew.
func (st *streamState) startLog(id input.Stream, log *logState) {
	st.Stream, st.log, st.tracker, st.usage = id, log, newFormatTracker(log), &formatUsage{source: st.source}
	st.workload = newWorkloadState(id.Name, st.source.env.Replay)
	if log.Format != nil {
		st.switchFormat(log.Format)
	}
}

// IsRefinementDue reports whether the format of a stream, which is nil if unknown, should be
// detected again from its block number blockNumber. The first lines of a log may all have had their
// upstream fields unset.
func IsRefinementDue(f *proxy.Format, blockNumber uint) bool {
	return (f == nil || f.MayBeRefined()) && (blockNumber <= minRefinedBlocks || bits.OnesCount(blockNumber) == 1)
}

// refineFormat prefers the format of block if it has more signals than the current one.
func (st *streamState) refineFormat(block []byte) {
	current := st.tracker.preferred
	f, err := st.tracker.detector.DetectBlock(block, st.tracker.hints...)
	if err == nil && (current == nil || f.Proxy == current.Proxy && f.Rank() > current.Rank()) {
		st.tracker.preferFormat(f)
	}
}

// countBatch joins and counts the records of b. It returns the first parse error, or nil.
func (st *streamState) countBatch(b *Batch) (firstErr error) {
	s := st.source
	st.tracker.resolveBatch(b)
	formats := st.prepareRecords(b)
	for i, err := range b.errs[:len(b.lines)] {
		if err == nil {
			if formats != nil {
				st.selectFormat(formats[i])
			}
			err = st.joinRecord(&b.records[i])
		}
		switch {
		case err == nil:
		case errors.Is(err, parsers.ErrSkipped):
			if s.health.Skipped++; errors.Is(err, errDuplicate) {
				st.countDuplicate()
			}
		default:
			s.health.ParseErrors++
			s.logParseError(st, b.lines[i], err)
			firstErr = cmp.Or(firstErr, err)
		}
	}
	s.health.Lines += uint64(len(b.lines))
	return firstErr
}

// prepareRecords collects the evidence of b and marks its duplicates, before any line is counted.
// It returns the state of each decoded line's format, or nil if that is st.formatState for all.
func (st *streamState) prepareRecords(b *Batch) []*formatState {
	if len(b.lines) > 0 && len(b.failedIndexes) == 0 && st.duplicates.activeLines == 0 && st.duplicates.last.format == st.formatState && b.format.Key() == st.format.Key() {
		st.duplicates.observeLastRequest(b)
		st.selectFormat(st.formatState)
		for i := 0; i < len(b.lines) && !st.assessment.IsFinal; i++ {
			st.addEvidence(st.partial.FindEvidence(&b.records[i]))
		}
		return nil
	}
	b.formatStates = slices.Grow(b.formatStates[:0], len(b.lines))[:len(b.lines)]
	var format *proxy.Format
	var state *formatState
	for i := range b.lines {
		if b.errs[i] != nil {
			continue
		}
		if b.formats[i] != format {
			format, state = b.formats[i], st.findFormatState(b.formats[i])
		}
		if b.formatStates[i] = state; !state.assessment.IsFinal {
			state.addEvidence(state.partial.FindEvidence(&b.records[i]))
		}
	}
	if st.duplicates.last.format == nil && len(st.formats) == 1 && state != nil && state.partial != nil {
		st.duplicates.last.format = state // The lines of some formats are never whole requests.
	}
	st.duplicates.filterBatch(b, b.formatStates)
	return b.formatStates
}

// findFormatState returns the state of f, which it creates on first use. A stream that has had
// maxFormats reuses the position of the poorest.
func (st *streamState) findFormatState(f *proxy.Format) *formatState {
	if i := slices.IndexFunc(st.formats, func(state *formatState) bool { return state.format.Key() == f.Key() }); i >= 0 {
		return st.formats[i]
	}
	state := st.newFormatState(f)
	if len(st.formats) < maxFormats {
		st.formats = append(st.formats, state)
	} else {
		poorest := slices.MinFunc(st.formats, func(a, b *formatState) int { return a.rank - b.rank })
		st.flushJoiner(poorest)
		state.index, st.formats[poorest.index] = poorest.index, state
	}
	return state
}

// selectFormat makes state that of the lines that are counted next.
func (st *streamState) selectFormat(state *formatState) {
	if st.formatState = state; st.usage.last != state {
		st.usage.addFormat(state)
		st.source.announceFormat(st.log, state.format)
	}
}

// switchFormat makes f the stream's format, unless it is nil. A format with the same key keeps the
// joiner and its state.
func (st *streamState) switchFormat(f *proxy.Format) {
	if f != nil {
		st.tracker.preferFormat(f)
		st.selectFormat(st.findFormatState(f))
	}
}

// keepOnlyFormat ends every format whose key differs from that of f, which may be nil.
func (st *streamState) keepOnlyFormat(f *proxy.Format) {
	st.formats = slices.DeleteFunc(st.formats, func(state *formatState) bool {
		if f != nil && state.format.Key() == f.Key() {
			state.index = 0
			return false
		}
		st.flushJoiner(state)
		return true
	})
	st.formatState, st.duplicates = &formatState{}, duplicateFilter{}
}

func (st *streamState) countDuplicate() {
	if st.usage.duplicateCount++; st.usage.duplicateCount == 1 {
		st.source.env.Logger.Info("Requests are logged in several formats; counting each once", "name", st.source.name, "log", st.Name)
	}
}

func (st *streamState) joinRecord(r *parsers.Record) error {
	timestamp := r.End
	if timestamp == 0 && !st.hasTime {
		timestamp = st.source.arrivalTime
	}
	if timestamp != 0 {
		st.clock.Observe(timestamp)
		if now := st.clock.Now(); max(now-st.joinerTime, st.joinerTime-now) >= int64(time.Second) {
			st.advanceJoiner()
		}
	}
	return st.joiner.Join(r)
}

// advanceJoiner passes the clock's time to each joiner once it has changed by at least a second.
func (st *streamState) advanceJoiner() {
	now := st.clock.Now()
	for _, f := range st.formats {
		if max(now-f.joinerTime, f.joinerTime-now) < int64(time.Second) {
			continue
		}
		if st.source.catchUpMode == catchingUpFromCheckpoint && now-f.joinerTime > int64(2*time.Second) && f.joinerTime != 0 {
			f.joiner.Advance(f.joinerTime + int64(time.Second)) // A live source starts the timeouts during the pause.
		}
		f.joinerTime = now
		f.joiner.Advance(now)
		st.source.evictedCount += uint64(f.joiner.TakeEvictionCount())
	}
}

func (st *streamState) flushJoiner(f *formatState) {
	f.joiner.Flush()
	st.source.evictedCount += uint64(f.joiner.TakeEvictionCount())
}

func (st *streamState) flushJoiners() {
	for _, f := range st.formats {
		st.flushJoiner(f)
	}
}
