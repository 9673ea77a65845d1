package diagnosistest

import (
	"net/netip"
	"runtime"
	"testing"
	"time"

	"retry-exporter/metrics/diagnosis"
)

func measureLiveHeap() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// formatDistinctPath returns a path of two lower-case words, neither of which resembles
// an id. The first is distinct for each index below 26^5.
func formatDistinctPath(index int) string {
	word := make([]byte, 5)
	for i := range word {
		word[i], index = byte('a'+index%26), index/26
	}
	return "/" + string(word) + "/page" + string(word[:3])
}

func TestDistinctPathsAndClientsUseBoundedMemory(t *testing.T) {
	const (
		requestsPerSecond = 10_000
		secondCount       = 100
		// An entry of 8 bytes for each path and each client would need twice as much.
		maxHeapGrowth = 8 << 20
	)
	s := newScenario(1, diagnosis.CauseOriginErrors)
	log, random := newAccessLog(t, s, true), newRandomSource(1, 1)
	initialHeap := measureLiveHeap()
	var peakGrowth int64
	for index := range requestsPerSecond * secondCount {
		a := attempt{hostIndex: index % s.HostCount, outcome: random.drawElement(succeeded, status500), duration: time.Millisecond}
		now := time.Duration(index) * time.Second / requestsPerSecond
		client := netip.AddrFrom4([4]byte{10, byte(index >> 16), byte(index >> 8), byte(index)})
		log.writeLine(&request{startTime: now, eventTime: now + a.duration, attempts: []attempt{a}}, formatDistinctPath(index), client.String())
		if (index+1)%requestsPerSecond == 0 {
			log.finishSecond()
			peakGrowth = max(peakGrowth, measureLiveHeap()-initialHeap)
		}
	}
	t.Logf("the live heap grew by at most %d KiB", peakGrowth>>10)
	if peakGrowth > maxHeapGrowth {
		t.Errorf("the live heap grew by %d bytes, expected at most %d", peakGrowth, maxHeapGrowth)
	}
	if actual := log.getDiagnosis(t); actual == nil || actual.Cause != diagnosis.CauseOriginErrors {
		t.Errorf("the diagnosis is %+v, expected origin_errors", actual)
	}
}
