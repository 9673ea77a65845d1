package haproxy

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"time"

	"retry-exporter/parsers"
	"retry-exporter/parsers/format"
)

const (
	// minTruncatedLength is less than what remains of HAProxy's default limit of 1,024 bytes
	// after any syslog header.
	minTruncatedLength = 700
	// maxRetries bounds the attempts of one line.
	maxRetries = 1000
	// maxTimer bounds a timer, in milliseconds, so that a date plus the timers cannot overflow.
	maxTimer = 1 << 36
)

const (
	connectionPattern = `\S+:\S+ \[\d\d/\w{3}/\d{4}[:\d.]+\] `
	// messagePattern matches the start of HAProxy's own messages, a failed handshake, and a
	// connection of a TCP frontend with no log option.
	messagePattern = `\[(?:NOTICE|WARNING|ALERT|DIAG)\] |(?:Backup )?Server \S+/\S+ |(?:backend|proxy|listener) \S+ has no server|` +
		`(?:Proxy|Pausing proxy|Enabling proxy|Stopping (?:frontend|backend|proxy)|Paused proxy|Resumed proxy) \S+|(?:Health|Agent) check for |` +
		`[\w.:-]+/[\w.:-]+ changed its |SPOE: |Connect from \S+ to \S+ \(\S+/TCP\)|` + connectionPattern + `[^\s/]+/\S+: `
	tcpLinePattern = connectionPattern + `\S+ \S+/\S+ -?\d+/-?\d+/\+?\d+ \+?\d+ \S\S `
	// headerPattern lets a message be recognized before any request has shown the log's prefix.
	headerPattern = `^(?:<\d+>|[^"{]{0,200}?(?:[\]Z]:? |haproxy\S*: |- ))?`
)

var (
	messageLine = regexp.MustCompile(headerPattern + `(?:` + messagePattern + `)`)
	tcpLine     = regexp.MustCompile(headerPattern + tcpLinePattern)
	minimalLine = regexp.MustCompile(`Connect from \S+ to \S+ \(\S+/HTTP\)`)

	errNoLogOption = errors.New("the frontend logs only its connections: add option httplog")
	errClient      = errors.New("field %ci: expected an address")
	errStatus      = errors.New("field %ST: expected -1 or a code of three digits")
	errRetries     = fmt.Errorf("field %%rc: expected a count of at most %d", maxRetries)
	errState       = errors.New("field %ts: expected a termination state of 2 or 4 characters")
	errTotalTimer  = errors.New("field %Ta or %Tt: expected a number of milliseconds")
	errDate        = errors.New("the date is not between the years 1970 and 2200")
)

type decoder struct {
	*logFormat
	matchers      []*format.Matcher
	dateParser    format.TimeParser
	hasAcceptDate bool

	// matcher and request hold the current line.
	matcher *format.Matcher
	request
}

// request holds the values of one line. A timer that is not logged, or whose phase did not
// finish, is negative.
type request struct {
	server []byte
	// cause and phase are the first two characters of the termination state, or 0.
	cause, phase   byte
	status         int
	retryCount     int
	isRedispatched bool

	requestTime, queueTime, connectTime, headerTime time.Duration
	// forwardTime is the time from the end of the request's headers to the end of the line.
	forwardTime time.Duration
}

func (d *decoder) Decode(line []byte, r *parsers.Record) error {
	r.Reset()
	if err := d.matchLine(line); err != nil {
		return d.classifyInvalidLine(line, err)
	}
	if err := d.readValues(r); err != nil {
		return d.classifyInvalidLine(line, err)
	}
	if string(d.matcher.Bytes(slotRequest)) == "TCP " { // option tcplog clf
		return parsers.ErrSkipped
	}
	d.readRequestLine(r)
	r.IsEdge = true
	d.fillRecord(r)
	return nil
}

func (d *decoder) matchLine(line []byte) (firstErr error) {
	for i, matcher := range d.matchers {
		if i == len(d.templates) && len(line) < minTruncatedLength {
			break
		}
		err := matcher.Match(line)
		if err == nil {
			d.matcher = matcher
			return nil
		} else if i == 0 {
			firstErr = err
		}
	}
	return firstErr
}

func (d *decoder) classifyInvalidLine(line []byte, err error) error {
	switch {
	case messageLine.Match(line) || d.logsRequests && tcpLine.Match(line):
		return parsers.ErrSkipped
	case minimalLine.Match(line):
		return errNoLogOption
	}
	return err
}

