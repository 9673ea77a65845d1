package syslog

import (
	"net"
	"testing"
	"time"

	"retry-exporter/internal/input/delivery"
	"retry-exporter/internal/input/inputtest"
)

// fixture is a Listener that delivers to a Recorder.
type fixture struct {
	*inputtest.Fixture
	dispatcher     *delivery.Dispatcher
	maxConnections int
	stopListener   func()
}

// newFixture also marks the test as parallel.
func newFixture(t *testing.T) *fixture {
	t.Parallel()
	f := &fixture{Fixture: inputtest.NewFixture(t), maxConnections: DefaultMaxConnections}
	f.dispatcher = delivery.NewDispatcher(f.Recorder, nil)
	f.GetStats, f.PollInterval = f.dispatcher.Stats, 2*time.Millisecond
	return f
}

func (f *fixture) parseEndpoint(log string) Endpoint {
	f.T.Helper()
	endpoint, err := ParseEndpoint(log)
	f.RequireNoError(err)
	return endpoint
}

func (f *fixture) startListener(log string) {
	f.T.Helper()
	listener, err := Listen(f.dispatcher, f.parseEndpoint(log), f.maxConnections)
	f.RequireNoError(err)
	f.stopListener = delivery.StartTask(listener.Serve)
	f.T.Cleanup(f.stopListener)
}

func (f *fixture) dialEndpoint(log string) net.Conn {
	f.T.Helper()
	endpoint := f.parseEndpoint(log)
	return f.DialSocket(endpoint.Network, endpoint.Address)
}
