package syslog

import (
	"context"
	"errors"
	"net"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"retry-exporter/internal/input/delivery"
	"retry-exporter/internal/input/lines"
)

const (
	// receiveBufferSize is the requested SO_RCVBUF. The kernel may grant less.
	receiveBufferSize = 8 << 20
	maxDatagramSize   = 256 << 10
	// recommendedQueueLength is the value of net.unix.max_dgram_qlen that systemd sets.
	recommendedQueueLength = 512
)

type datagramListener struct {
	dispatcher *delivery.Dispatcher
	endpoint   Endpoint
	socket     delivery.Descriptor
	parser     *messageParser
	dropped    uint32
	// hasShortQueue is true for a unix socket whose queue may overflow during a pause.
	hasShortQueue bool
}

func listenForDatagrams(dispatcher *delivery.Dispatcher, endpoint Endpoint) (Listener, error) {
	conn, err := net.ListenPacket(endpoint.Network, endpoint.Address)
	if err != nil {
		return nil, err
	}
	d := &datagramListener{dispatcher: dispatcher, endpoint: endpoint, parser: newMessageParser(dispatcher, endpoint.Log)}
	if d.socket, err = delivery.DetachDescriptor(conn); err != nil {
		return nil, err
	}
	// Linux clamps the size; macOS rejects a size that is too large.
	for size := receiveBufferSize; size >= maxDatagramSize; size /= 2 {
		if unix.SetsockoptInt(int(d.socket), unix.SOL_SOCKET, unix.SO_RCVBUF, size) == nil {
			break
		}
	}
	n, isKnown := readUnixQueueLength()
	if d.hasShortQueue = n < recommendedQueueLength && endpoint.Network == "unixgram"; d.hasShortQueue && isKnown {
		dispatcher.Logger.Warn("Nginx silently drops lines when this socket's short queue is full: use udp://127.0.0.1 or a file, "+
			"or raise the sysctl net.unix.max_dgram_qlen", "log", endpoint.Log, "max_dgram_qlen", n)
	}
	return d, nil
}

func (d *datagramListener) Close() error {
	if d.endpoint.isSocketFile() {
		os.Remove(d.endpoint.Address)
	}
	return d.socket.Close()
}

func (d *datagramListener) Serve(ctx context.Context) {
	stream := delivery.Stream{Log: d.endpoint.Log, Name: d.endpoint.Log}
	defer d.dispatcher.CloseStream(stream)
	defer d.Close()
	receiver, block := newDatagramReceiver(d.socket), make([]byte, 0, lines.BlockSize)
	for ctx.Err() == nil {
		if !d.socket.WaitReadable(delivery.PollTimeout) {
			continue
		}
		var err error
		block, err = d.readDatagrams(receiver, block[:0])
		d.dispatcher.DeliverLines(stream, block)
		d.dispatcher.SetLagging(stream, err == nil && d.socket.WaitReadable(0))
		if d.endpoint.Network == "udp" { // A unix socket refuses a datagram in place of dropping it.
			d.countDrops()
		}
		switch {
		case err == nil:
		case !errors.Is(err, syscall.EAGAIN):
			d.dispatcher.ReportError(stream.Log, err)
			delivery.SleepContext(ctx, retryDelay)
		case !d.hasShortQueue && len(block) < 4*delivery.SmallReadSize:
			time.Sleep(delivery.BatchDelay / 2)
		}
	}
}

// readDatagrams builds one block from the queued datagrams. It returns EAGAIN if it drained the
// queue.
func (d *datagramListener) readDatagrams(receiver *datagramReceiver, block []byte) ([]byte, error) {
	// Counting the bytes read, not the bytes kept, also bounds a batch of invalid messages.
	for bytesRead := 0; bytesRead < lines.BlockSize; {
		datagrams, err := receiver.receiveDatagrams()
		for _, datagram := range datagrams {
			if bytesRead += len(datagram) + 1; len(datagram) == maxDatagramSize { // the kernel truncated it
				d.dispatcher.Drops.TooLong.Add(1)
			} else {
				block = d.parser.appendLine(block, datagram)
			}
		}
		if err != nil {
			return block, err
		}
	}
	return block, nil
}

func (d *datagramListener) countDrops() {
	if dropped, ok := readDropCount(d.socket); ok && dropped != d.dropped {
		d.dispatcher.Errors.Add(uint64(dropped - d.dropped))
		d.dispatcher.LogWarning("The kernel dropped syslog datagrams: raise the sysctl net.core.rmem_max, or log to a file",
			"log", d.endpoint.Log, "dropped", dropped-d.dropped)
		d.dropped = dropped
	}
}
