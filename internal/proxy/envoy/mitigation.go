package envoy

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"retry-exporter/internal/mitigate/driver"
)

// Mitigation sets runtime keys through Envoy's admin API.
var Mitigation = driver.Factory{DefaultAdmin: "http://127.0.0.1:9901", New: func(o driver.Options) driver.Driver { return &mitigator{Options: o} }}

const (
	// globalRetryKey is the percentage of retries that Envoy allows, on all clusters.
	globalRetryKey = "upstream.use_retry"
	// savedKeysFile maps each key that was set to a savedKey, as in release 0.1.0.
	savedKeysFile = "keys.json"
)

type mitigator struct{ driver.Options }

// savedKey is the state of a runtime key before it was first set.
type savedKey struct {
	// Before is the key's value, or empty if it had none.
	Before string `json:"before"`
	// Limit is the value that was in effect, which no control exceeds. It is empty for no limit.
	Limit string `json:"limit"`
}

// runtimeSetting is the value that a control gives a runtime key.
type runtimeSetting struct {
	key   string
	value float64
	// limit is the key's present effective value, or empty if only the runtime knows it.
	limit string
	// verify checks the effect of value on the cluster, since Envoy accepts a key that it never reads.
	verify func(clusters []liveCluster, value float64) bool
}

// listSettings returns the settings that enforce control on clusters.
func listSettings(control driver.Control, clusters []liveCluster) ([]runtimeSetting, error) {
	switch {
	case control.Kind == driver.KindStale:
		return nil, driver.UnsupportedError("Envoy keeps no stale responses: serve them from a cache in front of it")
	case control.Kind == driver.KindHostOut:
		return nil, driver.UnsupportedError("Envoy's admin API cannot take a host out: remove the endpoint, or let outlier_detection eject it")
	case control.IsGlobal() && control.Kind == driver.KindRetries:
		return []runtimeSetting{{key: globalRetryKey, value: float64(control.Value)}}, nil
	case control.IsGlobal():
		return nil, driver.UnsupportedError("a cap on every cluster would also hit those that Envoy itself needs: give --origin=CLUSTER")
	}
	var settings []runtimeSetting
	for _, c := range selectClusters(clusters, control.Target) {
		if control.Kind == driver.KindCap {
			settings = append(settings, c.buildSetting("default", "max_requests", control.Value, float64(c.limits[requestLimit]), requestLimit))
			continue
		}
		// A budget overrides max_retries, and setting either of its keys enables it. The bound on the
		// percentage keeps the budget under the present limit at any load.
		for _, priority := range []string{"default", "high"} {
			maxRetries := limitName{priority, "max_retries"}
			maxPercent := 100 * float64(c.limits[maxRetries]) / float64(max(c.limits[limitName{priority, "max_requests"}], 1))
			floor := c.buildSetting(priority, "retry_budget.min_retry_concurrency", min(control.Value, 1), float64(c.limits[maxRetries]), maxRetries)
			if control.Value > 0 {
				floor.verify = nil // The limit then follows the load.
			}
			percent := c.buildSetting(priority, "retry_budget.budget_percent", control.Value, maxPercent, maxRetries)
			percent.verify = nil
			settings = append(settings, floor, percent)
		}
	}
	if settings == nil {
		return nil, driver.Unsupportedf("Envoy has no cluster named %s", control.Target)
	}
	return settings, nil
}

func (c liveCluster) buildSetting(priority, field string, value int, limit float64, verified limitName) runtimeSetting {
	return runtimeSetting{
		key: "circuit_breakers." + c.name + "." + priority + "." + field, value: float64(value), limit: formatRuntimeValue(limit),
		verify: func(clusters []liveCluster, value float64) bool {
			return slices.ContainsFunc(clusters, func(now liveCluster) bool { return now.name == c.name && float64(now.limits[verified]) == value })
		},
	}
}

func formatRuntimeValue(value float64) string { return strconv.FormatFloat(value, 'f', -1, 64) }

func (m *mitigator) Plan(ctx context.Context, control driver.Control) (driver.Plan, error) {
	clusters, err := m.listClusters(ctx)
	mesh := findMeshOrigin(control.Target, clusters)
	if err != nil && mesh == nil {
		return driver.Plan{}, err
	} else if err != nil && control.Kind != driver.KindStale {
		return driver.Plan{}, driver.Unsupportedf("%s configures this origin, so apply the patch below instead (%v)", mesh.controlPlane, err)
	}
	settings, err := listSettings(control, clusters)
	var plan driver.Plan
	for _, setting := range settings {
		plan.Changes = append(plan.Changes, fmt.Sprintf("Set %q to at most %v.", setting.key, setting.value))
	}
	for _, c := range selectClusters(clusters, control.Target) {
		plan.LoggedNames = append(plan.LoggedNames, c.loggedName)
		if control.Kind == driver.KindCap {
			plan.Notes = append(plan.Notes, fmt.Sprintf("max_requests of %q is now %d", c.name, c.limits[requestLimit]))
		}
	}
	if control.Kind == driver.KindRetries {
		plan.Notes = append(plan.Notes, "this limits hedges too")
	}
	if mesh != nil {
		plan.Notes = append(plan.Notes, fmt.Sprintf("this changes one Envoy; the patch below changes all that %s configures", mesh.controlPlane))
	}
	return plan, err
}

