package metrics

import (
	"time"

	"retry-exporter/parsers"
)

// Source is the state of one source at one moment.
type Source struct {
	Name string
	// Labels are the static labels from the config.
	Labels  map[string]string
	Health  Health
	Origins []Snapshot
}

// Health holds a source's line counts, error counts and read lag.
type Health struct {
	// Signals are those that every log of the source shows.
	Signals parsers.Signals
	// Lines includes ParseErrors and Skipped, and no blank line.
	Lines, ParseErrors, Skipped uint64
	InputErrors                 uint64
	LimitHits                   map[string]uint64
	LagBytes                    int64
	Lag                         time.Duration
	// LastLine is when the last line arrived, or zero before the first.
	LastLine   time.Time
	OpenInputs int
	// MissingLogs is the number of paths and globs that have no open file.
	MissingLogs int
	// Gaps counts the parts of files that could not be read, LostBytes is their known size, and
	// LastGap is when the last was found, or zero.
	Gaps, LostBytes uint64
	LastGap         time.Time
	// OldBacklogs counts the restarts that counted lines which were no longer recent.
	OldBacklogs uint64
	// Storage is nil if storage is off.
	Storage *StorageHealth
}

// StorageHealth is the state of a source's checkpoint.
type StorageHealth struct {
	// LoadProblem is why the checkpoint was set aside at start, and SaveProblem why the last one
	// was not written. Each is a reason of [StorageProblem], or empty.
	LoadProblem, SaveProblem string
	LastCheckpoint           time.Time
}

// SourceFamily is a metric about a source rather than an origin.
type SourceFamily struct {
	Name, Help string
	Type       Type
	// Label is the optional additional label, and Values are its values.
	Label  string
	Values []string
	// readValue returns a negative number if the sample is absent.
	readValue func(s *Source, value string) float64
}

// SourceFamilies lists every metric about sources.
var SourceFamilies = []SourceFamily{
	{SignalAvailable, "1 if every log of the source can show the signal, and 0 if not.", TypeGauge, LabelSignal, parsers.AllSignals.Names(),
		func(s *Source, name string) float64 {
			for signal := range s.Health.Signals.All() {
				if signal.Name() == name {
					return 1
				}
			}
			return 0
		}},
	newHealthFamily(Lines, "Log lines read, skipped and unparsed ones included.", TypeCounter, func(h *Health) float64 { return float64(h.Lines) }),
	newHealthFamily(ParseErrors, "Lines that did not match the format. They change no other count.", TypeCounter, func(h *Health) float64 { return float64(h.ParseErrors) }),
	newHealthFamily(SkippedLines, "Lines that are not requests, such as the proxy's own messages.", TypeCounter, func(h *Health) float64 { return float64(h.Skipped) }),
	newHealthFamily(InputErrors, "Failures to open or read a log, and fragments or frames that did not form a complete line.", TypeCounter, func(h *Health) float64 { return float64(h.InputErrors) }),
	{LimitHits, "Times that a limit was reached.", TypeCounter, LabelLimit,
		[]string{LimitOrigins, LimitSeries, LimitLineLength, LimitJoinTable, LimitRequestIDs, LimitOpenFiles, LimitSyslogConnections},
		func(s *Source, limit string) float64 { return float64(s.Health.LimitHits[limit]) }},
	newHealthFamily(LagBytes, "Bytes of the source's files that have not been read yet.", TypeGauge, func(h *Health) float64 { return float64(h.LagBytes) }),
	newHealthFamily(LagSeconds, "How long the source has gone without catching up with its files.", TypeGauge, func(h *Health) float64 { return h.Lag.Seconds() }),
	newHealthFamily(LastLine, "When the last line arrived. Absent before the first.", TypeGauge, func(h *Health) float64 { return toUnixSeconds(h.LastLine) }),
	newHealthFamily(OpenInputs, "Files, pipes and sockets that are open.", TypeGauge, func(h *Health) float64 { return float64(h.OpenInputs) }),
	{Origins, "Origins that have series of their own.", TypeGauge, "", []string{""}, func(s *Source, _ string) float64 {
		names := map[string]bool{}
		for i := range s.Origins {
			names[s.Origins[i].Origin] = true
		}
		return float64(len(names))
	}},
	newHealthFamily(LogGaps, "Times that part of a log file was deleted, truncated or skipped before it was read.", TypeCounter, func(h *Health) float64 { return float64(h.Gaps) }),
	newHealthFamily(LostBytes, "Bytes known to be in those parts. It is a lower bound, since a deleted file's final size is unknown.", TypeCounter, func(h *Health) float64 { return float64(h.LostBytes) }),
	newHealthFamily(LastLogGap, "When the last such part was found. Absent before the first.", TypeGauge, func(h *Health) float64 { return toUnixSeconds(h.LastGap) }),
	newHealthFamily(OldBacklogs, "Restarts that counted lines over 30 s old. The rules do not take the rise of the counters at such a restart for current traffic.", TypeCounter, func(h *Health) float64 { return float64(h.OldBacklogs) }),
	{StorageProblem, "1 if the checkpoint was set aside at start as corrupt or of a newer version, or now is locked or unwritable. Absent if storage is off.", TypeGauge, LabelReason,
		[]string{ReasonCorrupt, ReasonNewerVersion, ReasonLocked, ReasonUnwritable}, func(s *Source, reason string) float64 {
			if storage := s.Health.Storage; storage != nil {
				return float64(boolToCount[uint32](reason == storage.LoadProblem || reason == storage.SaveProblem))
			}
			return -1
		}},
	newHealthFamily(LastCheckpoint, "When the last checkpoint was written. Absent before the first.", TypeGauge, func(h *Health) float64 {
		if h.Storage == nil {
			return -1
		}
		return toUnixSeconds(h.Storage.LastCheckpoint)
	}),
}

// toUnixSeconds returns a negative number for the zero time.
func toUnixSeconds(t time.Time) float64 { return float64(t.UnixMilli()) / 1000 }

func newHealthFamily(name, help string, t Type, readValue func(*Health) float64) SourceFamily {
	return SourceFamily{name, help, t, "", []string{""}, func(s *Source, _ string) float64 { return readValue(&s.Health) }}
}
