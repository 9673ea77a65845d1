// Package delivery contains what the file and socket inputs share: the Sink that receives their
// lines, their counters, and batched reads from pipes and sockets.
package delivery

import (
	"cmp"
	"log/slog"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"retry-exporter/internal/input/lines"
)

// Stream identifies one ordered sequence of lines.
type Stream struct {
	// Log is the LOG argument that first matched the stream. A reload does not change it.
	Log string
	// Name identifies a path (across rotations), a connection or a datagram listener. It contains no
	// client address.
	Name string
}

// Sink receives the lines that the inputs read. Its methods may be called concurrently for
// different streams, but never for the same stream.
type Sink interface {
	// WriteLines receives lines that each end in \n. It may modify block, which is valid until it returns.
	WriteLines(s Stream, block []byte)
	// CloseStream reports that the stream has ended permanently. It may have had no lines.
	CloseStream(s Stream)
}

// Stats is a snapshot of the counters of one source's inputs.
type Stats struct {
	// OpenInputs is the number of open files, pipes, listeners and connections.
	OpenInputs int
	// MissingLogs is the number of paths and globs that have no open file.
	MissingLogs int
	// LagBytes is the number of unread bytes in files.
	LagBytes int64
	// Lag is the longest time that any stream has continuously had unread input; 0 if none has.
	Lag time.Duration
	Counters
}

// Counters are the part of Stats that a checkpoint stores.
type Counters struct {
	// Errors counts failures to list, open or read a log, and datagrams that the kernel dropped.
	Errors uint64 `json:"errors"`
	// LongLines counts lines dropped for their length.
	LongLines uint64 `json:"long_lines"`
	// IncompleteLines counts lines that were never terminated, and invalid syslog frames.
	IncompleteLines uint64 `json:"incomplete_lines"`
	// FilesRefused counts files that were deferred at the open-file limit.
	FilesRefused uint64 `json:"files_refused"`
	// ConnectionsRefused counts syslog connections that were closed at the connection limit.
	ConnectionsRefused uint64 `json:"connections_refused"`
	// Gaps counts the parts of files that could not be read, and LostBytes their known size.
	Gaps      uint64 `json:"gaps"`
	LostBytes uint64 `json:"lost_bytes"`
	// LastGap is when the last gap was found, or zero.
	LastGap time.Time `json:"last_gap"`
}

// Add returns the sum of c and later.
func (c Counters) Add(later Counters) Counters {
	return Counters{c.Errors + later.Errors, c.LongLines + later.LongLines, c.IncompleteLines + later.IncompleteLines,
		c.FilesRefused + later.FilesRefused, c.ConnectionsRefused + later.ConnectionsRefused,
		c.Gaps + later.Gaps, c.LostBytes + later.LostBytes, cmp.Or(later.LastGap, c.LastGap)}
}

// A Dispatcher passes the lines of all the inputs of one source to its Sink, and holds their
// counters. Stats documents each counter.
type Dispatcher struct {
	Logger *slog.Logger

	Drops                                    lines.DropCounters
	OpenInputs, MissingLogs, LagBytes        atomic.Int64
	Errors, FilesRefused, ConnectionsRefused atomic.Uint64

	gaps, lostBytes atomic.Uint64
	lastGap         atomic.Pointer[time.Time]

	sink           Sink
	lags           lagTracker
	warningLimiter *rate.Limiter
}

// NewDispatcher returns a Dispatcher for sink. A nil logger discards all messages.
func NewDispatcher(sink Sink, logger *slog.Logger) *Dispatcher {
	return &Dispatcher{
		Logger:         cmp.Or(logger, slog.New(slog.DiscardHandler)),
		sink:           sink,
		lags:           lagTracker{since: map[Stream]time.Time{}},
		warningLimiter: rate.NewLimiter(rate.Every(10*time.Second), 10),
	}
}

// LogWarning logs msg, subject to a rate limit.
func (d *Dispatcher) LogWarning(msg string, args ...any) {
	if d.warningLimiter.Allow() {
		d.Logger.Warn(msg, args...)
	}
}

// ReportError counts and logs an error after which the input retries.
func (d *Dispatcher) ReportError(log string, err error) {
	d.Errors.Add(1)
	d.LogWarning("Cannot read a log; retrying", "log", log, "err", err)
}

// ReportGap counts and logs a part of the log at path that will never be read. lostBytes is a
// lower bound of its size.
func (d *Dispatcher) ReportGap(path, cause string, lostBytes int64) {
	d.lastGap.Store(new(time.Now()))
	d.lostBytes.Add(uint64(lostBytes))
	d.gaps.Add(1)
	d.LogWarning("Lines may be lost", "log", path, "cause", cause, "known_bytes", lostBytes)
}

// DeliverLines passes block to the sink, unless it is empty.
func (d *Dispatcher) DeliverLines(s Stream, block []byte) {
	if len(block) > 0 {
		d.SetLagging(s, true) // until the reader of s finds no more input
		d.sink.WriteLines(s, block)
	}
}

// CloseStream notifies the sink that s has ended.
func (d *Dispatcher) CloseStream(s Stream) {
	d.SetLagging(s, false)
	d.sink.CloseStream(s)
}

// Stats returns the current counters. It never blocks on an input or on the sink.
func (d *Dispatcher) Stats() Stats {
	return Stats{
		OpenInputs:         int(d.OpenInputs.Load()),
		MissingLogs:        int(d.MissingLogs.Load()),
		LagBytes:           d.LagBytes.Load(),
		Lag:                d.lags.getMaxLag(),
		Errors:             d.Errors.Load(),
		LongLines:          d.Drops.TooLong.Load(),
		IncompleteLines:    d.Drops.Incomplete.Load(),
		FilesRefused:       d.FilesRefused.Load(),
		ConnectionsRefused: d.ConnectionsRefused.Load(),
		Gaps:               d.gaps.Load(),
		LostBytes:          d.lostBytes.Load(),
		LastGap:            *cmp.Or(d.lastGap.Load(), &time.Time{}),
	}
}
