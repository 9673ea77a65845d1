package tail

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"time"

	"retry-exporter/internal/input/lines"
)

const (
	// headSize and tailSize are the byte counts retained from the start of a file and from before its
	// read offset, as a fingerprint of its content.
	headSize = 4 << 10
	tailSize = 1 << 10
)

// fileRole is the classification of an open file.
type fileRole int

const (
	roleUnclassified fileRole = iota // too short to classify, or not yet compared with the other files
	roleOriginal                     // its lines are delivered
	roleDuplicate                    // so far it contains only bytes that another file contains
	roleClosed
)

// readState is a read offset, with a fingerprint of the content before it.
type readState struct {
	head     []byte
	tail     []byte // the bytes before offset
	offset   int64
	splitter lines.Splitter
}

// An openFile is an open regular file. Keeping it open prevents the reuse of its ID.
type openFile struct {
	readState
	fd        *os.File
	archive   *archiveReader // nil unless the file is compressed
	serial    int            // orders the files of a stream
	path      string         // where it was found
	stream    *fileStream
	fileRole  fileRole
	pathCount int // path entries that reference it; 0 once it is rotated

	atNewPath bool // a glob matched it at a path that had no stream
	// mayFollowMissedCopy is true until a recovery has run with the head known. Until then the file may
	// have been written, copied and truncated, which its content would not show.
	mayFollowMissedCopy bool
	isSibling           bool // it was found in the directory of its stream's path, under a rotated name

	stat            fileStat
	maxSize         int64     // the largest size since the last truncation
	readAt          time.Time // when bytes were last read
	unlinked        bool
	checkedAt       time.Time // when stat was read
	previousCheckAt time.Time // the previous value of checkedAt
	changedAt       time.Time // when a modification, rename or unlink was last observed
	active          bool      // it was modified within IdleTimeout
	isPolled        bool      // it is active, and one of the maxPolledFiles
	pending         bool      // it needs to be read or classified
	readFailed      bool
	stopWatcher     func() // nil without a watcher
}

func (f *openFile) markChanged(now time.Time) {
	f.changedAt, f.active = now, true
}

func (t *Tailer) newFile(fd *os.File, info fs.FileInfo, path string, now time.Time) *openFile {
	f := &openFile{fd: fd, path: path, serial: t.takeSerial(), stat: newFileStat(info), maxSize: info.Size(),
		checkedAt: now, previousCheckAt: now, changedAt: now, pending: true}
	f.active = now.Sub(info.ModTime()) < t.options.Limits.IdleTimeout
	f.splitter = lines.NewSplitter(&t.dispatcher.Drops)
	return f
}

func (t *Tailer) takeSerial() int {
	t.fileSerial++
	return t.fileSerial
}

// trackFile registers an open file. The caller adds it to a stream.
func (t *Tailer) trackFile(f *openFile) {
	t.files[f.stat.id] = f
	t.setPolling(f, f.active)
	t.dispatcher.OpenInputs.Add(1)
}

// getContent returns the file's bytes, decompressed.
func (f *openFile) getContent() io.ReaderAt {
	if f.archive != nil {
		return f.archive
	}
	return f.fd
}

// countUnreadBytes returns compressed bytes for an archive, and at least 1 since it is closed at
// its end.
func (f *openFile) countUnreadBytes() int64 {
	if f.archive != nil {
		return max(f.stat.size-f.archive.countCompressedBytesRead(), 1)
	}
	return max(f.stat.size-f.offset, 0)
}

func (f *openFile) closeDescriptor() {
	f.archive.closeReader()
	f.fd.Close()
}

func (t *Tailer) markOriginal(f *openFile) {
	f.fileRole = roleOriginal
	t.scheduleRead(f)
}

// skipToOffset advances f to offset without delivering the preceding lines.
func (t *Tailer) skipToOffset(f *openFile, offset int64) {
	f.extendHead()
	f.offset, f.tail = offset, readBytesBefore(f.fd, offset)
	f.splitter = lines.NewSplitter(&t.dispatcher.Drops)
	f.splitter.StartAt(f.fd, offset)
}

func readBytesBefore(content io.ReaderAt, offset int64) []byte {
	n := min(offset, tailSize)
	return readAt(content, offset-n, int(n))
}

// extendHead reads more of the start of the file into head, unless the start was overwritten.
func (f *openFile) extendHead() {
	if len(f.head) == headSize {
		return
	}
	if head := readAt(f.getContent(), 0, headSize); bytes.HasPrefix(head, f.head) {
		f.head = bytes.Clone(head)
	}
}

// hasBytesAt reports whether fd contains expected at offset. On error the result is unknown.
func (t *Tailer) hasBytesAt(fd *os.File, offset int64, expected []byte) (bool, error) {
	n, err := fd.ReadAt(t.compareBuf[:len(expected)], offset)
	if err != nil && !errors.Is(err, io.EOF) {
		return false, err
	}
	return bytes.Equal(t.compareBuf[:n], expected), nil
}

// verifyContent reports whether f still matches its fingerprint, and handles a truncation if not.
// Comparing sizes would miss a truncation after which the file has regrown.
func (t *Tailer) verifyContent(f *openFile, now time.Time) bool {
	if f.archive != nil {
		return true
	}
	same, err := t.hasBytesAt(f.fd, f.offset-int64(len(f.tail)), f.tail)
	if same && f.offset < 2*headSize {
		same, err = t.hasBytesAt(f.fd, 0, f.head)
	}
	if err != nil {
		t.reportReadError(f, err)
	} else if !same {
		t.handleTruncation(f, now)
	}
	return same
}

