// Package envoy parses the access logs of Envoy and of products built on it: Istio,
// Envoy Gateway and Contour. A text or JSON scanner extracts a line's values, and one
// decoder converts them to a record.
package envoy

import (
	"bytes"
	"errors"
	"regexp"

	"retry-exporter/parsers"
)

// Proxy describes Envoy's logs.
var Proxy = parsers.Proxy{
	Name: "envoy",
	Presets: []parsers.Preset{
		{Name: "envoy-retry", Format: RetryFormat},
		{Name: "envoy-retry-json", Format: RetryJSONFormat},
		{Name: "envoy", Format: DefaultFormat},
		{Name: "istio", Format: istioFormat},
		{Name: "istio-json", Format: istioJSONFormat},
		{Name: "istio-json-attempts", Format: istioAttemptsJSONFormat},
		{Name: "envoy-gateway", Format: gatewayFormat},
		{Name: "contour", Format: DefaultFormat},
		{Name: "contour-json", Format: contourJSONFormat},
		{Name: "emissary", Format: "ACCESS " + DefaultFormat},
	},
	RecognizesFormat: operatorSignature.MatchString,
	Compile:          compileFormat,
	Setup:            setup,
	Signals: parsers.AllSignals &^
		(parsers.SignalStale | parsers.SignalExpired | parsers.SignalCoalesced | parsers.SignalConnectTime),
	KeyFields: []parsers.KeyField{
		{Signal: parsers.SignalRetries, Field: "attempts=%UPSTREAM_REQUEST_ATTEMPT_COUNT%"},
		{Signal: parsers.SignalOriginName, Field: `cluster="%UPSTREAM_CLUSTER%"`},
		{Signal: parsers.SignalStatus, Field: "code=%RESPONSE_CODE%"},
		{Signal: parsers.SignalExhausted, Field: "flags=%RESPONSE_FLAGS%"},
		{Signal: parsers.SignalTime, Field: "start_time=%START_TIME%"},
	},
	Vocabulary: &vocabulary,
	Mesh:       istioMesh{},
}

const setup = `# In the HttpConnectionManager (Envoy 1.29 or later). Start Envoy with --file-flush-interval-msec 1000.
access_log:
- name: envoy.access_loggers.file
  typed_config:
    "@type": type.googleapis.com/envoy.extensions.access_loggers.file.v3.FileAccessLog
    path: /var/log/envoy/retry.log
    log_format:
      text_format_source:
        inline_string: |
          ` + RetryFormat + "\n"

// operatorSignature requires a name of at least three characters, since varnishncsa's
// %U%q and %D%T also have operator syntax.
var operatorSignature = regexp.MustCompile(`%[A-Z][A-Z0-9_]{2,}(\(.*?\))?(:[0-9]+)?%`)

// syntax is the compiled text or JSON structure of a format.
type syntax interface {
	newScanner() scanner
}

// scanner extracts the values of a line without modifying it. A strict scan also
// rejects lines that more probably belong to another format.
type scanner interface {
	scan(line []byte, values *fieldValues, strict bool) error
}

// logFormat implements [parsers.Format].
type logFormat struct {
	*fieldSelection
	syntax     syntax
	perAttempt bool
}

func compileFormat(text string, o parsers.Options) (parsers.Format, error) {
	text, err := normalizeFormat(text)
	if err != nil {
		return nil, err
	}
	compileSyntax := compileText
	if isJSON(text) {
		compileSyntax = compileJSON
	}
	f := &logFormat{perAttempt: o.PerAttempt}
	if f.syntax, f.fieldSelection, err = compileSyntax(text, o); err != nil {
		return nil, err
	}
	if o.PerAttempt && !f.hasField(fieldRequestID) && !f.hasField(fieldAttemptHeader) {
		return nil, errors.New("a per-attempt log cannot distinguish a retry from a first attempt without %REQ(X-REQUEST-ID)% or %REQ(X-ENVOY-ATTEMPT-COUNT)%")
	}
	return f, nil
}

func (f *logFormat) MatchesLine(line []byte) bool {
	d := f.newDecoder()
	if d.scanner.scan(line, &d.fieldValues, true) != nil || d.parseFields() != nil {
		return false
	}
	if f.hasField(fieldAttempts) && d.attemptCount < 0 && !f.perAttempt {
		return false // Envoy prints 0 for a request with no attempt.
	}
	// A quote in the request id indicates quoted fields that the format lacks.
	return d.classifyLine() != otherLine && !bytes.Contains(d.values[fieldRequestID], []byte(`"`))
}

// Skeleton is empty for JSON, which the scanner itself reads by key.
func (f *logFormat) Skeleton() string {
	if text, isText := f.syntax.(*textSyntax); isText {
		return text.templates[leniencyNone].Skeleton()
	}
	return ""
}

func (f *logFormat) NewDecoder() parsers.Decoder { return f.newDecoder() }

func (f *logFormat) NewJoiner(emit func(*parsers.Record)) parsers.Joiner {
	if f.perAttempt {
		return newAttemptJoiner(emit)
	}
	return &requestJoiner{emit: emit}
}
