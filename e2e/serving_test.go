//go:build e2e

package e2e

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"golang.org/x/crypto/bcrypt"

	"retry-exporter/e2e/harness"
	"retry-exporter/metrics"
)

func TestServesAndStopsWithAnIdleFIFO(t *testing.T) {
	t.Parallel()
	fifo := filepath.Join(t.TempDir(), "log")
	if err := syscall.Mkfifo(fifo, 0o600); err != nil {
		t.Fatal(err)
	}
	exporter := harness.StartExporter(t, harness.ExporterOptions{Args: []string{"--format=combined", fifo}})
	if err := exporter.Scrape().Expect(1, metrics.OpenInputs); err != nil {
		t.Error(err)
	}
	exporter.Signal(syscall.SIGTERM)
	if code := exporter.Wait(10 * time.Second); code != 0 {
		t.Errorf("exit code %d", code)
	}
}

func TestTLSAndBasicAuth(t *testing.T) {
	t.Parallel()
	// The test server provides a certificate, and a client that trusts it.
	certificateServer := httptest.NewTLSServer(nil)
	defer certificateServer.Close()
	key, err := x509.MarshalPKCS8PrivateKey(certificateServer.TLS.Certificates[0].PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	hash, err := bcrypt.GenerateFromPassword([]byte("right"), bcrypt.MinCost)
	if err != nil {
		t.Fatal(err)
	}
	dir, address := t.TempDir(), harness.ReserveAddr(t)
	harness.WriteFile(t, dir+"/cert.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificateServer.Certificate().Raw})))
	harness.WriteFile(t, dir+"/key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
	harness.WriteFile(t, dir+"/web.yml", fmt.Sprintf("tls_server_config: {cert_file: cert.pem, key_file: key.pem}\nbasic_auth_users: {prometheus: %q}\n", hash))
	harness.StartProcess(t, exec.Command(harness.GetExporterBinary(t), "--web.config.file="+dir+"/web.yml", "--web.listen-address="+address, dir+"/access.log"))

	for password, expected := range map[string]int{"right": http.StatusOK, "wrong": http.StatusUnauthorized} {
		harness.WaitUntil(t, 20*time.Second, func() error {
			response, err := certificateServer.Client().Get("https://prometheus:" + password + "@" + address + "/metrics")
			if err != nil {
				return err
			}
			defer response.Body.Close()
			if response.StatusCode != expected {
				return fmt.Errorf("the %s password got %s, expected %d", password, response.Status, expected)
			}
			return nil
		})
	}
}
