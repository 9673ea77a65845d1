package envoy

import (
	"encoding/json/jsontext"
	"errors"
	"slices"

	"retry-exporter/parsers"
)

func (j *requestJoiner) bindState() parsers.StoredFields {
	return parsers.StoredFields{
		parsers.BindField("attempt_lines", &j.attemptLineCount),
		parsers.BindField("has_request_line", &j.hasRequestLine),
	}
}

func (j *requestJoiner) SaveState(parsers.RedactPathFunc) ([]byte, error) {
	return j.bindState().Marshal()
}

func (j *requestJoiner) RestoreState(state []byte) error { return j.bindState().Unmarshal(state) }

// storedFetch is an openFetch in a checkpoint. It has no client.
type storedFetch struct {
	History   fetchHistory  `json:"history"`
	Origin    []byte        `json:"origin"`
	Method    []byte        `json:"method"`
	Route     []byte        `json:"route"`
	Pending   []attemptLine `json:"pending"`
	Hosts     []byte        `json:"hosts"`
	WaitStart int64         `json:"wait_start"`
}

func (j *attemptJoiner) bindState(open *[]storedFetch, closed *[]*fetchHistory) parsers.StoredFields {
	return parsers.StoredFields{
		parsers.BindField("now", &j.now),
		parsers.BindField("retry_timeout", &j.retryTimeout),
		parsers.BindField("open", open),
		parsers.BindField("closed", closed),
	}
}

func (j *attemptJoiner) SaveState(redactPath parsers.RedactPathFunc) ([]byte, error) {
	var open []storedFetch
	for _, f := range j.open {
		open = append(open, storedFetch{f.fetchHistory, f.texts.origin, f.texts.method, redactPath(f.texts.path), f.pending, f.hostBuffer, f.waitStart})
	}
	closed := append(j.failed.listFetches(j.now), j.succeeded.listFetches(j.now)...)
	return j.bindState(&open, &closed).Marshal()
}

func (j *attemptJoiner) RestoreState(state []byte) error {
	var open []storedFetch
	var closed []*fetchHistory
	if err := j.bindState(&open, &closed).Unmarshal(state); err != nil {
		return err
	}
	for _, f := range open {
		if slices.ContainsFunc(f.Pending, func(t attemptLine) bool { return t.hostStart > t.hostEnd || int(t.hostEnd) > len(f.Hosts) }) {
			return errors.New("a pending attempt's host is out of range")
		}
		j.open[f.History.key] = &openFetch{fetchHistory: f.History, pending: f.Pending, hostBuffer: f.Hosts, waitStart: f.WaitStart,
			texts: requestTexts{origin: f.Origin, method: f.Method, path: f.Route}}
	}
	for _, h := range closed {
		if h != nil {
			j.cacheClosedFetch(h)
		}
	}
	return nil
}

func (h *fetchHistory) bindFields() parsers.StoredFields {
	return parsers.StoredFields{
		parsers.BindField("key", &h.key),
		parsers.BindField("last", &h.last),
		parsers.BindField("final", &h.final),
		parsers.BindField("lines", &h.lineCount),
		parsers.BindField("max_attempt_number", &h.maxAttemptNumber),
		parsers.BindField("attempts", &h.attemptCount),
		parsers.BindField("has_first_attempt", &h.hasFirstAttempt),
		parsers.BindField("delivered", &h.delivered),
		parsers.BindField("result_emitted", &h.resultEmitted),
	}
}

func (h *fetchHistory) MarshalJSONTo(e *jsontext.Encoder) error {
	return h.bindFields().MarshalJSONTo(e)
}

func (h *fetchHistory) UnmarshalJSONFrom(d *jsontext.Decoder) error {
	return h.bindFields().UnmarshalJSONFrom(d)
}

func (t *attemptLine) bindFields() parsers.StoredFields {
	return parsers.StoredFields{
		parsers.BindField("outcome", &t.outcome),
		parsers.BindField("end", &t.end),
		parsers.BindField("duration", &t.duration),
		parsers.BindField("first_byte", &t.firstByte),
		parsers.BindField("queue", &t.queue),
		parsers.BindField("host_hash", &t.hostHash),
		parsers.BindField("host_start", &t.hostStart),
		parsers.BindField("host_end", &t.hostEnd),
		parsers.BindField("attempt_number", &t.attemptNumber),
		parsers.BindField("status", &t.status),
		parsers.BindField("rejected", &t.rejected),
		parsers.BindField("no_retry_header", &t.hasNoRetryHeader),
		parsers.BindField("unsafe_to_retry", &t.isUnsafeToRetry),
	}
}

func (t *attemptLine) MarshalJSONTo(e *jsontext.Encoder) error {
	return t.bindFields().MarshalJSONTo(e)
}

func (t *attemptLine) UnmarshalJSONFrom(d *jsontext.Decoder) error {
	return t.bindFields().UnmarshalJSONFrom(d)
}
