package varnish

import "retry-exporter/parsers"

// finalizeEntry emits the final results of e and of its successors. If expired is
// true, e waits for no further line.
func (j *joiner) finalizeEntry(e *requestEntry, expired bool) {
	for e != nil && e.queue != nil {
		if expired {
			e.predecessorKnown = true
			j.detachPredecessor(e)
		}
		if !e.historyMerged && e.predecessorKnown {
			e.historyMerged = j.mergePredecessor(e)
		}
		if !e.historyMerged && len(e.texts.origin) > 0 {
			j.emitProvisionally(e)
		}
		if e.historyMerged && (expired || len(e.texts.origin) > 0 || e.client != clientNotLogged) {
			e.hasProvisional = false
			if e.isComplete() && (!e.failed || e.client == clientResponded || expired && e.successor == nil) {
				e.endFetch()
			}
			j.emitPending(e)
		}
		successor, isComplete := e.successor, e.isComplete()
		j.requeueEntry(e, expired)
		if !isComplete {
			j.requeueRestart(successor)
			return
		}
		e, expired = successor, false
	}
}

// detachPredecessor stops waiting for the transaction that e is a restart of.
func (j *joiner) detachPredecessor(e *requestEntry) {
	if predecessor := e.predecessor; predecessor != nil {
		predecessor.successor, e.predecessor = nil, nil
		j.finalizeEntry(predecessor, true)
	}
}

// isComplete reports whether the entry's attempts are all known.
func (e *requestEntry) isComplete() bool { return e.historyMerged && e.fetch >= fetchEnded }

func (e *requestEntry) hasPending() bool {
	return len(e.pending.Attempts)+len(e.pending.Rejections)+len(e.pending.Fetches)+len(e.pending.LateRetries) > 0
}

// mergePredecessor merges the attempt history from before a restart into e. It returns
// false if a required line has not arrived.
func (j *joiner) mergePredecessor(e *requestEntry) bool {
	predecessor := e.predecessor
	if predecessor == nil {
		return true
	}
	if !predecessor.isComplete() || e.fetch == fetchNotLogged {
		return false
	}
	if predecessor.failed {
		if pending := e.pending.Attempts; len(pending) > 0 && !pending[0].Retry {
			predecessor.history.markRetry(&pending[0], e.unsafeToRetry)
		} else if e.hasProvisional {
			predecessor.history.markRetry(&e.provisionalAttempt, e.unsafeToRetry)
			e.pending.LateRetries = append(e.pending.LateRetries, e.provisionalAttempt)
		}
		if e.fetch == fetchNone {
			e.failed, e.outOfRetries, e.pending.End = true, predecessor.outOfRetries, predecessor.pending.End
			e.texts, predecessor.texts = predecessor.texts, e.texts
		}
		e.history.prependHistory(&predecessor.history)
	}
	j.emitPending(predecessor)
	j.removeEntry(predecessor)
	return true
}

// hasUncountedFetch reports whether there is a fetch to count. A fetch with only
// rejections has no attempts, and can still exhaust its retries.
func (e *requestEntry) hasUncountedFetch() bool {
	return !e.history.counted && (e.history.attemptCount > 0 || e.outOfRetries)
}

// endFetch counts the fetch, once.
func (e *requestEntry) endFetch() {
	h := &e.history
	if e.hasUncountedFetch() {
		exhausted := e.outOfRetries || h.retried && h.outcome.Failure != parsers.NoFailure
		e.pending.Fetches = append(e.pending.Fetches, parsers.Fetch{Attempts: h.attemptCount, Exhausted: exhausted})
		h.counted = true
	}
}

// emitPending emits e.pending, unless it is empty.
func (j *joiner) emitPending(e *requestEntry) {
	if !e.hasPending() {
		return
	}
	// The origin is fixed now, so that later retries have the same origin as this
	// attempt.
	e.setOriginIfEmpty(e.texts.fallbackOrigin)
	e.setOriginIfEmpty(unknownOrigin)
	r := &e.pending
	r.Origin, r.Method, r.Path, r.Client = e.texts.origin, e.texts.method, e.texts.path, e.texts.client
	j.emit(r)
	r.Attempts, r.Rejections, r.Fetches, r.LateRetries = r.Attempts[:0], r.Rejections[:0], r.Fetches[:0], r.LateRetries[:0]
	if !e.hasProvisional {
		e.hostBuffer = e.hostBuffer[:0]
	}
}

// emitProvisionally emits the attempts of e before it is known whether they follow a
// restart, and stores the first so that it can be reported as a late retry.
func (j *joiner) emitProvisionally(e *requestEntry) {
	if pending := e.pending.Attempts; len(pending) > 0 && !pending[0].Retry {
		e.provisionalAttempt, e.hasProvisional = pending[0], true
	}
	j.emitPending(e)
}

// requeueEntry moves e to the queue for its state, or removes it.
func (j *joiner) requeueEntry(e *requestEntry, expired bool) {
	switch {
	case e.hasPending() || !e.historyMerged && e.fetch != fetchNotLogged && e.fetch != fetchNone:
		e.enqueue(&j.waiting)
	case e.isComplete() && e.client == clientResponded && e.successor == nil:
		j.removeEntry(e)
	case e.awaitsLaterAttempt():
		e.enqueue(&j.retained)
	case expired:
		j.removeEntry(e)
	default:
		e.enqueue(&j.waiting)
	}
}

// requeueRestart requeues e, the successor of an incomplete entry, unless it is nil.
func (j *joiner) requeueRestart(e *requestEntry) {
	if e != nil {
		j.requeueEntry(e, false)
	}
}

// awaitsLaterAttempt reports whether the entry is needed for a line that is logged
// only when a further attempt ends.
func (e *requestEntry) awaitsLaterAttempt() bool {
	return e.fetch == fetchRetrying || e.predecessor != nil || e.successor != nil ||
		e.subrequest && e.client == clientNotLogged || e.failed && !e.hasUncountedFetch()
}

// evictEntry emits the pending results of e and removes it, in any state.
func (j *joiner) evictEntry(e *requestEntry) {
	successor := e.successor
	j.detachPredecessor(e)
	if e.fetch >= fetchEnded {
		e.endFetch()
	}
	j.emitPending(e)
	j.removeEntry(e)
	j.finalizeEntry(successor, false)
}
