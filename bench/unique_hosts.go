package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/common/model"

	"retry-exporter/internal/traffic"
	"retry-exporter/metrics"
)

const (
	uniqueHostCount     = 200_000
	oversizedLineLength = 200_000_000
	// The real origin's traffic lasts this long, after the requests with unique hosts.
	realOriginDuration = 5 * time.Second
)

// measureUniqueHosts sends requests that each have a unique Host, an oversized line, and
// then a real origin's traffic.
func (b *bench) measureUniqueHosts() ([]measurement, error) {
	// With no pool in the format, the origin is the client's Host.
	f := traffic.NginxCustom
	f.Flag = strings.Replace(f.Flag, "$proxy_host", "$unread", 1)
	s, file, err := b.tailWithExporter(f)
	if err != nil {
		return nil, err
	}
	defer s.stop()

	const uniqueHostDuration = 10 * time.Second
	start := time.Now().Add(-uniqueHostDuration)
	origins := traffic.Scenario{
		{Name: "junk", GetConditions: newRateWindow(0, uniqueHostDuration, uniqueHostCount/uniqueHostDuration.Seconds())},
		{Name: "shop", GetConditions: newRateWindow(uniqueHostDuration, uniqueHostDuration+realOriginDuration, 100)},
	}
	log := traffic.New(f, origins, b.seed, start)
	w := &lineRewriter{out: file, rewrite: setUniqueHost}
	if _, err := w.Write(log.Advance(uniqueHostDuration)); err != nil {
		return nil, err
	}
	beforeEviction, err := s.awaitEdgeRequests(w.lineCount)
	if err != nil {
		return nil, err
	}
	// The real origin evicts a unique host, whose series end. That host has only
	// one request, so beforeEviction holds its final counts.
	s.checkCounts = func(truth traffic.Truth, samples model.Vector) error {
		return truth.Check(slices.Concat(samples, findEvictedSeries(beforeEviction, samples)))
	}
	if err := writeOversizedLine(file); err != nil {
		return nil, err
	}
	for range realOriginDuration / time.Second {
		_, err := w.Write(log.Advance(time.Second))
		if err = errors.Join(err, s.sleep(time.Second)); err != nil {
			return nil, err
		}
	}
	truth, err := log.Copy(w, 0)
	if err = errors.Join(err, s.awaitTruth(traffic.Truth{Total: truth.Total, TotalResults: truth.TotalResults})); err != nil {
		return nil, err
	}

	samples, scrapeErr := s.scrapeMetrics()
	shop := slices.DeleteFunc(samples, func(s *model.Sample) bool { return s.Metric[metrics.LabelOrigin] != "shop.example.com" })
	used, usageErr := s.readUsage()
	return []measurement{
		requireAtMost("peak memory after 200,000 hosts and a 200 MB line", "%.0f MiB", used.peakMemory, 100),
		requireAtLeast("requests in a later origin's own series", "%.0f", sumMetric(shop, metrics.EdgeRequests), 1).
			withDetails("of %d", truth.Origins["shop"].EdgeRequests),
	}, errors.Join(scrapeErr, usageErr)
}

// findEvictedSeries returns the series in before whose origin has none in after.
func findEvictedSeries(before, after model.Vector) model.Vector {
	origins := map[model.LabelValue]bool{}
	for _, s := range after {
		origins[s.Metric[metrics.LabelOrigin]] = true
	}
	return slices.DeleteFunc(slices.Clone(before), func(s *model.Sample) bool { return origins[s.Metric[metrics.LabelOrigin]] })
}

func newRateWindow(from, to time.Duration, rate float64) func(time.Duration) traffic.Conditions {
	return func(elapsed time.Duration) traffic.Conditions {
		if elapsed < from || elapsed >= to {
			return traffic.Conditions{}
		}
		return traffic.NewHealthyConditions(rate)
	}
}

// setUniqueHost gives a line of the origin "junk" a Host derived from lineNumber.
func setUniqueHost(line []byte, lineNumber int) []byte {
	return bytes.Replace(line, []byte(" host=junk."), fmt.Appendf(nil, " host=h%d.", lineNumber), 1)
}

func writeOversizedLine(w io.Writer) error {
	chunk := bytes.Repeat([]byte("x"), oversizedLineLength/200)
	for range oversizedLineLength / len(chunk) {
		if _, err := w.Write(chunk); err != nil {
			return err
		}
	}
	_, err := io.WriteString(w, "\n")
	return err
}
