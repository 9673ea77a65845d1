package mitigate

import (
	"fmt"
	"strings"
	"time"

	"retry-exporter/internal/mitigate/driver"
	"retry-exporter/metrics/diagnosis"
)

// Result is the outcome of a command or of one of its steps.
type Result string

// The results.
const (
	ResultOK          Result = "ok"
	ResultPlanned     Result = "planned"
	ResultRefused     Result = "refused"
	ResultUnsupported Result = "unsupported"
	ResultFailed      Result = "failed"
)

// Report is the document that --output=json prints.
type Report struct {
	Step   string `json:"step"`
	Proxy  string `json:"proxy"`
	Result Result `json:"result"`
	// Changed is true if the controls in force changed at any point.
	Changed bool           `json:"changed"`
	Error   string         `json:"error,omitempty"`
	Origins []OriginReport `json:"origins"`
	Steps   []*StepReport  `json:"steps"`
	Patches []driver.Patch `json:"patches"`
	// InForce lists the controls in force when the command ended.
	InForce driver.Controls `json:"in_force"`
}

// OriginReport is the exporter's view of one origin.
type OriginReport struct {
	Origin             string          `json:"origin"`
	Cause              diagnosis.Cause `json:"cause,omitempty"`
	FailingHosts       []string        `json:"failing_hosts,omitempty"`
	HealthyConcurrency float64         `json:"healthy_concurrency,omitzero"`
	SuggestedCap       int             `json:"suggested_cap,omitzero"`
}

// StepReport is the plan and the outcome of one step.
type StepReport struct {
	Step   string `json:"step"`
	Origin string `json:"origin"`
	Result Result `json:"result"`
	// Reason is set if the step is refused or unsupported.
	Reason  string   `json:"reason,omitempty"`
	Changes []string `json:"changes,omitempty"`
	Notes   []string `json:"notes,omitempty"`
	Harm    []Harm   `json:"harm,omitempty"`
}

// printf writes one line of the text output. A failed write does not stop a mitigation.
func (s *session) printf(format string, args ...any) {
	fmt.Fprintf(s.Output, format+"\n", args...)
}

func (s *session) recordOrigin(origin OriginReport) {
	s.report.Origins = append(s.report.Origins, origin)
	if origin.Cause != "" {
		info := origin.Cause.Info()
		s.printf("Diagnosis of %q: %s. First step: %s.", origin.Origin, info.Description, info.FirstStep)
	}
	if len(origin.FailingHosts) > 0 {
		s.printf("Failing hosts of %q: %q", origin.Origin, origin.FailingHosts)
	}
	if origin.SuggestedCap > 0 {
		s.printf("Suggested: --cap=%d, since %q has %.1f concurrent requests when healthy.", origin.SuggestedCap, origin.Origin, origin.HealthyConcurrency)
	}
}

func (s *session) recordStep(step *StepReport) {
	s.report.Steps = append(s.report.Steps, step)
	s.printf("== %s", step.Step)
	for _, change := range step.Changes {
		s.printf("%s", change)
	}
	for _, note := range step.Notes {
		s.printf("Note: %s.", note)
	}
	for _, harm := range step.Harm {
		s.printf("Preview for %q, from %d requests in %.0f s: %s.", harm.Origin, harm.Requests, harm.WindowSeconds, harm.Summary)
	}
	switch step.Result {
	case ResultUnsupported:
		s.printf("Cannot: %s.", step.Reason)
	case ResultRefused:
		s.printf("Refused: %s.", step.Reason)
	}
}

func (s *session) recordPatches(patches []driver.Patch) {
	s.report.Patches = append(s.report.Patches, patches...)
	for _, patch := range patches {
		s.printf("== patch\n# %s\n%s", patch.Instruction, strings.TrimSuffix(patch.Manifest, "\n"))
	}
}

func formatTime(t time.Time) string { return t.Local().Format("2006-01-02 15:04:05 MST") }

// describeControl returns a line such as: Cap: 8 on "app".
func describeControl(c driver.Control) string {
	switch c.Kind {
	case driver.KindRetries:
		return fmt.Sprintf("Retries: %d%% of failures on %s", c.Value, c.Target)
	case driver.KindStale:
		return fmt.Sprintf("Serving stale on %s", c.Target)
	case driver.KindHostOut:
		return fmt.Sprintf("Host out: %q of %s", c.Host, c.Target)
	}
	if c.Owner != "" {
		return fmt.Sprintf("Cap: %d on %s, set by an alert", c.Value, c.Target)
	}
	return fmt.Sprintf("Cap: %d on %s", c.Value, c.Target)
}

func (s *session) printStatus() error {
	current, err := s.store.loadState()
	if err != nil {
		return err
	}
	if current.isEmpty() {
		s.printf("Nothing is in force.")
		return nil
	}
	for _, c := range current.Controls {
		s.printf("%s, until %s", describeControl(c), formatTime(c.ExpiresAt))
	}
	if current.IsDirty {
		s.printf("A change is under way or was interrupted.")
	}
	if !s.store.isTimerRunning() {
		s.printf("No timer of this command is running: run restore to end these controls.")
	}
	return nil
}
