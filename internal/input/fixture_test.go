package input

import (
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"retry-exporter/internal/input/inputtest"
	"retry-exporter/internal/input/tail"
)

// fixture is a Follower on a temporary directory.
type fixture struct {
	*inputtest.Fixture
	*Follower
	options Options
}

// newFixture also marks the test as parallel.
func newFixture(t *testing.T) *fixture {
	t.Parallel()
	return newSerialFixture(t)
}

func newSerialFixture(t testing.TB) *fixture {
	f := &fixture{Fixture: inputtest.NewFixture(t)}
	f.PollInterval = 2 * time.Millisecond // pipes and sockets have their own timers
	f.GetStats = func() Stats { return f.Stats() }
	f.RunFullScan = func() {
		for range tail.TicksPerFullScan {
			f.Ticker.Tick()
		}
	}
	return f
}

// followLogs starts a Follower with the manual ticker.
func (f *fixture) followLogs(names ...string) {
	f.T.Helper()
	f.setFollower(startFollower(f.ResolvePaths(names...), f.Recorder, f.options, f.Ticker.Start))
}

func (f *fixture) setFollower(follower *Follower, err error) {
	f.T.Helper()
	f.RequireNoError(err)
	f.Follower = follower
	f.T.Cleanup(follower.Close)
}

func (f *fixture) dialEndpoint(log string) net.Conn {
	f.T.Helper()
	return f.DialSocket("tcp", strings.TrimPrefix(log, "tcp://"))
}

var stdinStream = Stream{Log: "-", Name: "stdin"}

func (f *fixture) isStdinClosed() bool {
	closed := f.ClosedStreams()
	return slices.Contains(closed, stdinStream) && f.GetStats().OpenInputs == 0
}

func (f *fixture) pipeStdin() *os.File {
	in, out, err := os.Pipe()
	f.RequireNoError(err)
	f.T.Cleanup(func() { in.Close(); out.Close() })
	f.options.Stdin = in
	return out
}
