package tail

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"
)

// A followedLog is a Pattern that is being followed.
type followedLog struct {
	Pattern
	followedSince time.Time    // when following started
	listedAt      time.Time    // when the listing was last known to be complete
	listing       *globListing // nil until first listed
}

// A pathEntry is a path that a log matches, and the file or FIFO last found there.
type pathEntry struct {
	path    string
	pattern *followedLog
	file    *openFile
	fifo    *fifo

	initial         bool      // the path is from its log's first listing, and has not been checked
	inaccessible    bool      // it has been inaccessible since that listing, so its content may predate it
	unsupportedFile fileStat  // the compressed or UTF-16 file last found at the path
	lastSeenAt      time.Time // when its file was last found, or when it was first listed
	absentAt        time.Time // the last time before that listing at which the path had no file
	lastError       string    // the last error, which is reported once
}

// A fifo is a named pipe that a dedicated goroutine reads.
type fifo struct {
	path      string
	pathCount int // path entries that reference it
	cancel    context.CancelFunc
}

// isActive reports whether the file at the path may soon be replaced.
func (e *pathEntry) isActive(now time.Time, idleTimeout time.Duration) bool {
	if e.file != nil {
		return e.file.isPolled
	}
	return e.fifo == nil && e.unsupportedFile == fileStat{} && now.Sub(e.lastSeenAt) < idleTimeout
}

// setTarget records the file or FIFO at the path. Both may be nil.
func (e *pathEntry) setTarget(f *openFile, p *fifo, now time.Time) {
	if e.file != f && e.file != nil {
		e.file.pathCount--
		e.file.markChanged(now)
	}
	if e.file != f && f != nil {
		f.pathCount++
	}
	if e.fifo != p && e.fifo != nil {
		e.fifo.pathCount--
	}
	if e.fifo != p && p != nil {
		p.pathCount++
	}
	e.file, e.fifo = f, p
	if f != nil || p != nil {
		e.lastSeenAt = now
	}
	if f != nil && f.stream.Name == e.path {
		f.stream.current, f.stream.lastSeenAt = f, now
	}
}

func (t *Tailer) setLogs(patterns []Pattern) {
	previousLogs, now := t.logs, time.Now()
	t.logs = nil
	for _, pattern := range patterns {
		l := &followedLog{Pattern: pattern, followedSince: now, listedAt: now}
		if i := slices.IndexFunc(previousLogs, func(o *followedLog) bool { return o.Pattern == pattern }); i >= 0 {
			l = previousLogs[i]
		}
		t.logs = append(t.logs, l)
	}
	t.rebuildEntries(nil, now)
}

// refreshListings lists again the globs whose directories have changed, and reports whether
// their matches have.
func (t *Tailer) refreshListings(now time.Time, fullScan bool) (changed bool) {
	var deniedDirs []string
	for _, l := range t.logs {
		previous := l.listing
		if !l.isGlob || !fullScan && (len(previous.dirs) > maxPathsPerTick || len(previous.paths) > maxPathsPerTick*maxPathsPerTick) || !previous.isStale(now) {
			continue
		}
		t.listLog(l)
		deniedDirs = append(deniedDirs, previous.deniedDirs...)
		changed = changed || !slices.Equal(previous.paths, l.listing.paths)
	}
	if changed {
		t.rebuildEntries(deniedDirs, now)
	}
	for _, l := range t.logs {
		if fullScan && l.listing.err == nil {
			l.listedAt = now
		}
	}
	return changed
}

func (t *Tailer) listLog(l *followedLog) {
	previous := l.listing
	if !l.isGlob {
		l.listing = &globListing{paths: []string{l.path}}
		return
	}
	l.listing = listGlob(l.path)
	if err := l.listing.err; err != nil && (previous == nil || previous.err == nil) {
		t.dispatcher.ReportError(l.log, err)
	} else if previous == nil && len(l.listing.paths) == 0 {
		t.dispatcher.Logger.Warn("No file matches yet; waiting for one", "log", l.log)
	}
}

// rebuildEntries creates one entry for each listed path. Paths under deniedDirs were inaccessible
// until now.
func (t *Tailer) rebuildEntries(deniedDirs []string, now time.Time) {
	previousEntries := map[string]*pathEntry{}
	for _, e := range t.entries {
		previousEntries[e.path] = e
	}
	t.entries = nil
	listed := map[string]bool{}
	for _, l := range t.logs {
		initial := l.listing == nil
		if initial {
			t.listLog(l)
		}
		for _, path := range l.listing.paths {
			if listed[path] {
				continue
			}
			e := previousEntries[path]
			if e == nil {
				inaccessible := slices.ContainsFunc(deniedDirs, func(dir string) bool { return strings.HasPrefix(path, dir) })
				e = &pathEntry{path: path, initial: initial, inaccessible: inaccessible, lastSeenAt: now, absentAt: l.listedAt}
			}
			e.pattern, listed[path] = l, true
			t.entries = append(t.entries, e)
		}
	}
	for path, e := range previousEntries {
		if !listed[path] {
			e.setTarget(nil, nil, now)
		}
	}
}

// checkEntry resolves the path of e, and reports each distinct error once.
func (t *Tailer) checkEntry(e *pathEntry, now time.Time) {
	err := t.resolveEntry(e, now)
	if isNotExist(err) {
		if e.initial && !e.pattern.isGlob {
			t.dispatcher.Logger.Warn("The log does not exist yet; waiting for it", "log", e.pattern.log)
		}
		e.setTarget(nil, nil, now)
		err = nil
	}
	e.inaccessible = err != nil && (e.inaccessible || e.initial)
	e.initial = false
	if err == nil {
		e.lastError = ""
		return
	}
	if e.lastError == err.Error() {
		return
	}
	e.lastError = err.Error()
	if errors.Is(err, errTooManyFiles) {
		t.dispatcher.FilesRefused.Add(1)
		t.dispatcher.LogWarning("Open-file limit reached; deferring file", "path", e.path, "limit", t.options.Limits.MaxOpenFiles)
	} else {
		t.dispatcher.ReportError(e.path, err)
	}
}

func (t *Tailer) resolveEntry(e *pathEntry, now time.Time) error {
	info, err := os.Stat(e.path)
	if err != nil {
		return err
	}
	if t.setTargetIfOpen(e, info, now) {
		return nil
	}
	e.setTarget(nil, nil, now)
	switch {
	case e.unsupportedFile == newFileStat(info):
		return nil
	case !isFollowable(info) && e.pattern.isGlob:
		return nil
	case isOwnOutput(info):
		return errOwnOutput
	case !isFollowable(info):
		return errNotAFile
	}
	if e.initial {
		t.initialSizes[GetFileID(info)] = info.Size()
	}
	if t.isAtFileLimit() {
		return errTooManyFiles
	}
	return t.openEntry(e, now)
}

func (t *Tailer) setTargetIfOpen(e *pathEntry, info fs.FileInfo, now time.Time) bool {
	f, p := t.files[GetFileID(info)], t.fifos[GetFileID(info)]
	if f == nil && p == nil {
		return false
	}
	e.setTarget(f, p, now)
	if f != nil {
		t.updateStat(f, info, now)
	}
	return true
}
