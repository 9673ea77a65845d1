package envoy

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"retry-exporter/parsers"
)

// forEachWorkload yields, for each kind of log, a function that decodes and joins
// its next line.
func forEachWorkload(t testing.TB, yield func(name string, processLine func())) {
	addWorkload := func(name, format string, o parsers.Options, changes ...string) {
		rng := rand.New(rand.NewPCG(3, 4))
		var lines [][]byte
		for i := range 512 {
			start := time.Unix(0, startTime).UTC().Add(time.Duration(i+rng.IntN(200)) * ms)
			l := newRequest(append([]string{
				"START_TIME", start.Format("2006-01-02T15:04:05.000Z"), opID, fmt.Sprintf("%036x", rng.Uint64()),
				opAttempts, strconv.Itoa(1 + rng.IntN(10)/8), opPath, fmt.Sprintf("/items/%d?page=2", i),
				"REQ(USER-AGENT)", "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0",
			}, changes...)...)
			lines = append(lines, []byte(formatLine(t, format, l)))
		}
		f := mustCompile(t, format, o)
		d, j := f.NewDecoder(), f.NewJoiner(func(*parsers.Record) {})
		var r parsers.Record
		next := 0
		yield(name, func() {
			if err := d.Decode(lines[next%len(lines)], &r); err != nil {
				t.Fatal(err)
			}
			mustJoin(t, j, &r)
			next++
		})
	}
	for _, p := range Proxy.Presets {
		addWorkload(p.Name, p.Format, parsers.Options{})
	}
	addWorkload("per-attempt", RetryFormat, parsers.Options{PerAttempt: true}, "ACCESS_LOG_TYPE", "UpstreamEnd", opHeader, "1")
}

func TestNoAllocationPerLine(t *testing.T) {
	forEachWorkload(t, func(name string, processLine func()) {
		assertEqual(t, name, testing.AllocsPerRun(1, func() {
			for range 512 {
				processLine()
			}
		}), 0)
	})
}

func BenchmarkDecodeAndJoin(b *testing.B) {
	forEachWorkload(b, func(name string, processLine func()) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				processLine()
			}
		})
	})
}
