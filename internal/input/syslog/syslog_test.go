package syslog

import (
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/google/go-cmp/cmp"

	"retry-exporter/internal/input/delivery"
	"retry-exporter/internal/input/lines"
)

const (
	nginxHeader   = "<190>Mar  4 05:06:07 web1 edge: "
	rfc5424Header = "<14>1 - h a - - - "
)

func addOctetCount(msg string) string { return fmt.Sprintf("%d %s", len(msg), msg) }

func newSilentDispatcher() *delivery.Dispatcher {
	return delivery.NewDispatcher(nil, nil)
}

func TestSyslogHeaders(t *testing.T) {
	headers := []string{
		nginxHeader,
		"<190>Mar  4 05:06:07 nginx: ", // nohostname
		"<190>Mar 04 05:06:07 web1.example.com varnishncsa[123]: ",
		"<190>Mar 14 05:06:07 envoy[1]: ",
		"<190>Mar 14 05:06:07 2001:db8::1 edge: ",
		"<190>2030-03-04T05:06:07.123456+02:00 web1 edge: ",
		rfc5424Header,
		rfc5424Header + " ",
		rfc5424Header + "\xef\xbb\xbf",
		`<13>1 2030-03-04T05:06:07.123456+00:00 web1 edge 7 ID [timeQuality tzKnown="1"][x a="\] b"] `,
	}
	texts := []string{
		"L1", `192.0.2.1 - - [04/Mar/2030:05:06:07 +0000] "GET / HTTP/1.1" 200 5`, `[2030-03-04T05:06:07.000Z] "GET /"`,
		`{"a": "b: c"}`, "key: value", "a[1]: b", "-   ReqURL  /", "a\tb \x01 \xfe\x7f c", "first\nsecond",
	}
	for _, header := range headers {
		shared := newMessageParser(newSilentDispatcher(), "")
		for _, text := range texts {
			for _, p := range []*messageParser{newMessageParser(newSilentDispatcher(), ""), shared} {
				if got := string(p.appendLine(nil, []byte(header+text+"\n"))); got != text+"\n" {
					t.Errorf("%q gave %q", header+text, got)
				}
			}
		}
	}
}

func TestSyslogOverEveryTransport(t *testing.T) {
	for scheme := range networksByScheme {
		t.Run(scheme, func(t *testing.T) {
			f := newFixture(t)
			log := f.FindFreeEndpoint(scheme)
			f.startListener(log)
			conn := f.dialEndpoint(log)
			for _, msg := range []string{nginxHeader + "L1", "no header", rfc5424Header + "L2", "<190>Mar  4 05:06:07 web1 other: L3"} {
				f.WriteText(conn, msg+"\n")
			}
			f.ExpectLines("L1", "L2", "L3")
			open := f.SeenStreams()
			if name := strings.TrimSuffix(open[0].Name, "#1"); name != log || open[0].Log != log || f.GetStats().IncompleteLines != 1 {
				t.Errorf("streams %v, %+v", open, f.GetStats())
			}
			f.stopListener()
			f.startListener(log) // the address is free again
		})
	}
}

func readFrames(src io.Reader) (string, *delivery.Dispatcher) {
	var out strings.Builder
	dispatcher := newSilentDispatcher()
	frames := frameReader{parser: newMessageParser(dispatcher, ""), largeBuffers: make(chan struct{}, 1)}
	_ = frames.readFrames(src, func(block []byte) { out.Write(block) }) // the sources end with io.EOF
	return out.String(), dispatcher
}

func TestSyslogFramesSplitAtAnyByte(t *testing.T) {
	for _, input := range []string{
		"21 <14>1 - h a - - - one21 <14>1 - h a - - - two",
		"21 <14>1 - h a - - - one\n22 <14>1 - h a - - - two\n",
		nginxHeader + "one\r\n" + addOctetCount(nginxHeader+"two"),
		nginxHeader + "one\x00" + nginxHeader + "two",
	} {
		for i := range len(input) {
			got, dispatcher := readFrames(io.MultiReader(strings.NewReader(input[:i]), strings.NewReader(input[i:])))
			if got != "one\ntwo\n" || dispatcher.Drops.Incomplete.Load() > 0 {
				t.Errorf("%q split at %d gave %q", input, i, got)
			}
		}
	}
}

func TestSyslogBadFrames(t *testing.T) {
	const validFrame = rfc5424Header + "one\n"
	longest, oversized := strings.Repeat("x", lines.MaxLength), strings.Repeat("y", 3*lines.MaxLength)
	for name, c := range map[string]struct {
		input, expected  string
		long, incomplete uint64
	}{
		"not syslog":        {"GET / HTTP/1.1\n12 monkeys\n" + validFrame, "one\n", 0, 2},
		"truncated":         {validFrame + "99 " + rfc5424Header + "tw", "one\n", 0, 1},
		"longest":           {addOctetCount(rfc5424Header+longest) + rfc5424Header + longest + "\n" + validFrame, longest + "\n" + longest + "\none\n", 0, 0},
		"just too long":     {rfc5424Header + longest + "x\n" + validFrame, "one\n", 1, 0},
		"too long, counted": {addOctetCount(rfc5424Header+oversized+"\n"+validFrame) + validFrame, "one\n", 1, 0},
		"too long, trailer": {rfc5424Header + oversized + "\n" + validFrame, "one\n", 1, 0},
	} {
		got, dispatcher := readFrames(strings.NewReader(c.input))
		if got != c.expected || dispatcher.Drops.TooLong.Load() != c.long || dispatcher.Drops.Incomplete.Load() != c.incomplete {
			t.Errorf("%s: %d bytes, %d long, %d incomplete", name, len(got), dispatcher.Drops.TooLong.Load(), dispatcher.Drops.Incomplete.Load())
		}
	}
}

