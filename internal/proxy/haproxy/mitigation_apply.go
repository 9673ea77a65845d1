package haproxy

import (
	"context"
	"encoding/json/v2"
	"fmt"
	"slices"

	"retry-exporter/internal/mitigate/driver"
)

const savedSettingsFile = "haproxy.json"

// savedSettings records each change before it is made, so that only the driver's own changes are undone.
type savedSettings struct {
	// Caps and DisabledServers are by server id.
	Caps            map[string]savedCap `json:"caps"`
	DisabledServers map[string]bool     `json:"disabled_servers"`
	// SwitchedBackends has the keys "KIND BACKEND".
	SwitchedBackends map[string]bool `json:"switched_backends"`
}

type savedCap struct {
	Original int `json:"original"`
	// Applied holds the values that the driver has set. Any other comes from a reload or an operator.
	Applied []int `json:"applied"`
}

// Apply lists the commands that are needed, runs them, and verifies that none is needed any more.
func (d *runtimeDriver) Apply(ctx context.Context, controls driver.Controls) error {
	saved := savedSettings{map[string]savedCap{}, map[string]bool{}, map[string]bool{}}
	text, exists, err := d.saved.ReadFile(savedSettingsFile)
	if exists {
		err = json.Unmarshal([]byte(text), &saved)
	}
	if err != nil {
		return fmt.Errorf("cannot read %s: %w", d.saved.GetPath(savedSettingsFile), err)
	}
	commands, err := d.listCommands(ctx, controls, &saved)
	if err == nil {
		err = d.saveSettings(&saved)
	}
	if err != nil {
		return err
	}
	for _, command := range commands {
		if err := d.socket.runChange(ctx, command); err != nil {
			return err
		}
	}
	if commands, err = d.listCommands(ctx, controls, &saved); err != nil {
		return err
	} else if len(commands) > 0 {
		return fmt.Errorf("HAProxy accepted %q, but its state did not change", commands[0])
	}
	return d.saveSettings(&saved)
}

func (d *runtimeDriver) saveSettings(saved *savedSettings) error {
	if len(saved.Caps)+len(saved.DisabledServers)+len(saved.SwitchedBackends) == 0 {
		return d.saved.Remove(savedSettingsFile)
	}
	text, err := json.Marshal(saved)
	if err != nil {
		return err
	}
	return d.saved.WriteFile(savedSettingsFile, string(text))
}

// listCommands returns the commands that make HAProxy enforce controls. It adds the settings that
// they change to saved, and deletes those that are restored.
func (d *runtimeDriver) listCommands(ctx context.Context, controls driver.Controls, saved *savedSettings) (commands []string, err error) {
	servers, err := d.socket.listServers(ctx)
	if err != nil {
		return nil, err
	}
	switches, err := d.socket.listSwitches(ctx)
	if err != nil {
		return nil, err
	}
	backends, controlsByBackend := listBackendNames(servers), map[string]driver.Controls{}
	for _, control := range controls {
		matches := control.CompileMatcher()
		for _, backend := range backends {
			if matches(backend) {
				controlsByBackend[backend] = append(controlsByBackend[backend], control)
			}
		}
	}
	for _, backend := range backends {
		commands = append(commands, saved.updateSwitches(switches, backend, controlsByBackend[backend])...)
	}
	for _, s := range servers {
		commands = append(commands, saved.updateCap(s, controlsByBackend[s.backend])...)
		commands = append(commands, saved.updateState(s, controlsByBackend[s.backend])...)
	}
	return commands, nil
}

// updateSwitches returns the additions before the deletions, so that retries are never unlimited in between.
func (saved *savedSettings) updateSwitches(switches []retrySwitch, backend string, controls driver.Controls) []string {
	percent, isLimited := controls.FindLowest(driver.KindRetries)
	var additions, deletions []string
	for _, kind := range []string{switchOff, switchSampled} {
		key, isRequired, isSet := kind+" "+backend, isLimited && kind == getSwitchKind(percent), false
		for _, s := range switches {
			if s.kind != kind || !s.appliesTo(backend) {
				continue
			}
			hasBackend := slices.Contains(s.patterns, backend)
			if isSet = isSet || hasBackend; isRequired && !hasBackend {
				additions, saved.SwitchedBackends[key] = append(additions, fmt.Sprintf("add acl %s %s", s.id, backend)), true
			} else if !isRequired && hasBackend && saved.SwitchedBackends[key] {
				deletions = append(deletions, fmt.Sprintf("del acl %s %s", s.id, backend))
			}
		}
		if !isRequired && !isSet {
			delete(saved.SwitchedBackends, key)
		}
	}
	return append(additions, deletions...)
}

func (saved *savedSettings) updateCap(s liveServer, controls driver.Controls) []string {
	entry := saved.Caps[s.getID()]
	if !slices.Contains(entry.Applied, s.maxConnections) {
		entry = savedCap{Original: s.maxConnections}
	}
	expected := entry.Original
	if limit, isCapped := controls.FindLowest(driver.KindCap); isCapped && (expected == 0 || limit < expected) {
		expected = max(limit, 1)
		if !slices.Contains(entry.Applied, expected) {
			entry.Applied = append(entry.Applied, expected)
		}
	}
	if saved.Caps[s.getID()] = entry; expected != s.maxConnections {
		return []string{formatCapCommand(s, expected)}
	} else if expected == entry.Original {
		delete(saved.Caps, s.getID())
	}
	return nil
}

func (saved *savedSettings) updateState(s liveServer, controls driver.Controls) []string {
	// Maintenance that a tracked server or DNS causes has a suffix.
	id, isDisabled := s.getID(), s.status == "MAINT"
	switch isRequired := slices.ContainsFunc(controls.ListHosts(), s.isHost); {
	case isRequired && !isDisabled:
		saved.DisabledServers[id] = true
		return []string{"disable server " + id}
	case !isRequired && isDisabled && saved.DisabledServers[id]:
		return []string{"enable server " + id}
	case !isRequired:
		delete(saved.DisabledServers, id)
	}
	return nil
}
