//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/cespare/xxhash/v2"

	"retry-exporter/e2e/harness"
)

func TestMitigateEditsAnyNginxLayout(t *testing.T) {
	t.Parallel()
	origin := startProbedOrigin(t, 0, newStallBehaviour(time.Time{}))
	dir := harness.MakeTempDir(t)
	// CRLF, no last newline, a link, one-line blocks, and directives in comments and strings.
	site := harness.WriteFile(t, filepath.Join(dir, "site file"), strings.ReplaceAll(fmt.Sprintf(`# it's proxy_next_upstream error; \xe9 {
upstream app { server %s max_fails=0; server %s
    max_fails=0; }
upstream other { server %[1]s; }
map $uri $text { server "a ; } # b"; default "${uri}{"; }`, origin.Addrs[0], origin.Addrs[1]), "\n", "\r\n"))
	if err := os.Symlink(site, filepath.Join(dir, "site.conf")); err != nil {
		t.Fatal(err)
	}
	p := startMitigatedNginx(t, origin, harness.NginxOptions{Dir: dir, Config: harness.BuildNginxConfig(
		"access_log off; include site.conf; server { listen {{listen}}; location / { proxy_pass http://app; } }")})
	before := harness.ReadFile(t, site)
	p.expectTries(2)
	p.applyStep("retries-off --origin=app")
	p.expectTries(1)
	p.applyStep("cap --cap=5 --origin=app")
	if got := harness.ReadFile(t, site); strings.Count(got, "max_conns=5") != 2 || strings.Count(got, "zone retry_exporter_") != 1 {
		t.Errorf("the capped file is\n%s", got)
	}
	p.expectOutput("serve-stale --origin=app --apply", 1, "Cannot: nginx has no cache")
	p.expectOutput("retries-sampled --origin=app --apply", 1, "Cannot: nginx retries all failures or none")
	p.expectOutput("cap --cap=5 --origin=missing --apply", 1, "Cannot: found no upstream block")

	const deployed = "# A colleague's edit.\n"
	harness.WriteFile(t, site, deployed+harness.ReadFile(t, site))
	p.applyStep("restore")
	if got := harness.ReadFile(t, site); got != deployed+before {
		t.Errorf("the restored file is\n%q, expected\n%q", got, deployed+before)
	}
	p.expectTries(2)
}

func TestMitigateRollsBackAStepThatNginxRejects(t *testing.T) {
	t.Parallel()
	origin := startProbedOrigin(t, 0, newStallBehaviour(time.Time{}))
	// The zone that a cap adds will conflict with this one.
	config := strings.Replace(buildNaiveNginxConfig(origin.Addrs, "1s"), "upstream app", fmt.Sprintf("limit_conn_zone $host zone=retry_exporter_%08x:1m; upstream app", uint32(xxhash.Sum64String("app"))), 1)
	p := startMitigatedNginx(t, origin, harness.NginxOptions{Config: config})
	p.applyStep("retries-off --origin=app")
	before := p.readSettings()
	p.expectOutput("cap --cap=4 --origin=app --apply", 1, "the step failed, and was undone")
	p.expectSettings(before)
	p.expectTries(1)
}

func TestMitigateCopiesAnyVCLLayout(t *testing.T) {
	t.Parallel()
	origin := startProbedOrigin(t, 0, newConstantBehaviour(harness.Reply{}))
	dir := harness.MakeTempDir(t)
	harness.WriteFile(t, filepath.Join(dir, "inner.vcl"), harness.FormatVarnishBackend("app1", origin.Addrs[0], ".max_connections=2;"))
	harness.WriteFile(t, filepath.Join(dir, "part1.vcl"), "sub vcl_recv { } # no final newline")
	harness.WriteFile(t, filepath.Join(dir, "part2.vcl"), "sub vcl_deliver { }")
	// Longer than Varnish's default cli_limit, with CRLF.
	outer := harness.WriteFile(t, filepath.Join(dir, "outer.vcl"), strings.Repeat("# include \"x\"; backend y {\r\n", 3000)+
		`include "./inner.vcl"; include +glob "`+dir+`/part*.vcl"; /* backend z { */ `+harness.FormatVarnishBackend("app2", origin.Addrs[1], `.probe = { .url = "/healthz"; .initial = 8; }`))
	varnish := harness.StartVarnish(t, harness.VarnishOptions{VCL: fmt.Sprintf(`# vcl 4.0;
vcl 4.1; include %q;
sub vcl_recv { if (req.url ~ "^/2") { set req.backend_hint = app2; } }
sub vcl_deliver { set resp.http.X-Text = {"a "; } # \ include "x";"} + " // b"; }`, outer)})
	p := newMitigatedVarnish(t, origin, varnish)
	before := p.readSettings()
	harness.WriteFile(t, outer, "half an edit")
	varnish.RunAdmin("backend.set_health", "app2", "sick")
	getStatus := func(path string) int { return harness.SendRequest(t, http.MethodGet, p.url+path).Status }

	p.applyStep("cap --cap=5 --all-origins")
	if got := harness.SendRequest(t, http.MethodGet, p.url+"/1").Header.Get("X-Text"); got != `a "; } # \ include "x"; // b` {
		t.Errorf("the copy sets X-Text to %q", got)
	}
	if got := getStatus("/2a"); got != http.StatusServiceUnavailable {
		t.Errorf("the backend that was marked sick returned %d", got)
	}
	if got := measurePeakConcurrency(t, origin, p.url+"/1", 10); got > 4 {
		t.Errorf("a cap of 5 raised the backend's max_connections from 2 to %d", got)
	}

	origin.SetBehaviour(newConstantBehaviour(harness.Reply{}))
	varnish.RunAdmin("backend.set_health", "app2", "auto")
	varnish.RunAdmin("vcl.state", "boot", "cold") // As it becomes after ten minutes.
	varnish.RunAdmin("vcl.state", "boot", "auto")
	p.applyStep("restore")
	p.expectSettings(before)
	if got := getStatus("/2b"); got != http.StatusOK {
		t.Errorf("the backend that was cleared meanwhile returned %d", got)
	}
}

