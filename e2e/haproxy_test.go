//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"retry-exporter/e2e/harness"
	"retry-exporter/metrics"
	haproxylog "retry-exporter/parsers/haproxy"
)

// buildPackagedConfig returns the loggers and the defaults section of the package's haproxy.cfg,
// with a UDP port of the test in place of /dev/log.
func buildPackagedConfig(t *testing.T) string {
	global, defaults, _ := strings.Cut(harness.ReadFile(t, "/etc/haproxy/haproxy.cfg"), "\ndefaults\n")
	if regexp.MustCompile(`(?m)^(frontend|backend|listen)`).MatchString(defaults) {
		t.Fatal("/etc/haproxy/haproxy.cfg is not as the package installs it")
	}
	loggers := strings.Join(regexp.MustCompile(`(?m)^\s*log\s+/dev/log.*$`).FindAllString(global, -1), "\n")
	return strings.ReplaceAll(loggers, "/dev/log", harness.ReserveAddr(t)) + "\ndefaults\n" + defaults
}

// failByPath fails each request 0 to 2 times, as the last digit of its path selects, by a status or a reset.
func failByPath(d harness.Delivery) harness.Reply {
	if lastDigit := int(d.Path[len(d.Path)-1] - '0'); d.Try <= lastDigit%3 {
		return harness.Reply{Status: http.StatusServiceUnavailable, Reset: lastDigit%2 == 0}
	}
	return harness.Reply{}
}

func expectHAProxyCounts(exporter *harness.Exporter, origin string, requestCount, attemptCount, retryCount int) {
	exporter.Await(func() error {
		samples, label := exporter.Scrape(), "origin="+origin
		return errors.Join(samples.Expect(requestCount, metrics.EdgeRequests, label), samples.Expect(attemptCount, metrics.OriginAttempts, label),
			samples.Expect(retryCount, metrics.OriginRetries, label), samples.Expect(0, metrics.ParseErrors))
	})
}

func TestHAProxyCountsEqualTheOrigins(t *testing.T) {
	t.Parallel()
	const requestCount = 60
	const resend = "retry-on all-retryable-errors\n"
	// In lines, %[1]s and %[2]s are the origin's hosts, and %[3]s refuses connections.
	backends := map[string]struct {
		lines     string
		behaviour harness.Behaviour
		// refusedPerRequest is the number of connects that the origin cannot count.
		refusedPerRequest int
	}{
		"refused":      {lines: "timeout connect 50ms\nserver a %[3]s", refusedPerRequest: 4},
		"failover":     {lines: "balance first\noption redispatch 1\nserver a %[3]s\nserver b %[1]s", refusedPerRequest: 1},
		"resent":       {lines: resend + "server a %[1]s", behaviour: failByPath},
		"redispatched": {lines: resend + "option redispatch\nserver a %[1]s\nserver b %[2]s", behaviour: failByPath},
		"timeouts": {lines: resend + "timeout server 1s\nserver a %[1]s", behaviour: func(d harness.Delivery) harness.Reply {
			return harness.Reply{Hang: d.Try == 1}
		}},
		"queued": {lines: resend + "timeout queue 500ms\noption redispatch\nserver a %[1]s maxconn 1\nserver b %[2]s maxconn 1", behaviour: func(d harness.Delivery) harness.Reply {
			reply := failByPath(d)
			reply.Delay = 100 * time.Millisecond
			return reply
		}},
	}
	config := buildPackagedConfig(t) + "\nfrontend web\nbind {{listen}}\nuse_backend %[path,field(2,/)]\n"
	origins := map[string]*harness.Origin{}
	for name, backend := range backends {
		origins[name] = harness.StartOrigin(t, harness.OriginOptions{Hosts: 2, Behaviour: backend.behaviour})
		config += "backend " + name + "\n" + fmt.Sprintf(backend.lines, origins[name].Addrs[0], origins[name].Addrs[1], harness.ReserveAddr(t)) + "\n"
	}
	proxy := harness.StartHAProxy(t, config)
	exporter := harness.StartExporter(t, harness.ExporterOptions{Args: []string{"run", "--proxy.config=" + proxy.ConfigPath}})
	loads := map[string]*harness.Load{}
	for name := range backends {
		loads[name] = harness.StartLoad(t, harness.LoadOptions{URL: proxy.URL + "/" + name, Rate: 50, Total: requestCount})
	}
	for name, backend := range backends {
		loads[name].Wait()
		deliveries := origins[name].Deliveries()
		attemptCount, retryCount := deliveries.Attempts(), deliveries.Retries()
		if backend.refusedPerRequest > 0 {
			attemptCount += requestCount * backend.refusedPerRequest
			retryCount = attemptCount - requestCount
		}
		t.Logf("%s: %d attempts, %d retries", name, attemptCount, retryCount)
		expectHAProxyCounts(exporter, name, requestCount, attemptCount, retryCount)
	}
	if timeoutCount, _ := exporter.Scrape().Sum(metrics.OriginRejections, "origin=queued", "reason="+metrics.ReasonOverflow); timeoutCount == 0 {
		t.Error("no request timed out in the queue")
	}
}

func TestHAProxyQueueTimeIsMeasuredFromTheStart(t *testing.T) {
	t.Parallel()
	origin := harness.StartOrigin(t, harness.OriginOptions{Behaviour: newConstantBehaviour(harness.Reply{Delay: 100 * time.Millisecond})})
	proxy := harness.StartHAProxy(t, buildPackagedConfig(t)+"\nlisten app\nbind {{listen}}\ntimeout queue 1s\nserver a "+origin.Addrs[0]+" maxconn 2")
	exporter := harness.StartExporter(t, harness.ExporterOptions{Args: []string{"run", "--proxy.config=" + proxy.ConfigPath}})
	// The server takes 20 requests a second, so each that it takes has waited almost timeout queue.
	defer harness.StartLoad(t, harness.LoadOptions{URL: proxy.URL, Rate: 60}).Stop()
	exporter.Await(func() error {
		if seconds, _ := exporter.Scrape().Sum(metrics.OriginQueue, "origin=app"); seconds < 0.8 || seconds > 1.2 {
			return fmt.Errorf("the queue time is %v s, expected about 1", seconds)
		}
		return nil
	})
}

