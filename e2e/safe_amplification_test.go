//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os/exec"
	"sync/atomic"
	"testing"
	"time"

	"retry-exporter/e2e/harness"
	"retry-exporter/internal/audit"
)

// readPrintedOrigins returns the origins that check reports for the config at path.
func readPrintedOrigins(t *testing.T, path string) map[string]audit.Origin {
	t.Helper()
	stdout, runErr := exec.Command(harness.GetExporterBinary(t), "check", "--output=json", "--proxy.config="+path).Output()
	var report audit.Result
	if err := json.Unmarshal(stdout, &report); err != nil { // the exit code is 1 for any finding
		t.Fatalf("check: %v: %v", runErr, err)
	}
	origins := map[string]audit.Origin{}
	for _, o := range report.Origins {
		origins[o.Name] = o
	}
	return origins
}

// sendFailingRequest makes one request that origin always answers with reply, and returns a function
// that counts its deliveries. After a timeout, the origin may record the last one late.
func sendFailingRequest(t *testing.T, origin *harness.Origin, reply harness.Reply, method, url string) func() int {
	t.Helper()
	origin.SetBehaviour(newConstantBehaviour(reply))
	id := fmt.Sprint("failing-", time.Now().UnixNano())
	harness.SendRequest(t, method, url+"/"+id, harness.IDHeader+": "+id)
	return func() int {
		return len(origin.Deliveries().Filter(func(d harness.Delivery) bool { return d.ID == id }))
	}
}

// fillIdleConnections makes the proxy at url open more connections to origin than it keeps.
func fillIdleConnections(t *testing.T, origin *harness.Origin, url string) {
	t.Helper()
	const connectionCount = 36
	var arrivalCount atomic.Int64
	allArrived := make(chan struct{})
	origin.SetBehaviour(func(harness.Delivery) harness.Reply {
		if arrivalCount.Add(1) == connectionCount {
			close(allArrived)
		}
		<-allArrived
		return harness.Reply{}
	})
	for _, result := range harness.StartLoad(t, harness.LoadOptions{URL: url, Rate: 1000, Total: connectionCount}).Wait() {
		if result.Failed() {
			t.Fatalf("a request to a healthy origin got %+v", result)
		}
	}
}

// expectMaxDeliveries waits until the highest of counters equals expected.
func expectMaxDeliveries(t *testing.T, description string, expected int, counters []func() int) {
	t.Helper()
	harness.WaitUntil(t, 5*time.Second, func() error {
		deliveryCount := 0
		for _, count := range counters {
			deliveryCount = max(deliveryCount, count())
		}
		if deliveryCount != expected {
			return fmt.Errorf("%s: expected %d deliveries, and the origin got %d", description, expected, deliveryCount)
		}
		return nil
	})
	t.Logf("%s: %d", description, expected)
}

var failingStatuses = []harness.Reply{{Status: http.StatusServiceUnavailable}, {Status: http.StatusInternalServerError}, {Status: http.StatusNotFound}}
