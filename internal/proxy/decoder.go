package proxy

import (
	"bytes"
	"errors"

	"retry-exporter/parsers"
	"retry-exporter/parsers/fields"
)

// rewriteRunLength is the number of lines after a rewritten one that are not first tried as they are.
const rewriteRunLength = 15

var errNoWrapper = errors.New("the line lacks the prefix or envelope of the earlier lines")

// decoder removes a line's wrapper and, if the proxy's decoder rejects the line, passes it again
// with its fields in the format's order.
type decoder struct {
	inner     parsers.Decoder
	wrapper   *wrapper
	unwrapper unwrapper
	// rewriter is nil if the format has no layout.
	rewriter *fields.Rewriter
	// rewriteFirstCount is the number of further lines that are expected to need rewriting.
	rewriteFirstCount int
	// original holds the bytes of the line that decodeCopy has overwritten.
	original []byte
}

// NewDecoder returns a decoder of lines in the format's wrapper, whose keys may be in any order.
func (f *Format) NewDecoder() parsers.Decoder {
	d := &decoder{inner: f.Format.NewDecoder()}
	if !f.wrapper.isEmpty() {
		d.wrapper = &f.wrapper
	}
	if f.layout != nil {
		d.rewriter = f.layout.NewRewriter(fields.Policy{KnownKeys: f.Proxy.getLexicon().knownKeys,
			RejectsNewFields: f.isDetected, AllowsOmittedKeys: !f.isDetected || f.omitsEmptyValues})
	}
	return d
}

func (d *decoder) Decode(line []byte, r *parsers.Record) (err error) {
	text, isInLine := line, true
	if d.wrapper != nil {
		if text, isInLine = d.unwrapper.unwrapLine(d.wrapper, line); text == nil {
			return errNoWrapper
		} else if len(text) == 0 {
			return parsers.ErrSkipped
		}
	}
	if d.rewriteFirstCount > 0 {
		d.rewriteFirstCount--
		if rewritten, err := d.rewriter.RewriteLine(text); err == nil && d.decodeCopy(line, rewritten, r) == nil {
			return nil
		}
		d.rewriteFirstCount = 0
	}
	if isInLine {
		err = d.inner.Decode(text, r)
	} else {
		err = d.decodeCopy(line, text, r)
	}
	if err == nil || d.rewriter == nil || errors.Is(err, parsers.ErrSkipped) {
		return err
	}
	rewritten, rewriteErr := d.rewriter.RewriteLine(text)
	switch {
	case rewriteErr == nil:
		if err = d.decodeCopy(line, rewritten, r); err == nil {
			d.rewriteFirstCount = rewriteRunLength
		}
		return err
	case errors.Is(rewriteErr, fields.ErrOtherLayout):
		return err
	}
	return rewriteErr
}

// decodeCopy decodes text in the memory of line, since r must remain valid as long as line does.
func (d *decoder) decodeCopy(line, text []byte, r *parsers.Record) error {
	if len(text) > len(line) {
		return d.inner.Decode(bytes.Clone(text), r)
	}
	line = line[:len(text)]
	d.original = append(d.original[:0], line...)
	copy(line, text)
	err := d.inner.Decode(line, r)
	if err != nil {
		copy(line, d.original)
	}
	return err
}
