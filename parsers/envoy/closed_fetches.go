package envoy

import "time"

// The bounds on the closed fetches that a late line can still be joined to. A retry of a failed
// fetch is logged when it ends. After a success only the cancelled attempt of a hedged pair can
// follow, which ends at the same time.
const (
	maxFailedFetches        = 4096
	failedFetchRetention    = 5 * time.Minute
	maxSucceededFetches     = 512
	succeededFetchRetention = 10 * time.Second
)

// closedFetchCache holds the most recently closed fetches. Its memory grows with its length.
type closedFetchCache struct {
	maxLength int
	retention time.Duration
	// fetches is a ring, in which next is the index of the oldest once the ring is full.
	fetches []fetchHistory
	next    int
	indexes map[uint64]int
	// idleSince is the log time of the first Advance after the last addition, or 0.
	idleSince int64
}

func (c *closedFetchCache) findFetch(key uint64) *fetchHistory {
	if index, found := c.indexes[key]; found {
		return &c.fetches[index]
	}
	return nil
}

func (c *closedFetchCache) addFetch(h *fetchHistory) {
	if c.indexes == nil {
		c.indexes = map[uint64]int{}
	}
	if len(c.fetches) < c.maxLength {
		c.fetches = append(c.fetches, fetchHistory{})
	} else if oldestKey := c.fetches[c.next].key; c.indexes[oldestKey] == c.next {
		delete(c.indexes, oldestKey)
	}
	c.fetches[c.next], c.indexes[h.key] = *h, c.next
	c.next, c.idleSince = (c.next+1)%c.maxLength, 0
}

// expireFetches frees a cache to which nothing was added for its retention.
func (c *closedFetchCache) expireFetches(now int64) {
	switch {
	case c.idleSince == 0 || now < c.idleSince:
		c.idleSince = now
	case time.Duration(now-c.idleSince) >= c.retention:
		c.fetches, c.indexes, c.next = nil, nil, 0
	}
}

// listFetches returns the fetches that ended within the retention before now, oldest first.
func (c *closedFetchCache) listFetches(now int64) (fetches []*fetchHistory) {
	for i := range c.fetches {
		index := (c.next + i) % len(c.fetches)
		if h := &c.fetches[index]; c.findFetch(h.key) == h && (h.final.end == 0 || time.Duration(now-h.final.end) < c.retention) {
			fetches = append(fetches, h)
		}
	}
	return fetches
}
