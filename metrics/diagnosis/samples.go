package diagnosis

import (
	"math/rand/v2"
	"slices"
	"strings"

	"retry-exporter/parsers"
)

const (
	slotSeconds = 5
	// reservoirSize bounds the failed attempts, and the successful ones, that a slot keeps.
	reservoirSize = 64
	// maxValueLength bounds a sampled host, path or client.
	maxValueLength = 120
)

// sampleWindow is a heavy-hitters sketch by sampling: a uniform sample of the
// failed attempts of each slot, and one of the successful ones. Its size does not
// depend on how many distinct values there are. Unlike a sketch of counters, it
// keeps an attempt's host, path and client together, and leaves all the work on
// paths to the moment of a diagnosis.
type sampleWindow struct {
	// slots are the oldest first.
	slots []*sampleSlot
	spare *sampleSlot
	// random has a fixed seed, so the same log gives the same report.
	random rand.PCG
}

type sampleSlot struct {
	startSecond       int64
	failed, succeeded reservoir
}

type reservoir struct {
	offeredCount uint32
	samples      []sample
}

// sample holds the host, the client and the path in one buffer, in that order.
type sample struct {
	text               []byte
	hostEnd, clientEnd uint8
	isRetry            bool
}

// growSamples returns samples with more capacity. The new ones share one buffer, until a long text
// needs its own.
func growSamples(samples []sample) []sample {
	const textCapacity, growthFactor, minCapacity = 64, 4, reservoirSize / 16
	grown := make([]sample, min(max(growthFactor*len(samples), minCapacity), reservoirSize))
	added := grown[copy(grown, samples):]
	buffer := make([]byte, len(added)*textCapacity)
	for i := range added {
		added[i].text = buffer[i*textCapacity:][:0:textCapacity]
	}
	return grown[:len(samples)]
}

func truncateValue(value []byte) []byte { return value[:min(len(value), maxValueLength)] }

func toText(value []byte) string { return strings.ToValidUTF8(string(value), "\uFFFD") }

func (w *sampleWindow) offerAttempt(nowSecond int64, r *parsers.Record, a *parsers.Attempt, failed bool) {
	if len(w.slots) == 0 || nowSecond >= w.slots[len(w.slots)-1].startSecond+slotSeconds {
		w.startSlot(nowSecond)
	}
	target := &w.slots[len(w.slots)-1].succeeded
	if failed {
		target = &w.slots[len(w.slots)-1].failed
	}
	index := len(target.samples)
	if target.offeredCount++; index < reservoirSize {
		if index == cap(target.samples) {
			target.samples = growSamples(target.samples)
		}
		target.samples = target.samples[:index+1]
	} else if index = int(w.random.Uint64() >> 32 * uint64(target.offeredCount) >> 32); index >= reservoirSize {
		return
	}
	s := &target.samples[index]
	host, client := truncateValue(a.Host), truncateValue(r.Client)
	s.text = append(append(append(s.text[:0], host...), client...), truncateValue(parsers.ExtractPath(r.Path))...)
	s.hostEnd, s.clientEnd, s.isRetry = uint8(len(host)), uint8(len(host)+len(client)), a.Retry
}

func (w *sampleWindow) startSlot(nowSecond int64) {
	slot := w.spare
	if w.spare = nil; slot == nil {
		slot = &sampleSlot{}
	}
	*slot = sampleSlot{nowSecond, reservoir{samples: slot.failed.samples[:0]}, reservoir{samples: slot.succeeded.samples[:0]}}
	w.slots = append(w.slots, slot)
}

// dropBefore drops the slots that end by startSecond.
func (w *sampleWindow) dropBefore(startSecond int64) {
	for len(w.slots) > 0 && w.slots[0].startSecond+slotSeconds <= startSecond {
		w.spare = w.slots[0]
		w.slots = slices.Delete(w.slots, 0, 1)
	}
}

// observation is a sampled attempt, which stands for weight attempts.
type observation struct {
	host, client, path string
	failed, isRetry    bool
	weight             float64
}

func (w *sampleWindow) listObservations() (observations []observation) {
	observations = make([]observation, 0, len(w.slots)*2*reservoirSize)
	for _, slot := range w.slots {
		for _, r := range [...]*reservoir{&slot.failed, &slot.succeeded} {
			for _, s := range r.samples {
				text := string(s.text)
				observations = append(observations, observation{
					host: text[:s.hostEnd], client: text[s.hostEnd:s.clientEnd], path: text[s.clientEnd:],
					failed: r == &slot.failed, isRetry: s.isRetry, weight: float64(r.offeredCount) / float64(len(r.samples)),
				})
			}
		}
	}
	return observations
}
