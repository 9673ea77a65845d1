package inputtest

import (
	"syscall"
	"testing"
	"time"
)

// SampleLine is a typical Nginx access log line.
const SampleLine = `ts=1900000000.123 status=200 rt=0.012 server="shop.example" pool="api" cache="MISS" addr="192.0.2.1:8080" ` +
	`ustatus="200" uct="0.001" uht="0.011" urt="0.012" id="-" req="GET /cart/items?id=12345 HTTP/1.1"`

// ReadCPUTime returns the user and system CPU time of the process.
func ReadCPUTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		b.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// BenchmarkPerLine runs iteration, which processes lineCount lines, and reports the CPU time per line.
func BenchmarkPerLine(b *testing.B, lineCount int, iteration func()) {
	b.ReportAllocs()
	start := ReadCPUTime(b)
	for b.Loop() {
		iteration()
	}
	b.ReportMetric(float64(ReadCPUTime(b)-start)/float64(b.N*lineCount), "cpu-ns/line")
}
