//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"hash/crc32"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"retry-exporter/e2e/harness"
	"retry-exporter/metrics"
	"retry-exporter/parsers/nginx"
)

func formatUpstreamBlock(name string, origin *harness.Origin) string {
	return fmt.Sprintf("upstream %s { server %s max_fails=0; }\n", name, strings.Join(origin.Addrs, " max_fails=0; server "))
}

// twoPoolSite is a site on two flaky pools. Nginx retries api by itself and cart
// through a named location, and ends both on a static error page.
type twoPoolSite struct {
	*harness.Nginx
	origins map[string]*harness.Origin
}

func startTwoPoolSite(t *testing.T, dir, accessLogs string) twoPoolSite {
	failIntermittently := func(d harness.Delivery) harness.Reply {
		switch hashBucket := crc32.ChecksumIEEE(fmt.Append(nil, d.Path, d.Try)) % 10; {
		case d.Path == "/api/warm" || d.Path == "/cart/warm" || hashBucket >= 4:
			return harness.Reply{}
		case hashBucket == 0:
			return harness.Reply{Reset: true}
		}
		return harness.Reply{Status: http.StatusServiceUnavailable}
	}
	site := twoPoolSite{origins: map[string]*harness.Origin{}}
	var upstreams string
	for _, pool := range []string{"api", "cart"} {
		site.origins[pool] = harness.StartOrigin(t, harness.OriginOptions{Pool: pool, Hosts: 2, Behaviour: failIntermittently})
		upstreams += formatUpstreamBlock(pool, site.origins[pool])
	}
	harness.WriteFile(t, filepath.Join(dir, "sorry.html"), "Sorry")
	site.Nginx = harness.StartNginx(t, harness.NginxOptions{Dir: dir, Config: "worker_processes 2;\n" + harness.BuildNginxConfig(`
		log_format retry '`+nginx.RecommendedText+`';
		log_format retry_json escape=json '`+nginx.RecommendedJSON+`';
		`+accessLogs+upstreams+`
		proxy_intercept_errors on;
		recursive_error_pages on;
		server {
			listen {{listen}};
			error_page 502 503 /sorry.html;
			location = /sorry.html { root {{dir}}; }
			location /api/ { proxy_pass http://api; proxy_next_upstream error http_503; }
			location /cart/ { proxy_pass http://cart; proxy_next_upstream off; error_page 502 503 = @again; }
			location @again { proxy_pass http://cart; proxy_next_upstream off; }
		}`)})
	return site
}

// startLoad sends total requests, or continues until it is stopped if total is 0.
func (s twoPoolSite) startLoad(t *testing.T, total int) *harness.Load {
	return harness.StartLoad(t, harness.LoadOptions{URL: s.URL, Rate: 400, Total: total, Prepare: func(n, _ int, r *http.Request) {
		r.URL.Path = []string{"/api", "/cart"}[n%2] + r.URL.Path
	}})
}

// expectCounts waits until the exporter reports each origin's own counts.
func (s twoPoolSite) expectCounts(t *testing.T, exporter *harness.Exporter) {
	t.Helper()
	harness.WaitUntil(t, 20*time.Second, func() error {
		scrape := exporter.Scrape()
		errs := []error{scrape.Expect(0, metrics.ParseErrors)}
		for pool, origin := range s.origins {
			got := origin.Deliveries()
			if got.Retries() == 0 {
				t.Fatalf("%s received no retry", pool)
			}
			errs = append(errs, scrape.Expect(got.Attempts(), metrics.OriginAttempts, "origin="+pool),
				scrape.Expect(got.Retries(), metrics.OriginRetries, "origin="+pool),
				scrape.Expect(got.Attempts()-got.Retries(), metrics.EdgeRequests, "origin="+pool))
		}
		return errors.Join(errs...)
	})
}

func TestNginxFromItsConfigAloneThroughLogrotate(t *testing.T) {
	t.Parallel()
	dir := harness.MakeTempDir(t)
	site := startTwoPoolSite(t, dir, "access_log {{dir}}/plain.log; access_log {{dir}}/retry.log retry buffer=8k flush=1s;\n")
	exporter := harness.StartExporter(t, harness.ExporterOptions{Args: []string{"run", "--proxy.config=" + site.ConfigPath}})
	rotation := harness.WriteFile(t, filepath.Join(t.TempDir(), "logrotate.conf"), fmt.Sprintf(
		"%s/retry.log {\nsu %d %d\nrotate 2\ncreate\ncompress\ndelaycompress\npostrotate\nsleep 0.3; kill -USR1 %d\nendscript\n}\n",
		dir, os.Getuid(), os.Getgid(), site.PID()))

	load := site.startLoad(t, 0)
	const requestsPerRotation = 400
	for range 5 {
		load.AwaitResults(len(load.Results()) + requestsPerRotation)
		harness.RunCommand(t, harness.FindProgram(t, "logrotate", "logrotate"), "--force", "--state", filepath.Join(t.TempDir(), "state"), rotation)
	}
	load.Stop()
	if rotated, _ := filepath.Glob(dir + "/retry.log.*"); len(rotated) != 2 {
		t.Fatalf("logrotate left %v", rotated)
	}
	site.expectCounts(t, exporter)
}

func TestNginxToSyslogWithNoFormatGiven(t *testing.T) {
	t.Parallel()
	for _, network := range []string{"udp", "unix"} {
		t.Run(network, func(t *testing.T) {
			t.Parallel()
			dir := harness.MakeTempDir(t)
			address := harness.ReserveAddr(t)
			server, format := address, "retry"
			if network == "unix" {
				address = dir + "/syslog.sock"
				server, format = "unix:"+address, "retry_json"
			}
			exporter := harness.StartExporter(t, harness.ExporterOptions{Args: []string{"run", network + "://" + address}})
			site := startTwoPoolSite(t, dir, "access_log syslog:server="+server+" "+format+";\n")
			// With no config, the pools' addresses are learnt from lines that name them.
			for pool, origin := range site.origins {
				for seen := map[int]bool{}; len(seen) < len(origin.Addrs); {
					harness.SendRequest(t, http.MethodGet, site.URL+"/"+pool+"/warm")
					for _, d := range origin.Deliveries() {
						seen[d.Host] = true
					}
				}
			}
			// A unix socket's queue may hold only 10 lines, so wait for the exporter
			// to read each batch of 4 requests.
			for n := range 200 {
				harness.SendRequest(t, http.MethodGet, fmt.Sprint(site.URL, []string{"/api/", "/cart/"}[n%2], n))
				if n%4 == 0 {
					sent := slices.Concat(site.origins["api"].Deliveries(), site.origins["cart"].Deliveries())
					harness.WaitUntil(t, 20*time.Second, func() error {
						return exporter.Scrape().Expect(sent.Attempts()-sent.Retries(), metrics.Lines)
					})
				}
			}
			site.expectCounts(t, exporter)
		})
	}
}
