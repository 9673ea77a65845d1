package delivery

import (
	"sync"
	"time"
)

// lagTracker records when each stream with a backlog started to lag.
type lagTracker struct {
	mu    sync.Mutex
	since map[Stream]time.Time
}

// SetLagging records whether s has unread input.
func (d *Dispatcher) SetLagging(s Stream, lagging bool) {
	l := &d.lags
	l.mu.Lock()
	defer l.mu.Unlock()
	if !lagging {
		delete(l.since, s)
	} else if _, found := l.since[s]; !found {
		l.since[s] = time.Now()
	}
}

func (l *lagTracker) getMaxLag() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	var maxLag time.Duration
	for _, since := range l.since {
		maxLag = max(maxLag, time.Since(since))
	}
	return maxLag
}
