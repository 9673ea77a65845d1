package tail

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"retry-exporter/internal/input/inputtest"
)

// runWithPathAndGlob runs test on a.log twice: as a literal path, and as a glob that also matches
// its rotated names.
func runWithPathAndGlob(t *testing.T, test func(f *fixture)) {
	t.Parallel()
	for _, log := range []string{"a.log", "a.log*"} {
		t.Run(log, func(t *testing.T) {
			f := newFixture(t)
			f.AppendLines("a.log", "old")
			f.followLogs(log)
			test(f)
		})
	}
}

// renumberRotations increments the suffix of each rotated file to free a.log.1, as logrotate does.
func (f *fixture) renumberRotations() {
	var names []string
	for {
		name := fmt.Sprint("a.log.", len(names)+1)
		if statPath(f.ResolvePath(name)) == (fileStat{}) {
			name += ".gz"
		}
		if statPath(f.ResolvePath(name)) == (fileStat{}) {
			break
		}
		names = append(names, name)
	}
	for i, name := range slices.Backward(names) {
		f.RenameFile(name, strings.Replace(name, fmt.Sprint(i+1), fmt.Sprint(i+2), 1))
	}
}

func (f *fixture) rotateByRename() {
	f.renumberRotations()
	f.RenameFile("a.log", "a.log.1")
	f.AppendLines("a.log")
}

func (f *fixture) rotateByCopyTruncate() {
	f.renumberRotations()
	f.copyLogTo("a.log.1")
	f.truncateLog()
}

func TestRenameWithWritesBeforeReopen(t *testing.T) {
	runWithPathAndGlob(t, func(f *fixture) {
		w := f.OpenWriter("a.log")
		f.WriteText(w, "L1\n")
		f.rotateByRename()
		f.WriteText(w, "L2\n")
		f.AppendLines("a.log", "L3")
		f.ExpectLines("L1", "L2", "L3")
		if open, closed := f.SeenStreams(), f.ClosedStreams(); len(open) != 1 || open[0].Name != f.ResolvePath("a.log") || len(closed) > 0 {
			f.T.Errorf("streams %v, closed %v", open, closed)
		}
	})
}

func TestWriterReopensLate(t *testing.T) {
	for _, tickCount := range []int{0, 1, 2 * TicksPerFullScan} {
		t.Run(fmt.Sprint(tickCount, " ticks"), func(t *testing.T) {
			f := newFixture(t)
			f.options.Limits.CloseGracePeriod = 0 // a renamed file stays open after the grace period
			f.AppendLines("a.log")
			f.followLogs("a.log")
			var expected []string
			for i := range 3 {
				lines := inputtest.GenerateLines(fmt.Sprint(i), 200)
				w := f.OpenWriter("a.log")
				f.WriteText(w, inputtest.JoinLines(lines[:100]))
				f.RunFullScan()
				f.rotateByRename()
				for range tickCount {
					f.Ticker.Tick()
				}
				f.WriteText(w, inputtest.JoinLines(lines[100:]))
				expected = append(expected, lines...)
			}
			f.ExpectLines(expected...)
		})
	}
}

func TestRenameIsNotDetectedAsTruncation(t *testing.T) {
	runWithPathAndGlob(t, func(f *fixture) {
		f.waitForFileClock()
		var expected []string
		for i := range 50 {
			lines := inputtest.GenerateLines(fmt.Sprint(i), 1000)
			f.runAtomically(f.rotateByRename)
			f.AppendLines("a.log", lines...)
			expected = append(expected, lines...)
		}
		f.ExpectLinesInAnyOrder(expected...)
	})
}

func TestRotationsBetweenTwoScans(t *testing.T) {
	for name, rotate := range map[string]func(*fixture){"rename": (*fixture).rotateByRename, "copytruncate": (*fixture).rotateByCopyTruncate} {
		t.Run(name, func(t *testing.T) {
			runWithPathAndGlob(t, func(f *fixture) {
				f.waitForFileClock()
				f.runAtomically(func() {
					for _, line := range []string{"L1", "L2", "L3"} {
						f.AppendLines("a.log", line)
						rotate(f)
					}
					f.AppendLines("a.log", "L4")
				})
				f.ExpectLinesInAnyOrder("L1", "L2", "L3", "L4")
			})
		})
	}
}

