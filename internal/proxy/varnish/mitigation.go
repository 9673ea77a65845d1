package varnish

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"retry-exporter/internal/mitigate/driver"
)

// Mitigation loads a changed copy of the running VCL beside it. No file is touched, and the cache is kept.
var Mitigation = driver.Factory{DefaultAdmin: "varnishadm", New: func(o driver.Options) driver.Driver { return &mitigator{Options: o} }}

// A copy is named copyPrefix, a timestamp, copyInfix and the original's name, as in release 0.1.0.
const (
	copyPrefix = "storm_copy_"
	copyInfix  = "_of_"
	// savedCopyFile holds the text of the active copy.
	savedCopyFile = "active.vcl"
)

// probeTimeout bounds the wait for the probes of a VCL that is about to become active.
const probeTimeout = 10 * time.Second

type mitigator struct {
	driver.Options
	// cachedSource is the last VCL that was read.
	cachedSource *vclSource
}

// getOriginalName returns the name of the VCL that the operator runs: the one behind a copy, or
// one that was deployed since.
func getOriginalName(activeName string) string {
	if rest, isCopy := strings.CutPrefix(activeName, copyPrefix); isCopy {
		_, original, _ := strings.Cut(rest, copyInfix)
		return original
	}
	return activeName
}

func (m *mitigator) loadSource(ctx context.Context) (*vclSource, error) {
	active, _, err := m.listVCLs(ctx)
	if err != nil {
		return nil, err
	}
	if name := getOriginalName(active); m.cachedSource == nil || m.cachedSource.name != name {
		listing, err := m.showVCL(ctx, name)
		if err != nil {
			return nil, err
		}
		if m.cachedSource, err = parseListing(name, listing); err != nil {
			return nil, err
		}
	}
	return m.cachedSource, nil
}

// isParameterControl reports whether max_retries enforces c, which needs no copy.
func isParameterControl(c driver.Control) bool {
	return c.Kind == driver.KindRetries && c.Value == 0 && c.IsGlobal()
}

const restartNote = "restarts, and resends on a reused connection that broke, continue"

func (m *mitigator) Plan(ctx context.Context, control driver.Control) (driver.Plan, error) {
	if isParameterControl(control) {
		current, err := m.readParameter(ctx, "max_retries")
		return driver.Plan{Changes: []string{fmt.Sprintf("param.set max_retries 0 (it is %d)", current)}, Notes: []string{restartNote}}, err
	}
	source, err := m.loadSource(ctx)
	if err == nil {
		err = source.checkSupport(control)
	}
	if err != nil {
		return driver.Plan{}, err
	}
	plan := driver.Plan{IsOriginUnconfirmed: !control.IsGlobal() && !source.isPoolTarget(control.Target)}
	var effect string
	switch control.Kind {
	case driver.KindRetries:
		if effect, plan.Notes = "makes no retry", []string{restartNote}; control.Value > 0 {
			effect = fmt.Sprintf("retries %d%% of failures once", control.Value)
		}
	case driver.KindStale:
		effect = "answers from objects in grace without refreshing them"
		plan.Notes = []string{"grace is set at fetch time, so objects already past theirs are still fetched"}
	case driver.KindCap:
		effect = fmt.Sprintf("allows %d connections to each declared backend", control.Value)
	case driver.KindHostOut:
		effect = fmt.Sprintf("replaces the backend %q by one of %q", control.Host, source.listSiblings(control.Host))
	}
	plan.Changes = []string{fmt.Sprintf("Use a copy of the VCL %q that %s, for %s.", source.name, effect, source.describeTarget(control.Target))}
	return plan, nil
}

func (m *mitigator) CountHosts(ctx context.Context, target driver.Target) (int, error) {
	source, err := m.loadSource(ctx)
	if err != nil {
		return 0, err
	}
	return source.countBackends(target), nil
}

