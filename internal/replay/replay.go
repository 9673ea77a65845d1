// Package replay counts finished logs: it orders the files, and decodes each one on several cores.
package replay

import (
	"errors"
	"fmt"
	"io"
	"runtime"
	"strings"
	"sync"
	"time"

	"retry-exporter/internal/pipeline"
	"retry-exporter/metrics"
	"retry-exporter/parsers"
)

const (
	// maxWorkers is the worker count above which joining, which is sequential, is the bottleneck.
	maxWorkers = 6
	// replayBatchSize bounds a worker's records in a block of very short lines.
	replayBatchSize = 4096
	// startTimeSampleLines is the number of lines decoded to find a file's start time.
	startTimeSampleLines = 2000
	// rotationTolerance is how long a file may start before the end of its predecessor: a proxy
	// briefly writes to both, and lines are logged out of order.
	rotationTolerance = int64(10 * time.Second)
)

// Replay reads the finished logs of a spec.
type Replay struct {
	// Stdin is the input of the log "-".
	Stdin io.Reader
	// Progress, if set, is called with the bytes read so far and the total bytes. total is negative if
	// any log is a pipe.
	Progress func(bytesRead, totalBytes int64)

	workers               []worker
	bytesRead, totalBytes int64
	// droppedLineCount counts the lines that were too long or unterminated.
	droppedLineCount uint64
}

// FileResult is the result of replaying one finished log.
type FileResult struct {
	Name string
	// CopyOf names a file that has all the lines of this one, and is read instead. SameContentAs
	// names one with an unrelated name, which is read too.
	CopyOf, SameContentAs string
	pipeline.FileSummary
	// Unparsed includes lines that were too long or unterminated.
	pipeline.BatchResult
	// Err is set if the file could not be read to EOF, or if none of its lines could be parsed.
	Err error
}

// Run counts every file, oldest first, and closes every minute. A file that
// cannot be read to its end does not stop the others.
func (r *Replay) Run(spec pipeline.Spec, env pipeline.Env) (metrics.Source, []FileResult, error) {
	files, err := r.inspectFiles(&spec)
	if err != nil {
		return metrics.Source{}, nil, err
	}
	env.Replay, spec.Logs = true, nil
	source := pipeline.NewSource(spec, env)
	r.droppedLineCount, r.workers = 0, make([]worker, min(runtime.GOMAXPROCS(0), maxWorkers))
	var chains []*fileChain
	var results []FileResult
	for _, f := range files {
		if f.Err == nil && f.CopyOf == "" {
			c := findChain(f, chains)
			if c == nil {
				c = &fileChain{FileSequence: source.NewFileSequence()}
				chains = append(chains, c)
			}
			r.countFile(f, c)
		}
	}
	for _, c := range chains {
		c.Close()
	}
	for _, f := range files {
		if f.summarize != nil {
			f.FileSummary = f.summarize()
			f.finalizeErrors()
		}
		results = append(results, f.FileResult)
	}
	source.CloseMinutes()
	state := source.State()
	state.Health.Lines += r.droppedLineCount
	state.Health.ParseErrors += r.droppedLineCount
	return state, results, nil
}

// countFile counts the lines of f as the continuation of c.
func (r *Replay) countFile(f *pendingFile, c *fileChain) {
	if f.reader == nil {
		if f.Err = r.openFile(f); f.Err != nil {
			return
		}
	}
	defer f.reader.Close()
	f.summarize = c.StartFile(f.log, f.Name, f.Format)
	c.baseName, c.workload = trimRotationSuffixes(f.Name), pipeline.FindWorkload(f.Name)

	p := &filePass{Replay: r, file: f, sequence: c.FileSequence, lastBlockDone: make(chan struct{})}
	close(p.lastBlockDone)
	var group sync.WaitGroup
	for i := range r.workers {
		r.workers[i].streamFormat = c.StreamFormat()
	}
	for i := range r.workers {
		group.Go(func() { r.workers[i].processBlocks(p) })
	}
	group.Wait()
	r.bytesRead += f.reader.BytesRead()

	droppedLines := f.reader.LongLineCount() + f.reader.IncompleteLineCount()
	r.droppedLineCount += droppedLines
	f.Add(pipeline.BatchResult{Lines: droppedLines, Unparsed: droppedLines})
}

// finalizeErrors sets FirstParseError and Err after the file has been counted.
func (f *pendingFile) finalizeErrors() {
	switch {
	case f.Unparsed == 0:
		f.FirstParseError = nil
	case f.FirstParseError == nil:
		f.FirstParseError = errors.New("the line exceeds 1 MiB or is unterminated; if it is a whole JSON document, print its records with jq")
	}
	if errors.Is(f.Err, io.EOF) {
		f.Err = nil
	}
	switch {
	case f.Err != nil:
	case f.Unparsed > 0 && f.Unparsed+f.Skipped == f.Lines:
		f.Err = fmt.Errorf("%s: no line could be parsed: %w", f.Name, f.FirstParseError)
	case f.Advice != "" && f.Signals&(parsers.SignalEdgeRequests|parsers.SignalRetries) == 0:
		f.Err, f.Skipped = fmt.Errorf("%s: no request could be counted. %s", f.Name, strings.TrimSuffix(f.Advice, ".")), f.Lines-f.Unparsed
	}
}
