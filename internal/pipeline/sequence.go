package pipeline

import (
	"cmp"
	"log/slog"
	"strconv"

	"retry-exporter/internal/input"
	"retry-exporter/internal/proxy"
	"retry-exporter/parsers"
)

// sampleBatchSize is the number of lines that InspectSample decodes in one format at a time.
const sampleBatchSize = 256

// FileSequence counts finished files that continue one another, and so share one
// joiner. Its caller decodes the batches, possibly concurrently, and must count
// them in order and not concurrently with any other use of the source.
type FileSequence struct{ stream *streamState }

// NewFileSequence returns a sequence with no file yet.
func (s *Source) NewFileSequence() *FileSequence {
	id := input.Stream{Name: strconv.Itoa(len(s.streams))}
	s.streams[id] = s.newStreamState(id, &logState{})
	return &FileSequence{s.streams[id]}
}

// StartFile continues the sequence with the file name of log. format is the file's configured or
// detected format, or nil if it is still unknown. The result summarizes the file, once every file
// of the source has been counted.
func (q *FileSequence) StartFile(log Log, name string, format *proxy.Format) (summarize func() FileSummary) {
	st := q.stream
	st.source.aggregator.StartFile()
	st.startLog(input.Stream{Log: log.Address, Name: name}, &logState{Log: log, detector: st.source.spec.Detector})
	if format != nil {
		st.tracker.preferFormat(format)
		st.source.announceFormat(st.log, format)
	}
	return st.usage.summarizeFile
}

// BatchResult is the outcome of counting one batch.
type BatchResult struct {
	// Lines includes Unparsed and Skipped.
	Lines, Unparsed, Skipped uint64
	// FirstParseError is nil if Unparsed is 0.
	FirstParseError error
}

// Add adds the result of a later batch.
func (r *BatchResult) Add(later BatchResult) {
	*r = BatchResult{r.Lines + later.Lines, r.Unparsed + later.Unparsed, r.Skipped + later.Skipped, cmp.Or(r.FirstParseError, later.FirstParseError)}
}

// CountBatch joins and counts the next lines of the current file.
func (q *FileSequence) CountBatch(b *Batch) BatchResult {
	health := &q.stream.source.health
	before := *health
	err := q.stream.countBatch(b)
	return BatchResult{health.Lines - before.Lines, health.ParseErrors - before.ParseErrors, health.Skipped - before.Skipped, err}
}

// StreamFormat returns the format in which to decode the next batch, or nil.
func (q *FileSequence) StreamFormat() *proxy.Format { return q.stream.tracker.preferred }

// RefineFormat detects the format again from block, which is not yet decoded, if [IsRefinementDue].
func (q *FileSequence) RefineFormat(block []byte) { q.stream.refineFormat(block) }

// EndTime returns the time of the latest line in Unix nanoseconds, or 0.
func (q *FileSequence) EndTime() int64 { return q.stream.clock.Now() }

// Close counts the records that the joiner still buffers.
func (q *FileSequence) Close() { q.stream.flushJoiners() }

// CloseMinutes passes every open minute to Env.OnMinuteClosed, at the end of a replay.
func (s *Source) CloseMinutes() { s.aggregator.Flush() }

// InspectSample reads sample, some lines of log, as a source would, and counts no request. It may
// modify sample. detector is needed if log has no format.
func InspectSample(log Log, detector *proxy.Detector, sample []byte) (result BatchResult, _ FileSummary) {
	env := Env{Logger: slog.New(slog.DiscardHandler), Replay: true, RecordFilter: func(*parsers.Record) bool { return false }}
	sequence := NewSource(Spec{Detector: detector}, env).NewFileSequence()
	summarize := sequence.StartFile(log, log.Address, nil)
	var batch Batch
	for len(sample) > 0 {
		sample = batch.DecodeLines(sequence.StreamFormat(), sample, sampleBatchSize)
		result.Add(sequence.CountBatch(&batch))
	}
	return result, summarize()
}
