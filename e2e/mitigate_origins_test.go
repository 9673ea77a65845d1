//go:build e2e

package e2e

import (
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"retry-exporter/e2e/harness"
	"retry-exporter/internal/mitigate"
	"retry-exporter/metrics"
	"retry-exporter/parsers/nginx"
	"retry-exporter/rules"
)

// threeOrigins is a proxy in front of pay, which can have a storm; search, whose retries hide
// a dead host; and reports, which is slow and healthy. The Host header selects the origin.
type threeOrigins struct {
	mitigatedProxy
	search *harness.Origin
	// deadHost is the logged name of search's second host.
	deadHost string
	// countReloads returns how often the proxy has switched its config.
	countReloads func() int
}

const reportsServiceTime = time.Second

func startThreePools(t *testing.T) (pay probedOrigin, search, reports *harness.Origin) {
	t.Helper()
	search = harness.StartOrigin(t, harness.OriginOptions{Pool: "search", Hosts: 2})
	search.CloseHost(1)
	reports = harness.StartOrigin(t, harness.OriginOptions{Pool: "reports", Hosts: 2, Behaviour: newConstantBehaviour(harness.Reply{Delay: reportsServiceTime})})
	return startProbedOrigin(t, stormWorkers, newStallBehaviour(time.Time{})), search, reports
}

// startThreeOriginNginx has includes, a shared snippet, inherited directives, Lua blocks and CRLF.
func startThreeOriginNginx(t *testing.T) threeOrigins {
	t.Helper()
	if _, err := os.Stat("/usr/lib/nginx/modules/ngx_http_lua_module.so"); err != nil {
		t.Fatalf("%v: install it (Debian: apt-get install libnginx-mod-http-lua)", err)
	}
	pay, search, reports := startThreePools(t)
	directory, address := harness.MakeTempDir(t), harness.ReserveAddr(t)
	files := map[string]string{
		"retry.conf": "proxy_next_upstream error timeout http_503;",
		"pools.conf": fmt.Sprintf(`upstream pay {
    server %[1]s max_fails=0;
    server %[2]s max_fails=0;
    server %[1]s max_fails=0;
}
upstream search { server %[3]s max_fails=0; server %[4]s max_fails=0; }
upstream reports { server %[5]s; server %[6]s; }
`, pay.Addrs[0], pay.Addrs[1], search.Addrs[0], search.Addrs[1], reports.Addrs[0], reports.Addrs[1]),
		"sites.conf": `server {
    listen ` + address + `;
    if ($host ~ ^(search|reports)$) { rewrite ^ /$host$uri; }
    location / { access_by_lua_block {
            local text = "it's }" .. [[ { # ]] -- don't {
            ngx.ctx.length = #text
        }
        include retry.conf;
        proxy_pass http://pay;
        proxy_read_timeout 750ms;
        location /search/ { proxy_pass http://search; proxy_read_timeout 30s; }
    }
    location /reports/ { include retry.conf; proxy_pass http://reports; }
}`,
	}
	for name, text := range files {
		harness.WriteFile(t, filepath.Join(directory, name), strings.ReplaceAll(text, "\n", "\r\n"))
	}
	server := harness.StartNginx(t, harness.NginxOptions{Dir: directory, Config: `load_module /usr/lib/nginx/modules/ndk_http_module.so;
load_module /usr/lib/nginx/modules/ngx_http_lua_module.so;
` + harness.BuildNginxConfig(fmt.Sprintf(`log_format retry '%s'; access_log {{dir}}/retry.log retry;
proxy_cache_path {{dir}}/cache keys_zone=cache:1m; proxy_cache cache;
include pools.conf; include sites.conf;`, nginx.RecommendedText))})
	readFiles := func() (text string) {
		for _, name := range []string{"nginx.conf", "retry.conf", "pools.conf", "sites.conf"} {
			text += harness.ReadFile(t, filepath.Join(directory, name)) + "\x00"
		}
		return text
	}
	p := mitigatedProxy{newNginxMitigator(t, server), pay, "http://" + address, filepath.Join(directory, "retry.log"), server.AwaitOldWorkerShutdown, readFiles}
	return threeOrigins{p, search, search.Addrs[1], func() int { return strings.Count(server.Output(), "start worker processes") - 1 }}
}

