// Package audit holds what the proxies' audit rules share: the findings, the
// thresholds of a safe retry policy, and waivers.
package audit

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/common/model"

	"retry-exporter/internal/proxyconf"
)

// Finding is one problem at one position in a config.
type Finding struct {
	ID       ID       `json:"id"`
	Severity Severity `json:"severity"`
	File     string   `json:"file"`
	Line     int      `json:"line"`
	Message  string   `json:"message"`
	Fix      string   `json:"fix"`
	// Origin is the affected origin with the highest worst case. It is empty if the finding applies to none.
	Origin string `json:"origin,omitzero"`
	// WorstCase is that origin's Origin.WorstCase.
	WorstCase int `json:"worst_case_amplification,omitzero"`
}

func (f Finding) getPos() proxyconf.Pos { return proxyconf.Pos{File: f.File, Line: f.Line} }

// Result holds origins and findings, each ranked by worst-case amplification.
type Result struct {
	Origins  []Origin  `json:"origins"`
	Findings []Finding `json:"findings"`
	Waived   []Finding `json:"waived"`
}

// CountFailures returns the number of findings with a severity above Info.
func (r Result) CountFailures() (failureCount int) {
	for _, finding := range r.Findings {
		if finding.Severity != Info {
			failureCount++
		}
	}
	return failureCount
}

// Run calls applyRules, and applies the config's waivers to the findings.
// Findings with an id in waivedIDs are waived at every position.
func Run(config proxyconf.Metadata, severities Severities, applyRules func(*Auditor), waivedIDs []ID) Result {
	a := &Auditor{severities: severities, visited: map[any]bool{}, origins: map[string]*Origin{}, originsByFinding: map[Finding][]string{}}
	for _, unread := range config.Unread {
		a.Report(NotAudited, proxyconf.Pos{File: unread.File, Line: unread.Line},
			"Run check where the whole config can be read, or review that part yourself and waive this.", "%s", unread.Message)
	}
	applyRules(a)
	a.SelectOrigin("")
	waivedFindings := a.applyWaivers(config.Comments, waivedIDs)
	return Result{Findings: a.rankFindings(a.findings), Waived: a.rankFindings(waivedFindings), Origins: a.listOrigins()}
}

// Auditor collects the findings of one config.
type Auditor struct {
	severities Severities
	findings   []Finding
	visited    map[any]bool

	origins        map[string]*Origin
	selectedOrigin string
	// originsByFinding holds the origins that were selected when each finding was reported.
	originsByFinding map[Finding][]string
}

// MarkVisited records key, and reports whether this is its first visit.
func (a *Auditor) MarkVisited(key any) (isFirstVisit bool) {
	isFirstVisit = !a.visited[key]
	a.visited[key] = true
	return isFirstVisit
}

// Report adds a finding, unless it is a duplicate: many scopes can inherit one line.
func (a *Auditor) Report(id ID, pos proxyconf.Pos, fix, format string, args ...any) {
	a.ReportAs(a.severities[id], id, pos, fix, format, args...)
}

// ReportAs is Report with a severity in place of the usual one of id.
func (a *Auditor) ReportAs(severity Severity, id ID, pos proxyconf.Pos, fix, format string, args ...any) {
	for i, arg := range args {
		switch arg := arg.(type) {
		case time.Duration:
			args[i] = model.Duration(arg) // 5m, not 5m0s
		case string:
			args[i] = truncateText(arg)
		}
	}
	finding := Finding{ID: id, Severity: severity, File: pos.File, Line: pos.Line, Message: fmt.Sprintf(format, args...), Fix: fix}
	origins := a.originsByFinding[finding]
	if origins == nil {
		a.findings = append(a.findings, finding)
	}
	if origins == nil || origins[len(origins)-1] != a.selectedOrigin {
		a.originsByFinding[finding] = append(origins, a.selectedOrigin)
	}
}

// maxTextLength limits a name or value in a report, since many findings can repeat one.
const maxTextLength = 300

func truncateText(text string) string {
	if len(text) <= maxTextLength {
		return text
	}
	return strings.ToValidUTF8(text[:maxTextLength], "") + "..."
}

// ReportOnce adds a finding that applies to the whole config. Later calls with
// the same id have no effect.
func (a *Auditor) ReportOnce(id ID, pos proxyconf.Pos, fix, message string) {
	if a.MarkVisited(id) {
		defer a.SelectOrigin(a.selectedOrigin)
		a.SelectOrigin("")
		a.Report(id, pos, fix, "%s", message)
	}
}

// RetainFindings deletes the findings so far whose id is not in ids.
func (a *Auditor) RetainFindings(ids ...ID) {
	a.findings = slices.DeleteFunc(a.findings, func(finding Finding) bool { return !slices.Contains(ids, finding.ID) })
}

// ManualReviewFix is the fix for a part of the config that the rules cannot evaluate.
const ManualReviewFix = "Review this part yourself, then waive the finding."

// JoinAlternatives joins words as in "a, b or c".
func JoinAlternatives(words []string) string {
	lastIndex := len(words) - 1
	if lastIndex < 1 {
		return strings.Join(words, "")
	}
	return strings.Join(words[:lastIndex], ", ") + " or " + words[lastIndex]
}
