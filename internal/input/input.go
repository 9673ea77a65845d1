// Package input parses LOG arguments, and delivers their lines in blocks from the files and pipes
// of package tail and the sockets of package syslog. Package lines reads finished logs.
package input

import (
	"io"
	"log/slog"
	"time"

	"retry-exporter/internal/input/delivery"
	"retry-exporter/internal/input/tail"
)

type (
	// Stream identifies one ordered sequence of lines.
	Stream = delivery.Stream
	// Sink receives the lines that a Follower reads.
	Sink = delivery.Sink
	// Stats is a snapshot of a Follower's counters.
	Stats = delivery.Stats
	// Counters are the part of Stats that a checkpoint stores.
	Counters = delivery.Counters
	// State holds a Follower's position in every file.
	State = tail.State
)

// Options configure a Follower.
type Options struct {
	// FromStart reads the files that already exist from their start instead of their end.
	FromStart bool
	// Saved, if set, is the state from which to resume. FromStart then has no effect.
	Saved *State
	// CatchUpDeadline is when [Follower.CatchUp] returns at the latest.
	CatchUpDeadline time.Time
	// Stdin is the input of the log "-"; os.Stdin if nil.
	Stdin io.Reader
	// Logger may be nil, which discards all messages.
	Logger *slog.Logger
}
