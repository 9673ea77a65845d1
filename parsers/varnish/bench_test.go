package varnish_test

import (
	"bytes"
	"testing"
	"time"

	"retry-exporter/internal/traffic"
	"retry-exporter/parsers"
	"retry-exporter/parsers/varnish"
)

// prepareWorkload returns a function that decodes and joins the same ten seconds of
// modelled traffic on each call, and the size of that log.
func prepareWorkload(t testing.TB, format string, modelFormat traffic.Format) (runWorkload func(), lineCount, byteCount int) {
	log := traffic.New(modelFormat, traffic.NewSteadyScenario(200), 1, time.Unix(0, int64(epoch)))
	var seconds [][][]byte
	for range 10 {
		text := bytes.Clone(log.Advance(time.Second))
		split := bytes.FieldsFunc(text, func(c rune) bool { return c == '\n' })
		seconds, lineCount, byteCount = append(seconds, split), lineCount+len(split), byteCount+len(text)
	}
	f := mustCompile(t, format, parsers.Options{})
	decoder, joiner := f.NewDecoder(), f.NewJoiner(func(*parsers.Record) {})
	r, now := new(parsers.Record), epoch
	return func() {
		for _, second := range seconds {
			for _, line := range second {
				if err := decoder.Decode(line, r); err != nil {
					t.Fatal(err)
				}
				if err := joiner.Join(r); err != nil {
					t.Fatal(err)
				}
			}
			now += time.Second
			joiner.Advance(int64(now))
		}
	}, lineCount, byteCount
}

var modelFormats = map[string]traffic.Format{
	varnish.RetryFormat: traffic.Varnish, varnish.RetryJSONFormat: traffic.VarnishJSON, varnish.LogFormat: traffic.Varnishlog,
}

func TestNoAllocationPerLine(t *testing.T) {
	for format, modelFormat := range modelFormats {
		runWorkload, lineCount, _ := prepareWorkload(t, format, modelFormat)
		for range 10 { // Until the reused buffers have grown.
			runWorkload()
		}
		if n := testing.AllocsPerRun(3, runWorkload); n > float64(lineCount)/100 {
			t.Errorf("%s: %v allocations for %d lines", modelFormat.Name, n, lineCount)
		}
	}
}

func BenchmarkDecodeAndJoin(b *testing.B) {
	for format, modelFormat := range modelFormats {
		b.Run(modelFormat.Name, func(b *testing.B) {
			runWorkload, lineCount, byteCount := prepareWorkload(b, format, modelFormat)
			runWorkload()
			b.SetBytes(int64(byteCount))
			b.ReportAllocs()
			for b.Loop() {
				runWorkload()
			}
			b.ReportMetric(float64(lineCount*b.N)/b.Elapsed().Seconds(), "lines/s")
		})
	}
}
