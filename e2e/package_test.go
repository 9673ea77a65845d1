//go:build e2e

package e2e

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"retry-exporter/e2e/harness"
)

const (
	packagedVersion = "1.2.3-rc1"
	packagedConfig  = "/etc/retry-exporter/config.yml"
	packagedUnit    = "/usr/lib/systemd/system/retry-exporter.service"
)

var packaging struct {
	sync.Mutex
	done bool
}

// findBuiltPackage returns the one file that matches a pattern, of those that
// `make package` writes once per test run.
func findBuiltPackage(t *testing.T, pattern string) string {
	t.Helper()
	dist := harness.GetRepoPath(t, ".tools/e2e/dist")
	packaging.Lock()
	defer packaging.Unlock()
	if !packaging.done {
		harness.RunCommand(t, "rm", "-rf", dist)
		harness.RunCommand(t, harness.FindProgram(t, "make", "make"), "-C", harness.GetRepoPath(t, "."), "package", "VERSION="+packagedVersion, "DIST="+dist)
		packaging.done = true
	}
	found, _ := filepath.Glob(filepath.Join(dist, pattern))
	if len(found) != 1 {
		t.Fatalf("%s matches %q, expected one package", pattern, found)
	}
	return found[0]
}

// extractDeb returns a directory that contains the files of an architecture's .deb.
func extractDeb(t *testing.T, arch string) string {
	t.Helper()
	root := harness.MakeTempDir(t)
	harness.RunCommand(t, harness.FindProgram(t, "dpkg-deb", "dpkg"), "--extract", findBuiltPackage(t, "*_"+arch+".deb"), root)
	return root
}

func expectContains(t *testing.T, description, got string, substrings ...string) {
	t.Helper()
	for _, expected := range substrings {
		if !strings.Contains(got, expected) {
			t.Errorf("%s does not contain %q:\n%s", description, expected, got)
		}
	}
}

func expectEqual[T any](t *testing.T, description string, expected, got T) {
	t.Helper()
	if diff := cmp.Diff(expected, got); diff != "" {
		t.Errorf("%s (-expected +got):\n%s", description, diff)
	}
}

// globRepoFiles returns the files that match a pattern from the repository's root.
func globRepoFiles(t *testing.T, pattern string) []string {
	t.Helper()
	files, _ := filepath.Glob(harness.GetRepoPath(t, pattern))
	if len(files) == 0 {
		t.Fatalf("nothing matches %s", pattern)
	}
	return files
}

// listPackagedCopies maps each path that a package copies from the repository to its source.
func listPackagedCopies(t *testing.T) map[string]string {
	copies := map[string]string{}
	for _, pattern := range []string{"rules/*.rules.yml", "dashboards/*.json", "runbooks/*.md"} {
		for _, file := range globRepoFiles(t, pattern) {
			copies[filepath.Join("/usr/share/retry-exporter", filepath.Dir(pattern), filepath.Base(file))] = file
		}
	}
	return copies
}

func TestPackageDebs(t *testing.T) {
	t.Parallel()
	for arch, machine := range map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64} {
		expectContains(t, arch+" control", harness.RunCommand(t, "dpkg-deb", "--field", findBuiltPackage(t, "*_"+arch+".deb")),
			"Version: 1.2.3~rc1\n", "Architecture: "+arch+"\n")
		root := extractDeb(t, arch)
		for path, source := range listPackagedCopies(t) {
			expectEqual(t, path, harness.ReadFile(t, source), harness.ReadFile(t, root+path))
		}
		binary, err := elf.Open(root + "/usr/bin/retry-exporter")
		if err != nil {
			t.Fatal(err)
		}
		if binary.Machine != machine || binary.Section(".interp") != nil {
			t.Errorf("%s: expected a static binary for %v, got one for %v", arch, machine, binary.Machine)
		}
		binary.Close()
	}
}

func TestPackageRPMs(t *testing.T) {
	t.Parallel()
	for _, arch := range []string{"x86_64", "aarch64"} {
		runRPM := func(args ...string) string {
			return harness.RunCommand(t, harness.FindProgram(t, "rpm", "rpm"), append(args, "--dbpath", t.TempDir(), findBuiltPackage(t, "*."+arch+".rpm"))...)
		}
		expectContains(t, arch+" digests", runRPM("--checksig"), "digests OK")
		expectEqual(t, "name", "retry-exporter 1.2.3~rc1 "+arch, runRPM("-qp", "--qf", "%{NAME} %{VERSION} %{ARCH}"))
		expectContains(t, "scripts", runRPM("-qp", "--scripts"), "try-restart", "disable --now")

		// The flags cn mark a config file that an upgrade does not replace.
		files := runRPM("-qp", "--qf", "[%{FILEMODES:perms} %{FILEUSERNAME} %{FILEFLAGS:fflags} %{FILENAMES}\n]")
		expectContains(t, arch+" files", files,
			"-rwxr-xr-x root  /usr/bin/retry-exporter\n",
			"-rw-r--r-- root cn "+packagedConfig+"\n",
			"-rw-r--r-- root cn /etc/default/retry-exporter\n",
			"-rw-r--r-- root  "+packagedUnit+"\n",
			"-rw-r--r-- root  /usr/share/bash-completion/completions/retry-exporter\n",
			"-rw-r--r-- root  /usr/share/zsh/site-functions/_retry-exporter\n")
		for path := range listPackagedCopies(t) {
			expectContains(t, arch+" files", files, " "+path+"\n", "drwxr-xr-x root  "+filepath.Dir(path)+"\n")
		}
	}
}

func TestPackageUpgradeKeepsTheConfig(t *testing.T) {
	t.Parallel()
	deb, root := findBuiltPackage(t, "*_amd64.deb"), t.TempDir()
	harness.WriteFile(t, root+"/var/lib/dpkg/status", "")
	runDpkg := func(args ...string) {
		cmd := exec.Command("dpkg", append([]string{"--root=" + root, "--log=/dev/null",
			"--force-script-chrootless,not-root,architecture,bad-path"}, args...)...)
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", cmd, err, out)
		}
	}
	runDpkg("--install", deb)
	edited := []string{root + packagedConfig, root + "/etc/default/retry-exporter"}
	for _, path := range edited {
		harness.WriteFile(t, path, "# mine\n")
	}

	for _, step := range [][]string{{"--install", deb}, {"--remove", "retry-exporter"}} {
		runDpkg(step...)
		for _, path := range edited {
			expectEqual(t, path+" after "+step[0], "# mine\n", harness.ReadFile(t, path))
		}
	}
	runDpkg("--purge", "retry-exporter")
	for _, path := range []string{"/etc/retry-exporter", "/usr/share/retry-exporter"} {
		if _, err := os.Stat(root + path); err == nil {
			t.Errorf("a purge left %s", path)
		}
	}
}
