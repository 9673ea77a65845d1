package haproxy

import (
	"cmp"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"

	"retry-exporter/internal/proxyconf"
	"retry-exporter/parsers"
	haproxylog "retry-exporter/parsers/haproxy"
)

// packagedLogPath is where the rsyslog rule of HAProxy's packages writes.
const packagedLogPath = "/var/log/haproxy.log"

// levels are in descending order of severity. Requests are logged at info.
var levels = []string{"emerg", "alert", "crit", "err", "warning", "notice", "info", "debug"}

// logger is a log line.
type logger struct {
	*directive
	// maxLevel is the index in levels of the least severe message that is sent.
	maxLevel int
}

// DiscoverLogs selects the logs of the HTTP frontends.
func (c *Config) DiscoverLogs(rankFormat proxyconf.RankFunc) proxyconf.Discovery {
	var groups []*proxyconf.LogGroup
	var warnings []proxyconf.Warning
	frontends := slices.DeleteFunc(c.listFrontends(), func(s *section) bool { return !s.isHTTP() })
	hasPlainFormat := slices.ContainsFunc(frontends, func(s *section) bool { return s.getLogFormat() == haproxylog.HTTPPreset })
	for _, s := range frontends {
		format := s.getLogFormat()
		if format == haproxylog.HTTPSPreset && hasPlainFormat { // httplog also reads the lines of httpslog.
			format = haproxylog.HTTPPreset
		}
		group, loggers := &proxyconf.LogGroup{}, c.listLoggers(s)
		for _, l := range loggers {
			if l.maxLevel >= slices.Index(levels, "info") {
				group.Outputs = append(group.Outputs, s.buildOutput(l, format, loggers))
			}
		}
		isProxying := s.findDirective("default_backend") != nil || s.findDirective("use_backend") != nil || len(s.listServers()) > 0
		switch {
		case len(group.Outputs) > 0 && format != "":
			if groups, group.LocalScopeCount = append(groups, group), 1; isProxying {
				group.ProxyingScopeCount = 1
			}
		case !isProxying:
		case len(group.Outputs) == 0:
			warnings = append(warnings, s.Warnf("requests of %s %s are not counted: it has no log at level info; add log global", s.kind, s.name))
		default:
			warnings = append(warnings, s.findPos(keyLogFormat).Warnf("requests of %s %s are not counted: it logs only connections; add option httplog", s.kind, s.name))
		}
	}
	discovery := proxyconf.SelectLogs(groups, warnings, c.metadata.Unread, rankFormat)
	discovery.PoolPolicies = map[string]parsers.PoolPolicy{}
	for _, b := range c.listBackends() {
		if b.isHTTP() {
			discovery.PoolPolicies[b.name] = parsers.PoolPolicy{MaxRetries: b.retryCount, RetriesOnlyConnects: b.retriesOnlyConnects(), ReplayedMethods: b.replayedMethods}
		}
	}
	return discovery
}

// getLogFormat returns a value of --format, or "" if the frontend does not log requests.
func (s *section) getLogFormat() string {
	switch d := s.findDirective(keyLogFormat); {
	case d == nil || d.getArgument(1) == "tcplog":
		return ""
	case d.words[0] == "log-format":
		return "'" + strings.ReplaceAll(d.getArgument(1), "'", `'\''`) + "'"
	case d.getArgument(1) == "httpslog":
		return haproxylog.HTTPSPreset
	case d.getArgument(2) == "clf":
		return haproxylog.CLFPreset
	}
	return haproxylog.HTTPPreset
}

// listLoggers returns the loggers of s. HAProxy ignores a repeated "log global".
func (c *Config) listLoggers(s *section) (loggers []logger) {
	var directives []*directive
	hasGlobal := false
	for _, d := range s.listDirectives("log") {
		switch {
		case d.isNegated:
			directives, hasGlobal = nil, false
		case d.getArgument(1) != "global":
			directives = append(directives, d)
		case !hasGlobal:
			directives, hasGlobal = append(directives, c.global.listDirectives("log")...), true
		}
	}
	for _, d := range directives[:min(len(directives), maxLoggers)] {
		facilityIndex := 2
		for slices.Contains([]string{"len", "format", "sample", "profile"}, d.getArgument(facilityIndex)) {
			facilityIndex += 2
		}
		loggers = append(loggers, logger{d, slices.Index(levels, cmp.Or(d.getArgument(facilityIndex+1), "debug"))})
	}
	return loggers
}

