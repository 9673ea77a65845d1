package audit

import (
	"regexp"
	"slices"
	"strings"

	"retry-exporter/internal/proxyconf"
)

// A waiver must start its comment, so that a comment that mentions one does not match.
var waiverPattern = regexp.MustCompile(`(?i)^[#/*\s]*retry-exporter:\s*(waive(?:-file)?)\s+([\w-]+(?:\s*,\s*[\w-]+)*)`)

// waiver applies to the findings with id at pos, or in all of pos.File if pos.Line is 0.
type waiver struct {
	id  ID
	pos proxyconf.Pos
}

// applyWaivers removes the waived findings from a.findings and returns them.
func (a *Auditor) applyWaivers(comments []proxyconf.Comment, waivedIDs []ID) (waivedFindings []Finding) {
	commentByWaiver := a.parseWaivers(comments)
	usedWaivers := map[waiver]bool{}
	a.findings = slices.DeleteFunc(a.findings, func(finding Finding) bool {
		lineWaiver, fileWaiver := waiver{finding.ID, finding.getPos()}, waiver{finding.ID, proxyconf.Pos{File: finding.File}}
		usedWaivers[lineWaiver], usedWaivers[fileWaiver] = true, true
		isWaived := commentByWaiver[lineWaiver] != nil || commentByWaiver[fileWaiver] != nil || slices.Contains(waivedIDs, finding.ID)
		if isWaived {
			waivedFindings = append(waivedFindings, finding)
		}
		return isWaived
	})
	for w, comment := range commentByWaiver {
		if !usedWaivers[w] {
			a.Report(UnusedWaiver, comment.Pos, "Remove the waiver, or move it to the line that the finding names.", "there is no %s here to waive", w.id)
		}
	}
	return waivedFindings
}

func (a *Auditor) parseWaivers(comments []proxyconf.Comment) map[waiver]*proxyconf.Comment {
	commentByWaiver := map[waiver]*proxyconf.Comment{}
	for _, comment := range comments {
		match := waiverPattern.FindStringSubmatch(comment.Text)
		if match == nil {
			continue
		}
		pos := proxyconf.Pos{File: comment.File, Line: comment.TargetLine}
		if strings.EqualFold(match[1], "waive-file") {
			pos.Line = 0
		}
		for text := range strings.SplitSeq(match[2], ",") {
			if id, err := ParseID(strings.TrimSpace(text)); err != nil {
				a.Report(UnusedWaiver, comment.Pos, "Use the id that check prints.", "%v", err)
			} else {
				commentByWaiver[waiver{id, pos}] = &comment
			}
		}
	}
	return commentByWaiver
}
