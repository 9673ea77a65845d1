package nginx

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"

	"retry-exporter/internal/mitigate/driver"
)

// Mitigation edits nginx's config files and reloads it, since nginx has no run-time controls.
var Mitigation = driver.Factory{DefaultAdmin: "nginx", New: func(o driver.Options) driver.Driver { return &mitigator{Options: o} }}

// The entries of driver.Options.Saved, which release 0.1.0 wrote too.
const (
	// savedDumpFile is the last output of nginx -T. It lists the files while nginx rejects the config.
	savedDumpFile = "config"
	// savedChangedFile lists the edited files, and savedCopiesDirectory holds a copy of each for manual recovery.
	savedChangedFile     = "changed"
	savedCopiesDirectory = "copies"
	// savedReloadFile exists while the files differ from what nginx runs.
	savedReloadFile = "reload-due"
)

const reloadTimeout = 20 * time.Second

type mitigator struct {
	driver.Options
	// cachedConfig serves the plans between two calls of Apply.
	cachedConfig *editableConfig
}

func (m *mitigator) runNginx(ctx context.Context, args ...string) (string, error) {
	return driver.RunCommand(ctx, m.Admin, "", args...)
}

// loadConfig reads the config of the running nginx.
func (m *mitigator) loadConfig(ctx context.Context) (*editableConfig, error) {
	if m.cachedConfig != nil {
		return m.cachedConfig, nil
	}
	if _, err := m.listWorkers(); err != nil {
		return nil, err
	}
	dump, err := m.runNginx(ctx, "-qT")
	if err != nil {
		return nil, fmt.Errorf("cannot read nginx's config: %w", err)
	}
	dumpedByPath, _ := splitDump(dump)
	for path, dumped := range dumpedByPath {
		// A command such as "docker exec" lists the files of another file system.
		if text, err := os.ReadFile(path); err != nil || !strings.HasPrefix(string(text), strings.TrimRight(dumped, "\n")) {
			return nil, errors.Join(fmt.Errorf("%s differs from the file that %q reads: run this where nginx runs", path, m.Admin), err)
		}
	}
	m.cachedConfig, err = loadEditableConfig(dump)
	return m.cachedConfig, err
}

func (m *mitigator) Plan(ctx context.Context, control driver.Control) (driver.Plan, error) {
	config, err := m.loadConfig(ctx)
	if err != nil {
		return driver.Plan{}, err
	}
	editor := newConfigEditor(config)
	notes, err := editor.addControl(control)
	if err == nil {
		err = editor.buildInsertions()
	}
	changes := []string{"The config already does this."}
	if len(editor.insertions) > 0 {
		changes = append([]string{"Reload nginx with these additions:"}, editor.describeInsertions()...)
	}
	return driver.Plan{Changes: changes, Notes: notes}, err
}

func (m *mitigator) CountHosts(ctx context.Context, target driver.Target) (int, error) {
	config, err := m.loadConfig(ctx)
	if err != nil {
		return 0, err
	}
	hostCount := 0
	for _, upstream := range config.selectOrigin(target).upstreams {
		for _, server := range upstream.FindChildren("server") {
			if !server.HasArg("down") && !server.HasArg("backup") {
				hostCount += max(len(resolveServer(server)), 1)
			}
		}
	}
	return max(hostCount, 1), nil
}

func (m *mitigator) Apply(ctx context.Context, controls driver.Controls) error {
	m.cachedConfig = nil
	if err := m.finishInterruptedWrite(); err != nil {
		return err
	}
	// A config that a step has broken cannot be dumped, and must still be restored.
	if dump, err := m.runNginx(ctx, "-qT"); err == nil {
		if err := m.Saved.WriteFile(savedDumpFile, dump); err != nil {
			return err
		}
	}
	textByPath, err := m.renderFiles(controls)
	if err != nil {
		return err
	}
	for _, path := range slices.Sorted(maps.Keys(textByPath)) {
		if err := m.replaceFile(path, textByPath[path]); err != nil {
			return err
		}
	}
	if _, isReloadDue, err := m.Saved.ReadFile(savedReloadFile); !isReloadDue {
		return err
	}
	if err := m.reloadNginx(ctx); err != nil {
		return err
	}
	return m.Saved.Remove(savedReloadFile)
}

// renderFiles returns the text that each file must have under controls. With no controls it
// parses nothing, so that a restore succeeds whatever the files contain.
func (m *mitigator) renderFiles(controls driver.Controls) (map[string]string, error) {
	dump, _, dumpErr := m.Saved.ReadFile(savedDumpFile)
	changedPaths, _, err := m.Saved.ReadFile(savedChangedFile)
	if err = errors.Join(dumpErr, err); err != nil {
		return nil, err
	}
	dumpedByPath, _ := splitDump(dump)
	textByPath := map[string]string{}
	for _, path := range slices.AppendSeq(strings.Split(changedPaths, "\n"), maps.Keys(dumpedByPath)) {
		if realPath, original, err := readOriginalFile(path); err == nil {
			textByPath[realPath] = original
		} else if !errors.Is(err, os.ErrNotExist) && path != "" {
			return nil, err
		}
	}
	if len(controls) == 0 {
		return textByPath, nil
	}
	config, err := loadEditableConfig(dump)
	if err != nil {
		return nil, err
	}
	editor := newConfigEditor(config)
	for _, control := range controls {
		_, _ = editor.addControl(control) // An origin that a deploy has removed needs no edit.
	}
	err = editor.buildInsertions()
	maps.Copy(textByPath, editor.renderFiles())
	return textByPath, err
}

// listWorkers returns the ids of the master's child processes.
func (m *mitigator) listWorkers() (workers []int, err error) {
	text, err := os.ReadFile(m.PIDFile)
	master, parseErr := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil || parseErr != nil {
		return nil, fmt.Errorf("%s is missing, unreadable or holds no pid: start nginx, or give --pid-file", m.PIDFile)
	}
	processes, err := procfs.AllProcs()
	for _, process := range processes {
		if stat, err := process.Stat(); err == nil && stat.PPID == master {
			workers = append(workers, process.PID)
		}
	}
	if err == nil && workers == nil {
		err = fmt.Errorf("no nginx runs under the pid in %s", m.PIDFile)
	}
	return workers, err
}

// reloadNginx waits for a new worker, which nginx starts only if it has accepted the config.
func (m *mitigator) reloadNginx(ctx context.Context) error {
	if _, err := m.runNginx(ctx, "-qt"); err != nil {
		return err
	}
	oldWorkers, err := m.listWorkers()
	if err != nil {
		return err
	}
	if _, err := m.runNginx(ctx, "-s", "reload"); err != nil {
		return err
	}
	isReloaded, err := driver.WaitUntil(reloadTimeout, func() (bool, error) {
		workers, err := m.listWorkers()
		return slices.ContainsFunc(workers, func(pid int) bool { return !slices.Contains(oldWorkers, pid) }), err
	})
	if err == nil && !isReloaded {
		err = fmt.Errorf("nginx started no new worker within %v: see its error log", reloadTimeout)
	}
	return err
}
