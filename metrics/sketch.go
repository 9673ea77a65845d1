package metrics

import (
	"math/bits"
	"time"
)

// sketchBits gives each doubling 16 buckets, so that none is wider than 6%.
const sketchBits = 4

// Sketch is a log-linear histogram of whole milliseconds, exact up to 32 ms and capped at
// 131 s.
type Sketch struct {
	Count   uint32
	Buckets [14 << sketchBits]uint32
}

// Observe adds the duration d, unless it is negative.
func (s *Sketch) Observe(d time.Duration) {
	if d >= 0 {
		ms := uint64(d) / 1e6
		shift := max(bits.Len64(ms)-sketchBits-1, 0)
		s.Buckets[min(shift<<sketchBits+int(ms>>shift), len(s.Buckets)-1)]++
		s.Count++
	}
}

// Add merges other into s.
func (s *Sketch) Add(other *Sketch) {
	if other.Count == 0 {
		return
	}
	for i, n := range other.Buckets {
		s.Buckets[i] += n
	}
	s.Count += other.Count
}

// Quantile returns the q-quantile, or 0 if the sketch is empty.
func (s *Sketch) Quantile(q float64) time.Duration {
	rank := q * float64(s.Count)
	for i, n := range s.Buckets {
		if n > 0 && rank <= float64(n) {
			shift := max(i>>sketchBits-1, 0)
			lowest, highest := (i-shift<<sketchBits)<<shift, (i-shift<<sketchBits+1)<<shift-1
			return time.Duration((float64(lowest) + float64(highest-lowest)*rank/float64(n)) * 1e6)
		}
		rank -= float64(n)
	}
	return 0
}
