//go:build e2e

package e2e

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"retry-exporter/e2e/harness"
)

// The receivers' paths in deploy/alertmanager.yml.
const (
	pagePath   = "/page"
	ticketPath = "/ticket"
)

// ticketDelay outlasts the group_wait of warnings in deploy/alertmanager.yml.
const ticketDelay = 35 * time.Second

func startShippedAlertmanager(t *testing.T) *harness.Alertmanager {
	config := harness.ReadFile(t, harness.GetRepoPath(t, "deploy/alertmanager.yml"))
	return harness.StartAlertmanager(t, strings.ReplaceAll(config, "http://localhost:5001", "{{webhook}}"))
}

// startAlertingStack starts Prometheus and the shipped Alertmanager. Without
// ruleFlags, it loads the committed rule file.
func startAlertingStack(t *testing.T, options harness.PrometheusOptions, ruleFlags ...string) *harness.Alertmanager {
	ruleFile := getCommittedRulesPath(t)
	if len(ruleFlags) > 0 {
		ruleFile = harness.WriteFile(t, filepath.Join(harness.MakeTempDir(t), "rules.yml"), harness.RunCommand(t, harness.GetExporterBinary(t), append([]string{"rules"}, ruleFlags...)...))
	}
	options.RuleFiles, options.Alertmanager = []string{ruleFile}, startShippedAlertmanager(t)
	harness.StartPrometheus(t, options)
	return options.Alertmanager
}

// receivedNotifications are calls of the webhook, in order.
type receivedNotifications []harness.Notification

// selectNotifications returns the calls at path that hold an alert with all the
// labels, which are written "origin=api".
func selectNotifications(alertmanager *harness.Alertmanager, path, status string, labels ...string) receivedNotifications {
	return slices.DeleteFunc(alertmanager.Notifications(), func(n harness.Notification) bool {
		return n.Path != path || n.Status != status || !slices.ContainsFunc(n.Alerts, func(a harness.NotifiedAlert) bool {
			return !slices.ContainsFunc(labels, func(label string) bool {
				name, value, _ := strings.Cut(label, "=")
				return a.Labels[name] != value
			})
		})
	})
}

// waitForNotification returns the first call that selectNotifications finds.
func waitForNotification(t *testing.T, alertmanager *harness.Alertmanager, path, status string, labels ...string) harness.Notification {
	t.Helper()
	var found receivedNotifications
	harness.WaitUntil(t, 3*time.Minute, func() error {
		if found = selectNotifications(alertmanager, path, status, labels...); len(found) == 0 {
			return fmt.Errorf("%s has no %s notification for %v, only:%s", path, status, labels, receivedNotifications(alertmanager.Notifications()))
		}
		return nil
	})
	return found[0]
}

func (all receivedNotifications) String() string {
	var text strings.Builder
	for _, n := range all {
		for _, a := range n.Alerts {
			fmt.Fprintf(&text, "\n%s %s %s %v: %s", n.At.Format(time.TimeOnly), n.Path, a.Status, a.Labels, a.Annotations["description"])
		}
	}
	return text.String()
}

// expectDelay checks that a notification came after since, and within maxDelay of it.
func expectDelay(t *testing.T, n harness.Notification, since time.Time, maxDelay time.Duration) {
	t.Helper()
	delay := n.At.Sub(since)
	t.Logf("%s %s after %.1f s: %s", n.Path, n.Status, delay.Seconds(), n.Alerts[0].Annotations["description"])
	if delay < 0 || delay > maxDelay {
		t.Errorf("the delay is %s, expected 0 to %s", delay, maxDelay)
	}
}

// expectCount checks the number of calls that selectNotifications finds.
func expectCount(t *testing.T, found receivedNotifications, minCount, maxCount int) {
	t.Helper()
	if len(found) < minCount || len(found) > maxCount {
		t.Errorf("%d notifications, expected %d to %d:%s", len(found), minCount, maxCount, found)
	}
}
