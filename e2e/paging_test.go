//go:build e2e

package e2e

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"retry-exporter/e2e/harness"
	"retry-exporter/internal/traffic"
	"retry-exporter/metrics"
	"retry-exporter/parsers/nginx"
	"retry-exporter/rules"
)

const (
	// calmPeriod fills the 30 s window of RetryOriginFailing before the incidents start.
	calmPeriod = 35 * time.Second
	// incidentPeriod is how long the webhook is watched. The junk Hosts have
	// enough attempts for a ratio after 200 s.
	incidentPeriod = 240 * time.Second
	// maxPageDelay is from a storm's first line to its page.
	maxPageDelay = 18 * time.Second
)

// pagingIncidents set an incident up, and return what checks it once the incidents have started.
var pagingIncidents = map[string]func(*testing.T, *pagingSetup) func(*testing.T){
	"short storm":          setUpShortStorm,
	"blip before a storm":  setUpBlipBeforeStorm,
	"hovering ratio":       setUpHoveringRatio,
	"steady 20% with blip": setUpSteadyRatioWithBlip,
	"junk Hosts":           setUpJunkHosts,
	"malformed requests":   setUpMalformedRequests,
	"exporter down":        setUpExporterOutage,
	"idle pools":           setUpIdlePools,
	"table full of junk":   setUpFullTable,
	"two tiers":            setUpTwoTiers,
	"five PoPs":            setUpFivePoPs,
	"dead origin":          setUpDeadOrigin,
	"dead host":            setUpDeadHost,
}

// pagingSetup is what the incidents share.
type pagingSetup struct {
	prometheus harness.PrometheusOptions
	// nginxTargets are the exporters of real nginx, which ticketing scrapes too.
	nginxTargets []string
	logs         []*scriptedLog
	// loads start with the logs.
	loads []harness.LoadOptions
	// shipped runs the committed rules, and ticketing those of --failover-severity=warning.
	shipped, ticketing *harness.Alertmanager
	start              time.Time
}

// TestPaging plays every incident side by side, from log lines through the
// exporter, Prometheus and Alertmanager, and checks what the webhook receives
// and when. It is not parallel, so that other tests do not delay a page.
func TestPaging(t *testing.T) {
	s := &pagingSetup{prometheus: harness.PrometheusOptions{TargetPoPs: map[string]string{}}}
	checks := map[string]func(*testing.T){}
	for name, setUp := range pagingIncidents {
		checks[name] = setUp(t, s)
	}
	s.shipped = startAlertingStack(t, s.prometheus)
	s.ticketing = startAlertingStack(t, harness.PrometheusOptions{Targets: s.nginxTargets}, "--failover-severity=warning")
	s.start = time.Now().Add(calmPeriod)

	var writers, checkers sync.WaitGroup
	t.Cleanup(writers.Wait)
	for _, log := range s.logs {
		writers.Go(func() { log.writeUntilTestEnds(t, s.start) })
	}
	for _, load := range s.loads {
		harness.StartLoad(t, load)
	}
	// The checks mostly wait, so all run at once, whatever -parallel says.
	for name, check := range checks {
		checkers.Go(func() { t.Run(name, check) })
	}
	checkers.Wait()
}

func (s *pagingSetup) getTime(second int) time.Time {
	return s.start.Add(time.Duration(second) * time.Second)
}

func (s *pagingSetup) sleepUntil(second int) { time.Sleep(time.Until(s.getTime(second))) }

func (s *pagingSetup) sleepUntilEnd() { time.Sleep(time.Until(s.start.Add(incidentPeriod))) }

func (s *pagingSetup) addLog(t *testing.T, sources ...lineSource) *scriptedLog {
	s.logs = append(s.logs, createScriptedLog(t, sources...))
	return s.logs[len(s.logs)-1]
}

// startExporter adds a target. Each incident has its own source, as Prometheus
// would add up equal ones as replicas.
func (s *pagingSetup) startExporter(t *testing.T, config string) (*harness.Exporter, harness.ExporterOptions) {
	options := harness.ExporterOptions{Args: []string{"run", "--config.file=" + harness.WriteFile(t, filepath.Join(harness.MakeTempDir(t), "config.yml"), config)}}
	exporter := harness.StartExporter(t, options)
	s.prometheus.Targets, options.Addr = append(s.prometheus.Targets, exporter.Addr), exporter.Addr
	return exporter, options
}

