package pipeline

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"retry-exporter/internal/input"
	"retry-exporter/internal/traffic"
	"retry-exporter/metrics"
	"retry-exporter/parsers"
)

const combinedLine = `192.0.2.1 - - [02/Jan/2027:12:00:00 +0000] "GET / HTTP/1.1" 200 3 "-" "-"`

// generateLines returns the model's lines in f, each with its line feed.
func generateLines(t *testing.T, f traffic.Format) ([][]byte, traffic.Truth) {
	t.Helper()
	log, truth := generateShortLog(t, f)
	return slices.Collect(bytes.Lines(log)), truth
}

func writeChunks(s *Source, lines [][]byte, chunkLength int) {
	for chunk := range slices.Chunk(lines, chunkLength) {
		s.WriteLines(testStream, bytes.Join(chunk, nil))
	}
}

// interleaveLogs returns runLength lines of each log in turn.
func interleaveLogs(runLength int, logs ...[][]byte) (lines [][]byte) {
	for start := 0; start < len(logs[0]); start += runLength {
		for _, log := range logs {
			lines = append(lines, log[start:min(start+runLength, len(log))]...)
		}
	}
	return lines
}

func TestARequestInSeveralFormatsIsCountedOnce(t *testing.T) {
	rich, truth := generateLines(t, traffic.Nginx)
	richJSON, _ := generateLines(t, traffic.NginxJSON)
	custom, _ := generateLines(t, traffic.NginxCustom)
	var combined [][]byte
	for _, line := range custom {
		head, _, _ := bytes.Cut(line, []byte(" host="))
		combined = append(combined, append(bytes.Clone(head), '\n'))
	}
	for name, lines := range map[string][][]byte{
		"the poorer first": interleaveLogs(1, combined, rich),
		"the richer first": interleaveLogs(1, rich, combined),
		"two rich formats": interleaveLogs(1, rich, richJSON),
		"three formats":    interleaveLogs(1, combined, custom, richJSON),
		"several workers":  interleaveLogs(3, combined, rich),
		"buffered logs":    interleaveLogs(25, combined, rich),
	} {
		for _, chunkLength := range []int{1, 7, 101, len(lines)} {
			if chunkLength < 101 && (name == "several workers" || name == "buffered logs") {
				continue // Their first lines are counted before the second format appears.
			}
			t.Run(fmt.Sprint(name, "/", chunkLength), func(t *testing.T) {
				s := newTestSource(t, "")
				writeChunks(s, lines, chunkLength)
				total, h := sumTotals(s), s.State().Health
				if int(total.EdgeRequests()) != truth.Total.EdgeRequests || int(total.Attempts()) != truth.Total.Attempts || h.ParseErrors > 0 || !h.Signals.Has(parsers.SignalRetries) {
					t.Errorf("%d requests and %d attempts, expected %d and %d; %+v", total.EdgeRequests(), total.Attempts(), truth.Total.EdgeRequests, truth.Total.Attempts, h)
				}
			})
		}
	}
}

func TestDifferentRequestsInTwoFormatsAreAllCounted(t *testing.T) {
	const richLine = `ts=1798891200.000 status=200 addr="10.0.0.1:80" ustatus="200" req="GET / HTTP/1.1"` + "\n"
	var twoServers string
	for i := range 100 {
		twoServers += strings.Replace(combinedLine, "GET /", fmt.Sprint("GET /static/", i), 1) + "\n" + richLine
	}
	for name, log := range map[string]string{
		"a change of format, with equal requests": strings.Repeat(combinedLine+"\n", 100) + strings.Repeat(richLine, 100),
		"two servers": twoServers,
	} {
		s := newTestSource(t, "")
		s.WriteLines(testStream, []byte(log))
		if total := sumTotals(s); total.EdgeRequests() != 200 || total.Attempts() != 100 {
			t.Errorf("%s: %d requests and %d attempts, expected 200 and 100", name, total.EdgeRequests(), total.Attempts())
		}
	}
}

func TestBadLinesDoNotHideLaterGoodOnes(t *testing.T) {
	lines, truth := generateLines(t, traffic.NginxCustom)
	const badLineCount = 3000
	for name, c := range map[string]struct {
		pattern     string
		parseErrors int
	}{
		"messages":           {"2030/01/01 07:00:00 [error] 7#7: *%d connect() failed\n", 0},
		"messages, prefixed": {"edge-1  | 2030/01/01 07:00:00 [error] 7#7: *%d connect() failed\n", 0},
		"other text":         {"bad line %d\n", badLineCount},
		"damaged good lines": {"x%d" + string(lines[0][20:]), badLineCount},
	} {
		var log [][]byte
		for i := range badLineCount {
			log = append(log, fmt.Appendf(nil, c.pattern, i))
		}
		for _, chunkLength := range []int{10, badLineCount * 2} {
			t.Run(fmt.Sprint(name, "/", chunkLength), func(t *testing.T) {
				s := newTestSource(t, "")
				writeChunks(s, append(log, lines...), chunkLength)
				expectTruth(t, s, truth, c.parseErrors)
			})
		}
	}
}

