package input

import (
	"fmt"
	"iter"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"retry-exporter/internal/input/syslog"
	"retry-exporter/internal/input/tail"
)

// logSpec is a parsed LOG argument. At most one field is set, and neither for stdin.
type logSpec struct {
	endpoint *syslog.Endpoint
	pattern  *tail.Pattern
}

// ValidateLog returns an error if a LOG argument is invalid. A missing file is not an error.
func ValidateLog(log string) error {
	_, err := parseLog(log)
	return err
}

// IsPath reports whether a LOG argument is a path or a glob.
func IsPath(log string) bool { return log != tail.StdinLog && !strings.Contains(log, "://") }

func parseLog(log string) (spec logSpec, err error) {
	if IsPath(log) {
		spec.pattern = new(tail.Pattern)
		*spec.pattern, err = tail.ParsePattern(log)
	} else if log != tail.StdinLog {
		spec.endpoint = new(syslog.Endpoint)
		*spec.endpoint, err = syslog.ParseEndpoint(log)
	}
	if err != nil {
		return logSpec{}, fmt.Errorf("log %q: %w", log, err)
	}
	return spec, nil
}

// ExpandLogs resolves paths and globs to the files to read, without duplicates, in the order
// given. "-" is returned unchanged. A log that matches no file is an error.
func ExpandLogs(logs []string) ([]string, error) {
	var paths []string
	seen := map[tail.FileID]bool{}
	for _, log := range logs {
		matches, err := expandLog(log)
		if err != nil {
			return nil, err
		}
		for _, path := range matches {
			var id tail.FileID // the zero value represents stdin
			if path != tail.StdinLog {
				info, err := os.Stat(path)
				if err != nil {
					return nil, err
				}
				id = tail.GetFileID(info)
			}
			if !seen[id] {
				seen[id] = true
				paths = append(paths, path)
			}
		}
	}
	return paths, nil
}

func expandLog(log string) ([]string, error) {
	spec, err := parseLog(log)
	switch {
	case err != nil:
		return nil, err
	case spec.endpoint != nil:
		return nil, fmt.Errorf("log %q: a socket can only be followed: specify files, or - for stdin", log)
	case spec.pattern != nil:
		return spec.pattern.ListFiles()
	}
	return []string{log}, nil
}

// PeekLines returns one block of unwrapped lines from each of the most recently modified regular
// files of log: their first lines if fromStart, otherwise their last. It never opens a pipe or socket.
func PeekLines(log string, fromStart bool) [][]byte {
	paths, _ := ExpandLogs([]string{log}) // on error there are no paths, and so no blocks
	return tail.PeekFiles(paths, fromStart)
}

// SampleHistory yields blocks from the end of the files of logs, as [tail.SampleHistory] describes.
func SampleHistory(logs []string, span time.Duration) iter.Seq2[Stream, []byte] {
	logsByPath := map[string]string{}
	for _, log := range slices.Backward(logs) {
		if IsPath(log) {
			paths, _ := expandLog(log) // a log without files has no history
			for _, path := range paths {
				logsByPath[path] = log
			}
		}
	}
	return func(yield func(Stream, []byte) bool) {
		for path, block := range tail.SampleHistory(slices.Sorted(maps.Keys(logsByPath)), span) {
			if !yield(Stream{Log: logsByPath[path], Name: path}, block) {
				return
			}
		}
	}
}
