package tail

import (
	"context"
	"errors"
	"io"
	"sync"

	"retry-exporter/internal/input/delivery"
	"retry-exporter/internal/input/lines"
)

// StdinLog is the LOG argument for standard input.
const StdinLog = "-"

// A StdinReader reads in a dedicated goroutine, because a read of stdin cannot be interrupted. The
// goroutine outlives a reload that removes "-", so that a later reload can resume.
type StdinReader struct {
	dispatcher *delivery.Dispatcher
	src        io.Reader
	startOnce  sync.Once
	blocks     chan []byte
	delivered  chan struct{}
	closed     chan struct{}
}

var stdinStream = delivery.Stream{Log: StdinLog, Name: "stdin"}

// NewStdinReader returns a reader of src, which is not read before the first call of Serve.
func NewStdinReader(dispatcher *delivery.Dispatcher, src io.Reader) *StdinReader {
	return &StdinReader{dispatcher: dispatcher, src: src, blocks: make(chan []byte), delivered: make(chan struct{}), closed: make(chan struct{})}
}

// Serve delivers lines until ctx is canceled or the input ends.
func (r *StdinReader) Serve(ctx context.Context) {
	r.startOnce.Do(func() { go r.readBlocks() })
	defer r.dispatcher.CloseStream(stdinStream)
	r.dispatcher.OpenInputs.Add(1)
	defer r.dispatcher.OpenInputs.Add(-1)
	for {
		select {
		case <-ctx.Done():
			return
		case block, ok := <-r.blocks:
			if !ok {
				return
			}
			r.dispatcher.DeliverLines(stdinStream, block)
			r.delivered <- struct{}{}
		}
	}
}

func (r *StdinReader) readBlocks() {
	defer close(r.blocks)
	splitter := lines.NewSplitter(&r.dispatcher.Drops)
	src := r.dispatcher.NewBatchingReader(stdinStream, r.src)
	err := readLines(src, &splitter, make([]byte, lines.BlockSize), func(block []byte) bool {
		select {
		case r.blocks <- block:
			<-r.delivered
			return true
		case <-r.closed:
			return false
		}
	})
	if err != nil && !errors.Is(err, io.EOF) {
		splitter.Reset()
		r.dispatcher.Errors.Add(1)
		r.dispatcher.Logger.Error("Cannot read stdin", "err", err)
	}
}

// Close makes the reading goroutine exit once its current read returns.
func (r *StdinReader) Close() { close(r.closed) }
