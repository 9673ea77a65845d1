package syslog

import (
	"golang.org/x/sys/unix"

	"retry-exporter/internal/input/delivery"
)

// readDropCount reports false: macOS does not count dropped datagrams by socket.
func readDropCount(delivery.Descriptor) (n uint32, ok bool) { return 0, false }

// readUnixQueueLength reports false: on macOS only the buffer size limits a socket's queue.
func readUnixQueueLength() (n int, ok bool) { return 0, false }

// A datagramReceiver reads one datagram at a time, since macOS has no recvmmsg(2).
type datagramReceiver struct {
	socket delivery.Descriptor
	buffer []byte
}

func newDatagramReceiver(socket delivery.Descriptor) *datagramReceiver {
	return &datagramReceiver{socket, make([]byte, maxDatagramSize)}
}

// receiveDatagrams returns a datagram that is valid until the next call, or an error.
func (r *datagramReceiver) receiveDatagrams() ([][]byte, error) {
	byteCount, err := unix.Read(int(r.socket), r.buffer)
	if err != nil {
		return nil, err
	}
	return [][]byte{r.buffer[:byteCount]}, nil
}
