//go:build e2e

package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/common/model"

	"retry-exporter/e2e/harness"
	"retry-exporter/rules"
)

// TestAlertRouting gives Alertmanager the alerts of incidents too wide to stage with nginx.
func TestAlertRouting(t *testing.T) {
	t.Parallel()
	var alerts []model.Alert
	addAlert := func(name string, severity rules.Severity, namespace, pop, origin string) {
		alerts = append(alerts, model.Alert{StartsAt: time.Now(), Labels: model.LabelSet{
			"alertname": model.LabelValue(name), "severity": model.LabelValue(severity.String()), "source": "nginx",
			"namespace": model.LabelValue(namespace), "pop": model.LabelValue(pop), "origin": model.LabelValue(origin),
		}})
	}
	for i := range 20 {
		pop := fmt.Sprint("pop-", i)
		addAlert(rules.AlertStorm, rules.Critical, "prod", pop, "api")
		addAlert(rules.AlertStorm, rules.Warning, "prod", pop, "api")
		addAlert(rules.AlertOriginFailing, rules.Critical, "prod", pop, "api")
	}
	addAlert(rules.AlertOriginHostFailing, rules.Warning, "prod", "ams", "api")
	addAlert(rules.AlertStorm, rules.Warning, "prod", "ams", "images")
	addAlert(rules.AlertOriginHostFailing, rules.Warning, "prod", "ams", "images")
	for _, host := range []model.LabelValue{"10.0.0.1:80", "10.0.0.2:80"} {
		addAlert(rules.AlertOriginHostFailing, rules.Warning, "prod", "ams", "video")
		alerts[len(alerts)-1].Labels["host"] = host
	}
	addAlert(rules.AlertStormManyPoPs, rules.Critical, "prod", "", "api")
	addAlert(rules.AlertStormManyOrigins, rules.Critical, "prod", "ams", "")
	// No incident above may hide these.
	addAlert(rules.AlertStorm, rules.Critical, "prod", "ams", "checkout")
	addAlert(rules.AlertStorm, rules.Critical, "staging", "pop-1", "api")
	addAlert(rules.AlertOriginQueueing, rules.Warning, "prod", "ams", "search")
	addAlert(rules.AlertExporterFallingBehind, rules.Warning, "prod", "ams", "")

	alertmanager := startShippedAlertmanager(t)
	postAlerts(t, alertmanager, alerts)
	expected := []string{
		"/page prod: RetryStorm",
		"/page prod: RetryStormManyOrigins",
		"/page prod: RetryStormManyPoPs",
		"/page staging: RetryStorm",
		"/ticket prod: RetryExporterFallingBehind",
		"/ticket prod: RetryOriginHostFailing RetryOriginHostFailing",
		"/ticket prod: RetryOriginQueueing",
		"/ticket prod: RetryStorm",
	}
	time.Sleep(ticketDelay) // A notification that must not come has no event to wait for.
	harness.WaitUntil(t, time.Minute, func() error {
		var actual []string
		for _, n := range alertmanager.Notifications() {
			line := n.Path + " " + n.GroupLabels["namespace"] + ":"
			for _, a := range n.Alerts {
				line += " " + a.Labels["alertname"]
			}
			actual = append(actual, line)
		}
		slices.Sort(actual)
		if diff := cmp.Diff(expected, actual); diff != "" {
			return fmt.Errorf("the notifications differ:\n%s", diff)
		}
		return nil
	})
}

func postAlerts(t *testing.T, alertmanager *harness.Alertmanager, alerts []model.Alert) {
	body, err := json.Marshal(alerts)
	if err != nil {
		t.Fatal(err)
	}
	response, err := http.Post(alertmanager.URL+"/api/v2/alerts", "application/json", bytes.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		t.Fatalf("Alertmanager answers %s", response.Status)
	}
}