func TestSyslogLargeBufferLimit(t *testing.T) {
	dispatcher := newSilentDispatcher()
	frames := frameReader{parser: newMessageParser(dispatcher, ""), largeBuffers: make(chan struct{})} // all in use
	var got []byte
	input := rfc5424Header + strings.Repeat("x", 2*connectionBufferSize) + "\n" + rfc5424Header + "one\n"
	err := frames.readFrames(strings.NewReader(input), func(block []byte) { got = append(got, block...) })
	if err != nil || string(got) != "one\n" || dispatcher.Drops.TooLong.Load() != 1 {
		t.Errorf("%d bytes, %d long, %v", len(got), dispatcher.Drops.TooLong.Load(), err)
	}
}

func TestSyslogConnectionLimit(t *testing.T) {
	f := newFixture(t)
	f.maxConnections = 1
	log := f.FindFreeEndpoint("tcp")
	f.startListener(log)
	first := f.dialEndpoint(log)
	f.WriteText(first, nginxHeader+"L1\n")
	f.dialEndpoint(log)
	f.WaitUntil("one is refused", func() bool { return f.GetStats().ConnectionsRefused == 1 })
	f.RequireNoError(first.Close())
	f.WaitUntil("the first is closed", func() bool { return len(f.ClosedStreams()) == 1 })
	f.WriteText(f.dialEndpoint(log), nginxHeader+"L2\n")
	f.ExpectLines("L1", "L2")
}

func fileExists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func TestUnixSocketFile(t *testing.T) {
	f := newFixture(t)
	log := f.FindFreeEndpoint("unix")
	path := strings.TrimPrefix(log, "unix://")
	expectListenError := func(description string) {
		if _, err := Listen(f.dispatcher, f.parseEndpoint(log), 1); err == nil || !fileExists(path) {
			t.Fatalf("Listen replaced %s", description)
		}
	}
	f.AppendLines(path, "content")
	expectListenError("a file")
	f.RemoveFile(path)
	other, err := net.ListenPacket("unixgram", path)
	f.RequireNoError(err)
	expectListenError("a live socket")
	f.RequireNoError(other.Close()) // closing does not remove the socket file

	f.startListener(log)
	info, err := os.Stat(path)
	f.RequireNoError(err)
	if mode := info.Mode().Perm(); mode != 0o666 {
		t.Errorf("mode %v denies access to the proxy's workers", mode)
	}
	f.stopListener()
	if fileExists(path) {
		t.Error("the socket file was not removed")
	}
}

// FuzzSyslogFrames checks that the result is independent of read boundaries.
func FuzzSyslogFrames(f *testing.F) {
	f.Add(addOctetCount(rfc5424Header+"one") + nginxHeader + "two\n" + nginxHeader + "a: b\x0012 <")
	f.Fuzz(func(t *testing.T, input string) {
		bulk, bulkDispatcher := readFrames(strings.NewReader(input))
		bytewise, bytewiseDispatcher := readFrames(iotest.OneByteReader(strings.NewReader(input)))
		if len(input) < connectionBufferSize && (bulk != bytewise || bulkDispatcher.Drops.Incomplete.Load() != bytewiseDispatcher.Drops.Incomplete.Load()) {
			t.Error(cmp.Diff(bulk, bytewise))
		}
		if bulk != "" && !strings.HasSuffix(bulk, "\n") {
			t.Errorf("%q does not end in a newline", bulk)
		}
	})
}

// FuzzSyslogMessage checks that a cached header gives the same result as a new parser.
func FuzzSyslogMessage(f *testing.F) {
	f.Add(nginxHeader, "L1", "a: b")
	f.Add(nginxHeader, "L1", "")
	f.Add(`<13>1 2030-03-04T05:06:07Z h a 7 ID [x a="b"] `, "L1", "[y]")
	f.Fuzz(func(t *testing.T, header, first, second string) {
		cachingParser := newMessageParser(newSilentDispatcher(), "")
		cachingParser.appendLine(nil, []byte(header+first))
		got := cachingParser.appendLine(nil, []byte(header+second))
		expected := newMessageParser(newSilentDispatcher(), "").appendLine(nil, []byte(header+second))
		if !slices.Equal(got, expected) {
			t.Errorf("got %q, a new parser %q", got, expected)
		}
	})
}
