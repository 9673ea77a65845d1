package pipeline

import (
	"context"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"retry-exporter/metrics"
)

// catchUpTimeout bounds the time in which new sources read their backlogs.
const catchUpTimeout = 30 * time.Second

// Exporter is a set of sources that follow live logs.
type Exporter struct {
	env     Env
	stdin   io.Reader
	storage Storage

	// mu guards sources, which is replaced and never modified in place.
	mu      sync.Mutex
	sources []*followedSource
}

// NewExporter returns an exporter with no sources yet.
func NewExporter(env Env, stdin io.Reader, storage Storage) *Exporter {
	return &Exporter{env: env, stdin: stdin, storage: storage}
}

func (e *Exporter) getSources() []*followedSource {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.sources
}

// Apply activates specs, and returns once every log is open or polled for and every new source has
// caught up. A source with an unchanged name keeps its counts and its offset in each log. On error
// the previous specs stay active. Calls must not be concurrent.
func (e *Exporter) Apply(ctx context.Context, specs []Spec) (err error) {
	previous, paths, deadline := e.getSources(), e.storage.getCheckpointPaths(specs), time.Now().Add(catchUpTimeout)
	var next []*followedSource
	var rollbackSteps []func()
	for specIndex, spec := range specs {
		var f *followedSource
		if i := slices.IndexFunc(previous, func(f *followedSource) bool { return f.appliedSpec.Name == spec.Name }); i >= 0 {
			f = previous[i]
			previousSpec := f.appliedSpec
			rollbackSteps = append(rollbackSteps, func() { _ = f.updateSpec(previousSpec) }) // the previous spec was applied successfully
			err = f.updateSpec(spec)
		} else if f, err = startSource(spec, e.env, e.stdin, e.storage.newStore(paths[specIndex], e.env.Logger), deadline); err == nil {
			rollbackSteps = append(rollbackSteps, f.stopSource)
		}
		if err != nil {
			for _, step := range slices.Backward(rollbackSteps) {
				step()
			}
			return err
		}
		next = append(next, f)
	}
	// A removed source releases its checkpoint first, since a renamed one has the same.
	e.setSources(slices.DeleteFunc(slices.Clone(previous), func(f *followedSource) bool { return !slices.Contains(next, f) }))
	var catchingUp sync.WaitGroup
	for i, f := range next {
		if f.store.setPath(paths[i]); !slices.Contains(previous, f) {
			catchingUp.Go(func() { f.catchUp(ctx) })
		}
	}
	catchingUp.Wait()
	e.setSources(next)
	return nil
}

// setSources makes next the active sources, and stops the others.
func (e *Exporter) setSources(next []*followedSource) {
	e.mu.Lock()
	previous := e.sources
	e.sources = next
	e.mu.Unlock()
	var stopping sync.WaitGroup
	for _, f := range previous {
		if !slices.Contains(next, f) {
			stopping.Go(f.stopSource)
		}
	}
	stopping.Wait()
}

// Run advances the sources' clocks until ctx is canceled, and then stops every source. It calls
// reload for each signal that it receives.
func (e *Exporter) Run(ctx context.Context, signals <-chan os.Signal, reload func()) {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for last := time.Now(); ; {
		select {
		case now := <-ticker.C:
			for _, f := range e.getSources() {
				f.AdvanceClock(now.Sub(last))
			}
			last = now
		case <-signals:
			reload()
		case <-ctx.Done():
			e.setSources(nil)
			return
		}
	}
}

// Sources returns the active sources.
func (e *Exporter) Sources() []*Source {
	var sources []*Source
	for _, f := range e.getSources() {
		sources = append(sources, f.Source)
	}
	return sources
}

// States returns the counters of every source, including those of its inputs.
func (e *Exporter) States() []metrics.Source {
	var states []metrics.Source
	for _, f := range e.getSources() {
		states = append(states, f.getState())
	}
	return states
}