func formatSourceConfig(name, logPath string) string {
	return fmt.Sprintf("sources: [{name: %s, format: nginx-retry, logs: [%q]}]\n", name, logPath)
}

func (s *pagingSetup) addSource(t *testing.T, name string, sources ...lineSource) {
	s.startExporter(t, formatSourceConfig(name, s.addLog(t, sources...).file.Name()))
}

// expectOnePage checks that the first page for the labels comes within maxDelay
// of the given second, and that by the end it is the only one, with at most one ticket.
func (s *pagingSetup) expectOnePage(t *testing.T, second int, maxDelay time.Duration, labels ...string) harness.NotifiedAlert {
	t.Helper()
	s.sleepUntilEnd()
	page := waitForNotification(t, s.shipped, pagePath, "firing", labels...)
	expectDelay(t, page, s.getTime(second), maxDelay)
	origin := "origin=" + page.GroupLabels["origin"]
	expectCount(t, selectNotifications(s.shipped, pagePath, "firing", origin), 1, 1)
	expectCount(t, selectNotifications(s.shipped, ticketPath, "firing", origin), 0, 1)
	return page.Alerts[0]
}

func (s *pagingSetup) expectNotResolved(t *testing.T, origin string) {
	t.Helper()
	expectCount(t, selectNotifications(s.shipped, pagePath, "resolved", "origin="+origin), 0, 0)
}

func expectAnnotations(t *testing.T, alert harness.NotifiedAlert, pattern, forbiddenWord string) {
	t.Helper()
	text := alert.Annotations["summary"] + " " + alert.Annotations["description"]
	if !regexp.MustCompile(pattern).MatchString(text) || strings.Contains(text, forbiddenWord) {
		t.Errorf("the alert says %q; expected a match for %q, and not %q", text, pattern, forbiddenWord)
	}
}

// scrapePhases are offsets in seconds that cover a 5 s scrape.
var scrapePhases = []int{0, 1, 2, 3, 4}

func setUpShortStorm(t *testing.T, s *pagingSetup) func(*testing.T) {
	var sources []lineSource
	for _, phase := range scrapePhases {
		sources = append(sources, playRatios(fmt.Sprint("short", phase), ratioChange{phase, 0.5}, ratioChange{phase + 40, 0})...)
	}
	s.addSource(t, "short", sources...)
	return func(t *testing.T) {
		for _, phase := range scrapePhases {
			origin := fmt.Sprint("origin=short", phase)
			alert := s.expectOnePage(t, phase, maxPageDelay, origin, "alertname="+rules.AlertStorm)
			expectAnnotations(t, alert, `retry ratio of [345]\d[.\d]*%.* Attempts: [12]\d\d\.\d/s\. Client requests failing: 0%\.`, "failover")
			expectDelay(t, waitForNotification(t, s.shipped, pagePath, "resolved", origin), s.getTime(phase+40), 150*time.Second)
		}
	}
}

func setUpBlipBeforeStorm(t *testing.T, s *pagingSetup) func(*testing.T) {
	getStormSecond := func(phase int) int { return 30 + phase + []int{10, 14, 18, 21, 25}[phase] }
	var sources []lineSource
	for _, phase := range scrapePhases {
		sources = append(sources, playRatios(fmt.Sprint("blip", phase),
			ratioChange{0, 0.2}, ratioChange{20 + phase, 0.33}, ratioChange{30 + phase, 0.2}, ratioChange{getStormSecond(phase), 0.5})...)
	}
	s.addSource(t, "blip", sources...)
	return func(t *testing.T) {
		for _, phase := range scrapePhases {
			// The page may already come for the blip, and must then hold into the storm.
			origin := fmt.Sprint("blip", phase)
			s.expectOnePage(t, 20, time.Duration(getStormSecond(phase)+25-20)*time.Second, "origin="+origin)
			s.expectNotResolved(t, origin)
		}
	}
}

func setUpHoveringRatio(t *testing.T, s *pagingSetup) func(*testing.T) {
	// One dip is longer than the hold.
	s.addSource(t, "hovering", playRatios("hovering", ratioChange{0, 0.32}, ratioChange{15, 0.26}, ratioChange{40, 0.32}, ratioChange{55, 0.28},
		ratioChange{160, 0.32}, ratioChange{175, 0.26}, ratioChange{200, 0.32})...)
	return func(t *testing.T) {
		s.expectOnePage(t, 0, time.Minute, "origin=hovering")
		s.expectNotResolved(t, "hovering")
	}
}

