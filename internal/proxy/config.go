package proxy

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"retry-exporter/internal/audit"
	"retry-exporter/internal/proxyconf"
)

// ParsedConfig is the interface that the config type of each internal/proxy/NAME implements.
type ParsedConfig interface {
	// DiscoverLogs selects the access logs to read.
	DiscoverLogs(rankFormat proxyconf.RankFunc) proxyconf.Discovery
	// ApplyRules runs the proxy's audit rules, which report to auditor.
	ApplyRules(auditor *audit.Auditor)
}

// parseFunc parses the text of a main config file, and reads its includes through loader.
type parseFunc func(loader *proxyconf.Loader, text string) (ParsedConfig, error)

// adaptParser converts a parser that returns its own config type.
func adaptParser[C ParsedConfig](parse func(*proxyconf.Loader, string) (C, error)) parseFunc {
	return func(loader *proxyconf.Loader, text string) (ParsedConfig, error) { return parse(loader, text) }
}

// Config is a proxy's configuration with its includes.
type Config struct {
	ParsedConfig
	proxyconf.Metadata
	Proxy *Proxy
}

// LoadConfig reads the config of p at path. If p is nil, the proxy is detected
// from the content.
func LoadConfig(p *Proxy, path string) (*Config, error) {
	loader := proxyconf.NewLoader(path)
	text, err := loader.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return ParseConfig(p, loader, text)
}

// ParseConfig is LoadConfig for the text of loader's main file.
func ParseConfig(p *Proxy, loader *proxyconf.Loader, text string) (*Config, error) {
	if strings.TrimSpace(text) == "" {
		return nil, fmt.Errorf("%s is empty", loader.Path)
	}
	if p == nil {
		p = detectConfigSyntax(loader.Path, text)
	}
	if p == nil {
		var descriptions []string
		for _, candidate := range Registry {
			descriptions = append(descriptions, candidate.Syntax.Description)
		}
		return nil, fmt.Errorf("cannot detect the syntax of %s: expected %s; set --proxy", loader.Path, audit.JoinAlternatives(descriptions))
	}
	parsed, err := p.parse(loader, text)
	if err != nil {
		return nil, err
	}
	return &Config{ParsedConfig: parsed, Metadata: loader.Metadata, Proxy: p}, nil
}

// detectConfigSyntax uses the first line of text that matches a signature, and
// otherwise the extension of path. It returns nil if neither identifies a proxy.
func detectConfigSyntax(path, text string) *Proxy {
	for line := range strings.SplitSeq(text, "\n") {
		if p := findByPriority(func(p *Proxy) bool { return p.Syntax.Signature.MatchString(line) }); p != nil {
			return p
		}
	}
	extension := strings.ToLower(filepath.Ext(path))
	return findByPriority(func(p *Proxy) bool { return slices.Contains(p.Syntax.Extensions, extension) })
}

// DescribeLogSetup returns the steps that add the recommended log, if they differ from the proxy's
// usual ones. c may be nil.
func (c *Config) DescribeLogSetup() string {
	if c != nil {
		if describer, ok := c.ParsedConfig.(interface{ DescribeLogSetup() string }); ok {
			return describer.DescribeLogSetup()
		}
	}
	return ""
}

// RunAudit audits the config. Findings with an id in waivedIDs are waived at every position.
func (c *Config) RunAudit(waivedIDs []audit.ID) audit.Result {
	return audit.Run(c.Metadata, c.Proxy.Severities, c.ApplyRules, waivedIDs)
}
