package lines_test

import (
	"strings"
	"testing"

	"retry-exporter/internal/input/inputtest"
	"retry-exporter/internal/input/lines"
)

// repeatingReader repeats text indefinitely.
type repeatingReader struct {
	text   string
	offset int
}

func (e *repeatingReader) Read(p []byte) (int, error) {
	n := copy(p, e.text[e.offset:])
	e.offset = (e.offset + n) % len(e.text)
	return n, nil
}

func BenchmarkReader(b *testing.B) {
	const lineCount = 10_000
	for _, c := range []struct{ name, line string }{
		{"bare", inputtest.SampleLine + "\n"},
		{"CRI", inputtest.WrapCRI("stdout F " + inputtest.SampleLine)},
		{"Docker", wrapDocker(escapeJSON(inputtest.SampleLine+"\n"), "stdout")},
	} {
		b.Run(c.name, func(b *testing.B) {
			r, err := lines.NewReader("", &repeatingReader{text: strings.Repeat(c.line, lineCount)})
			buf := make([]byte, lines.BlockSize)
			inputtest.BenchmarkPerLine(b, lineCount, func() {
				for remainingBytes := lineCount * (len(inputtest.SampleLine) + 1); remainingBytes > 0 && err == nil; remainingBytes -= len(buf) {
					buf, err = r.Next(buf)
				}
			})
			if err != nil {
				b.Fatal(err)
			}
		})
	}
}