func (m *mitigator) Apply(ctx context.Context, controls driver.Controls) error {
	if err := m.restoreParameter(ctx, "cli_limit"); err != nil {
		return err
	}
	// Stopping retries comes first, since it needs no compiler. Allowing them waits for the VCL that limits them.
	stopsAllRetries := slices.ContainsFunc(controls, isParameterControl)
	if stopsAllRetries {
		if err := m.overrideParameter(ctx, "max_retries", 0); err != nil {
			return err
		}
	}
	if err := m.applyVCL(ctx, controls.Filter(func(c driver.Control) bool { return !isParameterControl(c) })); err != nil || stopsAllRetries {
		return err
	}
	return m.restoreParameter(ctx, "max_retries")
}

// applyVCL activates the VCL that enforces controls, and discards every other copy.
func (m *mitigator) applyVCL(ctx context.Context, controls driver.Controls) error {
	active, _, err := m.listVCLs(ctx)
	if err != nil {
		return err
	}
	if len(controls) == 0 {
		err = m.activateVCL(ctx, active, getOriginalName(active))
	} else {
		err = m.activateCopy(ctx, active, controls)
	}
	if err != nil {
		return err
	}
	_, available, err := m.listVCLs(ctx)
	for _, vcl := range available {
		if err == nil && strings.HasPrefix(vcl.Name, copyPrefix) {
			_, err = m.runAdmin(ctx, "vcl.discard", vcl.Name)
		}
	}
	return err
}

func (m *mitigator) activateCopy(ctx context.Context, active string, controls driver.Controls) error {
	source, err := m.loadSource(ctx)
	if err != nil {
		return err
	}
	text := source.buildCopy(controls)
	if activeText, _, err := m.Saved.ReadFile(savedCopyFile); err != nil || active != source.name && activeText == text {
		return err
	}
	name := copyPrefix + strconv.FormatInt(time.Now().UnixNano(), 10) + copyInfix + source.name
	if err := errors.Join(m.Saved.Remove(savedCopyFile), m.loadVCL(ctx, name, text)); err != nil {
		return err
	}
	if err := m.activateVCL(ctx, active, name); err != nil {
		return err
	}
	return m.Saved.WriteFile(savedCopyFile, text)
}

// activateVCL switches from the VCL active to the VCL name, once its backends have the same health.
func (m *mitigator) activateVCL(ctx context.Context, active, name string) error {
	if active == name {
		return nil
	}
	_, available, err := m.listVCLs(ctx)
	if err != nil {
		return err
	}
	// A VCL that was unused for vcl_cooldown runs no probes.
	isCold := slices.Contains(available, listedVCL{Name: name, Status: "available", State: "auto", Temperature: "cold"})
	if isCold {
		if _, err := m.runAdmin(ctx, "vcl.state", name, "warm"); err != nil {
			return err
		}
	}
	if err = m.copyHealth(ctx, active, name); err == nil {
		_, err = m.runAdmin(ctx, "vcl.use", name)
	}
	if isCold {
		_, stateErr := m.runAdmin(ctx, "vcl.state", name, "auto")
		err = errors.Join(err, stateErr)
	}
	if err != nil {
		return err
	}
	if active, _, err = m.listVCLs(ctx); err == nil && active != name {
		err = fmt.Errorf("%s did not become the active VCL", name)
	}
	return err
}

// copyHealth gives the backends of the VCL destination the operator's marks of the VCL source,
// and waits for their probes to agree. Both belong to one VCL, so without this a switch would
// use a dead backend or refuse a healthy one, whichever origin it serves.
func (m *mitigator) copyHealth(ctx context.Context, source, destination string) error {
	sourceHealth, err := m.listBackends(ctx, source)
	if err != nil {
		return err
	}
	_, err = driver.WaitUntil(probeTimeout, func() (bool, error) {
		destinationHealth, err := m.listBackends(ctx, destination)
		isEqual := true
		for name, health := range destinationHealth {
			expected, exists := sourceHealth[name]
			if cloneSuffixPattern.MatchString(name) { // The VCL uses a clone only while its original is healthy.
				expected, exists = backendHealth{mark: markHealthy}, true
			}
			if err == nil && exists && health.mark != expected.mark {
				_, err = m.runAdmin(ctx, "backend.set_health", destination+"."+name, expected.mark)
			}
			isEqual = isEqual && (!exists || expected.mark != markAuto || health.probeResult == expected.probeResult)
		}
		return isEqual, err
	})
	return err
}
