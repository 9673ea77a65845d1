package traffic_test

import (
	"bytes"
	"errors"
	"io"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"retry-exporter/internal/config"
	"retry-exporter/internal/input"
	"retry-exporter/internal/input/lines"
	"retry-exporter/internal/pipeline"
	"retry-exporter/internal/traffic"
	"retry-exporter/metrics"
)

// scrapeLog parses log as the exporter does, wrappers included, and returns the samples.
func scrapeLog(t testing.TB, f traffic.Format, log []byte) model.Vector {
	t.Helper()
	resolved, configErr := config.Source{Proxy: f.Proxy, Format: f.Flag, Logs: []string{"-"}}.Resolve()
	reader, readerErr := lines.NewReader(f.Name, bytes.NewReader(log))
	if err := errors.Join(configErr, readerErr); err != nil {
		t.Fatal(err)
	}
	source := pipeline.NewSource(resolved.Specs[0], pipeline.Env{Logger: slog.New(slog.DiscardHandler)})
	for block, err := reader.Next(nil); !errors.Is(err, io.EOF); block, err = reader.Next(block) {
		if err != nil {
			t.Fatal(err)
		}
		source.WriteLines(input.Stream{}, block)
	}
	source.CloseStream(input.Stream{})
	state := source.State()
	if h := state.Health; h.ParseErrors+h.Skipped > 0 {
		t.Errorf("%d lines were not parsed, and %d skipped", h.ParseErrors, h.Skipped)
	}
	samples, err := expfmt.ExtractSamples(&expfmt.DecodeOptions{}, metrics.Gather([]metrics.Source{state})...)
	if err != nil {
		t.Fatal(err)
	}
	return samples
}

// newAcceleratedDemoScenario returns the demo scenario at 10 times the speed and half the request rate.
func newAcceleratedDemoScenario(f traffic.Format) traffic.Scenario {
	s := traffic.NewDemoScenario(f.Proxy)
	for i, origin := range s {
		s[i].GetConditions = func(elapsed time.Duration) traffic.Conditions {
			c := origin.GetConditions(10 * elapsed)
			c.Rate /= 2
			if strings.Contains(f.Flag, "$") {
				c.IdempotencyKeyShare = 0 // No custom format logs the key, so each keyed retry would count as unsafe.
			}
			return c
		}
	}
	return s
}

func TestPipelineMatchesGroundTruthInEveryFormat(t *testing.T) {
	for _, f := range traffic.ListFormats() {
		t.Run(f.Name, func(t *testing.T) {
			t.Parallel()
			scenario := slices.Concat(traffic.NewSteadyScenario(200), newAcceleratedDemoScenario(f))
			log, truth := generateLog(t, f, scenario, 7, traffic.DemoPeriod/10)
			if err := truth.Check(scrapeLog(t, f, log)); err != nil {
				t.Error(err)
			}
		})
	}
}

// BenchmarkEveryFormat is also what `make profile` records.
func BenchmarkEveryFormat(b *testing.B) {
	for _, f := range traffic.ListFormats() {
		b.Run(f.Name, func(b *testing.B) {
			log, truth := generateLog(b, f, traffic.NewSteadyScenario(5000), 99, 20*time.Second)
			b.SetBytes(int64(len(log)))
			for b.Loop() {
				scrapeLog(b, f, log)
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*truth.Total.EdgeRequests), "ns/request")
		})
	}
}
