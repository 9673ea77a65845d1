package report

import (
	"fmt"
	"slices"

	"retry-exporter/internal/analysis"
	"retry-exporter/rules"
)

// headline is the live page's answer to what is wrong, why, and what to do.
type headline struct {
	// Label is the name of a status.
	Label string
	// Text gives the harm, and Detail its cause.
	Text, Detail, FirstStep string
	// Runbook is an alert's name, or empty.
	Runbook string
	// origin is the one that Text describes, or nil.
	origin *analysis.LiveOrigin
}

// buildHeadline is calm only if requests are logged, and no problem can hide trouble.
func (v liveView) buildHeadline(problems []sourceProblem) headline {
	var worst *analysis.LiveOrigin
	if len(v.Origins) > 0 && v.Origins[0].Status.IsTrouble() {
		worst = v.Origins[0]
	}
	// Lines that are not counted explain a silence better than a hang does.
	problemIndex := slices.IndexFunc(problems, func(p sourceProblem) bool {
		return worst == nil && p.impact >= impactHidesTrouble || worst != nil && worst.Silence != nil && p.source == worst.Source && p.impact == impactStopsCounts
	})
	fewFailuresIndex := slices.IndexFunc(v.Origins, func(o *analysis.LiveOrigin) bool { return o.Harm == analysis.HarmFewFailures })
	switch {
	case problemIndex >= 0:
		p := problems[problemIndex]
		return headline{Label: labelUnknown, Text: p.Text, Detail: "Trouble there may not show on this page.", Runbook: p.Runbook}
	case worst != nil:
		return v.buildOriginHeadline(worst)
	case fewFailuresIndex >= 0:
		return v.buildOriginHeadline(v.Origins[fewFailuresIndex])
	case !slices.ContainsFunc(v.Origins, func(o *analysis.LiveOrigin) bool { return o.Current.RequestRate > 0 }):
		return headline{Label: labelUnknown, Text: "Waiting for requests.",
			Detail: "None was logged in the last " + analysis.FormatDuration(analysis.CurrentSpan) + ", so the origins' state is unknown."}
	}
	return headline{Label: analysis.StatusCalm.String(), Text: "Calm: no origin with traffic is in a retry storm or failing."}
}

func (v liveView) buildOriginHeadline(o *analysis.LiveOrigin) headline {
	h := headline{Label: o.Status.String(), origin: o}
	h.Text, h.Runbook = v.describeHarm(o)
	switch d := buildDiagnosisView(o.Diagnosis); {
	case o.Silence != nil:
		h.Detail = "It may hang, since a proxy logs a request only when it ends. Otherwise its traffic or its log has stopped."
		h.FirstStep = "First step: send it a request with a 2 s timeout from the proxy's host."
	case d != nil:
		h.Detail, h.FirstStep = d.Cause, d.FirstStep
	}
	return h
}

// describeHarm returns a sentence on the origin's harm, and the alert whose runbook covers it.
func (v liveView) describeHarm(o *analysis.LiveOrigin) (text, alert string) {
	ratio := analysis.FormatPercent(o.Current.RetryRatio)
	switch o.Harm {
	case analysis.HarmSilence:
		text, alert = "has been silent for "+analysis.FormatDuration(o.Silence.Duration), rules.AlertOriginSilent
		if o.Silence.FollowsTrouble {
			text += ", and was in trouble just before"
		}
	case analysis.HarmFailedRequests:
		text, alert = v.describeFailedRequests(o)
	case analysis.HarmStorm:
		text, alert = "is in a retry storm: "+ratio+" of its attempts are retries", rules.AlertStorm
		if o.LastStep.Failover {
			text = "is failing over from a dead host: " + ratio + " of its attempts are retries"
		}
	case analysis.HarmHeldPage:
		text, alert = "is under its thresholds now, and its page still holds", rules.AlertStorm
		if o.LastStep.Failing != rules.PageInactive {
			alert = rules.AlertOriginFailing
		}
	case analysis.HarmFailingHosts:
		text, alert = "has "+analysis.FormatPlural(uint64(len(o.FailingHosts)), "failing host")+": "+formatHosts(o.FailingHosts), rules.AlertOriginHostFailing
	case analysis.HarmRetriesOverBudget:
		text, alert = "is over its retry budget: "+ratio+" of its attempts are retries", rules.AlertBudgetNotHolding
	case analysis.HarmBudgetExhausted:
		text, alert = "has exhausted its retry budget", rules.AlertBudgetExhausted
	case analysis.HarmQueue:
		text, alert = "is queueing: a typical attempt waits about "+analysis.FormatSeconds(analysis.OptionalFloat(o.LastStep.Queue)), rules.AlertOriginQueueing
	case analysis.HarmLatencyGap:
		text, alert = "is slowing down: its latency gap is "+analysis.FormatSeconds(o.Current.LatencyGapSeconds), rules.AlertLatencyGapWidening
	case analysis.HarmFailedAttempts:
		text, alert = "is failing many of its attempts", rules.AlertOriginFailing
	default:
		text = fmt.Sprintf("failed %d of %s in the last %s, which are too few to judge it",
			o.Failures.FailedCount, analysis.FormatPlural(o.Failures.RequestCount, "request"), analysis.FormatDuration(o.Failures.Window))
	}
	name := o.Name
	if len(v.sources) > 1 {
		name += " (" + o.Source + ")"
	}
	return escapeNonPrintable(name + " " + text + "."), alert
}

// describeFailedRequests selects the storm's runbook unless most requests fail.
func (v liveView) describeFailedRequests(o *analysis.LiveOrigin) (text, alert string) {
	f := o.Failures
	text = "is failing " + analysis.FormatPercent(analysis.Divide(f.FailedCount, f.RequestCount)) + " of the requests that need it"
	if f.Window > analysis.CurrentSpan {
		text = fmt.Sprintf("failed %s of the requests that needed it in the last %s",
			analysis.FormatPercent(analysis.Divide(f.FailedCount, f.RequestCount)), analysis.FormatDuration(f.Window))
	}
	alert = rules.AlertOriginFailing
	if float64(o.Current.RetryRatio) > v.Thresholds.WarnRatio {
		if text += ", and " + analysis.FormatPercent(o.Current.RetryRatio) + " of its attempts are retries"; !f.IsOutage {
			alert = rules.AlertStorm
		}
	}
	return text, alert
}

func formatHosts(hosts []string) string {
	const maxListedHosts = 3
	if len(hosts) > maxListedHosts {
		hosts = append(hosts[:maxListedHosts:maxListedHosts], fmt.Sprintf("%d more", len(hosts)-maxListedHosts))
	}
	return analysis.FormatList(hosts)
}
