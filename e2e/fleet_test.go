//go:build e2e

package e2e

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	v1 "github.com/prometheus/client_golang/api/prometheus/v1"
	"github.com/prometheus/common/model"

	"retry-exporter/e2e/harness"
	"retry-exporter/internal/traffic"
	"retry-exporter/metrics"
	"retry-exporter/rules"
)

const (
	fleetPoPCount    = 200
	fleetOriginCount = 20
	stormPoP         = "pop-137"
	stormOrigin      = "origin-7"

	// fleetTimeout is long because the engines start slowly on a busy machine.
	fleetTimeout = 3 * time.Minute
	// fleetPollInterval keeps the test's own queries from loading the engines.
	fleetPollInterval = 500 * time.Millisecond
)

// fullFleet is the run that docs/fleet.md reports: every series, and windows that have filled.
var fullFleet = os.Getenv("FLEET_FULL") != ""

// pagingSeries are prefixes of the series that the pages and the 5 s groups read. A fleet's other
// series need more than a small shared machine, so they are scraped only in a full run.
var pagingSeries = []string{
	metrics.OriginAttempts + "{", metrics.OriginRetries + "{", metrics.OriginRequests + "{", metrics.OriginRetryCauses + `{cause="connect"`,
	metrics.EdgeRequests + "{", metrics.OriginQueue + "{", metrics.BuildInfo + "{", metrics.OriginDiagnosis + "{", metrics.OriginSelfSustaining + "{",
}

// pageDescription has the figures that a page's templates must query on each engine.
var pageDescription = regexp.MustCompile(`Attempts: [\d.]+/s\. Client requests failing: [\d.]+%\.`)

// causeSentence starts the description while the storm lasts. The page outlasts the diagnosis.
var causeSentence = regexp.MustCompile(`^[^;]+; first step: `)

// TestFleet runs the committed rules on the real exporter's series. It is not
// parallel, so that the times it prints mean something.
func TestFleet(t *testing.T) {
	for _, engine := range []struct {
		name  string
		start func(t *testing.T, scrapeConfig string) fleetEngine
	}{{"Prometheus", startFleetPrometheus}, {"VictoriaMetrics", startFleetVictoria}} {
		t.Run(engine.name, func(t *testing.T) {
			var storming atomic.Bool
			healthy, stormingExporter := startFleetPoP(t, new(atomic.Bool)), startFleetPoP(t, &storming)
			e := engine.start(t, buildFleetScrapeConfig(startScrapeRelay(t, healthy), startScrapeRelay(t, stormingExporter)))
			e.waitForSeriesCount(rules.RecordRatio, fleetPoPCount*fleetOriginCount)
			e.waitForSeriesCount(rules.RecordEdgeRequests, fleetPoPCount*fleetOriginCount)
			if fullFleet {
				time.Sleep(5 * time.Minute) // The longest window of the 5 s groups fills.
			}
			e.expectPages()

			storming.Store(true)
			start := time.Now()
			e.expectPages(model.LabelSet{
				"alertname": rules.AlertStorm, "severity": "critical",
				"job": "edge", "source": "nginx", "pop": stormPoP, "origin": stormOrigin,
			})
			t.Logf("paged after %s", time.Since(start).Round(time.Second))

			storming.Store(false)
			start = time.Now()
			e.expectPages()
			t.Logf("resolved after %s", time.Since(start).Round(time.Second))
			if time.Since(start) < 75*time.Second {
				t.Error("the page did not hold")
			}

			t.Logf("%d series per origin", len(healthy.Scrape().Select("", metrics.LabelOrigin+"="+stormOrigin)))
			e.reportGroups()
		})
	}
}

