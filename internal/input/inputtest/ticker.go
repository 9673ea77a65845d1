package inputtest

import "sync"

// ManualTicker is a tailer's wake-up signal that ticks only when a test calls Tick.
type ManualTicker struct {
	mu     sync.Mutex
	onTick func()
}

// Start is a tail.StartTickerFunc.
func (m *ManualTicker) Start(onTick func()) (stop func()) {
	m.setHandler(onTick)
	return func() { m.setHandler(nil) }
}

func (m *ManualTicker) setHandler(onTick func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.onTick = onTick
}

// Tick runs one scan synchronously. It does nothing unless the ticker is started.
func (m *ManualTicker) Tick() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.onTick != nil {
		m.onTick()
	}
}
