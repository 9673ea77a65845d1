package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// TestRunMatchesEveryCase reads these logs with their formats.
func TestHAProxyCasesWithConfigAndWithDetection(t *testing.T) {
	logs, _ := filepath.Glob("../../testdata/cases/haproxy/*/access.log")
	if len(logs) == 0 {
		t.Fatal("no cases")
	}
	for _, log := range logs {
		directory := filepath.Dir(log)
		for name, hasConfig := range map[string]bool{"config": true, "detected": false} {
			t.Run(filepath.Base(directory)+"/"+name, func(t *testing.T) {
				t.Parallel()
				var truth struct {
					caseTruth
					ReplaysWithConfig *int `json:"replays_with_config"`
				}
				text, _ := os.ReadFile(filepath.Join(directory, "truth.json")) // Unmarshal fails on a missing file.
				if err := json.Unmarshal(text, &truth); err != nil {
					t.Fatal(err)
				}
				args := []string{"run", "--from-start", log}
				if hasConfig {
					args, truth.Replays = append(args, "--proxy.config="+filepath.Join(directory, "haproxy.cfg")), truth.ReplaysWithConfig
				}
				lines, _ := os.ReadFile(log)
				s := startServer(t, nil, args...)
				s.waitForLines(strings.Count(string(lines), "\n"))
				truth.checkScrape(t, s.scrape())
			})
		}
	}
}
