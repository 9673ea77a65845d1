package nginx

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"retry-exporter/internal/audit"
)

// When a reused connection breaks, nginx sends the request again if next_upstream has "error", and
// does not count that against next_upstream_tries. Only the pool's idle connections, and its servers
// if it has several, limit these resends.

// defaultIdleLimit is the keepalive of an upstream block that sets none, from nginx 1.29.7.
const defaultIdleLimit = 32

// connectionReuse says which nginx versions keep a scope's connections open.
type connectionReuse uint8

const (
	reuseNever connectionReuse = iota
	// reuseByDefault relies on the defaults of nginx 1.29.7 and later.
	reuseByDefault
	reuseAlways
)

func (a *auditor) getConnectionReuse(s proxyScope) connectionReuse {
	switch s.pass.Name {
	case "grpc_pass", "memcached_pass":
		return reuseAlways
	case "fastcgi_pass":
		if s.findSetting("keep_conn").HasArg("on") {
			return reuseAlways
		}
	case "proxy_pass":
		headers, version := s.scope.FindInherited("proxy_set_header"), s.findSetting("http_version")
		var header *Directive
		if i := slices.IndexFunc(headers, func(d *Directive) bool { return strings.EqualFold(d.Arg(0), "Connection") }); i >= 0 {
			header = headers[i]
		}
		switch value, _ := a.evaluateForPOST(header.Arg(1)); {
		case strings.EqualFold(value, "keep-alive"):
			return reuseAlways
		case strings.EqualFold(value, "close") || version.HasArg("1.0"):
			return reuseNever
		case header != nil && version != nil:
			return reuseAlways
		}
		return reuseByDefault
	}
	return reuseNever
}

// hasResends reports whether s sends a request to p again after a reused connection breaks.
func (a *auditor) hasResends(s proxyScope, p *pool) bool {
	settings := a.getRetrySettings(s)
	return p.idleLimit > 0 && settings.reuse != reuseNever && settings.retriesFailure(resetFailure)
}

func describeResendFix(s proxyScope) string {
	return fmt.Sprintf("Set %s off, or remove error from it, and retry a broken connection once through error_page 502 and a named location.", s.getSettingName("next_upstream"))
}

// recordResends raises the worst case of o to attemptCount, and reports it if that is too many.
func (a *auditor) recordResends(s proxyScope, p *pool, o *audit.Origin, attemptCount int) {
	keepalive, versions := p.block.FindChild("keepalive"), ""
	if keepalive == nil || a.getRetrySettings(s).reuse == reuseByDefault {
		versions = " (from nginx 1.29.7, which reuses connections by default)"
	}
	pos := cmp.Or(keepalive, p.block, s.pass).Pos
	o.WorstCase, o.File, o.Line, o.Cause = attemptCount, pos.File, pos.Line, "resends on broken keepalive connections"+versions
	if attemptCount > audit.MaxAttempts {
		a.Report(audit.KeepaliveResends, pos, describeResendFix(s),
			"a request that breaks reused keepalive connections is sent to %s up to %d times%s: %s does not count those resends",
			p.name, attemptCount, versions, s.getSettingName("next_upstream_tries"))
	}
}
