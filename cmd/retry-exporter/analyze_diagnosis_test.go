package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"retry-exporter/internal/analysis/analysistest"
)

const attributionFormat = `$msec "$proxy_host" $status "$upstream_addr" "$upstream_status" $remote_addr "$request"`

// generateAttributionLog returns 100 requests per second of the seconds from start to end. From
// failureStart, 40 of them fail on both hosts: those that getFailingFields gives a client and a path.
func generateAttributionLog(origin string, start, end, failureStart int, getFailingFields func(index int) (client, path string)) string {
	var log strings.Builder
	for i := start * 100; i < end*100; i++ {
		client, path := fmt.Sprint("198.51.100.", 100+i%7), []string{"/home", "/cart", "/help"}[i%3]
		result := fmt.Sprintf(`200 "192.0.2.%d:80" "200"`, 1+i%2)
		if i%5 < 2 {
			if client, path = getFailingFields(i); i >= failureStart*100 {
				result = fmt.Sprintf(`503 "192.0.2.%d:80, 192.0.2.%d:80" "503, 503"`, 1+i%2, 2-i%2)
			}
		}
		fmt.Fprintf(&log, "%d.%02d0 %q %s %s \"GET %s?token=secret HTTP/1.1\"\n", analysistest.StartTime.Unix()+int64(i/100), i%100, origin, result, client, path)
	}
	return log.String()
}

func getFailingEndpoint(index int) (client, path string) {
	return fmt.Sprint("198.51.100.", 100+index%7), fmt.Sprintf("/orders/%d/invoice", index)
}

func getFailingClient(index int) (client, path string) {
	return "203.0.113.9", []string{"/home", "/cart", "/help"}[index%3]
}

func TestAnalyzeAppliesPrivacyFlags(t *testing.T) {
	endpointLog, clientLog := generateAttributionLog("api", 0, 90, 30, getFailingEndpoint), generateAttributionLog("api", 0, 90, 30, getFailingClient)
	for _, c := range []struct{ log, flag, expected, forbidden string }{
		{endpointLog, "--timezone=UTC", "/orders/*/invoice has 100% of the failures", "198.51.100."},
		{endpointLog, "--no-show-endpoints", "one endpoint has 100% of the failures", "/orders"},
		{clientLog, "--timezone=UTC", "one client has 100% of the failures", "203.0.113.9"},
		{clientLog, "--show-clients", "203.0.113.9 has 100% of the failures", "198.51.100."},
	} {
		for output := range reportWriters {
			stdout, _ := callCommand(t, "analyze", c.log, 0, "--format="+attributionFormat, "--output="+output, c.flag, "-")
			if !strings.Contains(stdout, c.expected) || strings.Contains(stdout, c.forbidden) || strings.Contains(stdout, "secret") {
				t.Errorf("%s as %s: expected %q, and no %q or query, in %.2000s", c.flag, output, c.expected, c.forbidden, stdout)
			}
		}
	}
}

// writeTierConfig writes the config and the logs of a shield that fails from 07:01:00, and of an
// edge that fails from 07:01:20. It returns the config's path.
func writeTierConfig(t *testing.T) string {
	t.Helper()
	directory := t.TempDir()
	for name, content := range map[string]string{
		"edge.log.1":    generateAttributionLog("shield_pool", 0, 100, 80, getFailingEndpoint),
		"edge.log":      generateAttributionLog("shield_pool", 100, 150, 80, getFailingEndpoint),
		"edge.log-8080": "not a rotated file\n",
		"shield.log.1":  generateAttributionLog("app", 0, 150, 60, getFailingEndpoint),
		"config.yml": fmt.Sprintf(`origins: [{name: shop, match: [shield_pool, app]}]
sources:
  - {name: front, format: '%[1]s', logs: [edge.log, "unix://%[2]s/syslog"], labels: {tier: edge}, routes: [{name: orders, pattern: /orders/**}]}
  - {name: back, format: '%[1]s', logs: [shield.log], labels: {tier: shield}}
`, attributionFormat, directory),
	} {
		if err := os.WriteFile(filepath.Join(directory, name), []byte(content), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return filepath.Join(directory, "config.yml")
}

func TestAnalyzeConfigFileKeepsTiersApart(t *testing.T) {
	stdout, _ := callCommand(t, "analyze", "", 0, "--config.file="+writeTierConfig(t), "--output=json", "--baseline.until=2030-05-06 07:01")
	var report struct {
		Summary string
		Totals  *analyzeCounts
		Notes   []string
		Origins []struct {
			Origin, Source, Tier string
			EdgeRequests         int `json:"edge_requests"`
			Routes               []struct {
				Route   string
				Retries int
			}
			Incidents []struct {
				Diagnosis struct{ Cause, Subject string }
				FirstTier struct{ Tier string } `json:"first_tier"`
			}
		}
		Baseline struct {
			Origins []struct {
				Baseline struct {
					RequestRate int `json:"requests_per_second"`
				}
			}
		}
	}
	if err := json.Unmarshal([]byte(stdout), &report); err != nil {
		t.Fatal(err)
	}
	const expected = "[{shop back shield 15000 [] [{{endpoint /orders/*/invoice} {shield}}]} " +
		"{shop front edge 15000 [{orders 2800} {_other 0}] [{{endpoint /orders/*/invoice} {shield}}]}] {[{{100}} {{100}}]}"
	if actual := fmt.Sprint(report.Origins, report.Baseline); actual != expected || report.Totals != nil {
		t.Errorf("got %s with totals %v, expected %s without totals", actual, report.Totals, expected)
	}
	analysistest.ExpectText(t, report.Summary, "The tier shield (source back) moved first, at 07:01:00; edge (source front) followed 20 s later.")
	analysistest.ExpectText(t, fmt.Sprint(report.Notes), "/syslog was left out")
}

func TestAnalyzeConfigFileErrors(t *testing.T) {
	path := writeTierConfig(t)
	_, stderr := callCommand(t, "analyze", "", 2, "--config.file="+path, "other.log")
	analysistest.ExpectText(t, stderr, "cannot be combined")
	_, stderr = callCommand(t, "analyze", "", 2, "--config.file="+path, "--baseline=other.log")
	analysistest.ExpectText(t, stderr, "ambiguous with several sources")
	if err := os.Remove(filepath.Join(filepath.Dir(path), "shield.log.1")); err != nil {
		t.Fatal(err)
	}
	stdout, stderr := callCommand(t, "analyze", "", 1, "--config.file="+path)
	analysistest.ExpectText(t, stdout, "This report is incomplete. Source back", "Routes of shop", "/orders/*/invoice")
	analysistest.ExpectText(t, stderr, "shield.log")
}