// startFleetPoP starts an exporter on simulated traffic, in real time.
func startFleetPoP(t *testing.T, storming *atomic.Bool) *harness.Exporter {
	var scenario traffic.Scenario
	for i := range fleetOriginCount {
		name := fmt.Sprint("origin-", i)
		scenario = append(scenario, traffic.Origin{Name: name, GetConditions: func(time.Duration) traffic.Conditions {
			// Half of the origins are too quiet for the short window, which is the dearer path.
			c := traffic.Conditions{Rate: float64(10 + i%2*90), FailureShare: 0.01, MaxRetries: 2, Timeout: time.Second}
			if name == stormOrigin && storming.Load() {
				c.FailureShare = 0.6
			}
			return c
		}})
	}
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer reader.Close()
	exporter := harness.StartExporter(t, harness.ExporterOptions{Args: []string{"run", "--format=nginx-retry", "-"}, Stdin: reader})
	go func() {
		defer writer.Close()
		log := traffic.New(traffic.Nginx, scenario, 1, time.Now())
		for t.Context().Err() == nil {
			time.Sleep(250 * time.Millisecond)
			_, _ = writer.Write(log.Advance(time.Since(log.Now()))) // It fails once the exporter has stopped.
		}
	}()
	return exporter
}

// startScrapeRelay serves an exporter's latest scrape to any number of callers, and returns its address.
func startScrapeRelay(t *testing.T, exporter *harness.Exporter) string {
	var latest atomic.Pointer[[]byte]
	latest.Store(new([]byte))
	go func() {
		for ; t.Context().Err() == nil; time.Sleep(250 * time.Millisecond) {
			if page, err := scrapeFleetSeries(exporter); err == nil { // It fails once the exporter has stopped.
				latest.Store(&page)
			}
		}
	}()
	return harness.StartHTTPServer(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain; version=0.0.4")
		_, _ = w.Write(*latest.Load())
	})
}

func scrapeFleetSeries(exporter *harness.Exporter) (page []byte, err error) {
	response, err := http.Get(exporter.URL + "/metrics")
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	all, err := io.ReadAll(response.Body)
	if fullFleet {
		return all, err
	}
	for line := range bytes.Lines(all) {
		if slices.ContainsFunc(pagingSeries, func(prefix string) bool { return bytes.HasPrefix(line, []byte(prefix)) }) {
			page = append(page, line...)
		}
	}
	return page, err
}

// buildFleetScrapeConfig scrapes one calm exporter under the names of all PoPs but one.
func buildFleetScrapeConfig(healthy, stormingExporter string) string {
	var config strings.Builder
	config.WriteString("global: {scrape_interval: 5s}\nscrape_configs:\n- job_name: edge\n  static_configs:\n")
	for i := range fleetPoPCount {
		pop, target := fmt.Sprint("pop-", i), healthy
		if pop == stormPoP {
			target = stormingExporter
		}
		fmt.Fprintf(&config, "  - {targets: [%q], labels: {pop: %s}}\n", target, pop)
	}
	return config.String()
}

func (e fleetEngine) waitForSeriesCount(record string, expected int) {
	e.t.Helper()
	harness.WaitUntil(e.t, fleetTimeout, func() error {
		time.Sleep(fleetPollInterval)
		return e.runQuery("count("+record+")").Expect(expected, "")
	})
}

// expectPages waits until these are the only critical alerts.
func (e fleetEngine) expectPages(expected ...model.LabelSet) {
	e.t.Helper()
	harness.WaitUntil(e.t, fleetTimeout, func() error {
		time.Sleep(fleetPollInterval)
		var actual []model.LabelSet
		for _, a := range e.listAlerts() {
			if a.State == v1.AlertStateFiring && a.Labels["severity"] == "critical" {
				delete(a.Labels, "alertgroup") // vmalert's own
				actual = append(actual, a.Labels)
				link := "&var-job=edge&var-source=nginx&var-origin=" + stormOrigin + "&var-pop=" + stormPoP
				if !strings.HasSuffix(string(a.Annotations["dashboard_url"]), link) || !pageDescription.MatchString(string(a.Annotations["description"])) {
					e.t.Fatalf("a page for %s has the annotations %s", a.Labels, a.Annotations)
				}
				if len(expected) > 0 && !causeSentence.MatchString(string(a.Annotations["description"])) {
					return fmt.Errorf("the description does not start with the cause: %s", a.Annotations["description"])
				}
			}
		}
		if !slices.EqualFunc(actual, expected, model.LabelSet.Equal) {
			return fmt.Errorf("the pages are %v, want %v", actual, expected)
		}
		return nil
	})
}

func getCommittedRulesPath(t *testing.T) string {
	return harness.GetRepoPath(t, filepath.Join("rules", "retry-exporter.rules.yml"))
}
