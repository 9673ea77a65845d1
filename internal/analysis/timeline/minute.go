// Package timeline stores an aggregator's minutes in compressed form, and replays them as
// the steps in which alerts are evaluated.
package timeline

import (
	"encoding/binary"
	"math/bits"
	"time"

	"retry-exporter/metrics"
	"retry-exporter/rules"
)

const (
	stepSeconds    = int64(rules.Step / time.Second)
	stepsPerMinute = 60 / stepSeconds
	stepsPerSlot   = int64(metrics.SlotLength / rules.Step)
)

// minute is the subset of a [metrics.Minute] that the analysis uses.
type minute struct {
	start int64
	// steps do not include BusyTime.
	steps [stepsPerMinute]metrics.Second
	// busyMillis is the busy time of each second.
	busyMillis [60]uint32
	slots      [metrics.SlotsPerMinute]metrics.Slot
	causes     [len(metrics.Causes)]uint32
	// waveCount is the maximum over the parts, and waveStep is the step of the first wave.
	waveCount, waveStep uint32
}

func (m *minute) copyFrom(in *metrics.Minute) {
	*m = minute{start: in.Start, slots: in.Slots, causes: in.Causes}
	for i := range in.Seconds {
		m.steps[int64(i)/stepSeconds].Add(&in.Seconds[i])
		m.busyMillis[i] = uint32(min((in.Seconds[i].BusyTime+time.Millisecond/2)/time.Millisecond, 1<<31))
	}
	if in.RetryBins == [len(in.RetryBins)]uint16{} {
		return
	}
	m.waveCount = uint32(metrics.CountWaves(in.RetryBins[:]))
	for m.waveCount > 0 && metrics.CountWaves(in.RetryBins[:int64(m.waveStep+1)*stepSeconds*metrics.BinsPerSecond]) == 0 {
		m.waveStep++
	}
}

const fieldCount = 16

func getCountFields(s *metrics.Second) [fieldCount]*uint32 {
	return [...]*uint32{&s.Edge, &s.Attempts, &s.Retries, &s.Failures, &s.EdgeFailed, &s.Stale, &s.Expired,
		&s.Rejections, &s.BudgetRejections, &s.Exhausted, &s.OriginRequests, &s.OriginFailed, &s.ConnectRetries,
		&s.SuccessfulRetries, &s.WastedMillis, &s.NoHostRejections}
}

// appendPacked appends the encoding of all fields except start to b.
func (m *minute) appendPacked(b []byte) []byte {
	for i := range m.steps {
		var counts [fieldCount]uint32
		for j, field := range getCountFields(&m.steps[i]) {
			counts[j] = *field
		}
		b = packCounts(b, counts[:])
	}
	b = packCounts(packCounts(b, m.busyMillis[:]), m.causes[:])
	b = packCounts(b, []uint32{m.waveCount, m.waveStep})
	for i := range m.slots {
		s := &m.slots[i]
		b = packSketch(packSketch(packSketch(packSketch(b, &s.Edge), &s.Wait), s.Queue), s.ProxyQueue)
		b = binary.AppendUvarint(b, uint64(s.Timeouts))
	}
	return b
}

// addPacked merges a packed part into the minute.
func (m *minute) addPacked(b unpacker) {
	for i := range m.steps {
		var counts [fieldCount]uint32
		b.addCounts(counts[:])
		for j, field := range getCountFields(&m.steps[i]) {
			*field += counts[j]
		}
	}
	b.addCounts(m.busyMillis[:])
	b.addCounts(m.causes[:])
	var waveCount [2]uint32
	if b.addCounts(waveCount[:]); waveCount[0] > m.waveCount {
		m.waveCount, m.waveStep = waveCount[0], waveCount[1]
	}
	for i := range m.slots {
		s := &m.slots[i]
		b.mergeSketch(&s.Edge)
		b.mergeSketch(&s.Wait)
		for _, sketch := range [...]**metrics.Sketch{&s.Queue, &s.ProxyQueue} {
			if *sketch == nil && b[0] != 0 {
				*sketch = new(metrics.Sketch)
			}
			b.mergeSketch(*sketch)
		}
		s.Timeouts += uint32(b.readUvarint())
	}
}

// packCounts appends a mask of the counts that are not 0, and then those.
func packCounts(b []byte, counts []uint32) []byte {
	var mask uint64
	for i, n := range counts {
		if n != 0 {
			mask |= 1 << i
		}
	}
	for b = binary.AppendUvarint(b, mask); mask != 0; mask &= mask - 1 {
		b = binary.AppendUvarint(b, uint64(counts[bits.TrailingZeros64(mask)]))
	}
	return b
}

// packedQuantiles are the quantiles, in thousandths, at which a sketch is packed. The
// value at each replaces the values nearest to it. The size is therefore independent of
// the traffic, p25, p50 and p95 stay in their buckets, and sketches can still be merged.
var packedQuantiles = [...]uint64{30, 90, 150, 200, 250, 300, 360, 410, 455, 500, 545, 600, 670, 740, 800, 850, 885, 912, 933, 950, 964, 977, 988, 997}

const packedQuantileCount = uint64(len(packedQuantiles))

// getRank returns the 1-based rank, among count values, of packed quantile i.
func getRank(i int, count uint64) uint64 {
	if count <= packedQuantileCount {
		return uint64(i + 1)
	}
	return (packedQuantiles[i]*count + 999) / 1000
}

// getLastRank returns the highest rank that packed quantile i replaces. A rank midway
// between two quantiles is rounded up and down alternately.
func getLastRank(i int, count uint64) uint64 {
	if uint64(i+1) == min(count, packedQuantileCount) {
		return count
	}
	return max((getRank(i, count)+getRank(i+1, count)-uint64(i%2))/2, getRank(i, count))
}

func packSketch(b []byte, s *metrics.Sketch) []byte {
	if s == nil {
		return append(b, 0)
	}
	count := uint64(s.Count)
	b = binary.AppendUvarint(b, count)
	bucket, cumulativeCount := 0, uint64(0)
	for i := range int(min(count, packedQuantileCount)) {
		copyFrom := bucket
		for packedRank := getRank(i, count); cumulativeCount+uint64(s.Buckets[bucket]) < packedRank; bucket++ {
			cumulativeCount += uint64(s.Buckets[bucket])
		}
		b = append(b, byte(bucket-copyFrom))
	}
	return b
}

// unpacker holds the unread packed bytes.
type unpacker []byte

func (u *unpacker) readUvarint() uint64 {
	n, size := binary.Uvarint(*u)
	*u = (*u)[size:]
	return n
}

func (u *unpacker) readBytes(n uint64) (b []byte) {
	b, *u = (*u)[:n], (*u)[n:]
	return b
}

func (u *unpacker) addCounts(sums []uint32) {
	for mask := u.readUvarint(); mask != 0; mask &= mask - 1 {
		sums[bits.TrailingZeros64(mask)] += uint32(u.readUvarint())
	}
}

func (u *unpacker) mergeSketch(sum *metrics.Sketch) {
	count := u.readUvarint()
	bucket, previousRank := 0, uint64(0)
	for i, bucketDelta := range u.readBytes(min(count, packedQuantileCount)) {
		last := getLastRank(i, count)
		bucket += int(bucketDelta)
		sum.Buckets[bucket] += uint32(last - previousRank)
		sum.Count += uint32(last - previousRank)
		previousRank = last
	}
}
