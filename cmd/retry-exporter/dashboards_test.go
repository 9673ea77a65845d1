package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func readDashboard(t *testing.T, dir, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(dir, name))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestDashboardsWritesTheCommittedFiles(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "not", "created yet")
	callCommand(t, "dashboards", "", 0, "--dir="+dir, "--warn-ratio=12%")
	if !strings.Contains(readDashboard(t, dir, "retry-incident.json"), `"value": 0.12,`) {
		t.Error("the threshold does not follow --warn-ratio")
	}

	stdout, _ := callCommand(t, "dashboards", "", 0, "--dir="+dir)
	paths := strings.Split(strings.TrimSpace(stdout), "\n")
	if len(paths) != 5 {
		t.Fatalf("wrote %q, expected 5 files", paths)
	}
	for _, path := range paths {
		if name := filepath.Base(path); readDashboard(t, dir, name) != readDashboard(t, "../../dashboards", name) {
			t.Errorf("%s differs from the committed file", name)
		}
	}
}

func TestDashboardsRejectsInvalidArguments(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "out")
	for _, test := range []struct {
		args     []string
		exitCode int
		expected string
	}{
		{nil, 2, "--dir"},
		{[]string{"--dir="}, 2, "--dir is empty"},
		{[]string{"--dir=" + dir, "--warn-ratio=0.5"}, 2, "must be below --page-ratio"},
		{[]string{"--dir=dashboards_test.go"}, 1, "not a directory"},
	} {
		if stdout, stderr := callCommand(t, "dashboards", "", test.exitCode, test.args...); stdout != "" || !strings.Contains(stderr, test.expected) {
			t.Errorf("%q prints %q and %q, expected %q", test.args, stdout, stderr, test.expected)
		}
	}
	if _, err := os.Stat(dir); err == nil {
		t.Error("a usage error created the directory")
	}
}