func TestHAProxyLogVariants(t *testing.T) {
	t.Parallel()
	const requestCount = 12
	const captures = "capture request header User-Agent len 2000\ncapture response header Content-Length len 9\n"
	for name, c := range map[string]struct {
		header, lines string
		needsConfig   bool
	}{
		"local header": {header: "local", lines: "option httplog\n" + captures},
		"rfc3164":      {header: "rfc3164", lines: "option httplog\noption logasap"},
		"rfc5424":      {header: "rfc5424", lines: "option httpslog"},
		"priority":     {header: "priority", lines: "option httplog"},
		"short":        {header: "short", lines: "option httplog"},
		"iso":          {header: "iso", lines: "option httplog clf\ncapture request header Host len 40"},
		"timed":        {header: "timed", lines: "option httplog"},
		"unique id":    {header: "raw", lines: "unique-id-format %{+X}o\\ %ci:%cp_%Ts_%rt\nlog-format '" + haproxylog.HTTPLog + " %ID'\n" + captures},
		"JSON":         {header: "local", lines: `log-format '{"time":"%tr","backend":"%b","server":"%s","status":%ST,"termination_state":"%tsc","retries":"%rc","TR":%TR,"Tr":%Tr}'`},
		"quoted":       {header: "raw", lines: `log-format "%{+Q}o %t %ci %b %s  %hrl %hs %HM %HP%HQ %[src] %{+X}Ts %ST %Tq/%Tw/%Tc/%Tr/%Tt %ts %rc"` + "\ncapture request header Host len 40", needsConfig: true},
		"bare number":  {header: "local", lines: `log-format {\"b\":%{+Q}b,\"s\":%{+Q}s,\"rc\":%rc,\"host\":\"%[capture.req.hdr(0),json(utf8s)]\",\"st\":%ST}`, needsConfig: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			origin, tcpAddress := harness.StartOrigin(t, harness.OriginOptions{Hosts: 2, Behaviour: failByPath}), harness.ReserveAddr(t)
			proxy := harness.StartHAProxy(t, fmt.Sprintf(`log stdout format %s local0
defaults
  log global
  timeout connect 5s
  timeout client 30s
  timeout server 30s
listen tunnel
  bind %s
  option tcplog
  option log-health-checks
  server a {{listen}}
  server dead %s check backup
listen app
  mode http
  bind {{listen}}
  %s
  retry-on all-retryable-errors
  option redispatch
  server a %s
  server b %s`, c.header, tcpAddress, harness.ReserveAddr(t), c.lines, origin.Addrs[0], origin.Addrs[1]))
			proxy.RunRuntimeCommand("disable server app/b; enable server app/b")
			for i := range requestCount {
				url, userAgent := proxy.URL, `a "b" {c}`
				if i%2 == 1 {
					url = "http://" + tcpAddress
				}
				if i == 5 { // HAProxy truncates this line.
					userAgent = strings.Repeat("x", 1500)
				}
				harness.SendRequest(t, http.MethodGet, fmt.Sprintf("%s/%d?q=1", url, i), "User-Agent: "+userAgent)
			}
			for _, flags := range [][]string{{"--proxy.config=" + proxy.ConfigPath}, nil} {
				if flags != nil || !c.needsConfig {
					exporter := harness.StartExporter(t, harness.ExporterOptions{Args: append([]string{"run", "--from-start", "--storage.path=" + t.TempDir(), filepath.Join(proxy.Dir, "stdout.log")}, flags...)})
					expectHAProxyCounts(exporter, "app", requestCount, origin.Deliveries().Attempts(), origin.Deliveries().Retries())
					exporter.Stop()
				}
			}
		})
	}
}

func TestHAProxyAmplification(t *testing.T) {
	t.Parallel()
	origin := harness.StartOrigin(t, harness.OriginOptions{Hosts: 2})
	backends := map[string]string{
		"default":  "retry-on all-retryable-errors",
		"five":     "retries 5\nretry-on 503\noption redispatch",
		"timeouts": "retries 2\nretry-on response-timeout",
		"none":     "retry-on none",
		"zero":     "retries 0\nretry-on all-retryable-errors",
		"disabled": "retry-on 503\nhttp-request disable-l7-retry",
		"reads":    "retries 1\nretry-on 404\nhttp-request disable-l7-retry unless METH_GET",
	}
	config := "defaults\nmode http\ntimeout connect 5s\ntimeout client 30s\ntimeout server 300ms\nfrontend web\nbind {{listen}}\nuse_backend %[path,field(2,/)]\n"
	for name, lines := range backends {
		config += fmt.Sprintf("backend %s\n%s\nserver a %s\nserver b %s\n", name, lines, origin.Addrs[0], origin.Addrs[1])
	}
	proxy := harness.StartHAProxy(t, config)
	printed := readPrintedOrigins(t, proxy.ConfigPath)
	for name := range backends {
		var counters []func() int
		for _, reply := range append([]harness.Reply{{Hang: true}, {Reset: true}}, failingStatuses...) {
			counters = append(counters, sendFailingRequest(t, origin, reply, http.MethodGet, proxy.URL+"/"+name))
		}
		expectMaxDeliveries(t, name, printed[name].WorstCase, counters)
	}
}
