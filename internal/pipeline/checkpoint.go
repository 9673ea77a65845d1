package pipeline

import (
	"encoding/json/jsontext"
	"errors"
	"slices"
	"time"

	"retry-exporter/internal/input"
	"retry-exporter/metrics"
	"retry-exporter/parsers"
)

// maxJoinerTimeout is longer than any joiner waits before it counts what it holds.
const maxJoinerTimeout = 40 * time.Second

// maxRecentBacklogAge is the age up to which a backlog may appear as current traffic.
const maxRecentBacklogAge = 30 * time.Second

// sourceCheckpoint is the state of one source at one instant, in format version 1.
type sourceCheckpoint struct {
	// IsFinal is true if it was written on exit, so that no scrape has seen a higher counter.
	IsFinal bool `json:"final"`
	// HasUnrepeatableInput is true if the source reads a socket or a pipe.
	HasUnrepeatableInput bool `json:"has_unrepeatable_input"`

	Files input.State `json:"files"`
	// Formats maps each log to the [proxy.Format.Reference] of its format.
	Formats map[string]string  `json:"formats"`
	Streams []streamCheckpoint `json:"streams"`
	Lines   lineCounters       `json:"lines"`
	Input   input.Counters     `json:"input"`
	Metrics metrics.State      `json:"metrics"`
}

type lineCounters struct {
	Total         uint64    `json:"total"`
	ParseErrors   uint64    `json:"parse_errors"`
	Skipped       uint64    `json:"skipped"`
	JoinEvictions uint64    `json:"join_evictions"`
	OldBacklogs   uint64    `json:"old_backlogs"`
	LastArrival   time.Time `json:"last_arrival"`
}

// streamCheckpoint is the state of one format of a stream. The current format comes last.
type streamCheckpoint struct {
	Log    string `json:"log"`
	Name   string `json:"name"`
	Proxy  string `json:"proxy"`
	Format string `json:"format"`
	// Time is the stream's clock, and JoinerTime the last that the joiner was given.
	Time       int64            `json:"time"`
	JoinerTime int64            `json:"joiner_time"`
	Joiner     jsontext.Value   `json:"joiner"`
	Evidence   parsers.Evidence `json:"evidence,omitempty"`
}

// saveCheckpoint copies the source's state, and that of fileStreams, to c.
func (s *Source) saveCheckpoint(c *sourceCheckpoint, fileStreams []input.Stream) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c.Lines = lineCounters{s.health.Lines, s.health.ParseErrors, s.health.Skipped, s.evictedCount, s.health.OldBacklogs, s.health.LastLine}
	c.Metrics, c.Formats = s.aggregator.SaveState(), map[string]string{}
	for _, l := range s.logs {
		if len(l.peekedFormats) > 0 {
			c.Formats[l.Address] = l.peekedFormats[0].Reference()
		}
	}
	for _, id := range fileStreams {
		st := s.streams[id]
		if st == nil || st.format == nil {
			continue
		}
		c.Formats[st.log.Address] = st.format.Reference()
		earlierFormats := slices.DeleteFunc(slices.Clone(st.formats), func(f *formatState) bool { return f == st.formatState })
		for _, f := range append(earlierFormats, st.formatState) {
			joiner, joinerErr := f.joiner.SaveState(s.aggregator.RedactPath)
			c.Streams = append(c.Streams, streamCheckpoint{id.Log, id.Name, f.format.Proxy.Name, f.format.Reference(), st.clock.Now(), f.joinerTime, joiner, f.evidence})
			err = errors.Join(err, joinerErr)
		}
	}
	return err
}

// restoreCheckpoint loads c into a source that has read no line.
func (s *Source) restoreCheckpoint(c *sourceCheckpoint) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.health.Lines, s.health.ParseErrors, s.health.Skipped = c.Lines.Total, c.Lines.ParseErrors, c.Lines.Skipped
	s.evictedCount, s.health.OldBacklogs, s.health.LastLine = c.Lines.JoinEvictions, c.Lines.OldBacklogs, c.Lines.LastArrival
	var signals parsers.Signals
	for _, l := range s.logs {
		if l.Format != nil {
			signals |= l.Format.Signals()
			continue
		}
		signals = parsers.AllSignals
		if !l.hasIdleSignals {
			s.addFormat(l, s.spec.Detector.FindFormat(c.Formats[l.Address]))
		}
	}
	s.aggregator.RestoreState(c.Metrics, signals)
	for _, saved := range c.Streams {
		s.restoreStream(saved)
	}
}

func (s *Source) restoreStream(saved streamCheckpoint) {
	id := input.Stream{Log: saved.Log, Name: saved.Name}
	st := s.getOrCreateStream(id)
	format := st.log.Format
	if format == nil {
		format = s.spec.Detector.FindFormat(saved.Format)
	}
	if format == nil || format.Proxy.Name != saved.Proxy {
		return
	}
	st.switchFormat(format)
	if err := st.joiner.RestoreState(saved.Joiner); err != nil {
		s.env.Logger.Warn("Cannot restore the open requests of a log whose format has changed", "log", saved.Name, "err", err)
		delete(s.streams, id)
		return
	}
	st.clock.Observe(saved.Time)
	st.joinerTime = saved.JoinerTime
	st.addEvidence(saved.Evidence)
}

// setCatchUpMode sets how the lines that arrive from now on are timed.
func (s *Source) setCatchUpMode(mode catchUpMode) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.catchUpMode = mode
}

// countOldBacklog counts the lines since the checkpoint with saved as an old backlog, if they began
// over maxRecentBacklogAge ago.
func (s *Source) countOldBacklog(saved lineCounters) {
	s.mu.Lock()
	defer s.mu.Unlock()
	start := saved.LastArrival
	if earliest := s.aggregator.EarliestTime(); earliest != 0 {
		start = time.Unix(0, earliest)
	}
	if s.health.Lines > saved.Total && time.Since(start) > maxRecentBacklogAge {
		s.health.OldBacklogs++
	}
}

// skipIdleTime advances the clocks by the time since each file was last written, as if the
// exporter had been running. The joiners count what they would have, and the gauges of an
// incident that is over expire.
func (s *Source) skipIdleTime(modTimes map[input.Stream]time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var idleTimes []time.Duration
	for id, st := range s.streams {
		if modTime, found := modTimes[id]; found {
			idleTime := max(time.Since(modTime), 0)
			idleTimes = append(idleTimes, idleTime)
			for elapsed := time.Duration(0); elapsed < min(idleTime, maxJoinerTimeout); elapsed += time.Second {
				st.clock.AdvanceClock(time.Second)
				st.advanceJoiner()
			}
			st.clock.AdvanceClock(max(idleTime-maxJoinerTimeout, 0))
		}
	}
	if len(idleTimes) > 0 {
		s.aggregator.SkipIdleTime(slices.Min(idleTimes))
	}
}

// resetCounters sets the source's counters to 0.
func (s *Source) resetCounters() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.health.Lines, s.health.ParseErrors, s.health.Skipped, s.evictedCount = 0, 0, 0, 0
	s.aggregator.ResetCounters()
}
