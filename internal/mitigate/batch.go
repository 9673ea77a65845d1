package mitigate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"retry-exporter/internal/mitigate/driver"
)

// batch is a set of planned steps on one target, which one change of the proxy applies.
type batch struct {
	// controls are those that the proxy supports, and steps their reports.
	controls driver.Controls
	steps    []*StepReport
	// unsupportedErr is the last reason why the proxy does not support a step.
	unsupportedErr error
	hasPatches     bool
}

func isUnsupported(err error) bool {
	_, found := errors.AsType[driver.UnsupportedError](err)
	return found
}

// buildControls returns the controls of one step.
func (s *session) buildControls(a *assessment, step string) (driver.Controls, error) {
	control := controlByStep[step]
	control.Target, control.Owner = a.target, a.owner
	switch step {
	case stepCap:
		if control.Value = cmp.Or(s.Cap, a.SuggestedCap); control.Value == 0 {
			return nil, UsageError(s.Step + " needs --cap=N, since the healthy concurrency is unknown: " + a.explainMissingData("that takes one origin which the exporter has seen healthy"))
		}
	case stepHostOut:
		hosts := s.Hosts
		if len(hosts) == 0 {
			hosts = a.FailingHosts
		}
		if len(hosts) == 0 {
			return nil, UsageError("host-out needs --host, since no failing host is known: " + a.explainMissingData("no host fails more than the others"))
		}
		var controls driver.Controls
		for _, control.Host = range hosts {
			controls = append(controls, control)
		}
		return controls, nil
	}
	return driver.Controls{control}, nil
}

// planSteps plans steps, previews their harm, and records the result.
func (s *session) planSteps(ctx context.Context, a *assessment, steps ...string) (*batch, error) {
	var requested driver.Controls
	var reports []*StepReport
	for _, step := range steps {
		controls, err := s.buildControls(a, step)
		if err != nil {
			return nil, err
		}
		for _, c := range controls {
			requested, reports = append(requested, c), append(reports, &StepReport{Step: step, Origin: c.Origin, Result: ResultPlanned})
		}
	}
	b := &batch{}
	isUnconfirmed := false
	for i, control := range requested {
		plan, err := s.driver.Plan(ctx, control)
		if isUnsupported(err) {
			reports[i].Result, reports[i].Reason, b.unsupportedErr = ResultUnsupported, err.Error(), err
			continue
		} else if err != nil {
			return nil, err
		}
		reports[i].Changes, reports[i].Notes, isUnconfirmed = plan.Changes, plan.Notes, plan.IsOriginUnconfirmed
		b.controls, b.steps = append(b.controls, control), append(b.steps, reports[i])
	}
	for i, control := range requested {
		// A step that only a patch can do has a preview too.
		if err := s.previewHarm(ctx, a, control, b.controls, reports[i]); err != nil {
			return nil, err
		}
		if reason := s.findRefusalReason(a, reports[i], isUnconfirmed); reason != "" && reports[i].Result == ResultPlanned {
			reports[i].Result, reports[i].Reason = ResultRefused, reason
		}
		s.recordStep(reports[i])
	}
	if patcher, ok := s.driver.(driver.Patcher); ok {
		patches := patcher.ListPatches(ctx, requested)
		s.recordPatches(patches)
		b.hasPatches = len(patches) > 0
	}
	return b, nil
}

// previewHarm adds the harm of control to report. Among all origins, it keeps those that would have new failures.
func (s *session) previewHarm(ctx context.Context, a *assessment, control driver.Control, controls driver.Controls, report *StepReport) error {
	if control.Kind == driver.KindStale || a.isSelected == nil {
		return nil
	}
	hasPreview := false
	for _, t := range a.traffic {
		target, hostCount := a.target, 1
		if target.IsGlobal() {
			target = buildTarget(t.origin, s.ListedOrigins)
			target.IsLogged = true
		}
		if control.Kind != driver.KindRetries {
			var err error
			if hostCount, err = s.driver.CountHosts(ctx, target); err != nil {
				return err
			}
		}
		harm, isKnown := predictHarm(t, control, controls, hostCount)
		if hasPreview = hasPreview || isKnown; isKnown && (!a.target.IsGlobal() || harm.NewFailures > 0) {
			report.Harm = append(report.Harm, harm)
		}
	}
	if !hasPreview {
		report.Notes = append(report.Notes, "there is no preview of the harm: "+a.explainMissingData("the log's format lacks the signal"))
	}
	return nil
}

// findRefusalReason returns why a step must not be applied, or "".
func (s *session) findRefusalReason(a *assessment, report *StepReport, isUnconfirmed bool) string {
	var reason string
	if i := slices.IndexFunc(report.Harm, Harm.isExcessive); i >= 0 {
		harm := report.Harm[i]
		reason = fmt.Sprintf("of %d requests to %q, %d that succeed would fail, and only %d fail now", harm.Requests, harm.Origin, harm.NewFailures, harm.FailingNow)
	} else if isUnconfirmed && !a.target.IsLogged && len(a.loggedOrigins) > 0 {
		reason = a.explainMissingData("")
	}
	switch {
	case a.owner != "" && reason == "" && len(report.Harm) == 0:
		return "an alert acts only with a preview of the harm"
	case a.owner != "":
		return reason
	case s.Force || reason == "":
		return ""
	}
	return reason + "; add --force to act anyway"
}

// applyBatch applies b, and drops the controls that isRemoved accepts. If one step is refused, none is applied.
func (s *session) applyBatch(ctx context.Context, b *batch, isRemoved func(driver.Control) bool) error {
	switch {
	case len(b.controls) == 0 && b.hasPatches && !s.Apply:
		return nil
	case len(b.controls) == 0:
		return b.unsupportedErr
	case slices.ContainsFunc(b.steps, func(step *StepReport) bool { return step.Result == ResultRefused }):
		return ErrRefused
	case !s.Apply:
		return nil
	}
	expiresAt, err := s.addControls(ctx, b.controls, isRemoved)
	for _, step := range b.steps {
		if step.Result = ResultOK; err != nil {
			step.Result = ResultFailed
		}
	}
	if err == nil {
		s.printf("Done and verified. The settings of %s are restored at %s.", b.controls[0].Target, formatTime(expiresAt))
	}
	return err
}
