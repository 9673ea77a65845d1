// Package inputtest contains the fixtures that the tests of the input packages share.
package inputtest

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"

	"retry-exporter/internal/input/delivery"
)

// Recorder is a [delivery.Sink] that stores every line, and checks that callers meet the Sink contract.
type Recorder struct {
	t     testing.TB
	pause sync.RWMutex // write-locked to block Lines

	mu     sync.Mutex
	lines  []string
	inCall map[delivery.Stream]bool // has a key for each stream that has called Lines
	closed []delivery.Stream
}

// WriteLines implements [delivery.Sink].
func (r *Recorder) WriteLines(stream delivery.Stream, block []byte) {
	r.mu.Lock()
	if r.inCall[stream] {
		r.t.Errorf("concurrent calls for %v", stream)
	}
	r.inCall[stream] = true
	r.mu.Unlock()

	r.pause.RLock()
	defer r.pause.RUnlock()
	r.mu.Lock()
	defer r.mu.Unlock()
	text, terminated := strings.CutSuffix(string(block), "\n")
	if !terminated {
		r.t.Errorf("a block of %v does not end in a newline", stream)
	}
	r.lines, r.inCall[stream] = append(r.lines, strings.Split(text, "\n")...), false
	clear(block) // the contract allows a sink to modify block
}

// CloseStream implements [delivery.Sink].
func (r *Recorder) CloseStream(stream delivery.Stream) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.inCall[stream] {
		r.t.Errorf("%v closed during a call", stream)
	}
	r.closed = append(r.closed, stream)
}

// PauseSink blocks the calls of Lines until ResumeSink is called.
func (r *Recorder) PauseSink() { r.pause.Lock() }

// ResumeSink reverses PauseSink.
func (r *Recorder) ResumeSink() { r.pause.Unlock() }

// ReceivedLines returns the lines received so far.
func (r *Recorder) ReceivedLines() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.lines)
}

// SeenStreams returns the streams that have delivered lines, in no particular order.
func (r *Recorder) SeenStreams() []delivery.Stream {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Keys(r.inCall))
}

// ClosedStreams returns the streams closed so far, in order.
func (r *Recorder) ClosedStreams() []delivery.Stream {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.closed)
}

func (r *Recorder) isInCall() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Contains(slices.Collect(maps.Values(r.inCall)), true)
}

func (r *Recorder) countLines() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.lines)
}

// FuncSink is a [delivery.Sink] that passes each block to a function.
type FuncSink func(block []byte)

// WriteLines implements [delivery.Sink].
func (f FuncSink) WriteLines(_ delivery.Stream, block []byte) { f(block) }

// CloseStream implements [delivery.Sink].
func (FuncSink) CloseStream(delivery.Stream) {}
