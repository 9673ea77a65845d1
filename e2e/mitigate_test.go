//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"retry-exporter/e2e/harness"
	"retry-exporter/internal/mitigate/driver"
)

func TestMitigateChangesNothingWithoutApply(t *testing.T) {
	runOnNaiveProxies(t, func(_ *testing.T, p mitigatedProxy) {
		before := p.readSettings()
		plan := map[string]string{"nginx": "location /: proxy_next_upstream off;", "varnish": "that makes no retry, for the requests sent to app"}[p.proxyName]
		p.expectOutput("run --cap=4 --origin=app", 0, plan)
		p.expectOutput("retries-off --origin=app", 0, "Nothing was changed")
		p.expectOutput("status", 0, "Nothing is in force")
		p.expectSettings(before)
	})
}

func TestMitigateIsIdempotent(t *testing.T) {
	runOnNaiveProxies(t, func(_ *testing.T, p mitigatedProxy) {
		before := p.readSettings()
		var afterFirstRun string
		for range 2 {
			p.applyStep("retries-off --origin=app")
			p.applyStep("cap --cap=4 --origin=app")
			if afterFirstRun == "" {
				afterFirstRun = p.readSettings()
			}
		}
		p.expectSettings(afterFirstRun)
		p.expectTries(1)
		p.expectOutput("status", 0, `Retries: 0% of failures on "app", until`)
		if report := p.runForReport("cap --cap=4 --origin=app --apply", 0); report.Changed || len(report.InForce) != 2 {
			p.t.Errorf("a repeated step gave %+v, expected no change and 2 controls", report)
		}
		otherInstance := *p.mitigator
		otherInstance.admin = "true"
		otherInstance.expectOutput("restore --apply", 1, "holds the settings of")
		p.applyStep("restore")
		p.expectOutput("restore --apply", 0, "Nothing is in force")
		p.expectSettings(before)
		p.expectTries(3)
	})
}

func TestMitigateRestoresOnATimer(t *testing.T) {
	runOnNaiveProxies(t, func(t *testing.T, p mitigatedProxy) {
		before := p.readSettings()
		p.applyStep("retries-off --all-origins --for=1s")
		p.awaitStatus("Nothing is in force")
		p.expectSettings(before)

		p.applyStep("retries-off --all-origins")
		p.applyStep("cap --cap=4 --origin=app --for=1s")
		harness.WaitUntil(t, time.Minute, func() error {
			if inForce := p.runForReport("status", 0).InForce; len(inForce) != 1 || inForce[0].Kind != driver.KindRetries {
				return fmt.Errorf("%+v are in force, expected only the control that has not expired", inForce)
			}
			return nil
		})
		p.expectTries(1)
		p.expectOutput("restore --apply", 0, "verified")
		p.expectSettings(before)
		p.expectTries(3)
	})
}

func TestMitigateRestoresWhenInterrupted(t *testing.T) {
	runOnNaiveProxies(t, func(t *testing.T, p mitigatedProxy) {
		before := p.readSettings()
		args := "run --apply --cap=4 --origin=app"
		run := harness.StartProcess(t, p.buildCommand(args))
		run.Await(func() error {
			if !strings.Contains(run.Output(), "the cap stays until restore") {
				return errors.New("the procedure has not reached its wait step")
			}
			return nil
		})
		p.expectOutput(args, 1, "already running")
		p.expectTries(1)
		run.Signal(syscall.SIGTERM)
		if code := run.Wait(time.Minute); code != 1 {
			t.Errorf("got exit code %d", code)
		}
		p.expectSettings(before)
	})
}

func TestMitigateCapsConcurrency(t *testing.T) {
	runOnNaiveProxies(t, func(t *testing.T, p mitigatedProxy) {
		p.applyStep("cap --cap=3 --origin=app")
		p.awaitReload()
		expected := map[string]int{"nginx": 9, "varnish": 6}[p.proxyName]
		if got := measurePeakConcurrency(t, p.origin, p.url, 30); got < 3 || got > expected+3 {
			t.Errorf("the origin had %d concurrent requests, expected %d", got, expected)
		}
		p.applyStep("uncap --origin=app")
		p.expectOutput("status", 0, "Nothing is in force")
		p.awaitReload()
		if got := measurePeakConcurrency(t, p.origin, p.url+"/again", 30); got <= expected+3 {
			t.Errorf("without the cap the origin had only %d concurrent requests", got)
		}
	})
}

func TestMitigateServesStale(t *testing.T) {
	runOnNaiveProxies(t, func(t *testing.T, p mitigatedProxy) {
		cacheControl := map[string]string{"nginx": "max-age=1", "varnish": "max-age=1, stale-while-revalidate=600"}[p.proxyName]
		p.origin.SetBehaviour(newConstantBehaviour(harness.Reply{Body: "old"}, "Cache-Control: "+cacheControl))
		harness.SendRequest(t, http.MethodGet, p.url+"/page")
		p.applyStep("serve-stale --origin=app")
		const objectAge = 2 * time.Second // Above max-age, at nginx's resolution of 1 s.
		time.Sleep(objectAge)
		p.origin.SetBehaviour(newConstantBehaviour(harness.Reply{Status: 503}))
		for range 3 {
			if response := harness.SendRequest(t, http.MethodGet, p.url+"/page"); response.Body != "old" {
				t.Fatalf("got %d %q", response.Status, response.Body)
			}
		}
		if got := len(p.origin.Deliveries()); p.proxyName == "varnish" && got != 1 {
			t.Errorf("Varnish made %d attempts, expected no refresh", got)
		}
		p.applyStep("serve-fresh")
		harness.WaitUntil(t, 20*time.Second, func() error {
			if p.proxyName == "nginx" && harness.SendRequest(t, http.MethodGet, p.url+"/page").Body == "old" {
				return errors.New("nginx still serves stale")
			}
			if harness.SendRequest(t, http.MethodGet, p.url+"/page"); len(p.origin.Deliveries()) == 1 {
				return errors.New("the page is not refreshed")
			}
			return nil
		})
	})
}

func TestMitigateSamplesRetriesOnVarnish(t *testing.T) {
	t.Parallel()
	origin := startProbedOrigin(t, 0, newStallBehaviour(time.Time{}))
	p := newMitigatedVarnish(t, origin, startNaiveVarnish(t, origin.Addrs))
	p.applyStep("retries-off --origin=app")
	p.applyStep("retries-sampled --origin=app")
	p.expectSampledRetries()
}

func TestMitigateSamplesRetriesOnSafeNginx(t *testing.T) {
	t.Parallel()
	origin := startProbedOrigin(t, 0, newStallBehaviour(time.Time{}))
	// Neither max_fails nor the budget may hide what the sampling does.
	config := strings.NewReplacer("max_fails=10", "max_fails=0", "rate=3r/s", "rate=1000r/s").Replace(buildSafeNginxConfig(t, origin.Addrs))
	p := startMitigatedNginx(t, origin, harness.NginxOptions{Config: config})
	before := p.readSettings()
	p.applyStep("retries-off --origin=app")
	p.expectTries(1)
	p.applyStep("retries-sampled --origin=app")
	p.expectSampledRetries()
	p.expectOutput("cap --cap=100 --origin=app", 0, "already does this")
	p.applyStep("restore")
	p.expectSettings(before)
	p.expectTries(2)
}
