package server

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"
)

func TestStalledClientsDoNotBlockARequest(t *testing.T) {
	const stalledCount, bodySize = 3 * maxConcurrentResponses, 32 << 20
	var runningCount, excessCount atomic.Int32
	chunk, started := make([]byte, 64<<10), make(chan struct{}, stalledCount+1)
	server := httptest.NewServer(limitResponses(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if runningCount.Add(1) > maxConcurrentResponses {
			excessCount.Add(1)
		}
		defer runningCount.Add(-1)
		started <- struct{}{}
		for range bodySize / len(chunk) {
			if _, err := w.Write(chunk); err != nil {
				return
			}
		}
	})))
	defer server.Close()
	for range stalledCount {
		conn, err := net.Dial("tcp", server.Listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		fmt.Fprint(conn, "GET / HTTP/1.1\r\nHost: exporter\r\n\r\n")
		select {
		case <-started:
		case <-time.After(30 * time.Second):
			t.Fatal("a request waits for the stalled clients")
		}
	}
	response, err := (&http.Client{Timeout: 30 * time.Second}).Get(server.URL)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if byteCount, err := io.Copy(io.Discard, response.Body); err != nil || byteCount != bodySize || excessCount.Load() > 0 {
		t.Errorf("read %d bytes, %v; %d responses exceeded the limit", byteCount, err, excessCount.Load())
	}
}