// startThreeOriginVarnish has an include with CRLF, and selects a director in vcl_backend_fetch too.
func startThreeOriginVarnish(t *testing.T) threeOrigins {
	t.Helper()
	pay, search, reports := startThreePools(t)
	var backends, directors string
	for name, addresses := range map[string][]string{"pay": pay.Addrs, "search": search.Addrs, "reports": reports.Addrs} {
		timeout := map[string]string{"pay": ".first_byte_timeout = 750ms;"}[name]
		backends += harness.FormatVarnishBackend(name+"1", addresses[0], timeout) + harness.FormatVarnishBackend(name+"2", addresses[1], timeout)
		directors += fmt.Sprintf("new %[1]s = directors.round_robin(); %[1]s.add_backend(%[1]s1); %[1]s.add_backend(%[1]s2);\n", name)
	}
	include := harness.WriteFile(t, filepath.Join(harness.MakeTempDir(t), "pools.vcl"), strings.ReplaceAll(backends+"sub vcl_init {\n"+directors+"}", "\n", "\r\n"))
	varnish := harness.StartVarnish(t, harness.VarnishOptions{Params: []string{"max_retries=20"}, VCL: fmt.Sprintf(`vcl 4.1;
import directors;
include %q;
sub vcl_recv {
    if (req.http.host == "search") { set req.backend_hint = search.backend(); } else { set req.backend_hint = reports.backend(); }
}
sub vcl_backend_fetch {
    if (bereq.http.host ~ "^(pay|app)$") { set bereq.backend = pay.backend(); return (fetch); }
}
sub retry_fetch { if (bereq.retries < 2 || bereq.http.host == "search") { return (retry); } }
sub vcl_backend_response { if (beresp.status >= 500) { call retry_fetch; } }
sub vcl_backend_error { call retry_fetch; }
`, include)})
	return threeOrigins{newMitigatedVarnish(t, pay, varnish), search, "search2", func() int { return strings.Count(varnish.RunAdmin("vcl.list"), "storm_copy_") }}
}

func runOnThreeOrigins(t *testing.T, test func(*testing.T, threeOrigins)) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) threeOrigins{"nginx": startThreeOriginNginx, "varnish": startThreeOriginVarnish} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, start(t))
		})
	}
}

func (p threeOrigins) startLoad(host string, rate float64) *harness.Load {
	return harness.StartLoad(p.t, harness.LoadOptions{URL: p.url, Rate: rate, Prepare: setHost(host)})
}

func expectNoFailure(t *testing.T, origin string, results []harness.Result) {
	t.Helper()
	if requests, failures := countClientResults(results, time.Time{}, time.Now()); failures > 0 || requests == 0 {
		t.Errorf("%d of %d requests to %s failed", failures, requests, origin)
	}
}

