package varnish

import (
	"encoding/json/jsontext"
	"fmt"

	"retry-exporter/parsers"
)

// storedEntry is a requestEntry in a checkpoint.
type storedEntry struct {
	Entry requestEntry `json:"entry"`
	// Retained selects the entry's queue.
	Retained bool `json:"retained"`
	// Successor is the index of the successor plus 1, or 0.
	Successor int `json:"successor"`
}

func (j *joiner) bindState(entries *[]storedEntry) parsers.StoredFields {
	return parsers.StoredFields{
		parsers.BindField("clock", &j.clock),
		parsers.BindField("latest_log_time", &j.latestLogTime),
		parsers.BindField("entries", entries),
	}
}

func (j *joiner) SaveState(redactPath parsers.RedactPathFunc) ([]byte, error) {
	return j.bindState(new(j.copyEntries(redactPath))).Marshal()
}

func (j *joiner) RestoreState(state []byte) error {
	var entries []storedEntry
	if err := j.bindState(&entries).Unmarshal(state); err != nil {
		return err
	}
	return j.restoreEntries(entries)
}

// copyEntries returns the entries in the order of their queues.
func (j *joiner) copyEntries(redactPath parsers.RedactPathFunc) []storedEntry {
	entries := make([]storedEntry, 0, j.waiting.length+j.retained.length)
	successorNumbers := map[*requestEntry]int{}
	for _, head := range []*requestEntry{j.waiting.head, j.retained.head} {
		for e := head; e != nil; e = e.next {
			entries = append(entries, storedEntry{Entry: *e, Retained: e.queue == &j.retained})
			if e.predecessor != nil {
				successorNumbers[e] = len(entries)
			}
		}
	}
	for i := range entries {
		e := &entries[i].Entry
		entries[i].Successor, e.texts.path = successorNumbers[e.successor], redactPath(e.texts.path)
		if !e.hasProvisional {
			e.provisionalAttempt = parsers.Attempt{}
		}
	}
	return entries
}

func (j *joiner) restoreEntries(entries []storedEntry) error {
	for i := range entries {
		stored, queue := &entries[i], &j.waiting
		e := &stored.Entry
		if stored.Retained {
			queue = &j.retained
		}
		waitStart := e.waitStart
		e.enqueue(queue)
		e.waitStart, e.pending.Edge.Duration = waitStart, parsers.Absent
		if e.id != 0 {
			j.byID[e.id] = e
		}
		j.setLastBackendID(e, e.lastBackendID)
		if stored.Successor < 0 || stored.Successor > len(entries) {
			return fmt.Errorf("successor %d is out of range", stored.Successor)
		}
		if stored.Successor > 0 {
			e.successor = &entries[stored.Successor-1].Entry
			e.successor.predecessor = e
		}
	}
	return nil
}

func (e *requestEntry) bindFields() parsers.StoredFields {
	h := &e.history
	return append(e.texts.bindFields(),
		parsers.BindField("id", &e.id),
		parsers.BindField("last_backend_id", &e.lastBackendID),
		parsers.BindField("client_state", &e.client),
		parsers.BindField("fetch_state", &e.fetch),
		parsers.BindField("predecessor_known", &e.predecessorKnown),
		parsers.BindField("history_merged", &e.historyMerged),
		parsers.BindField("subrequest", &e.subrequest),
		parsers.BindField("failed", &e.failed),
		parsers.BindField("out_of_retries", &e.outOfRetries),
		parsers.BindField("unsafe_to_retry", &e.unsafeToRetry),
		parsers.BindField("attempt_count", &h.attemptCount),
		parsers.BindField("last_outcome", &h.outcome),
		parsers.BindField("last_end", &h.end),
		parsers.BindField("last_host", &h.host),
		parsers.BindField("no_retry_header", &h.hasNoRetryHeader),
		parsers.BindField("delivered", &h.delivered),
		parsers.BindField("retried", &h.retried),
		parsers.BindField("counted", &h.counted),
		parsers.BindField("end", &e.pending.End),
		parsers.BindField("attempts", &e.pending.Attempts),
		parsers.BindField("rejections", &e.pending.Rejections),
		parsers.BindField("fetches", &e.pending.Fetches),
		parsers.BindField("late_retries", &e.pending.LateRetries),
		parsers.BindField("provisional_attempt", &e.provisionalAttempt),
		parsers.BindField("has_provisional", &e.hasProvisional),
		parsers.BindField("wait_start", &e.waitStart),
	)
}

