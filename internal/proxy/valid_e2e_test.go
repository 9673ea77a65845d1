//go:build e2e

package proxy_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// TestExamplesAreValid loads the examples and their near misses in the real proxies, so that no
// finding is tested only on an invalid config.
func TestExamplesAreValid(t *testing.T) {
	for _, s := range []suite{nginxSuite, nginxLargePoolSuite, nginxBudgetSuite, vclSuite, haproxySuite} {
		for _, e := range s.examples {
			t.Run(s.name+"/"+string(e.id), func(t *testing.T) {
				t.Parallel()
				config := e.trigger.applyTo(t, s.safeConfig)
				if output, err := validateConfig(t, s.proxyName, config); (err != nil) != e.isInvalid {
					t.Errorf("%q: expected invalid=%v, got %v\n%s", e.trigger, e.isInvalid, err, output)
				}
				if output, err := validateConfig(t, s.proxyName, e.nearMiss.applyTo(t, config)); err != nil {
					t.Errorf("near miss %q: %v\n%s", e.nearMiss, err, output)
				}
			})
		}
	}
}

func validateConfig(t *testing.T, proxyName, config string) ([]byte, error) {
	directory := t.TempDir()
	path := filepath.Join(directory, "config")
	program, args := "varnishd", []string{"-C", "-j", "none", "-n", directory, "-f", path, "-p", "cc_command=exec cc -O0 -w -fpic -shared -o %o %s"}
	switch proxyName {
	case "haproxy":
		program, args = "haproxy", []string{"-c", "-f", path}
	case "nginx":
		program, args = "nginx", []string{"-t", "-p", directory, "-c", path, "-e", "stderr", "-g", "pid nginx.pid; error_log stderr;"}
		localHTTPSettings := "http { access_log off; client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;"
		config = strings.NewReplacer("http {", localHTTPSettings, "server {", "server { listen unix:"+filepath.Join(directory, "s")+";").Replace(config)
	}
	if _, err := exec.LookPath(program); err != nil {
		t.Fatalf("install haproxy, nginx, varnish and varnish-modules: %v", err)
	}
	if err := os.WriteFile(path, []byte(config), 0o644); err != nil {
		t.Fatal(err)
	}
	output, err := exec.Command(program, args...).CombinedOutput()
	return output[max(0, len(output)-1000):], err
}
