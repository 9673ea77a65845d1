// Package lines splits the bytes of a log into blocks of complete lines, and removes the wrappers
// of container runtimes. A Reader does this for a finished log, which may be compressed.
package lines

import (
	"bytes"
	"io"
	"sync/atomic"
)

const (
	// MaxLength is the maximum length of a delivered line, in bytes.
	MaxLength = 1 << 20
	// BlockSize is the recommended capacity of the buffers passed to Reader.Next.
	BlockSize = 256 << 10
	// minReadSize is the minimum free buffer space for a read.
	minReadSize = 4 << 10
	// LookbehindSize is the number of bytes that StartAt reads. It covers several of the 16 KiB
	// fragments that container runtimes write.
	LookbehindSize = 64 << 10
)

// DropCounters counts the lines that could not be delivered.
type DropCounters struct {
	// TooLong counts the lines over MaxLength, and Incomplete those that were never terminated.
	TooLong, Incomplete atomic.Uint64
}

// A Splitter converts the successive reads of one file or pipe into blocks of complete, unwrapped
// lines. It retains only partial lines, so many splitters can share one read buffer.
type Splitter struct {
	drops       *DropCounters
	partialLine []byte // the bytes after the last newline
	skipping    bool   // the partial line is being discarded
	decoder     textDecoder
	unwrapper   unwrapper
}

// NewSplitter returns a Splitter that counts discarded lines in drops.
func NewSplitter(drops *DropCounters) Splitter {
	return Splitter{drops: drops, decoder: newTextDecoder(), unwrapper: unwrapper{drops: drops}}
}

// PrepareBuffer returns buf, or a larger buffer, and the index at which the next read must start.
// The bytes before that index are reserved for the partial lines of earlier reads.
func (s *Splitter) PrepareBuffer(buf []byte) (_ []byte, readIndex int) {
	readIndex = s.CountPendingBytes()
	if cap(buf) < readIndex+minReadSize {
		buf = make([]byte, 2*readIndex+BlockSize)
	}
	// A read of at most MaxLength/2 decodes to less than MaxLength, so only partialLine can exceed the limit.
	return buf[:min(cap(buf), readIndex+MaxLength/2)], readIndex
}

// Split consumes the bytes just read, buf[readIndex:], and returns the lines that they complete,
// at the start of buf. If decoding outgrows buf, they are in a new buffer.
func (s *Splitter) Split(buf []byte, readIndex int) []byte {
	chunk := buf[readIndex:]
	if !s.decoder.started && len(s.decoder.pending) == 0 {
		// A writer without O_APPEND leaves a hole when its file is truncated.
		chunk = bytes.TrimLeft(chunk, "\x00")
	}
	textIndex := len(buf) - len(chunk)
	return s.splitText(s.decoder.decodeInPlace(buf, textIndex, false), textIndex)
}

// splitText is like Split, for the decoded text buf[textIndex:].
func (s *Splitter) splitText(buf []byte, textIndex int) []byte {
	chunk := buf[textIndex:]
	firstNewline := bytes.IndexByte(chunk, '\n')
	if firstNewline < 0 {
		s.appendPartial(chunk)
		return buf[:0]
	}
	s.dropIfTooLong(firstNewline)
	if s.skipping {
		chunk, s.skipping = chunk[firstNewline+1:], false
	}
	start := len(buf) - len(chunk) - len(s.partialLine)
	end := len(buf) - len(chunk) + bytes.LastIndexByte(chunk, '\n') + 1
	copy(buf[start:], s.partialLine)
	s.partialLine = resetBuffer(s.partialLine)
	s.appendPartial(buf[end:])
	return s.unwrapper.unwrapLines(buf[:end], start)
}

// flushDecoder moves the decoder's pending bytes to the partial line.
func (s *Splitter) flushDecoder() {
	s.appendPartial(s.decoder.decodeInPlace(nil, 0, true))
}

func (s *Splitter) appendPartial(part []byte) {
	s.dropIfTooLong(len(part))
	if !s.skipping {
		s.partialLine = append(s.partialLine, part...)
	}
}

// dropIfTooLong discards the partial line if byteCount more bytes would exceed MaxLength.
func (s *Splitter) dropIfTooLong(byteCount int) {
	if !s.skipping && len(s.partialLine)+byteCount > MaxLength {
		s.drops.TooLong.Add(1)
		s.partialLine, s.skipping = nil, true
	}
}

// Flush is called at EOF. It returns the final line if that has no newline, and resets the
// splitter.
func (s *Splitter) Flush(buf []byte) []byte {
	block := buf[:0]
	s.flushDecoder()
	if len(s.partialLine) > 0 {
		buf, readIndex := s.PrepareBuffer(buf)
		block = s.splitText(append(buf[:readIndex], '\n'), readIndex)
	}
	s.Reset()
	return block
}

// Reset counts the partial lines as incomplete, and restores the initial state.
func (s *Splitter) Reset() {
	s.flushDecoder()
	if len(s.partialLine) > 0 {
		s.drops.Incomplete.Add(1)
	}
	s.unwrapper.countIncompleteLines()
	*s = NewSplitter(s.drops)
}

// SkipPartialLine is like Reset, for input that may continue: the remainder of the partial line is
// also discarded.
func (s *Splitter) SkipPartialLine() {
	s.flushDecoder()
	midLine := s.skipping || len(s.partialLine) > 0
	s.Reset()
	s.skipping = midLine
}

// resetBuffer returns b with length 0, or nil to free the memory of a long line.
func resetBuffer(b []byte) []byte {
	if cap(b) > minReadSize {
		return nil
	}
	return b[:0]
}

// StartAt prepares a new Splitter to continue from the offset end, which may be in the middle of a
// line. It returns the last complete lines before that offset.
func (s *Splitter) StartAt(file io.ReaderAt, end int64) []byte {
	block := s.splitBefore(file, end, LookbehindSize)
	if end > LookbehindSize && s.unwrapper.wrapped {
		_, block, _ = bytes.Cut(block, []byte("\n")) // it may lack its first fragments
		s.unwrapper.skipFragments()
	}
	return block
}

// CountPendingBytes returns the length of the lines that are not complete yet.
func (s *Splitter) CountPendingBytes() int { return len(s.partialLine) + s.unwrapper.bufferedBytes() }

// ResumeAt gives a new Splitter the state of one that had read up to the offset end, and whose
// CountPendingBytes was pendingBytes.
func (s *Splitter) ResumeAt(file io.ReaderAt, end int64, pendingBytes int) {
	const maxEscapeLength = len(`\u0026`)
	s.splitBefore(file, end, int64(LookbehindSize+maxEscapeLength*min(max(pendingBytes, 0), 3*MaxLength)))
}

// splitBefore splits up to byteCount bytes before the offset end.
func (s *Splitter) splitBefore(file io.ReaderAt, end, byteCount int64) []byte {
	start := max(0, end-byteCount)
	if start > 0 {
		s.skipping = true
		s.decoder = textDecoder{transformer: passThrough{}, started: true} // a byte order mark is valid only at offset 0
	}
	buf := make([]byte, end-start)
	readCount, _ := file.ReadAt(buf, start) // the caller's next read reports a persistent error
	return s.Split(buf[:readCount], 0)
}