func TestUnrelatedSiblingsAreIgnored(t *testing.T) {
	f := newFixture(t)
	f.AppendLines("a.log.1", "rotated before the start")
	f.AppendLines("a.log")
	f.followLogs("a.log")
	f.waitForFileClock()
	for _, name := range []string{"a.log.443", "a.log.json", "a-api.log"} {
		f.AppendLines(name, "another log")
	}
	f.rotateByRename()
	f.AppendLines("a.log", "L1")
	f.ExpectLines("L1")
}

func TestReaderLagsOverRotations(t *testing.T) {
	for name, rotate := range map[string]func(*fixture){"rename": (*fixture).rotateByRename, "copytruncate": (*fixture).rotateByCopyTruncate} {
		for rotations := 1; rotations <= 2; rotations++ {
			t.Run(fmt.Sprint(name, rotations), func(t *testing.T) {
				runWithPathAndGlob(t, func(f *fixture) {
					expected := []string{"first"}
					f.RunWithBlockedReader("a.log", "first", func() {
						for i := range rotations {
							lines := inputtest.GenerateLines(fmt.Sprint(i), 3000)
							f.AppendLines("a.log", lines...)
							f.RunFullScan()
							rotate(f)
							f.RunFullScan()
							expected = append(expected, lines...)
						}
						f.RemoveFile("a.log.1")
						f.AppendLines("a.log", "last")
					})
					f.ExpectLines(append(expected, "last")...)
				})
			})
		}
	}
}

func TestCopyTruncateWithoutBacklog(t *testing.T) {
	runWithPathAndGlob(t, func(f *fixture) {
		f.AppendLines("a.log", "L1")
		f.ExpectLines("L1")
		f.copyLogTo("a.log.1")
		f.AppendLines("a.log", "L2") // written after the copy
		f.ExpectLines("L1", "L2")
		f.truncateLog()
		f.AppendLines("a.log", "L3")
		f.ExpectLines("L1", "L2", "L3")
	})
}

func TestCopyTruncateInTheMiddleOfALine(t *testing.T) {
	runWithPathAndGlob(t, func(f *fixture) {
		f.AppendText("a.log", "L1\nL")
		f.ExpectLines("L1")
		f.runAtomically(func() {
			f.AppendText("a.log", "2\n")
			f.rotateByCopyTruncate()
		})
		f.ExpectLines("L1", "L2")
	})
}

func TestCopyTruncateIntoAnotherDirectory(t *testing.T) {
	f := newFixture(t)
	f.AppendLines("a.log", "old")
	f.followLogs("**/a.log*")
	f.runAtomically(func() {
		f.AppendLines("a.log", "L1")
		f.copyLogTo("old/a.log.1")
		f.truncateLog()
	})
	f.ExpectLines("L1")
}

func TestByteOrderMarkIsDroppedAcrossRotations(t *testing.T) {
	runWithPathAndGlob(t, func(f *fixture) {
		var expected []string
		for i, rotate := range []func(){f.rotateByRename, f.rotateByCopyTruncate, f.rotateByRename, f.truncateLog} {
			rotate()
			first, second := fmt.Sprint("first", i), fmt.Sprint("second", i)
			f.AppendText("a.log", "\xef")
			f.RunFullScan()
			f.AppendLines("a.log", "\xbb\xbf"+first)
			expected = append(expected, first)
			f.ExpectLines(expected...)
			f.AppendLines("a.log", second)
			expected = append(expected, second)
			if i == 2 {
				f.ExpectLines(expected...) // truncation without a copy discards unread lines
			}
		}
		f.ExpectLines(expected...)
	})
}

func TestTruncation(t *testing.T) {
	runWithPathAndGlob(t, func(f *fixture) {
		f.AppendLines("a.log", "L1", "L2", "L3")
		f.ExpectLines("L1", "L2", "L3")
		f.truncateLog()
		f.AppendLines("a.log", "L4")
		f.ExpectLines("L1", "L2", "L3", "L4")
	})
}

func TestTruncateAndRegrowPastTheOldOffset(t *testing.T) {
	runWithPathAndGlob(t, func(f *fixture) {
		before, after := inputtest.GenerateLines("a", 500), inputtest.GenerateLines("b", 1000)
		f.AppendLines("a.log", before...)
		f.ExpectLines(before...)
		f.runAtomically(func() {
			f.truncateLog()
			f.AppendLines("a.log", after...)
		})
		f.ExpectLines(append(before, after...)...)
	})
}

