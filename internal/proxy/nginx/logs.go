package nginx

import (
	"cmp"
	"maps"
	"net"
	"net/netip"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"retry-exporter/internal/proxyconf"
)

// maxFlushInterval is the longest buffer delay that causes no warning: the fast alerts have a 15 s
// window.
const maxFlushInterval = 5 * time.Second

// DiscoverLogs selects the access logs to read, and maps server addresses to pools.
func (n *Config) DiscoverLogs(rankFormat proxyconf.RankFunc) proxyconf.Discovery {
	if n.streamOnly != nil {
		warning := n.streamOnly.Warnf("this config has a stream block and no http block; stream logs hold connections and not requests, so nothing is counted or audited")
		return proxyconf.SelectLogs(nil, []proxyconf.Warning{warning}, n.unread, rankFormat)
	}
	groups, warnings := n.buildLogGroups(n.unread != nil)
	discovery := proxyconf.SelectLogs(groups, warnings, n.unread, rankFormat)
	discovery.Pools = n.mapAddressesToPools()
	return discovery
}

// buildLogGroups groups the scopes by the block whose access_log directives they inherit. If
// isPartial is true, the http block represents the servers that were not loaded.
func (n *Config) buildLogGroups(isPartial bool) (groups []*proxyconf.LogGroup, warnings []proxyconf.Warning) {
	scopes := n.Scopes
	if isPartial || len(scopes) == 0 {
		scopes = append([]*Directive{n.HTTP}, scopes...)
	}
	formats := n.serializeLogFormats()
	warningSet := map[proxyconf.Warning]bool{} // many scopes can inherit one directive
	groupByFirstLog := map[*Directive]*proxyconf.LogGroup{}
	for _, scope := range scopes {
		logs := scope.FindInherited("access_log")
		group := groupByFirstLog[getFirst(logs)]
		if group == nil {
			group = &proxyconf.LogGroup{}
			if !isLoggingOff(scope) {
				for _, d := range logs {
					group.Outputs = append(group.Outputs, n.newOutput(d, formats))
				}
			}
			groupByFirstLog[getFirst(logs)], groups = group, append(groups, group)
		}
		if scope.FindPass() == nil {
			group.LocalScopeCount++
			continue
		}
		group.ProxyingScopeCount++
		for _, warning := range n.findUnloggedAttempts(scope) {
			warningSet[warning] = true
		}
	}
	warnings = slices.Collect(maps.Keys(warningSet))
	if group := groupByFirstLog[nil]; group != nil && !slices.ContainsFunc(groups, func(group *proxyconf.LogGroup) bool { return len(group.Outputs) > 0 }) {
		output := &proxyconf.LogOutput{Format: "combined", Pos: n.HTTP.Pos, Target: "the default log", Weight: 1}
		output.AddWarning(1, "no access_log is set, so nginx writes to the path that it was built with, which nginx -V shows")
		group.Outputs = []*proxyconf.LogOutput{output}
	} else if group != nil && group.ProxyingScopeCount > 0 {
		warnings = append(warnings, n.HTTP.Warnf("some proxied requests have no access_log and go to the default log, which is not read; set access_log in the http block"))
	}
	return groups, warnings
}

