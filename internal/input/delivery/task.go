package delivery

import (
	"context"
	"sync"
	"time"
)

// SleepContext waits for duration, and returns false if ctx is canceled first.
func SleepContext(ctx context.Context, duration time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(duration):
		return true
	}
}

// StartTask calls run in a new goroutine. stop cancels its context and waits for it to return.
func StartTask(run func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var group sync.WaitGroup
	group.Go(func() { run(ctx) })
	return func() {
		cancel()
		group.Wait()
	}
}
