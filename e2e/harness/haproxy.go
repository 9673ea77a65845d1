//go:build e2e

package harness

import (
	"io"
	"net"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// HAProxy is a running HAProxy. Its Output has its own messages, and any log to stderr.
type HAProxy struct {
	*Process
	URL        string
	Dir        string
	ConfigPath string
	// SocketPath is its runtime socket.
	SocketPath string
}

// StartHAProxy starts HAProxy and waits until its runtime socket answers. In config, {{listen}}
// stands for the address of HAProxy.URL, and {{dir}} for HAProxy.Dir. Its stdout is {{dir}}/stdout.log.
func StartHAProxy(t testing.TB, config string) *HAProxy {
	t.Helper()
	addr, directory := ReserveAddr(t), MakeTempDir(t)
	h := &HAProxy{URL: "http://" + addr, Dir: directory, SocketPath: filepath.Join(directory, "admin.sock")}
	config = "global\n  maxconn 2000\n  stats socket " + h.SocketPath + " level admin\n" + config + "\n"
	h.ConfigPath = WriteFile(t, filepath.Join(directory, "haproxy.cfg"), strings.NewReplacer("{{listen}}", addr, "{{dir}}", directory).Replace(config))
	h.Process = StartProcess(t, exec.Command("sh", "-c", `exec "$0" -db -f "$1" >>"$2"`,
		FindProgram(t, "haproxy", "haproxy"), h.ConfigPath, WriteFile(t, filepath.Join(directory, "stdout.log"), "")))
	h.Await(func() error {
		_, err := h.sendCommand("show info")
		return err
	})
	return h
}

// RunRuntimeCommand returns the runtime socket's response to command.
func (h *HAProxy) RunRuntimeCommand(command string) string {
	h.t.Helper()
	response, err := h.sendCommand(command)
	requireNoError(h.t, err)
	return response
}

func (h *HAProxy) sendCommand(command string) (string, error) {
	connection, err := net.Dial("unix", h.SocketPath)
	if err != nil {
		return "", err
	}
	defer connection.Close()
	if _, err := io.WriteString(connection, command+"\n"); err != nil {
		return "", err
	}
	response, err := io.ReadAll(connection)
	return string(response), err
}
