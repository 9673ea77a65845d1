// Package mitigate stops one origin's retry storm on a running proxy. It plans each
// step, previews its harm, applies and verifies it, and restores the settings.
package mitigate

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"retry-exporter/internal/mitigate/driver"
	"retry-exporter/metrics"
)

// The steps.
const (
	stepRun            = "run"
	stepRetriesOff     = "retries-off"
	stepServeStale     = "serve-stale"
	stepCap            = "cap"
	stepHostOut        = "host-out"
	stepRetriesSampled = "retries-sampled"
	stepUncap          = "uncap"
	stepServeFresh     = "serve-fresh"
	stepHostIn         = "host-in"
	stepRestore        = "restore"
	stepStatus         = "status"
	stepAlert          = "alert"
)

// Steps lists the steps that an operator can give.
var Steps = []string{
	stepRun, stepRetriesOff, stepServeStale, stepCap, stepHostOut, stepRetriesSampled,
	stepUncap, stepServeFresh, stepHostIn, stepRestore, stepStatus, stepAlert,
}

// TimerStep is the step that Options.TimerCommand must run.
const TimerStep = "timer"

// sampledPercent is the share of failures that retries-sampled retries.
const sampledPercent = 2

// controlByStep holds the steps that tighten, and kindByLooseningStep those that end one kind.
var (
	controlByStep = map[string]driver.Control{
		stepRetriesOff:     {Kind: driver.KindRetries},
		stepRetriesSampled: {Kind: driver.KindRetries, Value: sampledPercent},
		stepServeStale:     {Kind: driver.KindStale},
		stepCap:            {Kind: driver.KindCap},
		stepHostOut:        {Kind: driver.KindHostOut},
	}
	kindByLooseningStep = map[string]driver.Kind{stepUncap: driver.KindCap, stepServeFresh: driver.KindStale, stepHostIn: driver.KindHostOut}
)

// Options are the arguments of one command.
type Options struct {
	Step      string
	ProxyName string
	Driver    driver.Factory

	Origin     string
	AllOrigins bool
	// ListedOrigins is the origins block of the exporter's config.
	ListedOrigins []metrics.ListedOrigin
	// Cap is 0 to use the suggested one, and Hosts empty to use the failing ones.
	Cap   int
	Hosts []string

	Apply, Force   bool
	Lifetime, Hold time.Duration

	MetricsURL, Source             string
	Admin, PIDFile, StateDirectory string
	// TimerCommand runs TimerStep with the same proxy and state directory.
	TimerCommand []string

	// OpenNotification opens the input of the alert step.
	OpenNotification func() (io.ReadCloser, error)
	// Output receives the text output as it arises.
	Output io.Writer
}

// UsageError is an invalid combination of options.
type UsageError string

func (e UsageError) Error() string { return string(e) }

// ErrRefused marks a step that was not applied because of its predicted harm.
var ErrRefused = errors.New("refused, and nothing was changed")

func (o Options) validate() error {
	_, tightens := controlByStep[o.Step]
	switch {
	case o.Step != TimerStep && !slices.Contains(Steps, o.Step):
		return UsageError(fmt.Sprintf("%q is not a step: use one of %s", o.Step, strings.Join(Steps, ", ")))
	case o.Origin != "" && o.AllOrigins:
		return UsageError("give --origin or --all-origins, not both")
	case (tightens || o.Step == stepRun) && o.Origin == "" && !o.AllOrigins:
		return UsageError(o.Step + " needs --origin=NAME, or --all-origins")
	case o.Step == stepHostOut && o.AllOrigins:
		return UsageError("host-out needs --origin=NAME")
	case len(o.Hosts) > 0 && !slices.Contains([]string{stepHostOut, stepHostIn}, o.Step):
		return UsageError("--host applies only to host-out and host-in")
	case o.Lifetime <= 0 || o.Hold <= 0:
		return UsageError("--for and --hold must be positive")
	case o.Step == stepRun && o.Hold >= o.Lifetime:
		return UsageError("--hold must be shorter than --for")
	case strings.TrimSpace(o.Admin) == "":
		return UsageError("--admin is empty")
	}
	return nil
}

