package driver

import (
	"slices"
	"time"
)

// Kind is the type of a control. Its values are stored.
type Kind string

// The kinds.
const (
	// KindRetries retries only Value percent of failures.
	KindRetries Kind = "retries"
	// KindStale answers from expired objects.
	KindStale Kind = "stale"
	// KindCap limits each host to Value concurrent requests.
	KindCap Kind = "cap"
	// KindHostOut sends no request to Host.
	KindHostOut Kind = "host_out"
)

// Control is one restriction on the traffic to a target.
type Control struct {
	Kind Kind `json:"kind"`
	Target
	Value int    `json:"value"`
	Host  string `json:"host,omitempty"`
	// Owner identifies the alert that set the control. It is empty for the operator.
	Owner     string    `json:"owner,omitempty"`
	ExpiresAt time.Time `json:"expires_at"`
}

// Controls is a set of controls, on any targets.
type Controls []Control

// Filter returns the controls that keep accepts.
func (controls Controls) Filter(keep func(Control) bool) Controls {
	return slices.DeleteFunc(slices.Clone(controls), func(c Control) bool { return !keep(c) })
}

// FindLowest returns the lowest Value among the controls of kind, and whether there is one.
func (controls Controls) FindLowest(kind Kind) (lowest int, found bool) {
	for _, c := range controls {
		if c.Kind == kind && (!found || c.Value < lowest) {
			lowest, found = c.Value, true
		}
	}
	return lowest, found
}

// ListHosts returns the hosts that the controls take out.
func (controls Controls) ListHosts() (hosts []string) {
	for _, c := range controls {
		if c.Kind == KindHostOut {
			hosts = append(hosts, c.Host)
		}
	}
	return hosts
}
