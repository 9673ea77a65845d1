package pipeline

import (
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"retry-exporter/internal/input"
	"retry-exporter/metrics"
)

// catchUpMode is what a source reads before its first scrape.
type catchUpMode int

const (
	notCatchingUp catchUpMode = iota
	catchingUpFromStart
	catchingUpFromCheckpoint
)

// A followedSource is a Source with its inputs and its checkpoint.
type followedSource struct {
	*Source
	appliedSpec Spec
	follower    *input.Follower
	// store is nil if storage is off.
	store *sourceStore

	// isResumed is true if the source started from a checkpoint, and mayBeBehind if a scrape may
	// have seen higher counters than that checkpoint's.
	isResumed, mayBeBehind bool
	hadUnrepeatableInput   bool
	// savedInput holds the input counters of earlier runs.
	savedInput input.Counters
	savedLines lineCounters
}

// startSource opens the logs of spec, at the positions in store's checkpoint if there is one.
func startSource(spec Spec, env Env, stdin io.Reader, store *sourceStore, catchUpDeadline time.Time) (*followedSource, error) {
	f := &followedSource{Source: NewSource(spec, env), appliedSpec: spec, store: store}
	options := input.Options{FromStart: spec.FromStart, CatchUpDeadline: catchUpDeadline, Stdin: stdin, Logger: env.Logger}
	f.detectFormats()
	if saved, isCurrent := store.loadCheckpoint(); saved != nil {
		f.restoreCheckpoint(saved)
		f.isResumed, f.mayBeBehind, f.hadUnrepeatableInput, f.savedInput = true, !isCurrent, saved.HasUnrepeatableInput, saved.Input
		options.Saved, f.savedLines = &saved.Files, saved.Lines
		f.setCatchUpMode(catchingUpFromCheckpoint)
		if spec.FromStart {
			env.Logger.Info("--from-start has no effect, since there is a checkpoint; to read the files again, pass --storage.path=", "name", f.name)
		}
	} else if spec.FromStart {
		f.setCatchUpMode(catchingUpFromStart)
	}
	var err error
	if f.follower, err = input.FollowLogs(spec.Addresses(), f.Source, options); err != nil {
		store.closeFile()
		return nil, fmt.Errorf("opening the logs: %w", err)
	}
	return f, nil
}

// catchUp reads the backlog, so that the first scrape is exact, and then starts the checkpoints.
func (f *followedSource) catchUp(ctx context.Context) {
	if !f.isResumed && !f.appliedSpec.FromStart {
		f.learnBaselines(f.appliedSpec)
	}
	result := f.follower.CatchUp(ctx)
	f.setCatchUpMode(notCatchingUp)
	if f.isResumed {
		f.countOldBacklog(f.savedLines)
		f.skipIdleTime(result.ModTimes)
	}
	if f.mayBeBehind && ctx.Err() != nil {
		// The checkpoint stays as it is, for the next start to catch up from.
		f.store.closeFile()
		f.store = nil
		return
	}
	isExact := result.IsComplete && f.follower.Stats().Gaps == 0 && !f.hadUnrepeatableInput && !f.follower.HasUnrepeatableInput()
	if f.mayBeBehind && !isExact {
		// Prometheus would read a counter that is lower than before, but above 0, as a burst.
		f.resetCounters()
		f.savedInput = input.Counters{LastGap: f.savedInput.LastGap}
		f.env.Logger.Warn("Counters start from 0, since the exporter did not stop cleanly and some lines cannot be read again", "logs", f.appliedSpec.Addresses())
	}
	f.store.startSaving(f.takeCheckpoint)
}

func (f *followedSource) takeCheckpoint() (*sourceCheckpoint, error) {
	c := &sourceCheckpoint{HasUnrepeatableInput: f.follower.HasUnrepeatableInput()}
	var err error
	c.Files = f.follower.SaveState(func(fileStreams []input.Stream) {
		err = f.saveCheckpoint(c, fileStreams)
		c.Input = f.savedInput.Add(f.follower.Stats().Counters)
	})
	return c, err
}

func (f *followedSource) updateSpec(spec Spec) error {
	hasNewLogs := !slices.Equal(spec.Addresses(), f.appliedSpec.Addresses())
	f.appliedSpec = spec
	f.applySpec(spec)
	f.detectFormats()
	if err := f.follower.Update(spec.Addresses()); err != nil {
		return fmt.Errorf("source %s: %w", spec.Name, err)
	}
	if hasNewLogs && !spec.FromStart {
		f.learnBaselines(spec)
	}
	return nil
}

// stopSource writes the final checkpoint, and closes the logs.
func (f *followedSource) stopSource() {
	f.follower.Stop()
	f.store.stopSaving()
	f.follower.Close()
}

// getState returns the source's counters, with those of its inputs and its storage.
func (f *followedSource) getState() metrics.Source {
	state, stats := f.State(), f.follower.Stats()
	h, counters := &state.Health, f.savedInput.Add(stats.Counters)
	h.OpenInputs, h.LagBytes, h.Lag, h.InputErrors = stats.OpenInputs, stats.LagBytes, stats.Lag, counters.Errors+counters.IncompleteLines
	h.MissingLogs = stats.MissingLogs
	h.Gaps, h.LostBytes, h.LastGap, h.Storage = counters.Gaps, counters.LostBytes, counters.LastGap, f.store.getHealth()
	h.LimitHits[metrics.LimitLineLength] = counters.LongLines
	h.LimitHits[metrics.LimitOpenFiles] = counters.FilesRefused
	h.LimitHits[metrics.LimitSyslogConnections] = counters.ConnectionsRefused
	return state
}
