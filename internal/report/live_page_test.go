package report

import (
	"bytes"
	"fmt"
	"html"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"retry-exporter/internal/analysis"
	"retry-exporter/internal/analysis/analysistest"
	"retry-exporter/internal/traffic"
	"retry-exporter/metrics"
)

// liveFixture writes a log in ShortFormat, one second at a time.
type liveFixture struct {
	analysistest.MonitoredSource
	t   testing.TB
	now time.Time
	// changeHealth, if set, edits the health that the page receives.
	changeHealth func(*metrics.Health)
}

// load is one origin's requests per second. Of those, retried have one retry, and failed end in a 503.
type load struct {
	origin                    string
	requests, retried, failed int
}

func newLiveFixture(t testing.TB, format string) *liveFixture {
	return &liveFixture{MonitoredSource: analysistest.NewMonitoredSource(t, format), t: t, now: analysistest.StartTime}
}

func (f *liveFixture) advanceSeconds(seconds int, loads ...load) *liveFixture {
	for range seconds {
		var log bytes.Buffer
		for _, l := range loads {
			analysistest.WriteRequests(&log, l.origin, f.now, 1, l.requests-l.failed, l.retried)
			log.WriteString(strings.Repeat(fmt.Sprintf("%d.500 503 \"%s\" \"192.0.2.1:80\" \"503\" \"GET / HTTP/1.1\"\n", f.now.Unix(), l.origin), l.failed))
		}
		f.WriteLines(log.Bytes())
		f.AdvanceClock(time.Second)
		f.now = f.now.Add(time.Second)
	}
	return f
}

func (f *liveFixture) renderPage(query LiveQuery) string {
	f.t.Helper()
	state := f.State()
	if state.Health.OpenInputs = 1; f.changeHealth != nil {
		f.changeHealth(&state.Health)
	}
	var page strings.Builder
	sources := new(analysis.HealthTracker).TrackSources([]metrics.Source{state}, time.Now())
	if err := WriteLivePage(&page, f.TakeSnapshot(), sources, LivePageOptions{Query: query, MetricsPath: "/custom"}); err != nil {
		f.t.Fatal(err)
	}
	return strings.ReplaceAll(page.String(), "\u00a0", " ")
}

func (f *liveFixture) expectPage(substrings ...string) string {
	f.t.Helper()
	page := f.renderPage(LiveQuery{})
	_, body, _ := strings.Cut(page, "<body>")
	analysistest.ExpectText(f.t, body, substrings...)
	return page
}

var headlinePattern = regexp.MustCompile(`(?s)<div id="headline" class="(\w+)">(.*?)</div>`)

// expectHeadline expects a link to runbook and no other, or no link if runbook is empty.
func (f *liveFixture) expectHeadline(label, runbook string, substrings ...string) {
	f.t.Helper()
	match := headlinePattern.FindStringSubmatch(f.renderPage(LiveQuery{}))
	if match[1] != label || strings.Count(match[2], "<a ") != min(len(runbook), 1) || runbook != "" && !strings.Contains(match[2], `href="runbooks/`+runbook+`"`) {
		f.t.Errorf("at %s, expected %s and the runbook %q in %s", f.now.Sub(analysistest.StartTime), label, runbook, match[0])
	}
	analysistest.ExpectText(f.t, html.UnescapeString(match[2]), substrings...)
}

var healthyLoad = load{"www", 50, 0, 0}

func TestLivePageTracksStorm(t *testing.T) {
	f := newLiveFixture(t, analysistest.ShortFormat)
	f.expectPage("has had no line yet", `href="./custom"`, `href="runbooks/"`)
	advance := func(seconds, retryRate int) *liveFixture {
		return f.advanceSeconds(seconds, healthyLoad, load{"api", 45, retryRate, 0})
	}
	advance(300, 0).expectPage("Calm: no origin", "how long attempts wait at the origin")
	advance(15, 15).expectHeadline("strained", "RetryStorm", "api is in a retry storm")
	advance(35, 15).expectPage("api is in a retry storm: 25%", "2 origins (1 warning)")
	page := advance(20, 45).expectPage("api is in a retry storm: 50%", "would have paged", `data-name="Requests/s">45<`, `data-name="Ratio window">15 s<`)
	if strings.Index(page, ">api<") > strings.Index(page, ">www<") || strings.Contains(page, "private") || strings.Contains(page, "secret") || strings.Count(page, `class="runbook"`) != 1 {
		t.Errorf("the order is wrong, a path is shown, or there are several runbook links: %s", page)
	}

	// An alert that started before the retained minutes has no start event.
	if page = advance(25*60, 45).expectPage("for over 15 min"); strings.Contains(page, "would have paged") {
		t.Error(page)
	}
	f.expectHeadline("critical", "RetryStorm", "192.0.2.1:80 has 100% of the failures", "First step: take it out")
	advance(60, 0).expectHeadline("critical", "RetryStorm", "api is under its thresholds now, and its page still holds")
	advance(40, 0).expectPage("Calm: no origin", ">recovered<")
	if page = advance(16*60, 0).expectPage(); strings.Contains(page, ">recovered<") || strings.Contains(page, `class="band`) {
		t.Error(page)
	}
	f.AdvanceClock(40 * time.Minute)
	f.expectPage(">idle<")
	f.expectHeadline("unknown", "", "Waiting for requests")
}

