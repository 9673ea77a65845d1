package tail

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"retry-exporter/internal/input/inputtest"
)

func (f *fixture) readFile(name string) string {
	f.T.Helper()
	content, err := os.ReadFile(f.ResolvePath(name))
	f.RequireNoError(err)
	return string(content)
}

func (f *fixture) setModTime(name string, modTime time.Time) {
	f.T.Helper()
	f.RequireNoError(os.Chtimes(f.ResolvePath(name), modTime, modTime))
}

// compressFile replaces name with name.gz, which has a new modification time, as the kubelet's has.
func (f *fixture) compressFile(name string) {
	f.AppendText(name+".gz", inputtest.CompressGzip(f.readFile(name)))
	f.RemoveFile(name)
}

// compressLastRotation compresses a.log.1 and keeps its modification time, as logrotate does.
func (f *fixture) compressLastRotation() {
	const name = "a.log.1"
	modTime := time.Unix(0, statPath(f.ResolvePath(name)).modTime)
	f.compressFile(name)
	f.setModTime(name+".gz", modTime)
}

// rotateAsKubelet compresses the last rotation, deletes all but keepCount, and renames a.log.
func (f *fixture) rotateAsKubelet(serial, keepCount int) {
	getName := func(serial int) string { return fmt.Sprintf("a.log.20300506-%06d", serial) }
	if statPath(f.ResolvePath(getName(serial-1))) != (fileStat{}) {
		f.compressFile(getName(serial - 1))
	}
	_ = os.Remove(f.ResolvePath(getName(serial-keepCount) + ".gz")) // It may not exist yet.
	f.RenameFile("a.log", getName(serial))
	f.AppendLines("a.log")
}

func (f *fixture) expectGaps(expectedCount, expectedBytes uint64) {
	f.T.Helper()
	if stats := f.GetStats(); stats.Gaps != expectedCount || stats.LostBytes != expectedBytes {
		f.T.Errorf("%d gaps of %d bytes, expected %d of %d", stats.Gaps, stats.LostBytes, expectedCount, expectedBytes)
	}
}

// writeBatch appends lines with a new prefix to a.log, and records them in f.written.
func (f *fixture) writeBatch(lineCount int) {
	lines := inputtest.GenerateLines(fmt.Sprint(len(f.written)), lineCount)
	f.AppendLines("a.log", lines...)
	f.written = append(f.written, lines...)
}

func TestCopyTruncateWithCompression(t *testing.T) {
	runWithPathAndGlob(t, func(f *fixture) {
		f.waitForFileClock()
		for _, lineCount := range []int{3, 3000, 30} {
			f.writeBatch(lineCount)
			f.ExpectLines(f.written...)
			f.runAtomically(func() {
				for range 2 {
					f.writeBatch(lineCount)
					f.rotateByCopyTruncate()
					f.compressLastRotation()
				}
				f.writeBatch(lineCount)
			})
			f.ExpectLines(f.written...)
		}
		f.expectGaps(0, 0)
	})
}

func TestCopyThatIsSeenBeforeItIsCompressed(t *testing.T) {
	f := newFixture(t)
	f.followLogs("a.log*")
	f.writeBatch(100)
	f.ExpectLines(f.written...)
	f.AppendText("a.log.1", f.readFile("a.log")[:10_000])
	f.RunFullScan()
	f.runAtomically(func() {
		f.writeBatch(100)
		f.AppendText("a.log.1", f.readFile("a.log")[10_000:])
		f.truncateLog()
		f.compressLastRotation()
	})
	f.ExpectLines(f.written...)
}

func TestPauseAcrossKubeletRotations(t *testing.T) {
	t.Parallel()
	for keepCount, expectedGaps := range map[int]uint64{4: 0, 2: 1} {
		f := newSerialFixture(t)
		f.AppendLines("a.log.20300506-000000", "old")
		f.AppendLines("a.log")
		f.followLogs("*.log")
		f.waitForFileClock()
		f.writeBatch(100)
		f.ExpectLines(f.written...)
		f.runAtomically(func() {
			for serial := range 4 {
				f.writeBatch(100)
				f.rotateAsKubelet(serial+1, keepCount)
			}
		})
		if expectedGaps > 0 {
			f.written = slices.Delete(f.written, 200, 300) // The first rotation was still open.
		}
		f.ExpectLines(f.written...)
		f.expectGaps(expectedGaps, 0)
	}
}

