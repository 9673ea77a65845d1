package pipeline

import (
	"io"
	"log/slog"
	"sync"
	"time"

	"github.com/bmatcuk/doublestar/v4"
	"golang.org/x/time/rate"

	"retry-exporter/internal/input"
	"retry-exporter/internal/proxy"
	"retry-exporter/metrics"
	"retry-exporter/metrics/diagnosis"
	"retry-exporter/parsers"
)

// liveBatchSize is small enough for a batch's records to stay in the L1 cache, and for a busy
// stream not to starve others of the lock.
const liveBatchSize = 64

// defaultSourceName is the name of a source until its proxy is detected.
const defaultSourceName = "unknown"

// Spec configures one source.
type Spec struct {
	// Name may be empty if the proxy is unknown. It then defaults to the detected proxy's name.
	Name   string
	Labels map[string]string
	Logs   []Log
	// Detector is needed if some log has no format.
	Detector  *proxy.Detector
	Routes    []metrics.Route
	Limits    metrics.Limits
	Origins   *metrics.OriginList
	FromStart bool
}

// Log is a LOG argument and its format, which is detected if it is nil.
type Log struct {
	Address string
	Format  *proxy.Format
}

// Addresses lists the LOG arguments.
func (s *Spec) Addresses() []string {
	var addresses []string
	for _, l := range s.Logs {
		addresses = append(addresses, l.Address)
	}
	return addresses
}

// Env is what a source needs from the command that runs it.
type Env struct {
	Logger *slog.Logger
	// Advice, if set, receives instructions for logging the signals that a format lacks. It is
	// separate from Logger, whose quoting would corrupt the configuration snippets.
	Advice io.Writer
	// Replay is set for finished logs, where a line's arrival time is meaningless.
	Replay bool
	// RecordFilter, if set, filters the records that are counted.
	RecordFilter func(*parsers.Record) bool
	// OnMinuteClosed, if set, is called with each minute of each origin when that minute is closed.
	OnMinuteClosed func(source, origin string, m *metrics.Minute)
	// OnOriginEvicted is passed to [metrics.Options].
	OnOriginEvicted func(origin string)
	// OnDiagnosis, if set, is called as [metrics.Options.OnDiagnosis] is, with the source's lock held.
	OnDiagnosis func(source, origin string, report diagnosis.Report)
}

// Source counts the lines of one named set of logs. It is an [input.Sink], and
// safe for concurrent use.
type Source struct {
	env Env

	mu           sync.Mutex
	spec         Spec
	name         string
	logs         []*logState
	streams      map[input.Stream]*streamState
	batch        Batch
	aggregator   *metrics.Aggregator
	health       metrics.Health
	evictedCount uint64
	// arrivalTime is when the latest block was received, in Unix nanoseconds; 0 in a replay.
	arrivalTime int64
	catchUpMode catchUpMode
	// declaredFormats and loggedFormats hold the keys that were announced since the last reload, and ever.
	declaredFormats, loggedFormats map[string]bool
	parseErrorLimiter              rate.Sometimes
}

// NewSource returns a source with zero counts. It opens no log.
func NewSource(spec Spec, env Env) *Source {
	s := &Source{env: env, name: defaultSourceName, streams: map[input.Stream]*streamState{}, loggedFormats: map[string]bool{},
		aggregator: metrics.NewAggregator(metrics.Options{}), parseErrorLimiter: rate.Sometimes{First: 1, Interval: 10 * time.Second}}
	s.applySpec(spec)
	return s
}

// applySpec activates spec and keeps every count.
func (s *Source) applySpec(spec Spec) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.spec = spec; spec.Name != "" {
		s.name = spec.Name
	}
	s.logs, s.batch.decoders, s.declaredFormats = nil, nil, map[string]bool{}
	var signals parsers.Signals
	for _, l := range spec.Logs {
		s.logs = append(s.logs, &logState{Log: l, detector: spec.Detector})
		if l.Format != nil {
			signals |= l.Format.Signals()
		}
	}
	formats := map[*streamState]*proxy.Format{}
	for _, st := range s.streams {
		if formats[st] = s.findLog(st.Stream).Format; formats[st] == nil && st.format != nil {
			formats[st] = spec.Detector.FindFormat(st.format.Reference())
		}
		if st.keepOnlyFormat(formats[st]); formats[st] != nil {
			signals |= formats[st].Signals()
		}
	}
	options := metrics.Options{Limits: spec.Limits, Routes: spec.Routes, Origins: spec.Origins, Replay: s.env.Replay, OnOriginEvicted: s.env.OnOriginEvicted}
	if s.env.OnMinuteClosed != nil {
		options.OnMinuteClosed = func(origin string, m *metrics.Minute) { s.env.OnMinuteClosed(s.name, origin, m) }
	}
	if s.env.OnDiagnosis != nil {
		options.OnDiagnosis = func(origin string, report diagnosis.Report) { s.env.OnDiagnosis(s.name, origin, report) }
	}
	s.aggregator.Reconfigure(options, signals)
	for _, l := range s.logs {
		s.addFormat(l, l.Format)
	}
	for st, f := range formats {
		st.startLog(st.Stream, s.findLog(st.Stream))
		st.switchFormat(f)
	}
}

