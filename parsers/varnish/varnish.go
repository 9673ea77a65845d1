// Package varnish parses the output of varnishncsa and varnishlog.
//
// Varnish logs each client request and each backend attempt as a separate transaction.
// Both parsers fill a transaction, which is converted to one record, and one joiner
// correlates the records of a request by their transaction ids.
package varnish

import (
	"regexp"
	"strings"

	"retry-exporter/parsers"
)

// Proxy describes Varnish's logs.
var Proxy = parsers.Proxy{
	Name: "varnish",
	Presets: []parsers.Preset{
		{Name: "varnish-retry", Format: RetryFormat},
		{Name: "varnish-retry-json", Format: RetryJSONFormat},
		{Name: "varnishncsa", Format: DefaultFormat},
		{Name: "varnishlog", Format: LogFormat},
		{Name: "vinyl-retry", Format: VinylRetryFormat},
	},
	RecognizesFormat: recognizesFormat,
	Compile:          compileFormat,
	Setup: "cat > /etc/varnish/retry.format <<'EOF'\n" + RetryFormat + "\nEOF\n" +
		"varnishncsa -b -c -f /etc/varnish/retry.format -a -w /var/log/varnish/retry.log -D -P /run/varnishncsa-retry.pid\n" +
		"# For Vinyl Cache, run vinylncsa, and write %{Vinyl: in place of each %{Varnish: in the format.",
	Signals: allSignals,
	KeyFields: []parsers.KeyField{
		{Signal: parsers.SignalRetries, Field: `reason=%{VSL:Begin[3]}x fetch_error="%{VSL:FetchError}x"`},
		{Signal: parsers.SignalOriginName, Field: `host="%{Host}i"`},
		{Signal: parsers.SignalStatus, Field: "status=%s"},
		{Signal: parsers.SignalRetryCause, Field: "vxid=%{Varnish:vxid}x parent=%{VSL:Begin[2]}x"},
		{Signal: parsers.SignalTime, Field: "start=%{VSL:Timestamp:Start[1]}x"},
	},
	Vocabulary: &vocabulary,
}

// allSignals omits three signals: Varnish does not log that a miss found an expired
// object, it never hedges, and its fetches do not show that a client left.
const allSignals = parsers.AllSignals &^ (parsers.SignalExpired | parsers.SignalHedges | parsers.SignalAbandoned)

// envoyOperator distinguishes Envoy's %DURATION% from varnishncsa's %D.
var envoyOperator = regexp.MustCompile(`%[A-Z][A-Z_]{2,}[%(]`)

var anyDirective = regexp.MustCompile(`%(\{.*\}[iotTx]|[` + plainDirectives + `]\b)`)

func recognizesFormat(text string) bool {
	text = normalizeFormat(text)
	return text == LogFormat || anyDirective.MatchString(text) && !envoyOperator.MatchString(text)
}

func compileFormat(text string, o parsers.Options) (parsers.Format, error) {
	if text = normalizeFormat(text); text == LogFormat {
		return compileLog(o)
	}
	return compileNCSA(text, o)
}

// normalizeFormat removes a file's line terminator, a shell's quotes and a systemd
// unit's doubled percent signs. varnishncsa itself rejects %%.
func normalizeFormat(text string) string {
	text = strings.Trim(text, "\r\n")
	if strings.HasPrefix(text, "'") && strings.HasSuffix(text, "'") && strings.Count(text, "'") == 2 {
		text = text[1 : len(text)-1]
	}
	return strings.ReplaceAll(text, "%%", "%")
}

// isToolMessage reports whether line is a stderr message of varnishncsa or varnishlog,
// which a container merges into their output.
func isToolMessage(line []byte) bool {
	return hasPrefix(line, "Log overrun", "Log abandoned", "Log reacquired", "Log acquired",
		"Failed to acquire log", "VSM: ", "Error: VSM", "Rotating log") ||
		strings.Trim(string(line[:min(len(line), 32)]), ".") == "" // Progress dots while waiting for varnishd.
}

func hasPrefix(b []byte, prefixes ...string) bool {
	for _, p := range prefixes {
		if len(b) >= len(p) && string(b[:len(p)]) == p {
			return true
		}
	}
	return false
}