func TestMitigateEndsOneOriginsStorm(t *testing.T) {
	runOnThreeOrigins(t, func(t *testing.T, p threeOrigins) {
		p.startExporter()
		before := p.readSettings()
		pay, search, reports := p.startLoad("pay", stormRate), p.startLoad("search", 20), p.startLoad("reports", 20)
		pay.AwaitResults(8 * stormRate)
		p.origin.SetBehaviour(newStallBehaviour(time.Now().Add(stormStallDuration)))
		const selfSustainingSeconds = 10 // The storm must outlast the stall by this long.
		pay.AwaitResults(len(pay.Results()) + (int(stormStallDuration.Seconds())+selfSustainingSeconds)*stormRate)

		start := time.Now()
		run := harness.StartProcess(t, p.buildCommand("run --origin=pay --hold=3s --apply"))
		run.Await(func() error {
			if !strings.Contains(run.Output(), "wait for the queues") {
				return fmt.Errorf("the procedure has not reached the cap:\n%s", run.Output())
			}
			return nil
		})
		t.Logf("the cap was in force after %v", time.Since(start))
		if got := p.countReloads(); got != 1 {
			t.Errorf("reaching the cap took %d reloads, expected 1", got)
		}
		if code := run.Wait(2 * time.Minute); code != 0 || !strings.Contains(run.Output(), "== uncap") {
			t.Fatalf("got exit code %d, expected 0 after an uncap step", code)
		}
		restored := time.Now()
		pay.AwaitResults(len(pay.Results()) + 3*stormRate)

		storm := filterByArrival(p.origin.Deliveries(), start.Add(-5*time.Second), start)
		if storm.Retries()*2 < storm.Attempts() {
			t.Errorf("there was no storm to end: %d retries in %d attempts", storm.Retries(), storm.Attempts())
		}
		afterRestore := p.origin.Deliveries().Since(restored)
		if requests, failed := countClientResults(pay.Stop(), restored, time.Now()); failed*20 >= requests || afterRestore.Retries()*10 > afterRestore.Attempts() {
			t.Errorf("afterwards %d of %d requests failed, with %d retries", failed, requests, afterRestore.Retries())
		}
		expectNoFailure(t, "search", search.Stop())
		expectNoFailure(t, "reports", reports.Stop())
		p.expectSettings(before)
		p.expectTries(3)
	})
}

func TestMitigateRefusesHarmAndFollowsTheDiagnosis(t *testing.T) {
	runOnThreeOrigins(t, func(t *testing.T, p threeOrigins) {
		exporter := p.startExporter()
		before := p.readSettings()
		search, reports := p.startLoad("search", 30), p.startLoad("reports", 30)
		reports.AwaitResults(60)
		harness.WaitUntil(t, time.Minute, func() error {
			if !strings.Contains(harness.SendRequest(t, http.MethodGet, exporter.URL+"/metrics").Body, metrics.OriginHostFailing+"{") {
				return fmt.Errorf("the exporter has no %s", metrics.OriginHostFailing)
			}
			return nil
		})

		p.expectOutput("retries-off --origin=search", 0, "Refused: ")
		p.expectOutput("retries-off --all-origins --apply", 3, `Preview for "search"`)
		// With 30 concurrent requests, 4 slots on each of 2 hosts serve at most 8.
		report := p.runForReport("cap --cap=4 --origin=reports --apply", 3)
		if harm := report.Steps[0].Harm[0]; report.Result != mitigate.ResultRefused || harm.NewFailures*100 < harm.Requests*55 || harm.NewFailures*100 > harm.Requests*85 {
			t.Errorf("got %s with %+v, expected a refusal for about 73%% of requests", report.Result, harm)
		}
		if got := p.sendNotification("firing", rules.AlertOriginQueueing, "reports"); !strings.Contains(got, "slow but healthy") {
			t.Errorf("the alert was not refused:\n%s", got)
		}
		p.expectSettings(before)

		p.expectOutput("run --origin=search --apply", 0, "== host-out")
		p.expectOutput("status", 0, fmt.Sprintf(`Host out: %q of "search"`, p.deadHost))
		p.awaitReload()
		// With the dead host out, search needs no retry, so stopping them fails no request.
		p.applyStep("retries-off --origin=search --force")
		search.AwaitResults(len(search.Results()) + 30)
		p.applyStep("restore --origin=search")
		expectNoFailure(t, "search", search.Stop())
		expectNoFailure(t, "reports", reports.Stop())
		p.expectSettings(before)
	})
}

