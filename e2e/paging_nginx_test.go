//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"retry-exporter/e2e/harness"
	"retry-exporter/parsers/nginx"
	"retry-exporter/rules"
)

// startNginxPool starts real nginx in front of two hosts that can be closed, and an exporter on its log.
func (s *pagingSetup) startNginxPool(t *testing.T, pool, serverOptions, directives string, handler http.HandlerFunc) (url string, hosts [2]*httptest.Server) {
	for i := range hosts {
		hosts[i] = httptest.NewServer(handler)
		t.Cleanup(hosts[i].Close)
	}
	proxy := harness.StartNginx(t, harness.NginxOptions{Config: harness.BuildNginxConfig(fmt.Sprintf(`log_format retry '%s';
access_log {{dir}}/access.log retry;
proxy_cache_path {{dir}}/cache keys_zone=cache:1m;
upstream %[2]s { server %[3]s %[5]s; server %[4]s %[5]s; }
server { listen {{listen}}; location / { proxy_pass http://%[2]s; %[6]s } }`,
		nginx.RecommendedText, pool, hosts[0].Listener.Addr(), hosts[1].Listener.Addr(), serverOptions, directives))})
	exporter, _ := s.startExporter(t, formatSourceConfig(pool, filepath.Join(proxy.Dir, "access.log")))
	s.nginxTargets = append(s.nginxTargets, exporter.Addr)
	return proxy.URL, hosts
}

func setUpDeadOrigin(t *testing.T, s *pagingSetup) func(*testing.T) {
	url, hosts := s.startNginxPool(t, "cached", "", "proxy_cache cache;", func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/popular" {
			w.Header().Set("Cache-Control", "max-age=3600")
		}
	})
	s.loads = append(s.loads, harness.LoadOptions{URL: url, Rate: 100, Prepare: func(n, _ int, r *http.Request) {
		if n%20 < 17 {
			r.URL.Path = "/popular"
		}
	}})
	return func(t *testing.T) {
		s.sleepUntil(0)
		for _, host := range hosts {
			host.Close()
		}
		alert := s.expectOnePage(t, 0, time.Minute, "origin=cached", "alertname="+rules.AlertOriginFailing)
		expectAnnotations(t, alert, `Client requests failing: 1[456][.\d]*%`, "storm")
	}
}

func setUpDeadHost(t *testing.T, s *pagingSetup) func(*testing.T) {
	const saturationSecond = 110
	var saturated atomic.Bool
	url, hosts := s.startNginxPool(t, "pair", "max_fails=0", "proxy_read_timeout 1s;", func(_ http.ResponseWriter, r *http.Request) {
		if saturated.Load() {
			<-r.Context().Done()
		}
	})
	s.loads = append(s.loads, harness.LoadOptions{URL: url, Rate: 100})
	return func(t *testing.T) {
		const failover = `This is a failover.* Leave retries on`
		s.sleepUntil(0)
		hosts[0].Close()
		page := waitForNotification(t, s.shipped, pagePath, "firing", "origin=pair", "alertname="+rules.AlertStorm)
		expectDelay(t, page, s.start, 25*time.Second)
		expectAnnotations(t, page.Alerts[0], `Client requests failing: 0(\.\d)?%\. `+failover, "storm")
		ticket := waitForNotification(t, s.ticketing, ticketPath, "firing", "origin=pair", "alertname="+rules.AlertStorm)
		expectDelay(t, ticket, s.start, 90*time.Second)
		expectAnnotations(t, ticket.Alerts[0], failover, "storm")

		s.sleepUntil(saturationSecond)
		saturated.Store(true)
		defer saturated.Store(false)
		page = waitForNotification(t, s.ticketing, pagePath, "firing", "origin=pair")
		expectDelay(t, page, s.getTime(saturationSecond), 30*time.Second)
		expectAnnotations(t, page.Alerts[0], "retry storm", "failover")
		// The page for the failover must not mute the outage.
		expectDelay(t, waitForNotification(t, s.shipped, pagePath, "firing", "origin=pair", "escalated_from=failover"), s.getTime(saturationSecond), time.Minute)
	}
}
