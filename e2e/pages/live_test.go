//go:build e2e

package pages

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"retry-exporter/e2e/harness"
	"retry-exporter/internal/analysis/analysistest"
	"retry-exporter/internal/demo"
	"retry-exporter/internal/traffic"
	"retry-exporter/metrics"
)

// expectStatus expects status in the tab's title and the header, and a green headline only if it is calm.
func (b *tab) expectStatus(status string) {
	b.t.Helper()
	b.expectValue(`$("#status").innerText`, status)
	b.expectValue(`document.title.split("]")[0]`, "["+status)
	b.expectValue(`const [red, green, blue] = getComputedStyle($("#headline")).borderLeftColor.match(/\d+/g).map(Number);
		String(green > red + 30 && green > blue + 30)`, fmt.Sprint(status == "calm"))
}

// expectRunbookLink expects one link in the headline, to a page that exists.
func (b *tab) expectRunbookLink(alert string) {
	b.t.Helper()
	b.expectValue(`$$("#headline a").map((a) => a.pathname + " " + a.text).join()`, pathPrefix+"/runbooks/"+alert+" Runbook: "+alert)
	b.expectTrue(`Promise.all($$("header a, a.runbook").map((a) => fetch(a.href))).then((responses) => responses.every((r) => r.ok))`)
}

func TestLivePageThroughAStormAHangAndAStop(t *testing.T) {
	for _, originCount := range []int{1, 200} {
		t.Run(fmt.Sprint(originCount), func(t *testing.T) {
			e := startCalmExporter(t, originCount)
			tabs := openTabs(t, e.url)
			for _, b := range tabs {
				b.expectStatus("calm")
				b.checkLayout(fmt.Sprint("calm-", originCount))
				b.runScript(`const text = $("h1").firstChild; getSelection().setBaseAndExtent(text, 0, text, 4)`)
			}

			e.advanceLog(time.Minute, newStormConditions())
			for _, b := range tabs {
				b.waitForText("#headline", "checkout is failing", "of its attempts are retries", "/checkout/v1/quotes/* has 9", "First step: stop retrying that endpoint.")
				b.expectStatus("critical")
				b.expectRunbookLink("RetryStorm")
				b.expectValue(`String($$("a.runbook").length)`, "1")
				b.expectText(".diagnosis", "Host", "Endpoint", "Share of failures", "Share of attempts")
				b.runScript(`getSelection().empty()`)
				b.checkLayout(fmt.Sprint("storm-", originCount))
			}

			for _, duration := range []time.Duration{20 * time.Second, 3 * time.Minute} {
				e.advanceLog(duration, traffic.Conditions{})
				for _, b := range tabs {
					b.refreshUntil("#headline", "checkout has been silent for "+map[bool]string{true: "3 min"}[duration > time.Minute], "was in trouble just before")
					b.expectStatus("silent")
					b.expectRunbookLink("RetryOriginSilent")
					b.expectValue(`$(".origins .badge").innerText`, "silent")
					b.checkLayout(fmt.Sprint("hang-", originCount))
				}
			}

			e.advanceLog(time.Minute, traffic.NewHealthyConditions(100))
			for _, b := range tabs {
				b.refreshUntil("#headline", "Calm")
				b.expectValue(`$(".origins .badge").innerText`, "recovered")
				b.runScript(`getSelection().selectAllChildren($("#counts")); scrollTo(0, document.body.scrollHeight)`)
			}
			e.server.Close()
			for _, b := range tabs {
				b.waitForText("#disconnected", "The exporter does not answer")
				b.expectStatus("no data")
				b.expectTrue(`const r = $("#disconnected").getBoundingClientRect(); scrollY > 0 && r.top >= 0 && r.height > 0 && r.bottom < innerHeight`)
				b.expectTrue(`!document.body.innerText.includes("Calm")`)
				b.runScript(`getSelection().empty(); scrollTo(0, 0)`)
				b.checkLayout(fmt.Sprint("stop-", originCount))
			}
		})
	}
}

