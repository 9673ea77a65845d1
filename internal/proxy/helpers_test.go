package proxy_test

import (
	"path/filepath"
	"strings"
	"testing"

	"retry-exporter/internal/audit"
	"retry-exporter/internal/proxy/proxytest"
)

// edits are pairs of a substring of a config and its replacement.
type edits []string

func (e edits) applyTo(t testing.TB, config string) string {
	t.Helper()
	for i := 0; i < len(e); i += 2 {
		if !strings.Contains(config, e[i]) {
			t.Fatalf("the config has no %q", e[i])
		}
		config = strings.ReplaceAll(config, e[i], e[i+1])
	}
	return config
}

// example has edits to a safe config that trigger a finding, and further minimal edits that avoid
// it.
type example struct {
	id                audit.ID
	trigger, nearMiss edits
	// lineText is a substring of the finding's line, and messageText of its message.
	lineText, messageText string
	// otherIDs are the other findings above info that trigger causes.
	otherIDs []audit.ID
	// isInvalid is true if the proxy itself rejects the config.
	isInvalid bool
}

// suite holds the examples that are based on one safe config.
type suite struct {
	name, proxyName, safeConfig string
	examples                    []example
}

var suites = []suite{nginxSuite, nginxLargePoolSuite, nginxBudgetSuite, envoySuite, istioSuite, gatewaySuite, vclSuite, haproxySuite}

func writeConfig(t testing.TB, text string) string {
	t.Helper()
	return filepath.Join(proxytest.Files{"config": text}.Write(t), "config")
}

func auditFile(t testing.TB, path string, waivedIDs ...audit.ID) audit.Result {
	t.Helper()
	return proxytest.MustLoad(t, path, "").RunAudit(waivedIDs)
}

func auditText(t testing.TB, text string, waivedIDs ...audit.ID) audit.Result {
	t.Helper()
	return auditFile(t, writeConfig(t, text), waivedIDs...)
}

func listIDs(findings []audit.Finding) (ids []audit.ID) {
	for _, f := range findings {
		ids = append(ids, f.ID)
	}
	return ids
}

func replaceAll(text string, pairs ...string) string {
	return strings.NewReplacer(pairs...).Replace(text)
}
