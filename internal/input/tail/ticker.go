package tail

import (
	"context"
	"time"

	"retry-exporter/internal/input/delivery"
)

const (
	// tickInterval is the interval between scans of the active paths and files.
	tickInterval = 100 * time.Millisecond
	// TicksPerFullScan is the number of ticks between scans of all paths and files.
	TicksPerFullScan = 10
)

// A StartTickerFunc starts the wake-up signal of a Tailer. It returns without calling onTick, and
// then calls it once per tick. After stop returns, no call of onTick is running or will start.
type StartTickerFunc func(onTick func()) (stop func())

// StartIntervalTicker is the [StartTickerFunc] that waits for tickInterval between calls of onTick.
func StartIntervalTicker(onTick func()) (stop func()) {
	return delivery.StartTask(func(ctx context.Context) {
		for delivery.SleepContext(ctx, tickInterval) {
			onTick()
		}
	})
}
