package input

import (
	"bytes"
	"os"
	"strings"
	"syscall"
	"testing"

	"retry-exporter/internal/input/inputtest"
)

func TestValidateLog(t *testing.T) {
	dir := t.TempDir()
	for log, expected := range map[string]string{
		"-": "", "missing.log": "", "/x/**/{a,b}*.log": "", "udp://:514": "", "TCP://[::1]:514": "", "unix:///run/a.sock": "",
		"": "empty", dir: "is a directory", "missing/": "is a directory", "a[.log": "bad pattern", "http://h:1": "unknown scheme",
		"udp://h": "a port", "tcp://h:70000": "a port", "tcp://h:514/x": "a port", "unix://": "socket's path",
	} {
		if err := ValidateLog(log); (err == nil) != (expected == "") || err != nil && !strings.Contains(err.Error(), expected) {
			t.Errorf("%q: %v, expected %q", log, err, expected)
		}
	}
}

func TestExpandLogs(t *testing.T) {
	f := newFixture(t)
	for _, name := range []string{"a.log", "a.log.2.gz", "dir.log/b.log"} {
		f.AppendLines(name)
	}
	f.SetSymlink("a.log", "link.log")
	f.SetSymlink("nowhere", "dangling.log")
	got, err := ExpandLogs(f.ResolvePaths("-", "dir.log/b.log", "**/*.log*", "a.log", "-"))
	f.RequireNoError(err)
	f.RequireEqual(f.ResolvePaths("-", "dir.log/b.log", "a.log", "a.log.2.gz"), got)
	for log, expected := range map[string]string{"none": "no such file", "none*": "no file matches", "udp://:514": "only be followed"} {
		if _, err := ExpandLogs(f.ResolvePaths("a.log", log)); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s: %v, expected %q", log, err, expected)
		}
	}
}

func TestPeekLines(t *testing.T) {
	f := newFixture(t)
	lines := inputtest.GenerateLines("L", 2000)
	w := f.OpenWriter("a.log")
	for _, line := range lines {
		f.WriteText(w, inputtest.WrapCRI("stdout P "+line[:50])+inputtest.WrapCRI("stdout F "+line[50:]))
	}
	f.WriteText(w, "unfinished")
	f.AppendLines("empty.log")
	f.AppendText("gz.log", inputtest.CompressGzip("L1\n"))
	f.RequireNoError(syscall.Mkfifo(f.ResolvePath("fifo.log"), 0o600))

	first, last := PeekLines(f.ResolvePath("*.log"), true), PeekLines(f.ResolvePath("*.log"), false)
	if len(first) != 1 || !strings.HasPrefix(inputtest.JoinLines(lines), string(first[0])) || !bytes.HasSuffix(first[0], []byte("\n")) {
		t.Errorf("wrong first lines, in %d blocks", len(first))
	}
	if len(last) != 1 || !strings.HasSuffix(inputtest.JoinLines(lines), "\n"+string(last[0])) {
		t.Errorf("wrong last lines, in %d blocks", len(last))
	}
	for _, log := range []string{"-", "udp://:514", f.ResolvePath("missing"), os.DevNull} {
		if PeekLines(log, true) != nil {
			t.Errorf("%s gave lines", log)
		}
	}
}
