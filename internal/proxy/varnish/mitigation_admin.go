package varnish

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"retry-exporter/internal/mitigate/driver"
)

// The timeouts of varnishadm in seconds. It also waits that long for an instance that is not running.
const (
	commandTimeout = "15"
	compileTimeout = "60"
)

func (m *mitigator) runAdmin(ctx context.Context, args ...string) (string, error) {
	return driver.RunCommand(ctx, m.Admin, "", append([]string{"-t", commandTimeout}, args...)...)
}

// queryAdmin runs command with -j, and decodes the elements that follow the response's header.
func queryAdmin[T any](ctx context.Context, m *mitigator, command string, args ...string) ([]T, error) {
	const headerLength = 3
	output, err := m.runAdmin(ctx, append([]string{command, "-j"}, args...)...)
	if err != nil {
		return nil, err
	}
	var elements []json.RawMessage
	if err := json.Unmarshal([]byte(output), &elements); err != nil || len(elements) <= headerLength {
		return nil, fmt.Errorf("%s -j returned %.200q, expected a JSON array: check --admin", command, output)
	}
	decoded := make([]T, len(elements)-headerLength)
	for i := range decoded {
		if err := json.Unmarshal(elements[headerLength+i], &decoded[i]); err != nil {
			return nil, fmt.Errorf("%s -j: %w", command, err)
		}
	}
	return decoded, nil
}

func (m *mitigator) readParameter(ctx context.Context, name string) (int, error) {
	parameters, err := queryAdmin[struct{ Value int }](ctx, m, "param.show", name)
	if err != nil {
		return 0, err
	}
	return parameters[0].Value, nil
}

func (m *mitigator) setParameter(ctx context.Context, name string, value int) error {
	if _, err := m.runAdmin(ctx, "param.set", name, strconv.Itoa(value)); err != nil {
		return err
	}
	actual, err := m.readParameter(ctx, name)
	if err == nil && actual != value {
		err = fmt.Errorf("%s is %d, expected %d", name, actual, value)
	}
	return err
}

// overrideParameter sets a parameter. The first call saves its original value under its name.
func (m *mitigator) overrideParameter(ctx context.Context, name string, value int) error {
	_, isSaved, err := m.Saved.ReadFile(name)
	if err == nil && !isSaved {
		var original int
		if original, err = m.readParameter(ctx, name); err == nil {
			err = m.Saved.WriteFile(name, strconv.Itoa(original)+"\n")
		}
	}
	if err != nil {
		return err
	}
	return m.setParameter(ctx, name, value)
}

func (m *mitigator) restoreParameter(ctx context.Context, name string) error {
	text, isSaved, err := m.Saved.ReadFile(name)
	if !isSaved {
		return err
	}
	original, err := strconv.Atoi(strings.TrimSpace(text))
	if err != nil {
		return fmt.Errorf("%s: %w", m.Saved.GetPath(name), err)
	}
	if err := m.setParameter(ctx, name, original); err != nil {
		return err
	}
	return m.Saved.Remove(name)
}

// runWithoutLimit calls query, and if that fails, again while cli_limit is raised. Varnish
// truncates a response at that limit, by default 48 kB.
func (m *mitigator) runWithoutLimit(ctx context.Context, query func() error) error {
	const raisedLimit = 64 << 20
	if query() == nil {
		return nil
	}
	if err := m.overrideParameter(ctx, "cli_limit", raisedLimit); err != nil {
		return err
	}
	return errors.Join(query(), m.restoreParameter(context.WithoutCancel(ctx), "cli_limit"))
}

// showVCL returns the sources of a VCL as they were loaded: the files may have changed since.
func (m *mitigator) showVCL(ctx context.Context, name string) (listing string, err error) {
	err = m.runWithoutLimit(ctx, func() (err error) {
		if listing, err = m.runAdmin(ctx, "vcl.show", "-v", name); err == nil {
			_, err = splitListing(listing)
		}
		return err
	})
	return listing, err
}

type listedVCL struct{ Name, Status, State, Temperature string }

// listVCLs returns the name of the active VCL, and the VCLs that could be used instead.
func (m *mitigator) listVCLs(ctx context.Context) (active string, available []listedVCL, err error) {
	vcls, err := queryAdmin[listedVCL](ctx, m, "vcl.list")
	for _, vcl := range vcls {
		switch vcl.Status {
		case "active":
			active = vcl.Name
		case "available":
			available = append(available, vcl)
		}
	}
	return active, available, err
}

// loadVCL sends the text, since a jailed compiler could not read a file of this user.
func (m *mitigator) loadVCL(ctx context.Context, name, text string) error {
	output, runErr := driver.RunCommand(ctx, m.Admin, fmt.Sprintf("vcl.inline %[1]s << END_%[1]s\n%[2]s\nEND_%[1]s\n", name, text), "-t", compileTimeout)
	_, available, err := m.listVCLs(ctx)
	if err == nil && !slices.ContainsFunc(available, func(vcl listedVCL) bool { return vcl.Name == name }) {
		err = errors.Join(fmt.Errorf("the copy of the VCL was not loaded: %s", strings.TrimSpace(output)), runErr)
	}
	return err
}

// The arguments of backend.set_health, besides "sick".
const (
	markAuto    = "auto"
	markHealthy = "healthy"
)

// backendHealth is the operator's mark on a backend, and the result of its probe.
type backendHealth struct{ mark, probeResult string }

// listBackends returns the health of each backend of the VCL vclName, by the backend's name.
func (m *mitigator) listBackends(ctx context.Context, vclName string) (map[string]backendHealth, error) {
	type listedBackend struct {
		Type        string `json:"type"`
		AdminHealth string `json:"admin_health"`
		// ProbeMessage is the count of good probes, the window and the result, or only the result.
		ProbeMessage json.RawMessage `json:"probe_message"`
	}
	var listings []map[string]listedBackend
	if err := m.runWithoutLimit(ctx, func() (err error) {
		listings, err = queryAdmin[map[string]listedBackend](ctx, m, "backend.list", vclName+".*")
		return err
	}); err != nil {
		return nil, err
	}
	healthByName := map[string]backendHealth{}
	for name, backend := range listings[0] {
		health := backendHealth{mark: strings.Replace(backend.AdminHealth, "probe", markAuto, 1), probeResult: "sick"}
		if strings.Contains(string(backend.ProbeMessage), markHealthy) {
			health.probeResult = markHealthy
		}
		if backend.Type == "backend" {
			healthByName[strings.TrimPrefix(name, vclName+".")] = health
		}
	}
	return healthByName, nil
}
