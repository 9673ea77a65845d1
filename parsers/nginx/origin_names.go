package nginx

import (
	"bytes"

	"retry-exporter/parsers"
)

// nameUnixOrigin replaces the pool localhost, which is the $proxy_host of every
// proxy_pass to a Unix socket, with the socket's address.
func (d *decoder) nameUnixOrigin(r *parsers.Record, link *poolLink) {
	if string(link.pool) != "localhost" || !link.lastGroupHasAttempts {
		return
	}
	if host := r.Attempts[len(r.Attempts)-1].Host; bytes.HasPrefix(host, []byte("unix:")) {
		if link.pool = host; !d.hasSlot(slotOrigin) {
			r.Origin = host
		}
	}
}

// addRejectionPorts replaces each name of "no live upstreams" with its pool's name,
// which has a port if proxy_pass names a host and a port.
func (j *joiner) addRejectionPorts(r *parsers.Record) {
	for i := range r.Rejections {
		name := r.Rejections[i].Origin
		if name == nil {
			continue
		}
		// The table caches the result under the name, as if that were an address.
		nameAsAddress := []parsers.Attempt{{Host: name}}
		pool := r.Link[poolLink]().pool
		if !isPoolOfHost(pool, name) {
			if pool = j.table.findPool(nameAsAddress, nil); pool == nil {
				pool = j.table.findPoolOfHost(name)
			}
		}
		j.table.recordAddresses(nameAsAddress, pool)
		r.Rejections[i].Origin = pool
	}
}

// findPoolOfHost returns the only known pool that is host with or without a port, or else host.
func (t *poolTable) findPoolOfHost(host []byte) []byte {
	var found []byte
	isAmbiguous := false
	checkPool := func(pool []byte) {
		if isPoolOfHost(pool, host) {
			found, isAmbiguous = pool, isAmbiguous || found != nil && !bytes.Equal(found, pool)
		}
	}
	for _, pool := range t.configured {
		checkPool(pool)
	}
	for _, membership := range t.observed {
		checkPool(membership.pool)
	}
	if found == nil || isAmbiguous {
		return host
	}
	return found
}

func isPoolOfHost(pool, host []byte) bool {
	port, hasHost := bytes.CutPrefix(pool, host)
	return hasHost && (len(port) == 0 || port[0] == ':')
}
