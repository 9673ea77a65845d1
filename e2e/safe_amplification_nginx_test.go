//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"retry-exporter/e2e/harness"
)

// nginxPoolCase is a config with one upstream block, named app.
type nginxPoolCase struct {
	// servers holds the parameters of each server.
	servers []string
	// upstream and server are further directives for those blocks. In server, PASS proxies to app.
	upstream, server string
}

func repeatServers(count int, parameters string) (servers []string) {
	for range count {
		servers = append(servers, parameters)
	}
	return servers
}

// nginxReuse makes an nginx before 1.29.7 keep connections, if the upstream block has keepalive.
const nginxReuse = `proxy_http_version 1.1; proxy_set_header Connection ""; `

func (c nginxPoolCase) startNginx(t *testing.T, origin *harness.Origin, readTimeout string) *harness.Nginx {
	t.Helper()
	var servers strings.Builder
	for i, parameters := range c.servers {
		fmt.Fprintf(&servers, "server %s %s;\n", origin.Addrs[i], parameters)
	}
	return harness.StartNginx(t, harness.NginxOptions{Config: harness.BuildNginxConfig(fmt.Sprintf(
		"access_log off; proxy_read_timeout %s;\nupstream app {\n%s%s }\nserver { listen {{listen}};\n%s }",
		readTimeout, &servers, c.upstream, strings.ReplaceAll(c.server, "PASS", "proxy_pass http://app;")))})
}

// sendAfterReuse sends a request that breaks each connection, to a new nginx with idle connections.
func (c nginxPoolCase) sendAfterReuse(t *testing.T, origin *harness.Origin) func() int {
	t.Helper()
	nginx := c.startNginx(t, origin, "60s")
	fillIdleConnections(t, origin, nginx.URL)
	return sendFailingRequest(t, origin, harness.Reply{Reset: true}, http.MethodGet, nginx.URL)
}

// reusesByDefault reports whether nginx is 1.29.7 or later.
func reusesByDefault(t *testing.T, nginx *harness.Nginx) bool {
	t.Helper()
	var minor, patch int
	_, version, _ := strings.Cut(nginx.Output(), "nginx/1.")
	if _, err := fmt.Sscanf(version, "%d.%d", &minor, &patch); err != nil {
		t.Fatalf("the error log has no version: %v", err)
	}
	return minor > 29 || minor == 29 && patch >= 7
}

