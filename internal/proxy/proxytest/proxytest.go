// Package proxytest has the helpers that the tests of the proxies' config readers share.
package proxytest

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"retry-exporter/internal/proxy"
	"retry-exporter/internal/proxyconf"
)

// Files maps relative paths to file contents, in which DIR is a placeholder for
// their directory. The main config file is named "main".
type Files map[string]string

// Write creates the files in a temporary directory, and returns it.
func (f Files) Write(t testing.TB) (directory string) {
	t.Helper()
	directory = t.TempDir()
	for name, text := range f {
		path := filepath.Join(directory, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(strings.ReplaceAll(text, "DIR", directory)), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return directory
}

// DiscoverLogs loads the files, and replaces their directory with DIR in the result.
func (f Files) DiscoverLogs(t testing.TB, proxyName string) proxyconf.Discovery {
	t.Helper()
	directory := f.Write(t)
	discovery := MustLoad(t, filepath.Join(directory, "main"), proxyName).DiscoverLogs(RankByKeyword)
	for i := range discovery.Logs {
		discovery.Logs[i].Path = strings.ReplaceAll(discovery.Logs[i].Path, directory, "DIR")
	}
	for i := range discovery.Warnings {
		discovery.Warnings[i].File = strings.TrimPrefix(discovery.Warnings[i].File, directory+"/")
	}
	return discovery
}

// LoadConfig loads the config at path. If proxyName is empty, the proxy is detected.
func LoadConfig(path, proxyName string) (*proxy.Config, error) {
	p, err := proxy.FindByName(proxyName)
	if err != nil {
		return nil, err
	}
	return proxy.LoadConfig(p, path)
}

// MustLoad is LoadConfig, but fails the test on an error.
func MustLoad(t testing.TB, path, proxyName string) *proxy.Config {
	t.Helper()
	config, err := LoadConfig(path, proxyName)
	if err != nil {
		t.Fatal(err)
	}
	return config
}

// RankByKeyword is a proxyconf.RankFunc that ranks a format by a keyword in it.
func RankByKeyword(format string) int {
	switch {
	case strings.Contains(format, "broken"):
		return -1
	case strings.Contains(format, "rich") || strings.Contains(format, "ATTEMPT_COUNT"):
		return 120
	}
	return 3
}

// AssertWarnings compares actual with expected, whose entries are "file:line
// substring", with a substring of the message.
func AssertWarnings(t testing.TB, actual []proxyconf.Warning, expected ...string) {
	t.Helper()
	ok := len(actual) == len(expected)
	for i := 0; ok && i < len(actual); i++ {
		pos, substring, _ := strings.Cut(expected[i], " ")
		ok = pos == fmt.Sprintf("%s:%d", actual[i].File, actual[i].Line) && strings.Contains(actual[i].Message, substring)
	}
	if !ok {
		t.Errorf("warnings: got %+v, expected %q", actual, expected)
	}
}

// JoinPaths returns the quoted paths of logs, separated by spaces.
func JoinPaths(logs []proxyconf.Log) string {
	var paths []string
	for _, log := range logs {
		paths = append(paths, strconv.Quote(log.Path))
	}
	return strings.Join(paths, " ")
}
