package input

import (
	"errors"
	"io"
	"net"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"retry-exporter/internal/input/inputtest"
)

func TestStdinIsReadToItsEnd(t *testing.T) {
	f := newFixture(t)
	w := f.pipeStdin()
	f.followLogs("-", "-")
	expected := inputtest.GenerateLines("L", 5000)
	f.WriteText(w, inputtest.JoinLines(expected)+"no newline")
	f.RequireNoError(w.Close())
	f.WaitUntil("stdin is closed", f.isStdinClosed)
	f.RequireEqual(append(expected, "no newline"), f.ReceivedLines())
	if closed := f.ClosedStreams(); !slices.Equal(closed, []Stream{stdinStream}) || f.GetStats() != (Stats{}) {
		t.Errorf("closed %v, %+v", closed, f.GetStats())
	}
}

func TestFileIsFollowedAfterStdinEnds(t *testing.T) {
	f := newFixture(t)
	f.options.Stdin = strings.NewReader("L1\n")
	f.followLogs("-", "a.log")
	f.WaitUntil("stdin is closed", func() bool { return len(f.ClosedStreams()) > 0 })
	f.AppendLines("a.log", "L2")
	f.ExpectLines("L1", "L2")
}

func TestStdinFails(t *testing.T) {
	f := newFixture(t)
	f.options.Stdin = io.MultiReader(strings.NewReader("L1\ntorn"), iotest.ErrReader(errors.New("broken")))
	f.followLogs("-")
	f.WaitUntil("stdin is closed", f.isStdinClosed)
	f.ExpectLines("L1")
	if s := f.GetStats(); s != (Stats{Errors: 1, IncompleteLines: 1}) {
		t.Errorf("%+v", s)
	}
}

func TestPipeShowsLag(t *testing.T) {
	f := newFixture(t)
	w := f.pipeStdin()
	f.followLogs("-")
	f.PauseSink()
	f.WriteText(w, "L1\n")
	f.WaitUntil("it lags", func() bool { return f.GetStats().Lag > 0 })
	f.ResumeSink()
	f.ExpectLines("L1")
}

func TestFIFOWithSuccessiveWriters(t *testing.T) {
	f := newFixture(t)
	f.RequireNoError(syscall.Mkfifo(f.ResolvePath("fifo"), 0o600))
	f.followLogs("fifo", "f*")
	expected := []string{"L1", "L2", "L3"}
	for i, text := range []string{"L1\n", "L2", "L3\n"} {
		f.AppendText("fifo", text)
		f.ExpectLines(expected[:i+1]...)
	}
}

func TestFIFOCreatedLaterAndReplaced(t *testing.T) {
	f := newFixture(t)
	f.followLogs("fifo")
	f.RequireNoError(syscall.Mkfifo(f.ResolvePath("fifo"), 0o600))
	f.RunFullScan() // opening a FIFO for writing blocks until the tailer has opened it
	old := f.OpenWriter("fifo")
	f.RemoveFile("fifo")
	f.RequireNoError(syscall.Mkfifo(f.ResolvePath("fifo"), 0o600))
	f.RunFullScan() // opening a FIFO for writing blocks until the tailer has opened it
	f.AppendLines("fifo", "L1")
	f.WriteText(old, "L2\n")
	f.ExpectLinesInAnyOrder("L1", "L2")
	f.RequireNoError(old.Close())
	f.WaitUntil("the old FIFO is closed", func() bool { return f.GetStats().OpenInputs == 1 })
}

func TestCloseWithIdleInputs(t *testing.T) {
	f := newFixture(t)
	f.pipeStdin()
	f.RequireNoError(syscall.Mkfifo(f.ResolvePath("silent"), 0o600))
	f.RequireNoError(syscall.Mkfifo(f.ResolvePath("unused"), 0o600))
	f.AppendLines("a.log")
	tcp := f.FindFreeEndpoint("tcp")
	f.followLogs("-", "silent", "unused", "a.log", tcp, f.FindFreeEndpoint("udp"))
	f.OpenWriter("silent")
	f.dialEndpoint(tcp)
	f.WaitUntil("all are open", func() bool { return f.GetStats().OpenInputs == 7 })
	f.Close()
	if closed := f.ClosedStreams(); len(closed) != 6 || f.GetStats() != (Stats{}) {
		t.Errorf("closed %v, %+v", closed, f.GetStats())
	}
	if f.Update(f.ResolvePaths("a.log")) == nil {
		t.Error("Update worked after Close")
	}
}

