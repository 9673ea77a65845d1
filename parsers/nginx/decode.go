package nginx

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

// processMessage matches the non-request lines of a container's log: the error log,
// ingress-nginx's controller, banner and TCP and UDP services, and the image's start-up scripts.
var processMessage = regexp.MustCompile(`^(?:\d{4}/\d\d/\d\d \d\d:\d\d:\d\d \[[a-z]+\] |nginx: (?:\[[a-z]+\]|the configuration|configuration) |[IWEF]\d{4} \d\d:\d\d:\d\d\.\d+ |` +
	`[\w/.-]+\.(?:env)?sh: |-{20,}$|NGINX Ingress controller|\s+(?:Release|Build|Repository|nginx version): |` +
	`\[?[\d.:a-f]+\]? \[[^\]]+\] (?:TCP|UDP) \d{3} )`)

var (
	errStatus = errors.New("field $status: expected a code of three digits")
	errCache  = errors.New("field $upstream_cache_status: expected HIT, MISS, EXPIRED, STALE, UPDATING, REVALIDATED or BYPASS")
)

type decoder struct {
	*logFormat
	matcher    *format.Matcher
	timeParser format.TimeParser
}

func (d *decoder) Decode(line []byte, r *parsers.Record) error {
	r.Reset()
	m := d.matcher
	if err := m.Match(line); err != nil {
		if processMessage.Match(line) {
			return parsers.ErrSkipped
		}
		return err
	}
	if err := d.readTime(r); err != nil {
		return err
	}
	if err := d.readEdge(&r.Edge); err != nil {
		return err
	}
	d.readRequest(r)
	if d.hasSlot(slotClient) {
		r.Client = m.Text(slotClient)
	} else if d.hasSlot(slotForwardedFor) {
		r.Client = format.ParseFirstAddress(m.Text(slotForwardedFor))
	}
	r.Origin = d.originName(slotOrigin)
	link := r.Link[poolLink]()
	if *link = (poolLink{pool: d.originName(slotPool)}); !d.hasSlot(slotOrigin) {
		r.Origin = link.pool
	}
	if d.attemptListSlot != 0 {
		d.readAttempts(r, link)
		d.nameUnixOrigin(r, link)
	}
	if r.Edge.Status == http.StatusOK && (d.hasSlot(slotGRPCTrailer) || d.hasSlot(slotGRPCHeader)) {
		d.readGRPCStatus(r)
	}
	d.readLimits(r)
	r.IsEdge = !d.isSubrequest(r)
	return nil
}

func (d *decoder) readTime(r *parsers.Record) error {
	switch {
	case d.hasSlot(slotMsec):
		r.End = max(d.matcher.Num(slotMsec), 0)
	case d.hasSlot(slotTime):
		var ok bool
		if r.End, ok = d.timeParser.Parse(d.matcher.Bytes(slotTime)); !ok {
			// Users and log shippers add a fraction to $time_iso8601.
			if t := new(time.Time); t.UnmarshalText(d.matcher.Bytes(slotTime)) == nil && t.Unix() > 0 && t.Year() <= format.MaxYear {
				r.End = t.UnixNano()
				return nil
			}
			return fmt.Errorf("field %s: expected a time between the years 1970 and 2200", d.slotVariables[slotTime])
		}
	}
	return nil
}

func (d *decoder) readEdge(e *parsers.Edge) error {
	m := d.matcher
	if d.hasSlot(slotStatus) {
		status := m.Num(slotStatus)
		if status < 0 || status > 999 {
			return errStatus
		}
		e.Status = int(status)
		// A client that disconnects during a cacheable fetch is logged with the origin's
		// status and 0 bytes sent.
		e.Aborted = status == 499 || status == 0 || status < 400 && m.Num(slotBytesSent) == 0
	}
	// An upgraded connection logs its lifetime, which is not a latency.
	if requestTime := m.Num(slotRequestTime); requestTime >= 0 && e.Status != 101 {
		e.Duration = time.Duration(requestTime)
	}
	if header := m.Text(slotFrontAttempt); header != nil {
		if n, ok := format.ParseNumber(header, format.Int); ok {
			e.FrontAttempt = int(min(n, 1000))
		}
	}
	e.ID = m.Text(slotRequestID)

	var isValid bool
	if e.Cache, isValid = parseCacheResult(m.Text(slotCache)); !isValid {
		if e.Cache, isValid = parseCacheResult(bytes.ToUpper(m.Text(slotCache))); !isValid {
			return errCache
		}
	}
	return nil
}

