//go:build e2e

package pages

import (
	"bytes"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"retry-exporter/e2e/harness"
	"retry-exporter/internal/analysis"
	"retry-exporter/internal/analysis/analysistest"
	"retry-exporter/internal/report"
	"retry-exporter/internal/traffic"
)

// serveReport serves the report of result, with itself as the baseline.
func serveReport(t *testing.T, result *analysis.Result) (url string) {
	result.CompareWithBaseline(result)
	page := analysistest.RenderResult(t, report.WriteHTML, result)
	return "http://" + harness.StartHTTPServer(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, page) })
}

// generateRampLog returns 5 s steps from index from to index to, exclusive. Step i has
// 100 + i requests/s, of which 50 have a retry.
func generateRampLog(from, to int) []byte {
	var log bytes.Buffer
	for i := from; i < to; i++ {
		analysistest.WriteRequests(&log, "api", analysistest.StartTime.Add(time.Duration(i)*5*time.Second), 5, 100+i, 50)
	}
	return log.Bytes()
}

// expectRampPoint expects the values of step index of generateRampLog, and its time in every panel.
func (b *tab) expectRampPoint(index int) {
	b.t.Helper()
	b.waitForText(`figure [data-key="Load per second"]`, fmt.Sprint("requests ", 100+index), fmt.Sprint("origin attempts ", 150+index), "retries 50")
	b.expectValue(`[...new Set($$("figure time").map((e) => e.innerText))].join()`, analysistest.StartTime.Add(time.Duration(index)*5*time.Second).Format("15:04:05 UTC"))
}

func TestChartsGiveExactValues(t *testing.T) {
	const pointCount = 24
	e := startExporter(t, analysistest.ShortFormat)
	e.WriteLines(generateRampLog(0, pointCount+1))
	var liveTabs tabGroup
	for _, url := range []string{serveReport(t, analysistest.AnalyzeLog(t, analysistest.ShortFormat, generateRampLog(0, pointCount))), e.url} {
		liveTabs = openTabs(t, url)
		for _, b := range liveTabs {
			b.expectValue(`[...$(".plot:has(.limit)").querySelectorAll(".level, .limit")].map((e) => e.textContent).join()`, "0,10%,20%,30%,40%,warn 15%,page 30%")
			b.expectValue(`[...new Set($$("figure .plot").map((e) => e.nextElementSibling.innerText.replaceAll("\n", " ")))].join()`, map[bool]string{
				false: "UTC 07:00:15 07:00:30 07:00:45 07:01:00 07:01:15 07:01:30 07:01:45", true: "UTC 07:00:15 07:00:45 07:01:15 07:01:45"}[b.isPhone])
			b.expectRampPoint(pointCount - 1)

			if x, y := b.findPoint("figure .plot", 10.5/pointCount); b.isPhone {
				b.runActions(chromedp.TapXY(x, y))
			} else {
				b.runActions(chromedp.MouseEvent(input.DispatchMouseEventTypeMouseMoved, x, y))
			}
			// The browser sends pointerout in a later frame if the element under a resting pointer has changed.
			evaluateScript[bool](b, `new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(() => resolve(true))))`)
			b.expectRampPoint(10)
			b.expectText("figure .legend", "retry ratio 31.35%") // 100 retries in 159 + 160 attempts

			b.runScript(`$("figure input").focus({preventScroll: true})`)
			b.runActions(chromedp.KeyEvent(kb.ArrowRight))
			b.expectRampPoint(11)
			b.checkLayout("readout")
			b.runActions(chromedp.KeyEvent(kb.Escape))
			b.expectRampPoint(pointCount - 1)
			b.runActions(chromedp.MouseEvent(input.DispatchMouseEventTypeMouseMoved, 1, 1), chromedp.KeyEvent(kb.Home+kb.ArrowRight))
			b.expectRampPoint(1)
		}
	}
	e.WriteLines(generateRampLog(pointCount+1, pointCount+7))
	for _, b := range liveTabs {
		b.refreshUntil("#counts", "07:02:30")
		b.expectRampPoint(1)
		b.runActions(chromedp.KeyEvent(kb.End))
		b.expectRampPoint(pointCount + 5)
	}
}

