package nginx

import (
	"bytes"
	"maps"
	"time"

	"retry-exporter/parsers"
)

const (
	maxAddresses  = 16384
	maxNameLength = 256
	// sharedAddressTTL is how long an address belongs to two pools after it was last
	// seen in the previous one. After that it is assumed to have moved, as pod addresses
	// do.
	sharedAddressTTL = int64(10 * time.Minute)
	// addressTTL is the age after which a full table deletes an address without counting
	// an eviction.
	addressTTL = int64(time.Hour)
)

// poolTable maps an address to its pool, from the proxy's config or else from earlier
// lines.
type poolTable struct {
	configured    map[string][]byte
	observed      map[string]*poolMembership
	now           int64
	evictionCount int
}

// poolMembership holds the last two pools that an address was seen in.
type poolMembership struct {
	pool, previousPool         []byte
	lastSeen, previousLastSeen int64
}

func newPoolTable(configured map[string]string) *poolTable {
	t := &poolTable{configured: map[string][]byte{}, observed: map[string]*poolMembership{}}
	for address, pool := range configured {
		t.configured[address] = []byte(pool)
	}
	return t
}

func (t *poolTable) recordAddresses(group []parsers.Attempt, pool []byte) {
	for i := range group {
		address := group[i].Host
		m := t.observed[string(address)]
		switch {
		case m == nil:
			if address == nil || max(len(address), len(pool)) > maxNameLength {
				continue
			}
			t.evictIfFull()
			m = &poolMembership{pool: bytes.Clone(pool)}
			t.observed[string(address)] = m
		case bytes.Equal(m.pool, pool):
		case bytes.Equal(m.previousPool, pool):
			m.pool, m.previousPool, m.previousLastSeen = m.previousPool, m.pool, m.lastSeen
		case len(pool) <= maxNameLength:
			m.pool, m.previousPool, m.previousLastSeen = bytes.Clone(pool), m.pool, m.lastSeen
		}
		m.lastSeen = t.now
	}
}

// findPool returns the pool of the addresses in group, or nil if none of them is in
// exactly one known pool. If an address is in two pools, it accepts loggedPool.
func (t *poolTable) findPool(group []parsers.Attempt, loggedPool []byte) []byte {
	var sharedPool []byte
	for i := range group {
		if pool, ok := t.configured[string(group[i].Host)]; ok {
			return pool
		}
		switch m := t.observed[string(group[i].Host)]; {
		case m == nil:
		case m.previousPool == nil || m.lastSeen-m.previousLastSeen > sharedAddressTTL:
			return m.pool
		case bytes.Equal(m.pool, loggedPool) || bytes.Equal(m.previousPool, loggedPool):
			sharedPool = loggedPool
		}
	}
	return sharedPool
}

// evictIfFull deletes an eighth of a full table, so that insertion takes amortized
// constant time.
func (t *poolTable) evictIfFull() {
	if len(t.observed) < maxAddresses {
		return
	}
	maps.DeleteFunc(t.observed, func(_ string, m *poolMembership) bool { return t.now-m.lastSeen > addressTTL })
	for address := range t.observed {
		if len(t.observed) <= maxAddresses*7/8 {
			break
		}
		delete(t.observed, address)
		t.evictionCount++
	}
}
