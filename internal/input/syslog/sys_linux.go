package syslog

import (
	"os"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"retry-exporter/internal/input/delivery"
)

// readDropCount returns the number of datagrams that the kernel dropped because the socket's
// buffer was full.
func readDropCount(socket delivery.Descriptor) (n uint32, ok bool) {
	var info [unix.SK_MEMINFO_VARS]uint32
	size := uint32(unsafe.Sizeof(info))
	_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(socket), unix.SOL_SOCKET, unix.SO_MEMINFO,
		uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&size)), 0)
	return info[unix.SK_MEMINFO_DROPS], errno == 0
}

// readUnixQueueLength returns the maximum number of datagrams queued on a unix socket, regardless
// of its buffer size.
func readUnixQueueLength() (n int, ok bool) {
	text, _ := os.ReadFile("/proc/sys/net/unix/max_dgram_qlen") // on error, Atoi rejects the empty text
	n, err := strconv.Atoi(strings.TrimSpace(string(text)))
	return n, err == nil
}

// datagramsPerCall is the number of datagrams that one system call receives.
const datagramsPerCall = 16

// A datagramReceiver reads with recvmmsg(2). The kernel touches only the pages that it fills.
type datagramReceiver struct {
	socket  delivery.Descriptor
	buffers *[datagramsPerCall][maxDatagramSize]byte
	vectors [datagramsPerCall]unix.Iovec
	// headers is an array of struct mmsghdr.
	headers [datagramsPerCall]struct {
		unix.Msghdr
		length uint32
	}
	datagrams [datagramsPerCall][]byte
}

func newDatagramReceiver(socket delivery.Descriptor) *datagramReceiver {
	r := &datagramReceiver{socket: socket, buffers: new([datagramsPerCall][maxDatagramSize]byte)}
	for i := range r.headers {
		r.vectors[i].Base, r.headers[i].Iov = &r.buffers[i][0], &r.vectors[i]
		r.vectors[i].SetLen(maxDatagramSize)
		r.headers[i].SetIovlen(1)
	}
	return r
}

// receiveDatagrams returns queued datagrams, which are valid until the next call. The error is
// EAGAIN if the queue is now empty.
func (r *datagramReceiver) receiveDatagrams() ([][]byte, error) {
	count, _, errno := unix.Syscall6(unix.SYS_RECVMMSG, uintptr(r.socket), uintptr(unsafe.Pointer(&r.headers)), datagramsPerCall, 0, 0, 0)
	if errno != 0 {
		return nil, errno
	}
	for i := range count {
		r.datagrams[i] = r.buffers[i][:r.headers[i].length]
	}
	if count < datagramsPerCall {
		return r.datagrams[:count], unix.EAGAIN
	}
	return r.datagrams[:], nil
}
