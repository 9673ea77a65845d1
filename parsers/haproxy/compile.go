package haproxy

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"retry-exporter/parsers"
	"retry-exporter/parsers/format"
)

// logFormat is a compiled log-format.
type logFormat struct {
	// templates are tried in order. truncatedTemplates are for a line that HAProxy cut short.
	templates, truncatedTemplates []*format.Template
	// text is the format without config quoting.
	text, skeleton string
	// slotNames holds the name of each slot's item, or "".
	slotNames  [slotCount]string
	date       *dateField
	dateFormat format.TimeFormat
	// clientHasPort is true if the client's slot holds %ci:%cp.
	clientHasPort bool
	// showsRedispatch is true if a line says whether a retry went to another server.
	showsRedispatch bool
	// logsRequests is false for a format that is meant for TCP connections.
	logsRequests bool
	policies     map[string]parsers.PoolPolicy
}

func compileFormat(text string, o parsers.Options) (parsers.Format, error) {
	text, err := extractFormatText(text)
	if err != nil {
		return nil, err
	}
	items, isEncoded, err := tokenizeFormat(text)
	if err != nil {
		return nil, err
	}
	f := &logFormat{text: text, policies: o.PoolPolicies}
	items = f.mergeClientPort(items)
	if err := f.assignSlots(items, o); err != nil {
		return nil, err
	}
	if !f.hasSlot(slotStatus) && !f.hasSlot(slotRetries) && !f.hasSlot(slotBackend) {
		return nil, errors.New("the format has none of %ST, %rc and %b")
	}
	f.showsRedispatch = f.hasSlot(slotRedispatched) || f.slotNames[slotRetries] == "%rc" && !isEncoded
	f.logsRequests = f.hasSlot(slotStatus) || f.hasSlot(slotRequest) || f.hasSlot(slotHeaderTimer)
	if f.date != nil {
		f.dateFormat = f.date.compileTimeFormat()
	}
	return f, f.compileTemplates(items)
}

func (f *logFormat) hasSlot(slot int) bool { return f.slotNames[slot] != "" }

// mergeClientPort makes %ci:%cp one item, since an IPv6 address has colons of its own.
func (f *logFormat) mergeClientPort(items []item) []item {
	i := slices.IndexFunc(items, func(it item) bool { return it.defaultSlot == slotClient })
	if f.clientHasPort = i >= 0 && i+2 < len(items) && !items[i].isQuoted && items[i+1].literal == ":" && items[i+2].name == "%cp"; f.clientHasPort {
		return slices.Delete(items, i+1, i+3)
	}
	return items
}

// assignSlots gives each slot to the first item that can fill it.
func (f *logFormat) assignSlots(items []item, o parsers.Options) error {
	for _, option := range []struct {
		name, role string
		slot       int
	}{{o.OriginField, "origin", slotOrigin}, {o.QueueField, "queue", slotOriginQueue}} {
		name := "%" + strings.TrimPrefix(option.name, "%")
		i := slices.IndexFunc(items, func(it item) bool { return it.name == name || it.name == "%["+option.name+"]" })
		switch {
		case option.name == "" || option.slot == slotOrigin && i >= 0 && items[i].defaultSlot == slotBackend:
		case i < 0:
			return fmt.Errorf("the %s field %s is not in the format", option.role, name)
		case items[i].isOptional || items[i].slot != 0 || items[i].defaultSlot != 0 && items[i].defaultSlot != slotFrontend:
			return fmt.Errorf("%s cannot be the %s field, since it is a list or is already parsed as another field", name, option.role)
		default:
			items[i].slot, f.slotNames[option.slot] = option.slot, items[i].name
		}
	}
	for i := range items {
		it := &items[i]
		isAdjacent := i > 0 && items[i-1].name != "" || i+1 < len(items) && items[i+1].name != ""
		switch {
		case it.isHex && it.isNumber && it.defaultSlot >= slotDate:
			it.kind = format.Word
		case it.defaultSlot == 0 || it.slot != 0 || f.hasSlot(it.defaultSlot):
		case !isAdjacent || it.defaultSlot == slotPath && i+1 < len(items) && items[i+1].name == "%HQ":
			if it.slot, f.slotNames[it.defaultSlot] = it.defaultSlot, it.name; it.date != nil {
				f.date = it.date
			}
		case it.defaultSlot < slotDate:
			return fmt.Errorf("%s and the adjacent field need a delimiter", it.name)
		}
	}
	return nil
}

