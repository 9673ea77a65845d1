package nginx

import (
	"cmp"
	"math"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"retry-exporter/internal/audit"
)

// defaultFailTimeout is the default duration for which a failed server is unavailable.
const defaultFailTimeout = 10 * time.Second

// pool is an upstream block, or the one address in a pass directive.
type pool struct {
	name  string
	block *Directive // nil for an address
	// servers excludes those that are marked down.
	servers   []*Directive
	addresses map[string]bool
	// hasHostName is true if a server is a host name, which may resolve to several addresses.
	hasHostName bool
	// serverCount is len(servers), or unboundedServerCount if a server has the resolve parameter.
	serverCount int
	// isSingle is true if the pool declares one server. nginx then ignores max_fails, and can select
	// it again for the same request.
	isSingle bool
	// sortedMaxFails omits the servers with max_fails=0, and failTimeout is the shortest fail_timeout.
	sortedMaxFails []int
	failTimeout    time.Duration
	// idleLimit is the number of idle connections that a worker keeps.
	idleLimit int
}

// origin is all the pools to which one pass directive can send a request.
type origin struct {
	pools   []*pool
	hasPool map[*pool]bool
	// largestPool is the pool with the most servers.
	largestPool *pool
	// hasUnknownPools is true if an unresolved variable can select other pools.
	hasUnknownPools bool
}

// listProxyScopes returns one proxyScope for each value that the enclosing set directives give to
// the pass directive of scope.
func (a *auditor) listProxyScopes(scope *Directive) (proxyScopes []proxyScope) {
	pass := scope.FindPass()
	if pass == nil {
		return nil
	}
	for _, url := range a.listPassURLs(scope) {
		if a.origins[url] == nil {
			a.origins[url] = a.resolveOrigin(url)
		}
		o := a.origins[url]
		if o.hasUnknownPools {
			a.Report(audit.NotAudited, pass.Pos, audit.ManualReviewFix, "the origin %s is chosen at run time, so its servers are not audited", pass.Arg(0))
		}
		if o.largestPool != nil {
			proxyScopes = append(proxyScopes, proxyScope{scope, pass, o})
		}
	}
	return proxyScopes
}

var portSuffixPattern = regexp.MustCompile(`:\d+$`)

func (a *auditor) resolveOrigin(url string) *origin {
	o := &origin{hasPool: map[*pool]bool{}}
	for _, value := range a.expandVariables(url) {
		target := parsePassTarget(value)
		if literalPrefix, _, hasVariable := strings.Cut(target, "$"); hasVariable && (a.FindUpstream(literalPrefix) != nil || portSuffixPattern.MatchString(literalPrefix)) {
			target = literalPrefix // the variable is the URI
		} else if hasVariable {
			o.hasUnknownPools = true
		}
		if p := a.getPool(target); target != "" && !o.hasPool[p] {
			o.hasPool[p], o.pools = true, append(o.pools, p)
			if o.largestPool == nil || p.serverCount > o.largestPool.serverCount {
				o.largestPool = p
			}
		}
	}
	return o
}

func (a *auditor) getPool(target string) *pool {
	key := strings.ToLower(target)
	if a.pools[key] != nil {
		return a.pools[key]
	}
	p := &pool{name: target, block: a.FindUpstream(target), addresses: map[string]bool{}}
	p.servers = slices.DeleteFunc(slices.Clone(p.block.FindChildren("server")), func(d *Directive) bool { return d.HasArg("down") })
	if p.block == nil {
		p.servers = []*Directive{{Args: []string{target}}}
	}
	p.serverCount, p.isSingle, p.failTimeout = len(p.servers), len(p.block.FindChildren("server")) <= 1, math.MaxInt64
	for _, server := range p.servers {
		p.addServer(server)
	}
	slices.Sort(p.sortedMaxFails)
	if keepalive := p.block.FindChild("keepalive"); keepalive != nil {
		p.idleLimit = a.readCount(keepalive)
	} else if p.block != nil {
		p.idleLimit = defaultIdleLimit
	}
	a.pools[key] = p
	return p
}

func (p *pool) addServer(server *Directive) {
	p.addresses[server.Arg(0)] = true
	p.hasHostName = p.hasHostName || isHostName(server.Arg(0))
	if server.HasArg("resolve") {
		p.serverCount, p.isSingle = unboundedServerCount, false
	}
	if maxFails, _ := strconv.Atoi(cmp.Or(server.GetOption("max_fails"), "1")); maxFails > 0 { // 0 if nginx rejects it
		p.sortedMaxFails = append(p.sortedMaxFails, maxFails)
	}
	failTimeout, ok := ParseDuration(server.GetOption("fail_timeout"))
	if !ok {
		failTimeout = defaultFailTimeout
	}
	p.failTimeout = min(p.failTimeout, failTimeout)
}

