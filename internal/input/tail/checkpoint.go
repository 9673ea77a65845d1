package tail

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"retry-exporter/internal/input/delivery"
)

// maxQuietDowntime is the downtime within which an idle file that a glob matched is assumed not
// to have grown before it was deleted.
const maxQuietDowntime = time.Minute

// State is the part of a Tailer that a checkpoint stores.
type State struct {
	Logs    []logState    `json:"logs"`
	Streams []streamState `json:"streams"`
	// Closed describes files that were read to their end, whose copies are not read again.
	Closed []*closedFileState `json:"closed"`
}

type logState struct {
	Log           string    `json:"log"`
	FollowedSince time.Time `json:"followed_since"`
	// ListedAt is when every file that the log matched was last known.
	ListedAt time.Time `json:"listed_at"`
	// HasUnopened is true if a file that existed at FollowedSince has never been opened.
	HasUnopened bool `json:"has_unopened,omitzero"`
}

type streamState struct {
	Log        string    `json:"log"`
	Path       string    `json:"path"`
	RealPath   string    `json:"real_path"`
	LastSeenAt time.Time `json:"last_seen_at"`
	// Files is in the order of reading.
	Files []fileState `json:"files"`
}

type fileState struct {
	closedFileState
	// Inode is 0 for a file that can only be found by its content.
	Inode       uint64 `json:"inode"`
	IsDuplicate bool   `json:"duplicate,omitzero"`
	// IsCurrent is true for the file that the proxy writes, and IsActive if it did so recently.
	IsCurrent bool `json:"current,omitzero"`
	IsActive  bool `json:"active,omitzero"`
}

// SaveState returns the position in every file. It calls saveSink with the open streams at the
// same instant: the sink has then received every line before those positions, and none after.
func (t *Tailer) SaveState(saveSink func([]delivery.Stream)) State {
	t.deliveryMu.Lock()
	defer t.deliveryMu.Unlock()
	state := t.copyState()
	streams := make([]delivery.Stream, len(state.Streams))
	for i, saved := range state.Streams {
		streams[i] = delivery.Stream{Log: saved.Log, Name: saved.Path}
	}
	saveSink(streams)
	return state
}

func (t *Tailer) copyState() State {
	t.mu.Lock()
	defer t.mu.Unlock()
	state := State{Closed: slices.Clone(t.closedStates)}
	for _, l := range t.logs {
		saved := logState{l.log, l.followedSince, l.listedAt, l.listing.err != nil}
		for _, e := range t.entries {
			if e.pattern == l && e.lastError != "" {
				saved.HasUnopened = saved.HasUnopened || e.inaccessible
				saved.ListedAt = slices.MinFunc([]time.Time{saved.ListedAt, e.absentAt}, time.Time.Compare)
			}
		}
		state.Logs = append(state.Logs, saved)
	}
	for _, path := range slices.Sorted(maps.Keys(t.streams)) {
		state.Streams = append(state.Streams, t.streams[path].saveState())
	}
	return state
}

func (st *fileStream) saveState() streamState {
	saved := streamState{Log: st.Log, Path: st.Name, RealPath: st.realPath, LastSeenAt: st.lastSeenAt}
	if st.recovery != nil {
		saved.LastSeenAt = st.recovery.since
		for _, closed := range st.recovery.unfinished {
			saved.Files = append(saved.Files, fileState{closedFileState: *closed})
		}
	}
	for _, f := range st.files {
		isCurrent := f == st.current && !rotatedName.MatchString(st.Name)
		file := fileState{*f.newClosedState(), f.stat.id.inode, f.fileRole == roleDuplicate, isCurrent, f.active}
		if f.archive != nil {
			file.Inode = 0
		}
		saved.Files = append(saved.Files, file)
	}
	slices.SortStableFunc(saved.Files, func(a, b fileState) int { return cmp.Compare(a.serial, b.serial) })
	return saved
}

