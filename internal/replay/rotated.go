package replay

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"retry-exporter/internal/input"
	"retry-exporter/internal/pipeline"
)

// rotatedNameSuffix matches what logrotate appends to a name: an index or a date, and then an
// optional compression suffix. A number after a hyphen must be a date, since a shorter one may
// identify a host or a port.
var rotatedNameSuffix = regexp.MustCompile(`^(\.\d+|[.-]\d{4}-?\d\d-?\d\d[\d._-]*)(\.(gz|zstd?))?$`)

// AddRotatedFiles adds to each spec the rotated files in the directories of its logs, each with
// the format of its log. It skips the files that any spec already names.
func AddRotatedFiles(specs []pipeline.Spec) {
	pathsByAddress, isListed := map[string][]string{}, map[string]bool{}
	for i := range specs {
		for _, address := range specs[i].Addresses() {
			pathsByAddress[address], _ = input.ExpandLogs([]string{address}) // Run reports the error.
			for _, path := range pathsByAddress[address] {
				isListed[filepath.Clean(path)] = true
			}
		}
	}
	for i := range specs {
		var logs []pipeline.Log
		for _, log := range specs[i].Logs {
			paths := pathsByAddress[log.Address]
			isMissing := len(paths) == 0
			if isMissing {
				paths = []string{log.Address}
			}
			rotatedPaths := slices.DeleteFunc(listRotatedFiles(paths), func(path string) bool { return isListed[path] })
			if !isMissing || len(rotatedPaths) == 0 {
				logs = append(logs, log)
			}
			for _, path := range rotatedPaths {
				logs = append(logs, pipeline.Log{Address: path, Format: log.Format})
			}
		}
		specs[i].Logs = logs
	}
}

func listRotatedFiles(paths []string) (rotatedPaths []string) {
	for _, path := range paths {
		directory := filepath.Dir(path)
		entries, _ := os.ReadDir(directory) // A log may be readable in a directory that cannot be listed.
		for _, entry := range entries {
			if suffix, found := strings.CutPrefix(entry.Name(), filepath.Base(path)); found && !entry.IsDir() && rotatedNameSuffix.MatchString(suffix) {
				rotatedPaths = append(rotatedPaths, filepath.Join(directory, entry.Name()))
			}
		}
	}
	return rotatedPaths
}
