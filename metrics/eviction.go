package metrics

import (
	"hash/maphash"
	"math"
	"time"
)

// An origin without a slot acquires one after admissionRecords records in a period in
// which some origin with a slot had at most maxVictimRecords. The period has no fixed
// length, so neither an earlier burst of invalid names nor another busy origin delays
// admission. The difference between the two constants keeps equally busy origins from
// evicting each other at random.
const (
	admissionRecords = 32
	maxVictimRecords = 4
)

const (
	activityHalfLife = 10 * time.Minute
	// idleActivity is what remains of one record after activityHalfLife.
	idleActivity = 0.5
)

// findExceededLimit returns the limit that one more originSeries for name would exceed, or
// "". Other has reserved capacity.
func (a *Aggregator) findExceededLimit(name string) string {
	originCount, seriesCount := len(a.origins), len(a.series)
	if other := a.origins[Other]; other != nil {
		originCount, seriesCount = originCount-1, seriesCount-len(other.series)
	}
	switch {
	case originCount >= a.options.Limits.Origins && a.origins[name] == nil:
		return LimitOrigins
	case seriesCount >= a.options.Limits.Series/max(a.seriesPerRoute, 1)-1:
		return LimitSeries
	}
	return ""
}

// claimSlot creates the originSeries for name and route, and evicts another origin if
// necessary. It returns nil if no origin can be evicted.
func (a *Aggregator) claimSlot(name, route string) *originSeries {
	limit := a.findExceededLimit(name)
	if limit == "" {
		return a.createSeries(name, route)
	}
	if pool := a.takeIdlePool(name); pool != nil {
		a.evictOrigin(pool)
		return a.createSeries(name, route)
	}
	a.limitHits[limit]++
	var victim *originState
	if a.options.Origins.findListed(name) != nil {
		victim = a.findVictim(name, math.MaxUint64)
	} else if a.candidates.countRecord(name, route) >= admissionRecords {
		if victim = a.findVictim(name, maxVictimRecords); victim == nil {
			a.resetCandidates()
		}
	}
	if victim == nil {
		return nil
	}
	a.evictOrigin(victim)
	a.candidates.deleteName(name, route)
	// Count the records that earned admission, or the next candidate would evict this origin.
	c := a.createSeries(name, route)
	c.owner.recentRecords += admissionRecords
	c.owner.activity += admissionRecords
	return c
}

func (o *originState) canBeEvictedBy(name string) bool {
	return o.listed == nil && o.name != Other && o.name != name
}

// takeIdlePool returns a declared origin that has no traffic, or nil.
func (a *Aggregator) takeIdlePool(claimant string) *originState {
	for len(a.idlePools) > 0 {
		pool := a.idlePools[len(a.idlePools)-1]
		a.idlePools = a.idlePools[:len(a.idlePools)-1]
		if pool.activity < idleActivity && pool.canBeEvictedBy(claimant) && a.origins[pool.name] == pool {
			return pool
		}
	}
	return nil
}

// findVictim returns the least active origin with at most maxRecentRecords that the
// claimant may evict, or nil. An origin with over twice the mean activity is exempt: a
// busy origin that hangs logs nothing, and its alerts need its series.
func (a *Aggregator) findVictim(claimant string, maxRecentRecords uint64) (victim *originState) {
	var totalActivity, seriesCount float64
	for _, c := range a.series {
		if o := c.owner; o.canBeEvictedBy(claimant) {
			totalActivity, seriesCount = totalActivity+o.activity, seriesCount+1
			if o.recentRecords <= maxRecentRecords && (victim == nil || o.activity < victim.activity) {
				victim = o
			}
		}
	}
	if victim != nil && victim.activity > 2*totalActivity/seriesCount {
		return nil
	}
	return victim
}

// resetCandidates starts a new period of comparison.
func (a *Aggregator) resetCandidates() {
	clear(a.candidates.entries[:])
	for _, c := range a.series {
		c.owner.recentRecords = 0
	}
}

// evictOrigin ends an origin's series. A replay has no series and must keep its
// totals exact, so there the counts move to Other.
func (a *Aggregator) evictOrigin(origin *originState) {
	a.removeOrigin(origin)
	if !a.options.Replay {
		return
	}
	a.duplicates.flushLookups()
	other := a.getOtherSeries()
	for _, c := range origin.series {
		other.totals.Add(&c.totals)
		other.signals |= c.signals
		c.window.closeBefore(maxMinute)
	}
	if a.options.OnOriginEvicted != nil {
		a.options.OnOriginEvicted(origin.name)
	}
}

// candidateTable counts, in fixed memory, the records of each origin and route that
// has no slot. Names that share an entry decrement each other's count, so the
// more frequent one keeps it.
type candidateTable struct {
	seed    maphash.Seed
	entries [4096]candidateEntry
}

type candidateEntry struct {
	hash  uint64
	count int
}

func (c *candidateTable) findEntry(name, route string) (entry *candidateEntry, hash uint64) {
	hash = maphash.String(c.seed, name) + maphash.String(c.seed, route)*31
	return &c.entries[hash%uint64(len(c.entries))], hash
}

// countRecord returns the name's count so far, which never overestimates.
func (c *candidateTable) countRecord(name, route string) int {
	entry, hash := c.findEntry(name, route)
	if entry.hash != hash {
		if entry.count--; entry.count > 0 {
			return 0
		}
		*entry = candidateEntry{hash: hash}
	}
	entry.count++
	return entry.count
}

func (c *candidateTable) deleteName(name, route string) {
	if entry, hash := c.findEntry(name, route); entry.hash == hash {
		*entry = candidateEntry{}
	}
}
