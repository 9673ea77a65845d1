package inputtest

import (
	"bytes"
	"fmt"
	"io"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

// GenerateLines returns count distinct lines of a realistic length.
func GenerateLines(prefix string, count int) []string {
	lines := make([]string, count)
	for i := range lines {
		lines[i] = fmt.Sprintf("%s-%07d %s", prefix, i, strings.Repeat("x", 180))
	}
	return lines
}

// JoinLines concatenates lines, with a newline after each.
func JoinLines(lines []string) string {
	if len(lines) == 0 {
		return ""
	}
	return strings.Join(lines, "\n") + "\n"
}

// CompressGzip returns text in gzip format.
func CompressGzip(text string) string {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, _ = io.WriteString(w, text) // a write to a bytes.Buffer cannot fail
	w.Close()
	return b.String()
}

// CompressZstd returns text in zstd format.
func CompressZstd(text string) string {
	return string(zstd.EncodeTo(nil, []byte(text)))
}

// WrapCRI returns a CRI log line: a timestamp, then rest.
func WrapCRI(rest string) string { return "2030-05-06T07:08:09.123456789Z " + rest + "\n" }
