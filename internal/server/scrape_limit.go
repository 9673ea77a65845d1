package server

import (
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// maxConcurrentResponses bounds the memory and CPU that the clients of one path can use.
	maxConcurrentResponses = 8
	// maxStall is how long a write may block while another request waits for its slot.
	maxStall          = 50 * time.Millisecond
	slotRetryInterval = 10 * time.Millisecond
)

// A responseLimiter serves maxConcurrentResponses requests at a time. A request that finds no
// free slot aborts the responses whose clients have stopped reading, so they cannot block it.
type responseLimiter struct {
	next http.Handler

	mu     sync.Mutex
	active map[*monitoredWriter]bool
}

// A monitoredWriter records when its current write began.
type monitoredWriter struct {
	http.ResponseWriter
	writeStart atomic.Pointer[time.Time]
}

func (w *monitoredWriter) Write(p []byte) (int, error) {
	w.writeStart.Store(new(time.Now()))
	defer w.writeStart.Store(nil)
	return w.ResponseWriter.Write(p)
}

func limitResponses(next http.Handler) http.Handler {
	return &responseLimiter{next: next, active: map[*monitoredWriter]bool{}}
}

func (l *responseLimiter) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	monitored := &monitoredWriter{ResponseWriter: w}
	for !l.acquireSlot(monitored) {
		select {
		case <-r.Context().Done():
			return
		case <-time.After(slotRetryInterval):
		}
	}
	defer l.releaseSlot(monitored)
	l.next.ServeHTTP(monitored, r)
}

// acquireSlot returns false if every slot is taken, and then aborts the longest stalled response.
func (l *responseLimiter) acquireSlot(w *monitoredWriter) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.active) < maxConcurrentResponses {
		l.active[w] = true
		return true
	}
	var stalled *monitoredWriter
	earliestStart := time.Now().Add(-maxStall)
	for other := range l.active {
		if start := other.writeStart.Load(); start != nil && start.Before(earliestStart) {
			stalled, earliestStart = other, *start
		}
	}
	if stalled != nil {
		_ = http.NewResponseController(stalled.ResponseWriter).SetWriteDeadline(earliestStart) // It fails only on a closed connection.
	}
	return false
}

func (l *responseLimiter) releaseSlot(w *monitoredWriter) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.active, w)
}
