package nginx

import (
	"cmp"
	"strconv"
	"strings"
	"time"

	"retry-exporter/internal/audit"
	"retry-exporter/internal/proxyconf"
)

// defaultTimeout is the default of every connect and read timeout.
const defaultTimeout = 60 * time.Second

type auditor struct {
	*audit.Auditor
	*Config
	// isPartial is true if part of the config was not loaded.
	isPartial bool
	origins   map[string]*origin
	pools     map[string]*pool
	// zones holds the directive that declares each cache and limit zone.
	zones map[string]*Directive
	// tryFilesTargets holds the locations that a try_files falls back to.
	tryFilesTargets map[*Directive]bool
	// These caches keep the run time linear in the config's size.
	overlapCache    map[[2]*pool]bool
	blocksPOSTCache map[*Directive]bool
	settingsCache   map[*Directive]retrySettings
	redirectCache   map[errorPageKey]retryRedirect
}

// proxyScope is a scope that passes requests to an origin.
type proxyScope struct {
	scope, pass *Directive
	*origin
}

// findSetting looks up a directive of the scope's module: the name "cache" means proxy_cache under
// a proxy_pass.
func (s proxyScope) findSetting(name string) *Directive {
	return s.scope.FindSetting(s.getSettingName(name))
}

func (s proxyScope) getSettingName(setting string) string { return s.pass.GetModulePrefix() + setting }

// findPos returns the position of the first of settings that is set, or else of the pass
// directive.
func (s proxyScope) findPos(settings ...string) proxyconf.Pos {
	for _, name := range settings {
		if d := s.findSetting(name); d != nil {
			return d.Pos
		}
	}
	return s.pass.Pos
}

// ApplyRules runs the audit rules on every scope that has an origin.
func (n *Config) ApplyRules(shared *audit.Auditor) {
	a := &auditor{
		Auditor: shared, Config: n, isPartial: n.IsFragment || n.unread != nil,
		origins: map[string]*origin{}, pools: map[string]*pool{},
		zones: map[string]*Directive{}, overlapCache: map[[2]*pool]bool{}, blocksPOSTCache: map[*Directive]bool{},
		tryFilesTargets: map[*Directive]bool{}, settingsCache: map[*Directive]retrySettings{}, redirectCache: map[errorPageKey]retryRedirect{},
	}
	for _, d := range a.HTTP.Children {
		if name, _, _ := strings.Cut(cmp.Or(d.GetOption("keys_zone"), d.GetOption("zone")), ":"); name != "" {
			a.zones[name] = d
		}
	}
	for _, scope := range a.Scopes {
		if d := scope.FindChild("try_files"); d != nil {
			a.tryFilesTargets[a.ResolveLocation(scope, d.Arg(len(d.Args)-1))] = true
		}
	}
	var firstPass *Directive
	hasCache := false
	for _, scope := range a.Scopes {
		for _, s := range a.listProxyScopes(scope) {
			a.checkOrigin(s)
			a.SelectOrigin(s.largestPool.name)
			a.checkRetries(s)
			if isCacheEnabled(scope) {
				hasCache = true
				a.checkCache(s)
			}
			firstPass = cmp.Or(firstPass, s.pass)
		}
		a.SelectOrigin("")
		a.checkScripts(scope)
	}
	if firstPass != nil && !hasCache {
		a.Report(audit.NoCache, firstPass.Pos, "If responses can be cached, set proxy_cache with proxy_cache_use_stale and proxy_cache_lock.",
			"nothing is cached, so nothing can be served stale or coalesced while an origin is failing")
	}
	if firstPass != nil && a.IsFragment {
		a.Report(audit.Fragment, a.HTTP.Pos, "Check the main nginx.conf, or the output of nginx -T.",
			"this file has no http block, so nginx's defaults are assumed for inherited settings")
	}
}

// checkScripts reports scripted content handlers, since they may fetch and retry.
func (a *auditor) checkScripts(scope *Directive) {
	for _, name := range []string{"content_by_lua_block", "content_by_lua_file", "content_by_lua", "js_content", "perl"} {
		if d := scope.FindChild(name); d != nil {
			a.ReportOnce(audit.NotAudited, d.Pos, audit.ManualReviewFix, "scripts such as this "+name+" are not read, so any fetches and retries that they make are not audited")
		}
	}
}

// readDuration parses the duration in d, or returns defaultValue.
func (a *auditor) readDuration(d *Directive, defaultValue time.Duration) time.Duration {
	value, ok := ParseDuration(d.Arg(0))
	if ok {
		return value
	}
	if d != nil {
		a.Report(audit.NotAudited, d.Pos, "Use a duration, such as 750ms.", "%s has the value %q, which is not a duration", d.Name, d.Arg(0))
	}
	return defaultValue
}

// readCount parses the integer in d, or returns 0.
func (a *auditor) readCount(d *Directive) int {
	value, err := strconv.ParseUint(d.Arg(0), 10, 24)
	if d != nil && err != nil {
		a.Report(audit.NotAudited, d.Pos, "Use an integer, such as 2.", "%s has the value %q, which is not a non-negative integer", d.Name, d.Arg(0))
	}
	return int(value)
}

// hasGlobalLimit reports whether the directive name, limit_req or limit_conn, applies to scope
// with one key for all clients.
func (a *auditor) hasGlobalLimit(scope *Directive, name string) bool {
	if scope.FindSetting(name + "_dry_run").HasArg("on") {
		return false
	}
	for _, limit := range scope.FindInherited(name) {
		key := a.zones[cmp.Or(limit.GetOption("zone"), limit.Arg(0))].Arg(0)
		if !a.hasDependency(dependencyClient, key) {
			return true
		}
	}
	return false
}

func (a *auditor) checkCache(s proxyScope) {
	stale, useStaleName := s.findSetting("cache_use_stale"), s.getSettingName("cache_use_stale")
	if !stale.HasArg("error") || !stale.HasArg("timeout") {
		a.Report(audit.NoStaleServing, s.findPos("cache_use_stale", "cache"), "Set "+useStaleName+" error timeout updating http_500 http_503.",
			"the cache does not serve stale objects after both errors and timeouts, so clients see the failures and retry")
	}
	if !s.findSetting("cache_lock").HasArg("on") {
		a.Report(audit.NoCoalescing, s.findPos("cache_lock", "cache"), "Set "+s.getSettingName("cache_lock")+" on.",
			"every request for an object that is not yet cached goes to the origin")
	} else if !stale.HasArg("updating") {
		a.Report(audit.NoCoalescing, s.findPos("cache_use_stale", "cache"), "Add updating to "+useStaleName+".",
			"every request for an expired object goes to the origin: the cache lock covers new objects only")
	}
	path := a.zones[s.findSetting("cache").Arg(0)]
	if inactive, ok := ParseDuration(path.GetOption("inactive")); ok && inactive < audit.MinGrace {
		a.Report(audit.ShortGrace, path.Pos, "Set inactive=10m or more.",
			"an object that is not requested is deleted after %v, so it cannot be served stale through an outage of %v", inactive, audit.MinGrace)
	}
}
