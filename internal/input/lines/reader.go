package lines

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

// A Reader reads a finished log, plain or compressed, in blocks of complete lines. BytesRead,
// LongLineCount and IncompleteLineCount may be called from any goroutine.
type Reader struct {
	name       string
	raw        countingReader
	content    io.Reader
	closers    []io.Closer
	drops      DropCounters
	splitter   Splitter
	hasContent bool  // content has returned a byte
	err        error // returned by every later call of Next
}

// Open returns a Reader of the file at path.
func Open(path string) (*Reader, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	r, err := NewReader(path, f)
	if err != nil {
		f.Close()
		return nil, err
	}
	r.closers = append(r.closers, f)
	return r, nil
}

// NewReader returns a Reader of src, which it does not close. Its errors are prefixed with name.
func NewReader(name string, src io.Reader) (*Reader, error) {
	r := &Reader{name: name}
	r.raw.src = src
	r.splitter = NewSplitter(&r.drops)
	if err := r.openDecompressor(bufio.NewReaderSize(&r.raw, 32<<10)); err != nil {
		return nil, r.wrapError(err)
	}
	return r, nil
}

// openDecompressor sets r.content to the decompressed content of src, according to its magic
// number.
func (r *Reader) openDecompressor(src *bufio.Reader) error {
	magic, err := src.Peek(MagicSize)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	switch DetectCompression(magic) {
	case "gzip":
		r.content, err = gzip.NewReader(src)
		return err
	case "zstd":
		decoder, err := zstd.NewReader(src, zstd.WithDecoderConcurrency(1))
		if err != nil {
			return err
		}
		r.content, r.closers = decoder, []io.Closer{decoder.IOReadCloser()}
		return nil
	}
	r.content = src
	return rejectBinaryFormat(r.name, magic)
}

// Next returns the next block, in which every line ends in \n, or else an error: io.EOF at the end
// of valid input. The block starts at buf[0], unless buf's capacity is too small; then it is a new
// buffer, as with append. The Reader retains neither.
func (r *Reader) Next(buf []byte) ([]byte, error) {
	for r.err == nil {
		var readIndex int
		buf, readIndex = r.splitter.PrepareBuffer(buf)
		n, err := r.content.Read(buf[readIndex:])
		if r.err = err; !r.hasContent && n > 0 {
			// A compressed file may hold an archive.
			if r.hasContent, err = true, rejectBinaryFormat(r.name, buf[readIndex:readIndex+n]); err != nil {
				r.err = err
				break
			}
		}
		if block := r.splitter.Split(buf[:readIndex+n], readIndex); len(block) > 0 {
			return block, nil
		}
	}
	if !errors.Is(r.err, io.EOF) {
		r.splitter.Reset()
		return nil, r.wrapError(r.err)
	}
	if block := r.splitter.Flush(buf); len(block) > 0 {
		return block, nil
	}
	return nil, io.EOF
}

func (r *Reader) wrapError(err error) error {
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("%s: the archive is truncated: %w", r.name, err)
	}
	return fmt.Errorf("%s: %w", r.name, err)
}

// BytesRead is the number of raw bytes read so far, before decompression.
func (r *Reader) BytesRead() int64 { return r.raw.byteCount.Load() }

// LongLineCount is the number of lines dropped so far for exceeding MaxLength.
func (r *Reader) LongLineCount() uint64 { return r.drops.TooLong.Load() }

// IncompleteLineCount is the number of lines that were started and never terminated.
func (r *Reader) IncompleteLineCount() uint64 { return r.drops.Incomplete.Load() }

// Close releases the decompressor, and the file if Open opened it.
func (r *Reader) Close() error {
	var err error
	for _, c := range r.closers {
		err = errors.Join(err, c.Close())
	}
	return err
}

type countingReader struct {
	src       io.Reader
	byteCount atomic.Int64
}

func (c *countingReader) Read(p []byte) (int, error) {
	n, err := c.src.Read(p)
	c.byteCount.Add(int64(n))
	return n, err
}
