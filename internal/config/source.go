package config

import (
	"cmp"
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"retry-exporter/internal/pipeline"
	"retry-exporter/internal/proxy"
	"retry-exporter/internal/proxyconf"
	"retry-exporter/metrics"
)

// LogKinds lists the valid forms of a log address, for help texts and errors.
const LogKinds = "a path, a glob, - for stdin, or a udp://, tcp://, unix:// or unix+stream:// address for syslog"

// Source is one entry of the config, or the SOURCE of a command line.
type Source struct {
	Name        string            `yaml:"name"`
	Proxy       string            `yaml:"proxy"`
	Format      string            `yaml:"format"`
	ProxyConfig string            `yaml:"proxy_config"`
	Logs        []string          `yaml:"logs"`
	FromStart   bool              `yaml:"from_start"`
	Labels      map[string]string `yaml:"labels"`
	OriginField string            `yaml:"origin_field"`
	QueueField  string            `yaml:"queue_field"`
	PerAttempt  bool              `yaml:"envoy_per_attempt"`
	Routes      []metrics.Route   `yaml:"routes"`
}

// Resolve treats the source as a complete config with the default limits.
func (s Source) Resolve() (Resolved, error) {
	return (&File{Limits: metrics.DefaultLimits, Sources: []Source{s}}).Resolve()
}

// resolvePaths makes the source's relative paths relative to directory.
func (s *Source) resolvePaths(directory string) {
	resolvePath := func(path string) string {
		if path == "" || path == "-" || filepath.IsAbs(path) || strings.Contains(path, "://") {
			return path
		}
		return filepath.Join(directory, path)
	}
	s.ProxyConfig = resolvePath(s.ProxyConfig)
	for i := range s.Logs {
		s.Logs[i] = resolvePath(s.Logs[i])
	}
}

func (s *Source) buildSpec() (spec pipeline.Spec, _ []proxyconf.Warning, err error) {
	if err := errors.Join(validateLabels(s.Labels), validateRoutes(s.Routes)); err != nil {
		return spec, nil, err
	}
	r, err := newResolver(s)
	if err != nil {
		return spec, nil, err
	}
	spec = pipeline.Spec{Name: s.Name, Labels: s.Labels, Routes: s.Routes, FromStart: s.FromStart}
	if spec.Logs, spec.Detector, err = r.resolveLogs(); err != nil {
		return spec, nil, err
	}
	if r.proxy != nil {
		spec.Name = cmp.Or(spec.Name, r.proxy.Name)
	}
	return spec, r.discovery.Warnings, nil
}

// Inspection is a source that is resolved for check. Unlike a pipeline.Spec, it
// need not have a readable log.
type Inspection struct {
	// Proxy is nil if only the logs' content can identify it.
	Proxy *proxy.Proxy
	// ProxyConfig is nil if the source has none.
	ProxyConfig *proxy.Config
	// Warnings report settings in ProxyConfig that bias the metrics.
	Warnings []proxyconf.Warning
	// HasExplicitLogs is true if the user named Logs. Otherwise each has a Format,
	// and its Address may be empty.
	HasExplicitLogs bool
	Logs            []pipeline.Log
	// Detector is set if a log has no Format.
	Detector *proxy.Detector
}

// Inspect resolves the source for check. It opens no log.
func (s Source) Inspect() (Inspection, error) {
	r, err := newResolver(&s)
	if err != nil {
		return Inspection{}, err
	}
	inspection := Inspection{ProxyConfig: r.proxyConfig, Warnings: r.discovery.Warnings, HasExplicitLogs: len(s.Logs) > 0}
	if inspection.HasExplicitLogs {
		inspection.Logs, inspection.Detector, err = r.resolveLogs()
	} else {
		configLogs := r.discovery.Logs
		if len(configLogs) == 0 {
			configLogs = []proxyconf.Log{{}} // for s.Format alone
		}
		inspection.Logs, err = r.compileFormats(configLogs)
		inspection.Logs = slices.DeleteFunc(inspection.Logs, hasNoFormat)
	}
	inspection.Proxy = r.proxy
	return inspection, err
}
