package main

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"retry-exporter/metrics"
)

// testServer is a command that serves HTTP from within the test process.
type testServer struct {
	t   *testing.T
	url string

	mu     sync.Mutex
	stderr bytes.Buffer
}

func (s *testServer) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.stderr.Write(p)
}

func (s *testServer) getStderr() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.stderr.String()
}

// portMutex keeps parallel tests from choosing the same free port.
var portMutex sync.Mutex

func startServer(t *testing.T, stdin io.Reader, args ...string) *testServer {
	t.Helper()
	portMutex.Lock()
	defer portMutex.Unlock()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	address := listener.Addr().String()
	listener.Close()
	if !slices.ContainsFunc(args, func(arg string) bool { return arg == "demo" || strings.HasPrefix(arg, "--"+storagePathFlag) }) {
		args = append(args, "--"+storagePathFlag, t.TempDir())
	}
	s := &testServer{t: t, url: "http://" + address}
	ctx, stop := context.WithCancel(context.Background())
	exit := make(chan int)
	go func() { exit <- execute(ctx, append(args, "--web.listen-address="+address), stdin, io.Discard, s) }()
	t.Cleanup(func() {
		stop()
		if code := <-exit; code != 0 {
			t.Errorf("exit code %d:\n%s", code, s.getStderr())
		}
	})
	s.waitUntil("readiness", func() bool { status, _ := s.get("/-/ready"); return status == http.StatusOK })
	return s
}

func (s *testServer) waitUntil(description string, condition func() bool) {
	s.t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !condition(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.t.Fatalf("timed out waiting for %s:\n%s", description, s.getStderr())
		}
	}
}

func (s *testServer) get(path string) (status int, body []byte) {
	response, err := http.Get(s.url + path)
	if err != nil {
		return 0, nil
	}
	defer response.Body.Close()
	body, _ = io.ReadAll(response.Body)
	return response.StatusCode, body
}

// scrapeResult holds the samples of one scrape.
type scrapeResult model.Vector

func (s *testServer) scrape() scrapeResult {
	s.t.Helper()
	_, body := s.get("/metrics")
	decoder := expfmt.SampleDecoder{Dec: expfmt.NewDecoder(bytes.NewReader(body), expfmt.NewFormat(expfmt.TypeTextPlain)), Opts: &expfmt.DecodeOptions{}}
	var all model.Vector
	for {
		var family model.Vector
		if err := decoder.Decode(&family); errors.Is(err, io.EOF) {
			return scrapeResult(all)
		} else if err != nil {
			s.t.Fatal(err)
		}
		all = append(all, family...)
	}
}

// waitForLines returns the first scrape in which at least lineCount lines have been read.
func (s *testServer) waitForLines(lineCount int) (last scrapeResult) {
	s.t.Helper()
	s.waitUntil("the lines", func() bool { last = s.scrape(); return last.sumSeries(metrics.Lines) >= lineCount })
	return last
}

// absentSum is the sum of a metric that has no series.
const absentSum = -1

// sumSeries returns the sum of a metric's series that have the given label names and
// values.
func (ss scrapeResult) sumSeries(name string, labels ...string) int {
	total := absentSum
series:
	for _, s := range ss {
		if string(s.Metric[model.MetricNameLabel]) != name {
			continue
		}
		for i := 0; i < len(labels); i += 2 {
			if string(s.Metric[model.LabelName(labels[i])]) != labels[i+1] {
				continue series
			}
		}
		total = max(total, 0) + int(s.Value)
	}
	return total
}