func TestDamagedLinesAreInNoFormat(t *testing.T) {
	for _, f := range []traffic.Format{traffic.Nginx, traffic.NginxCustom, traffic.NginxLTSV, traffic.NginxJSON, traffic.Varnish} {
		t.Run(f.Name, func(t *testing.T) {
			lines, truth := generateLines(t, f)
			line := lines[0]
			middle := len(line)*4/5 + bytes.IndexAny(line[len(line)*4/5:], " \t,")
			damagedLines := [][]byte{append(bytes.Clone(line[:middle]), '\n'), line[len(line)/4:], slices.Concat(line[:len(line)-1], line)}
			for i, damaged := range damagedLines {
				lines = slices.Insert(lines, 20*(i+1), damaged)
			}
			s := newTestSource(t, "")
			writeChunks(s, lines, len(lines))
			expectTruth(t, s, truth, len(damagedLines))
		})
	}
}

func TestAFormatIsRefinedWhenItsUpstreamFieldsAppear(t *testing.T) {
	s := newTestSource(t, "")
	for _, addresses := range []string{"-", "-", "10.0.0.1:8080", "10.0.0.1:8080, 10.0.0.2:8080", "-"} {
		s.WriteLines(testStream, []byte(combinedLine+` "`+addresses+"\"\n"))
	}
	if total := sumTotals(s); total.EdgeRequests() != 5 || total.Attempts() != 3 || total.Retries() != 1 {
		t.Errorf("got %v", total)
	}
}

func TestEachFileOfAGlobHasItsOwnProxyAndSignals(t *testing.T) {
	nginxLog, nginxTruth := generateShortLog(t, traffic.Nginx)
	envoyLog, envoyTruth := generateShortLog(t, traffic.Envoy)
	s := newTestSource(t, "")
	writeFile := func(name string, log []byte) { s.WriteLines(input.Stream{Log: testStream.Log, Name: name}, log) }
	writeFile("combined", []byte(combinedLine+"\n"))
	writeFile("nginx", nginxLog)
	writeFile("envoy", envoyLog)
	if total := sumTotals(s); int(total.Attempts()) != nginxTruth.Total.Attempts+envoyTruth.Total.Attempts || s.State().Health.Signals.Has(parsers.SignalRetries) {
		t.Errorf("got %v, %+v", total, s.State().Health)
	}
	s.CloseStream(input.Stream{Log: testStream.Log, Name: "combined"})
	if !s.State().Health.Signals.Has(parsers.SignalRetries) {
		t.Error("retries are unavailable after the file without them has been closed")
	}
}

func TestSignalsNeedTheirLines(t *testing.T) {
	ncsa, _ := generateLines(t, traffic.Varnish)
	varnishlog, _ := generateLines(t, traffic.Varnishlog)
	omitLines := func(lines [][]byte, words ...string) []byte {
		return bytes.Join(slices.DeleteFunc(slices.Clone(lines), func(line []byte) bool {
			return slices.ContainsFunc(words, func(word string) bool { return bytes.Contains(line, []byte(word)) })
		}), nil)
	}
	const edge, retries, stale = parsers.SignalEdgeRequests, parsers.SignalRetries, parsers.SignalStale
	for name, c := range map[string]struct {
		files    [][]byte
		expected parsers.Signals
	}{
		"both sides":             {[][]byte{omitLines(ncsa)}, edge | retries | stale},
		"clients only":           {[][]byte{omitLines(ncsa, "side=b")}, edge | stale},
		"backends only":          {[][]byte{omitLines(ncsa, "side=c")}, retries},
		"a file for each side":   {[][]byte{omitLines(ncsa, "side=b"), omitLines(ncsa, "side=c")}, edge | retries | stale},
		"every tag":              {[][]byte{omitLines(varnishlog)}, edge | retries | stale},
		"no Begin":               {[][]byte{omitLines(varnishlog, " Begin ")}, 0},
		"no status":              {[][]byte{omitLines(varnishlog, "espStatus ")}, 0},
		"no Hit":                 {[][]byte{omitLines(varnishlog, " Hit ")}, edge | retries},
		"-i without BackendOpen": {[][]byte{omitLines(varnishlog, " BackendOpen ", " VCL_return ")}, edge | stale},
		"-x BackendOpen":         {[][]byte{omitLines(varnishlog, " BackendOpen ")}, edge | stale},
		"-i without FetchError":  {[][]byte{omitLines(varnishlog, " FetchError ", " VCL_return ")}, edge | stale},
	} {
		s := newTestSource(t, "")
		for i, file := range c.files {
			s.WriteLines(input.Stream{Log: testStream.Log, Name: fmt.Sprint(i)}, file)
		}
		state := s.State()
		var exported parsers.Signals
		for _, o := range state.Origins {
			exported |= o.Signals
		}
		if actual := state.Health.Signals & (edge | retries | stale); actual != c.expected || exported&edge != c.expected&edge || name == "clients only" && exported.Has(retries) {
			t.Errorf("%s: %v are available and %v exported, expected %v", name, actual.Names(), exported.Names(), c.expected.Names())
		}
	}
}