func (t *Tailer) reportReadError(f *openFile, err error) {
	if !f.readFailed {
		t.dispatcher.ReportError(f.path, err)
	}
	f.readFailed = true
}

// checkFile stats an open file by descriptor, independently of its current path.
func (t *Tailer) checkFile(f *openFile, now time.Time) {
	info, err := f.fd.Stat()
	if err != nil {
		t.reportReadError(f, err)
		return
	}
	t.updateStat(f, info, now)
}

func (t *Tailer) updateStat(f *openFile, info fs.FileInfo, now time.Time) {
	previous := f.stat
	f.stat, f.checkedAt, f.previousCheckAt = newFileStat(info), now, f.checkedAt
	f.maxSize = max(f.maxSize, f.stat.size)
	if isUnlinked(info) && !f.unlinked {
		f.unlinked = true
		f.markChanged(now)
	}
	if f.stat != previous {
		f.markChanged(now)
		t.handleModification(f, now)
	}
	f.active = f.active && now.Sub(f.changedAt) < t.options.Limits.IdleTimeout
	t.setPolling(f, f.active)
}

// handleModification handles a file that was modified since the previous check.
func (t *Tailer) handleModification(f *openFile, now time.Time) {
	if f.mayFollowMissedCopy {
		t.requestRecovery(f.stream, f.previousCheckAt)
	}
	t.verifyContent(f, now)
	switch {
	case f.fileRole != roleOriginal:
		f.pending = true
	case f.stopWatcher == nil:
		t.scheduleRead(f)
	}
}

// readBlock returns the next block of f, and whether more bytes may be unread.
func (t *Tailer) readBlock(f *openFile) (block []byte, more bool) {
	f.pending = false
	buf, readIndex := f.splitter.PrepareBuffer(t.buf)
	t.buf = buf
	readBuf := buf[readIndex:min(len(buf), readIndex+lines.BlockSize)]
	n, err := f.getContent().ReadAt(readBuf, f.offset)
	switch {
	case err == nil || errors.Is(err, io.EOF):
	case f.archive != nil:
		t.dispatcher.ReportGap(f.path, "the rest of an archive cannot be read: "+err.Error(), 0)
	default:
		t.reportReadError(f, err)
		return nil, false
	}
	// Verifying after the read shows that these bytes follow the earlier ones.
	now := time.Now()
	if n == 0 || !t.verifyContent(f, now) {
		return nil, false
	}
	f.readAt = now
	f.advanceOffset(readBuf[:n])
	return f.splitter.Split(buf[:readIndex+n], readIndex), n == len(readBuf)
}

func (f *openFile) advanceOffset(chunk []byte) {
	if headLength := int64(len(f.head)); headLength < headSize && f.offset <= headLength && headLength < f.offset+int64(len(chunk)) {
		f.head = append(f.head, chunk[headLength-f.offset:min(int64(len(chunk)), headSize-f.offset)]...)
	}
	newTail := chunk[max(0, len(chunk)-tailSize):]
	oldTail := f.tail[max(0, len(f.tail)+len(newTail)-tailSize):]
	f.tail = append(append(f.tail[:0], oldTail...), newTail...)
	f.offset += int64(len(chunk))
	f.readFailed = false
}

// closeRotatedFiles closes the files that no path references and that are unlikely to be written
// again.
func (t *Tailer) closeRotatedFiles(now time.Time) {
	limits := t.options.Limits
	for _, f := range t.files {
		idleTime := now.Sub(f.changedAt)
		drained := f.fileRole != roleOriginal || f.readFailed || f.countUnreadBytes() == 0
		if f.pathCount > 0 || !drained || idleTime < limits.CloseGracePeriod {
			continue
		}
		overLimit := len(t.files) > limits.MaxOpenFiles*3/4 || f.countNewerRotatedFiles() >= limits.MaxRotatedFilesPerPath
		if !f.unlinked && !overLimit && idleTime < limits.RotatedFileTimeout {
			continue
		}
		if t.checkFile(f, now); f.changedAt != now {
			t.closeFile(f)
		}
	}
}

// countNewerRotatedFiles counts the rotated files of f's stream that are newer than f.
func (f *openFile) countNewerRotatedFiles() (n int) {
	for _, other := range f.stream.files[slices.Index(f.stream.files, f)+1:] {
		if other.pathCount == 0 {
			n++
		}
	}
	return n
}

func (t *Tailer) closeFile(f *openFile) {
	if f.fileRole == roleOriginal {
		f.splitter.SkipPartialLine()
		t.retainClosedState(f.newClosedState())
	}
	t.setPolling(f, false)
	f.closeDescriptor()
	f.fileRole = roleClosed
	delete(t.files, f.stat.id)
	t.dispatcher.OpenInputs.Add(-1)
	t.removeFromStream(f)
}

// removeFromStream removes f from its stream. The reader closes the stream if f was its last file.
func (t *Tailer) removeFromStream(f *openFile) {
	f.stream.files = slices.DeleteFunc(f.stream.files, func(other *openFile) bool { return other == f })
	t.enqueueStream(f.stream)
}
