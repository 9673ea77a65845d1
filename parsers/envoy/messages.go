package envoy

import (
	"regexp"

	"github.com/buger/jsonparser"
)

const logLevels = `(?:trace|debug|info|warn|warning|error|critical|fatal)`

// processMessage matches the log prefixes of Envoy, Istio's agent and their libraries.
var processMessage = regexp.MustCompile(`^(?:` +
	`\[[^\]]*\] ?\[\d+\] ?\[` + logLevels + `\]` + // Envoy
	`|\d{4}-\d\d-\d\dT[\d:.]+Z\s+` + logLevels + `\s` + // Istio
	`|[IWEF]\d{4} \d\d:\d\d:[\d.]+ ` + // klog and Abseil
	`|\[libprotobuf [A-Z]+ ` +
	`| *(?:- )?[A-Za-z][\w./-]*:(?: +(?:[^\s"{]+|"[^"]*"|\{\}))?$| *- [^\s{]+$` + // the YAML that Istio's agent prints at start
	`)`)

// maxMessagePrefixLength is the number of bytes that processMessage needs.
const maxMessagePrefixLength = 128

// isProcessMessage reports whether a line that does not match the format is a message
// of the process, which a container writes to the same stream.
func isProcessMessage(line []byte) bool {
	if processMessage.Match(line[:min(len(line), maxMessagePrefixLength)]) {
		return true
	}
	return len(line) > 0 && line[0] == '{' && hasAnyKey(line, "level", "Level", "severity") && hasAnyKey(line, "msg", "message", "Message")
}

func hasAnyKey(object []byte, keys ...string) bool {
	for _, key := range keys {
		if _, _, _, err := jsonparser.Get(object, key); err == nil {
			return true
		}
	}
	return false
}
