// Package traffic is a seeded model of a proxy and its origins, on a simulated
// clock. It writes the lines that the real proxy would, and keeps its own count
// of the events as ground truth, independent of any parser. The demo, tests and
// benchmarks share it.
//
//	log := traffic.New(traffic.Nginx, traffic.NewDemoScenario("nginx"), 1, start)
//	for range 240 {
//		lines := log.Advance(time.Second)
//		...
//	}
//	rest, truth := log.Finish()
package traffic

import (
	"cmp"
	"io"
	"math/rand/v2"
	"slices"
	"time"
)

// Log is one proxy's log, written as the clock is advanced. The same arguments
// to [New] give the same bytes, whatever the size of the steps.
type Log struct {
	write writer
	model model
	start time.Time
	// now is the clock, and planned is the time up to which requests have been
	// generated. Both are offsets from start.
	now, generatedUntil time.Duration
	// pending is sorted by the time at which each entry is logged.
	pending []entry
	buf     []byte
	truth   Truth
}

// entry is what a proxy logs at one moment: a request, or one of its tries.
type entry struct {
	loggedAt time.Time
	*request
	// try is nil in the entry of the request itself.
	try *try
}

// New returns a log whose clock is set to start.
func New(f Format, s Scenario, seed uint64, start time.Time) *Log {
	traits := getTraits(f.Proxy)
	return &Log{
		write: joinWriters(f.line, writeLiteral("\n")),
		model: model{traits: traits, scenario: s, rand: rand.New(rand.NewPCG(seed, 0)), firstLoggedAt: make([][hostsPerPool]time.Time, len(s))},
		start: start.UTC(),
		truth: Truth{Origins: map[string]*Counts{}, OriginResults: map[string]*AttemptResults{}, hasAttemptDurations: !traits.logsOnlyLastTry},
	}
}

// Now is the time on the log's clock.
func (l *Log) Now() time.Time { return l.start.Add(l.now) }

// Advance adds d to the clock and returns the complete lines of that interval.
// The caller may read and modify them until the next call.
func (l *Log) Advance(d time.Duration) []byte {
	l.buf = l.buf[:0]
	l.now += d
	for l.generatedUntil < l.now {
		l.emitBefore(l.start.Add(l.generatedUntil))
		l.generateSecond()
	}
	l.emitBefore(l.Now())
	return l.buf
}

// Finish ends the log. It returns the lines of the requests still in flight,
// and the ground truth of the whole log.
func (l *Log) Finish() (rest []byte, truth Truth) {
	l.buf = l.buf[:0]
	l.emitEntries(len(l.pending))
	return l.buf, l.truth
}

// Copy writes the next span of the log to w and finishes it.
func (l *Log) Copy(w io.Writer, span time.Duration) (Truth, error) {
	for ; span > 0; span -= time.Second {
		if _, err := w.Write(l.Advance(min(span, time.Second))); err != nil {
			return Truth{}, err
		}
	}
	rest, truth := l.Finish()
	_, err := w.Write(rest)
	return truth, err
}

// generateSecond generates the requests that arrive in the next second.
func (l *Log) generateSecond() {
	for r := range l.model.generateRequests(l.start, l.generatedUntil) {
		l.truth.addRequest(r, l.model.traits)
		if l.model.traits.logsEachTry {
			for i := range r.tries {
				l.pending = append(l.pending, entry{r.tries[i].end(), r, &r.tries[i]})
			}
		}
		l.pending = append(l.pending, entry{r.end, r, nil})
	}
	l.generatedUntil += time.Second
	slices.SortFunc(l.pending, func(a, b entry) int {
		return cmp.Or(a.loggedAt.Compare(b.loggedAt), cmp.Compare(a.serial, b.serial))
	})
}

func (l *Log) emitBefore(t time.Time) {
	n, _ := slices.BinarySearchFunc(l.pending, t, func(e entry, t time.Time) int { return e.loggedAt.Compare(t) })
	l.emitEntries(n)
}

func (l *Log) emitEntries(n int) {
	for i := range n {
		l.buf = l.write(l.buf, &l.pending[i])
	}
	l.pending = l.pending[n:]
}
