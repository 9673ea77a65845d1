package tail

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"retry-exporter/internal/input/delivery"
	"retry-exporter/internal/input/lines"
)

// maxClockSkew is how far the clock of a network file system may lag.
const maxClockSkew = 10 * time.Minute

var (
	errUnreadableArchive = errors.New("the archive is incomplete, invalid or in an unsupported format")
	errTooManyFiles      = errors.New("open-file limit reached")
	errOwnOutput         = errors.New("it is this program's own output: follow the log where the proxy's output is stored")
	errNotAFile          = errors.New("it is neither a regular file nor a FIFO")
)

func (t *Tailer) isAtFileLimit() bool {
	return len(t.files)+len(t.fifos) >= t.options.Limits.MaxOpenFiles
}

func isFollowable(info fs.FileInfo) bool {
	return info.Mode().IsRegular() || info.Mode()&fs.ModeNamedPipe != 0
}

// detectUnsupportedFormat returns the format of a file that starts with head, if it cannot be read
// from an arbitrary offset, and otherwise "".
func detectUnsupportedFormat(head []byte) string {
	if bytes.HasPrefix(head, []byte("\xff\xfe")) || bytes.HasPrefix(head, []byte("\xfe\xff")) {
		return "UTF-16"
	}
	return lines.DetectCompression(head)
}

// isOwnOutput detects the symlink from access.log to /dev/stdout in container images.
func isOwnOutput(info fs.FileInfo) bool {
	return slices.ContainsFunc([]*os.File{os.Stdout, os.Stderr}, func(out *os.File) bool {
		outputInfo, err := out.Stat()
		return err == nil && os.SameFile(outputInfo, info)
	})
}

// openEntry opens the file at e.path, which may have been replaced since its stat.
func (t *Tailer) openEntry(e *pathEntry, now time.Time) error {
	fd, info, err := openNonblocking(e.path)
	if err != nil {
		return err
	}
	defer delete(t.initialSizes, GetFileID(info))
	switch {
	case t.setTargetIfOpen(e, info, now), !isFollowable(info):
		return fd.Close()
	case !info.Mode().IsRegular():
		pipe, err := delivery.DetachDescriptor(fd)
		if err == nil {
			e.setTarget(nil, t.startFIFO(e, pipe, GetFileID(info)), now)
		}
		return err
	}
	if format := detectUnsupportedFormat(readAt(fd, 0, lines.MagicSize)); format != "" {
		e.unsupportedFile = newFileStat(info)
		defer fd.Close()
		if e.pattern.isGlob {
			t.recordArchiveHead(fd)
			return nil
		}
		return fmt.Errorf("a file in %s cannot be followed, only analyzed", format)
	}
	stream, existed := t.getOrCreateStream(e)
	f := t.newFile(fd, info, e.path, now)
	t.trackFile(f)
	f.stream, stream.files = stream, append(stream.files, f)
	f.atNewPath = e.pattern.isGlob && !existed && !e.initial
	if end := t.findStartOffset(e, f); end > 0 {
		t.skipToOffset(f, end)
		t.markOriginal(f)
	}
	f.mayFollowMissedCopy = f.offset == 0 && (!e.initial || info.Size() == 0)
	if stream.realPath = resolveSymlinks(e.path); !e.initial {
		t.requestRecovery(stream, stream.lastSeenAt)
	}
	e.setTarget(f, nil, now)
	return nil
}

// findStartOffset returns how many bytes of a newly opened file were written before following
// started.
func (t *Tailer) findStartOffset(e *pathEntry, f *openFile) int64 {
	size, deferred := t.initialSizes[f.stat.id]
	switch createdAt := readCreationTime(f.fd); {
	case !e.initial && !e.inaccessible && e.pattern.isGlob && hasOldContent(e, f):
		t.dispatcher.Logger.Info("Skipping the content of a file that was written before it appeared", "path", f.path)
		return f.stat.size
	case t.options.FromStart:
		return 0
	case e.initial:
		return f.stat.size
	case createdAt.After(e.pattern.followedSince):
		return 0
	case deferred && size <= f.stat.size:
		return size
	case e.inaccessible && !createdAt.IsZero():
		return f.stat.size
	}
	return 0
}

// hasOldContent reports whether f was restored or moved to its path, with the time of its last
// write intact.
func hasOldContent(e *pathEntry, f *openFile) bool {
	modTime := time.Unix(0, f.stat.modTime)
	if rotatedName.MatchString(f.path) && modTime.Before(e.pattern.followedSince.Add(-timestampTolerance)) {
		return true
	}
	return f.atNewPath && modTime.Before(e.absentAt.Add(-maxClockSkew))
}

// openSibling opens a regular file that may be compressed, and does not track it.
func (t *Tailer) openSibling(path string, now time.Time) (*openFile, error) {
	fd, info, err := openNonblocking(path)
	if err != nil {
		return nil, err
	}
	f := t.newFile(fd, info, path, now)
	if detectUnsupportedFormat(readAt(fd, 0, lines.MagicSize)) == "" && (info.Size() > 0 || !compressionSuffix.MatchString(path)) {
		return f, nil
	}
	f.archive = &archiveReader{fd: fd, deadline: t.options.CatchUpDeadline}
	if f.head = f.archive.readHead(); f.head == nil || info.Size() == 0 {
		f.closeDescriptor()
		return nil, errUnreadableArchive
	}
	return f, nil
}

func (t *Tailer) getOrCreateStream(e *pathEntry) (_ *fileStream, existed bool) {
	stream, existed := t.streams[e.path]
	if !existed {
		stream = &fileStream{Log: e.pattern.log, Name: e.path, followedSince: e.pattern.followedSince, lastSeenAt: e.absentAt}
		t.streams[e.path] = stream
	}
	return stream, existed
}

func (t *Tailer) startFIFO(e *pathEntry, fd delivery.Descriptor, id FileID) *fifo {
	ctx, cancel := context.WithCancel(context.Background())
	p := &fifo{path: e.path, cancel: cancel}
	t.fifos[id] = p
	// The serial number keeps the name unique: a FIFO and its replacement may be read concurrently.
	t.fifoSerial++
	stream := delivery.Stream{Log: e.pattern.log, Name: fmt.Sprintf("%s#%d", e.path, t.fifoSerial)}
	t.dispatcher.OpenInputs.Add(1)
	t.goroutines.Go(func() {
		defer cancel()
		serveFIFO(ctx, t.dispatcher, stream, fd, func() bool {
			t.mu.Lock()
			defer t.mu.Unlock()
			return p.pathCount > 0
		})
		t.dispatcher.OpenInputs.Add(-1)
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.fifos, id)
	})
	return p
}
