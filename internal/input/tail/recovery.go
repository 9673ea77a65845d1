package tail

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"retry-exporter/internal/input/lines"
)

const (
	// recoveryGracePeriod is how long a stream's new files wait for a recovery that fails.
	recoveryGracePeriod = time.Second
	maxListingAttempts  = 3
)

var errDirectoryChanged = errors.New("the directory changed while it was listed")

// A recovery is a pending search beside a stream's path for the content that left the path
// unread: after a truncation, a replacement of the file, or a restart.
type recovery struct {
	// failedAt is when it first failed, or zero.
	failedAt time.Time
	// since is when the content at the path was last known.
	since time.Time
	// paths are the real paths beside which to search.
	paths []string
	// unfinished describes the files that were truncated, or were not found after a restart.
	unfinished []*closedFileState
	// currentInode is that of the file at the path before a restart, or 0. It may have been truncated,
	// written and renamed since.
	currentInode uint64
}

// requestRecovery schedules a recovery of stream for the end of the scan.
func (t *Tailer) requestRecovery(stream *fileStream, since time.Time) *recovery {
	if stream.recovery == nil {
		stream.recovery = &recovery{since: since}
		t.recovering = append(t.recovering, stream)
	}
	if r := stream.recovery; stream.realPath != "" && !slices.Contains(r.paths, stream.realPath) {
		r.paths = append(r.paths, stream.realPath)
	}
	return stream.recovery
}

func (st *fileStream) awaitsRecovery(now time.Time) bool {
	return st.recovery != nil && (st.recovery.failedAt.IsZero() || now.Sub(st.recovery.failedAt) < recoveryGracePeriod)
}

// handleTruncation restarts a truncated file at offset 0. The unread part of its previous content
// is read from the copy made by logrotate's copytruncate, if there is one.
func (t *Tailer) handleTruncation(f *openFile, now time.Time) {
	if f.fileRole != roleDuplicate {
		t.dispatcher.Logger.Debug("A log was truncated", "path", f.path)
		r := t.requestRecovery(f.stream, f.previousCheckAt)
		if len(f.head) > 0 {
			closed := f.newClosedState()
			wasPaused := now.Sub(f.previousCheckAt) > 2*TicksPerFullScan*tickInterval
			closed.MayHaveGrown = wasPaused || now.Sub(f.readAt) < t.options.Limits.IdleTimeout
			r.unfinished = append(r.unfinished, closed)
		}
	}
	t.restartFile(f, now)
}

// restartFile treats the content of f as new.
func (t *Tailer) restartFile(f *openFile, now time.Time) {
	f.readState = readState{splitter: lines.NewSplitter(&t.dispatcher.Drops)}
	f.fileRole, f.pending, f.atNewPath, f.serial = roleUnclassified, true, false, t.takeSerial()
	f.mayFollowMissedCopy = true
	if info, err := f.fd.Stat(); err == nil {
		f.stat = newFileStat(info)
	}
	f.maxSize = f.stat.size
	f.markChanged(now)
}

// recoverStreams runs the pending recoveries. One that fails, as when no descriptor is free, is
// tried again in the next scan.
func (t *Tailer) recoverStreams(now time.Time) {
	t.recovering = slices.DeleteFunc(t.recovering, func(stream *fileStream) bool {
		err := errDirectoryChanged
		for attempt := 0; attempt < maxListingAttempts && errors.Is(err, errDirectoryChanged); attempt++ {
			err = t.recoverStream(stream, now)
		}
		if err != nil {
			stream.recovery.failedAt = cmp.Or(stream.recovery.failedAt, now)
		}
		return err == nil
	})
}

func (t *Tailer) recoverStream(stream *fileStream, now time.Time) error {
	var candidates []*candidateFile
	defer func() {
		for _, c := range candidates {
			if c.file != nil && c.file.stream == nil {
				c.file.closeDescriptor()
			}
		}
	}()
	for _, f := range stream.files {
		if f.mayFollowMissedCopy { // From here on, the head shows a further truncation.
			f.extendHead()
			f.mayFollowMissedCopy = len(f.head) == 0
		}
	}
	r, hadContent := stream.recovery, stream.hasPreviousContent()
	for _, path := range r.paths {
		opened, err := t.openCandidates(path, stream.getOldestRelevantTime(), now)
		if candidates = append(candidates, opened...); err != nil {
			return err
		}
	}
	hasGap := false
	// A file and its unread copy may both be unfinished, and only one can be resumed.
	slices.SortStableFunc(r.unfinished, func(a, b *closedFileState) int { return cmp.Compare(b.Offset, a.Offset) })
	for _, closed := range r.unfinished {
		hasGap = !t.resumeInCandidate(stream, closed, candidates) || hasGap
	}
	for _, c := range candidates {
		c.isKnown = c.isKnown || t.isKnownContent(c.file)
	}
	for _, scheme := range []rotationScheme{rotatedByNumber, rotatedByDate} {
		rotations := slices.DeleteFunc(slices.Clone(candidates), func(c *candidateFile) bool { return c.scheme != scheme })
		if !t.addMissedRotations(stream, rotations, hadContent) && !hasGap {
			t.dispatcher.ReportGap(stream.Name, "rotated files were deleted or cannot be read", 0)
		}
	}
	for _, f := range stream.files {
		if f.offset == 0 && f.path == stream.Name {
			f.serial = t.takeSerial()
		}
	}
	stream.recovery = nil
	stream.sortFiles()
	t.enqueueStream(stream)
	return nil
}

