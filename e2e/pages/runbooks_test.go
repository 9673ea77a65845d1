//go:build e2e

package pages

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"

	"retry-exporter/e2e/harness"
)

func TestEveryRunbookFitsTheScreen(t *testing.T) {
	e := startExporter(t, "")
	paths, _ := filepath.Glob(harness.GetRepoPath(t, "runbooks/*.md"))
	if len(paths) == 0 {
		t.Fatal("no runbooks")
	}
	for i, b := range openTabs(t, e.url) {
		for j, path := range paths {
			if i%2 != j%2 { // Each page is opened at both widths, in one of the color schemes.
				continue
			}
			b.runActions(chromedp.Navigate(e.url + "runbooks/" + filepath.Base(path)))
			b.checkLayout("")
			b.expectTrue(`$$("pre").length === $$("pre button").length`)
		}
		b.expectPolicyEnforced()
		b.clickElement("nav a")
		b.waitForText("#headline", "has had no line yet")
	}
}

func TestRunbookCodeCanBeCopied(t *testing.T) {
	_, block, _ := strings.Cut(harness.ReadFile(t, harness.GetRepoPath(t, "runbooks/RetryStorm.md")), "```")
	block, _, _ = strings.Cut(block, "\n```")
	_, expected, _ := strings.Cut(block, "\n")
	for _, b := range openTabs(t, startExporter(t, "").url+"runbooks/RetryStorm") {
		b.runScript(`$("pre").scrollIntoView({block: "center"})`)
		b.checkLayout("runbook")
		b.runScript(`window.field = document.body.appendChild(document.createElement("textarea")); field.value = "stale"; field.select()`)
		b.requireSuccess(chromedp.Call(b.ctx, input.DispatchKeyEvent, input.DispatchKeyEventParams{Type: "keyDown", Commands: []string{"cut"}}))
		b.clickElement("pre button")
		b.waitForText("pre button", "Copied")
		b.runScript(`field.focus()`)
		b.requireSuccess(chromedp.Call(b.ctx, input.DispatchKeyEvent, input.DispatchKeyEventParams{Type: "keyDown", Commands: []string{"paste"}}))
		b.expectValue(`field.value`, expected)
	}
}
