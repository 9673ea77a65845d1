package metrics

import (
	"encoding/binary"
	"slices"
)

const (
	// maxRecentRequests bounds the fingerprints in a checkpoint: a minute's at 270 requests/s.
	maxRecentRequests = 1 << 14
	// storedRequestSize is the byte count of a bucket index and a fingerprint.
	storedRequestSize = 2 + 8
)

// RecentRequests holds the newest entries of the duplicateRequestTable, so that a request which
// the tier in front sends again across a restart still counts as a retry.
type RecentRequests struct {
	Salt uint64 `json:"salt"`
	// Entries holds a bucket index and a fingerprint for each request, little-endian, newest first.
	Entries []byte `json:"entries"`
}

type recentRequest struct {
	fingerprint requestFingerprint
	bucket      uint16
}

// recordRecentRequest appends to the ring t.recent.
func (t *duplicateRequestTable) recordRecentRequest(r recentRequest) {
	if len(t.recent) < maxRecentRequests {
		t.recent = append(t.recent, r)
	} else {
		t.recent[t.recentCount%maxRecentRequests] = r
	}
	t.recentCount++
}

func (t *duplicateRequestTable) saveRecentRequests() RecentRequests {
	saved := RecentRequests{Salt: t.salt, Entries: make([]byte, 0, len(t.recent)*storedRequestSize)}
	for i := range uint64(len(t.recent)) {
		newest, r := t.recent[(t.recentCount-1)%maxRecentRequests], t.recent[(t.recentCount-1-i)%maxRecentRequests]
		if computeApproximateAge(newest.fingerprint, r.fingerprint) > duplicateWindowMillis {
			break
		}
		saved.Entries = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint16(saved.Entries, r.bucket), uint64(r.fingerprint))
	}
	return saved
}

func (t *duplicateRequestTable) restoreRecentRequests(saved RecentRequests) {
	if len(saved.Entries) == 0 {
		return
	}
	t.allocateBuckets()
	t.salt = saved.Salt
	var discarded Totals
	for _, entry := range slices.Backward(slices.Collect(slices.Chunk(saved.Entries, storedRequestSize))) {
		if len(entry) == storedRequestSize {
			t.lookUpRequest(&pendingLookup{totals: &discarded, bucket: binary.LittleEndian.Uint16(entry),
				fingerprint: requestFingerprint(binary.LittleEndian.Uint64(entry[2:]))})
		}
	}
}
