package pipeline

import (
	"log/slog"
	"time"

	"retry-exporter/internal/input"
	"retry-exporter/metrics"
	"retry-exporter/metrics/diagnosis"
	"retry-exporter/parsers"
)

// baselineSpan is how much of an existing log's end gives the baselines.
const baselineSpan = time.Hour

// learnBaselines reads the end of the source's existing files into its queue baselines, and counts
// none of it.
func (s *Source) learnBaselines(spec Spec) {
	var endTime int64
	discardLogs := Env{Logger: slog.New(slog.DiscardHandler)}
	probeEnv, historyEnv := discardLogs, discardLogs
	probeEnv.RecordFilter = func(r *parsers.Record) bool {
		endTime = max(endTime, min(r.End, time.Now().UnixNano()))
		return false
	}
	historyEnv.RecordFilter = func(r *parsers.Record) bool { return r.End >= endTime-int64(baselineSpan) }

	probe, history := NewSource(spec, probeEnv), NewSource(spec, historyEnv)
	for _, l := range spec.Logs {
		for _, block := range input.PeekLines(l.Address, false) {
			probe.WriteLines(input.Stream{Log: l.Address}, block)
		}
	}
	for stream, block := range input.SampleHistory(spec.Addresses(), baselineSpan) {
		if history.streams[stream] == nil {
			history.aggregator.StartFile()
		}
		history.WriteLines(stream, block)
	}
	history.aggregator.SkipIdleTime(2 * metrics.SlotLength)
	baselines := history.aggregator.ListBaselines()
	for i := range baselines {
		baselines[i].Load = diagnosis.LoadBaseline{} // A sample of the lines does not show their rate.
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.aggregator.AddBaselines(baselines)
}
