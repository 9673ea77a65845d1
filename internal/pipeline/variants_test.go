package pipeline

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"retry-exporter/internal/traffic"
	"retry-exporter/metrics"
	"retry-exporter/parsers"
)

// generateShortLog returns about 100 requests, with retries.
func generateShortLog(t testing.TB, f traffic.Format) ([]byte, traffic.Truth) {
	t.Helper()
	var log bytes.Buffer
	truth, err := traffic.New(f, traffic.NewSteadyScenario(100), 1, modelStartTime).Copy(&log, time.Second)
	if err != nil || truth.Total.Retries == 0 {
		t.Fatalf("%s: %d retries, %v", f.Name, truth.Total.Retries, err)
	}
	return log.Bytes(), truth
}

func quoteJSON(text string) string {
	quoted, _ := json.Marshal(text) // Marshaling a string cannot fail.
	return string(quoted)
}

func addPrefix(pattern string) func(string, int) string {
	return func(line string, n int) string { return strings.ReplaceAll(pattern, "#", fmt.Sprint(n%28+1)) + line }
}

func addEnvelope(pattern string) func(string, int) string {
	return func(line string, _ int) string { return strings.Replace(pattern, "LINE", quoteJSON(line), 1) }
}

// wrappers are the ways in which tools save line number n.
var wrappers = map[string]func(line string, n int) string{
	"none":                addPrefix(""),
	"kubectl --prefix":    addPrefix("[pod/edge-7d9f-#/proxy] "),
	"kubectl, both":       addPrefix("[pod/edge-#/proxy] 2030-01-01T07:00:00.#Z "),
	"stern":               addPrefix("shop edge-# proxy "),
	"stern in color":      addPrefix("\x1b[96medge-#\x1b[0m \x1b[36mproxy\x1b[0m "),
	"Compose":             addPrefix("edge-#  | "),
	"Compose in color":    addPrefix("\x1b[36medge-#  | \x1b[0m"),
	"journalctl":          addPrefix("Jan # 07:00:00 web1 edge[81#]: "),
	"rsyslog":             addPrefix("2030-01-01T07:00:00.#+00:00 web1 nginx: "),
	"RFC 5424":            addPrefix(`<190>1 2030-01-01T07:00:00Z web1 edge - - [meta sequenceId="#"] `),
	"grep":                addPrefix("access.log.#:"),
	"grep -n":             addPrefix("/var/log/access.log:#:"),
	"pdsh":                addPrefix("web#: "),
	"logcli":              addPrefix(`2030-01-01T07:00:00Z {app="edge", pod="edge-#"}   `),
	"aws logs tail":       addPrefix("2030-01-01T07:00:00.000000+00:00 ecs/edge/# "),
	"indented":            addPrefix("    "),
	"journald":            addEnvelope(`{"_HOSTNAME":"web1","PRIORITY":"6","MESSAGE":LINE,"_PID":"7"}`),
	"Loki":                addEnvelope(`{"labels":{"pod":"edge-1"},"line":LINE,"timestamp":"2030-01-01T07:00:00Z"}`),
	"Elasticsearch":       addEnvelope(`{"_index":"logs-2030.01.01","_source":{"@timestamp":"2030-01-01T07:00:00.000Z","message":LINE},"sort":[1]}`),
	"Fluent Bit":          addEnvelope(`kube.edge: [1893481200.0, {"stream":"stdout","logtag":"F","log":LINE}]`),
	"a level and message": addEnvelope(`{"level":"info","message":LINE,"status":"info"}`),
	"Docker inside Loki": func(line string, n int) string {
		return addEnvelope(`{"line":LINE}`)(`{"log":`+quoteJSON(line+"\n")+`,"stream":"stdout"}`, n)
	},
	"a prefix inside": func(line string, n int) string {
		return addEnvelope(`{"textPayload":LINE}`)("2030-01-01T07:00:00.1Z stdout F "+line, n)
	},
}

var pairPattern = regexp.MustCompile(`\w+=(?:"[^"]*"|\S*)`)

// shuffleKeys returns line with its keyed fields in random order, among further ones.
func shuffleKeys(t *testing.T, line string, random *rand.Rand) string {
	t.Helper()
	var head, separator, tail, extraPattern string
	var pairs []string
	switch {
	case line[0] == '{':
		var members map[string]json.RawMessage
		if err := json.Unmarshal([]byte(line), &members); err != nil {
			t.Fatal(err)
		}
		for _, key := range slices.Sorted(maps.Keys(members)) {
			pairs = append(pairs, quoteJSON(key)+":"+string(members[key]))
		}
		head, separator, tail, extraPattern = "{", ",", "}", `"extra_%d":{"note":"a \"b\"","list":[1,2]}`
	case strings.Contains(line, "\t"):
		pairs, separator, extraPattern = strings.Split(line, "\t"), "\t", "extra_%d:a b"
	default:
		start := regexp.MustCompile(`(^| )(ts|side|type|host)=`).FindStringSubmatchIndex(line)
		if start == nil {
			return line
		}
		head, pairs, separator, extraPattern = line[:start[4]], pairPattern.FindAllString(line[start[4]:], -1), " ", `extra_%d="a b"`
	}
	for i := range random.IntN(4) {
		pairs = append(pairs, fmt.Sprintf(extraPattern, i))
	}
	random.Shuffle(len(pairs), func(i, j int) { pairs[i], pairs[j] = pairs[j], pairs[i] })
	return head + strings.Join(pairs, separator) + tail
}