func TestReportReadsWithoutScripts(t *testing.T) {
	for _, originCount := range []int{1, 200} {
		scenario := traffic.Scenario{traffic.NewConstantOrigin("checkout", newStormConditions())}
		for i := 1; i < originCount; i++ {
			scenario = append(scenario, traffic.NewConstantOrigin(fmt.Sprintf("service-%d.production.svc.cluster.local", i), traffic.NewHealthyConditions(2)))
		}
		log, _ := analysistest.GenerateLog(t, traffic.Nginx, scenario, 2*time.Minute)
		t.Run(fmt.Sprint(originCount), func(t *testing.T) {
			for _, b := range openTabs(t, serveReport(t, analysistest.AnalyzeLog(t, "", log))) {
				const readText = `document.body.innerText.replace(/\s*Point at a chart.*/g, "")`
				textWithScripts := evaluateScript[string](b, readText)
				b.requireSuccess(chromedp.Call(b.ctx, emulation.SetScriptExecutionDisabled, emulation.SetScriptExecutionDisabledParams{Value: true}))
				b.runActions(chromedp.Reload())
				b.expectValue(`typeof selectPoint`, "undefined")
				b.expectValue(readText, textWithScripts)
				b.expectValue(`String($$(".origins tbody tr").length)`, fmt.Sprint(originCount))
				b.expectTrue(`$$("figure polyline").filter((line) => line.getBoundingClientRect().width > 200).length >= 10`)
				b.checkLayout(fmt.Sprint("report-", originCount))
			}
		})
	}
}

func TestMarkupStaysText(t *testing.T) {
	const (
		origin   = `</title></script>'><img/src=x/onerror=window.injected=1><script>window.injected=1</script>{{.}}&amp;`
		host     = `unix:/'><img/src=x/onerror=window.injected=1>`
		endpoint = `/'><img/src=x/onerror=window.injected=2>`
	)
	var log bytes.Buffer
	analysistest.WriteRequests(&log, origin, analysistest.StartTime, 60, 60, 60)
	lines := bytes.ReplaceAll(log.Bytes(), []byte("192.0.2.1:80"), []byte(host))
	// The diagnosis turns a path segment with markup into a wildcard, so the test renames the endpoint.
	e := startExporter(t, analysistest.ShortFormat)
	liveTabs := openTabs(t, startServer(t, func() *analysis.LiveSnapshot {
		snapshot := e.TakeSnapshot()
		for _, o := range snapshot.Origins {
			if o.Diagnosis != nil && o.Diagnosis.Endpoints != nil {
				o.Diagnosis.Endpoints[0].Name = endpoint
			}
		}
		return snapshot
	}, e.getStates).URL+pathPrefix+"/")
	e.WriteLines(lines)
	checkPage := func(b *tab) {
		b.expectText("h1", origin)
		b.expectText(".diagnosis", host, endpoint)
		b.expectText(".origins tbody th", origin)
		b.expectTrue(`!("injected" in window) && $("img, main script") === null`)
		b.checkLayout("")
	}
	for _, b := range liveTabs {
		b.refreshUntil("#status", "critical")
		checkPage(b)
		b.runActions(chromedp.Navigate(evaluateScript[string](b, `$(".origins tbody a").href + "&filter=" + encodeURIComponent($(".origins tbody a").text)`)))
		b.expectText("#selected h2", origin)
		checkPage(b)
		b.expectPolicyEnforced()
	}
	result := analysistest.AnalyzeLog(t, analysistest.ShortFormat, lines)
	result.Origins[0].Incidents[0].Diagnosis.Endpoints[0].Name = endpoint
	for _, b := range openTabs(t, serveReport(t, result)) {
		checkPage(b)
		b.expectPolicyEnforced()
	}
}
