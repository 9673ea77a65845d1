package traffic

import (
	"net/http"
	"regexp"
	"strings"
	"time"
)

const haproxyDateLayout = "02/Jan/2006:15:04:05.000"

var haproxyAliasPattern = regexp.MustCompile(`%(\{\+Q\})?\w+`)

// newHAProxyWriter returns the writer of a frontend that captures no headers, and whose backends redispatch.
func newHAProxyWriter(format string) writer {
	return compileFormat(strings.Replace(format, "%hr %hs ", "", 1), haproxyAliasPattern, haproxyFields.getWriter)
}

var haproxyFields = fieldTable{
	"%ci": appendClientAddress,
	"%cp": writeInt(func(e *entry) int { return 32768 + e.deriveInt(12, 28000) }),
	"%tr": func(b []byte, e *entry) []byte { return e.start.Local().AppendFormat(b, haproxyDateLayout) },
	"%ft": writeLiteral("web"),
	"%b":  writeOrDefault(originName, "web"),
	"%s": func(b []byte, e *entry) []byte {
		if t := e.lastTry(); t != nil && t.isAttempt() {
			return appendInt(append(b, "app"...), t.hostIndex+1)
		}
		return append(b, "<NOSRV>"...)
	},
	"%TR": writeLiteral("0"),
	// After a redispatch, %Tw holds the earlier tries.
	"%Tw": newHAProxyTimerWriter(func(e *entry, t *try) (time.Duration, bool) {
		return t.start.Sub(e.start), t.outcome != noHost || t.index > 0
	}),
	"%Tc":  newHAProxyTimerWriter(func(_ *entry, t *try) (time.Duration, bool) { return t.connect, t.isConnected() }),
	"%Tr":  newHAProxyTimerWriter(func(_ *entry, t *try) (time.Duration, bool) { return t.firstByte - t.connect, t.outcome == responded }),
	"%Ta":  writeInt(func(e *entry) int { return int(e.end.Sub(e.start).Milliseconds()) }),
	"%ST":  writeInt(getHAProxyStatus),
	"%B":   writeInt(func(e *entry) int { return 200 + getBodySize(e, e.status) }),
	"%CC":  writeLiteral("-"),
	"%CS":  writeLiteral("-"),
	"%tsc": joinWriters(writeString(getTerminationState), writeLiteral("--")),
	"%ac":  writeInt(func(e *entry) int { return 200 + e.deriveInt(4, 100) }),
	"%fc":  writeInt(func(e *entry) int { return 200 + e.deriveInt(4, 100) }),
	"%bc":  writeInt(func(e *entry) int { return 10 + e.deriveInt(36, 30) }),
	"%sc":  writeInt(func(e *entry) int { return e.deriveInt(40, 10) }),
	"%rc": joinWriters(writeIf(func(e *entry) bool { return len(e.tries) > 1 }, writeLiteral("+")),
		writeInt(func(e *entry) int { return max(len(e.tries)-1, 0) })),
	"%sq":    writeLiteral("0"),
	"%bq":    writeLiteral("0"),
	"%{+Q}r": joinWriters(writeLiteral(`"`), method, writeLiteral(" "), target, writeLiteral(` HTTP/1.1"`)),
}

// newHAProxyTimerWriter returns a writer of one timer of the last try, which is -1 if its phase did not finish.
func newHAProxyTimerWriter(getValue func(*entry, *try) (d time.Duration, isFinished bool)) writer {
	return writeInt(func(e *entry) int {
		if t := e.lastTry(); t != nil {
			if d, isFinished := getValue(e, t); isFinished {
				return int(d.Milliseconds())
			}
		}
		return -1
	})
}

var terminationStates = [...]string{responded: "--", refused: "SC", timedOut: "sH", reset: "SH", clientAborted: "CH", noHost: "SC", overflow: "sQ"}

func getTerminationState(e *entry) string {
	if e.rateLimited {
		return "PR"
	}
	return terminationStates[e.lastTry().outcome]
}

func getHAProxyStatus(e *entry) int {
	switch getTerminationState(e) {
	case "CH":
		return http.StatusBadRequest
	case "SH":
		return http.StatusBadGateway
	}
	return e.status
}

func getSearchConditions(elapsed time.Duration) Conditions {
	return getStallConditions(elapsed, 150, 300*time.Millisecond)
}
