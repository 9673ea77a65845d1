package nginx

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"retry-exporter/parsers"
	"retry-exporter/parsers/format"
)

// logFormat is a compiled log_format.
type logFormat struct {
	template *format.Template
	quotes   format.Quotes
	// slotVariables holds the name of each slot's variable, or "".
	slotVariables [slotCount]string
	// attemptListSlot is the slot of the list that has one element per attempt, or 0.
	attemptListSlot int
	pools           map[string]string
}

func compileFormat(s string, o parsers.Options) (parsers.Format, error) {
	text, quotes, err := extractFormatText(s)
	if err != nil {
		return nil, err
	}
	parts, err := tokenizeFormat(text)
	if err != nil {
		return nil, err
	}
	f := &logFormat{quotes: quotes, pools: o.Pools}
	if err := f.assignSlots(parts, o); err != nil {
		return nil, err
	}
	if f.template, err = format.Compile(parts, slotCount, quotes); err != nil {
		return nil, err
	}
	// A client address alone describes no request.
	requestVariables := f.slotVariables
	requestVariables[slotClient], requestVariables[slotForwardedFor] = "", ""
	if requestVariables == [slotCount]string{} {
		return nil, errors.New("the format has no supported request variable, such as $status or $upstream_addr")
	}
	for slot := slotBytesToUpstream; slot >= slotAddr; slot-- {
		if f.hasSlot(slot) {
			f.attemptListSlot = slot
		}
	}
	return f, nil
}

func (f *logFormat) hasSlot(slot int) bool { return f.slotVariables[slot] != "" }

// assignSlots sets the kind of each variable in parts, and assigns one variable to
// each slot.
func (f *logFormat) assignSlots(parts []format.Part, o parsers.Options) error {
	if err := f.assignOptionSlot(parts, o.OriginField, slotOrigin, "origin"); err != nil {
		return err
	}
	if err := f.assignOptionSlot(parts, o.QueueField, slotOriginQueue, "queue"); err != nil {
		return err
	}
	for _, v := range variables {
		needsSlot := v.slot != 0 && (v.slot != slotOrigin || !f.hasSlot(slotPool))
		for i := range parts {
			p := &parts[i]
			if p.Name != v.name || p.Slot != 0 {
				continue
			}
			if format.IsAdjacent(parts, i) {
				if v.slot >= slotAddr && v.slot <= slotProxyQueue || v.slot == slotStatus {
					return fmt.Errorf("variable %s and the adjacent variable need a delimiter", v.name)
				}
				continue
			}
			p.Kind, p.Layout = v.kind, v.layout
			if v.kind == format.Word && i+1 < len(parts) && strings.HasPrefix(parts[i+1].Literal, `"`) && f.quotes == format.Escaped {
				p.Kind = format.Text // The closing quote ends it, and escape=json may write \" inside.
			}
			if i == 0 && v.slot == slotOrigin {
				p.Kind = format.Word // Text would take in a prefix as part of the origin's name.
			}
			if needsSlot && !f.hasSlot(v.slot) {
				p.Slot, f.slotVariables[v.slot] = v.slot, v.name
			}
		}
	}
	return nil
}

// assignOptionSlot assigns slot to the variable that the option value field names.
func (f *logFormat) assignOptionSlot(parts []format.Part, field string, slot int, role string) error {
	if field == "" {
		return nil
	}
	name := normalizeVariable(field)
	i := slices.IndexFunc(parts, func(p format.Part) bool { return p.Name == name })
	if i < 0 {
		return fmt.Errorf("the %s field %s is not in the format", role, name)
	}
	variableIndex := slices.IndexFunc(variables, func(v variable) bool { return v.name == name })
	if variableIndex >= 0 {
		switch defaultSlot := variables[variableIndex].slot; {
		case defaultSlot == slotPool && slot == slotOrigin:
			slot = slotPool
		case defaultSlot == slotClient || defaultSlot == slotForwardedFor: // The option takes precedence.
		case defaultSlot != 0 && defaultSlot != slot:
			return fmt.Errorf("%s cannot be the %s field, since it is already parsed as another field", name, role)
		}
	}
	parts[i].Slot, f.slotVariables[slot] = slot, name
	return nil
}

