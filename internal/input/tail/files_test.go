package tail

import (
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"retry-exporter/internal/input/delivery"
	"retry-exporter/internal/input/inputtest"
	"retry-exporter/internal/input/lines"
)

func TestFilePresentAtStartIsReadFromItsEnd(t *testing.T) {
	f := newFixture(t)
	f.AppendLines("a.log", "old")
	f.followLogs("a.log")
	f.AppendLines("a.log", "L1")
	f.ExpectLines("L1")
}

func TestFromStart(t *testing.T) {
	f := newFixture(t)
	f.options.FromStart = true
	expected := inputtest.GenerateLines("old", 5000)
	f.AppendLines("a.log", expected...)
	f.followLogs("a.log")
	f.AppendLines("a.log", "L1")
	f.ExpectLines(append(expected, "L1")...)
}

func TestFirstLineShorterThanAByteOrderMark(t *testing.T) {
	f := newFixture(t)
	f.followLogs("a.log")
	f.AppendLines("a.log", "A")
	f.ExpectLines("A")
}

func TestFileAbsentAtStart(t *testing.T) {
	f := newFixture(t)
	f.followLogs("a.log")
	f.AppendLines("a.log", "L1", "L2")
	f.ExpectLines("L1", "L2")
}

func TestDirectoryAbsentAtStart(t *testing.T) {
	f := newFixture(t)
	f.followLogs("x/y/a.log", "pods/*/*/0.log")
	f.AppendLines("x/y/a.log", "L1")
	f.AppendLines("pods/p/c/0.log", "L2")
	f.ExpectLinesInAnyOrder("L1", "L2")
	f.RequireNoError(os.RemoveAll(f.ResolvePath("x")))
	f.AppendLines("x/y/a.log", "L3")
	f.ExpectLinesInAnyOrder("L1", "L2", "L3")
}

func TestStartInTheMiddleOfALine(t *testing.T) {
	const criPrefix = "2030-05-06T07:08:09.1Z stdout "
	fragment := strings.Repeat("x", 16<<10)
	for name, c := range map[string]struct {
		before, after string
		expected      []string
	}{
		"plain":         {"old\nbeg", "un\nL1\n", []string{"begun", "L1"}},
		"very long":     {strings.Repeat("x", 200<<10), "x\nL1\n", []string{"L1"}},
		"CRI":           {criPrefix + "F old\n" + criPrefix + "P beg\n", criPrefix + "F un\n" + criPrefix + "F L1\n", []string{"begun", "L1"}},
		"very long CRI": {strings.Repeat(criPrefix+"P "+fragment+"\n", 9), criPrefix + "F end\n" + criPrefix + "F L1\n", []string{"L1"}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.AppendText("a.log", c.before)
			f.followLogs("a.log")
			f.AppendText("a.log", c.after)
			f.ExpectLines(c.expected...)
		})
	}
}

func TestPartiallyWrittenLines(t *testing.T) {
	f := newFixture(t)
	w := f.OpenWriter("a.log")
	f.followLogs("a.log")
	expected := inputtest.GenerateLines("L", 200)
	for i, line := range expected {
		f.WriteText(w, line[:i%len(line)])
		f.RunFullScan()
		f.WriteText(w, line[i%len(line):]+"\n")
	}
	f.ExpectLines(expected...)
}

func TestLongLineIsDroppedAndCounted(t *testing.T) {
	f := newFixture(t)
	f.followLogs("a.log")
	longest := strings.Repeat("x", lines.MaxLength)
	f.AppendLines("a.log", "L1", strings.Repeat("y", 5*lines.MaxLength), longest, longest+"z", "L2")
	f.ExpectLines("L1", longest, "L2")
	if got := f.GetStats().LongLines; got != 2 {
		t.Errorf("LongLines = %d, expected 2", got)
	}
}

func TestFileWithSeveralNamesIsReadOnce(t *testing.T) {
	f := newFixture(t)
	f.AppendLines("a.log", "old")
	f.SetSymlink("a.log", "soft.log")
	f.RequireNoError(os.Link(f.ResolvePath("a.log"), f.ResolvePath("hard.log")))
	f.followLogs("a.log", "a.log", "soft.log", "*.log")
	f.AppendLines("a.log", "L1")
	f.ExpectLines("L1")
	if open := f.SeenStreams(); !slices.Equal(open, []delivery.Stream{{Log: f.ResolvePath("a.log"), Name: f.ResolvePath("a.log")}}) || f.GetStats().OpenInputs != 1 {
		t.Errorf("streams %v, %+v", open, f.GetStats())
	}
}

