package config

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"retry-exporter/internal/input"
	"retry-exporter/internal/pipeline"
	"retry-exporter/internal/proxy"
	"retry-exporter/internal/proxyconf"
	"retry-exporter/parsers"
)

// errNoLog is the error for a source that names no log, and whose proxy config
// has no readable one.
var errNoLog = errors.New("no log to read")

// ProxyConfigError is a failure to read or parse a proxy's config. Every other
// error from resolving a source is an invalid option.
type ProxyConfigError struct{ error }

func (e ProxyConfigError) Unwrap() error { return e.error }

// resolver derives the proxy, the logs and their formats from one source.
type resolver struct {
	*Source
	// proxy is nil until an option, the proxy config or a format identifies it.
	proxy       *proxy.Proxy
	proxyConfig *proxy.Config
	options     parsers.Options
	discovery   proxyconf.Discovery
}

// newResolver reads the source's proxy config, if it has one.
func newResolver(s *Source) (r *resolver, err error) {
	r = &resolver{Source: s, options: parsers.Options{OriginField: s.OriginField, QueueField: s.QueueField, PerAttempt: s.PerAttempt}}
	if r.proxy, err = proxy.FindByName(s.Proxy); err != nil {
		return nil, err
	}
	if s.ProxyConfig == "" {
		return r, nil
	}
	if r.proxyConfig, err = proxy.LoadConfig(r.proxy, s.ProxyConfig); err != nil {
		return nil, ProxyConfigError{err}
	}
	r.proxy = r.proxyConfig.Proxy
	r.discovery = r.proxyConfig.DiscoverLogs(r.rankFormat)
	r.options.Pools, r.options.PoolPolicies = r.discovery.Pools, r.discovery.PoolPolicies
	return r, nil
}

// rankFormat is a proxyconf.RankFunc.
func (r *resolver) rankFormat(text string) int {
	format, err := proxy.CompileFormat(r.proxy, text, r.options)
	if err != nil {
		return -1
	}
	return format.Rank()
}

// resolveLogs returns the logs to read: those that the user named, or else those
// of the proxy config. The detector is nil unless a log has no format.
func (r *resolver) resolveLogs() ([]pipeline.Log, *proxy.Detector, error) {
	var selectedLogs []proxyconf.Log
	for _, address := range r.Logs {
		selectedLogs = append(selectedLogs, r.matchDiscoveredLog(address))
	}
	if len(selectedLogs) == 0 {
		selectedLogs = slices.DeleteFunc(slices.Clone(r.discovery.Logs), func(log proxyconf.Log) bool { return log.Path == "" })
	}
	if len(selectedLogs) == 0 {
		return nil, nil, r.buildNoLogError()
	}
	for _, log := range selectedLogs {
		if err := input.ValidateLog(log.Path); err != nil {
			return nil, nil, err
		}
	}
	logs, err := r.compileFormats(selectedLogs)
	if err != nil || !slices.ContainsFunc(logs, hasNoFormat) {
		return logs, nil, err
	}
	return logs, proxy.NewDetector(r.proxy, r.options), nil
}

func hasNoFormat(log pipeline.Log) bool { return log.Format == nil }

// compileFormats pairs each log with its format: the user's, or else the proxy
// config's, or else nil. Logs with equal formats share one compiled format.
func (r *resolver) compileFormats(configLogs []proxyconf.Log) (logs []pipeline.Log, err error) {
	formatCache := map[proxyconf.Log]*proxy.Format{}
	for _, log := range configLogs {
		key := proxyconf.Log{Format: cmp.Or(r.Format, log.Format), PerAttempt: r.PerAttempt || log.PerAttempt}
		if formatCache[key] == nil && key.Format != "" {
			options := r.options
			options.PerAttempt = key.PerAttempt
			if formatCache[key], err = proxy.CompileFormat(r.proxy, key.Format, options); err != nil {
				return nil, err
			}
			r.proxy = formatCache[key].Proxy
		}
		logs = append(logs, pipeline.Log{Address: log.Path, Format: formatCache[key]})
	}
	return logs, nil
}

// matchDiscoveredLog returns the proxy config's entry for a log that the user
// named. In order, address is one of the config's logs, a rotated copy of one, the
// proxy's stdout, or the only selected log. If no rule gives a unique format, the
// result has none, and it is detected.
func (r *resolver) matchDiscoveredLog(address string) proxyconf.Log {
	absolutePath, _ := filepath.Abs(address)
	isSamePath := func(path string) bool { return path == address || path == absolutePath }
	for _, rule := range []struct {
		candidates  []proxyconf.Log
		matchesPath func(path string) bool
	}{
		{r.discovery.Logs, isSamePath},
		{r.discovery.AllLogs, isSamePath},
		{r.discovery.AllLogs, func(path string) bool {
			return path != "" && strings.HasPrefix(filepath.Base(address), filepath.Base(path))
		}},
		{r.discovery.Logs, func(path string) bool { return path == "" }},
		{r.discovery.Logs, func(string) bool { return true }},
	} {
		var matches []proxyconf.Log
		for _, log := range rule.candidates {
			if rule.matchesPath(log.Path) {
				log.Path = address
				matches = append(matches, log)
			}
		}
		if matches = slices.Compact(matches); len(matches) == 1 {
			return matches[0]
		}
	}
	return proxyconf.Log{Path: address}
}

// buildNoLogError reports an invalid format in preference to the missing log.
func (r *resolver) buildNoLogError() error {
	if _, err := r.compileFormats([]proxyconf.Log{{}}); err != nil {
		return err
	}
	if r.ProxyConfig == "" {
		return fmt.Errorf("%w: name %s, or the proxy's config", errNoLog, LogKinds)
	}
	var reasons strings.Builder
	for _, warning := range r.discovery.Warnings {
		fmt.Fprintf(&reasons, "\n%s:%d: %s", warning.File, warning.Line, warning.Message)
	}
	return fmt.Errorf("%w: %s names none on this host, so name it too: %s%s", errNoLog, r.ProxyConfig, LogKinds, &reasons)
}
