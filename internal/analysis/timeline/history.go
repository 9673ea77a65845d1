package timeline

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/klauspost/compress/huff0"

	"retry-exporter/metrics"
)

// Part is a packed minute, or a packed subset of its lines.
type Part struct {
	// start is in whole minutes since the Unix epoch.
	start  int64
	packed []byte
}

// packMinute returns a compact copy of a minute.
func packMinute(in *metrics.Minute) Part {
	var m minute
	m.copyFrom(in)
	return m.toPart()
}

func (m *minute) toPart() Part {
	var buffer [2048]byte
	return Part{m.start, slices.Clone(m.appendPacked(buffer[:0]))}
}

func mergeParts(a, b Part) Part {
	m := minute{start: a.start}
	m.addPacked(a.packed)
	m.addPacked(b.packed)
	return m.toPart()
}

func comparePartStart(p Part, start int64) int { return cmp.Compare(p.start, start) }

func sortParts(parts []Part) {
	slices.SortStableFunc(parts, func(a, b Part) int { return comparePartStart(a, b.start) })
}

// forEachMinute calls visit with the sum of each minute's parts, which must be sorted.
func forEachMinute(parts []Part, visit func(*minute)) {
	var m minute
	for len(parts) > 0 {
		m = minute{start: parts[0].start}
		for ; len(parts) > 0 && parts[0].start == m.start; parts = parts[1:] {
			m.addPacked(parts[0].packed)
		}
		visit(&m)
	}
}

// chunkSize is the number of bytes of parts that are compressed together.
const chunkSize = 8 << 10

// history holds all parts of one origin, in insertion order.
type history struct {
	chunks []chunk
	// buffer holds each part's start, length and bytes, like an uncompressed chunk.
	buffer []byte

	partCount, minuteCount int
	// minuteBitmap has a bit for each minute that has a part.
	minuteBitmap map[int64]uint64
}

// chunk is Huffman-coded if it is shorter than its size.
type chunk struct {
	bytes []byte
	size  int
}

func (h *history) addPart(p Part) {
	if h.minuteBitmap == nil {
		h.minuteBitmap = map[int64]uint64{}
	}
	if bit := uint64(1) << (p.start % 64); h.minuteBitmap[p.start/64]&bit == 0 {
		h.minuteBitmap[p.start/64] |= bit
		h.minuteCount++
	}
	h.buffer = binary.AppendUvarint(h.buffer, uint64(p.start))
	h.buffer = append(binary.AppendUvarint(h.buffer, uint64(len(p.packed))), p.packed...)
	if len(h.buffer) >= chunkSize {
		compressed, _, err := huff0.Compress1X(h.buffer, nil)
		if err != nil { // The buffer is incompressible.
			compressed = h.buffer
		}
		h.chunks, h.buffer = append(h.chunks, chunk{slices.Clone(compressed), len(h.buffer)}), h.buffer[:0]
	}
	// Logs from many hosts, or out-of-order lines, deliver each minute many times.
	if h.partCount++; h.partCount > 2*h.minuteCount+64 {
		parts := h.listParts()
		*h = history{}
		sortParts(parts)
		forEachMinute(parts, func(m *minute) { h.addPart(m.toPart()) })
	}
}

func (h *history) listParts() []Part {
	parts := make([]Part, 0, h.partCount)
	appendParts := func(u unpacker) {
		for len(u) > 0 {
			start := int64(u.readUvarint())
			parts = append(parts, Part{start, u.readBytes(u.readUvarint())})
		}
	}
	for _, c := range h.chunks {
		appendParts(c.decompress())
	}
	appendParts(h.buffer)
	return parts
}

func (c chunk) decompress() []byte {
	if len(c.bytes) == c.size {
		return c.bytes
	}
	var data []byte
	table, compressed, err := huff0.ReadTable(c.bytes, nil)
	if err == nil {
		data, err = table.Decoder().Decompress1X(make([]byte, 0, c.size), compressed)
	}
	if err != nil {
		panic(err) // Unreachable: this process compressed the chunk.
	}
	return data
}
