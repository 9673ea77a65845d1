//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"time"

	"retry-exporter/e2e/harness"
	"retry-exporter/metrics"
	"retry-exporter/parsers/nginx"
)

func startInstalled(t *testing.T, command ...string) *harness.Exporter {
	t.Helper()
	return harness.StartExporter(t, harness.ExporterOptions{Installed: command})
}

// expectSelfContained runs a binary's demo, and has it follow a real nginx.
func expectSelfContained(t *testing.T, binary string) {
	demo := startInstalled(t, binary, "demo")
	for _, source := range []string{"nginx", "envoy", "varnish"} {
		demo.Await(func() error {
			if n, _ := demo.Scrape().Sum(metrics.OriginAttempts, "source="+source); n == 0 {
				return fmt.Errorf("the demo shows no attempt for %s", source)
			}
			return nil
		})
	}
	for _, page := range []string{"/", "/runbooks/RetryStorm"} {
		expectEqual(t, page, http.StatusOK, harness.SendRequest(t, http.MethodGet, demo.URL+page).Status)
	}
	demo.Stop()

	site := startTwoPoolSite(t, harness.MakeTempDir(t), "access_log {{dir}}/retry.log retry;\n")
	exporter := startInstalled(t, binary, "--proxy.config="+site.ConfigPath)
	site.startLoad(t, 400).Wait()
	site.expectCounts(t, exporter)
}

func TestPackageBinaryIsSelfContained(t *testing.T) {
	t.Parallel()
	root := extractDeb(t, runtime.GOARCH)
	binary := root + "/usr/bin/retry-exporter"
	expectContains(t, "--version", harness.RunCommand(t, binary, "--version"), "version "+packagedVersion+" ")
	expectSelfContained(t, binary)
}

func TestPackageFromGoInstallIsSelfContained(t *testing.T) {
	t.Parallel()
	clone, bin := t.TempDir(), t.TempDir()
	harness.RunCommand(t, harness.FindProgram(t, "git", "git"), "clone", "--quiet", "--depth=1", "file://"+harness.GetRepoPath(t, "."), clone)
	commit := strings.TrimSpace(harness.RunCommand(t, "git", "-C", clone, "rev-parse", "HEAD"))
	// -buildvcs=auto is Go's default, which a machine's settings may change.
	harness.RunCommand(t, "env", "GOBIN="+bin, "GOFLAGS=-buildvcs=auto", "go", "install", "-C", clone, "./cmd/retry-exporter")
	if err := os.RemoveAll(clone); err != nil {
		t.Fatal(err)
	}
	binary := bin + "/retry-exporter"
	expectContains(t, "--version", harness.RunCommand(t, binary, "--version"), "version v", commit)
	expectSelfContained(t, binary)
}

func TestPackageScriptsRunFromInstalledPaths(t *testing.T) {
	t.Parallel()
	root := extractDeb(t, runtime.GOARCH)
	expectContains(t, "completions", harness.RunCommand(t, "bash", "-c",
		`source "$1/usr/share/bash-completion/completions/retry-exporter"
		COMP_WORDS=("$1/usr/bin/retry-exporter" analyze --pro) COMP_CWORD=2
		_retry-exporter_bash_autocomplete && echo "${COMPREPLY[@]}"`, "bash", root), "--proxy --proxy.config\n")

	harness.RunCommand(t, harness.FindProgram(t, "promtool", "prometheus"), "check", "rules", root+"/usr/share/retry-exporter/rules/retry-exporter.rules.yml")
}

func TestPackageUnitVerifies(t *testing.T) {
	t.Parallel()
	root := extractDeb(t, runtime.GOARCH)
	unit := harness.WriteFile(t, filepath.Join(t.TempDir(), filepath.Base(packagedUnit)),
		strings.ReplaceAll(harness.ReadFile(t, root+packagedUnit), "=/usr/bin/", "="+root+"/usr/bin/"))
	analyze := harness.FindProgram(t, "systemd-analyze", "systemd")
	// A misspelt key is only a warning.
	if out, err := exec.Command(analyze, "verify", unit).CombinedOutput(); err != nil || strings.Contains(string(out), "retry-exporter") {
		t.Errorf("systemd-analyze verify: %v\n%s", err, out)
	}
	harness.RunCommand(t, analyze, "security", "--offline=true", "--threshold=20", unit)
}

// readUnitValues returns the values of a key of the unit, with its paths under root.
func readUnitValues(t *testing.T, root, key string) (values []string) {
	t.Helper()
	paths := strings.NewReplacer("/usr/bin/", root+"/usr/bin/", "/etc/", root+"/etc/", " $ARGS", "")
	for _, m := range regexp.MustCompile(`(?m)^`+key+`=(.*)$`).FindAllStringSubmatch(harness.ReadFile(t, root+packagedUnit), -1) {
		values = append(values, paths.Replace(m[1]))
	}
	return values
}

func reloadUnit(t *testing.T, root string, pid int) error {
	t.Helper()
	cmd := exec.Command("sh", "-ec", strings.Join(readUnitValues(t, root, "ExecReload"), "\n"))
	cmd.Env = []string{fmt.Sprint("MAINPID=", pid)}
	return cmd.Run()
}

// getNginxTempPaths returns the directives that keep nginx's temporary files in {{dir}}.
func getNginxTempPaths() string {
	_, tempPaths, _ := strings.Cut(strings.TrimSuffix(harness.BuildNginxConfig(""), "}\n"), "http {")
	return tempPaths
}

