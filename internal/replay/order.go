package replay

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"retry-exporter/internal/input"
	"retry-exporter/internal/input/lines"
	"retry-exporter/internal/pipeline"
	"retry-exporter/internal/proxy"
	"retry-exporter/parsers"
)

// pendingFile is a file that has been inspected and not yet counted.
type pendingFile struct {
	FileResult
	log  pipeline.Log
	size int64
	// startTime is the time of the first lines in Unix nanoseconds, or 0.
	startTime int64
	// firstLine is the first bytes of the first line.
	firstLine string
	summarize func() pipeline.FileSummary
	// A pipe cannot be opened twice, so it keeps its reader and first block.
	reader     *lines.Reader
	firstBlock []byte
}

// inspectFiles returns the files of spec, sorted by start time.
func (r *Replay) inspectFiles(spec *pipeline.Spec) ([]*pendingFile, error) {
	paths, err := input.ExpandLogs(spec.Addresses())
	if err != nil {
		return nil, err
	}
	logsByPath := map[string]pipeline.Log{}
	for _, l := range slices.Backward(spec.Logs) {
		logPaths, _ := input.ExpandLogs([]string{l.Address}) // the call above expanded the same logs without error
		for _, path := range logPaths {
			logsByPath[path] = l
		}
	}
	r.bytesRead, r.totalBytes = 0, 0
	var files []*pendingFile
	for _, path := range paths {
		f := &pendingFile{Name: path, log: logsByPath[path]}
		f.Err = r.inspectFile(f, spec.Detector)
		files = append(files, f)
	}
	r.markCopies(files)
	slices.SortFunc(files, func(a, b *pendingFile) int {
		// Of two rotations with the same start time, the older has the longer or higher number.
		return cmp.Or(cmp.Compare(a.startTime, b.startTime), cmp.Compare(len(b.Name), len(a.Name)), cmp.Compare(b.Name, a.Name))
	})
	return files, nil
}

var compressionSuffix = regexp.MustCompile(`\.(gz|zstd?)$`)

func (r *Replay) openFile(f *pendingFile) (err error) {
	if f.Name == "-" {
		f.Name = "stdin"
		f.reader, err = lines.NewReader(f.Name, r.Stdin)
	} else {
		f.reader, err = lines.Open(f.Name)
	}
	return err
}

// inspectFile detects a file's format and start time from its first block.
func (r *Replay) inspectFile(f *pendingFile, detector *proxy.Detector) error {
	info, err := os.Stat(f.Name)
	regular := f.Name != "-" && err == nil && info.Mode().IsRegular()
	if err := r.openFile(f); err != nil {
		return err
	}
	firstBlock, _ := f.reader.Next(nil) // Next returns the error again when the file is counted
	firstLine, _, _ := bytes.Cut(firstBlock[:min(len(firstBlock), 1024)], []byte("\n"))
	f.firstLine = string(firstLine)
	if f.log.Format != nil {
		detector = f.log.Format.Detector()
	}
	if f.Format, err = detector.DetectBlock(firstBlock); f.log.Format != nil {
		f.Format = cmp.Or(f.Format, f.log.Format)
	}
	if document, isDocument := errors.AsType[*proxy.DocumentError](err); isDocument {
		document.Path = lines.QuotePath(f.Name)
		return errors.Join(fmt.Errorf("%s: %w", f.Name, document), f.reader.Close())
	} else if f.log.Format == nil && !errors.Is(err, parsers.ErrSkipped) {
		f.FirstParseError = err
	}
	if f.Format != nil {
		f.startTime = findStartTime(f.Format, bytes.Clone(firstBlock))
	}
	if !regular {
		f.firstBlock, r.totalBytes = firstBlock, math.MinInt64
		return nil
	}
	f.size = info.Size()
	r.totalBytes += f.size
	err = f.reader.Close()
	f.reader = nil
	return err
}

// findStartTime returns the median of a block's first three timestamps, which is robust to one
// outlier.
func findStartTime(f *proxy.Format, block []byte) int64 {
	var times []int64
	joiner := f.NewJoiner(func(r *parsers.Record) {
		if r.End > 0 && len(times) < 3 {
			times = append(times, r.End)
		}
	})
	var batch pipeline.Batch
	batch.DecodeLines(f, block, startTimeSampleLines)
	for record := range batch.Records() {
		_ = joiner.Join(record) // The replay itself reports parse errors.
	}
	if joiner.Flush(); len(times) == 0 {
		return 0
	}
	slices.Sort(times)
	return times[(len(times)-1)/2]
}

// fileChain is a sequence of consecutive files, which share one joiner.
type fileChain struct {
	*pipeline.FileSequence
	// baseName is the latest file's path without its rotation suffixes.
	baseName string
	workload parsers.Workload
}

var rotationSuffix = regexp.MustCompile(`[.-]\d[\d._-]*$`)

func trimRotationSuffixes(path string) string {
	return rotationSuffix.ReplaceAllString(compressionSuffix.ReplaceAllString(filepath.Clean(path), ""), "")
}

// findChain returns the chain that f continues, or nil: a chain of the same proxy that ended
// before f starts. It prefers a chain with the same base name, and then the one that ended last.
// Files that overlap in time are from different hosts.
func findChain(f *pendingFile, chains []*fileChain) (best *fileChain) {
	baseName, workload := trimRotationSuffixes(f.Name), pipeline.FindWorkload(f.Name)
	for _, c := range chains {
		if f.Format == nil || c.StreamFormat() == nil || c.StreamFormat().Proxy != f.Format.Proxy || c.workload != workload {
			continue
		}
		if c.baseName == baseName {
			// A number in a name may identify a host, so the times must still be approximately consecutive.
			if c.EndTime() <= f.startTime+6*rotationTolerance {
				return c
			}
		} else if end := c.EndTime(); end <= f.startTime+rotationTolerance && (best == nil || end > best.EndTime()) {
			best = c
		}
	}
	return best
}