func TestCloseLeavesABacklogUnread(t *testing.T) {
	f := newFixture(t)
	f.options.FromStart = true
	backlog := inputtest.JoinLines(inputtest.GenerateLines("L", 50_000))
	f.AppendText("a.log", backlog)
	// The delay per block makes the backlog take 20 s to read, unless Close stops the reader.
	const blockDelay = 500 * time.Millisecond
	var deliveredBytes atomic.Int64
	sink := inputtest.FuncSink(func(block []byte) {
		deliveredBytes.Add(int64(len(block)))
		time.Sleep(blockDelay)
	})
	f.setFollower(FollowLogs(f.ResolvePaths("a.log"), sink, f.options))
	f.WaitUntil("the first block is delivered", func() bool { return deliveredBytes.Load() > 0 })
	f.Close()
	if delivered := deliveredBytes.Load(); delivered > int64(len(backlog)/2) {
		t.Errorf("%d of %d backlog bytes were delivered, expected Close to leave most unread", delivered, len(backlog))
	}
}

func TestFollowAgainAfterCloseLeaksNothing(t *testing.T) {
	f := newSerialFixture(t)
	f.AppendLines("a.log")
	goroutines, descriptors := runtime.NumGoroutine(), f.CountOpenDescriptors()
	expected := inputtest.GenerateLines("L", 100)
	for i, line := range expected {
		f.followLogs("a.log")
		f.AppendLines("a.log", line)
		f.ExpectLines(expected[:i+1]...)
		f.Close()
	}
	f.WaitUntil("all is released", func() bool { return runtime.NumGoroutine() <= goroutines && f.CountOpenDescriptors() <= descriptors })
}

func TestTwoFollowersOfOnePath(t *testing.T) {
	f, other := newFixture(t), newSerialFixture(t)
	f.setFollower(FollowLogs(f.ResolvePaths("a.log"), f.Recorder, f.options)) // with the interval ticker
	other.followLogs(f.ResolvePath("a.log"))
	f.AppendLines("a.log", "L1")
	other.ExpectLines("L1")
	other.Close()
	f.AppendLines("a.log", "L2")
	f.WaitUntil("the line is received without a manual scan", func() bool { return len(f.ReceivedLines()) == 2 })
	f.ExpectLines("L1", "L2")
}

func TestUpdateKeepsRetainedLogs(t *testing.T) {
	f := newFixture(t)
	f.AppendLines("a.log", "old")
	f.AppendLines("gone.txt", "old")
	f.AppendLines("added.log", "old")
	tcp := f.FindFreeEndpoint("tcp")
	f.followLogs("a.l*", "b.log", "gone.txt", tcp)
	conn := f.dialEndpoint(tcp)
	lateWriter := f.OpenWriter("a.log")
	f.RunWithBlockedReader("a.log", "L1", func() {
		f.RenameFile("a.log", "a.old")
		f.AppendLines("a.log", "L2")
		f.AppendLines("b.log", "L3")
		f.RequireNoError(f.Update(f.ResolvePaths("*.log", tcp)))
	})
	f.WriteText(lateWriter, "L4\n")
	f.AppendLines("added.log", "L5")
	f.AppendLines("gone.txt", "no")
	f.WriteText(conn, "<14>1 - h a - - - L6\n")
	f.ExpectLinesInAnyOrder("L1", "L2", "L3", "L4", "L5", "L6")
	f.WaitUntil("a stream is closed", func() bool { return len(f.ClosedStreams()) > 0 })
	if closed := f.ClosedStreams(); !slices.Equal(closed, []Stream{{Log: f.ResolvePath("gone.txt"), Name: f.ResolvePath("gone.txt")}}) {
		t.Errorf("closed %v", closed)
	}
}

func TestUpdateIsAtomic(t *testing.T) {
	f := newFixture(t)
	f.followLogs("a.log")
	boundListener, err := net.Listen("tcp", "127.0.0.1:0")
	f.RequireNoError(err)
	defer boundListener.Close()
	freeEndpoint := f.FindFreeEndpoint("udp")
	for _, invalidLog := range []string{"tcp://" + boundListener.Addr().String(), "["} {
		if f.Update(f.ResolvePaths("b.log", freeEndpoint, invalidLog)) == nil {
			t.Fatalf("no error for %s", invalidLog)
		}
	}
	f.AppendLines("a.log", "L1")
	f.AppendLines("b.log", "no")
	f.ExpectLines("L1")
	f.RequireNoError(f.Update([]string{freeEndpoint}))
}

func TestUpdateDropsAndResumesStdin(t *testing.T) {
	f := newFixture(t)
	w := f.pipeStdin()
	f.followLogs("-")
	f.RequireNoError(f.Update(f.ResolvePaths("a.log")))
	f.WriteText(w, "L1\n")
	f.ExpectLines()
	f.RequireNoError(f.Update([]string{"-"}))
	f.ExpectLines("L1")
}