func setUpSteadyRatioWithBlip(t *testing.T, s *pagingSetup) func(*testing.T) {
	s.addSource(t, "steady", slices.Concat(
		playRatios("steady", ratioChange{0, 0.2}),
		playRatios("steady-blip", ratioChange{0, 0.2}, ratioChange{45, 0.45}, ratioChange{53, 0.2}))...)
	return func(t *testing.T) {
		s.expectOnePage(t, 0, 90*time.Second, "origin=steady-blip")
		expectDelay(t, waitForNotification(t, s.shipped, ticketPath, "firing", "origin=steady", "alertname="+rules.AlertStorm), s.start, 90*time.Second)
		expectCount(t, selectNotifications(s.shipped, pagePath, "firing", "origin=steady"), 0, 0)
	}
}

func setUpJunkHosts(t *testing.T, s *pagingSetup) func(*testing.T) {
	const stormSecond = 120
	sources := playRatios("beside-junk", ratioChange{stormSecond, 0.5})
	for i := range 6 {
		sources = append(sources, repeatLine(refusedFields, fmt.Sprintf("junk%d.example", i), getConstantRate(1.0/6)))
	}
	s.addSource(t, "junk", sources...)
	return func(t *testing.T) {
		s.expectOnePage(t, stormSecond, maxPageDelay, "origin=beside-junk")
		expectCount(t, selectNotifications(s.shipped, pagePath, "firing", "source=junk"), 1, 1)
	}
}

func setUpMalformedRequests(t *testing.T, s *pagingSetup) func(*testing.T) {
	log := s.addLog(t, append(playRatios("beside-malformed"), repeatLine(malformedFields, "", getConstantRate(10)))...)
	exporter, _ := s.startExporter(t, formatSourceConfig("malformed", log.file.Name()))
	return func(t *testing.T) {
		s.sleepUntilEnd()
		if count, _ := exporter.Scrape().Sum(metrics.EdgeRequests, "origin=_local", "status_class=5xx"); count < 10*incidentPeriod.Seconds() {
			t.Errorf("only %v malformed requests were counted", count)
		}
		for _, path := range []string{pagePath, ticketPath} {
			expectCount(t, selectNotifications(s.shipped, path, "firing", "source=malformed"), 0, 0)
		}
	}
}

func setUpExporterOutage(t *testing.T, s *pagingSetup) func(*testing.T) {
	exporter, options := s.startExporter(t, formatSourceConfig("restarted", s.addLog(t, playRatios("restarted", ratioChange{0, 0.5})...).file.Name()))
	return func(t *testing.T) {
		// The second outage is longer than the hold.
		for _, outage := range []struct{ from, to int }{{25, 70}, {90, 200}} {
			s.sleepUntil(outage.from)
			exporter.Stop()
			s.sleepUntil(outage.to)
			exporter = harness.StartExporter(t, options)
		}
		s.expectOnePage(t, 0, maxPageDelay, "origin=restarted")
		s.expectNotResolved(t, "restarted")
	}
}

func setUpIdlePools(t *testing.T, s *pagingSetup) func(*testing.T) {
	const poolCount, activeCount = 250, 30
	sources := playRatios("pool249", ratioChange{0, 0.5})
	var pools strings.Builder
	for i := range poolCount {
		fmt.Fprintf(&pools, "upstream pool%03d { server 198.51.100.%d:80; }\n", i, i+1)
		if i >= poolCount-activeCount && i < poolCount-1 {
			sources = append(sources, repeatLine(answeredFields, fmt.Sprint("pool", i), getConstantRate(30)))
		}
	}
	config := harness.WriteFile(t, filepath.Join(harness.MakeTempDir(t), "nginx.conf"), fmt.Sprintf(
		"events {}\nhttp {\nlog_format retry '%s';\naccess_log %s retry;\n%sserver { location / { proxy_pass http://$host; } }\n}\n",
		nginx.RecommendedText, s.addLog(t, sources...).file.Name(), &pools))
	exporter, _ := s.startExporter(t, fmt.Sprintf("sources: [{name: pools, proxy_config: %q}]\n", config))
	return func(t *testing.T) {
		s.expectOnePage(t, 0, maxPageDelay, "origin=pool249")
		samples := exporter.Scrape()
		for i := poolCount - activeCount; i < poolCount; i++ {
			if count, _ := samples.Sum(metrics.OriginAttempts, fmt.Sprint("origin=pool", i)); count == 0 {
				t.Errorf("pool%d has no attempts", i)
			}
		}
		if err := samples.Expect(metrics.DefaultLimits.Origins, metrics.Origins); err != nil {
			t.Errorf("the table should be full, and have no _other: %v", err)
		}
	}
}

