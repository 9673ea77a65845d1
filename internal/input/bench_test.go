package input

import (
	"fmt"
	"io"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"retry-exporter/internal/input/inputtest"
	"retry-exporter/internal/input/tail"
)

// followAndCountBytes follows logs into a sink that only counts bytes.
func (f *fixture) followAndCountBytes(logs ...string) *atomic.Int64 {
	var got atomic.Int64
	f.setFollower(FollowLogs(f.ResolvePaths(logs...), inputtest.FuncSink(func(block []byte) { got.Add(int64(len(block))) }), f.options))
	return &got
}

func BenchmarkBacklog(b *testing.B) {
	const lineCount = 500_000
	f := newSerialFixture(b)
	f.options.FromStart = true
	text := strings.Repeat(inputtest.SampleLine+"\n", lineCount)
	f.AppendText("a.log", text)
	inputtest.BenchmarkPerLine(b, lineCount, func() {
		got := f.followAndCountBytes("a.log")
		f.WaitUntil("all is read", func() bool { return got.Load() == int64(len(text)) })
		f.Close()
	})
}

func BenchmarkWriteToDelivery(b *testing.B) {
	f := newSerialFixture(b)
	w := f.OpenWriter("a.log")
	got := f.followAndCountBytes("a.log")
	var maxLatency time.Duration
	for b.Loop() {
		before, start := got.Load(), time.Now()
		_, err := io.WriteString(w, "L1\n")
		f.RequireNoError(err)
		f.WaitUntil("the line is received", func() bool { return got.Load() > before })
		maxLatency = max(maxLatency, time.Since(start))
	}
	b.ReportMetric(float64(maxLatency.Milliseconds()), "worst-ms")
}

func Benchmark500IdleFiles(b *testing.B) {
	for _, c := range []struct{ name, path, log string }{
		{"one directory", "%[1]d.log", "*.log"},
		{"pods", "pod%[1]d/proxy/0.log", "*/*/*.log"},
	} {
		b.Run(c.name, func(b *testing.B) {
			f := newSerialFixture(b)
			for i := range 500 {
				f.AppendLines(fmt.Sprintf(c.path, i), inputtest.GenerateLines(fmt.Sprint(i), 50)...)
			}
			before := measureLiveHeap()
			f.followAndCountBytes(c.log)
			time.Sleep(tail.DefaultLimits.IdleTimeout + time.Second)
			heap, start := measureLiveHeap()-before, inputtest.ReadCPUTime(b)
			for b.Loop() {
				time.Sleep(10 * time.Second)
			}
			b.ReportMetric(100*float64(inputtest.ReadCPUTime(b)-start)/float64(b.Elapsed()), "%core")
			b.ReportMetric(heap/(1<<20), "heap-MiB")
		})
	}
}

func measureLiveHeap() float64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc)
}
