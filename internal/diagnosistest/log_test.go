package diagnosistest

import (
	"log/slog"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"retry-exporter/internal/input"
	"retry-exporter/internal/pipeline"
	"retry-exporter/internal/proxy"
	"retry-exporter/metrics"
	"retry-exporter/metrics/diagnosis"
	"retry-exporter/parsers"
	"retry-exporter/parsers/nginx"
)

const poolName = "app"

var (
	logStream = input.Stream{Log: "retry.log", Name: "retry.log"}
	slugWords = strings.Fields("red blue small large winter summer wool steel guide review best cheap " +
		"new classic shoes coat lamp chair table phone garden kitchen travel sale")
)

// loggedValues are the values that nginx logs for an outcome.
type loggedValues struct {
	status, upstreamStatus   string
	isConnected, hasResponse bool
}

func (o outcome) getLoggedValues() loggedValues {
	switch o {
	case succeeded:
		return loggedValues{"200", "200", true, true}
	case status500, status503:
		return loggedValues{string(o), string(o), true, true}
	case timedOut:
		return loggedValues{"504", "504", true, false}
	case reset:
		return loggedValues{"502", "502", true, false}
	case abandoned:
		return loggedValues{"499", "-", true, false}
	default:
		return loggedValues{"502", "502", false, false}
	}
}

// accessLog writes requests as nginx does, to a live source.
type accessLog struct {
	source    *pipeline.Source
	hasClient bool
	// startTime is the Unix time of offset 0.
	startTime time.Duration
	hosts     []string
	buffer    []byte
}

// newAccessLog returns a log in the recommended format, followed by $remote_addr if
// hasClient is true.
func newAccessLog(t *testing.T, s *scenario, hasClient bool) *accessLog {
	t.Helper()
	text := nginx.RecommendedText
	if hasClient {
		text += " client=$remote_addr"
	}
	format, err := proxy.CompileFormat(nil, text, parsers.Options{})
	if err != nil {
		t.Fatal(err)
	}
	spec := pipeline.Spec{Limits: metrics.DefaultLimits, Logs: []pipeline.Log{{Address: logStream.Log, Format: format}}}
	return &accessLog{
		source: pipeline.NewSource(spec, pipeline.Env{Logger: slog.New(slog.DiscardHandler)}), hasClient: hasClient, hosts: s.hosts,
		// The onset is aligned with no second, minute or window.
		startTime: 1_800_000_000*time.Second + time.Duration(newRandomSource(s.Seed, 2).Int64N(int64(time.Hour))),
	}
}

func (l *accessLog) writeLine(r *request, endpoint, client string) {
	b := appendSeconds(append(l.buffer, "ts="...), l.startTime+r.eventTime)
	b = append(append(b, " status="...), r.attempts[len(r.attempts)-1].outcome.getLoggedValues().status...)
	b = appendSeconds(append(b, " rt="...), r.eventTime-r.startTime)
	b = append(b, ` len=120 server="shop.example" pool="`+poolName+`" cache="-"`...)
	for _, key := range [...]string{"addr", "ustatus", "uct", "uht", "urt", "usent"} {
		b = append(append(append(b, ' '), key...), `="`...)
		for i, a := range r.attempts {
			if i > 0 {
				b = append(b, ", "...)
			}
			b = l.appendUpstreamValue(b, key, a)
		}
		b = append(b, '"')
	}
	b = append(b, ` lreq="-" lconn="-" method=GET attempt="-" id="-" key="-" req="GET `...)
	b = append(appendPath(b, endpoint, r.pathSeed), ` HTTP/1.1"`...)
	if l.hasClient {
		b = append(append(b, " client="...), client...)
	}
	b = append(b, '\n')
	if l.buffer = b; len(l.buffer) > 32<<10 {
		l.flushLines()
	}
}

func (l *accessLog) appendUpstreamValue(b []byte, key string, a attempt) []byte {
	switch values := a.outcome.getLoggedValues(); {
	case key == "addr" && a.outcome == noLiveHosts:
		return append(b, poolName...)
	case key == "addr":
		return append(b, l.hosts[a.hostIndex]...)
	case key == "ustatus":
		return append(b, values.upstreamStatus...)
	case key == "uct" && values.isConnected:
		return append(b, "0.001"...)
	case key == "urt", key == "uht" && values.hasResponse:
		return appendSeconds(b, a.duration)
	case key == "usent" && values.isConnected:
		return append(b, "150"...)
	case key == "usent":
		return append(b, '0')
	}
	return append(b, '-')
}

func appendSeconds(b []byte, d time.Duration) []byte {
	millis := d.Milliseconds()
	return append(strconv.AppendInt(b, millis/1000, 10), '.', byte('0'+millis/100%10), byte('0'+millis/10%10), byte('0'+millis%10))
}

// appendPath appends endpoint, with values derived from seed for {id}, {uuid} and {slug}.
func appendPath(b []byte, endpoint string, seed uint64) []byte {
	random := rand.NewPCG(seed, 0)
	for endpoint != "" {
		literal, rest, _ := strings.Cut(endpoint, "{")
		var placeholder string
		placeholder, endpoint, _ = strings.Cut(rest, "}")
		b = append(b, literal...)
		switch placeholder {
		case "id":
			b = strconv.AppendUint(b, 1+random.Uint64()%100_000, 10)
		case "uuid":
			for _, digitCount := range [...]int{8, 4, 4, 4, 12} {
				for i, bits := 0, random.Uint64(); i < digitCount; i, bits = i+1, bits>>4 {
					b = append(b, "0123456789abcdef"[bits&15])
				}
				b = append(b, '-')
			}
			b = b[:len(b)-1]
		case "slug":
			for range 2 + random.Uint64()%2 {
				b = append(append(b, slugWords[random.Uint64()%uint64(len(slugWords))]...), '-')
			}
			b = b[:len(b)-1]
		}
	}
	return b
}

func (l *accessLog) flushLines() {
	l.source.WriteLines(logStream, l.buffer)
	l.buffer = l.buffer[:0]
}

// finishSecond delivers the buffered lines, and advances the clock as the exporter does.
func (l *accessLog) finishSecond() {
	l.flushLines()
	l.source.AdvanceClock(time.Second)
}

// getDiagnosis returns the pool's current diagnosis, or nil.
func (l *accessLog) getDiagnosis(t *testing.T) *diagnosis.Diagnosis {
	t.Helper()
	state := l.source.State()
	if state.Health.ParseErrors != 0 || len(state.Origins) != 1 {
		t.Fatalf("%d parse errors and %d origins, expected 0 and 1", state.Health.ParseErrors, len(state.Origins))
	}
	return state.Origins[0].Diagnosis
}
