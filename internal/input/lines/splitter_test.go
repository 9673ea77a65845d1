package lines

import (
	"bytes"
	"testing"
)

// WrapperDetectionLines is exported for the tests in package lines_test.
const WrapperDetectionLines = wrapperDetectionLines

func TestOversizedLineIsNotBuffered(t *testing.T) {
	c := NewSplitter(&DropCounters{})
	buf := make([]byte, BlockSize)
	chunk := bytes.Repeat([]byte("x"), BlockSize)
	for read := 0; read < 200<<20; {
		var index int
		buf, index = c.PrepareBuffer(buf)
		n := copy(buf[index:], chunk)
		c.Split(buf[:index+n], index)
		read += n
	}
	if cap(buf) > 3*MaxLength || cap(c.partialLine) > 0 || c.drops.TooLong.Load() != 1 {
		t.Errorf("buffer %d, partial line %d, %d long", cap(buf), cap(c.partialLine), c.drops.TooLong.Load())
	}
}