func TestNginxAmplificationMatchesCheck(t *testing.T) {
	t.Parallel()
	const retryLocation = "location / { PASS error_page 502 504 = @retry; } location @retry { PASS }"
	for name, c := range map[string]nginxPoolCase{
		"one server":                   {repeatServers(1, ""), "", "location / { PASS }"},
		"no limit":                     {repeatServers(5, ""), "", "location / { PASS }"},
		"tries above the pool":         {repeatServers(2, ""), "", "location / { PASS proxy_next_upstream_tries 5; }"},
		"inherited tries":              {repeatServers(6, ""), "", "proxy_next_upstream_tries 2; location / { PASS }"},
		"off":                          {repeatServers(3, ""), "keepalive 8;", nginxReuse + "location / { PASS proxy_next_upstream off; }"},
		"backup and down":              {[]string{"", "down", "", "backup"}, "", "location / { PASS }"},
		"one server beside a down":     {[]string{"", "down"}, "keepalive 8;", nginxReuse + "location / { PASS }"},
		"only a status":                {repeatServers(4, ""), "keepalive 8;", nginxReuse + "location / { PASS proxy_next_upstream http_404; proxy_next_upstream_tries 3; }"},
		"total timeout":                {repeatServers(4, ""), "", "location / { PASS proxy_next_upstream timeout; proxy_next_upstream_timeout 50ms; }"},
		"keepalive":                    {repeatServers(1, ""), "keepalive 8;", nginxReuse + "location / { PASS proxy_next_upstream_tries 1; }"},
		"Connection: close":            {repeatServers(1, ""), "keepalive 8;", "proxy_http_version 1.1; proxy_set_header Connection close; location / { PASS }"},
		"error page":                   {repeatServers(2, ""), "", "proxy_next_upstream off;" + retryLocation},
		"error page with next servers": {repeatServers(3, "max_fails=0"), "", retryLocation},
		"error page after max_fails":   {repeatServers(3, ""), "", retryLocation},
		"error page with some left":    {repeatServers(3, ""), "", "proxy_next_upstream_tries 2;" + retryLocation},
		"error page with keepalive":    {repeatServers(1, ""), "keepalive 4;", nginxReuse + retryLocation},
		"error page at a proxied URI":  {repeatServers(1, ""), "", "proxy_next_upstream off; error_page 502 /50x.html; location / { PASS }"},
		"inherited error page": {repeatServers(2, "max_fails=0"), "",
			"error_page 502 = @retry; location / { PASS proxy_next_upstream off; } location @retry { PASS }"},
		"intercepted status": {repeatServers(2, "max_fails=0"), "",
			"proxy_intercept_errors on; proxy_next_upstream http_503; location / { PASS error_page 503 = @retry; } location @retry { PASS }"},
		"error page cycle": {repeatServers(1, ""), "", "proxy_next_upstream off; recursive_error_pages on; error_page 502 = @retry; location / { PASS } location @retry { PASS }"},
		"error page cycle with max_fails": {repeatServers(2, "max_fails=3"), "",
			"recursive_error_pages on; error_page 502 = @retry; location / { PASS } location @retry { PASS }"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			origin := harness.StartOrigin(t, harness.OriginOptions{Hosts: len(c.servers)})
			// max_fails outlasts a request, so each failure has a new nginx.
			nginx := c.startNginx(t, origin, "100ms")
			printed := readPrintedOrigins(t, nginx.ConfigPath)["app"]
			counters := []func() int{sendFailingRequest(t, origin, harness.Reply{Hang: true}, http.MethodGet, nginx.URL)}
			for _, reply := range append([]harness.Reply{{Reset: true}}, failingStatuses...) {
				counters = append(counters, sendFailingRequest(t, origin, reply, http.MethodGet, c.startNginx(t, origin, "60s").URL))
			}
			expectMaxDeliveries(t, "always failing", printed.Amplification, counters)

			if strings.Contains(printed.Cause, "1.29.7") && !reusesByDefault(t, nginx) {
				printed.WorstCase = printed.Amplification
			}
			expectMaxDeliveries(t, "worst case", printed.WorstCase, append(counters, c.sendAfterReuse(t, origin)))
		})
	}
}

// TestNginxKeepaliveResends checks the table in docs/safe-configs.md.
func TestNginxKeepaliveResends(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		serverCount        int
		upstream, location string
		expected           int
	}{
		{1, "", "proxy_next_upstream_tries 1;", 33},
		{1, "keepalive 32;", "proxy_next_upstream_tries 1;", 33},
		{1, "keepalive 32;", "proxy_next_upstream_timeout 30s;", 33},
		{6, "keepalive 32;", "proxy_next_upstream_tries 2;", 6},
		{1, "keepalive 4;", "", 5},
		{1, "keepalive 32;", "proxy_next_upstream timeout http_503;", 1},
		{1, "keepalive 32;", "proxy_next_upstream off;", 1},
	} {
		origin := harness.StartOrigin(t, harness.OriginOptions{Hosts: c.serverCount})
		pool := nginxPoolCase{repeatServers(c.serverCount, ""), c.upstream, nginxReuse + "location / { PASS " + c.location + " }"}
		nginx := pool.startNginx(t, origin, "60s")
		if printed := readPrintedOrigins(t, nginx.ConfigPath)["app"]; printed.WorstCase != c.expected {
			t.Errorf("%+v: check prints %+v", c, printed)
		}
		if c.upstream == "" && !reusesByDefault(t, nginx) {
			c.expected = 1
		}
		expectMaxDeliveries(t, c.upstream+c.location, c.expected, []func() int{pool.sendAfterReuse(t, origin)})
	}
}

func TestNginxSafeConfigDoesNotResendOnKeepalive(t *testing.T) {
	t.Parallel()
	origin := harness.StartOrigin(t, harness.OriginOptions{Hosts: 2})
	nginx := harness.StartNginx(t, harness.NginxOptions{Config: strings.Replace(buildSafeNginxConfig(t, origin.Addrs), "read_timeout 2s", "read_timeout 60s", 1)})
	fillIdleConnections(t, origin, nginx.URL)
	expectMaxDeliveries(t, "a GET", 2, []func() int{sendFailingRequest(t, origin, harness.Reply{Reset: true}, http.MethodGet, nginx.URL)})
	expectMaxDeliveries(t, "a POST", 1, []func() int{sendFailingRequest(t, origin, harness.Reply{Reset: true}, http.MethodPost, nginx.URL)})
}
