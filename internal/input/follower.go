package input

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"

	"retry-exporter/internal/input/delivery"
	"retry-exporter/internal/input/syslog"
	"retry-exporter/internal/input/tail"
)

// A Follower delivers the lines of a set of logs as they are written.
type Follower struct {
	dispatcher *delivery.Dispatcher
	tailer     *tail.Tailer
	stdin      *tail.StdinReader

	hasTasks atomic.Bool // a socket or stdin has been served

	mu     sync.Mutex
	closed bool
	tasks  map[string]func() // the stop functions of stdin and the sockets, keyed by LOG argument
}

// FollowLogs starts delivering logs to sink. It returns once every log is open, bound or polled for,
// so that no later line is missed.
func FollowLogs(logs []string, sink Sink, options Options) (*Follower, error) {
	return startFollower(logs, sink, options, tail.StartIntervalTicker)
}

func startFollower(logs []string, sink Sink, options Options, startTicker tail.StartTickerFunc) (*Follower, error) {
	if options.Stdin == nil {
		options.Stdin = os.Stdin
	}
	dispatcher := delivery.NewDispatcher(sink, options.Logger)
	f := &Follower{
		dispatcher: dispatcher,
		tailer: tail.NewTailer(dispatcher, tail.Options{FromStart: options.FromStart, Saved: options.Saved, CatchUpDeadline: options.CatchUpDeadline,
			Limits: tail.DefaultLimits, StartTicker: startTicker}),
		stdin: tail.NewStdinReader(dispatcher, options.Stdin),
		tasks: map[string]func(){},
	}
	if err := f.Update(logs); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// Update replaces the set of logs. Retained logs, and files that a changed pattern still matches,
// neither lose nor repeat lines. On error the set is unchanged.
func (f *Follower) Update(logs []string) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed {
		return errors.New("the follower is closed")
	}
	var patterns []tail.Pattern
	taskSpecs := map[string]logSpec{}
	for _, log := range logs {
		spec, err := parseLog(log)
		switch {
		case err != nil:
			return err
		case spec.pattern != nil:
			patterns = append(patterns, *spec.pattern)
		default:
			taskSpecs[log] = spec
		}
	}
	listeners, err := f.bindNewSockets(taskSpecs)
	if err != nil {
		return err
	}
	if len(taskSpecs) > 0 {
		f.hasTasks.Store(true)
	}
	f.tailer.Update(patterns)
	f.reconcileTasks(taskSpecs, listeners)
	return nil
}

// bindNewSockets binds all the sockets in specs that are not yet served, or none on error.
func (f *Follower) bindNewSockets(specs map[string]logSpec) (map[string]syslog.Listener, error) {
	bound := map[string]syslog.Listener{}
	for log, spec := range specs {
		if spec.endpoint == nil || f.tasks[log] != nil {
			continue
		}
		listener, err := syslog.Listen(f.dispatcher, *spec.endpoint, syslog.DefaultMaxConnections)
		if err != nil {
			for _, listener := range bound {
				listener.Close()
			}
			return nil, fmt.Errorf("log %q: %w", log, err)
		}
		bound[log] = listener
	}
	return bound, nil
}

// reconcileTasks stops the tasks that are not in specs, and starts the missing ones.
func (f *Follower) reconcileTasks(specs map[string]logSpec, listeners map[string]syslog.Listener) {
	var stopping sync.WaitGroup
	for log, stop := range f.tasks {
		if _, retained := specs[log]; !retained {
			stopping.Go(stop)
			delete(f.tasks, log)
		}
	}
	stopping.Wait()
	for log, listener := range listeners {
		f.dispatcher.OpenInputs.Add(1)
		f.tasks[log] = delivery.StartTask(func(ctx context.Context) {
			defer f.dispatcher.OpenInputs.Add(-1)
			listener.Serve(ctx)
		})
	}
	if _, hasStdin := specs[tail.StdinLog]; hasStdin && f.tasks[tail.StdinLog] == nil {
		f.tasks[tail.StdinLog] = delivery.StartTask(f.stdin.Serve)
	}
}

// CatchUp waits until the backlog of every file is read, as [tail.Tailer.CatchUp] describes.
func (f *Follower) CatchUp(ctx context.Context) tail.CatchUpResult { return f.tailer.CatchUp(ctx) }

// SaveState returns the position in every file, as [tail.Tailer.SaveState] describes.
func (f *Follower) SaveState(saveSink func(fileStreams []Stream)) State {
	return f.tailer.SaveState(saveSink)
}

// HasUnrepeatableInput reports whether lines may have come from a socket or a pipe.
func (f *Follower) HasUnrepeatableInput() bool { return f.hasTasks.Load() || f.tailer.HasReadFIFO() }

// Stop stops reading. It closes the streams of sockets and pipes, and keeps those of files open for
// a last SaveState. Only that and Close may follow.
func (f *Follower) Stop() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.tailer.Stop()
	f.reconcileTasks(nil, nil)
}

// Close stops every input without reading its backlog, and closes its streams.
// The sink is not called after Close returns.
func (f *Follower) Close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed {
		return
	}
	f.closed = true
	f.tailer.Close()
	f.reconcileTasks(nil, nil)
	f.stdin.Close()
}

// Stats returns the current counters. It never blocks on a log or on the sink.
func (f *Follower) Stats() Stats { return f.dispatcher.Stats() }
