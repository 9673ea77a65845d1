package lines_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/google/go-cmp/cmp"

	"retry-exporter/internal/input/inputtest"
	"retry-exporter/internal/input/lines"
)

// readResult is the complete output of a Reader.
type readResult struct {
	Text                string
	TooLong, Incomplete uint64
}

func readAll(t testing.TB, src io.Reader) (readResult, error) {
	t.Helper()
	r, err := lines.NewReader("the.log", src)
	if err != nil {
		return readResult{}, err
	}
	defer r.Close()
	var text, block []byte
	for {
		if block, err = r.Next(block); err != nil {
			break
		}
		if !bytes.HasSuffix(block, []byte("\n")) {
			t.Errorf("a block of %d bytes does not end in a newline", len(block))
		}
		text = append(text, block...)
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return readResult{string(text), r.LongLineCount(), r.IncompleteLineCount()}, err
}

func wrapDocker(escaped, stream string) string {
	return `{"log":"` + escaped + `","stream":"` + stream + `","time":"2030-05-06T07:08:09.123456789Z"}` + "\n"
}

func TestLines(t *testing.T) {
	fragment := strings.Repeat("x", 16<<10-1)
	plainLines := strings.Repeat("L1\n", lines.WrapperDetectionLines)
	for name, c := range map[string]struct {
		input    string
		expected readResult
	}{
		"empty":                    {"", readResult{}},
		"no last newline":          {"L1\nL2", readResult{Text: "L1\nL2\n"}},
		"BOM, CRLF, blank":         {"\xef\xbb\xbfL1\r\n\r\nL2\r\n", readResult{Text: "L1\r\n\r\nL2\r\n"}},
		"leading NULs":             {"\x00\x00\x00L1\n", readResult{Text: "L1\n"}},
		"UTF-16":                   {"\xff\xfeL\x001\x00\n\x00", readResult{Text: "L1\n"}},
		"one byte":                 {"a", readResult{Text: "a\n"}},
		"only a BOM":               {"\xef\xbb\xbf", readResult{}},
		"NULs, then a BOM":         {"\x00\x00\xef\xbb\xbfL1\n", readResult{Text: "L1\n"}},
		"BOM, invalid UTF-8":       {"\xef\xbb\xbf\xff\n\xef\xbb\xbf\n", readResult{Text: "\xff\n\xef\xbb\xbf\n"}},
		"BOM, several blocks":      {"\xef\xbb\xbf" + strings.Repeat("L1\n", lines.BlockSize/2), readResult{Text: strings.Repeat("L1\n", lines.BlockSize/2)}},
		"UTF-16BE, surrogates":     {"\xfe\xff\x00L\xd8\x3d\xde\x00\x00\n\x002", readResult{Text: "L\U0001F600\n2\n"}},
		"UTF-16, odd length":       {"\xff\xfeL\x001", readResult{Text: "L\ufffd\n"}},
		"UTF-16 that expands":      {"\xff\xfe" + strings.Repeat("\x2d\x4e", lines.BlockSize), readResult{Text: strings.Repeat("\u4e2d", lines.BlockSize) + "\n"}},
		"gzip in two members":      {inputtest.CompressGzip("L1\nL") + inputtest.CompressGzip("2\n"), readResult{Text: "L1\nL2\n"}},
		"zstd of CRI":              {inputtest.CompressZstd(inputtest.WrapCRI("stdout F L1")), readResult{Text: "L1\n"}},
		"CRI":                      {inputtest.WrapCRI("stdout F L1") + inputtest.WrapCRI("stderr F notice") + inputtest.WrapCRI("stdout F ") + inputtest.WrapCRI("stdout F") + inputtest.WrapCRI("stdout F:x  L2"), readResult{Text: "L1\nnotice\n\n\n L2\n"}},
		"CRI with a zone":          {"2030-05-06T07:08:09+02:00 stdout F L1\n", readResult{Text: "L1\n"}},
		"CRI interleaved":          {inputtest.WrapCRI("stdout P a") + inputtest.WrapCRI("stderr P x") + inputtest.WrapCRI("stdout P b") + inputtest.WrapCRI("stderr F y") + inputtest.WrapCRI("stdout F c"), readResult{Text: "xy\nabc\n"}},
		"CRI with BOM, CRLF":       {"\xef\xbb\xbf" + inputtest.WrapCRI("stdout P a\r") + inputtest.WrapCRI("stdout F b\r"), readResult{Text: "ab\r\n"}},
		"CRI unterminated":         {inputtest.WrapCRI("stdout F L1") + inputtest.WrapCRI("stdout P ab"), readResult{Text: "L1\n", Incomplete: 1}},
		"CRI after truncated line": {"truncated\n" + inputtest.WrapCRI("stdout F L1"), readResult{Text: "truncated\nL1\n"}},
		"CRI too long":             {strings.Repeat(inputtest.WrapCRI("stdout P "+fragment), 70) + inputtest.WrapCRI("stdout F x") + inputtest.WrapCRI("stdout F L1"), readResult{Text: "L1\n", TooLong: 1}},
		"Docker":                   {wrapDocker(`\"GET /?a=1\u0026b\" \\x\n`, "stdout") + wrapDocker(`notice\n`, "stderr"), readResult{Text: "\"GET /?a=1&b\" \\x\nnotice\n"}},
		"Docker without newlines":  {wrapDocker("a", "stdout") + wrapDocker("b", "stdout"), readResult{Text: "a\nb\n"}},
		"Docker around JSON":       {wrapDocker(`{\"a\":\"b\",\"stream\":\"stderr\"}\n`, "stdout"), readResult{Text: `{"a":"b","stream":"stderr"}` + "\n"}},
		"Docker split in ü":        {wrapDocker(fragment+`\ufffd`, "stdout") + wrapDocker(`\ufffdend\n`, "stdout"), readResult{Text: fragment + "\ufffd\ufffdend\n"}},
		"Docker, bad escape":       {wrapDocker(`\q`, "stdout"), readResult{Text: wrapDocker(`\q`, "stdout")}},
		"plain with a time":        {inputtest.WrapCRI("200 GET /"), readResult{Text: inputtest.WrapCRI("200 GET /")}},
		"plain with a log key":     {`{"log":"access","status":200}` + "\n", readResult{Text: `{"log":"access","status":200}` + "\n"}},
		"plain stays unwrapped":    {plainLines + inputtest.WrapCRI("stdout F L1"), readResult{Text: plainLines + inputtest.WrapCRI("stdout F L1")}},
	} {
		for _, src := range []io.Reader{strings.NewReader(c.input), iotest.OneByteReader(strings.NewReader(c.input))} {
			got, err := readAll(t, src)
			if diff := cmp.Diff(c.expected, got); err != nil || diff != "" {
				t.Errorf("%s: %v (-expected +got):\n%s", name, err, diff)
			}
		}
	}
}

func TestTruncatedArchive(t *testing.T) {
	text := inputtest.JoinLines(inputtest.GenerateLines("L", 20_000))
	for name, archive := range map[string]string{"gzip": inputtest.CompressGzip(text), "zstd": inputtest.CompressZstd(text)} {
		for _, keptBytes := range []int{5, len(archive) / 2, len(archive) - 1} {
			got, err := readAll(t, strings.NewReader(archive[:keptBytes]))
			if err == nil || !strings.Contains(err.Error(), "the.log: the archive is truncated") {
				t.Errorf("%s cut at %d: %v", name, keptBytes, err)
			}
			if !strings.HasPrefix(text, got.Text) || keptBytes > 5 && len(got.Text) < len(text)/3 {
				t.Errorf("%s cut at %d gave %d bytes of %d", name, keptBytes, len(got.Text), len(text))
			}
		}
	}
}

func TestUnsupportedCompressionIsReported(t *testing.T) {
	if _, err := readAll(t, strings.NewReader("\xfd7zXZ\x00\x00")); err == nil || !strings.Contains(err.Error(), "the.log: cannot read xz") {
		t.Error(err)
	}
}

func TestBlocksStayValidAfterTheNextRead(t *testing.T) {
	r := inputtest.NewFixture(t)
	text := inputtest.JoinLines(inputtest.GenerateLines("L", 5000))
	archive := inputtest.CompressGzip(text)
	r.AppendText("a.gz", archive)
	reader, err := lines.Open(r.ResolvePath("a.gz"))
	r.RequireNoError(err)
	var blocks [][]byte
	for err == nil {
		var block []byte
		block, err = reader.Next(make([]byte, lines.BlockSize))
		blocks = append(blocks, block)
	}
	if string(slices.Concat(blocks...)) != text || !errors.Is(err, io.EOF) || reader.BytesRead() != int64(len(archive)) {
		t.Errorf("%v after %d raw bytes", err, reader.BytesRead())
	}
	r.RequireNoError(reader.Close())
}

// FuzzLines checks that the result is independent of read boundaries.
func FuzzLines(f *testing.F) {
	f.Add("\x00\xef\xbb\xbf" + inputtest.WrapCRI("stdout P a") + inputtest.WrapCRI("stderr F:x b") + "bare\n" + inputtest.WrapCRI("stdout F c"))
	f.Add(wrapDocker(`a\u00fc`, "stdout") + wrapDocker(`\ud83d\ude00\"\n`, "stdout"))
	f.Fuzz(func(t *testing.T, input string) {
		if lines.DetectCompression([]byte(input)) != "" {
			return // decompression is tested by its libraries
		}
		bulk, _ := readAll(t, strings.NewReader(input))
		bytewise, _ := readAll(t, iotest.OneByteReader(strings.NewReader(input)))
		if diff := cmp.Diff(bulk, bytewise); diff != "" {
			t.Error(diff)
		}
	})
}

// FuzzUnwrap splits a line at any index, wraps it as each runtime does, and expects the original
// line.
func FuzzUnwrap(f *testing.F) {
	f.Add(`a","stream":"stderr" <ü> \n`, uint8(3))
	f.Fuzz(func(t *testing.T, line string, split uint8) {
		runes := []rune(strings.NewReplacer("\n", "", "\r", "").Replace(line))
		index := min(int(split), len(runes))
		a, b := string(runes[:index]), string(runes[index:])
		for _, input := range []string{
			inputtest.WrapCRI("stdout F first") + inputtest.WrapCRI("stdout P "+a) + inputtest.WrapCRI("stdout F "+b),
			wrapDocker(`first\n`, "stdout") + wrapDocker(escapeJSON(a), "stdout") + wrapDocker(escapeJSON(b+"\n"), "stdout"),
		} {
			if got, err := readAll(t, strings.NewReader(input)); err != nil || got != (readResult{Text: "first\n" + a + b + "\n"}) {
				t.Errorf("%q gave %+v, %v", input, got, err)
			}
		}
	})
}

func escapeJSON(s string) string {
	quoted, _ := json.Marshal(s) // marshaling a string cannot fail
	return string(quoted[1 : len(quoted)-1])
}