func isHostName(address string) bool {
	if host, _, err := net.SplitHostPort(address); err == nil {
		address = host
	}
	return address != "unix" && address != "localhost" && net.ParseIP(strings.Trim(address, "[]")) == nil
}

// sharesServer reports whether two pools have a server in common.
func (p *pool) sharesServer(other *pool) bool {
	if len(other.servers) < len(p.servers) {
		p, other = other, p
	}
	return slices.ContainsFunc(p.servers, func(server *Directive) bool { return other.addresses[server.Arg(0)] })
}

// findLuaBalancer returns the Lua directive that selects the pool's servers and attempt count, or
// nil.
func (p *pool) findLuaBalancer() *Directive {
	return cmp.Or(p.block.FindChild("balancer_by_lua_block"), p.block.FindChild("balancer_by_lua_file"))
}

// poolCheckKey deduplicates the checks of one origin or pool.
type poolCheckKey struct {
	subject                             any
	hasConnectionLimit, hasShortTimeout bool
	settings                            retrySettings
}

func (a *auditor) checkOrigin(s proxyScope) {
	hasConnectionLimit := a.hasGlobalLimit(s.scope, "limit_conn")
	settings := a.getRetrySettings(s)
	hasShortTimeout := settings.readTimeout < audit.ShortTimeout
	pools := s.pools
	if !a.MarkVisited(poolCheckKey{s.origin, hasConnectionLimit, hasShortTimeout, settings}) {
		pools = []*pool{s.largestPool} // only the error pages can differ
	}
	for _, p := range pools {
		a.SelectOrigin(p.name)
		if p.serverCount > 0 {
			a.recordAmplification(s, p)
		}
		switch {
		case strings.Contains(p.name, "$"):
		case p.findLuaBalancer() != nil:
			a.Report(audit.NotAudited, p.findLuaBalancer().Pos, audit.ManualReviewFix, "Lua selects the servers and the attempt count of upstream %s, and is not read", p.name)
		default:
			if !hasConnectionLimit && a.MarkVisited(p) {
				a.checkConnectionLimit(s, p)
			}
			if a.MarkVisited(poolCheckKey{subject: p, hasShortTimeout: hasShortTimeout}) {
				a.checkBreaker(p, hasShortTimeout)
			}
		}
	}
}

func (a *auditor) checkConnectionLimit(s proxyScope, p *pool) {
	const fix = "Give each server of an upstream block max_conns=N, and the block a zone."
	isUnlimited := func(server *Directive) bool { return cmp.Or(server.GetOption("max_conns"), "0") == "0" }
	workers := a.HTTP.Parent.FindChild("worker_processes")
	switch {
	case p.block == nil && a.isPartial && p.hasHostName && !strings.ContainsAny(p.name, ".:"):
		a.Report(audit.NotAudited, s.pass.Pos, "Check the main nginx.conf, or the output of nginx -T.", "upstream %s is not defined in what was read, so it is not audited", p.name)
	case p.block == nil:
		a.Report(audit.NoConcurrencyCap, s.pass.Pos, fix, "nothing limits concurrent requests to %s, so its queue can grow until every request times out", p.name)
	case slices.ContainsFunc(p.servers, isUnlimited):
		a.Report(audit.NoConcurrencyCap, p.block.Pos, fix, "upstream %s has a server with no max_conns, so its queue can grow until every request times out", p.name)
	case p.block.FindChild("zone") == nil && workers != nil && workers.Arg(0) != "1":
		a.Report(audit.CapPerWorker, p.block.Pos, "Add zone NAME 64k to the upstream block.",
			"upstream %s has no zone, so each worker counts max_conns and max_fails on its own", p.name)
	}
}

// checkBreaker checks max_fails, which nginx ignores in a single-server pool.
func (a *auditor) checkBreaker(p *pool, hasShortTimeout bool) {
	if p.serverCount < 2 {
		return
	}
	getMaxFails := func(server *Directive) string { return cmp.Or(server.GetOption("max_fails"), "1") }
	if p.sortedMaxFails == nil {
		a.Report(audit.NoBreaker, p.block.Pos, "If a host can stay down for long, set max_fails to many more failures than a brief stall causes, with fail_timeout=5s.",
			"upstream %s has max_fails=0 throughout, so a failed server keeps getting its share of first attempts", p.name)
	}
	if hasShortTimeout && !slices.ContainsFunc(p.servers, func(server *Directive) bool { return getMaxFails(server) != "1" && !server.HasArg("backup") }) {
		a.Report(audit.MaxFailsWithShortTimeout, p.block.Pos, "Give each server a high max_fails, or max_fails=0 with max_conns.",
			`one timeout marks a server of upstream %s unavailable (max_fails=1), and its read timeout is under %v: a brief stall becomes "no live upstreams" for all of fail_timeout`,
			p.name, audit.ShortTimeout)
	}
}