// CountHosts returns 1, since max_requests is for a whole cluster.
func (*mitigator) CountHosts(context.Context, driver.Target) (int, error) { return 1, nil }

func (m *mitigator) Apply(ctx context.Context, controls driver.Controls) error {
	saved := map[string]savedKey{}
	text, exists, err := m.Saved.ReadFile(savedKeysFile)
	if exists {
		err = json.Unmarshal([]byte(text), &saved)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", m.Saved.GetPath(savedKeysFile), err)
	}
	if len(controls) == 0 && len(saved) == 0 {
		return nil
	}
	clusters, clustersErr := m.listClusters(ctx)
	runtime, err := m.readRuntime(ctx)
	if clustersErr != nil || err != nil {
		return errors.Join(clustersErr, err)
	}
	settings := map[string]runtimeSetting{}
	for _, control := range controls {
		listed, _ := listSettings(control, clusters) // A cluster that was removed needs no setting.
		for _, setting := range listed {
			if other, exists := settings[setting.key]; !exists || setting.value < other.value {
				settings[setting.key] = setting
			}
		}
	}
	values := map[string]string{}
	for key, setting := range settings {
		if _, isSaved := saved[key]; !isSaved {
			saved[key] = savedKey{Before: runtime[key], Limit: setting.limit}
		}
		for _, text := range []string{saved[key].Limit, saved[key].Before} {
			if limit, err := strconv.ParseFloat(text, 64); err == nil {
				setting.value = min(setting.value, limit)
			}
		}
		settings[key], values[key] = setting, formatRuntimeValue(setting.value)
	}
	if err := m.writeSavedKeys(saved); err != nil {
		return err
	}
	if err := m.enforceSettings(ctx, settings, values); err != nil {
		return err
	}
	for _, key := range slices.Sorted(maps.Keys(saved)) {
		if _, isSet := settings[key]; !isSet {
			if err := m.restoreKey(ctx, key, saved[key].Before, runtime[key]); err != nil {
				return err
			}
			delete(saved, key)
		}
	}
	return m.writeSavedKeys(saved)
}

func (m *mitigator) writeSavedKeys(saved map[string]savedKey) error {
	data, _ := json.Marshal(saved) // Strings always encode.
	return m.Saved.WriteFile(savedKeysFile, string(data))
}

// enforceSettings sets all values in one request, and verifies them.
func (m *mitigator) enforceSettings(ctx context.Context, settings map[string]runtimeSetting, values map[string]string) error {
	if len(values) == 0 {
		return nil
	}
	if err := m.modifyRuntime(ctx, values); err != nil {
		return err
	}
	clusters, clustersErr := m.listClusters(ctx)
	runtime, err := m.readRuntime(ctx)
	if clustersErr != nil || err != nil {
		return errors.Join(clustersErr, err)
	}
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		if actual, err := strconv.ParseFloat(strings.TrimSpace(runtime[key]), 64); err != nil || actual != settings[key].value {
			return fmt.Errorf("%q did not become %s: a later runtime layer overrides it", key, values[key])
		}
	}
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		if setting := settings[key]; setting.verify != nil && !setting.verify(clusters, setting.value) {
			return fmt.Errorf("%q is %s, but the cluster's limit did not follow", key, values[key])
		}
	}
	return nil
}

// restoreKey removes key from the admin layer, which uncovers a lower layer's value. If that
// differs from before, then before was the admin layer's own.
func (m *mitigator) restoreKey(ctx context.Context, key, before, current string) error {
	// An Envoy with no admin layer refuses this, but then it never had the value.
	if err := m.modifyRuntime(ctx, map[string]string{key: ""}); err != nil && current != before {
		return err
	}
	runtime, err := m.readRuntime(ctx)
	if err != nil || before == "" || runtime[key] == before {
		return err
	}
	if err := m.modifyRuntime(ctx, map[string]string{key: before}); err != nil {
		return err
	}
	if runtime, err = m.readRuntime(ctx); err == nil && runtime[key] != before {
		err = fmt.Errorf("%q is %q, expected its original value %q", key, runtime[key], before)
	}
	return err
}
