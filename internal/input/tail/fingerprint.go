package tail

import (
	"bytes"
	"io"

	"github.com/cespare/xxhash/v2"
)

// A digest identifies a sequence of bytes without holding it.
type digest struct {
	Length int    `json:"length"`
	Hash   uint64 `json:"hash"`
}

func newDigest(content []byte) digest { return digest{len(content), xxhash.Sum64(content)} }

func (d digest) isPrefixOf(content []byte) bool {
	return d.Length >= 0 && d.Length <= len(content) && newDigest(content[:d.Length]) == d
}

// A position is a read offset with a fingerprint of the content before it. It holds no byte of
// the log, so a checkpoint can store it.
type position struct {
	Offset int64 `json:"offset"`
	// PendingBytes is the length of the unfinished lines before Offset.
	PendingBytes int `json:"pending_bytes,omitzero"`
	// Head and Tail are those of the readState. FirstLines is the start of Head, by which a copy
	// that is shorter than Head is recognized.
	FirstLines digest `json:"first_lines"`
	Head       digest `json:"head"`
	Tail       digest `json:"tail"`
}

func (s *readState) getPosition() position {
	_, rest, _ := bytes.Cut(s.head, []byte("\n"))
	_, rest, _ = bytes.Cut(rest, []byte("\n"))
	return position{s.offset, s.splitter.CountPendingBytes(), newDigest(s.head[:len(s.head)-len(rest)]), newDigest(s.head), newDigest(s.tail)}
}

// matchesHead reports whether a file that starts with head may be a whole or partial copy.
func (p *position) matchesHead(head []byte) bool {
	if len(head) < p.Head.Length {
		return p.FirstLines.isPrefixOf(head)
	}
	return p.Head.isPrefixOf(head)
}

// isContainedIn reports whether content has the bytes that were read, up to the offset.
func (p *position) isContainedIn(content io.ReaderAt) bool {
	head := readAt(content, 0, headSize)
	if p.Head.Length == 0 || int64(len(head)) < min(p.Offset, headSize) || !p.matchesHead(head) {
		return false
	}
	length := min(max(p.Tail.Length, 0), tailSize)
	return p.Tail.isPrefixOf(readAt(content, p.Offset-int64(length), length))
}

// hasDistinctLines reports whether head is more than one repeated line, which would be no
// evidence of a copy.
func hasDistinctLines(head []byte) bool {
	_, afterFirstLine, _ := bytes.Cut(head, []byte("\n"))
	return !bytes.HasPrefix(head, afterFirstLine)
}