func (f *logFormat) Signals() parsers.Signals {
	has := f.hasSlot
	hasState := has(slotState)
	// %rc alone cannot show whether the request was sent at all.
	hasAttempts := has(slotServer) || hasState || has(slotConnectTimer)
	hasRetries := hasAttempts && has(slotRetries)
	hasOutcomes := hasAttempts && has(slotStatus) && (hasState || has(slotHeaderTimer))
	hasLatency := has(slotActiveTimer) || has(slotTotalTimer) && has(slotArrivalTimer)
	hasDurations := hasLatency && hasRetries
	return parsers.SignalEdgeRequests | (parsers.SignalStatus | parsers.SignalRateLimit.If(hasAttempts)).If(has(slotStatus)) |
		parsers.SignalOriginName.If(has(slotBackend) || has(slotOrigin)) |
		parsers.SignalOriginRequests.If(hasAttempts && has(slotStatus)) |
		parsers.SignalTime.If(has(slotDate) || has(slotEpoch)) |
		parsers.SignalEdgeLatency.If(hasLatency) |
		parsers.SignalRetries.If(hasRetries) |
		(parsers.SignalFailures | parsers.SignalExhausted | parsers.SignalTimeouts).If(hasOutcomes && hasRetries) |
		parsers.SignalConnectFailures.If(hasOutcomes && hasRetries && (hasState || has(slotConnectTimer))) |
		parsers.SignalConnectTime.If(hasRetries && has(slotConnectTimer)) |
		parsers.SignalFirstByte.If(hasAttempts && has(slotHeaderTimer)) |
		parsers.SignalQueueTime.If(hasAttempts && (has(slotHeaderTimer) || has(slotOriginQueue))) |
		(parsers.SignalAttemptDuration | parsers.SignalAbandoned.If(hasOutcomes) | parsers.SignalWaves.If(f.hasMilliseconds())).If(hasDurations) |
		(parsers.SignalNoHealthyHost.If(has(slotServer)) | parsers.SignalOverflow).If(hasState) |
		parsers.SignalSameHost.If(hasRetries && f.showsRedispatch) |
		parsers.SignalUnsafeRetries.If(hasRetries && has(slotBackend) && len(f.policies) > 0 && (has(slotRequest) || has(slotMethod)))
}

func (f *logFormat) hasMilliseconds() bool {
	return f.dateFormat.FractionDigits > 0 || f.hasSlot(slotMilliseconds) && (f.hasSlot(slotDate) || f.hasSlot(slotEpoch))
}

var tlsSuffixPattern = regexp.MustCompile(`" (?:[-\w]+/){4}[-\w]+ \S+/\S+/\S+$`)

// MatchesLine also checks the client's address. The decoder ignores all text after the last field
// that it reads, so httplog and httpslog differ only here.
func (f *logFormat) MatchesLine(line []byte) bool {
	var r parsers.Record
	if f.NewDecoder().Decode(slices.Clone(line), &r) != nil {
		return false
	}
	if _, err := netip.ParseAddr(string(r.Client)); err != nil && !format.IsUnset(r.Client) && string(r.Client) != "unix" {
		return false
	}
	return f.text != HTTPLog && f.text != HTTPSLog || tlsSuffixPattern.Match(line) == (f.text == HTTPSLog)
}

func (f *logFormat) Skeleton() string { return f.skeleton }

func (f *logFormat) NewDecoder() parsers.Decoder {
	d := &decoder{logFormat: f, dateParser: f.dateFormat.NewParser()}
	for _, template := range slices.Concat(f.templates, f.truncatedTemplates) {
		d.matchers = append(d.matchers, template.NewMatcher())
	}
	// %Tt and %Tq start at the accept date, and %Ta and %TR at the request date.
	d.hasAcceptDate = !cmp.Or(f.date, &dateField{}).isRequestDate
	return d
}

func (f *logFormat) NewJoiner(emit func(*parsers.Record)) parsers.Joiner { return joiner(emit) }

// Origins returns the backends of the proxy's config, if the format names backends.
func (f *logFormat) Origins() []string {
	if f.hasSlot(slotOrigin) || !f.hasSlot(slotBackend) {
		return nil
	}
	return slices.Sorted(maps.Keys(f.policies))
}

// joiner emits each record at once, since one line describes a whole request.
type joiner func(*parsers.Record)

func (emit joiner) Join(r *parsers.Record) error {
	emit(r)
	return nil
}

func (joiner) Advance(int64)          {}
func (joiner) Flush()                 {}
func (joiner) TakeEvictionCount() int { return 0 }

func (joiner) SaveState(parsers.RedactPathFunc) ([]byte, error) {
	return parsers.StoredFields{}.Marshal()
}

func (joiner) RestoreState(state []byte) error { return parsers.StoredFields{}.Unmarshal(state) }
