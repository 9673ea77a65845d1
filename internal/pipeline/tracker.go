package pipeline

import (
	"errors"
	"slices"

	"retry-exporter/internal/proxy"
	"retry-exporter/parsers"
)

const (
	// maxFormats bounds the formats of one stream, and its pairs of a format and a wrapper.
	maxFormats = 8
	// linesPerDetection is the number of lines that allow one more detection, once the budget for
	// their kind is exhausted. A second of wall-clock time allows one too.
	linesPerDetection  = 1024
	maxDetectionCredit = 16 * linesPerDetection
	// minFormatChangeLines is the number of consecutive failed lines that are taken for a new format,
	// even if they look like damaged lines of the current one.
	minFormatChangeLines = 3
)

// formatTracker finds the format of each line of one stream that the batch's own format cannot
// decode. A log can change its format, and a container's output can mix several.
type formatTracker struct {
	detector *proxy.Detector
	// hints are passed to the detector.
	hints []*proxy.Format
	// known holds the formats that the detector has returned, the latest first.
	known []*proxy.Format
	// preferred is the format of the last decoded line, in which the next batch is decoded.
	preferred *proxy.Format

	budget proxy.DetectionBudget
	credit int
	// failureRun is the number of consecutive lines that no format has decoded.
	failureRun   int
	detectionErr error
}

func newFormatTracker(l *logState) formatTracker {
	t := formatTracker{detector: l.detector, hints: l.peekedFormats, credit: maxDetectionCredit, detectionErr: proxy.ErrUnknownFormat}
	if l.Format != nil {
		t.detector = l.Format.Detector()
		t.preferFormat(l.Format)
	}
	return t
}

// preferFormat makes f the first format to try.
func (t *formatTracker) preferFormat(f *proxy.Format) {
	t.addFormat(f)
	t.preferred = f
}

func (t *formatTracker) addFormat(f *proxy.Format) {
	if !slices.Contains(t.known, f) {
		t.known = slices.Insert(t.known[:min(len(t.known), maxFormats-1)], 0, f)
	}
}

func (t *formatTracker) addCredit(lineCount int) {
	t.credit = min(t.credit+lineCount, maxDetectionCredit)
}

// resolveBatch decodes the failed lines of b in other formats, and sets b.formats.
func (t *formatTracker) resolveBatch(b *Batch) {
	t.addCredit(len(b.lines))
	if len(b.failedIndexes) == 0 {
		t.failureRun = 0
		return
	}
	lastFailure, hasNewFormat := -1, false
	for n, i := range b.failedIndexes {
		if t.decodeInKnownFormats(b, i) {
			continue
		}
		if t.budget.Take(b.lines[i]) && t.detectFormat(b, n) {
			hasNewFormat = true
		} else if !errors.Is(b.errs[i], parsers.ErrSkipped) {
			lastFailure = n
		}
	}
	// Bad lines may have exhausted the budget of good ones.
	if lastFailure >= 0 && t.credit >= linesPerDetection {
		t.credit -= linesPerDetection
		hasNewFormat = t.detectFormat(b, findRunStart(b, lastFailure)) || hasNewFormat
	}
	if hasNewFormat {
		for _, i := range b.failedIndexes {
			if b.errs[i] != nil {
				t.decodeInKnownFormats(b, i)
			}
		}
	}
	t.finishBatch(b)
}

// findRunStart returns the index in b.failedIndexes of a line shortly before the one at n, such
// that the lines from there to n have all failed. They give the detector a sample.
func findRunStart(b *Batch, n int) int {
	start := n - (minFormatChangeLines - 1)
	if start < 0 || countFailureRun(b, b.failedIndexes[start]) < minFormatChangeLines {
		return n
	}
	return start
}

// countFailureRun returns the number of consecutive unparsed lines from index i, up to
// minFormatChangeLines.
func countFailureRun(b *Batch, i int) (count int) {
	for count < minFormatChangeLines && i+count < len(b.lines) && isParseError(b.errs[i+count]) {
		count++
	}
	return count
}

func isParseError(err error) bool { return err != nil && !errors.Is(err, parsers.ErrSkipped) }

// finishBatch updates the state from the end of b, and explains the lines of an unknown format.
func (t *formatTracker) finishBatch(b *Batch) {
	for i, err := range b.errs[:len(b.lines)] {
		switch {
		case err == nil:
			t.preferred, t.failureRun = b.formats[i], 0
		case isParseError(err):
			if t.failureRun++; b.format == nil {
				b.errs[i] = t.detectionErr
			}
		}
	}
}

// decodeInKnownFormats reports whether one of t.known decodes line i.
func (t *formatTracker) decodeInKnownFormats(b *Batch, i int) bool {
	for _, f := range t.known {
		if f != b.format && b.decodeAgain(i, f) {
			return true
		}
	}
	return false
}

// detectFormat examines the line b.failedIndexes[n], and reports whether it has added a format.
func (t *formatTracker) detectFormat(b *Batch, n int) bool {
	index := b.failedIndexes[n]
	query := proxy.Query{Hints: slices.Concat(t.known, t.hints)}
	// A decoded line may have been modified, and is no sample.
	for _, i := range b.failedIndexes[n:] {
		if b.errs[i] != nil {
			query.Lines = append(query.Lines, b.lines[i])
		}
	}
	if b.errs[index] == nil {
		return false
	}
	if t.preferred != nil {
		// The requests of a second proxy in one stream are those of another tier.
		query.Proxy, query.Current = t.preferred.Proxy, t.preferred
		query.IsRepeated = t.failureRun+countFailureRun(b, index) >= minFormatChangeLines
	}
	f, err := t.detector.DetectLine(query)
	if isParseError(err) {
		t.detectionErr = err
		return false
	}
	// A message that is already skipped needs no format.
	if slices.Contains(t.known, f) || err != nil && !isParseError(b.errs[index]) {
		return false
	}
	t.addFormat(f)
	if b.decodeAgain(index, f) {
		t.preferred = f
	}
	return true
}