// Several Host names share one director, and the VCL replaces the header.
func TestMitigateSeparatesOriginsOnSharedVarnishBackends(t *testing.T) {
	t.Parallel()
	origin := startProbedOrigin(t, 0, newConstantBehaviour(harness.Reply{Hang: true}))
	varnish := startNaiveVarnish(t, origin.Addrs)
	varnish.RunAdmin("vcl.load", "rewriting", harness.WriteFile(t, varnish.VCLPath,
		harness.ReadFile(t, varnish.VCLPath)+`sub vcl_backend_fetch { set bereq.http.Host = "internal"; }`))
	varnish.RunAdmin("vcl.use", "rewriting")
	p := newMitigatedVarnish(t, origin, varnish)
	config := harness.WriteFile(t, filepath.Join(harness.MakeTempDir(t), "config.yml"),
		`origins: [{name: shop, match: ["*.shop.example"]}, {name: admin, match: [admin.shop.example]}]`)
	p.applyStep("cap --cap=2 --origin=shop --config.file=" + config)

	// A capped origin that may retry must still fail over.
	origin.SetBehaviour(func(d harness.Delivery) harness.Reply {
		return newConstantBehaviour(harness.Reply{Reset: d.Host == 0})(d)
	})
	for i := range 4 {
		if status := harness.SendRequest(t, http.MethodGet, fmt.Sprint(p.url, "/failover", i), "Host: www.shop.example").Status; status != http.StatusOK {
			t.Errorf("a request with one failing host got %d", status)
		}
	}

	p.applyStep("retries-off --origin=shop --config.file=" + config)
	origin.SetBehaviour(newConstantBehaviour(harness.Reply{Reset: true}))
	attempts := map[string]int{}
	for _, host := range []string{"WWW.Shop.example:8080", "shop", "admin.shop.example", "wwwxshop.example", "shop.example.org"} {
		start := time.Now()
		harness.SendRequest(t, http.MethodGet, p.url+"/retry", "Host: "+host)
		attempts[host] = len(origin.Deliveries().Since(start))
	}
	if expected := map[string]int{"WWW.Shop.example:8080": 1, "shop": 1, "admin.shop.example": 3, "wwwxshop.example": 3, "shop.example.org": 3}; !maps.Equal(attempts, expected) {
		t.Errorf("the attempts by Host are %v, expected %v", attempts, expected)
	}
	if got := measurePeakConcurrency(t, origin, p.url, 30); got < 16 {
		t.Errorf("another Host on the same backends was capped at %d concurrent requests", got)
	}
	origin.SetBehaviour(newConstantBehaviour(harness.Reply{Hang: true}))
	start := time.Now()
	harness.StartLoad(t, harness.LoadOptions{URL: p.url + "/capped", Rate: 100, Total: 20, Prepare: setHost("shop")}).Wait()
	if got := len(origin.Deliveries().Since(start)); got < 4 || got > 10 {
		t.Errorf("%d of 20 simultaneous requests passed a cap of 2 on 2 hosts, expected 4", got)
	}
}

// killingAdmin runs the admin command %[2]s. After the change to the proxy whose number is
// in the file %[1]s, it kills its parent, the mitigate process that the test started.
const killingAdmin = `%[2]s "$@"; status=$?
case "$*" in *-j* | *vcl.show*) exit $status ;; esac
remaining=$(($(cat %[1]s) - 1))
echo $remaining >%[1]s
if [ $remaining -eq 0 ]; then kill -9 $PPID; fi
exit $status`

func TestMitigateRestoresAfterAKillAtAnyStep(t *testing.T) {
	runOnThreeOrigins(t, func(t *testing.T, p threeOrigins) {
		before := p.readSettings()
		directory := harness.MakeTempDir(t)
		counterPath := filepath.Join(directory, "counter")
		p.admin = "sh " + harness.WriteFile(t, filepath.Join(directory, "admin"), fmt.Sprintf(killingAdmin, counterPath, p.admin))
		for callCount := 1; ; callCount++ {
			harness.WriteFile(t, counterPath, fmt.Sprint(callCount))
			cmd := p.buildCommand("run --origin=pay --cap=4 --hold=1ms --for=1h --apply")
			output, _ := cmd.CombinedOutput()
			if code := cmd.ProcessState.ExitCode(); code == 0 && callCount > 5 {
				t.Logf("killed at %d points", callCount-1)
				break
			} else if code != -1 {
				t.Fatalf("call %d: got exit code %d, expected a kill:\n%s", callCount, code, output)
			}
			if strings.Contains(string(output), "verified") {
				p.expectOutput("restore --apply", 0, "")
			} else { // The timer undoes an unfinished step.
				p.awaitStatus("Nothing is in force")
			}
			p.expectSettings(before)
		}
		p.expectSettings(before)
		p.expectTries(3)
	})
}