func TestLivePageShowsAnOutageBeforeItsAlert(t *testing.T) {
	e := startCalmExporter(t, 1)
	outage := traffic.Conditions{Rate: 100, FailureShare: 1, FailureKind: traffic.FailureErrorStatus}
	e.advanceLog(12*time.Second, outage)
	tabs := openTabs(t, e.url)
	for _, b := range tabs {
		b.expectText("#headline", "checkout is failing 100% of the requests that need it", "Every host answers with errors")
		b.expectStatus("failing")
		b.checkLayout("outage")
	}
	outage.MaxRetries = 1
	e.advanceLog(22*time.Minute, outage)
	for _, b := range tabs {
		b.refreshUntil("section", "for over 15 min")
		b.expectText("h1", "is failing 100%", "of its attempts are retries")
		b.expectRunbookLink("RetryOriginFailing")
	}
}

func TestRefreshKeepsScrollFocusAndSelection(t *testing.T) {
	e := startCalmExporter(t, 200)
	tabs := openTabs(t, e.url)
	for _, b := range tabs {
		b.runScript(`const link = $$("#more tbody a")[40], text = link.firstChild;
			link.scrollIntoView({block: "center"});
			getSelection().setBaseAndExtent(text, 0, text, text.length);
			link.focus();
			window.before = {link, text: link.text, top: $("#more").getBoundingClientRect().top, height: document.body.scrollHeight}`)
	}
	// The storm adds content above the link, and the origins' ranks change.
	e.advanceLog(2*time.Minute, newStormConditions())
	for _, b := range tabs {
		b.refreshUntil("#status", "critical")
		b.expectTrue(`document.body.scrollHeight > before.height + 50`)
		b.expectTrue(`Math.abs($("#more").getBoundingClientRect().top - before.top) < 2`)
		b.expectTrue(`document.activeElement === before.link && String(getSelection()) === before.text`)
		b.expectTrue(`fetch(location.href).then((r) => r.text()).then((text) =>
			new DOMParser().parseFromString(text, "text/html").querySelector("#more").isEqualNode($("#more")))`)
		b.runScript(`const text = $("h1").firstChild, start = text.data.indexOf("requests");
			getSelection().setBaseAndExtent(text, start, text, start + "requests".length)`)
	}
	e.advanceLog(time.Minute, traffic.Conditions{Rate: 100, FailureShare: 1, MaxRetries: 1})
	for _, b := range tabs {
		b.refreshUntil("h1", "failing 100%")
		b.expectValue(`String(getSelection())`, "requests")
	}
}

func TestOriginsCanBeFilteredSortedAndOpened(t *testing.T) {
	e := startCalmExporter(t, 200)
	e.advanceLog(time.Minute, newStormConditions())
	const firstRow = ".origins tbody tr"
	for _, b := range openTabs(t, e.url) {
		b.clickElement("[name=filter]")
		b.runActions(chromedp.KeyEvent("ICE-12"))
		b.waitForText("#origins output", "11 of ")
		b.refreshUntil("#status", "critical")
		b.expectValue(`document.activeElement.value`, "ICE-12")
		b.clickElement("th[data-key=Origin] a")
		b.waitForText("[aria-sort=ascending]", "Origin")
		b.expectText(firstRow, "service-12.", "5 min")
		b.checkLayout("filter")
		b.clickElement("th[data-key=Origin] a")
		b.waitForText(firstRow, "service-129.")

		b.clickElement(firstRow + " a")
		b.waitForText("#selected", "service-129.", "The retry ratio of the last 5 min")
		b.expectValue(`String($$("section").length + " " + $$(".origins tbody tr").length)`, "1 11")
		b.runActions(chromedp.Navigate(e.url + "?origin=checkout"))
		b.checkLayout("origin")

		b.runActions(chromedp.Navigate(e.url + "?source=nginx&origin=nobody"))
		b.expectText("#selected", "There is no origin named nobody")
		b.expectValue(`String($$("figure").length)`, "0")
		b.checkLayout("unknown")
	}
}

