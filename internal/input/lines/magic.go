package lines

import (
	"bytes"
	"fmt"
	"regexp"
	"strings"
)

const tarMagicOffset = 257

// MagicSize is the number of leading bytes that DetectCompression needs.
const MagicSize = tarMagicOffset + len("ustar\x00")

// binaryFormat is a format of files that are not plain text.
type binaryFormat struct {
	offset      int
	magic, name string
	// command converts the file FILE to text. It is empty if a Reader can do that.
	command string
}

const pipeToAnalyze = " | retry-exporter analyze -"

var binaryFormats = []binaryFormat{
	{0, "\x1f\x8b", "gzip", ""},
	{0, "\x28\xb5\x2f\xfd", "zstd", ""},
	{0, "\x50\x2a\x4d\x18", "zstd", ""}, // pzstd begins with a skippable frame
	{0, "\xfd7zXZ\x00", "xz", "xz -dc FILE" + pipeToAnalyze},
	{0, "BZh", "bzip2", "bzip2 -dc FILE" + pipeToAnalyze},
	{0, "\x04\x22\x4d\x18", "lz4", "lz4 -dc FILE" + pipeToAnalyze},
	{0, "PK\x03\x04", "a zip archive", "unzip FILE"},
	{0, "7z\xbc\xaf\x27\x1c", "a 7z archive", "7z x FILE"},
	{tarMagicOffset, "ustar\x00", "a tar archive", "tar -xf FILE"},
	{tarMagicOffset, "ustar ", "a tar archive", "tar -xf FILE"},
	{0, "VSL\x00", "a binary varnishlog", "varnishlog -r FILE" + pipeToAnalyze},
	{0, "VSL2", "a binary varnishlog", "varnishlog -r FILE" + pipeToAnalyze},
	{0, "LPKSHHRH", "a systemd journal", "journalctl --output=cat --file FILE" + pipeToAnalyze},
}

func findBinaryFormat(head []byte) binaryFormat {
	for _, f := range binaryFormats {
		// A tar header pads its file name with zeros, which no log line has.
		if len(head) > f.offset && bytes.HasPrefix(head[f.offset:], []byte(f.magic)) && (f.offset == 0 || bytes.IndexByte(head[:f.offset], 0) >= 0) {
			return f
		}
	}
	return binaryFormat{}
}

// DetectCompression returns the compression, archive or other binary format of a file that
// starts with head, or "" for none.
func DetectCompression(head []byte) string { return findBinaryFormat(head).name }

// rejectBinaryFormat returns an error if the file at path, whose content starts with head, is
// in a format that a Reader cannot read.
func rejectBinaryFormat(path string, head []byte) error {
	f := findBinaryFormat(head)
	if f.command == "" {
		return nil
	}
	return fmt.Errorf("cannot read %s, only text, gzip and zstd; run: %s", f.name, strings.Replace(f.command, "FILE", QuotePath(path), 1))
}

var plainPathPattern = regexp.MustCompile(`^[\w./][\w./+:@-]*$`)

// QuotePath returns path as one shell word that no command takes for an option. For the name
// of standard input it returns a placeholder.
func QuotePath(path string) string {
	if path == "stdin" {
		return "FILE"
	}
	if plainPathPattern.MatchString(path) {
		return path
	}
	if strings.HasPrefix(path, "-") {
		path = "./" + path
	}
	return "'" + strings.ReplaceAll(path, "'", `'\''`) + "'"
}