func TestTruncationUnderAWriterWithoutAppend(t *testing.T) {
	f := newFixture(t)
	w, err := os.Create(f.ResolvePath("a.log"))
	f.RequireNoError(err)
	defer w.Close()
	f.followLogs("a.log")
	expected := inputtest.GenerateLines("a", 10_000) // the sparse region exceeds lines.MaxLength
	f.WriteText(w, inputtest.JoinLines(expected))
	f.ExpectLines(expected...)
	f.rotateByCopyTruncate()
	f.WriteText(w, "L1\n")
	f.ExpectLines(append(expected, "L1")...)
}

func TestDeleteAndRecreate(t *testing.T) {
	runWithPathAndGlob(t, func(f *fixture) {
		w := f.OpenWriter("a.log")
		f.WriteText(w, "L1\n")
		f.RemoveFile("a.log")
		f.RunFullScan()
		f.WriteText(w, "L2\n")
		f.AppendLines("a.log", "L3")
		f.ExpectLines("L1", "L2", "L3")
	})
}

func TestNewFileRenamedOverThePath(t *testing.T) {
	runWithPathAndGlob(t, func(f *fixture) {
		f.AppendLines("a.log", "L1")
		f.AppendLines("next", "L2")
		f.RenameFile("next", "a.log")
		f.ExpectLines("L1", "L2")
	})
}

func TestNewFileWithTheSameLinesIsCounted(t *testing.T) {
	runWithPathAndGlob(t, func(f *fixture) {
		for i := range 3 {
			f.rotateByRename()
			f.AppendLines("a.log", "L1", "L2")
			f.ExpectLines(slices.Repeat([]string{"L1", "L2"}, i+1)...)
		}
	})
}

func TestRenameIsReverted(t *testing.T) {
	runWithPathAndGlob(t, func(f *fixture) {
		f.AppendLines("a.log", "L1")
		f.rotateByRename()
		f.AppendLines("a.log", "L2")
		f.ExpectLines("L1", "L2")
		f.RenameFile("a.log.1", "a.log")
		f.AppendLines("a.log", "L3")
		f.ExpectLines("L1", "L2", "L3")
	})
}

func TestSymlinkRetargeted(t *testing.T) {
	f := newFixture(t)
	f.AppendLines("monday", "old")
	f.SetSymlink("monday", "a.log")
	f.followLogs("a.log")
	f.AppendLines("tuesday", "L2")
	f.AppendLines("monday", "L1")
	f.SetSymlink("tuesday", "a.log")
	f.ExpectLines("L1", "L2")
}

func TestSymlinkTargetRotated(t *testing.T) {
	f := newFixture(t)
	w := f.OpenWriter("pods/0.log")
	f.SetSymlink("pods/0.log", "c.log")
	f.followLogs("*.log")
	f.RenameFile("pods/0.log", "pods/0.log.20300506-070809")
	f.RunFullScan()
	f.WriteText(w, "L1\n")
	f.AppendLines("pods/0.log", "L2")
	f.ExpectLines("L1", "L2")
}

func TestCopiesThatMatchTheGlobAreNotCounted(t *testing.T) {
	for _, size := range []int{2, 2000} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			f := newFixture(t)
			f.followLogs("*")
			expected := inputtest.GenerateLines("L", size)
			f.AppendLines("a.log", expected...)
			f.ExpectLines(expected...)
			for _, name := range []string{"a.log.1", "a.log-20300506", "a.1.log", "a.log~", "incident.log"} {
				f.copyLogTo(name)
			}
			f.AppendText("a.log.2.gz", inputtest.CompressGzip(inputtest.JoinLines(expected)))
			f.AppendText("a.log.3.zst", inputtest.CompressZstd(inputtest.JoinLines(expected)))
			f.ExpectLines(expected...)

			for name, content := range map[string]string{"a.log.slow": inputtest.JoinLines(expected), "a.log.slow.gz": inputtest.CompressGzip(inputtest.JoinLines(expected))} {
				for _, part := range []string{"", content[:1], content[1 : len(content)/2], content[len(content)/2:]} {
					f.AppendText(name, part)
					f.RunFullScan()
				}
			}
			f.AppendLines("a.log", "more")
			f.copyLogTo("incident.log")
			f.ExpectLines(append(expected, "more")...)
		})
	}
}

func TestCopyOverARotatedFileIsNotCounted(t *testing.T) {
	f := newFixture(t)
	f.AppendLines("a.log.1", "older")
	f.AppendLines("a.log", "old")
	f.followLogs("a.log*")
	f.AppendLines("a.log", "L1")
	f.copyLogTo("a.log.1")
	f.ExpectLines("L1")
}