// maxLoggers bounds the work on one frontend.
const maxLoggers = 32

func (s *section) buildOutput(l logger, format string, loggers []logger) *proxyconf.LogOutput {
	output := &proxyconf.LogOutput{Format: format, Pos: l.Pos, Target: l.getArgument(1), Weight: 1}
	address, isSystemLog := convertTarget(output.Target)
	if output.Path = address; isSystemLog && proxyconf.PathExists(packagedLogPath) {
		output.Path = packagedLogPath
	} else if isSystemLog {
		output.AddWarning(1, "%s goes to the system's syslog daemon, and %s does not exist: name the file that the daemon writes as the log", output.Target, packagedLogPath)
	}
	if ranges := l.findValue("sample"); ranges != "" {
		output.AddWarning(proxyconf.WeightUnreliable, "sample %s logs only some requests, so every count is too low; read a log with no sample", ranges)
	}
	if l.findValue("profile") != "" {
		output.AddWarning(proxyconf.WeightFiltered, "the log profile can replace the format or drop lines, and is not read; if lines do not parse, set --format")
	}
	addWarning := func(d *directive, message string) {
		if d != nil {
			output.Pos = d.Pos
			output.AddWarning(1, "%s", message)
			output.Pos = l.Pos
		}
	}
	addWarning(s.findDirective("option dontlog-normal"), "option dontlog-normal omits the requests that succeed at once, so the retry ratio and the failure rate are far too high; remove it")
	addWarning(s.findDirective("option logasap"), "option logasap logs at the response's headers, so durations omit the body, and a body that is cut short counts as a success")
	for _, d := range []*directive{s.findDirective("log-steps"), s.findDirective("http-request do-log"), s.findDirective("http-response do-log")} {
		if d != nil && d.getArgument(1) != "close" {
			addWarning(d, "a request can be logged several times, and each line is counted; log only the step close")
		}
	}
	for _, d := range slices.Concat(s.listDirectives("http-request set-log-level"), s.listDirectives("http-response set-log-level")) {
		if slices.Index(levels, d.getArgument(2)) < 0 || slices.Index(levels, d.getArgument(2)) > l.maxLevel {
			addWarning(d, "the requests that this rule matches are not logged; if they reach a backend, the counts and the retry ratio omit them")
		}
	}
	message := "option log-separate-errors logs failed and retried requests at level err: if the syslog daemon writes them to another file, read both"
	if slices.ContainsFunc(loggers, func(other logger) bool {
		return other.directive != l.directive && other.getArgument(1) == output.Target && other.maxLevel >= slices.Index(levels, "err")
	}) {
		message = "option log-separate-errors sends failed and retried requests through two log lines to " + output.Target + ", so they may be counted twice; remove it"
	}
	addWarning(s.findDirective("option log-separate-errors"), message)
	return output
}

// convertTarget returns the LOG argument on which the exporter can receive a logger's messages, or "".
func convertTarget(target string) (address string, isSystemLog bool) {
	network := "udp"
	if prefix, rest, hasPrefix := strings.Cut(target, "@"); hasPrefix {
		switch target = rest; strings.TrimRight(prefix, "46") {
		case "tcp":
			network = "tcp"
		case "udp", "ipv", "unix", "uxdg":
		default:
			return "", false
		}
	}
	if filepath.IsAbs(target) {
		if strings.HasSuffix(target, "/dev/log") || strings.HasPrefix(target, "/run/systemd/") {
			return "", true
		}
		return "unix://" + target, false
	}
	host, port := target, "514"
	if i := strings.LastIndexByte(target, ':'); i >= 0 { // HAProxy takes the last colon, in an IPv6 address too.
		host, port = strings.Trim(target[:i], "[]"), cmp.Or(target[i+1:], port)
	}
	ip, err := netip.ParseAddr(strings.Replace(host, "localhost", "127.0.0.1", 1))
	if err != nil || !ip.IsLoopback() || parseCount(port) == 0 {
		return "", false
	} else if port == "514" {
		return "", true
	}
	return network + "://" + net.JoinHostPort(ip.String(), port), false
}
