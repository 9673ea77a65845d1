package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"retry-exporter/internal/traffic"
)

// steadyRate is the requests per second of a generated log's simulated clock.
const steadyRate = 2000

// logFile is a generated log.
type logFile struct {
	path      string
	format    traffic.Format
	lineCount int
	truth     traffic.Truth
	// isShared is true for a log that other rows use too, and that must not be changed.
	isShared bool
}

// Write counts the lines in p.
func (l *logFile) Write(p []byte) (int, error) {
	terminator, _ := getLineUnit(l.format)
	l.lineCount += bytes.Count(p, []byte(terminator))
	return len(p), nil
}

// getLineUnit returns the terminator and name of the unit that counts as a line. A
// varnishlog transaction has about 30 lines, and equals one line of varnishncsa.
func getLineUnit(f traffic.Format) (terminator, name string) {
	if f.Name == traffic.Varnishlog.Name {
		return "\n\n", "transactions"
	}
	return "\n", "lines"
}

func (l *logFile) remove() {
	if !l.isShared {
		os.Remove(l.path)
	}
}

// inputSize is one of the inputs on which every throughput is measured.
type inputSize struct {
	name         string
	requestCount int
}

func (b *bench) listSizes() [2]inputSize {
	return [2]inputSize{{"small", b.requestCount / 10}, {"large", b.requestCount}}
}

func computeSteadyDuration(requestCount int) time.Duration {
	return time.Duration(requestCount) * time.Second / steadyRate
}

// writeSteadyLog writes the benchmarks' workload to a temporary file.
func (b *bench) writeSteadyLog(f traffic.Format, requestCount int) (*logFile, error) {
	isShared := f.Name == traffic.NginxCustom.Name
	if log := b.steadyLogs[requestCount]; log != nil && isShared {
		return log, nil
	}
	log, err := b.writeTempLog(f, traffic.NewSteadyScenario(steadyRate), computeSteadyDuration(requestCount))
	if err == nil && isShared {
		log.isShared, b.steadyLogs[requestCount] = true, log
	}
	return log, err
}

// deriveLog returns a log with the same counts at another path, which the caller writes.
func (l *logFile) deriveLog(suffix string) *logFile {
	return &logFile{path: l.path + suffix, format: l.format, lineCount: l.lineCount, truth: l.truth}
}

func (b *bench) writeTempLog(f traffic.Format, s traffic.Scenario, span time.Duration) (*logFile, error) {
	file, err := os.CreateTemp(b.dir, "generated-*.log")
	if err != nil {
		return nil, err
	}
	return b.writeLog(file, f, s, span)
}

// writeLog fills the file with a log that ends about now, and closes it.
func (b *bench) writeLog(file *os.File, f traffic.Format, s traffic.Scenario, span time.Duration) (*logFile, error) {
	l := &logFile{path: file.Name(), format: f}
	var err error
	l.truth, err = traffic.New(f, s, b.seed, time.Now().Add(-span)).Copy(io.MultiWriter(file, l), span)
	return l, errors.Join(err, file.Close())
}

// buildSourceFlags returns the exporter's flags for parsing f.
func buildSourceFlags(f traffic.Format) []string {
	return []string{"--proxy=" + f.Proxy, "--format=" + f.Flag}
}

func listFormatNames() (names []string) {
	for _, f := range traffic.ListFormats() {
		names = append(names, f.Name)
	}
	return names
}

// generateLog writes a log for profiling.
func (b *bench) generateLog(name, path string) error {
	f := traffic.ListFormats()[slices.Index(listFormatNames(), name)]
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	l, err := b.writeLog(file, f, traffic.NewSteadyScenario(steadyRate), computeSteadyDuration(b.requestCount))
	if err != nil {
		return err
	}
	total := l.truth.Total
	fmt.Printf("%d edge requests, %d attempts and %d retries. Read them with\n--proxy=%s --format='%s'\n",
		total.EdgeRequests, total.Attempts, total.Retries, f.Proxy, strings.ReplaceAll(f.Flag, "'", `'\''`))
	return nil
}

// lineRewriter writes the result of rewrite for each line. Line numbers start at 1.
type lineRewriter struct {
	out       io.Writer
	rewrite   func(line []byte, lineNumber int) []byte
	lineCount int
}

// Write requires complete lines.
func (w *lineRewriter) Write(lines []byte) (int, error) {
	out := bufio.NewWriter(w.out)
	for line := range bytes.Lines(lines) {
		w.lineCount++
		_, _ = out.Write(w.rewrite(line, w.lineCount)) // Flush reports it.
	}
	return len(lines), out.Flush()
}

// appendFile copies a whole file without rate limiting.
func appendFile(to io.Writer, from string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	_, err = io.Copy(to, source)
	return err
}

// writeLive writes a log in real time, a line at a time, as a proxy does.
func (b *bench) writeLive(w io.Writer, f traffic.Format, s traffic.Scenario, span time.Duration) (traffic.Truth, error) {
	const step = time.Millisecond
	start := time.Now()
	log := traffic.New(f, s, b.seed, start)
	// The model plans a second at a time. It runs ahead, or each second would
	// begin with a pause and a burst.
	steps := make(chan []byte, time.Second/step)
	stopped := make(chan struct{})
	defer close(stopped)
	go func() {
		defer close(steps)
		for range span / step {
			select {
			case steps <- bytes.Clone(log.Advance(step)):
			case <-stopped:
				return
			}
		}
	}()
	nextWriteAt := start
	for lineCount := range steps {
		nextWriteAt = nextWriteAt.Add(step)
		time.Sleep(time.Until(nextWriteAt))
		if err := errors.Join(b.ctx.Err(), writeLines(w, lineCount)); err != nil {
			return traffic.Truth{}, err
		}
	}
	rest, truth := log.Finish()
	return truth, writeLines(w, rest)
}

func writeLines(w io.Writer, lineCount []byte) error {
	for line := range bytes.Lines(lineCount) {
		if _, err := w.Write(line); err != nil {
			return err
		}
	}
	return nil
}
