package lines

import (
	"errors"
	"slices"
	"sync"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxBOMSize is the number of bytes that [unicode.BOMOverride] needs to select an encoding.
const maxBOMSize = 3

// A textDecoder converts the successive reads of one input to UTF-8 without a byte order mark.
// It is not a [transform.Reader], which would copy every byte of a plain log twice.
type textDecoder struct {
	transformer transform.Transformer
	started     bool   // the transformer has selected an encoding
	pending     []byte // an incomplete byte order mark or UTF-16 character
}

func newTextDecoder() textDecoder {
	return textDecoder{transformer: unicode.BOMOverride(passThrough{})}
}

// passThrough is a transformer that consumes no input, which decodeInPlace then leaves unchanged.
type passThrough struct{ transform.NopResetter }

func (passThrough) Transform(_, _ []byte, _ bool) (written, consumed int, err error) {
	return 0, 0, nil
}

// decodeBuffers is shared, so that an idle file retains no buffer.
var decodeBuffers = sync.Pool{New: func() any { return new([]byte) }}

// decodeInPlace replaces buf[start:] with its text. Like append, it may return a new buffer.
func (d *textDecoder) decodeInPlace(buf []byte, start int, atEOF bool) []byte {
	buf = slices.Insert(buf, start, d.pending...)
	d.pending = d.pending[:0]
	// A complete first line that is shorter than maxBOMSize must not wait for more input.
	atEOF = atEOF || !d.started && len(buf)-start < maxBOMSize && slices.Contains(buf[start:], '\n')

	pooled := decodeBuffers.Get().(*[]byte)
	defer decodeBuffers.Put(pooled)
	text, end := (*pooled)[:0], start
	for {
		written, consumed, err := d.transformer.Transform(text[len(text):cap(text)], buf[end:], atEOF)
		text, end = text[:len(text)+written], end+consumed
		d.started = d.started || consumed > 0 || err == nil
		switch {
		case errors.Is(err, transform.ErrShortDst):
			text = slices.Grow(text, len(buf)-end+utf8.UTFMax)
			continue
		case errors.Is(err, transform.ErrShortSrc):
			d.pending, buf = append(d.pending, buf[end:]...), buf[:end]
		}
		*pooled = text
		return slices.Replace(buf, start, end, text...)
	}
}