func TestCompressedHistoryIsNotRead(t *testing.T) {
	runWithPathAndGlob(t, func(f *fixture) {
		f.closeTailer()
		f.AppendLines("a.log.20300506-000000", inputtest.GenerateLines("old", 100)...)
		f.followLogs(f.logs...)
		f.waitForFileClock()
		f.writeBatch(100)
		f.runAtomically(func() { f.rotateAsKubelet(1, 4) })
		f.writeBatch(100)
		f.ExpectLines(f.written...)
		f.expectGaps(0, 0)
	})
}

func TestDecompressedArchiveIsNotRead(t *testing.T) {
	t.Parallel()
	history := inputtest.JoinLines(inputtest.GenerateLines("old", 1000))
	for _, fromStart := range []bool{false, true} {
		f := newSerialFixture(t)
		f.AppendText("a.log.2.gz", inputtest.CompressGzip(history))
		f.setModTime("a.log.2.gz", time.Now().Add(-48*time.Hour))
		f.options.FromStart = fromStart
		f.followLogs("a.log*")
		for _, name := range []string{"a.log.2", "a.log-incident"} {
			f.AppendText(name, history[:len(history)/2])
			f.writeBatch(1)
			f.ExpectLines(f.written...)
			f.AppendText(name, history[len(history)/2:])
		}
		f.RemoveFile("a.log.2.gz")
		f.runAtomically(func() {
			f.AppendLines("a.log.3", "from a backup")
			f.setModTime("a.log.3", time.Now().Add(-72*time.Hour))
		})
		f.writeBatch(1)
		f.ExpectLines(f.written...)
	}
}

func TestRotationsDuringDescriptorExhaustion(t *testing.T) {
	for _, log := range []string{"a.log", "*.log", "a.log*"} {
		f := newSerialFixture(t)
		first := f.OpenWriter("a.log")
		f.followLogs(log)
		f.waitForFileClock()
		second, third := f.OpenWriter("second"), f.OpenWriter("third")
		var limit syscall.Rlimit
		f.RequireNoError(syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
		restoreLimit := func() { f.RequireNoError(syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)) }
		t.Cleanup(restoreLimit)
		f.RequireNoError(syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 3, Max: limit.Max}))
		f.WriteText(first, "L1\n")
		f.WriteText(second, "L2\n")
		f.WriteText(third, "L3\n")
		for _, name := range []string{"second", "third"} {
			f.renumberRotations()
			f.RenameFile("a.log", "a.log.1")
			f.RenameFile(name, "a.log")
			f.ExpectLines("L1")
		}
		end := time.Now().Add(timestampTolerance + 50*time.Millisecond)
		f.PollInterval = time.Millisecond
		f.WaitUntil("the rotations are older than timestampTolerance", func() bool { return time.Now().After(end) })
		restoreLimit()
		f.ExpectLines("L1", "L2", "L3")
		f.closeTailer()
	}
}

func TestTruncationWithoutACopyIsAGap(t *testing.T) {
	f := newFixture(t)
	f.followLogs("a.log")
	f.RunWithBlockedReader("a.log", "L1", func() {
		f.AppendLines("a.log", "lost")
		f.RunFullScan()
		f.truncateLog()
		f.RunFullScan()
	})
	f.AppendLines("a.log", "L2")
	f.ExpectLines("L1", "L2")
	f.expectGaps(1, uint64(len("lost\n")))
}

func TestTruncatedArchiveIsAGap(t *testing.T) {
	f := newFixture(t)
	f.followLogs("a.log")
	f.writeBatch(100)
	f.ExpectLines(f.written...)
	f.runAtomically(func() {
		f.writeBatch(20_000)
		archive := inputtest.CompressGzip(f.readFile("a.log"))
		f.AppendText("a.log.1.gz", archive[:len(archive)/2])
		f.truncateLog()
	})
	f.WaitUntil("the gap is counted", func() bool { return f.GetStats().Gaps == 1 })
	if received := f.WaitForLines(1000); !strings.HasPrefix(inputtest.JoinLines(f.written), inputtest.JoinLines(received)) {
		t.Errorf("the %d lines received are not the start of those written", len(received))
	}
}
