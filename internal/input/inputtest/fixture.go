package inputtest

import (
	"fmt"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"retry-exporter/internal/input/delivery"
)

// waitTimeout bounds WaitUntil.
const waitTimeout = 30 * time.Second

// Fixture is a temporary directory, a Recorder and a ManualTicker for the input under test.
type Fixture struct {
	*Recorder
	T      testing.TB
	Dir    string
	Ticker ManualTicker
	// PollInterval is the delay between the ticks of WaitUntil. It is 0 in tests of regular files,
	// which depend on no timer.
	PollInterval time.Duration
	// GetStats returns the counters of the input under test.
	GetStats func() delivery.Stats
	// RunFullScan makes the input check every path once. By default it does nothing.
	RunFullScan func()
}

// NewFixture returns a Fixture. The caller sets GetStats when it starts the input.
func NewFixture(t testing.TB) *Fixture {
	return &Fixture{Recorder: &Recorder{t: t, inCall: map[delivery.Stream]bool{}}, T: t, Dir: t.TempDir(), RunFullScan: func() {}}
}

// RequireNoError fails the test if err is not nil.
func (f *Fixture) RequireNoError(err error) {
	f.T.Helper()
	if err != nil {
		f.T.Fatal(err)
	}
}

// WaitUntil ticks until condition returns true, and fails the test after waitTimeout.
func (f *Fixture) WaitUntil(description string, condition func() bool) {
	f.T.Helper()
	for deadline := time.Now().Add(waitTimeout); !condition(); {
		if time.Now().After(deadline) {
			f.T.Fatalf("timeout waiting until %s; %d lines, %+v", description, f.countLines(), f.GetStats())
		}
		f.Ticker.Tick()
		runtime.Gosched()
		time.Sleep(f.PollInterval)
	}
}

// WaitForLines waits for lineCount lines and then until no input is unread, and returns all lines.
func (f *Fixture) WaitForLines(lineCount int) []string {
	f.T.Helper()
	f.WaitUntil(fmt.Sprint(lineCount, " lines are received"), func() bool { return f.countLines() >= lineCount })
	for range 2 {
		f.RunFullScan()
		f.WaitUntil("the lag is 0", func() bool { stats := f.GetStats(); return stats.Lag == 0 && stats.LagBytes == 0 })
	}
	return f.ReceivedLines()
}

// ExpectLines checks that exactly the expected lines are received, in order.
func (f *Fixture) ExpectLines(expected ...string) {
	f.T.Helper()
	f.RequireEqual(expected, f.WaitForLines(len(expected)))
}

// ExpectLinesInAnyOrder is like ExpectLines, but ignores the order.
func (f *Fixture) ExpectLinesInAnyOrder(expected ...string) {
	f.T.Helper()
	f.RequireEqual(slices.Sorted(slices.Values(expected)), slices.Sorted(slices.Values(f.WaitForLines(len(expected)))))
}

// RequireEqual fails the test if actual differs from expected.
func (f *Fixture) RequireEqual(expected, actual []string) {
	f.T.Helper()
	if slices.Equal(expected, actual) {
		return
	}
	if len(expected)+len(actual) > 200 {
		f.T.Fatalf("lines differ: got %d, expected %d", len(actual), len(expected))
	}
	f.T.Fatalf("lines (-expected +actual):\n%s", cmp.Diff(expected, actual))
}

// RunWithBlockedReader appends line to the file name, and calls action while the reader is blocked
// in the sink on that line.
func (f *Fixture) RunWithBlockedReader(name, line string, action func()) {
	f.T.Helper()
	f.PauseSink()
	defer f.ResumeSink()
	f.AppendLines(name, line)
	f.WaitUntil("the reader is in the sink", f.isInCall)
	action()
}
