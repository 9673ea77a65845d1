package nginx

import (
	"cmp"
	"errors"
	"maps"
	"net"
	"os"
	"slices"
	"strings"

	"retry-exporter/internal/mitigate/driver"
	"retry-exporter/internal/proxyconf"
)

// editableConfig is a config without any edit, and the files that hold it.
type editableConfig struct {
	*Config
	// realPaths maps each path that nginx reads to the one without symlinks, by which originalByPath is keyed.
	realPaths, originalByPath map[string]string
	passingScopes             []passingScope
}

// passingScope is a block that passes requests to an origin.
type passingScope struct {
	// location is the block that holds the scope's settings: an if block cannot.
	location, pass *Directive
	// poolNames includes any variable that selects the origin at run time.
	poolNames []string
}

// filePosition identifies a directive in its file. Several directives of the tree have the
// same one if the file is included more than once.
type filePosition struct {
	path   string
	offset int
}

// loadEditableConfig reads from disk the files that dump, the output of nginx -T, lists.
func loadEditableConfig(dump string) (*editableConfig, error) {
	textByPath, mainPath := splitDump(dump)
	if textByPath == nil {
		return nil, errors.New("nginx -T listed no config file: check --admin")
	}
	c := &editableConfig{realPaths: map[string]string{}, originalByPath: map[string]string{}}
	for path := range textByPath {
		realPath, original, err := readOriginalFile(path)
		if errors.Is(err, os.ErrNotExist) {
			delete(textByPath, path)
			continue
		} else if err != nil {
			return nil, err
		}
		c.realPaths[path], c.originalByPath[realPath], textByPath[path] = realPath, original, original
	}
	loader := proxyconf.NewLoader(mainPath)
	loader.UseBundle(textByPath)
	var err error
	if c.Config, err = Parse(loader, textByPath[mainPath]); err != nil {
		return nil, err
	}
	resolver := &auditor{Config: c.Config, pools: map[string]*pool{}}
	for _, scope := range c.Scopes {
		if pass := scope.FindPass(); pass != nil {
			c.passingScopes = append(c.passingScopes, passingScope{findEnclosingBlock(scope, "location"), pass, listPoolNames(resolver, scope)})
		}
	}
	return c, nil
}

func listPoolNames(resolver *auditor, scope *Directive) (names []string) {
	for _, url := range resolver.listPassURLs(scope) {
		for _, p := range resolver.resolveOrigin(url).pools {
			names = append(names, p.name)
		}
	}
	return names
}

// findEnclosingBlock returns d or its nearest ancestor of that name, or nil.
func findEnclosingBlock(d *Directive, name string) *Directive {
	for d != nil && d.Name != name {
		d = d.Parent
	}
	return d
}

func (c *editableConfig) getPosition(d *Directive) filePosition {
	return filePosition{c.realPaths[d.File], d.TerminatorOffset}
}

func (c *editableConfig) listUpstreams() []*Directive {
	return slices.SortedFunc(maps.Values(c.upstreams), func(a, b *Directive) int { return cmp.Compare(a.Arg(0), b.Arg(0)) })
}

// originSelection is the part of a config that serves one target.
type originSelection struct {
	// scopes and upstreams serve only the target. An edit of sharedScopes or sharedUpstreams
	// would change another origin too.
	scopes, sharedScopes       []passingScope
	upstreams, sharedUpstreams []*Directive
}

// selectOrigin finds target by the name of its pool, as $proxy_host logs it, or else by server_name.
func (c *editableConfig) selectOrigin(target driver.Target) originSelection {
	matchesName := target.CompileMatcher()
	matchesPool := func(name string) bool {
		return matchesName(name) || matchesName(strings.TrimSuffix(strings.TrimSuffix(name, ":80"), ":443"))
	}
	hasPool := target.IsGlobal() || slices.ContainsFunc(c.listUpstreams(), func(u *Directive) bool { return matchesPool(u.Arg(0)) }) ||
		slices.ContainsFunc(c.passingScopes, func(s passingScope) bool { return slices.ContainsFunc(s.poolNames, matchesPool) })

	var candidates []passingScope
	isForeign, isSelectedUpstream, isForeignUpstream := map[filePosition]bool{}, map[*Directive]bool{}, map[*Directive]bool{}
	for _, s := range c.passingScopes {
		servesTarget := target.IsGlobal() || slices.ContainsFunc(s.poolNames, matchesPool)
		servesOthers := slices.ContainsFunc(s.poolNames, func(name string) bool { return !matchesPool(name) })
		if !hasPool {
			// $server_name is the first name of the server.
			servesTarget = matchesName(findEnclosingBlock(s.location, "server").FindChild("server_name").Arg(0))
			servesOthers = !servesTarget
			for _, name := range s.poolNames {
				upstream := c.FindUpstream(name)
				isSelectedUpstream[upstream] = isSelectedUpstream[upstream] || servesTarget
				isForeignUpstream[upstream] = isForeignUpstream[upstream] || servesOthers
			}
		}
		if servesTarget {
			candidates = append(candidates, s)
		}
		if servesOthers {
			isForeign[c.getPosition(s.location)] = true
		}
	}

	var selection originSelection
	for _, s := range candidates {
		if isForeign[c.getPosition(s.location)] {
			selection.sharedScopes = append(selection.sharedScopes, s)
		} else {
			selection.scopes = append(selection.scopes, s)
		}
	}
	var selectedUpstreams []*Directive
	for _, upstream := range c.listUpstreams() {
		isSelected := isSelectedUpstream[upstream] || matchesPool(upstream.Arg(0))
		if isSelected {
			selectedUpstreams = append(selectedUpstreams, upstream)
		}
		for _, server := range upstream.FindChildren("server") {
			if !isSelected || isForeignUpstream[upstream] {
				isForeign[c.getPosition(server)] = true
			}
		}
	}
	for _, upstream := range selectedUpstreams {
		if slices.ContainsFunc(upstream.FindChildren("server"), func(server *Directive) bool { return isForeign[c.getPosition(server)] }) {
			selection.sharedUpstreams = append(selection.sharedUpstreams, upstream)
		} else if (&pool{block: upstream}).findLuaBalancer() == nil { // A Lua balancer ignores the server directives.
			selection.upstreams = append(selection.upstreams, upstream)
		}
	}
	return selection
}

// resolveServer returns the addresses of a server directive as $upstream_addr logs them.
func resolveServer(server *Directive) []string {
	if !isHostName(server.Arg(0)) && !strings.HasPrefix(server.Arg(0), "localhost") {
		return formatAddresses(server.Arg(0), "80")
	}
	host, port := splitAddress(server.Arg(0), "80")
	addresses, _ := net.LookupHost(host) // A name that does not resolve matches no logged address.
	for i, ip := range addresses {
		addresses[i] = net.JoinHostPort(ip, port)
	}
	return addresses
}

// isServerOfHost reports whether host, as logged or as configured, is all that server stands for.
func isServerOfHost(server *Directive, host string) bool {
	return server.Arg(0) == host || slices.Equal(resolveServer(server), []string{host})
}