// session is the execution of one command.
type session struct {
	Options
	driver driver.Driver
	store  store
	report *Report
}

// Execute runs one command. The report is complete with an error too.
func Execute(ctx context.Context, o Options) (*Report, error) {
	s := &session{Options: o, store: store{driver.Directory(o.StateDirectory)}, report: &Report{Step: o.Step, Proxy: o.ProxyName}}
	s.driver = o.Driver.New(driver.Options{Admin: o.Admin, PIDFile: o.PIDFile, Saved: driver.Directory(s.store.GetPath(savedDirectory))})
	err := o.validate()
	if err == nil {
		err = s.executeStep(ctx)
	}
	isPlan := !o.Apply && o.Step != stepStatus
	if isPlan && (err == nil || errors.Is(err, ErrRefused)) {
		s.printf("Nothing was changed. Add --apply to act.")
	}
	s.finishReport(err, isPlan)
	// A plan has done its job by showing a refusal. After an error, Alertmanager would resend the notification.
	if errors.Is(err, ErrRefused) && (isPlan || o.Step == stepAlert) {
		err = nil
	}
	if err != nil {
		s.report.Error = err.Error()
	}
	return s.report, err
}

func (s *session) finishReport(err error, isPlan bool) {
	switch {
	case errors.Is(err, ErrRefused):
		s.report.Result = ResultRefused
	case isUnsupported(err):
		s.report.Result = ResultUnsupported
	case err != nil:
		s.report.Result = ResultFailed
	case isPlan:
		s.report.Result = ResultPlanned
	default:
		s.report.Result = ResultOK
	}
	current, _ := s.store.loadState() // A step that needs the state has reported this error.
	s.report.InForce = current.Controls
}

func (s *session) executeStep(ctx context.Context) error {
	if _, tightens := controlByStep[s.Step]; tightens {
		return s.tightenOrigin(ctx)
	}
	switch s.Step {
	case stepRun:
		return s.runProcedure(ctx)
	case stepAlert:
		return s.followNotification(ctx)
	case stepStatus:
		return s.printStatus()
	case TimerStep:
		return s.runTimer(ctx)
	}
	return s.loosenOrigin(ctx, s.Step)
}

// tightenOrigin executes a single step that tightens.
func (s *session) tightenOrigin(ctx context.Context) error {
	a, err := s.assessOrigin(ctx, s.Origin, s.Source, s.Step != stepServeStale)
	if err != nil {
		return err
	}
	b, err := s.planSteps(ctx, a, s.Step)
	if err != nil {
		return err
	}
	return s.applyBatch(ctx, b, nil)
}

// loosenOrigin executes a step that ends controls: those of --origin, or without it of all origins.
func (s *session) loosenOrigin(ctx context.Context, step string) error {
	return s.loosenControls(ctx, step, s.Origin, s.buildRemovalFilter(step))
}

func (s *session) buildRemovalFilter(step string) func(driver.Control) bool {
	return func(c driver.Control) bool {
		return (s.Origin == "" || strings.EqualFold(c.Origin, s.Origin)) &&
			(step == stepRestore || c.Kind == kindByLooseningStep[step] && c.Owner == "" && (len(s.Hosts) == 0 || slices.Contains(s.Hosts, c.Host)))
	}
}

func (s *session) loosenControls(ctx context.Context, step, origin string, isRemoved func(driver.Control) bool) error {
	current, err := s.store.loadState()
	if err != nil {
		return err
	}
	report := &StepReport{Step: step, Origin: origin, Result: ResultPlanned}
	for _, c := range current.Controls.Filter(isRemoved) {
		report.Changes = append(report.Changes, "End this control. "+describeControl(c))
	}
	s.recordStep(report)
	hasWork := len(report.Changes) > 0
	if s.Apply {
		report.Result = ResultFailed
		if hasWork, err = s.removeControls(ctx, isRemoved); err != nil {
			return err
		}
		report.Result = ResultOK
	}
	switch {
	case !hasWork && len(current.Controls) > 0:
		s.printf("Nothing is in force for this step to end. The status step lists the other controls.")
	case !hasWork:
		s.printf("Nothing is in force.")
	case s.Apply:
		s.printf("Done and verified.")
	}
	return nil
}
