package audit

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"

	"retry-exporter/internal/proxyconf"
)

// Bound is the relation between an origin's figures and the real number of attempts.
type Bound string

// The bounds.
const (
	// BoundExact means that the config determines the figures.
	BoundExact Bound = "exact"
	// BoundLower means that DNS or a script can add attempts.
	BoundLower Bound = "lower"
	// BoundUpper means that a limit which the audit cannot evaluate can remove attempts.
	BoundUpper Bound = "upper"
	// BoundNone means that nothing in the config limits the attempts. The figures are absent.
	BoundNone Bound = "none"
)

// Origin is the number of attempts that one request can cause at an origin, while no budget,
// cap or cache intervenes.
type Origin struct {
	Name string `json:"origin"`
	// Amplification applies to an origin that fails every request, in the way that is retried most.
	Amplification int `json:"amplification,omitzero"`
	// WorstCase also counts the proxy's own resends after an idle connection breaks on reuse.
	WorstCase int   `json:"worst_case_amplification,omitzero"`
	Bound     Bound `json:"bound"`
	// File and Line locate the setting that determines WorstCase, and Cause explains it.
	File  string `json:"file"`
	Line  int    `json:"line"`
	Cause string `json:"cause"`
}

// NewOrigin returns an exact origin whose worst case equals amplification.
func NewOrigin(name string, amplification int, pos proxyconf.Pos, cause string) Origin {
	if amplification <= 1 {
		cause = "no retry"
	}
	return Origin{Name: name, Amplification: amplification, WorstCase: amplification, Bound: BoundExact, File: pos.File, Line: pos.Line, Cause: cause}
}

// getRank orders origins by their worst case. A nil origin has the lowest rank.
func (o *Origin) getRank() int {
	switch {
	case o == nil:
		return 0
	case o.Bound == BoundNone:
		return math.MaxInt
	}
	return o.WorstCase
}

// compareOrigins sorts the highest worst case first.
func compareOrigins(a, b *Origin) int { return cmp.Compare(b.getRank(), a.getRank()) }

// SelectOrigin attributes the following findings to the origin with that name, or to none if name
// is empty.
func (a *Auditor) SelectOrigin(name string) { a.selectedOrigin = name }

// SelectOrigins selects the recorded origin with the highest worst case among names.
func (a *Auditor) SelectOrigins(names []string) {
	a.selectedOrigin = a.findWorstOrigin(names).getName()
}

func (a *Auditor) findWorstOrigin(names []string) (worst *Origin) {
	for _, name := range names {
		if compareOrigins(a.origins[name], worst) < 0 {
			worst = a.origins[name]
		}
	}
	return worst
}

func (o *Origin) getName() string {
	if o == nil {
		return ""
	}
	return o.Name
}

// RecordOrigin merges the figures of one route to an origin with those of its other routes.
func (a *Auditor) RecordOrigin(route Origin) {
	if route.Bound == BoundNone {
		route.Amplification, route.WorstCase = 0, 0
	}
	worst, other := &route, cmp.Or(a.origins[route.Name], &route)
	if compareOrigins(other, worst) <= 0 {
		worst, other = other, worst
	}
	if worst.Bound != BoundNone {
		worst.Amplification = max(worst.Amplification, other.Amplification)
		if other.Bound == BoundLower {
			worst.Bound = BoundLower
		}
	}
	a.origins[route.Name] = worst
}

// ClearOrigins deletes the origins that were recorded so far.
func (a *Auditor) ClearOrigins() { clear(a.origins) }

func (a *Auditor) listOrigins() []Origin {
	origins := []Origin{} // never null in JSON
	for _, o := range slices.SortedFunc(maps.Values(a.origins), func(a, b *Origin) int {
		return cmp.Or(compareOrigins(a, b), cmp.Compare(b.Amplification, a.Amplification), strings.Compare(a.Name, b.Name))
	}) {
		o.Name = truncateText(o.Name)
		origins = append(origins, *o)
	}
	return origins
}

// rankFindings gives each finding its origin with the highest worst case, and sorts by that. The
// findings that fail the check precede the others.
func (a *Auditor) rankFindings(findings []Finding) []Finding {
	type rankedFinding struct {
		Finding
		origin *Origin
	}
	var ranked []rankedFinding
	for _, finding := range findings {
		worst := a.findWorstOrigin(a.originsByFinding[finding])
		if worst != nil {
			finding.Origin, finding.WorstCase = truncateText(worst.Name), worst.WorstCase
		}
		ranked = append(ranked, rankedFinding{finding, worst})
	}
	severityOrder := []Severity{Error, Warning, Info}
	slices.SortFunc(ranked, func(f, g rankedFinding) int {
		bySeverity := slices.Index(severityOrder, f.Severity) - slices.Index(severityOrder, g.Severity)
		if bySeverity != 0 && (f.Severity == Info || g.Severity == Info) {
			return bySeverity
		}
		return cmp.Or(compareOrigins(f.origin, g.origin), bySeverity, f.getPos().Compare(g.getPos()), cmp.Compare(f.ID, g.ID), cmp.Compare(f.Message, g.Message))
	})
	findings = []Finding{} // never null in JSON
	for _, r := range ranked {
		findings = append(findings, r.Finding)
	}
	return findings
}
