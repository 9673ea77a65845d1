package tail

import (
	"bytes"
	"errors"
	"io"
	"math"
	"os"
	"slices"
	"time"

	"retry-exporter/internal/input/lines"
)

// archiveLookbehind is the number of bytes before a read that can be read again without
// decompressing from the start.
const archiveLookbehind = 2 * lines.LookbehindSize

// An archiveReader is an [io.ReaderAt] of a compressed file's content, for reads that mostly move
// forward.
type archiveReader struct {
	fd *os.File
	// deadline bounds decompression, unless it is zero.
	deadline time.Time

	reader      *lines.Reader // nil before the first read
	head        []byte
	window      []byte
	windowStart int64
	err         error // what follows window
}

func (a *archiveReader) ReadAt(p []byte, offset int64) (int, error) {
	end := offset + int64(len(p))
	switch {
	case offset < 0:
		return 0, os.ErrInvalid
	case end <= int64(len(a.head)):
		return copy(p, a.head[offset:]), nil
	case a.reader == nil && a.err == nil || offset < a.windowStart:
		a.closeReader()
		a.window, a.windowStart = a.window[:0], 0
		a.reader, a.err = lines.NewReader(a.fd.Name(), io.NewSectionReader(a.fd, 0, math.MaxInt64))
	}
	for a.err == nil && a.windowStart+int64(len(a.window)) < end {
		a.extendWindow(offset-archiveLookbehind, end)
	}
	byteCount := copy(p, a.window[min(offset-a.windowStart, int64(len(a.window))):])
	if byteCount < len(p) {
		return byteCount, a.err
	}
	return byteCount, nil
}

// extendWindow discards the bytes before start, and reads towards end.
func (a *archiveReader) extendWindow(start, end int64) {
	if !a.deadline.IsZero() && time.Now().After(a.deadline) {
		a.err = os.ErrDeadlineExceeded
		return
	}
	discardCount := min(max(start-a.windowStart, 0), int64(len(a.window)))
	a.window, a.windowStart = a.window[:copy(a.window, a.window[discardCount:])], a.windowStart+discardCount
	length := len(a.window)
	readSize := int(min(end-a.windowStart-int64(length), lines.BlockSize))
	a.window = slices.Grow(a.window, readSize)
	byteCount, err := a.reader.Read(a.window[length : length+readSize])
	a.window, a.err = a.window[:length+byteCount], err
	if a.windowStart == 0 && len(a.head) < headSize {
		a.head = bytes.Clone(a.window[:min(len(a.window), headSize)])
	}
}

// readHead returns the first headSize bytes of the content. It returns nil if the archive is
// invalid, is still being written, or is in a format that cannot be read.
func (a *archiveReader) readHead() []byte {
	head := make([]byte, headSize)
	byteCount, err := a.ReadAt(head, 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil
	}
	return head[:byteCount]
}

// countCompressedBytesRead returns the progress in the file itself.
func (a *archiveReader) countCompressedBytesRead() int64 {
	if a.reader == nil {
		return 0
	}
	return a.reader.BytesRead()
}

func (a *archiveReader) closeReader() {
	if a != nil && a.reader != nil {
		a.reader.Close()
		a.reader = nil
	}
}
