package envoy

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"retry-exporter/parsers"
	"retry-exporter/parsers/format"
)

// field is a value that the decoder parses. Several operators can map to one field.
type field uint8

const (
	fieldIgnored field = iota
	fieldTime
	fieldType
	fieldMethod
	fieldPath
	fieldProtocol
	fieldFlags
	fieldDetails
	fieldHost
	fieldAttemptedHosts
	fieldClient
	fieldForwardedFor
	fieldCluster
	fieldAuthority
	fieldRequestID
	fieldAttemptHeader
	fieldTimeoutRetry
	fieldNoRetry
	fieldGRPCStatus
	fieldOrigin // Options.OriginField, unless its operator has another field
	fieldQueue
	// fieldIdempotencyHeader is the first of one field for each of
	// [parsers.IdempotencyHeaders].
	fieldIdempotencyHeader
)

// The remaining fields are integers.
const (
	fieldCode = fieldIdempotencyHeader + field(parsers.IdempotencyHeaderCount) + iota
	fieldAttempts

	// Durations. These four are measured from the request's start.
	fieldDuration
	fieldRequestReceived // until the client's last byte
	fieldRequestSent     // until the last attempt's last byte was sent
	fieldFirstByte       // until the last attempt's first response byte

	fieldPoolWait    // the last attempt's wait for a connection
	fieldOriginWait  // from sending the last attempt to its first response byte
	fieldServiceTime // all attempts and back-offs, until the response headers
	fieldCount
)

func (f field) isNumber() bool { return f >= fieldCode }

// fieldValues holds the values that a scanner extracted from one line.
type fieldValues struct {
	// values[f] is nil if field f is unset. For a numeric field, numbers[f] is then
	// negative; if the value is malformed, it exceeds every limit.
	values  [fieldCount][]byte
	numbers [fieldCount]int64
}

// unsetFieldValues has every field unset.
var unsetFieldValues = func() (s fieldValues) {
	for f := range s.numbers {
		s.numbers[f] = format.Unset
	}
	return s
}()

var operatorFields = map[string]field{
	"ACCESS_LOG_TYPE":                         fieldType,
	"PATH":                                    fieldPath,
	"PROTOCOL":                                fieldProtocol,
	"RESPONSE_FLAGS":                          fieldFlags,
	"RESPONSE_FLAGS_LONG":                     fieldFlags,
	"RESPONSE_CODE_DETAILS":                   fieldDetails,
	"UPSTREAM_HOST":                           fieldHost,
	"UPSTREAM_HOST_NAME":                      fieldHost,
	"UPSTREAM_REMOTE_ADDRESS":                 fieldHost,
	"UPSTREAM_HOSTS_ATTEMPTED":                fieldAttemptedHosts,
	"UPSTREAM_HOST_NAMES_ATTEMPTED":           fieldAttemptedHosts,
	"UPSTREAM_CLUSTER":                        fieldCluster,
	"UPSTREAM_CLUSTER_RAW":                    fieldCluster,
	"GRPC_STATUS":                             fieldGRPCStatus,
	"GRPC_STATUS_NUMBER":                      fieldGRPCStatus,
	"STREAM_ID":                               fieldRequestID,
	"RESPONSE_CODE":                           fieldCode,
	"UPSTREAM_REQUEST_ATTEMPT_COUNT":          fieldAttempts,
	"DURATION":                                fieldDuration,
	"REQUEST_DURATION":                        fieldRequestReceived,
	"REQUEST_TX_DURATION":                     fieldRequestSent,
	"RESPONSE_DURATION":                       fieldFirstByte,
	"UPSTREAM_CONNECTION_POOL_READY_DURATION": fieldPoolWait,
	"DOWNSTREAM_REMOTE_ADDRESS":               fieldClient,
	"DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT":  fieldClient,
}

var headerFields = addIdempotencyHeaders(map[string]field{
	"REQ :METHOD":                        fieldMethod,
	"REQ :PATH":                          fieldPath,
	"REQ :AUTHORITY":                     fieldAuthority,
	"REQ HOST":                           fieldAuthority,
	"REQ X-FORWARDED-FOR":                fieldForwardedFor,
	"REQ X-REQUEST-ID":                   fieldRequestID,
	"REQ X-ENVOY-ATTEMPT-COUNT":          fieldAttemptHeader,
	"REQ X-ENVOY-IS-TIMEOUT-RETRY":       fieldTimeoutRetry,
	"RESP X-NO-RETRY":                    fieldNoRetry,
	"RESP X-ENVOY-UPSTREAM-SERVICE-TIME": fieldServiceTime,
})

func addIdempotencyHeaders(fields map[string]field) map[string]field {
	for i, header := range parsers.IdempotencyHeaders() {
		fields["REQ "+strings.ToUpper(header)] = fieldIdempotencyHeader + field(i)
	}
	return fields
}

