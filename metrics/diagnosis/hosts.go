package diagnosis

import (
	"math"
	"slices"

	"github.com/cespare/xxhash/v2"
)

const (
	maxSuspectHosts = 64
	// A suspect's failure rate is the mean of about its last hostMemory attempts.
	hostMemory = 32
	// A suspect is dropped below clearedRate, and can be failing from failingRate.
	clearedRate = 0.25
	failingRate = 0.4
	// minHostEvidence is the log-likelihood ratio that makes a suspect failing.
	// Three failures in a row reach it if the other hosts fail 1% of their attempts.
	minHostEvidence = 13
	// hostExpirySeconds is how long a suspect without attempts is kept.
	hostExpirySeconds = 300
)

// hostTable follows each host from its first failure until it has proved healthy.
// It needs no trouble: Nginx sends a dead host only one attempt each fail_timeout.
type hostTable struct {
	suspects []suspectHost
	// attempts and failures count all attempts that name a host.
	attempts, failures uint64
}

type suspectHost struct {
	hash uint64
	name []byte
	// attempts and failures count the host's own, and otherAttemptsBase and
	// otherFailuresBase are the table's counts when it became a suspect.
	attempts, failures                   uint64
	otherAttemptsBase, otherFailuresBase uint64
	failureRate                          float64
	// lastFailure is a Unix second, and failureGap the seconds from the failure before it.
	lastFailure, failureGap int64
}

func (t *hostTable) countAttempt(host []byte, failed bool, nowSecond int64) {
	if failed || len(t.suspects) > 0 {
		t.updateSuspect(host, failed, nowSecond)
	}
	if t.attempts++; failed {
		t.failures++
	}
}

func (t *hostTable) updateSuspect(host []byte, failed bool, nowSecond int64) {
	hash, index := xxhash.Sum64(host), 0
	for index < len(t.suspects) && t.suspects[index].hash != hash {
		index++
	}
	if index == len(t.suspects) {
		if !failed || !t.addSuspect(hash, host, nowSecond) {
			return
		}
		index = len(t.suspects) - 1
	}
	s, outcome := &t.suspects[index], 0.0
	if s.attempts++; failed {
		s.failures, s.failureGap, s.lastFailure, outcome = s.failures+1, nowSecond-s.lastFailure, nowSecond, 1
	}
	if s.failureRate += (outcome - s.failureRate) / float64(min(s.attempts, hostMemory)); s.failureRate < clearedRate {
		t.removeSuspect(index)
	}
}

// removeSuspect keeps the entry's name buffer behind the slice's end, for reuse.
func (t *hostTable) removeSuspect(index int) {
	last := len(t.suspects) - 1
	t.suspects[index], t.suspects[last] = t.suspects[last], t.suspects[index]
	t.suspects = t.suspects[:last]
}

// addSuspect reports false if the table is full.
func (t *hostTable) addSuspect(hash uint64, host []byte, nowSecond int64) bool {
	for index := len(t.suspects) - 1; index >= 0; index-- {
		if nowSecond-t.suspects[index].lastFailure > hostExpirySeconds {
			t.removeSuspect(index)
		}
	}
	if len(t.suspects) == maxSuspectHosts {
		return false
	}
	t.suspects = slices.Grow(t.suspects, 1)[:len(t.suspects)+1]
	s := &t.suspects[len(t.suspects)-1]
	*s = suspectHost{hash: hash, name: append(s.name[:0], truncateValue(host)...), otherAttemptsBase: t.attempts, otherFailuresBase: t.failures, lastFailure: nowSecond}
	return true
}

func (t *hostTable) listFailing(nowSecond int64) (hosts []string) {
	const minOtherAttempts, minOtherRate, graceSeconds = 10, 0.01, 20
	for i := range t.suspects {
		s := &t.suspects[i]
		otherAttempts := float64(t.attempts - s.otherAttemptsBase - s.attempts)
		otherRate := max(divide(float64(t.failures-s.otherFailuresBase-s.failures), otherAttempts), minOtherRate)
		// A host that was taken out has no further attempts.
		isCurrent := nowSecond-s.lastFailure <= min(2*s.failureGap+graceSeconds, hostExpirySeconds)
		if isCurrent && otherAttempts >= minOtherAttempts && s.failureRate >= max(failingRate, 1.5*otherRate) &&
			float64(min(s.attempts, 2*hostMemory))*getDivergence(s.failureRate, otherRate) >= minHostEvidence {
			hosts = append(hosts, toText(s.name))
		}
	}
	slices.Sort(hosts)
	return slices.Compact(hosts)
}

// getDivergence returns the log-likelihood ratio, per attempt, of the failure
// rate observed against the rate expected, which must be above 0 and below 1.
func getDivergence(observed, expected float64) (divergence float64) {
	if observed > 0 {
		divergence += observed * math.Log(observed/expected)
	}
	if observed < 1 {
		divergence += (1 - observed) * math.Log((1-observed)/(1-expected))
	}
	return divergence
}