func TestNameWithPatternCharacters(t *testing.T) {
	f := newFixture(t)
	f.AppendLines("a[1].log", "old")
	f.followLogs("a[1].log")
	f.AppendLines("a[1].log", "L1")
	f.ExpectLines("L1")
}

func TestGlobMatchesAreAddedAndRemoved(t *testing.T) {
	f := newFixture(t)
	f.options.Limits.CloseGracePeriod = 0
	f.AppendLines("pods/a/0.log", "old")
	f.SetSymlink("pods", "pods/a/loop")
	f.followLogs("pods/**/*.log")
	f.AppendLines("pods/b/deep/0.log", "L1")
	f.AppendLines("pods/b/other.txt", "no")
	f.RequireNoError(os.Mkdir(f.ResolvePath("pods/dir.log"), 0o755))
	f.ExpectLines("L1")
	f.RequireNoError(os.RemoveAll(f.ResolvePath("pods/b")))
	f.WaitUntil("the stream is closed", func() bool { return len(f.ClosedStreams()) > 0 })
	expected := []delivery.Stream{{Log: f.ResolvePath("pods/**/*.log"), Name: f.ResolvePath("pods/b/deep/0.log")}}
	if closed := f.ClosedStreams(); !slices.Equal(closed, expected) || f.GetStats() != (delivery.Stats{OpenInputs: 1}) {
		t.Errorf("closed %v, expected %v; %+v", closed, expected, f.GetStats())
	}
}

func TestIdleFilesAreStillRead(t *testing.T) {
	f := newFixture(t)
	f.options.Limits.IdleTimeout = 0
	for i := range 3 * maxPathsPerTick {
		f.AppendLines(fmt.Sprintf("%d/a.log", i), "old")
	}
	f.followLogs("*/*.log")
	f.AppendLines("7/a.log", "L1")
	f.AppendLines("new/a.log", "L2")
	f.WaitUntil("both lines are received on ticks alone", func() bool { return len(f.ReceivedLines()) == 2 })
	f.ExpectLinesInAnyOrder("L1", "L2")
}

func TestCRIFragmentIsNeverJoinedToAnotherFile(t *testing.T) {
	f := newFixture(t)
	f.options.Limits.CloseGracePeriod = 0
	f.followLogs("*.log")
	f.AppendLines("0.log", "2030-05-06T07:08:09Z stdout F L1", "2030-05-06T07:08:09Z stdout P ab")
	f.ExpectLines("L1")
	f.RemoveFile("0.log")
	f.AppendLines("1.log", "2030-05-06T07:08:10Z stdout F L2")
	f.WaitUntil("the fragment is counted", func() bool { return f.GetStats().IncompleteLines == 1 })
	f.ExpectLines("L1", "L2")
}

func TestBacklogDoesNotStarveOtherFiles(t *testing.T) {
	f := newFixture(t)
	f.AppendLines("busy.log")
	f.AppendLines("quiet.log")
	f.followLogs("busy.log", "quiet.log")
	const backlog = 20_000
	f.RunWithBlockedReader("busy.log", "first", func() {
		f.AppendLines("busy.log", inputtest.GenerateLines("busy", backlog)...)
		f.AppendLines("quiet.log", "L1")
		f.RunFullScan()
		if s := f.GetStats(); s.LagBytes < backlog*180 || s.Lag <= 0 {
			t.Errorf("a backlog shows as %+v", s)
		}
	})
	if index := slices.Index(f.WaitForLines(backlog+2), "L1"); index > 2*lines.BlockSize/180 {
		t.Errorf("the quiet file's line came after %d others", index)
	}
}

func TestOpenFileLimit(t *testing.T) {
	f := newFixture(t)
	f.options.Limits.MaxOpenFiles, f.options.Limits.CloseGracePeriod = 2, 0
	for _, name := range []string{"a.log", "b.log", "c.log"} {
		f.AppendLines(name, "old")
	}
	f.followLogs("*.log")
	f.AppendLines("c.log", "L1")
	f.ExpectLines()
	if s := f.GetStats(); s != (delivery.Stats{OpenInputs: 2, FilesRefused: 1}) {
		t.Errorf("%+v", s)
	}
	f.RemoveFile("a.log")
	f.ExpectLines("L1")
}