func (e *requestEntry) MarshalJSONTo(encoder *jsontext.Encoder) error {
	return e.bindFields().MarshalJSONTo(encoder)
}

func (e *requestEntry) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	return e.bindFields().UnmarshalJSONFrom(decoder)
}

// bindFields leaves out the client and the request id. The caller redacts the path.
func (t *textFields) bindFields() parsers.StoredFields {
	return parsers.StoredFields{
		parsers.BindField("origin", &t.origin),
		parsers.BindField("fallback_origin", &t.fallbackOrigin),
		parsers.BindField("method", &t.method),
		parsers.BindField("route", &t.path),
	}
}

func (a *assembler) bindState(entries *[]storedEntry, transactions *[]openTransaction) parsers.StoredFields {
	return append(a.joiner.bindState(entries),
		parsers.BindField("logs_pool", &a.logsPool),
		parsers.BindField("group_id", &a.groupID),
		parsers.BindField("begin_count", &a.beginCount),
		parsers.BindField("transactions", transactions),
	)
}

func (a *assembler) SaveState(redactPath parsers.RedactPathFunc) ([]byte, error) {
	var transactions []openTransaction
	if a.current != nil {
		transactions = append(transactions, *a.current)
	}
	for _, t := range a.open {
		transactions = append(transactions, *t)
	}
	for i := range transactions {
		transactions[i].path = redactPath(transactions[i].path)
	}
	return a.bindState(new(a.copyEntries(redactPath)), &transactions).Marshal()
}

func (a *assembler) RestoreState(state []byte) error {
	var entries []storedEntry
	var transactions []openTransaction
	if err := a.bindState(&entries, &transactions).Unmarshal(state); err != nil {
		return err
	}
	for i := range transactions {
		a.open[transactions[i].id] = &transactions[i]
	}
	return a.restoreEntries(entries)
}

func (t *openTransaction) bindFields() parsers.StoredFields {
	first, resend := &t.backendRequests[0], &t.backendRequests[1]
	return append(t.textFields.bindFields(),
		parsers.BindField("id", &t.id),
		parsers.BindField("parent_id", &t.parentID),
		parsers.BindField("restart_id", &t.restartID),
		parsers.BindField("sequence_number", &t.sequenceNumber),
		parsers.BindField("kind", &t.kind),
		parsers.BindField("link", &t.link),
		parsers.BindField("flags", &t.flags),
		parsers.BindField("status", &t.status),
		parsers.BindField("offsets", &t.offsets),
		parsers.BindField("base_time", &t.baseTime),
		parsers.BindField("handling", &t.handling),
		parsers.BindField("hit", &t.hit),
		parsers.BindField("stale", &t.stale),
		parsers.BindField("waited", &t.waited),
		parsers.BindField("reset", &t.reset),
		parsers.BindField("front_attempt", &t.frontAttempt),
		parsers.BindField("idempotency_header", &t.hasIdempotencyHeader),
		parsers.BindField("budget_denied", &t.budgetDenied),
		parsers.BindField("resent", &t.resent),
		parsers.BindField("backend", &first.backend),
		parsers.BindField("opened", &first.opened),
		parsers.BindField("fetch_error", &first.fetchError),
		parsers.BindField("resend_backend", &resend.backend),
		parsers.BindField("resend_opened", &resend.opened),
		parsers.BindField("resend_fetch_error", &resend.fetchError),
		parsers.BindField("resend_offset", &t.resendOffset),
		parsers.BindField("origin_status", &t.originStatus),
		parsers.BindField("queue_time", &t.queueTime),
	)
}

func (t *openTransaction) MarshalJSONTo(encoder *jsontext.Encoder) error {
	return t.bindFields().MarshalJSONTo(encoder)
}

func (t *openTransaction) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	return t.bindFields().UnmarshalJSONFrom(decoder)
}
