package metrics

import (
	"math"
	"time"
)

// The windows of the peaks and of the wave count. The former exceeds a 60 s scrape
// interval.
const (
	peakWindowSeconds = 90
	waveWindowSeconds = 60
)

// minWaveRetries is the least number of retries in a bin that is a wave.
const minWaveRetries = 4

// Peaks holds the maxima of an origin's recent seconds.
type Peaks struct {
	Retries, Concurrency float64
	Waves                int
}

func (w *minuteWindow) computePeaks(now int64) Peaks {
	var p Peaks
	var bins [waveWindowSeconds * BinsPerSecond]uint16
	last := now / 1e9
	for second := max(last-peakWindowSeconds+1, 0); second <= last; second++ {
		m := w.findMinute(second / 60)
		if m == nil {
			continue
		}
		retryBins := m.RetryBins[second%60*BinsPerSecond:][:BinsPerSecond]
		p.Retries = max(p.Retries, float64(sumBins(retryBins)))
		p.Concurrency = max(p.Concurrency, m.Seconds[second%60].BusyTime.Seconds())
		if age := last - second; age < waveWindowSeconds {
			copy(bins[(waveWindowSeconds-1-age)*BinsPerSecond:], retryBins)
		}
	}
	if p.Retries >= minWaveRetries {
		p.Waves = CountWaves(bins[:])
	}
	return p
}

// CountWaves counts the separate peaks in consecutive bins of retries. A peak is at least
// 2.5 times the mean of the second on either side, which excludes the start of a steady
// storm, and five standard deviations above it, which excludes random variation.
func CountWaves(bins []uint16) int {
	const radius = int(time.Second / BinLength)
	waveCount, inPeak := 0, false
	windowSum := sumBins(bins[:min(radius, len(bins))])
	for i, n := range bins {
		if i+radius < len(bins) {
			windowSum += int(bins[i+radius])
		}
		if i > radius {
			windowSum -= int(bins[i-radius-1])
		}
		isPeak := false
		if n >= minWaveRetries {
			mean := float64(windowSum) / float64(min(i+radius+1, len(bins))-max(i-radius, 0))
			isPeak = float64(n) >= max(2.5*mean, mean+5*math.Sqrt(mean)+3)
		}
		if isPeak && !inPeak {
			waveCount++
		}
		inPeak = isPeak
	}
	return waveCount
}

func sumBins(bins []uint16) (n int) {
	for _, count := range bins {
		n += int(count)
	}
	return n
}
