package syslog

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"retry-exporter/internal/input/delivery"
)

// DefaultMaxConnections is the exporter's limit on the connections of one listener.
const DefaultMaxConnections = 256

// retryDelay is the delay after a socket error, such as running out of file descriptors.
const retryDelay = 100 * time.Millisecond

// A Listener is a bound syslog socket.
type Listener interface {
	// Serve delivers messages until ctx is canceled, and then closes the socket.
	Serve(ctx context.Context)
	Close() error
}

// Listen binds endpoint. A stream socket accepts up to maxConnections concurrent connections.
func Listen(dispatcher *delivery.Dispatcher, endpoint Endpoint, maxConnections int) (Listener, error) {
	if endpoint.isSocketFile() {
		removeStaleSocket(endpoint)
	}
	l, err := bindSocket(dispatcher, endpoint, maxConnections)
	if err != nil || !endpoint.isSocketFile() {
		return l, err
	}
	// The proxy's workers run as another user. As with /dev/log, the directory's mode controls access.
	if err := os.Chmod(endpoint.Address, 0o666); err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

// removeStaleSocket removes the socket file at address if no process listens on it. It removes no
// other type of file.
func removeStaleSocket(endpoint Endpoint) {
	if info, err := os.Lstat(endpoint.Address); err != nil || info.Mode()&os.ModeSocket == 0 {
		return
	}
	conn, err := net.Dial(endpoint.Network, endpoint.Address)
	if err == nil {
		conn.Close()
	} else if errors.Is(err, syscall.ECONNREFUSED) {
		os.Remove(endpoint.Address)
	}
}

func bindSocket(dispatcher *delivery.Dispatcher, endpoint Endpoint, maxConnections int) (Listener, error) {
	if endpoint.Network == "tcp" || endpoint.Network == "unix" {
		l, err := net.Listen(endpoint.Network, endpoint.Address)
		return &streamListener{Listener: l, dispatcher: dispatcher, log: endpoint.Log, maxConnections: maxConnections, largeBuffers: make(chan struct{}, maxLargeBuffers)}, err
	}
	return listenForDatagrams(dispatcher, endpoint)
}

type streamListener struct {
	net.Listener
	dispatcher      *delivery.Dispatcher
	log             string
	maxConnections  int
	connectionCount atomic.Int64
	largeBuffers    chan struct{}
}

func (l *streamListener) Serve(ctx context.Context) {
	var connections sync.WaitGroup
	defer connections.Wait()
	defer l.Close()
	context.AfterFunc(ctx, func() { l.Close() })
	for serial := 1; ctx.Err() == nil; serial++ {
		conn, err := l.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
		case err != nil:
			l.dispatcher.ReportError(l.log, err)
			delivery.SleepContext(ctx, retryDelay)
		case l.connectionCount.Load() >= int64(l.maxConnections):
			l.dispatcher.ConnectionsRefused.Add(1)
			l.dispatcher.LogWarning("Connection limit reached; refusing syslog connection", "log", l.log, "limit", l.maxConnections)
			conn.Close()
		default:
			l.connectionCount.Add(1)
			stream := delivery.Stream{Log: l.log, Name: fmt.Sprintf("%s#%d", l.log, serial)}
			connections.Go(func() { l.serveConnection(ctx, stream, conn) })
		}
	}
}

func (l *streamListener) serveConnection(ctx context.Context, stream delivery.Stream, conn net.Conn) {
	defer l.dispatcher.CloseStream(stream)
	defer l.connectionCount.Add(-1)
	l.dispatcher.OpenInputs.Add(1)
	defer l.dispatcher.OpenInputs.Add(-1)

	socket, err := delivery.DetachDescriptor(conn)
	if err == nil {
		defer socket.Close()
		frames := frameReader{parser: newMessageParser(l.dispatcher, l.log), largeBuffers: l.largeBuffers}
		src := l.dispatcher.NewBatchingReader(stream, socket.NewReader(ctx))
		err = frames.readFrames(src, func(block []byte) { l.dispatcher.DeliverLines(stream, block) })
	}
	if err != nil && ctx.Err() == nil {
		l.dispatcher.ReportError(l.log, err)
	}
}
