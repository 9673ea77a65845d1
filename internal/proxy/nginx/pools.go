package nginx

import (
	"maps"
	"net"
	"strings"
)

// mapAddressesToPools maps server addresses to pool names. Host names are not resolved: nginx may
// have received other DNS results, and the joiner infers them from the log.
func (n *Config) mapAddressesToPools() map[string]string {
	const ambiguousPool = ""
	pools := map[string]string{}
	addAddress := func(address, defaultPort, pool string) {
		for _, loggedAddresses := range formatAddresses(address, defaultPort) {
			if existingPool, ok := pools[loggedAddresses]; ok && existingPool != pool {
				pools[loggedAddresses] = ambiguousPool
			} else {
				pools[loggedAddresses] = pool
			}
		}
	}
	// $proxy_host has the letter case of proxy_pass, and not that of the upstream block.
	loggedNames := map[*Directive]string{}
	for _, scope := range n.Scopes {
		pass := scope.FindPass()
		if pass == nil || strings.Contains(pass.GetTarget(), "$") {
			continue
		}
		port := "80"
		if strings.HasPrefix(strings.ToLower(pass.Arg(0)), "https:") {
			port = "443"
		}
		switch target := pass.GetTarget(); {
		case n.FindUpstream(target) != nil:
			loggedNames[n.FindUpstream(target)] = target
		case strings.HasPrefix(target, "unix:") && pass.Name == "proxy_pass":
			addAddress(target, port, target) // $proxy_host is localhost for every socket.
		default:
			addAddress(target, port, strings.TrimSuffix(target, ":"+port))
		}
	}
	for _, upstream := range n.upstreams {
		pool, isReferenced := loggedNames[upstream]
		if !isReferenced {
			pool = upstream.Arg(0)
		}
		for _, server := range upstream.FindChildren("server") {
			addAddress(server.Arg(0), "80", pool)
		}
	}
	maps.DeleteFunc(pools, func(_, pool string) bool { return pool == ambiguousPool })
	return pools
}

// formatAddresses formats a server's address as $upstream_addr does.
func formatAddresses(address, defaultPort string) (loggedAddresses []string) {
	if strings.HasPrefix(address, "unix:") {
		return []string{address}
	}
	host, port := splitAddress(address, defaultPort)
	for _, ip := range parseLiteralIPs(host) {
		loggedAddresses = append(loggedAddresses, net.JoinHostPort(ip.String(), port))
	}
	return loggedAddresses
}
