package main

import (
	"bytes"
	"fmt"
	"io"
	"sync/atomic"
	"time"
)

const (
	maxQueuedMessages = 1024
	logFlushTimeout   = time.Second
)

// A logQueue writes messages in its own goroutine, and drops those that do not fit, so that a
// full stderr pipe blocks neither a scrape nor the exit.
type logQueue struct {
	// messages has a nil element after the last message.
	messages     chan []byte
	done         chan struct{}
	droppedCount atomic.Uint64
}

func startLogQueue(output io.Writer) *logQueue {
	q := &logQueue{messages: make(chan []byte, maxQueuedMessages), done: make(chan struct{})}
	go func() {
		defer close(q.done)
		for message := <-q.messages; message != nil; message = <-q.messages {
			_, _ = output.Write(message) // There is nowhere to report a closed stderr.
			if count := q.droppedCount.Swap(0); count > 0 {
				fmt.Fprintf(output, "retry-exporter: dropped %d log messages while stderr was full\n", count)
			}
		}
	}()
	return q
}

func (q *logQueue) Write(message []byte) (int, error) {
	if len(message) > 0 {
		select {
		case q.messages <- bytes.Clone(message):
		default:
			q.droppedCount.Add(1)
		}
	}
	return len(message), nil
}

// Close waits up to logFlushTimeout for the queued messages to be written.
func (q *logQueue) Close() {
	timeout := time.After(logFlushTimeout)
	select {
	case q.messages <- nil:
	case <-timeout:
		return
	}
	select {
	case <-q.done:
	case <-timeout:
	}
}
