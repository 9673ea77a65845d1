package pipeline

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"retry-exporter/internal/checkpoint"
	"retry-exporter/internal/input"
	"retry-exporter/metrics"
)

const (
	// Checkpoints are minCheckpointInterval apart. A source with a large state, or with no new
	// line, waits up to maxCheckpointInterval.
	minCheckpointInterval = 5 * time.Second
	maxCheckpointInterval = time.Minute
	// intervalPerEncodingTime keeps encoding under 0.5% of a core.
	intervalPerEncodingTime = 200
	// diskTimeout is how long a start or a stop waits for a write.
	diskTimeout = 5 * time.Second
)

// Storage says where checkpoints are stored.
type Storage struct {
	// Directory is empty if storage is off.
	Directory string
	// ListenAddresses tell apart the exporters that share Directory and follow the same logs.
	ListenAddresses []string
}

// getCheckpointPaths returns the path of each source's checkpoint.
func (s Storage) getCheckpointPaths(specs []Spec) (paths []string) {
	for _, spec := range specs {
		key := slices.Sorted(slices.Values(s.ListenAddresses))
		for _, log := range slices.Sorted(slices.Values(spec.Addresses())) {
			if key = append(key, log); input.IsPath(log) && !filepath.IsAbs(log) {
				workingDirectory, _ := filepath.Abs(".") // without one, no relative path can be opened
				key = append(key, workingDirectory)
			}
		}
		path := checkpoint.GetPath(s.Directory, key)
		if slices.Contains(paths, path) {
			path = checkpoint.GetPath(s.Directory, append(key, spec.Name))
		}
		paths = append(paths, path)
	}
	return paths
}

// A sourceStore loads and saves one source's checkpoint. No failure stops the source, and only
// its own goroutine waits for the disk without a timeout. Every method accepts a nil receiver,
// which is storage that is off.
type sourceStore struct {
	logger *slog.Logger
	file   *checkpoint.File
	// stop is nil until startSaving, and done is closed after the final checkpoint.
	stop context.CancelFunc
	done chan struct{}

	mu     sync.Mutex
	path   string
	health metrics.StorageHealth
}

func (s Storage) newStore(path string, logger *slog.Logger) *sourceStore {
	if s.Directory == "" {
		return nil
	}
	return &sourceStore{logger: logger, file: checkpoint.NewFile(path), path: path, done: make(chan struct{})}
}

// loadCheckpoint returns the checkpoint, or nil. isCurrent is true if no scrape has seen a higher
// counter.
func (s *sourceStore) loadCheckpoint() (saved *sourceCheckpoint, isCurrent bool) {
	if s == nil {
		return nil, false
	}
	saved, err := s.file.Read[sourceCheckpoint]()
	switch {
	case errors.Is(err, checkpoint.ErrLocked): // The first save reports it.
	case err != nil:
		s.health.LoadProblem = classifyStorageError(err)
		s.logger.Error("Starting without the checkpoint", "path", s.path, "err", err)
	case saved != nil:
		s.logger.Info("Resuming from the checkpoint", "path", s.path, "clean_stop", saved.IsFinal)
		// A checkpoint that cannot be rewritten may already have been resumed from.
		isCurrent, saved.IsFinal = saved.IsFinal, false
		isCurrent = isCurrent && s.writeCheckpoint(checkpoint.Encode(saved))
	}
	return saved, isCurrent
}

func classifyStorageError(err error) string {
	switch {
	case err == nil:
		return ""
	case errors.Is(err, checkpoint.ErrCorrupt):
		return metrics.ReasonCorrupt
	case errors.Is(err, checkpoint.ErrNewerVersion):
		return metrics.ReasonNewerVersion
	case errors.Is(err, checkpoint.ErrLocked):
		return metrics.ReasonLocked
	}
	return metrics.ReasonUnwritable
}

// startSaving writes a checkpoint now, and then periodically until stopSaving.
func (s *sourceStore) startSaving(takeCheckpoint func() (*sourceCheckpoint, error)) {
	if s == nil {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	s.stop = cancel
	firstSave := make(chan struct{})
	go func() {
		defer close(s.done)
		defer func() { s.file.Close() }()
		s.saveCheckpoints(ctx, takeCheckpoint, sync.OnceFunc(func() { close(firstSave) }))
	}()
	s.waitForDisk(firstSave)
}

func (s *sourceStore) saveCheckpoints(ctx context.Context, takeCheckpoint func() (*sourceCheckpoint, error), onSave func()) {
	var lastSave time.Time
	for isFinal := false; ; {
		start := time.Now()
		c, err := takeCheckpoint()
		c.IsFinal = isFinal
		interval := minCheckpointInterval
		if isIdle := lastSave.Sub(c.Lines.LastArrival) > maxJoinerTimeout; isFinal || !isIdle || start.Sub(lastSave) >= maxCheckpointInterval || s.getPath() != s.file.Path() {
			content, encodingErr := checkpoint.Encode(c)
			interval = min(max(interval, intervalPerEncodingTime*time.Since(start)), maxCheckpointInterval)
			if s.writeCheckpoint(content, errors.Join(err, encodingErr)) {
				lastSave = start
			}
		}
		if onSave(); isFinal {
			return
		}
		select {
		case <-ctx.Done():
			isFinal = true
		case <-time.After(interval):
		}
	}
}

// writeCheckpoint writes content unless err is set, and reports whether it did. It logs each
// problem once.
func (s *sourceStore) writeCheckpoint(content []byte, err error) bool {
	if path := s.getPath(); path != s.file.Path() {
		s.file.Remove()
		s.file = checkpoint.NewFile(path)
	}
	if err == nil {
		err = s.file.Write(content)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch problem := classifyStorageError(err); {
	case problem == s.health.SaveProblem:
	case err != nil:
		s.logger.Error("Cannot write the checkpoint, so a restart would lose counts; set --storage.path to a writable directory", "path", s.path, "err", err)
	default:
		s.logger.Info("Checkpoints are written again", "path", s.path)
	}
	if s.health.SaveProblem = classifyStorageError(err); err == nil {
		s.health.LastCheckpoint = time.Now()
	}
	return err == nil
}

// stopSaving writes the final checkpoint, and releases the lock.
func (s *sourceStore) stopSaving() {
	if s == nil || s.stop == nil {
		s.closeFile()
		return
	}
	s.stop()
	s.waitForDisk(s.done)
}

func (s *sourceStore) waitForDisk(done <-chan struct{}) {
	select {
	case <-done:
	case <-time.After(diskTimeout):
		s.logger.Warn("Timeout writing the checkpoint", "path", s.getPath(), "timeout", diskTimeout)
	}
}

// closeFile releases the lock of a store that has not started saving.
func (s *sourceStore) closeFile() {
	if s != nil {
		s.file.Close()
	}
}

// setPath moves the next checkpoint to path, after a reload has changed the source's logs.
func (s *sourceStore) setPath(path string) {
	if s != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.path = path
	}
}

func (s *sourceStore) getPath() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.path
}

func (s *sourceStore) getHealth() *metrics.StorageHealth {
	if s == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return new(s.health)
}
