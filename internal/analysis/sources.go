package analysis

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"retry-exporter/internal/pipeline"
	"retry-exporter/rules"
)

// SourceID identifies a source, and the tier that its labels give.
type SourceID struct {
	Source string `json:"source"`
	Tier   string `json:"tier,omitempty"`
}

// FormatSource returns the source's name, and its tier if that differs.
func (id SourceID) FormatSource() string {
	if id.Tier == "" || id.Tier == id.Source {
		return id.Source
	}
	return id.Source + ", tier " + id.Tier
}

// SourceTotals holds the totals of one source.
type SourceTotals struct {
	SourceID
	Totals Counts `json:"totals"`
}

// TierOnset is the start of an incident in one source.
type TierOnset struct {
	SourceID
	// Start is nil if the source has the origin, and no incident of it at that time.
	Start *time.Time `json:"start"`
}

// AnalyzeSources analyzes each spec separately, and combines the results without adding their
// counts, since one request may pass through several tiers. If only some logs can be read, it
// returns both a result and an error.
func AnalyzeSources(specs []pipeline.Spec, o Options) (*Result, error) {
	if len(specs) == 1 {
		return AnalyzeLogs(specs[0], o)
	}
	combined := &Result{Origins: []*Origin{}, Alerts: []Alert{}, Notes: []string{}}
	var summaries []string
	var readErr error
	for _, spec := range specs {
		r, err := AnalyzeLogs(spec, o)
		if err != nil {
			readErr = errors.Join(readErr, fmt.Errorf("source %s: %w", spec.Name, err))
		}
		if r == nil {
			combined.addNote("This report is incomplete. Source %s: %s.", spec.Name, err)
			continue
		}
		combined.addSource(r)
		summaries = append(summaries, "Source "+spec.Name+": "+r.Summary)
	}
	if summaries == nil {
		return nil, readErr
	}
	if combined.Start != nil {
		combined.TimeFormatter = newTimeFormatter(o.Zone, combined.Start.Unix(), combined.End.Unix())
	}
	combined.Missing = combined.MissingSignals.Names()
	combined.sortOriginsAndAlerts()
	combined.compareTiers()
	if len(combined.OriginsWithIncidents()) > 0 {
		summaries = combined.summarizeIncidents()
	}
	combined.Summary = strings.Join(summaries, " ")
	return combined, readErr
}

// addSource adds the result of one source to a combined result.
func (r *Result) addSource(source *Result) {
	r.Lines, r.Unparsed, r.Skipped = r.Lines+source.Lines, r.Unparsed+source.Unparsed, r.Skipped+source.Skipped
	if source.Start != nil && (r.Start == nil || source.Start.Before(*r.Start)) {
		r.Start = source.Start
	}
	if source.End != nil && (r.End == nil || source.End.After(*r.End)) {
		r.End = source.End
	}
	r.Sources, r.Origins = append(r.Sources, source.Sources...), append(r.Origins, source.Origins...)
	r.Alerts, r.Files = append(r.Alerts, source.Alerts...), append(r.Files, source.Files...)
	r.MissingSignals |= source.MissingSignals
	for _, note := range source.Notes {
		r.addNote("Source %s: %s", source.Sources[0].Source, note)
	}
}

// FormatOrigin returns the origin's name, with its source if the result has several.
func (r *Result) FormatOrigin(o *Origin) string {
	if len(r.Sources) < 2 {
		return o.Name
	}
	return o.Name + " (" + o.FormatSource() + ")"
}

// compareTiers sets the onsets of each incident whose origin is in several sources.
func (r *Result) compareTiers() {
	originsByName := map[string][]*Origin{}
	for _, o := range r.Origins {
		if o.Overview != nil {
			originsByName[o.Name] = append(originsByName[o.Name], o)
		}
	}
	for _, o := range r.OriginsWithIncidents() {
		if len(originsByName[o.Name]) < 2 {
			continue
		}
		for _, incident := range o.Incidents {
			incident.setTiers(originsByName[o.Name])
			incident.Findings = slices.Insert(incident.Findings, 0, incident.describeTiers(r.TimeFormatter))
		}
	}
}

// setTiers finds, in each of origins, the first incident that overlaps in.
func (in *Incident) setTiers(origins []*Origin) {
	var withoutIncident []TierOnset
	for _, o := range origins {
		if i := slices.IndexFunc(o.Incidents, func(other *Incident) bool { return !other.Start.After(in.End) && !other.End.Before(in.Start) }); i >= 0 {
			in.Tiers = append(in.Tiers, TierOnset{o.SourceID, &o.Incidents[i].Start})
		} else {
			withoutIncident = append(withoutIncident, TierOnset{SourceID: o.SourceID})
		}
	}
	slices.SortFunc(in.Tiers, func(a, b TierOnset) int { return cmp.Or(a.Start.Compare(*b.Start), cmp.Compare(a.Source, b.Source)) })
	if len(in.Tiers) == 1 || in.Tiers[1].Start.Sub(*in.Tiers[0].Start) >= rules.Step {
		in.FirstTier = new(in.Tiers[0].SourceID)
	}
	in.Tiers = append(in.Tiers, withoutIncident...)
}

// describeTiers returns the order of in.Tiers as a sentence.
func (in *Incident) describeTiers(formatter TimeFormatter) string {
	var first, later []string
	start := *in.Tiers[0].Start
	for _, t := range in.Tiers {
		name := t.Source
		if t.Tier != "" && t.Tier != t.Source {
			name = fmt.Sprintf("%s (source %s)", t.Tier, t.Source)
		}
		switch {
		case t.Start == nil:
			later = append(later, name+" had no incident then")
		case t.Start.Sub(start) < rules.Step:
			first = append(first, name)
		default:
			later = append(later, name+" followed "+FormatDuration(t.Start.Sub(start))+" later")
		}
	}
	text := fmt.Sprintf("The tier %s moved first, at %s", first[0], formatter.Format(start))
	if len(first) > 1 {
		text = fmt.Sprintf("The tiers %s moved within the same %s, at %s", FormatList(first), FormatDuration(rules.Step), formatter.Format(start))
	}
	return strings.Join(append([]string{text}, later...), "; ") + "."
}
