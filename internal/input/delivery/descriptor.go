package delivery

import (
	"context"
	"errors"
	"io"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// BatchDelay is the delay after a small read. It lets lines accumulate, so that a writer of single
	// lines does not cause one wake-up per line. It is too short for a pipe or socket buffer to fill
	// at any rate that produces small reads.
	BatchDelay = 2 * time.Millisecond
	// SmallReadSize is the byte count below which a read is followed by BatchDelay.
	SmallReadSize = 16 << 10
	// PollTimeout is the maximum time that a wait for input continues after its context is canceled.
	PollTimeout = 200 * time.Millisecond
)

// A Descriptor is a non-blocking pipe or socket that is not registered with Go's poller. That
// poller wakes on every write, even during BatchDelay, which costs several times as much as
// reading the lines.
type Descriptor int

// DetachDescriptor closes conn, a file or socket, and returns a duplicate of its descriptor.
func DetachDescriptor(conn io.Closer) (Descriptor, error) {
	defer conn.Close()
	raw, err := conn.(syscall.Conn).SyscallConn()
	if err != nil {
		return -1, err
	}
	dup := -1
	controlErr := raw.Control(func(fd uintptr) { dup, err = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	return Descriptor(dup), errors.Join(controlErr, err)
}

// Close closes the descriptor.
func (d Descriptor) Close() error { return unix.Close(int(d)) }

// WaitReadable reports whether d is readable, or becomes readable within timeout.
func (d Descriptor) WaitReadable(timeout time.Duration) bool {
	n, _ := unix.Poll([]unix.PollFd{{Fd: int32(d), Events: unix.POLLIN}}, int(timeout.Milliseconds()))
	return n > 0
}

// NewReader returns a blocking reader of d, whose reads fail once ctx is canceled.
func (d Descriptor) NewReader(ctx context.Context) io.Reader { return descriptorReader{ctx, d} }

// A descriptorReader reads a Descriptor until ctx is canceled.
type descriptorReader struct {
	ctx        context.Context
	descriptor Descriptor
}

func (r descriptorReader) Fd() uintptr { return uintptr(r.descriptor) }

func (r descriptorReader) Read(buf []byte) (int, error) {
	for r.ctx.Err() == nil {
		n, err := unix.Read(int(r.descriptor), buf)
		switch {
		case errors.Is(err, unix.EAGAIN), errors.Is(err, unix.EINTR):
			r.descriptor.WaitReadable(PollTimeout)
		case err != nil:
			return 0, err
		case n == 0:
			return 0, io.EOF
		default:
			return n, nil
		}
	}
	return 0, r.ctx.Err()
}

// A batchingReader reads a pipe or connection in few, large reads, and records when its stream has
// no backlog.
type batchingReader struct {
	dispatcher       *Dispatcher
	stream           Stream
	src              io.Reader
	lastReadWasSmall bool
}

// NewBatchingReader returns a reader of src that pauses for BatchDelay after a small read, and
// clears the lag of stream when src has no more input.
func (d *Dispatcher) NewBatchingReader(stream Stream, src io.Reader) io.Reader {
	return &batchingReader{dispatcher: d, stream: stream, src: src}
}

func (r *batchingReader) Read(buf []byte) (int, error) {
	file, hasDescriptor := r.src.(interface{ Fd() uintptr })
	if !hasDescriptor || r.lastReadWasSmall || !Descriptor(file.Fd()).WaitReadable(0) {
		r.dispatcher.SetLagging(r.stream, false)
	}
	if hasDescriptor && r.lastReadWasSmall {
		time.Sleep(BatchDelay)
	}
	n, err := r.src.Read(buf)
	r.lastReadWasSmall = n < min(SmallReadSize, len(buf))
	return n, err
}
