//go:build e2e

// Package harness starts real servers for the end-to-end tests, on Linux.
//
// Everything listens on a free port of 127.0.0.1, is stopped by process id when
// its test ends, and prints its own log if the test failed. Functions and
// methods fail the test instead of returning errors, so call them from the
// test's goroutine.
package harness

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"
)

// waitTimeout bounds every wait for a server. It is long because CI machines are busy.
const waitTimeout = 60 * time.Second

// WaitUntil polls check until it returns nil, and fails the test with its
// last error once the timeout has passed.
func WaitUntil(t testing.TB, timeout time.Duration, check func() error) {
	t.Helper()
	deadline := time.Now().Add(timeout)
	for pollInterval := 10 * time.Millisecond; ; pollInterval = min(2*pollInterval, 250*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("after %s: %v", timeout, err)
		}
		time.Sleep(pollInterval)
	}
}

// FindProgram returns the path of a program on PATH or in /usr/sbin. If there is
// none, it fails the test and names the Debian package to install.
func FindProgram(t testing.TB, name, debianPackage string) string {
	t.Helper()
	for _, candidate := range []string{name, filepath.Join("/usr/sbin", name)} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	t.Fatalf("%s was not found: install it (Debian: apt-get install %s)", name, debianPackage)
	return ""
}

// GetRepoPath returns the absolute form of a path given from the repository's root.
func GetRepoPath(t testing.TB, path string) string {
	t.Helper()
	dir, err := os.Getwd()
	requireNoError(t, err)
	for ; dir != "/"; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "e2e", "harness")); err == nil {
			return filepath.Join(dir, path)
		}
	}
	t.Fatal("the test does not run inside the repository")
	return ""
}

// MakeTempDir is like t.TempDir, but servers that drop privileges can enter it, and its
// path is short enough for a unix socket.
func MakeTempDir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "e2e")
	requireNoError(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	requireNoError(t, os.Chmod(dir, 0o755))
	return dir
}

// WriteFile writes a file that is world-readable, creating its directory if
// necessary, and returns its path.
func WriteFile(t testing.TB, path, text string) string {
	t.Helper()
	requireNoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	requireNoError(t, os.WriteFile(path, []byte(text), 0o644))
	return path
}

// ReadFile returns a file's text.
func ReadFile(t testing.TB, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	requireNoError(t, err)
	return string(text)
}

// ReserveAddr reserves a TCP address on 127.0.0.1 until the test ends. It refuses
// connections until a server listens there, so it also serves as an unreachable host.
//
// The reservation is a socket that is bound and never listens. Linux then assigns
// the port to no other socket, yet lets a server with SO_REUSEADDR bind it by number.
func ReserveAddr(t testing.TB) string {
	t.Helper()
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	requireNoError(t, err)
	t.Cleanup(func() { syscall.Close(fd) })
	requireNoError(t, syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1))
	requireNoError(t, syscall.Bind(fd, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	bound, err := syscall.Getsockname(fd)
	requireNoError(t, err)
	return fmt.Sprintf("127.0.0.1:%d", bound.(*syscall.SockaddrInet4).Port)
}

func requireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
