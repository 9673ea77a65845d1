package tail

import (
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"retry-exporter/internal/input/delivery"
	"retry-exporter/internal/input/inputtest"
)

// fixture is a Tailer on a temporary directory. It scans only when the test ticks.
type fixture struct {
	*inputtest.Fixture
	tailer      *Tailer
	options     Options
	logger      *slog.Logger
	closeTailer func()
	sink        delivery.Sink
	// logs are the arguments of followLogs, and written the lines of writeBatch.
	logs, written []string
}

// newFixture also marks the test as parallel.
func newFixture(t *testing.T) *fixture {
	t.Parallel()
	return newSerialFixture(t)
}

func newSerialFixture(t testing.TB) *fixture {
	f := &fixture{Fixture: inputtest.NewFixture(t)}
	f.options = Options{Limits: DefaultLimits, StartTicker: f.Ticker.Start}
	f.sink = f.Recorder
	f.RunFullScan = func() { f.runAtomically(func() { f.tailer.scanFiles(true) }) }
	return f
}

func (f *fixture) followLogs(names ...string) {
	f.T.Helper()
	f.logs = names
	var patterns []Pattern
	for _, path := range f.ResolvePaths(names...) {
		pattern, err := ParsePattern(path)
		f.RequireNoError(err)
		patterns = append(patterns, pattern)
	}
	dispatcher := delivery.NewDispatcher(f.sink, f.logger)
	f.tailer, f.GetStats = NewTailer(dispatcher, f.options), dispatcher.Stats
	f.closeTailer = sync.OnceFunc(f.tailer.Close)
	f.T.Cleanup(f.closeTailer)
	f.tailer.Update(patterns)
}

// runAtomically calls action with the tailer locked, so that it observes no intermediate state.
func (f *fixture) runAtomically(action func()) {
	f.tailer.mu.Lock()
	defer f.tailer.mu.Unlock()
	action()
}

// truncateLog truncates a.log to 0 bytes.
func (f *fixture) truncateLog() {
	f.T.Helper()
	f.RequireNoError(os.Truncate(f.ResolvePath("a.log"), 0))
}

// copyLogTo copies a.log to the file name.
func (f *fixture) copyLogTo(name string) {
	f.T.Helper()
	content, err := os.ReadFile(f.ResolvePath("a.log"))
	f.RequireNoError(err)
	f.RequireNoError(os.MkdirAll(filepath.Dir(f.ResolvePath(name)), 0o755))
	f.RequireNoError(os.WriteFile(f.ResolvePath(name), content, 0o644))
}

// waitForFileClock waits until a new file's timestamp, which the kernel rounds down, is later than
// the time of the call.
func (f *fixture) waitForFileClock() {
	f.T.Helper()
	start, probe := time.Now(), filepath.Join(f.T.TempDir(), "probe")
	f.WaitUntil("the file system's clock advances", func() bool {
		f.RequireNoError(os.WriteFile(probe, nil, 0o600))
		defer f.RemoveFile(probe)
		return statPath(probe).modTime > start.UnixNano()
	})
}
