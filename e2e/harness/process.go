//go:build e2e

package harness

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// Process is a program that a test started.
type Process struct {
	t       testing.TB
	name    string
	cmd     *exec.Cmd
	logPath string
	exited  chan struct{}
}

// StartProcess starts cmd and stops it when the test ends. Its stdout and stderr,
// unless cmd redirects them, are kept for Output.
func StartProcess(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	log, err := os.Create(filepath.Join(MakeTempDir(t), "output"))
	requireNoError(t, err)
	defer log.Close()
	if cmd.Stdout == nil {
		cmd.Stdout = log
	}
	if cmd.Stderr == nil {
		cmd.Stderr = log
	}
	cmd.Env = append(cmd.Environ(), "XDG_STATE_HOME="+GetStateHome(t))
	// Pdeathsig covers a test binary that panics or times out, and runs no cleanups.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGTERM}
	cmd.WaitDelay = time.Second
	requireNoError(t, cmd.Start())

	p := &Process{t: t, name: filepath.Base(cmd.Path), cmd: cmd, logPath: log.Name(), exited: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // The exit code is read from ProcessState.
		close(p.exited)
	}()
	t.Cleanup(func() {
		p.Stop()
		if t.Failed() {
			t.Logf("the end of the log of %s:\n%s", p.name, getLastLines(p.Output(), 40))
		}
	})
	return p
}

var stateHomes sync.Map

// GetStateHome returns the $XDG_STATE_HOME that the processes of one test share.
func GetStateHome(t testing.TB) string {
	directory, _ := stateHomes.LoadOrStore(t, MakeTempDir(t))
	return directory.(string)
}

// RunCommand runs a program to completion and returns its stdout. Any exit code but 0 fails the test.
func RunCommand(t testing.TB, program string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.Command(program, args...)
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, stdout, &stderr)
	}
	return string(stdout)
}

// PID returns the process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Output returns what the process has printed so far.
func (p *Process) Output() string {
	p.t.Helper()
	return ReadFile(p.t, p.logPath)
}

// Signal sends a signal to the process.
func (p *Process) Signal(signal os.Signal) {
	p.t.Helper()
	requireNoError(p.t, p.cmd.Process.Signal(signal))
}

// Wait waits for the process to end, and returns its exit code: -1 if a signal ended it.
func (p *Process) Wait(timeout time.Duration) int {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(timeout):
		p.t.Fatalf("%s is still running after %s", p.name, timeout)
	}
	return p.cmd.ProcessState.ExitCode()
}

// Stop ends the process with SIGTERM, or its whole group with SIGKILL if that
// takes too long. It has no effect on a process that has exited.
func (p *Process) Stop() {
	_ = p.cmd.Process.Signal(syscall.SIGTERM) // Fails only if it has ended.
	select {
	case <-p.exited:
	case <-time.After(10 * time.Second):
		_ = syscall.Kill(-p.PID(), syscall.SIGKILL)
		<-p.exited
	}
}

// Await polls ready until it returns nil, and fails immediately if the process ends first.
func (p *Process) Await(ready func() error) {
	p.t.Helper()
	WaitUntil(p.t, waitTimeout, func() error {
		p.t.Helper()
		err := ready()
		select {
		case <-p.exited:
			if err != nil {
				p.t.Fatalf("%s ended (%s) before it was ready: %v", p.name, p.cmd.ProcessState, err)
			}
		default:
		}
		return err
	})
}

// awaitOutput waits until the process has printed text at least n times.
func (p *Process) awaitOutput(text string, n int) {
	p.t.Helper()
	p.Await(func() error {
		if strings.Count(p.Output(), text) < n {
			return fmt.Errorf("%s has not printed %q", p.name, text)
		}
		return nil
	})
}

// awaitOK waits until a GET of url returns 200.
func (p *Process) awaitOK(url string) {
	p.t.Helper()
	p.Await(func() error {
		request, err := http.NewRequest(http.MethodGet, url, nil)
		requireNoError(p.t, err)
		response, err := roundTrip(request, waitTimeout)
		if err == nil && response.Status != http.StatusOK {
			return fmt.Errorf("GET %s returned %d", url, response.Status)
		}
		return err
	})
}

func getLastLines(text string, n int) string {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	return strings.Join(lines[max(0, len(lines)-n):], "\n")
}
