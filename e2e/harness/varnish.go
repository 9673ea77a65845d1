//go:build e2e

package harness

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// VarnishOptions describe a Varnish.
type VarnishOptions struct {
	VCL    string
	Params []string // Each as for varnishd -p, such as "max_retries=2".
}

// Varnish is a running varnishd.
type Varnish struct {
	*Process
	Addr    string
	URL     string
	Name    string // For the -n of Varnish's tools.
	VCLPath string
}

// FormatVarnishBackend declares a backend at addr. Attributes are VCL, such as ".max_connections = 2;".
func FormatVarnishBackend(name, addr string, attributes ...string) string {
	host, port, _ := net.SplitHostPort(addr) // varnishd reports a bad address.
	return fmt.Sprintf("backend %s { .host = %q; .port = %q; %s }\n", name, host, port, strings.Join(attributes, " "))
}

// StartVarnish starts varnishd and waits until it serves. It sends no request.
func StartVarnish(t testing.TB, options VarnishOptions) *Varnish {
	t.Helper()
	dir := MakeTempDir(t)
	v := &Varnish{Addr: ReserveAddr(t), Name: filepath.Join(dir, "varnish")}
	v.URL = "http://" + v.Addr
	v.VCLPath = WriteFile(t, filepath.Join(dir, "default.vcl"), options.VCL)
	// With no jail, it runs the same for root as for anyone else.
	args := []string{"-j", "none", "-F", "-n", v.Name, "-a", v.Addr, "-T", "127.0.0.1:0", "-f", v.VCLPath, "-s", "malloc,64m"}
	for _, param := range options.Params {
		args = append(args, "-p", param)
	}
	v.Process = StartProcess(t, exec.Command(FindProgram(t, "varnishd", "varnish"), args...))
	v.awaitOutput("Child starts", 1)
	v.RunAdmin("ping")
	return v
}

// RunAdmin runs a varnishadm command and returns its output.
func (v *Varnish) RunAdmin(args ...string) string {
	v.t.Helper()
	return RunCommand(v.t, FindProgram(v.t, "varnishadm", "varnish"), append([]string{"-n", v.Name, "-t", "60"}, args...)...)
}

// LogToFile starts a tool, varnishncsa or varnishlog, that appends to path.
// Once it returns, the tool sees every new request.
func (v *Varnish) LogToFile(path, tool string, args ...string) *Process {
	v.t.Helper()
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	requireNoError(v.t, err)
	defer file.Close()
	return v.startTool(file, tool, args)
}

// LogToPipe is like LogToFile, and returns a pipe to use as ExporterOptions.Stdin.
// Stopping the tool ends the pipe.
func (v *Varnish) LogToPipe(tool string, args ...string) (*os.File, *Process) {
	v.t.Helper()
	reader, writer, err := os.Pipe()
	requireNoError(v.t, err)
	defer writer.Close()
	v.t.Cleanup(func() { reader.Close() })
	return reader, v.startTool(writer, tool, args)
}

func (v *Varnish) startTool(stdout *os.File, tool string, args []string) *Process {
	v.t.Helper()
	cmd := exec.Command(FindProgram(v.t, tool, "varnish"), append([]string{"-n", v.Name}, args...)...)
	cmd.Stdout = stdout
	p := StartProcess(v.t, cmd)
	// The tools print nothing when they attach, and a probe request would be in
	// the log. A tool that has mapped the shared log and is in the sleeping state is waiting at its end.
	p.Await(func() error {
		proc := fmt.Sprintf("/proc/%d/", p.PID())
		if !strings.Contains(ReadFile(v.t, proc+"maps"), v.Name+"/_.vsm_child/") ||
			!strings.Contains(ReadFile(v.t, proc+"stat"), ") S ") {
			return fmt.Errorf("%s has not attached to the log", tool)
		}
		return nil
	})
	return p
}
