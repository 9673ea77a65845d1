//go:build e2e

package e2e

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"retry-exporter/e2e/harness"
)

// runbookCommandPattern matches a command with an option or a path, on a line of its own or in backticks.
var runbookCommandPattern = regexp.MustCompile("(?m)(?:^|`)retry-exporter ([a-z][^`\n]* [-/][^`\n]*)")

// listRunbookCommands returns the distinct arguments of the runbooks' commands, by the proxy that they name.
func listRunbookCommands(t *testing.T) map[string][]string {
	t.Helper()
	commands := map[string][]string{}
	for _, path := range globRepoFiles(t, "runbooks/*.md") {
		for _, match := range runbookCommandPattern.FindAllStringSubmatch(harness.ReadFile(t, path), -1) {
			_, rest, _ := strings.Cut(match[1], "--proxy=")
			proxyName, _, _ := strings.Cut(rest, " ")
			if proxyName = cmp.Or(proxyName, "nginx"); !slices.Contains(commands[proxyName], match[1]) {
				commands[proxyName] = append(commands[proxyName], match[1])
			}
		}
	}
	return commands
}

// runbookProxy is a proxy with traffic to the origin "app", and the test's value for each placeholder.
type runbookProxy struct {
	*mitigator
	replacements []string
}

var runbookProxies = map[string]func(*testing.T, probedOrigin) runbookProxy{
	"nginx": func(t *testing.T, origin probedOrigin) runbookProxy {
		p := startMitigatedNginx(t, origin, harness.NginxOptions{Config: buildSafeNginxConfig(t, origin.Addrs)})
		p.startTraffic()
		return runbookProxy{p.mitigator, []string{
			"'HOST'", origin.Addrs[1], "/var/log/nginx/retry.log", p.log, "/etc/nginx/nginx.conf", filepath.Join(filepath.Dir(p.log), "nginx.conf"),
		}}
	},
	"varnish": func(t *testing.T, origin probedOrigin) runbookProxy {
		varnish := harness.StartVarnish(t, harness.VarnishOptions{VCL: buildSafeVCL(t, origin.Addrs)})
		p := newMitigatedVarnish(t, origin, varnish)
		p.startTraffic()
		return runbookProxy{p.mitigator, []string{"'HOST'", "app2", "/etc/varnish/default.vcl", varnish.VCLPath}}
	},
	"haproxy": startRunbookHAProxy,
	"envoy": func(t *testing.T, _ probedOrigin) runbookProxy {
		command := (&mockEnvoy{admin: map[string]string{}}).newMitigator(t)
		command.metrics = harness.StartExporter(t, harness.ExporterOptions{Args: []string{"run", "--proxy=envoy", "-"}, Stdin: startEnvoyLog(t)}).URL + "/metrics"
		return runbookProxy{command, []string{"/etc/envoy/envoy.yaml", harness.GetRepoPath(t, "deploy/envoy/envoy.yaml")}}
	},
}

func (p mitigatedProxy) startTraffic() {
	p.startExporter()
	harness.StartLoad(p.t, harness.LoadOptions{URL: p.url, Rate: 40, Prepare: setHost("app")}).AwaitResults(40)
}

// startEnvoyLog returns a pipe with 40 successful requests a second, in Envoy's default format.
func startEnvoyLog(t *testing.T) io.Reader {
	t.Helper()
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { reader.Close() })
	go func() {
		defer writer.Close()
		for now := range time.Tick(25 * time.Millisecond) {
			if _, err := fmt.Fprintf(writer, `[%s] "GET / HTTP/1.1" 200 - 0 0 10 9 "-" "curl" "-" "app" "192.0.2.21:8080"`+"\n",
				now.UTC().Format("2006-01-02T15:04:05.000Z")); err != nil {
				return
			}
		}
	}()
	return reader
}

func TestMitigateRunsEachRunbookCommand(t *testing.T) {
	t.Parallel()
	installDirectory := harness.MakeTempDir(t)
	harness.RunCommand(t, "env", "GOBIN="+installDirectory, "go", "install", "-C", harness.GetRepoPath(t, "."), "./cmd/retry-exporter")
	commands := listRunbookCommands(t)
	if len(commands) != len(runbookProxies) {
		t.Fatalf("the runbooks have commands for %d proxies, expected %d", len(commands), len(runbookProxies))
	}
	for proxyName, start := range runbookProxies {
		t.Run(proxyName, func(t *testing.T) {
			t.Parallel()
			p := start(t, startProbedOrigin(t, 0, newConstantBehaviour(harness.Reply{Delay: 10 * time.Millisecond})))
			p.binary = filepath.Join(installDirectory, "retry-exporter")
			for _, command := range commands[proxyName] {
				args := strings.Fields(strings.NewReplacer(append(p.replacements, "'ORIGIN'", "app")...).Replace(command))
				if i := slices.IndexFunc(args, regexp.MustCompile(`(^|=)/(etc|var|usr|run)/`).MatchString); i >= 0 {
					t.Fatalf("retry-exporter %s: the test has no replacement for %s", command, args[i])
				}
				if args[0] == "mitigate" {
					args = append(append(args, p.listTargetOptions()...), "--hold=1ms")
				}
				cmd := exec.Command(p.binary, args...)
				cmd.Dir = t.TempDir()
				output, err := cmd.CombinedOutput()
				if err != nil || slices.Contains(args, "--apply") && args[1] != "restore" && !strings.Contains(string(output), "verified") {
					t.Errorf("retry-exporter %s: %v\n%s", command, err, output)
				}
				p.expectOutput("restore --apply", 0, "")
			}
			t.Logf("ran %d commands", len(commands[proxyName]))
		})
	}
}

func TestMitigateRunbooksNameNoFileOfTheRepository(t *testing.T) {
	t.Parallel()
	repositoryPath := regexp.MustCompile(`(^|[^\w/])(\.\./|(docs|deploy|runbooks|rules|dashboards)/)|\w\.sh\b|/usr/share/`)
	for _, path := range globRepoFiles(t, "runbooks/*.md") {
		for line := range strings.Lines(harness.ReadFile(t, path)) {
			if repositoryPath.MatchString(line) {
				t.Errorf("%s names a file that go install does not provide: %s", filepath.Base(path), line)
			}
		}
	}
}
