package syslog

import (
	"bytes"
	"errors"
	"io"

	"retry-exporter/internal/input/lines"
)

const (
	connectionBufferSize = 64 << 10
	// maxHeaderSize is the number of bytes that a syslog frame may contain in addition to its line.
	maxHeaderSize = 4 << 10
	// maxLargeBuffers is the number of connections per listener that may concurrently buffer a message
	// larger than connectionBufferSize.
	maxLargeBuffers = 16
)

// A frameReader splits a syslog connection into messages, and detects the RFC 6587 framing of
// each. go-syslog's stream parsers require a fixed framing, and abort the connection at the first
// invalid frame.
type frameReader struct {
	parser       *messageParser
	largeBuffers chan struct{} // a semaphore with one token for each large buffer in use

	scannedBytes int  // bytes of the partial frame already searched for a trailer
	skipBytes    int  // the remaining bytes of an octet-counted frame that is too long
	skipLine     bool // a trailer-terminated frame that is too long is being discarded
}

// readFrames delivers the lines of src until a read fails, and returns the error unless it is
// io.EOF.
func (r *frameReader) readFrames(src io.Reader, deliver func([]byte)) error {
	smallBuf := make([]byte, 0, connectionBufferSize)
	buf := smallBuf
	defer func() {
		if cap(buf) > cap(smallBuf) {
			<-r.largeBuffers
		}
	}()
	for {
		n, err := src.Read(buf[len(buf):cap(buf)])
		block, rest := r.splitFrames(buf[:len(buf)+n])
		if err != nil {
			deliver(r.appendFinalFrame(block, rest, err))
			if errors.Is(err, io.EOF) {
				return nil
			}
			return err
		}
		deliver(block)
		buf = r.prepareBuffer(buf, smallBuf, rest)
	}
}

// prepareBuffer returns a buffer that starts with the partial frame rest and has free capacity.
func (r *frameReader) prepareBuffer(buf, smallBuf, rest []byte) []byte {
	if len(rest) == cap(smallBuf) && cap(buf) == cap(smallBuf) {
		select {
		case r.largeBuffers <- struct{}{}:
			return append(make([]byte, 0, lines.MaxLength+maxHeaderSize), rest...)
		default:
		}
	}
	if len(rest) == cap(buf) {
		r.parser.dispatcher.Drops.TooLong.Add(1)
		start, size := parseOctetCount(rest)
		r.skipBytes, r.skipLine = max(0, start+size-len(rest)), start == 0
		rest, r.scannedBytes = nil, 0
	}
	if len(rest) < cap(smallBuf) && cap(buf) > cap(smallBuf) {
		<-r.largeBuffers
		buf = smallBuf
	}
	if cap(rest) == cap(buf) && cap(buf) > cap(smallBuf) {
		return rest // already at the start of buf
	}
	return append(buf[:0], rest...)
}

// splitFrames moves the lines of the complete frames in buf to its start, and returns them and the
// partial frame.
func (r *frameReader) splitFrames(buf []byte) (block, rest []byte) {
	skipped := min(r.skipBytes, len(buf))
	r.skipBytes -= skipped
	block, rest = buf[:0], buf[skipped:]
	for {
		msg, n := r.parseFrame(rest)
		if n == 0 {
			return block, rest
		}
		block, rest = r.parser.appendLine(block, msg), rest[n:]
	}
}

// parseFrame returns the first message of data and the length of its frame, or 0 if the frame is
// incomplete.
func (r *frameReader) parseFrame(data []byte) (msg []byte, frameLength int) {
	if start, size := parseOctetCount(data); start > 0 && !r.skipLine {
		if len(data) < start+size {
			return nil, 0
		}
		r.scannedBytes = 0
		return data[start : start+size], start + size
	}
	end := r.scannedBytes + indexTrailer(data[r.scannedBytes:])
	switch {
	case r.skipLine:
		r.skipLine = end == len(data)
		return nil, min(end+1, len(data))
	case end == len(data):
		r.scannedBytes = end
		return nil, 0
	}
	r.scannedBytes = 0
	return data[:end], end + 1
}

// appendFinalFrame appends the last message to block if the connection ended with io.EOF and only
// the trailer is missing.
func (r *frameReader) appendFinalFrame(block, rest []byte, err error) []byte {
	if start, _ := parseOctetCount(rest); start == 0 && errors.Is(err, io.EOF) {
		return r.parser.appendLine(block, rest)
	}
	if len(rest) > 0 {
		r.parser.dispatcher.Drops.Incomplete.Add(1)
	}
	return block
}

// parseOctetCount parses the "LENGTH <" prefix of an octet-counted frame. It returns the message's
// start index and size, or zeros if data has no such prefix.
func parseOctetCount(data []byte) (start, size int) {
	const maxDigits = 9
	i := 0
	for ; i < min(len(data), maxDigits) && '0' <= data[i] && data[i] <= '9'; i++ {
		size = size*10 + int(data[i]-'0')
	}
	if size == 0 || !bytes.HasPrefix(data[i:], []byte(" <")) {
		return 0, 0
	}
	return i + 1, size
}

// indexTrailer finds the newline, or the NUL of syslog(3), that ends a message. It returns len(data) for none.
func indexTrailer(data []byte) int {
	// Searching in chunks avoids scanning the whole buffer for the trailer byte that is absent.
	const chunkSize = 512
	for offset := 0; offset < len(data); offset += chunkSize {
		chunk := data[offset:min(offset+chunkSize, len(data))]
		line, _, newline := bytes.Cut(chunk, []byte("\n"))
		if line, _, nul := bytes.Cut(line, []byte{0}); nul || newline {
			return offset + len(line)
		}
	}
	return len(data)
}
