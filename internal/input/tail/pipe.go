package tail

import (
	"context"
	"errors"
	"io"
	"time"

	"retry-exporter/internal/input/delivery"
	"retry-exporter/internal/input/lines"
)

// writerPollInterval is the interval between reads of a FIFO that has no writer.
const writerPollInterval = 50 * time.Millisecond

// readLines passes the lines of src to deliver until a read fails or deliver returns false. At
// io.EOF, which it returns, it also passes a final line that has no newline.
func readLines(src io.Reader, splitter *lines.Splitter, buf []byte, deliver func([]byte) bool) error {
	for {
		var readIndex int
		buf, readIndex = splitter.PrepareBuffer(buf)
		n, err := src.Read(buf[readIndex:])
		if !deliver(splitter.Split(buf[:readIndex+n], readIndex)) {
			return nil
		}
		if errors.Is(err, io.EOF) {
			deliver(splitter.Flush(buf))
		}
		if err != nil {
			return err
		}
	}
}

// serveFIFO delivers the lines of successive writers until ctx is canceled, or until the FIFO has
// neither a writer nor a path.
func serveFIFO(ctx context.Context, dispatcher *delivery.Dispatcher, stream delivery.Stream, fd delivery.Descriptor, hasPath func() bool) {
	defer dispatcher.CloseStream(stream)
	defer fd.Close()
	src := dispatcher.NewBatchingReader(stream, fd.NewReader(ctx))
	splitter, buf := lines.NewSplitter(&dispatcher.Drops), make([]byte, 64<<10)
	defer splitter.Reset()
	for {
		reachable := hasPath()
		err := readLines(src, &splitter, buf, func(block []byte) bool {
			dispatcher.DeliverLines(stream, block)
			return true
		})
		switch {
		case ctx.Err() != nil, errors.Is(err, io.EOF) && !reachable:
			return
		case !errors.Is(err, io.EOF):
			dispatcher.ReportError(stream.Log, err)
		}
		delivery.SleepContext(ctx, writerPollInterval)
	}
}
