package metrics

import (
	"testing"
	"time"
)

func TestProxyQueueNeedsNoQuietLevel(t *testing.T) {
	for proxyWait, expected := range map[time.Duration]time.Duration{0: -1, 400 * time.Millisecond: 400 * time.Millisecond} {
		slot := &Slot{ProxyQueue: new(Sketch)}
		for range targetWindowSamples {
			slot.Wait.Observe(proxyWait + 30*time.Millisecond)
			slot.ProxyQueue.Observe(proxyWait)
		}
		actual := new(QueueEstimator).EstimateSlot(1, func(int64) *Slot { return slot }).Queue
		if (actual - expected).Abs() > expected.Abs()/10 {
			t.Errorf("a wait of %v in the proxy gives a queue time of %v, expected %v", proxyWait, actual, expected)
		}
	}
}
