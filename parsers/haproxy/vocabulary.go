package haproxy

import (
	"regexp"

	"retry-exporter/parsers"
)

func compileValue(pattern string) *regexp.Regexp { return regexp.MustCompile(`^(?:` + pattern + `)$`) }

var (
	timerValue     = compileValue(`[-+]?\d+`)
	nameValue      = compileValue(`[\w.:~-]+|<[A-Z]+>`)
	nonWordPattern = regexp.MustCompile(`\W+`)
)

const timeKeys = "ts time timestamp date request_date accept_date"

var vocabulary = parsers.Vocabulary{
	Terms: []parsers.Term{
		// An inferred count is not %rc, since JSON encoding drops the mark of a redispatch.
		{Field: "%[txn.conn_retries]", Keys: "rc retries conn_retries retry_count", Values: compileValue(`\+?\d{1,3}`), NeedsValue: true},
		{Field: "%ts", Keys: "termination_state term_state termination_code tsc state ts", NeedsValue: true, IdentifiesProxy: true,
			Values: compileValue(`[-CSPLRIDUKcs][-RQCHDLT](?:[-A-Z]{2})?`)},
		{Field: "%b", Keys: "backend_name be_name backend b", Values: nameValue, NeedsValue: true},
		{Field: "%s", Keys: "srv_name server_name backend_server server s", Values: nameValue, NeedsValue: true},
		{Field: "%ft", Keys: "frontend_name_transport frontend_name fe_name frontend ft", Values: nameValue, NeedsValue: true},
		{Field: "%ST", Keys: "status_code status http_status http_status_code st", Values: compileValue(`\d{3}|-1|0`), NeedsValue: true},
		{Field: "%Tw", Keys: "tw time_queue time_waiting", Values: timerValue},
		{Field: "%Tc", Keys: "tc time_backend_connect time_connect", Values: timerValue},
		{Field: "%Tr", Keys: "time_backend_response time_response", Values: timerValue},
		{Field: "%Ta", Keys: "ta time_active", Values: timerValue},
		{Field: "%Tt", Keys: "tt time_duration", Values: timerValue},
		{Field: "%Tq", Keys: "tq", Values: timerValue},
		{Field: "%Ts.%ms", Keys: timeKeys, Values: compileValue(`\d{10}\.\d{3}`), NeedsValue: true},
		{Field: "%Ts", Keys: timeKeys, Values: compileValue(`\d{10}`), NeedsValue: true},
		{Field: "%tr", Keys: timeKeys, Values: compileValue(`\d\d/\w{3}/\d{4}(?::\d\d){3}\.\d{3}`), NeedsValue: true},
		{Field: "%trg", Keys: timeKeys, Values: compileValue(`\d\d/\w{3}/\d{4}(?::\d\d){3} [+-]\d{4}`), NeedsValue: true},
		{Field: "%ci", Keys: "client_ip client_addr src ci client", Values: compileValue(`[\d.]+|[\da-f]*:[\da-f]*:[\da-f:.]*`), NeedsValue: true},
		{Field: "%r", Keys: "http_request request_line request", Values: compileValue(`[A-Z]+ \S+.*`), NeedsValue: true},
		{Field: "%HM", Keys: "method http_method request_method", Values: compileValue(`[A-Z]+`)},
		{Field: "%HU", Keys: "uri request_uri http_uri path url", Values: compileValue(`(?:\\?/|https?:).*`)},
	},
	FormatIgnoredField: formatRemainingField,
}

// formatRemainingField returns the field of a key that matches no term. Terms ignore letter case,
// which is all that distinguishes %TR from %Tr.
func formatRemainingField(key string) string {
	if key == "TR" || key == "Tr" {
		return "%" + key
	}
	return "%[var(txn." + nonWordPattern.ReplaceAllString(key, "_") + ")]"
}