func TestSilenceIsNeverCalm(t *testing.T) {
	for name, c := range map[string]struct {
		before       load
		others       []load
		expectedText string
	}{
		"after a storm":          {load{"api", 45, 45, 0}, []load{healthyLoad}, "was in trouble just before"},
		"of the whole log":       {load{"api", 45, 45, 0}, nil, "was in trouble just before"},
		"with a few lines":       {load{"api", 45, 45, 0}, []load{{"api", 1, 0, 0}}, "was in trouble just before"},
		"after an outage":        {load{"api", 45, 0, 45}, []load{healthyLoad}, "was in trouble just before"},
		"after a quiet storm":    {load{"api", 2, 2, 0}, []load{healthyLoad}, "was in trouble just before"},
		"of a calm, busy origin": {load{"api", 45, 0, 0}, []load{healthyLoad}, "It may hang"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newLiveFixture(t, analysistest.ShortFormat).advanceSeconds(90, c.before).advanceSeconds(12, c.others...)
			for _, seconds := range []int{0, 5, 5, 60, 120, 900} {
				f.advanceSeconds(seconds, c.others...).expectHeadline("silent", "RetryOriginSilent", "api has been silent for", c.expectedText)
				if page := f.expectPage("Silent since 07:01:30"); strings.Contains(page, "It ended") {
					t.Error("the page reports the incident's end")
				}
			}
			f.advanceSeconds(400, load{"api", 45, 0, 0}, healthyLoad).expectHeadline("calm", "")
		})
	}
}

func TestQuietOrIntermittentOriginIsIdle(t *testing.T) {
	f := newLiveFixture(t, analysistest.ShortFormat).advanceSeconds(60, healthyLoad, load{"quiet", 2, 0, 0}, load{"batch", 1, 0, 0})
	f.expectPage(`data-name="Ratio window">5 min<`)
	f.advanceSeconds(10, healthyLoad, load{"batch", 100, 0, 0}).advanceSeconds(30, healthyLoad).expectPage("Calm: no origin", "3 origins (2 idle)")
}

func TestOutageIsReportedBeforeItsAlert(t *testing.T) {
	for _, rate := range []int{1, 4, 100} {
		f := newLiveFixture(t, analysistest.ShortFormat).advanceSeconds(120, healthyLoad, load{"api", rate, 0, 0})
		f.advanceSeconds(7, healthyLoad, load{"api", rate, 0, rate}).expectHeadline("failing", "RetryOriginFailing", "api is failing 100% of the requests")
	}
	f := newLiveFixture(t, analysistest.ShortFormat).advanceSeconds(60, healthyLoad).advanceSeconds(2, healthyLoad, load{"api", 1, 0, 1})
	f.advanceSeconds(6, healthyLoad).expectHeadline("unknown", "", "api failed 2 of 2 requests")
}

func TestHeadlineGivesTheWorstHarm(t *testing.T) {
	storm := load{"storm", 100, 100, 0}
	f := newLiveFixture(t, analysistest.ShortFormat).advanceSeconds(120, storm, load{"api", 50, 0, 0})
	f.advanceSeconds(7, storm, load{"api", 50, 0, 50}).expectHeadline("failing", "RetryOriginFailing", "api is failing 100%")
	f.expectPage("storm is in a retry storm", `href="runbooks/RetryStorm"`)
	f.advanceSeconds(120, load{"api", 100, 25, 70}, storm).expectHeadline("critical", "RetryOriginFailing", "failing 70%", "20% of its attempts are retries")
	f.advanceSeconds(120, load{"api", 100, 80, 20}, storm).expectHeadline("critical", "RetryStorm", "failing 20%", "44.4% of its attempts")
}