// findLog returns the log that a stream belongs to. After a reload the pattern that matched the
// stream may have been removed, and another may match its path.
func (s *Source) findLog(id input.Stream) *logState {
	found := s.logs[0]
	for _, l := range s.logs {
		if l.Address == id.Log {
			return l
		}
		if doublestar.PathMatchUnvalidated(l.Address, id.Name) {
			found = l
		}
	}
	return found
}

func (s *Source) logParseError(st *streamState, line []byte, err error) {
	s.parseErrorLimiter.Do(func() {
		s.env.Logger.Warn("Cannot parse a line", "name", s.name, "log", st.Name, "err", err, "unparsed", s.health.ParseErrors)
		s.env.Logger.Debug("Unparsed line", "name", s.name, "line", string(line[:min(len(line), 4096)]))
	})
}

// getOrCreateStream returns a stream's state, which it creates on first use.
func (s *Source) getOrCreateStream(id input.Stream) *streamState {
	st := s.streams[id]
	if st == nil {
		st = s.newStreamState(id, s.findLog(id))
		s.streams[id] = st
	}
	return st
}

// WriteLines counts a block of complete lines. It may modify block.
func (s *Source) WriteLines(id input.Stream, block []byte) {
	now := time.Now()
	for isFirstBatch := true; len(block) > 0; isFirstBatch = false {
		s.mu.Lock()
		if s.health.LastLine = now; !s.env.Replay {
			s.arrivalTime = now.UnixNano()
		}
		st := s.getOrCreateStream(id)
		if isFirstBatch {
			if st.blockCount++; IsRefinementDue(st.tracker.preferred, st.blockCount) {
				st.refineFormat(block)
			}
		}
		block = s.batch.DecodeLines(st.tracker.preferred, block, liveBatchSize)
		_ = st.countBatch(&s.batch) // It has counted and logged the error.
		s.mu.Unlock()
	}
}

// CloseStream counts the records that the stream's joiner still buffers, and deletes the stream's
// state.
func (s *Source) CloseStream(id input.Stream) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if st := s.streams[id]; st != nil {
		if st.flushJoiners(); st.format != nil {
			var complementary parsers.Signals
			if st.assessment.Refuted != 0 { // The search takes time in proportion to the open streams.
				complementary = s.findComplementarySignals()
			}
			st.log.idleSignals, st.log.hasIdleSignals = st.computeSignals(complementary), true
		}
		delete(s.streams, id)
	}
}

// AdvanceClock advances the clocks by the wall-clock duration d. Call it about once a second on live
// logs.
func (s *Source) AdvanceClock(d time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, st := range s.streams {
		st.clock.AdvanceClock(d)
		st.advanceJoiner()
		st.logRefutedSignals(d)
		st.tracker.addCredit(linesPerDetection)
	}
	s.aggregator.AdvanceClock(d)
}

// State returns a snapshot of all counters.
func (s *Source) State() metrics.Source {
	s.mu.Lock()
	defer s.mu.Unlock()
	h := s.health
	h.LimitHits = s.aggregator.LimitHits()
	h.LimitHits[metrics.LimitJoinTable] = s.evictedCount
	h.Signals = s.computeSignals()
	return metrics.Source{Name: s.name, Labels: s.spec.Labels, Health: h, Origins: s.aggregator.Snapshots()}
}

// VisitOpenMinutes calls visit for each minute that has not been passed to
// Env.OnMinuteClosed, and returns the log's time in Unix nanoseconds.
func (s *Source) VisitOpenMinutes(visit func(origin string, m *metrics.Minute)) int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.aggregator.VisitOpenMinutes(visit)
	return s.aggregator.Now()
}