// hasPreviousContent reports whether the stream has read a file that is no longer at its path.
func (st *fileStream) hasPreviousContent() bool {
	return len(st.recovery.unfinished) > 0 || slices.ContainsFunc(st.files, func(f *openFile) bool { return f.offset > 0 && f.pathCount == 0 })
}

// getOldestRelevantTime returns the modification time before which a sibling is neither new, nor
// an archive of the last file that was read.
func (st *fileStream) getOldestRelevantTime() int64 {
	oldest := st.recovery.since.UnixNano()
	for _, closed := range st.recovery.unfinished {
		oldest = min(oldest, closed.ModTime)
	}
	for _, f := range slices.Backward(st.files) {
		if f.offset > 0 {
			oldest = min(oldest, f.stat.modTime)
			break
		}
	}
	return oldest - int64(timestampTolerance)
}

// resumeInCandidate continues closed in the candidate that contains it, if there is one. It
// reports a gap, and returns false, if lines may be lost.
func (t *Tailer) resumeInCandidate(stream *fileStream, closed *closedFileState, candidates []*candidateFile) bool {
	hasPartialCopy := false
	for _, isArchive := range []bool{false, true} { // An archive beside its source may be incomplete.
		for _, c := range candidates {
			f := c.file
			if f == nil || (f.archive != nil) != isArchive {
				continue
			}
			if f.fileRole == roleOriginal {
				if closed.Offset == 0 && closed.matchesHead(f.head) {
					return true
				}
				continue
			}
			if closed.isContainedIn(f.getContent()) {
				t.moveToStream(f, stream)
				t.resumeReading(f, closed)
				return true
			}
			if closed.matchesHead(readAt(f.getContent(), 0, headSize)) {
				c.isKnown, hasPartialCopy = true, true
			}
		}
	}
	t.retainClosedState(closed)
	if closed.PendingBytes > 0 {
		t.dispatcher.Drops.Incomplete.Add(1)
	}
	unreadBytes := max(closed.Size-closed.Offset, 0)
	if unreadBytes == 0 && (hasPartialCopy || !closed.MayHaveGrown) {
		return true
	}
	t.dispatcher.ReportGap(stream.Name, "a file was truncated or deleted, and no copy of it was found", unreadBytes)
	return false
}

// addMissedRotations adds the files that were at the stream's path since it was last checked.
// rotations are those of one scheme, oldest first. It returns false if some may be lost.
func (t *Tailer) addMissedRotations(stream *fileStream, rotations []*candidateFile, hadContent bool) bool {
	// What precedes a file that was read, or one that is old, was not missed, even if it has just
	// been compressed or decompressed.
	since := stream.recovery.since.Add(-timestampTolerance).UnixNano()
	knownIndex := slices.IndexFunc(rotations, func(c *candidateFile) bool { return c.isKnown })
	start := knownIndex + 1
	for i, c := range rotations {
		if c.stat.modTime < since {
			start = max(start, i+1)
		}
	}
	missedCount, unreadableCount := 0, 0
	for i := start; i < len(rotations); i++ {
		c := rotations[i]
		isTwin := i > 0 && rotations[i-1].plainPath == c.plainPath
		switch {
		case c.isKnown || isTwin:
		case c.isUnreadable:
			unreadableCount++
		case c.file != nil && (c.stat.id.inode == stream.recovery.currentInode || c.file.getEarliestContentTime().After(stream.followedSince)):
			missedCount++
			t.moveToStream(c.file, stream)
			if c.file.serial = t.takeSerial(); c.file.archive != nil {
				t.markOriginal(c.file)
			}
		}
	}
	if knownIndex >= 0 || !hadContent {
		return unreadableCount == 0
	}
	// The last file that was read is gone, or is the one that cannot be read.
	return missedCount == 0 && unreadableCount <= 1 || unreadableCount == 1
}

// getEarliestContentTime returns the earliest time at which the file's lines may have been
// written, as far as its metadata shows. An archive is created later than its lines.
func (f *openFile) getEarliestContentTime() time.Time {
	if createdAt := readCreationTime(f.fd); f.archive == nil && !createdAt.IsZero() {
		return createdAt
	}
	return time.Unix(0, f.stat.modTime)
}

// moveToStream makes f a rotated file of stream, and tracks it if it was just opened.
func (t *Tailer) moveToStream(f *openFile, stream *fileStream) {
	if f.stream == nil {
		t.trackFile(f)
	} else {
		t.removeFromStream(f)
	}
	f.stream, stream.files, f.isSibling, f.mayFollowMissedCopy = stream, append(stream.files, f), true, false
}

func (st *fileStream) sortFiles() {
	slices.SortFunc(st.files, func(a, b *openFile) int { return cmp.Compare(a.serial, b.serial) })
}
