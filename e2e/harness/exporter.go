//go:build e2e

package harness

import (
	"io"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// ExporterOptions describe a retry-exporter.
type ExporterOptions struct {
	Args  []string // Starting with the subcommand. --web.listen-address is added.
	Stdin io.Reader
	Addr  string // The default is from ReserveAddr. Pass a stopped exporter's address to restart it.
	// Installed is the command of a binary to run instead of GetExporterBinary, in
	// an empty directory and with no environment.
	Installed []string
}

// Exporter is a running retry-exporter. Its Output is its own log.
type Exporter struct {
	*Process
	Addr string
	URL  string
}

var build struct {
	sync.Mutex
	done bool
}

// GetExporterBinary returns $RETRY_EXPORTER_BIN, or else a binary that is built once per test run.
func GetExporterBinary(t testing.TB) string {
	t.Helper()
	if path := os.Getenv("RETRY_EXPORTER_BIN"); path != "" {
		return path
	}
	path := GetRepoPath(t, ".tools/e2e/retry-exporter")
	build.Lock()
	defer build.Unlock()
	if !build.done {
		RunCommand(t, FindProgram(t, "go", "golang"), "build", "-C", GetRepoPath(t, "."), "-o", path, "./cmd/retry-exporter")
		build.done = true
	}
	return path
}

// StartExporter starts the exporter and waits until it is ready.
func StartExporter(t testing.TB, options ExporterOptions) *Exporter {
	t.Helper()
	if options.Addr == "" {
		options.Addr = ReserveAddr(t)
	}
	command := options.Installed
	if command == nil {
		command = []string{GetExporterBinary(t)}
	}
	cmd := exec.Command(command[0], slices.Concat(command[1:], options.Args, []string{"--web.listen-address=" + options.Addr})...)
	cmd.Stdin = options.Stdin
	if options.Installed != nil {
		cmd.Dir, cmd.Env = t.TempDir(), []string{}
	}
	e := &Exporter{Process: StartProcess(t, cmd), Addr: options.Addr, URL: "http://" + options.Addr}
	e.awaitOK(e.URL + "/-/ready")
	return e
}

// Scrape reads /metrics, and fails the test if Prometheus could not parse it.
// A histogram is returned as its _bucket, _sum and _count series.
func (e *Exporter) Scrape() Samples {
	e.t.Helper()
	response := SendRequest(e.t, http.MethodGet, e.URL+"/metrics")
	if response.Status != http.StatusOK {
		e.t.Fatalf("GET /metrics returned %d: %s", response.Status, response.Body)
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(response.Body))
	requireNoError(e.t, err)
	samples, err := expfmt.ExtractSamples(&expfmt.DecodeOptions{}, slices.Collect(maps.Values(families))...)
	requireNoError(e.t, err)
	return Samples(samples)
}
