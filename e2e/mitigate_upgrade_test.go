//go:build e2e

package e2e

import (
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"retry-exporter/e2e/harness"
)

// copyScriptFixture copies what the script of release 0.1.0 left after its steps retries-off,
// serve-stale and cap, and moves the paths in it to the returned directory.
func copyScriptFixture(t *testing.T, proxyName string) string {
	t.Helper()
	directory, fixture := harness.MakeTempDir(t), os.DirFS(filepath.Join("testdata/mitigate-0.1.0", proxyName))
	if err := fs.WalkDir(fixture, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := fs.ReadFile(fixture, path)
		harness.WriteFile(t, filepath.Join(directory, path), strings.ReplaceAll(string(text), "/tmp/storm-fixture/"+proxyName, directory))
		return err
	}); err != nil {
		t.Fatal(err)
	}
	return directory
}

// restoreScriptState restores the state in directory, whose admin file it points at the test's proxy.
func (s *mitigator) restoreScriptState(directory string) {
	s.t.Helper()
	s.stateDirectory = filepath.Join(directory, "state")
	harness.WriteFile(s.t, filepath.Join(s.stateDirectory, "admin"), s.admin+"\n")
	s.expectOutput("status", 0, "Retries: 0% of failures on every origin")
	s.applyStep("restore")
	s.expectOutput("status", 0, "Nothing is in force")
	if _, err := os.Stat(filepath.Join(s.stateDirectory, "deadline")); err == nil {
		s.t.Error("the deadline file remains, so the script's timer would keep running")
	}
}

func TestMitigateRestoresWhatTheScriptSavedOnNginx(t *testing.T) {
	t.Parallel()
	directory := copyScriptFixture(t, "nginx")
	nginx := harness.StartNginx(t, harness.NginxOptions{Dir: directory, Config: harness.ReadFile(t, filepath.Join(directory, "nginx.conf"))})
	newNginxMitigator(t, nginx).restoreScriptState(directory)
	for _, name := range []string{"nginx.conf", "site.conf"} {
		if got, expected := harness.ReadFile(t, filepath.Join(directory, name)), harness.ReadFile(t, filepath.Join(directory, "original", name)); got != expected {
			t.Errorf("%s is\n%q, expected\n%q", name, got, expected)
		}
	}
	if !strings.Contains(nginx.Output(), "reconfiguring") {
		t.Error("nginx was not reloaded")
	}
}

func TestMitigateRestoresWhatTheScriptSavedOnVarnish(t *testing.T) {
	t.Parallel()
	directory := copyScriptFixture(t, "varnish")
	varnish := harness.StartVarnish(t, harness.VarnishOptions{VCL: harness.ReadFile(t, filepath.Join(directory, "default.vcl")), Params: []string{"max_retries=3"}})
	p := newMitigatedVarnish(t, probedOrigin{}, varnish)
	before := p.readSettings()
	name := strings.TrimSpace(harness.ReadFile(t, filepath.Join(directory, "active-vcl-name")))
	varnish.RunAdmin("vcl.load", name, filepath.Join(directory, "state/saved/active.vcl"))
	varnish.RunAdmin("vcl.use", name)
	varnish.RunAdmin("param.set", "max_retries", "0")
	p.restoreScriptState(directory)
	p.expectSettings(before)
}

func TestMitigateRestoresWhatTheScriptSavedOnEnvoy(t *testing.T) {
	t.Parallel()
	directory, envoy := copyScriptFixture(t, "envoy"), &mockEnvoy{}
	if err := json.Unmarshal([]byte(harness.ReadFile(t, filepath.Join(directory, "admin-layer.json"))), &envoy.admin); err != nil {
		t.Fatal(err)
	}
	envoy.newMitigator(t).restoreScriptState(directory)
	envoy.expectAdminLayer(t, map[string]string{mockRetryKey: "50"})
}
