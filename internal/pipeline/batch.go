package pipeline

import (
	"bytes"
	"iter"

	"retry-exporter/internal/proxy"
	"retry-exporter/parsers"
)

// maxDecoders bounds the decoders that a batch retains.
const maxDecoders = 64

// Batch is consecutive lines of one stream, decoded and not yet joined. Batches share no state, so
// they can be decoded concurrently.
type Batch struct {
	lines [][]byte
	// records, errs and formats have the same indexes as lines.
	records []parsers.Record
	errs    []error
	formats []*proxy.Format
	// format is the one that DecodeLines was given, and failedIndexes are the lines that it rejected.
	format        *proxy.Format
	failedIndexes []int
	formatStates  []*formatState

	decoders map[*proxy.Format]parsers.Decoder
}

// DecodeLines fills the batch with up to maxLines lines of block, and returns the remainder.
func (b *Batch) DecodeLines(f *proxy.Format, block []byte, maxLines int) []byte {
	b.format, b.lines, b.failedIndexes = f, b.lines[:0], b.failedIndexes[:0]
	decoder := b.getDecoder(f)
	for i := range maxLines {
		var line []byte
		if line, block = cutNextLine(block); line == nil {
			break
		}
		b.lines = append(b.lines, line)
		if i == len(b.records) {
			b.records, b.errs, b.formats = append(b.records, parsers.Record{}), append(b.errs, nil), append(b.formats, nil)
		}
		err := proxy.ErrUnknownFormat
		if f != nil {
			err = decoder.Decode(line, &b.records[i])
		}
		if b.errs[i], b.formats[i] = err, f; err != nil {
			b.failedIndexes = append(b.failedIndexes, i)
		}
	}
	return block
}

// decodeAgain reports whether f decodes the failed line i. If f skips the line, so does the batch.
func (b *Batch) decodeAgain(i int, f *proxy.Format) bool {
	err := b.getDecoder(f).Decode(b.lines[i], &b.records[i])
	if !isParseError(err) {
		b.errs[i], b.formats[i] = err, f
	}
	return err == nil
}

// Records yields the records of the lines that were decoded without error.
func (b *Batch) Records() iter.Seq[*parsers.Record] {
	return func(yield func(*parsers.Record) bool) {
		for i := range b.lines {
			if b.errs[i] == nil && !yield(&b.records[i]) {
				return
			}
		}
	}
}

func (b *Batch) getDecoder(f *proxy.Format) parsers.Decoder {
	if f != nil && b.decoders[f] == nil {
		if b.decoders == nil || len(b.decoders) == maxDecoders {
			b.decoders = map[*proxy.Format]parsers.Decoder{}
		}
		b.decoders[f] = f.NewDecoder()
	}
	return b.decoders[f]
}

// cutNextLine returns the next non-blank line without its line terminator, or nil if there is
// none.
func cutNextLine(block []byte) (line, rest []byte) {
	for len(block) > 0 {
		line, rest = block, nil
		if i := bytes.IndexByte(block, '\n'); i >= 0 {
			line, rest = block[:i], block[i+1:]
		}
		if n := len(line); n > 0 && line[n-1] == '\r' {
			line = line[:n-1]
		}
		if len(line) > 0 && (line[0] > ' ' || len(bytes.TrimSpace(line)) > 0) {
			return line, rest
		}
		block = rest
	}
	return nil, nil
}
