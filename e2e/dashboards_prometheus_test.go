//go:build e2e

package e2e

import (
	"bytes"
	"cmp"
	"io"
	"maps"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/snappy"
	"github.com/prometheus/client_golang/api"
	v1 "github.com/prometheus/client_golang/api/prometheus/v1"
	"github.com/prometheus/common/model"
	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/encoding/protowire"

	"retry-exporter/e2e/harness"
	"retry-exporter/internal/traffic"
)

// dashPrometheus is a real Prometheus that receives its history by remote write. promtool's
// backfill evaluates no alerts and writes no staleness markers.
type dashPrometheus struct {
	t       *testing.T
	url     string
	api     v1.API
	history dashHistory
}

func startDashPrometheus(t *testing.T, scraped dashHistory) *dashPrometheus {
	dir := harness.MakeTempDir(t)
	url := startFleetServer(t, harness.FindProgram(t, cmp.Or(os.Getenv("PROMETHEUS_BIN"), "prometheus"), "prometheus"),
		"--web.listen-address", "/-/ready", "--web.enable-remote-write-receiver", "--storage.tsdb.path="+dir,
		"--config.file="+harness.WriteFile(t, filepath.Join(dir, "prometheus.yml"), ""))
	client, err := api.NewClient(api.Config{Address: url})
	requireDashSuccess(t, err)
	p := &dashPrometheus{t, url, v1.NewAPI(client), dashHistory{}}
	p.writeHistory(scraped)
	return p
}

func (p *dashPrometheus) writeHistory(h dashHistory) {
	var request []byte
	for id, series := range h {
		p.history[id] = series
		if !strings.HasPrefix(string(series.Metric[model.MetricNameLabel]), dashModelPrefix) {
			request = appendProtobufField(request, 1, encodeRemoteWriteSeries(series))
		}
	}
	response, err := http.Post(p.url+"/api/v1/write", "application/x-protobuf", bytes.NewReader(snappy.Encode(nil, request)))
	requireDashSuccess(p.t, err)
	defer response.Body.Close()
	if body, _ := io.ReadAll(response.Body); response.StatusCode != http.StatusNoContent {
		p.t.Fatalf("remote write: %s: %s", response.Status, body)
	}
}

// encodeRemoteWriteSeries encodes a series as https://prometheus.io/docs/specs/prw/remote_write_spec/ says.
func encodeRemoteWriteSeries(s *model.SampleStream) (message []byte) {
	const staleMarker = 0x7ff0000000000002
	for _, name := range slices.Sorted(maps.Keys(s.Metric)) {
		message = appendProtobufField(message, 1, appendProtobufField(appendProtobufField(nil, 1, []byte(name)), 2, []byte(s.Metric[name])))
	}
	for _, point := range s.Values {
		bits := math.Float64bits(float64(point.Value))
		if math.IsNaN(float64(point.Value)) {
			bits = staleMarker
		}
		sample := protowire.AppendFixed64(protowire.AppendTag(nil, 1, protowire.Fixed64Type), bits)
		sample = protowire.AppendVarint(protowire.AppendTag(sample, 2, protowire.VarintType), uint64(point.Timestamp))
		message = appendProtobufField(message, 2, sample)
	}
	return message
}

func appendProtobufField(message []byte, number protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(message, number, protowire.BytesType), value)
}

func (p *dashPrometheus) queryRange(expr string, from, to model.Time, step time.Duration) model.Matrix {
	p.t.Helper()
	result, _, _, err := p.api.QueryRange(p.t.Context(), expr, v1.Range{Start: from.Time(), End: to.Time(), Step: step})
	if err != nil {
		p.t.Fatalf("%v in:\n%s", err, expr)
	}
	return result.(model.Matrix)
}

type dashRule struct {
	Record, Alert, Expr string
	For                 model.Duration
	Labels              model.LabelSet
	Annotations         map[string]string
	interval            time.Duration
}

// getEvaluationOrder orders the rules so that each comes after those that it reads.
func (r dashRule) getEvaluationOrder() int {
	switch {
	case r.Record != "":
		return 0
	case !strings.Contains(r.Expr, "ALERTS"):
		return 1
	}
	return 2
}

func loadDashRules(t *testing.T) (rules []dashRule) {
	var file struct {
		Groups []struct {
			Interval model.Duration
			Rules    []dashRule
		}
	}
	requireDashSuccess(t, yaml.Unmarshal([]byte(harness.ReadFile(t, getCommittedRulesPath(t))), &file))
	for _, group := range file.Groups {
		for _, r := range group.Rules {
			r.interval = time.Duration(group.Interval)
			rules = append(rules, r)
		}
	}
	slices.SortStableFunc(rules, func(a, b dashRule) int { return a.getEvaluationOrder() - b.getEvaluationOrder() })
	return rules
}

// backfillRules evaluates each committed rule in Prometheus over the scenario, a second after the
// scrapes, and stores the series that a ruler would.
func (p *dashPrometheus) backfillRules() {
	for _, r := range loadDashRules(p.t) {
		results := dashHistory{}
		for _, s := range dropMetricNames(p.queryRange(r.Expr, getDashTime(-dashWarmUp+time.Second), getDashTime(traffic.DemoPeriod), r.interval)) {
			r.storeResult(results, s)
		}
		for _, s := range results {
			s.Values = insertStaleMarkers(s.Values, r.interval)
		}
		p.writeHistory(results)
	}
}

// dropMetricNames merges the series that differ only in their metric name, as a
// ruler does. A page's condition and its hold select different recorded series.
func dropMetricNames(matrix model.Matrix) dashHistory {
	merged := dashHistory{}
	for _, s := range matrix {
		delete(s.Metric, model.MetricNameLabel)
		for _, point := range s.Values {
			merged.addPoint(s.Metric, point.Timestamp, float64(point.Value))
		}
	}
	for _, s := range merged {
		slices.SortFunc(s.Values, func(a, b model.SamplePair) int { return cmp.Compare(a.Timestamp, b.Timestamp) })
	}
	return merged
}

func (r dashRule) storeResult(h dashHistory, s *model.SampleStream) {
	var activeSince model.Time
	for i, point := range s.Values {
		labels := model.Metric(model.LabelSet(s.Metric).Merge(r.Labels))
		if r.Record != "" {
			labels[model.MetricNameLabel] = model.LabelValue(r.Record)
			h.addPoint(labels, point.Timestamp, float64(point.Value))
			continue
		}
		if i == 0 || point.Timestamp.Sub(s.Values[i-1].Timestamp) > r.interval {
			activeSince = point.Timestamp
		}
		labels[model.MetricNameLabel], labels[model.AlertNameLabel], labels["alertstate"] = "ALERTS", model.LabelValue(r.Alert), "pending"
		if point.Timestamp.Sub(activeSince) >= time.Duration(r.For) {
			labels["alertstate"] = "firing"
		}
		h.addPoint(labels, point.Timestamp, 1)
	}
}