var stringEscaper = strings.NewReplacer(`\`, `\\`, `'`, `\'`, "\t", `\t`, "\r", `\r`, "\n", `\n`)

// serializeLogFormats maps each log_format name to its directive, on one line.
func (n *Config) serializeLogFormats() map[string]string {
	formats := map[string]string{"combined": "combined"}
	for _, d := range n.HTTP.FindChildren("log_format") {
		words := []string{d.Name}
		for i, arg := range d.Args {
			if i > 1 || i == 1 && !strings.HasPrefix(arg, "escape=") {
				arg = "'" + stringEscaper.Replace(arg) + "'"
			}
			words = append(words, arg)
		}
		formats[d.Arg(0)] = strings.Join(words, " ") + ";"
	}
	return formats
}

// isLoggingOff reports whether scope logs nothing. One "off" also disables the other access_log
// directives of its block.
func isLoggingOff(scope *Directive) bool {
	logs := scope.FindInherited("access_log")
	return slices.ContainsFunc(logs, func(d *Directive) bool { return d.Arg(0) == "off" }) ||
		len(logs) > 0 && !slices.ContainsFunc(logs, func(d *Directive) bool { return d.Arg(0) != "/dev/null" })
}

func (n *Config) newOutput(d *Directive, formats map[string]string) *proxyconf.LogOutput {
	name := cmp.Or(d.Arg(1), "combined")
	output := &proxyconf.LogOutput{Format: formats[name], Pos: d.Pos, Weight: 1}
	if output.Format == "" {
		output.AddWarning(proxyconf.WeightUnreliable, "log_format %s is not defined in what was read, so the format is detected from the log", name)
	}
	n.resolveDestination(output, d.Arg(0))

	if condition := d.GetOption("if"); n.hasDependency(dependencyOutcome, condition) {
		output.AddWarning(proxyconf.WeightUnreliable, "if=%s samples requests or selects them by their outcome, so counts and ratios from this log are biased; write a log with no condition", condition)
	} else if condition != "" {
		output.AddWarning(proxyconf.WeightFiltered, "requests for which if=%s is empty or 0 are not logged, and so not counted", condition)
	}
	isGzip := d.HasArg("gzip") || d.GetOption("gzip") != ""
	if isGzip {
		output.AddWarning(proxyconf.WeightUnreliable, "a gzip log cannot be followed as it is written, only analyzed afterwards; write a plain log")
	}
	if flush, ok := ParseDuration(d.GetOption("flush")); !isGzip && d.GetOption("buffer") != "" && (!ok || flush > maxFlushInterval) {
		output.AddWarning(0.99, "lines wait in buffer=%s for %s, which delays alerts and makes rates jump; set flush=1s",
			d.GetOption("buffer"), cmp.Or(d.GetOption("flush"), "as long as it takes to fill"))
	}
	return output
}

var placeholderPattern = regexp.MustCompile(`\x00+`)

func (n *Config) resolveDestination(output *proxyconf.LogOutput, path string) {
	output.Target = path
	if options, ok := strings.CutPrefix(path, "syslog:"); ok {
		server := (&Directive{Args: strings.Split(options, ",")}).GetOption("server")
		output.Path = getSyslogAddress(server)
		output.Target = cmp.Or(output.Path, "syslog server "+server)
		return
	}
	if path == "/dev/null" {
		output.AddWarning(0, "this log is written to /dev/null")
		return
	}
	if strings.HasPrefix(path, "$") { // the directory is unknown
		return
	}
	// A config cannot contain a NUL, so it is the placeholder for variables.
	pathTemplate := variablePattern.ReplaceAllString(path, "\x00")
	if !filepath.IsAbs(path) {
		pathTemplate = n.resolveRelativePath(output, pathTemplate)
	}
	if output.SetFile(filepath.Clean(pathTemplate)); strings.Contains(pathTemplate, "\x00") {
		output.Path = placeholderPattern.ReplaceAllString(output.Path, "*")
		output.Target = output.Path
	}
}

// resolveRelativePath makes path absolute. Its base is nginx's prefix, which is not in the config:
// it is compiled in, or set with -p.
func (n *Config) resolveRelativePath(output *proxyconf.LogOutput, path string) string {
	directory, _ := filepath.Abs(n.mainDirectory) // fails only with no working directory
	prefixes := []string{directory}
	if filepath.Base(directory) == "conf" {
		prefixes = []string{filepath.Dir(directory), directory}
	} else if directory == "/etc/nginx" {
		prefixes = append(prefixes, "/usr/share/nginx", "/var/lib/nginx") // Debian and Red Hat; Alpine
	}
	for _, prefix := range prefixes {
		if proxyconf.PathExists(filepath.Join(prefix, path)) {
			return filepath.Join(prefix, path)
		}
	}
	i := slices.IndexFunc(prefixes, func(prefix string) bool { return proxyconf.PathExists(filepath.Dir(filepath.Join(prefix, path))) })
	prefix := prefixes[max(i, 0)]
	output.AddWarning(1, "this path is relative to nginx's prefix, which is assumed to be %s; if that is wrong, name the LOG", prefix)
	return filepath.Join(prefix, path)
}

// getSyslogAddress returns the listen address for a syslog server on this host, or "". The
// system's socket is reserved for its syslog daemon.
func getSyslogAddress(server string) string {
	if path, ok := strings.CutPrefix(server, "unix:"); ok {
		if !filepath.IsAbs(path) || path == "/dev/log" || strings.Contains(path, "/run/systemd/") {
			return ""
		}
		return "unix://" + path
	}
	host, port := splitAddress(server, "514")
	if ips := parseLiteralIPs(host); len(ips) > 0 && ips[0].IsLoopback() {
		return "udp://" + net.JoinHostPort(ips[0].String(), port)
	}
	return ""
}

func splitAddress(address, defaultPort string) (host, port string) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return strings.Trim(address, "[]"), defaultPort
	}
	return host, port
}

// parseLiteralIPs returns the addresses of a host that needs no DNS.
func parseLiteralIPs(host string) []netip.Addr {
	if strings.EqualFold(host, "localhost") {
		return []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}
	}
	if ip, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{ip}
	}
	return nil
}

// findUnloggedAttempts returns warnings for the attempts of scope that no log records.
func (n *Config) findUnloggedAttempts(scope *Directive) (warnings []proxyconf.Warning) {
	if isLoggingOff(scope) {
		return []proxyconf.Warning{scope.FindSetting("access_log").Warnf("proxied requests are not logged here, so they and their retries are not counted")}
	}
	for _, page := range n.listErrorPages(scope) {
		if isLoggingOff(page.Location) && slices.ContainsFunc(page.Statuses, func(s string) bool { return strings.HasPrefix(s, "5") }) {
			warnings = append(warnings, page.Location.FindSetting("access_log").Warnf(
				"the error page set at %s is not logged, so failed requests and all their retries are not counted; log this location", page.Pos))
		}
	}
	checkSubrequest := func(d, targetScope *Directive) {
		if d != nil && targetScope.FindPass() != nil && !targetScope.FindSetting("log_subrequest").HasArg("on") {
			warnings = append(warnings, d.Warnf("%s makes subrequests that are not logged, so their attempts and retries are not counted; set log_subrequest on", d.Name))
		}
	}
	if pass := scope.FindPass(); pass.Name == "grpc_pass" {
		warnings = append(warnings, pass.Warnf("a gRPC error has status 200, so it is not counted as a failure; only failed connects, resets and timeouts are"))
	}
	module := scope.FindPass().GetModulePrefix()
	if d := scope.FindSetting(module + "cache_background_update"); d.HasArg("on") && isCacheEnabled(scope) {
		checkSubrequest(d, scope)
	}
	if d := scope.FindSetting("slice"); !d.HasArg("0") {
		checkSubrequest(d, scope)
	}
	for _, d := range slices.Concat(scope.FindInherited("auth_request"), scope.FindInherited("mirror")) {
		checkSubrequest(d, n.ResolveLocation(scope, d.Arg(0)))
	}
	return warnings
}

// isCacheEnabled reports whether a scope with a pass directive caches its responses.
func isCacheEnabled(scope *Directive) bool {
	cache := scope.FindSetting(scope.FindPass().GetModulePrefix() + "cache")
	return cache != nil && !cache.HasArg("off")
}
