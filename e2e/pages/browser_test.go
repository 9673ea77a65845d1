//go:build e2e

// Package pages tests the live page, the report and the runbooks in Chromium, which is
// $CHROMIUM_BIN or else chromium. If $SCREENSHOT_DIR is set, it saves screenshots there.
package pages

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"retry-exporter/e2e/harness"
)

const waitTimeout = time.Minute

// browserContext is that of the browser which all tests share.
var browserContext context.Context

func TestMain(m *testing.M) {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(cmp.Or(os.Getenv("CHROMIUM_BIN"), "chromium")),
		chromedp.DisableGPU, chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	allocator, stopBrowser := chromedp.NewExecAllocator(context.Background(), options...)
	defer stopBrowser()
	browserContext, _ = chromedp.NewContext(allocator)
	if err := chromedp.Do(browserContext); err != nil {
		panic(fmt.Sprintf("starting Chromium (Debian: apt-get install chromium): %v", err))
	}
	m.Run()
}

// tab is a page at one width and in one color scheme.
type tab struct {
	t             *testing.T
	ctx           context.Context
	name          string
	isPhone       bool
	colorScheme   string
	width, height int64
}

// tabGroup holds a desktop and a phone, each in light and in dark.
type tabGroup []*tab

func openTabs(t *testing.T, url string) (tabs tabGroup) {
	for _, device := range []tab{{name: "desktop", width: 1280, height: 900}, {name: "phone", isPhone: true, width: 360, height: 740}} {
		for _, colorScheme := range []string{"light", "dark"} {
			b := device
			ctx, closeTab := chromedp.NewContext(browserContext)
			t.Cleanup(closeTab)
			b.t, b.ctx, b.name, b.colorScheme = t, ctx, b.name+"-"+colorScheme, colorScheme
			var deviceOptions []chromedp.EmulateViewportOption
			if b.isPhone {
				deviceOptions = append(deviceOptions, chromedp.EmulateMobile, chromedp.EmulateTouch)
			}
			b.runActions(chromedp.EmulateViewport(b.width, b.height, deviceOptions...))
			b.requireSuccess(chromedp.Call(ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
				Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: colorScheme}}}))
			b.requireSuccess(chromedp.Call(ctx, emulation.SetFocusEmulationEnabled, emulation.SetFocusEmulationEnabledParams{Enabled: true}))
			b.runActions(chromedp.Navigate(url))
			tabs = append(tabs, &b)
		}
	}
	return tabs
}

func (b *tab) requireSuccess(_ any, err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatalf("%s: %v", b.name, err)
	}
}

func (b *tab) runActions(actions ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	b.requireSuccess(nil, chromedp.Do(b.ctx, actions...))
}

// scriptPrelude abbreviates the scripts of the tests.
const scriptPrelude = `const $ = (s) => document.querySelector(s), $$ = (s) => [...document.querySelectorAll(s)];`

// evaluateScript returns the value of script's last statement, which may be a promise.
func evaluateScript[T any](b *tab, script string) T {
	b.t.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[T]("{"+scriptPrelude+script+"}", chromedp.EvalAwaitPromise))
	b.requireSuccess(nil, err)
	return value
}

func (b *tab) runScript(script string) {
	b.t.Helper()
	evaluateScript[bool](b, script+"; true")
}

func (b *tab) expectTrue(expression string) {
	b.t.Helper()
	if !evaluateScript[bool](b, expression) {
		b.t.Errorf("%s: false: %s", b.name, expression)
	}
}

func (b *tab) expectValue(expression, expected string) {
	b.t.Helper()
	if actual := evaluateScript[string](b, expression); actual != expected {
		b.t.Errorf("%s: %s is %q, expected %q", b.name, expression, actual, expected)
	}
}

// checkText returns an error unless the rendered text of the first match of selector has every substring.
func (b *tab) checkText(selector string, substrings ...string) error {
	b.t.Helper()
	text := strings.ReplaceAll(evaluateScript[string](b, fmt.Sprintf("$(%q)?.innerText ?? ''", selector)), "\u00a0", " ")
	for _, substring := range substrings {
		if !strings.Contains(text, substring) {
			return fmt.Errorf("%s: expected %q in %s: %.1000s", b.name, substring, selector, text)
		}
	}
	return nil
}

func (b *tab) expectText(selector string, substrings ...string) {
	b.t.Helper()
	if err := b.checkText(selector, substrings...); err != nil {
		b.t.Error(err)
	}
}

// waitForText leaves refreshing to the page.
func (b *tab) waitForText(selector string, substrings ...string) {
	b.t.Helper()
	harness.WaitUntil(b.t, waitTimeout, func() error { return b.checkText(selector, substrings...) })
}

// refreshUntil refreshes the live page without waiting for its timer.
func (b *tab) refreshUntil(selector string, substrings ...string) {
	b.t.Helper()
	harness.WaitUntil(b.t, waitTimeout, func() error {
		evaluateScript[bool](b, "refreshPage().then(() => true)")
		return b.checkText(selector, substrings...)
	})
}

// findPoint scrolls to the first match of selector, and returns the point at xShare of its width.
func (b *tab) findPoint(selector string, xShare float64) (x, y float64) {
	b.t.Helper()
	point := evaluateScript[[2]float64](b, fmt.Sprintf(`const e = $(%q); e.scrollIntoView({block: "center"});
		const r = e.getBoundingClientRect(); [r.left + r.width * %v, r.top + r.height / 2]`, selector, xShare))
	return point[0], point[1]
}

// clickElement taps on a phone.
func (b *tab) clickElement(selector string) {
	b.t.Helper()
	if x, y := b.findPoint(selector, .5); b.isPhone {
		b.runActions(chromedp.TapXY(x, y))
	} else {
		b.runActions(chromedp.MouseClickXY(x, y))
	}
}

// checkLayout expects the page to fit the width, to follow the color scheme, and to have loaded only itself.
func (b *tab) checkLayout(screenshotName string) {
	b.t.Helper()
	b.expectValue(`String(document.documentElement.scrollWidth > innerWidth || visualViewport.scale < 1)`, "false")
	b.expectValue(`$$("body, pre, table, .legend > span").filter((e) => e.scrollWidth > e.clientWidth + 1).map((e) => e.innerText.slice(0, 80)).join()`, "")
	b.expectValue(`getComputedStyle(document.body).color`, map[string]string{"light": "rgb(0, 0, 0)", "dark": "rgb(255, 255, 255)"}[b.colorScheme])
	b.expectValue(`performance.getEntriesByType("resource").filter((r) => r.initiatorType !== "fetch").map((r) => r.name).join()`, "")
	if directory := os.Getenv("SCREENSHOT_DIR"); directory != "" && screenshotName != "" {
		image, err := chromedp.Run(b.ctx, chromedp.CaptureScreenshot())
		b.requireSuccess(nil, err)
		harness.WriteFile(b.t, filepath.Join(directory, screenshotName+"-"+b.name+".png"), string(image))
	}
}

// expectPolicyEnforced expects the browser to refuse a script and an image that are added to the page.
func (b *tab) expectPolicyEnforced() {
	b.t.Helper()
	b.expectValue(`new Promise((resolve) => {
		const directives = new Set();
		document.addEventListener("securitypolicyviolation", (e) => directives.add(e.effectiveDirective).size === 2 && resolve([...directives].sort().join()));
		setTimeout(resolve, 20000, "no violation");
		document.head.append(Object.assign(document.createElement("script"), {text: "window.injected = 1"}));
		new Image().src = "image.png";
	})`, "img-src,script-src-elem")
}
