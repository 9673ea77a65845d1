//go:build e2e

package harness

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
)

// NginxOptions describe an nginx.
type NginxOptions struct {
	// Config is a whole nginx.conf, usually from BuildNginxConfig, without daemon, pid or user.
	// In it {{listen}} stands for Nginx.Addr and {{dir}} for Nginx.Dir.
	Config string
	Binary string // The default is $NGINX_BIN, or else nginx.
	Dir    string // The default is a new Dir. Pass one that already contains included files.
}

// Nginx is a running nginx. Its Output is its error log.
type Nginx struct {
	*Process
	Addr       string
	URL        string
	Dir        string // The prefix, where relative paths start.
	ConfigPath string

	// Command runs this nginx's binary with its prefix and config. Add -t, -T or -s to it.
	Command []string
}

// BuildNginxConfig builds a complete config around http, the body of an http block. It should
// set access_log, or disable it: the built-in one is outside the test's directory.
func BuildNginxConfig(http string) string {
	return `worker_rlimit_nofile 8192;
events { worker_connections 4096; }
http {
    client_body_temp_path {{dir}}/body_temp;
    proxy_temp_path {{dir}}/proxy_temp;
    fastcgi_temp_path {{dir}}/fastcgi_temp;
    scgi_temp_path {{dir}}/scgi_temp;
    uwsgi_temp_path {{dir}}/uwsgi_temp;
` + http + "\n}\n"
}

// StartNginx starts nginx and waits until it listens. It sends no request.
func StartNginx(t testing.TB, options NginxOptions) *Nginx {
	t.Helper()
	binary := FindProgram(t, cmp.Or(options.Binary, os.Getenv("NGINX_BIN"), "nginx"), "nginx-light")
	n := &Nginx{Addr: ReserveAddr(t), Dir: cmp.Or(options.Dir, MakeTempDir(t))}
	n.URL = "http://" + n.Addr
	n.ConfigPath = WriteFile(t, filepath.Join(n.Dir, "nginx.conf"), n.expandPlaceholders(options.Config))
	n.Command = []string{
		binary, "-p", n.Dir, "-c", n.ConfigPath, "-e", "stderr",
		"-g", "daemon off; pid nginx.pid; error_log stderr notice;" + buildUserDirective(t),
	}
	n.Process = StartProcess(t, exec.Command(binary, n.Command[1:]...))
	n.awaitOutput("start worker process ", 1)
	return n
}

// buildUserDirective returns the directive for the user that root's workers run as. Some builds default to
// the group "nobody", which Debian lacks.
func buildUserDirective(t testing.TB) string {
	t.Helper()
	if os.Geteuid() != 0 {
		return ""
	}
	nobody, err := user.Lookup("nobody")
	requireNoError(t, err)
	group, err := user.LookupGroupId(nobody.Gid)
	requireNoError(t, err)
	return " user nobody " + group.Name + ";"
}

// Reopen makes nginx reopen its logs, as after a rotation, and waits until the
// master and a worker have begun to.
func (n *Nginx) Reopen() {
	n.t.Helper()
	n.signalAndAwait(syscall.SIGUSR1, "reopening logs", 2)
}

// Reload replaces the config, and waits until only the new workers accept connections.
func (n *Nginx) Reload(config string) {
	n.t.Helper()
	WriteFile(n.t, n.ConfigPath, n.expandPlaceholders(config))
	RunCommand(n.t, n.Command[0], append([]string{"-t"}, n.Command[1:]...)...)
	n.signalAndAwait(syscall.SIGHUP, workerGenerationNotice, 1)
	n.AwaitOldWorkerShutdown()
}

// workerGenerationNotice precedes the workers of each loaded config in the error log.
const workerGenerationNotice = "start worker processes"

var workerStartPattern = regexp.MustCompile(`start worker process (\d+)`)

// AwaitOldWorkerShutdown waits until every worker that predates the last reload
// has logged its shutdown, after which it accepts no connection.
func (n *Nginx) AwaitOldWorkerShutdown() {
	n.t.Helper()
	n.Await(func() error {
		log := n.Output()
		beforeReload, _, _ := strings.CutLast(log, workerGenerationNotice)
		for _, match := range workerStartPattern.FindAllStringSubmatch(beforeReload, -1) {
			if pid := match[1]; !regexp.MustCompile(` ` + pid + `#\d+: gracefully shutting down`).MatchString(log) {
				return fmt.Errorf("nginx worker %s has not logged its shutdown", pid)
			}
		}
		return nil
	})
}

func (n *Nginx) signalAndAwait(signal os.Signal, notice string, count int) {
	n.t.Helper()
	before := strings.Count(n.Output(), notice)
	n.Signal(signal)
	n.awaitOutput(notice, before+count)
}

func (n *Nginx) expandPlaceholders(config string) string {
	return strings.NewReplacer("{{listen}}", n.Addr, "{{dir}}", n.Dir).Replace(config)
}
