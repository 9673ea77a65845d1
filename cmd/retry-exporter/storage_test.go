package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"retry-exporter/metrics"
)

func TestDefaultStoragePath(t *testing.T) {
	for _, c := range []struct{ stateDirectory, stateHome, home, expected string }{
		{"/a:/b", "/state", "/home/u", "/a"},
		{"", "/state", "/home/u", "/state/retry-exporter"},
		{"", "relative", "/home/u", "/home/u/.local/state/retry-exporter"},
		{"", "", "", "/var/lib/retry-exporter"},
	} {
		t.Setenv("STATE_DIRECTORY", c.stateDirectory)
		t.Setenv("XDG_STATE_HOME", c.stateHome)
		t.Setenv("HOME", c.home)
		if actual := getDefaultStoragePath(); actual != c.expected {
			t.Errorf("%+v gives %s", c, actual)
		}
	}
}

func TestExporterRunsWithoutUsableStorage(t *testing.T) {
	t.Parallel()
	const line = `192.0.2.1 - - [06/May/2030:07:08:09 +0000] "GET / HTTP/1.1" 200 5 "-" "curl"` + "\n"
	file := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(file, []byte(line), 0o644); err != nil {
		t.Fatal(err)
	}
	for storagePath, expected := range map[string]int{"": absentSum, filepath.Join(file, "directory"): 1} {
		s := startServer(t, nil, "--from-start", file, "--storage.path="+storagePath)
		scrape := s.scrape()
		if lineCount, problem := scrape.sumSeries(metrics.Lines), scrape.sumSeries(metrics.StorageProblem, "reason", "unwritable"); lineCount != 1 || problem != expected {
			t.Errorf("--storage.path=%s: %d lines, and %s is %d, expected %d", storagePath, lineCount, metrics.StorageProblem, problem, expected)
		}
		s.waitUntil("the log", func() bool { return strings.Contains(s.getStderr(), "Listening on") })
		if count := strings.Count(s.getStderr(), "Cannot write the checkpoint"); count != max(expected, 0) {
			t.Errorf("--storage.path=%s: the problem is logged %d times", storagePath, count)
		}
	}
}