// restoreState opens the saved files at their positions. The next scan finds those that were
// copied or compressed, and those that are new.
func (t *Tailer) restoreState(state *State, now time.Time) {
	t.closedStates = slices.DeleteFunc(state.Closed, func(closed *closedFileState) bool { return closed == nil })
	inodes := inodeIndex{}
	for _, savedLog := range state.Logs {
		index := slices.IndexFunc(t.logs, func(l *followedLog) bool { return l.log == savedLog.Log })
		if index < 0 {
			continue
		}
		l := t.logs[index]
		l.followedSince = savedLog.FollowedSince
		for _, e := range t.entries {
			if e.pattern == l {
				e.initial, e.inaccessible, e.absentAt = false, savedLog.HasUnopened, savedLog.ListedAt
			}
		}
	}
	for _, saved := range state.Streams {
		if index := slices.IndexFunc(t.logs, func(l *followedLog) bool { return l.matchesPath(saved.Path) }); index >= 0 {
			t.restoreStream(saved, t.logs[index], inodes, now)
		}
	}
}

func (t *Tailer) restoreStream(saved streamState, l *followedLog, inodes inodeIndex, now time.Time) {
	stream := &fileStream{Stream: delivery.Stream{Log: saved.Log, Name: saved.Path}, realPath: saved.RealPath,
		followedSince: l.followedSince, lastSeenAt: saved.LastSeenAt}
	t.streams[saved.Path] = stream
	r := t.requestRecovery(stream, saved.LastSeenAt)
	for _, file := range saved.Files {
		closed := &file.closedFileState
		if closed.serial = t.takeSerial(); file.IsCurrent {
			r.currentInode = file.Inode
		}
		f := t.findSavedFile(&file, stream, inodes, now)
		if isResumed := f != nil && t.restoreFile(f, &file, stream, now); !isResumed && !file.IsDuplicate && closed.Head.Length > 0 {
			wasIdle := l.isGlob && !file.IsActive && now.Sub(saved.LastSeenAt) < maxQuietDowntime
			closed.MayHaveGrown = closed.MayHaveGrown || file.IsCurrent && !wasIdle
			r.unfinished = append(r.unfinished, closed)
		}
	}
}

// restoreFile adds f to stream at the saved position. It returns false if f was truncated meanwhile.
func (t *Tailer) restoreFile(f *openFile, saved *fileState, stream *fileStream, now time.Time) bool {
	t.moveToStream(f, stream)
	f.isSibling, f.serial = f.path != stream.Name, saved.serial
	switch {
	case saved.Head.Length == 0:
		f.mayFollowMissedCopy = true
		return true
	case saved.IsDuplicate:
		f.fileRole, f.pending = roleDuplicate, f.stat.size != saved.Offset
		t.skipToOffset(f, saved.Offset)
	case saved.Offset > 0:
		t.resumeReading(f, &saved.closedFileState)
	default:
		f.extendHead()
	}
	isIntact := saved.isContainedIn(f.fd)
	if !isIntact {
		t.restartFile(f, now)
	}
	return isIntact
}

// findSavedFile opens the file with the inode and the content of saved, under any name in its
// directory. Failing that, it accepts the same content at the stream's path, since a restored
// volume and some network file systems renumber their inodes.
func (t *Tailer) findSavedFile(saved *fileState, stream *fileStream, inodes inodeIndex, now time.Time) *openFile {
	openIfMatching := func(path string, isMatch func(*openFile) bool) *openFile {
		if path == "" || t.isAtFileLimit() || !statPath(path).mode.IsRegular() {
			return nil
		}
		f, err := t.openSibling(path, now)
		if err == nil && (t.files[f.stat.id] != nil || f.archive != nil || !isMatch(f)) {
			f.closeDescriptor()
			return nil
		}
		return f
	}
	isSameFile := func(f *openFile) bool {
		if saved.Head.Length == 0 { // The inode of an empty file may have been reused for anything.
			return f.stat.id.inode == saved.Inode && (f.path == stream.Name || isDerivedName(filepath.Base(f.path), filepath.Base(stream.realPath)))
		}
		return f.stat.id.inode == saved.Inode && saved.isContainedIn(f.fd)
	}
	if saved.Inode == 0 {
		return nil
	}
	if f := openIfMatching(stream.Name, isSameFile); f != nil {
		return f
	}
	if f := openIfMatching(inodes.findPath(filepath.Dir(stream.realPath), saved.Inode), isSameFile); f != nil || !saved.IsCurrent {
		return f
	}
	return openIfMatching(stream.Name, func(f *openFile) bool {
		return hasDistinctLines(readAt(f.fd, 0, headSize)) && saved.isContainedIn(f.fd)
	})
}
