package haproxy

import (
	"regexp"
	"strings"
	"time"

	"retry-exporter/parsers/format"
)

// The slots of the fields that are read.
const (
	slotRetries = 1 + iota
	slotRedispatched
	slotBackend
	slotServer
	slotState
	slotStatus
	slotOrigin
	slotOriginQueue
	// The timers, in milliseconds.
	slotRequestTimer // %TR
	slotQueueTimer   // %Tw
	slotConnectTimer // %Tc
	slotHeaderTimer  // %Tr
	slotActiveTimer  // %Ta
	slotTotalTimer   // %Tt, which also has the handshake and the idle time
	slotArrivalTimer // %Tq, which is %TR with the handshake and the idle time
	slotDate
	slotEpoch
	slotMilliseconds
	slotFrontend
	// A line that HAProxy truncated may lack the fields from here on.
	slotClient
	slotRequest
	slotMethod
	slotPath
	slotCount
)

// field describes an alias or a sample fetch.
type field struct {
	defaultSlot int
	// isNumber marks a value that JSON encoding does not quote, and isUnquotable one that +Q does not.
	isNumber, isUnquotable bool
	// isOptional marks captured headers, for which nothing is written if the frontend captures none.
	isOptional, isList bool
	kind               format.Kind
	date               *dateField
}

// dateField describes a timestamp.
type dateField struct {
	pattern string
	isUTC   bool
	// isRequestDate is false for the accept date, which precedes the handshake and the idle time.
	isRequestDate bool
}

func (d *dateField) compileTimeFormat() format.TimeFormat {
	if d.isUTC {
		return format.CompileTime(d.pattern, time.UTC)
	}
	return format.CompileTime(d.pattern, time.Local)
}

const (
	localDatePattern = "%d/%b/%Y:%H:%M:%S.%3f"
	zonedDatePattern = "%d/%b/%Y:%H:%M:%S %z"
)

func newWordField(slot int) field { return field{defaultSlot: slot, kind: format.Word} }

func newNumberField(slot int, kind format.Kind) field {
	return field{defaultSlot: slot, kind: kind, isNumber: true, isUnquotable: true}
}

func newDateField(date dateField) field {
	return field{defaultSlot: slotDate, isUnquotable: true, date: &date}
}

// aliases has every alias up to HAProxy 3.4. A number that may start with + is a Word.
var aliases = buildFieldTable(map[string]field{
	"rc": newNumberField(slotRetries, format.Word),
	"ST": newNumberField(slotStatus, format.Decimal),
	"TR": newNumberField(slotRequestTimer, format.Decimal),
	"Tw": newNumberField(slotQueueTimer, format.Decimal),
	"Tc": newNumberField(slotConnectTimer, format.Decimal),
	"Tr": newNumberField(slotHeaderTimer, format.Decimal),
	"Tq": newNumberField(slotArrivalTimer, format.Decimal),
	"Ta": newNumberField(slotActiveTimer, format.Word),
	"Tt": newNumberField(slotTotalTimer, format.Word),
	"Ts": newNumberField(slotEpoch, format.Int),
	"ms": newNumberField(slotMilliseconds, format.Int),

	"ac bc fc sc sq bq lc pid rt":      newNumberField(0, format.Int),
	"B U Td Th Ti Tu bp cp fp sp":      newNumberField(0, format.Word),
	"CC CS H HV OG bi fi si sslc sslv": newWordField(0),
	"ID HQ":                            {},

	"b":         newWordField(slotBackend),
	"s":         newWordField(slotServer),
	"f ft":      newWordField(slotFrontend),
	"ci":        newWordField(slotClient),
	"HM":        newWordField(slotMethod),
	"HP HPO HU": newWordField(slotPath),
	"r":         {defaultSlot: slotRequest},
	"ts tsc":    {defaultSlot: slotState, kind: format.Word, isUnquotable: true},
	"hr hs":     {isOptional: true},
	"hrl hsl":   {isOptional: true, isList: true},

	"t":       newDateField(dateField{pattern: localDatePattern}),
	"tr":      newDateField(dateField{pattern: localDatePattern, isRequestDate: true}),
	"T Tl":    newDateField(dateField{pattern: zonedDatePattern, isUTC: true}),
	"trg trl": newDateField(dateField{pattern: zonedDatePattern, isUTC: true, isRequestDate: true}),
})

// fetches has the sample fetches that equal an alias.
var fetches = buildFieldTable(map[string]field{
	"txn.conn_retries":  {defaultSlot: slotRetries, kind: format.Word, isNumber: true},
	"txn.redispatched":  {defaultSlot: slotRedispatched, kind: format.Word, isNumber: true},
	"status txn.status": {defaultSlot: slotStatus, kind: format.Decimal, isNumber: true},
	"req.timer.hdr":     {defaultSlot: slotRequestTimer, kind: format.Decimal, isNumber: true},
	"req.timer.queue":   {defaultSlot: slotQueueTimer, kind: format.Decimal, isNumber: true},
	"req.timer.tq":      {defaultSlot: slotArrivalTimer, kind: format.Decimal, isNumber: true},
	"bc.timer.connect":  {defaultSlot: slotConnectTimer, kind: format.Decimal, isNumber: true},
	"res.timer.hdr":     {defaultSlot: slotHeaderTimer, kind: format.Decimal, isNumber: true},
	"txn.timer.total":   {defaultSlot: slotActiveTimer, kind: format.Word, isNumber: true},
	"fc.timer.total":    {defaultSlot: slotTotalTimer, kind: format.Word, isNumber: true},

	"be_name":                        newWordField(slotBackend),
	"srv_name":                       newWordField(slotServer),
	"fe_name":                        newWordField(slotFrontend),
	"src":                            newWordField(slotClient),
	"txn.sess_term_state":            newWordField(slotState),
	"method capture.req.method":      newWordField(slotMethod),
	"path pathq url capture.req.uri": {defaultSlot: slotPath},
})

// buildFieldTable splits keys that list several names.
func buildFieldTable(fieldByNames map[string]field) map[string]field {
	table := map[string]field{}
	for names, f := range fieldByNames {
		for name := range strings.FieldsSeq(names) {
			table[name] = f
		}
	}
	return table
}

// fetchPattern matches an expression with no converter, or only one that escapes its value.
var fetchPattern = regexp.MustCompile(`^%\[([\w.]+)(?:,json(?:\(\w*\))?)?\]$`)

// findField returns the field of an item's name. Every expression is known, since any is valid.
func findField(name string) (_ field, isKnown bool) {
	if match := fetchPattern.FindStringSubmatch(name); match != nil {
		return fetches[match[1]], true
	}
	f, isKnown := aliases[name[1:]]
	return f, isKnown || name[1] == '['
}
