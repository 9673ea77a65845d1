package lines

import (
	"bytes"

	"github.com/buger/jsonparser"
)

// wrapperDetectionLines is the number of initial lines without a wrapper after which a log is
// treated as plain. It tolerates a truncated first line.
const wrapperDetectionLines = 8

// An unwrapper removes the wrapper that a container runtime adds to each line, and joins the lines
// that the runtime split.
type unwrapper struct {
	drops          *DropCounters
	wrapped        bool
	plainLineCount int               // lines read before the first wrapped line
	fragments      [2]fragmentBuffer // of stdout and stderr
	scratch        []byte
	keepsNewlines  bool // a Docker record has ended in a newline
}

// fragmentBuffer accumulates the fragments of a line that the runtime split.
type fragmentBuffer struct {
	text     []byte
	skipping bool
}

// containerRecord is one line of a container's log.
type containerRecord struct {
	text    []byte // without a newline
	stream  int    // 0 for stdout, 1 for stderr
	partial bool
}

// bufferedBytes is the maximum number of bytes by which the next unwrapped block can exceed its
// input.
func (u *unwrapper) bufferedBytes() int {
	return len(u.fragments[0].text) + len(u.fragments[1].text)
}

// unwrapLines moves the content of the complete lines in buf[start:] to the start of buf. Since
// start is at least bufferedBytes(), the write index never exceeds the read index.
func (u *unwrapper) unwrapLines(buf []byte, start int) []byte {
	out, in := buf[:0], buf[start:]
	for len(in) > 0 && (u.wrapped || u.plainLineCount < wrapperDetectionLines) {
		n := bytes.IndexByte(in, '\n')
		var r containerRecord
		isWrapped := r.parseCRI(in[:n])
		if !isWrapped && r.parseDocker(in[:n], &u.scratch) {
			// Log shippers keep Docker's keys and remove every newline.
			isWrapped, u.keepsNewlines = true, u.keepsNewlines || !r.partial
			r.partial = r.partial && (u.keepsNewlines || len(r.text) >= dockerFragmentLength)
		}
		if isWrapped {
			u.wrapped = true
			out = u.appendRecord(out, &r)
		} else {
			if n > len("\r") {
				u.plainLineCount++
			}
			out = append(out, in[:n+1]...)
		}
		in = in[n+1:]
	}
	u.scratch = resetBuffer(u.scratch)
	if len(out)+len(in) == len(buf) {
		return buf // nothing moved
	}
	return append(out, in...)
}

// appendRecord appends to out the line that r completes, if any.
func (u *unwrapper) appendRecord(out []byte, r *containerRecord) []byte {
	line := &u.fragments[r.stream]
	if !line.skipping && len(line.text)+len(r.text) > MaxLength {
		u.drops.TooLong.Add(1)
		*line = fragmentBuffer{skipping: true}
	}
	switch {
	case line.skipping:
		line.skipping = r.partial
		return out
	case r.partial:
		line.text = append(line.text, r.text...)
		return out
	case line.text != nil:
		out = append(out, line.text...)
		line.text = nil
	}
	return append(append(out, r.text...), '\n')
}

// skipFragments discards the split lines in progress, whose first fragments may be missing.
func (u *unwrapper) skipFragments() {
	for i, line := range u.fragments {
		u.fragments[i] = fragmentBuffer{skipping: line.skipping || line.text != nil}
	}
}

func (u *unwrapper) countIncompleteLines() {
	for _, line := range u.fragments {
		if line.text != nil {
			u.drops.Incomplete.Add(1)
		}
	}
}

// parseCRI reads "2030-05-06T07:08:09.123456789Z stdout F text", in which P for F marks a fragment.
func (r *containerRecord) parseCRI(line []byte) bool {
	const timestampLength = len("2030-05-06T07:08:09")
	if len(line) <= timestampLength || line[4] != '-' || line[10] != 'T' || line[13] != ':' {
		return false
	}
	rest := line[timestampLength+bytes.IndexByte(line[timestampLength:], ' ')+1:]
	if len(rest) < len("stdout F") || !r.parseStream(rest) || rest[6] != ' ' {
		return false
	}
	tag, rest := rest[7], rest[8:]
	if len(rest) > 0 && rest[0] == ':' { // further tags, which the format reserves
		_, rest, _ = bytes.Cut(rest, []byte(" "))
	} else if len(rest) > 0 && rest[0] != '\r' {
		if rest[0] != ' ' {
			return false
		}
		rest = rest[1:]
	}
	r.text, r.partial = rest, tag == 'P'
	if r.partial {
		r.text = bytes.TrimSuffix(rest, []byte("\r")) // of a file saved with CRLF
	}
	return tag == 'F' || tag == 'P'
}

// dockerFragmentLength is the length at which Docker splits a line.
const dockerFragmentLength = 16 << 10

// parseDocker reads {"log":"text\n","stream":"stdout",...}. Docker writes the keys in this
// order. It marks a text with no newline as partial.
func (r *containerRecord) parseDocker(line []byte, scratch *[]byte) bool {
	rest, ok := bytes.CutPrefix(line, []byte(`{"log":"`))
	if !ok {
		return false
	}
	// Quotes inside the text are escaped, so this cannot be part of it.
	quoted, rest, _ := bytes.Cut(rest, []byte(`,"stream":"`))
	escaped, ok := bytes.CutSuffix(quoted, []byte(`"`))
	if !ok || !r.parseStream(rest) {
		return false
	}
	if cap(*scratch) < len(escaped) {
		*scratch = make([]byte, max(len(escaped), minReadSize))
	}
	text, err := jsonparser.Unescape(escaped, *scratch)
	text, terminated := bytes.CutSuffix(text, []byte("\n"))
	r.text, r.partial = text, !terminated
	return err == nil
}

func (r *containerRecord) parseStream(b []byte) bool {
	switch string(b[:min(len(b), len("stdout"))]) {
	case "stdout":
		r.stream = 0
	case "stderr":
		r.stream = 1
	default:
		return false
	}
	return true
}