func TestMitigateKeepsAConcurrentlyDeployedVCL(t *testing.T) {
	t.Parallel()
	origin := startProbedOrigin(t, 0, newConstantBehaviour(harness.Reply{}))
	varnish := startNaiveVarnish(t, origin.Addrs)
	p := newMitigatedVarnish(t, origin, varnish)
	p.applyStep("serve-stale --origin=app")
	varnish.RunAdmin("vcl.load", "deployed", varnish.VCLPath)
	varnish.RunAdmin("vcl.use", "deployed")
	p.applyStep("cap --cap=4 --origin=app")
	p.applyStep("restore")
	if got := p.readSettings(); !strings.HasSuffix(got, "available boot\nactive deployed\n") {
		t.Errorf("the settings are\n%s", got)
	}
}

// A new VCL starts its probes afresh, and until they answer its backends are sick.
func TestMitigateWaitsForTheProbesOfAVCL(t *testing.T) {
	t.Parallel()
	origin := harness.StartOrigin(t, harness.OriginOptions{Behaviour: func(d harness.Delivery) harness.Reply {
		if d.Path == "/healthz" {
			return harness.Reply{Delay: time.Second}
		}
		return harness.Reply{}
	}})
	varnish := harness.StartVarnish(t, harness.VarnishOptions{
		VCL: "vcl 4.1;\nprobe default { .url = \"/healthz\"; .timeout = 30s; }\n" + harness.FormatVarnishBackend("app", origin.Addrs[0]),
	})
	command := newVarnishMitigator(t, varnish)
	harness.WaitUntil(t, time.Minute, func() error {
		if status := harness.SendRequest(t, http.MethodGet, varnish.URL).Status; status != http.StatusOK {
			return fmt.Errorf("got status %d before the first probe", status)
		}
		return nil
	})
	load := harness.StartLoad(t, harness.LoadOptions{URL: varnish.URL, Rate: 20, Prepare: setHost("shop.example")})
	command.applyStep("cap --cap=50 --origin=shop.example")
	varnish.RunAdmin("vcl.state", "boot", "cold")
	varnish.RunAdmin("vcl.state", "boot", "auto")
	command.applyStep("restore")
	load.AwaitResults(len(load.Results()) + 5)
	expectNoFailure(t, "shop.example", load.Stop())
}

func TestMitigateNeedsAllOriginsBehindVCLLabels(t *testing.T) {
	t.Parallel()
	origin := startProbedOrigin(t, 0, newConstantBehaviour(harness.Reply{}))
	varnish := startNaiveVarnish(t, origin.Addrs)
	varnish.RunAdmin("vcl.label", "site", "boot")
	varnish.RunAdmin("vcl.load", "root", harness.WriteFile(t, filepath.Join(harness.MakeTempDir(t), "root.vcl"),
		"vcl 4.1; backend default none; sub vcl_recv { return (vcl(site)); }"))
	varnish.RunAdmin("vcl.use", "root")
	p := newMitigatedVarnish(t, origin, varnish)
	p.expectOutput("retries-off --origin=app --apply", 1, "only retries-off with --all-origins works")
	p.expectTries(3)
	p.applyStep("retries-off --all-origins")
	p.expectTries(1)
	p.applyStep("restore")
	p.expectTries(3)
}