// newUnprivilegedFixture runs a test as a non-root user, so that permissions apply. The user ID is
// process-wide, so the test cannot be parallel.
func newUnprivilegedFixture(t *testing.T) *fixture {
	f := newSerialFixture(t)
	if os.Geteuid() == 0 {
		const nobody = 65534
		f.RequireNoError(os.Chmod(filepath.Dir(f.Dir), 0o755))
		f.RequireNoError(os.Chown(f.Dir, nobody, -1))
		f.RequireNoError(syscall.Seteuid(nobody))
		t.Cleanup(func() { f.RequireNoError(syscall.Seteuid(0)) })
	}
	return f
}

func (f *fixture) setMode(name string, mode os.FileMode) {
	f.T.Helper()
	f.RequireNoError(os.Chmod(f.ResolvePath(name), mode))
}

func TestNewFileTemporarilyUnreadable(t *testing.T) {
	f := newUnprivilegedFixture(t)
	f.followLogs("a.log")
	f.runAtomically(func() {
		f.AppendLines("a.log", "L1")
		f.setMode("a.log", 0)
	})
	f.ExpectLines()
	f.setMode("a.log", 0o644)
	f.ExpectLines("L1")
	if got := f.GetStats().Errors; got != 1 {
		t.Errorf("Errors = %d, expected 1", got)
	}
}

func TestFileUnreadableAtStartIsNotReplayed(t *testing.T) {
	f := newUnprivilegedFixture(t)
	w := f.OpenWriter("a.log")
	f.WriteText(w, "old\n")
	f.setMode("a.log", 0)
	f.followLogs("a.log")
	f.WriteText(w, "L1\n")
	f.setMode("a.log", 0o644)
	f.ExpectLines("L1")
}

func TestDirectoryTemporarilyUnsearchable(t *testing.T) {
	for _, log := range []string{"d/a.log", "d/*.log"} {
		t.Run(filepath.Base(log), func(t *testing.T) {
			f := newUnprivilegedFixture(t)
			w := f.OpenWriter("d/a.log")
			f.followLogs(log)
			f.setMode("d", 0)
			f.WriteText(w, "L1\n")
			f.ExpectLines("L1")
			f.WaitUntil("the error is counted", func() bool { return f.GetStats().Errors > 0 })
			f.setMode("d", 0o755)
			f.WriteText(w, "L2\n")
			f.ExpectLines("L1", "L2")
		})
	}
}

func TestDirectoryUnsearchableAtStartIsNotReplayed(t *testing.T) {
	f := newUnprivilegedFixture(t)
	f.AppendLines("d/a.log", "old")
	f.AppendLines("e/a.log", "old")
	f.setMode("d", 0)
	f.setMode("e", 0)
	f.followLogs("d/a.log", "e/*.log")
	f.setMode("d", 0o755)
	f.setMode("e", 0o755)
	f.WaitUntil("both are open", func() bool { return f.GetStats().OpenInputs == 2 })
	f.AppendLines("d/a.log", "L1")
	f.AppendLines("e/a.log", "L2")
	f.ExpectLinesInAnyOrder("L1", "L2")
}

// With no free file descriptor, inotify could not start and nxadm/tail would exit.
func TestRecoversFromDescriptorExhaustion(t *testing.T) {
	f := newSerialFixture(t)
	a, b := f.OpenWriter("a.log"), f.OpenWriter("b.new")
	f.followLogs("a.log", "b.log")
	var limit syscall.Rlimit
	f.RequireNoError(syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	restoreLimit := func() { f.RequireNoError(syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)) }
	defer restoreLimit()
	f.RequireNoError(syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 3, Max: limit.Max}))
	f.WriteText(a, "L1\n")
	f.WriteText(b, "L2\n")
	f.RenameFile("b.new", "b.log")
	f.ExpectLines("L1")
	restoreLimit()
	f.ExpectLines("L1", "L2")
}

func TestLogThatCannotBeFollowedIsReported(t *testing.T) {
	f := newFixture(t)
	var messages bytes.Buffer
	f.logger = slog.New(slog.NewTextHandler(&messages, nil))
	f.AppendText("a.gz", inputtest.CompressGzip("L1\n"))
	f.SetSymlink("/dev/stdout", "access.log")
	f.AppendText("utf16.log", "\xff\xfeL\x001\x00\n\x00")
	f.followLogs("a.gz", "utf16.log", "access.log", "/dev/zero", "missing.log")
	f.ExpectLines()
	f.closeTailer()
	for _, expected := range []string{"gzip cannot be followed", "UTF-16 cannot be followed", "own output", "neither a regular file", "does not exist yet"} {
		if n := strings.Count(messages.String(), expected); n != 1 {
			t.Errorf("%q is logged %d times in:\n%s", expected, n, &messages)
		}
	}
}