func setUpFullTable(t *testing.T, s *pagingSetup) func(*testing.T) {
	const junkCount = 8400
	log := s.addLog(t, playRatios("after-junk", ratioChange{0, 0.5})...)
	exporter, _ := s.startExporter(t, formatSourceConfig("full", log.file.Name()))
	for i := range junkCount {
		log.appendLines(t, formatLine(answeredFields, fmt.Sprintf("scan%d.example", i%metrics.DefaultLimits.Origins)))
	}
	log.appendLines(t, strings.Repeat(formatLine(answeredFields, "after-junk"), 100))
	harness.WaitUntil(t, time.Minute, func() error { return exporter.Scrape().Expect(junkCount+100, metrics.Lines) })
	if _, found := exporter.Scrape().Sum(metrics.EdgeRequests, "origin=after-junk"); !found {
		t.Error("the real origin has no series after 100 requests")
	}
	return func(t *testing.T) { s.expectOnePage(t, 0, maxPageDelay, "origin=after-junk") }
}

func setUpTwoTiers(t *testing.T, s *pagingSetup) func(*testing.T) {
	var storming bool
	varnishLog := traffic.New(traffic.Varnish, traffic.Scenario{{Name: "www.example", GetConditions: func(time.Duration) traffic.Conditions {
		if storming {
			return traffic.Conditions{Rate: 100, FailureShare: 0.65, MaxRetries: 2, Timeout: 200 * time.Millisecond}
		}
		return traffic.Conditions{Rate: 100}
	}}}, 1, time.Now())
	shield := s.addLog(t, func(elapsed, _ time.Duration) string {
		storming = elapsed > 0
		return string(varnishLog.Advance(time.Since(varnishLog.Now())))
	})
	s.startExporter(t, fmt.Sprintf(`origins: [{name: shop, match: [shield, "*.example"], labels: {team: storefront}}]
sources:
  - {name: edge, format: nginx-retry, logs: [%q]}
  - {name: shield, format: varnish-retry, logs: [%q]}
`, s.addLog(t, playRatios("shield", ratioChange{0, 0.5})...).file.Name(), shield.file.Name()))
	return func(t *testing.T) {
		s.sleepUntilEnd()
		expectDelay(t, waitForNotification(t, s.shipped, pagePath, "firing", "origin=shop"), s.start, maxPageDelay)
		// The second tier is in the first notification, or in an update of its group.
		for _, source := range []string{"source=edge", "source=shield"} {
			pages := selectNotifications(s.shipped, pagePath, "firing", source)
			expectCount(t, pages, 1, 2)
			for _, page := range pages {
				if fmt.Sprint(page.GroupLabels) != "map[origin:shop]" || page.CommonLabels["team"] != "storefront" {
					t.Errorf("a page has the group %v and the labels %v", page.GroupLabels, page.CommonLabels)
				}
			}
		}
	}
}

func setUpFivePoPs(t *testing.T, s *pagingSetup) func(*testing.T) {
	for i := range 5 {
		pop, log := fmt.Sprint("pop", i), s.addLog(t, playRatios("global", ratioChange{0, 0.5}, ratioChange{30, 0})...)
		exporter, _ := s.startExporter(t, "labels: {pop: "+pop+"}\n"+formatSourceConfig("global", log.file.Name()))
		s.prometheus.TargetPoPs[exporter.Addr] = pop
	}
	return func(t *testing.T) {
		// The PoPs are scraped at different moments, so the first may page alone one group_interval earlier.
		page := waitForNotification(t, s.shipped, pagePath, "firing", "origin=global", "alertname="+rules.AlertStormManyPoPs)
		expectDelay(t, page, s.start, maxPageDelay+10*time.Second)
		s.sleepUntilEnd()
		waitForNotification(t, s.shipped, pagePath, "resolved", "origin=global")
		pages := selectNotifications(s.shipped, pagePath, "firing", "origin=global")
		if expectCount(t, pages, 1, 2); pages[len(pages)-1].At != page.At {
			t.Errorf("a page followed that for all PoPs:%s", pages)
		}
	}
}