func TestLivePageExplainsTheOriginLimit(t *testing.T) {
	e := startExporter(t, analysistest.ShortFormat)
	var log bytes.Buffer
	for second := range 20 {
		for i := range metrics.DefaultLimits.Origins + 5 {
			analysistest.WriteRequests(&log, fmt.Sprint("host-", i), analysistest.StartTime.Add(time.Duration(second)*time.Second), 1, 1, 0)
		}
	}
	e.WriteLines(log.Bytes())
	for _, b := range openTabs(t, e.url) {
		b.expectText("#problems", "reached its limit on origins", "counted together as _other")
		b.expectText(`tr[data-key="nginx _other"]`, "the sum of the origins past the limit")
		b.checkLayout("limit")
	}
}

// TestLivePageFollowsTheBinary starts the binary without its two logs, and creates one during a restart and the other later.
func TestLivePageFollowsTheBinary(t *testing.T) {
	directory := harness.MakeTempDir(t)
	path := filepath.Join(directory, "private.log")
	options := harness.ExporterOptions{Args: []string{"run", "--storage.path=", "--from-start", "--format=" + analysistest.ShortFormat, path, directory + "/*.txt"}}
	exporter := harness.StartExporter(t, options)
	tabs := openTabs(t, exporter.URL)
	for _, b := range tabs {
		b.expectText("#headline", "its log is missing")
		b.expectStatus("unknown")
		b.checkLayout("missing")
	}
	exporter.Stop()
	for _, b := range tabs {
		b.refreshUntil("#status", "no data")
	}
	var log bytes.Buffer
	analysistest.WriteRequests(&log, "api", time.Now().Add(-time.Minute), 60, 50, 50)
	harness.WriteFile(t, path, log.String())
	options.Addr = exporter.Addr
	harness.StartExporter(t, options)
	for _, b := range tabs {
		b.refreshUntil("main", "api", "is missing 1 of its logs")
		b.expectTrue(`$("#disconnected").hidden && !document.title.includes("no data") && getComputedStyle($("#origins")).opacity === "1" && !document.body.innerText.includes("private")`)
	}
	harness.WriteFile(t, directory+"/other.txt", "")
	harness.WaitUntil(t, waitTimeout, func() error {
		if strings.Contains(harness.SendRequest(t, http.MethodGet, exporter.URL).Body, "is missing") {
			return errors.New("the page still reports a missing log")
		}
		return nil
	})
}

func TestLivePageReportsAHungExporter(t *testing.T) {
	e := startCalmExporter(t, 1)
	isHung, release := make(chan struct{}), make(chan struct{})
	defer close(release)
	url := "http://" + harness.StartHTTPServer(t, func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-isHung:
			<-release
		default:
			e.server.Config.Handler.ServeHTTP(w, r)
		}
	})
	tabs := openTabs(t, url+pathPrefix+"/")
	close(isHung)
	for _, b := range tabs {
		b.waitForText("#status", "no data")
	}
}

// TestLivePageOfTheDemo has three sources. Its desktop screenshot is docs/live-page.png.
func TestLivePageOfTheDemo(t *testing.T) {
	d, err := demo.New(analysistest.StartTime)
	if err != nil {
		t.Fatal(err)
	}
	d.AdvanceTo(70 * time.Second)
	for _, b := range openTabs(t, startServer(t, d.TakeSnapshot, d.States).URL+pathPrefix+"/") {
		b.expectStatus("critical")
		b.expectValue(`String($$("section .diagnosis").length)`, "3")
		if !b.isPhone && os.Getenv("SCREENSHOT_DIR") != "" {
			b.runActions(chromedp.EmulateViewport(b.width, 1180))
		}
		b.checkLayout("demo")
	}
}