func (f *logFormat) Signals() parsers.Signals {
	hasSlot, hasAttempts := f.hasSlot, f.attemptListSlot != 0
	hasOutcomes := hasSlot(slotUpstreamStatus) || hasSlot(slotHeaderTime) && hasSlot(slotStatus)
	return parsers.SignalEdgeRequests | parsers.SignalStatus.If(hasSlot(slotStatus)) |
		parsers.SignalOriginName.If(hasSlot(slotPool) || hasSlot(slotOrigin) || hasSlot(slotAddr) && len(f.pools) > 0) |
		parsers.SignalOriginRequests.If(hasSlot(slotStatus) && hasAttempts) |
		parsers.SignalTime.If(hasSlot(slotMsec) || hasSlot(slotTime)) |
		parsers.SignalEdgeLatency.If(hasSlot(slotRequestTime)) |
		(parsers.SignalStale | parsers.SignalExpired).If(hasSlot(slotCache)) |
		parsers.SignalRetries.If(hasAttempts) |
		(parsers.SignalFailures | parsers.SignalExhausted).If(hasOutcomes) |
		parsers.SignalConnectFailures.If(hasOutcomes && (hasSlot(slotConnectTime) || hasSlot(slotBytesToUpstream))) |
		parsers.SignalTimeouts.If(hasOutcomes && hasSlot(slotHeaderTime)) |
		parsers.SignalRetryCause.If(hasSlot(slotUpstreamStatus)) |
		parsers.SignalConnectTime.If(hasSlot(slotConnectTime)) |
		parsers.SignalFirstByte.If(hasSlot(slotHeaderTime)) |
		parsers.SignalQueueTime.If(hasSlot(slotHeaderTime) || hasAttempts && hasSlot(slotOriginQueue)) |
		parsers.SignalAttemptDuration.If(hasSlot(slotDuration)) |
		parsers.SignalAbandoned.If(hasSlot(slotDuration) && hasSlot(slotStatus)) |
		parsers.SignalWaves.If(hasSlot(slotDuration) && hasSlot(slotMsec)) |
		(parsers.SignalNoHealthyHost | parsers.SignalSameHost).If(hasSlot(slotAddr)) |
		parsers.SignalOverflow.If(hasSlot(slotLimitConn)) |
		parsers.SignalRateLimit.If(hasSlot(slotLimitReq)) |
		parsers.SignalRetryBudget.If(hasSlot(slotLimitReq) && hasAttempts) |
		parsers.SignalUnsafeRetries.If((hasSlot(slotRequest) || hasSlot(slotMethod)) && (hasSlot(slotBytesToUpstream) || hasSlot(slotConnectTime))) |
		parsers.SignalFrontRetries.If(hasSlot(slotFrontAttempt) || hasSlot(slotRequestID)) |
		parsers.SignalFrontHedges.If(hasSlot(slotRequestID) && hasSlot(slotMsec) && hasSlot(slotRequestTime))
}

func (f *logFormat) MatchesLine(line []byte) bool {
	d := f.newDecoder()
	return d.Decode(slices.Clone(line), &parsers.Record{}) == nil && d.confirmsLastField()
}

func (f *logFormat) Skeleton() string { return f.template.Skeleton() }

func (f *logFormat) NewDecoder() parsers.Decoder { return f.newDecoder() }

func (f *logFormat) newDecoder() *decoder {
	timeFormat := &isoTimeFormat
	if f.slotVariables[slotTime] == "$time_local" {
		timeFormat = &localTimeFormat
	}
	return &decoder{logFormat: f, matcher: f.template.NewMatcher(), timeParser: timeFormat.NewParser()}
}

func (f *logFormat) NewJoiner(emit func(*parsers.Record)) parsers.Joiner {
	return &joiner{logFormat: f, emit: emit, table: newPoolTable(f.pools)}
}

// Origins returns the pools of the proxy's config, if the format names pools.
func (f *logFormat) Origins() []string {
	if f.hasSlot(slotOrigin) || f.slotVariables[slotPool] != "$proxy_host" {
		return nil
	}
	return slices.Compact(slices.Sorted(maps.Values(f.pools)))
}
