package tail

import (
	"bytes"
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"time"

	"retry-exporter/internal/input/lines"
)

// maxClosedStates bounds the number of closedFileState values that are retained.
const maxClosedStates = 256

// maxArchiveHeads bounds Tailer.archiveHeads.
const maxArchiveHeads = 1 << 16

// A closedFileState describes content that was read from a file that has since been truncated or
// closed. A copy of that file may still appear, and contain unread lines.
type closedFileState struct {
	position
	StreamName string `json:"stream"`
	// Size and ModTime are the last that were observed.
	Size    int64 `json:"size"`
	ModTime int64 `json:"mod_time"`
	// MayHaveGrown is true if the file may have held more than Size.
	MayHaveGrown bool `json:"may_have_grown,omitzero"`
	serial       int
}

func (f *openFile) newClosedState() *closedFileState {
	closed := &closedFileState{position: f.getPosition(), StreamName: f.stream.Name, Size: f.maxSize, ModTime: f.stat.modTime, serial: f.serial}
	if f.archive != nil {
		closed.Size = f.offset + f.countUnreadBytes()
	}
	return closed
}

func (t *Tailer) retainClosedState(closed *closedFileState) {
	if closed.Head.Length > 0 {
		t.closedStates = append(t.closedStates[max(len(t.closedStates)+1-maxClosedStates, 0):], closed)
	}
}

// recordArchiveHead remembers the content of a compressed file, which is not new when it is
// decompressed.
func (t *Tailer) recordArchiveHead(fd *os.File) {
	archive := archiveReader{fd: fd}
	defer archive.closeReader()
	if len(t.archiveHeads) == maxArchiveHeads {
		clear(t.archiveHeads)
	}
	if head := archive.readHead(); len(head) > 0 {
		t.archiveHeads[newDigest(head)] = true
	}
}

// isDecompressedArchive reports whether f has the content of an archive that a glob has matched.
func (t *Tailer) isDecompressedArchive(f *openFile) bool {
	return !f.isSibling && (f.atNewPath && hasDistinctLines(f.head) || rotatedName.MatchString(f.path)) && t.archiveHeads[newDigest(f.head)]
}

// classifyFiles decides which new files, and which modified copies, are read.
func (t *Tailer) classifyFiles(now time.Time) {
	var candidates []*openFile
	for _, f := range t.files {
		if f.pending && f.fileRole != roleOriginal && !f.stream.awaitsRecovery(now) {
			candidates = append(candidates, f)
		}
	}
	// An original's name is shorter than those of its copies.
	slices.SortFunc(candidates, func(a, b *openFile) int {
		return cmp.Or(cmp.Compare(len(filepath.Base(a.path)), len(filepath.Base(b.path))), cmp.Compare(a.path, b.path))
	})
	for _, f := range candidates {
		if f.fileRole != roleOriginal { // an earlier iteration may have resumed reading in it
			t.classifyFile(f, now)
		}
	}
}

func (t *Tailer) classifyFile(f *openFile, now time.Time) {
	f.pending = false
	f.extendHead()
	if detectUnsupportedFormat(f.head) != "" {
		t.detachAndClose(f, now) // it was still empty when it was opened
		return
	}
	if len(f.head) < headSize && !bytes.Contains(f.head, []byte("\n")) {
		return
	}
	if f.mayFollowMissedCopy {
		t.requestRecovery(f.stream, f.previousCheckAt)
		f.pending = true
		return
	}
	// The stat may be older than the head.
	size := max(f.stat.size, int64(len(f.head)))
	source := t.findOpenSource(f, size, now)
	if f.pending {
		return
	}
	if source == "" {
		source = t.findClosedSource(f, size)
	}
	switch {
	case f.fileRole == roleOriginal:
	case source != "" || t.isDecompressedArchive(f):
		if f.fileRole != roleDuplicate && !f.isRotatedFrom(source) {
			t.dispatcher.Logger.Info("Skipping a file that is a copy of another", "path", f.path, "of", cmp.Or(source, "an archive"))
		}
		f.fileRole = roleDuplicate
		t.skipToOffset(f, size)
	default:
		if f.offset <= headSize {
			// It shares only a prefix with another file.
			f.readState = readState{head: f.head, splitter: lines.NewSplitter(&t.dispatcher.Drops)}
		}
		t.markOriginal(f)
	}
}

// detachAndClose closes a file that path entries may still reference.
func (t *Tailer) detachAndClose(f *openFile, now time.Time) {
	for _, e := range t.entries {
		if e.file == f {
			e.setTarget(nil, nil, now)
		}
	}
	t.closeFile(f)
}

// findOpenSource returns the stream name of an open file that contains the first size bytes of f,
// if f may be its copy, and otherwise "".
func (t *Tailer) findOpenSource(f *openFile, size int64, now time.Time) string {
	mayHaveAnyName := f.atNewPath && hasDistinctLines(f.head)
	lastBytes := readBytesBefore(f.fd, size)
	for _, other := range t.files {
		if other == f || len(other.head) > 0 && !hasCommonPrefix(other.head, f.head) {
			continue
		}
		// An unclassified file at the followed path is about to become an original.
		related := (other.fileRole == roleOriginal || other.fileRole == roleUnclassified && !other.isSibling) && f.isRotatedFrom(other.stream.Name)
		if !related && (!mayHaveAnyName || other.fileRole != roleOriginal) {
			continue
		}
		other.extendHead()
		// An archive is compared by its head alone, since a seek in it is slow.
		if same, _ := t.hasBytesAt(other.fd, size-int64(len(lastBytes)), lastBytes); (same || other.archive != nil) && bytes.HasPrefix(other.head, f.head) {
			return other.stream.Name
		}
		if !t.verifyContent(other, now) && other.stream.recovery != nil {
			f.pending = true // other was just truncated, and its recovery may resume in f
		}
	}
	return ""
}

// findClosedSource returns the stream name of a closedFileState that f is a copy of, or "". If f
// contains all the bytes that were read, reading resumes in f at that offset.
func (t *Tailer) findClosedSource(f *openFile, size int64) string {
	for _, closed := range slices.Backward(t.closedStates) {
		if !f.isRotatedFrom(closed.StreamName) || !closed.matchesHead(f.head) {
			continue
		}
		if size < closed.Offset {
			return closed.StreamName
		}
		if closed.isContainedIn(f.fd) {
			if stream := t.streams[closed.StreamName]; stream != nil {
				t.moveToStream(f, stream)
			}
			t.resumeReading(f, closed)
			return closed.StreamName
		}
	}
	return ""
}

func hasCommonPrefix(a, b []byte) bool {
	n := min(len(a), len(b))
	return n > 0 && bytes.Equal(a[:n], b[:n])
}

// resumeReading continues in f from the position of closed, and in its order within the stream.
func (t *Tailer) resumeReading(f *openFile, closed *closedFileState) {
	t.closedStates = slices.DeleteFunc(t.closedStates, func(other *closedFileState) bool { return other == closed })
	f.readState = readState{offset: closed.Offset, splitter: lines.NewSplitter(&t.dispatcher.Drops)}
	f.extendHead()
	f.tail = readBytesBefore(f.getContent(), f.offset)
	f.splitter.ResumeAt(f.getContent(), f.offset, closed.PendingBytes)
	f.serial = closed.serial
	f.stream.sortFiles()
	t.markOriginal(f)
}

// isRotatedFrom reports whether f has a name that rotation could give to a file of the stream.
func (f *openFile) isRotatedFrom(streamName string) bool {
	return f.isSibling && f.stream.Name == streamName || isDerivedName(filepath.Base(f.path), filepath.Base(streamName))
}
