// Package proxy is the registry of supported proxies. It compiles and detects
// their log formats, and loads their configs.
package proxy

import (
	"fmt"
	"strings"

	"retry-exporter/internal/audit"
	"retry-exporter/internal/mitigate/driver"
	"retry-exporter/internal/proxy/envoy"
	"retry-exporter/internal/proxy/haproxy"
	"retry-exporter/internal/proxy/nginx"
	"retry-exporter/internal/proxy/varnish"
	"retry-exporter/internal/proxyconf"
	"retry-exporter/parsers"
	envoylog "retry-exporter/parsers/envoy"
	haproxylog "retry-exporter/parsers/haproxy"
	nginxlog "retry-exporter/parsers/nginx"
	varnishlog "retry-exporter/parsers/varnish"
)

// Proxy joins one proxy's log parser, parsers/NAME, to its config support,
// internal/proxy/NAME.
type Proxy struct {
	*parsers.Proxy
	// Priority decides if a log line or a config line matches several proxies: the
	// highest wins. Values are unique, and stricter syntaxes have higher ones. For
	// example, varnishncsa's default format is Nginx's with absolute URLs.
	Priority int
	Syntax   proxyconf.Syntax
	// Severities lists the findings of the proxy's audit rules.
	Severities audit.Severities
	// Mitigation creates the driver of the mitigate command. It is zero if the proxy has none.
	Mitigation driver.Factory

	parse   parseFunc
	lexicon lazyLexicon
}

// Registry lists every supported proxy. Its order affects only help texts and messages.
var Registry = []*Proxy{
	{Proxy: &nginxlog.Proxy, Priority: 10, Syntax: nginx.Syntax, Severities: nginx.Severities, Mitigation: nginx.Mitigation, parse: adaptParser(nginx.Parse)},
	{Proxy: &envoylog.Proxy, Priority: 20, Syntax: envoy.Syntax, Severities: envoy.Severities, Mitigation: envoy.Mitigation, parse: adaptParser(envoy.Parse)},
	{Proxy: &varnishlog.Proxy, Priority: 30, Syntax: varnish.Syntax, Severities: varnish.Severities, Mitigation: varnish.Mitigation, parse: adaptParser(varnish.Parse)},
	{Proxy: &haproxylog.Proxy, Priority: 40, Syntax: haproxy.Syntax, Severities: haproxy.Severities, Mitigation: haproxy.Mitigation, parse: adaptParser(haproxy.Parse)},
}

// ListNames returns the values of --proxy.
func ListNames() (names []string) {
	for _, p := range Registry {
		names = append(names, p.Name)
	}
	return names
}

// ListPresetNames returns the preset names of p, or of every proxy if p is nil.
func ListPresetNames(p *Proxy) (names []string) {
	for _, candidate := range listCandidates(p) {
		for _, preset := range candidate.Presets {
			names = append(names, preset.Name)
		}
	}
	return names
}

// FindByName returns the proxy with that name in any letter case, or nil if name is empty.
func FindByName(name string) (*Proxy, error) {
	for _, p := range Registry {
		if strings.EqualFold(p.Name, name) {
			return p, nil
		}
	}
	if name != "" {
		return nil, fmt.Errorf("unknown proxy %q: use one of %s", name, strings.Join(ListNames(), ", "))
	}
	return nil, nil
}

// listCandidates returns only p, or every proxy if p is nil.
func listCandidates(p *Proxy) []*Proxy {
	if p == nil {
		return Registry
	}
	return []*Proxy{p}
}

// findByPriority returns the proxy with the highest Priority that matches, or nil.
func findByPriority(matches func(*Proxy) bool) (best *Proxy) {
	for _, p := range Registry {
		if (best == nil || p.Priority > best.Priority) && matches(p) {
			best = p
		}
	}
	return best
}
