package metrics

import (
	"math"
	"time"
)

// The resolutions of a [Minute].
const (
	SlotLength = 10 * time.Second
	BinLength  = 50 * time.Millisecond

	SlotsPerMinute = int64(time.Minute / SlotLength)
	BinsPerSecond  = int64(time.Second / BinLength)
)

// Second is the totals of the lines that ended in one second of the log's time.
type Second struct {
	// EdgeFailed counts the requests that ended in 5xx or were aborted.
	Edge, EdgeFailed, Stale, Expired uint32
	// OriginRequests counts the edge requests that needed the origin, and
	// includes OriginFailed.
	OriginRequests, OriginFailed uint32
	// Retries includes ConnectRetries, which followed a failed connect.
	Attempts, Retries, ConnectRetries, Failures uint32
	// SuccessfulRetries are the retries that did not fail. WastedMillis is the
	// time of the attempts that timed out or whose client left.
	SuccessfulRetries, WastedMillis uint32
	// Rejections includes BudgetRejections and NoHostRejections.
	Rejections, BudgetRejections, NoHostRejections, Exhausted uint32
	// BusyTime is the total time that attempts were running in this second, regardless of when
	// they ended. Divided by one second, it is the origin's concurrency.
	BusyTime time.Duration
}

// Add merges other into s.
func (s *Second) Add(other *Second) {
	s.Edge += other.Edge
	s.EdgeFailed += other.EdgeFailed
	s.Stale += other.Stale
	s.Expired += other.Expired
	s.OriginRequests += other.OriginRequests
	s.OriginFailed += other.OriginFailed
	s.ConnectRetries += other.ConnectRetries
	s.SuccessfulRetries += other.SuccessfulRetries
	s.WastedMillis += other.WastedMillis
	s.Attempts += other.Attempts
	s.Retries += other.Retries
	s.Failures += other.Failures
	s.Rejections += other.Rejections
	s.BudgetRejections += other.BudgetRejections
	s.NoHostRejections += other.NoHostRejections
	s.Exhausted += other.Exhausted
	s.BusyTime += other.BusyTime
}

// Slot is the latencies of the lines that ended in one SlotLength.
type Slot struct {
	Edge Sketch
	// Wait holds each attempt's time to first byte, or its timeout.
	Wait Sketch
	// Timeouts is the number of timeouts in Wait.
	Timeouts uint32
	// Queue holds the origin's own queue times, if the log has them.
	Queue *Sketch
	// ProxyQueue holds the waits in the proxy's own queue, if the log has them.
	ProxyQueue *Sketch
	// learned keeps a jump of the clock from adding the slot to the quiet levels twice.
	learned bool
}

// Minute is one origin's totals for one minute of the log's time. Every field
// but Start can be merged by adding.
type Minute struct {
	// Start is in whole minutes since the Unix epoch.
	Start   int64
	Seconds [60]Second
	Slots   [SlotsPerMinute]Slot
	// Causes counts retries in the order of the variable [Causes].
	Causes [len(Causes)]uint32
	// RetryBins counts retries by the BinLength in which each was sent.
	RetryBins [60 * BinsPerSecond]uint16
}

// maxOpenMinutes is the number of open minutes per origin. It covers peakWindowSeconds,
// maxBusyInterval, and one outlier timestamp.
const maxOpenMinutes = 4

// maxBusyInterval is the maximum part of an attempt that counts towards concurrency.
const maxBusyInterval = 2 * time.Minute

// minuteWindow holds the open minutes of one origin, the most recently used first.
type minuteWindow struct {
	minutes [maxOpenMinutes]*Minute
	onClose func(*Minute)
}

// openMinute returns the minute that contains t, and closes the least recently used one if
// the window is full.
func (w *minuteWindow) openMinute(t int64) *Minute {
	start := t / int64(time.Minute)
	if m := w.minutes[0]; m != nil && m.Start == start {
		return m
	}
	i := 0
	for i < maxOpenMinutes-1 && w.minutes[i] != nil && w.minutes[i].Start != start {
		i++
	}
	m := w.minutes[i]
	if m == nil {
		m = &Minute{Start: start}
	} else if m.Start != start {
		w.onClose(m)
		*m = Minute{Start: start}
	}
	copy(w.minutes[1:], w.minutes[:i])
	w.minutes[0] = m
	return m
}

// findMinute returns the minute that begins at start, or nil if it is not open.
func (w *minuteWindow) findMinute(start int64) *Minute {
	for _, m := range w.minutes {
		if m != nil && m.Start == start {
			return m
		}
	}
	return nil
}

// findSlot returns slot n, counted from the Unix epoch, or nil if its minute is not open.
func (w *minuteWindow) findSlot(n int64) *Slot {
	if m := w.findMinute(n / SlotsPerMinute); m != nil && n >= 0 {
		return &m.Slots[n%SlotsPerMinute]
	}
	return nil
}

// closeBefore closes the minutes that start before the given one.
func (w *minuteWindow) closeBefore(start int64) {
	kept := w.minutes[:0]
	for _, m := range w.minutes {
		if m != nil && m.Start >= start {
			kept = append(kept, m)
		} else if m != nil {
			w.onClose(m)
		}
	}
	clear(w.minutes[len(kept):])
}

// addBusyTime adds an attempt to the busy time of each second in which it ran.
func (w *minuteWindow) addBusyTime(start, end int64) {
	for t := start; t < end; {
		second := t / 1e9
		next := min(end, (second+1)*1e9)
		w.openMinute(t).Seconds[second%60].BusyTime += time.Duration(next - t)
		t = next
	}
}

// countSentRetry counts a retry that was sent at time t.
func (w *minuteWindow) countSentRetry(t int64) {
	m := w.openMinute(t)
	if bin := &m.RetryBins[t/int64(BinLength)%int64(len(m.RetryBins))]; *bin < math.MaxUint16 {
		*bin++
	}
}
