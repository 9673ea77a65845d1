//go:build e2e

package e2e

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/bmatcuk/doublestar/v4"

	"retry-exporter/e2e/harness"
	"retry-exporter/metrics"
)

type composeService struct {
	Command     []string
	Environment map[string]string
	Ports       []struct {
		HostIP string `yaml:"host_ip"`
	}
	Volumes []struct{ Type, Source, Target string }
}

func loadComposeServices(t *testing.T) map[string]composeService {
	rendered := harness.RunCommand(t, findCondaProgram(t, "docker-compose", "docker-compose"), "--file", harness.GetRepoPath(t, "deploy/compose/compose.yaml"), "config")
	return decodeYAML[struct{ Services map[string]composeService }](t, rendered)[0].Services
}

// copyMounts copies what a service mounts into a new directory, and returns its path.
func (s composeService) copyMounts(t *testing.T, edits *strings.Replacer) string {
	root := harness.MakeTempDir(t)
	for _, v := range s.Volumes {
		if v.Type != "bind" {
			continue
		}
		if info, err := os.Stat(v.Source); err != nil || !info.IsDir() {
			harness.WriteFile(t, root+v.Target, edits.Replace(harness.ReadFile(t, v.Source)))
		} else if err := os.CopyFS(root+v.Target, os.DirFS(v.Source)); err != nil {
			t.Fatal(err)
		}
	}
	return root
}

func TestDeployComposeProvisionsPrometheusAndGrafana(t *testing.T) {
	t.Parallel()
	services, unchanged := loadComposeServices(t), strings.NewReplacer()
	for name, service := range services {
		for _, port := range service.Ports {
			expectEqual(t, name+"'s address", "127.0.0.1", port.HostIP)
		}
	}
	expectContains(t, "promtool", harness.RunCommand(t, harness.FindProgram(t, "promtool", "prometheus"), "check", "config",
		services["prometheus"].copyMounts(t, unchanged)+"/etc/prometheus/prometheus.yml"), "1 rule files found")

	grafana := services["grafana"].copyMounts(t, unchanged)
	type provisioning struct {
		Providers []struct{ Options struct{ Path string } }
	}
	dashboardDirectory := decodeYAML[provisioning](t, harness.ReadFile(t, grafana+"/etc/grafana/provisioning/dashboards/retry-exporter.yml"))[0].Providers[0].Options.Path
	// Grafana loads every JSON file, at any depth, as a dashboard.
	found, _ := doublestar.FilepathGlob(grafana + dashboardDirectory + "/**/*.json")
	expectEqual(t, "dashboards in "+dashboardDirectory, len(globRepoFiles(t, "dashboards/*.json")), len(found))
	if home := services["grafana"].Environment["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]; !slices.Contains(found, grafana+home) {
		t.Errorf("the home dashboard %s is not mounted", home)
	}
}

func TestDeployComposePagesOnAStorm(t *testing.T) {
	t.Parallel()
	services, edge := loadComposeServices(t), harness.ReserveAddr(t)
	logs := harness.MakeTempDir(t)
	edits := strings.NewReplacer("listen 8080", "listen "+edge, "127.0.0.1:8081", harness.ReserveAddr(t), "127.0.0.1:8082", harness.ReserveAddr(t),
		"/var/log/nginx", logs, "\nhttp {", "\nhttp {"+strings.ReplaceAll(getNginxTempPaths(), "{{dir}}", logs))

	dir := services["nginx"].copyMounts(t, edits) + "/etc/nginx"
	site := harness.StartNginx(t, harness.NginxOptions{Dir: dir, Config: harness.ReadFile(t, dir+"/nginx.conf")})
	harness.RunCommand(t, site.Command[0], append([]string{"-t"}, site.Command[1:]...)...)
	command := strings.ReplaceAll(strings.Join(services["exporter"].Command, " "), "/etc/", services["exporter"].copyMounts(t, edits)+"/etc/")
	exporter := harness.StartExporter(t, harness.ExporterOptions{Args: strings.Fields(command)})
	prometheus := harness.StartPrometheus(t, harness.PrometheusOptions{
		Targets: []string{exporter.Addr}, RuleFiles: []string{getCommittedRulesPath(t)},
	})

	load := harness.StartLoad(t, harness.LoadOptions{URL: "http://" + edge, Rate: 50, Prepare: func(_, _ int, r *http.Request) { r.URL.Path = "/storm" }})
	harness.WaitUntil(t, 2*time.Minute, func() error {
		if len(prometheus.ListFiring("RetryStorm", "severity=critical", "origin=app")) == 0 {
			return errors.New("RetryStorm does not page")
		}
		return nil
	})
	sent := len(load.Stop())
	exporter.Await(func() error { return exporter.Scrape().Expect(sent, metrics.EdgeRequests) })
}

// The build step runs on the files that .dockerignore does not exclude.
func TestDeployDockerfileBuilds(t *testing.T) {
	t.Parallel()
	repo, context, out := harness.GetRepoPath(t, "."), t.TempDir(), t.TempDir()
	ignored := strings.Fields(readRepoFile(t, ".dockerignore"))
	for file := range strings.Lines(harness.RunCommand(t, "git", "-C", repo, "ls-files")) {
		file = strings.TrimSpace(file)
		if !slices.ContainsFunc(ignored, func(pattern string) bool { return doublestar.MatchUnvalidated(pattern+"{,/**}", file) }) {
			harness.WriteFile(t, filepath.Join(context, file), harness.ReadFile(t, filepath.Join(repo, file)))
		}
	}
	dockerfile := readRepoFile(t, "Dockerfile", "/out/", out+"/")
	build := regexp.MustCompile(`(?m)^RUN (.*go build.*)$`).FindStringSubmatch(dockerfile)[1]
	harness.RunCommand(t, "env", "--chdir="+context, "VERSION=4.5.6", "sh", "-c", build)
	expectContains(t, "--version", harness.RunCommand(t, out+"/retry-exporter", "--version"), "version 4.5.6 ")

	goVersion := regexp.MustCompile(`(?m)^go (\d+\.\d+)`).FindStringSubmatch(readRepoFile(t, "go.mod"))[1]
	expectContains(t, "Dockerfile", dockerfile, "golang:"+goVersion+" ")
}
