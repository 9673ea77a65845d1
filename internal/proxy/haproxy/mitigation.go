package haproxy

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"retry-exporter/internal/mitigate/driver"
)

// Mitigation controls HAProxy through its runtime socket, with no reload.
var Mitigation = driver.Factory{
	DefaultAdmin: "/run/haproxy/admin.sock",
	New: func(o driver.Options) driver.Driver {
		return &runtimeDriver{socket: runtimeSocket(o.Admin), saved: o.Saved}
	},
}

type runtimeDriver struct {
	socket runtimeSocket
	saved  driver.Directory
}

// selectServers returns the servers of the backends of target.
func (d *runtimeDriver) selectServers(ctx context.Context, target driver.Target) ([]liveServer, error) {
	if err := d.socket.requireAdminLevel(ctx); err != nil {
		return nil, err
	}
	all, err := d.socket.listServers(ctx)
	if err != nil {
		return nil, err
	}
	matches := target.CompileMatcher()
	servers := slices.DeleteFunc(slices.Clone(all), func(s liveServer) bool { return !matches(s.backend) })
	if len(servers) == 0 {
		return nil, fmt.Errorf("HAProxy has no backend with servers for %s; it has %.300s", target, strings.Join(listBackendNames(all), ", "))
	}
	return servers, nil
}

func listBackendNames(servers []liveServer) (names []string) {
	for _, s := range servers {
		names = append(names, s.backend)
	}
	return slices.Compact(names)
}

func (d *runtimeDriver) CountHosts(ctx context.Context, target driver.Target) (int, error) {
	servers, err := d.selectServers(ctx, target)
	return max(len(slices.DeleteFunc(servers, func(s liveServer) bool { return !s.isUp() || s.isBackup })), 1), err
}

func (d *runtimeDriver) Plan(ctx context.Context, control driver.Control) (plan driver.Plan, err error) {
	servers, err := d.selectServers(ctx, control.Target)
	if err != nil {
		return plan, err
	}
	switch control.Kind {
	case driver.KindRetries:
		plan, err = d.planRetries(ctx, control, listBackendNames(servers))
	case driver.KindCap:
		for _, s := range servers {
			if s.maxConnections == 0 || s.maxConnections > control.Value {
				plan.Changes = append(plan.Changes, formatCapCommand(s, control.Value))
			}
		}
		plan.Notes = []string{"further requests wait in HAProxy's queue, and get a 503 after timeout queue; a lower maxconn stays"}
	case driver.KindHostOut:
		plan, err = planHostOut(control, servers)
	default:
		err = driver.Unsupportedf("HAProxy's cache does not serve expired objects")
	}
	plan.LoggedNames = listBackendNames(servers)
	plan.Notes = append(plan.Notes, "a reload of HAProxy ends this control")
	return plan, err
}

func getSwitchKind(percent int) string {
	if percent > 0 {
		return switchSampled
	}
	return switchOff
}

func (d *runtimeDriver) planRetries(ctx context.Context, control driver.Control, backends []string) (plan driver.Plan, err error) {
	switches, err := d.socket.listSwitches(ctx)
	if err != nil {
		return plan, err
	}
	kind := getSwitchKind(control.Value)
	var missingBackends []string
	for _, backend := range backends {
		changeCount := len(plan.Changes)
		for _, s := range switches {
			if s.kind == kind && s.appliesTo(backend) {
				plan.Changes = append(plan.Changes, fmt.Sprintf("add acl %s %s", s.id, backend))
			}
		}
		if len(plan.Changes) == changeCount {
			missingBackends = append(missingBackends, backend)
		}
	}
	if len(plan.Changes) == 0 {
		rule := fmt.Sprintf("http-request disable-l7-retry if { be_name -m str %s:%s }", kind, backends[0])
		if kind == switchSampled {
			rule += fmt.Sprintf(" { rand(100) ge %d }", control.Value)
		}
		return plan, driver.Unsupportedf("no runtime command changes HAProxy's retries; to prepare a switch, add this line to backend %s and reload: %s", backends[0], rule)
	}
	plan.Notes = []string{"HAProxy still retries a failed connect"}
	if len(missingBackends) > 0 {
		plan.Notes = append(plan.Notes, fmt.Sprintf("these backends have no %s switch, and keep their retries: %s", kind, strings.Join(missingBackends, ", ")))
	}
	if slices.ContainsFunc(switches, func(s retrySwitch) bool { return s.kind == kind && s.backend == "*" }) {
		plan.Notes = append(plan.Notes, "a switch in a defaults section acts only on the backends that inherit that section")
	}
	return plan, nil
}

// isHost reports whether host is the server's name as logged, its name with its backend, or its address.
func (s liveServer) isHost(host string) bool {
	return host == s.name || host == s.getID() || host == s.address
}

func planHostOut(control driver.Control, servers []liveServer) (plan driver.Plan, err error) {
	for _, s := range servers {
		if !s.isHost(control.Host) {
			continue
		}
		if !slices.ContainsFunc(servers, func(other liveServer) bool {
			return other.backend == s.backend && other.isUp() && !other.isHost(control.Host)
		}) {
			return plan, fmt.Errorf("backend %s has no other server that is up, so %q cannot be taken out", s.backend, control.Host)
		}
		plan.Changes = append(plan.Changes, "disable server "+s.getID())
	}
	if len(plan.Changes) == 0 {
		return plan, fmt.Errorf("%s has no server %q", control.Target, control.Host)
	}
	return plan, nil
}

func formatCapCommand(s liveServer, maxConnections int) string {
	return fmt.Sprintf("set maxconn server %s %d", s.getID(), maxConnections)
}