func rewriteLines(log []byte, rewrite func(line string, n int) string) []byte {
	var b bytes.Buffer
	for n, line := range strings.Split(strings.TrimSpace(string(log)), "\n") {
		b.WriteString(rewrite(line, n) + "\n")
	}
	return b.Bytes()
}

// expectTruth closes the stream, and compares the counts with the model's.
func expectTruth(t *testing.T, s *Source, truth traffic.Truth, expectedParseErrors int) {
	t.Helper()
	s.CloseStream(testStream)
	state, total := s.State(), sumTotals(s)
	actual := []int{int(total.EdgeRequests()), int(total.Attempts()), int(total.Retries()), int(state.Health.ParseErrors), len(state.Origins)}
	expected := []int{truth.Total.EdgeRequests, truth.Total.Attempts, truth.Total.Retries, expectedParseErrors, len(truth.Origins)}
	if !slices.Equal(actual, expected) || !state.Health.Signals.Has(parsers.SignalRetries) {
		t.Errorf("requests, attempts, retries, parse errors and origins are %v, expected %v; signals: %v", actual, expected, state.Health.Signals.Names())
	}
}

func TestTotalsAreIndependentOfKeysAndWrappers(t *testing.T) {
	for _, f := range []traffic.Format{traffic.Nginx, traffic.NginxJSON, traffic.NginxCustom, traffic.NginxCustomJSON, traffic.NginxLTSV,
		traffic.IngressNginx, traffic.Envoy, traffic.EnvoyJSON, traffic.Varnish, traffic.VarnishJSON, traffic.Varnishlog} {
		log, truth := generateShortLog(t, f)
		for i, name := range slices.Sorted(maps.Keys(wrappers)) {
			// Each wrapper gets one key order for the whole log, one for each line, or the format's own.
			seedStep := (i+len(f.Name))%3 - 1
			variant := rewriteLines(log, func(line string, n int) string {
				if seedStep >= 0 && f.Name != traffic.Varnishlog.Name {
					line = shuffleKeys(t, line, rand.New(rand.NewPCG(uint64(i), uint64(n*seedStep))))
				}
				return wrappers[name](line, n)
			})
			for _, flag := range []string{"", f.Flag} {
				t.Run(fmt.Sprintf("%s/%s/flag=%t", f.Name, name, flag != ""), func(t *testing.T) {
					s := newTestSource(t, flag)
					s.WriteLines(testStream, bytes.Clone(variant))
					expectTruth(t, s, truth, 0)
				})
			}
		}
	}
}

func TestEmptyValuesMayBeOmitted(t *testing.T) {
	emptyMember := regexp.MustCompile(`,"\w+":"-?"`)
	for _, f := range []traffic.Format{traffic.NginxJSON, traffic.NginxCustomJSON, traffic.VarnishJSON} {
		log, truth := generateShortLog(t, f)
		for _, flag := range []string{"", f.Flag} {
			t.Run(fmt.Sprintf("%s/flag=%t", f.Name, flag != ""), func(t *testing.T) {
				s := newTestSource(t, flag)
				s.WriteLines(testStream, emptyMember.ReplaceAll(log, nil))
				expectTruth(t, s, truth, 0)
			})
		}
	}
}

// FuzzWriteLines checks that every line is accounted for, whatever its format and wrapper.
func FuzzWriteLines(f *testing.F) {
	for _, format := range traffic.ListFormats() {
		log, _ := generateShortLog(f, format)
		log = bytes.Join(bytes.SplitAfter(log, []byte("\n"))[:3], nil)
		f.Add(log)
		f.Add(rewriteLines(log, wrappers["a prefix inside"]))
	}
	f.Add([]byte(`192.0.2.1 - - [02/Jan/2027:12:00:00 +0000] "GET / HTTP/1.1" 200 3 "-" "-" 0.010 10.0.0.1:81, app 502, 200 0.005, -` + "\n"))
	spec := Spec{Limits: metrics.DefaultLimits, Logs: []Log{{Address: testStream.Log}}, Detector: sharedDetector}
	f.Fuzz(func(t *testing.T, log []byte) {
		expected := 0
		for line := range bytes.Lines(log) {
			expected += min(len(bytes.TrimSpace(line)), 1)
		}
		s := NewSource(spec, Env{Logger: slog.New(slog.DiscardHandler)})
		s.WriteLines(testStream, bytes.Clone(log))
		s.CloseStream(testStream)
		if h := s.State().Health; int(h.Lines) != expected || h.ParseErrors+h.Skipped > h.Lines {
			t.Errorf("%+v for %d lines", h, expected)
		}
	})
}