// readValues fills d.request, and the client and times of r.
func (d *decoder) readValues(r *parsers.Record) error {
	m := d.matcher
	if r.Client = m.Text(slotClient); len(r.Client) > 0 && r.Client[0] == '<' { // a syslog priority
		return errClient
	} else if d.clientHasPort {
		r.Client = r.Client[:max(bytes.LastIndexByte(r.Client, ':'), 0)]
	}
	d.server, d.cause, d.phase, d.status = m.Text(slotServer), 0, 0, 0
	if status := m.Num(slotStatus); status != format.Unset {
		if d.status = int(status / 1e9); d.status < -1 || d.status > 999 {
			return errStatus
		}
	}
	if state := m.Bytes(slotState); len(state) == 2 || len(state) == 4 {
		d.cause, d.phase = state[0], state[1]
	} else if !format.IsUnset(state) {
		return errState
	}
	retryCount, hasPlus, isValid := parseMarkedNumber(m.Bytes(slotRetries))
	if !isValid || retryCount > maxRetries {
		return errRetries
	}
	d.retryCount, d.isRedispatched = int(max(retryCount, 0)), hasPlus
	if flag := m.Text(slotRedispatched); flag != nil {
		d.isRedispatched = flag[0] == '1' || flag[0] == 't'
	}
	return d.readTimes(r)
}

// parseMarkedNumber parses an integer that may follow a plus sign. The result is negative if text is unset or negative.
func parseMarkedNumber(text []byte) (n int64, hasPlus, isValid bool) {
	if len(text) == 0 || text[0] == '-' {
		return -1, false, true
	}
	if hasPlus = text[0] == '+'; hasPlus {
		text = text[1:]
	}
	n, isValid = format.ParseNumber(text, format.Int)
	return n, hasPlus, isValid
}

func (d *decoder) readTimer(slot int) time.Duration {
	if n := d.matcher.Num(slot); n >= 0 {
		return time.Duration(n / 1e3) // Num is scaled by 1e9, and the unit is 1 ms.
	}
	return parsers.Absent
}

// readTotalTimer reads a timer that option logasap marks with a plus sign.
func (d *decoder) readTotalTimer(slot int) (_ time.Duration, isValid bool) {
	n, _, isValid := parseMarkedNumber(d.matcher.Bytes(slot))
	if n < 0 {
		return parsers.Absent, isValid
	}
	return time.Duration(n) * time.Millisecond, isValid && n < maxTimer
}

func (d *decoder) readTimes(r *parsers.Record) error {
	d.requestTime, d.queueTime = d.readTimer(slotRequestTimer), d.readTimer(slotQueueTimer)
	d.connectTime, d.headerTime = d.readTimer(slotConnectTimer), d.readTimer(slotHeaderTimer)
	active, isActiveValid := d.readTotalTimer(slotActiveTimer)
	total, isTotalValid := d.readTotalTimer(slotTotalTimer)
	if !isActiveValid || !isTotalValid {
		return errTotalTimer
	}
	d.forwardTime = parsers.Absent
	if active >= 0 {
		r.Edge.Duration, d.forwardTime = active, max(active-max(d.requestTime, 0), 0)
	} else if arrival := d.readTimer(slotArrivalTimer); total >= 0 && arrival >= 0 {
		d.forwardTime = max(total-arrival, 0)
		r.Edge.Duration = d.forwardTime
	}
	if d.status == http.StatusSwitchingProtocols { // An upgraded connection logs its lifetime.
		r.Edge.Duration, d.forwardTime = parsers.Absent, parsers.Absent
	}
	elapsed := active
	if active < 0 || d.hasAcceptDate && total >= 0 {
		elapsed = total
	}
	if elapsed < 0 {
		elapsed = max(d.queueTime, 0) + max(d.connectTime, 0) + max(d.headerTime, 0)
	}
	start, err := d.readStart()
	if start > 0 {
		r.End = start + int64(elapsed)
	}
	return err
}

// readStart returns the line's date in Unix nanoseconds, or 0 if it has none.
func (d *decoder) readStart() (start int64, err error) {
	const maxEpoch = (format.MaxYear - 1970) * 365 * 24 * 3600
	if d.hasSlot(slotDate) {
		var isValid bool
		if start, isValid = d.dateParser.Parse(d.matcher.Bytes(slotDate)); !isValid {
			return 0, errDate
		}
	} else if start = max(d.matcher.Num(slotEpoch), 0); start > maxEpoch {
		return 0, errDate
	} else {
		start *= int64(time.Second)
	}
	if milliseconds := d.matcher.Num(slotMilliseconds); milliseconds > 0 && start > 0 && d.dateFormat.FractionDigits == 0 {
		start += min(milliseconds, 999) * int64(time.Millisecond)
	}
	return start, nil
}

func (d *decoder) readRequestLine(r *parsers.Record) {
	if !d.hasSlot(slotRequest) {
		// The json converter escapes slashes.
		r.Method, r.Path = d.matcher.Text(slotMethod), format.Unescape(d.matcher.Text(slotPath))
		return
	}
	text := d.matcher.Bytes(slotRequest)
	if end := bytes.IndexByte(text, ' '); end >= 0 && text[0] != '<' { // not <BADREQ>
		r.Method, r.Path = text[:end], text[end+1:]
		if end = bytes.IndexByte(r.Path, ' '); end >= 0 {
			r.Path = r.Path[:end]
		}
		if d.skeleton != "" {
			r.Path = format.Unescape(r.Path)
		}
	}
}