func TestInferredFormatsAreRestored(t *testing.T) {
	lines, truth := generateLines(t, traffic.VarnishWithClient)
	before, after := newTestSource(t, ""), newTestSource(t, "")
	writeChunks(before, lines[:len(lines)/2], len(lines))
	var saved sourceCheckpoint
	if err := before.saveCheckpoint(&saved, []input.Stream{testStream}); err != nil {
		t.Fatal(err)
	}
	after.restoreCheckpoint(&saved)
	if expected, actual := before.streams[testStream], after.streams[testStream]; !actual.format.IsInferred() || actual.format.Key() != expected.format.Key() || actual.evidence != expected.evidence {
		t.Errorf("restored %+v, expected %+v", actual.formatState, expected.formatState)
	}
	writeChunks(after, lines[len(lines)/2:], len(lines))
	expectTruth(t, after, truth, 0)
}

func TestFindWorkload(t *testing.T) {
	for path, expected := range map[string]string{
		"/var/log/pods/shop_cart-7d9f8b6c5d-x7k2p_5f1c-11/istio-proxy/0.log":                             "shop cart",
		"/var/log/pods/shop_reviews-v1-545db77b95-qhrpl_5f1c/istio-proxy/3.log.20300101-070000":          "shop reviews-v1",
		"/var/log/pods/projectcontour_envoy-x7k2p_5f1c/envoy/0.log":                                      "projectcontour envoy",
		"/var/log/pods/bank_ledger-db-12_5f1c/istio-proxy/0.log":                                         "bank ledger-db",
		"/var/log/pods/bank_report-29012345-b8xzq_5f1c/istio-proxy/0.log":                                "bank report",
		"/var/log/pods/bank_debug-proxy_5f1c/istio-proxy/0.log":                                          "bank debug-proxy",
		"/var/log/containers/cart-7d9f8b6c5d-x7k2p_shop_istio-proxy-" + strings.Repeat("a", 64) + ".log": "shop cart",
		"/var/log/nginx/access.log":                                                                      " ",
	} {
		if w := FindWorkload(path); w.Namespace+" "+w.Name != expected {
			t.Errorf("%s: got %+v, expected %s", path, w, expected)
		}
	}
}

func TestSeriesAreByWorkloadAndNotByPod(t *testing.T) {
	s := newTestSource(t, `%RESPONSE_CODE% %UPSTREAM_REQUEST_ATTEMPT_COUNT% %UPSTREAM_CLUSTER%`)
	for _, pod := range []string{"shop_cart-7d9f8b6c5d-x7k2p", "shop_cart-5b8c6d7f9-zzb4q", "bank_ledger-0"} {
		stream := input.Stream{Log: testStream.Log, Name: "/var/log/pods/" + pod + "_5f1c/istio-proxy/0.log"}
		s.WriteLines(stream, []byte("200 1 inbound|8080||;\n200 2 outbound|80||tax.shop.svc.cluster.local;\n"))
	}
	var actual []string
	for _, family := range metrics.Gather([]metrics.Source{s.State()}) {
		for _, m := range family.GetMetric() {
			if family.GetName() == metrics.OriginAttempts {
				labels := m.GetLabel()
				actual = append(actual, fmt.Sprint(labels[0].GetValue(), " ", labels[2].GetValue(), " ", labels[3].GetValue(), " ", m.GetCounter().GetValue()))
			}
		}
	}
	expected := []string{"inbound|8080||cart.shop cart shop 2", "outbound|80||tax.shop.svc.cluster.local cart shop 4",
		"inbound|8080||ledger.bank ledger bank 1", "outbound|80||tax.shop.svc.cluster.local ledger bank 2"}
	if !slices.Equal(actual, expected) {
		t.Errorf("got %q, expected %q", actual, expected)
	}
}

func TestNginxOriginKeepsItsPortOnAStaticErrorPage(t *testing.T) {
	s := newTestSource(t, `$status $proxy_host "$upstream_addr"`)
	s.WriteLines(testStream, []byte("200 shop.test:3000 \"127.0.0.1:3000\"\n502 - \"shop.test\"\n502 - \"shop.test\"\n"))
	if origins := s.State().Origins; len(origins) != 1 || origins[0].Origin != "shop.test:3000" || origins[0].Totals.Rejections() != 2 {
		t.Errorf("got %+v", origins)
	}
}
