//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"retry-exporter/e2e/harness"
)

func TestServesAndStopsWithABlockedStderr(t *testing.T) {
	for _, state := range []string{"full", "closed"} {
		t.Run(state, func(t *testing.T) {
			t.Parallel()
			reader, writer, err := os.Pipe()
			if err != nil {
				t.Fatal(err)
			}
			defer reader.Close()
			defer writer.Close()
			if state == "closed" {
				reader.Close()
			} else if err := writer.SetWriteDeadline(time.Now().Add(100 * time.Millisecond)); err != nil {
				t.Fatal(err)
			} else if _, err := writer.Write(make([]byte, 1<<21)); !os.IsTimeout(err) {
				t.Fatalf("filling the pipe: %v", err)
			}
			address, path := harness.ReserveAddr(t), filepath.Join(t.TempDir(), "access.log")
			harness.WriteFile(t, path, "not a request\n"+formatLine(answeredFields, "api"))
			cmd := exec.Command(harness.GetExporterBinary(t), "--format=nginx-retry", "--from-start", "--web.listen-address="+address, path)
			cmd.Stderr = writer
			exporter := harness.StartProcess(t, cmd)
			exporter.Await(func() error {
				response, err := (&http.Client{Timeout: 10 * time.Second}).Get("http://" + address + "/metrics")
				if err != nil {
					return err
				}
				if response.Body.Close(); response.StatusCode != http.StatusOK {
					return fmt.Errorf("GET /metrics returned %s", response.Status)
				}
				return nil
			})
			exporter.Signal(syscall.SIGTERM)
			if code := exporter.Wait(10 * time.Second); code != 0 {
				t.Errorf("exit code %d", code)
			}
		})
	}
}