// buildStockNginxConfig returns Debian's nginx.conf with its paths under root, and one site
// on an origin instead of the default site.
func buildStockNginxConfig(t *testing.T, root string, origin *harness.Origin) string {
	for _, dir := range []string{"/etc/nginx/conf.d", "/var/log/nginx"} {
		harness.RunCommand(t, "mkdir", "-p", root+dir)
	}
	stock := regexp.MustCompile(`(?m)^(user|pid|error_log|worker_processes) .*$`).ReplaceAllString(harness.ReadFile(t, "/etc/nginx/nginx.conf"), "")
	return strings.NewReplacer("/var/log/", root+"/var/log/", "/etc/nginx/conf.d", root+"/etc/nginx/conf.d",
		"include /etc/nginx/modules-enabled/*.conf;", "",
		"include /etc/nginx/sites-enabled/*;", getNginxTempPaths()+formatUpstreamBlock("app", origin)+
			"server { listen {{listen}}; location / { proxy_pass http://app; proxy_next_upstream http_503; } }").Replace(stock)
}

// startRetriedOrigin starts two hosts that fail each request's first try.
func startRetriedOrigin(t *testing.T) *harness.Origin {
	return harness.StartOrigin(t, harness.OriginOptions{Hosts: 2, Behaviour: func(d harness.Delivery) harness.Reply {
		if d.Try == 1 {
			return harness.Reply{Status: http.StatusServiceUnavailable}
		}
		return harness.Reply{}
	}})
}

// expectOriginCounts waits until an exporter reports the attempts and retries in got.
func expectOriginCounts(t *testing.T, exporter *harness.Exporter, got harness.Deliveries, labels ...string) {
	t.Helper()
	if got.Retries() == 0 {
		t.Fatal("the origin received no retry")
	}
	harness.WaitUntil(t, 30*time.Second, func() error {
		scrape := exporter.Scrape()
		return errors.Join(scrape.Expect(0, metrics.ParseErrors),
			scrape.Expect(got.Attempts(), metrics.OriginAttempts, labels...),
			scrape.Expect(got.Retries(), metrics.OriginRetries, labels...))
	})
}

func sendRequests(t *testing.T, url string, total int) {
	harness.StartLoad(t, harness.LoadOptions{URL: url, Rate: 200, Total: total}).Wait()
}

// This follows docs/install.md: start on the stock log, add the retry log, reload.
func TestPackageOnStockDebianNginx(t *testing.T) {
	t.Parallel()
	root, origin := extractDeb(t, runtime.GOARCH), startRetriedOrigin(t)
	installFile := func(from, to string) {
		harness.WriteFile(t, root+to, strings.NewReplacer(" /etc/", " "+root+"/etc/", " /var/", " "+root+"/var/").Replace(harness.ReadFile(t, root+from)))
	}
	installFile(packagedConfig, packagedConfig)
	config := buildStockNginxConfig(t, root, origin)
	site := harness.StartNginx(t, harness.NginxOptions{Dir: root + "/etc/nginx", Config: config})
	exporter := startInstalled(t, strings.Fields(readUnitValues(t, root, "ExecStart")[0])...)
	sendRequests(t, site.URL, 10)
	exporter.Await(func() error { return exporter.Scrape().Expect(10, metrics.EdgeRequests) })

	installFile("/usr/share/retry-exporter/nginx/retry-log.conf", "/etc/nginx/conf.d/retry-log.conf")
	expectContains(t, "retry-log.conf", harness.ReadFile(t, root+"/etc/nginx/conf.d/retry-log.conf"), "'"+nginx.RecommendedText+"'")
	site.Reload(config)
	if err := reloadUnit(t, root, exporter.PID()); err != nil {
		t.Fatal(err)
	}
	exporter.Await(func() error { return exporter.Scrape().Expect(1, metrics.SignalAvailable, "signal=retries") })
	reloaded := time.Now()
	sendRequests(t, site.URL, 20)
	expectOriginCounts(t, exporter, origin.Deliveries().Since(reloaded), "origin=app")

	harness.WriteFile(t, root+packagedConfig, "sauces: []\n")
	if reloadUnit(t, root, exporter.PID()) == nil {
		t.Error("a reload with a bad config succeeds")
	}
}

// On RPM systems no group may read the logs. Here not even their owner may.
func TestPackageUnitCapabilityReadsRestrictedLogs(t *testing.T) {
	t.Parallel()
	root, origin, dir := extractDeb(t, runtime.GOARCH), startRetriedOrigin(t), harness.MakeTempDir(t)
	site := harness.StartNginx(t, harness.NginxOptions{Config: harness.BuildNginxConfig(
		readRepoFile(t, "deploy/package/retry-log.conf", "/var/log/nginx", dir) + formatUpstreamBlock("app", origin) +
			"server { listen {{listen}}; location / { proxy_pass http://app; proxy_next_upstream http_503; } }")})
	harness.RunCommand(t, "chmod", "0", dir+"/retry.log", dir)
	t.Cleanup(func() { harness.RunCommand(t, "chmod", "700", dir) })

	startWithCapabilities := func(capabilities string) *harness.Exporter {
		return startInstalled(t, harness.FindProgram(t, "unshare", "util-linux"), "--map-root-user",
			harness.FindProgram(t, "setpriv", "util-linux"), "--securebits=+noroot", "--inh-caps="+capabilities, "--ambient-caps="+capabilities,
			root+"/usr/bin/retry-exporter", "--format=nginx-retry", dir+"/*.log")
	}
	granted := strings.ToLower(strings.TrimPrefix(readUnitValues(t, root, "AmbientCapabilities")[0], "CAP_"))
	withCapability, withoutCapability := startWithCapabilities("+"+granted), startWithCapabilities("-all")
	sendRequests(t, site.URL, 20)
	expectOriginCounts(t, withCapability, origin.Deliveries())
	if err := withoutCapability.Scrape().Expect(0, metrics.OpenInputs); err != nil {
		t.Errorf("without the capability: %v", err)
	}
}
