package analysis

import (
	"fmt"
	"slices"
	"strings"

	"retry-exporter/parsers"
	"retry-exporter/rules"
)

// minSignificantCount is the smallest count from which a ratio is reported without an
// alert.
const minSignificantCount = 10

// buildSummary returns the first sentences of a report. It reports no calm state unless the log has
// the signals to show one.
func (r *Result) buildSummary(signals parsers.Signals, t rules.Thresholds) string {
	var sentences []string
	switch {
	case len(r.Origins) == 0:
		return "There are no requests to report on."
	case r.Start == nil:
		sentences = append(sentences, "The log has no times, so there are totals alone.")
	case r.Origins[0].State != Calm:
		sentences = append(sentences, r.summarizeIncidents()...)
	case r.Totals.Retries == nil && signals.Has(parsers.SignalStatus):
		sentences = append(sentences, "No origin failed most of its requests for long enough to page.")
	case r.Totals.Retries != nil:
		sentences = append(sentences, r.summarizeCalm(t))
	}
	if r.Totals.Retries != nil && !signals.Has(parsers.SignalOriginName) && r.Origins[0].State == Calm {
		sentences = append(sentences, "The log names no origin, so healthy pools may hide a storm in another.")
	}
	if hasOnlyLowerBound(signals) {
		sentences = append(sentences, r.summarizeLowerBound())
	} else if r.Totals.Retries == nil {
		sentences = append(sentences, "This log's format cannot show retries, so it cannot show a retry storm.")
	}
	return strings.Join(sentences, " ")
}

func (r *Result) summarizeCalm(t rules.Thresholds) string {
	i := slices.IndexFunc(r.Origins, func(o *Origin) bool {
		return o.RetryRatio > OptionalFloat(t.WarnRatio) && *o.Attempts >= minSignificantCount
	})
	switch {
	case i >= 0:
		o := r.Origins[i]
		return fmt.Sprintf("No storm alert would have fired. %s of the %s on %s were retries, but too few or too briefly for one.",
			FormatPercent(o.RetryRatio), FormatPlural(*o.Attempts, "attempt"), o.Name)
	case !r.Totals.RetryRatio.IsKnown():
		return "Calm: no request reached an origin."
	case r.Totals.EdgeFailed == nil:
		return fmt.Sprintf("No retry storm: %s of attempts were retries. The log cannot show whether requests failed.", FormatPercent(r.Totals.RetryRatio))
	}
	return fmt.Sprintf("Calm: no retry storm and no failing origin. %s of attempts were retries.", FormatPercent(r.Totals.RetryRatio))
}

// summarizeIncidents returns the sentences on the worst incident, and sets r.SummaryLead.
func (r *Result) summarizeIncidents() []string {
	o := r.Origins[0]
	in := o.SelectWorstIncidents()[0]
	findEvent := func(kind string) int {
		return slices.IndexFunc(in.Events, func(e Event) bool { return e.Kind == kind })
	}
	formatEventTime := func(kind string) string { return r.TimeFormatter.Format(in.Events[findEvent(kind)].Time) }
	var headline string
	name, description := r.FormatOrigin(o), "a retry storm"
	if in.Failover {
		description = "a failover from a dead host"
	}
	describeLowerBound := func(kind, threshold string) string {
		return fmt.Sprintf("%s had a retry storm that passed the %s threshold by %s. Its retry ratio peaked at %s or more.", name, threshold, formatEventTime(kind), FormatPercent(in.peakBoundRatio))
	}
	switch {
	case findEvent(kindBoundPage) >= 0:
		headline = describeLowerBound(kindBoundPage, "page")
	case findEvent(kindPage) >= 0:
		headline = fmt.Sprintf("%s had %s that would have paged at %s. Its retry ratio peaked at %s.", name, description, formatEventTime(kindPage), FormatPercent(in.PeakRatio))
	case findEvent(kindFailing) >= 0:
		headline = fmt.Sprintf("%s was failing its requests, which would have paged at %s.", name, formatEventTime(kindFailing))
	case findEvent(kindWarn) >= 0:
		headline = fmt.Sprintf("%s had %s that would have warned at %s, and not paged. Its retry ratio peaked at %s.", name, description, formatEventTime(kindWarn), FormatPercent(in.PeakRatio))
	case findEvent(kindBoundWarn) >= 0:
		headline = describeLowerBound(kindBoundWarn, "warning")
	case findEvent(kindFailures) >= 0:
		headline = name + " was failing requests, though no alert would have paged."
	default:
		headline = fmt.Sprintf("%s showed strain from %s, and no alert would have paged.", name, r.TimeFormatter.Format(in.Start))
	}
	if in.failureText != "" {
		headline += " " + in.failureText
	}
	sentences := []string{headline}
	if d := in.Diagnosis; d != nil {
		r.SummaryLead = d.DescribeCause() + " " + d.DescribeFirstStep()
		sentences = []string{r.SummaryLead, headline}
		if d.SelfSustaining {
			sentences = append(sentences, "The storm sustained itself.")
		}
	}
	if in.Tiers != nil {
		sentences = append(sentences, in.describeTiers(r.TimeFormatter))
	}
	affectedNames := map[string]bool{}
	for _, affected := range r.OriginsWithIncidents() {
		affectedNames[affected.Name] = true
	}
	if otherCount := len(affectedNames) - 1; otherCount > 0 {
		sentences = append(sentences, fmt.Sprintf("%s had trouble too.", FormatPlural(uint64(otherCount), "other origin")))
	}
	return sentences
}

// OriginsWithIncidents returns the origins whose state is not Calm.
func (r *Result) OriginsWithIncidents() []*Origin {
	if i := slices.IndexFunc(r.Origins, func(o *Origin) bool { return o.State == Calm }); i >= 0 {
		return r.Origins[:i]
	}
	return r.Origins
}
