package syslog

import (
	"bytes"
	"fmt"
	"testing"

	"retry-exporter/internal/input/inputtest"
)

func BenchmarkSyslogFrames(b *testing.B) {
	const lineCount = 10_000
	for _, c := range []struct {
		name       string
		buildFrame func(i int) string
	}{
		{"nginx", func(int) string { return nginxHeader + inputtest.SampleLine + "\n" }},
		{"RFC5424", func(i int) string {
			return addOctetCount(fmt.Sprintf("<14>1 2030-03-04T05:06:07.%06dZ web1 edge - - - %s", i, inputtest.SampleLine))
		}},
	} {
		b.Run(c.name, func(b *testing.B) {
			var text bytes.Buffer
			for i := range lineCount {
				text.WriteString(c.buildFrame(i))
			}
			frames := frameReader{parser: newMessageParser(newSilentDispatcher(), "")}
			inputtest.BenchmarkPerLine(b, lineCount, func() {
				if err := frames.readFrames(bytes.NewReader(text.Bytes()), func([]byte) {}); err != nil {
					b.Fatal(err)
				}
			})
		})
	}
}