func TestSourceProblemsAreNeverCalm(t *testing.T) {
	f := newLiveFixture(t, analysistest.ShortFormat).advanceSeconds(30, healthyLoad)
	for _, c := range []struct {
		changeHealth  func(*metrics.Health)
		runbook, text string
	}{
		{func(h *metrics.Health) { h.OpenInputs = 0 }, "RetryExporterSourceSilent", "its log is missing"},
		{func(h *metrics.Health) { h.LastLine = h.LastLine.Add(-6 * time.Minute) }, "RetryExporterSourceSilent", "no line for 6 min"},
		{func(h *metrics.Health) { h.MissingLogs = 1 }, "RetryExporterSourceSilent", "is missing 1 of its logs"},
		{func(h *metrics.Health) { h.Gaps = 1 }, "RetryExporterLostLines", "lost lines"},
		{func(h *metrics.Health) { h.Lag = time.Minute }, "RetryExporterFallingBehind", "has not caught up with its log for 1 min"},
		{func(h *metrics.Health) { h.ParseErrors = h.Lines / 10 }, "RetryExporterParseErrors", "could not parse 10% of its lines"},
		{func(h *metrics.Health) { h.LimitHits[metrics.LimitOpenFiles] = 1 }, "RetryExporterLimitReached", "some files are not read"},
	} {
		f.changeHealth = c.changeHealth
		f.expectHeadline("unknown", c.runbook, c.text)
	}
	f.changeHealth = func(h *metrics.Health) {
		h.Storage = &metrics.StorageHealth{LoadProblem: metrics.ReasonCorrupt, SaveProblem: metrics.ReasonUnwritable}
	}
	f.expectPage("Calm", "cannot save its checkpoint (unwritable)", `href="runbooks/RetryExporterStorageFailing"`, "set aside at start (corrupt)")
	f = newLiveFixture(t, "$msec $status")
	f.WriteLines([]byte("1900000000.000 200\n1900000010.000 200\n"))
	f.expectHeadline("unknown", "RetryExporterBlind", "cannot show retries")
}

func TestFormatChangeExplainsSilence(t *testing.T) {
	f := newLiveFixture(t, analysistest.ShortFormat).advanceSeconds(30, healthyLoad)
	f.WriteLines(bytes.Repeat([]byte("another format\n"), 500))
	f.advanceSeconds(15).expectHeadline("unknown", "RetryExporterParseErrors", "could not parse 25%")
}

func TestEveryLimitHasAnEffect(t *testing.T) {
	index := slices.IndexFunc(metrics.SourceFamilies, func(f metrics.SourceFamily) bool { return f.Name == metrics.LimitHits })
	for _, limit := range metrics.SourceFamilies[index].Values {
		if limitEffects[limit].text == "" {
			t.Errorf("limitEffects lacks %s", limit)
		}
	}
}

func TestOriginsAreFilteredAndSorted(t *testing.T) {
	f := newLiveFixture(t, analysistest.ShortFormat).advanceSeconds(60, load{"Web", 60, 1, 0}, load{"api", 50, 50, 0}, load{"web-2", 70, 0, 0}, load{"cron", 1, 0, 0})
	for query, expected := range map[LiveQuery]string{
		{}:                                 "api Web web-2 cron",
		{Sort: "no such column"}:           "api Web web-2 cron",
		{Sort: "-State"}:                   "cron web-2 Web api",
		{Sort: "Origin"}:                   "api cron Web web-2",
		{Sort: "Requests/s"}:               "web-2 Web api cron",
		{Sort: "-Retry ratio"}:             "web-2 Web api cron",
		{Filter: " WEB ", Sort: "-Origin"}: "web-2 Web",
		{Filter: "nginx critical"}:         "api",
		{Filter: "none"}:                   "",
	} {
		var names []string
		for _, match := range regexp.MustCompile(`<tr data-key="nginx (.*?)"`).FindAllStringSubmatch(f.renderPage(query), -1) {
			names = append(names, match[1])
		}
		if actual := strings.Join(names, " "); actual != expected {
			t.Errorf("%+v lists %q, expected %q", query, actual, expected)
		}
	}
	analysistest.ExpectText(t, f.renderPage(LiveQuery{Origin: "cron"}), "<h2><bdi>cron</bdi>")
	for _, query := range []LiveQuery{{Origin: "nobody"}, {Source: "envoy", Origin: "api"}} {
		if page := f.renderPage(query); !strings.Contains(page, "There is no origin named") || strings.Contains(page, "<figure") {
			t.Errorf("%+v is not reported as unknown, or has charts", query)
		}
	}
}

func BenchmarkLivePage(b *testing.B) {
	var scenario traffic.Scenario
	for i := range 200 {
		scenario = append(scenario, traffic.NewConstantOrigin(fmt.Sprint("origin", i), traffic.NewHealthyConditions(2)))
	}
	log, _ := analysistest.GenerateLog(b, traffic.Nginx, scenario, 25*time.Minute)
	f := newLiveFixture(b, "")
	f.WriteLines(log)
	b.ReportAllocs()
	for b.Loop() {
		f.renderPage(LiveQuery{})
	}
}
