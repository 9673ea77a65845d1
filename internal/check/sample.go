package check

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"

	"retry-exporter/internal/config"
	"retry-exporter/internal/input"
	"retry-exporter/internal/input/lines"
	"retry-exporter/internal/pipeline"
	"retry-exporter/internal/proxy"
	"retry-exporter/parsers"
)

// sampleLog describes log from a sample of its lines. It opens only logs that the user named,
// because a config that is not yet deployed has written none.
func sampleLog(source config.Inspection, log pipeline.Log, stdin io.Reader) (_ pipeline.BatchResult, _ pipeline.FileSummary, err error) {
	var sample []byte
	if source.HasExplicitLogs && (log.Format == nil || !strings.Contains(log.Address, "://")) {
		sample, err = readSample(log.Address, stdin)
	}
	if err == nil && log.Format == nil {
		if _, err = source.Detector.DetectBlock(sample); errors.Is(err, parsers.ErrSkipped) {
			err = fmt.Errorf("cannot detect the format of %s: it has no request yet; set --format", log.Address)
		} else if err != nil {
			err = fmt.Errorf("%s: %w", log.Address, err)
		}
	}
	if err != nil {
		return pipeline.BatchResult{}, pipeline.FileSummary{}, err
	}
	result, summary := pipeline.InspectSample(log, source.Detector, sample)
	if summary.Format == nil {
		err = fmt.Errorf("%s: %w", log.Address, cmp.Or(result.FirstParseError, proxy.ErrUnknownFormat))
	}
	return result, summary, err
}

// readSample returns a log's last lines, or its first if it is compressed or a pipe.
func readSample(address string, stdin io.Reader) ([]byte, error) {
	paths, err := input.ExpandLogs([]string{address})
	if err != nil {
		return nil, err
	}
	if blocks := input.PeekLines(address, false); len(blocks) > 0 {
		return blocks[0], nil
	}
	var reader *lines.Reader
	if paths[0] == "-" {
		reader, err = lines.NewReader("stdin", stdin)
	} else {
		reader, err = lines.Open(paths[0])
	}
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	block, err := reader.Next(make([]byte, 0, 64<<10))
	if errors.Is(err, io.EOF) {
		return nil, nil
	}
	return block, err
}
