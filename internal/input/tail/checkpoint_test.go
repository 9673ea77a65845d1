package tail

import (
	"encoding/json/v2"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"time"

	"retry-exporter/internal/input/delivery"
	"retry-exporter/internal/input/inputtest"
)

// restartTailer stops the tailer, calls whileDown, and starts a new one from the saved state.
func (f *fixture) restartTailer(whileDown func()) CatchUpResult {
	f.T.Helper()
	f.tailer.Stop()
	content, err := json.Marshal(f.tailer.SaveState(func([]delivery.Stream) {}))
	f.RequireNoError(err)
	f.closeTailer()
	f.options.Saved, f.options.CatchUpDeadline = new(State), time.Now().Add(time.Minute)
	f.RequireNoError(json.Unmarshal(content, f.options.Saved))
	whileDown()
	f.followLogs(f.logs...)
	defer StartIntervalTicker(f.Ticker.Tick)()
	return f.tailer.CatchUp(f.T.Context())
}

func TestRestartFindsEveryLine(t *testing.T) {
	t.Parallel()
	rotateTwice := func(rotate func(*fixture)) func(*fixture) {
		return func(f *fixture) {
			rotate(f)
			f.writeBatch(50)
			rotate(f)
		}
	}
	for name, whileDown := range map[string]func(*fixture){
		"appended":            func(*fixture) {},
		"renamed":             rotateTwice((*fixture).rotateByRename),
		"copied":              rotateTwice((*fixture).rotateByCopyTruncate),
		"renamed, compressed": rotateTwice(func(f *fixture) { f.rotateByRename(); f.compressLastRotation() }),
		"copied, compressed":  rotateTwice(func(f *fixture) { f.rotateByCopyTruncate(); f.compressLastRotation() }),
		"kubelet":             rotateTwice(func(f *fixture) { f.rotateAsKubelet(len(f.written), 1<<20) }),
		"zstd": func(f *fixture) {
			f.AppendText("a.log-20300506.zst", inputtest.CompressZstd(f.readFile("a.log")))
			f.RemoveFile("a.log")
		},
		"unrelated name": func(f *fixture) { f.RenameFile("a.log", "saved") },
		"new inode": func(f *fixture) {
			f.copyLogTo("restored")
			f.RenameFile("restored", "a.log")
		},
	} {
		for _, lineCount := range []int{0, 2, 3000} {
			t.Run(fmt.Sprint(name, " ", lineCount), func(t *testing.T) {
				runWithPathAndGlob(t, func(f *fixture) {
					f.waitForFileClock()
					f.writeBatch(lineCount + 1)
					f.ExpectLines(f.written...)
					result := f.restartTailer(func() {
						f.writeBatch(50)
						whileDown(f)
						f.writeBatch(50)
					})
					f.RequireEqual(f.written, f.ReceivedLines())
					f.ExpectLines(f.written...)
					if f.expectGaps(0, 0); !result.IsComplete {
						f.T.Error("the catch-up is not complete")
					}
				})
			})
		}
	}
}

func TestRestartWithAnEmptyOrMissingLog(t *testing.T) {
	t.Parallel()
	for _, exists := range []bool{true, false} {
		f := newSerialFixture(t)
		if f.AppendLines("a.log.1", "old"); exists {
			f.AppendLines("a.log")
		}
		f.waitForFileClock()
		f.followLogs("*.log")
		f.waitForFileClock()
		f.restartTailer(func() {
			for range 2 {
				f.writeBatch(5)
				f.rotateByRename()
			}
			f.writeBatch(5)
		})
		f.ExpectLines(f.written...)
	}
}

func TestRestartInTheMiddleOfALine(t *testing.T) {
	t.Parallel()
	long := strings.Repeat("x", 200<<10)
	fragments := strings.Repeat(inputtest.WrapCRI("stdout P "+long[:16<<10]), 10)
	for name, c := range map[string]struct{ before, after, expected string }{
		"short":     {"sta", "rt\n", "start"},
		"long":      {long, "end\n", long + "end"},
		"fragments": {fragments, inputtest.WrapCRI("stdout F end"), long[:160<<10] + "end"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.followLogs("a.log")
			first := inputtest.GenerateLines("first", 1000)
			for _, line := range first {
				if name == "fragments" {
					line = strings.TrimSpace(inputtest.WrapCRI("stdout F " + line))
				}
				f.AppendLines("a.log", line)
			}
			f.AppendText("a.log", c.before)
			f.ExpectLines(first...)
			f.restartTailer(func() { f.AppendText("a.log", c.after) })
			f.ExpectLines(append(first, c.expected)...)
		})
	}
}