// commonDurationFields are the arguments of COMMON_DURATION.
var commonDurationFields = map[string]field{
	"DS_RX_BEG:DS_TX_END": fieldDuration,
	"DS_RX_BEG:DS_RX_END": fieldRequestReceived,
	"DS_RX_BEG:US_TX_END": fieldRequestSent,
	"DS_RX_BEG:US_RX_BEG": fieldFirstByte,
	"US_TX_BEG:US_RX_BEG": fieldOriginWait,
	"US_TX_END:US_RX_BEG": fieldOriginWait,
}

// minIDLength is the shortest truncation that keeps request ids distinct.
const minIDLength = 16

// resolveField returns the field that the operator can be parsed into, or
// fieldIgnored.
func (op *operator) resolveField() field {
	primary, fallback := op.parseHeaderNames()
	f := max(operatorFields[op.name], headerFields[primary], headerFields[fallback])
	switch {
	case op.name == "COMMON_DURATION":
		from, rest, _ := strings.Cut(op.arg, ":")
		to, _, _ := strings.Cut(rest, ":")
		return commonDurationFields[from+":"+to]
	case op.isTime() && compileTimestamp(op).Parsable:
		return fieldTime
	case f == fieldRequestID && op.maxLength > 0 && op.maxLength < minIDLength,
		f == fieldAttemptedHosts && op.maxLength > 0: // A truncated list may end in a partial address.
		return fieldIgnored
	}
	return f
}

// unit returns the unit of a duration operator's values.
func (op *operator) unit() time.Duration {
	switch {
	case strings.HasSuffix(op.arg, ":us"):
		return time.Microsecond
	case strings.HasSuffix(op.arg, ":ns"):
		return time.Nanosecond
	}
	return time.Millisecond
}

// fieldSelection holds the operator that is parsed for each field.
type fieldSelection struct {
	ops [fieldCount]*operator
	// units and limits apply to the numeric fields.
	units  [fieldCount]time.Duration
	limits [fieldCount]int64
	// origin is the field that names the origin, if any.
	origin field
	time   timestampFormat
}

func (s *fieldSelection) hasField(f field) bool { return s.ops[f] != nil }

func (s *fieldSelection) hasMilliseconds() bool {
	return s.hasField(fieldTime) && s.time.FractionDigits >= 3
}

// selectFields assigns each field to the first operator that provides it, and sets
// that operator's field.
func selectFields(ops []*operator, o parsers.Options) (*fieldSelection, error) {
	if len(ops) > format.MaxFields {
		return nil, fmt.Errorf("the format has more than %d operators", format.MaxFields)
	}
	s := &fieldSelection{}
	for _, op := range ops {
		if f := op.resolveField(); f != fieldIgnored && !op.isAdjacent && (!s.hasField(f) || f == fieldTime && s.time.isLocal) {
			s.assignField(f, op)
		}
	}
	// A client address alone describes no request.
	requestOps := s.ops
	requestOps[fieldClient], requestOps[fieldForwardedFor] = nil, nil
	if requestOps == [fieldCount]*operator{} {
		return nil, errors.New("the format has no supported request operator, such as %RESPONSE_CODE%")
	}
	if err := s.selectOrigin(ops, o.OriginField); err != nil {
		return nil, fmt.Errorf("origin field: %w", err)
	}
	if err := s.selectQueue(ops, o.QueueField); err != nil {
		return nil, fmt.Errorf("queue field: %w", err)
	}
	return s, nil
}

func (s *fieldSelection) assignField(f field, op *operator) {
	if s.hasField(f) {
		s.ops[f].field = fieldIgnored
	}
	s.ops[f], s.units[f], op.field = op, op.unit(), f
	switch f {
	case fieldTime:
		s.time = compileTimestamp(op)
	case fieldCode:
		s.limits[f] = maxStatus
	case fieldAttempts:
		s.limits[f] = maxAttempts
	default:
		s.limits[f] = int64(maxDuration / op.unit())
	}
}

func (s *fieldSelection) selectOrigin(ops []*operator, name string) error {
	switch {
	case name != "":
		op, err := findOperator(ops, name)
		if err != nil {
			return err
		}
		if op.field == fieldIgnored {
			s.assignField(fieldOrigin, op)
		}
		s.origin = op.field
	case s.hasField(fieldCluster):
		s.origin = fieldCluster
	case s.hasField(fieldAuthority):
		s.origin = fieldAuthority
	}
	return nil
}

func (s *fieldSelection) selectQueue(ops []*operator, name string) error {
	if name == "" {
		return nil
	}
	op, err := findOperator(ops, name)
	if err != nil {
		return err
	}
	if op.field != fieldIgnored || op.selectKind(leniencyNone) == format.Int {
		return fmt.Errorf("%s is not the origin's own queue time in seconds; name a response header such as %%RESP(X-QUEUE-TIME)%%", op.text)
	}
	s.assignField(fieldQueue, op)
	return nil
}

func findOperator(ops []*operator, name string) (*operator, error) {
	i := slices.IndexFunc(ops, func(op *operator) bool { return op.matchesName(name) })
	switch {
	case i < 0:
		return nil, fmt.Errorf("the format has no operator or JSON key %q", name)
	case ops[i].isAdjacent:
		return nil, fmt.Errorf("%s and the adjacent operator need a delimiter", ops[i].text)
	}
	return ops[i], nil
}