func TestFromStartCountsACopyOnce(t *testing.T) {
	f := newFixture(t)
	f.options.FromStart = true
	f.AppendLines("a.log", "L1", "L2")
	f.copyLogTo("a-copy.log")
	f.AppendLines("a.log", "L3")
	f.followLogs("*.log")
	f.ExpectLines("L1", "L2", "L3")
}

func TestFilesWithACommonPrefixAreBothCounted(t *testing.T) {
	f := newFixture(t)
	f.followLogs("*.log")
	f.AppendLines("a.log", "banner 1", "banner 2", "A")
	f.AppendLines("health.log", "ok", "ok")
	f.WaitForLines(5)
	f.AppendLines("b.log", "banner 1", "banner 2")
	f.RunFullScan()
	f.AppendLines("b.log", "B")
	f.AppendLines("ping.log", "ok", "ok")
	f.ExpectLinesInAnyOrder("banner 1", "banner 2", "A", "banner 1", "banner 2", "B", "ok", "ok", "ok", "ok")
}

func TestDeletedLogsAreClosed(t *testing.T) {
	f := newSerialFixture(t)
	f.options.Limits.CloseGracePeriod = 0
	f.AppendLines("a.log")
	f.followLogs("a.log")
	baseline := f.CountOpenDescriptors()
	expected := inputtest.GenerateLines("L", 200)
	for _, line := range expected {
		f.AppendLines("a.log", line)
		f.rotateByRename()
		f.RemoveFile("a.log.1")
		f.RunFullScan()
	}
	f.ExpectLines(expected...)
	f.WaitUntil("descriptors are back at their baseline", func() bool { return f.CountOpenDescriptors() <= baseline })
}

func TestOpenRotatedFilesAreBounded(t *testing.T) {
	f := newFixture(t)
	f.options.Limits.CloseGracePeriod = 0
	f.followLogs("a.log")
	expected := inputtest.GenerateLines("L", 12)
	for _, line := range expected {
		f.AppendLines("a.log", line)
		f.RunFullScan()
		f.rotateByRename()
	}
	f.ExpectLines(expected...)
	f.WaitUntil("the oldest are closed", func() bool { return f.GetStats().OpenInputs == 1+f.options.Limits.MaxRotatedFilesPerPath })
	f.runAtomically(func() { f.tailer.options.Limits.RotatedFileTimeout = 0 })
	f.WaitUntil("all are closed", func() bool { return f.GetStats().OpenInputs == 1 })
	f.rotateByRename()
	f.ExpectLines(expected...)
}

// TestRandomRotations mixes writes of any size with every kind of rotation, while the tailer also
// scans and reads concurrently.
func TestRandomRotations(t *testing.T) {
	for seed := range uint64(20) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			runWithPathAndGlob(t, func(f *fixture) {
				f.waitForFileClock()
				defer StartIntervalTicker(f.Ticker.Tick)()
				f.ExpectLinesInAnyOrder(f.rotateAtRandom(rand.New(rand.NewPCG(seed, 0)))...)
				if s := f.GetStats(); s.Errors+s.IncompleteLines+s.LongLines > 0 {
					f.T.Errorf("%+v", s)
				}
			})
		})
	}
}

func (f *fixture) rotateAtRandom(rnd *rand.Rand) (written []string) {
	w := f.OpenWriter("a.log")
	writeLines := func() {
		lines := inputtest.GenerateLines(fmt.Sprint(len(written)), 1<<rnd.IntN(11))
		text := inputtest.JoinLines(lines)
		splitIndex := rnd.IntN(len(text))
		f.WriteText(w, text[:splitIndex])
		if rnd.IntN(4) == 0 {
			f.RunFullScan()
		}
		f.WriteText(w, text[splitIndex:])
		written = append(written, lines...)
	}
	for range 40 {
		switch rnd.IntN(8) {
		case 0:
			f.rotateByRename()
			writeLines() // before the writer reopens
			w = f.OpenWriter("a.log")
		case 1:
			f.rotateByCopyTruncate()
		case 2:
			f.RunFullScan() // a file that is created and deleted between two scans is undetectable
			f.RemoveFile("a.log")
			writeLines()
			w = f.OpenWriter("a.log")
		case 3:
			f.RunFullScan()
		default:
			writeLines()
		}
	}
	return written
}
