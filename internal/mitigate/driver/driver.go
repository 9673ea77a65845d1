// Package driver is the contract between the mitigate command and each proxy:
// the controls to enforce, and the storage of the proxy's original settings.
package driver

import (
	"context"
	"fmt"
)

// Driver enforces controls on one running proxy.
type Driver interface {
	// Plan describes how the proxy would enforce control, and changes nothing. It
	// returns an UnsupportedError if the proxy cannot.
	Plan(ctx context.Context, control Control) (Plan, error)
	// CountHosts returns the number of hosts to each of which a cap on target applies.
	CountHosts(ctx context.Context, target Target) (int, error)
	// Apply makes the proxy enforce exactly controls, and verifies the result. With
	// no controls it restores the original settings. It must converge after an
	// earlier call was killed at any point.
	Apply(ctx context.Context, controls Controls) error
}

// Patcher is a Driver whose proxy may be configured by a control plane.
type Patcher interface {
	// ListPatches returns the resources that enforce controls, which have one
	// target. It returns none if no control plane manages that target.
	ListPatches(ctx context.Context, controls Controls) []Patch
}

// Factory creates the driver of one kind of proxy.
type Factory struct {
	// DefaultAdmin is the default of Options.Admin.
	DefaultAdmin string
	New          func(Options) Driver
}

// Options identify one running proxy.
type Options struct {
	// Admin is a command with its arguments, or a URL.
	Admin   string
	PIDFile string
	// Saved holds the original settings until nothing is in force.
	Saved Directory
}

// Plan describes the enforcement of one control.
type Plan struct {
	Changes []string
	// Notes state the limits of the changes.
	Notes []string
	// LoggedNames are further names that the proxy's log gives the target.
	LoggedNames []string
	// IsOriginUnconfirmed is true if the proxy would accept any origin name, a misspelt one too.
	IsOriginUnconfirmed bool
}

// Patch is a Kubernetes resource, or the part of one to change.
type Patch struct {
	Instruction string `json:"instruction"`
	// Manifest is one YAML document.
	Manifest string `json:"manifest"`
}

// UnsupportedError is the reason why a proxy cannot enforce a control.
type UnsupportedError string

func (e UnsupportedError) Error() string { return string(e) }

// Unsupportedf returns an UnsupportedError.
func Unsupportedf(format string, args ...any) error {
	return UnsupportedError(fmt.Sprintf(format, args...))
}