func TestOtherContentDoesNotInheritAnOffset(t *testing.T) {
	f := newFixture(t)
	f.followLogs("a.log")
	f.AppendLines("a.log", "banner", "L1")
	f.ExpectLines("banner", "L1")
	f.restartTailer(func() { f.RequireNoError(os.WriteFile(f.ResolvePath("a.log"), []byte("banner\nL2\nL3\n"), 0o644)) })
	f.ExpectLines("banner", "L1", "banner", "L2", "L3")
	f.expectGaps(1, 0)
}

func TestFromStartHasNoEffectOnARestart(t *testing.T) {
	f := newFixture(t)
	f.options.FromStart = true
	f.writeBatch(5)
	f.followLogs("a.log")
	f.ExpectLines(f.written...)
	f.restartTailer(func() { f.writeBatch(5) })
	f.ExpectLines(f.written...)
}

func TestHistoryDecompressedWhileDownIsNotRead(t *testing.T) {
	runWithPathAndGlob(t, func(f *fixture) {
		history := inputtest.JoinLines(inputtest.GenerateLines("old", 100))
		f.AppendText("a.log.1.gz", inputtest.CompressGzip(history))
		f.setModTime("a.log.1.gz", time.Now().Add(-48*time.Hour))
		f.restartTailer(func() {
			f.AppendText("a.log.1", history)
			f.writeBatch(5)
		})
		f.ExpectLines(f.written...)
	})
}

func TestBacklogPastTheDeadlineIsSkippedAndCounted(t *testing.T) {
	f := newFixture(t)
	f.followLogs("a.log")
	f.writeBatch(1)
	f.ExpectLines(f.written...)
	result := f.restartTailer(func() {
		f.writeBatch(10_000)
		f.options.CatchUpDeadline = time.Now()
		f.sink = inputtest.FuncSink(func(block []byte) {
			f.WriteLines(delivery.Stream{}, block)
			time.Sleep(20 * catchUpPollInterval)
		})
	})
	received := f.ReceivedLines()
	if result.IsComplete || len(received) == len(f.written) {
		t.Fatalf("IsComplete = %v after %d lines", result.IsComplete, len(received))
	}
	f.expectGaps(1, uint64(len(inputtest.JoinLines(f.written[len(received):]))))
	f.AppendLines("a.log", "new")
	f.ExpectLines(append(received, "new")...)
}

func TestStateHoldsNoLine(t *testing.T) {
	f := newFixture(t)
	f.followLogs("a.log")
	f.AppendText("a.log", "secret\nsecret")
	f.ExpectLines("secret")
	content, err := json.Marshal(f.tailer.SaveState(func([]delivery.Stream) {}))
	if err != nil || strings.Contains(string(content), "secret") || strings.Contains(string(content), "c2VjcmV0") {
		t.Errorf("the state is %s, %v", content, err)
	}
}

func TestRandomRestartsAndRotations(t *testing.T) {
	for seed := range uint64(40) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			runWithPathAndGlob(t, func(f *fixture) {
				random := rand.New(rand.NewPCG(seed, 1))
				changeFiles := func() {
					for range random.IntN(4) {
						f.writeBatch(1 << random.IntN(10))
						if rotate := []func(){f.rotateByRename, f.rotateByCopyTruncate, nil}[random.IntN(3)]; rotate != nil {
							if rotate(); random.IntN(2) == 0 {
								f.compressLastRotation()
							}
						}
						if random.IntN(3) == 0 {
							f.Ticker.Tick()
						}
					}
				}
				f.waitForFileClock()
				for range 8 {
					changeFiles()
					f.restartTailer(changeFiles)
					f.expectGaps(0, 0)
				}
				f.ExpectLinesInAnyOrder(f.written...)
			})
		})
	}
}
