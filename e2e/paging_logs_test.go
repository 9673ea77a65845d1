//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"retry-exporter/e2e/harness"
)

// Fields of nginx-retry lines, from status to usent. POOL stands for the origin.
const (
	answeredFields  = `status=200 rt=0.010 len=90 server="www" pool="POOL" cache="-" addr="192.0.2.1:80" ustatus="200" uct="0.001" uht="0.010" urt="0.010" usent="99"`
	retriedFields   = `status=200 rt=0.020 len=90 server="www" pool="POOL" cache="-" addr="192.0.2.1:80, 192.0.2.2:80" ustatus="503, 200" uct="0.001, 0.001" uht="0.010, 0.010" urt="0.010, 0.010" usent="99, 99"`
	refusedFields   = `status=502 rt=0.003 len=90 server="www" pool="POOL" cache="-" addr="192.0.2.1:80, 192.0.2.2:80, 192.0.2.3:80" ustatus="502, 502, 502" uct="-, -, -" uht="-, -, -" urt="0.001, 0.001, 0.001" usent="0, 0, 0"`
	malformedFields = `status=505 rt=0.000 len=0 server="www" pool="-" cache="-" addr="-" ustatus="-" uct="-" uht="-" urt="-" usent="-"`
)

func formatLine(fields, pool string) string {
	return fmt.Sprintf(`ts=%.3f %s lreq="-" lconn="-" method=GET attempt="-" id="-" key="-" req="GET / HTTP/1.1"`+"\n",
		float64(time.Now().UnixMilli())/1000, strings.Replace(fields, "POOL", pool, 1))
}

// lineSource returns the lines of the period that ends elapsed after the
// incidents' start. elapsed is negative before it.
type lineSource func(elapsed, period time.Duration) string

// repeatLine writes one kind of line at the rate per second that getRate gives.
func repeatLine(fields, pool string, getRate func(elapsed time.Duration) float64) lineSource {
	var dueCount float64
	return func(elapsed, period time.Duration) string {
		dueCount += getRate(elapsed) * period.Seconds()
		count := int(dueCount)
		dueCount -= float64(count)
		return strings.Repeat(formatLine(fields, pool), count)
	}
}

// ratioChange sets the retry ratio from a second after the incidents' start on.
type ratioChange struct {
	second int
	ratio  float64
}

// playRatios writes 100 requests/s whose retry ratio is 0 until the first change.
func playRatios(pool string, changes ...ratioChange) []lineSource {
	getRetriedRate := func(elapsed time.Duration) (rate float64) {
		for _, change := range changes {
			if elapsed > time.Duration(change.second)*time.Second {
				rate = 100 * change.ratio / (1 - change.ratio)
			}
		}
		return rate
	}
	return []lineSource{
		repeatLine(retriedFields, pool, getRetriedRate),
		repeatLine(answeredFields, pool, func(elapsed time.Duration) float64 { return 100 - getRetriedRate(elapsed) }),
	}
}

func getConstantRate(rate float64) func(time.Duration) float64 {
	return func(time.Duration) float64 { return rate }
}

// scriptedLog is a file to which sources are written in real time.
type scriptedLog struct {
	file    *os.File
	sources []lineSource
}

func createScriptedLog(t *testing.T, sources ...lineSource) *scriptedLog {
	file, err := os.OpenFile(filepath.Join(harness.MakeTempDir(t), "access.log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { file.Close() })
	return &scriptedLog{file, sources}
}

func (l *scriptedLog) appendLines(t *testing.T, lines string) {
	if _, err := l.file.WriteString(lines); err != nil && t.Context().Err() == nil {
		t.Error(err)
	}
}

// writeUntilTestEnds appends the sources' lines every 100 ms.
func (l *scriptedLog) writeUntilTestEnds(t *testing.T, incidentStart time.Time) {
	ticker := time.NewTicker(100 * time.Millisecond)
	defer ticker.Stop()
	for last := time.Now(); t.Context().Err() == nil; {
		now := <-ticker.C
		var lines strings.Builder
		for _, source := range l.sources {
			lines.WriteString(source(now.Sub(incidentStart), now.Sub(last)))
		}
		l.appendLines(t, lines.String())
		last = now
	}
}