func parseCacheResult(status []byte) (parsers.CacheResult, bool) {
	switch string(status) {
	case "HIT":
		return parsers.CacheHit, true
	case "MISS":
		return parsers.CacheMiss, true
	case "STALE", "UPDATING":
		return parsers.CacheStale, true
	case "EXPIRED", "REVALIDATED":
		return parsers.CacheExpired, true
	case "BYPASS":
		return parsers.CacheBypass, true
	}
	return parsers.NoCacheResult, len(status) == 0
}

// readRequest prefers $request: after an error_page, $request_method is GET and $uri
// is the error page.
func (d *decoder) readRequest(r *parsers.Record) {
	if !d.hasSlot(slotRequest) {
		r.Method, r.Path = d.matcher.Text(slotMethod), d.matcher.Text(slotPath)
		return
	}
	request := d.matcher.Bytes(slotRequest)
	if i := bytes.IndexByte(request, ' '); i >= 0 {
		r.Method, r.Path = request[:i], request[i+1:]
		if i = bytes.IndexByte(r.Path, ' '); i >= 0 {
			r.Path = r.Path[:i]
		}
	}
}

// originName returns the pool or origin in slot, normalized as a label value.
func (d *decoder) originName(slot int) []byte {
	name := d.matcher.Text(slot)
	if name == nil {
		return nil
	}
	if d.quotes == format.Escaped {
		name = format.Unescape(name)
	}
	if d.slotVariables[slot] == "$host" || d.slotVariables[slot] == "$http_host" {
		if name = format.NormalizeHost(name); len(name) == 0 { // The value is only a port.
			return nil
		}
	}
	return name
}

// readGRPCStatus replaces status 200 with the HTTP equivalent of the gRPC status, which is
// in a trailer, or in a header if the call failed before its first message.
func (d *decoder) readGRPCStatus(r *parsers.Record) {
	status := max(parsers.ConvertGRPCStatus(d.matcher.Text(slotGRPCTrailer)), parsers.ConvertGRPCStatus(d.matcher.Text(slotGRPCHeader)))
	if status <= http.StatusOK {
		return
	}
	r.Edge.Status = status
	if n := len(r.Attempts); n > 0 && r.Attempts[n-1].Outcome == (parsers.Outcome{Status: http.StatusOK}) {
		outcome := &r.Attempts[n-1].Outcome
		if outcome.Status = uint16(status); status >= http.StatusInternalServerError {
			outcome.Failure = parsers.FailedStatus
		}
	}
}

// readLimits records a rejection by limit_req or limit_conn. Nginx has no retry
// budget, but a limit_req on the retry location acts as one.
func (d *decoder) readLimits(r *parsers.Record) {
	if string(d.matcher.Bytes(slotLimitReq)) == "REJECTED" {
		reason := parsers.RateLimit
		if n := len(r.Attempts); n > 0 && isRetryableOutcome(r.Attempts[n-1].Outcome) {
			reason = parsers.RetryBudget
		}
		r.Rejections = append(r.Rejections, parsers.Rejection{Reason: reason})
	}
	if string(d.matcher.Bytes(slotLimitConn)) == "REJECTED" {
		r.Rejections = append(r.Rejections, parsers.Rejection{Reason: parsers.Overflow})
	}
}

// isSubrequest recognises the lines that log_subrequest adds. They have no
// request length, and neither has a request that Nginx could not parse.
func (d *decoder) isSubrequest(r *parsers.Record) bool {
	if d.matcher.Num(slotRequestLength) != 0 {
		return false
	}
	switch r.Edge.Status {
	case 400, 408, 414, 505:
		return len(r.Attempts) > 0
	}
	return true
}
